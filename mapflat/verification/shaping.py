"""What DuckDB read, in the shape of the column map's schema and less the keys that rules omit.

- A list is a large list, and a map a large list of structs of key and value.
- A string under `parse_json` is a struct of its object, if it is one, and its text.
- A keyed list is a struct of its map, its keys, and the list itself if an entry lacks a key.

Fields go by position. Any array may have Arrow's null type instead.
"""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa
from msgspec import Struct

from mapflat.config import ColumnRule, Settings
from mapflat.parquet.julian import Calendar
from mapflat.parquet.schema import Node, Place, dotted
from mapflat.parquet.types import TEXT_KINDS, Scalar
from mapflat.verification.arrays import (
    fields_of,
    items_of,
    lists_of,
    numbers_of,
    only,
    owners_of,
    present,
    some_items,
    structs_of,
)
from mapflat.verification.casts import as_cast, as_doubles
from mapflat.verification.json_members import objects_in
from mapflat.verification.leaves import exact_leaves, misread, require_gregorian
from mapflat.verification.schemas import require_type, sources_of
from mapflat.verification.verdict import MismatchError, UnreadableError

# The keys whose text in a rule's patterns is the one that Arrow gives them.
_PLAINLY_SPELLED_KINDS = (*TEXT_KINDS, "int", "uint", "bool")


def shape_output(array: pa.Array, node: Node) -> pa.Array:
    """Flat cells in the shape of their node. No rule and no old calendar applies to them."""
    return Shaper(settings=None, calendar=None).shape(array, node, node)


