"""What Dagster adds: to an idle lake, to many changes, to a small run and to the event log."""

from __future__ import annotations

import os
import shutil
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import dagster as dg
import numpy as np
import pyarrow as pa

import mapflat
from benchmarks import dagster_site
from benchmarks.dagster_site import DagsterSite
from benchmarks.measure import MAPFLAT, measure, print_table
from benchmarks.options import BenchmarkOptions
from benchmarks.s3_server import free_ports
from benchmarks.workloads import Maker, Rng, offsets, words, write_dataset
from mapflat.text import size_text
from mapflat_dags.definitions import build_definitions
from mapflat_dags.resources import LakeResource
from mapflat_dags.tick import Limits

_REPEATS = 3
_NAME = "table0"
_PATIENCE_SECONDS = 3600
# It spares the garbage collector as the real definitions do, so that only the steps differ.
_EMPTY_JOB = """\
import gc
import dagster as dg

@dg.asset(partitions_def=dg.DynamicPartitionsDefinition(name="datasets"))
def nothing() -> None:
    pass

defs = dg.Definitions(
    [nothing], jobs=[dg.define_asset_job("migrate_dataset")], executor=dg.in_process_executor
)
gc.freeze()
"""
_LOCATION = """\
from mapflat_dags.definitions import build_definitions
from mapflat_dags.resources import LakeResource
from mapflat_dags.tick import Limits

lake = LakeResource(source={!r}, dest={!r})
defs = build_definitions(lake, limits=Limits(fewest_together={}))
"""


def _lake(datasets: int, keys: int) -> Maker:
    def make(dest: Path, scale: float, rng: Rng, rows: int = 20) -> None:
        names = words("key", keys).take(np.tile(np.arange(keys), rows))
        for n in range(max(1, round(datasets * scale))):
            values = rng.integers(0, 1000, rows * keys)
            entries = pa.MapArray.from_arrays(offsets(np.full(rows, keys)), names, values)
            write_dataset(dest / f"table{n}", [pa.table({"m": entries})], rng)

    return make


_MAKERS = {
    "tiny-5000": _lake(5_000, 5),
    "tiny-200": _lake(200, 5),
    "small-one": _lake(1, 100),
    "wide-one": _lake(1, 5_000),
}


class _LakeSite(DagsterSite):
    """A new instance for one source, with a DEST that each timed migration finds empty."""

    def __init__(self, work: Path, source: Path, datasets: Sequence[str] = ()) -> None:
        super().__init__(work / "dagster", datasets)
        self.source = source
        self.dest = self.home / "dest"

    def seconds(self, migration: Sequence[object]) -> float:
        shutil.rmtree(self.dest, ignore_errors=True)
        return measure(migration, self.environment(self.source, self.dest)).seconds

    def terminal_seconds(self) -> float:
        return self.seconds([*MAPFLAT, "migrate", self.source, self.dest])


def _medians(*timings: Callable[[], float]) -> list[float]:
    """The median of each timing. They take turns, after one round that warms the caches."""
    rounds = [[timing() for timing in timings] for _ in range(_REPEATS + 1)]
    return [statistics.median(column) for column in zip(*rounds[1:], strict=True)]


def idle_tick(options: BenchmarkOptions) -> list[list[str]]:
    site = _LakeSite(options.work, options.source("tiny-5000", makers=_MAKERS))
    site.terminal_seconds()
    defs = build_definitions(LakeResource(source=str(site.source), dest=str(site.dest)))
    count = len(os.listdir(site.source))
    idle = f"{count:,} datasets: {count:,} up to date."
    cursor = None
    seconds: list[float] = []

    def tick(instance: dg.DagsterInstance) -> str | None:
        nonlocal cursor
        start = time.perf_counter()
        result = dagster_site.tick(defs, instance, cursor)
        seconds.append(time.perf_counter() - start)
        if result.run_requests:
            raise RuntimeError("the sensor asked for a run on a lake that is up to date")
        cursor = result.cursor
        return result.skip_message

    with site.instance() as instance:
        while tick(instance) != idle:
            pass
        catching_up = f"{sum(seconds):.0f} s in {len(seconds)} ticks, no run"
        for _ in range(_REPEATS):
            tick(instance)
    typical = statistics.median(seconds[-_REPEATS:])
    return [
        [f"An idle tick over {count:,} datasets", f"{typical:.2f} s", "10 s"],
        ["Showing them after `mapflat migrate`, once", catching_up, "60 s"],
    ]


