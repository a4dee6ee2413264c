"""Cutting a dataset into units of work that each fit a worker's memory.

A band is a run of rows that becomes one row group: many small source row groups joined. A source
row group too large for that is a band of its own, streamed in slices that each become a row
group. A unit is some of a band's columns. None of this depends on the number of workers.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from mapflat.execution.capacity import Capacity
from mapflat.ledger.manifest import OutputFile, RowNumbers
from mapflat.pipeline.discover.footers import Group, Part
from mapflat.pipeline.discover.stage import SourceSchema
from mapflat.tuning import Tuning

T = TypeVar("T")

CHUNKS_JOINED_AT_ONCE = 32_000
# What the arrays of a column take in memory, however few its values.
_BYTES_PER_VECTOR = 800


class Span(Struct, frozen=True, array_like=True):
    """One row group of a part, which is given without its list of row groups."""

    part: Part
    number: int
    group: Group
    # In a tiny row group the cost is per chunk, not per value, so its columns are read at once.
    tiny: bool

    @classmethod
    def of(cls, part: Part, number: int, group: Group, tuning: Tuning) -> Span:
        return cls(part, number, group, tiny=group.load < tuning.tiny_chunk_size * group.chunks)


class PublishedRows(Struct, frozen=True, kw_only=True):
    """All or some rows of a row group in the published files."""

    files: tuple[OutputFile, ...]  # of its file set
    group: int
    start: int  # the first of its rows that is meant
    numbers: dict[str, RowNumbers]  # of the whole row group, by table
    size: int
    # Whether its chunks are copied. If not, its rows are nested and flattened again.
    is_copied: bool


class Band(Struct, frozen=True):
    partition: str
    first_row: int
    spans: tuple[Span, ...]
    # The rows of each output row group. A sample stops short of the band's end.
    slices: tuple[int, ...]
    # In a bundle, which has one slice: its outputs, each with its number of rows.
    bundled: tuple[tuple[int, int], ...] = ()
    output: int = 0  # which of the run's outputs it goes to
    published: PublishedRows | None = None  # in the place of spans

    @property
    def is_copied(self) -> bool:
        return self.published is not None and self.published.is_copied

    @property
    def is_estimated(self) -> bool:
        """Whether it was cut by footers alone, so that its rows may prove too large."""
        return any(not span.group.slices for span in self.spans)

    @property
    def cuts(self) -> tuple[int, ...]:
        return tuple(rows for _, rows in self.bundled)

    @property
    def size(self) -> int:
        if self.published:
            return self.published.size
        return sum(span.group.size for span in self.spans)


class Unit(Struct, frozen=True):
    band: Band
    columns: tuple[str, ...]
    # The band's first unit also makes the columns that come from folder names.
    first: bool = True


def spans_of(parts: Sequence[Part], tuning: Tuning) -> Iterator[Span]:
    for part in parts:
        bare = replace(part, groups=())
        for number, group in enumerate(part.groups):
            if group.rows:
                yield Span.of(bare, number, group, tuning)


def share_of(span: Span, capacity: Capacity) -> float:
    """The fraction of a band that a span takes up."""
    group = span.group
    memory = capacity.unit_memory
    held: float = 2 * group.size
    if span.tiny:  # each batch of row groups that are joined leaves a vector for every column
        share_of_batch = min(group.chunks / CHUNKS_JOINED_AT_ONCE, 1)
        held = group.load / 5 + share_of_batch * group.chunks * _BYTES_PER_VECTOR
    by_rows = group.rows / capacity.tuning.most_rows_per_row_group
    return max(group.widest_load / memory, held / (0.75 * memory), by_rows)


def rows_per_slice(span: Span, capacity: Capacity) -> int:
    """How many of a row group's rows fit a band, if they are all of one size."""
    count = min(math.ceil(share_of(span, capacity)), span.group.rows)
    return math.ceil(span.group.rows / count)


def _slices_of(spans: list[Span], capacity: Capacity) -> tuple[int, ...]:
    rows = sum(span.group.rows for span in spans)
    if len(spans) > 1:
        return (rows,)
    step = rows_per_slice(spans[0], capacity)
    return spans[0].group.slices or tuple(min(step, rows - n) for n in range(0, rows, step))


def bands_of(
    parts: Sequence[Part], partition: str, first_row: int, capacity: Capacity, output: int
) -> list[Band]:
    """Bands for parts whose rows follow one another in one partition."""
    bands = []
    all_spans = list(spans_of(parts, capacity.tuning))
    for spans in even_runs(all_spans, [share_of(span, capacity) for span in all_spans]):
        slices = _slices_of(spans, capacity)
        bands.append(Band(partition, first_row, tuple(spans), slices, output=output))
        first_row += sum(slices)
    return bands


def plan_bands(source: SourceSchema, capacity: Capacity, *, fold: bool) -> list[Band]:
    """Bands for all parts in their order, for a caller who writes no file."""
    bands: list[Band] = []
    first_row = 0
    by_partition = itertools.groupby(source.parts, lambda part: "" if fold else part.partition)
    for output, (partition, group) in enumerate(by_partition):
        parts = list(group)
        bands += bands_of(parts, partition, first_row, capacity, output)
        first_row += sum(part.rows for part in parts)
    return bands


def even_runs(items: list[T], shares: list[float]) -> list[list[T]]:
    """Consecutive items in runs of about equal size, so that no row group is a small remainder."""
    count = math.ceil(total := sum(min(share, 1) for share in shares)) or 1
    # A few long tasks keep all workers busy only if their number divides evenly.
    target = total / (1 << (count - 1).bit_length() if count < 16 else count)
    runs: list[list[T]] = []
    filled = 0.0
    for item, share in zip(items, shares, strict=True):
        if not runs or filled + share > 1 or filled + share / 2 > target * 1.02:
            runs.append([])
            filled = 0
        runs[-1].append(item)
        filled += share
    return runs


def plan_units(band: Band, source: SourceSchema, memory: int) -> list[Unit]:
    """A heavy band is shared out by columns, which lets workers share even a single row group."""
    names = [column.name for column in source.root.children]
    load = sum(span.group.load for span in band.spans)
    count = min(math.ceil(load / (2 * memory)), len(names))
    if count < 2 or any(span.tiny for span in band.spans):
        return [Unit(band, tuple(names))]
    shares = share_out({name: source.column_loads.get(name, 0) for name in names}, count)
    return [Unit(band, share, first=not n) for n, share in enumerate(shares)]


def share_out(loads: dict[str, int], count: int) -> list[tuple[str, ...]]:
    """The names in at most `count` groups of about equal load, each in the order given."""
    totals, owner = [0] * count, {}
    for name in sorted(loads, key=lambda name: -loads[name]):
        owner[name] = totals.index(min(totals))
        totals[owner[name]] += loads[name] + 1
    groups = (tuple(name for name in loads if owner[name] == n) for n in range(count))
    return list(filter(None, groups))
