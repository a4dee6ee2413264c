"""One dataset through the six stages, under its lock. The terminal and Dagster both drive this."""

from __future__ import annotations

import errno
import os
import platform
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Literal

import msgspec
import numpy
import pyarrow

from mapflat.destinations import switching
from mapflat.destinations.locking import Waiting, locked
from mapflat.destinations.move import with_stamps
from mapflat.destinations.pruning import prune_by_age
from mapflat.errors import CheckFailedError, MapflatError, NotReadyError, RefusedError
from mapflat.execution.runner import Runner
from mapflat.flatten.naming import Naming, without_unranked
from mapflat.ledger.assessment import Assessment, inputs_of
from mapflat.ledger.records import (
    AuditEntry,
    AuditOutcome,
    Failure,
    SchemaChanges,
    Version,
    entries_of,
    new_id,
    now,
)
from mapflat.ledger.store import Store
from mapflat.outcome import Outcome, explain
from mapflat.pipeline.admission import admit_and_discover, require_free_suffixes
from mapflat.pipeline.consolidate.stage import Consolidated, consolidate
from mapflat.pipeline.convert.stage import Converted, convert
from mapflat.pipeline.discover.stage import Discovered
from mapflat.pipeline.figures import figures_of, notes_on, notes_on_change, notes_on_names
from mapflat.pipeline.job import Job
from mapflat.pipeline.publish import changes_to_columns, publish, published_names
from mapflat.pipeline.sample import Sample, sample
from mapflat.pipeline.validate.stage import Validation, validate
from mapflat.sources.freshness import are_unchanged
from mapflat.sources.snapshot import Dataset, SourcePart
from mapflat.sources.tables.records import TableRecord
from mapflat.storage import Entry
from mapflat.version import VERSION
from mapflat.workspace import Workspace

