"""Which converted rows go to which output file."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec import Struct
from msgspec.structs import replace

from mapflat.flatten.columns import FlatTable
from mapflat.ledger.manifest import (
    MAIN_TABLE,
    FileSet,
    PartVerdict,
    RowGroups,
    RowNumbers,
    RowRange,
)
from mapflat.pipeline.convert.arrangement import Output
from mapflat.pipeline.convert.piece import Chunks, GroupKey, GroupSummary
from mapflat.pipeline.convert.stage import Converted, ConvertedBand
from mapflat.pipeline.convert.units import PublishedRows
from mapflat.pipeline.discover.work import Work
from mapflat.table_logs.file_names import file_name, number_of

_NAME_BYTES_PER_CHUNK = 100


def footer_width(table: FlatTable) -> int:
    """The chunks that a row group counts for. Each repeats its name, so long names count more."""
    names = "".join(column.name for column in table.columns)
    return max(len(table.columns), len(names.encode()) // _NAME_BYTES_PER_CHUNK)


class PlannedGroup(Struct, frozen=True):
    key: GroupKey
    pieces: tuple[Chunks, ...]
    first_row: int
    summary: GroupSummary
    cuts: tuple[int, ...]  # its rows in each of the plan's files
    # The published row group that has the chunks of every field without a digest in `summary`.
    copy_of: PublishedRows | None = None


class FilePlan(Struct, frozen=True):
    """A file set to be: a file of this path in each of the dataset's folders."""

    partition: str
    path: str
    ranges: tuple[RowRange, ...]
    row_groups: RowGroups
    verdicts: dict[str, PartVerdict]


class SegmentPlan(Struct, frozen=True):
    """A table's row groups that go to one file; or a bundle, which is cut up among several."""

    table: str
    files: tuple[FilePlan, ...]
    groups: tuple[PlannedGroup, ...]

    @property
    def size(self) -> int:
        return sum(group.summary.size for group in self.groups)


@dataclass(frozen=True)
class FilesPlan:
    # The new version's sets in order: those that stay as they are, and those to write.
    file_sets: list[FileSet | FilePlan]
    segments: list[SegmentPlan]
    next_row: dict[str, int]


@dataclass(eq=False)
class _Draft:
    """A file set while its row groups are gathered."""

    output: Output
    groups: dict[str, list[PlannedGroup]]
    numbers: dict[str, list[RowNumbers]]
    sizes: dict[str, int]
    ranges: list[RowRange] = field(default_factory=list)
    is_all_copied: bool = True
    decodes_published_rows: bool = False

    @property
    def rows(self) -> int:
        return sum(numbers.rows for numbers in self.numbers[MAIN_TABLE])


def plan_files(
    converted: Converted, work: Work, widths: dict[str, int], max_size: int, file_tag: str
) -> FilesPlan:
    """`widths` has, for each table, the `footer_width` of its widest file."""
    planner = _Planner(converted, widths, max_size)
    for band in converted.bands:
        planner.add(band)
    drafts = planner.finish()

    # A set takes the place of the one that it replaces, and the others follow.
    published = work.version.file_sets if work.version else ()
    places = {file_set.key: place for place, file_set in enumerate(published)}
    placed: list[tuple[int, FileSet | _Draft]] = []
    placed += [(places[each.key], each) for each in (*converted.arrangement.untouched, *work.lost)]
    for draft in drafts:
        old = draft.output.replaces
        is_as_before = bool(old and draft.is_all_copied and tuple(draft.ranges) == old.ranges)
        has_all_columns = bool(old and work.version and old.schema == work.version.schema)
        if old and is_as_before and has_all_columns and converted.has_published_schema:
            placed.append((places[old.key], old))
        else:
            placed.append((places[old.key] if old else len(published), draft))
    placed.sort(key=lambda pair: pair[0])

    plans = _named([each for _, each in placed], file_tag)
    segments = [
        SegmentPlan(table, tuple(plans[draft] for draft in own), tuple(own[0].groups[table]))
        for table in widths
        for own in planner.drafts_written_together(drafts)
        if own[0] in plans
    ]
    file_sets = [plans[each] if isinstance(each, _Draft) else each for _, each in placed]
    return FilesPlan(file_sets, segments, planner.next_row)


def _named(file_sets: list[FileSet | _Draft], tag: str) -> dict[_Draft, FilePlan]:
    """Each new file gets the first free number after that of the file before it."""
    staying = [each for each in file_sets if isinstance(each, FileSet)]
    taken = {(each.partition, number_of(file.path)) for each in staying for file in each.files}
    last_number: dict[str, int] = {}
    plans = {}
    for each in file_sets:
        if isinstance(each, FileSet):
            last_number[each.partition] = number_of(each.files[0].path)
            continue
        partition = each.output.partition
        following = itertools.count(last_number.get(partition, -1) + 1)
        number = next(n for n in following if (partition, n) not in taken)
        taken.add((partition, number))
        last_number[partition] = number
        path = f"{partition}/{file_name(number, tag)}" if partition else file_name(number, tag)
        row_groups = {table: tuple(numbers) for table, numbers in each.numbers.items()}
        plans[each] = FilePlan(partition, path, tuple(each.ranges), row_groups, _verdicts(each))
    return plans


