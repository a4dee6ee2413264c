"""The selected rows of one flat table, compared in order and in batches that fit the memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from mapflat.execution.capacity import Capacity
from mapflat.parquet.wire import Physical
from mapflat.tuning import Tuning
from mapflat.verification.arrays import Columns, first_true, numbers_of
from mapflat.verification.cells import check_column
from mapflat.verification.engine import VECTOR_ROWS, DuckDbEngine, RowStream
from mapflat.verification.flat_cells import FlatCells
from mapflat.verification.flat_reader import (
    largest_strings_at_once,
    read_by_pages,
    read_dense,
    read_sparse,
)
from mapflat.verification.large_rows import LARGE_BATCHES_PER_UNIT
from mapflat.verification.paths import PathGroup
from mapflat.verification.selection import FolderColumns, SelectedRows
from mapflat.verification.slice_state import SliceState
from mapflat.verification.sparse import Column, SparseColumn, as_array
from mapflat.verification.verdict import Difference, earliest

# What a cell costs at the worst moment: both values, its key, and several positions.
_BYTES_PER_CELL = 160
# Long values are there on both sides, in DuckDB and in Arrow, and in the batch after this one.
_COPIES_OF_A_VALUE = 8
# Larger batches spare no calls that count, and fall out of the processor's cache.
_MOST_BATCH_VALUES = 1 << 18
_MOST_BATCH_ROWS = 8 * VECTOR_ROWS
_MOST_VALUES_IN_A_SHORT_ROW = 512
# In a sparse batch, the calls for a column cost as much as so many values.
_VALUES_WORTH_A_COLUMN = 64
# A long table is read as sparse from these on, to save time; `Tuning` has those for a wide one.
# Reading as sparse costs more for each value, for each chunk, and to set up.
_LONG_TABLE_CELLS_PER_VALUE = 8
_LONG_TABLE_ROWS_PER_GROUP = 16_384
_LONG_TABLE_CELLS = 20_000_000
# How many rows are read at once where some are large. Each column makes a read cost more.
_LEAST_LARGE_ROWS = 4
_COLUMNS_PER_LARGE_ROW = 4
_MOST_LARGE_ROWS = 256


class FlatRows:
    """`values_per_row` is about how many values the source has for each of the rows."""

    def __init__(
        self,
        engine: DuckDbEngine,
        selected: SelectedRows,
        values_per_row: int,
        capacity: Capacity,
        *,
        has_large_rows: bool,
        sliced: SliceState | None = None,
    ) -> None:
        self._sliced = sliced
        self.selected = selected
        self.compared = 0  # rows so far
        self._engine = engine
        self._table = selected.table
        self._groups = {
            str(branch.path[0]): PathGroup(branch.node, (branch.node.name,), [branch], [0])
            for branch in self._table.branch().children
        }
        self._row_number_columns = {
            column.name for column in self._table.columns if not column.path
        }

        memory = capacity.unit_memory
        tuning = capacity.tuning
        # Each with the names of its columns.
        self._streams: list[tuple[list[str], RowStream]] = []
        is_sparse = _is_wide_and_sparse(selected, values_per_row, tuning)
        # Read as sparse, the strings of a whole row group are spelled out at once.
        if not (has_large_rows and _has_strings(selected)):
            is_sparse = is_sparse or _is_long_and_sparse(selected, values_per_row)
        folders = selected.folders
        swelling = selected.sizes.swelling_columns
        swelling_folders = _with_columns(folders, lambda name: name in swelling)
        if self._have_too_long_strings(swelling_folders, memory):
            self._add_streams_by_pages(swelling_folders, memory, as_sparse=is_sparse)
            folders = _with_columns(folders, lambda name: name not in swelling)
        if is_sparse:
            self.batch_rows = _sparse_batch_rows(selected, values_per_row, memory)
            row_size = (values_per_row + 1) * tuning.memory_per_sparse_value
            row_size += 2 * _row_size(selected)  # as stored, and as decoded
            for folder in folders:
                self._add_sparse_streams(folder, window=memory // row_size + 1)
            return
        self.batch_rows = _dense_batch_rows(selected, values_per_row, memory)
        rows_read_at_once = self.batch_rows
        if has_large_rows:
            rows_read_at_once = min(self.batch_rows, _large_rows_at_once(selected))
        for folder in folders:
            batches = read_dense(engine, selected, folder, rows_read_at_once)
            self._streams.append((folder.names, RowStream(batches)))

    def _have_too_long_strings(self, folders: list[FolderColumns], memory: int) -> bool:
        """Whether dictionaries hide strings that are too long for DuckDB's own way of reading.

        An engine with a limit raises LargeRowsError for them, since the source has them too.
        """
        size = sum(largest_strings_at_once(self._engine, folder) for folder in folders)
        self._engine.require_memory_for_batch(size)
        return size > memory // 2

    def _add_streams_by_pages(
        self, folders: list[FolderColumns], memory: int, *, as_sparse: bool
    ) -> None:
        batch_size = memory // LARGE_BATCHES_PER_UNIT
        for folder in folders:
            batches = read_by_pages(self._engine, self.selected, folder, batch_size)
            if as_sparse:
                batches = _as_sparse(batches)
            self._streams.append((folder.names, RowStream(batches)))

    def _add_sparse_streams(self, folder: FolderColumns, window: int) -> None:
        """DuckDB still reads the nested columns, and the first to show that it reads the files."""
        columns = self._table.columns
        nested = {column.name for column in columns if self._table.field(column).children}
        direct = [name for name in folder.names if name in nested or name == folder.names[0]]
        others = [name for name in folder.names[1:] if name not in nested]
        rows = min(self.batch_rows, _MOST_BATCH_ROWS)
        batches = read_dense(self._engine, self.selected, replace(folder, names=direct), rows)
        self._streams.append((direct, RowStream(_as_sparse(batches))))
        if others:
            batches = read_sparse(
                self._engine, self.selected, replace(folder, names=others), window
            )
            self._streams.append((others, RowStream(batches)))

    @property
    def remaining(self) -> int:
        return self.selected.rows - self.compared

    def compare(self, source: Columns, count: int) -> Difference | None:
        """Compare the next `count` rows. The difference's row counts from the first of them."""
        for start in range(0, count, self.batch_rows):
            rows = min(self.batch_rows, count - start)
            batch = {name: values.slice(start, rows) for name, values in source.items()}
            difference = self._compare_batch(batch, rows)
            if difference:
                return replace(difference, row=start + difference.row)
        return None

    def require_end(self) -> None:
        for _, stream in self._streams:
            stream.require_end()

    def _compare_batch(self, source: Columns, rows: int) -> Difference | None:
        columns: dict[str, Column] = {}
        differences = []
        for names, stream in self._streams:
            columns.update(zip(names, stream.take(rows), strict=True))
            # Each folder of a table that is split by columns has the row number.
            for name in self._row_number_columns & columns.keys():
                differences.append(self._misnumbered(name, as_array(columns.pop(name))))
        cells = FlatCells(self._engine, self._table, columns, rows, self._sliced)
        for name, values in source.items():
            check_column(cells, self._groups[name], values)
        differences.append(cells.first_difference())
        self.compared += rows
        return earliest(differences)

    def _misnumbered(self, name: str, numbers: pa.Array) -> Difference | None:
        expected = self.selected.row_numbers(self.compared + np.arange(len(numbers)))
        row = first_true(numbers_of(numbers.cast(pa.int64()), null=-1) != expected)
        if row is None:
            return None
        return Difference(row, name, "row number", str(expected[row]), str(numbers[row]))


