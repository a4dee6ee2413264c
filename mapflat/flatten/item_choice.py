"""Counting the keys of a list or map in one unit, and choosing the items that get columns there.

The layout decides, if it names the list or map. Otherwise all items get columns, unless these very
rows have too many. Either way the survey notes the choice, so that a wrong guess is found out.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mapflat.flatten import layout as layouts
from mapflat.flatten.addresses import Addresses
from mapflat.flatten.items import Items
from mapflat.flatten.layout import Layout
from mapflat.flatten.paths import Path
from mapflat.flatten.rare_keys import find_common_keys
from mapflat.flatten.survey import KeyCounts, Survey
from mapflat.flatten.tables import Table
from mapflat.parquet.arrays import Mask
from mapflat.parquet.schema import Node, Place
from mapflat.parquet.vector import Vector
from mapflat.tuning import Tuning

# A key that stays below this share of the rows in every unit is far from frequent in the whole.
_WORTH_COUNTING = layouts.FREQUENT / 4


class Selection(NamedTuple):
    """The items of lists or maps that get columns."""

    addresses: Addresses
    has_column: Mask | None  # which of all the items they are; None for all


class ItemChooser:
    """Chooses for the lists and maps of one table, and adds their key counts to `survey`."""

    def __init__(self, table: Table, layout: Layout, survey: Survey, tuning: Tuning) -> None:
        self._table = table
        self._layout = layout
        self._survey = survey
        self._tuning = tuning

    def choose(
        self, node: Node, containers: Vector, addresses: Addresses, place: Place
    ) -> Selection | None:
        """The items that get columns, or None if the containers go to JSON whole."""
        table = self._table
        rows = addresses.positions.height
        overflow = self._layout.get(place)
        watched = overflow.watched if overflow else frozenset()
        limit = table.max_paths(place, node, table.max_columns)
        least_count = _WORTH_COUNTING * rows

        common_keys = None
        if node.kind == "map":
            keys = containers.children[0]
            common_keys = find_common_keys(
                keys, node.key.scalar, limit, least_count, watched, self._tuning
            )
        items = Items(node, containers, addresses, common_keys.entries if common_keys else None)
        key_counts = KeyCounts(limit, None, items.longest)
        all_paths: list[Path] = []
        if not common_keys and len(items.used) <= limit:
            all_paths = items.paths(items.used)
            key_counts.paths = set(all_paths)

        treatment = table.at(place)
        if treatment.min_density and all_paths:
            least_count = 0
        if treatment.min_density or node.kind == "map":
            floor = common_keys.floor if common_keys else 0
            _count_frequent(key_counts, items, all_paths, watched, least_count, floor)

        if not overflow and self._overflows(node, place, key_counts):
            overflow = layouts.overflow_of(key_counts, rows, limit, treatment)
        key_counts.choices = {overflow.promoted if overflow else None}
        self._survey.note(place, key_counts)

        if not overflow:
            return Selection(*items.addresses_of(items.used, all_paths))
        if not overflow.promoted:
            return None
        numbers = items.numbers_of(overflow.promoted)
        return Selection(*items.addresses_of(numbers, items.paths(numbers)))

    def _overflows(self, node: Node, place: Place, key_counts: KeyCounts) -> bool:
        earlier = self._survey.key_counts.get(place)
        if earlier is not None and earlier.paths is None:
            return True  # the unit's earlier rows had too many, so columns would be made in vain
        return layouts.overflows(self._table, place, node, key_counts, self._table.max_columns)


def _count_frequent(
    key_counts: KeyCounts,
    items: Items,
    all_paths: list[Path],
    watched: frozenset[Path],
    least_count: float,
    floor: int,
) -> None:
    """Note the counts of the watched paths and those with `least_count` items, and bound the rest.

    `floor` is that bound for the items that were not even numbered.
    """
    counts = items.counts.take(items.used)
    is_counted = counts >= least_count
    if all_paths and is_counted.all():
        key_counts.counts = dict(zip(all_paths, counts.tolist(), strict=True))
        return
    is_counted |= np.isin(items.used, items.numbers_of(watched))
    paths = items.paths(items.used[is_counted])
    key_counts.counts = dict.fromkeys(watched, 0)
    key_counts.counts.update(zip(paths, counts[is_counted].tolist(), strict=True))
    key_counts.floor = int(counts[~is_counted].max(initial=floor))
    if key_counts.floor:
        key_counts.floors_counted = dict.fromkeys(key_counts.counts, key_counts.floor)
