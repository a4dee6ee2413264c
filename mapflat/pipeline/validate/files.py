"""One task of validate: read some row groups of new files back, and say what is wrong with them.

It reads the new files, and the published ones that chunks were copied from. It writes nothing.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from mapflat.config import Settings
from mapflat.errors import MapflatError
from mapflat.execution.capacity import memory_slot
from mapflat.flatten.digest import combined
from mapflat.flatten.flat_digest import FlatDigest
from mapflat.flatten.hashing import row_weights
from mapflat.flatten.json_reader import JsonReader
from mapflat.ledger.records import CheckName
from mapflat.output.flat_file import FlatFile
from mapflat.output.sparse_columns import SparseColumns
from mapflat.output.table_files import TableFiles, read_column
from mapflat.pipeline.consolidate.file_plan import PlannedGroup
from mapflat.pipeline.consolidate.published_chunks import PublishedChunks
from mapflat.pipeline.validate.copies import wrongly_copied, wrongly_reused
from mapflat.storage import Location
from mapflat.tuning import Tuning

# The check that failed, and why.
Finding = tuple[CheckName, str]


class CheckTask(Struct, frozen=True, kw_only=True):
    output: Location | None  # the dataset's main folder, which copied chunks came from
    incoming_folders: list[Location]  # one, or several where the table is split by columns
    paths: list[str]  # one, or those of small Hive folders that were converted together
    # For every row group, also those that other tasks check: its rows in each of the paths.
    planned_rows: list[tuple[int, ...]]
    groups: dict[int, PlannedGroup]  # to check, by number
    fields: tuple[str, ...]  # to check
    size: int  # for showing progress
    settings: Settings
    memory: int
    tuning: Tuning


def check_files(task: CheckTask) -> list[Finding]:
    findings: list[Finding] = []
    try:
        tables = _open(task)
        findings += _footer_findings(tables, task)
        if any(check != "format_version" for check, _ in findings):
            problems = ["it cannot be compared while rows or columns differ"]
        else:
            with memory_slot(task.memory):
                problems = list(_ContentCheck(tables, task).problems())
    except MapflatError as error:
        problems = [f"it cannot be read back: {error.cause}"]
    except (ValueError, IndexError) as error:  # text or codes that are not what was written
        problems = [f"it cannot be read back: {error}"]
    where = task.paths[0]
    if len(task.paths) > 1:
        where += f" to {task.paths[-1]}"
    return findings + [("content", f"{where}: {problem}") for problem in problems]


def _open(task: CheckTask) -> list[TableFiles]:
    """The files under each of the task's paths."""
    has_copies = any(group.copy_of for group in task.groups.values())

    def open_path(path: str) -> TableFiles:
        files = [FlatFile(folder / path, read_whole=has_copies) for folder in task.incoming_folders]
        return TableFiles(files, tuning=task.tuning)

    return list(task.incoming_folders[0].concurrently(open_path, task.paths))


def _footer_findings(tables: list[TableFiles], task: CheckTask) -> Iterator[Finding]:
    for number, (path, table) in enumerate(zip(task.paths, tables, strict=True)):
        planned_rows = [rows_by_path[number] for rows_by_path in task.planned_rows]
        for file, first in zip(table.files, tables[0].files, strict=True):
            for check, problem in _check_footer(file, first, planned_rows, task.settings):
                yield check, f"{path}: {problem}"


def _check_footer(
    file: FlatFile, first: FlatFile, planned_rows: list[int], settings: Settings
) -> Iterator[Finding]:
    """`first` is the file whose column map the content of this one is read by."""
    rows = [group.num_rows for group in file.meta.row_groups]
    if rows != planned_rows or file.meta.num_rows != sum(rows):
        yield "row_count", f"it has {sum(rows):,} rows where the source has {sum(planned_rows):,}"
    key = settings.version_key
    version = file.meta.key_values.get(key.encode())
    if version is None:
        yield "format_version", f"its footer has no {key}"
    elif version != settings.version_value.encode():
        yield "format_version", f"its footer has the wrong {key}"
    if file is not first:
        if (file.fields, file.column_map.table) != (first.fields, first.column_map.table):
            yield "flat_schema", "its columns differ from those of the other Hive folders"
        return
    expected = {field.name: field for field in file.column_map.table.fields}
    if len({field.name.casefold() for field in file.fields}) < len(file.fields):
        yield "flat_schema", "two columns have the same name"
    for field in file.fields:
        planned = expected.pop(field.name, None)
        if field != planned:
            yield "flat_schema", f"column {field.name!r} is {field}, not {planned or 'planned'}"
    for name in expected:
        yield "flat_schema", f"column {name!r} is missing"


