import os
import signal
import threading
from concurrent.futures import BrokenExecutor, Executor, ThreadPoolExecutor

import pytest

from mapflat.execution.capacity import Capacity
from mapflat.execution.pool import ProcessPool
from mapflat.execution.runner import Runner
from mapflat.pipeline.convert.piece import PieceTask
from tests.support import tasks
from tests.support.faults import (
    audit,
    has_ended,
    leftovers,
    run,
    statuses,
    visible,
    wait_for,
    write_folders,
)


@pytest.fixture(scope="module")
def pool():
    with ProcessPool(2) as pool:
        yield pool


def test_results_and_errors_come_back(pool):
    assert pool.submit(bytes, 5 << 20).result() == bytes(5 << 20)
    with pytest.raises(ZeroDivisionError):
        pool.submit(divmod, 1, 0).result()
    with pytest.raises(RuntimeError, match="ValueError"):
        pool.submit(tasks.raise_unpicklable).result()


def test_a_task_is_tried_again_when_its_worker_dies(pool, tmp_path):
    assert pool.submit(tasks.die_once, tmp_path / "mark").result() == "survived"


def test_a_task_that_kills_every_worker_fails_alone(pool, tmp_path):
    other = pool.submit(tasks.wait_for_file, started := tmp_path / "started", tmp_path / "go")
    pid = int(wait_for(lambda: started.exists() and started.read_text()))
    with pytest.raises(BrokenExecutor):
        pool.submit(tasks.die_always).result()
    os.kill(pid, signal.SIGINT)  # Ctrl-C reaches workers too, but is not theirs to act on
    (tmp_path / "go").touch()
    assert other.result() == pid


def test_shutting_down_lets_a_task_tidy_up_but_not_stay(tmp_path):
    marks = [tmp_path / "polite", tmp_path / "deaf"]
    with ProcessPool(2) as pool:
        futures = [
            pool.submit(tasks.hang, marks[0], tmp_path / "tidied"),
            pool.submit(tasks.hang_deaf, marks[1]),
            pool.submit(int),
        ]
        pids = [int(wait_for(lambda m=mark: m.exists() and m.read_text())) for mark in marks]
    assert all(map(has_ended, pids))
    assert (tmp_path / "tidied").exists()
    assert all(isinstance(future.exception(), BrokenExecutor) for future in futures)


class Sabotaged(Executor):
    """A pool on which converting the named dataset kills the worker."""

    def __init__(self, pool, name):
        self.pool, self.name = pool, name

    def submit(self, fn, task):
        names = []
        if isinstance(task, PieceTask):
            names = [task.source.name]
        elif isinstance(task, list):  # small datasets, each from start to finish
            names = [dataset.name for dataset in task]
        if self.name in names:
            return self.pool.submit(tasks.die_always)
        return self.pool.submit(fn, task)


def test_a_dataset_that_kills_its_workers_does_not_stop_the_others(lake, pool):
    sizes = {"bad": 1, "large": 40, "small": 1}
    expected = {name: write_folders(lake, range(n), name=name) for name, n in sizes.items()}
    outcomes = run(lake.source, lake.dest, "workers = 2", executor=Sabotaged(pool, "bad"))
    assert statuses(outcomes)[1:] == ["published"] * 2
    assert statuses(outcomes)[0].startswith("failed: a worker died")
    assert [e["outcome"] for e in audit(lake.dest) if e["dataset"] == "bad"] == ["failed"]
    assert statuses(run(lake.source, lake.dest)) == ["published", "unchanged", "unchanged"]
    assert {name: visible(lake.dest, name) for name in sizes} == expected
    assert leftovers(lake.dest) == []


def test_tasks_are_drawn_only_shortly_before_they_run():
    drawn = iter(range(1000))
    with ThreadPoolExecutor(2) as threads:
        results = Runner(threads, Capacity(2)).map(abs, drawn)
        assert [next(results) for _ in range(3)] == [0, 1, 2]
    assert next(drawn) < 10


def test_a_stop_does_not_wait_for_a_running_task():
    release = threading.Event()
    with ThreadPoolExecutor(1) as threads:
        runner = Runner(threads)
        with pytest.raises(KeyboardInterrupt):
            list(runner.map(lambda _: (runner.stopping.set(), release.wait()), [0]))
        release.set()
