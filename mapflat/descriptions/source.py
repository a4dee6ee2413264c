"""Reading what the footer keys of a source part say."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from mapflat.descriptions import arrow, geo, hive, huggingface, pandas, spark
from mapflat.descriptions.categories import MAX_UNORDERED, Categories
from mapflat.descriptions.columns import ColumnDescriptions, FieldDescription
from mapflat.descriptions.common import Keys, as_text, from_json
from mapflat.descriptions.rows import BY_PART_KEY, Description, PartValue, RowDescription
from mapflat.parquet.julian import Calendar
from mapflat.parquet.schema import Node, Place

T = TypeVar("T")

# Gives the values in a column's dictionary pages, or None if it has none. It may stop once it has
# the number of values that it is given.
ReadDictionary = Callable[[str, int | None], tuple[str, ...] | None]

# The keys that this package writes anew.
_REWRITTEN = (arrow.KEY, pandas.KEY, spark.KEY, huggingface.KEY, geo.KEY)
# The starts of keys that describe the old schema, or how the old pages stored their values.
_STALE = (
    b"avro.",
    b"com.databricks.",
    b"content_defined_chunking",
    b"delta.schema",
    b"iceberg.schema",
    b"mapflat.",
    b"org.apache.spark.",
    b"parquet.avro.",
    b"parquet.proto.",
    b"pig.schema",
    b"thrift.",
    b"writer.date.",
    b"writer.model.",
    b"writer.zone.",
)


class DescribedPart(Struct, frozen=True):
    description: Description
    range_column: pandas.RangeColumn | None = None


class PartFooter(Struct, frozen=True):
    """What a part's description depends on."""

    name: str
    keys: Keys
    root: Node
    rows: int
    calendar: Calendar

    @property
    def is_rebased(self) -> bool:
        """Whether some old dates or times are Julian, and so are changed as they are read."""
        return self.calendar != Calendar()


def users_keys(keys: Keys) -> Keys:
    """The keys that say nothing of the schema, and so carry over as they are."""
    return {
        key: value
        for key, value in keys.items()
        if key not in _REWRITTEN and not key.startswith(_STALE)
    }


def describe_part(footer: PartFooter, read_dictionary: ReadDictionary) -> DescribedPart:
    """All that a part's keys say. A key that cannot be understood is kept under the part's name."""
    keys = footer.keys
    root = footer.root
    as_arrow: dict[Place, arrow.ArrowField] = {}
    if stored := keys.get(arrow.KEY):
        as_arrow, copies = arrow.read(stored, root)
        keys = copies | keys  # arrow-rs writes a schema's keys nowhere else
    by_part: list[PartValue] = []

    def parsed(key: bytes, read: Callable[[bytes], T]) -> T | None:
        if key not in keys:
            return None
        try:
            return read(keys[key])
        except ValueError:
            by_part.append(PartValue(as_text(key), as_text(keys[key]), (footer.name,)))
            return None

    by_part += parsed(BY_PART_KEY, lambda value: from_json(value, list[PartValue])) or []
    as_spark = parsed(spark.KEY, lambda value: spark.read(value, root)) or {}
    features = parsed(huggingface.KEY, lambda value: huggingface.read(value, root)) or {}
    pandas_key = parsed(pandas.KEY, lambda value: pandas.read(value, root, footer.rows))
    pandas_key = pandas_key or pandas.NO_KEY
    geo_key = parsed(geo.KEY, lambda value: geo.read(value, root)) or geo.NO_KEY

    as_arrow = _with_categories(as_arrow, pandas_key.categoricals, read_dictionary)
    as_pandas = _by_place(pandas_key.columns)
    geometries = _by_place(geo_key.columns)
    fields = []
    for place in dict.fromkeys([*as_arrow, *as_spark, *as_pandas, *features, *geometries]):
        field = FieldDescription(
            as_arrow=as_arrow.get(place, arrow.PLAIN),
            as_spark=as_spark.get(place, spark.PLAIN),
            as_pandas=as_pandas.get(place),
            feature=features.get(place),
            geometry=geometries.get(place),
        )
        fields.append((place, field))
    columns = ColumnDescriptions(tuple(fields), pandas_key.frame, geo_key.header)

    of_the_user = users_keys(keys)
    if pandas_key.attrs:
        of_the_user.setdefault(pandas.ATTRS_KEY, pandas_key.attrs)
    if pandas_key.unmatched_index:
        index = as_text(pandas_key.unmatched_index)
        by_part.append(PartValue("mapflat.unmatched_index", index, (footer.name,)))
    rows = RowDescription(
        keys=of_the_user,
        by_part=tuple(by_part),
        extents=geo_key.extents,
        row_labels=pandas_key.row_labels,
        gregorian=footer.is_rebased or hive.declares_calendar(keys),
    )
    return DescribedPart(Description(columns, rows), pandas_key.range_column)


def _by_place(columns: dict[str, T]) -> dict[Place, T]:
    return {(name,): value for name, value in columns.items()}


def _with_categories(
    described: dict[Place, arrow.ArrowField],
    categoricals: dict[str, int],
    read_dictionary: ReadDictionary,
) -> dict[Place, arrow.ArrowField]:
    """Add the categories of pandas' categoricals and of ordered dictionaries: no key has them."""
    described = dict(described)
    for (name, *below), field in described.items():
        if below or not field.codes or field.categories:
            continue
        count = categoricals.get(name)
        if field.ordered or (count is not None and count <= MAX_UNORDERED):
            values = read_dictionary(name, count)
            if values is not None:
                described[name,] = replace(field, categories=Categories(values, field.ordered))
    return described
