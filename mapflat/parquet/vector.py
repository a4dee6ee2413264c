"""Columns of physical values as numpy arrays, nested like their schema."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from mapflat.parquet import compute
from mapflat.parquet.schema import Node
from mapflat.parquet.types import Scalar
from mapflat.parquet.wire import Physical

Array = NDArray[Any]
Mask = NDArray[np.bool_]

# Python goes through so few in less time than Arrow takes to begin.
FEW_STRINGS = 160
# A block that is this many times its intended size has large elements, and is cut again.
_UNEVEN = 4
# The bytes that Arrow may reserve in vain when it takes strings.
_MOST_RESERVED = 256 << 20
NOTHING: Array = np.zeros(0, np.int32)
_DTYPES = {
    Physical.BOOLEAN: "?",
    Physical.INT32: "<i4",
    Physical.INT64: "<i8",
    Physical.FLOAT: "<f4",
    Physical.DOUBLE: "<f8",
    Physical.BYTE_ARRAY: "<i4",
}


class Vector(Struct, frozen=True, eq=False, gc=False):
    """The values of one schema node.

    A leaf has `data`: fixed-width values, or for byte strings positions in `pool`. A list or map
    has offsets in `data`, and a union the number of each element's child. Below a null all is
    zero, null or empty, and a pool is never empty, so any operation may ignore `valid`.
    """

    length: int
    valid: Mask | None  # None where nothing is null
    data: Array
    children: tuple[Vector, ...] = ()
    pool: pa.LargeBinaryArray | None = None
    distinct: bool = False  # whether the pool is known to hold no value twice

    def with_data(self, data: Array, valid: Mask | None = None) -> Vector:
        """Another leaf over the same pool."""
        return Vector(len(data), valid, data, (), self.pool, self.distinct)

    @property
    def lengths(self) -> Array:
        return self.data[1:] - self.data[:-1]

    def strings(self) -> pa.LargeBinaryArray:
        """A leaf's byte strings, with an arbitrary one in the place of each null."""
        assert self.pool is not None
        if _count_up_by_one(self.data) and self.data[-1] < len(self.pool):
            return self.pool.slice(self.data[0], self.length)
        return take_strings(self.pool, self.data)


def _count_up_by_one(positions: Array) -> bool:
    """Whether many positions follow one another. Few are quicker taken than looked at."""
    if len(positions) <= 64 or positions[-1] - positions[0] != len(positions) - 1:
        return False
    return bool((positions[1:] > positions[:-1]).all())


class SparseCells(Struct, frozen=True, eq=False, gc=False):
    """Flat columns of one type, by their values alone: one column after another."""

    values: Vector
    rows: Array  # of each value
    counts: list[int]  # the values in each column


def dtype_of(scalar: Scalar) -> np.dtype[Any]:
    return np.dtype(_DTYPES.get(scalar.physical) or f"V{scalar.length}")


def fixed(data: Array, valid: Mask | None = None) -> Vector:
    return Vector(len(data), valid, data)


def pooled(strings: pa.Array, valid: Mask | None = None) -> Vector:
    """A leaf with one of `strings` in each row."""
    count = len(strings)
    pool = strings.view(pa.large_binary()) if count else EMPTY_POOL
    return Vector(count, valid, np.arange(count, dtype=np.int32), pool=pool)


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


EMPTY_POOL = string_array([b""])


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


def deduplicated(leaf: Vector) -> Vector:
    """The same byte strings over a pool that holds each once."""
    if leaf.distinct:
        return leaf
    if len(leaf.pool or ()) > 2 * leaf.length:
        leaf = pooled(leaf.strings(), leaf.valid)
    encoded = compute.call("dictionary_encode", leaf.pool)
    codes = gather(numbers(encoded.indices, np.int32), leaf.data)
    return Vector(leaf.length, leaf.valid, codes, pool=encoded.dictionary, distinct=True)


def nulls(node: Node, length: int) -> Vector:
    valid = np.zeros(length, np.bool_)
    if node.kind == "leaf":
        pool = EMPTY_POOL if node.scalar.physical == Physical.BYTE_ARRAY else None
        return Vector(length, valid, np.zeros(length, dtype_of(node.scalar)), (), pool, True)
    if node.kind == "struct":
        return Vector(length, valid, NOTHING, tuple(nulls(c, length) for c in node.children))
    data = np.full(length, -1, np.int8) if node.kind == "union" else np.zeros(length + 1, np.int64)
    return Vector(length, valid, data, tuple(nulls(child, 0) for child in node.children))


def constant(text: str | None, node: Node, length: int) -> Vector:
    if text is None:
        return nulls(node, length)
    return Vector(length, None, np.zeros(length, np.int32), (), string_array([text.encode()]), True)


def take(vector: Vector, node: Node, positions: Array) -> Vector:
    valid = None if vector.valid is None else vector.valid.take(positions)
    if node.kind == "leaf":
        return vector.with_data(vector.data.take(positions), valid)
    if node.kind == "struct":
        data = NOTHING
        inner = [positions] * len(node.children)
    elif node.kind == "union":
        data = vector.data.take(positions)
        inner = [
            (np.cumsum(vector.data == tag) - 1).take(positions[data == tag])
            for tag in range(len(node.children))
        ]
    else:
        data, items = items_at(vector.data, positions)
        inner = [items] * len(node.children)
    return Vector(
        len(positions), valid, data, tuple(map(take, vector.children, node.children, inner))
    )


