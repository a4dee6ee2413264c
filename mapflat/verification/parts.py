"""Comparing some parts with their flat rows, cell by cell, on the workers."""

from __future__ import annotations

import numpy as np
from msgspec import Struct, structs
from msgspec.structs import replace

from mapflat.ledger.manifest import MAIN_TABLE
from mapflat.pipeline.discover.stage import SourceSchema, source_schema
from mapflat.pipeline.job import Job
from mapflat.text import counted
from mapflat.verification.compare import run_task
from mapflat.verification.pairing import PartIds, PartPairing
from mapflat.verification.published import PublishedFiles, source_fields
from mapflat.verification.schemas import require_covered
from mapflat.verification.selection import SelectedRows, select_rows
from mapflat.verification.task import ComparisonTask
from mapflat.verification.task_planning import plan_tasks
from mapflat.verification.verdict import Difference, MismatchError, Substitute, earliest


class PartFindings(Struct):
    """What the comparison of some parts found."""

    problems: list[str] = []
    difference: Difference | None = None
    substitutes: set[Substitute] = set()
    dropped: tuple[str, ...] = ()  # the source's columns that rules leave out

    def add(self, other: PartFindings) -> None:
        self.problems += other.problems
        self.difference = self.difference or other.difference
        self.substitutes |= other.substitutes
        self.dropped = tuple(dict.fromkeys((*self.dropped, *other.dropped)))


def compare_parts(
    job: Job, published: PublishedFiles, pairing: PartPairing, groups: list[PartIds]
) -> PartFindings:
    """Compare the parts in `groups`, which are in row order. Raises MismatchError for a schema."""
    ids = [part_id for group in groups for part_id in group]
    originals = tuple(pairing.originals[part_id] for part_id in ids)
    job = replace(job, dataset=replace(job.dataset, parts=originals))

    def select(parts: slice) -> dict[str, SelectedRows]:
        chosen = set(ids[parts])
        return select_rows(published, pairing.sets_of(chosen), chosen)

    whole = _whole_task(job, source_schema(job), select(slice(None)))
    findings = PartFindings(dropped=whole.source.dropped)
    row_problem = _row_count_problem(whole, pairing, groups)
    if row_problem:
        findings.problems.append(row_problem)

    # Parts can be compared apart only if each has its own flat rows, and the right number of them.
    are_separable = len(groups) == len(ids) and not row_problem
    workers = job.runner.capacity.workers if job.runner.executor else 1
    tasks = plan_tasks(whole, workers, select if are_separable else None)
    differences = [_first_misplaced(whole)]
    size = job.dataset.size
    job.report("verify", 0, size)
    for done, result in enumerate(job.runner.map(run_task, tasks), 1):
        differences.append(result.difference)
        findings.substitutes.update(result.substitutes)
        job.report("verify", size * done // len(tasks), size)

    first = earliest(differences)
    if first:
        findings.difference = _with_its_part(first, whole)
        findings.problems.append(str(findings.difference))
    return findings


def _whole_task(job: Job, source: SourceSchema, tables: dict[str, SelectedRows]) -> ComparisonTask:
    """The task of all columns and parts, provided that the output has a place for each column."""
    fields = source_fields({name: selected.table for name, selected in tables.items()})
    keys = source.partition_keys
    folded_keys = tuple(key for key in keys if key in fields and not source.root.child(key))
    for key in keys:
        if folded_keys and key not in folded_keys:
            raise MismatchError(f"the Hive key {key} has no column in the output")
    for selected in tables.values():
        with_columns = {column.path[0] for column in selected.table.columns if column.path}
        for node in selected.table.root.children:
            if node.name not in with_columns:
                raise MismatchError(f"the source's {node.name} has no column in the output")
    for schema in source.variants.values():
        require_covered(schema, fields.values(), job.settings)
    return ComparisonTask(
        folder=job.dataset.folder,
        source=source,
        tables=tables,
        settings=job.settings,
        capacity=job.runner.capacity,
        folded_keys=folded_keys,
        fields=fields,
        checks_row_numbers=True,
    )


def _row_count_problem(
    whole: ComparisonTask, pairing: PartPairing, groups: list[PartIds]
) -> str | None:
    source = whole.source
    if whole.main.rows != source.rows:
        return f"the source has {counted(source.rows, 'row')}, the output {whole.main.rows:,}"
    flat_rows = pairing.flat_rows
    parts = iter(source.parts)
    for group in groups:
        if sum(next(parts).rows for _ in group) != flat_rows[group]:
            path = pairing.originals[group[0]].path
            return f"{path} has another number of rows than the output has of it"
    return None


def _first_misplaced(whole: ComparisonTask) -> Difference | None:
    # A row can be in the wrong Hive folder only where a part or a file starts.
    starts = np.union1d(whole.partitions.starts, whole.main.partitions.starts)
    starts = starts[starts < min(whole.partitions.rows, whole.main.rows)]
    return whole.misplaced(MAIN_TABLE, starts, starts)


def _with_its_part(difference: Difference, whole: ComparisonTask) -> Difference:
    part = int(whole.partitions.runs_at(np.array(difference.row)))
    return structs.replace(
        difference,
        part=whole.source.parts[part].path,
        row_in_part=difference.row - int(whole.partitions.starts[part]),
    )
