"""Handing a stage's tasks to an executor."""

from __future__ import annotations

import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from msgspec import Struct

from mapflat.config import Config
from mapflat.errors import UsageError
from mapflat.execution.capacity import Capacity, capacity_for

T = TypeVar("T")
R = TypeVar("R")


class Progress(Struct, frozen=True):
    """How far a stage of a dataset has come, in bytes."""

    dataset: str
    stage: str
    done: int = 0
    total: int = 0


def ignore_progress(progress: Progress) -> None:
    pass


@dataclass(frozen=True)
class Runner:
    """Runs tasks on `executor`, or in the calling thread where there is none."""

    executor: Executor | None = None
    capacity: Capacity = Capacity()  # noqa: RUF009 - it is frozen
    report: Callable[[Progress], None] = ignore_progress
    # Set from any thread to make the run stop as if interrupted.
    stopping: threading.Event = field(default_factory=threading.Event)
    # Whether this is itself a worker's task, which has a small dataset to itself.
    is_worker: bool = False

    def check_stop(self) -> None:
        if self.stopping.is_set():
            raise KeyboardInterrupt

    def map(self, action: Callable[[T], R], tasks: Iterable[T]) -> Iterator[R]:
        """Results in order. Tasks are drawn only shortly before they start."""
        pending: deque[Future[R]] = deque()
        try:
            for task in tasks:
                self.check_stop()
                if self.executor is None:
                    yield action(task)
                    continue
                pending.append(self.executor.submit(action, task))
                if len(pending) > 2 * self.capacity.workers:
                    yield self._result(pending)
            while pending:
                yield self._result(pending)
        except Exception:
            # A task that still ran would write into folders that the caller is about to clear.
            # Cancelling is no help, since Dask reports a task as cancelled while it runs on.
            self._wait(list(pending))
            raise
        finally:
            for future in pending:
                future.cancel()

    def each(self, action: Callable[[T], R], tasks: Iterable[T]) -> Iterator[tuple[T, Future[R]]]:
        """Each task with its finished future, as they end. One's failure stops no other."""
        assert self.executor
        waiting = iter(tasks)
        pending: dict[Future[R], T] = {}
        try:
            while True:
                self.check_stop()
                for task in itertools.islice(waiting, 4 * self.capacity.workers - len(pending)):
                    pending[self.executor.submit(action, task)] = task
                if not pending:
                    return
                for future in wait(pending, 0.1, FIRST_COMPLETED).done:
                    yield pending.pop(future), future
        finally:
            for future in pending:
                future.cancel()

    def _wait(self, futures: list[Future[R]]) -> None:
        while wait(futures, timeout=0.1).not_done:
            self.check_stop()
        self.check_stop()

    def _result(self, pending: deque[Future[R]]) -> R:
        self._wait([pending[0]])
        return pending.popleft().result()


@contextmanager
def open_runner(
    config: Config,
    report: Callable[[Progress], None] = ignore_progress,
    *,
    in_process: bool = False,
) -> Iterator[Runner]:
    """A runner on the configured Dask scheduler, or else on this machine's cores."""
    if config.scheduler:
        if in_process:
            raise UsageError("Dask's workers cannot see a memory:// store", "Use another store.")
        from mapflat.execution.cluster import open_cluster

        with open_cluster(config.scheduler, config) as (cluster, capacity):
            yield Runner(cluster, capacity, report)
        return
    capacity = capacity_for(config)
    if capacity.workers == 1:
        yield Runner(None, capacity, report)
        return
    from mapflat.execution.pool import ProcessPool

    with (ThreadPoolExecutor if in_process else ProcessPool)(capacity.workers) as executor:
        yield Runner(executor, capacity, report)
