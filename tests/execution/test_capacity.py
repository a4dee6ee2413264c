import os
import tempfile

import pytest

from mapflat.config import Config
from mapflat.execution import capacity
from mapflat.execution.capacity import WORKER_BASE, memory_slot
from mapflat.tuning import DEFAULT_TUNING

UNIT_MEMORY = DEFAULT_TUNING.unit_memory
GIB = 1 << 30


def cgroup(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(f"{text}\n")
    return folder


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "10000 100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 64),
        ({"cpu/cpu.cfs_quota_us": 400000, "cpu/cpu.cfs_period_us": 100000}, 4),
    ],
)
def test_a_containers_cores(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert capacity.available_cores(cgroup(tmp_path, files)) == cores


@pytest.mark.parametrize("file", ["memory.max", "memory.high", "memory/memory.limit_in_bytes"])
def test_a_containers_memory(tmp_path, file):
    physical = capacity.available_memory(tmp_path)
    assert capacity.available_memory(cgroup(tmp_path, {file: GIB // 2})) == GIB // 2
    for unlimited in ("max", 2**63 - 4096):
        assert capacity.available_memory(cgroup(tmp_path, {file: unlimited})) == physical


@pytest.mark.parametrize("budget", [GIB // 2, GIB, 4 * GIB, 500 * GIB])
def test_the_workers_fit_the_budget(monkeypatch, budget):
    monkeypatch.setattr(capacity, "available_cores", lambda: 64)
    monkeypatch.setattr(capacity, "_machine_budget", lambda: budget)
    for config in (Config(), Config(memory=budget)):
        found = capacity.capacity_for(config)
        assert WORKER_BASE + found.workers * (WORKER_BASE + found.unit_memory) <= budget
        assert found.unit_memory >= UNIT_MEMORY // 2
        assert (found.workers == 64) == (budget == 500 * GIB)


def test_a_cluster_is_sized_by_its_own_workers(monkeypatch):
    monkeypatch.setattr(capacity, "_machine_budget", lambda: GIB // 4)
    assert capacity.cluster_capacity(Config(), [(4, 16 * GIB)] * 50) == capacity.Capacity(200)
    assert capacity.cluster_capacity(Config(workers=200), []) == capacity.Capacity(200)
    assert capacity.cluster_capacity(Config(), [(4, GIB)]).unit_memory < UNIT_MEMORY // 2


@pytest.fixture
def slots(tmp_path, monkeypatch):
    """The folder of a machine that has room for two units of the default size."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(capacity, "_machine_budget", lambda: 2 * (UNIT_MEMORY + WORKER_BASE))
    return tmp_path / f"mapflat-{os.getuid()}"


class Waited(Exception):
    pass


def must_wait(memory, monkeypatch):
    def sleep(_):
        raise Waited

    with monkeypatch.context() as patch:
        patch.setattr(capacity.time, "sleep", sleep)
        try:
            with memory_slot(memory):
                return False
        except Waited:
            return True


def test_runs_share_the_machines_memory(slots, monkeypatch):
    with memory_slot(UNIT_MEMORY):
        assert must_wait(8 * UNIT_MEMORY, monkeypatch)
        with memory_slot(UNIT_MEMORY):
            assert must_wait(UNIT_MEMORY, monkeypatch)
    with memory_slot(8 * UNIT_MEMORY):  # more than there is, so it runs alone
        assert must_wait(UNIT_MEMORY, monkeypatch)
    assert not must_wait(UNIT_MEMORY, monkeypatch)
    assert slots.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("kind", ["link", "writable", "another user's"])
def test_a_folder_that_others_control_is_not_used(slots, monkeypatch, kind):
    if kind == "link":
        slots.with_name("elsewhere").mkdir()
        slots.symlink_to("elsewhere")
    elif kind == "writable":
        slots.mkdir()
        slots.chmod(0o777)
    else:
        other = os.getuid() + 1
        (slots := slots.with_name(f"mapflat-{other}")).mkdir()
        monkeypatch.setattr(os, "getuid", lambda: other)
    with pytest.raises(PermissionError, match="set TMPDIR"), memory_slot(UNIT_MEMORY):
        pass
    assert list(slots.iterdir()) == []
