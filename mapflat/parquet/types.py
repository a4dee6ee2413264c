"""The types of leaves: read from a footer, written to one, and widened when parts differ."""

from __future__ import annotations

import functools
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from mapflat.errors import damaged
from mapflat.parquet import wire
from mapflat.parquet.wire import Physical

Kind = Literal[
    "null", "bool", "int", "uint", "float", "decimal", "date", "time", "timestamp", "interval",
    "string", "enum", "json", "bson", "uuid", "binary", "other",
]  # fmt: skip
Unit = Literal["", "ms", "us", "ns"]
TICKS_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}
TEXT_KINDS = ("string", "enum", "json")
MAX_ARROW_PRECISION = 76
# Spark and DuckDB read no wider decimal exactly.
_MAX_PORTABLE_PRECISION = 38
_MAX_STATED_PRECISION = 1000
# By the number of their field in `LogicalType`.
_ANNOTATION_NAMES = {16: "variant", 17: "geometry", 18: "geography"}


class Scalar(Struct, frozen=True, omit_defaults=True, gc=False, cache_hash=True):
    """A leaf's logical type and how it is stored."""

    kind: Kind
    physical: Physical
    length: int = 0  # bytes, of a fixed-length value
    bits: int = 0
    precision: int = 0
    scale: int = 0
    unit: Unit = ""
    utc: bool = False
    annotation: bytes = b""  # the encoded logical type, where the kind is "other"

    def __str__(self) -> str:
        if self.bits:
            return f"{self.kind}{self.bits}"
        if self.kind == "decimal":
            return f"decimal({self.precision},{self.scale})"
        if self.unit:
            return f"{self.kind}({self.unit}{', UTC' if self.utc else ''})"
        if self.kind == "other":
            return annotation_name(self.annotation)
        if self.kind == "binary" and self.length:
            return f"binary({self.length})"
        return self.kind


def ticks_per_day(scalar: Scalar) -> int:
    """Of a timestamp, or 1 for a date."""
    return 86_400 * TICKS_PER_SECOND[scalar.unit] if scalar.unit else 1


def annotation_name(annotation: bytes) -> str:
    decoder = wire.Decoder(annotation)
    decoder.readStructBegin()
    _name, _type, number = decoder.readFieldBegin()
    return _ANNOTATION_NAMES.get(number, f"annotation {number}")


def integer(bits: int, *, signed: bool = True) -> Scalar:
    physical = Physical.INT64 if bits == 64 else Physical.INT32
    return Scalar("int" if signed else "uint", physical, bits=bits)


def decimal(precision: int, scale: int) -> Scalar:
    """A decimal in the narrowest storage that holds it."""
    if precision <= 18:
        physical = Physical.INT32 if precision <= 9 else Physical.INT64
        return Scalar("decimal", physical, precision=precision, scale=scale)
    length = (10**precision - 1).bit_length() // 8 + 1
    return Scalar(
        "decimal", Physical.FIXED_LEN_BYTE_ARRAY, length, precision=precision, scale=scale
    )


NULL = Scalar("null", Physical.INT32)
BOOL = Scalar("bool", Physical.BOOLEAN)
INT32 = integer(32)
INT64 = integer(64)
FLOAT32 = Scalar("float", Physical.FLOAT, bits=32)
FLOAT64 = Scalar("float", Physical.DOUBLE, bits=64)
STRING = Scalar("string", Physical.BYTE_ARRAY)
JSON = Scalar("json", Physical.BYTE_ARRAY)
BINARY = Scalar("binary", Physical.BYTE_ARRAY)

