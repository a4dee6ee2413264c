"""One column for a parsed key that has both integers and floats.

The integers are promoted to the column of the floats, and a companion marks them.
"""

from __future__ import annotations

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from mapflat.flatten.paths import Path
from mapflat.parquet import vector as vec
from mapflat.parquet.arrays import Array, Mask
from mapflat.parquet.schema import Node
from mapflat.parquet.vector import Vector

INT = "int"
FLOAT = "float"
# A double holds every integer up to this one.
LARGEST_EXACT = 2**53


class Numbers(Struct):
    """The paths at one place in parsed JSON, by the numbers that were seen there."""

    floats: set[Path] = set()
    # Integers that a double holds: those left in their own column, and those promoted.
    unpromoted: set[Path] = set()
    promoted: set[Path] = set()
    too_large: set[Path] = set()

    def add(self, other: Numbers) -> None:
        self.floats |= other.floats
        self.unpromoted |= other.unpromoted
        self.promoted |= other.promoted
        self.too_large |= other.too_large

    def follows(self, promoted: frozenset[Path]) -> bool:
        """Whether the integers of these paths, and of no other, were promoted."""
        return self.promoted <= promoted and promoted.isdisjoint(self.unpromoted)


def paths_to_promote(seen: Numbers, published: Numbers) -> frozenset[Path]:
    """The paths that have floats, and only such integers as a double holds.

    A published path keeps its one column, or its two.
    """
    floats = seen.floats | published.floats
    integers = seen.unpromoted | seen.promoted | published.unpromoted
    published_apart = published.floats & published.unpromoted
    promotable = (floats & integers) - seen.too_large - published_apart
    return frozenset(promotable | published.promoted)


def tags_of(union: Node) -> tuple[int, int] | None:
    """The positions of the choices for integers and floats, if the union has them."""
    names = [choice.name for choice in union.children]
    if INT not in names:
        return None
    return names.index(INT), names.index(FLOAT)


def fit_a_double(integers: Array) -> Mask:
    """Which integers a double holds exactly, as it does all those nearer to zero."""
    return (integers >= -LARGEST_EXACT) & (integers <= LARGEST_EXACT)


def promote(values: Vector, tags: tuple[int, int], chosen: Mask) -> tuple[Vector, Mask]:
    """The union with the `chosen` integers as floats, and which of its floats those are."""
    int_tag, float_tag = tags
    moved = np.flatnonzero(values.data == int_tag)[chosen]
    promoted = _retagged(values, moved, int_tag, float_tag)
    return promoted, values.data[promoted.data == float_tag] == int_tag


def demote(values: Vector, tags: tuple[int, int], were_integers: Mask) -> Vector:
    """The inverse of `promote`."""
    int_tag, float_tag = tags
    moved = np.flatnonzero(values.data == float_tag)[were_integers]
    return _retagged(values, moved, float_tag, int_tag)


def _retagged(values: Vector, moved: Array, old_tag: int, new_tag: int) -> Vector:
    """The union with the numbers at the positions `moved` in another choice, and of its type."""
    old = values.children[old_tag].data
    new = values.children[new_tag].data
    had_old_tag = values.data == old_tag
    tags = values.data.copy()
    tags[moved] = new_tag
    stays = tags[had_old_tag] == old_tag

    numbers = np.zeros(values.length, new.dtype)
    numbers[values.data == new_tag] = new
    numbers[moved] = old[~stays]
    children = list(values.children)
    children[old_tag] = vec.fixed(old[stays])
    children[new_tag] = vec.fixed(numbers[tags == new_tag])
    return replace(values, data=tags, children=tuple(children))
