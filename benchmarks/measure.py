"""Timing a whole process, and finding the peak memory of it and its children together."""

from __future__ import annotations

import itertools
import os
import resource
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

MAPFLAT = (sys.executable, "-m", "mapflat")
MIB = 1 << 20
_SECONDS_BETWEEN_SAMPLES = 0.05
# Looking for child processes takes time from what is being timed.
_SAMPLES_BETWEEN_SEARCHES = 4


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak: int  # resident bytes, with shared pages counted once for each process
    stdout: str
    cpu_seconds: float  # of the process and the workers that it waited for
    was_stopped: bool = False  # at its time limit


class _Monitor(threading.Thread):
    """Samples the memory of a process and its children, and kills them at a time limit."""

    def __init__(self, pid: int, most_seconds: float | None) -> None:
        super().__init__(daemon=True)
        self._process = psutil.Process(pid)
        self._deadline = None if most_seconds is None else time.monotonic() + most_seconds
        self.has_ended = threading.Event()
        self.has_killed = False
        self.peak = 0

    def run(self) -> None:
        family = [self._process]
        for sample in itertools.count(1):
            if self.has_ended.wait(_SECONDS_BETWEEN_SAMPLES):
                return
            if sample % _SAMPLES_BETWEEN_SEARCHES == 0:
                with suppress(psutil.Error):
                    family = [self._process, *self._process.children(recursive=True)]
            self.peak = max(self.peak, _resident(family))
            if self._deadline is not None and time.monotonic() > self._deadline:
                self.has_killed = True
                for process in family:
                    with suppress(psutil.Error):
                        process.kill()


def _resident(processes: list[psutil.Process]) -> int:
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(
    command: Sequence[object],
    env: Mapping[str, str] | None = None,
    *,
    most_seconds: float | None = None,
) -> Measured:
    """Run a command that must succeed, unless it is stopped after `most_seconds`."""
    os.sync()  # or the command would wait on the disk for the one before it
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        cpu_before = cpu_seconds_of_children()
        start = time.perf_counter()
        child = subprocess.Popen(list(map(str, command)), stdout=out, stderr=errors, env=env)
        monitor = _Monitor(child.pid, most_seconds)
        monitor.start()
        status = child.wait()
        seconds = time.perf_counter() - start
        monitor.has_ended.set()
        out.seek(0)
        errors.seek(0)
        if status and not monitor.has_killed:
            raise RuntimeError(f"{command} failed:\n{out.read()[-2000:]}{errors.read()[-2000:]}")
        return Measured(
            seconds=seconds,
            peak=monitor.peak,
            stdout=out.read(),
            cpu_seconds=cpu_seconds_of_children() - cpu_before,
            was_stopped=monitor.has_killed,
        )


def parquet_files(folder: Path) -> list[Path]:
    paths = (path for path in folder.rglob("*.parquet") if "_mapflat" not in path.parts)
    return sorted(path for path in paths if path.is_file())


def parquet_size(folder: Path) -> int:
    return sum(path.stat().st_size for path in parquet_files(folder))


def _print_row(cells: Sequence[object]) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table in Markdown, as the docs have it. Each row is printed when it is ready."""
    _print_row(header)
    _print_row(["---"] * len(header))
    for row in rows:
        _print_row(row)
    print(flush=True)
