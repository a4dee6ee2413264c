"""The order of rows in the files that a run writes: published rows in place, new ones last."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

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
from mapflat.pipeline.convert.units import Band, PublishedRows, bands_of
from mapflat.pipeline.discover.footers import Part
from mapflat.pipeline.discover.stage import Discovered
from mapflat.pipeline.job import Job
from mapflat.sources.snapshot import SourcePart


@dataclass
class _PartsToRead:
    """Parts that follow one another. Without `first_row`, their rows get numbers that are free."""

    parts: list[Part]
    first_row: int | None
    rows: int


@dataclass
class Output:
    """Rows that go to one file, or to several if they are too many."""

    partition: str
    replaces: FileSet | None  # the published set whose place it takes
    ranges: list[RowRange] = field(default_factory=list)
    contents: list[_PartsToRead | Band] = field(default_factory=list)


class Arrangement:
    """The run's outputs, and their rows as bands. A band's `output` is a place in `outputs`."""

    def __init__(self, job: Job, discovered: Discovered) -> None:
        self._job = job
        self._work = work = discovered.work
        self._is_numbered = bool(discovered.published and discovered.published.is_numbered)
        footers = {part.path: part for part in discovered.source.parts}
        self._unplaced = {
            part.path: (footers[part.path], record) for part, record in work.to_read.items()
        }
        self.outputs: list[Output] = []
        self.bands: list[Band] = []
        self.untouched = list(work.untouched)
        # Where further rows of each partition go, be that a Hive folder or a partition of a table.
        self._last_output: dict[str, Output] = {}

        keeps_order = bool(work.staying_parts) or (self._is_numbered and bool(work.change.kept))
        self.next_row = dict(work.version.next_row) if work.version and keeps_order else {}
        if keeps_order:
            self._add_touched_sets()
        for path in list(self._unplaced):
            self._add_part(self._output_of(self._unplaced[path][1]), path, None)
        self._make_bands(0)

    def include_untouched(self) -> None:
        """Write every other set again too, as a schema that has grown calls for."""
        first = len(self.outputs)
        for file_set, row_groups in self._with_row_groups(self.untouched):
            self._add_set(file_set, row_groups)
        self.untouched = []
        self._make_bands(first)

    def _partition_of(self, part: PartRecord | SourcePart) -> str:
        if self._job.settings.fold_partitions:
            return ""
        return part.partition or part.table_partition

    def _partition_of_set(self, file_set: FileSet) -> str:
        if file_set.partition or self._job.settings.fold_partitions:
            return file_set.partition
        return next(file_set.parts).table_partition

    def _output_of(self, part: PartRecord) -> Output:
        """The output that takes further rows of a part's partition."""
        partition = self._partition_of(part)
        if partition not in self._last_output:
            self.outputs.append(Output("" if part.table_partition else partition, None))
            self._last_output[partition] = self.outputs[-1]
        return self._last_output[partition]

    def _output_in_place_of(self, file_set: FileSet) -> Output:
        self.outputs.append(Output(file_set.partition, file_set))
        self._last_output[self._partition_of_set(file_set)] = self.outputs[-1]
        return self.outputs[-1]

    def _add_touched_sets(self) -> None:
        """Those that change, and the last set of each partition that gets more rows."""
        work = self._work
        assert work.version
        growing = set(map(self._partition_of, work.change.added))
        if work.version.placement.is_table:  # there, new rows rewrite no file
            growing = set()
        last_sets = {self._partition_of_set(each): each for each in work.version.file_sets}
        extended = {
            last_sets[partition].key
            for partition in growing & last_sets.keys()
            if sum(file.suffix == MAIN_FOLDER for file in last_sets[partition].files) == 1
        }
        file_sets = work.touched + [each for each in self.untouched if each.key in extended]
        self.untouched = [each for each in self.untouched if each.key not in extended]
        for file_set, row_groups in self._with_row_groups(file_sets):
            self._add_set(file_set, row_groups)
        for partition, output in list(self._last_output.items()):
            if output.replaces and output.replaces.key != last_sets[partition].key:
                del self._last_output[partition]

    def _with_row_groups(self, file_sets: list[FileSet]) -> Iterator[tuple[FileSet, RowGroups]]:
        folder = self._job.output
        assert folder

        def row_groups(file_set: FileSet) -> RowGroups:
            if not file_set.is_format_1 or file_set.key in self._work.damaged:
                return file_set.row_groups
            first_rows = {suffix: own[0].first for suffix, own in file_set.row_groups.items()}
            return FlatFileSet.open(folder, file_set.files, first_rows).row_groups

        return zip(file_sets, folder.concurrently(row_groups, file_sets), strict=True)

    def _add_set(self, file_set: FileSet, row_groups: RowGroups) -> None:
        """Put each of a published set's parts where it was: copied, read again, or rewritten."""
        work = self._work
        groups = _RowGroups(file_set, row_groups)
        is_current = (
            not work.encodes_all and work.version and file_set.schema == work.version.schema
        )
        own_output = None if work.encodes_all else self._output_in_place_of(file_set)
        staying: list[tuple[Output, int, int]] = []  # where to, and from which row to which

        def flush() -> None:
            for output, start, end in staying:
                output.contents += groups.bands(
                    output.partition, start, end, may_copy=bool(is_current)
                )
            staying.clear()

        end = 0
        for row_range in file_set.ranges:
            start, end = end, end + row_range.rows
            if file_set.key in work.damaged or row_range.parts[0].id in work.superseded:
                flush()
                self._add_originals(row_range, own_output, groups.number_of(start))
                continue
            output = own_output or self._output_for(row_range, file_set)
            output.ranges.append(row_range)
            if staying and staying[-1][0] is output:
                start = staying.pop()[1]
            staying.append((output, start, end))
        flush()

    def _output_for(self, row_range: RowRange, file_set: FileSet) -> Output:
        partitions = {self._partition_of(part) for part in row_range.parts}
        if len(partitions) > 1:
            raise RefusedError(
                f"{file_set.files[0].path} has rows of several partitions whose originals have "
                "gone, and format 1 did not record where one ends",
                "Leave fold_partitions on, or restore the originals.",
            )
        return self._output_of(row_range.parts[0])

    def _add_originals(self, row_range: RowRange, output: Output | None, first_row: int) -> None:
        """Put the parts that are read in place of a published range where that range was."""
        change = self._work.change
        for part in row_range.parts:
            if part.path not in self._unplaced:
                continue
            is_same_part = self._unplaced[part.path][1].id == part.id
            if not is_same_part and part.id not in change.rewritten:
                continue  # a new part has taken the name of one that had gone
            keeps_numbers = is_same_part and self._is_numbered and len(row_range.parts) == 1
            target = output or self._output_of(part)
            self._add_part(
                target, part.path, first_row if keeps_numbers and not row_range.offset else None
            )

    def _add_part(self, output: Output, path: str, first_row: int | None) -> None:
        part, record = self._unplaced.pop(path)
        output.ranges.append(RowRange((record,), part.rows))
        last = output.contents[-1] if output.contents else None
        if isinstance(last, _PartsToRead):
            next_number = None if last.first_row is None else last.first_row + last.rows
            if first_row == next_number:
                last.parts.append(part)
                last.rows += part.rows
                return
        output.contents.append(_PartsToRead([part], first_row, part.rows))

    def _make_bands(self, first_output: int) -> None:
        capacity = self._job.runner.capacity
        for number, output in enumerate(self.outputs[first_output:], first_output):
            for content in output.contents:
                if isinstance(content, Band):
                    self.bands.append(replace(content, output=number))
                    continue
                first_row = content.first_row
                if first_row is None:
                    first_row = self.next_row.get(MAIN_TABLE, 0)
                    self.next_row[MAIN_TABLE] = first_row + content.rows
                self.bands += bands_of(content.parts, output.partition, first_row, capacity, number)


