"""One tick of the sensor: a look at the lake, or at as much of it as there is time for.

It only reads the lake. In Dagster it adds and removes partitions, stores events and asks for runs.
"""

from __future__ import annotations

import itertools
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from logging import Logger
from typing import TypeVar

import dagster as dg
import msgspec

from mapflat.errors import UsageError
from mapflat.operations import readiness
from mapflat.operations.readiness import Disappearance
from mapflat.operations.watch import WatchedDataset, look_at, look_at_unlisted
from mapflat.outcome import explain
from mapflat.sources.snapshot import Dataset
from mapflat.text import counted, natural_order, printable
from mapflat.workspace import Workspace, is_selected
from mapflat_dags import launching, partitions
from mapflat_dags.updating import DisplayUpdater, InStep

T = TypeVar("T")

# In place of a dataset's name, where a scan starts with the first or goes on to the last.
_LAKES_END = ""
_NAMED_IN_SUMMARY = 5
_UP_TO_DATE = "up to date"
_WITHOUT_RUN = {
    "current": _UP_TO_DATE,
    "vanished": "gone from the source",
    "skipped": "skipped",
    "failed": "failed",
}


@dataclass(frozen=True)
class Limits:
    """The limits of one tick. What does not fit is left to the next."""

    # Dagster allows 60 seconds in all.
    scan_seconds: float = 20
    report_seconds: float = 40  # less what the scan took
    # A short queue keeps the UI quick, and lets `mapflat migrate` take over the rest.
    runs_in_flight: int = 200
    # So many small datasets share a run, since launching one takes longer than migrating them.
    fewest_together: int = 8
    most_together: int = 250


class TickCursor(msgspec.Struct, frozen=True):
    """What one tick leaves for the next."""

    after: str = _LAKES_END  # the last dataset of a scan that is not finished
    disappearances: dict[str, Disappearance] = {}  # by dataset
    in_step: InStep = InStep()


