"""The items of lists and maps, told apart by path without one lookup for each key.

An item's path is that of its container, plus its key or index. Each such pair gets a number here.
Only the numbers that are asked for are spelled out as paths, since there may be millions.
"""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property

import numpy as np
import pyarrow as pa

from mapflat.flatten import literals
from mapflat.flatten.addresses import Addresses, Grid, Scatter
from mapflat.flatten.paths import Path, Step
from mapflat.parquet import arrays as arr
from mapflat.parquet import compute
from mapflat.parquet import vector as vec
from mapflat.parquet.arrays import Array, Mask
from mapflat.parquet.schema import Node
from mapflat.parquet.vector import Vector

# So many possible pairs get a number each, whether or not they occur, which needs no hashing.
_FEW_PAIRS = 1 << 16


class Items:
    """The items of `containers`, which lie at `addresses`. `counts` has those under each number.

    With `considered`, only those items are numbered.
    """

    def __init__(
        self, node: Node, containers: Vector, addresses: Addresses, considered: Mask | None
    ) -> None:
        self._node = node
        self._addresses = addresses
        self._considered = considered
        self._lengths = containers.lengths
        self.longest = int(self._lengths.max(initial=0))
        if considered is not None:
            containers = vec.keep_items(containers, node, considered)
            self._lengths = containers.lengths
        first_row = self._first_row_if_typical(containers)
        if first_row is not None:
            counts = self._number(first_row, are_of_one_row=True)
            if counts.max() == 1:  # a grid has no place for a key that repeats
                self._are_rows_alike = True
                self.counts: Array = counts * addresses.positions.height
                return
        self._are_rows_alike = False
        self.counts = self._number(containers, are_of_one_row=False)

    def _first_row_if_typical(self, containers: Vector) -> Vector | None:
        """The containers of the first row, if every row has their keys in their order."""
        cells = self._addresses.positions
        items = int(containers.data[-1])
        if not isinstance(cells, Grid) or not items or items % cells.height:
            return None
        if not arr.is_periodic(self._lengths, cells.width):
            return None
        offsets = containers.data[: cells.width + 1]
        if self._node.kind == "list":
            return Vector(cells.width, None, offsets)
        keys = containers.children[0]
        items_per_row = items // cells.height
        if not arr.is_periodic(keys.data, items_per_row):
            return None
        return Vector(cells.width, None, offsets, (keys.with_data(keys.data[:items_per_row]),))

    def _number(self, containers: Vector, *, are_of_one_row: bool) -> Array:
        """Give each item its number, and count the items under each.

        A pair is `the container's path number * self._step_count + the code of the step`.
        """
        if self._node.kind == "list":
            pairs = arr.ranks(containers.data)
            self._step_count = max(self.longest, 1)
        else:
            keys = containers.children[0]
            pairs, self._keys = literals.distinct_keys(keys, self._node.key.scalar)
            self._step_count = max(self._keys.length, 1)
        parent_count = len(self._addresses.paths)
        if parent_count > 1:
            if are_of_one_row:
                parents = np.arange(parent_count)
            else:
                parents = self._addresses.positions.path_numbers.astype(np.int64)
            pairs = np.repeat(parents * self._step_count, containers.lengths) + pairs
        possible_pairs = parent_count * self._step_count
        if possible_pairs <= max(len(pairs), _FEW_PAIRS):
            self._pair_of_number = np.arange(possible_pairs)
            self._numbers = pairs
        else:
            encoded = compute.call("dictionary_encode", arr.arrow(pairs.astype(np.int64)))
            self._pair_of_number = arr.numbers(encoded.dictionary, np.int64)
            self._numbers = arr.numbers(encoded.indices, np.int32)
        return np.bincount(self._numbers, minlength=len(self._pair_of_number))

    def _key_texts(self, codes: Array) -> pa.Array:
        keys = self._keys.with_data(self._keys.data.take(codes))
        return literals.to_text(keys, self._node.key.scalar)

    def paths(self, numbers: Array) -> list[Path]:
        parents, codes = np.divmod(self._pair_of_number.take(numbers), self._step_count)
        steps: list[Step]
        if self._node.kind == "list":
            steps = codes.tolist()
        else:
            steps = literals.as_utf8(self._key_texts(codes)).to_pylist()
        parent_paths = self._addresses.paths
        pairs = zip(parents.tolist(), steps, strict=True)
        return [(*parent_paths[parent], step) for parent, step in pairs]

    @cached_property
    def used(self) -> Array:
        """The numbers that some item has, in the first row's order where all rows share it."""
        return self._numbers if self._are_rows_alike else np.flatnonzero(self.counts)

    def numbers_of(self, paths: Collection[Path]) -> Array:
        """The numbers of those of `paths` that some item has."""
        if not paths or not len(self.used):
            return self.used[:0]
        codes = self._pair_of_number.take(self.used) % self._step_count
        if self._node.kind == "list":
            may_match = codes <= max(int(path[-1]) for path in paths)
        else:
            wanted = arr.string_array([str(path[-1]).encode() for path in paths])
            may_match = arr.numbers(compute.is_in(self._key_texts(codes), wanted), np.bool_)
        candidates = self.used[may_match]
        return candidates[np.array([path in paths for path in self.paths(candidates)], np.bool_)]

    def addresses_of(self, numbers: Array, paths: list[Path]) -> tuple[Addresses, Mask | None]:
        """The addresses of the items with these numbers, and which items they are unless all."""
        addresses, kept = self._addresses_among_considered(numbers, paths)
        if self._considered is None:
            return addresses, kept
        kept_of_all = self._considered.copy()
        if kept is not None:
            kept_of_all[self._considered] = kept
        return addresses, kept_of_all

    def _addresses_among_considered(
        self, numbers: Array, paths: list[Path]
    ) -> tuple[Addresses, Mask | None]:
        height = self._addresses.positions.height
        keeps_all = len(numbers) == len(self.used)
        if self._are_rows_alike and keeps_all:
            return Addresses(paths, Grid(height, len(paths))), None
        item_numbers = np.tile(self._numbers, height) if self._are_rows_alike else self._numbers
        path_number_of = np.full(len(self._pair_of_number), -1, np.int32)
        path_number_of[numbers] = np.arange(len(numbers))
        path_numbers = arr.gather(path_number_of, item_numbers)
        rows = np.repeat(self._addresses.positions.rows, self._lengths)
        kept = None
        if not keeps_all:
            kept = path_numbers >= 0
            rows = rows[kept]
            path_numbers = path_numbers[kept]
        scatter = Scatter(height, len(paths), rows, path_numbers, self.counts[numbers])
        return Addresses(paths, scatter), kept
