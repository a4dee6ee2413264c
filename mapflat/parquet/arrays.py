"""Operations on plain numpy and Arrow arrays, and going between the two without a copy."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mapflat.parquet import compute

Array = NDArray[Any]

Mask = NDArray[np.bool_]

# Python goes through so few in less time than Arrow takes to begin.
FEW_STRINGS = 160

# A block that is this many times its intended size has large elements, and is cut again.
UNEVEN = 4

# The bytes that Arrow may reserve in vain when it takes strings.
_MOST_RESERVED = 256 << 20


def both(a: Mask | None, b: Mask | None) -> Mask | None:
    """Where both are true. None stands for all true."""
    if a is None:
        return b
    return a if b is None else a & b


def offsets_of(lengths: Array) -> Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def owners(offsets: Array) -> Array:
    """For each item, the number of its container."""
    return np.repeat(np.arange(len(offsets) - 1, dtype=np.int32), offsets[1:] - offsets[:-1])


def ranks(offsets: Array) -> Array:
    """For each item, its position in its container."""
    positions = np.arange(offsets[-1])
    positions -= np.repeat(offsets[:-1], offsets[1:] - offsets[:-1])
    return positions


def items_at(offsets: Array, containers: Array) -> tuple[Array, Array]:
    """The offsets of some containers when taken in this order, and the positions of their items."""
    starts = offsets.take(containers)
    lengths = offsets[1:].take(containers) - starts
    new_offsets = offsets_of(lengths)
    return new_offsets, np.repeat(starts - new_offsets[:-1], lengths) + np.arange(new_offsets[-1])


def gather(table: Array, positions: Array, *, trusted: bool = True) -> Array:
    """`table[positions]`. Unlike numpy, Arrow needs no 64-bit copy of the positions."""
    if len(positions) < 16_384 or positions.dtype == np.intp or table.dtype.kind == "b":
        return table.take(positions)
    return numbers(compute.take(arrow(table), arrow(positions), trusted=trusted), table.dtype)


def is_periodic(data: Array, period: int) -> bool:
    """Whether the values repeat, bit for bit, after each `period` of them."""
    raw = np.ascontiguousarray(data).view(np.uint8)
    step = period * data.itemsize
    # Arrow compares buffers with memcmp, which needs no temporary and stops at a difference.
    return pa.py_buffer(raw[step:]).equals(pa.py_buffer(raw[:-step]))


def words(data: Array) -> Array:
    """Fixed-length values as rows of 64-bit words, padded with zero bytes at the end."""
    rows = np.ascontiguousarray(data).view(np.uint8).reshape(len(data), data.itemsize)
    padding = -data.itemsize % 8
    return (np.pad(rows, ((0, 0), (0, padding))) if padding else rows).view(np.uint64)


def stable_order(keys: Array, bound: int) -> Array:
    """The order that sorts keys below `bound` and keeps equal ones as they are."""
    if bound <= 1 << 8:
        return np.argsort(keys.astype(np.uint8), kind="stable")
    # Sorting each key with its position is vectorised, which a stable argsort is not.
    shift = len(keys).bit_length()
    packed: Array = keys.astype(np.uint32 if shift + bound.bit_length() <= 32 else np.uint64)
    packed <<= shift
    packed |= np.arange(len(keys), dtype=packed.dtype)
    packed.sort()
    packed &= (1 << shift) - 1
    return packed.astype(np.intp)


def bits_to_mask(bits: pa.Buffer, offset: int, count: int) -> Mask:
    unpacked = np.unpackbits(np.frombuffer(bits, np.uint8), count=offset + count, bitorder="little")
    return unpacked[offset:].view(np.bool_)


def mask_to_bits(mask: Mask | None) -> pa.Buffer | None:
    return None if mask is None else pa.py_buffer(np.packbits(mask, bitorder="little"))


def numbers(array: pa.Array, dtype: Any) -> Array:
    """The value buffer of a fixed-width Arrow array, nulls included, without a copy."""
    dtype = np.dtype(dtype)
    if not len(array):
        return np.zeros(0, dtype)
    if dtype == np.bool_:
        return bits_to_mask(array.buffers()[1], array.offset, len(array))
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


@functools.cache
def _arrow_type(dtype: np.dtype[Any]) -> pa.DataType:
    return pa.binary(dtype.itemsize) if dtype.kind == "V" else pa.from_numpy_dtype(dtype)


def arrow(data: Array, valid: Mask | None = None) -> pa.Array:
    """An Arrow array over fixed-width values."""
    kind = _arrow_type(data.dtype)
    buffer = (
        mask_to_bits(data) if data.dtype.kind == "b" else pa.py_buffer(np.ascontiguousarray(data))
    )
    return pa.Array.from_buffers(kind, len(data), [mask_to_bits(valid), buffer])


def string_array(values: Sequence[bytes]) -> pa.LargeBinaryArray:
    lengths = np.fromiter(map(len, values), np.int64, len(values))
    return strings_from(offsets_of(lengths), b"".join(values))


def strings_from(offsets: Array, content: bytes | Array) -> pa.LargeBinaryArray:
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(content)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def unchunked(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def string_parts(strings: pa.Array) -> tuple[Array, Array]:
    """The offsets, from zero, and the bytes of a large binary array."""
    if not len(strings):
        return np.zeros(1, np.int64), np.zeros(0, np.uint8)
    _, offsets_buffer, content = strings.buffers()
    offsets = np.frombuffer(offsets_buffer, np.int64, len(strings) + 1, strings.offset * 8)
    start = int(offsets[0])
    end = int(offsets[-1])
    data = np.frombuffer(content or b"", np.uint8, end - start, start)
    return offsets - start if start else offsets, data


def take_strings(pool: pa.Array, positions: Array) -> pa.Array:
    # Arrow reserves the pool's mean length for each position, even if they all pick short strings.
    if pool.get_total_buffer_size() * len(positions) > _MOST_RESERVED * len(pool):
        lengths = np.diff(string_parts(pool)[0])
        reserved = int(lengths.mean() * len(positions))
        if reserved > _MOST_RESERVED + 2 * int(lengths.take(positions).sum()):
            runs = np.array_split(positions, reserved // _MOST_RESERVED + 1)
            return pa.concat_arrays([compute.take(pool, arrow(run)) for run in runs])
    return compute.take(pool, arrow(positions))


def matches(texts: pa.Array, pattern: str, kind: str = "substring_regex") -> Mask:
    """Which texts have a regular expression in them; or, as `kind` says, are "like" a pattern."""
    return numbers(compute.match(kind, texts, pattern), np.bool_)


def string_blocks(strings: pa.Array, size: int) -> Iterator[pa.Array]:
    """Runs of strings that take up about `size` bytes each."""
    step = max(len(strings) * size // max(strings.nbytes, 1), 1)
    for start in range(0, len(strings) or 1, step):
        block = strings.slice(start, step)
        if 1 < len(block) < len(strings) and len(string_parts(block)[1]) > UNEVEN * size:
            yield from string_blocks(block, size)
        else:
            yield block
