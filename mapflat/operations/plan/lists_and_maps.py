"""The lists and maps of a surveyed table, each with the columns that it makes."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from msgspec import Struct

from mapflat.flatten.columns import Branch, FlatTable
from mapflat.flatten.survey import Survey
from mapflat.flatten.tables import Table
from mapflat.operations.surveying import Surveyed
from mapflat.parquet.schema import Node, Place, dotted


class Collection(Struct, frozen=True, dict=True):
    """A list or map of the schema. A step is one of its indexes or keys."""

    place: Place  # in its table
    source_place: Place
    # It occurs once for each key or index of the lists and maps around it.
    branches: list[Branch]
    survey: Survey
    can_grow: bool  # false once it has gone to JSON, for all or some of its steps

    @property
    def node(self) -> Node:
        return self.branches[0].node

    @property
    def name(self) -> str:
        return dotted(self.source_place)

    @cached_property
    def items(self) -> list[Branch]:
        """Its keys or indexes that have columns."""
        return [item for branch in self.branches for item in branch.children]

    @cached_property
    def steps(self) -> int:
        return len({item.path[-1] for item in self.items})

    @cached_property
    def columns(self) -> int:
        return sum(map(columns_at, self.branches))

    @property
    def columns_for_each_step(self) -> int:
        return max(round(sum(map(columns_at, self.items)) / max(self.steps, 1)), 1)

    def rows_with(self, branch: Branch) -> int:
        counts = self.survey.path_counts.get(branch.path)
        return counts.seen if counts else 0

    @cached_property
    def is_regular(self) -> bool:
        """Whether it has the same steps wherever it has any."""
        for branch in self.branches:
            if len(set(map(self.rows_with, branch.children))) > 1:
                return False
        return bool(self.items)

    @property
    def density(self) -> float:
        """The fraction of the cells in its steps' columns whose row has the step."""
        cells = sum(map(columns_at, self.items)) * self.survey.rows
        filled = sum(columns_at(item) * self.rows_with(item) for item in self.items)
        return filled / cells if cells else 0


def columns_at(branch: Branch) -> int:
    """The number of columns at and below a branch."""
    return len(branch.columns) + sum(map(columns_at, branch.children))


def branches_of(flat: FlatTable) -> list[tuple[Place, Branch]]:
    """Every branch with its place in the table's schema, outer ones first."""
    branches: list[tuple[Place, Branch]] = [((), flat.branch())]
    for place, branch in branches:
        branches += (((*place, child.node.name), child) for child in branch.children)
    return branches


def collections_of(surveyed: Surveyed, table: Table, flat: FlatTable) -> Iterator[Collection]:
    """The table's lists and maps that the rules would take apart, outer ones first."""
    by_place: dict[Place, list[Branch]] = {}
    for place, branch in branches_of(flat):
        treatment = table.at(place)
        # What a keyed list keeps beside its keys may have no columns.
        is_taken_apart = treatment.mode == "flatten" and treatment.limit > 0
        if branch.node.kind in ("list", "map") and is_taken_apart:
            by_place.setdefault(place, []).append(branch)
    for place, branches in by_place.items():
        yield Collection(
            place=place,
            source_place=flat.source_place(branches[0].path),
            branches=branches,
            survey=surveyed.surveys[table.name],
            can_grow=place not in surveyed.layouts[table.name],
        )