def sliced(vector: Vector, node: Node, start: int, end: int) -> Vector:
    """Elements `start` to `end`, without a copy of any leaf."""
    end = min(end, vector.length)
    valid = None if vector.valid is None else vector.valid[start:end]
    data = vector.data[start:end]
    child_ranges = [(start, end)] * len(node.children)
    if node.kind in ("list", "map"):
        first_item = int(vector.data[start])
        data = vector.data[start : end + 1] - first_item
        child_ranges = [(first_item, int(vector.data[end]))] * len(node.children)
    elif node.kind == "union":
        for tag, child in enumerate(vector.children):
            before = int(np.count_nonzero(vector.data[:start] == tag)) if child.length else 0
            child_ranges[tag] = before, before + int(np.count_nonzero(data == tag))
    below = zip(vector.children, node.children, child_ranges, strict=True)
    children = tuple(sliced(child, field, *bounds) for child, field, bounds in below)
    return replace(vector, length=end - start, valid=valid, data=data, children=children)


def blocks(vector: Vector, node: Node, size: int) -> Iterator[Vector]:
    """Runs of elements with about `size` leaf values each, to work on within the cache."""
    count = 1 + _leaf_values(vector) // size
    if count == 1 or vector.length < 2:
        yield vector
        return
    step = -(-vector.length // count)
    for start in range(0, vector.length, step):
        block = sliced(vector, node, start, start + step)
        if _leaf_values(block) > _UNEVEN * size:
            yield from blocks(block, node, size)
        else:
            yield block


def _leaf_values(vector: Vector) -> int:
    return max(map(_leaf_values, vector.children), default=vector.length)


def string_blocks(strings: pa.Array, size: int) -> Iterator[pa.Array]:
    """Runs of strings that take up about `size` bytes each."""
    step = max(len(strings) * size // max(strings.nbytes, 1), 1)
    for start in range(0, len(strings) or 1, step):
        block = strings.slice(start, step)
        if 1 < len(block) < len(strings) and len(string_parts(block)[1]) > _UNEVEN * size:
            yield from string_blocks(block, size)
        else:
            yield block


def without_nulls(vector: Vector, node: Node) -> tuple[Array | None, Vector]:
    """The positions that are not null, or None if that is all of them, and the values there."""
    if vector.valid is None:
        return None, vector
    positions = vector.valid.nonzero()[0]
    return positions, take(replace(vector, valid=None), node, positions)


def keep_items(vector: Vector, node: Node, kept: Mask) -> Vector:
    """The same lists or maps with only some of their items."""
    positions = np.flatnonzero(kept)
    children = (take(v, n, positions) for v, n in zip(vector.children, node.children, strict=True))
    return replace(vector, data=offsets_of(kept).take(vector.data), children=tuple(children))


def spread(vector: Vector, node: Node, present: Mask | None) -> Vector:
    """One element of `vector` for each true in `present`, and nulls between them."""
    if present is None:
        return vector
    valid = present.copy()
    if vector.valid is not None:
        valid[present] = vector.valid
    if node.kind == "struct":
        pairs = zip(vector.children, node.children, strict=True)
        return Vector(len(valid), valid, NOTHING, tuple(spread(v, n, present) for v, n in pairs))
    if node.kind in ("list", "map"):
        return Vector(len(valid), valid, vector.data.take(offsets_of(present)), vector.children)
    data = np.zeros(len(valid), vector.data.dtype)
    if node.kind == "union":
        data = np.full(len(valid), -1, np.int8)
    data[present] = vector.data
    return replace(vector, length=len(valid), valid=valid, data=data)


def concat(vectors: Sequence[Vector], node: Node) -> Vector:
    if len(vectors) < 2:
        return vectors[0] if vectors else nulls(node, 0)
    length = sum(vector.length for vector in vectors)
    valid = None
    if any(vector.valid is not None for vector in vectors):
        masks = [np.ones(v.length, np.bool_) if v.valid is None else v.valid for v in vectors]
        valid = np.concatenate(masks)
    if vectors[0].pool is not None:
        return _concat_strings(vectors, valid)
    if node.kind in ("list", "map"):
        data = offsets_of(np.concatenate([vector.lengths for vector in vectors]))
    else:
        data = np.concatenate([vector.data for vector in vectors])
    children = (concat([v.children[n] for v in vectors], c) for n, c in enumerate(node.children))
    return Vector(length, valid, data, tuple(children))


def _concat_strings(vectors: Sequence[Vector], valid: Mask | None) -> Vector:
    pools: list[Any] = [vector.pool for vector in vectors]
    are_distinct = all(vector.distinct for vector in vectors)
    if are_distinct and all(pool.equals(pools[0]) for pool in pools[1:]):  # as keys often are
        return vectors[0].with_data(np.concatenate([vector.data for vector in vectors]), valid)
    whole = pooled(pa.concat_arrays(pools))
    if are_distinct:
        whole = deduplicated(whole)
    starts = offsets_of(np.array([len(pool) for pool in pools]))
    # The first pool's values keep their positions.
    others = zip(vectors[1:], starts[1:], strict=False)
    codes = [vectors[0].data, *(gather(whole.data[start:], v.data) for v, start in others)]
    return whole.with_data(np.concatenate(codes), valid)
