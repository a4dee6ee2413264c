"""Dividing a band's columns into units, each of which is one task for a worker."""

from __future__ import annotations

import math
from collections.abc import Mapping

from msgspec import Struct

from mapflat.pipeline.convert.bands import Band
from mapflat.pipeline.discover.stage import SourceSchema


class Unit(Struct, frozen=True):
    """Some top-level columns of a band."""

    band: Band
    columns: tuple[str, ...]
    # The band's first unit also makes the columns that come from folder names.
    first: bool = True


def plan_units(band: Band, source: SourceSchema, memory: int) -> list[Unit]:
    """The units of a band. A large one has several, so that workers can divide one row group."""
    names = [column.name for column in source.root.children]
    decoded_size = sum(group.sizes.decoded_size for group in band.source_groups)
    count = min(math.ceil(decoded_size / (2 * memory)), len(names))
    if count < 2 or any(group.is_tiny for group in band.source_groups):
        return [Unit(band, tuple(names))]
    sizes = {name: source.decoded_sizes.get(name, 0) for name in names}
    return [
        Unit(band, columns, first=number == 0)
        for number, columns in enumerate(divide_evenly(sizes, count))
    ]


def divide_evenly(sizes: Mapping[str, int], count: int) -> list[tuple[str, ...]]:
    """The names in at most `count` groups of about equal size, each in the order given."""
    totals = [0] * count
    group_of = {}
    for name in sorted(sizes, key=lambda name: -sizes[name]):
        smallest = totals.index(min(totals))
        group_of[name] = smallest
        totals[smallest] += sizes[name] + 1  # so that names of no size spread out too
    groups: list[list[str]] = [[] for _ in range(count)]
    for name in sizes:
        groups[group_of[name]].append(name)
    return [tuple(group) for group in groups if group]
