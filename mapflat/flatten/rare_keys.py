"""Setting the rare keys of an id-like map aside, without telling millions of them apart."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from mapflat.flatten import hashing, literals
from mapflat.flatten.paths import Path
from mapflat.parquet.keys import look_like_ids
from mapflat.parquet.types import Scalar
from mapflat.parquet.vector import Array, Mask, Vector
from mapflat.tuning import Tuning


class Sifted(NamedTuple):
    """The entries whose keys are worth counting. No other key has more than `floor` entries."""

    common: Mask
    floor: int


def _buckets(keys: Vector, scalar: Scalar, bits: int) -> Array:
    hashes = hashing.leaf_hashes(keys, scalar)
    hashes *= hashing.GOLDEN
    hashes >>= 64 - bits
    return hashes.view(np.int64)


def sift(
    keys: Vector,
    scalar: Scalar,
    limit: int,
    frequent: float,
    watched: Collection[Path],
    tuning: Tuning,
) -> Sifted | None:
    """None, unless there are surely more than `limit` distinct keys.

    Keys are counted by hash bucket, and none is more frequent than its bucket. Those that
    may have `frequent` entries, or end a `watched` path, are common.
    """
    if not look_like_ids(keys, tuning):
        return None
    bits = tuning.key_bucket_bits
    buckets = _buckets(keys, scalar, bits)
    counts = np.bincount(buckets, minlength=1 << bits)
    if np.count_nonzero(counts) <= limit:
        return None
    common = counts >= frequent
    if watched:
        named = literals.keys_from_text([str(path[-1]) for path in watched], scalar)
        common[_buckets(named, scalar, bits)] = True
    return Sifted(common.take(buckets), int(counts[~common].max(initial=0)))