_PHYSICAL = {physical.value: physical for physical in Physical}
_UNANNOTATED = {
    Physical.BOOLEAN: BOOL,
    Physical.INT32: INT32,
    Physical.INT64: INT64,
    Physical.INT96: Scalar("timestamp", Physical.INT96, 12, unit="us", utc=True),
    Physical.FLOAT: FLOAT32,
    Physical.DOUBLE: FLOAT64,
    Physical.BYTE_ARRAY: BINARY,
}
# Types by the number of the `converted_type` that older writers and readers know them by.
_CONVERTED: dict[int | None, Scalar] = {
    0: STRING,
    4: Scalar("enum", Physical.BYTE_ARRAY),
    6: Scalar("date", Physical.INT32),
    7: Scalar("time", Physical.INT32, unit="ms", utc=True),
    8: Scalar("time", Physical.INT64, unit="us", utc=True),
    9: Scalar("timestamp", Physical.INT64, unit="ms", utc=True),
    10: Scalar("timestamp", Physical.INT64, unit="us", utc=True),
    11: integer(8, signed=False),
    12: integer(16, signed=False),
    13: integer(32, signed=False),
    14: integer(64, signed=False),
    15: integer(8),
    16: integer(16),
    17: integer(32),
    18: integer(64),
    19: JSON,
    20: Scalar("bson", Physical.BYTE_ARRAY),
    21: Scalar("interval", Physical.FIXED_LEN_BYTE_ARRAY, 12),
}
_CONVERTED_NUMBERS = {scalar: number for number, scalar in _CONVERTED.items()}
_CONVERTED_DECIMAL = 5
_CONVERTED_NULL = 24  # only early parquet-cpp wrote it
# Types by the field of `LogicalType` that stands for them and takes no parameters.
_BARE: dict[str, Scalar] = {
    "string": STRING,
    "enum": Scalar("enum", Physical.BYTE_ARRAY),
    "date": Scalar("date", Physical.INT32),
    "json": JSON,
    "bson": Scalar("bson", Physical.BYTE_ARRAY),
    "uuid": Scalar("uuid", Physical.FIXED_LEN_BYTE_ARRAY, 16),
    "float16": Scalar("float", Physical.FIXED_LEN_BYTE_ARRAY, 2, bits=16),
}
_BARE_FIELDS = {scalar: field for field, scalar in _BARE.items()} | {NULL: "null"}


def scalar_of(element: wire.SchemaElement) -> Scalar:
    """The type of a leaf as the file stores it."""
    physical = _PHYSICAL[element.type or 0]
    length = (element.type_length or 0) if physical == Physical.FIXED_LEN_BYTE_ARRAY else 0
    plain = _UNANNOTATED.get(physical) or Scalar("binary", physical, length)
    logical = element.logical or wire.NO_LOGICAL_TYPE
    if element.opaque:
        return Scalar("other", physical, plain.length, annotation=element.opaque)
    if logical.null or element.converted_type == _CONVERTED_NULL:
        return Scalar("null", physical, plain.length)
    if logical.decimal or element.converted_type == _CONVERTED_DECIMAL:
        digits = logical.decimal or wire.Decimal(element.scale or 0, element.precision or 0)
        has_sound_digits = 0 <= digits.scale <= digits.precision <= _MAX_STATED_PRECISION
        if plain.kind not in ("int", "binary") or not has_sound_digits:
            raise damaged(f"column {element.name!r} is not a valid decimal")
        return Scalar("decimal", physical, length, precision=digits.precision, scale=digits.scale)
    declared = _declared(logical) if element.logical else None
    declared = declared or _CONVERTED.get(element.converted_type, plain)
    if declared.physical != physical or declared.length != plain.length:
        raise damaged(f"column {element.name!r} is declared {declared} but stored as {plain}")
    return declared


def _declared(logical: wire.LogicalType) -> Scalar | None:
    if logical.integer:
        return integer(logical.integer.bits, signed=logical.integer.signed)
    if logical.time:
        unit = _unit_of(logical.time)
        physical = Physical.INT32 if unit == "ms" else Physical.INT64
        return Scalar("time", physical, unit=unit, utc=logical.time.utc)
    if logical.timestamp:
        unit = _unit_of(logical.timestamp)
        return Scalar("timestamp", Physical.INT64, unit=unit, utc=logical.timestamp.utc)
    for field, scalar in _BARE.items():
        if getattr(logical, field):
            return scalar
    return None