class _ContentCheck:
    """Proves each field by its digest, or by its bytes where its chunks were not encoded anew."""

    def __init__(self, tables: list[TableFiles], task: CheckTask) -> None:
        self._tables = tables
        self._task = task
        self._flat_table = tables[0].table
        self._json = JsonReader(task.tuning, only_hashed=True)
        self._published = None
        if task.output:
            self._published = PublishedChunks(task.output, self._flat_table.name)

    def problems(self) -> Iterator[str]:
        for number, group in self._task.groups.items():
            rows = f"rows {group.first_row:,} to {group.first_row + group.summary.rows - 1:,}"
            for name in dict.fromkeys(self._wrong_fields(number, group)):
                yield f"{name!r} differs from the source in {rows}"

    def _wrong_fields(self, number: int, group: PlannedGroup) -> Iterator[str]:
        summary = group.summary
        in_output = {str(branch.path[0]) for branch in self._flat_table.branch().children}
        yield from sorted({*summary.digests, *summary.reused} - in_output)
        fields = self._task.fields
        reused = {field: summary.reused[field] for field in fields if field in summary.reused}
        encoded = [field for field in fields if field not in reused]
        if reused:
            yield from wrongly_reused(self._tables[0], number, reused)
        if group.copy_of and self._published:
            copied = {field for field in encoded if field not in summary.digests}
            encoded = [field for field in encoded if field not in copied]
            yield from wrongly_copied(
                self._tables[0], number, copied, self._published, group.copy_of
            )
        if encoded:
            expected = {field: summary.digests[field] for field in encoded}
            yield from self._with_other_digests(number, group, expected)
        yield from self._misnumbered(number, group)

    def _with_other_digests(
        self, number: int, group: PlannedGroup, expected: dict[str, int]
    ) -> list[str]:
        """The fields whose flat cells in a row group do not give their `expected` digests."""
        branches = {field: self._flat_table.branch(field) for field in expected}
        whole = self._digest(number, group, set(expected))
        if whole.of_all(list(branches.values())) == combined(expected):
            return []
        by_field = self._digest(number, group, set(expected))
        wrong = [field for field in expected if by_field.of(branches[field]) != expected[field]]
        return wrong or list(expected)

    def _digest(self, number: int, group: PlannedGroup, fields: set[str]) -> FlatDigest:
        # The last file first, or two chunks that were cut apart at the wrong row would make up for
        # each other.
        last, *earlier = reversed(self._tables)
        weights = row_weights(group.summary.rows)
        if earlier:
            weights_by_file = np.split(weights, np.cumsum(group.rows_by_file[:-1]))
            weights = np.concatenate(weights_by_file[::-1])
        sparse = None
        is_one_file = not earlier and len(last.files) == 1
        if is_one_file and group.summary.rows >= self._task.tuning.short_column_rows:
            sparse = SparseColumns(last.files[0], number, fields)
        read = last.cells(number, fields, earlier, skipped=sparse.names if sparse else ())
        return FlatDigest(weights, read, self._json, self._task.tuning, sparse)

    def _misnumbered(self, number: int, group: PlannedGroup) -> Iterator[str]:
        """The columns of row numbers that are wrong in a row group."""
        names = [column.name for column in self._flat_table.columns if column.role == "row"]
        for name in names:
            start = group.first_row
            for table, rows in zip(self._tables, group.rows_by_file, strict=True):
                expected = np.arange(start, start + rows)
                start += rows
                for file in table.files:
                    if not np.array_equal(read_column(file, number, name).data, expected):
                        yield name
