"""Which lists and maps do not suit columns, decided from a survey alone."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from fractions import Fraction

from msgspec import Struct, field
from msgspec.structs import replace

from mapflat.flatten.json_numbers import Numbers, paths_to_promote
from mapflat.flatten.key_text import MOST_IN_A_MAP, ends_in_long_key, text_length
from mapflat.flatten.paths import Path
from mapflat.flatten.survey import KeyCounts, Survey
from mapflat.flatten.tables import Table, Treatment
from mapflat.parquet.schema import Node, Place

# A key of a map with too many keys still gets a column if this share of the rows has it.
FREQUENT = 0.01


class Spill(Struct, frozen=True):
    """A list or map that goes to JSON, but for its promoted keys or indexes.

    For a value of parsed JSON, `promoted` has the paths whose integers go with the floats.
    """

    promoted: frozenset[Path] = frozenset()
    # Keys to count exactly, since the counts so far do not settle whether they are frequent.
    watched: frozenset[Path] = frozenset()


Layout = dict[Place, Spill]


class Published(Struct, frozen=True):
    """The keys or indexes of a list or map that have published columns, which must stay."""

    paths: frozenset[Path] = frozenset()
    # Once old rows have entries in JSON, no further key can get a column: it would lack them.
    is_closed: bool = False
    # For a value of parsed JSON, in place of those: the numbers that have columns.
    numbers: Numbers = field(default_factory=Numbers)


PublishedPlaces = dict[Place, Published]
_UNPUBLISHED = Published()


def overflows(table: Table, place: Place, node: Node, keys_seen: KeyCounts, columns: int) -> bool:
    if keys_seen.paths is None or len(keys_seen.paths) > table.room_for(place, node, columns):
        return True
    if node.kind == "list":
        return keys_seen.longest > table.at(place).limit
    return text_length(keys_seen.paths) > MOST_IN_A_MAP


def spill_of(
    keys_seen: KeyCounts, rows: int, room: int, treatment: Treatment, but: Collection[Path] = ()
) -> Spill:
    """Promote the frequent keys of a list or map that overflows."""
    enough = max(2, _least_count(max(FREQUENT, treatment.min_density), rows))
    return _promoting(keys_seen, enough, room, treatment, but)


def _least_count(density: float, rows: int) -> int:
    # As a decimal fraction, since 0.07 * 100 is more than 7 in floats.
    return math.ceil(Fraction(str(density)) * rows)


def _promoting(
    keys_seen: KeyCounts, enough: int, room: int, treatment: Treatment, but: Collection[Path]
) -> Spill:
    """Promote the paths that have `enough` items, the most frequent first while there is room."""

    def may_have_column(path: Path) -> bool:
        is_past_longest_list = isinstance(path[-1], int) and path[-1] >= treatment.limit
        return path not in but and not is_past_longest_list and not ends_in_long_key(path)

    possible = [path for path in keys_seen.counts if keys_seen.most(path) >= enough]
    possible = list(filter(may_have_column, possible))
    certain = [path for path in possible if keys_seen.counts[path] >= enough]
    certain.sort(key=lambda path: (-keys_seen.counts[path], path))
    return Spill(frozenset(certain[:room]), frozenset(possible))


def decide(
    table: Table, survey: Survey, columns: int, published: PublishedPlaces | None = None
) -> Layout:
    """The layout under which no list or map alone grows to more than `columns` columns."""
    layout: Layout = {}
    for place, node in table.root.walk():
        old = published.get(place, _UNPUBLISHED) if published else _UNPUBLISHED
        if old.is_closed:
            layout[place] = Spill(old.paths)
        elif node.kind == "union" and table.at(place).merges_numbers:
            if promoted := paths_to_promote(survey.numbers.get(place, Numbers()), old.numbers):
                layout[place] = Spill(promoted)
        elif keys_seen := survey.key_counts.get(place):
            treatment = table.at(place)
            room = max(table.room_for(place, node, columns) - len(old.paths), 0)
            if _outgrows(table, place, node, keys_seen, columns, old.paths):
                spill = spill_of(keys_seen, survey.rows, room, treatment, but=old.paths)
            elif _has_sparse_path(keys_seen, survey.rows, treatment, but=old.paths):
                enough = _least_count(treatment.min_density, survey.rows)
                spill = _promoting(keys_seen, enough, room, treatment, but=old.paths)
            else:
                continue
            layout[place] = Spill(old.paths | spill.promoted, spill.watched)
    return layout


def _has_sparse_path(
    keys_seen: KeyCounts, rows: int, treatment: Treatment, but: frozenset[Path]
) -> bool:
    """Under a least density, the kernel has counted every path that the survey lists."""
    if not treatment.min_density or not keys_seen.paths:
        return False
    enough = _least_count(treatment.min_density, rows)
    return any(keys_seen.counts[path] < enough for path in keys_seen.paths - but)


def _outgrows(
    table: Table, place: Place, node: Node, keys_seen: KeyCounts, columns: int, old: frozenset[Path]
) -> bool:
    if old and keys_seen.paths is not None:
        if keys_seen.paths <= old:
            return False
        keys_seen = replace(keys_seen, paths=keys_seen.paths | old)
    return overflows(table, place, node, keys_seen, columns)


def follows(survey: Survey, layout: Layout) -> bool:
    """Whether the surveyed rows were flattened as `layout` says, and counted as it needs."""
    for place, keys_seen in survey.key_counts.items():
        spill = layout.get(place)
        if keys_seen.choices != {spill.promoted if spill else None}:
            return False
        if spill and not _counted_exactly(keys_seen, spill.watched):
            return False
    no_promotion = Spill()
    return all(
        numbers.follows(layout.get(place, no_promotion).promoted)
        for place, numbers in survey.numbers.items()
    )


def _counted_exactly(keys_seen: KeyCounts, paths: Iterable[Path]) -> bool:
    return all(keys_seen.floors_counted.get(path, 0) == keys_seen.floor for path in paths)
