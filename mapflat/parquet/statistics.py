"""The least and greatest value of a chunk, in the order of its logical type."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from mapflat.parquet import arrays as arr
from mapflat.parquet import compute
from mapflat.parquet.adapt import as_numbers
from mapflat.parquet.arrays import Array
from mapflat.parquet.types import Scalar

Bounds = tuple[bytes, bytes] | tuple[None, None]

UNKNOWN: Bounds = (None, None)
_LONGEST = 64
_UNORDERED = ("interval", "other", "null")


def string_bounds(strings: pa.Array, scalar: Scalar) -> Bounds:
    if not len(strings):
        return UNKNOWN
    if len(strings) < arr.FEW_STRINGS:
        listed = strings.to_pylist()
        return as_bounds(min(listed), max(listed), scalar)
    if np.diff(arr.string_parts(strings)[0]).min() > _LONGEST:
        return UNKNOWN
    extremes = compute.call("min_max", strings)
    return as_bounds(extremes[0].as_py(), extremes[1].as_py(), scalar)


def as_bounds(least: bytes, greatest: bytes, scalar: Scalar) -> Bounds:
    """The least and greatest string, unless they say nothing or would bloat the footer."""
    useful = scalar.kind not in _UNORDERED and max(len(least), len(greatest)) <= _LONGEST
    return (least, greatest) if useful else UNKNOWN


def fixed_bounds(data: Array, scalar: Scalar, edges: Sequence[int]) -> list[Bounds]:
    """The bounds of each run of values, from one of `edges` to the next."""
    runs = list(itertools.pairwise(edges))
    if scalar.kind in _UNORDERED or not len(data) or data.itemsize > _LONGEST:
        return [UNKNOWN] * len(runs)
    values = as_numbers(data, scalar)
    if values.dtype.kind == "V":
        signed = scalar.kind == "decimal"
        return [_byte_bounds(values[a:b], signed=signed) if a < b else UNKNOWN for a, b in runs]
    if len(runs) == 1:
        return list(_number_bounds(values, [0]))
    bounds = iter(_number_bounds(values, [start for start, end in runs if start < end]))
    return [next(bounds) if start < end else UNKNOWN for start, end in runs]


def _number_bounds(values: Array, starts: list[int]) -> Iterable[Bounds]:
    if values.dtype.kind != "f":
        return _as_bytes(np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts))
    with np.errstate(invalid="ignore"):
        least = np.minimum.reduceat(values, starts)
        greatest = np.maximum.reduceat(values, starts)
    least[least == 0] = -0.0
    greatest[greatest == 0] = 0.0
    # Engines disagree on where NaN sorts, and would skip row groups that hold one.
    pairs = zip(np.isnan(least), _as_bytes(least, greatest), strict=True)
    return (UNKNOWN if has_nan else bounds for has_nan, bounds in pairs)


def _as_bytes(least: Array, greatest: Array) -> Iterable[Bounds]:
    raw = f"V{least.itemsize}"
    return zip(least.view(raw).tolist(), greatest.view(raw).tolist(), strict=True)


def _byte_bounds(data: Array, *, signed: bool) -> Bounds:
    """Of fixed-length big-endian values. Narrows the candidates down eight bytes at a time."""
    words = arr.words(data)
    bounds = []
    for extreme in (np.min, np.max):
        rows = words
        for n in range(words.shape[1]):
            column = rows[:, n].byteswap().view(np.int64 if signed and n == 0 else np.uint64)
            rows = rows.take(np.flatnonzero(column == extreme(column)), axis=0)
        bounds.append(rows[0].tobytes()[: data.itemsize])
    return bounds[0], bounds[1]
