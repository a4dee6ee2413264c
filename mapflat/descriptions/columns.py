"""What a dataset's columns mean. All its files say the same, so that they read as one table."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from mapflat.descriptions import arrow, geo, huggingface, pandas, spark
from mapflat.descriptions.common import ConflictError, as_bytes
from mapflat.errors import RefusedError
from mapflat.flatten.needs import Needs
from mapflat.parquet import types
from mapflat.parquet.adapt import can_adapt
from mapflat.parquet.matching import pairs
from mapflat.parquet.schema import Node, Place, dotted
from mapflat.parquet.unify import cast_advice


class FieldDescription(Struct, frozen=True, omit_defaults=True):
    """What each producer says of one column or nested field."""

    as_arrow: arrow.ArrowField = arrow.PLAIN
    as_spark: spark.SparkField = spark.PLAIN
    as_pandas: pandas.PandasColumn | None = None
    feature: huggingface.Feature | None = None
    geometry: geo.Geometry | None = None


PLAIN = FieldDescription()


class ColumnDescriptions(Struct, frozen=True, omit_defaults=True, dict=True):
    """The fields of which something is said, by their places in the nested schema."""

    fields: tuple[tuple[Place, FieldDescription], ...] = ()
    frame: pandas.Frame | None = None
    geo_header: geo.Header | None = None

    @cached_property
    def by_place(self) -> dict[Place, FieldDescription]:
        return dict(self.fields)

    def reads_like(self, other: ColumnDescriptions) -> bool:
        """Whether readers see the same columns in files that are described by either."""
        return (
            self.by_place == other.by_place
            and _without_version(self.frame) == _without_version(other.frame)
            and self.geo_header == other.geo_header
        )

    @property
    def needs(self) -> Needs:
        """Which fields must stay nested, and which categories pandas must find in the pages."""
        places = set()
        categories = {}
        for place, field in self.fields:
            if field.geometry:
                places.add(place)
                places.update((name,) for name in geo.covering_columns(field.geometry))
            elif spark.is_variant(field.as_spark):
                places.add(place)
            elif len(place) == 1 and field.as_arrow.categories:
                categories[place[0]] = tuple(map(as_bytes, field.as_arrow.categories.values))
        return Needs(tuple(sorted(places)), categories)


NO_COLUMNS = ColumnDescriptions()


def _without_version(frame: pandas.Frame | None) -> pandas.Frame:
    return replace(frame or pandas.Frame(), version="")


class Statement(Struct, frozen=True):
    """What one part or flat file says of the columns in its nested schema, `root`."""

    name: str
    root: Node
    columns: ColumnDescriptions
    keeps_its_chunks: bool = False  # whether it is published, and its chunks are to be copied
    # Format 1 left out most of what its source said.
    is_format_1: bool = False


def merge(
    statements: Sequence[Statement],
    root: Node,
    is_cast: Callable[[Place], bool] = lambda place: False,
    dataset: str = "*",
) -> ColumnDescriptions:
    """What is true of the columns of `root`, the unified schema, in all the parts.

    Parts that give the same values different meanings are refused, unless a rule casts that
    place. Nothing is then said of it. Published files go first.
    """
    frame = None
    header = None
    for statement in statements:
        frame = pandas.merge_frames(frame, statement.columns.frame)
        header = geo.merge_headers(header, statement.columns.geo_header)
    if not any(statement.columns.fields for statement in statements):
        return ColumnDescriptions((), frame, header)
    by_statement = [_in_unified_schema(statement, root, is_cast) for statement in statements]
    fields = []
    for place, node in root.walk():
        of_field = [by_place[place] for by_place in by_statement if place in by_place]
        if all(stated.field is PLAIN for stated in of_field):
            continue
        try:
            field = _merge_statements(of_field, place, node, dataset)
        except RefusedError:
            if not is_cast(place):
                raise
            field = PLAIN
        if field != PLAIN:
            fields.append((place, field))
    return ColumnDescriptions(tuple(fields), frame, header)


class _FieldStatement(Struct, frozen=True):
    """What one statement says of one field, and the type that the field has in that part."""

    statement: Statement
    node: Node
    field: FieldDescription


def _in_unified_schema(
    statement: Statement, root: Node, is_cast: Callable[[Place], bool]
) -> dict[Place, _FieldStatement]:
    """What is said of each field that the part may have values of, by its place in `root`."""
    by_place = {}
    for stored_place, stored, place, unified in pairs(statement.root, root):
        if not _has_null_type(stored) and (_may_hold(unified, stored) or is_cast(place)):
            field = statement.columns.by_place.get(stored_place, PLAIN)
            by_place[place] = _FieldStatement(statement, stored, field)
    return by_place


def _has_null_type(node: Node) -> bool:
    return node.kind == "leaf" and node.scalar.kind == "null"


def _may_hold(unified: Node, stored: Node) -> bool:
    """Whether the unified type is one for the part's values. If not, it has only nulls there."""
    if unified.kind != "leaf" or stored.kind != "leaf":
        return unified.kind != "leaf" and stored.kind != "leaf"
    return stored.scalar.kind == unified.scalar.kind or can_adapt(stored.scalar, unified.scalar)


