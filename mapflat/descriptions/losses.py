"""What a flat file of format 1 lacks or misstates, as some of its source's footers show."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from mapflat.descriptions import columns, geo, hive
from mapflat.descriptions.columns import FieldDescription, Statement
from mapflat.descriptions.common import Keys, as_bytes
from mapflat.descriptions.rows import Description, differing_keys
from mapflat.descriptions.source import PartFooter, describe_part
from mapflat.errors import RefusedError
from mapflat.parquet.schema import Node, dotted

_NAMES_SHOWN = 3
# Extension types that Parquet's own annotations give back.
_ANNOTATED = ("arrow.json", "arrow.uuid", "geoarrow.wkb")


def losses(flat_keys: Keys, flat_root: Node, footers: Sequence[PartFooter]) -> list[str]:
    """A phrase for each fault. No pages are read, and parts that are not given are not judged."""
    described = [describe_part(footer, lambda column, count: None) for footer in footers]
    descriptions = [part.description for part in described]
    faults = [
        f"the index {part.range_column.name} is missing" for part in described if part.range_column
    ]
    faults += _lost_types(descriptions)
    faults += _conflicts(footers, descriptions)
    faults += _false_geo(flat_keys, flat_root, descriptions)
    faults += _lost_keys(flat_keys, descriptions)
    is_unmarked = any(key not in flat_keys for key in hive.gregorian_keys(flat_root.children))
    has_julian_dates = any(footer.is_rebased and hive.has_dates(footer.root) for footer in footers)
    if is_unmarked and has_julian_dates:
        faults.append("old dates are not marked as Gregorian")
    return list(dict.fromkeys(faults))


def _lost_types(descriptions: Sequence[Description]) -> Iterator[str]:
    names: dict[str, None] = {}
    for description in descriptions:
        frame = description.columns.frame
        if frame and (frame.index or frame.column_indexes):
            yield "pandas' index or column labels are not declared"
        fields = description.columns.fields
        names.update(dict.fromkeys(dotted(place) for place, field in fields if _was_lost(field)))
    if names:
        shown = ", ".join(list(names)[:_NAMES_SHOWN])
        more = " and others" if len(names) > _NAMES_SHOWN else ""
        yield f"readers see another type for {shown}{more}"


def _was_lost(field: FieldDescription) -> bool:
    """Whether readers would miss something that format 1 did not keep of the field.

    It kept durations, zones and `geo`. Nobody misses the width of a string's offsets.
    """
    as_arrow = field.as_arrow
    is_extension = (
        as_arrow.extension and not field.geometry and as_arrow.extension.name not in _ANNOTATED
    )
    has_dtype = field.as_pandas and field.as_pandas.pandas_type != "datetimetz"
    in_arrow = is_extension or as_arrow.codes or as_arrow.list_size is not None
    return bool(in_arrow or has_dtype or field.feature or field.as_spark.type)


def _conflicts(footers: Sequence[PartFooter], descriptions: Sequence[Description]) -> Iterator[str]:
    statements = [
        Statement(footer.name, footer.root, description.columns)
        for footer, description in zip(footers, descriptions, strict=True)
        if footer.rows
    ]
    try:
        for statement in statements:
            columns.merge(statements, statement.root)
    except RefusedError as error:
        yield f"in {error.part}, {error.cause}"


def _false_geo(
    flat_keys: Keys, flat_root: Node, descriptions: Sequence[Description]
) -> Iterator[str]:
    if geo.KEY not in flat_keys:
        return
    first, *others = descriptions
    if any(other.rows.extents != first.rows.extents for other in others):
        yield "the key geo has the first part's extent"
    named = (place[0] for place in first.columns.needs.indivisible)
    has_geometry = any(field.geometry for _, field in first.columns.fields)
    if has_geometry and not all(flat_root.child(name) for name in named):
        yield "the key geo names a column that is gone"


def _lost_keys(flat_keys: Keys, descriptions: Sequence[Description]) -> Iterator[str]:
    if any(hive.ZONE_KEY in description.rows.keys for description in descriptions):
        yield "Hive's writer.time.zone is missing"
    for key in differing_keys(descriptions):
        if as_bytes(key) in flat_keys:
            yield f"the key {key!r} has one part's value"
