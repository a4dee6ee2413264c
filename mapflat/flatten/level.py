"""Where the elements of a vector belong in the flat table: each has a row and a path."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mapflat.flatten.paths import Path, Step
from mapflat.parquet import vector as vec
from mapflat.parquet.vector import Array, Mask, Vector
from mapflat.tuning import Tuning

# For some paths, end to end: their slots, the rows that have a chosen element (None for all),
# and those elements' data. A path without any is left out.
Columns = tuple[list[int], Mask | None, Array]

_VALUES_AT_ONCE = 1 << 19
_CELLS_AT_ONCE = 1 << 23
# A transpose goes through this many bytes at a time, which stay in the processor's cache.
_CACHED = 32 << 10


def _batches(
    used: Array, height: int, values: int, tuning: Tuning
) -> Iterator[tuple[slice, list[int]]]:
    """The slots one by one; or several at once, where their columns have few of the `values`."""
    slots = used.tolist()
    values_per_column = max(values // max(len(slots), 1), 1)
    step = 1
    if values_per_column < tuning.short_column_rows:
        step = max(min(_VALUES_AT_ONCE // values_per_column, _CELLS_AT_ONCE // height), 1)
    for start in range(0, len(slots), step):
        yield slice(start, start + step), slots[start : start + step]


def count_bits(rows: Array) -> list[int]:
    return np.bitwise_count(rows).sum(axis=1, dtype=np.int64).tolist()


@dataclass(frozen=True)
class Grid:
    """The fast case: each row has one element for each path, in the same order."""

    height: int
    width: int

    @cached_property
    def rows(self) -> Array:
        return np.repeat(np.arange(self.height, dtype=np.int32), self.width)

    @cached_property
    def slots(self) -> Array:
        return np.tile(np.arange(self.width, dtype=np.int32), self.height)

    def _transposed(self, data: Array) -> Array:
        grid = data.reshape(self.height, self.width)
        step = max(_CACHED // (data.itemsize * self.width), 64)
        if self.width == 1 or step >= self.height:
            return np.ascontiguousarray(grid.T)
        out = np.empty((self.width, self.height), data.dtype)
        for start in range(0, self.height, step):
            out[:, start : start + step] = grid[start : start + step].T
        return out

    def counts(self, chosen: Mask | None) -> list[int]:
        if chosen is None:
            return [self.height] * self.width
        return count_bits(self.bits(chosen))

    def bits(self, chosen: Mask) -> Array:
        """For each path, a bit for each row."""
        return np.packbits(self._transposed(chosen), axis=1, bitorder="little")

    def columns(self, data: Array, chosen: Mask | None, tuning: Tuning) -> Iterator[Columns]:
        values, used = self._transposed(data), np.arange(self.width)
        if chosen is None:
            yield from (
                (s, None, values[own].ravel())
                for own, s in _batches(used, self.height, len(data), tuning)
            )
            return
        masks = self._transposed(chosen)
        if len(used := used[masks.any(axis=1)]) < self.width:
            masks, values = masks[used], values[used]
        for own, slots in _batches(used, self.height, values.size, tuning):
            yield slots, (present := masks[own].ravel()), values[own].ravel()[present]


@dataclass(frozen=True)
class Scatter:
    """The general case: elements in row order, each with the number of its path, its slot."""

    height: int
    width: int
    rows: Array
    slots: Array
    sizes: Array  # the number of elements in each slot

    @cached_property
    def _sorted(self) -> tuple[Array, Array, Array]:
        """The elements' order by slot, their rows in that order, and where each slot starts."""
        order = vec.stable_order(self.slots, self.width)
        return order, self.rows.take(order), vec.offsets_of(self.sizes)

    def counts(self, chosen: Mask | None) -> list[int]:
        if chosen is None:
            return self.sizes.tolist()
        return np.bincount(self.slots[chosen], minlength=self.width).tolist()

    def repeated(self) -> Array:
        """The elements whose cell a later element has too."""
        order, rows, _ = self._sorted
        same_row = np.flatnonzero(rows[1:] == rows[:-1])
        earlier, later = order[same_row], order[same_row + 1]
        return earlier[self.slots[earlier] == self.slots[later]]

    def columns(self, data: Array, chosen: Mask | None, tuning: Tuning) -> Iterator[Columns]:
        order, rows, starts = self._sorted
        if chosen is not None:
            kept = chosen.take(order)
            order, rows, starts = order[kept], rows[kept], vec.offsets_of(kept).take(starts)
        data = data.take(order)
        sizes, edges = starts[1:] - starts[:-1], starts.tolist()
        for _, slots in _batches(np.flatnonzero(sizes), self.height, len(data), tuning):
            start, end = edges[slots[0]], edges[slots[-1] + 1]
            cells = rows[start:end].astype(np.intp)
            if len(slots) > 1:
                cells += np.repeat(np.arange(len(slots)) * self.height, sizes[slots])
            present = np.zeros(len(slots) * self.height, np.bool_)
            present[cells] = True
            yield slots, present, data[start:end]


@dataclass(frozen=True)
class Level:
    paths: list[Path]
    cells: Grid | Scatter
    # Below a null struct, the elements are only placeholders.
    live: Mask | None = None

    def field(self, step: Step, live: Mask | None) -> Level:
        return replace(self, paths=[(*path, step) for path in self.paths], live=live)

    def as_grid(self, leaf: Vector) -> tuple[Level, Vector] | None:
        """A leaf's elements on a grid, where they fill most of one and none shares a cell.

        That spares sorting them by path.
        """
        cells = self.cells
        size = cells.height * cells.width
        if isinstance(cells, Grid) or not 0 < size <= 2 * leaf.length:
            return None
        places = np.multiply(cells.rows, cells.width, dtype=np.intp)
        places += cells.slots
        live = np.zeros(size, np.bool_)
        live[places] = True
        if np.count_nonzero(live) < leaf.length:
            return None
        data, valid = np.zeros(size, leaf.data.dtype), live
        data[places] = leaf.data
        if leaf.valid is not None:
            valid = live.copy()
            valid[places[~leaf.valid]] = False
        return Level(self.paths, Grid(cells.height, cells.width), live), leaf.with_data(data, valid)

    def only(self, kept: Mask) -> Level:
        """Some of the elements, under the paths that they use."""
        if isinstance(cells := self.cells, Grid) and vec.is_periodic(kept, cells.width):
            paths = list(itertools.compress(self.paths, kept[: cells.width].tolist()))
            return Level(paths, Grid(cells.height, len(paths)))
        slots = self.cells.slots[kept]
        sizes = np.bincount(slots, minlength=len(self.paths))
        paths = [self.paths[slot] for slot in np.flatnonzero(sizes).tolist()]
        slots = vec.gather(np.cumsum(sizes > 0, dtype=np.int32) - 1, slots)
        rows = self.cells.rows[kept]
        return Level(paths, Scatter(self.cells.height, len(paths), rows, slots, sizes[sizes > 0]))
