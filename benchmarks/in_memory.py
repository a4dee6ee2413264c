"""`mapflat.flatten` beside Polars and DuckDB, on tables that are in memory already.

The peers are written as in `peers`. Polars starts from a frame of its own and ends in one.
"""

from __future__ import annotations

import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

import mapflat
from benchmarks.measure import parquet_files, print_table
from benchmarks.options import BenchmarkOptions
from benchmarks.peers import PeerInput, polars_expression
from mapflat.duck import connect

_WORKLOADS = ("census", "events", "nested")
_ROWS = (1_000, 100_000)


def _with_polars(data: PeerInput, frame: pl.DataFrame) -> pl.DataFrame:
    distinct = (pl.col(name).map.keys().explode().unique().implode() for name in data.maps)
    keys = frame.select(distinct).row(0, named=True)
    columns = data.columns(keys)
    return frame.select(polars_expression(c, steps).alias(name) for name, c, steps in columns)


def _with_duckdb(data: PeerInput, duck: Any) -> pa.Table:
    if data.sparse:
        query = f"select list(distinct k) from (select unnest(map_keys({data.maps[0]})) k from t)"
    else:
        distinct = (f"list_distinct(flatten(list(distinct map_keys({m}))))" for m in data.maps)
        query = f"select {', '.join(distinct)} from t"
    keys = dict(zip(data.maps, duck.execute(query).fetchall()[0], strict=True))
    return duck.sql(f"{data.select(keys, 1, '', '')} from t").to_arrow_table()


def _row(label: str, data: PeerInput, table: pa.Table, runs: int) -> list[str]:
    with connect() as duck:
        duck.register("t", table)
        contenders: list[Callable[[], Any]] = [
            partial(mapflat.flatten, table),
            partial(_with_polars, data, pl.DataFrame(table)),
            partial(_with_duckdb, data, duck),
        ]
        if len({contender().shape for contender in contenders}) > 1:
            raise RuntimeError(f"the results for {label} differ in shape")
        times = [min(timeit.repeat(call, number=1, repeat=runs)) for call in contenders]
    return [label, f"{table.num_rows:,}", *(f"{seconds * 1000:,.1f} ms" for seconds in times)]


def run(options: BenchmarkOptions) -> None:
    rows = []
    for workload in options.chosen(_WORKLOADS):
        files = parquet_files(options.source(workload))
        data = PeerInput(files[0].parent, options.work / "unused")
        for size in _ROWS:
            table = pq.ParquetDataset(files).read().slice(0, size).combine_chunks()
            rows.append(_row(workload, data, table, options.runs))
    print_table(["Workload", "Rows", "mapflat", "Polars", "DuckDB"], rows)
