"""Several small datasets at once in each worker, where a store is remote."""

import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from mapflat.execution.runner import Runner
from mapflat.execution.shared_runner import SharedRunner
from mapflat.ledger.store import key_of
from mapflat.storage import locate
from tests.support.faults import At, flat_rows, rows, run, statuses, visible, wait_for

NAMES = ["a", "b", "c", "d"]


@pytest.fixture
def source(lake):
    for number, name in enumerate(NAMES):
        lake.write(rows([number]), name=name)
    return lake.source


def require_published(bucket):
    assert [visible(bucket, name) for name in NAMES] == [flat_rows([n]) for n in range(4)]


def locks(bucket):
    return [json.loads(bucket.get(key)) for key in bucket.keys("out/_mapflat/locks/")]


def audited(bucket):
    entries = [json.loads(bucket.get(key)) for key in bucket.keys("out/_mapflat/audit/")]
    return sorted((entry["dataset"], entry["outcome"]) for entry in entries)


@pytest.mark.parametrize("workers", [1, 2])
def test_more_datasets_wait_for_the_store_than_there_are_workers(source, bucket, workers):
    all_publishing = threading.Barrier(len(NAMES), timeout=45)

    def hold_audit_entries(request):
        if request.method == "PUT" and "/audit/" in request.path:
            all_publishing.wait()

    with bucket.proxied() as proxy:
        proxy.fault = hold_audit_entries
        outcomes = run(source, bucket.url("out"), f"workers = {workers}\n{bucket.toml()}")
    assert statuses(outcomes) == ["published"] * 4
    assert audited(bucket) == [(name, "published") for name in NAMES]
    require_published(bucket)


def test_a_small_budget_has_one_dataset_under_way(source, bucket):
    with bucket.proxied() as proxy:
        run(source, bucket.url("out"), f'memory = "128 MiB"\n{bucket.toml()}')
    writes = [request.path for request in proxy.requests if request.method == "PUT"]
    written_for = [name for path in writes for name in NAMES if key_of(name) in path]
    assert written_for == sorted(written_for)
    require_published(bucket)


def test_threads_that_share_a_runner_never_run_two_tasks_at_once():
    runner = SharedRunner.of(Runner())
    running = threading.Lock()

    def task(number):
        assert running.acquire(blocking=False)
        threading.Event().wait(0.001)  # lets the other threads in
        running.release()
        return number

    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda _: list(runner.map(task, range(5))), range(4))
    assert list(results) == [list(range(5))] * 4


def test_a_locked_dataset_holds_up_no_other_of_its_batch(source, bucket):
    lock = locate(bucket.url(f"out/_mapflat/locks/{key_of('a')}"), bucket.options)
    waiting = threading.Event()
    observer = At("waiting for another run", waiting.set)
    with ThreadPoolExecutor(1) as pool:
        with lock.lock(pytest.fail):
            toml = f"workers = 2\n{bucket.toml()}"
            outcomes = pool.submit(run, source, bucket.url("out"), toml, observer=observer)
            wait_for(waiting.is_set)
            assert audited(bucket) == [(name, "published") for name in "bcd"]
        assert statuses(outcomes.result()) == ["published"] * 4
    require_published(bucket)


def test_a_batch_whose_worker_dies_publishes_each_dataset_once(source, bucket):
    killed = threading.Event()
    lock_of_a = f"out/_mapflat/locks/{key_of('a')}/1"

    def kill_worker_of_b_once_a_is_done(request):
        is_b = request.method == "PUT" and f"names/{key_of('b')}" in request.path
        if not is_b or killed.is_set():
            return None
        killed.set()
        wait_for(lambda: bucket.keys(lock_of_a) and json.loads(bucket.get(lock_of_a))["released"])
        worker = psutil.Process(json.loads(bucket.get(lock_of_a))["pid"])
        assert worker.ppid() == os.getpid()
        worker.kill()
        return "drop"

    with bucket.proxied() as proxy:
        proxy.fault = kill_worker_of_b_once_a_is_done
        outcomes = run(source, bucket.url("out"), f"workers = 2\n{bucket.toml()}", force=True)
    assert killed.is_set()
    assert statuses(outcomes) == ["published"] * 4
    assert audited(bucket) == [(name, "published") for name in NAMES]
    require_published(bucket)


@pytest.fixture
def interruptible():
    """A shell that runs the tests in the background has SIGINT ignored."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.mark.usefixtures("interruptible")
@pytest.mark.parametrize("workers", [1, 2])
def test_an_interrupt_releases_every_lock(source, bucket, workers):
    once = threading.Lock()

    def interrupt_at_first_file(request):
        if request.method == "PUT" and "/incoming/" in request.path and once.acquire(False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with bucket.proxied() as proxy, pytest.raises(KeyboardInterrupt):
        proxy.fault = interrupt_at_first_file
        run(source, bucket.url("out"), f"workers = {workers}\n{bucket.toml()}")
    assert {lock["released"] for lock in locks(bucket)} == {True}
    assert all(outcome.ok for outcome in run(source, bucket.url("out"), bucket.toml()))
    require_published(bucket)
