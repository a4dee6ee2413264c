"""Validate: read the consolidated files back, and check them against the source."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable, Iterator

from msgspec import Struct

from mapflat.ledger.integrity import has_checksum
from mapflat.ledger.records import CHECK_NAMES, Check, CheckName
from mapflat.pipeline.consolidate.file_plan import WritePlan
from mapflat.pipeline.consolidate.stage import Consolidated
from mapflat.pipeline.convert.stage import Converted
from mapflat.pipeline.convert.units import divide_evenly
from mapflat.pipeline.discover.stage import Discovered
from mapflat.pipeline.job import Job
from mapflat.pipeline.validate.files import CheckTask, Finding, check_files
from mapflat.pipeline.validate.manifest import manifest_problems
from mapflat.text import counted

_SHOWN = 3
# Smaller tasks would spend longer on the footer than on the data.
_LEAST_TASK_SIZE = 2 << 20
_ADVICE = "Nothing was published. Run again; if it recurs, keep the source and report a bug."


class Validation(Struct, frozen=True):
    version: str
    checks: tuple[Check, ...]

    @property
    def passed(self) -> bool:
        return {check.name for check in self.checks if check.passed} == set(CHECK_NAMES)


def validate(
    job: Job, discovered: Discovered, converted: Converted, consolidated: Consolidated
) -> Validation:
    findings = _check_all_files(job, consolidated)
    problems = manifest_problems(discovered, consolidated.file_sets)
    findings += [("row_count", problem) for problem in problems]
    findings += [("content", problem) for problem in _altered_origins(job, converted)]
    checks = []
    for name, success in _success_messages(job, converted, consolidated).items():
        failures = list(dict.fromkeys(text for check, text in findings if check == name))
        checks.append(Check(name, not failures, _summary(failures) if failures else success))
    return Validation(consolidated.version, tuple(checks))


def _check_all_files(job: Job, consolidated: Consolidated) -> list[Finding]:
    total = sum(plan.size for plan in consolidated.writes)
    task_size = total + 1
    if job.runner.executor:
        task_size = max(total // (2 * job.runner.capacity.workers), _LEAST_TASK_SIZE)
    tasks: list[CheckTask] = []
    divide_fields = functools.cache(functools.partial(_divide_fields, consolidated))
    for plan in consolidated.writes:
        tasks += _tasks(job, consolidated, plan, task_size, divide_fields)
    findings: list[Finding] = []
    done = 0
    job.report("validate", done, total)
    for task_findings, task in zip(job.runner.map(check_files, tasks), tasks, strict=True):
        findings += task_findings
        done += task.size
        job.report("validate", done, total)
    return findings


def _success_messages(
    job: Job, converted: Converted, consolidated: Consolidated
) -> dict[CheckName, str]:
    rows = sum(file_set.rows for file_set in consolidated.file_sets)
    columns = [column for folder in consolidated.folders for column in folder.table.columns]
    kept = sum(column.role == "kept" for column in columns)
    content = "every column's digest equals the source's"
    if any(group.summary.reused for plan in consolidated.writes for group in plan.groups):
        content = "every column has the source's digest or its very pages"
    if any(band.band.is_copied for band in converted.bands):
        content += ", and every copied chunk has its published bytes"
    settings = job.settings
    return {
        "row_count": f"{counted(rows, 'row')}, as in the source",
        "format_version": f"{settings.version_key} = {settings.version_value} in every file",
        "flat_schema": f"{counted(len(columns), 'column')}, {kept or 'none'} kept nested",
        "content": content,
    }


def _summary(failures: list[str]) -> str:
    shown = failures[:_SHOWN]
    if len(failures) > _SHOWN:
        shown.append(f"and {len(failures) - _SHOWN:,} more")
    return f"{'; '.join(shown)}. {_ADVICE}"


def _altered_origins(job: Job, converted: Converted) -> Iterator[str]:
    """The published files that rows were taken from, and that no longer have their checksums.

    Decay that left a stamp alone would otherwise pass into a file with a new checksum.
    """
    origins = (band.band.published for band in converted.bands)
    files = list({file: None for origin in origins if origin for file in origin.files})
    tasks = [(job.output, file) for file in files if job.output]
    for file, is_intact in zip(files, job.runner.map(has_checksum, tasks), strict=True):
        if not is_intact:
            yield (
                f"the published {file.within_dest(job.dataset.name)} has lost its checksum; "
                "restore it, or delete it to have it made again from its originals"
            )


def _divide_fields(consolidated: Consolidated, table: str, count: int) -> list[tuple[str, ...]]:
    """A table's fields in up to `count` sets, with about as many flat columns in each."""
    columns_by_field: Counter[str] = Counter()
    for folder in consolidated.folders:
        if folder.table.name == table:
            columns_by_field.update(str(c.path[0]) for c in folder.table.columns if c.path)
    return divide_evenly(columns_by_field, count) or [()]


def _tasks(
    job: Job,
    consolidated: Consolidated,
    plan: WritePlan,
    task_size: int,
    divide_fields: Callable[[str, int], list[tuple[str, ...]]],
) -> Iterator[CheckTask]:
    """Tasks for runs of row groups; and where those are too few to go round, for some fields."""
    folders = [folder for folder in consolidated.folders if folder.table.name == plan.table]
    wanted_tasks = max(round(plan.size / task_size), 1)
    if len(plan.files) > 1:  # each task would read all their footers, which is much of the work
        wanted_tasks = 1
    group_count = max(len(plan.groups), 1)
    groups_per_task = math.ceil(group_count / wanted_tasks)
    field_sets = divide_fields(plan.table, math.ceil(wanted_tasks / group_count))
    planned_rows = [group.rows_by_file for group in plan.groups]
    for start in range(0, group_count, groups_per_task):
        groups = dict(enumerate(plan.groups[start : start + groups_per_task], start))
        size = sum(group.summary.size for group in groups.values())
        for fields in field_sets:
            yield CheckTask(
                output=job.output,
                incoming_folders=[consolidated.incoming_folders[f.suffix] for f in folders],
                paths=[file.path for file in plan.files],
                planned_rows=planned_rows,
                groups=groups,
                fields=fields,
                size=size // len(field_sets),
                settings=job.settings,
                memory=job.runner.capacity.unit_memory,
                tuning=job.tuning,
            )
