"""The lock that lets one process at a time change a dataset's files and state."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from mapflat.errors import NotReadyError
from mapflat.execution.runner import Progress, Runner
from mapflat.ledger.store import Store


class BusyError(NotReadyError):
    """Another process holds the dataset's lock."""


@contextmanager
def locked(store: Store, dataset: str, waiting: Callable[[], None]) -> Iterator[Store]:
    """The store under the dataset's lock. `waiting` is called again and again until it is free."""
    with store.lock(dataset).lock(waiting) as is_lock_ours:
        yield store.under_lock(is_lock_ours)


class Waiting:
    """The `waiting` of a run: it reports the wait once, and ends it if the run is stopped."""

    def __init__(self, dataset: str, runner: Runner) -> None:
        self._dataset = dataset
        self._runner = runner
        self.has_waited = False

    def __call__(self) -> None:
        # A worker must not wait for a lock: its holder may be waiting for a worker.
        if self._runner.is_worker:
            raise BusyError("another run has the dataset", "Let that one finish.")
        if not self.has_waited:
            self._runner.report(Progress(self._dataset, "waiting for another run"))
        self.has_waited = True
        self._runner.check_stop()
