"""The order of rows in the files that a run writes: published rows in place, new ones last.

Every row has a number, which the column `_row` stores where a dataset has child tables or is split.
Users join on it, so a published row keeps its number. discover/work.py explains which file sets
are touched, and which parts are superseded.

It writes nothing. It reads only the footers of files in mapflat's first storage format, "format 1",
whose row groups the ledger lacks.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from msgspec import Struct

from mapflat.errors import RefusedError
from mapflat.ledger.manifest import (
    MAIN_FOLDER,
    MAIN_TABLE,
    FileSet,
    PartRecord,
    RowGroups,
    RowRange,
)
from mapflat.output.flat_file_set import FlatFileSet
from mapflat.pipeline.convert.bands import Band, OutputRowGroup, PublishedRows, bands_of
from mapflat.pipeline.discover.footers import Part
from mapflat.pipeline.discover.stage import Discovered
from mapflat.pipeline.job import Job
from mapflat.sources.snapshot import SourcePart

_NO_PARTITION = ""


class _PartsToRead(Struct):
    """Parts that follow one another. Without `first_row`, they get the next unused row numbers."""

    parts: list[Part]
    first_row: int | None
    rows: int

    def is_continued_by(self, first_row: int | None) -> bool:
        if self.first_row is None:
            return first_row is None
        return first_row == self.first_row + self.rows


class _RowsThatStay(Struct):
    """The rows of a published file set from position `start` up to `end`."""

    file_set: FileSet
    row_groups: RowGroups
    start: int
    end: int

    def is_continued_by(self, other: _RowsThatStay) -> bool:
        return other.file_set is self.file_set and other.start == self.end


class PlannedOutput(Struct):
    """Rows that go to one file set, or to several if they are too many."""

    partition: str  # its Hive folder
    replaces: FileSet | None  # the published set whose place it takes
    ranges: list[RowRange] = []
    contents: list[_PartsToRead | _RowsThatStay] = []

    def add_part(self, part: Part, record: PartRecord, first_row: int | None) -> None:
        self.ranges.append(RowRange((record,), part.rows))
        last = self.contents[-1] if self.contents else None
        if isinstance(last, _PartsToRead) and last.is_continued_by(first_row):
            last.parts.append(part)
            last.rows += part.rows
        else:
            self.contents.append(_PartsToRead([part], first_row, part.rows))

    def add_published(self, row_range: RowRange, rows: _RowsThatStay) -> None:
        self.ranges.append(row_range)
        last = self.contents[-1] if self.contents else None
        if isinstance(last, _RowsThatStay) and last.is_continued_by(rows):
            last.end = rows.end
        elif row_range.rows:
            self.contents.append(rows)


class Arrangement:
    """The run's outputs, and their rows as bands."""

    def __init__(self, job: Job, discovered: Discovered) -> None:
        work = discovered.work
        self._job = job
        self._work = work
        self._stores_row_numbers = bool(discovered.published and discovered.published.is_numbered)
        self._parts = {part.path: part for part in discovered.source.parts}
        # The records of the parts to read that are in no output yet, by path.
        self._unplaced = {part.path: record for part, record in work.to_read.items()}
        # Where further rows of each partition go, be that a Hive folder or a partition of a table.
        self._last_outputs: dict[str, PlannedOutput] = {}
        self.outputs: list[PlannedOutput] = []
        self.bands: list[Band] = []
        self.untouched = list(work.untouched)
        self.next_row: dict[str, int] = {}  # the first unused row number, by flat table

        keeps_row_numbers = self._stores_row_numbers and bool(work.change.kept)
        if work.staying_parts or keeps_row_numbers:
            assert work.version
            self.next_row = dict(work.version.next_row)
            self._add_touched_sets()
        for record in list(self._unplaced.values()):
            self._place_part(record.path, self._output_for(record))
        self._add_bands(first_output=0)

    def include_untouched(self) -> list[Band]:
        """Write the untouched sets again too, for a schema that has grown. Returns their bands."""
        first_output = len(self.outputs)
        self._add_sets(self.untouched)
        self.untouched = []
        return self._add_bands(first_output)

    def _partition_of(self, part: PartRecord | SourcePart) -> str:
        """The part's Hive folder, or else its partition in a Delta or Iceberg source."""
        if self._job.settings.fold_partitions:
            return _NO_PARTITION
        return part.partition or part.table_partition

    def _partition_of_set(self, file_set: FileSet) -> str:
        if file_set.partition or self._job.settings.fold_partitions:
            return file_set.partition
        return next(file_set.parts).table_partition

    def _start_output(self, partition: str, output: PlannedOutput) -> PlannedOutput:
        self.outputs.append(output)
        self._last_outputs[partition] = output
        return output

    def _output_for(self, part: PartRecord) -> PlannedOutput:
        """The output that takes further rows of a part's partition."""
        partition = self._partition_of(part)
        if partition in self._last_outputs:
            return self._last_outputs[partition]
        folder = _NO_PARTITION if part.table_partition else partition
        return self._start_output(partition, PlannedOutput(folder, replaces=None))

    def _add_touched_sets(self) -> None:
        """Add the sets that change, and the last set of each partition that gets more rows."""
        version = self._work.version
        assert version
        last_sets = {self._partition_of_set(file_set): file_set for file_set in version.file_sets}
        extended = set()
        # In Delta and Iceberg, new rows go to new files. In plain folders they extend the last one.
        if not version.placement.is_table:
            for partition in set(map(self._partition_of, self._work.change.added)):
                if partition in last_sets and _has_one_main_file(last_sets[partition]):
                    extended.add(last_sets[partition].key)
        extended_sets = [file_set for file_set in self.untouched if file_set.key in extended]
        self.untouched = [file_set for file_set in self.untouched if file_set.key not in extended]
        self._add_sets(self._work.touched + extended_sets)

        # New rows come last, so they may not join a set in the middle of their partition.
        for partition, output in list(self._last_outputs.items()):
            if output.replaces and output.replaces.key != last_sets[partition].key:
                del self._last_outputs[partition]

    def _add_sets(self, file_sets: list[FileSet]) -> None:
        assert self._job.output
        all_row_groups = self._job.output.concurrently(self._row_groups_of, file_sets)
        for file_set, row_groups in zip(file_sets, all_row_groups, strict=True):
            self._add_set(file_set, row_groups)

    def _row_groups_of(self, file_set: FileSet) -> RowGroups:
        if not file_set.is_format_1 or file_set.key in self._work.damaged:
            return file_set.row_groups
        assert self._job.output
        first_rows = {table: groups[0].first for table, groups in file_set.row_groups.items()}
        return FlatFileSet.open(self._job.output, file_set.files, first_rows).row_groups

    def _add_set(self, file_set: FileSet, row_groups: RowGroups) -> None:
        """Put each of a published set's parts where it was: from its flat rows, or read again."""
        work = self._work
        successor = None  # under new rules, rows may belong in other partitions
        if not work.encodes_all:
            successor = PlannedOutput(file_set.partition, replaces=file_set)
            self._start_output(self._partition_of_set(file_set), successor)
        start = 0
        for row_range in file_set.ranges:
            end = start + row_range.rows
            # The parts of one range are superseded together or not at all.
            if file_set.key in work.damaged or row_range.parts[0].id in work.superseded:
                self._place_originals(row_range, successor, _row_number_at(row_groups, start))
            else:
                output = successor or self._output_for_range(row_range, file_set)
                output.add_published(row_range, _RowsThatStay(file_set, row_groups, start, end))
            start = end

    def _output_for_range(self, row_range: RowRange, file_set: FileSet) -> PlannedOutput:
        partitions = {self._partition_of(part) for part in row_range.parts}
        if len(partitions) > 1:
            raise RefusedError(
                f"{file_set.files[0].path} has rows of several partitions whose originals have "
                "gone, and the release that wrote it did not record where one ends",
                "Leave fold_partitions on, or restore the originals.",
            )
        return self._output_for(row_range.parts[0])

    def _place_originals(
        self, row_range: RowRange, successor: PlannedOutput | None, first_row: int
    ) -> None:
        """Put the parts that are read in place of a published range where that range was."""
        starts_at_first_row_of_part = row_range.offset == 0
        is_one_whole_part = len(row_range.parts) == 1 and starts_at_first_row_of_part
        for old in row_range.parts:
            if old.path not in self._unplaced:
                continue
            is_same_part = self._unplaced[old.path].id == old.id
            if not is_same_part and old.id not in self._work.change.rewritten:
                continue  # a new part has taken the name of one that had gone
            output = successor or self._output_for(old)
            keeps_numbers = is_same_part and is_one_whole_part and self._stores_row_numbers
            self._place_part(old.path, output, first_row if keeps_numbers else None)

    def _place_part(self, path: str, output: PlannedOutput, first_row: int | None = None) -> None:
        output.add_part(self._parts[path], self._unplaced.pop(path), first_row)

    def _add_bands(self, first_output: int) -> list[Band]:
        """Add the bands of the outputs from this one on, and return them."""
        capacity = self._job.runner.capacity
        bands: list[Band] = []
        for number in range(first_output, len(self.outputs)):
            for content in self.outputs[number].contents:
                if isinstance(content, _RowsThatStay):
                    may_copy = self._may_copy(content.file_set)
                    bands += _published_bands(content, number, may_copy=may_copy)
                    continue
                first_row = content.first_row
                if first_row is None:
                    first_row = self.next_row.get(MAIN_TABLE, 0)
                    self.next_row[MAIN_TABLE] = first_row + content.rows
                bands += bands_of(content.parts, capacity, first_row=first_row, output=number)
        self.bands += bands
        return bands

    def _may_copy(self, file_set: FileSet) -> bool:
        """Whether a set's chunks follow the latest published schema and today's rules."""
        version = self._work.version
        assert version
        return not self._work.encodes_all and file_set.schema == version.schema


