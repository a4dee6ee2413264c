"""The digest of `digest.py`, summed from flat columns and the column map alone.

A weight is a fixed pseudo-random multiplier. Each row has one, and so has each step of a path: a
field, key or index. The nested digest of a map `m` that is `{a: 5}` in row r has the term

    weight(r) * (SOME + weight("a") * (SOME + hash(5)))

where SOME stands for "not null". Multiplied out, the cell `m_a` adds `weight(r) * weight("a") *
(SOME + hash(5))`, and `m` itself adds `weight(r) * SOME`. That needs no nesting.

A path that has no value in a row is *blank* there: it adds 0 if it is absent, NULL if it is null,
and SOME if it is empty. Companions flag some blank rows, and `Branch.blank` says what the others
are. It reads columns through the functions that it is given, and writes nothing.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from mapflat.flatten import hashing, literals
from mapflat.flatten.columns import ENTRY_ROLES, Branch, FlatColumn, Read
from mapflat.flatten.digest import (
    MODULUS,
    NULL,
    ROW_DEPTH,
    SOME,
    content_hashes,
    key_weights,
    value_hashes,
)
from mapflat.flatten.hashing import U64, weighted_sum
from mapflat.flatten.json_numbers import INT
from mapflat.flatten.json_reader import JsonReader
from mapflat.flatten.survey import Role
from mapflat.parquet import types
from mapflat.parquet import vector as vec
from mapflat.parquet.arrays import Array, Mask
from mapflat.parquet.schema import ANY_LEAF, Node
from mapflat.parquet.vector import SparseCells, Vector
from mapflat.parquet.wire import Physical
from mapflat.tuning import DEFAULT_TUNING, Tuning

# Each parse has a fixed cost, so small JSON columns are parsed together up to this many bytes.
_JSON_AT_ONCE = 1 << 20


class SparseReader(Protocol):
    """Reads the non-null cells of the mostly null columns in `names`, in place of `Read`."""

    names: frozenset[str]

    def read(self, columns: Sequence[FlatColumn]) -> Iterator[tuple[list[int], SparseCells]]:
        """A few of the columns at a time: their indexes in `columns`, and their cells."""


class _Siblings(NamedTuple):
    """Children of one parent that are summed together, and the weight of the step to each."""

    branches: list[Branch]
    weights: list[int]


class _CellSum(NamedTuple):
    """What the cells with a value add up to."""

    content: int  # of each cell, times its weight
    weight: int
    filled: Mask | None  # the rows that have such a cell; None for all


class _Sum(NamedTuple):
    """A part of the digest, as `constant + per_parent * P`.

    P, the weight of the rows where the parent is not null, is known only after all siblings.
    """

    constant: int
    per_parent: int
    filled: Mask | None  # the rows that have a value; None for all


class FlatDigest:
    """The digest of top-level columns in one row group. It reads each flat column once."""

    def __init__(
        self,
        row_weights: Array,
        read: Read,
        json: JsonReader,
        tuning: Tuning = DEFAULT_TUNING,
        sparse: SparseReader | None = None,
    ) -> None:
        self._row_weights = row_weights
        self._rows = len(row_weights)
        self._weight_of_all_rows = int(row_weights.sum())
        self._read = read
        self._json = json
        self._tuning = tuning
        self._sparse = sparse

    def of(self, branch: Branch) -> int:
        return self._of_top_level(_Siblings([branch], [1])) % MODULUS

    def of_all(self, branches: list[Branch]) -> int:
        """The digest of all these columns together, as `digest.combined` gives it."""
        row = Branch((), Node("", "struct"), children=branches)
        return sum(map(self._of_top_level, self._children(row, ROW_DEPTH))) % MODULUS

    def _of_top_level(self, siblings: _Siblings) -> int:
        total = self._sum(siblings, 0)
        return total.constant + total.per_parent * self._weight_of_all_rows

    def _sum(self, siblings: _Siblings, depth: int) -> _Sum:
        first = siblings.branches[0]
        if not first.whole:  # no one column holds its values
            return self._sum_of_container(siblings, depth)
        columns = [branch.whole for branch in siblings.branches if branch.whole]
        if first.whole.role == "json":
            cells = self._sum_of_json(columns, siblings.weights, first.node, depth)
        else:
            cells = self._sum_of_values(columns, siblings.weights, first.node, depth)
        return self._with_blanks(siblings, cells, per_non_null_row=SOME)

    def _sum_of_container(self, siblings: _Siblings, depth: int) -> _Sum:
        """Of one struct, list, map or union that was taken apart."""
        (branch,) = siblings.branches
        (step_weight,) = siblings.weights
        content = 0
        per_non_null_row = SOME
        filled: Mask | None = np.zeros(self._rows, np.bool_)
        for children in self._children(branch, depth):
            if "integer" in children.branches[0].columns:
                below = self._sum_of_mixed_numbers(children.branches[0], depth)
            else:
                below = self._sum(children, depth + 1)
            content += below.constant
            per_non_null_row += below.per_parent
            filled = _either(filled, below.filled)
        for column in filter(None, map(branch.columns.get, ENTRY_ROLES)):
            # JSON of the items without columns. Those of a list follow the ones that have columns.
            entries = self._sum_of_json([column], [1], branch.node, depth, len(branch.children))
            content += entries.content
            filled = _either(filled, entries.filled)
        weight = self._weight_of_all_rows
        if filled is not None:
            weight = int(np.dot(self._row_weights, filled))
        cells = _CellSum(step_weight * content, step_weight * weight, filled)
        return self._with_blanks(siblings, cells, per_non_null_row)

    def _with_blanks(self, siblings: _Siblings, cells: _CellSum, per_non_null_row: int) -> _Sum:
        """Add the rows without a value. Each row that is not null adds `per_non_null_row`."""
        null_weight = self._marked_weight(siblings, "null")
        empty_weight = self._marked_weight(siblings, "empty")
        constant = (
            cells.content + per_non_null_row * (cells.weight + empty_weight) + NULL * null_weight
        )
        # The parent's other rows are blank in the way that the column map says.
        per_unflagged_row = {"absent": 0, "null": NULL, "empty": per_non_null_row}[
            siblings.branches[0].blank
        ]
        constant -= per_unflagged_row * (cells.weight + null_weight + empty_weight)
        return _Sum(
            constant % MODULUS, per_unflagged_row * sum(siblings.weights) % MODULUS, cells.filled
        )

    def _marked_weight(self, siblings: _Siblings, role: Role) -> int:
        """The weight of the cells in which the siblings' companions of one kind are true."""
        companions: list[FlatColumn] = []
        step_weights: list[int] = []
        for branch, step_weight in zip(*siblings, strict=True):
            if role in branch.columns:
                companions.append(branch.columns[role])
                step_weights.append(step_weight)
        cells = self._values(companions, step_weights, ANY_LEAF, None)
        return sum(int(weights.compress(marks.data).sum()) for marks, weights in cells)

    def _sum_of_values(
        self, columns: list[FlatColumn], step_weights: list[int], node: Node, depth: int
    ) -> _CellSum:
        """Of columns that hold their values as they are. Either all are sparse or none."""
        if columns[0].role == "value" and not self._is_sparse(columns[0]):
            # Short columns are decoded from last to first.
            return self._sum_of_dense(self._read(*columns[::-1]), step_weights[::-1], node, depth)
        content = 0
        weight = 0
        filled = np.zeros(self._rows, np.bool_)
        for values, weights in self._values(columns, step_weights, node, filled):
            content += weighted_sum(content_hashes(values, node, depth), weights)
            weight += int(weights.sum())
        return _CellSum(content, weight, filled)

    def _sum_of_dense(
        self, cells: Vector, step_weights: list[int], node: Node, depth: int
    ) -> _CellSum:
        """Of leaf columns that lie end to end, with a cell for every row."""
        by_column = np.array(step_weights, U64)
        valid = cells.valid
        filled = None
        if valid is not None:
            filled = np.logical_or.reduce(valid.reshape(len(by_column), -1))
            # Null cells hold arbitrary dictionary codes, and many nulls are quicker left out.
            if cells.pool is not None or 2 * np.count_nonzero(valid) <= len(valid):
                positions = valid.nonzero()[0]
                hashes = content_hashes(cells.with_data(cells.data.take(positions)), node, depth)
                weights = self._weights_at(positions, by_column)
                return _CellSum(weighted_sum(hashes, weights), int(weights.sum()), filled)
        hashes = content_hashes(cells, node, depth)
        weight = sum(step_weights) * self._weight_of_all_rows
        if valid is not None:
            nulls = (~valid).nonzero()[0]
            hashes[nulls] = 0
            weight -= int(self._weights_at(nulls, by_column).sum())
        column_sums = np.einsum("ij,j->i", hashes.reshape(len(by_column), -1), self._row_weights)
        return _CellSum(int(column_sums @ by_column), weight, filled)

    def _weights_at(self, positions: Array, by_column: Array) -> Array:
        """The weights of some cells of columns that lie end to end."""
        if len(by_column) == 1:
            return self._row_weights.take(positions) * by_column
        columns = positions // self._rows
        return self._row_weights.take(positions - columns * self._rows) * by_column.take(columns)

    def _sum_of_json(
        self,
        columns: list[FlatColumn],
        step_weights: list[int],
        node: Node,
        depth: int,
        first_index: int = 0,
    ) -> _CellSum:
        """Of columns whose texts are values of `node`, which are parsed again."""
        content = 0
        weight = 0
        filled = np.zeros(self._rows, np.bool_)
        for texts, weights in _joined(self._values(columns, step_weights, ANY_LEAF, filled)):
            parsed = self._json.runs(texts.strings(), node)
            hashes = [content_hashes(values, node, depth, first_index) for values in parsed]
            content += weighted_sum(np.concatenate(hashes), weights)
            weight += int(weights.sum())
        return _CellSum(content, weight, filled)

    def _sum_of_mixed_numbers(self, floats: Branch, depth: int) -> _Sum:
        """Of a parsed JSON key whose integers share the column of its floats.

        Parsed JSON is a union with a choice for each JSON type, and each choice has a weight.
        """
        values = self._read(floats.columns["value"])
        marks = self._read(floats.columns["integer"])
        filled = np.ones(self._rows, np.bool_) if values.valid is None else values.valid
        are_integers = filled & marks.data
        if marks.valid is not None:
            are_integers &= marks.valid
        with np.errstate(invalid="ignore"):
            integers = values.data.astype(np.int64)
        are_integers &= integers == values.data  # a marked fraction must not pass for its integer

        def content(choice: Node, numbers: Array, chosen: Mask) -> int:
            hashes = value_hashes(vec.fixed(numbers[chosen]), choice, depth + 1)
            return hashing.name_weight(choice.name, depth) * int(hashes @ self._row_weights[chosen])

        total = content(floats.node, values.data, filled & ~are_integers)
        total += content(Node(INT, scalar=types.INT64), integers, are_integers)
        return _Sum(total, 0, filled)

    def _is_sparse(self, column: FlatColumn) -> bool:
        return self._sparse is not None and column.name in self._sparse.names

    def _values(
        self,
        columns: list[FlatColumn],
        step_weights: list[int],
        node: Node,
        rows_to_mark: Mask | None,
    ) -> Iterator[tuple[Vector, Array]]:
        """The columns' values, less the nulls, and their weights.

        Sets their rows in `rows_to_mark`, if that is given.
        """
        sparse_columns: list[FlatColumn] = []
        sparse_weights: list[int] = []
        for column, step_weight in zip(columns, step_weights, strict=True):
            if self._is_sparse(column):
                sparse_columns.append(column)
                sparse_weights.append(step_weight)
                continue
            rows, values = vec.without_nulls(self._read(column), node)
            chosen = slice(None) if rows is None else rows
            if rows_to_mark is not None:
                rows_to_mark[chosen] = True
            yield values, self._row_weights[chosen] * U64(step_weight)
        if not self._sparse or not sparse_columns:
            return
        by_column = np.array(sparse_weights, U64)
        for indexes, cells in self._sparse.read(sparse_columns):
            if rows_to_mark is not None:
                rows_to_mark[cells.rows] = True
            weights = self._row_weights.take(cells.rows)
            weights *= np.repeat(by_column[indexes], cells.counts)
            yield cells.values, weights

    def _children(self, branch: Branch, depth: int) -> Iterator[_Siblings]:
        """A branch's children, with like ones together."""
        dense: list[tuple[Branch, int]] = []
        sparse: dict[object, _Siblings] = {}
        for child, step_weight in zip(branch.children, _step_weights(branch, depth), strict=True):
            if child.whole and self._is_sparse(child.whole):
                kind = child.node.scalar if child.whole.role == "value" else child.node
                alike = sparse.setdefault((kind, child.blank), _Siblings([], []))
                alike.branches.append(child)
                alike.weights.append(step_weight)
            else:
                dense.append((child, step_weight))
        yield from sparse.values()
        # These are read in the order of the file, and only so many as stay in the CPU's cache.
        columns_per_batch = max(self._tuning.cells_digested_at_once // self._rows, 1)
        for _, group in itertools.groupby(dense, lambda pair: self._likeness(pair[0])):
            pairs = list(group)
            step = len(pairs) if "json" in pairs[0][0].columns else columns_per_batch
            for start in range(0, len(pairs), step):
                batch = pairs[start : start + step]
                yield _Siblings([child for child, _ in batch], [weight for _, weight in batch])

    def _likeness(self, branch: Branch) -> object:
        """Something that is equal for the branches whose columns can be summed together."""
        if "json" in branch.columns:
            return branch.node, branch.blank
        column = branch.columns.get("value")
        if not column or "integer" in branch.columns:
            return id(branch)
        if column.stored:  # it has another type in the file, for a target's sake
            return id(branch)
        is_long = self._rows >= self._tuning.short_column_rows
        if is_long and branch.node.scalar.physical == Physical.BYTE_ARRAY:
            return id(branch)  # each has a dictionary of its own
        is_required = branch.node.required and len(branch.path) == 1
        return branch.node.scalar, branch.blank, is_required


def _joined(columns: Iterator[tuple[Vector, Array]]) -> Iterator[tuple[Vector, Array]]:
    """The same texts and weights, in batches that are worth a parse."""
    texts: list[Vector] = []
    weights: list[Array] = []
    size = 0
    for column_texts, column_weights in columns:
        strings = column_texts.strings()
        texts.append(vec.pooled(strings))
        weights.append(column_weights)
        size += strings.nbytes
        if size >= _JSON_AT_ONCE:
            yield vec.concat(texts, ANY_LEAF), np.concatenate(weights)
            texts = []
            weights = []
            size = 0
    if texts:
        yield vec.concat(texts, ANY_LEAF), np.concatenate(weights)


def _either(a: Mask | None, b: Mask | None) -> Mask | None:
    """The rows that either has, where None stands for all. `a` is changed in place."""
    if a is None or b is None:
        return None
    return np.logical_or(a, b, out=a)


def _step_weights(branch: Branch, depth: int) -> list[int]:
    """The weight of the field, index or key that leads to each child."""
    node = branch.node
    steps = [child.path[-1] for child in branch.children]
    if node.kind in ("struct", "union") or not steps:
        return [hashing.name_weight(str(step), depth) for step in steps]
    if node.kind == "list":
        return hashing.weights(np.array(steps, U64), depth).tolist()
    keys = literals.keys_from_text(list(map(str, steps)), node.key.scalar)
    return key_weights(keys, node.key, depth).tolist()
