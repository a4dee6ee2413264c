"""Durations and time zones, which Parquet cannot express and Arrow keeps in a footer key."""

from __future__ import annotations

import base64
import functools
from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa

from mapflat.errors import damaged
from mapflat.parquet import wire
from mapflat.parquet.footer import OutputSchema
from mapflat.parquet.schema import Node, Place

KEY = b"ARROW:schema"
# By place: "duration[ms]" and the like, or the name of a time zone.
ArrowTypes = Mapping[Place, str]


def _children(kind: pa.DataType) -> list[tuple[str, pa.Field]]:
    if pa.types.is_map(kind):
        return [("key", kind.key_field), ("value", kind.item_field)]
    if pa.types.is_struct(kind):
        return [(field.name, field) for field in kind]
    return [("element", kind.value_field)] if hasattr(kind, "value_field") else []


def _found(kind: pa.DataType, place: Place) -> Iterator[tuple[Place, str]]:
    if pa.types.is_duration(kind):
        yield place, str(kind)
    elif pa.types.is_timestamp(kind) and kind.tz not in (None, "UTC"):
        yield place, kind.tz
    for name, field in _children(kind):
        yield from _found(field.type, (*place, name))


@functools.lru_cache(maxsize=4)
def stored_in(value: bytes) -> ArrowTypes:
    """What the value of the footer key adds to the Parquet schema."""
    try:
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(value)))
    except (ValueError, OSError, pa.ArrowException) as error:
        raise damaged(f"its stored Arrow schema is damaged: {error}") from None
    return dict(_found(pa.struct(schema), ()))


def _restored(kind: pa.DataType, place: Place, types: ArrowTypes) -> pa.DataType:
    if name := types.get(place):
        if name.startswith("duration["):
            return pa.type_for_alias(name) if kind == pa.int64() else kind
        return pa.timestamp(kind.unit, name) if getattr(kind, "tz", None) else kind
    fields = [f.with_type(_restored(f.type, (*place, name), types)) for name, f in _children(kind)]
    if not fields:
        return kind
    if pa.types.is_struct(kind):
        return pa.struct(fields)
    return pa.map_(*fields) if pa.types.is_map(kind) else pa.list_(*fields)


def footer_keys(fields: Sequence[Node], types: ArrowTypes) -> dict[bytes, bytes]:
    """The footer key that gives `fields` those types back, if there are any."""
    if not types:
        return {}
    import pyarrow.parquet as pq

    bare = pa.BufferReader(wire.MAGIC + OutputSchema(fields).footer([], {}))
    plain = pq.ParquetFile(bare, arrow_extensions_enabled=False).schema_arrow
    schema = pa.schema(_restored(pa.struct(plain), (), types))
    return {KEY: base64.b64encode(schema.serialize().to_pybytes())}
