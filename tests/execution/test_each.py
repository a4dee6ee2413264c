"""How many datasets of a lake are under way at once."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from mapflat.execution.capacity import Capacity
from mapflat.execution.runner import Runner
from mapflat.operations.each import run_each

MIB = 1 << 20


def most_under_way(expected, size, parts):
    """On eight workers. Each dataset waits until `expected` of them are under way."""
    datasets = [SimpleNamespace(name=f"d{n}", size=size, parts=range(parts)) for n in range(36)]
    together = threading.Barrier(expected, timeout=60)
    under_way = set()

    def action(dataset, runner):
        under_way.add(dataset.name)
        together.wait()
        count = len(under_way)
        together.wait()
        under_way.remove(dataset.name)
        return count

    with ThreadPoolExecutor(8) as executor:
        results = dict(run_each(action, [], datasets, Runner(executor, Capacity(workers=8))))
    assert len(results) == len(datasets)
    return max(results.values())


def test_medium_datasets_are_enough_to_keep_every_worker_busy():
    assert most_under_way(9, size=20 * MIB, parts=200) == 9


@pytest.mark.parametrize(("size", "parts"), [(500 * MIB, 4), (20 * MIB, 5_000)])
def test_fewer_large_datasets_are_under_way(size, parts):
    assert most_under_way(4, size, parts) == 4
