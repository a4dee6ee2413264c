"""One dataset through the six stages, under its lock. The terminal and Dagster both drive this.

It writes the dataset's state and audit trail. It deletes working files, and has replaced files
pruned once the `prune_after` setting allows.
"""

from __future__ import annotations

import errno
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Literal

from msgspec.structs import replace

from mapflat.destinations import switching
from mapflat.destinations.locking import Waiting, locked
from mapflat.destinations.move import with_stamps
from mapflat.destinations.pruning import prune_by_age
from mapflat.errors import CheckFailedError, MapflatError, NotReadyError, RefusedError
from mapflat.execution.runner import Runner
from mapflat.flatten.naming import Naming, without_unranked
from mapflat.ledger.assessment import Assessment
from mapflat.ledger.records import (
    DatasetState,
    Failure,
    SchemaChanges,
    Version,
    new_id,
)
from mapflat.ledger.store import Store
from mapflat.outcome import Outcome, explain
from mapflat.pipeline.consolidate.stage import Consolidated, consolidate
from mapflat.pipeline.convert.stage import Converted, convert
from mapflat.pipeline.discover.admission import admit_and_discover, require_free_suffixes
from mapflat.pipeline.discover.stage import Discovered
from mapflat.pipeline.job import Job
from mapflat.pipeline.publish.figures import figures_of
from mapflat.pipeline.publish.notes import notes_on_run
from mapflat.pipeline.publish.records import RunRecords
from mapflat.pipeline.publish.stage import changes_to_columns, publish, published_names
from mapflat.pipeline.sample import Sample, sample
from mapflat.pipeline.validate.stage import Validation, validate
from mapflat.sources.freshness import are_unchanged
from mapflat.sources.snapshot import Dataset
from mapflat.workspace import Workspace

Stage = Literal["discover", "sample", "convert", "consolidate", "validate", "publish"]
_FailedStatus = Literal["refused", "failed"]


@contextmanager
def open_migration(
    workspace: Workspace,
    dataset: Dataset,
    runner: Runner,
    *,
    run_id: str,
    force: bool = False,
    flush: bool = True,
) -> Iterator[Migration]:
    """Take the dataset's lock, waiting for it if need be, and finish any switch left undone.

    Without `flush`, a first version, which replaces nothing, is left for the caller to flush.
    """
    settings = workspace.config.settings(dataset.name)
    job = Job(dataset, settings, runner, workspace.store.output(dataset.name))
    waiting = Waiting(dataset.name, runner)
    with locked(workspace.store, dataset.name, waiting) as store:
        if waiting.has_waited:
            job = replace(job, dataset=workspace.find(dataset.name) or dataset)
        yield Migration(workspace, job, store, run_id=run_id, force=force, flush=flush)


