"""The paths at one node of the schema, such as all the keys of a map, and the values on them."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct

from mapflat.flatten.columns import Branch, FlatColumn
from mapflat.flatten.survey import Role
from mapflat.parquet.schema import Node, Place
from mapflat.verification import plain
from mapflat.verification.arrays import Mask, Numbers, indexes_of, integers, numbers_of, only
from mapflat.verification.verdict import MismatchError

# The path number of a value for which the column map has no path.
NO_PATH = -1


class PathGroup:
    """The column map's branches at one node of the schema. A path number is a position in them."""

    def __init__(
        self, node: Node, place: Place, branches: list[Branch], parents: list[int]
    ) -> None:
        self.node = node
        self.place = place
        self.branches = branches
        self.parents = np.array(parents, np.int64)  # the path number of each branch's parent

    @cached_property
    def below(self) -> dict[str, PathGroup]:
        """The groups of the fields, the choices or the items, by the name of their node."""
        has_fields = self.node.kind in ("struct", "union")
        nodes = self.node.children if has_fields else (self.node.item,)
        branches: dict[str, list[Branch]] = {node.name: [] for node in nodes}
        parents: dict[str, list[int]] = {node.name: [] for node in nodes}
        for number, branch in enumerate(self.branches):
            for child in branch.children:
                branches[child.node.name].append(child)
                parents[child.node.name].append(number)
        return {
            node.name: PathGroup(
                node, (*self.place, node.name), branches[node.name], parents[node.name]
            )
            for node in nodes
        }

    @cached_property
    def blanks(self) -> Numbers:
        """What each path is in a row where none of its columns has a value."""
        return np.array([branch.blank for branch in self.branches])

    @cached_property
    def _roles(self) -> set[Role]:
        return {role for branch in self.branches for role in branch.columns}

    def has_column(self, role: Role) -> bool:
        """Whether any of the paths has a column of this role."""
        return role in self._roles

    def columns(self, role: Role) -> list[FlatColumn | None]:
        return [branch.columns.get(role) for branch in self.branches]

    def paths_with(self, role: Role) -> Mask:
        return np.array([role in branch.columns for branch in self.branches], np.bool_)

    def field_paths(self, name: str, parents: Numbers) -> Numbers:
        """The path number of the field or choice `name` below each of these paths."""
        field = self.below[name]
        by_parent = np.full(len(self.branches), NO_PATH)
        by_parent[field.parents] = np.arange(len(field.branches))
        return by_parent.take(parents)

    def item_paths(self, parents: Numbers, lengths: Numbers, items: pa.Array) -> Numbers:
        """The path number of each item of some lists or maps, which lie on the paths `parents`."""
        index = self._item_index
        if index.is_empty or not len(items):
            return np.full(len(items), NO_PATH)
        if self.node.kind == "list":
            steps = list(range(lengths.max()))
            step_numbers = indexes_of(lengths)
        else:
            steps, step_numbers = _distinct_keys(items.field(0), self.node.key, int(lengths[0]))
        codes = index.codes_of(steps)

        if len(self.branches) == 1:
            return index.find(0, codes).take(step_numbers)
        if len(self.branches) * len(codes) > len(items):
            return index.find(np.repeat(parents, lengths), codes.take(step_numbers))
        # There are fewer pairs of parent and step than items, so each pair is looked up once.
        by_pair = index.find(np.arange(len(self.branches))[:, None], codes).ravel()
        return by_pair.take(np.repeat(parents * len(codes), lengths) + step_numbers)

    @cached_property
    def _item_index(self) -> _ItemIndex:
        items = self.below[self.node.item.name]
        steps: list[Any] = [branch.path[-1] for branch in items.branches]
        if self.node.kind == "map":
            try:
                steps = [plain.from_literal(step, self.node.key.scalar) for step in steps]
            except (ValueError, ArithmeticError):
                message = f"the column map has a key that is no {self.node.key}"
                raise MismatchError(message) from None
        return _ItemIndex(items.parents, steps)


class _ItemIndex:
    """Finds an item's path number from that of its parent and its step: its key or list index."""

    def __init__(self, parents: Numbers, steps: list[Any]) -> None:
        self.is_empty = not steps
        self._codes = {step: code for code, step in enumerate(dict.fromkeys(steps))}
        pairs = self._pairs(parents, self.codes_of(steps))
        self._path_numbers = np.argsort(pairs)
        self._sorted_pairs = pairs[self._path_numbers]

    def codes_of(self, steps: list[Any]) -> Numbers:
        """A small number for each step. All steps that no path has get the same one."""
        unknown = len(self._codes)
        return np.array([self._codes.get(step, unknown) for step in steps], np.int64)

    def _pairs(self, parents: Numbers | int, codes: Numbers) -> Numbers:
        return parents * (len(self._codes) + 1) + codes

    def find(self, parents: Numbers | int, codes: Numbers) -> Numbers:
        wanted = self._pairs(parents, codes)
        nearest = np.searchsorted(self._sorted_pairs, wanted).clip(max=len(self._sorted_pairs) - 1)
        return np.where(self._sorted_pairs[nearest] == wanted, self._path_numbers[nearest], NO_PATH)


def _distinct_keys(keys: pa.Array, node: Node, first_length: int) -> tuple[list[Any], Numbers]:
    """The distinct keys of some maps, and which of them each entry has."""
    # Floats are told apart by their bits, which keeps -0.0 from 0.0.
    are_floats = pa.types.is_floating(keys.type)
    exact = integers(keys) if are_floats else keys
    # Maps often all have the keys of the first, and comparing is much faster than hashing.
    if first_length and exact[first_length:].equals(exact[:-first_length]):
        exact = exact[:first_length]
    coded = exact.dictionary_encode(null_encoding="encode")
    distinct = coded.dictionary.view(keys.type) if are_floats else coded.dictionary
    numbers = numbers_of(coded.indices)
    if len(numbers) < len(keys):
        numbers = np.tile(numbers.astype(np.int64), len(keys) // len(numbers) + 1)[: len(keys)]
    return plain.from_array(distinct, node), numbers


class PathValues(Struct, frozen=True):
    """Source values in row order, each with its row in the batch and the number of its path."""

    group: PathGroup
    values: pa.Array
    rows: Numbers
    paths: Numbers

    def __len__(self) -> int:
        return len(self.rows)

    def only(self, chosen: Mask) -> PathValues:
        if chosen.all():
            return self
        return PathValues(
            self.group, only(self.values, chosen), self.rows[chosen], self.paths[chosen]
        )

    def branch(self, index: int) -> Branch:
        return self.group.branches[int(self.paths[index])]

    def shown(self, index: int) -> str:
        return plain.shown(self.values, index, self.group.node)
