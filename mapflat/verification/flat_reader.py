"""Reading the selected rows of one published folder through DuckDB, as batches of columns.

A wide table in which few cells have a value is read as sparse: DuckDB still decodes every cell,
but hands over only the rows of some columns that are not all null.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from mapflat.verification.arrays import Numbers, present
from mapflat.verification.engine import DuckDbEngine, SizedFile, open_engine
from mapflat.verification.published import Positions
from mapflat.verification.selection import FolderColumns, SelectedRows, kept_between
from mapflat.verification.sparse import Column, SparseColumn


def read_dense(
    engine: DuckDbEngine, selected: SelectedRows, folder: FolderColumns, batch_rows: int
) -> Iterator[list[Column]]:
    batches = _dense_batches(engine, folder, batch_rows, selected.skipped_rows)
    return _without_gaps(batches, selected)


def read_sparse(
    selected: SelectedRows, folder: FolderColumns, batch_rows: int, columns_per_query: int
) -> Iterator[list[Column]]:
    batches = _sparse_batches(selected, folder, batch_rows, columns_per_query)
    return _without_gaps(batches, selected)


def _without_gaps(
    batches: Iterator[list[Column]], selected: SelectedRows
) -> Iterator[list[Column]]:
    batch_start = selected.skipped_rows
    for columns in batches:
        batch_end = batch_start + len(columns[0])
        for start, end in kept_between(batch_start, batch_end, selected.gaps):
            if (start, end) == (batch_start, batch_end):
                yield columns
            else:
                yield [column.slice(start - batch_start, end - start) for column in columns]
        if selected.early_end is not None and batch_end >= selected.early_end:
            return
        batch_start = batch_end
        del columns  # before the next batch is decoded


def _types(engine: DuckDbEngine, folder: FolderColumns) -> list[pa.DataType]:
    positions = [folder.newest_positions[name] for name in folder.names]
    return engine.types(folder.newest_file, positions)


def _dense_batches(
    engine: DuckDbEngine, folder: FolderColumns, batch_rows: int, skipped_rows: int
) -> Iterator[list[Column]]:
    def wanted_positions(file: tuple[SizedFile, Positions]) -> list[int | None]:
        _, positions = file
        return [positions.get(name) for name in folder.names]

    types: list[pa.DataType] = []
    files_with_positions = zip(folder.files, folder.positions, strict=True)
    for positions, run in itertools.groupby(files_with_positions, wanted_positions):
        files = [file for file, _ in run]
        stored = [position for position in positions if position is not None]
        # If the files have none of the columns, their first tells how many rows there are.
        batches = engine.read(files, stored or [0], batch_rows, skipped_rows=skipped_rows)
        skipped_rows = 0
        if len(stored) == len(positions):
            yield from batches
            continue
        types = types or _types(engine, folder)
        for batch in batches:
            arrays = iter(batch)
            yield [
                pa.nulls(len(batch[0]), data_type) if position is None else next(arrays)
                for position, data_type in zip(positions, types, strict=True)
            ]


def _sparse_batches(
    selected: SelectedRows, folder: FolderColumns, batch_rows: int, columns_per_query: int
) -> Iterator[list[Column]]:
    types: dict[str, pa.DataType] = {}
    rows_before = 0
    for file, positions in zip(folder.files, folder.positions, strict=True):
        stored = [name for name in folder.names if name in positions]
        # An engine for each file, which keeps that file's footer between queries, and no other's.
        with open_engine() as engine:
            engine.keep_footers()
            if len(stored) < len(folder.names) and not types:
                types = dict(zip(folder.names, _types(engine, folder), strict=True))
            file_rows = engine.count_rows(file)
            first = max(selected.skipped_rows - rows_before, 0)
            end = file_rows
            if selected.early_end is not None:
                end = min(end, selected.early_end - rows_before)
            for start in range(first, end, batch_rows):
                window = range(start, min(start + batch_rows, end))
                batch = {name: SparseColumn.of_nulls(len(window), types[name]) for name in types}
                for offset in range(0, len(stored), columns_per_query):
                    names = stored[offset : offset + columns_per_query]
                    columns = _read_window(
                        engine, file, [positions[name] for name in names], window
                    )
                    batch.update(zip(names, columns, strict=True))
                yield [batch[name] for name in folder.names]
            rows_before += file_rows


def _read_window(
    engine: DuckDbEngine, file: SizedFile, columns: Sequence[int], window: range
) -> list[SparseColumn]:
    rows: list[list[Numbers]] = [[] for _ in columns]
    values: list[list[pa.Array]] = [[] for _ in columns]
    for positions, *arrays in engine.read_filled_rows(file, columns, window):
        rows_in_window = positions.to_numpy() - window.start
        for number, array in enumerate(arrays):
            filled = np.flatnonzero(present(array))
            rows[number].append(rows_in_window[filled])
            values[number].append(array.take(filled))
    return [
        SparseColumn(len(window), np.concatenate(column_rows), pa.concat_arrays(column_values))
        for column_rows, column_values in zip(rows, values, strict=True)
    ]
