"""A flat table as a target sees it: its columns' comments, and its split where it is too wide."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence

from mapflat.flatten.columns import FlatColumn, FlatTable
from mapflat.targets.catalog import Target
from mapflat.targets.types import explain_type
from mapflat.targets.width import Width


def comment_on(table: FlatTable, column: FlatColumn) -> str:
    """The column's source path, and what its values mean if the target changed their type."""
    if column.stored is None:
        return table.source(column)
    source_type = table.branch(*column.path).node.scalar
    return f"{table.source(column)}: {explain_type(source_type, column.stored)}"


class _WidthMeter:
    """Measures columns of one table against a target's limits."""

    def __init__(self, target: Target, table: FlatTable) -> None:
        self._target = target
        self._fields_and_comments = {
            column.name: (table.field(column), comment_on(table, column))
            for column in table.columns
        }

    def plus(self, width: Width, columns: Iterable[FlatColumn]) -> Width:
        for column in columns:
            field, comment = self._fields_and_comments[column.name]
            width = width.plus(self._target, field, comment)
        return width

    def fit(self, columns: Iterable[FlatColumn], beside: Width | None = None) -> bool:
        """Whether the columns fit in one table, beside others of the given width."""
        return not self.plus(beside or Width(), columns).excess(self._target)


def excess_of(target: Target, table: FlatTable) -> str | None:
    """The target's limit that the table passes, in words, or None if it fits."""
    return _WidthMeter(target, table).plus(Width(), table.columns).excess(target) or None


def split(
    target: Target, table: FlatTable, published: Sequence[Sequence[str]] = ()
) -> list[tuple[FlatColumn, ...]]:
    """The columns of each of the narrower tables that together hold `table` and fit the target.

    The table's last column, the row number, ends each of them. `published` has the names in each
    published one. Those stay there, as far as they still fit.
    """
    *columns, row_number = table.columns
    meter = _WidthMeter(target, table)
    unplaced = {column.name: column for column in columns}

    tables: list[list[FlatColumn]] = []
    for names in published:
        staying = [unplaced[name] for name in names if name in unplaced]
        while staying and not meter.fit([*staying, row_number]):
            staying.pop()
        for column in staying:
            del unplaced[column.name]
        tables.append(staying)
    if not tables:
        tables.append([])

    width = meter.plus(Width(), tables[-1])
    for block in _blocks(list(unplaced.values()), row_number, meter, depth=1):
        if tables[-1] and not meter.fit([*block, row_number], beside=width):
            tables.append([])
            width = Width()
        tables[-1] += block
        width = meter.plus(width, block)
    return [(*own_columns, row_number) for own_columns in tables]


def _blocks(
    columns: Sequence[FlatColumn], row_number: FlatColumn, meter: _WidthMeter, depth: int
) -> Iterator[Sequence[FlatColumn]]:
    """The runs of columns that should stay in one table.

    A map stays whole unless it is too wide alone; then so does each of its values.
    """
    if not columns:
        return
    if len(columns) == 1 or meter.fit([*columns, row_number]):
        yield columns
    elif all(len(column.path) < depth for column in columns):
        for column in columns:
            yield [column]
    else:
        for _, below in itertools.groupby(columns, lambda column: column.path[:depth]):
            yield from _blocks(list(below), row_number, meter, depth + 1)
