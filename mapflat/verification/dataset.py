"""Verifying one dataset: what still has an original cell by cell, and its files by their checksums.

It reads the source's parts and the published files. Only `recording` writes anything.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from operator import attrgetter

from msgspec.structs import replace

from mapflat.destinations.locking import BusyError
from mapflat.errors import MapflatError, RefusedError
from mapflat.execution.runner import Runner
from mapflat.ledger.assessment import Assessment
from mapflat.ledger.integrity import data_files
from mapflat.ledger.manifest import FileSet, OutputFile
from mapflat.ledger.records import DatasetState
from mapflat.ledger.safety import verdicts_of
from mapflat.outcome import explain
from mapflat.output.completeness import CompletenessCheck
from mapflat.output.flat_dataset import FlatDataset
from mapflat.output.flat_file_set import FlatFileSet
from mapflat.pipeline.job import Job
from mapflat.sources.snapshot import Dataset
from mapflat.storage import Location
from mapflat.text import counted
from mapflat.verification.checksums import FileChecksums
from mapflat.verification.pairing import PartIds, PartPairing, pair, recorded_sets
from mapflat.verification.parts import PartFindings, compare_parts
from mapflat.verification.published import PublishedFiles, PublishedSet, read_published
from mapflat.verification.recording import record_verdicts
from mapflat.verification.verdict import MismatchError, Verdict
from mapflat.workspace import Workspace


def verify_dataset(
    workspace: Workspace, run_id: str, dataset: Dataset, runner: Runner, *, only_new: bool = False
) -> Verdict:
    """Verify a dataset and record it. An error becomes the verdict, and stops no other dataset."""
    settings = workspace.config.settings(dataset.name)
    output = workspace.store.output(dataset.name)
    job = Job(dataset, settings, runner, output)
    try:
        state = DatasetState(name=dataset.name)
        with suppress(RefusedError):  # the flat files are enough
            state = workspace.store.load(dataset.name)
        assessment = Assessment(workspace.store, state, dataset, settings)
        verifier = _DatasetVerifier(job, output, assessment, only_new=only_new)
        verdict = verifier.run()
        altered = verifier.checksums.altered
        return record_verdicts(assessment, runner, run_id, verdict, verifier.part_passed, altered)
    except BusyError:
        raise
    except Exception as error:
        runner.check_stop()
        if os.environ.get("MAPFLAT_TRACEBACK") and not isinstance(error, MapflatError):
            raise
        return Verdict(dataset.name, "failed", message=explain(error))


class _DatasetVerifier:
    def __init__(
        self, job: Job, output: Location, assessment: Assessment, *, only_new: bool
    ) -> None:
        self._job = job
        self._output = output
        self._assessment = assessment
        self._only_new = only_new
        self._problems: list[str] = []
        self.checksums = FileChecksums(assessment, output, job.runner)
        # For the ledger, by id: whether each unchanged part that was compared equals its flat rows.
        self.part_passed: dict[str, bool] = {}

    def run(self) -> Verdict:
        dataset = self._job.dataset
        if not self._is_on_record_and_intact and not data_files(self._output):
            return Verdict(dataset.name, "missing", message=_why_missing(self._assessment))
        if dataset.problem:
            raise dataset.problem
        # Earlier verdicts hold only for the files and the settings that are on record.
        verdicts_hold = self._is_on_record_and_intact and not self._assessment.settings_changed
        only_new = self._only_new and verdicts_hold
        try:
            verdict = self._verify_new() if only_new else self._verify_all()
        except MismatchError as error:
            verdict = Verdict(dataset.name, "differs", message=str(error))
            # A file may have decayed where it lies, which the ledger should then learn.
            if self._is_on_record_and_intact:
                recorded = recorded_sets(self._assessment).values()
                self.checksums.altered_in(self._sets_with_new_parts() if only_new else recorded)
        if verdict.ok:
            return verdict
        advice = _advice(self._assessment)
        return replace(verdict, message=f"{verdict.message.rstrip('.')}. {advice}")

    @property
    def _is_on_record_and_intact(self) -> bool:
        assessment = self._assessment
        is_published = assessment.version and not assessment.state.switch
        return bool(is_published and not assessment.damage.problem)

    def _verify_all(self) -> Verdict:
        published = self._read(self._sets_in_the_folders())
        pairing = pair(published.sets, self._assessment)
        groups = pairing.comparable_groups()
        findings = self._compare(published, pairing, groups)
        parts_by_checksum = self._check_without_originals(pairing)
        self._check_listing(pairing)
        self._check_checksums(self._records_of(pairing.sets))
        verdict = self._verdict(published, pairing, groups, findings)
        return replace(verdict, parts_by_checksum=parts_by_checksum)

    def _parts_not_new(self) -> set[str]:
        """The ids of the parts that are verified already, or have no original."""
        assert self._assessment.version
        statuses = verdicts_of(self._assessment.version)
        verified = {part_id for part_id in statuses if statuses[part_id] == "verified"}
        return verified | self._assessment.without_original

    def _sets_with_new_parts(self) -> list[FileSet]:
        not_new = self._parts_not_new()

        def has_new_part(file_set: FileSet) -> bool:
            return any(part.id not in not_new for part in file_set.parts)

        return list(filter(has_new_part, recorded_sets(self._assessment).values()))

    def _verify_new(self) -> Verdict:
        """Compare the parts that have no verdict yet, and open no other file."""
        version = self._assessment.version
        assert version
        not_new = self._parts_not_new()

        def open_set(file_set: FileSet) -> FlatFileSet:
            return FlatFileSet.open(self._output, file_set.files)

        file_sets = self._sets_with_new_parts()
        published = self._read(self._output.concurrently(open_set, file_sets))
        pairing = pair(published.sets, self._assessment)
        groups = [ids for ids in pairing.comparable_groups() if not not_new.issuperset(ids)]
        findings = self._compare(published, pairing, groups)
        self._check_listing(pairing)
        self._check_checksums(file_sets)
        verdict = self._verdict(published, pairing, groups, findings)
        return replace(
            verdict,
            rows=version.figures.rows,
            columns=verdict.columns or version.figures.columns,
            parts_passed_over=len(version.parts) - verdict.parts_compared,
        )

    def _verdict(
        self,
        published: PublishedFiles,
        pairing: PartPairing,
        groups: list[PartIds],
        findings: PartFindings,
    ) -> Verdict:
        message = "; ".join(self._problems)
        if not self._problems and findings.dropped:
            message = f"dropped by rule: {', '.join(findings.dropped)}"
        return Verdict(
            name=self._job.dataset.name,
            status="differs" if self._problems else "verified",
            rows=sum(file_set.rows() for file_set in published.sets),
            columns=sum(len(table.columns) for table in published.tables.values()),
            message=message,
            difference=findings.difference,
            substitutes=tuple(sorted(findings.substitutes, key=attrgetter("column"))),
            parts_compared=sum(map(len, groups)),
            not_covered=tuple(self._not_covered(pairing)),
        )

    def _sets_in_the_folders(self) -> Iterator[FlatFileSet]:
        """The complete file sets, whatever the state says of them. Any other is a problem."""
        flat = FlatDataset(self._output)
        state = self._assessment.state
        completeness = CompletenessCheck(
            flat, state.switch.version if state.switch else state.current
        )
        incomplete = []
        for file_set in flat.stored_sets():
            if isinstance(file_set, RefusedError):
                incomplete.append(file_set.cause)
            else:
                completeness.add(file_set)
                yield file_set
        missing = completeness.missing() or incomplete
        if missing:
            self._problems.append(missing[0])
        log_problem = self._assessment.damage.log_problem or flat.log_problem()
        if log_problem:
            self._problems.append(log_problem)

    def _read(self, file_sets: Iterator[FlatFileSet]) -> PublishedFiles:
        try:
            return read_published(self._output, file_sets, self._job.settings)
        except MapflatError as error:
            raise MismatchError(": ".join(filter(None, (error.part, error.cause)))) from None

    def _compare(
        self, published: PublishedFiles, pairing: PartPairing, groups: list[PartIds]
    ) -> PartFindings:
        """Compare parts. Rewritten ones go apart, so that the others get verdicts all the same."""
        unchanged = [ids for ids in groups if all(map(pairing.is_unchanged, ids))]
        rewritten = [ids for ids in groups if not all(map(pairing.is_unchanged, ids))]
        findings = self._findings(published, pairing, unchanged)
        self.part_passed = _part_verdicts(pairing, unchanged, findings)
        findings.add(self._findings(published, pairing, rewritten))
        self._problems += findings.problems
        return findings

    def _findings(
        self, published: PublishedFiles, pairing: PartPairing, groups: list[PartIds]
    ) -> PartFindings:
        if not groups:
            return PartFindings()
        try:
            return compare_parts(self._job, published, pairing, groups)
        except MismatchError as error:
            return PartFindings(problems=[str(error)])

    def _check_without_originals(self, pairing: PartPairing) -> int:
        """Check the files of the parts that cannot be compared. Gives the number of those parts."""
        recorded = recorded_sets(self._assessment)
        if not recorded:
            return 0
        part_ids = pairing.records.keys() - pairing.comparable
        file_sets = pairing.sets_of(part_ids)
        unknown = [file_set for file_set in file_sets if file_set.key not in recorded]
        if unknown:
            self._problems.append(f"{unknown[0].path} is not the file that was published")

        records = [recorded[file_set.key] for file_set in file_sets if file_set.key in recorded]
        altered = self.checksums.altered_in(records)
        if altered:
            self._problems.append(self._lost_checksum(altered[0]))
        return len(part_ids) if records else 0

    def _records_of(self, sets: list[PublishedSet]) -> list[FileSet]:
        """What the state records of the sets that are in the folders."""
        recorded = list(recorded_sets(self._assessment).values())
        switch = self._assessment.state.switch
        if not switch:
            # By path alone, since a damaged footer may name another version.
            paths = {file_set.path for file_set in sets}
            return [record for record in recorded if record.files[0].path in paths]
        # The folders may have files of either version.
        keys = {file_set.key for file_set in sets}
        return [record for record in (*recorded, *switch.version.file_sets) if record.key in keys]

    def _check_checksums(self, file_sets: list[FileSet]) -> None:
        """Fail the parts that have rows in an altered file, even if their cells are equal."""
        altered = self.checksums.altered_in(file_sets)
        # Any other problem says more, and would explain this one.
        if altered and not self._problems:
            self._problems.append(self._lost_checksum(altered[0]))
        altered_files = set(altered)
        for file_set in file_sets:
            if altered_files.isdisjoint(file_set.files):
                continue
            for part in file_set.parts:
                if part.id in self.part_passed:
                    self.part_passed[part.id] = False

    def _lost_checksum(self, file: OutputFile) -> str:
        path = file.within_dest(self._job.dataset.name)
        return f"{path} does not have the checksum that it was published with"

    def _check_listing(self, pairing: PartPairing) -> None:
        """Note the parts that the source has and the output lacks, and the other way round."""
        assessment = self._assessment
        listed = self._job.dataset.parts
        published_paths = {part.path for part in pairing.originals.values()}
        if self._only_new and self._is_on_record_and_intact:
            published_paths = set(assessment.records_by_path)
        lacking = [part.path for part in listed if part.path not in published_paths]
        if lacking:
            parts = counted(len(lacking), "part")
            self._problems.append(f"the output lacks {parts} of the source, such as {lacking[0]}")
        elif assessment.version and not assessment.known_change and not assessment.is_other_source:
            self._problems.append(str(assessment.problem).partition(". With source_changes")[0])
        if assessment.replaced_schema:
            self._problems.append("the table has another schema than the one that was migrated")

        gone = (pairing.records.keys() | assessment.without_original) - pairing.originals.keys()
        if gone and listed and assessment.source_changes == "mirror":
            parts = counted(len(gone), "part")
            self._problems.append(f"the output has the rows of {parts} that the source lacks")

    def _not_covered(self, pairing: PartPairing) -> Iterator[str]:
        version = self._assessment.version
        records = version.parts if version else pairing.records
        for dropped in dict.fromkeys(text for part in records.values() for text in part.dropped):
            yield f"a rule dropped {dropped}"
        for skipped in self._job.dataset.skipped:
            if not skipped.is_side_file:
                yield f"{skipped.path} was not migrated: {skipped.reason}"
        gone = len(pairing.records) - len(pairing.originals)
        if gone and not version:
            yield f"{counted(gone, 'part')} without an original, and no state with checksums"
        if pairing.inseparable:
            yield (
                f"{counted(len(pairing.inseparable), 'part')} between ones that have gone: "
                "format 1 did not record where their rows lie"
            )


def _part_verdicts(
    pairing: PartPairing, groups: list[PartIds], findings: PartFindings
) -> dict[str, bool]:
    """By id, whether parts passed. A comparison ends at its first difference, so none passes then.

    The part with that difference fails. If the problem is no one part's, they all do.
    """
    ids = [part_id for group in groups for part_id in group]
    if not findings.problems:
        return dict.fromkeys(ids, True)
    path = findings.difference.part if findings.difference else None
    blamed = [part_id for part_id in ids if pairing.originals[part_id].path == path]
    return dict.fromkeys(blamed or ids, False)


def _advice(assessment: Assessment) -> str:
    """What to do about a difference. The state may explain one, but never proves there is none."""
    if assessment.settings_changed:
        return "It was migrated under other settings: give that configuration."
    if assessment.loss:
        return assessment.loss.remedy
    change = assessment.known_change
    if assessment.version and (not change or change.changes_rows or assessment.replaced_schema):
        return "The source changed after it was migrated: migrate again."
    return "Keep the source, and migrate again with --force."


def _why_missing(assessment: Assessment) -> str:
    state = assessment.state
    if state.current:
        return str(assessment.loss or "its published files are gone. Migrate again.")
    if state.failure:
        return f"not migrated: {state.failure.message}"
    return "not migrated yet. Run `mapflat migrate`."