Stage = Literal["discover", "sample", "convert", "consolidate", "validate", "publish"]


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
    """Each stage leaves its record in one of these attributes, for the stages after it."""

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
        self._run_id = run_id
        self._id = new_id()
        self._at_one_go = False
        self.state = switching.finish(self._store, self._store.load(self._name))
        self._store.flushes = flush or bool(self.state.current or self.state.retained)
        self.assessment = Assessment(
            self._store, self.state, job.dataset, job.settings, force=force
        )
        self.job = replace(job, settings=job.settings.placed(self.assessment.placement))

    @property
    def up_to_date(self) -> bool:
        """Whether what is published needs no new version."""
        return not self.assessment.force and not self.assessment.why_due

    def run(self) -> Outcome:
        """Whatever stages are needed. An error is recorded and becomes the outcome."""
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
        """What the published version still lacks, and no run can make again."""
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

    def _given_names(self) -> list[Naming]:
        names = published_names(self._store, self._name)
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
            self._id,
            self._given_names(),
        )
        require_free_suffixes(self.workspace, self.assessment, self.consolidated.incoming_folders)

    def _validate(self) -> None:
        self.validation = validate(self.job, self.discovered, self.converted, self.consolidated)

    def _publish(self) -> None:
        assert self.validation
        if self._parts_changed():
            raise _changed()
        self._store.require_lock()
        published = self.discovered.published
        changes = changes_to_columns(self._store, self.state, published, self.consolidated)
        version = self._version(self.validation, changes)
        entry = msgspec.structs.replace(
            self._entry("published", "; ".join(version.notes)),
            version=version.id,
            inputs=version.inputs,
            parts=entries_of(version.parts),
            outputs=version.files,
            schema_changes=changes,
            figures=version.figures,
        )
        self.state = publish(
            self.job,
            self._store,
            self.assessment,
            self.consolidated,
            self.validation,
            version,
            entry,
        )
        self._prune_by_age()

    def _version(self, validation: Validation, changes: SchemaChanges) -> Version:
        """The record of the checked files, which is what gets published."""
        dataset = self.job.dataset
        settings = self.job.settings
        source = self.discovered.source
        work = self.discovered.work
        figures = figures_of(
            self.discovered, self.sampled, self.converted, self.consolidated, self.seconds
        )
        is_mirror = settings.source_changes == "mirror"
        notes = notes_on_change(self.discovered, self.converted, changes, is_mirror=is_mirror)
        if dataset.table:
            notes.insert(0, str(dataset.table.record.snapshot))
        inherited_from = work.version if self.discovered.published else None
        return Version(
            id=self._id,
            created=now(),
            run_id=self._run_id,
            source_url=dataset.location.url,
            source_columns=source.columns,
            inputs=inputs_of(dataset, settings, source.columns),
            settings=msgspec.to_builtins(settings),
            schema=self.consolidated.schema,
            batch=work.batch,
            next_row=self.consolidated.next_row,
            file_sets=self.consolidated.file_sets,
            checks=validation.checks,
            figures=figures,
            part_counts=work.change.counts,
            notes=(*notes, *notes_on(figures, source), *notes_on_names(self.consolidated)),
            columns_removed=changes.removed,
            table=self._table_record,
            has_format_1_columns=bool(inherited_from and inherited_from.has_format_1_columns),
        )

    @property
    def _table_record(self) -> TableRecord | None:
        """Of the source's table, which stays on record once it has been deleted."""
        dataset = self.job.dataset
        version = self.assessment.version
        if dataset.table:
            return dataset.table.record
        return version.table if version and not dataset.parts else None

    def keep(self) -> Outcome:
        """Leave the published files as they are, and record what has become of their originals."""
        assessment = self.assessment
        assert assessment.version
        switching.remove_working_files(self._store, self._name)
        version = with_stamps(assessment.version, assessment.damage.new_stamps)
        expired = None
        if not assessment.is_held:
            inputs = inputs_of(self.job.dataset, self.job.settings, version.source_columns)
            url = self.job.dataset.location.url
            version = msgspec.structs.replace(
                version, source_url=url, inputs=inputs, table=self._table_record
            )
            expired = assessment.change.counts if assessment.change.expired else None
        state = msgspec.structs.replace(
            self.state,
            current=version,
            held=self.state.held if assessment.is_held else None,
            failure=None,
            gone=assessment.gone,
        )
        if expired:
            self._store.record(self._entry("expired", f"{expired}; the expired rows stay"))
        if state != self.state:
            self._store.save(state)
            self.state = state
        self._prune_by_age()
        return Outcome.of_unchanged(self.state, self.job.dataset, expired)

    def _prune_by_age(self) -> None:
        if not self.loss:
            self.state = prune_by_age(self._store, self.state, self.job.settings, self._run_id)

    def fail(self, error: BaseException) -> Outcome:
        """Record that the attempt ended in `error`, as far as storage still allows."""
        with suppress(Exception):
            # A part that is replaced while it is read looks damaged.
            if self._parts_changed():
                error = _changed()
        try:
            self._store.require_lock()
        except NotReadyError as taken_over:  # whatever went wrong came of that
            return Outcome(self._name, "failed", message=explain(taken_over))
        except OSError:  # nothing can be recorded
            return Outcome(self._name, "failed", message=explain(error))
        is_lasting = isinstance(error, RefusedError | CheckFailedError)
        is_refusal = isinstance(error, RefusedError) or error is self.job.dataset.problem
        status: Literal["refused", "failed"] = "refused" if is_refusal else "failed"
        message = explain(error)
        # On a full disk, pieces that were kept would make every later dataset fail too.
        disk_is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        with suppress(Exception):
            state = self._store.load(self._name)
            with suppress(OSError):
                if not state.switch:  # the next run needs its files
                    self._remove_own_files(keep_pieces=not is_lasting and not disk_is_full)
                self._store.staging(self._name).abort_uploads()
            entry = self._entry(status, message)
            inputs = self.assessment.attempt_inputs
            last = state.failure
            attempts = 1 + (last.attempts if last and last.inputs == inputs else 0)
            failure = Failure(entry.time, inputs, status, message, not is_lasting, attempts)
            self._store.record(entry)
            refused = state.refused_parts | self._unmigrated_parts()
            self._store.save(msgspec.structs.replace(state, failure=failure, refused_parts=refused))
        return Outcome(self._name, status, message=message)

    def _unmigrated_parts(self) -> dict[str, str]:
        migrated = self.assessment.records_by_path
        return {p.path: p.partition for p in self.job.dataset.parts if p.path not in migrated}

    def _remove_own_files(self, *, keep_pieces: bool) -> None:
        """A run that was refused at once may have another state than the files that wait."""
        if "convert" in self.seconds:
            switching.remove_working_files(self._store, self._name, keep_pieces=True)
        if not keep_pieces:
            self._store.staging(self._name).delete_tree()

    def _parts_changed(self) -> bool:
        """Whether a part that the run reads is no longer as it was listed.

        Parts that have arrived since are for the next run, or a busy table would never publish.
        """
        dataset = self.job.dataset
        change = self.assessment.known_change
        if "discover" in self.seconds:
            parts = list(self.discovered.work.to_read)
        else:
            parts = [*change.added, *change.rewritten.values()] if change else []
        return not are_unchanged(dataset, parts)

    def _entry(self, outcome: AuditOutcome, message: str) -> AuditEntry:
        dataset = self.job.dataset
        change = self.assessment.known_change
        return AuditEntry(
            id=self._id,
            time=now(),
            dataset=self._name,
            run_id=self._run_id,
            outcome=outcome,
            message=message,
            source_url=dataset.location.url,
            source_table=dataset.table.record.snapshot if dataset.table else None,
            inputs=inputs_of(dataset, self.job.settings),
            parts=() if outcome == "published" else tuple(map(_as_entry, dataset.parts)),
            part_counts=change.counts if change else None,
            part_changes=change.paths if change and self.assessment.version else {},
            skipped={skipped.path: skipped.reason for skipped in dataset.skipped},
            settings=msgspec.to_builtins(msgspec.structs.asdict(self.job.settings)),
            software={
                "mapflat": VERSION,
                "python": platform.python_version(),
                "pyarrow": pyarrow.__version__,
                "numpy": numpy.__version__,
            },
            checks=self.validation.checks if self.validation else (),
        )


def _as_entry(part: SourcePart) -> Entry:
    return Entry(part.path, part.size, part.stamp, part.modified)


def _changed() -> MapflatError:
    return NotReadyError("the source changed during the run", "Run again once its writer is done.")