def _with_columns(
    folders: list[FolderColumns], is_wanted: Callable[[str], bool]
) -> list[FolderColumns]:
    """The folders that have a wanted column, each with only those."""
    narrowed = [replace(folder, names=list(filter(is_wanted, folder.names))) for folder in folders]
    return [folder for folder in narrowed if folder.names]


def _as_sparse(batches: Iterator[list[Column]]) -> Iterator[list[Column]]:
    for batch in batches:
        yield [SparseColumn.of(array) for array in batch]


def _row_size(selected: SelectedRows) -> int:
    return selected.sizes.value_size // max(selected.sizes.rows, 1)


def _has_strings(selected: SelectedRows) -> bool:
    return any(field.scalar.physical == Physical.BYTE_ARRAY for field in selected.table.fields)


def _rows_per_file(selected: SelectedRows) -> int:
    files = max((len(folder.files) for folder in selected.folders), default=0)
    return selected.rows // max(files, 1)


def _rows_that_fit(selected: SelectedRows, cells_per_row: int, memory: int) -> int:
    """How many rows can be compared at once, by the number of their cells and by their size."""
    by_cells = (cells_per_row + 1) * _BYTES_PER_CELL
    by_size = _row_size(selected) * _COPIES_OF_A_VALUE
    return memory // max(by_cells, by_size) + 1


