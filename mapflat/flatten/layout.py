"""The layout: which keys and items get columns and which stay JSON, decided from a survey alone."""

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

# A key of a map with too many keys still gets a column if this fraction of the rows has it.
FREQUENT = 0.01


class Overflow(Struct, frozen=True):
    """A list or map that goes to JSON, but for its promoted keys or indexes.

    For a value of parsed JSON, `promoted` has the paths whose integers go with the floats.
    """

    promoted: frozenset[Path] = frozenset()
    # Keys to count exactly, since the counts so far do not settle whether they are frequent.
    watched: frozenset[Path] = frozenset()


# A list or map that is not listed gets columns for all its keys or indexes.
Layout = dict[Place, Overflow]


class PublishedPaths(Struct, frozen=True):
    """The keys or indexes of a list or map that have published columns, which must stay."""

    paths: frozenset[Path] = frozenset()
    # Once old rows have entries in JSON, no further key can get a column: it would lack them.
    is_closed: bool = False
    # For a value of parsed JSON, in place of those: the numbers that have columns.
    numbers: Numbers = field(default_factory=Numbers)


PublishedPlaces = dict[Place, PublishedPaths]
_UNPUBLISHED = PublishedPaths()


def overflows(table: Table, place: Place, node: Node, keys_seen: KeyCounts, columns: int) -> bool:
    """Whether a list or map has too many or too long paths to give each of them columns."""
    if keys_seen.paths is None or len(keys_seen.paths) > table.max_paths(place, node, columns):
        return True
    if node.kind == "list":
        return keys_seen.longest > table.at(place).limit
    return keys_seen.text_of_paths() > MOST_IN_A_MAP


def overflow_of(
    keys_seen: KeyCounts,
    rows: int,
    max_paths: int,
    treatment: Treatment,
    excluded: Collection[Path] = (),
) -> Overflow:
    """Promote the frequent keys of a list or map that overflows."""
    min_count = max(2, _min_count(max(FREQUENT, treatment.min_density), rows))
    return _promote(keys_seen, min_count, max_paths, treatment, excluded)


def _min_count(density: float, rows: int) -> int:
    # As a decimal fraction, since 0.07 * 100 is more than 7 in floats.
    return math.ceil(Fraction(str(density)) * rows)


def _promote(
    keys_seen: KeyCounts,
    min_count: int,
    max_paths: int,
    treatment: Treatment,
    excluded: Collection[Path],
) -> Overflow:
    """Promote up to `max_paths` of the paths that have `min_count` items, most frequent first."""

    def may_have_column(path: Path) -> bool:
        is_past_longest_list = isinstance(path[-1], int) and path[-1] >= treatment.limit
        return path not in excluded and not is_past_longest_list and not ends_in_long_key(path)

    counts = keys_seen.counts
    possible = [
        path for path in counts if keys_seen.most(path) >= min_count and may_have_column(path)
    ]
    certain = [path for path in possible if counts[path] >= min_count]
    certain.sort(key=lambda path: (-counts[path], path))
    return Overflow(promoted=frozenset(certain[:max_paths]), watched=frozenset(possible))


def decide(
    table: Table, survey: Survey, columns: int, published: PublishedPlaces | None = None
) -> Layout:
    """The layout under which no list or map alone grows to more than `columns` columns."""
    published = published or {}
    layout: Layout = {}
    for place, node in table.root.walk():
        if node.kind == "leaf":
            continue
        old = published.get(place, _UNPUBLISHED)
        if old.is_closed:
            layout[place] = Overflow(old.paths)
        elif node.kind == "union" and table.at(place).merges_numbers:
            if promoted := paths_to_promote(survey.numbers.get(place, Numbers()), old.numbers):
                layout[place] = Overflow(promoted)
        elif place in survey.key_counts:
            overflow = _beyond_published(table, survey, place, node, columns, old.paths)
            if overflow:
                layout[place] = Overflow(old.paths | overflow.promoted, overflow.watched)
    return layout


def _beyond_published(
    table: Table, survey: Survey, place: Place, node: Node, columns: int, old: frozenset[Path]
) -> Overflow | None:
    """Which paths of a list or map get columns beside the `old` ones, or None if all do."""
    keys_seen = survey.key_counts[place]
    treatment = table.at(place)
    max_paths = max(table.max_paths(place, node, columns) - len(old), 0)
    if _outgrows(table, place, node, keys_seen, columns, old):
        return overflow_of(keys_seen, survey.rows, max_paths, treatment, excluded=old)
    if _has_sparse_path(keys_seen, survey.rows, treatment, excluded=old):
        min_count = _min_count(treatment.min_density, survey.rows)
        return _promote(keys_seen, min_count, max_paths, treatment, excluded=old)
    return None


def _has_sparse_path(
    keys_seen: KeyCounts, rows: int, treatment: Treatment, excluded: frozenset[Path]
) -> bool:
    """Whether a path is in fewer rows than `min_density` asks."""
    if not treatment.min_density or not keys_seen.paths:
        return False
    min_count = _min_count(treatment.min_density, rows)
    # Under that setting, the kernel has counted every path that the survey lists.
    return any(keys_seen.counts[path] < min_count for path in keys_seen.paths - excluded)


def _outgrows(
    table: Table, place: Place, node: Node, keys_seen: KeyCounts, columns: int, old: frozenset[Path]
) -> bool:
    """Whether new paths make a list or map overflow, together with the `old` published ones."""
    if old and keys_seen.paths is not None:
        if keys_seen.paths <= old:
            return False
        paths = keys_seen.paths | old
        keys_seen = replace(keys_seen, paths=paths, text=text_length(paths))
    return overflows(table, place, node, keys_seen, columns)


def follows(survey: Survey, layout: Layout) -> bool:
    """Whether the surveyed rows were flattened as `layout` says, and counted as it needs."""
    for place, keys_seen in survey.key_counts.items():
        overflow = layout.get(place)
        choice = overflow.promoted if overflow else None
        if keys_seen.choices != {choice}:
            return False
        if overflow and not _counted_exactly(keys_seen, overflow.watched):
            return False
    no_promotion = Overflow()
    return all(
        numbers.follows(layout.get(place, no_promotion).promoted)
        for place, numbers in survey.numbers.items()
    )


def _counted_exactly(keys_seen: KeyCounts, paths: Iterable[Path]) -> bool:
    return all(keys_seen.floors_counted.get(path, 0) == keys_seen.floor for path in paths)
