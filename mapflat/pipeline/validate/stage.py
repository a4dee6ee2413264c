"""Validate: read the consolidated files back, and check them against the source."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from msgspec import Struct

from mapflat.config import Settings
from mapflat.errors import MapflatError
from mapflat.execution.capacity import memory_slot
from mapflat.flatten.digest import combined
from mapflat.flatten.flat_digest import FlatDigest
from mapflat.flatten.hashing import row_weights
from mapflat.flatten.json_reader import JsonReader
from mapflat.ledger.integrity import has_checksum
from mapflat.ledger.records import CHECK_NAMES, Check, CheckName
from mapflat.output.flat_file import FlatFile
from mapflat.output.sparse_columns import SparseColumns
from mapflat.output.table_files import TableFiles, read_column
from mapflat.pipeline.consolidate.file_plan import PlannedGroup, WritePlan
from mapflat.pipeline.consolidate.published_chunks import PublishedChunks
from mapflat.pipeline.consolidate.stage import Consolidated
from mapflat.pipeline.convert.stage import Converted
from mapflat.pipeline.convert.units import divide_evenly
from mapflat.pipeline.discover.stage import Discovered
from mapflat.pipeline.job import Job
from mapflat.pipeline.validate.copies import wrongly_copied
from mapflat.pipeline.validate.manifest import manifest_problems
from mapflat.storage import Location
from mapflat.text import counted
from mapflat.tuning import Tuning

_SHOWN = 3
# Smaller tasks would spend longer on the footer than on the data.
_LEAST_TASK_SIZE = 2 << 20
_ADVICE = "Nothing was published. Run again; if it recurs, keep the source and report a bug."

Finding = tuple[CheckName, str]


class Validation(Struct, frozen=True):
    version: str
    checks: tuple[Check, ...]

    @property
    def passed(self) -> bool:
        return {check.name for check in self.checks if check.passed} == set(CHECK_NAMES)


@dataclass(frozen=True, kw_only=True)
class _Task:
    output: Location | None  # the dataset's main folder, which copied chunks came from
    incoming_folders: list[Location]  # of the table's folders
    paths: list[str]  # one, or a bundle's
    settings: Settings
    memory: int
    tuning: Tuning
    cuts: list[tuple[int, ...]]  # of all row groups, also those that other tasks check
    groups: dict[int, PlannedGroup]
    fields: tuple[str, ...]
    size: int


def validate(
    job: Job, discovered: Discovered, converted: Converted, consolidated: Consolidated
) -> Validation:
    total = sum(segment.size for segment in consolidated.writes)
    task_size = max(total // (2 * job.runner.capacity.workers), _LEAST_TASK_SIZE)
    task_size = total + 1 if job.runner.executor is None else task_size
    tasks = [
        task for plan in consolidated.writes for task in _tasks(job, consolidated, plan, task_size)
    ]
    findings: list[Finding] = []
    job.report("validate", done := 0, total)
    for found, task in zip(job.runner.map(_check, tasks), tasks, strict=True):
        findings += found
        job.report("validate", done := done + task.size, total)
    problems = manifest_problems(discovered, consolidated.file_sets)
    findings += [("row_count", problem) for problem in problems]
    findings += [("content", problem) for problem in _altered_origins(job, converted)]
    rows = sum(file_set.rows for file_set in consolidated.file_sets)
    content = "every column's digest equals the source's"
    if any(band.band.is_copied for band in converted.bands):
        content += ", and every copied chunk has its published bytes"

    settings, columns = job.settings, [c for f in consolidated.folders for c in f.table.columns]
    kept = sum(column.role == "kept" for column in columns)
    passed: dict[CheckName, str] = {
        "row_count": f"{counted(rows, 'row')}, as in the source",
        "format_version": f"{settings.version_key} = {settings.version_value} in every file",
        "flat_schema": f"{counted(len(columns), 'column')}, {kept or 'none'} kept nested",
        "content": content,
    }
    checks = []
    for name, detail in passed.items():
        texts = list(dict.fromkeys(text for check, text in findings if check == name))
        more = f"; and {len(texts) - _SHOWN:,} more" if len(texts) > _SHOWN else ""
        failed = f"{'; '.join(texts[:_SHOWN])}{more}. {_ADVICE}"
        checks.append(Check(name, not texts, failed if texts else detail))
    return Validation(consolidated.version, tuple(checks))


def _altered_origins(job: Job, converted: Converted) -> Iterator[str]:
    """The published files that rows were taken from, and that no longer have their checksums.

    Decay that left a stamp alone would otherwise pass into a file with a new checksum.
    """
    origins = (each.band.published for each in converted.bands)
    files = list({file: None for origin in origins if origin for file in origin.files})
    tasks = [(job.output, file) for file in files if job.output]
    for file, is_intact in zip(files, job.runner.map(has_checksum, tasks), strict=True):
        if not is_intact:
            yield (
                f"the published {file.within_dest(job.dataset.name)} has lost its checksum; "
                "restore it, or delete it to have it made again from its originals"
            )


def _tasks(job: Job, consolidated: Consolidated, plan: WritePlan, size: int) -> Iterator[_Task]:
    """Runs of row groups; where those are too few to go round, some of their fields."""
    folders = [folder for folder in consolidated.folders if folder.table.name == plan.table]
    incoming_folders, paths = (
        [consolidated.incoming_folders[f.suffix] for f in folders],
        [f.path for f in plan.files],
    )
    widths = Counter(str(c.path[0]) for f in folders for c in f.table.columns if c.path)
    # Each task reads the footers anew, which in a bundle is much of the work.
    wanted = 1 if len(paths) > 1 else max(round(plan.size / size), 1)
    count = max(len(plan.groups), 1)
    step, shares = (
        math.ceil(count / wanted),
        divide_evenly(widths, math.ceil(wanted / count)) or [()],
    )
    cuts, memory = [group.rows_by_file for group in plan.groups], job.runner.capacity.unit_memory
    for start in range(0, count, step):
        groups = dict(enumerate(plan.groups[start : start + step], start))
        share = sum(group.summary.size for group in groups.values()) // len(shares)
        for fields in shares:
            yield _Task(
                output=job.output,
                incoming_folders=incoming_folders,
                paths=paths,
                settings=job.settings,
                memory=memory,
                tuning=job.tuning,
                cuts=cuts,
                groups=groups,
                fields=fields,
                size=share,
            )


def _check(task: _Task) -> list[Finding]:
    findings: list[Finding] = []
    where = " to ".join(dict.fromkeys((task.paths[0], task.paths[-1])))
    has_copies = any(group.copy_of for group in task.groups.values())

    def opened(path: str) -> TableFiles:
        return TableFiles(
            [
                FlatFile(incoming / path, read_whole=has_copies)
                for incoming in task.incoming_folders
            ],
            tuning=task.tuning,
        )

    try:
        segments = list(task.incoming_folders[0].concurrently(opened, task.paths))
        for n, (path, segment) in enumerate(zip(task.paths, segments, strict=True)):
            for file, first in zip(segment.files, segments[0].files, strict=True):
                found = _check_footer(file, first, [cuts[n] for cuts in task.cuts], task.settings)
                findings += ((name, f"{path}: {text}") for name, text in found)
        if any(name != "format_version" for name, _ in findings):
            problems = ["it cannot be compared while rows or columns differ"]
        else:
            with memory_slot(task.memory):
                problems = list(_check_content(segments, task))
    except MapflatError as error:
        problems = [f"it cannot be read back: {error.cause}"]
    except (ValueError, IndexError) as error:  # text or codes that are not what was written
        problems = [f"it cannot be read back: {error}"]
    return findings + [("content", f"{where}: {text}") for text in problems]


def _check_footer(
    file: FlatFile, first: FlatFile, planned_rows: list[int], settings: Settings
) -> Iterator[Finding]:
    """`first` is the file whose column map the content of this one is read by."""
    rows = [group.num_rows for group in file.meta.row_groups]
    if rows != planned_rows or file.meta.num_rows != sum(rows):
        yield "row_count", f"it has {sum(rows):,} rows where the source has {sum(planned_rows):,}"
    key, value = settings.version_key, settings.version_value
    if (found := file.meta.key_values.get(key.encode())) != value.encode():
        yield "format_version", f"its footer has {'no' if found is None else 'the wrong'} {key}"
    if file is not first:
        if (file.fields, file.column_map.table) != (first.fields, first.column_map.table):
            yield "flat_schema", "its columns differ from those of the other Hive folders"
        return
    expected = {field.name: field for field in file.column_map.table.fields}
    if len({field.name.casefold() for field in file.fields}) < len(file.fields):
        yield "flat_schema", "two columns have the same name"
    for field in file.fields:
        if field != (planned := expected.pop(field.name, None)):
            yield "flat_schema", f"column {field.name!r} is {field}, not {planned or 'planned'}"
    yield from (("flat_schema", f"column {name!r} is missing") for name in expected)


def _check_content(segments: list[TableFiles], task: _Task) -> Iterator[str]:
    table = segments[0].table
    json = JsonReader(task.tuning)
    published = PublishedChunks(task.output, table.name) if task.output else None
    for number, group in task.groups.items():
        expected = group.summary.digests
        wrong = sorted(expected.keys() - {str(b.path[0]) for b in table.branch().children})
        converted = task.fields
        if group.copy_of and published:
            converted = tuple(field for field in task.fields if field in expected)
            copied = set(task.fields) - set(converted)
            wrong += wrongly_copied(segments[0], number, copied, published, group.copy_of)
        if converted:
            wrong += _with_other_digests(segments, number, group, converted, json, task.tuning)
        wrong += _misnumbered(segments, number, group)
        last_row = group.first_row + group.summary.rows - 1
        for name in dict.fromkeys(wrong):
            yield f"{name!r} differs from the source in rows {group.first_row:,} to {last_row:,}"


def _with_other_digests(
    segments: list[TableFiles],
    number: int,
    group: PlannedGroup,
    fields: tuple[str, ...],
    json: JsonReader,
    tuning: Tuning,
) -> list[str]:
    """Those of `fields` whose flat cells in a row group do not give the source's digest."""
    # The last file first, or two chunks that were cut apart at the wrong row would make up for
    # each other.
    segment, *following = reversed(segments)
    by_file = np.split(
        row_weights(group.summary.rows), np.cumsum(group.rows_by_file[:-1], dtype=int)
    )
    weights = np.concatenate(by_file[::-1])
    branches = [segment.table.branch(field) for field in fields]
    expected = {field: group.summary.digests[field] for field in fields}

    def digest() -> FlatDigest:
        sparse = None
        is_long = group.summary.rows >= tuning.short_column_rows
        if is_long and not following and len(segment.files) == 1:
            sparse = SparseColumns(segment.files[0], number, expected)
        read = segment.cells(number, expected, following, skipped=sparse.names if sparse else ())
        return FlatDigest(weights, read, json, tuning, sparse)

    if digest().of_all(branches) == combined(expected):
        return []
    one_by_one = digest()
    named = zip(fields, branches, strict=True)
    return [field for field, branch in named if one_by_one.of(branch) != expected[field]] or list(
        fields
    )


def _misnumbered(segments: list[TableFiles], number: int, group: PlannedGroup) -> Iterator[str]:
    """The columns of row numbers that are wrong in a row group."""
    edges = itertools.pairwise(itertools.accumulate(group.rows_by_file, initial=group.first_row))
    names = [column.name for column in segments[0].table.columns if column.role == "row"]
    for segment, (start, end) in zip(segments, edges, strict=True):
        for file, name in itertools.product(segment.files, names):
            if not np.array_equal(read_column(file, number, name).data, np.arange(start, end)):
                yield name
