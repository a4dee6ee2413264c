"""Migrating every dataset under a source.

This module only sorts the datasets and hands them out. `pipeline/run.py` does all the writing.
"""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Literal

from msgspec import Struct

from mapflat.config import ConfigLike
from mapflat.destinations.pruning import has_files_to_prune
from mapflat.errors import MapflatError, RefusedError, UsageError
from mapflat.execution.runner import Progress, Runner
from mapflat.ledger.assessment import Assessment
from mapflat.ledger.records import new_id
from mapflat.ledger.store import key_of
from mapflat.operations.each import is_small, run_each, runner_for
from mapflat.outcome import Outcome, Status, explain
from mapflat.sources.dataset_list import DatasetList
from mapflat.sources.folder.files import STATE_FOLDER
from mapflat.sources.snapshot import Dataset, Skipped
from mapflat.storage import LocalLocation, Location
from mapflat.workspace import Select, Where, Workspace


class Observer:
    """Told of a run as it goes, from any thread. Override what is of interest."""

    def started(self, datasets: Sequence[Dataset], skipped: Sequence[Skipped]) -> None:
        pass

    def progressed(self, progress: Progress) -> None:
        pass

    def finished(self, outcome: Outcome) -> None:
        pass


def migrate(
    source: Where,
    dest: Where,
    config: ConfigLike = None,
    *,
    select: Select = (),
    force: bool = False,
    executor: Executor | None = None,
    observer: Observer | None = None,
) -> list[Outcome]:
    """Migrate the lake, dataset or file `source` into `dest`, and give each dataset's outcome.

    A bad dataset is an outcome, not an exception. Without `executor`, the configuration decides
    where the work runs.
    """
    workspace = Workspace.open(source, dest, config, select)
    listed = time.time()
    datasets, skipped = workspace.everything()
    return migrate_datasets(
        workspace,
        datasets,
        run_id=new_id(),
        listed=listed,
        skipped=skipped,
        force=force,
        executor=executor,
        observer=observer,
    )


def migrate_datasets(
    workspace: Workspace,
    datasets: Sequence[Dataset],
    *,
    run_id: str,
    listed: float,
    skipped: Sequence[Skipped] = (),
    force: bool = False,
    executor: Executor | None = None,
    observer: Observer | None = None,
) -> list[Outcome]:
    """The outcomes of migrating these datasets, which were listed at the time `listed`."""
    observer = observer or Observer()
    triage = _triage(workspace, datasets, force=force)
    has_work = bool(triage.small or triage.large)
    if has_work:
        import mapflat.pipeline.run  # noqa: F401 - imported once, before the workers fork
    # Workers start before the observer can start a thread, which would rule out forking.
    with runner_for(
        triage.small,
        triage.large,
        workspace.config,
        in_process=workspace.in_process,
        executor=executor,
        report=observer.progressed,
    ) as runner:
        is_on_this_machine = not executor and not workspace.config.scheduler
        run = _MigrateRun(
            workspace=workspace,
            id=run_id,
            force=force,
            listed=listed,
            shared_folders=_shared_folders(workspace, runner) if has_work else (),
            flushes_at_end=is_on_this_machine and len(triage.small) > 1,
        )
        observer.started(datasets, skipped)
        outcomes = {}
        for outcome in triage.unchanged:
            outcomes[outcome.name] = outcome
            observer.finished(outcome)
        places = (workspace.source, workspace.store.dest, workspace.store.root)
        has_waits = any(place.is_object_store for place in places)
        overlap = has_waits and all(place.suits_threads for place in places)
        results = run_each(run.migrate, triage.small, triage.large, runner, overlap=overlap)
        try:
            for name, outcome in results:
                outcomes[name] = outcome
                observer.finished(outcome)
        finally:  # what was reported as published must be on the disk, also after Ctrl-C
            if run.flushes_at_end:
                workspace.store.dest.flush()
                workspace.store.root.flush()
    return [outcomes[name] for name in triage.names]


def is_small_migration(assessment: Assessment) -> bool:
    """Whether a run is one worker's task, even if it has to write all published files again."""
    version = assessment.state.current
    published_size = version.figures.output_bytes if version else 0
    return is_small(assessment.dataset, max(assessment.dataset.size, published_size))


class _Triage(Struct, frozen=True):
    """The datasets by the run that they need, as far as that can be told without their locks."""

    names: list[str]  # of all, in their order
    unchanged: list[Outcome]
    small: DatasetList
    large: DatasetList


