"""The inverse of flattening: a top-level column's nested values, from its flat columns."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from mapflat.flatten import json_numbers, literals
from mapflat.flatten.columns import COMPANION_ROLES, ENTRY_ROLES, Branch, Read
from mapflat.flatten.json_reader import JsonReader
from mapflat.flatten.json_writer import to_json
from mapflat.flatten.keyed import from_keyed
from mapflat.flatten.paths import Path, Step
from mapflat.flatten.survey import Role
from mapflat.parquet import arrays as arr
from mapflat.parquet import vector as vec
from mapflat.parquet.arrays import Array, Mask
from mapflat.parquet.schema import ANY_LEAF, Node
from mapflat.parquet.vector import Vector


class _ValuesInRows(Struct, frozen=True):
    """Values, and for each the number of the row that it is in."""

    rows: Array
    values: Vector


class Rebuilder:
    """Rebuilds columns of one row group from the cells that `read` gives."""

    def __init__(self, rows: int, read: Read, json: JsonReader) -> None:
        self._all_rows = np.arange(rows, dtype=np.int32)
        self._read = read
        self._json = json
        # What `_load` leaves for `_build`, which takes each entry out to free its memory.
        self._columns: dict[str, _ValuesInRows] = {}
        self._rows_with_values: dict[Path, Array] = {}

    def rebuild(self, branch: Branch) -> Vector:
        self._load(branch)
        return self._build(branch, self._all_rows, is_field=True).values

    def _load(self, branch: Branch) -> Array:
        """Read the columns at and below a branch, and return the rows where any has a value."""
        row_sets = [self._load(child) for child in branch.children]
        for role, column in branch.columns.items():
            node = branch.node if role == "kept" else ANY_LEAF
            positions, values = vec.without_nulls(self._read(column), node)
            rows = self._all_rows if positions is None else positions.astype(np.int32)
            if role in ("json", *ENTRY_ROLES):
                runs = self._json.runs(values.strings(), branch.node)
                values = vec.concat(list(runs), branch.node)
            self._columns[column.name] = _ValuesInRows(rows, values)
            if role not in COMPANION_ROLES:
                row_sets.append(rows)
        rows = row_sets[0] if len(row_sets) == 1 else self._union(row_sets)
        self._rows_with_values[branch.path] = rows
        return rows

    def _take(self, branch: Branch, role: Role) -> _ValuesInRows | None:
        column = branch.columns.get(role)
        return self._columns.pop(column.name) if column else None

    def _build(self, branch: Branch, parent_rows: Array, *, is_field: bool) -> _ValuesInRows:
        """The branch in those of its parent's rows that have it. A field is in all of them."""
        null = self._take(branch, "null")
        empty = self._take(branch, "empty")
        marked_null = [null.rows] if null else []

        not_null = self._rows_with_values.pop(branch.path)
        if branch.blank == "empty":
            not_null = self._rows_of(self._mask([parent_rows]) & ~self._mask(marked_null))
        elif empty:
            not_null = self._union([not_null, empty.rows])

        if is_field or branch.blank != "absent":
            present = parent_rows
        elif null or empty:
            present = self._union([not_null, *marked_null])
        else:
            present = not_null

        values = self._values(branch, not_null)
        if len(not_null) < len(present):
            values = vec.spread(values, branch.node, _at(self._mask([not_null]), present))
        return _ValuesInRows(present, values)

    def _values(self, branch: Branch, rows: Array) -> Vector:
        """The branch's values in `rows`, which are those where it is not null."""
        node = branch.node
        if branch.whole:
            return self._columns.pop(branch.whole.name).values
        is_struct = node.kind == "struct"
        children = {
            child.path[-1]: self._build(child, rows, is_field=is_struct)
            for child in branch.children
        }
        if is_struct:
            fields = tuple(children[field.name].values for field in node.children)
            return Vector(len(rows), None, vec.NOTHING, fields)
        if node.kind == "union":
            return self._parsed_json(branch, rows, children)
        return self._collection(branch, rows, list(children.values()))

    def _parsed_json(
        self, branch: Branch, rows: Array, children: dict[Step, _ValuesInRows]
    ) -> Vector:
        tags = np.zeros(len(self._all_rows), np.int8)
        values_by_type = []
        for tag, json_type in enumerate(branch.node.children):
            if child := children.get(json_type.name):
                tags[child.rows] = tag
                values_by_type.append(child.values)
            else:
                values_by_type.append(vec.nulls(json_type, 0))
        union = Vector(len(rows), None, _at(tags, rows), tuple(values_by_type))

        # The integers that share a column with the floats become integers again.
        floats = branch.promoted_floats
        marks = self._take(floats, "integer") if floats else None
        number_tags = json_numbers.tags_of(branch.node)
        if not marks or not number_tags:
            return union
        were_integers = _at(self._mask([marks.rows]), children[json_numbers.FLOAT].rows)
        return json_numbers.demote(union, number_tags, were_integers)

    def _collection(self, branch: Branch, rows: Array, items: list[_ValuesInRows]) -> Vector:
        """A list or map, from the `items` that have columns and from its JSON columns."""
        node = branch.node
        # Shadowed entries go first, so that the value that won still comes last.
        in_json = list(filter(None, (self._take(branch, "shadowed"), self._take(branch, "other"))))
        json_items = [
            _ValuesInRows(np.repeat(column.rows, column.values.lengths), column.values.children[-1])
            for column in in_json
        ]
        # The other items of a list follow those that have columns.
        all_items = [*items, *json_items] if node.kind == "list" else [*json_items, *items]
        item_rows = [item.rows for item in all_items]
        if not in_json and all(len(item.rows) == len(rows) for item in items):
            order, offsets = _transposition(len(rows), len(items))
        else:
            order, offsets = self._interleaving(item_rows, rows)
        joined = vec.concat([item.values for item in all_items], node.item)
        values = vec.take(joined, node.item, order)
        if node.kind == "list":
            return Vector(len(rows), None, offsets, (values,))

        json_keys = [column.values.children[0] for column in in_json]
        keys = vec.concat([*json_keys, _keys_of_columns(branch, items)], node.key)
        return Vector(len(rows), None, offsets, (vec.take(keys, node.key, order), values))

    def _interleaving(self, item_rows: list[Array], rows: Array) -> tuple[Array, Array]:
        """The order that brings each row's items together, and the offsets of the rows in it."""
        joined = np.concatenate(item_rows)
        lengths = _at(np.bincount(joined, minlength=len(self._all_rows)), rows)
        return arr.stable_order(joined, len(self._all_rows)), arr.offsets_of(lengths)

    def _mask(self, row_sets: Sequence[Array]) -> Mask:
        """True for the rows that are in any of the sets."""
        mask = np.zeros(len(self._all_rows), np.bool_)
        for rows in row_sets:
            if len(rows) < len(mask):
                mask[rows] = True
            else:
                mask[:] = True
        return mask

    def _rows_of(self, mask: Mask) -> Array:
        return self._all_rows if mask.all() else np.flatnonzero(mask).astype(np.int32)

    def _union(self, row_sets: Sequence[Array]) -> Array:
        return self._rows_of(self._mask(row_sets))


