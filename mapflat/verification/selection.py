"""Which flat rows a comparison covers: those of some parts, without the others in their files.

It reads a published column only where a child table's rows must be told from its parent's counts.
"""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from mapflat.flatten.columns import FlatColumn, FlatTable
from mapflat.ledger.manifest import MAIN_TABLE, RowNumbers
from mapflat.verification.arrays import Numbers, numbers_of
from mapflat.verification.engine import ROW_POSITION, SizedFile, open_engine
from mapflat.verification.published import Positions, PublishedFiles, PublishedSet, StoredSizes

# The rows from one position up to, and without, another.
Interval = tuple[int, int]

_COUNTS_PER_BATCH = 1 << 16


class RowRuns(Struct, frozen=True):
    """Consecutive runs of rows, each with a label: its partition, or its first row's number."""

    labels: Numbers
    starts: Numbers  # with the number of rows at the end

    @classmethod
    def of(cls, runs: Iterable[tuple[str | int, int]], label_type: type = object) -> RowRuns:
        """From the label and the length of each run."""
        runs = list(runs)
        labels: Numbers = np.array([label for label, _ in runs], label_type)
        return cls(labels, np.cumsum([0, *(length for _, length in runs)]))

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def rows(self) -> int:
        return int(self.starts[-1])

    def runs_at(self, rows: Numbers) -> Numbers:
        """Which run each row is in. Rows past the end count for the last."""
        return np.minimum(np.searchsorted(self.starts, rows, "right"), len(self)) - 1

    def labels_at(self, rows: Numbers) -> Numbers:
        return self.labels[self.runs_at(rows)]


class FolderColumns(Struct, frozen=True, kw_only=True):
    """Some columns of a table that lie in one folder, and the files to read them from."""

    names: list[str]
    files: list[SizedFile]
    positions: list[Positions]  # for each file. An older file of a table may lack columns.
    # A file that has all columns, and so tells their types.
    newest_file: SizedFile
    newest_positions: Positions


class SelectedRows(Struct, frozen=True, kw_only=True):
    """The rows of one flat table that are compared."""

    table: FlatTable
    folders: list[FolderColumns]
    sizes: StoredSizes  # of the files as a whole
    gaps: list[Interval]  # the rows of the files, end to end, that are left out
    skipped_rows: int  # those of a leading gap that need not even be read
    # Of the rows that are left.
    partitions: RowRuns
    numbering: RowRuns

    @property
    def rows(self) -> int:
        return self.partitions.rows

    @property
    def early_end(self) -> int | None:
        """Where reading may stop, if the files end with a gap."""
        if self.gaps and self.gaps[-1][1] == self.sizes.rows:
            return self.gaps[-1][0]
        return None

    def row_numbers(self, rows: Numbers) -> Numbers:
        """The numbers that the rows at these positions should have."""
        if not self.numbering:
            return rows
        runs = self.numbering.runs_at(rows)
        return self.numbering.labels[runs] + rows - self.numbering.starts[runs]

    def narrowed(self, fields: Collection[str], *, with_row_numbers: bool) -> SelectedRows:
        """The same rows, with only the columns that come from some top-level fields."""

        def is_wanted(column: FlatColumn) -> bool:
            return column.path[0] in fields if column.path else with_row_numbers

        columns = tuple(filter(is_wanted, self.table.columns))
        containers = tuple(
            container for container in self.table.containers if container.path[0] in fields
        )
        return self.of_table(FlatTable(self.table.name, self.table.root, columns, containers))

    def of_table(self, table: FlatTable) -> SelectedRows:
        """The same rows, with only the columns that are left in `table`."""
        folders = []
        for folder in self.folders:
            names = [
                column.name for column in table.columns if column.name in folder.newest_positions
            ]
            if names:
                folders.append(replace(folder, names=names))
        return replace(self, table=table, folders=folders)


def select_rows(
    published: PublishedFiles, sets: Sequence[PublishedSet], part_ids: Collection[str]
) -> dict[str, SelectedRows]:
    """By table, the rows that some parts have in `sets`."""
    return {name: _select(published, name, sets, part_ids) for name in published.tables}


