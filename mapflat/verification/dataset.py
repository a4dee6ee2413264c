"""Verifying one dataset: what still has an original cell by cell, and the rest by its checksums."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from mapflat.destinations.locking import BusyError
from mapflat.errors import MapflatError, RefusedError
from mapflat.execution.runner import Runner
from mapflat.ledger.assessment import Assessment
from mapflat.ledger.integrity import data_files, has_checksum
from mapflat.ledger.manifest import FileSet
from mapflat.ledger.records import DatasetState
from mapflat.ledger.safety import verdicts_of
from mapflat.outcome import explain
from mapflat.output.completeness import Census
from mapflat.output.flat_dataset import FlatDataset
from mapflat.output.flat_file_set import FlatFileSet
from mapflat.pipeline.job import Job
from mapflat.sources.snapshot import Dataset
from mapflat.text import counted
from mapflat.verification.pairing import Pairing, on_record, pair
from mapflat.verification.parts import PartFindings, compare_parts
from mapflat.verification.published import PublishedFiles, read_published
from mapflat.verification.recording import record_verdicts
from mapflat.verification.verdict import MismatchError, Verdict
from mapflat.workspace import Workspace


def verify_dataset(
    workspace: Workspace, run_id: str, dataset: Dataset, runner: Runner, *, only_new: bool = False
) -> Verdict:
    """An error becomes the verdict, so that one dataset never stops the others."""
    settings = workspace.config.settings(dataset.name)
    job = Job(dataset, settings, runner, workspace.store.output(dataset.name))
    try:
        state = DatasetState(name=dataset.name)
        with suppress(RefusedError):  # the flat files are enough
            state = workspace.store.load(dataset.name)
        assessment = Assessment(workspace.store, state, dataset, settings)
        verification = _Verification(job, assessment, only_new=only_new)
        verdict = verification.run()
        return record_verdicts(assessment, runner, run_id, verdict, verification.part_verdicts)
    except BusyError:
        raise
    except Exception as error:
        runner.check_stop()
        if os.environ.get("MAPFLAT_TRACEBACK") and not isinstance(error, MapflatError):
            raise
        return Verdict(dataset.name, "failed", message=explain(error))


@dataclass
class _Verification:
    job: Job
    assessment: Assessment
    only_new: bool
    # For the ledger: whether each unchanged part that was compared is as its flat rows.
    part_verdicts: dict[str, bool] = field(default_factory=dict)
    _problems: list[str] = field(default_factory=list)

    def run(self) -> Verdict:
        dataset = self.job.dataset
        assert self.job.output
        if not self._is_on_record_and_intact and not data_files(self.job.output):
            return Verdict(dataset.name, "missing", message=_why_missing(self.assessment))
        if dataset.problem:
            raise dataset.problem
        try:
            verdict = self._verify()
        except MismatchError as error:
            verdict = Verdict(dataset.name, "differs", message=str(error))
        if verdict.ok:
            return verdict
        return replace(verdict, message=f"{verdict.message.rstrip('.')}. {self._advice()}")

    @property
    def _is_on_record_and_intact(self) -> bool:
        assessment = self.assessment
        is_published = assessment.version and not assessment.state.switch
        return bool(is_published and not assessment.damage.problem)

    def _verify(self) -> Verdict:
        assessment = self.assessment
        version = assessment.version
        done: set[str] = set()
        # Verdicts hold for the files and the settings that are on record.
        skips_verified = (
            self.only_new and self._is_on_record_and_intact and not assessment.settings_changed
        )
        if version and skips_verified:
            verified = {key for key, status in verdicts_of(version).items() if status == "verified"}
            done = verified | assessment.without_original
            sets = [each for each in version.file_sets if any(p.id not in done for p in each.parts)]
            published = self._read(self._opened(sets))
        else:
            published = self._read(self._all_sets())

        pairing = pair(published.sets, assessment)
        comparable = pairing.originals.keys() - pairing.inseparable
        # The parts of a range of format 1 are compared together or not at all.
        groups = [ids for ids in pairing.flat_rows if comparable >= set(ids)]
        groups = [ids for ids in groups if not done >= set(ids)]
        compared = self._compare(published, pairing, groups)
        by_checksum = 0 if skips_verified else self._check_checksums(pairing, comparable)
        self._check_listing(pairing)

        rows = sum(each.rows() for each in published.sets)
        columns = sum(len(table.columns) for table in published.tables.values())
        if version and skips_verified:
            rows = version.figures.rows
            columns = columns or version.figures.columns
        parts_compared = sum(map(len, groups))
        dropped = [f"dropped by rule: {', '.join(compared.dropped)}"] if compared.dropped else []
        return Verdict(
            name=self.job.dataset.name,
            status="differs" if self._problems else "verified",
            rows=rows,
            columns=columns,
            message="; ".join(self._problems or dropped),
            difference=compared.difference,
            substitutes=tuple(sorted(compared.substitutes, key=lambda each: each.column)),
            parts_compared=parts_compared,
            parts_by_checksum=by_checksum,
            parts_passed_over=len(version.parts) - parts_compared
            if version and skips_verified
            else 0,
            not_covered=tuple(self._not_covered(pairing)),
        )

    def _opened(self, file_sets: list[FileSet]) -> Iterator[FlatFileSet]:
        output = self.job.output
        assert output
        return output.concurrently(lambda each: FlatFileSet.open(output, each.files), file_sets)

    def _all_sets(self) -> Iterator[FlatFileSet]:
        """Those in the folders, whatever the state says of them."""
        assert self.job.output
        flat = FlatDataset(self.job.output)
        state = self.assessment.state
        census = Census(flat, state.switch.version if state.switch else state.current)
        incomplete = []
        for file_set in flat.stored_sets():
            if isinstance(file_set, RefusedError):
                incomplete.append(file_set.cause)
                continue
            census.add(file_set)
            yield file_set
        self._problems += (census.missing() or incomplete)[:1]
        if log_problem := self.assessment.damage.log_problem or flat.log_problem():
            self._problems.append(log_problem)

    def _read(self, file_sets: Iterator[FlatFileSet]) -> PublishedFiles:
        assert self.job.output
        try:
            return read_published(self.job.output, file_sets, self.job.settings)
        except MapflatError as error:
            raise MismatchError(": ".join(filter(None, (error.part, error.cause)))) from None

    def _compare(
        self, published: PublishedFiles, pairing: Pairing, groups: list[tuple[str, ...]]
    ) -> PartFindings:
        """Parts that were written again go apart, so that the others get verdicts all the same."""
        unchanged = [ids for ids in groups if all(map(pairing.is_unchanged, ids))]
        changed = [ids for ids in groups if not all(map(pairing.is_unchanged, ids))]
        total = PartFindings()
        for own in filter(None, (unchanged, changed)):
            ids = [part_id for group in own for part_id in group]
            try:
                compared = compare_parts(self.job, published, pairing, own)
            except MismatchError as error:
                compared = PartFindings(problems=[str(error)])
            if own is unchanged and not compared.problems:
                self.part_verdicts = dict.fromkeys(ids, True)
            elif own is unchanged:
                culprit = compared.difference and compared.difference.part
                blamed = [i for i in ids if pairing.originals[i].path == culprit]
                self.part_verdicts = dict.fromkeys(blamed or ids, False)
            total.add(compared)
        self._problems += total.problems
        return total

    def _check_checksums(self, pairing: Pairing, compared: set[str]) -> int:
        """Check the files that have rows without an original. Gives the number of those parts."""
        assert self.job.output
        recorded = on_record(self.assessment)
        unmatched = pairing.records.keys() - compared
        keys = [(each.version, each.path) for each in pairing.sets_of(unmatched)]
        if recorded and (unknown := next((key for key in keys if key not in recorded), None)):
            self._problems.append(f"{unknown[1]} is not the file that was published")
        sets = [recorded[key] for key in keys if key in recorded]
        tasks = [(self.job.output, file) for each in sets for file in each.files]
        results = zip(tasks, self.job.runner.map(has_checksum, tasks), strict=True)
        if altered := [file for (_, file), is_intact in results if not is_intact]:
            path = altered[0].within_dest(self.job.dataset.name)
            self._problems.append(f"{path} does not have the checksum that it was published with")
        return len(unmatched) if sets else 0

    def _check_listing(self, pairing: Pairing) -> None:
        """Note the parts that the source has and the output lacks, and the other way round."""
        assessment = self.assessment
        held = {part.path for part in pairing.originals.values()}
        if self.only_new and self._is_on_record_and_intact:
            held = set(assessment.records_by_path)
        if lacking := [part.path for part in self.job.dataset.parts if part.path not in held]:
            parts = counted(len(lacking), "part")
            self._problems.append(f"the output lacks {parts} of the source, such as {lacking[0]}")
        elif assessment.version and not assessment.known_change and not assessment.is_other_source:
            self._problems.append(assessment.why_due.partition(". With source_changes")[0])
        if assessment.replaced_schema:
            self._problems.append("the table has another schema than the one that was migrated")
        gone = (pairing.records.keys() | assessment.without_original) - pairing.originals.keys()
        if gone and assessment.source_changes == "mirror" and self.job.dataset.parts:
            parts = counted(len(gone), "part")
            self._problems.append(f"the output has the rows of {parts} that the source lacks")

    def _not_covered(self, pairing: Pairing) -> Iterator[str]:
        version = self.assessment.version
        parts = (version.parts if version else pairing.records).values()
        for dropped in dict.fromkeys(text for part in parts for text in part.dropped):
            yield f"a rule dropped {dropped}"
        for skipped in self.job.dataset.skipped:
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

    def _advice(self) -> str:
        """The state only explains a difference. It is never taken as proof that there is none."""
        assessment = self.assessment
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