class _RowGroups:
    """The row groups of a published set, by the positions of their rows in it."""

    def __init__(self, file_set: FileSet, row_groups: RowGroups) -> None:
        self._file_set = file_set
        self._row_groups = row_groups

    def _with_starts(self) -> Iterator[tuple[int, int, int]]:
        """Each group's place, first position and number of rows."""
        start = 0
        for group, numbers in enumerate(self._row_groups[MAIN_TABLE]):
            yield group, start, numbers.rows
            start += numbers.rows

    def number_of(self, position: int) -> int:
        for group, start, rows in self._with_starts():
            if position < start + rows:
                return self._row_groups[MAIN_TABLE][group].first + position - start
        return 0  # an empty part at the end has no row to number

    def bands(self, partition: str, start: int, end: int, *, may_copy: bool) -> Iterator[Band]:
        """A band for each group that has rows between two positions."""
        folder_sizes: dict[str, int] = {}
        for file in self._file_set.files:
            folder_sizes[file.suffix] = folder_sizes.get(file.suffix, 0) + file.size
        bytes_per_row = max(folder_sizes.values()) / max(self._file_set.rows, 1)
        for group, group_start, group_rows in self._with_starts():
            skipped = max(start - group_start, 0)
            rows = min(end - group_start, group_rows) - skipped
            if rows <= 0:
                continue
            published = PublishedRows(
                files=self._file_set.files,
                group=group,
                start=skipped,
                numbers={table: own[group] for table, own in self._row_groups.items()},
                size=round(rows * bytes_per_row),
                is_copied=may_copy and rows == group_rows,
            )
            first_row = published.numbers[MAIN_TABLE].first + skipped
            yield Band(partition, first_row, (), (rows,), published=published)
