"""What Polars adds to Arrow's stored schema: Enums, and integers of 128 bits."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping, Sequence

from mapflat.descriptions.common import as_bytes, as_text

_ENUM = "_PL_ENUM_VALUES2"
_OLD_ENUM = "_PL_ENUM_VALUES"
ENUM_KEYS = (_ENUM, _OLD_ENUM)

# The numbers that lead from an Arrow schema to one of its fields.
FieldNumbers = tuple[int, ...]

# From Arrow's Message.fbs and Schema.fbs: the numbers of fields, and the tag of the type Int.
_MESSAGE_HEADER = 2
_SCHEMA_FIELDS = 1
_FIELD_TYPE_TAG = 2
_FIELD_TYPE = 3
_FIELD_CHILDREN = 5
_INT_BIT_WIDTH = 0
_INT_TAG = 2
_CONTINUATION = b"\xff\xff\xff\xff"
# A field takes more bytes than this, so a walk that meets more fields is going in circles.
_MIN_FIELD_SIZE = 4


def enum_values(metadata: Mapping[str, str]) -> tuple[str, ...] | None:
    """An Enum's values, which a field's metadata lists as `3;low4;high`. None for other types."""
    listed = metadata.get(_ENUM, metadata.get(_OLD_ENUM))
    if listed is None:
        return None
    encoded = as_bytes(listed)
    values = []
    position = 0
    while position < len(encoded):
        start = encoded.index(b";", position) + 1
        length = encoded[position : start - 1]
        if not length.isdigit():
            raise ValueError("an Enum's values cannot be read")
        position = start + int(length)
        values.append(as_text(encoded[start:position]))
    return tuple(values)


def enum_metadata(values: Sequence[str]) -> dict[str, str]:
    """The field metadata of an Enum, for both old and new releases of Polars."""
    listed = "".join(f"{len(as_bytes(value))};{value}" for value in values)
    return dict.fromkeys(ENUM_KEYS, listed)


def narrow_integers(message: bytes) -> tuple[bytes, set[FieldNumbers]]:
    """A schema with its 128-bit integers as 64-bit ones, which pyarrow can parse; and which."""
    narrowed = bytearray(message)
    wide = set()
    for numbers, position in _integer_widths(message):
        if _int32(message, position) == 128:
            struct.pack_into("<i", narrowed, position, 64)
            wide.add(numbers)
    return bytes(narrowed), wide


def widen_integers(message: bytes, wide: set[FieldNumbers]) -> bytes:
    """The inverse of `narrow_integers`."""
    widened = bytearray(message)
    for numbers, position in _integer_widths(message):
        if numbers in wide:
            struct.pack_into("<i", widened, position, 128)
    return bytes(widened)


def _integer_widths(message: bytes) -> Iterator[tuple[FieldNumbers, int]]:
    """Each integer field of a serialized schema, with the position of its width in bits."""
    start = 8 if message.startswith(_CONTINUATION) else 4
    root = _follow(message, start)
    schema = _follow(message, _position_of(message, root, _MESSAGE_HEADER))
    waiting = _fields(message, _position_of(message, schema, _SCHEMA_FIELDS), ())
    for _ in range(len(message) // _MIN_FIELD_SIZE):
        if not waiting:
            return
        numbers, field = waiting.pop()
        if message[_position_of(message, field, _FIELD_TYPE_TAG)] == _INT_TAG:
            integer = _follow(message, _position_of(message, field, _FIELD_TYPE))
            yield numbers, _position_of(message, integer, _INT_BIT_WIDTH)
        waiting += _fields(message, _position_of(message, field, _FIELD_CHILDREN), numbers)
    raise ValueError("its fields refer to each other")


def _fields(message: bytes, position: int, parent: FieldNumbers) -> list[tuple[FieldNumbers, int]]:
    """The numbers and the position of each field in the list that `position` points to."""
    if not position:
        return []
    vector = _follow(message, position)
    count = _int32(message, vector)
    return [((*parent, n), _follow(message, vector + 4 + 4 * n)) for n in range(count)]


def _position_of(message: bytes, table: int, number: int) -> int:
    """Where a FlatBuffers table holds its value of that number, or 0 if it has none."""
    vtable = table - _int32(message, table)
    (size,) = struct.unpack_from("<H", message, vtable)
    entry = 4 + 2 * number
    if entry >= size:
        return 0
    (offset,) = struct.unpack_from("<H", message, vtable + entry)
    return table + offset if offset else 0


def _follow(message: bytes, position: int) -> int:
    """Where the relative offset at `position` points."""
    return position + _int32(message, position)


def _int32(message: bytes, position: int) -> int:
    return struct.unpack_from("<i", message, position)[0]
