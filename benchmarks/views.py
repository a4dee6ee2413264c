"""What one key costs in DuckDB: in the nested source, through the view, and as a flat column."""

from __future__ import annotations

import shutil
import timeit

import mapflat
from benchmarks.measure import print_table
from benchmarks.options import BenchmarkOptions
from mapflat.duck import connect, quote_text
from mapflat.flatten.columns import FlatTable
from mapflat.output.flat_dataset import FlatDataset
from mapflat.storage import locate

_WORKLOADS = ("census", "events", "nested")


def _first_lookup(table: FlatTable) -> tuple[str, str]:
    """The first value in a map or list: as a query spells it, and its flat column's name."""
    for column in table.columns:
        steps = [table.branch(*column.path[:depth]) for depth in range(1, len(column.path))]
        if column.role == "value" and any(step.node.kind in ("map", "list") for step in steps):
            name, *keys = column.path
            subscripts = (key + 1 if isinstance(key, int) else quote_text(key) for key in keys)
            return f'"{name}"' + "".join(f"[{key}]" for key in subscripts), f'"{column.name}"'
    raise ValueError("the workload has no map or list")


def _row(options: BenchmarkOptions, workload: str) -> list[str]:
    source = options.source(workload)
    dest = options.work / "views"
    shutil.rmtree(dest, ignore_errors=True)
    (outcome,) = mapflat.migrate(source, dest)
    lookup, column = _first_lookup(FlatDataset(locate(dest / outcome.name)).column_map.table)
    files = quote_text(f"{source}/**/part-*.parquet")
    queries = [
        f"select max({lookup}), count({lookup}) from read_parquet({files})",
        f"select max({lookup}), count({lookup}) from d",
        f"select max({column}), count({column}) from d_flat",
    ]
    with connect() as duck:
        for view in mapflat.ddl(dest, "duckdb", table="d", views=True):
            duck.execute(view.sql)

        def seconds(query: str) -> float:
            times = timeit.repeat(lambda: duck.sql(query).fetchall(), number=1, repeat=options.runs)
            return min(times)

        if len({duck.sql(query).fetchall()[0] for query in queries}) > 1:
            raise RuntimeError(f"the answers for {workload} differ")
        times = [f"{seconds(query) * 1000:,.0f} ms" for query in queries]
    shutil.rmtree(dest)
    return [workload, f"`{lookup}`", *times]


def run(options: BenchmarkOptions) -> None:
    print_table(
        ["Workload", "Query", "Nested source", "View", "Flat column"],
        (_row(options, workload) for workload in options.chosen(_WORKLOADS)),
    )
