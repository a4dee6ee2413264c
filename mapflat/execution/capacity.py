"""The cores and memory that are really there, and each worker's share."""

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
_PLANNED_SHARE = 0.6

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
            own = Path(line.split(":", 2)[2].lstrip("/"))
            folders.update(root / folder for folder in (own, *own.parents))
    for folder in folders:
        with suppress(OSError):
            yield [word for name in names for word in (folder / name).read_text().split()]


def available_cores(cgroup: Path = _CGROUP) -> int:
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    v1 = _limits(cgroup / "cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    quotas = [(q, period) for q, period in (*_limits(cgroup, "cpu.max"), *v1) if q.isdigit()]
    return min([cores, *(math.ceil(int(quota) / int(period)) for quota, period in quotas)])


def available_memory(cgroup: Path = _CGROUP) -> int:
    v1 = _limits(cgroup / "memory", "memory.limit_in_bytes")
    found = (*_limits(cgroup, "memory.max"), *_limits(cgroup, "memory.high"), *v1)
    limits = [int(limit) for (limit,) in found if limit.isdigit()]
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *limits])


@functools.cache
def _machine_budget() -> int:
    return available_memory() * 3 // 4


def capacity_for(config: Config) -> Capacity:
    """As many workers as there are cores, unless the memory budget does not stretch to that."""
    budget = size_in_bytes(config.memory) if config.memory else _machine_budget()
    affordable = (budget - WORKER_BASE) // _share_for(config.tuning.unit_memory // 2)
    workers = config.workers or max(1, min(available_cores(), affordable))
    unit_memory = _unit_memory(config, (budget - WORKER_BASE) // workers)
    return Capacity(
        workers, unit_memory, max(budget // 2, config.tuning.unit_memory), config.tuning
    )


def cluster_capacity(config: Config, workers: Sequence[tuple[int, int]]) -> Capacity:
    """From each Dask worker's threads and memory limit. This machine's size has no bearing."""
    count = config.workers or max(1, sum(threads for threads, _ in workers))
    shares = [limit * 3 // 4 // threads for threads, limit in workers if limit]
    shares += [size_in_bytes(config.memory) // count] if config.memory else []
    share = min(shares, default=_share_for(config.tuning.unit_memory))
    return Capacity(count, _unit_memory(config, share), tuning=config.tuning)


def _share_for(unit_memory: int) -> int:
    """The memory of a worker whose units have this size."""
    return WORKER_BASE + math.ceil(unit_memory / _PLANNED_SHARE)


def _unit_memory(config: Config, share: int) -> int:
    # Units grow past their default only when a budget asks for it.
    most = 8 * config.tuning.unit_memory if config.memory else config.tuning.unit_memory
    planned = int((share - WORKER_BASE) * _PLANNED_SHARE)
    return min(max(planned, share // 4, config.tuning.least_unit_memory), most)


def _slot_folder() -> str:
    """Anyone can take a name in the temp directory first, so the folder must prove to be ours."""
    folder = f"{tempfile.gettempdir()}/mapflat-{os.getuid()}"
    try:
        found = os.lstat(folder)
    except FileNotFoundError:
        with suppress(FileExistsError):
            os.mkdir(folder, 0o700)
        found = os.lstat(folder)
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o022:
        raise PermissionError(
            f"{folder} is not a folder of this user's alone; remove it, or set TMPDIR"
        )
    return folder


def _take(stack: ExitStack, slot: str) -> bool:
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
    """Wait for a share of the machine's memory, for which all of this user's runs compete."""
    folder, slots = _slot_folder(), max(1, round(_machine_budget() / _SLOT))
    needed = min(max(1, round((unit_memory + WORKER_BASE) / _SLOT)), slots)
    while True:
        # All or none: two tasks that each held a half would wait for ever.
        with ExitStack() as stack:
            missing = needed
            for slot in range(slots):
                if not (missing := missing - _take(stack, f"{folder}/slot-{slot}")):
                    yield
                    return
        time.sleep(random.uniform(0.01, 0.04))
