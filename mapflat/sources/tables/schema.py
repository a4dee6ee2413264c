"""A table's own schema, with what it takes to find each field in the table's files.

These records are stored in the state. Add fields with defaults, and change none.
"""

from __future__ import annotations

import struct
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from typing import Any
from uuid import UUID

from msgspec import Struct
from msgspec.structs import replace

from mapflat.errors import RefusedError
from mapflat.parquet import types
from mapflat.parquet.schema import Node
from mapflat.parquet.types import TICKS_PER_SECOND, Scalar
from mapflat.parquet.wire import Physical

BINARY = Scalar("binary", Physical.BYTE_ARRAY)
DATE = Scalar("date", Physical.INT32)
EXPORT = "Export the table to plain Parquet with an engine that reads it, and migrate that."

# One value as Parquet's PLAIN encoding has it, less the length before a string. None is null.
Constant = bytes | None

_EPOCH = datetime(1970, 1, 1)


class TableField(Struct, frozen=True, omit_defaults=True):
    """A field of a table. `node` has its name and type, but its children are in `children`."""

    node: Node
    children: tuple[TableField, ...] = ()
    # What finds it in a file: the id where the file has ids, and otherwise one of the names.
    id: int | None = None
    stored_names: tuple[str, ...] = ()
    # Its value in the files that were written before it was added.
    default: Constant = None

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def whole(self) -> Node:
        """The field's type, with all that lies below it."""
        if not self.children:
            return self.node
        return replace(self.node, children=tuple(child.whole for child in self.children))


class TableSchema(Struct, frozen=True, omit_defaults=True, dict=True):
    columns: tuple[TableField, ...]
    uses_ids: bool = False
    uses_names: bool = True
    ignores_case: bool = False

    @cached_property
    def root(self) -> Node:
        return Node("", "struct", tuple(column.whole for column in self.columns), required=True)

    def only_adds_to(self, old: TableSchema) -> bool:
        """Whether it is `old` with further fields, which are null in files that lack them."""
        has_same_rules = replace(self, columns=()) == replace(old, columns=())
        return has_same_rules and _only_adds(self.columns, old.columns)


def _only_adds(fields: tuple[TableField, ...], old_fields: tuple[TableField, ...]) -> bool:
    if len(fields) < len(old_fields):
        return False
    for field, old in zip(fields, old_fields, strict=False):
        if replace(field, children=()) != replace(old, children=()):
            return False
        if not _only_adds(field.children, old.children):
            return False
    added = fields[len(old_fields) :]
    return all(field.default is None and not field.node.required for field in added)


def timestamp(unit: types.Unit, *, utc: bool) -> Scalar:
    return Scalar("timestamp", Physical.INT64, unit=unit, utc=utc)


def unsupported(feature: str) -> RefusedError:
    return RefusedError(f"the table has {feature}, which mapflat cannot read exactly", EXPORT)


def constant_of(value: Any, scalar: Scalar) -> Constant:
    """A partition value or a default, as its library gives it, in a column of this type."""
    if value is None:
        return None
    if scalar.kind == "float":
        return struct.pack("<f" if scalar.bits == 32 else "<d", value)
    if scalar.kind == "bool":
        return bytes([value])
    if isinstance(value, UUID):
        return value.bytes
    if isinstance(value, str) and scalar.kind == "uuid":
        return UUID(value).bytes
    if isinstance(value, str) and scalar.kind == "string":
        return value.encode()
    if isinstance(value, bytes) and scalar.kind in ("binary", "uuid"):
        return value
    number = _stored_number(value, scalar)
    if scalar.physical == Physical.FIXED_LEN_BYTE_ARRAY:
        return number.to_bytes(scalar.length, "big", signed=True)
    return number.to_bytes(4 if scalar.physical == Physical.INT32 else 8, "little", signed=True)


def _stored_number(value: Any, scalar: Scalar) -> int:
    """The integer that Parquet stores for a number, date or time."""
    if scalar.kind == "decimal" and isinstance(value, Decimal):
        # Decimal's own arithmetic rounds to 28 digits.
        unscaled = Fraction(value) * 10**scalar.scale
        if unscaled.denominator == 1:
            return unscaled.numerator
    elif isinstance(value, int) and scalar.kind in ("int", "date", "time", "timestamp"):
        return value
    elif isinstance(value, datetime) and scalar.kind == "timestamp":
        epoch = _EPOCH.replace(tzinfo=UTC) if value.tzinfo else _EPOCH
        return _ticks(value - epoch, scalar)
    elif isinstance(value, time) and scalar.kind == "time":
        return _ticks(datetime.combine(_EPOCH, value) - _EPOCH, scalar)
    elif isinstance(value, date) and scalar.kind == "date":
        return (value - _EPOCH.date()).days
    raise unsupported(f"the partition value or default {value!r} in a column of type {scalar}")


def _ticks(duration: timedelta, scalar: Scalar) -> int:
    microseconds = duration // timedelta(microseconds=1)
    return microseconds * TICKS_PER_SECOND[scalar.unit] // 10**6
