"""The least and greatest value of a chunk, in the order of its logical type."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from mapflat.parquet import compute
from mapflat.parquet import vector as vec
from mapflat.parquet.adapt import as_numbers
from mapflat.parquet.types import Scalar
from mapflat.parquet.vector import Array

Bounds = tuple[bytes, bytes] | tuple[None, None]

UNKNOWN: Bounds = (None, None)
_LONGEST = 64
_FEW_STRINGS = 128
_UNORDERED = ("interval", "other", "null")


def string_bounds(strings: pa.Array, scalar: Scalar) -> Bounds:
    if not len(strings):
        return UNKNOWN
    if len(strings) < _FEW_STRINGS:
        return as_bounds(min(listed := strings.to_pylist()), max(listed), scalar)
    found = compute.call("min_max", strings)
    return as_bounds(found[0].as_py(), found[1].as_py(), scalar)


def as_bounds(least: bytes, greatest: bytes, scalar: Scalar) -> Bounds:
    """The least and greatest string, unless they say nothing or would bloat the footer."""
    useful = scalar.kind not in _UNORDERED and max(len(least), len(greatest)) <= _LONGEST
    return (least, greatest) if useful else UNKNOWN


def fixed_bounds(data: Array, scalar: Scalar) -> Bounds:
    if scalar.kind in _UNORDERED or not len(data) or data.itemsize > _LONGEST:
        return UNKNOWN
    values = as_numbers(data, scalar)
    if values.dtype.kind == "V":
        return _byte_bounds(values, signed=scalar.kind == "decimal")
    least, greatest = _extremes(values)
    if scalar.kind == "float":
        # Engines disagree on where NaN sorts, and would skip row groups that hold one.
        if least != least:
            return UNKNOWN
        least, greatest = least or -abs(least), greatest or abs(greatest)
    return least.tobytes(), greatest.tobytes()


def _extremes(values: Array) -> tuple[Any, Any]:
    # On short arrays the cost is in the call, and these calls are the cheaper ones.
    if len(values) < 4096:
        return values[values.argmin()], values[values.argmax()]
    return values.min(), values.max()


def _byte_bounds(data: Array, *, signed: bool) -> Bounds:
    """Narrows the candidates down eight bytes at a time."""
    words, found = vec.words(data), []
    for extreme in (np.min, np.max):
        rows = words
        for n in range(words.shape[1]):
            column = rows[:, n].byteswap().view(np.int64 if signed and n == 0 else np.uint64)
            rows = rows.take(np.flatnonzero(column == extreme(column)), axis=0)
        found.append(rows[0].tobytes()[: data.itemsize])
    return found[0], found[1]
