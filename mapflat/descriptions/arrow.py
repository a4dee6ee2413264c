"""Arrow's stored schema, which pyarrow, pandas and Polars lay over the Parquet schema."""

from __future__ import annotations

import base64
import functools
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from mapflat.descriptions import categories, polars
from mapflat.descriptions.categories import Categories
from mapflat.descriptions.common import Keys, agreed, agreed_entries, as_bytes, as_text
from mapflat.descriptions.polars import FieldNumbers
from mapflat.errors import damaged
from mapflat.parquet import wire
from mapflat.parquet.footer import OutputSchema
from mapflat.parquet.schema import Node, Place

KEY = b"ARROW:schema"

_EXTENSION_NAME = "ARROW:extension:name"
_EXTENSION_METADATA = "ARROW:extension:metadata"
# Under this name, which has the same length, pyarrow leaves an extension type as metadata.
# Otherwise the result would depend on which libraries the process has imported.
_MASKED_NAME = "arrow:extension:name"
# Marks the fields that `write` widens to 128 bits, since pyarrow has no type for them.
_WIDE_MARK = "mapflat.bits"
_FIELD_ID = "PARQUET:field_id"
_NOT_THE_USERS = (_MASKED_NAME, _EXTENSION_METADATA, _WIDE_MARK, _FIELD_ID, *polars.ENUM_KEYS)

# Types that Parquet stores like another, each with that other.
_STORED_AS = {
    "large_string": pa.string(),
    "string_view": pa.string(),
    "large_binary": pa.binary(),
    "binary_view": pa.binary(),
    "date64[ms]": pa.date32(),
    **{f"duration[{unit}]": pa.int64() for unit in ("s", "ms", "us", "ns")},
}
_WIDE_INTEGERS = {"int128": pa.int64(), "uint128": pa.uint64()}
_DECIMALS = {"decimal32": 9, "decimal64": 18, "decimal256": 76}  # with their greatest precision
_LISTS = ("large_list", "list_view", "large_list_view")


class Extension(Struct, frozen=True):
    name: str
    metadata: str


class ArrowField(Struct, frozen=True, omit_defaults=True):
    """What the stored schema says of a field beyond its Parquet type."""

    # Such as "duration[ms]", "large_string", "int128" or "large_list".
    type: str | None = None
    zone: str | None = None
    list_size: int | None = None
    # The type of the codes, if the field is a dictionary.
    codes: str | None = None
    ordered: bool = False
    categories: Categories | None = None
    is_enum: bool = False
    extension: Extension | None = None
    metadata: dict[str, str] = {}


PLAIN = ArrowField()


def read(value: bytes, root: Node) -> tuple[dict[Place, ArrowField], Keys]:
    """What the key says of the fields of `root`, and the footer keys that it holds a copy of."""
    schema, wide = _parse(value)
    with _reporting_damage():
        # The keys of pandas differ from part to part, where the fields seldom do.
        fields = schema.remove_metadata().serialize().to_pybytes()
        return _read_fields(fields, frozenset(wide), root), schema.metadata or {}


def places_with_zone(value: bytes) -> set[Place]:
    """The places of the timestamps to which the key gives a time zone."""
    schema, _ = _parse(value)
    with _reporting_damage():
        return set(_places_with_zone(pa.struct(schema), ()))


def _places_with_zone(kind: pa.DataType, place: Place) -> Iterator[Place]:
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    if pa.types.is_timestamp(kind) and kind.tz:
        yield place
    for name, _, field in _children(kind):
        yield from _places_with_zone(field.type, (*place, name))


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError, IndexError, struct.error, pa.ArrowException) as error:
        raise damaged(f"its stored Arrow schema is damaged: {error}") from None


def _parse(value: bytes) -> tuple[pa.Schema, set[FieldNumbers]]:
    """The schema in the key, and which of its 64-bit integers stand for 128-bit ones."""
    with _reporting_damage():
        message = base64.b64decode(value).replace(_EXTENSION_NAME.encode(), _MASKED_NAME.encode())
        try:
            return pa.ipc.read_schema(pa.py_buffer(message)), set()
        except pa.ArrowNotImplementedError:
            message, wide = polars.narrow_integers(message)
            return pa.ipc.read_schema(pa.py_buffer(message)), wide


