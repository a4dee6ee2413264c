"""What one more day costs on the `daily` workload: on a disk, after ten years, and on S3."""

from __future__ import annotations

import os
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks.measure import MAPFLAT, Measured, measure, parquet_files, print_table
from benchmarks.options import BenchmarkOptions
from benchmarks.s3_server import environment_for, proxy_to, seaweedfs
from benchmarks.s3_upload import create_bucket, upload
from benchmarks.workloads import day_folder, write_day

_DAYS_TIMED = 5
_PEERS = ("clickhouse", "polars", "duckdb")


class _DailyOnDisk:
    """`daily` on a disk. Years after the first are links to its files."""

    def __init__(self, year: Path, folder: Path, days: int) -> None:
        self.source = folder / "source"
        self.dest = folder / "dest"
        self.days = days
        self.requests: int | None = None  # of the last command
        self._rng = np.random.default_rng(days)
        originals = sorted(year.glob("daily/day=*"))
        for day in range(days):
            origin = originals[day % len(originals)]
            shutil.copytree(origin, day_folder(self.source / "daily", day), copy_function=os.link)

    def add_day(self, new_key: str | None = None) -> Path:
        self.days += 1
        return write_day(self.source / "daily", self.days - 1, self._rng, new_key)

    def run(self, command: str, *options: str) -> Measured:
        return measure([*MAPFLAT, command, self.source, self.dest, *options])


class _DailyOnS3(_DailyOnDisk):
    """The same with source, DEST and state in a bucket, behind a proxy that counts requests."""

    def __init__(self, year: Path, folder: Path, days: int, endpoint: str) -> None:
        super().__init__(year, folder, days)
        self._endpoint = endpoint
        create_bucket(endpoint, "lake")
        upload(endpoint, self.source, "lake/in")

    def add_day(self, new_key: str | None = None) -> Path:
        folder = super().add_day(new_key)
        upload(self._endpoint, folder, f"lake/in/daily/{folder.name}")
        return folder

    def run(self, command: str, *options: str) -> Measured:
        with proxy_to(self._endpoint) as proxy:
            environment = {**os.environ, **environment_for(proxy.endpoint)}
            measured = measure(
                [*MAPFLAT, command, "s3://lake/in", "s3://lake/out", *options], environment
            )
        self.requests = len(proxy.requests)
        return measured


@contextmanager
def _scratch(work: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=work) as folder:
        yield Path(folder)


def _peer_seconds(day: Path, peer: str, work: Path) -> float:
    """How long a peer takes to convert that day alone, on a disk."""
    with _scratch(work) as folder:
        (shutil.copytree(day, folder / "in/day") / "_SUCCESS").touch()
        return measure(
            [sys.executable, "-m", "benchmarks.peers", peer, folder / "in", folder / "out"]
        ).seconds


def _stamps(table: _DailyOnDisk) -> set[tuple[Path, int, int]]:
    return {(f, f.stat().st_ino, f.stat().st_ctime_ns) for f in parquet_files(table.dest)}


def _with_requests(text: str, table: _DailyOnDisk) -> str:
    return text if table.requests is None else f"{text}; {table.requests:,} requests"


def _row(label: str, table: _DailyOnDisk, work: Path) -> list[str]:
    first = table.run("migrate")
    first_cell = _with_requests(f"{first.seconds:.1f} s; {first.cpu_seconds:.1f} s of CPU", table)
    before = _stamps(table)
    ours = []
    peers: dict[str, list[float]] = {peer: [] for peer in _PEERS}
    for _ in range(_DAYS_TIMED):
        day = table.add_day()
        ours.append(table.run("migrate").seconds)
        for peer, seconds in peers.items():
            seconds.append(_peer_seconds(day, peer, work))
    if not before <= _stamps(table):
        raise AssertionError("a new day touched an old file")
    day_cell = _with_requests(f"{statistics.median(ours):.2f} s", table)
    fastest = min(peers, key=lambda peer: statistics.median(peers[peer]))

    table.add_day(new_key="novel")
    grown = table.run("migrate")
    cpu = f"{grown.cpu_seconds / first.cpu_seconds:.0%} of that CPU time"
    return [
        label,
        first_cell,
        day_cell,
        f"{statistics.median(peers[fastest]):.2f} s, {fastest}",
        _with_requests(f"{grown.seconds:.1f} s; {cpu}", table),
    ]


def _verifying(table: _DailyOnDisk) -> None:
    whole = table.run("verify")
    table.add_day()
    table.run("migrate")
    new = table.run("verify", "--new")
    retire = table.run("retire")
    reading = measure(["sha256sum", *parquet_files(table.dest)])
    print_table(
        ["`verify`", "`verify --new` after a day", "`retire`", "`sha256sum` of the flat files"],
        [[f"{measured.seconds:.2f} s" for measured in (whole, new, retire, reading)]],
    )


def run(options: BenchmarkOptions) -> None:
    """`--only` takes `year`, `decade` and `s3`."""
    work = options.work
    year = options.source("daily")
    days = len(list(year.glob("daily/day=*")))
    rows = []
    if options.chosen(["year"]):
        with _scratch(work) as folder:
            table = _DailyOnDisk(year, folder, days)
            rows.append(_row(f"{days:,} days", table, work))
            _verifying(table)
    if options.chosen(["decade"]):
        with _scratch(work) as folder:
            rows.append(_row(f"{10 * days:,} days", _DailyOnDisk(year, folder, 10 * days), work))
    if options.chosen(["s3"]):
        with _scratch(work) as folder, seaweedfs(folder) as endpoint:
            on_s3 = _DailyOnS3(year, folder, days, endpoint)
            rows.append(_row(f"{days:,} days on S3", on_s3, work))
    header = ["", "First migration", "A new day", "Fastest peer, that day", "A day with a new key"]
    print_table(header, rows)
