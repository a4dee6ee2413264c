"""Leaves as DuckDB gives them, under types in which two values are equal only if they are the same.

Where DuckDB has lost something of a value, the column is declared unreadable.
"""

from __future__ import annotations

import struct

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapflat.parquet.julian import Calendar
from mapflat.parquet.schema import Node
from mapflat.parquet.types import TEXT_KINDS, TICKS_PER_SECOND, Scalar
from mapflat.parquet.wire import Physical
from mapflat.verification.arrays import array_of, integers, numbers_of
from mapflat.verification.verdict import UnreadableError

# From these on, the Julian calendar of older Java writers agrees with the Gregorian one.
_FIRST_GREGORIAN_DAY = -141_427  # 1582-10-15
_FIRST_GREGORIAN_SECOND = -2_208_988_800  # 1900-01-01
_SECONDS_PER_DAY = 86_400

# How to tell the Arrow type that DuckDB should give for each kind. All others are binary.
_IS_OF_KIND = {
    "bool": pa.types.is_boolean,
    "int": pa.types.is_signed_integer,
    "uint": pa.types.is_unsigned_integer,
    "float": pa.types.is_floating,
    "decimal": pa.types.is_decimal,
    "date": pa.types.is_date32,
    "time": pa.types.is_time,
    "timestamp": pa.types.is_timestamp,
    "interval": pa.types.is_interval,
    **dict.fromkeys((*TEXT_KINDS, "uuid"), pa.types.is_large_string),
}


def misread(declared: Node | Scalar, array: pa.Array) -> UnreadableError:
    return UnreadableError(f"DuckDB reads its {declared} as {array.type}")


def exact_leaves(array: pa.Array, scalar: Scalar) -> pa.Array:
    """What DuckDB read from leaves that their file declares as `scalar`."""
    if scalar.physical == Physical.INT96 and pa.types.is_struct(array.type):
        return _instants(*array.flatten())
    if not _IS_OF_KIND.get(scalar.kind, pa.types.is_large_binary)(array.type):
        raise misread(scalar, array)
    if scalar.unit and TICKS_PER_SECOND[array.type.unit] < TICKS_PER_SECOND[scalar.unit]:
        raise misread(scalar, array)
    if scalar.kind == "timestamp":
        return array.view(pa.timestamp(array.type.unit))
    if scalar.kind == "uuid":
        return pa.array(map(_uuid_bytes, array.to_pylist()), pa.large_binary())
    if scalar.kind == "interval":  # to DuckDB a month equals 30 days
        return pa.array(map(_interval_bytes, array.to_pylist()), pa.large_binary())
    return array


def require_gregorian(leaves: pa.Array, scalar: Scalar, calendar: Calendar) -> None:
    """Require that no value is one that the migration had to rebase. DuckDB rebases none."""
    is_int96 = scalar.physical == Physical.INT96
    has_julian_timestamps = calendar.julian_int96 if is_int96 else calendar.julian_int64
    if scalar.kind == "date" and calendar.dates != "gregorian":
        first_gregorian = _FIRST_GREGORIAN_DAY
    elif scalar.kind == "timestamp" and has_julian_timestamps:
        first_gregorian = _FIRST_GREGORIAN_SECOND * TICKS_PER_SECOND[leaves.type.unit]
    else:
        return
    if pc.min(integers(leaves)).as_py() < first_gregorian:
        raise UnreadableError("it has Julian dates, which DuckDB takes for Gregorian ones")


def _uuid_bytes(text: str | None) -> bytes | None:
    return None if text is None else bytes.fromhex(text.replace("-", ""))


def _interval_bytes(interval: tuple[int, int, int] | None) -> bytes | None:
    """As Parquet stores it: months, days and milliseconds."""
    if interval is None:
        return None
    months, days, nanoseconds = interval
    return struct.pack("<3I", months % 2**32, days % 2**32, nanoseconds // 10**6 % 2**32)


def _instants(dates: pa.Array, times: pa.Array) -> pa.Array:
    """INT96 values as timestamps: in microseconds, which reach further, unless one is finer."""
    unit = "ns"
    since_midnight = integers(times)
    if not (numbers_of(since_midnight) % 1000).any():
        unit = "us"
        since_midnight = pc.divide(since_midnight, _int64(1000))
    try:
        days = integers(dates).cast(pa.int64())
        midnights = pc.multiply_checked(days, _int64(_SECONDS_PER_DAY * TICKS_PER_SECOND[unit]))
        return pc.add_checked(midnights, since_midnight).view(pa.timestamp(unit))
    except pa.ArrowInvalid:
        raise UnreadableError("it has an INT96 value at the end of the range") from None


def _int64(number: int) -> pa.Scalar:
    return array_of(np.array([number], np.int64))[0]