@functools.lru_cache(maxsize=4)
def _read_fields(
    message: bytes, wide: frozenset[FieldNumbers], root: Node
) -> dict[Place, ArrowField]:
    described = {}

    def visit(kind: pa.DataType, parent: Node, place: Place, numbers: FieldNumbers) -> None:
        nodes = {node.name: node for node in parent.children}
        for name, steps, field in _children(kind):
            node = nodes.get(name)
            if node is None:
                continue
            field_numbers = (*numbers, *steps)
            description = _read_field(field, node, is_wide=field_numbers in wide)
            if description != PLAIN:
                described[*place, name] = description
            if node.children:
                visit(field.type, node, (*place, name), field_numbers)

    visit(pa.struct(pa.ipc.read_schema(pa.py_buffer(message))), root, (), ())
    return described


def _children(kind: pa.DataType) -> list[tuple[str, FieldNumbers, pa.Field]]:
    """The fields below a type, each with its name in a place and its numbers in the schema."""
    if pa.types.is_map(kind):
        return [("key", (0, 0), kind.key_field), ("value", (0, 1), kind.item_field)]
    if pa.types.is_struct(kind):
        return [(field.name, (n,), field) for n, field in enumerate(kind)]
    if hasattr(kind, "value_field"):
        return [("element", (0,), kind.value_field)]
    return []


def _read_field(field: pa.Field, node: Node, *, is_wide: bool) -> ArrowField:
    metadata = {as_text(key): as_text(value) for key, value in (field.metadata or {}).items()}
    kind = field.type
    users_metadata = {key: text for key, text in metadata.items() if key not in _NOT_THE_USERS}
    description = ArrowField(metadata=users_metadata)
    if name := metadata.get(_MASKED_NAME):
        description = replace(
            description, extension=Extension(name, metadata.get(_EXTENSION_METADATA, ""))
        )
    if pa.types.is_dictionary(kind):
        # Readers give a dictionary of any other type as its values.
        if node.scalar.physical == wire.Physical.BYTE_ARRAY:
            description = replace(description, codes=str(kind.index_type), ordered=kind.ordered)
            values = polars.enum_values(metadata)
            if values is not None:
                description = replace(
                    description, categories=Categories(values, ordered=True), is_enum=True
                )
        kind = kind.value_type
    if is_wide:
        return replace(description, type="int128" if kind == pa.int64() else "uint128")
    if pa.types.is_fixed_size_list(kind) and kind.list_size >= 0:
        return replace(description, list_size=kind.list_size)
    if pa.types.is_timestamp(kind) and kind.tz != "UTC":
        return replace(description, zone=kind.tz)
    name = str(kind).partition("<")[0].partition("(")[0]
    if name in _STORED_AS or name in _DECIMALS or name in _LISTS:
        return replace(description, type=name)
    return description


def meaning(field: ArrowField) -> str | None:
    """What the stored values stand for, where they do not stand for themselves."""
    if field.type and (field.type.startswith("duration") or field.type in _WIDE_INTEGERS):
        return field.type
    if field.extension and field.extension.name == "pandas.period":
        return f"a period {field.extension.metadata}"
    return None


def retyped(field: ArrowField) -> ArrowField:
    """What still holds of a field whose type was changed. `write` checks that the rest fits."""
    return replace(field, extension=None)


def merge(first: ArrowField, second: ArrowField, *, first_is_published: bool) -> ArrowField:
    """What is true of the values of both."""
    merged = ArrowField(
        type=agreed(first.type, second.type),
        zone=agreed(first.zone, second.zone),
        list_size=agreed(first.list_size, second.list_size),
        extension=agreed(first.extension, second.extension),
        metadata=agreed_entries(first.metadata, second.metadata),
    )
    if not first.codes or not second.codes:
        return merged
    union = categories.merge(
        first.categories, second.categories, first_is_published=first_is_published
    )
    ordered = bool(union and union.ordered)
    return replace(
        merged,
        codes=max(first.codes, second.codes, key=lambda name: pa.type_for_alias(name).bit_width),
        ordered=ordered,
        categories=union,
        is_enum=first.is_enum and second.is_enum and ordered,
    )


