"""The keys of maps as dictionary codes, where that pays."""

from __future__ import annotations

import numpy as np

from mapflat.parquet import arrays as arr
from mapflat.parquet import compute
from mapflat.parquet import vector as vec
from mapflat.parquet.arrays import Array
from mapflat.parquet.vector import Vector
from mapflat.tuning import DEFAULT_TUNING, Tuning


def look_like_ids(keys: Vector, tuning: Tuning = DEFAULT_TUNING) -> bool:
    """Whether there are many keys, and a run of them has thousands of distinct ones."""
    probed = tuning.keys_probed
    if keys.length < 4 * probed:
        return False
    if keys.distinct and len(keys.pool or ()) < probed:
        return False
    middle = keys.length // 2
    chosen = keys.with_data(keys.data[middle : middle + probed])
    if chosen.pool is None:
        probe = arr.arrow(chosen.data.view(f"V{chosen.data.itemsize}"))
    else:
        probe = chosen.strings()
    # Ids show themselves early, in a third of the run.
    runs = (probe[: probed // 3], probe)
    return any(len(compute.call("unique", run)) > probed // 4 for run in runs)


def coded_keys(keys: Vector, offsets: Array) -> Vector:
    """The keys of maps with these offsets. Strings get a pool without repeats, unless ids."""
    if keys.pool is None or keys.distinct:
        return keys
    first_length = int(offsets[1] - offsets[0]) if len(offsets) > 1 else 0
    if _repeat_the_first(keys, first_length):  # then only those need hashing
        first_keys = vec.deduplicated(vec.pooled(keys.pool[:first_length]))
        return first_keys.with_data(np.tile(first_keys.data, keys.length // first_length))
    if look_like_ids(keys):
        return keys
    return vec.deduplicated(keys)


def _repeat_the_first(keys: Vector, count: int) -> bool:
    """Whether keys, which have their pool's order, are the first `count` again and again."""
    if not count or keys.length % count:
        return False
    offsets, content = arr.string_parts(keys.pool)
    size = int(offsets[count])
    if not size or not arr.is_periodic(content, size):
        return False
    return bool((offsets[count:] - offsets[:-count] == size).all())
