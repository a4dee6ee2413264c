"""An Iceberg schema as a table's schema."""

from __future__ import annotations

from pyiceberg import types as iceberg
from pyiceberg.schema import Schema
from pyiceberg.table.name_mapping import MappedField, NameMapping

from mapflat.parquet import types
from mapflat.parquet.schema import Node
from mapflat.parquet.types import Scalar
from mapflat.parquet.wire import Physical
from mapflat.sources.tables.schema import (
    BINARY,
    DATE,
    TableField,
    TableSchema,
    constant_of,
    timestamp,
    unsupported,
)

_SCALARS = {
    "boolean": types.BOOL,
    "int": types.INT32,
    "long": types.INT64,
    "float": types.FLOAT32,
    "double": types.FLOAT64,
    "string": types.STRING,
    "binary": BINARY,
    "uuid": Scalar("uuid", Physical.FIXED_LEN_BYTE_ARRAY, 16),
    "date": DATE,
    "time": Scalar("time", Physical.INT64, unit="us"),
    "timestamp": timestamp("us", utc=False),
    "timestamptz": timestamp("us", utc=True),
    "timestamp_ns": timestamp("ns", utc=False),
    "timestamptz_ns": timestamp("ns", utc=True),
    "unknown": types.NULL,
}

# The names that each field has in files without ids, by its id.
_StoredNames = dict[int, tuple[str, ...]]


def table_schema(schema: Schema, mapping: NameMapping | None) -> TableSchema:
    names = _names_in(mapping.root) if mapping else {}
    columns = tuple(_field(field, field.name, names) for field in schema.fields)
    return TableSchema(columns, uses_ids=True, uses_names=bool(names))


def _names_in(fields: list[MappedField]) -> _StoredNames:
    names = {}
    for field in fields:
        if field.field_id is not None:
            names[field.field_id] = tuple(field.names)
        names.update(_names_in(field.fields))
    return names


def _field(field: iceberg.NestedField, name: str, names: _StoredNames) -> TableField:
    kind = field.field_type
    children: tuple[TableField, ...] = ()
    if isinstance(kind, iceberg.ListType):
        node = Node(name, "list", required=field.required)
        children = (_field(kind.element_field, "element", names),)
    elif isinstance(kind, iceberg.MapType):
        node = Node(name, "map", required=field.required)
        children = (_field(kind.key_field, "key", names), _field(kind.value_field, "value", names))
    elif isinstance(kind, iceberg.StructType):
        if not kind.fields:
            raise unsupported(f"a struct without fields, {name!r}")
        node = Node(name, "struct", required=field.required)
        children = tuple(_field(child, child.name, names) for child in kind.fields)
    else:
        node = Node(name, scalar=_scalar(kind), required=field.required)

    # PyIceberg cuts a default to microseconds.
    if field.initial_default is not None and (children or node.scalar.unit == "ns"):
        raise unsupported(f"a default for the {node.kind if children else node} {name!r}")
    default = constant_of(field.initial_default, node.scalar)
    return TableField(node, children, field.field_id, names.get(field.field_id, ()), default)


def _scalar(kind: iceberg.IcebergType) -> Scalar:
    if isinstance(kind, iceberg.DecimalType):
        return types.decimal(kind.precision, kind.scale)
    if isinstance(kind, iceberg.FixedType):
        return Scalar("binary", Physical.FIXED_LEN_BYTE_ARRAY, len(kind))
    if str(kind) not in _SCALARS:
        raise unsupported(f"a column of type {kind}")
    return _SCALARS[str(kind)]
