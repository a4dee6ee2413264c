"""The footer keys of a flat or an unflattened file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property

import pyarrow as pa
from msgspec.structs import replace

from mapflat.descriptions import arrow, geo, hive, huggingface, pandas, spark, stored
from mapflat.descriptions.columns import NO_COLUMNS, ColumnDescriptions, FieldDescription, fitted
from mapflat.descriptions.common import Keys, to_json
from mapflat.descriptions.rows import BY_PART_KEY, Description, RowDescription
from mapflat.flatten.columns import FlatColumn, FlatTable
from mapflat.parquet.schema import Node, Place


class FileKeys:
    """Makes the keys of files that have one schema, doing once what is the same for all."""

    def __init__(
        self,
        fields: Sequence[Node],
        columns: ColumnDescriptions,
        described: dict[Place, FieldDescription],
        names: dict[str, str],
    ) -> None:
        """Use `flat` or `nested`.

        `described` goes by the places in the file. `names` has the file's name for each source
        column that it holds whole.
        """
        self._fields = fields
        self._columns = columns
        self._described = described
        self._names = names

    @classmethod
    def flat(
        cls, table: FlatTable, columns: ColumnDescriptions, exploded: Sequence[str] = ()
    ) -> FileKeys:
        """For the flat files of `table`. In the main one, `exploded` columns are only counts."""
        if columns == NO_COLUMNS:
            return cls(table.fields, columns, described={}, names={})
        described: dict[Place, FieldDescription] = {}
        names = {}
        for column in table.columns:
            if column.role not in ("value", "kept"):
                continue
            place = table.source_place(column.path)
            is_top_level = len(place) == 1
            source_name = place[0]
            # `exploded` may have the main table's empty name too, which a column can also have.
            if is_top_level and source_name and source_name in exploded:
                continue
            if is_top_level and not table.is_child:
                names[source_name] = column.name
            described.update(_flat_fields(table, column, place, columns))
        return cls(table.fields, columns, described, names)

    @classmethod
    def nested(
        cls, fields: Sequence[Node], columns: ColumnDescriptions, folders: Sequence[str]
    ) -> FileKeys:
        """For a file in the source's schema, with the keys of Hive `folders` as further columns."""
        names = {field.name: field.name for field in fields if field.name not in folders}
        return cls(fields, columns, columns.by_place, names)

    def of(self, rows: RowDescription, row_count: int, stamp: Keys) -> Keys:
        """The keys that readers go by, for a file of these rows. `stamp` has further ones."""
        keys = rows.keys | stamp | self._shared_keys
        if rows.gregorian:
            keys |= self._gregorian_keys
        if value := self._pandas(rows, row_count):
            keys[pandas.KEY] = value
        if value := self._geo(rows):
            keys[geo.KEY] = value
        if rows.by_part:
            keys[BY_PART_KEY] = to_json(rows.by_part)
        if self._as_arrow:
            keys[arrow.KEY] = arrow.write(self._arrow_schema, keys)
        return keys

    def of_flat_file(self, rows: RowDescription, row_count: int, stamp: Keys) -> Keys:
        """The keys that readers go by, and the one that keeps the source's description."""
        return self.of(rows, row_count, stamp) | stored.write(Description(self._columns, rows))

    @cached_property
    def _as_arrow(self) -> dict[Place, arrow.ArrowField]:
        return {
            place: field.as_arrow
            for place, field in self._described.items()
            if field.as_arrow != arrow.PLAIN
        }

    @cached_property
    def _arrow_schema(self) -> pa.Schema:
        return arrow.schema_of(self._fields, self._as_arrow)

    @cached_property
    def _gregorian_keys(self) -> Keys:
        return hive.gregorian_keys(self._fields)

    @cached_property
    def _shared_keys(self) -> Keys:
        keys = {}
        as_spark = {}
        features = {}
        for place, field in self._described.items():
            if field.as_spark != spark.PLAIN:
                as_spark[place] = field.as_spark
            if field.feature:
                features[place] = field.feature
        if value := spark.write(self._fields, as_spark):
            keys[spark.KEY] = value
        if features:
            keys[huggingface.KEY] = huggingface.write(self._arrow_schema, features)
        return keys

    @cached_property
    def _frame(self) -> pandas.Frame:
        return pandas.relocated(self._columns.frame or pandas.Frame(), self._names, self._fields)

    def _pandas(self, rows: RowDescription, row_count: int) -> bytes | None:
        if self._columns.frame is None:
            return None
        dtypes = {
            place[0]: field.as_pandas for place, field in self._described.items() if field.as_pandas
        }
        labels = rows.row_labels
        if labels and len(labels.labels) != row_count:
            labels = None
        attrs = rows.keys.get(pandas.ATTRS_KEY)
        return pandas.write(self._fields, self._frame, dtypes, labels, attrs)

    def _geo(self, rows: RowDescription) -> bytes | None:
        header = self._columns.geo_header
        if header is None:
            return None
        geometries = {}
        for source, name in self._names.items():
            field = self._described.get((name,))
            if field and field.geometry:
                geometries[source] = field.geometry
        return geo.write(self._fields, header, geometries, rows.extents, self._names)


def _flat_fields(
    table: FlatTable, column: FlatColumn, place: Place, columns: ColumnDescriptions
) -> Iterator[tuple[Place, FieldDescription]]:
    """What is said of a flat column and of the fields in it, by their places in the file."""
    node = table.branch(*column.path).node
    if field := columns.by_place.get(place):
        field = fitted(field, node, table.field(column))
        # Only the main table's top-level columns are encoded with their categories.
        if len(place) > 1 or table.is_child:
            field = _with_pages(field, differ=True)
        yield (column.name,), field
    for below, _ in node.walk():
        if field := columns.by_place.get((*place, *below)):
            yield (column.name, *below), field


def encoded_anew(columns: ColumnDescriptions) -> ColumnDescriptions:
    """The same columns in a file all of whose chunks list the categories in their order."""
    fields = tuple((place, _with_pages(field, differ=False)) for place, field in columns.fields)
    return replace(columns, fields=fields)


def _with_pages(field: FieldDescription, *, differ: bool) -> FieldDescription:
    """The field with a note of whether its dictionary pages differ from its categories."""
    listed = field.as_arrow.categories
    if listed is None:
        return field
    as_arrow = replace(field.as_arrow, categories=replace(listed, pages_differ=differ))
    return replace(field, as_arrow=as_arrow)