def _merge_statements(
    statements: list[_FieldStatement], place: Place, node: Node, dataset: str
) -> FieldDescription:
    first, *others = statements
    merged = fitted(first.field, first.node, node)
    is_published = first.statement.keeps_its_chunks
    for other in others:
        try:
            if _meaning(first.field) != _meaning(other.field):
                raise ConflictError(_in_words(first), _in_words(other))
            merged = _merge_fields(merged, fitted(other.field, other.node, node), is_published)
        except ConflictError as error:
            raise _refusal(place, first, other, error, dataset) from None
    return merged


def _meaning(field: FieldDescription) -> str | None:
    return arrow.meaning(field.as_arrow) or spark.meaning(field.as_spark)


def _in_words(stated: _FieldStatement) -> str:
    return _meaning(stated.field) or f"plain {stated.node}"


def _refusal(
    place: Place,
    first: _FieldStatement,
    second: _FieldStatement,
    error: ConflictError,
    dataset: str,
) -> RefusedError:
    kinds = {first.node.scalar.kind, second.node.scalar.kind}
    if kinds == {"int"}:
        cast = "int64"
    elif "binary" in kinds:
        cast = "binary"
    else:
        cast = "string"
    remedy = cast_advice(dataset, place, cast)
    if first.statement.is_format_1:
        remedy = f"Migrate with --force, if all the originals are there. If not: {remedy}"
    return RefusedError(
        f"column {dotted(place)!r} is {error.second} here but {error.first} in "
        f"{first.statement.name}, so one stored value would mean two things",
        remedy,
        second.statement.name,
    )


def _merge_fields(
    first: FieldDescription, second: FieldDescription, first_is_published: bool
) -> FieldDescription:
    if first == second:
        return first
    return FieldDescription(
        arrow.merge(first.as_arrow, second.as_arrow, first_is_published=first_is_published),
        spark.merge(first.as_spark, second.as_spark),
        pandas.merge(first.as_pandas, second.as_pandas),
        huggingface.merge(first.feature, second.feature),
        geo.merge(first.geometry, second.geometry),
    )


def fitted(field: FieldDescription, described: Node, stored: Node) -> FieldDescription:
    """What still holds when the values of `described` are stored as `stored`."""
    if field is PLAIN or _same_type(described, stored):
        return field
    if described.kind != stored.kind:
        return PLAIN
    is_integer = stored.scalar.kind == "int"
    is_label = is_integer and huggingface.is_label(field.feature)
    return FieldDescription(
        as_arrow=arrow.retyped(field.as_arrow),
        as_spark=spark.retyped(field.as_spark, stored),
        as_pandas=field.as_pandas and pandas.retyped(field.as_pandas, stored),
        feature=field.feature if is_label else None,
    )


def _same_type(first: Node, second: Node) -> bool:
    if first.kind == "leaf" and second.kind == "leaf":
        return types.canonical(first.scalar) == types.canonical(second.scalar)
    first_names = [child.name for child in first.children]
    second_names = [child.name for child in second.children]
    if first.kind != second.kind or first_names != second_names:
        return False
    return all(map(_same_type, first.children, second.children))
