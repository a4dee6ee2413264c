"""Comparing some parts with their flat rows, cell by cell, shared out by columns."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from msgspec import structs

from mapflat.ledger.manifest import MAIN_TABLE
from mapflat.pipeline.discover.footers import BYTES_PER_VALUE
from mapflat.pipeline.discover.stage import SourceSchema, source_schema
from mapflat.pipeline.job import Job
from mapflat.text import counted
from mapflat.verification.compare import run_task
from mapflat.verification.pairing import Pairing
from mapflat.verification.published import Published, source_fields
from mapflat.verification.schemas import require_covered
from mapflat.verification.selection import PublishedTable, select_rows
from mapflat.verification.task import Task
from mapflat.verification.verdict import Difference, MismatchError, Substitute

# DuckDB holds buffers for every column that it reads, so a task takes about this many.
_COLUMNS_PER_TASK = 500


@dataclass
class Compared:
    problems: list[str] = field(default_factory=list)
    difference: Difference | None = None
    substitutes: set[Substitute] = field(default_factory=set)
    dropped: tuple[str, ...] = ()  # the source's columns that rules leave out

    def add(self, other: Compared) -> None:
        self.problems += other.problems
        self.difference = self.difference or other.difference
        self.substitutes |= other.substitutes
        self.dropped = tuple(dict.fromkeys((*self.dropped, *other.dropped)))


def compare_parts(
    job: Job, published: Published, pairing: Pairing, groups: list[tuple[str, ...]]
) -> Compared:
    """`groups` has the ids of the parts in row order: one in each, but for ranges of format 1."""
    ids = [part_id for group in groups for part_id in group]
    parts = tuple(pairing.originals[part_id] for part_id in ids)
    job = replace(job, dataset=replace(job.dataset, parts=parts))
    source = source_schema(job)
    tables = select_rows(published, pairing.sets_of(set(ids)), set(ids))
    whole = _whole_task(job, source, tables)
    main = tables[MAIN_TABLE].partitions
    compared = Compared(dropped=source.dropped)

    # A row can be in the wrong Hive folder only where a part or a file starts.
    starts = np.union1d(whole.partitions.starts, main.starts)
    starts = starts[starts < min(source.rows, main.rows)]
    differences = list(filter(None, [whole.misplaced(MAIN_TABLE, starts, starts)]))
    tasks = list(_shares(whole, job.runner.capacity.workers if job.runner.executor else 1))
    size = job.dataset.size
    job.report("verify", 0, size)
    for done, findings in enumerate(job.runner.map(run_task, tasks), 1):
        differences += findings.differences
        compared.substitutes.update(findings.substitutes)
        job.report("verify", size * done // len(tasks), size)

    source_rows = dict(zip(ids, (part.rows for part in source.parts), strict=True))
    flat_rows = pairing.flat_rows
    uneven = [
        group for group in groups if sum(map(source_rows.__getitem__, group)) != flat_rows[group]
    ]
    if main.rows != source.rows:
        rows = counted(source.rows, "row")
        compared.problems.append(f"the source has {rows}, the output {main.rows:,}")
    elif uneven:
        path = pairing.originals[uneven[0][0]].path
        compared.problems.append(f"{path} has another number of rows than the output has of it")
    if differences:
        compared.difference = _located(min(differences, key=lambda each: each.row), whole)
        compared.problems.append(str(compared.difference))
    return compared


def _whole_task(job: Job, source: SourceSchema, tables: dict[str, PublishedTable]) -> Task:
    settings = job.settings
    fields = source_fields({name: each.table for name, each in tables.items()})
    folded = tuple(k for k in source.partition_keys if k in fields and not source.root.child(k))
    if folded and (lost := [key for key in source.partition_keys if key not in folded]):
        raise MismatchError(f"the Hive key {lost[0]} has no column in the output")
    for each in tables.values():
        traced = {column.path[0] for column in each.table.columns if column.path}
        if lost := [node.name for node in each.table.root.children if node.name not in traced]:
            raise MismatchError(f"the source's {lost[0]} has no column in the output")
    for schema in source.variants.values():
        require_covered(schema, fields.values(), settings)
    return Task(
        folder=job.dataset.folder,
        source=source,
        schemas=[source.descriptions[part.path].root for part in source.parts],
        tables=tables,
        settings=settings,
        capacity=job.runner.capacity,
        folded=folded,
        fields=fields,
        row_numbers=True,
    )


def _shares(whole: Task, workers: int) -> Iterator[Task]:
    """Columns in groups of about equal work. Each top-level column is read once."""
    widths = Counter(str(c.path[0]) for c in whole.tables[""].table.columns if c.path)
    loads, rows = whole.source.column_loads, whole.source.rows
    work = {n: loads.get(n, 0) // BYTES_PER_VALUE + widths[n] * (rows + 1) for n in whole.fields}
    count = math.ceil(widths.total() / _COLUMNS_PER_TASK / workers) * workers
    totals = [0] * max(min(count, len(work)), 1)
    groups: list[set[str]] = [set() for _ in totals]
    for name in sorted(work, key=lambda name: -work[name]):
        groups[least := totals.index(min(totals))].add(name)
        totals[least] += work[name]
    for number, names in enumerate(groups):
        fields = {name: node for name, node in whole.fields.items() if name in names}
        tables = {name: each for name, each in whole.tables.items() if name in names}
        tables[""] = whole.tables[""].narrowed(names, row_numbers=not number)
        numbered = any(not column.path for column in tables[""].table.columns)
        yield replace(whole, fields=fields, tables=tables, row_numbers=numbered)


def _located(found: Difference, task: Task) -> Difference:
    number = min(int(task.partitions.numbers(np.array(found.row))), len(task.source.parts) - 1)
    within = found.row - int(task.partitions.starts[number])
    return structs.replace(found, part=task.source.parts[number].path, row_in_part=within)
