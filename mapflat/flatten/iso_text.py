"""Dates and timestamps as ISO 8601 text, and back.

Arrow is several times as fast as numpy, but only numpy writes and reads any year.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from mapflat.parquet import arrays as arr
from mapflat.parquet import compute
from mapflat.parquet.arrays import Array
from mapflat.parquet.types import Scalar, ticks_per_day

# The years 1 to 9999, in days from 1970.
_ORDINARY_DAYS = range(-719_162, 2_932_897)
# The first and last days that nanoseconds reach are there only in part.
_WHOLE_DAYS_IN_NANOSECONDS = range(-106_751, 106_751)
_DATE_LENGTH = len("1970-01-01")


def to_iso(ticks: Array, scalar: Scalar) -> pa.LargeBinaryArray:
    """The text of each count of days, or of the timestamp's unit, from 1970."""
    if not _have_ordinary_years(ticks, scalar):
        moments = ticks.astype(np.int64).view(_numpy_type(scalar))
        iso = np.datetime_as_string(moments, timezone="UTC" if scalar.utc else "naive")
        return arr.string_array(iso.astype("S").tolist())

    texts = compute.cast(arr.arrow(ticks).view(_arrow_type(scalar)), pa.large_string())
    if scalar.kind == "date":
        return texts.view(pa.large_binary())
    # They all have one length. Arrow puts a space before the time.
    written = arr.string_parts(texts)[1].reshape(len(ticks), -1)
    length = written.shape[1] + scalar.utc
    letters = np.full((len(ticks), length), ord("Z"), np.uint8)
    letters[:, : written.shape[1]] = written
    letters[:, _DATE_LENGTH] = ord("T")
    return arr.strings_from(np.arange(len(ticks) + 1) * length, letters.ravel())


def from_iso(texts: pa.LargeBinaryArray, scalar: Scalar) -> Array:
    """The counts that `to_iso` wrote as `texts`."""
    utf8 = texts.view(pa.large_string())
    try:
        parsed = compute.cast(utf8, _arrow_type(scalar, "UTC" if scalar.utc else None))
    except pa.ArrowInvalid:
        iso = [text.rstrip("Z") for text in utf8.to_pylist()]
        return np.array(iso, _numpy_type(scalar)).view(np.int64)
    return arr.numbers(parsed, np.int32 if scalar.kind == "date" else np.int64)


def _have_ordinary_years(ticks: Array, scalar: Scalar) -> bool:
    if not len(ticks):
        return False
    days = _WHOLE_DAYS_IN_NANOSECONDS if scalar.unit == "ns" else _ORDINARY_DAYS
    per_day = ticks_per_day(scalar)
    return int(ticks.min()) // per_day in days and int(ticks.max()) // per_day in days


def _numpy_type(scalar: Scalar) -> str:
    return f"datetime64[{scalar.unit or 'D'}]"


def _arrow_type(scalar: Scalar, zone: str | None = None) -> pa.DataType:
    return pa.date32() if scalar.kind == "date" else pa.timestamp(scalar.unit, zone)
