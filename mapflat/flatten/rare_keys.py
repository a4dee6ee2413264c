"""Setting the rare keys of an id-like map aside, without telling millions of them apart."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

import numpy as np

from mapflat.flatten import hashing, literals
from mapflat.flatten.paths import Path
from mapflat.flatten.substrings import WORD, PaddedText
from mapflat.parquet import arrays as arr
from mapflat.parquet.arrays import Array, Mask
from mapflat.parquet.keys import look_like_ids
from mapflat.parquet.types import Scalar
from mapflat.parquet.vector import Vector
from mapflat.tuning import Tuning

# Counting the keys of full buckets one by one takes about this many times as long as hashing all.
_COST_OF_COUNTING = 8
# The positions in this many bytes of keys stay in the processor's cache.
_BLOCK_SIZE = 512 << 10


class CommonKeys(NamedTuple):
    """The entries whose keys are worth counting. No other key has more than `floor` entries."""

    entries: Mask
    floor: int


def find_common_keys(
    keys: Vector,
    scalar: Scalar,
    limit: int,
    frequent: float,
    watched: Collection[Path],
    tuning: Tuning,
) -> CommonKeys | None:
    """The keys that may have `frequent` entries or end a `watched` path.

    Keys are counted by hash bucket, and none is more frequent than its bucket. The result is None
    unless there are surely more than `limit` distinct keys.
    """
    if not look_like_ids(keys, tuning):
        return None
    watched_keys = literals.keys_from_text([str(path[-1]) for path in watched], scalar)

    def by_buckets(hashes_of: Callable[[Vector], Array]) -> CommonKeys | None:
        buckets = _buckets(hashes_of(keys), tuning.key_bucket_bits)
        counts = np.bincount(buckets, minlength=1 << tuning.key_bucket_bits)
        if np.count_nonzero(counts) <= limit:
            return None
        is_common = counts >= frequent
        if watched:
            is_common[_buckets(hashes_of(watched_keys), tuning.key_bucket_bits)] = True
        if not is_common.any():
            return CommonKeys(np.zeros(keys.length, np.bool_), floor=int(counts.max()))
        return CommonKeys(is_common.take(buckets), floor=int(counts[~is_common].max(initial=0)))

    # Any function of a key will do, and most ids differ in their last bytes.
    if keys.pool is not None and not keys.distinct:
        by_ends = by_buckets(_hashes_of_ends)
        if by_ends and np.count_nonzero(by_ends.entries) * _COST_OF_COUNTING <= keys.length:
            return by_ends
    return by_buckets(partial(hashing.leaf_hashes, scalar=scalar))


def _hashes_of_ends(keys: Vector) -> Array:
    """A hash of each string's last eight bytes, in a third of the time that all of it takes."""
    hashes = []
    for block in arr.string_blocks(keys.strings(), _BLOCK_SIZE):
        offsets, content = arr.string_parts(block)
        ends = PaddedText(content).word_at(offsets[1:], words=-1)
        lengths = offsets[1:] - offsets[:-1]
        if lengths.min(initial=WORD) < WORD:  # the word of a short key begins in the key before
            ends >>= (8 * np.maximum(WORD - lengths, 0)).view(np.uint64)
        ends ^= ends >> np.uint64(32)
        hashes.append(ends)
    return np.concatenate(hashes)


def _buckets(hashes: Array, bits: int) -> Array:
    """The bucket of each hash, in its place."""
    hashes *= hashing.GOLDEN
    hashes >>= 64 - bits
    return hashes.view(np.int64)