def _has_one_main_file(file_set: FileSet) -> bool:
    """False for a set of format 1 that spans several files, and so is large already."""
    return sum(file.suffix == MAIN_FOLDER for file in file_set.files) == 1


def _row_number_at(row_groups: RowGroups, position: int) -> int:
    """The number of the row at a position in a published set."""
    for row_numbers in row_groups[MAIN_TABLE]:
        if position < row_numbers.rows:
            return row_numbers.first + position
        position -= row_numbers.rows
    return 0  # an empty part at the end has no row to number


def _published_bands(
    staying: _RowsThatStay, output_number: int, *, may_copy: bool
) -> Iterator[Band]:
    """A band for each published row group that has some of these rows."""
    file_set = staying.file_set
    folder_sizes: Counter[str] = Counter()
    for file in file_set.files:
        folder_sizes[file.suffix] += file.size
    bytes_per_row = max(folder_sizes.values()) / max(file_set.rows, 1)

    group_end = 0
    for group, row_numbers in enumerate(staying.row_groups[MAIN_TABLE]):
        group_start = group_end
        group_end += row_numbers.rows
        start = max(staying.start, group_start)
        rows = min(staying.end, group_end) - start
        if rows <= 0:
            continue
        skipped = start - group_start
        published = PublishedRows(
            files=file_set.files,
            group=group,
            start=skipped,
            numbers={table: groups[group] for table, groups in staying.row_groups.items()},
            size=round(rows * bytes_per_row),
            is_copied=may_copy and rows == row_numbers.rows,
        )
        yield Band(
            first_row=row_numbers.first + skipped,
            source_groups=(),
            output_groups=(OutputRowGroup(output_number, rows),),
            published=published,
        )
