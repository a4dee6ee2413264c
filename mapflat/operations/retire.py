"""Which source files are safe to delete now.

Nothing is deleted, and the source is never written to. In DEST, the state and the audit trail get
the verdicts and the parts that were listed.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import Executor

from msgspec import Struct
from msgspec.structs import replace

from mapflat.config import ConfigLike
from mapflat.destinations.altered_files import check_and_note_altered
from mapflat.destinations.locking import BusyError, Waiting, locked
from mapflat.errors import MapflatError, NotReadyError
from mapflat.execution.runner import Progress, Runner, ignore_progress
from mapflat.ledger.assessment import Assessment
from mapflat.ledger.manifest import PartRecord, files_of
from mapflat.ledger.records import AuditEntry, entries_of, new_id, now
from mapflat.ledger.safety import (
    NOT_VERIFIED,
    Obstacles,
    deletable_parts,
    for_all_or_none,
    obstacles,
)
from mapflat.operations.each import for_each
from mapflat.operations.format_1_losses import warnings_on_format_1
from mapflat.outcome import explain
from mapflat.sources.freshness import are_unchanged
from mapflat.sources.snapshot import Dataset, SourcePart
from mapflat.sources.tables.opening import has_same_log
from mapflat.sources.tables.own_files import own_files
from mapflat.text import counted, size_text
from mapflat.version import VERSION
from mapflat.workspace import Select, Where, Workspace


class Blocked(Struct, frozen=True):
    """A dataset or file that must not be deleted. `name` is its path below SOURCE."""

    name: str
    reason: str


class Retirement(Struct, frozen=True):
    """The source files that may be deleted, with their size, and all that must stay."""

    files: list[str]  # paths or URLs
    blocked: list[Blocked]
    bytes: int = 0

    @property
    def ok(self) -> bool:
        """Whether nothing that was looked at has to stay."""
        return not self.blocked


def retire(
    source: Where,
    dest: Where,
    config: ConfigLike = None,
    *,
    select: Select = (),
    accept_dropped: bool = False,
    executor: Executor | None = None,
    progressed: Callable[[Progress], None] = ignore_progress,
) -> Retirement:
    """The source files that are safe to delete, and what is not and why. The decision is recorded.

    A part qualifies if it is unchanged since its verdict, and the published files that hold its
    rows have their checksums. What lacks a verdict is verified first. A part from which a rule
    dropped data qualifies only with `accept_dropped`. A Delta or Iceberg table is listed with all
    its files or with none.
    """
    workspace = Workspace.open(source, dest, config, select)
    datasets, skipped = workspace.everything()
    results = for_each(
        _Retirer(workspace, new_id(), accept_dropped).retire,
        (dataset for dataset in datasets if dataset.parts or dataset.problem),
        workspace.config,
        in_process=workspace.in_process,
        executor=executor,
        report=progressed,
    )
    files = []
    blocked = []
    for result in results:
        files += result.files
        blocked += result.blocked
    for dataset in datasets:
        skipped += dataset.skipped
    blocked += [Blocked(file.path, file.reason) for file in skipped if not file.is_side_file]
    return Retirement(files, blocked, bytes=sum(result.bytes for result in results))


class _Retirer(Struct, frozen=True):
    workspace: Workspace
    run_id: str
    accept_dropped: bool

    def retire(self, dataset: Dataset, runner: Runner) -> Retirement:
        """What may be deleted of one dataset. An error blocks this dataset alone."""
        try:
            return self._retirement_of(dataset, runner)
        except BusyError:  # on a worker: the coordinator runs it again, and waits for the lock
            raise
        except Exception as error:
            runner.check_stop()
            if os.environ.get("MAPFLAT_TRACEBACK") and not isinstance(error, MapflatError):
                raise
            return Retirement(files=[], blocked=[Blocked(dataset.name, explain(error))])

    def _retirement_of(self, dataset: Dataset, runner: Runner) -> Retirement:
        if dataset.problem:
            raise dataset.problem
        # This refuses a folder with files that may not be the table's, before anything is recorded.
        table_files = own_files(dataset.table) if dataset.table else []

        assessment, reasons = self._assess_and_verify(dataset, runner)
        for warning in warnings_on_format_1(assessment):
            reasons |= dict.fromkeys(deletable_parts(reasons), warning)
        reasons |= _parts_in_altered_files(assessment, deletable_parts(reasons), runner)
        if dataset.table:
            reasons = for_all_or_none(reasons)

        deletable = deletable_parts(reasons)
        blocked = _blocked(dataset, reasons)
        if not deletable:
            return Retirement(files=[], blocked=blocked)
        self._record(assessment, deletable, runner)
        files = table_files if dataset.table else deletable
        return Retirement(
            files=[(dataset.folder / file.path).url for file in files],
            blocked=blocked,
            bytes=sum(file.size for file in files),
        )

    def _assess_and_verify(self, dataset: Dataset, runner: Runner) -> tuple[Assessment, Obstacles]:
        """The assessment and its obstacles, after verifying the parts that lack only a verdict."""
        assessment = self.workspace.assess(dataset)
        reasons = obstacles(assessment, accept_dropped=self.accept_dropped)
        if NOT_VERIFIED not in reasons.values():
            return assessment, reasons

        from mapflat.verification.dataset import verify_dataset  # it brings in DuckDB

        verdict = verify_dataset(self.workspace, self.run_id, dataset, runner, only_new=True)
        why_not = verdict.not_recorded or verdict.message or "; ".join(verdict.not_covered)
        # Only a verdict that reached the ledger counts, so the ledger is asked again.
        assessment = self.workspace.assess(dataset)
        reasons = obstacles(assessment, accept_dropped=self.accept_dropped)
        for part, reason in reasons.items():
            if reason == NOT_VERIFIED:
                reasons[part] = f"{NOT_VERIFIED}: {why_not}"
        return assessment, reasons

    def _record(self, assessment: Assessment, parts: list[SourcePart], runner: Runner) -> None:
        """Record parts as retired, so that their going is never taken for an overwrite.

        Raises if the source or the output is no longer the one that was judged.
        """
        assert assessment.version
        name = assessment.state.name
        with locked(assessment.store, name, Waiting(name, runner)) as store:
            state = store.load(name)
            is_same_output = state.is_settled_on(assessment.version)
            if not is_same_output or not _is_source_unchanged(assessment.dataset, parts):
                raise NotReadyError("the source or the output changed meanwhile", "Run again.")
            records = [assessment.records_by_path[part.path] for part in parts]
            new = {record.id: record for record in records if record.id not in state.retired}
            if new:
                store.record(self._audit_entry(assessment, new))
                store.save(replace(state, retired=state.retired.union(new)))

    def _audit_entry(self, assessment: Assessment, parts: dict[str, PartRecord]) -> AuditEntry:
        assert assessment.version
        table = assessment.dataset.table
        size = size_text(sum(part.size for part in parts.values()))
        message = f"{counted(len(parts), 'part')} ({size}) may be deleted"
        if any(part.dropped for part in parts.values()):
            message += ", with what rules dropped from them"
        return AuditEntry(
            id=new_id(),
            time=now(),
            dataset=assessment.state.name,
            run_id=self.run_id,
            outcome="retired",
            message=message,
            source_url=assessment.dataset.location.url,
            inputs=assessment.version.inputs,
            source_table=table.record.snapshot if table else None,
            parts=entries_of(parts),
            software={"mapflat": VERSION},
        )


def _is_source_unchanged(dataset: Dataset, parts: list[SourcePart]) -> bool:
    if dataset.table:
        return has_same_log(dataset.table)
    return are_unchanged(dataset, parts)


def _parts_in_altered_files(
    assessment: Assessment, parts: list[SourcePart], runner: Runner
) -> Obstacles:
    """Those of `parts` that have rows in a file without its checksum, each with that reason."""
    if not parts:
        return {}
    assert assessment.version
    by_id = {assessment.records_by_path[part.path].id: part for part in parts}
    file_sets = [
        file_set
        for file_set in assessment.version.file_sets
        if any(record.id in by_id for record in file_set.parts)
    ]
    altered = check_and_note_altered(assessment, files_of(file_sets), runner)

    reasons: Obstacles = {}
    for file_set in file_sets:
        for file in altered.intersection(file_set.files):
            reason = f"{file.within_dest(assessment.state.name)} has lost its checksum"
            for record in file_set.parts:
                if record.id in by_id:
                    reasons[by_id[record.id]] = reason
    return reasons


def _blocked(dataset: Dataset, reasons: Obstacles) -> list[Blocked]:
    """The parts that must stay, or the dataset as a whole if one reason holds for them all."""
    distinct = set(reasons.values())
    if len(distinct) == 1 and (only_reason := distinct.pop()):
        return [Blocked(dataset.name, only_reason)]
    return [
        Blocked(f"{dataset.name}/{part.path}", reason) for part, reason in reasons.items() if reason
    ]
