"""GeoParquet's key `geo`: which columns are geometries, in which system, and where they lie."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from msgspec import Struct

from mapflat.descriptions.common import ConflictError, Json, from_json, to_json
from mapflat.parquet.schema import Node

KEY = b"geo"

# A column's entry without its extent: the encoding, `crs`, `edges`, `covering` and so on.
Geometry = dict[str, Json]

_EXTENT_FIELDS = ("bbox", "geometry_types", "geometry_type")
# GeoParquet puts longitude first whatever the system says, which makes these two the same.
_DEFAULT_CRS = "OGC:CRS84"
_WGS84 = "EPSG:4326"


class Header(Struct, frozen=True):
    """What the key says of the table as a whole."""

    version: str
    primary_column: str


class Extent(Struct, frozen=True, omit_defaults=True):
    """Where a column's geometries lie in some rows, and their types. Empty means unknown."""

    bbox: tuple[float, ...] = ()
    geometry_types: tuple[str, ...] = ()


class GeoKey(Struct, frozen=True):
    """All that one part's key says."""

    header: Header | None = None
    columns: dict[str, Geometry] = {}
    # By the name without case, since parts may spell one column in several ways.
    extents: dict[str, Extent] = {}


NO_KEY = GeoKey()


class _StoredGeoKey(Struct):
    primary_column: str
    columns: dict[str, dict[str, Json]]
    version: str = "0.1.0"


def read(value: bytes, root: Node) -> GeoKey:
    """What the key says of the columns of `root`."""
    stored = from_json(value, _StoredGeoKey)
    columns = {}
    extents: dict[str, Extent] = {}
    for name, entry in stored.columns.items():
        if not root.child(name):
            continue
        columns[name] = {key: item for key, item in entry.items() if key not in _EXTENT_FIELDS}
        stated = {key: item for key, item in entry.items() if key in _EXTENT_FIELDS and item}
        extent = from_json(to_json(stated), Extent)
        folded = name.casefold()
        extents[folded] = join(extents.get(folded, extent), extent)
    return GeoKey(Header(stored.version, stored.primary_column), columns, extents)


def covering_columns(geometry: Geometry) -> set[str]:
    """The columns that hold each geometry's bounding box, by which readers filter."""
    try:
        return {str(path[0]) for path in geometry["covering"]["bbox"].values()}
    except (AttributeError, LookupError, TypeError):
        return set()


def merge(first: Geometry | None, second: Geometry | None) -> Geometry | None:
    """What is true of both. A covering that one part lacks would hide that part's rows."""
    if first is None or second is None:
        return None
    if _system(first) != _system(second):
        reads_alike = _shown(first) == _shown(second)
        other = "a geometry in another system" if reads_alike else _shown(second)
        raise ConflictError(_shown(first), other)
    return {key: item for key, item in first.items() if key == "crs" or second.get(key) == item}


def _system(geometry: Geometry) -> list[Json]:
    """All that decides which place a coordinate stands for."""
    edges = geometry.get("edges") or "planar"
    return [_crs(geometry), edges, geometry.get("epoch"), geometry.get("encoding")]


def _crs(geometry: Geometry) -> Json:
    """The system's code where it has one, since releases of PROJ spell the rest differently."""
    crs = geometry.get("crs", _DEFAULT_CRS)
    if isinstance(crs, dict) and isinstance(crs.get("id"), dict):
        code = crs["id"]
        crs = f"{code.get('authority')}:{code.get('code')}"
    return _DEFAULT_CRS if crs == _WGS84 else crs


def _shown(geometry: Geometry) -> str:
    crs = _crs(geometry)
    name = crs.get("name") if isinstance(crs, dict) else crs
    return f"a geometry in {str(name or 'an unknown system')[:60]}"


def merge_headers(first: Header | None, second: Header | None) -> Header | None:
    if first is None or second is None:
        return first or second
    return Header(max(first.version, second.version), first.primary_column)


def join(first: Extent, second: Extent) -> Extent:
    """The extent of the rows of both."""
    kinds: tuple[str, ...] = ()
    if first.geometry_types and second.geometry_types:
        kinds = tuple(dict.fromkeys(first.geometry_types + second.geometry_types))
    return Extent(_joined_box(first.bbox, second.bbox), kinds)


def _joined_box(first: tuple[float, ...], second: tuple[float, ...]) -> tuple[float, ...]:
    if first == second:
        return first
    axes = min(len(first), len(second)) // 2
    lows = []
    highs = []
    for axis in range(axes):
        first_low, first_high = _bounds(first, axis)
        second_low, second_high = _bounds(second, axis)
        # This fails for NaN, and for a box across the antimeridian, which no minimum would cover.
        if not (first_low <= first_high and second_low <= second_high):
            return ()
        lows.append(min(first_low, second_low))
        highs.append(max(first_high, second_high))
    return (*lows, *highs)


def _bounds(box: tuple[float, ...], axis: int) -> tuple[float, float]:
    """A box's least and greatest value on one axis. It lists all the least values first."""
    return box[axis], box[len(box) // 2 + axis]


def write(
    fields: Sequence[Node],
    header: Header,
    columns: Mapping[str, Geometry],
    extents: Mapping[str, Extent],
    names: Mapping[str, str],
) -> bytes | None:
    """The key's value, or None if the file has no geometry.

    `columns` and `extents` go by the source's names, and `names` has those of the file.
    """
    by_name = {field.name: field for field in fields}
    entries = {}
    for name, geometry in columns.items():
        extent = extents.get(name.casefold(), Extent())
        entry = {key: item for key, item in geometry.items() if key != "covering"}
        entry["geometry_types"] = extent.geometry_types
        if extent.bbox:
            entry["bbox"] = extent.bbox
        if covering := _covering(geometry, names, by_name):
            entry["covering"] = covering
        entries[names[name]] = entry
    if not entries:
        return None
    primary = names.get(header.primary_column)
    if primary not in entries:
        primary = next(iter(entries))
    return to_json({"version": header.version, "primary_column": primary, "columns": entries})


def _covering(geometry: Geometry, names: Mapping[str, str], fields: Mapping[str, Node]) -> Json:
    """The covering under the file's names, or None unless the file has all of its fields."""
    if not covering_columns(geometry):
        return None
    sides = {}
    for side, (column, *below) in geometry["covering"]["bbox"].items():
        if column not in names or not all(fields[names[column]].child(name) for name in below):
            return None
        sides[side] = [names[column], *below]
    return {"bbox": sides}
