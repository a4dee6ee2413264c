"""Columns of physical values as numpy arrays, nested like their schema."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from mapflat.parquet import compute
from mapflat.parquet.arrays import (
    UNEVEN,
    Array,
    Mask,
    gather,
    items_at,
    numbers,
    offsets_of,
    string_array,
    take_strings,
)
from mapflat.parquet.schema import Node
from mapflat.parquet.types import Scalar
from mapflat.parquet.wire import Physical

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
    if not len(positions) or positions[-1] - positions[0] != len(positions) - 1:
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
    pool = strings if count else EMPTY_POOL
    if not isinstance(pool, pa.LargeBinaryArray):
        pool = pool.view(pa.large_binary())
    return Vector(count, valid, np.arange(count, dtype=np.int32), pool=pool)


EMPTY_POOL = string_array([b""])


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
        if _leaf_values(block) > UNEVEN * size:
            yield from blocks(block, node, size)
        else:
            yield block


def _leaf_values(vector: Vector) -> int:
    return max(map(_leaf_values, vector.children), default=vector.length)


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
    offsets = offsets_of(kept).take(vector.data) if len(positions) else np.zeros_like(vector.data)
    return replace(vector, data=offsets, children=tuple(children))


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


def merged(first: Vector, second: Vector, is_first: Mask, node: Node) -> Vector:
    """The elements of both, with those of `first` where `is_first` is true."""
    positions = np.empty(len(is_first), np.int64)
    positions[is_first] = np.arange(first.length)
    positions[~is_first] = np.arange(first.length, len(is_first))
    return take(concat([first, second], node), node, positions)


def _concat_strings(vectors: Sequence[Vector], valid: Mask | None) -> Vector:
    pools: list[Any] = [vector.pool for vector in vectors]
    are_distinct = all(vector.distinct for vector in vectors)
    if are_distinct and all(pool.equals(pools[0]) for pool in pools[1:]):  # as keys often are
        return vectors[0].with_data(np.concatenate([vector.data for vector in vectors]), valid)
    whole = pooled(pa.concat_arrays(pools))
    if are_distinct:
        whole = deduplicated(whole)
    starts = itertools.accumulate(map(len, pools))
    # The first pool's values keep their positions.
    others = zip(vectors[1:], starts, strict=False)
    if are_distinct:
        codes = [vectors[0].data, *(gather(whole.data[start:], v.data) for v, start in others)]
    else:
        codes = [vectors[0].data, *(vector.data + np.int32(start) for vector, start in others)]
    return whole.with_data(np.concatenate(codes), valid)
