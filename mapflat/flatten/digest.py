"""The content digest, taken once from nested values and once from flat columns.

A value hashes to NULL, or to SOME plus its content. A container's content is the sum of its
items' hashes, each times a weight for its key, index or field. A column's digest is the sum of
its rows' hashes, each times a weight for the row. All is linear modulo 2**64, so the same sum can
be had from flat columns, cell by cell, without nesting them again. Neither side uses the kernel.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mapflat.flatten import hashing, literals
from mapflat.flatten.columns import ENTRY_ROLES, Branch, FlatColumn, Read
from mapflat.flatten.hashing import U64
from mapflat.flatten.json_numbers import INT
from mapflat.flatten.json_reader import JsonReader
from mapflat.parquet import types
from mapflat.parquet import vector as vec
from mapflat.parquet.schema import ANY_LEAF, Node
from mapflat.parquet.vector import Array, Mask, Vector
from mapflat.parquet.wire import Physical
from mapflat.tuning import DEFAULT_TUNING, Tuning

NULL = 0x8BB84B93962EACC9
SOME = 0x4B33A62ED433D4A3
_MODULUS = 2**64
_JSON_AT_ONCE = 1 << 20


def nested_digest(
    values: Vector, node: Node, row_weights: Array, tuning: Tuning = DEFAULT_TUNING
) -> int:
    block_size = 2 * tuning.cells_digested_at_once
    # Each block would hash a large dictionary again.
    blocks = vec.blocks(values, node, block_size) if _has_small_pools(values) else [values]
    start = total = 0
    for block in blocks:
        weights = row_weights[start : (start := start + block.length)]
        total += int(np.dot(_hashes(block, node, 0), weights))
    return total % _MODULUS


def combined(digests: dict[str, int]) -> int:
    """One digest for several top-level columns, from that of each."""
    return sum(hashing.name_weight(name, -1) * own for name, own in digests.items()) % _MODULUS


def _has_small_pools(values: Vector) -> bool:
    size = len(values.pool or ())
    return (size <= 256 or size == values.length) and all(map(_has_small_pools, values.children))


def _hashes(values: Vector, node: Node, depth: int) -> Array:
    hashes = _content(values, node, depth)
    hashes += U64(SOME)
    if values.valid is not None:
        hashes[~values.valid] = NULL
    return hashes


def _content(values: Vector, node: Node, depth: int, first_index: int = 0) -> Array:
    if node.kind == "leaf":
        return hashing.leaf_hashes(values, node.scalar)
    sums = np.zeros(values.length, U64)
    if node.kind in ("struct", "union"):
        for tag, (field, child) in enumerate(zip(node.children, values.children, strict=True)):
            if child.length:
                hashes = _hashes(child, field, depth + 1)
                hashes *= U64(hashing.name_weight(field.name, depth))
                if child.length == values.length:
                    sums += hashes
                else:
                    sums[np.flatnonzero(values.data == tag)] = hashes
    elif values.data[-1]:
        hashes, lengths = _hashes(values.children[-1], node.item, depth + 1), values.lengths
        if node.kind == "map":
            hashes *= _key_weights(values.children[0], node.key, depth)
        else:
            by_index = hashing.weights(
                np.arange(lengths.max(), dtype=U64) + U64(first_index), depth
            )
            if len(by_index) == lengths.min():
                return hashes.reshape(values.length, -1) @ by_index
            hashes *= vec.gather(by_index, vec.ranks(values.data))
        filled = lengths > 0
        sums[filled] = np.add.reduceat(hashes, values.data[:-1][filled])
    return sums


def _key_weights(keys: Vector, node: Node, depth: int) -> Array:
    if keys.pool is not None and len(keys.pool) < keys.length:
        return vec.gather(hashing.weights(hashing.string_hashes(keys.pool), depth), keys.data)
    return hashing.weights(_content(keys, node, depth + 1), depth)


class _Sum(NamedTuple):
    """A digest as `fixed + per_parent * P`, and the rows in which it has a value (None for all).

    P, the weight of the rows where the parent is not null, is known only after all siblings.
    """

    fixed: int
    per_parent: int
    filled: Mask | None


class FlatDigest:
    """The digest of top-level columns in one row group, from the cells that `read` gives."""

    def __init__(
        self, row_weights: Array, read: Read, json: JsonReader, tuning: Tuning = DEFAULT_TUNING
    ) -> None:
        self._tuning = tuning
        self._rows = len(row_weights)
        self._read = read
        self._json = json
        self._weights = row_weights
        self._total = int(self._weights.sum())

    def of(self, branch: Branch) -> int:
        return self._at_top([branch], [1]) % _MODULUS

    def of_all(self, branches: list[Branch]) -> int:
        """What `combined` makes of their digests. That lets like columns be taken together."""
        row = Branch((), Node("", "struct"), children=branches)
        return sum(itertools.starmap(self._at_top, self._runs(row, -1))) % _MODULUS

    def _at_top(self, run: list[Branch], steps: list[int]) -> int:
        fixed, per_parent, _ = self._run(run, steps, 0)
        return fixed + per_parent * self._total

    def _run(self, run: list[Branch], steps: list[int], depth: int) -> _Sum:
        if len(run) > 1 and "json" in run[0].columns:
            return self._json_columns(run, steps, depth)
        if run[0].whole:
            return self._whole(run, steps, depth)
        return _times(steps[0], self._parts(run[0], depth))

    def _weighed(
        self,
        columns: list[FlatColumn],
        node: Node,
        steps: list[int],
        depth: int,
        first_index: int = 0,
    ) -> tuple[int, int, Mask | None]:
        """The weighted sum of the cells' contents, the sum of their weights, and where they are."""
        values, role = self._read(*columns), columns[0].role
        valid, by_column = values.valid, np.array(steps, U64)
        if role == "value" and (valid is None or (values.pool is None and _is_mostly_true(valid))):
            hashes, weight = _content(values, node, depth), sum(steps) * self._total
            if valid is not None:
                hashes[nulls := (~valid).nonzero()[0]] = 0
                weight -= int(self._weights_at(nulls, by_column).sum())
            return int(hashes.reshape(len(steps), -1) @ self._weights @ by_column), weight, valid
        at, values = vec.without_nulls(values, node if role == "kept" else ANY_LEAF)
        weights = self._weights_at(np.arange(values.length) if at is None else at, by_column)
        runs = [values] if role in ("value", "kept") else self._json.runs(values.strings(), node)
        hashes = np.concatenate([_content(run, node, depth, first_index) for run in runs])
        return int(np.dot(hashes, weights)), int(weights.sum()), valid

    def _weights_at(self, cells: Array, by_column: Array) -> Array:
        if len(by_column) == 1:
            return self._weights.take(cells) * by_column
        columns = cells // self._rows
        return self._weights.take(cells - columns * self._rows) * by_column.take(columns)

    def _whole(self, run: list[Branch], steps: list[int], depth: int) -> _Sum:
        """Branches that each have one column, taken as one long column to save calls."""
        columns = [column for branch in run if (column := branch.whole)]
        if len(run) == 1:
            content, weight, filled = self._weighed(columns, run[0].node, [1], depth)
            return _times(steps[0], self._with_blanks(run[0], content, 0, weight, filled))
        content, weight, valid = self._weighed(columns, run[0].node, steps, depth)
        filled = None if valid is None else np.logical_or.reduce(valid.reshape(len(run), -1))
        found = self._with_blanks(run[0], content, 0, weight, filled)
        return found._replace(per_parent=found.per_parent * sum(steps))

    def _json_columns(self, run: list[Branch], steps: list[int], depth: int) -> _Sum:
        """Like `_whole`. Small columns are parsed together, since each parse has a fixed cost."""
        node = run[0].node
        content = weight = 0
        filled: Mask | None = np.zeros(self._rows, np.bool_)
        texts: list[Vector] = []
        weights: list[Array] = []
        size = 0
        for branch, step in zip(run, steps, strict=True):
            values = self._read(branch.columns["json"])
            filled = _either(filled, values.valid)
            at, values = vec.without_nulls(values, ANY_LEAF)
            texts.append(vec.pooled(strings := values.strings()))
            weights.append((self._weights if at is None else self._weights.take(at)) * U64(step))
            size += strings.nbytes
            if size >= _JSON_AT_ONCE or branch is run[-1]:
                parsed = self._json.runs(vec.concat(texts, ANY_LEAF).strings(), node)
                hashes = np.concatenate([_content(each, node, depth) for each in parsed])
                own_weights = np.concatenate(weights)
                content += int(np.dot(hashes, own_weights))
                weight += int(own_weights.sum())
                texts.clear()
                weights.clear()
                size = 0
        total = self._with_blanks(run[0], content, 0, weight, filled)
        return total._replace(per_parent=total.per_parent * sum(steps))

    def _parts(self, branch: Branch, depth: int) -> _Sum:
        content = per_self = 0
        filled: Mask | None = np.zeros(self._rows, np.bool_)
        for run, steps in self._runs(branch, depth):
            if "integer" in run[0].columns:
                found = self._numbers(run[0], depth)
            else:
                found = self._run(run, steps, depth + 1)
            content += found.fixed
            per_self += found.per_parent
            filled = _either(filled, found.filled)
        for column in filter(None, map(branch.columns.get, ENTRY_ROLES)):
            # The other items of a list follow those that have columns.
            first_index = len(branch.children)
            entries, _, valid = self._weighed([column], branch.node, [1], depth, first_index)
            content += entries
            filled = _either(filled, valid)
        weight = self._total if filled is None else int(np.dot(self._weights, filled))
        return self._with_blanks(branch, content, per_self, weight, filled)

    def _numbers(self, floats: Branch, depth: int) -> _Sum:
        """A union's floats and the integers among them, each under the weight of its own choice."""
        values = self._read(floats.columns["value"])
        filled = np.ones(self._rows, np.bool_) if values.valid is None else values.valid
        are_integers = filled & _are_true(self._read(floats.columns["integer"]))
        with np.errstate(invalid="ignore"):
            integers = values.data.astype(np.int64)
        are_integers &= integers == values.data  # a marked fraction must not pass for its integer

        def content(choice: Node, numbers: Array, chosen: Mask) -> int:
            hashes = _hashes(vec.fixed(numbers[chosen]), choice, depth + 1)
            return hashing.name_weight(choice.name, depth) * int(hashes @ self._weights[chosen])

        total = content(floats.node, values.data, filled & ~are_integers)
        total += content(Node(INT, scalar=types.INT64), integers, are_integers)
        return _Sum(total, 0, filled)

    def _runs(self, branch: Branch, depth: int) -> Iterator[tuple[list[Branch], list[int]]]:
        """The children with the weights of their steps. Like columns come together."""
        pairs = zip(branch.children, _step_weights(branch, depth), strict=True)
        is_short = self._rows < self._tuning.short_column_rows
        for likeness, alike in itertools.groupby(
            pairs, lambda pair: _likeness(pair[0], is_short=is_short)
        ):
            fitting = max(self._tuning.cells_digested_at_once // self._rows, 1)
            most = None if isinstance(likeness, _LikeJson) else fitting
            while run := list(itertools.islice(alike, most)):
                yield [child for child, _ in run], [step for _, step in run]

    def _with_blanks(
        self, branch: Branch, content: int, per_self: int, weight: int, filled: Mask | None
    ) -> _Sum:
        """Add the rows without a value to the `content` of those with one, which have `weight`."""
        null, empty = (self._marked(branch.columns.get(role)) for role in ("null", "empty"))
        not_null = SOME + per_self
        # The rows that nothing accounts for are blank in the way that the column map says.
        blank = {"absent": 0, "null": NULL, "empty": not_null}[branch.blank]
        fixed = (
            content + not_null * (weight + empty) + NULL * null - blank * (weight + null + empty)
        )
        return _Sum(fixed % _MODULUS, blank % _MODULUS, filled)

    def _marked(self, companion: FlatColumn | None) -> int:
        if companion is None:
            return 0
        return int(self._weights.compress(_are_true(self._read(companion))).sum())


def _are_true(marks: Vector) -> Mask:
    return marks.data if marks.valid is None else marks.data & marks.valid


class _LikeJson(NamedTuple):
    node: Node
    blank: str


def _likeness(branch: Branch, *, is_short: bool) -> object:
    if "json" in branch.columns and len(branch.columns) == 1:
        return _LikeJson(branch.node, branch.blank)
    scalar, column = branch.node.scalar, branch.columns.get("value")
    # In a large row group, each column of strings has a dictionary of its own.
    joinable = scalar.physical != Physical.BYTE_ARRAY or is_short
    if joinable and column and len(branch.columns) == 1 and not column.stored:
        return scalar, branch.blank, branch.node.required and len(branch.path) == 1
    return id(branch)


def _is_mostly_true(mask: Mask) -> bool:
    return 2 * int(np.count_nonzero(mask)) > len(mask)


def _times(step: int, found: _Sum) -> _Sum:
    return _Sum(step * found.fixed, step * found.per_parent, found.filled)


def _either(a: Mask | None, b: Mask | None) -> Mask | None:
    return None if a is None or b is None else np.logical_or(a, b, out=a)


def _step_weights(branch: Branch, depth: int) -> list[int]:
    node, steps = branch.node, [child.path[-1] for child in branch.children]
    if node.kind in ("struct", "union") or not steps:
        return [hashing.name_weight(str(step), depth) for step in steps]
    if node.kind == "list":
        return hashing.weights(np.array(steps, U64), depth).tolist()
    keys = literals.keys_from_text(list(map(str, steps)), node.key.scalar)
    return _key_weights(keys, node.key, depth).tolist()