class Shaper(Struct, frozen=True):
    """Shapes the columns of parts that have one calendar."""

    settings: Settings | None
    calendar: Calendar | None

    def shape(self, array: pa.Array, stored: Node, node: Node, place: Place = ()) -> pa.Array:
        """`array`, which its file declares as `stored`, as values of the column map's `node`."""
        if array.null_count == len(array):
            return pa.nulls(len(array))
        if node.key_field:
            return self._keyed_lists(self.shape(array, stored, node.entry_list, place), node, place)
        if node.cast and stored.kind != "leaf":
            raise UnreadableError(f"a rule casts its {stored.kind} to mapflat's own JSON")
        if stored is not node and not node.cast:
            require_type(stored, node, place)

        if stored.kind == "leaf":
            leaves = self._leaves(array, stored.scalar, node, place)
            return self._parsed(leaves, node, place) if node.kind == "union" else leaves
        if stored.kind == "struct":
            return structs_of(self._fields(array, stored, node, place), present(array))
        if not (pa.types.is_map(array.type) or pa.types.is_large_list(array.type)):
            raise misread(stored, array)
        if node.kind == "map":
            return self._maps(array, stored, node, place)
        return self._lists(array, stored, node, place)

    def _leaves(self, array: pa.Array, stored: Scalar, node: Node, place: Place) -> pa.Array:
        leaves = exact_leaves(array, stored)
        if self.calendar:
            require_gregorian(leaves, stored, self.calendar)
        if node.cast and stored != node.scalar:
            if stored.kind == "other":
                raise UnreadableError(f"DuckDB may encode a {stored} anew as it reads it")
            return as_cast(leaves, stored, node.scalar, place)
        if node.scalar.kind == "float" and stored.kind in ("int", "uint"):
            return as_doubles(leaves, place)
        return leaves

    def _fields(self, array: pa.Array, stored: Node, node: Node, place: Place) -> list[pa.Array]:
        """The fields of `node`. One that the stored structs lack is null."""
        if not pa.types.is_struct(array.type) or array.type.num_fields != len(stored.children):
            raise misread(stored, array)
        stored_names = [field.name for field in stored.children]
        arrays = dict(zip(stored_names, array.flatten(), strict=True))
        sources = sources_of(stored, node.children)
        fields = []
        for child in node.children:
            source = sources.get(child.name)
            if source:
                fields.append(self.shape(arrays[source.name], source, child, (*place, child.name)))
            else:
                fields.append(pa.nulls(len(array)))
        return fields

    def _maps(self, array: pa.Array, stored: Node, node: Node, place: Place) -> pa.Array:
        """A part may store maps as lists of key and value."""
        lengths, entries = items_of(array)
        stored_entry = stored if stored.kind == "map" else stored.item
        keys, values = self._fields(entries, stored_entry, node, place)
        if stored.kind == "list" and keys.null_count:
            raise MismatchError(f"{dotted(place)} is a map, but the source has a null key")
        maps = lists_of(lengths, structs_of([keys, values]), present(array))
        return self._with_wanted_keys(maps, node.key, place)

    def _lists(self, array: pa.Array, stored: Node, node: Node, place: Place) -> pa.Array:
        """A part may store lists of key and value as maps."""
        lengths, items = items_of(array)
        if stored.kind == "map":
            items = structs_of(self._fields(items, stored, node.item, (*place, "element")))
        else:
            items = self.shape(items, stored.item, node.item, (*place, "element"))
        return lists_of(lengths, items, present(array))

    def _parsed(self, texts: pa.Array, node: Node, place: Place) -> pa.Array:
        object_node = node.children[0]
        objects = self._with_wanted_keys(objects_in(texts), object_node.key, place)
        return structs_of([objects, texts], present(texts))

    def _keyed_lists(self, lists: pa.Array, node: Node, place: Place) -> pa.Array:
        map_node = node.children[0]
        names = [field.name for field in node.entry_list.item.children]
        key_position = names.index(node.key_field)
        lists = self._with_wanted_keys(lists, map_node.key, place, key_position)
        is_present = present(lists)

        lengths, entries = items_of(lists)
        has_key = present(fields_of(entries, len(names))[key_position])
        lacks_a_key = np.bincount(owners_of(lengths)[~has_key], minlength=len(lists)) > 0
        whole_entries = only(entries, np.repeat(lacks_a_key, lengths))
        whole_lists = lists_of(lengths * lacks_a_key, whole_entries, lacks_a_key)

        lengths, entries = items_of(some_items(lists, has_key))
        other_fields = fields_of(entries, len(names))
        keys = other_fields.pop(key_position)
        maps = lists_of(lengths, structs_of([keys, structs_of(other_fields)]), is_present)
        return structs_of([maps, lists_of(lengths, keys, is_present), whole_lists], is_present)

    def _with_wanted_keys(
        self, lists: pa.Array, key: Node, place: Place, key_position: int = 0
    ) -> pa.Array:
        """Lists of entries, less those whose key the rules leave out."""
        rule = self.settings.rule(dotted(place)) if self.settings else ColumnRule()
        filters_keys = rule.include_keys is not None or rule.exclude_keys
        if not filters_keys or key.kind != "leaf":
            return lists
        _, entries = items_of(lists)
        if not len(entries):
            return lists
        if key.scalar.kind not in _PLAINLY_SPELLED_KINDS:
            raise UnreadableError(f"a rule filters its {key} keys by mapflat's own spelling")
        keys = fields_of(entries, key_position + 1)[key_position].cast(pa.large_string())
        coded = keys.dictionary_encode(null_encoding="encode")
        is_wanted = np.array([_is_wanted(text, rule) for text in coded.dictionary.to_pylist()])
        return some_items(lists, is_wanted[numbers_of(coded.indices)])


def _is_wanted(key: str | None, rule: ColumnRule) -> bool:
    is_included = rule.include_keys is None or _matches(key, rule.include_keys)
    return is_included and not _matches(key, rule.exclude_keys)


def _matches(key: str | None, patterns: tuple[str, ...]) -> bool:
    if key is None:
        return False
    regexes = (".*".join(map(re.escape, pattern.split("*"))) for pattern in patterns)
    return any(re.fullmatch(regex, key, re.DOTALL) for regex in regexes)
