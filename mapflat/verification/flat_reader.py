"""Reading the selected rows of one published folder through DuckDB, as batches of columns.

A table in which few cells have a value is read as sparse, so that a null costs no cell. Long
strings that many rows repeat are read by pages.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import pyarrow as pa
from msgspec.structs import replace

from mapflat.verification.engine import DuckDbEngine, SizedFile
from mapflat.verification.large_rows import read_large_rows
from mapflat.verification.published import Positions
from mapflat.verification.selection import FolderColumns, SelectedRows, kept_between
from mapflat.verification.sparse import Column, SparseColumn
from mapflat.verification.sparse_chunks import SparseFile


def read_dense(
    engine: DuckDbEngine, selected: SelectedRows, folder: FolderColumns, batch_rows: int
) -> Iterator[list[Column]]:
    """Batches of the selected rows, with a cell for each null."""
    batches = _dense_batches(engine, folder, batch_rows, selected.skipped_rows)
    return _without_gaps(batches, selected)


def read_sparse(
    engine: DuckDbEngine, selected: SelectedRows, folder: FolderColumns, batch_rows: int
) -> Iterator[list[Column]]:
    """Batches of the selected rows of unnested columns, which hold only the cells with a value."""
    return _without_gaps(_sparse_batches(engine, selected, folder, batch_rows), selected)


def read_by_pages(
    engine: DuckDbEngine, selected: SelectedRows, folder: FolderColumns, batch_size: int
) -> Iterator[list[Column]]:
    """Batches of the selected rows of unnested columns, of about `batch_size` bytes or one row."""
    batches = _batches_by_pages(engine, folder, batch_size)
    return _without_gaps(batches, replace(selected, skipped_rows=0))


def largest_strings_at_once(engine: DuckDbEngine, folder: FolderColumns) -> int:
    """The most bytes of strings in the rows that DuckDB decodes at once. None is spelled out."""
    largest = 0
    for files, positions in _like_files(folder):
        stored = _stored(positions)
        if stored:
            largest = max([largest, *engine.string_sizes(files, stored)])
    return largest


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


def _like_files(folder: FolderColumns) -> Iterator[tuple[list[SizedFile], list[int | None]]]:
    """Runs of files that have the columns in the same positions, or None where they lack one."""

    def wanted_positions(file: tuple[SizedFile, Positions]) -> list[int | None]:
        _, positions = file
        return [positions.get(name) for name in folder.names]

    files_with_positions = zip(folder.files, folder.positions, strict=True)
    for positions, run in itertools.groupby(files_with_positions, wanted_positions):
        yield [file for file, _ in run], positions


def _stored(positions: list[int | None]) -> list[int]:
    return [position for position in positions if position is not None]


def _completed(
    batch: list[pa.Array], positions: list[int | None], types: list[pa.DataType]
) -> list[Column]:
    """A batch of the stored columns, with typed nulls for those that are absent or untyped."""
    arrays = iter(batch)
    columns = []
    for position, data_type in zip(positions, types, strict=True):
        array = None if position is None else next(arrays)
        if array is None or pa.types.is_null(array.type):
            array = pa.nulls(len(batch[0]), data_type)
        columns.append(array)
    return columns


def _dense_batches(
    engine: DuckDbEngine, folder: FolderColumns, batch_rows: int, skipped_rows: int
) -> Iterator[list[Column]]:
    types: list[pa.DataType] = []
    for files, positions in _like_files(folder):
        stored = _stored(positions)
        # If the files have none of the columns, their first tells how many rows there are.
        batches = engine.read(files, stored or [0], batch_rows, skipped_rows=skipped_rows)
        skipped_rows = 0
        if len(stored) == len(positions):
            yield from batches
            continue
        types = types or _types(engine, folder)
        for batch in batches:
            yield _completed(batch, positions, types)


def _batches_by_pages(
    engine: DuckDbEngine, folder: FolderColumns, batch_size: int
) -> Iterator[list[Column]]:
    types = _types(engine, folder)
    for files, positions in _like_files(folder):
        for batch in read_large_rows(engine, files, _stored(positions) or [0], batch_size):
            yield _completed(batch, positions, types)


def _sparse_batches(
    engine: DuckDbEngine, selected: SelectedRows, folder: FolderColumns, batch_rows: int
) -> Iterator[list[Column]]:
    rows_before = 0
    for file, positions in zip(folder.files, folder.positions, strict=True):
        stored = [name for name in folder.names if name in positions]
        sparse_file = SparseFile(engine, file, [positions[name] for name in stored])
        for group, rows in enumerate(sparse_file.row_groups):
            for start in range(max(selected.skipped_rows - rows_before, 0), rows, batch_rows):
                window = range(start, min(start + batch_rows, rows))
                batch = dict.fromkeys(folder.names, SparseColumn.of_nulls(len(window)))
                batch.update(zip(stored, sparse_file.read(group, window), strict=True))
                yield list(batch.values())
            rows_before += rows