def _until_current(work: Path, source: Path, fewest_together: int) -> float:
    """Seconds from the sensor's first request until the last run's end, under the real daemon."""
    site = _LakeSite(work, source)
    code = site.home / "location.py"
    code.write_text(_LOCATION.format(str(source.resolve()), str(site.dest), fewest_together))
    command = [sys.executable, "-m", "dagster", "dev", "-f", str(code), "--host", "127.0.0.1"]
    command += ["--port", str(free_ports(1)[0])]
    environment = os.environ | {"DAGSTER_HOME": str(site.home)}
    deadline = time.monotonic() + _PATIENCE_SECONDS
    with (
        site.instance() as instance,
        (site.home / "server.log").open("wb") as log,
        subprocess.Popen(command, env=environment, stdout=log, stderr=log) as server,
    ):
        try:
            while not _has_finished(instance, site):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"the lake did not become current; see {log.name}")
                time.sleep(2)
        finally:
            server.send_signal(signal.SIGTERM)
        runs = instance.get_run_records()
    ended = max(record.end_time or 0 for record in runs)
    return ended - min(record.create_timestamp.timestamp() for record in runs)


def _has_finished(instance: dg.DagsterInstance, site: _LakeSite) -> bool:
    succeeded = instance.get_runs_count(dg.RunsFilter(statuses=[dg.DagsterRunStatus.SUCCESS]))
    if not succeeded or succeeded < instance.get_runs_count():
        return False
    lake = mapflat.status(site.source, site.dest)
    return all(dataset.status == "current" for dataset in lake.datasets)


def many_changes(options: BenchmarkOptions) -> list[list[str]]:
    source = options.source("tiny-200", makers=_MAKERS)
    count = len(os.listdir(source))
    for part in source.rglob("*.parquet"):  # so that the sensor need not wait for a writer
        os.utime(part, (time.time() - 3600,) * 2)
    together = _until_current(options.work, source, Limits().fewest_together)
    alone = _until_current(options.work, source, count + 1)
    return [
        [f"{count} small datasets that arrive at once", f"{together:.1f} s", f"{alone / 5:.0f} s"],
        ["The same with a run for each", f"{alone:.0f} s", ""],
    ]


def small_run(options: BenchmarkOptions) -> list[list[str]]:
    site = _LakeSite(options.work, options.source("small-one", makers=_MAKERS), [_NAME])
    empty = site.home / "empty.py"
    empty.write_text(_EMPTY_JOB)
    launch, ours = _medians(
        lambda: site.seconds(dagster_site.migration(_NAME, code=("-f", empty))),
        lambda: site.seconds(dagster_site.migration(_NAME)),
    )
    return [
        ["Dagster's own launch, of a job with one empty step", f"{launch:.2f} s", ""],
        ["What a run on a small dataset adds to it", f"{ours - launch:.2f} s", "1 s"],
    ]


def event_log(options: BenchmarkOptions) -> list[list[str]]:
    site = _LakeSite(options.work, options.source("wide-one", makers=_MAKERS), [_NAME])
    site.seconds(dagster_site.migration(_NAME))
    with site.instance() as instance:
        (run_id,) = instance.get_run_ids()
        size = sum(len(dg.serialize_value(event).encode()) for event in instance.all_logs(run_id))
    return [["The events of a run on 5,000 columns", size_text(size), "1 MB"]]


_CASES = {case.__name__: case for case in (idle_tick, many_changes, small_run, event_log)}


def run(options: BenchmarkOptions) -> None:
    """`--only` takes the names of the cases."""
    rows = (row for name in options.chosen(_CASES) for row in _CASES[name](options))
    print_table(["Dagster", "Measured", "Limit"], rows)
