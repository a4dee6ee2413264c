"""Values that take far more memory, once decoded or spelled out, than their footer suggests."""

from __future__ import annotations

import numpy as np

from mapflat.parquet import arrays as arr
from mapflat.parquet.vector import Vector

# JSON text is in memory three times: in blocks, joined, and in pages.
_COPIES = 3


class SwellingError(Exception):
    """Rows proved too large for their unit, so the units must be planned by decoded sizes."""


def require_memory_for_json(values: Vector, memory: int) -> None:
    """Raise SwellingError if the values would not fit in `memory` as JSON text.

    Text repeats a dictionary's string for each of its codes.
    """
    if _COPIES * _spelled_size(values) > memory:
        raise SwellingError


def _spelled_size(values: Vector) -> int:
    """The bytes of all coded strings, each counted as often as it occurs."""
    if values.pool is None:
        return sum(map(_spelled_size, values.children))
    if not values.distinct:  # its strings have been decoded one by one, and were counted then
        return 0
    lengths = np.diff(arr.string_parts(values.pool)[0])
    codes = values.data if values.valid is None else values.data[values.valid]
    return int(arr.gather(lengths, codes).sum())