class Tick:
    def __init__(
        self,
        workspace: Workspace,
        instance: dg.DagsterInstance,
        log: Logger,
        limits: Limits,
        cursor: TickCursor,
        *,
        launch_runs: bool,
    ) -> None:
        self._workspace = workspace
        self._instance = instance
        self._log = log
        self._limits = limits
        self._tuning = workspace.config.tuning
        self._batch_size = self._tuning.datasets_per_sensor_batch
        self._launch_runs = launch_runs
        self._started = time.monotonic()
        # Read first: a run that is not among these has already left its events and its state.
        self._runs = launching.KnownRuns(instance)
        self._updater = DisplayUpdater(instance, cursor.in_step)
        self._partitions = set(instance.get_dynamic_partitions(partitions.PARTITIONS_NAME))
        self._after = cursor.after
        self._disappearances = dict(cursor.disappearances)
        self._requests: list[dg.RunRequest] = []
        self._small: list[WatchedDataset] = []
        self._to_show: list[WatchedDataset] = []
        self._files_to_show = 0  # the parts that those have in memory
        self._is_too_late_to_show = False
        self._not_shown = 0  # the datasets for which no time was left
        self._names: dict[str, list[str]] = defaultdict(list)  # by what became of them
        self._remarks: list[str] = []

    def evaluate(self) -> dg.SensorResult:
        listed, stopped_at = self._visit_listed()
        unlisted = _between(self._partitions - listed, self._after, stopped_at)
        if stopped_at == _LAKES_END:
            unlisted += self._only_in_dest()
        else:
            self._remarks.append(f"The scan goes on after {stopped_at}.")
        self._visit_unlisted(unlisted)
        self._request_small()
        self._show(self._to_show)
        if self._not_shown:
            left = counted(self._not_shown, "dataset")
            self._remarks.append(f"Any updates to {left} will follow.")
        cursor = TickCursor(stopped_at, self._disappearances, self._updater.in_step)
        summary = self._summary()
        if self._requests:  # such a tick has no skip reason to say it in
            self._log.info(summary)
        return dg.SensorResult(
            run_requests=self._requests,
            skip_reason=None if self._requests else summary,
            cursor=msgspec.json.encode(cursor).decode(),
        )

    def _visit_listed(self) -> tuple[set[str], str]:
        """Visit the source's datasets while there is time. Gives their names and the end."""
        listed: set[str] = set()
        look = partial(look_at, self._workspace)
        for batch in _batches(self._scan(), self._batch_size):
            self._visit(list(self._workspace.store.root.concurrently(look, batch)))
            listed.update(dataset.name for dataset in batch)
            if len(batch) == self._batch_size and self._has_lasted(self._limits.scan_seconds):
                return listed, batch[-1].name
        return listed, _LAKES_END

    def _scan(self) -> Iterator[Dataset]:
        try:
            for dataset in self._workspace.datasets(self._after):
                if partitions.can_be_partition(dataset.name):
                    yield dataset
                else:
                    self._names["with a name that Dagster cannot take"].append(dataset.name)
                    self._warn(f"{dataset.name} cannot be a partition. Use `mapflat migrate`.")
        except UsageError as error:  # the whole source is gone
            self._remarks.append(explain(error))

    def _only_in_dest(self) -> list[str]:
        """The datasets that only the state names, as when originals were deleted once migrated."""
        workspace = self._workspace
        states = workspace.other_states(self._partitions, lambda error: self._warn(explain(error)))
        return [state.name for state in states if partitions.can_be_partition(state.name)]

    def _visit_unlisted(self, names: list[str]) -> None:
        """Visit datasets that the scan did not meet. One that has no status loses its partition."""
        workspace = self._workspace

        def look(name: str) -> WatchedDataset | None:
            if not is_selected(name, workspace.select):
                return None
            # It may have arrived, and been migrated, since the scan passed its place.
            dataset = None if name in self._partitions else workspace.find(name)
            return look_at(workspace, dataset) if dataset else look_at_unlisted(workspace, name)

        staying = set(self._runs.in_flight)
        for batch in _batches(names, self._batch_size):
            watched = list(filter(None, workspace.store.root.concurrently(look, batch)))
            self._visit(watched)
            staying.update(seen.name for seen in watched)
        for name in self._partitions.intersection(names) - staying:
            self._instance.delete_dynamic_partition(partitions.PARTITIONS_NAME, name)
            self._disappearances.pop(name, None)

    def _visit(self, watched: list[WatchedDataset]) -> None:
        self._show_if_memory_is_short()
        new = [seen.name for seen in watched if seen.name not in self._partitions]
        partitions.register(self._instance, new)
        self._partitions.update(new)
        now = time.time()
        for seen in watched:
            name = seen.name
            if name in self._runs.in_flight:
                self._names["in flight"].append(name)
                continue
            before = self._disappearances.pop(name, None)
            if disappearance := readiness.disappearance_of(seen, before, now):
                self._disappearances[name] = disappearance
            self._to_show.append(seen)
            self._files_to_show += _files_in(seen)
            if seen.needs_run:
                wait = readiness.wait_for_lake(seen, disappearance, now, self._tuning)
                self._names[wait or self._launch(seen, now)].append(name)
            else:
                self._names[_WITHOUT_RUN[seen.line.status]].append(name)

    def _launch(self, seen: WatchedDataset, now: float) -> str:
        """Request a run, unless there is a reason not to. Says what became of the dataset."""
        if not self._launch_runs:
            # A run that would only record or prune is not worth anyone's hand.
            return _WITHOUT_RUN.get(seen.line.status, "to be launched by hand")
        # Each small one counts as a run until there are enough of them to share one.
        small_runs = len(self._small) if len(self._small) < self._limits.fewest_together else 1
        runs = self._runs.count_in_flight + len(self._requests) + small_runs
        if runs >= self._limits.runs_in_flight:
            return "waiting for room in the queue"
        earlier = self._runs.earlier(seen)
        past_runs = [launching.as_past_run(record) for record in earlier]
        if wait := readiness.wait_for_runs(past_runs, now, self._tuning):
            return wait
        # A second try is alone, in case this dataset is what killed the first.
        if seen.is_small and not earlier:
            self._small.append(seen)
        else:
            self._requests.append(launching.request_alone(seen, earlier))
        return "launched"

    def _request_small(self) -> None:
        if len(self._small) < self._limits.fewest_together:
            self._requests += [launching.request_alone(seen, []) for seen in self._small]
            return
        size = self._limits.most_together
        for start in range(0, len(self._small), size):
            self._requests.append(launching.request_together(self._small[start : start + size]))

    def _show_if_memory_is_short(self) -> None:
        """Show the datasets so far if their listings and states take too much memory to wait."""
        if self._files_to_show <= self._tuning.listed_files_in_memory:
            return
        # Whether a small one gets a run of its own is known only at the end.
        undecided = {seen.name for seen in self._small}
        self._show([seen for seen in self._to_show if seen.name not in undecided])
        self._to_show = [seen for seen in self._to_show if seen.name in undecided]
        self._files_to_show = sum(map(_files_in, self._to_show))

    def _show(self, watched: list[WatchedDataset]) -> None:
        """Store the datasets' events. That is slow, so it gets the time that the scan has left."""
        launched = {request.partition_key for request in self._requests}
        for batch in _batches(watched, self._batch_size):
            if self._is_too_late_to_show:
                self._not_shown += len(batch)
            elif not self._updater.update(batch, launched):
                self._not_shown += len(batch)
                self._is_too_late_to_show = True
            elif self._updater.has_stored and self._has_lasted(self._limits.report_seconds):
                self._is_too_late_to_show = True

    def _has_lasted(self, seconds: float) -> bool:
        return time.monotonic() - self._started > seconds

    def _warn(self, text: str) -> None:
        self._log.warning(printable(text))

    def _summary(self) -> str:
        groups = sorted(self._names.items(), key=lambda group: -len(group[1]))
        counts = ", ".join(_counted_and_named(what, names) for what, names in groups)
        total = counted(sum(len(names) for _, names in groups), "dataset")
        sentence = f"{total}: {counts}." if counts else f"{total}."
        return printable(" ".join([sentence, *self._remarks]))


def _files_in(seen: WatchedDataset) -> int:
    """The parts that a watched dataset has in memory, from the listing or from the state."""
    version = seen.state.current
    return max(len(seen.dataset.parts), len(version.parts) if version else 0)


def _counted_and_named(what: str, names: list[str]) -> str:
    if what not in ("failed", "terminated", "to be launched by hand"):
        return f"{len(names):,} {what}"
    more = ", ..." if len(names) > _NAMED_IN_SUMMARY else ""
    return f"{len(names):,} {what} ({', '.join(names[:_NAMED_IN_SUMMARY])}{more})"


def _batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    rest = iter(items)
    while batch := list(itertools.islice(rest, size)):
        yield batch


def _between(names: set[str], after: str, last: str) -> list[str]:
    """The names that a scan from after `after` up to `last` would have met."""
    met = sorted(names, key=natural_order)
    if after != _LAKES_END:
        met = [name for name in met if natural_order(name) > natural_order(after)]
    if last != _LAKES_END:
        met = [name for name in met if natural_order(name) <= natural_order(last)]
    return met