def schema_of(fields: Sequence[Node], described: Mapping[Place, ArrowField]) -> pa.Schema:
    """The schema that pyarrow gives `fields`, with all that is said of them and fits."""
    import pyarrow.parquet as pq  # slow to import, and most runs have no use for it

    bare = pa.BufferReader(wire.MAGIC + OutputSchema(fields).footer([], {}))
    plain = pq.ParquetFile(bare, arrow_extensions_enabled=False).schema_arrow
    return pa.schema(_described_field(field, (field.name,), described) for field in plain)


def write(schema: pa.Schema, keys: Keys) -> bytes:
    """The key's value. pyarrow shows users the copy of `keys` in it, and not the footer's own."""
    wide = set(_wide_fields(pa.struct(schema), ()))
    message = schema.with_metadata(keys).serialize().to_pybytes()
    if wide:
        message = polars.widen_integers(message, wide)
    return base64.b64encode(message)


def _wide_fields(kind: pa.DataType, numbers: FieldNumbers) -> list[FieldNumbers]:
    wide = []
    for _, steps, field in _children(kind):
        if _WIDE_MARK.encode() in (field.metadata or {}):
            wide.append((*numbers, *steps))
        wide += _wide_fields(field.type, (*numbers, *steps))
    return wide


def _described_field(
    field: pa.Field, place: Place, described: Mapping[Place, ArrowField]
) -> pa.Field:
    description = described.get(place, PLAIN)
    metadata = dict(description.metadata)
    children = [
        _described_field(child, (*place, name), described)
        for name, _, child in _children(field.type)
    ]
    if children:
        kind = _container_type(field.type, children, description)
    elif description.type in _WIDE_INTEGERS and field.type == pa.binary(16):
        kind = _WIDE_INTEGERS[description.type]
        metadata[_WIDE_MARK] = "128"
    else:
        kind = _leaf_type(field.type, description)
    if description.codes and field.type in (pa.string(), pa.binary()):
        kind = pa.dictionary(_code_type(description), kind, _has_ordered_pages(description, place))
        if description.is_enum and description.categories:
            metadata |= polars.enum_metadata(description.categories.values)
    if description.extension:
        metadata[_EXTENSION_NAME] = description.extension.name
        metadata[_EXTENSION_METADATA] = description.extension.metadata
    encoded = {as_bytes(key): as_bytes(value) for key, value in metadata.items()}
    with_field_id = (field.metadata or {}) | encoded
    return pa.field(field.name, kind, field.nullable, with_field_id or None)


def _has_ordered_pages(description: ArrowField, place: Place) -> bool:
    """Whether a reader that takes the categories from the pages gets them in their order."""
    listed = description.categories
    is_top_level = len(place) == 1
    return bool(is_top_level and listed and listed.ordered and not listed.pages_differ)


def _container_type(
    plain: pa.DataType, children: list[pa.Field], description: ArrowField
) -> pa.DataType:
    if pa.types.is_struct(plain):
        return pa.struct(children)
    if pa.types.is_map(plain):
        return pa.map_(*children)
    if description.list_size is not None:
        return pa.list_(children[0], description.list_size)
    if description.type in _LISTS:
        return getattr(pa, description.type)(children[0])
    return pa.list_(children[0])


def _leaf_type(plain: pa.DataType, description: ArrowField) -> pa.DataType:
    if description.zone and pa.types.is_timestamp(plain) and plain.tz:
        return pa.timestamp(plain.unit, description.zone)
    if description.type in _STORED_AS and _STORED_AS[description.type] == plain:
        return pa.type_for_alias(description.type)
    is_decimal = description.type in _DECIMALS and pa.types.is_decimal(plain)
    if is_decimal and description.type and plain.precision <= _DECIMALS[description.type]:
        return getattr(pa, description.type)(plain.precision, plain.scale)
    return plain


def _code_type(description: ArrowField) -> pa.DataType:
    """A type of codes that can number every value: pyarrow cannot read a chunk that has more."""
    declared = pa.type_for_alias(description.codes)
    is_signed = pa.types.is_signed_integer(declared)
    capacity = 2 ** (declared.bit_width - is_signed)
    is_known_to_suffice = description.categories and len(description.categories.values) < capacity
    if declared.bit_width >= 32 or is_known_to_suffice:
        return declared
    return pa.int32() if is_signed else pa.uint32()
