"""The rules that change values before they are flattened: key filters, parsing, keys, explode."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from mapflat.config import Settings
from mapflat.flatten import literals
from mapflat.flatten.json_reader import JsonReader
from mapflat.flatten.keyed import key_position, to_keyed
from mapflat.flatten.tables import Table
from mapflat.parquet import arrays as arr
from mapflat.parquet import vector as vec
from mapflat.parquet.arrays import Mask
from mapflat.parquet.schema import Node, Place, dotted
from mapflat.parquet.struct_slices import narrowed
from mapflat.parquet.vector import Vector


class Projector:
    """Turns source columns into the fields of tables, and counts the entries that it leaves out."""

    def __init__(self, tables: list[Table], settings: Settings, json: JsonReader) -> None:
        self._tables = {table.name: table for table in tables}
        self._main_table = tables[0].name
        self._fields = {field.name: field for field in tables[0].root.children}
        self._settings = settings
        self._json = json
        self.dropped: dict[str, int] = {}

    def project(
        self, values: Vector, column: Node, first_row: int, carried: Sequence[Vector] = ()
    ) -> list[tuple[str, Node, Vector]]:
        """The table, field and values of everything that one source column feeds.

        `carried` has the same rows of the columns that its child table carries.
        """
        field = self._fields[column.name]
        if column.kind == "struct":  # which may be a slice
            field = narrowed(field, column)
        is_exploded = column.name != self._main_table and column.name in self._tables
        if is_exploded:
            return self._exploded(values, column, first_row, carried)
        return [(self._main_table, field, self._reshape(values, column, field, (column.name,)))]

    def _exploded(
        self, values: Vector, column: Node, first_row: int, carried: Sequence[Vector]
    ) -> list[tuple[str, Node, Vector]]:
        """A count of items for the main table, and a row for each item in the child table."""
        table = column.name
        row, key, item, *carried_fields = self._tables[table].root.children
        if column.kind == "map":
            values = self._reshape(values, column, Node(table, "map", (key, item)), (table,))
            keys = values.children[0]
        else:
            values = self._reshape(values, column, Node(table, "list", (item,)), (table,))
            keys = vec.fixed(arr.ranks(values.data).astype(np.int32))

        counts = vec.fixed(values.lengths.astype(np.int32), values.valid)
        parents = arr.owners(values.data)
        fields = [
            (self._main_table, self._fields[table], counts),
            (table, row, vec.fixed(parents + np.int64(first_row))),
            (table, key, keys),
            (table, item, values.children[-1]),
        ]
        for node, parent_values in zip(carried_fields, carried, strict=True):
            fields.append((table, node, vec.take(parent_values, node, parents)))
        return fields

    def _reshape(self, values: Vector, source: Node, target: Node, place: Place) -> Vector:
        """Values of `source` as values of `target`, without the entries that filters leave out."""
        if not self._settings.columns and source == target:
            return values
        if target.key_field:
            lists = self._filtered_entries(values, source, target.key_field, place)
            return to_keyed(self._reshape(lists, source, target.entry_list, place), target)
        if target.kind == "union":
            values = self._json.parse_objects(values, target)
            objects = self._filtered_map(values.children[0], target.children[0], place)
            return replace(values, children=(objects, *values.children[1:]))
        if source.kind == "map":
            values = self._filtered_map(values, source, place)
        children = []
        for below, child, target_child in zip(
            values.children, source.children, target.children, strict=True
        ):
            children.append(self._reshape(below, child, target_child, (*place, child.name)))
        return replace(values, children=tuple(children))

    def _filtered_map(self, maps: Vector, node: Node, place: Place) -> Vector:
        kept = self._wanted(maps.children[0], node.key, place)
        return maps if kept is None else vec.keep_items(maps, node, kept)

    def _filtered_entries(self, lists: Vector, node: Node, key_field: str, place: Place) -> Vector:
        position = key_position(node.item, key_field)
        keys = lists.children[0].children[position]
        kept = self._wanted(keys, node.item.children[position], place)
        return lists if kept is None else vec.keep_items(lists, node, kept)

    def _wanted(self, keys: Vector, key: Node, place: Place) -> Mask | None:
        """Which keys pass the place's filters, or None if it has none. A null matches nothing."""
        name = dotted(place)
        rule = self._settings.rule(name)
        has_filters = rule.include_keys is not None or bool(rule.exclude_keys)
        if key.kind != "leaf" or not has_filters:
            return None
        codes, distinct = literals.distinct_keys(keys, key.scalar)
        texts = literals.to_text(distinct, key.scalar)
        kept = ~_matching(texts, rule.exclude_keys)
        if rule.include_keys is not None:
            kept &= _matching(texts, rule.include_keys)
        kept = kept.take(codes)
        if keys.valid is not None:
            kept[~keys.valid] = rule.include_keys is None
        self.dropped[name] = self.dropped.get(name, 0) + int(np.count_nonzero(~kept))
        return kept


def _matching(texts: pa.Array, patterns: tuple[str, ...]) -> Mask:
    """Which keys match a pattern, in which only `*` is special."""
    utf8 = literals.as_utf8(texts)
    is_match = np.zeros(len(utf8), np.bool_)
    for pattern in patterns:
        like = pattern.replace("\\", "\\\\").replace("%", "\\%").replace("_", "\\_")
        is_match |= arr.matches(utf8, like.replace("*", "%"), "like")
    return is_match
