"""The keys of maps as dictionary codes, where that pays."""

from __future__ import annotations

import numpy as np

from mapflat.parquet import compute
from mapflat.parquet import vector as vec
from mapflat.parquet.vector import Array, Vector
from mapflat.tuning import DEFAULT_TUNING, Tuning


def look_like_ids(keys: Vector, tuning: Tuning = DEFAULT_TUNING) -> bool:
    """Whether there are many keys, and a run of them has thousands of distinct ones."""
    probed = tuning.keys_probed
    if keys.length < 4 * probed or (keys.distinct and len(keys.pool or ()) < probed):
        return False
    run = keys.with_data(keys.data[keys.length // 2 :][:probed])
    probe = vec.arrow(run.data.view(f"V{run.data.itemsize}")) if run.pool is None else run.strings()
    return len(compute.call("unique", probe)) > probed // 4


def coded_keys(keys: Vector, offsets: Array) -> Vector:
    """The keys of maps with these offsets. Strings get a pool without repeats, unless ids."""
    if keys.pool is None or keys.distinct:
        return keys
    if len(offsets) > 1 and (shared := _shared(keys, int(offsets[1] - offsets[0]))):
        return shared
    return keys if look_like_ids(keys) else vec.deduplicated(keys)


def _shared(keys: Vector, period: int) -> Vector | None:
    """Where all maps repeat the first one's `period` keys, only those need hashing."""
    if not period or keys.length % period:
        return None
    offsets, content = vec.string_parts(keys.pool)
    first = int(offsets[period])
    if not (
        first
        and vec.is_periodic(content, first)
        and (offsets[period:] - offsets[:-period] == first).all()
    ):
        return None
    coded = vec.deduplicated(vec.pooled(vec.strings_from(offsets[: period + 1], content)))
    return coded.with_data(np.tile(coded.data, keys.length // period))
