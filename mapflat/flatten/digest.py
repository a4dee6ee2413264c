"""The digest of nested values: a checksum that `flat_digest.py` also gets from their flat columns.

A value hashes to NULL, or to SOME plus its content. A container's content is the sum of its
items' hashes, each times a weight for its key, index or field. A column's digest is the sum of
its rows' hashes, each times a weight for the row. All is linear modulo 2**64, so the same sum can
be had from flat columns, cell by cell, without nesting them again. Neither side uses the kernel.
"""

from __future__ import annotations

import numpy as np
from msgspec.structs import replace

from mapflat.flatten import hashing
from mapflat.flatten.hashing import U64
from mapflat.parquet import arrays as arr
from mapflat.parquet import vector as vec
from mapflat.parquet.arrays import Array
from mapflat.parquet.schema import Node
from mapflat.parquet.vector import Vector
from mapflat.tuning import DEFAULT_TUNING, Tuning

NULL = 0x8BB84B93962EACC9
SOME = 0x4B33A62ED433D4A3
MODULUS = 2**64
# The depth of a whole row, whose fields are the top-level columns.
ROW_DEPTH = -1
_SMALL_POOL = 256


def nested_digest(
    values: Vector, node: Node, row_weights: Array, tuning: Tuning = DEFAULT_TUNING
) -> int:
    """The digest of one top-level column."""
    blocks = iter([values])
    if _has_small_pools(values):  # each block would hash a large dictionary again
        blocks = vec.blocks(values, node, 2 * tuning.cells_digested_at_once)
    total = 0
    start = 0
    for block in blocks:
        end = start + block.length
        total += hashing.weighted_sum(value_hashes(block, node, 0), row_weights[start:end])
        start = end
    return total % MODULUS


def shared_digest(values: Vector, node: Node, levels: int, row_weights: Array) -> int:
    """What two slices both count: the structs that they share, so many deep, without a field."""
    return nested_digest(*_without_fields(values, node, levels), row_weights)


def _without_fields(values: Vector, node: Node, levels: int) -> tuple[Vector, Node]:
    if levels == 1:
        return replace(values, children=()), replace(node, children=())
    below, field = _without_fields(values.children[-1], node.children[-1], levels - 1)
    return replace(values, children=(below,)), replace(node, children=(field,))


def plain_digests(values: Vector, node: Node, row_weights: Array) -> list[int]:
    """The digest of each of some leaf columns of one type, whose `values` lie end to end."""
    return _row_sums(value_hashes(values, node, 0), row_weights).tolist()


def combined(digests: dict[str, int]) -> int:
    """One digest for several top-level columns, from that of each."""
    weighted = (hashing.name_weight(name, ROW_DEPTH) * digest for name, digest in digests.items())
    return sum(weighted) % MODULUS


def _has_small_pools(values: Vector) -> bool:
    """Whether each string leaf has few distinct strings, or one for each of its elements."""
    size = len(values.pool or ())
    is_small = size <= _SMALL_POOL or size == values.length
    return is_small and all(map(_has_small_pools, values.children))


def value_hashes(values: Vector, node: Node, depth: int) -> Array:
    """For each element: NULL, or SOME plus its content."""
    hashes = content_hashes(values, node, depth)
    hashes += U64(SOME)
    if values.valid is not None:
        hashes[~values.valid] = NULL
    return hashes


def content_hashes(values: Vector, node: Node, depth: int, first_index: int = 0) -> Array:
    """Each element's content, in a new array. A list's items count from `first_index`."""
    if node.kind == "leaf":
        return hashing.leaf_hashes(values, node.scalar)
    if node.kind in ("struct", "union"):
        return _sums_of_fields(values, node, depth)
    return _sums_of_items(values, node, depth, first_index)


def _sums_of_fields(values: Vector, node: Node, depth: int) -> Array:
    sums = np.zeros(values.length, U64)
    for tag, (field, child) in enumerate(zip(node.children, values.children, strict=True)):
        if not child.length:
            continue
        hashes = value_hashes(child, field, depth + 1)
        hashes *= U64(hashing.name_weight(field.name, depth))
        if child.length == values.length:
            sums += hashes
        else:  # one choice of a union, which only some elements have
            sums[np.flatnonzero(values.data == tag)] = hashes
    return sums


def _sums_of_items(values: Vector, node: Node, depth: int, first_index: int) -> Array:
    if not values.data[-1]:
        return np.zeros(values.length, U64)
    items = values.children[-1]
    lengths = values.lengths
    if node.kind == "map":
        keys = values.children[0]
        first_length = int(lengths[0])
        has_one_length = (lengths == first_length).all()
        if has_one_length and node.key.kind == "leaf" and arr.is_periodic(keys.data, first_length):
            # Maps with the same keys are the rows of a matrix.
            first_keys = keys.with_data(keys.data[:first_length])
            return _matrix_sums(
                items, node.item, depth + 1, key_weights(first_keys, node.key, depth)
            )
        weights = key_weights(keys, node.key, depth)
    else:
        indexes = np.arange(lengths.max(), dtype=U64) + U64(first_index)
        index_weights = hashing.weights(indexes, depth)
        if len(indexes) == lengths.min():  # and so are lists of one length
            return _matrix_sums(items, node.item, depth + 1, index_weights)
        weights = arr.gather(index_weights, arr.ranks(values.data))
    hashes = value_hashes(items, node.item, depth + 1)
    hashes *= weights
    sums_before = arr.offsets_of(hashes.view(np.int64)).view(U64).take(values.data)
    return sums_before[1:] - sums_before[:-1]


def _matrix_sums(items: Vector, node: Node, depth: int, weights: Array) -> Array:
    """The weighted sum of each row of items, where a row has an item for each of `weights`."""
    width = len(weights)
    if node.kind != "union" or not _are_rows_alike(items, width):
        return _row_sums(value_hashes(items, node, depth), weights)
    # Each key has one type in all rows, so each choice is a matrix too, and none need be merged.
    tags = items.data[:width]
    constants = np.full(width, SOME, U64)
    if items.valid is not None:
        constants[~items.valid[:width]] = NULL
    sums = np.full(items.length // width, hashing.weighted_sum(constants, weights), U64)
    for tag, (choice, child) in enumerate(zip(node.children, items.children, strict=True)):
        if child.length:
            choice_weights = weights[tags == tag] * U64(hashing.name_weight(choice.name, depth))
            sums += _row_sums(value_hashes(child, choice, depth + 1), choice_weights)
    return sums


def _are_rows_alike(union: Vector, width: int) -> bool:
    has_alike_nulls = union.valid is None or arr.is_periodic(union.valid, width)
    return has_alike_nulls and arr.is_periodic(union.data, width)


def _row_sums(hashes: Array, weights: Array) -> Array:
    return np.einsum("ij,j->i", hashes.reshape(-1, len(weights)), weights)


def key_weights(keys: Vector, node: Node, depth: int) -> Array:
    """The weight of each of the keys of maps at this depth."""
    if keys.pool is not None and len(keys.pool) < keys.length:
        return arr.gather(hashing.weights(hashing.string_hashes(keys.pool), depth), keys.data)
    return hashing.weights(content_hashes(keys, node, depth + 1), depth)
