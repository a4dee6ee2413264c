"""Which converted rows go to which output file, and what each file is called. It does no I/O."""

from __future__ import annotations

from collections import Counter, defaultdict, deque

from msgspec import Struct, field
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
from mapflat.pipeline.convert.arrangement import PlannedOutput
from mapflat.pipeline.convert.bands import PublishedRows
from mapflat.pipeline.convert.piece import PieceData
from mapflat.pipeline.convert.piece_writer import GroupKey, GroupSummary
from mapflat.pipeline.convert.rounds import ConvertedBand
from mapflat.pipeline.convert.stage import Converted
from mapflat.pipeline.discover.work import Work
from mapflat.table_logs.file_names import file_name, number_of

_NAME_BYTES_PER_CHUNK = 100


def footer_width(table: FlatTable) -> int:
    """The chunks that a row group counts for. Each repeats its name, so long names count more."""
    names = "".join(column.name for column in table.columns)
    return max(len(table.columns), len(names.encode()) // _NAME_BYTES_PER_CHUNK)


class PlannedGroup(Struct, frozen=True, kw_only=True):
    """One table's rows in one batch of a band: a row group in each file of its WritePlan."""

    key: GroupKey
    pieces: tuple[PieceData, ...]
    first_row: int
    summary: GroupSummary
    rows_by_file: tuple[int, ...]
    # The published row group that has the chunks of every field without a digest in `summary`.
    copy_of: PublishedRows | None = None


class FilePlan(Struct, frozen=True):
    """A file set to write: a file of this path in each of the dataset's folders."""

    partition: str
    path: str
    ranges: tuple[RowRange, ...]
    row_groups: RowGroups
    verdicts: dict[str, PartVerdict]


class WritePlan(Struct, frozen=True):
    """What is written at once of a table: one file, or those of Hive folders that share a band."""

    table: str
    files: tuple[FilePlan, ...]
    groups: tuple[PlannedGroup, ...]

    @property
    def size(self) -> int:
        return sum(group.summary.size for group in self.groups)


class VersionPlan(Struct, frozen=True):
    """The files of the new version."""

    file_sets: list[FileSet | FilePlan]  # in order: those that stay, and those to write
    writes: list[WritePlan]
    next_row: dict[str, int]


class _NewSet(Struct, eq=False):
    """A file set while its row groups are gathered. Its dictionaries are by table."""

    output: PlannedOutput
    numbers: dict[str, list[RowNumbers]]
    groups: dict[str, list[PlannedGroup]] = field(default_factory=lambda: defaultdict(list))
    sizes: Counter[str] = field(default_factory=Counter)
    ranges: list[RowRange] = []
    is_all_copied: bool = True
    decodes_published_rows: bool = False
    # Of the sets that share a band, the first has the groups of all, and writes them all.
    also_writes: list[_NewSet] = []
    is_written_by_another: bool = False

    @property
    def rows(self) -> int:
        return sum(numbers.rows for numbers in self.numbers[MAIN_TABLE])


def plan_files(
    converted: Converted, work: Work, widths: dict[str, int], max_size: int, file_tag: str
) -> VersionPlan:
    """`widths` has, for each table, the `footer_width` of its widest file."""
    filler = _SetFiller(converted, widths, max_size)
    for band in converted.bands:
        filler.add(band)

    staying = [*converted.arrangement.untouched, *work.lost]
    to_write = []
    for new_set in filler.finish():
        old_set = new_set.output.replaces
        if old_set and converted.has_published_schema and _is_same_set(old_set, new_set, work):
            staying.append(old_set)
        else:
            to_write.append(new_set)

    in_order = _in_published_order([*staying, *to_write], work)
    plans = _named(in_order, file_tag)
    writes = []
    for table in widths:
        for new_set in to_write:
            if not new_set.is_written_by_another:
                files = tuple(plans[written] for written in (new_set, *new_set.also_writes))
                writes.append(WritePlan(table, files, tuple(new_set.groups[table])))
    file_sets = [plans[entry] if isinstance(entry, _NewSet) else entry for entry in in_order]
    return VersionPlan(file_sets, writes, filler.next_row)


def _is_same_set(old_set: FileSet, new_set: _NewSet, work: Work) -> bool:
    """Whether writing the new set would only copy the old one, given that no column is new."""
    assert work.version
    has_all_columns = old_set.schema == work.version.schema
    return has_all_columns and new_set.is_all_copied and tuple(new_set.ranges) == old_set.ranges


def _in_published_order(file_sets: list[FileSet | _NewSet], work: Work) -> list[FileSet | _NewSet]:
    """A new set takes the place of the one that it replaces, and the other new ones come last."""
    published = work.version.file_sets if work.version else ()
    positions = {file_set.key: position for position, file_set in enumerate(published)}

    def position_of(file_set: FileSet | _NewSet) -> int:
        old_set = file_set.output.replaces if isinstance(file_set, _NewSet) else file_set
        return positions[old_set.key] if old_set else len(published)

    return sorted(file_sets, key=position_of)


def _named(file_sets: list[FileSet | _NewSet], tag: str) -> dict[_NewSet, FilePlan]:
    """A plan for each new set, whose file gets the first free number after the file before it."""
    taken: set[tuple[str, int]] = set()
    for file_set in file_sets:
        if isinstance(file_set, FileSet):
            taken.update((file_set.partition, number_of(file.path)) for file in file_set.files)

    last_number: dict[str, int] = {}  # by partition
    plans = {}
    for file_set in file_sets:
        if isinstance(file_set, FileSet):
            last_number[file_set.partition] = number_of(file_set.files[0].path)
            continue
        partition = file_set.output.partition
        number = last_number.get(partition, -1) + 1
        while (partition, number) in taken:
            number += 1
        taken.add((partition, number))
        last_number[partition] = number
        name = file_name(number, tag)
        plans[file_set] = FilePlan(
            partition=partition,
            path=f"{partition}/{name}" if partition else name,
            ranges=tuple(file_set.ranges),
            row_groups={table: tuple(numbers) for table, numbers in file_set.numbers.items()},
            verdicts=_inherited_verdicts(file_set),
        )
    return plans


def _inherited_verdicts(new_set: _NewSet) -> dict[str, PartVerdict]:
    """A verdict goes with chunks that are copied, since the checks prove them by their bytes."""
    old_set = new_set.output.replaces
    if not old_set or new_set.decodes_published_rows:
        return {}
    part_ids = {part.id for row_range in new_set.ranges for part in row_range.parts}
    return {part: verdict for part, verdict in old_set.verdicts.items() if part in part_ids}


class _SetFiller:
    """Adds row groups to each output's file set, and starts another set when one is full."""

    def __init__(self, converted: Converted, widths: dict[str, int], max_size: int) -> None:
        self._widths = widths
        self._max_size = max_size
        self._most_chunks = converted.spec.tuning.most_chunks_per_file
        self._sets_by_output = [[self._empty_set(o)] for o in converted.arrangement.outputs]
        self.next_row = dict(converted.arrangement.next_row)
        # Format 1 counted by folder, so a table that it does not name starts past every count.
        self._first_free = max(self.next_row.values()) if len(self.next_row) > 1 else 0

    def _empty_set(self, output: PlannedOutput) -> _NewSet:
        return _NewSet(output, numbers={table: [] for table in self._widths})

    def add(self, converted: ConvertedBand) -> None:
        if converted.band.joins_folders:
            self._add_to_several_outputs(converted)
            return
        first_row = converted.band.first_row
        for batch, output_group in enumerate(converted.band.output_groups):
            self._add_batch(converted, batch, first_row)
            first_row += output_group.rows

    def _add_batch(self, converted: ConvertedBand, batch: int, first_main_row: int) -> None:
        band = converted.band
        summaries = {
            table: converted.groups.get((table, batch), GroupSummary()) for table in self._widths
        }
        sets = self._sets_by_output[band.output_groups[batch].output]
        if not self._fits(summaries, sets[-1]):
            sets.append(self._empty_set(sets[-1].output))
        new_set = sets[-1]
        new_set.is_all_copied &= band.is_copied
        new_set.decodes_published_rows |= bool(band.published and converted.pieces)

        copy_of = band.published if band.is_copied else None
        for table, summary in summaries.items():
            first_row = first_main_row
            if table != MAIN_TABLE:
                first_row = self._first_child_row(table, summary.rows, copy_of)
            new_set.numbers[table].append(RowNumbers(first_row, summary.rows))
            new_set.sizes[table] += summary.size
            if summary.rows:
                group = PlannedGroup(
                    key=(table, batch),
                    pieces=tuple(converted.pieces),
                    first_row=first_row,
                    summary=summary,
                    rows_by_file=(summary.rows,),
                    copy_of=copy_of,
                )
                new_set.groups[table].append(group)

    def _first_child_row(self, table: str, rows: int, copy_of: PublishedRows | None) -> int:
        """Copied rows of a child table keep their numbers, and others take the next free ones."""
        if copy_of and table in copy_of.numbers:
            return copy_of.numbers[table].first
        first = self.next_row.get(table, self._first_free)
        self.next_row[table] = first + rows
        return first

    def _fits(self, summaries: dict[str, GroupSummary], new_set: _NewSet) -> bool:
        """Whether a set can take one more row group of each table."""
        groups = len(new_set.numbers[MAIN_TABLE])
        if groups == 0:
            return True
        for table, summary in summaries.items():
            if new_set.sizes[table] + summary.size > self._max_size:
                return False
            if (groups + 1) * self._widths[table] > self._most_chunks:
                return False
        return True

    def _add_to_several_outputs(self, converted: ConvertedBand) -> None:
        """Add a band of small Hive folders. It has all the rows of each, and no child table."""
        band = converted.band
        sets = []
        first_row = band.first_row
        for output_group in band.output_groups:
            (new_set,) = self._sets_by_output[output_group.output]
            new_set.numbers[MAIN_TABLE].append(RowNumbers(first_row, output_group.rows))
            new_set.is_all_copied = False
            sets.append(new_set)
            first_row += output_group.rows

        first_set, *other_sets = sets
        first_set.also_writes = other_sets
        for new_set in other_sets:
            new_set.is_written_by_another = True
        key = (MAIN_TABLE, 0)
        group = PlannedGroup(
            key=key,
            pieces=tuple(converted.pieces),
            first_row=band.first_row,
            summary=converted.groups[key],
            rows_by_file=band.row_counts,
        )
        first_set.groups[MAIN_TABLE].append(group)

    def finish(self) -> list[_NewSet]:
        """The sets with their ranges. An output that no part is left in has no set."""
        finished = []
        for sets in self._sets_by_output:
            ranges = deque(sets[0].output.ranges)
            for new_set in sets[:-1]:
                new_set.ranges = _take_rows(ranges, new_set.rows)
            sets[-1].ranges = list(ranges)
            finished += [new_set for new_set in sets if new_set.ranges]
        return finished


def _take_rows(ranges: deque[RowRange], rows: int) -> list[RowRange]:
    """Take ranges with this many rows from the front, dividing the last one if need be."""
    taken = []
    while rows:
        head = ranges.popleft()
        if head.rows > rows:
            ranges.appendleft(replace(head, rows=head.rows - rows, offset=head.offset + rows))
            head = replace(head, rows=rows)
        taken.append(head)
        rows -= head.rows
    return taken
