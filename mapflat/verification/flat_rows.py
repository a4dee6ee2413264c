"""The selected rows of one flat table, compared in order and in batches that fit the memory."""

from __future__ import annotations

import math

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from mapflat.execution.capacity import Capacity
from mapflat.tuning import Tuning
from mapflat.verification.arrays import Columns, first_true
from mapflat.verification.cells import check_column
from mapflat.verification.engine import VECTOR_ROWS, DuckDbEngine, RowStream
from mapflat.verification.flat_cells import FlatCells
from mapflat.verification.flat_reader import read_dense, read_sparse
from mapflat.verification.paths import PathGroup
from mapflat.verification.selection import SelectedRows, hides_row_positions
from mapflat.verification.sparse import Column, as_array
from mapflat.verification.verdict import Difference, earliest

# What a cell costs at the worst moment: both values, its key, and several positions.
_BYTES_PER_CELL = 160
# Long values are there on both sides, in DuckDB and in Arrow, and in the batch after this one.
_COPIES_OF_A_VALUE = 8
# Larger batches spare no calls that count, and fall out of the processor's cache.
_MOST_BATCH_VALUES = 1 << 18
_MOST_BATCH_ROWS = 8 * VECTOR_ROWS
# A sparse query's cost for each column of the file, in cells that it could hand over instead.
_CELLS_PER_BOUND_COLUMN = 300
_WIDEST_QUERY_FACTOR = 4


class FlatRows:
    """`values_per_row` is about how many values the source has for each of the rows."""

    def __init__(
        self, engine: DuckDbEngine, selected: SelectedRows, values_per_row: int, capacity: Capacity
    ) -> None:
        self.selected = selected
        self.compared = 0  # rows so far
        self._engine = engine
        self._table = selected.table
        self._groups = {
            str(branch.path[0]): PathGroup(branch.node, [branch], [0])
            for branch in self._table.branch().children
        }
        self._row_number_columns = {
            column.name for column in self._table.columns if not column.path
        }

        memory = capacity.unit_memory
        tuning = capacity.tuning
        if _is_sparse(selected, values_per_row, tuning):
            self.batch_rows = _rows_that_fit(selected, values_per_row, memory)
            row_size = (values_per_row + 1) * tuning.memory_per_sparse_value + _row_size(selected)
            window = memory // row_size + 1
            width = _sparse_query_width(selected, values_per_row, window, tuning)
            readers = [read_sparse(selected, folder, window, width) for folder in selected.folders]
        else:
            self.batch_rows = _dense_batch_rows(selected, values_per_row, memory)
            readers = [
                read_dense(engine, selected, folder, self.batch_rows) for folder in selected.folders
            ]
        self._streams = [RowStream(reader) for reader in readers]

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
        for stream in self._streams:
            stream.require_end()

    def _compare_batch(self, source: Columns, rows: int) -> Difference | None:
        columns: dict[str, Column] = {}
        differences = []
        for folder, stream in zip(self.selected.folders, self._streams, strict=True):
            columns.update(zip(folder.names, stream.take(rows), strict=True))
            # Each folder of a table that is split by columns has the row number.
            for name in self._row_number_columns & columns.keys():
                differences.append(self._misnumbered(name, as_array(columns.pop(name))))
        cells = FlatCells(self._engine, self._table, columns, rows)
        for name, values in source.items():
            check_column(cells, self._groups[name], values)
        differences.append(cells.first_difference())
        self.compared += rows
        return earliest(differences)

    def _misnumbered(self, name: str, numbers: pa.Array) -> Difference | None:
        expected = self.selected.row_numbers(self.compared + np.arange(len(numbers)))
        row = first_true(numbers.fill_null(-1).to_numpy() != expected)
        if row is None:
            return None
        return Difference(row, name, "row number", str(expected[row]), str(numbers[row]))


def _row_size(selected: SelectedRows) -> int:
    return selected.sizes.value_size // max(selected.sizes.rows, 1)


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
        max(_MOST_BATCH_VALUES // (values_per_row + 1), VECTOR_ROWS),
        _MOST_BATCH_ROWS,
    ]
    # The migration ends a row group early where values prove larger than their footers say.
    if len(selected.numbering) > len(selected.partitions):
        largest_row_group = int(np.diff(selected.numbering.starts).max())
        limits.append(max(largest_row_group // 2, VECTOR_ROWS))
    rows = min(limits)
    # Whole vectors spare DuckDB from cutting them.
    return rows if rows < VECTOR_ROWS else rows - rows % VECTOR_ROWS


def _is_sparse(selected: SelectedRows, values_per_row: int, tuning: Tuning) -> bool:
    width = len(selected.table.columns)
    return (
        width >= tuning.sparse_from_columns
        and width >= tuning.sparse_from_cells_per_value * values_per_row
        and _rows_per_file(selected) >= tuning.sparse_from_rows_per_file
        and not any(hides_row_positions(folder.newest_positions) for folder in selected.folders)
    )


def _sparse_query_width(
    selected: SelectedRows, values_per_row: int, window: int, tuning: Tuning
) -> int:
    """How many columns each query reads.

    Every query binds the file's whole schema, which speaks for few wide ones. But it hands over
    all its cells of a row that has any value, which speaks for narrow ones. This balances the two.
    """
    values = max(values_per_row, 1) * min(window, _rows_per_file(selected) + 1)
    best = round(len(selected.table.columns) * math.sqrt(_CELLS_PER_BOUND_COLUMN / values))
    least = tuning.sparse_columns_per_query
    return min(max(best, least), _WIDEST_QUERY_FACTOR * least)
