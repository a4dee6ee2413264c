"""What a footer says of its own rows: the user's keys, extents and row labels.

These differ from file to file. What is not true of all the parts in a file is kept by part.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from mapflat.descriptions import geo, pandas
from mapflat.descriptions.columns import NO_COLUMNS, PLAIN, ColumnDescriptions
from mapflat.descriptions.common import Json, Keys, as_text, to_json
from mapflat.parquet.schema import Place, dotted

BY_PART_KEY = b"mapflat.keys_by_part"


class PartValue(Struct, frozen=True):
    """A key's value in some of a file's parts."""

    key: str
    value: str
    parts: tuple[str, ...]


class RowDescription(Struct, frozen=True):
    """What the keys of one part or flat file say of its rows."""

    keys: Keys = {}  # the user's own
    by_part: tuple[PartValue, ...] = ()
    extents: dict[str, geo.Extent] = {}
    row_labels: pandas.Range | None = None
    # Whether readers must be told that old dates are Gregorian.
    gregorian: bool = False


class Description(Struct, frozen=True):
    """All that the keys of one part or flat file say."""

    columns: ColumnDescriptions = NO_COLUMNS
    rows: RowDescription = RowDescription()


class RowOrigin(Struct, frozen=True):
    """Some of an output file's rows: the parts that they come from, and what is said of them."""

    parts: tuple[str, ...]
    description: Description


def combine(origins: Sequence[RowOrigin], columns: ColumnDescriptions) -> Description:
    """The description of a file that has these rows in this order, and the dataset's `columns`."""
    if not origins:
        return Description(columns)
    origins = _without_repeats(origins)
    of_each = [origin.description.rows for origin in origins]
    common = {
        key: value
        for key, value in of_each[0].keys.items()
        if all(rows.keys.get(key) == value for rows in of_each)
    }
    row_labels = functools.reduce(pandas.join, [rows.row_labels for rows in of_each])
    # The parts of each key and value, as the keys of a dictionary to keep their order.
    parts_by_value: dict[tuple[str, str], dict[str, None]] = {}
    extents: dict[str, geo.Extent] = {}
    for origin in origins:
        for entry in _kept_by_part(origin, common, row_labels, columns):
            parts = parts_by_value.setdefault((entry.key, entry.value), {})
            parts.update(dict.fromkeys(entry.parts))
        for name, extent in origin.description.rows.extents.items():
            extents[name] = geo.join(extents.get(name, extent), extent)
    by_part = (
        PartValue(key, value, tuple(parts)) for (key, value), parts in parts_by_value.items()
    )
    rows = RowDescription(
        keys=common,
        by_part=tuple(by_part),
        extents=extents,
        row_labels=row_labels,
        gregorian=any(rows.gregorian for rows in of_each),
    )
    return Description(columns, rows)


def without_parts(rows: RowDescription, gone: set[str]) -> RowDescription:
    """What is said of a file's rows once those of some parts have left. Extents still hold."""
    by_part = []
    for entry in rows.by_part:
        if parts := tuple(name for name in entry.parts if name not in gone):
            by_part.append(replace(entry, parts=parts))
    return replace(rows, by_part=tuple(by_part))


def differing_keys(descriptions: Sequence[Description]) -> list[str]:
    """The user's keys that do not have one value in all of these."""
    if not descriptions:
        return []
    first = descriptions[0].rows.keys
    others = [other.rows.keys for other in descriptions if other.rows.keys != first]
    all_keys = dict.fromkeys(itertools.chain(first, *others))
    return [
        as_text(key) for key in all_keys if any(keys.get(key) != first.get(key) for keys in others)
    ]


def _without_repeats(origins: Sequence[RowOrigin]) -> list[RowOrigin]:
    """The origins, with neighbours that say the same as one. Most datasets then have one."""
    runs: list[tuple[list[str], Description]] = []
    for origin in origins:
        if runs and _continues(*runs[-1], origin):
            parts, _ = runs[-1]
            parts += origin.parts
        else:
            runs.append((list(origin.parts), origin.description))
    return [RowOrigin(tuple(parts), description) for parts, description in runs]


def _continues(parts: list[str], description: Description, origin: RowOrigin) -> bool:
    if origin.description != description:
        return False
    # Equal row labels of two parts are two runs of labels, and not one.
    is_same_part = parts[-1:] == list(origin.parts)
    return description.rows.row_labels is None or is_same_part


def _kept_by_part(
    origin: RowOrigin, common: Keys, row_labels: pandas.Range | None, columns: ColumnDescriptions
) -> Iterator[PartValue]:
    """What is said of some rows and cannot be said of their whole file."""
    rows = origin.description.rows
    yield from rows.by_part
    for key, value in rows.keys.items():
        if key not in common:
            yield PartValue(as_text(key), as_text(value), origin.parts)
    if rows.row_labels and not rows.row_labels.is_default and row_labels is None:
        yield PartValue("mapflat.row_labels", to_json(rows.row_labels).decode(), origin.parts)

    in_origin = origin.description.columns
    if in_origin == columns:
        return
    index = in_origin.frame.index if in_origin.frame else ()
    if index and columns.frame and index != columns.frame.index:
        yield PartValue("mapflat.index", to_json(index).decode(), origin.parts)
    for place, field in in_origin.fields:
        merged = columns.by_place.get(place, PLAIN)
        if field != merged and _says_more(msgspec.to_builtins(field), msgspec.to_builtins(merged)):
            yield PartValue(column_key(place), to_json(field).decode(), origin.parts)


def column_key(place: Place) -> str:
    """The key under which what some parts say of a field is kept by part."""
    return f"mapflat.column.{dotted(place)}"


def _says_more(original: Json, merged: Json) -> bool:
    """Whether the merge left something out, rather than widening it."""
    if not isinstance(original, dict) or not isinstance(merged, dict):
        return False
    return any(
        key not in merged or _says_more(value, merged[key]) for key, value in original.items()
    )
