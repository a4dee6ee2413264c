"""The one loop over a lake's datasets: small ones side by side, a large one on all workers."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from itertools import chain
from typing import TypeVar

from mapflat.config import Config
from mapflat.execution.capacity import Capacity, capacity_for
from mapflat.execution.runner import Progress, Runner, ignore_progress, open_runner
from mapflat.execution.shared_runner import SharedRunner
from mapflat.sources.dataset_list import DatasetList
from mapflat.sources.snapshot import Dataset
from mapflat.storage.retries import until

T = TypeVar("T")
# Gives a failure as its result. On a worker it may raise instead, for the coordinator to repeat it.
Action = Callable[[Dataset, Runner], T]
# Is told how many datasets are done, and how many there are.
Progressed = Callable[[int, int], None]

_SMALL_SIZE = 4 << 20
_SMALL_PARTS = 32
_MEDIUM_SIZE = 64 << 20
_MEDIUM_PARTS = 256

# On an object store a small dataset waits for some forty requests in a row, and computes for the
# time of a few. So a worker has several under way, of which one at a time runs a stage's task.
_MOST_OVERLAPPED = 8
# What is allowed for one between its tasks: its footers, its converted piece and its records.
_MEMORY_WHILE_WAITING = 8 * _SMALL_SIZE
# A batch's first and last datasets overlap with fewer others, and its results come only at its end.
_ROUNDS_PER_BATCH = 4
# A worker idles between tasks, so it takes a few datasets at a time while many are left.
_MOST_IN_A_BATCH = 8
_FEWEST_BATCHES_LEFT = 4


def is_small(dataset: Dataset, bytes_to_read: int | None = None) -> bool:
    """Whether a dataset is one worker's task from start to finish. By default all of it is read."""
    size = dataset.size if bytes_to_read is None else bytes_to_read
    return size <= _SMALL_SIZE and len(dataset.parts) <= _SMALL_PARTS


def runner_for(
    small: Sequence[Dataset],
    large: Sequence[Dataset],
    config: Config,
    *,
    in_process: bool,
    executor: Executor | None = None,
    report: Callable[[Progress], None] = ignore_progress,
) -> AbstractContextManager[Runner]:
    """The caller's executor, or workers of our own if there is enough for them to do."""
    has_work_for_cluster = bool(small and config.scheduler)
    needs_workers = bool(large) or len(small) > 1 or has_work_for_cluster
    if executor or not needs_workers:
        return nullcontext(Runner(executor, capacity_for(config), report))
    return open_runner(config, report, in_process=in_process)


def run_each(
    action: Action[T],
    small: Sequence[Dataset],
    large: Sequence[Dataset],
    runner: Runner,
    *,
    overlap: bool = False,
) -> Iterator[tuple[str, T]]:
    """Each dataset's name with its result, as they end.

    With `overlap`, each worker has several small datasets under way. That suits an action that
    waits for a store, and that does all that takes much memory in `Runner.map`.
    """
    overlapped = _overlapped_count(runner.capacity) if overlap and len(small) > 1 else 1
    if runner.executor is None and overlapped > 1:
        yield from _in_threads(action, small, SharedRunner.of(runner), overlapped)
        yield from _one_by_one(action, large, runner)
    elif runner.executor is None or len(small) + len(large) == 1:
        yield from _one_by_one(action, chain(small, large), runner)
    else:
        yield from _on_workers(action, small, large, runner, overlapped)


