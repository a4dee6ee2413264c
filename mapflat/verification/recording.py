"""Writing what `verify` found to the dataset's state and its audit trail, under its lock."""

from __future__ import annotations

import duckdb
from msgspec.structs import replace

from mapflat.destinations.altered_files import note_altered
from mapflat.destinations.locking import Waiting, locked
from mapflat.execution.runner import Runner
from mapflat.ledger.assessment import Assessment
from mapflat.ledger.manifest import FileSet, OutputFile, PartVerdict, files_of
from mapflat.ledger.records import AuditEntry, entries_of, new_id, now
from mapflat.outcome import explain
from mapflat.pipeline.discover.format_1_ranges import with_parts_told_apart
from mapflat.sources.freshness import are_unchanged
from mapflat.verification.verdict import Verdict
from mapflat.version import VERSION


def record_verdicts(
    assessment: Assessment,
    runner: Runner,
    run_id: str,
    verdict: Verdict,
    part_passed: dict[str, bool],
    altered: set[OutputFile],
) -> Verdict:
    """Record a verdict, and give it back with the reason if that was not possible.

    `part_passed` tells by id whether each part that was compared equals its flat rows.
    `altered` has the files that were found without their checksums.
    """
    if verdict.status == "missing":
        return verdict
    if not assessment.version:
        return replace(verdict, not_recorded="DEST has no state for it")
    if assessment.settings_changed:
        return replace(verdict, not_recorded="it was migrated under other settings")
    if assessment.replaced_schema:
        return replace(verdict, not_recorded="the table's schema changed after it was migrated")
    if verdict.ok and not part_passed and not verdict.parts_by_checksum:
        return verdict  # nothing was looked at
    try:
        note_altered(assessment, altered, runner)
        obstacle = _record(assessment, runner, run_id, verdict, part_passed)
    except OSError as error:
        obstacle = explain(error).partition(". Run again")[0]
    return replace(verdict, not_recorded=obstacle) if obstacle else verdict


def _record(
    assessment: Assessment,
    runner: Runner,
    run_id: str,
    verdict: Verdict,
    part_passed: dict[str, bool],
) -> str | None:
    """Write the audit entry and the parts' verdicts, or else give the reason why not."""
    version = assessment.version
    assert version
    name = assessment.state.name
    records = {
        part_id: version.parts[part_id] for part_id in part_passed if part_id in version.parts
    }
    paths = {record.path for record in records.values()}
    originals = [part for part in assessment.dataset.parts if part.path in paths]
    if not are_unchanged(assessment.dataset, originals):
        return "the source changed while it was compared"

    time = now()
    verified = {part_id for part_id in records if part_passed[part_id]}
    verdicts = {
        part_id: PartVerdict("verified" if part_id in verified else "differs", time)
        for part_id in records
    }
    damaged = assessment.damage.problems
    # Where format 1 did not record which rows are whose, now is the time to learn it: once they are
    # verified, the originals may soon not be there to ask.
    told_apart = with_parts_told_apart(
        version.file_sets, assessment.dataset, verified, wherever=verified
    )

    def verdicts_in(file_set: FileSet) -> dict[str, PartVerdict]:
        return {part.id: verdicts[part.id] for part in file_set.parts if part.id in verdicts}

    def with_verdicts(file_set: FileSet) -> FileSet:
        new_verdicts = verdicts_in(file_set)
        # An altered file is not the one that the ledger speaks of.
        if not new_verdicts or file_set.key in damaged:
            return file_set
        ranges = told_apart.get(file_set.key, file_set).ranges
        return replace(file_set, ranges=ranges, verdicts=file_set.verdicts | new_verdicts)

    with locked(assessment.store, name, Waiting(name, runner)) as store:
        state = store.load(name)
        if state.switch or not state.current or state.current.id != version.id:
            return "another version was published while it was compared"
        file_sets = tuple(map(with_verdicts, state.current.file_sets))
        store.record(
            AuditEntry(
                id=new_id(),
                time=time,
                dataset=name,
                run_id=run_id,
                outcome="verified" if verdict.ok else "differs",
                message="; ".join(filter(None, (verdict.coverage, verdict.message, *verdict.gaps))),
                source_url=assessment.dataset.location.url,
                inputs=version.inputs,
                parts=entries_of(records),
                software={"mapflat": VERSION, "duckdb": duckdb.__version__},
                outputs=files_of(filter(verdicts_in, file_sets)),
            )
        )
        store.save(replace(state, current=replace(state.current, file_sets=file_sets)))
    return None
