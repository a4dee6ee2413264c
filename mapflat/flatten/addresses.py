"""Where each element of a vector belongs in the flat table: in which row, and under which path.

Paths are numbered from 0. Where all rows have the same paths the elements form a `Grid`, and making
columns of them is a transpose. Otherwise they are a `Scatter`, and are sorted by path number.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from mapflat.flatten.paths import Path, Step
from mapflat.parquet import arrays as arr
from mapflat.parquet.arrays import Array, Mask
from mapflat.parquet.vector import Vector
from mapflat.tuning import Tuning

_VALUES_AT_ONCE = 1 << 19
_CELLS_AT_ONCE = 1 << 23
# A transpose goes through this many bytes at a time, which stay in the processor's cache.
_TRANSPOSED_AT_ONCE = 32 << 10


class ColumnBatch(NamedTuple):
    """Flat columns that lie end to end. A path without any chosen element has no column."""

    path_numbers: list[int]
    present: Mask | None  # the cells that have a chosen element; None for all
    data: Array  # of those elements


def _batches(columns: int, rows: int, values: int, tuning: Tuning) -> Iterator[slice]:
    """The columns one by one; or several at once, where each has few of the `values`."""
    values_per_column = max(values // max(columns, 1), 1)
    step = 1
    if values_per_column < tuning.short_column_rows:
        step = max(min(_VALUES_AT_ONCE // values_per_column, _CELLS_AT_ONCE // rows), 1)
    return (slice(start, start + step) for start in range(0, columns, step))


def count_bits(bitmaps: Array) -> list[int]:
    return np.bitwise_count(bitmaps).sum(axis=1, dtype=np.int64).tolist()


class Grid(Struct, frozen=True, eq=False, dict=True):
    """The fast case: each of `height` rows has one element for each of `width` paths, in order."""

    height: int
    width: int

    @cached_property
    def rows(self) -> Array:
        return np.repeat(np.arange(self.height, dtype=np.int32), self.width)

    @cached_property
    def path_numbers(self) -> Array:
        return np.tile(np.arange(self.width, dtype=np.int32), self.height)

    def _transposed(self, data: Array) -> Array:
        grid = data.reshape(self.height, self.width)
        step = max(_TRANSPOSED_AT_ONCE // (data.itemsize * self.width), 64)
        if self.width == 1 or step >= self.height:
            return np.ascontiguousarray(grid.T)
        transposed = np.empty((self.width, self.height), data.dtype)
        for start in range(0, self.height, step):
            transposed[:, start : start + step] = grid[start : start + step].T
        return transposed

    def counts(self, chosen: Mask | None) -> list[int]:
        """For each path, the number of its elements that are chosen. None chooses all."""
        if chosen is None:
            return [self.height] * self.width
        return count_bits(self.bitmaps(chosen))

    def bitmaps(self, chosen: Mask) -> Array:
        """For each path, a bit for each row."""
        return np.packbits(self._transposed(chosen), axis=1, bitorder="little")

    def columns(self, data: Array, chosen: Mask | None, tuning: Tuning) -> Iterator[ColumnBatch]:
        by_path = self._transposed(data)
        path_numbers = list(range(self.width))
        if chosen is None:
            for batch in _batches(self.width, self.height, len(data), tuning):
                yield ColumnBatch(path_numbers[batch], None, by_path[batch].ravel())
            return
        masks = self._transposed(chosen)
        has_any = masks.any(axis=1)
        if not has_any.all():
            path_numbers = np.flatnonzero(has_any).tolist()
            masks = masks[has_any]
            by_path = by_path[has_any]
        for batch in _batches(len(path_numbers), self.height, by_path.size, tuning):
            present = masks[batch].ravel()
            yield ColumnBatch(path_numbers[batch], present, by_path[batch].ravel()[present])


class Scatter(Struct, frozen=True, eq=False, dict=True):
    """The general case: elements in row order, each with its row and the number of its path."""

    height: int
    width: int
    rows: Array
    path_numbers: Array
    sizes: Array  # the number of elements under each path

    @cached_property
    def _by_path(self) -> tuple[Array, Array]:
        """The order that sorts the elements by path number, and their rows in that order."""
        order = arr.stable_order(self.path_numbers, self.width)
        return order, self.rows.take(order)

    def counts(self, chosen: Mask | None) -> list[int]:
        if chosen is None:
            return self.sizes.tolist()
        return np.bincount(self.path_numbers[chosen], minlength=self.width).tolist()

    def repeated(self) -> Array:
        """The elements whose row and path a later element has too."""
        order, rows = self._by_path
        same_row = np.flatnonzero(rows[1:] == rows[:-1])
        earlier = order[same_row]
        later = order[same_row + 1]
        return earlier[self.path_numbers[earlier] == self.path_numbers[later]]

    def columns(self, data: Array, chosen: Mask | None, tuning: Tuning) -> Iterator[ColumnBatch]:
        order, rows = self._by_path
        starts = arr.offsets_of(self.sizes)
        if chosen is not None:
            kept = chosen.take(order)
            order = order[kept]
            rows = rows[kept]
            starts = arr.offsets_of(kept).take(starts)
        data = data.take(order)
        sizes = starts[1:] - starts[:-1]
        used = np.flatnonzero(sizes).tolist()
        for batch in _batches(len(used), self.height, len(data), tuning):
            path_numbers = used[batch]
            elements = slice(starts[path_numbers[0]], starts[path_numbers[-1] + 1])
            cells = rows[elements].astype(np.intp)
            if len(path_numbers) > 1:
                column_starts = np.arange(len(path_numbers)) * self.height
                cells += np.repeat(column_starts, sizes[path_numbers])
            present = np.zeros(len(path_numbers) * self.height, np.bool_)
            present[cells] = True
            yield ColumnBatch(path_numbers, present, data[elements])


class Addresses(Struct, frozen=True, eq=False):
    """The paths of a vector's elements, and each element's position: its row and path number."""

    paths: list[Path]
    positions: Grid | Scatter
    # The elements that exist, if not all do. Those below a null struct are only placeholders.
    existing: Mask | None = None

    def of_field(self, step: Step, existing: Mask | None) -> Addresses:
        """The addresses of one field of these elements."""
        return Addresses([(*path, step) for path in self.paths], self.positions, existing)

    def paths_with(self, chosen: Mask) -> set[Path]:
        """The paths that have any of the chosen elements."""
        return set(itertools.compress(self.paths, self.positions.counts(chosen)))

    def on_grid(self, leaf: Vector) -> tuple[Addresses, Vector] | None:
        """A scattered leaf on a grid, if it fills half of one and no two elements share a cell.

        That spares sorting them by path.
        """
        cells = self.positions
        size = cells.height * cells.width
        if isinstance(cells, Grid) or not 0 < size <= 2 * leaf.length:
            return None
        positions = np.multiply(cells.rows, cells.width, dtype=np.intp)
        positions += cells.path_numbers
        existing = np.zeros(size, np.bool_)
        existing[positions] = True
        if np.count_nonzero(existing) < leaf.length:
            return None
        data = np.zeros(size, leaf.data.dtype)
        data[positions] = leaf.data
        valid = existing
        if leaf.valid is not None:
            valid = existing.copy()
            valid[positions[~leaf.valid]] = False
        grid = Grid(cells.height, cells.width)
        return Addresses(self.paths, grid, existing), leaf.with_data(data, valid)

    def only(self, kept: Mask) -> Addresses:
        """Of some of the elements, with only the paths that they use."""
        cells = self.positions
        if isinstance(cells, Grid) and arr.is_periodic(kept, cells.width):
            paths = list(itertools.compress(self.paths, kept[: cells.width].tolist()))
            return Addresses(paths, Grid(cells.height, len(paths)))
        old_numbers = cells.path_numbers[kept]
        sizes = np.bincount(old_numbers, minlength=len(self.paths))
        is_used = sizes > 0
        paths = list(itertools.compress(self.paths, is_used.tolist()))
        new_numbers = arr.gather(np.cumsum(is_used, dtype=np.int32) - 1, old_numbers)
        scatter = Scatter(cells.height, len(paths), cells.rows[kept], new_numbers, sizes[is_used])
        return Addresses(paths, scatter)
