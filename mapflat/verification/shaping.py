"""What DuckDB read, in the shape of the column map's schema and less the keys that rules omit.

A list is a large list, a map a large list of structs of key and value, and a string under
parse_json a struct of its object, if it is one, and its text. A keyed list is a struct of its map,
its keys, and itself if it lacks a key. Fields go by position. Any array may have Arrow's null type
instead.
"""

from __future__ import annotations

import re
import struct
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapflat.config import ColumnRule, Settings
from mapflat.parquet.julian import Calendar
from mapflat.parquet.schema import Node, Place, dotted
from mapflat.parquet.types import TEXT_KINDS, TICKS_PER_SECOND, Scalar
from mapflat.parquet.wire import Physical
from mapflat.verification.arrays import (
    fields_of,
    integers,
    items_of,
    lists_of,
    only,
    owners_of,
    present,
    some_items,
    structs_of,
)
from mapflat.verification.casts import as_cast, as_doubles
from mapflat.verification.parsed_json import objects_in
from mapflat.verification.schemas import require_type, sources_of
from mapflat.verification.verdict import MismatchError, UnreadableError

# From these on, the Julian calendar of older Java writers agrees with the Gregorian one.
_GREGORIAN_DAYS, _GREGORIAN_SECONDS = -141_427, -2_208_988_800

_ARROW_KINDS = {
    "bool": pa.types.is_boolean,
    "int": pa.types.is_signed_integer,
    "uint": pa.types.is_unsigned_integer,
    "float": pa.types.is_floating,
    "decimal": pa.types.is_decimal,
    "date": pa.types.is_date32,
    "time": pa.types.is_time,
    "timestamp": pa.types.is_timestamp,
    "interval": pa.types.is_interval,
    **dict.fromkeys((*TEXT_KINDS, "uuid"), pa.types.is_large_string),
}


@dataclass(frozen=True)
class Shaper:
    """Without arguments it suits the output, to which no rule and no old calendar applies."""

    settings: Settings | None = None
    calendar: Calendar | None = None

    def shape(self, array: pa.Array, stored: Node, node: Node, place: Place = ()) -> pa.Array:
        """`array`, which its file declares as `stored`, as values of `node`."""
        if array.null_count == len(array):
            return pa.nulls(len(array))
        if node.key_field:
            return self._keyed(self.shape(array, stored, node.entry_list, place), node, place)
        if node.cast and stored.kind != "leaf":
            raise UnreadableError(f"a rule casts its {stored.kind} to mapflat's own JSON")
        if stored is not node and not node.cast:
            require_type(stored, node, place)
        if stored.kind == "leaf":
            leaf = self._leaf(array, stored.scalar, node, place)
            return self._parsed(leaf, node, place) if node.kind == "union" else leaf
        if stored.kind == "struct":
            return structs_of(self._fields(array, stored, node, place), present(array))
        if not (pa.types.is_map(array.type) or pa.types.is_large_list(array.type)):
            raise _misread(stored, array)
        lengths, items = items_of(array)
        if node.kind == "map":
            entry = stored if stored.kind == "map" else stored.item
            keys, values = self._fields(items, entry, node, place)
            if stored.kind == "list" and keys.null_count:
                raise MismatchError(f"{dotted(place)} is a map, but the source has a null key")
            entries = structs_of([keys, values])
            return self._filtered(lists_of(lengths, entries, present(array)), node, place)
        if stored.kind == "map":
            items = structs_of(self._fields(items, stored, node.item, (*place, "element")))
        else:
            items = self.shape(items, stored.item, node.item, (*place, "element"))
        return lists_of(lengths, items, present(array))

    def _leaf(self, array: pa.Array, scalar: Scalar, node: Node, place: Place) -> pa.Array:
        leaf = exact_leaf(array, scalar)
        self._require_gregorian(leaf, scalar)
        if node.cast and scalar != node.scalar:
            if scalar.kind == "other":
                raise UnreadableError(f"DuckDB may encode a {scalar} anew as it reads it")
            return as_cast(leaf, scalar, node.scalar, place)
        if node.scalar.kind == "float" and scalar.kind in ("int", "uint"):
            return as_doubles(leaf, place)
        return leaf

    def _fields(self, array: pa.Array, stored: Node, node: Node, place: Place) -> list[pa.Array]:
        if not pa.types.is_struct(array.type) or array.type.num_fields != len(stored.children):
            raise _misread(stored, array)
        arrays = {f.name: a for f, a in zip(stored.children, array.flatten(), strict=True)}
        sources = sources_of(stored, node.children)
        fields = []
        for child in node.children:
            if own := sources.get(child.name):
                fields.append(self.shape(arrays[own.name], own, child, (*place, child.name)))
            else:
                fields.append(pa.nulls(len(array)))
        return fields

    def _require_gregorian(self, leaf: pa.Array, scalar: Scalar) -> None:
        if not (calendar := self.calendar):
            return
        int96 = scalar.physical == Physical.INT96
        if scalar.kind == "date" and calendar.dates != "gregorian":
            first = _GREGORIAN_DAYS
        elif scalar.kind == "timestamp" and (
            calendar.julian_int96 if int96 else calendar.julian_int64
        ):
            first = _GREGORIAN_SECONDS * TICKS_PER_SECOND[leaf.type.unit]
        else:
            return
        if pc.min(integers(leaf)).as_py() < first:
            raise UnreadableError("it has Julian dates, which DuckDB takes for Gregorian ones")

    def _filtered(self, maps: pa.Array, node: Node, place: Place) -> pa.Array:
        return self._with_wanted_keys(maps, 0, node.key, place)

    def _with_wanted_keys(
        self, lists: pa.Array, position: int, key: Node, place: Place
    ) -> pa.Array:
        """Lists of entries, whose key is the field at `position`, less what rules leave out."""
        rule = self.settings.rule(dotted(place)) if self.settings else ColumnRule()
        if key.kind != "leaf" or (rule.include_keys is None and not rule.exclude_keys):
            return lists
        if not len(entries := items_of(lists)[1]):
            return lists
        if key.scalar.kind not in (*TEXT_KINDS, "int", "uint", "bool"):
            raise UnreadableError(f"a rule filters its {key} keys by mapflat's own spelling")
        keys = fields_of(entries, position + 1)[position].cast(pa.large_string())
        coded = keys.dictionary_encode(null_encoding="encode")
        wanted = [
            (rule.include_keys is None or _matches(text, rule.include_keys))
            and not _matches(text, rule.exclude_keys)
            for text in coded.dictionary.to_pylist()
        ]
        return some_items(lists, np.array(wanted)[coded.indices.to_numpy()])

    def _keyed(self, lists: pa.Array, node: Node, place: Place) -> pa.Array:
        names = [field.name for field in node.entry_list.item.children]
        position = names.index(node.key_field)
        lists = self._with_wanted_keys(lists, position, node.children[0].key, place)
        valid = present(lists)
        lengths, entries = items_of(lists)
        has_key = present(fields_of(entries, len(names))[position])
        lacks_a_key = np.bincount(owners_of(lengths)[~has_key], minlength=len(lists)) > 0
        whole_entries = only(entries, np.repeat(lacks_a_key, lengths))
        whole_lists = lists_of(lengths * lacks_a_key, whole_entries, lacks_a_key)

        lengths, entries = items_of(some_items(lists, has_key))
        other_fields = fields_of(entries, len(names))
        keys = other_fields.pop(position)
        maps = lists_of(lengths, structs_of([keys, structs_of(other_fields)]), valid)
        return structs_of([maps, lists_of(lengths, keys, valid), whole_lists], valid)

    def _parsed(self, texts: pa.Array, node: Node, place: Place) -> pa.Array:
        objects = objects_in(texts)
        return structs_of([self._filtered(objects, node.children[0], place), texts], present(texts))