class Migration:
    """One dataset's run. Each stage leaves its record in an attribute, for those after it."""

    discovered: Discovered
    sampled: Sample
    converted: Converted
    consolidated: Consolidated
    validation: Validation | None = None

    def __init__(
        self,
        workspace: Workspace,
        job: Job,
        locked_store: Store,
        *,
        run_id: str,
        force: bool,
        flush: bool,
    ) -> None:
        self.workspace = workspace
        self.seconds: dict[str, float] = {}  # of the stages that are done
        self._store = locked_store
        self._name = job.dataset.name
        self._at_one_go = False
        self.state = switching.finish(self._store, self._store.load(self._name))
        self._store.flushes = flush or bool(self.state.current or self.state.retained)
        self.assessment = Assessment(
            self._store, self.state, job.dataset, job.settings, force=force
        )
        self.job = replace(job, settings=job.settings.placed(self.assessment.placement))
        self._records = RunRecords(self.job, self.assessment, new_id(), run_id)

    @property
    def up_to_date(self) -> bool:
        """Whether what is published needs no new version."""
        return not self.assessment.force and not self.assessment.reason_to_run

    def run(self) -> Outcome:
        """Run whatever stages are needed. An error is recorded and becomes the outcome."""
        try:
            if self.up_to_date:
                return self.keep()
            self._at_one_go = True
            self.run_through("publish")
            return Outcome.of_published(self.state, self.loss)
        except Exception as error:
            self.job.runner.check_stop()
            if os.environ.get("MAPFLAT_TRACEBACK") and not isinstance(error, MapflatError):
                raise
            return self.fail(error)

    def run_through(self, last: Stage) -> None:
        """Run the stages up to and including `last`, but for those that are done."""
        stages: dict[Stage, Callable[[], None]] = {
            "discover": self._discover,
            "sample": self._sample,
            "convert": self._convert,
            "consolidate": self._consolidate,
            "validate": self._validate,
            "publish": self._publish,
        }
        for stage, run_stage in stages.items():
            if stage not in self.seconds:
                start = time.perf_counter()
                run_stage()
                self.seconds[stage] = time.perf_counter() - start
            if stage == last:
                return

    @property
    def loss(self) -> RefusedError | None:
        """The refusal for published rows that are lost, and that no run can make again."""
        return None if self.assessment.force else self.assessment.loss

    def _discover(self) -> None:
        self.discovered = admit_and_discover(self.workspace, self.job, self.assessment)

    def _sample(self) -> None:
        self.sampled = sample(self.job, self.discovered.source, only_if_worth_it=self._at_one_go)

    def _convert(self) -> None:
        staging = self._store.staging(self._name)
        self.converted = convert(
            self.job, self.discovered, self.sampled, staging, self._at_one_go, self._given_names
        )

    @cached_property
    def _published_names(self) -> list[Naming]:
        """Read once, since nothing else can change them under the lock."""
        return published_names(self._store, self._name)

    def _given_names(self) -> list[Naming]:
        """The column names that the dataset has ever published, as far as they bind this run."""
        names = list(self._published_names)
        if self.assessment.force and not self.discovered.published:
            return without_unranked(names)
        return names

    def _consolidate(self) -> None:
        switching.remove_working_files(self._store, self._name, keep_pieces=True)
        destination = switching.destination_of(self._store, self.state, self.assessment.placement)
        self.consolidated = consolidate(
            self.job,
            self.discovered,
            self.converted,
            self._store,
            destination,
            self._records.id,
            self._given_names(),
        )
        require_free_suffixes(self.workspace, self.assessment, self.consolidated.incoming_folders)

    def _validate(self) -> None:
        self.validation = validate(self.job, self.discovered, self.converted, self.consolidated)

    def _publish(self) -> None:
        assert self.validation
        if self._parts_changed():
            raise _source_changed()
        self._store.require_lock()
        published = self.discovered.published
        changes = changes_to_columns(self._store, self.state, published, self.consolidated)
        version = self._new_version(self.validation, changes)
        entry = self._records.published_entry(version, changes)
        self.state = publish(
            self.job,
            self._store,
            self.assessment,
            self.consolidated,
            self.validation,
            version,
            entry,
            earlier_names=self._published_names,
        )
        self._prune_by_age()

    def _new_version(self, validation: Validation, changes: SchemaChanges) -> Version:
        figures = figures_of(
            self.discovered, self.sampled, self.converted, self.consolidated, self.seconds
        )
        notes = notes_on_run(
            self.job,
            self.discovered,
            self.converted,
            self.consolidated,
            figures=figures,
            changes=changes,
        )
        return self._records.new_version(
            self.discovered,
            self.consolidated,
            checks=validation.checks,
            figures=figures,
            notes=notes,
            changes=changes,
        )

    def keep(self) -> Outcome:
        """Leave the published files as they are, and record what has become of their originals."""
        assessment = self.assessment
        assert assessment.version
        switching.remove_working_files(self._store, self._name)
        version = with_stamps(assessment.version, assessment.damage.new_stamps)
        expired = None
        if not assessment.is_held:
            version = self._records.with_todays_source(version)
            if assessment.change.expired:
                expired = assessment.change.counts
        state = replace(
            self.state,
            current=version,
            held=self.state.held if assessment.is_held else None,
            failure=None,
            gone=assessment.gone,
        )
        if expired:
            message = f"{expired}; the expired rows stay"
            self._store.record(self._records.unpublished_entry("expired", message))
        if state != self.state:
            self._store.save(state)
            self.state = state
        self._prune_by_age()
        return Outcome.of_unchanged(self.state, self.job.dataset, expired)

    def _prune_by_age(self) -> None:
        if not self.loss:
            run_id = self._records.run_id
            self.state = prune_by_age(self._store, self.state, self.job.settings, run_id)

    def fail(self, error: BaseException) -> Outcome:
        """Record that the attempt ended in `error`, as far as storage still allows."""
        with suppress(Exception):
            # A part that is replaced while it is read looks damaged.
            if self._parts_changed():
                error = _source_changed()
        try:
            self._store.require_lock()
        except NotReadyError as taken_over:  # whatever went wrong came of that
            return Outcome(self._name, "failed", message=explain(taken_over))
        except OSError:  # nothing can be recorded
            return Outcome(self._name, "failed", message=explain(error))
        is_refusal = isinstance(error, RefusedError) or error is self.job.dataset.problem
        status: _FailedStatus = "refused" if is_refusal else "failed"
        with suppress(Exception):
            state = self._store.load(self._name)
            with suppress(OSError):
                self._clean_up_after(error, state)
            self._record_failure(error, status, state)
        return Outcome(self._name, status, message=explain(error))

    def _clean_up_after(self, error: BaseException, state: DatasetState) -> None:
        """Delete this run's working files, except those that the next run can use."""
        staging = self._store.staging(self._name)
        # A switch that has begun is finished by the next run, which needs its files.
        if not state.switch:
            # Files that wait are this run's only if it got so far. If it was refused at once, they
            # may belong to a run with another state.
            if "convert" in self.seconds:
                switching.remove_working_files(self._store, self._name, keep_pieces=True)
            # On a full disk, pieces that were kept would make every later dataset fail too.
            if _will_recur(error) or _is_disk_full(error):
                staging.delete_tree()
        staging.abort_uploads()

    def _record_failure(
        self, error: BaseException, status: _FailedStatus, state: DatasetState
    ) -> None:
        message = explain(error)
        checks = self.validation.checks if self.validation else ()
        entry = self._records.unpublished_entry(status, message, checks)
        inputs = self.assessment.attempt_inputs
        attempts = 1
        if state.failure and state.failure.inputs == inputs:
            attempts += state.failure.attempts
        may_pass = not _will_recur(error)
        failure = Failure(entry.time, inputs, status, message, may_pass, attempts)
        self._store.record(entry)
        refused = state.refused_parts | self._unmigrated_parts()
        self._store.save(replace(state, failure=failure, refused_parts=refused))

    def _unmigrated_parts(self) -> dict[str, str]:
        """The partition of each listed part that is not published, by its path."""
        migrated = self.assessment.records_by_path
        parts = self.job.dataset.parts
        return {part.path: part.partition for part in parts if part.path not in migrated}

    def _parts_changed(self) -> bool:
        """Whether a part that the run reads is no longer as it was listed.

        Parts that have arrived since are for the next run, or a busy table would never publish.
        """
        change = self.assessment.known_change
        parts = []
        if "discover" in self.seconds:
            parts = list(self.discovered.work.to_read)
        elif change:
            parts = [*change.added, *change.rewritten.values()]
        return not are_unchanged(self.job.dataset, parts)


def _will_recur(error: BaseException) -> bool:
    """Whether another run on the same source and settings would end the same way."""
    return isinstance(error, RefusedError | CheckFailedError)


def _is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def _source_changed() -> MapflatError:
    return NotReadyError("the source changed during the run", "Run again once its writer is done.")