def _verdicts(draft: _Draft) -> dict[str, PartVerdict]:
    """A verdict goes with chunks that are copied, since the checks prove them by their bytes."""
    old = draft.output.replaces
    if not old or draft.decodes_published_rows:
        return {}
    parts = {part.id for row_range in draft.ranges for part in row_range.parts}
    return {part_id: each for part_id, each in old.verdicts.items() if part_id in parts}


class _Planner:
    def __init__(self, converted: Converted, widths: dict[str, int], max_size: int) -> None:
        self._widths = widths
        self._max_size = max_size
        self._most_chunks = converted.recipe.tuning.most_chunks_per_file
        self._outputs = converted.arrangement.outputs
        self._drafts = [[self._draft(output)] for output in self._outputs]
        self._bundle_of: dict[_Draft, list[_Draft]] = {}
        self.next_row = dict(converted.arrangement.next_row)
        # Format 1 counted by folder, so a table that it does not name starts past every count.
        self._first_free = max(self.next_row.values()) if len(self.next_row) > 1 else 0

    def _draft(self, output: Output) -> _Draft:
        tables = self._widths
        return _Draft(
            output, {t: [] for t in tables}, {t: [] for t in tables}, dict.fromkeys(tables, 0)
        )

    def add(self, converted: ConvertedBand) -> None:
        band = converted.band
        if band.bundled:
            self._add_bundle(converted)
            return
        first_row = band.first_row
        for number, rows in enumerate(band.slices):
            summaries = {t: converted.groups.get((t, number), GroupSummary()) for t in self._widths}
            drafts = self._drafts[band.output]
            if not self._has_room(drafts[-1], summaries):
                drafts.append(self._draft(self._outputs[band.output]))
            draft = drafts[-1]
            draft.is_all_copied &= band.is_copied
            draft.decodes_published_rows |= bool(band.published and converted.pieces)
            copy_of = band.published if band.is_copied else None
            for table, summary in summaries.items():
                first = first_row
                if table != MAIN_TABLE:
                    first = self._first_item_number(table, summary.rows, copy_of)
                draft.numbers[table].append(RowNumbers(first, summary.rows))
                draft.sizes[table] += summary.size
                if summary.rows:
                    pieces = tuple(converted.pieces)
                    group = PlannedGroup(
                        (table, number), pieces, first, summary, (summary.rows,), copy_of
                    )
                    draft.groups[table].append(group)
            first_row += rows

    def _first_item_number(self, table: str, rows: int, copy_of: PublishedRows | None) -> int:
        if copy_of and table in copy_of.numbers:
            return copy_of.numbers[table].first
        first = self.next_row.get(table, self._first_free)
        self.next_row[table] = first + rows
        return first

    def _has_room(self, draft: _Draft, summaries: dict[str, GroupSummary]) -> bool:
        groups = len(draft.numbers[MAIN_TABLE])
        return not groups or all(
            draft.sizes[table] + summary.size <= self._max_size
            and (groups + 1) * self._widths[table] <= self._most_chunks
            for table, summary in summaries.items()
        )

    def _add_bundle(self, converted: ConvertedBand) -> None:
        band = converted.band
        drafts = [self._drafts[output][0] for output, _ in band.bundled]
        first_row = band.first_row
        for draft, rows in zip(drafts, band.cuts, strict=True):
            draft.numbers[MAIN_TABLE].append(RowNumbers(first_row, rows))
            draft.is_all_copied = False
            self._bundle_of[draft] = drafts
            first_row += rows
        key = (MAIN_TABLE, 0)
        group = PlannedGroup(
            key, tuple(converted.pieces), band.first_row, converted.groups[key], band.cuts
        )
        drafts[0].groups[MAIN_TABLE].append(group)

    def finish(self) -> list[_Draft]:
        """The drafts with their ranges. An output that no part is left in has none."""
        for output, drafts in zip(self._outputs, self._drafts, strict=True):
            ranges = deque(output.ranges)
            for draft in drafts[:-1]:
                draft.ranges = _take_rows(ranges, draft.rows)
            drafts[-1].ranges = list(ranges)
        return [draft for drafts in self._drafts for draft in drafts if draft.ranges]

    def drafts_written_together(self, drafts: list[_Draft]) -> Iterator[list[_Draft]]:
        for draft in drafts:
            together = self._bundle_of.get(draft, [draft])
            if together[0] is draft:
                yield together


def _take_rows(ranges: deque[RowRange], rows: int) -> list[RowRange]:
    """Take ranges with this many rows from the front, cutting the last one if need be."""
    taken = []
    while rows:
        head = ranges.popleft()
        if head.rows > rows:
            ranges.appendleft(replace(head, rows=head.rows - rows, offset=head.offset + rows))
            head = replace(head, rows=rows)
        taken.append(head)
        rows -= head.rows
    return taken
