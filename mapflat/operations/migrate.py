"""Migrating every dataset under a source."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass

from mapflat.config import ConfigLike
from mapflat.destinations.pruning import is_due_by_age
from mapflat.errors import MapflatError, RefusedError, UsageError
from mapflat.execution.runner import Progress, Runner
from mapflat.ledger.assessment import Assessment
from mapflat.ledger.records import new_id
from mapflat.ledger.store import key_of
from mapflat.operations.each import is_small, run_each, runner_for
from mapflat.outcome import Outcome, Status, explain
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
    datasets: list[Dataset],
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
    outcomes, small, large = _triage(workspace, datasets, force=force)
    if small or large:
        import mapflat.pipeline.run  # noqa: F401 - imported once, before the workers fork
    # Workers start before the observer can start a thread, which would rule out forking.
    with runner_for(
        small,
        large,
        workspace.config,
        in_process=workspace.in_process,
        executor=executor,
        report=observer.progressed,
    ) as runner:
        shared = _shared_folders(workspace, runner) if small or large else ()
        has_own_workers = bool(runner.executor) and not executor and not workspace.config.scheduler
        run = _Run(workspace, run_id, force, listed, shared, has_own_workers)
        observer.started(datasets, skipped)
        for outcome in outcomes.values():
            observer.finished(outcome)
        for dataset, outcome in run_each(run.migrate, small, large, runner):
            outcomes[dataset.name] = outcome
            observer.finished(outcome)
        if has_own_workers and small:
            workspace.store.dest.flush()
            workspace.store.root.flush()
    return [outcomes[dataset.name] for dataset in datasets]


def is_small_migration(assessment: Assessment) -> bool:
    """Any run may have to write all of the published files again."""
    version = assessment.state.current
    published = version.figures.output_bytes if version else 0
    return is_small(assessment.dataset, max(assessment.dataset.size, published))


def _triage(
    workspace: Workspace, datasets: list[Dataset], *, force: bool
) -> tuple[dict[str, Outcome], list[Dataset], list[Dataset]]:
    """The outcomes of those that need nothing, found without a lock; the small; and the large."""
    untidy = workspace.store.keys_with_staging()

    def assess(dataset: Dataset) -> Outcome | bool:
        """An outcome, or else whether the dataset's run is a small one."""
        try:
            assessment = workspace.assess(dataset, read_files=False)
            if not force and key_of(dataset.name) not in untidy and needs_no_run(assessment):
                return Outcome.of_unchanged(assessment.state, dataset)
        except (MapflatError, OSError):  # its own migration will report this
            return is_small(dataset)
        return is_small_migration(assessment)

    outcomes: dict[str, Outcome] = {}
    small: list[Dataset] = []
    large: list[Dataset] = []
    for dataset, verdict in zip(
        datasets, workspace.store.root.concurrently(assess, datasets), strict=True
    ):
        if isinstance(verdict, Outcome):
            outcomes[dataset.name] = verdict
        else:
            (small if verdict else large).append(dataset)
    return outcomes, small, large


def needs_no_run(assessment: Assessment) -> bool:
    """Whether a run would publish nothing, record nothing and prune nothing."""
    state = assessment.state
    if state.failure or assessment.why_due or not state.current:
        return False
    is_on_record = assessment.gone == state.gone and bool(state.held) == assessment.is_held
    has_moved = state.current.source_url != assessment.dataset.location.url
    return is_on_record and not has_moved and not is_due_by_age(state, assessment.settings)


def _shared_folders(workspace: Workspace, runner: Runner) -> tuple[Location, ...]:
    """The local folders that a cluster's workers must see, or they would use disks of their own."""
    if not workspace.config.scheduler:
        return ()
    store = workspace.store
    written = [p for p in (store.dest / STATE_FOLDER, store.root) if isinstance(p, LocalLocation)]
    for folder in written:
        os.makedirs(folder.path, exist_ok=True)
    places = (workspace.source, *written)
    # A source that has been deleted is not there for anyone.
    folders = tuple(p for p in places if isinstance(p, LocalLocation) and os.path.exists(p.path))
    list(runner.map(_require_visible, [folders] if folders else []))
    return folders


def _require_visible(places: tuple[Location, ...]) -> None:
    for place in places:
        if not os.path.exists(place.path):
            raise UsageError(
                f"a Dask worker cannot see {place.url}",
                "Mount it at the same path on every worker, or use an object store.",
            )


@dataclass(frozen=True)
class _Run:
    workspace: Workspace
    id: str
    force: bool
    listed: float
    shared: tuple[Location, ...]
    # If so, they are on this machine, and one flush here serves for all their files.
    has_own_workers: bool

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
            _require_visible(self.shared)
        if time.time() - self.listed > self.workspace.config.tuning.listing_lifetime_seconds:
            dataset = self.workspace.find(dataset.name) or dataset
        flush = not (runner.is_worker and self.has_own_workers)
        with open_migration(
            self.workspace, dataset, runner, run_id=self.id, force=self.force, flush=flush
        ) as migration:
            return migration.run()