def _on_workers(
    action: Action[T],
    small: Sequence[Dataset],
    large: Sequence[Dataset],
    runner: Runner,
    overlapped: int,
) -> Iterator[tuple[str, T]]:
    """Small datasets go to the workers whole. Of the others, only the stages' tasks do."""
    to_repeat = []
    run_batch = partial(_run_batch, action, runner.capacity, overlapped)
    for batch, future in runner.each(run_batch, _batches(small, runner.capacity, overlapped)):
        results = {}
        if not future.cancelled() and not future.exception():
            results = future.result()
        yield from results.items()
        # These were locked, or their worker died. Here they can wait, and a failure is a result.
        to_repeat += [dataset for dataset in batch if dataset.name not in results]

    # Several at once: most stages of a medium dataset are one task, and all have serial steps.
    threads = runner.capacity.workers + 1
    action = _few_at_a_time_unless_medium(action, max(2, runner.capacity.workers // 2))
    yield from _in_threads(action, large, runner, threads)
    yield from _in_threads(action, to_repeat, runner, threads)


def _few_at_a_time_unless_medium(action: Action[T], count: int) -> Action[T]:
    """Larger datasets keep the workers busy, and their plans take the coordinator's memory."""
    turns = threading.Semaphore(count)

    def limited(dataset: Dataset, runner: Runner) -> T:
        if dataset.size <= _MEDIUM_SIZE and len(dataset.parts) <= _MEDIUM_PARTS:
            return action(dataset, runner)
        with turns:
            runner.check_stop()
            return action(dataset, runner)

    return limited


def _overlapped_count(capacity: Capacity) -> int:
    """How many small datasets one worker's memory allows to be under way."""
    affordable = capacity.unit_memory // _MEMORY_WHILE_WAITING
    return max(1, min(affordable, _MOST_OVERLAPPED))


def _batches(
    datasets: Sequence[Dataset], capacity: Capacity, overlapped: int
) -> Iterator[list[Dataset]]:
    """The datasets in batches, one to a task, that are sized so that the workers end together."""
    start = 0
    while start < len(datasets):
        size = _batch_size(len(datasets), len(datasets) - start, capacity.workers, overlapped)
        yield list(datasets[start : start + size])
        start += size


def _batch_size(total: int, left: int, workers: int, overlapped: int) -> int:
    """How many datasets the next batch has, when so many of the total are left."""
    if overlapped > 1:
        per_worker = math.ceil(total / workers)
        batches_per_worker = math.ceil(per_worker / (_ROUNDS_PER_BATCH * overlapped))
        return math.ceil(per_worker / batches_per_worker)
    size = left // (workers * _FEWEST_BATCHES_LEFT)
    return min(max(size, 1), _MOST_IN_A_BATCH)


def _run_batch(
    action: Action[T], capacity: Capacity, overlapped: int, batch: list[Dataset]
) -> dict[str, T]:
    """A worker's task. Gives the results by name, and none for a dataset whose action raised."""
    results: dict[str, T] = {}

    def attempt(dataset: Dataset, runner: Runner) -> None:
        with suppress(Exception):  # the coordinator repeats it, and reports what goes wrong
            results[dataset.name] = action(dataset, runner)

    runner = Runner(None, capacity, is_worker=True)
    if overlapped == 1 or len(batch) == 1:
        for dataset in batch:
            attempt(dataset, runner)
    else:
        list(_in_threads(attempt, batch, SharedRunner.of(runner), overlapped))
    return results


def _one_by_one(
    action: Action[T], datasets: Iterable[Dataset], runner: Runner
) -> Iterator[tuple[str, T]]:
    for dataset in datasets:
        yield dataset.name, action(dataset, runner)


def _in_threads(
    action: Action[T], datasets: Sequence[Dataset], runner: Runner, threads: int
) -> Iterator[tuple[str, T]]:
    def run_one(position: int) -> tuple[str, T]:
        dataset = datasets[position]  # only now, since it may have to be read into memory
        return dataset.name, action(dataset, runner)

    stoppable = until(runner.stopping, run_one)
    with ThreadPoolExecutor(threads) as pool:
        try:
            futures = [pool.submit(stoppable, position) for position in range(len(datasets))]
            for future in as_completed(futures):
                yield future.result()
        except BaseException:
            runner.stopping.set()
            pool.shutdown(cancel_futures=True)
            raise


def for_each(
    action: Action[T],
    datasets: Iterable[Dataset],
    config: Config,
    *,
    in_process: bool,
    reads_all: bool = True,
    executor: Executor | None = None,
    report: Callable[[Progress], None] = ignore_progress,
    progress: Progressed | None = None,
    finished: Callable[[T], None] | None = None,
) -> list[T]:
    """The results in the order of the datasets. Without `reads_all`, only a sample is read."""
    small = DatasetList(config.tuning)
    large = DatasetList(config.tuning)
    names = []
    for dataset in datasets:
        names.append(dataset.name)
        if is_small(dataset, dataset.size if reads_all else 0):
            small.append(dataset)
        else:
            large.append(dataset)
    results: dict[str, T] = {}
    with runner_for(
        small, large, config, in_process=in_process, executor=executor, report=report
    ) as runner:
        for name, result in run_each(action, small, large, runner):
            if progress:
                progress(len(results), len(names))
            if finished:
                finished(result)
            results[name] = result
    return [results[name] for name in names]
