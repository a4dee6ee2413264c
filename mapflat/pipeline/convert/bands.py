"""Dividing a dataset's rows into bands that each fit a worker's memory.

A band is source rows that are converted together. It becomes one or more output row groups:

- one, from source row groups that are small enough to be joined;
- several in one output, from a source row group that is too large to decode at once;
- one in each of several outputs, from small Hive folders (see small_folders.py).

None of this depends on the number of workers.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from mapflat.execution.capacity import Capacity
from mapflat.ledger.manifest import OutputFile, RowNumbers
from mapflat.pipeline.discover.footers import Part, RowGroupSizes
from mapflat.pipeline.discover.stage import SourceSchema
from mapflat.tuning import Tuning

T = TypeVar("T")

CHUNKS_JOINED_AT_ONCE = 32_000
# What the arrays of a column take in memory, however few its values.
_BYTES_PER_VECTOR = 800
# A decoded size includes the copies that flattening makes. Columns that only wait have none.
_WAITING_FRACTION = 1 / 5
# Of a unit's memory, for the columns that wait while one is flattened.
_MEMORY_FOR_WAITING = 0.75
# Of a unit's memory. Joining two or three such row groups gains readers little, and the copy that
# it makes in fresh memory takes a tenth of their time.
_NOT_WORTH_JOINING = 0.25
# From this many bands on, workers stay busy whether or not the number divides evenly.
_MANY_BANDS = 16
# Without some slack, rounding would leave the last item in a band of its own.
_SLACK = 1.02


class SourceRowGroup(Struct, frozen=True, array_like=True):
    """One row group of a part."""

    part: Part  # without its list of row groups, which no task needs
    number: int
    sizes: RowGroupSizes
    # In a tiny row group the cost is per chunk, not per value, so its columns are read at once.
    is_tiny: bool

    @classmethod
    def of(cls, part: Part, number: int, sizes: RowGroupSizes, tuning: Tuning) -> SourceRowGroup:
        is_tiny = sizes.decoded_size < tuning.tiny_chunk_size * sizes.chunks
        return cls(part, number, sizes, is_tiny)

    @property
    def rows(self) -> int:
        return self.sizes.rows


class OutputRowGroup(Struct, frozen=True, array_like=True):
    """A row group that a band becomes."""

    output: int  # its place in the arrangement's outputs
    rows: int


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
    """Rows that are converted together: of source row groups, or else of a published one."""

    first_row: int
    source_groups: tuple[SourceRowGroup, ...]
    # In a sample, these have only the first rows of the source.
    output_groups: tuple[OutputRowGroup, ...]
    published: PublishedRows | None = None

    @classmethod
    def of(
        cls,
        source_groups: Iterable[SourceRowGroup],
        row_counts: Iterable[int],
        *,
        first_row: int = 0,
        output: int = 0,
    ) -> Band:
        """A band whose row groups have these numbers of rows, and all go to one output."""
        output_groups = tuple(OutputRowGroup(output, rows) for rows in row_counts)
        return cls(first_row, tuple(source_groups), output_groups)

    @property
    def row_counts(self) -> tuple[int, ...]:
        """The rows of each output row group."""
        return tuple(group.rows for group in self.output_groups)

    @property
    def rows(self) -> int:
        return sum(self.row_counts)

    @property
    def source_rows(self) -> int:
        return sum(group.rows for group in self.source_groups)

    @property
    def joins_folders(self) -> bool:
        """Whether each of its row groups goes to another Hive folder."""
        return self.output_groups[0].output != self.output_groups[-1].output

    @property
    def batches(self) -> tuple[int, ...]:
        """The rows that are decoded and flattened at a time: a row group's, or all its folders'."""
        return (self.rows,) if self.joins_folders else self.row_counts

    @property
    def is_streamed(self) -> bool:
        """Whether its source row group is decoded a batch at a time, and not whole."""
        return self.batches != (self.source_rows,)

    @property
    def is_copied(self) -> bool:
        return self.published is not None and self.published.is_copied

    @property
    def is_estimated(self) -> bool:
        """Whether it was planned by footers alone, so that its rows may prove too large."""
        return any(not group.sizes.measured_batches for group in self.source_groups)

    @property
    def size(self) -> int:
        """The bytes that its rows take where they are stored."""
        if self.published:
            return self.published.size
        return sum(group.sizes.size for group in self.source_groups)


def row_groups_of(parts: Sequence[Part], tuning: Tuning) -> Iterator[SourceRowGroup]:
    """The row groups that have rows, in order."""
    for part in parts:
        bare_part = replace(part, row_groups=())
        for number, sizes in enumerate(part.row_groups):
            if sizes.rows:
                yield SourceRowGroup.of(bare_part, number, sizes, tuning)


def fraction_of_band(group: SourceRowGroup, capacity: Capacity) -> float:
    """How much of one batch a row group fills. Above 1, it needs several."""
    sizes = group.sizes
    memory = capacity.unit_memory
    waiting_size: float = 2 * sizes.size  # as fetched, and as encoded
    has_many_rows = group.rows >= capacity.tuning.least_rows_to_reuse
    fills_a_band = has_many_rows and sizes.largest_column > _NOT_WORTH_JOINING * memory
    if _may_reuse_chunks(group, capacity.tuning):
        # Only whole chunks can be reused, so it fills a band, and is streamed only if it must be.
        fills_a_band = True
        waiting_size = sizes.size
    elif group.is_tiny:
        # Each join of tiny row groups leaves a vector for every column.
        joins = min(sizes.chunks / CHUNKS_JOINED_AT_ONCE, 1)
        vectors = joins * sizes.chunks
        waiting_size = sizes.decoded_size * _WAITING_FRACTION + vectors * _BYTES_PER_VECTOR
    return max(
        1 if fills_a_band else 0,
        sizes.largest_column / memory,
        waiting_size / (_MEMORY_FOR_WAITING * memory),
        sizes.rows / capacity.tuning.most_rows_per_row_group,
    )


def _may_reuse_chunks(group: SourceRowGroup, tuning: Tuning) -> bool:
    is_large = group.rows >= tuning.least_rows_to_reuse and not group.is_tiny
    return is_large and group.sizes.is_mostly_flat and not group.sizes.deleted


def rows_per_batch(group: SourceRowGroup, capacity: Capacity) -> int:
    """How many of a row group's rows fit one batch, if they are all of one size."""
    batches = min(math.ceil(fraction_of_band(group, capacity)), group.rows)
    return math.ceil(group.rows / batches)