def shape_output(array: pa.Array, node: Node) -> pa.Array:
    """Flat cells in the shape of their node. No rule and no old calendar applies to them."""
    return Shaper().shape(array, node, node)


def _matches(key: str | None, patterns: tuple[str, ...]) -> bool:
    if key is None:
        return False
    regexes = (".*".join(map(re.escape, pattern.split("*"))) for pattern in patterns)
    return any(re.fullmatch(regex, key, re.DOTALL) for regex in regexes)


def _misread(declared: Node | Scalar, array: pa.Array) -> UnreadableError:
    return UnreadableError(f"DuckDB reads its {declared} as {array.type}")


def exact_leaf(array: pa.Array, scalar: Scalar) -> pa.Array:
    """The values under a type whose equality is exact, provided that DuckDB kept all of each."""
    if scalar.physical == Physical.INT96 and pa.types.is_struct(array.type):
        return _instants(*array.flatten())
    if not _ARROW_KINDS.get(scalar.kind, pa.types.is_large_binary)(array.type):
        raise _misread(scalar, array)
    if scalar.unit and TICKS_PER_SECOND[array.type.unit] < TICKS_PER_SECOND[scalar.unit]:
        raise _misread(scalar, array)
    if scalar.kind == "timestamp":
        return array.view(pa.timestamp(array.type.unit))
    if scalar.kind == "uuid":
        uuids = (text and bytes.fromhex(text.replace("-", "")) for text in array.to_pylist())
        return pa.array(uuids, pa.large_binary())
    if scalar.kind == "interval":  # to DuckDB a month equals 30 days
        return pa.array(map(_interval_bytes, array.to_pylist()), pa.large_binary())
    return array


def as_stored(values: pa.Array, own: Scalar, stored: Scalar) -> pa.Array:
    """Values as a column holds them whose target cannot read their own type."""
    if values.null_count == len(values):
        return pa.nulls(len(values))
    if stored.kind == "timestamp":
        return values.cast(pa.timestamp(stored.unit))
    if own.kind == "timestamp":
        return integers(values.cast(pa.timestamp(own.unit)))
    if own.kind == "time":
        return integers(values.cast((pa.time32 if own.unit == "ms" else pa.time64)(own.unit)))
    if stored.kind != "string" or own.kind in TEXT_KINDS:
        return values
    if own.kind == "decimal":
        return values.cast(pa.decimal128(own.precision, own.scale)).cast(pa.large_string())
    return pa.array((v if v is None else v.hex() for v in values.to_pylist()), pa.large_string())


def _interval_bytes(interval: tuple[int, int, int] | None) -> bytes | None:
    if interval is None:
        return None
    months, days, nanoseconds = interval
    return struct.pack("<3I", months % 2**32, days % 2**32, nanoseconds // 10**6 % 2**32)


def _instants(dates: pa.Array, times: pa.Array) -> pa.Array:
    nanoseconds = integers(times)
    whole = not (nanoseconds.fill_null(0).to_numpy() % 1000).any()
    unit, ticks = ("us", pc.divide(nanoseconds, 1000)) if whole else ("ns", nanoseconds)
    try:
        days = integers(dates).cast(pa.int64())
        midnights = pc.multiply_checked(days, 86_400 * TICKS_PER_SECOND[unit])
        return pc.add_checked(midnights, ticks).view(pa.timestamp(unit))
    except pa.ArrowInvalid:
        raise UnreadableError("it has an INT96 value at the end of the range") from None
