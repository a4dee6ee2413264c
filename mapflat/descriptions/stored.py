"""The source's description as a flat file's footer keeps it, for `unflatten` and later runs."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from mapflat.descriptions import geo, hive, pandas
from mapflat.descriptions.arrow import ArrowField
from mapflat.descriptions.columns import NO_COLUMNS, PLAIN, ColumnDescriptions, FieldDescription
from mapflat.descriptions.common import Keys, from_json, to_json
from mapflat.descriptions.rows import BY_PART_KEY, Description, PartValue, RowDescription
from mapflat.descriptions.source import users_keys
from mapflat.errors import RefusedError, damaged
from mapflat.parquet.schema import Node, Place

KEY = b"mapflat.description"
FORMAT = 1


class _StoredFormat(Struct):
    format: int


class _StoredDescription(_StoredFormat, omit_defaults=True):
    columns: ColumnDescriptions = NO_COLUMNS
    extents: dict[str, geo.Extent] = {}
    row_labels: pandas.Range | None = None


def write(description: Description) -> Keys:
    """The key that holds what the file's other keys do not give back, if there is any such."""
    rows = description.rows
    stored = _StoredDescription(FORMAT, description.columns, rows.extents, rows.row_labels)
    if stored == _StoredDescription(FORMAT):
        return {}
    return {KEY: to_json(stored)}


def read(
    keys: Keys, root: Node, version_key: str, arrow_types: Iterable[tuple[Place, str]]
) -> Description:
    """The description of the source of a flat file that has these keys and source columns.

    `arrow_types` is all that a column map of format 1 kept: durations and zones.
    """
    try:
        if KEY not in keys:
            stored = _from_format_1(keys, root, arrow_types)
        elif from_json(keys[KEY], _StoredFormat).format > FORMAT:
            raise RefusedError("a later release of mapflat wrote the file", "Upgrade mapflat.")
        else:
            stored = from_json(keys[KEY], _StoredDescription)
        by_part = from_json(keys.get(BY_PART_KEY, b"[]"), tuple[PartValue, ...])
    except ValueError as error:
        raise damaged(f"its description of the source is damaged: {error}") from None
    of_the_user = users_keys(keys)
    of_the_user.pop(version_key.encode(), None)
    rows = RowDescription(
        keys=of_the_user,
        by_part=by_part,
        extents=stored.extents,
        row_labels=stored.row_labels,
        gregorian=hive.declares_calendar(keys),
    )
    return Description(stored.columns, rows)


def _from_format_1(
    keys: Keys, root: Node, arrow_types: Iterable[tuple[Place, str]]
) -> _StoredDescription:
    fields = {}
    for place, name in arrow_types:
        is_duration = name.startswith("duration[")
        fields[place] = FieldDescription(
            ArrowField(type=name) if is_duration else ArrowField(zone=name)
        )
    header = None
    extents = {}
    with suppress(KeyError, ValueError):
        geometries = geo.read(keys[geo.KEY], root)
        header = geometries.header
        for name, geometry in geometries.columns.items():
            fields[name,] = replace(fields.get((name,), PLAIN), geometry=geometry)
            # The file has the extent of the dataset's first part, which need not be its own.
            extents[name.casefold()] = geo.Extent()
    return _StoredDescription(
        FORMAT, ColumnDescriptions(tuple(fields.items()), geo_header=header), extents
    )