def equal_batches(rows: int, batch_rows: int) -> tuple[int, ...]:
    """`rows` as batches of `batch_rows`, and a last one of what remains."""
    return tuple(min(batch_rows, rows - start) for start in range(0, rows, batch_rows))


def _output_row_counts(groups: list[SourceRowGroup], capacity: Capacity) -> tuple[int, ...]:
    if len(groups) > 1:
        return (sum(group.rows for group in groups),)
    (group,) = groups
    if group.sizes.measured_batches:
        return group.sizes.measured_batches
    return equal_batches(group.rows, rows_per_batch(group, capacity))


def bands_of(
    parts: Sequence[Part], capacity: Capacity, *, first_row: int, output: int
) -> list[Band]:
    """Bands for parts whose rows follow one another in one output."""
    all_groups = list(row_groups_of(parts, capacity.tuning))
    fractions = [fraction_of_band(group, capacity) for group in all_groups]
    bands = []
    for groups in pack_evenly(all_groups, fractions):
        row_counts = _output_row_counts(groups, capacity)
        bands.append(Band.of(groups, row_counts, first_row=first_row, output=output))
        first_row += sum(row_counts)
    return bands


def plan_bands(source: SourceSchema, capacity: Capacity, *, fold: bool) -> list[Band]:
    """Bands for all parts in their order, for a caller who writes no file."""
    if fold:
        return bands_of(source.parts, capacity, first_row=0, output=0)
    bands: list[Band] = []
    first_row = 0
    by_partition = itertools.groupby(source.parts, lambda part: part.partition)
    for output, (_, same_partition) in enumerate(by_partition):
        parts = list(same_partition)
        bands += bands_of(parts, capacity, first_row=first_row, output=output)
        first_row += sum(part.rows for part in parts)
    return bands


def pack_evenly(items: list[T], fractions: list[float]) -> list[list[T]]:
    """Consecutive items in lists of about equal size, so that the last is no small remainder.

    Each item fills its fraction of a list. One that fills more than a list is alone in it.
    """
    total = sum(min(fraction, 1) for fraction in fractions)
    count = max(math.ceil(total), 1)
    if count < _MANY_BANDS:
        count = 2 ** math.ceil(math.log2(count))
    even_fill = total / count * _SLACK

    packed: list[list[T]] = []
    filled = 0.0
    for item, fraction in zip(items, fractions, strict=True):
        overflows = filled + fraction > 1
        is_mostly_past_even_fill = filled + fraction / 2 > even_fill
        if not packed or overflows or is_mostly_past_even_fill:
            packed.append([])
            filled = 0
        packed[-1].append(item)
        filled += fraction
    return packed
