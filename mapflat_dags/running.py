"""What every step needs: its dataset, the lock and the workers, and errors of one line."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TypeVar

import dagster as dg

from mapflat.errors import CheckFailedError, MapflatError, UsageError
from mapflat.execution.runner import Progress
from mapflat.ledger.records import Check, PartCounts
from mapflat.operations.each import runner_for
from mapflat.operations.migrate import is_small_migration
from mapflat.operations.readiness import require_settled
from mapflat.operations.watch import WatchedDataset, look_at
from mapflat.outcome import explain
from mapflat.pipeline.run import Migration, open_migration
from mapflat.sources.snapshot import Dataset
from mapflat.text import printable, size_text
from mapflat.workspace import Workspace
from mapflat_dags.launching import SETTLED_TAG

T = TypeVar("T")

_SECONDS_BETWEEN_LINES = 5.0


def with_one_line_errors(events: Iterator[T]) -> Iterator[T]:
    """The events, with any error as a Dagster failure that gives its cause and remedy."""
    try:
        yield from events
        return
    except Exception as error:
        if _wants_traceback(error):
            raise
        message = explain(error)
    # Raised out here, so that Dagster stores no chained error, whose text may hold credentials.
    raise dg.Failure(printable(message))


def one_line_errors(action: Callable[[], T]) -> T:
    """The action's result, with any error as a Dagster failure that gives its cause and remedy."""

    def results() -> Iterator[T]:
        yield action()

    (result,) = with_one_line_errors(results())
    return result


def _wants_traceback(error: Exception) -> bool:
    return bool(os.environ.get("MAPFLAT_TRACEBACK")) and not isinstance(error, MapflatError)


def partition_of(context: dg.AssetExecutionContext) -> str:
    has_any = context.has_partition_key or context.has_partition_key_range
    keys = context.partition_keys if has_any else []
    if len(keys) != 1:
        raise UsageError(
            "a run takes exactly one dataset", "Materialize one partition, or backfill several."
        )
    return keys[0]


def dataset_named(workspace: Workspace, name: str) -> Dataset:
    if dataset := workspace.find_even_if_vanished(name):
        return dataset
    raise UsageError(
        f"{workspace.source.url} has no dataset {name}, or the configuration skips it",
        "Whatever was published of it is kept.",
    )


@contextmanager
def migrating(
    context: dg.AssetExecutionContext, workspace: Workspace, dataset: Dataset, *, force: bool
) -> Iterator[Migration]:
    """The dataset's migration under its lock. An error in the block is recorded in the ledger."""
    assessment = workspace.assess(dataset, read_files=False)
    small: list[Dataset] = []
    large: list[Dataset] = []
    if force or assessment.reason_to_run:
        datasets = small if is_small_migration(assessment) else large
        datasets.append(dataset)
    report = ProgressLog(context.log.info)
    # The workers of a terminated run must be gone before another run can have the dataset.
    with (
        ExitStack() as lock,
        runner_for(
            small, large, workspace.config, in_process=workspace.in_process, report=report
        ) as runner,
    ):
        migration = lock.enter_context(
            open_migration(workspace, dataset, runner, run_id=context.run.run_id, force=force)
        )
        settled = context.run.tags.get(SETTLED_TAG)
        if settled is not None and not context.run.parent_run_id:  # the sensor asked, not a user
            require_settled(WatchedDataset.of(migration.assessment), settled)
        if migration.up_to_date:
            context.log.info("Up to date, so nothing is converted. `force` overrides that.")
        try:
            yield migration
        except Exception as error:
            message = migration.fail(error).message
            if _wants_traceback(error):
                raise
            raise MapflatError(message) from None


def require_passed(checks: tuple[Check, ...]) -> None:
    for check in checks:
        if not check.passed:
            raise CheckFailedError(f"the {check.name} check failed: {check.detail}")


def publish(migration: Migration) -> PartCounts | None:
    """Publish, or record that there is nothing to. Gives what became of the parts."""
    if migration.up_to_date:
        return migration.keep().parts
    migration.run_through("publish")
    if migration.loss:
        raise migration.loss
    return None


def look_again(migration: Migration) -> WatchedDataset:
    return look_at(migration.workspace, migration.job.dataset)


def require_not_failed(seen: WatchedDataset) -> None:
    """Raise if `mapflat status` calls it failed, which a run with nothing to do must not hide."""
    if seen.line.status == "failed":
        raise MapflatError(seen.line.reason)


class ProgressLog:
    """Says how far a long stage has come, every few seconds."""

    def __init__(
        self, say: Callable[[str], None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._say = say
        self._clock = clock
        self._started = clock()
        self._said = self._started

    def __call__(self, progress: Progress) -> None:
        now = self._clock()
        if progress.stage.startswith("waiting"):
            self._say("Waiting for another run to finish with this dataset.")
        elif not progress.done:
            self._started = now
            self._said = now
        elif now - self._said >= _SECONDS_BETWEEN_LINES:
            self._said = now
            rate = progress.done / (now - self._started)
            self._say(
                f"{progress.stage}: {progress.done / progress.total:.0%} of "
                f"{size_text(progress.total)} at {size_text(rate)}/s, "
                f"about {(progress.total - progress.done) / rate:,.0f} s left"
            )