def _triage(workspace: Workspace, datasets: Sequence[Dataset], *, force: bool) -> _Triage:
    keys_with_staging = workspace.store.keys_with_staging()

    def need_of(dataset: Dataset) -> Outcome | Literal["small", "large"]:
        """The outcome of a dataset that needs no run, or else the size of its run."""
        must_run = force or key_of(dataset.name) in keys_with_staging
        try:
            assessment = workspace.assess(dataset, read_files=False)
            if not must_run and needs_no_run(assessment):
                return Outcome.of_unchanged(assessment.state, dataset)
        except (MapflatError, OSError):  # its own migration will report this
            return "small" if is_small(dataset) else "large"
        return "small" if is_small_migration(assessment) else "large"

    tuning = workspace.config.tuning
    triage = _Triage(names=[], unchanged=[], small=DatasetList(tuning), large=DatasetList(tuning))
    # By position, so that a dataset is in memory only while it is assessed.
    positions = range(len(datasets))
    needs = workspace.store.root.concurrently(lambda n: need_of(datasets[n]), positions)
    for dataset, need in zip(datasets, needs, strict=True):
        triage.names.append(dataset.name)
        if isinstance(need, Outcome):
            triage.unchanged.append(need)
        elif need == "small":
            triage.small.append(dataset)
        else:
            triage.large.append(dataset)
    return triage


def needs_no_run(assessment: Assessment) -> bool:
    """Whether a run would publish nothing, record nothing and prune nothing."""
    state = assessment.state
    if state.failure or assessment.reason_to_run or not state.current:
        return False
    is_on_record = assessment.gone == state.gone and bool(state.held) == assessment.is_held
    has_moved = state.current.source_url != assessment.dataset.location.url
    return is_on_record and not has_moved and not has_files_to_prune(state, assessment.settings)


def _shared_folders(workspace: Workspace, runner: Runner) -> Sequence[Location]:
    """The local folders that a cluster's workers must see, or they would use disks of their own."""
    if not workspace.config.scheduler:
        return ()
    store = workspace.store
    folders: list[Location] = []
    # A source that has been deleted is not there for anyone.
    if isinstance(workspace.source, LocalLocation) and os.path.exists(workspace.source.path):
        folders.append(workspace.source)
    for folder in (store.dest / STATE_FOLDER, store.root):
        if isinstance(folder, LocalLocation):
            os.makedirs(folder.path, exist_ok=True)
            folders.append(folder)
    if folders:
        list(runner.map(_require_visible, [folders]))
    return folders


def _require_visible(places: Sequence[Location]) -> None:
    for place in places:
        if not os.path.exists(place.path):
            raise UsageError(
                f"a Dask worker cannot see {place.url}",
                "Mount it at the same path on every worker, or use an object store.",
            )


class _MigrateRun(Struct, frozen=True, kw_only=True):
    """What one call of `migrate` sends to a worker with each dataset."""

    workspace: Workspace
    id: str
    force: bool
    listed: float  # the time of the listing
    shared_folders: Sequence[Location]
    # Whether one flush serves for the first versions of all small datasets, in place of five each.
    flushes_at_end: bool

    def migrate(self, dataset: Dataset, runner: Runner) -> Outcome:
        try:
            return self._attempt(dataset, runner)
        except Exception as error:
            runner.check_stop()
            if runner.is_worker or os.environ.get("MAPFLAT_TRACEBACK"):
                raise
            status: Status = "refused" if isinstance(error, RefusedError) else "failed"
            return Outcome(dataset.name, status, message=explain(error))

    def _attempt(self, dataset: Dataset, runner: Runner) -> Outcome:
        from mapflat.pipeline.run import open_migration  # an unchanged lake needs no pyarrow

        if runner.is_worker:
            _require_visible(self.shared_folders)
        if time.time() - self.listed > self.workspace.config.tuning.listing_lifetime_seconds:
            dataset = self.workspace.find(dataset.name) or dataset
        flush = not (self.flushes_at_end and is_small(dataset))
        with open_migration(
            self.workspace, dataset, runner, run_id=self.id, force=self.force, flush=flush
        ) as migration:
            version = migration.state.current
            if version and version.run_id == self.id and not migration.assessment.reason_to_run:
                # A worker published it, and died before it had reported its whole batch.
                return Outcome.of_published(migration.state, migration.loss)
            return migration.run()
