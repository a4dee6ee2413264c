"""Reading a wide, sparse table: DuckDB decodes every cell, and hands over those with a value."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from mapflat.tuning import Tuning
from mapflat.verification.arrays import Numbers, present
from mapflat.verification.engine import Engine, File, open_engine
from mapflat.verification.selection import Split
from mapflat.verification.sparse import Sparse

_ROWS_PER_BATCH = 4_096


def is_sparse(columns: int, values_per_row: int, rows_per_file: int, tuning: Tuning) -> bool:
    return (
        columns >= tuning.sparse_from_columns
        and rows_per_file >= tuning.sparse_from_rows_per_file
        and columns >= tuning.sparse_from_cells_per_value * values_per_row
    )


def read_sparse(split: Split, rows: int, columns_per_query: int) -> Iterator[list[Sparse]]:
    """Batches of up to `rows` rows, with nulls where a table's older file lacks a column."""
    types: dict[str, pa.DataType] = {}
    for file, positions in zip(split.files, split.positions, strict=True):
        names = [name for name in split.numbers if name in positions]
        # An engine for each file, which keeps that file's footer between queries, and no other's.
        with open_engine() as engine:
            engine.keep_footers()
            if len(names) < len(split.numbers) and not types:
                of_widest = engine.types(split.widest, list(split.numbers.values()))
                types = dict(zip(split.numbers, of_widest, strict=True))
            total = engine.count_rows(file)
            for start in range(0, total, rows):
                window = range(start, min(start + rows, total))
                batch = {name: Sparse.of_nulls(len(window), kind) for name, kind in types.items()}
                for first in range(0, len(names), columns_per_query):
                    some = names[first : first + columns_per_query]
                    columns = _read(engine, file, [positions[name] for name in some], window)
                    batch.update(zip(some, columns, strict=True))
                yield [batch[name] for name in split.numbers]


def _read(engine: Engine, file: File, columns: Sequence[int], window: range) -> list[Sparse]:
    rows: list[list[Numbers]] = [[] for _ in columns]
    values: list[list[pa.Array]] = [[] for _ in columns]
    for numbers, *arrays in engine.read_filled_rows(file, columns, window, _ROWS_PER_BATCH):
        in_window = numbers.to_numpy() - window.start
        for n, array in enumerate(arrays):
            filled = np.flatnonzero(present(array))
            rows[n].append(in_window[filled])
            values[n].append(array.take(filled))
    return [
        Sparse(len(window), np.concatenate(own_rows), pa.concat_arrays(own_values))
        for own_rows, own_values in zip(rows, values, strict=True)
    ]
