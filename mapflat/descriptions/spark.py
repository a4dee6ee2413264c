"""Spark's stored schema, which alone declares intervals, Spark 4.0's VARIANT and comments.

Spark takes the key for the whole schema, so it is written in full or not at all.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from msgspec import Struct

from mapflat.descriptions.common import Json, agreed, agreed_entries, from_json, to_json
from mapflat.parquet import types
from mapflat.parquet.schema import Node, Place
from mapflat.parquet.types import Scalar

KEY = b"org.apache.spark.sql.parquet.row.metadata"

_VARIANT = "variant"
_MONTHS = "interval year to month"
_MICROSECONDS = "interval day to second"
# A field's metadata names the collations of its strings by their paths, which start with its name.
_COLLATIONS = "__COLLATIONS"
_MAX_PRECISION = 38
_TYPES = {
    "bool": "boolean",
    "int8": "byte",
    "int16": "short",
    "int32": "integer",
    "int64": "long",
    "uint8": "short",
    "uint16": "integer",
    "uint32": "long",
    "uint64": "decimal(20,0)",
    "float32": "float",
    "float64": "double",
    "date": "date",
    "timestamp(ms, UTC)": "timestamp",
    "timestamp(us, UTC)": "timestamp",
    "timestamp(ms)": "timestamp_ntz",
    "timestamp(us)": "timestamp_ntz",
    "string": "string",
    "enum": "string",
    "json": "string",
    "bson": "binary",
    "null": "integer",
}


class SparkField(Struct, frozen=True, omit_defaults=True):
    """What the key says of a field beyond its Parquet type."""

    # A type's name, or the JSON of a user-defined type such as a vector.
    type: Json = None
    collation: str | None = None
    metadata: dict[str, Json] = {}


PLAIN = SparkField()


def read(value: bytes, root: Node) -> dict[Place, SparkField]:
    """What the key says of the fields of `root`."""
    described = {}

    def visit(
        kind: Json, node: Node, place: Place, metadata: Json, collations: Json, path: str
    ) -> None:
        """`kind` is Spark's type for `node`, and `path` its key in `collations`."""
        is_udt = isinstance(kind, dict) and kind.get("type") == "udt"
        is_declared = is_udt or (isinstance(kind, str) and kind != _implied(node))
        description = SparkField(kind if is_declared else None, collations.get(path), metadata)
        if description != PLAIN:
            described[place] = description
        if is_declared or isinstance(kind, str):
            return
        if node.kind == "struct":
            visit_fields(kind.get("fields", ()), node, place)
            return
        for child in node.children:
            if inner := kind.get(f"{child.name}Type"):
                visit(inner, child, (*place, child.name), {}, collations, f"{path}.{child.name}")

    def visit_fields(fields: Json, struct: Node, place: Place) -> None:
        children = {child.name: child for child in struct.children}
        for field in fields:
            if child := children.get(field["name"]):
                metadata = dict(field.get("metadata") or {})
                collations = metadata.pop(_COLLATIONS, {})
                visit(field["type"], child, (*place, child.name), metadata, collations, child.name)

    try:
        visit(from_json(value, dict), root, (), {}, {}, "")
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError(f"not a Spark schema: {error}") from None
    return described


def _implied(node: Node) -> str | None:
    """The type that Spark gives a leaf or an annotated group without the key, if it reads it."""
    if node.annotation:
        return types.annotation_name(node.annotation)
    return _leaf_type(node.scalar) if node.kind == "leaf" else None


def _leaf_type(scalar: Scalar) -> str | None:
    if scalar.kind == "decimal" and scalar.precision <= _MAX_PRECISION:
        return str(scalar)
    if scalar.kind == "binary":
        return "binary"
    return _TYPES.get(str(scalar))


def is_variant(field: SparkField) -> bool:
    return bool(field.type == _VARIANT)


def meaning(field: SparkField) -> str | None:
    """What the stored values stand for, where they do not stand for themselves."""
    if is_variant(field):
        return _VARIANT
    if not isinstance(field.type, str) or not field.type.startswith("interval "):
        return None
    return _MONTHS if field.type.startswith(("interval year", "interval month")) else _MICROSECONDS


def retyped(field: SparkField, node: Node) -> SparkField:
    """What still holds of a field whose type was changed."""
    collation = field.collation if node.scalar.kind == "string" else None
    return SparkField(None, collation, field.metadata)


def merge(first: SparkField, second: SparkField) -> SparkField:
    """What is true of both. Intervals of one family are counts of the same unit."""
    kind = agreed(first.type, second.type) or agreed(meaning(first), meaning(second))
    metadata = agreed_entries(first.metadata, second.metadata)
    return SparkField(kind, agreed(first.collation, second.collation), metadata)


def write(fields: Sequence[Node], described: Mapping[Place, SparkField]) -> bytes | None:
    """The key's value. None if it would add nothing, or if Spark cannot read the file anyway."""
    if not described or not all(_has_type(field, (field.name,), described) for field in fields):
        return None
    return to_json(_struct(fields, (), described))


def _has_type(node: Node, place: Place, described: Mapping[Place, SparkField]) -> bool:
    """Whether Spark has a type for the node and for all below it."""
    if described.get(place, PLAIN).type or _implied(node):
        return True
    if node.kind == "leaf":
        return False
    return all(_has_type(child, (*place, child.name), described) for child in node.children)


def _struct(fields: Sequence[Node], place: Place, described: Mapping[Place, SparkField]) -> Json:
    entries = []
    for node in fields:
        field_place = (*place, node.name)
        collations: dict[str, str] = {}
        kind = _type(node, field_place, described, collations, node.name)
        metadata = described.get(field_place, PLAIN).metadata
        if collations:
            metadata = metadata | {_COLLATIONS: collations}
        entries.append(
            {"name": node.name, "type": kind, "nullable": not node.required, "metadata": metadata}
        )
    return {"type": "struct", "fields": entries}


def _type(
    node: Node,
    place: Place,
    described: Mapping[Place, SparkField],
    collations: dict[str, str],
    path: str,
) -> Json:
    """A node's type. The collations in it are added to `collations`, under `path`."""
    description = described.get(place, PLAIN)
    if description.collation:
        collations[path] = description.collation
    if kind := description.type or _implied(node):
        return kind
    if node.kind == "struct":
        return _struct(node.children, place, described)
    inner = {
        f"{child.name}Type": _type(
            child, (*place, child.name), described, collations, f"{path}.{child.name}"
        )
        for child in node.children
    }
    if node.kind == "list":
        return {"type": "array", **inner, "containsNull": not node.item.required}
    return {"type": "map", **inner, "valueContainsNull": not node.item.required}
