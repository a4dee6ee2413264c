"""The cores and memory that are really there, and what each worker gets."""

from __future__ import annotations

import fcntl
import functools
import math
import os
import random
import stat
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from msgspec import Struct

from mapflat.config import Config
from mapflat.config.settings import size_in_bytes
from mapflat.tuning import DEFAULT_TUNING, Tuning

# What a worker needs before it touches any data.
WORKER_BASE = 96 << 20

# Of a worker's memory. The rest is for what takes more than planned, such as JSON columns.
_PLANNED_FRACTION = 0.6

_SLOT = WORKER_BASE + DEFAULT_TUNING.unit_memory
_CGROUP = Path("/sys/fs/cgroup")


class Capacity(Struct, frozen=True):
    workers: int = 1
    unit_memory: int = DEFAULT_TUNING.unit_memory
    # The most that one row of one column may take, which no unit can cut. None if not known.
    row_memory: int | None = None
    tuning: Tuning = DEFAULT_TUNING


def _limits(root: Path, *names: str) -> Iterator[list[str]]:
    """The words in each of these files, from this process's control group up to the root."""
    folders = {root}
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            group = Path(line.split(":", 2)[2].lstrip("/"))
            folders.update(root / folder for folder in (group, *group.parents))
    for folder in folders:
        with suppress(OSError):
            yield [word for name in names for word in (folder / name).read_text().split()]


def available_cores(cgroup: Path = _CGROUP) -> int:
    cores = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    version_1 = _limits(cgroup / "cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    for quota, period in (*_limits(cgroup, "cpu.max"), *version_1):
        if quota.isdigit():  # "max" and "-1" mean no limit
            cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def available_memory(cgroup: Path = _CGROUP) -> int:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    version_1 = _limits(cgroup / "memory", "memory.limit_in_bytes")
    for (limit,) in (*_limits(cgroup, "memory.max"), *_limits(cgroup, "memory.high"), *version_1):
        if limit.isdigit():
            memory = min(memory, int(limit))
    return memory


@functools.cache
def _machine_budget() -> int:
    return available_memory() * 3 // 4


def capacity_for(config: Config) -> Capacity:
    """As many workers as there are cores, unless the memory budget does not stretch to that."""
    budget = size_in_bytes(config.memory) if config.memory else _machine_budget()
    affordable = (budget - WORKER_BASE) // _worker_memory_for(config.tuning.unit_memory // 2)
    workers = config.workers or max(1, min(available_cores(), affordable))
    unit_memory = _unit_memory(config, (budget - WORKER_BASE) // workers)
    return Capacity(
        workers, unit_memory, max(budget // 2, config.tuning.unit_memory), config.tuning
    )


def cluster_capacity(config: Config, workers: Sequence[tuple[int, int]]) -> Capacity:
    """From each Dask worker's threads and memory limit. This machine's size has no bearing."""
    count = config.workers or max(1, sum(threads for threads, _ in workers))
    limits_per_thread = [limit * 3 // 4 // threads for threads, limit in workers if limit]
    if config.memory:
        limits_per_thread.append(size_in_bytes(config.memory) // count)
    worker_memory = min(limits_per_thread, default=_worker_memory_for(config.tuning.unit_memory))
    return Capacity(count, _unit_memory(config, worker_memory), tuning=config.tuning)


def _worker_memory_for(unit_memory: int) -> int:
    """The memory of a worker whose units have this size."""
    return WORKER_BASE + math.ceil(unit_memory / _PLANNED_FRACTION)


def _unit_memory(config: Config, worker_memory: int) -> int:
    # Units grow past their default only when a budget asks for it.
    most = 8 * config.tuning.unit_memory if config.memory else config.tuning.unit_memory
    planned = int((worker_memory - WORKER_BASE) * _PLANNED_FRACTION)
    return min(max(planned, worker_memory // 4, config.tuning.least_unit_memory), most)


def _slot_folder() -> str:
    """Anyone can take a name in the temp directory first, so the folder must prove to be ours."""
    folder = f"{tempfile.gettempdir()}/mapflat-{os.getuid()}"
    try:
        info = os.lstat(folder)
    except FileNotFoundError:
        with suppress(FileExistsError):
            os.mkdir(folder, 0o700)
        info = os.lstat(folder)
    if not stat.S_ISDIR(info.st_mode) or info.st_uid != os.getuid() or info.st_mode & 0o022:
        raise PermissionError(
            f"{folder} is not a folder of this user's alone; remove it, or set TMPDIR"
        )
    return folder


def _try_lock(stack: ExitStack, slot: str) -> bool:
    descriptor = os.open(slot, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return False
    stack.callback(os.close, descriptor)
    return True


@contextmanager
def memory_slot(unit_memory: int) -> Iterator[None]:
    """Wait until the machine has memory for a unit. All of this user's runs compete for it.

    The memory is divided into slots, each of which is a lock file in the temp directory.
    """
    folder = _slot_folder()
    slots = max(1, round(_machine_budget() / _SLOT))
    needed = min(max(1, round((unit_memory + WORKER_BASE) / _SLOT)), slots)
    while True:
        # All or none: two tasks that each held a half would wait for ever.
        with ExitStack() as stack:
            missing = needed
            for slot in range(slots):
                if _try_lock(stack, f"{folder}/slot-{slot}"):
                    missing -= 1
                if not missing:
                    yield
                    return
        time.sleep(random.uniform(0.01, 0.04))