def _dense_batch_rows(selected: SelectedRows, values_per_row: int, memory: int) -> int:
    cells_per_row = max(len(selected.table.columns), values_per_row)
    limits = [
        _rows_that_fit(selected, cells_per_row, memory),
        max(_MOST_BATCH_VALUES // (values_per_row + 1), _rows_worth_a_batch(values_per_row)),
        _MOST_BATCH_ROWS,
    ]
    # The migration ends a row group early where values prove larger than their footers say.
    if len(selected.numbering) > len(selected.partitions):
        largest_row_group = int(np.diff(selected.numbering.starts).max())
        limits.append(max(largest_row_group // 2, VECTOR_ROWS))
    if selected.sizes.may_have_long_strings:
        limits.append(VECTOR_ROWS)
    rows = min(limits)
    # Whole vectors spare DuckDB from cutting them.
    return rows if rows < VECTOR_ROWS else rows - rows % VECTOR_ROWS


def _rows_worth_a_batch(values_per_row: int) -> int:
    """Each batch costs some calls for each column. Long rows settle for less, to spare memory."""
    return VECTOR_ROWS if values_per_row <= _MOST_VALUES_IN_A_SHORT_ROW else VECTOR_ROWS // 4


def _large_rows_at_once(selected: SelectedRows) -> int:
    """How many rows to read at once where some are large, which gives them small row groups."""
    row_groups = np.diff(selected.numbering.starts)
    # The last one is small whenever few rows were left for it.
    smallest = int(row_groups[:-1].min(initial=selected.rows))
    least = max(_LEAST_LARGE_ROWS, len(selected.table.columns) // _COLUMNS_PER_LARGE_ROW)
    return max(min(smallest // 2, _MOST_LARGE_ROWS), least)


def _sparse_batch_rows(selected: SelectedRows, values_per_row: int, memory: int) -> int:
    values = max(_MOST_BATCH_VALUES, _VALUES_WORTH_A_COLUMN * len(selected.table.columns))
    return min(_rows_that_fit(selected, values_per_row, memory), values // (values_per_row + 1) + 1)


def _is_long_and_sparse(selected: SelectedRows, values_per_row: int) -> bool:
    """Whether making cells of the nulls would take longer than going through the pages here."""
    width = len(selected.table.columns)
    return (
        width >= _LONG_TABLE_CELLS_PER_VALUE * max(values_per_row, 1)
        and width * selected.rows >= _LONG_TABLE_CELLS
        and selected.rows >= _LONG_TABLE_ROWS_PER_GROUP * len(selected.numbering)
    )


def _is_wide_and_sparse(selected: SelectedRows, values_per_row: int, tuning: Tuning) -> bool:
    """Whether the nulls of the rows that DuckDB decodes at once would take much memory too."""
    width = len(selected.table.columns)
    return (
        width >= tuning.sparse_from_columns
        and width >= tuning.sparse_from_cells_per_value * values_per_row
        and _rows_per_file(selected) >= tuning.sparse_from_rows_per_file
    )
