"""Decimals in their four storages, by way of rows of big-endian bytes."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from mapflat.parquet import arrays as arr
from mapflat.parquet import vector as vec
from mapflat.parquet.arrays import Array
from mapflat.parquet.types import MAX_ARROW_PRECISION, Scalar
from mapflat.parquet.vector import Vector


def _big_endian(leaf: Vector, scalar: Scalar) -> Array:
    """A row of bytes for each integer or decimal, in two's complement."""
    if leaf.pool is not None:  # of varying length, so each is aligned right and its sign extended
        offsets, content = arr.string_parts(leaf.pool)
        lengths = np.diff(offsets)
        width = int(lengths.max(initial=1))
        rows = np.zeros((len(lengths), width), np.uint8)
        negative = (lengths > 0) & (np.append(content, 0)[offsets[:-1]] >= 0x80)
        rows[negative] = 0xFF
        rows[np.arange(width) >= width - lengths[:, None]] = content
        return rows.take(leaf.data, axis=0)
    data = leaf.data if leaf.data.dtype.kind == "V" else leaf.data.byteswap()
    rows = np.ascontiguousarray(data).view(np.uint8).reshape(-1, data.itemsize)
    if scalar.kind == "uint":  # a leading zero, or the top bit would be read as a sign
        return np.pad(rows, ((0, 0), (1, 0)))
    return rows


def _resized(rows: Array, width: int) -> Array:
    """The same numbers in `width` bytes each. Raises OverflowError if one needs more."""
    extra = rows.shape[1] - width
    kept = rows[:, max(extra, 0) :]
    sign = (kept[:, :1].view(np.int8) >> 7).view(np.uint8)
    if extra > 0 and (rows[:, :extra] != sign).any():
        raise OverflowError
    if extra < 0:
        return np.hstack([np.repeat(sign, -extra, axis=1), kept])
    return kept


def _stored(rows: Array, scalar: Scalar) -> Array:
    """Rows of big-endian bytes as the values that a vector of this type holds."""
    dtype = vec.dtype_of(scalar)
    data = np.ascontiguousarray(_resized(rows, dtype.itemsize)).view(dtype).ravel()
    return data if dtype.kind == "V" else data.byteswap()


def arrow_type(scalar: Scalar) -> pa.DataType:
    if scalar.precision <= 38:
        return pa.decimal128(38, scalar.scale)
    return pa.decimal256(MAX_ARROW_PRECISION, scalar.scale)


def to_arrow(leaf: Vector, scalar: Scalar) -> pa.Array:
    kind = arrow_type(scalar)
    rows = _resized(_big_endian(leaf, scalar), kind.byte_width)
    little_endian = np.ascontiguousarray(rows[:, ::-1])
    return pa.Array.from_buffers(kind, leaf.length, [None, pa.py_buffer(little_endian)])


def from_arrow(array: pa.Array, scalar: Scalar) -> Array:
    """Decimals, or their text, as `scalar` stores them. Arrow raises rather than round."""
    array = array.cast(arrow_type(scalar))
    width = array.type.byte_width
    little_endian = arr.numbers(array, f"V{width}").view(np.uint8).reshape(-1, width)
    return _stored(little_endian[:, ::-1], scalar)


def convert(leaf: Vector, source: Scalar, target: Scalar) -> Array:
    """Integers or decimals as `target` stores them. Raises OverflowError if one does not fit."""
    if source.scale == target.scale:
        return _stored(_big_endian(leaf, source), target)
    try:
        return from_arrow(to_arrow(leaf, source), target)
    except pa.ArrowInvalid:
        raise OverflowError from None