def _select(
    published: PublishedFiles, table: str, sets: Sequence[PublishedSet], part_ids: Collection[str]
) -> SelectedRows:
    gaps: list[Interval] = []
    partitions: list[tuple[str, int]] = []
    numbering: list[tuple[int, int]] = []
    first_row = 0
    for file_set in sets:
        gaps_in_set = _rows_of_other_parts(file_set, part_ids)
        if table != MAIN_TABLE and gaps_in_set:
            gaps_in_set = _gaps_in_child_table(published, file_set, table, gaps_in_set)
        gaps += [(first_row + start, first_row + end) for start, end in gaps_in_set]
        left_out = sum(end - start for start, end in gaps_in_set)
        partitions.append((file_set.partition, max(file_set.rows(table) - left_out, 0)))
        numbering += _numbers_outside(file_set.row_numbers[table], gaps_in_set)
        first_row += file_set.rows(table)

    skipped_rows = 0
    if gaps and gaps[0][0] == 0 and _can_skip_into(sets[0]):
        skipped_rows = min(gaps[0][1], sets[0].rows(table))
    return SelectedRows(
        table=published.tables[table],
        folders=[_folder(published, suffix, sets) for suffix in published.suffixes[table]],
        sizes=StoredSizes.total([file_set.sizes[table] for file_set in sets]),
        gaps=gaps,
        skipped_rows=skipped_rows,
        partitions=RowRuns.of(partitions),
        numbering=RowRuns.of(numbering, np.int64),
    )


def _can_skip_into(file_set: PublishedSet) -> bool:
    """Whether DuckDB can start at a row of the set: only within a file, and by its position."""
    if any(len(files) > 1 for files in file_set.files.values()):
        return False
    return not any(map(hides_row_positions, file_set.positions.values()))


def hides_row_positions(column_names: Iterable[str]) -> bool:
    """Whether a column has the name by which DuckDB gives each row's position."""
    return ROW_POSITION in map(str.lower, column_names)


def _folder(published: PublishedFiles, suffix: str, sets: Sequence[PublishedSet]) -> FolderColumns:
    newest = published.newest
    assert newest
    files: list[SizedFile] = []
    positions: list[Positions] = []
    for file_set in sets:
        files += file_set.files[suffix]
        positions += [file_set.positions[suffix]] * len(file_set.files[suffix])
    return FolderColumns(
        names=list(newest.positions[suffix]),
        files=files,
        positions=positions,
        newest_file=newest.files[suffix][0],
        newest_positions=newest.positions[suffix],
    )


def _rows_of_other_parts(file_set: PublishedSet, part_ids: Collection[str]) -> list[Interval]:
    gaps: list[Interval] = []
    end = 0
    for row_range in file_set.ranges:
        start = end
        end += row_range.rows
        if row_range.parts[0].id in part_ids or start == end:
            continue
        if gaps and gaps[-1][1] == start:
            start, _ = gaps.pop()
        gaps.append((start, end))
    return gaps


def _gaps_in_child_table(
    published: PublishedFiles, file_set: PublishedSet, table: str, gaps: list[Interval]
) -> list[Interval]:
    """The rows of a child table that belong to the parent's gaps, going by the parent's counts."""
    count_column = published.tables[MAIN_TABLE].branch(table).columns["value"].name
    suffix = next(
        suffix
        for suffix in published.suffixes[MAIN_TABLE]
        if count_column in file_set.positions[suffix]
    )
    position = file_set.positions[suffix][count_column]
    with open_engine() as engine:
        batches = engine.read(file_set.files[suffix], [position], _COUNTS_PER_BATCH)
        counts = [numbers_of(column) for (column,) in batches]
    items_before = np.cumsum(np.concatenate([[0], *counts]))
    return [(start, end) for start, end in items_before.take(gaps, mode="clip").tolist()]


def kept_between(start: int, end: int, gaps: Sequence[Interval]) -> Iterator[Interval]:
    """The runs of rows from `start` up to `end` that lie in no gap."""
    first_gap = max(bisect.bisect_right(gaps, (start, math.inf)) - 1, 0)
    for gap_start, gap_end in itertools.islice(gaps, first_gap, None):
        if gap_start >= end:
            break
        if gap_start > start:
            yield start, gap_start
        start = max(start, gap_end)
    if start < end:
        yield start, end


def _numbers_outside(runs: list[RowNumbers], gaps: list[Interval]) -> Iterator[tuple[int, int]]:
    """The first number and the length of each run of row numbers that the gaps leave."""
    run_start = 0
    for run in runs:
        for start, end in kept_between(run_start, run_start + run.rows, gaps):
            yield run.first + start - run_start, end - start
        run_start += run.rows
