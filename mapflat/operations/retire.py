"""Which source files are safe to delete now. Nothing is deleted: the source is never written to."""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace

from mapflat.config import ConfigLike
from mapflat.destinations.altered_files import check_and_note_altered
from mapflat.destinations.locking import BusyError, Waiting, locked
from mapflat.errors import MapflatError, NotReadyError
from mapflat.execution.runner import Progress, Runner, ignore_progress
from mapflat.ledger.assessment import Assessment
from mapflat.ledger.manifest import files_of
from mapflat.ledger.records import AuditEntry, entries_of, new_id, now
from mapflat.ledger.safety import NOT_VERIFIED, for_all_or_none, obstacles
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
        [dataset for dataset in datasets if dataset.parts or dataset.problem],
        workspace.config,
        in_process=workspace.in_process,
        executor=executor,
        report=progressed,
    )
    skipped += [each for dataset in datasets for each in dataset.skipped]
    blocked = [each for result in results for each in result.blocked]
    blocked += [Blocked(each.path, each.reason) for each in skipped if not each.is_side_file]
    files = [file for result in results for file in result.files]
    return Retirement(files, blocked, sum(result.bytes for result in results))


@dataclass(frozen=True)
class _Retirer:
    workspace: Workspace
    run_id: str
    accept_dropped: bool

    def retire(self, dataset: Dataset, runner: Runner) -> Retirement:
        """An error blocks this dataset alone."""
        try:
            if dataset.problem:
                raise dataset.problem
            table_files = own_files(dataset.table) if dataset.table else []
            reasons = self._decide(dataset, runner)
            if dataset.table and not any(reasons.values()):
                urls = [(dataset.folder / entry.path).url for entry in table_files]
                return Retirement(urls, [], sum(entry.size for entry in table_files))
            return _described(dataset, reasons)
        except BusyError:
            raise
        except Exception as error:
            runner.check_stop()
            if os.environ.get("MAPFLAT_TRACEBACK") and not isinstance(error, MapflatError):
                raise
            return Retirement([], [Blocked(dataset.name, explain(error))])

    def _decide(self, dataset: Dataset, runner: Runner) -> dict[SourcePart, str]:
        """For each part, why it must stay; "" if it need not."""
        assessment = self.workspace.assess(dataset)
        reasons = obstacles(assessment, accept_dropped=self.accept_dropped)
        if NOT_VERIFIED in reasons.values():
            from mapflat.verification.dataset import verify_dataset  # it brings in DuckDB

            verdict = verify_dataset(self.workspace, self.run_id, dataset, runner, only_new=True)
            why_not = verdict.not_recorded or verdict.message or "; ".join(verdict.not_covered)
            assessment = self.workspace.assess(dataset)
            reasons = obstacles(assessment, accept_dropped=self.accept_dropped)
            for part in (part for part, reason in reasons.items() if reason == NOT_VERIFIED):
                reasons[part] = f"{NOT_VERIFIED}: {why_not}"

        for warning in warnings_on_format_1(assessment):
            reasons = {part: reason or warning for part, reason in reasons.items()}
        candidates = [part for part, reason in reasons.items() if not reason]
        reasons |= _with_altered_files(assessment, candidates, runner)
        if dataset.table:
            reasons = for_all_or_none(reasons)
        if deletable := [part for part in candidates if not reasons[part]]:
            self._record(assessment, deletable, runner)
        return reasons

    def _record(self, assessment: Assessment, parts: list[SourcePart], runner: Runner) -> None:
        """Once a part is on record as retired, its going is never taken for an overwrite."""
        version = assessment.version
        assert version
        name = assessment.state.name
        records = [assessment.records_by_path[part.path] for part in parts]
        with locked(assessment.store, name, Waiting(name, runner)) as store:
            state = store.load(name)
            is_same_version = state.current and state.current.id == version.id and not state.switch
            table = assessment.dataset.table
            is_same_source = (
                has_same_log(table) if table else are_unchanged(assessment.dataset, parts)
            )
            if not is_same_version or not is_same_source:
                raise NotReadyError("the source or the output changed meanwhile", "Run again.")
            new = {record.id: record for record in records if record.id not in state.retired}
            if not new:
                return
            size = size_text(sum(record.size for record in new.values()))
            message = f"{counted(len(new), 'part')} ({size}) may be deleted"
            if any(record.dropped for record in new.values()):
                message += ", with what rules dropped from them"
            entry = AuditEntry(
                id=new_id(),
                time=now(),
                dataset=name,
                run_id=self.run_id,
                outcome="retired",
                message=message,
                source_url=assessment.dataset.location.url,
                inputs=version.inputs,
                source_table=table.record.snapshot if table else None,
                parts=entries_of(new),
                software={"mapflat": VERSION},
            )
            store.record(entry)
            store.save(replace(state, retired=state.retired.union(new)))


def _with_altered_files(
    assessment: Assessment, parts: list[SourcePart], runner: Runner
) -> dict[SourcePart, str]:
    """Those of `parts` that have rows in a file without its checksum, each with that reason."""
    if not parts or not assessment.version:
        return {}
    name = assessment.state.name
    by_id = {assessment.records_by_path[part.path].id: part for part in parts}
    sets = [each for each in assessment.version.file_sets if any(p.id in by_id for p in each.parts)]
    altered = check_and_note_altered(assessment, files_of(sets), runner)
    reasons: dict[SourcePart, str] = {}
    for file_set in sets:
        for file in altered.intersection(file_set.files):
            affected = (by_id[part.id] for part in file_set.parts if part.id in by_id)
            reasons |= dict.fromkeys(affected, f"{file.within_dest(name)} has lost its checksum")
    return reasons


def _described(dataset: Dataset, reasons: dict[SourcePart, str]) -> Retirement:
    deletable = [part for part, reason in reasons.items() if not reason]
    files = [(dataset.folder / part.path).url for part in deletable]
    distinct = set(reasons.values())
    if len(distinct) == 1 and not deletable:
        return Retirement([], [Blocked(dataset.name, distinct.pop())])
    blocked = [Blocked(f"{dataset.name}/{p.path}", why) for p, why in reasons.items() if why]
    return Retirement(files, blocked, sum(part.size for part in deletable))