def _at(by_row: Array, rows: Array) -> Array:
    """What an array with an entry for every row has for these rows."""
    return by_row if len(rows) == len(by_row) else by_row.take(rows)


def _transposition(rows: int, items: int) -> tuple[Array, Array]:
    """What `_interleaving` gives, without a sort, where every row has every item."""
    order = np.arange(rows)[:, None] + np.arange(items) * rows
    return order.ravel(), np.arange(rows + 1) * items


def _keys_of_columns(branch: Branch, items: list[_ValuesInRows]) -> Vector:
    """Each key of a map that has columns, once for each of its values."""
    texts = [str(child.path[-1]) for child in branch.children]
    keys = literals.keys_from_text(texts, branch.node.key.scalar)
    repeated = np.repeat(keys.data, [len(item.rows) for item in items])
    return replace(keys.with_data(repeated), distinct=True)


def unparsed_node(node: Node) -> Node:
    """A schema with its parsed JSON and its keyed lists as the strings and lists that they were."""
    if node.key_field:
        node = node.entry_list
    if node.kind == "union":
        return replace(node, kind="leaf", children=())
    return replace(node, children=tuple(map(unparsed_node, node.children)))


def unparsed(values: Vector, node: Node) -> Vector:
    """Values of `node` as values of `unparsed_node(node)`."""
    if node.key_field:
        return unparsed(from_keyed(values, node), node.entry_list)
    if node.kind != "union":
        return replace(values, children=tuple(map(unparsed, values.children, node.children)))
    objects, texts = values.children
    written = vec.pooled(to_json(objects, node.children[0]))
    strings = vec.concat([written, texts], node.children[1])
    data = np.zeros(values.length, np.int32)
    data[values.data == 0] = strings.data[: objects.length]
    data[values.data == 1] = strings.data[objects.length :]
    return strings.with_data(data, values.valid)