def _unit_of(time: wire.Time) -> Unit:
    units: tuple[Unit, ...] = ("ms", "us", "ns")
    for unit in units:
        if getattr(time.unit, unit, None):
            return unit
    raise damaged("a time column has an unknown unit")


def element_of(scalar: Scalar) -> wire.SchemaElement:
    """A leaf of this type, annotated for both old and new readers."""
    return replace(_element_of(scalar))  # a copy, for the caller to name


@functools.lru_cache(maxsize=256)
def _element_of(scalar: Scalar) -> wire.SchemaElement:
    element = wire.SchemaElement(int(scalar.physical), scalar.length or None)
    if scalar in (INT32, INT64):
        return element
    element.converted_type = _CONVERTED_NUMBERS.get(scalar)
    element.opaque = scalar.annotation
    if scalar.kind == "decimal":
        element.converted_type = _CONVERTED_DECIMAL
        element.precision = scalar.precision
        element.scale = scalar.scale
        element.logical = wire.LogicalType(decimal=wire.Decimal(scalar.scale, scalar.precision))
    elif scalar.kind in ("int", "uint"):
        element.logical = wire.LogicalType(integer=wire.Integer(scalar.bits, scalar.kind == "int"))
    elif scalar.unit:
        # LogicalTypes.md requires the legacy annotation even where there is no zone. Without it,
        # an old reader sees plain integers.
        element.converted_type = _CONVERTED_NUMBERS.get(replace(scalar, utc=True))
        element.logical = wire.LogicalType()
        unit = wire.TimeUnit(**{scalar.unit: wire.Empty()})
        setattr(element.logical, scalar.kind, wire.Time(scalar.utc, unit))
    elif scalar in _BARE_FIELDS:
        element.logical = wire.LogicalType()
        setattr(element.logical, _BARE_FIELDS[scalar], wire.Empty())
    return element


def canonical(scalar: Scalar) -> Scalar:
    """The same logical type, stored as mapflat stores it."""
    if scalar.kind == "decimal":
        return decimal(scalar.precision, scalar.scale)
    if scalar.physical == Physical.INT96:
        return replace(scalar, physical=Physical.INT64, length=0)
    return NULL if scalar.kind == "null" else scalar


def widen(a: Scalar, b: Scalar) -> Scalar | None:
    """The canonical type that holds every value of both, if there is one."""
    if a.kind == "null":
        return b
    if b.kind == "null" or a == b:
        return a
    kinds = {a.kind, b.kind}
    if kinds <= set(TEXT_KINDS):
        return STRING
    if kinds == {"binary"}:
        return BINARY
    if kinds in ({"int"}, {"uint"}, {"float"}):
        return max(a, b, key=lambda scalar: scalar.bits)
    if kinds in ({"time"}, {"timestamp"}):
        finer = max(a, b, key=lambda scalar: TICKS_PER_SECOND[scalar.unit])
        return finer if a.utc == b.utc else None
    if kinds == {"int", "uint"}:
        bits = max(_signed_bits(a), _signed_bits(b))
        if bits <= 64:
            return integer(bits)
    if kinds <= {"int", "uint", "decimal"}:
        scale = max(a.scale, b.scale)
        precision = scale + max(_whole_digits(a), _whole_digits(b))
        return decimal(precision, scale) if precision <= _MAX_PORTABLE_PRECISION else None
    if _fits_double(a) and _fits_double(b):
        return FLOAT64
    return None


def _signed_bits(whole: Scalar) -> int:
    """The width of the signed integer that holds all its values."""
    return 2 * whole.bits if whole.kind == "uint" else whole.bits


def _whole_digits(number: Scalar) -> int:
    """The most digits that an integer or a decimal has before the point."""
    if number.precision:
        return number.precision - number.scale
    value_bits = number.bits - 1 if number.kind == "int" else number.bits
    return len(str(2**value_bits))


def _fits_double(scalar: Scalar) -> bool:
    return scalar.kind == "float" or (scalar.kind in ("int", "uint") and scalar.bits <= 32)
