"""Flat columns, either as Arrow arrays or, where few cells have a value, as only those cells."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa
from msgspec import Struct

from mapflat.verification.arrays import Numbers, array_of, numbers_of, present

NO_ROWS: Numbers = np.zeros(0, np.int64)
# Searching for a row costs as much as a table with so many rows does.
_ROWS_WORTH_A_SEARCH = 32


class SparseColumn(Struct, frozen=True):
    """A column of `length` rows, which has `values` in `rows` and is null in all others."""

    length: int
    rows: Numbers  # ascending
    values: pa.Array

    @classmethod
    def of_nulls(cls, length: int) -> SparseColumn:
        return cls(length, NO_ROWS, pa.nulls(0))

    @classmethod
    def of(cls, array: pa.Array) -> SparseColumn:
        return cls(len(array), np.flatnonzero(present(array)), array.drop_null())

    def __len__(self) -> int:
        return self.length

    def slice(self, start: int, length: int) -> SparseColumn:
        first, end = self.rows.searchsorted([start, start + length]).tolist()
        values = self.values.slice(first, end - first)
        return SparseColumn(length, self.rows[first:end] - start, values)

    def take(self, rows: pa.Array) -> pa.Array:
        """The cells in these rows. As in Arrow, a null row gives a null."""
        if not len(self.rows):
            return pa.nulls(len(rows))
        wanted = numbers_of(rows, null=-1)
        if self.length <= _ROWS_WORTH_A_SEARCH * len(wanted):
            indexes = np.full(self.length + 1, -1, np.int32)  # the last one is for a null row
            indexes[self.rows] = np.arange(len(self.rows), dtype=np.int32)
            chosen = indexes[wanted]
            return self.values.take(array_of(chosen, valid=chosen >= 0))
        nearest = self.rows.searchsorted(wanted).clip(max=len(self.rows) - 1)
        return self.values.take(array_of(nearest, valid=self.rows[nearest] == wanted))


Column: TypeAlias = pa.Array | SparseColumn


def end_to_end(columns: Sequence[Column]) -> Column:
    """Columns of one type as one. Either all are sparse or none."""
    if len(columns) == 1:
        return columns[0]
    if not isinstance(columns[0], SparseColumn):
        return pa.concat_arrays(columns)
    starts = np.cumsum([0, *map(len, columns)])
    counts = [len(column.rows) for column in columns]
    rows = np.concatenate([column.rows for column in columns]) + np.repeat(starts[:-1], counts)
    values = values_end_to_end([column.values for column in columns])
    return SparseColumn(int(starts[-1]), rows, values)


def values_end_to_end(arrays: Sequence[pa.Array]) -> pa.Array:
    """Arrays as one. Those that are empty may have any type."""
    with_values = [array for array in arrays if len(array)]
    if len(with_values) == 1:
        return with_values[0]
    return pa.concat_arrays(with_values) if with_values else pa.nulls(0)


def nulls_like(column: Column) -> Column:
    if isinstance(column, SparseColumn):
        return SparseColumn.of_nulls(column.length)
    return pa.nulls(len(column), column.type)


def value_count(column: Column) -> int:
    if isinstance(column, SparseColumn):
        return len(column.rows)
    return int(len(column) - column.null_count)


def rows_with_values(column: Column) -> Numbers:
    return column.rows if isinstance(column, SparseColumn) else np.flatnonzero(present(column))


def as_array(column: Column) -> pa.Array:
    if isinstance(column, SparseColumn):
        return column.take(array_of(np.arange(column.length)))
    return column
