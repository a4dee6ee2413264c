"""What `plan` and `inspect` cost, and how near the plan's estimate of the size comes."""

from __future__ import annotations

import json
import shutil

from benchmarks.measure import MAPFLAT, MIB, Measured, measure, parquet_size, print_table
from benchmarks.options import BenchmarkOptions
from benchmarks.workloads import WORKLOADS


def _quickest(runs: list[Measured]) -> Measured:
    return min(runs, key=lambda measured: measured.seconds)


def _planned(options: BenchmarkOptions, name: str) -> list[str]:
    source = options.source(name)
    dest = options.work / "planning"
    plans = []
    migrations = []
    for _ in range(options.runs):
        shutil.rmtree(dest, ignore_errors=True)
        plans.append(measure([*MAPFLAT, "plan", source, dest, "--json"]))
        migrations.append(measure([*MAPFLAT, "migrate", source, dest]))
    plan = _quickest(plans)
    migration = _quickest(migrations)
    size = parquet_size(dest)
    shutil.rmtree(dest)
    estimate = json.loads(plan.stdout)["totals"]["output_bytes"]
    return [
        f"`{name}`",
        f"{plan.seconds:.2f} s",
        f"{migration.seconds:.2f} s",
        f"{plan.seconds / migration.seconds:.2f}",
        f"{estimate / size - 1:+.0%}",
    ]


def _inspected(options: BenchmarkOptions, name: str, *flags: str) -> list[str]:
    command = [*MAPFLAT, "inspect", options.source(name), *flags]
    runs = [measure(command) for _ in range(options.runs)]
    peak = max(measured.peak for measured in runs)
    label = " ".join(["inspect", name, *flags])
    return [f"`{label}`", f"{_quickest(runs).seconds:.2f} s", f"{peak / MIB:.0f} MiB"]


def run(options: BenchmarkOptions) -> None:
    print_table(
        ["Workload", "plan", "migrate", "Ratio", "Error in size"],
        (_planned(options, name) for name in options.chosen(WORKLOADS)),
    )
    print_table(
        ["Command", "Time", "Peak memory"],
        [
            _inspected(options, "shards"),
            _inspected(options, "shards", "--physical"),
            _inspected(options, "lake"),
        ],
    )
