"""A batch of flat rows, whose cells are checked against the source values that belong in them.

When the cells of some values are looked up, all other cells of the same columns must be null. So a
cell without a source is found as well as a wrong one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mapflat.flatten.columns import Branch, FlatColumn, FlatTable
from mapflat.flatten.survey import Role
from mapflat.parquet import types
from mapflat.parquet.schema import Node
from mapflat.verification import plain
from mapflat.verification.arrays import (
    Mask,
    Numbers,
    are_identical,
    array_of,
    first_true,
    items_of,
    mask_of,
    only,
    present,
)
from mapflat.verification.casts import as_stored
from mapflat.verification.engine import DuckDbEngine
from mapflat.verification.json_columns import first_wrong_json
from mapflat.verification.paths import NO_PATH, PathGroup, PathValues
from mapflat.verification.shaping import shape_output
from mapflat.verification.slice_state import SliceState
from mapflat.verification.sparse import (
    Column,
    SparseColumn,
    end_to_end,
    nulls_like,
    rows_with_values,
    value_count,
)
from mapflat.verification.verdict import Difference, MismatchError, earliest

BLANK_TEXTS = {"absent": "no such entry", "null": "null", "empty": "an empty value"}
_TEXT = Node("", scalar=types.STRING)
_FLAG = Node("", scalar=types.BOOL)

# Is told the index of a pair of values that differ.
_Reporter = Callable[[int], None]


class _DoubtfulPairs(NamedTuple):
    """Leaves that are not identical bit for bit, and may yet be equal."""

    source: pa.Array
    output: pa.Array
    report: _Reporter


class FlatCells:
    """`columns` has the same `row_count` rows of some flat columns, by name."""

    def __init__(
        self,
        engine: DuckDbEngine,
        table: FlatTable,
        columns: Mapping[str, Column],
        row_count: int,
        sliced: SliceState | None,
    ) -> None:
        self.row_count = row_count
        self.sliced = sliced
        self._engine = engine
        self._table = table
        self._columns = columns
        self._unchecked = set(columns)
        # By the types of both sides, so that one query serves all pairs of those types.
        self._doubtful: dict[tuple[pa.DataType, ...], list[_DoubtfulPairs]] = defaultdict(list)
        self._differences: list[Difference] = []

    def first_difference(self) -> Difference | None:
        """The first that the checks have found. Its row counts from the start of the batch."""
        # Pairs left here would form a cycle with their reporters, and hold the batch's memory
        # until Python next collects garbage.
        while self._doubtful:
            self._settle(self._doubtful.popitem()[1])
        if self._unchecked and not self._differences:
            raise MismatchError(f"the column map has no sound place for {min(self._unchecked)}")
        # Within a row, a differing cell says more than the blank that it implies further up.
        return earliest(sorted(self._differences, key=lambda difference: not difference.column))

    def _settle(self, doubtful: list[_DoubtfulPairs]) -> None:
        unequal = self._engine.unequal(
            pa.chunked_array([pairs.source for pairs in doubtful]),
            pa.chunked_array([pairs.output for pairs in doubtful]),
        )
        start = 0
        for pairs in doubtful:
            end = start + len(pairs.source)
            index = first_true(unequal[start:end])
            if index is not None:
                pairs.report(index)
            start = end

    def report(
        self,
        row: int,
        branch: Branch,
        role: Role | None,
        *,
        source: str,
        output: str,
        step: str = "",
    ) -> None:
        """Note a difference at a branch, or one `step` below it."""
        column = FlatColumn("", branch.path)
        if role in branch.columns:
            column = branch.columns[role]
        path = self._table.source(column) + step
        self._differences.append(Difference(int(row), column.name, path, source, output))

    def check_whole(self, source: PathValues, role: Role) -> None:
        """Check values that each lie in one cell, as they are."""
        node = source.group.node
        values = source.values
        column = source.group.branches[0].columns.get(role)
        if column and column.stored:
            values = as_stored(values, node.scalar, column.stored)
            node = Node(node.name, scalar=column.stored)
        cells = self._cells_of(source, role, node)

        def report(index: int) -> None:
            self._report_value(source, index, role, plain.shown(cells, index, node))

        self._compare(values, cells, node, report)

    def check_json(self, source: PathValues, role: Role) -> None:
        """Check values that each lie in one cell, as JSON."""
        cells = self._cells_of(source, role, _TEXT)
        index = first_wrong_json(cells, source.values, source.group.node)
        if index is None:
            return
        output = "no column"
        if role in source.branch(index).columns:
            output = plain.shortened(cells[index].as_py() or "null")
        self._report_value(source, index, role, output)

    def check_companion(self, source: PathValues, role: Role, chosen: Mask) -> None:
        """Check that the chosen values, which are null or empty as `role` says, read as that.

        A path's companion must be true for them. A path without one must have that blank.
        """
        group = source.group
        if not group.has_column(role) and not chosen.any():
            return
        indexes = np.flatnonzero(chosen)
        blank = PathValues(
            group, pa.nulls(len(indexes)), source.rows[indexes], source.paths[indexes]
        )
        reads_right = (group.blanks == role)[blank.paths]
        if group.has_column(role):
            cells = self._cells_of(blank, role, _FLAG)
            has_companion = group.paths_with(role)[blank.paths]
            reads_right = np.where(has_companion, mask_of(cells.cast(pa.bool_())), reads_right)
        index = first_true(~reads_right)
        if index is None:
            return
        branch = blank.branch(index)
        output = BLANK_TEXTS[branch.blank]
        if role in branch.columns:
            output = plain.shown(cells, index, _FLAG)
        self.report(blank.rows[index], branch, role, source=BLANK_TEXTS[role], output=output)

    def check_integer_marks(self, integers: PathValues) -> None:
        """Check that these integers, which lie among parsed floats, are marked, and no others."""
        cells = self._cells_of(integers, "integer", _FLAG)
        index = first_true(~mask_of(cells.cast(pa.bool_())))
        if index is not None:
            output = plain.shown(cells, index, _FLAG)
            row = integers.rows[index]
            self.report(row, integers.branch(index), "integer", source="an integer", output=output)

    def texts_at(self, group: PathGroup, rows: Numbers, paths: Numbers) -> pa.Array:
        """The cells of a group's text columns, unchecked. They are null where there is no path."""
        if not group.branches:
            return pa.nulls(len(rows))
        positions = array_of(paths * self.row_count + rows, valid=paths != NO_PATH)
        return self._stacked(group, "value", _TEXT).take(positions)

    def _report_value(self, source: PathValues, index: int, role: Role, output: str) -> None:
        branch = source.branch(index)
        self.report(source.rows[index], branch, role, source=source.shown(index), output=output)

    def _cells_of(self, source: PathValues, role: Role, node: Node) -> pa.Array:
        """The cell of each value. All other cells of these columns have to be null."""
        stacked = self._stacked(source.group, role, node)
        positions = source.paths * self.row_count
        positions += source.rows
        cells = stacked.take(array_of(positions))
        if value_count(cells) < value_count(stacked):
            surplus = np.setdiff1d(rows_with_values(stacked), positions)
            position = int(surplus[np.argmin(surplus % self.row_count)])
            path, row = divmod(position, self.row_count)
            output = plain.shown(stacked.take(pa.array([position])), 0, node)
            branch = source.group.branches[path]
            self.report(row, branch, role, source="nothing for it", output=output)
        return cells

    def _stacked(self, group: PathGroup, role: Role, node: Node) -> Column:
        """The group's columns of one role, end to end, with nulls for a path that has none."""
        columns = group.columns(role)
        names = [column.name for column in columns if column]
        self._unchecked.difference_update(names)
        if not names:
            return SparseColumn.of_nulls(self.row_count * len(columns))
        nulls = nulls_like(self._columns[names[0]]) if len(names) < len(columns) else None
        stacked = end_to_end(
            [self._columns[column.name] if column else nulls for column in columns]
        )
        if isinstance(stacked, SparseColumn):
            return SparseColumn(stacked.length, stacked.rows, shape_output(stacked.values, node))
        return shape_output(stacked, node)

    def _compare(self, source: pa.Array, output: pa.Array, node: Node, report: _Reporter) -> None:
        """Compare two arrays at every depth."""
        are_typed = not (pa.types.is_null(source.type) or pa.types.is_null(output.type))
        if node.kind == "leaf" and are_typed:
            if not are_identical(source, output):
                pairs = _DoubtfulPairs(source, output, report)
                self._doubtful[source.type, output.type].append(pairs)
            return

        is_present = present(source)
        agrees = is_present == present(output)
        if node.kind in ("list", "map") and are_typed:
            agrees &= items_of(source)[0] == items_of(output)[0]
        if not agrees.all():
            report(int(agrees.argmin()))
        goes_deeper = agrees & is_present
        if not goes_deeper.any():
            return

        owners = np.flatnonzero(goes_deeper)
        source = only(source, goes_deeper)
        output = only(output, goes_deeper)
        if node.kind != "struct":
            lengths, source = items_of(source)
            _, output = items_of(output)
            owners = np.repeat(owners, lengths)

        def report_owner(index: int) -> None:
            report(int(owners[index]))

        if node.kind == "list":
            self._compare(source, output, node.item, report_owner)
            return
        for fields in zip(source.flatten(), output.flatten(), node.children, strict=True):
            self._compare(*fields, report_owner)
