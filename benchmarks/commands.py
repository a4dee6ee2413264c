"""Every command and feature, from the terminal, Python and Dagster, on a small and a large table.

Each of the three takes its own copy of `daily` through the same life. Each step is a whole process,
and is timed once.
"""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks import dagster_site
from benchmarks.dagster_site import DagsterSite
from benchmarks.measure import MAPFLAT, Measured, measure, parquet_size, print_table
from benchmarks.options import BenchmarkOptions
from benchmarks.source_tables import TABLE_WRITERS
from benchmarks.workloads import day_folder, write_day

_DATASET = "daily"
_DAYS = {"Small": 1, "Large": 30}
_INTERFACES = ("terminal", "Python", "Dagster")
_MIGRATE = "assert all(outcome.ok for outcome in mapflat.migrate(source, dest, config))"
_IN_MEMORY = (
    "import pyarrow.parquet as pq; "
    "mapflat.unflatten(mapflat.flatten(pq.read_table(f'{source}/daily', partitioning=None)))"
)


@dataclass(frozen=True)
class _Step:
    """One thing that a user does, as each interface that can do it spells it."""

    label: str
    source: Path
    dest: Path
    terminal: Sequence[object] = ()  # the arguments of `mapflat`
    python: str = ""  # a statement, which is given `source`, `dest` and `config`
    dagster: Sequence[object] = ()
    config: str = ""  # TOML


def _migration(label: str, source: Path, dest: Path, config: str = "") -> _Step:
    return _Step(
        label=f"`migrate`, {label}",
        source=source,
        dest=dest,
        terminal=["migrate", source, dest],
        python=_MIGRATE,
        dagster=dagster_site.migration(_DATASET),
        config=config,
    )


def _life(original: Path, folder: Path) -> Iterator[_Step]:
    """The steps in order. Between two of them this changes its copy of the source."""
    source = shutil.copytree(original, folder / "source")
    dest = folder / "flat"
    table = source / _DATASET
    days = len(list(table.glob("day=*")))
    rng = np.random.default_rng(days)

    def step(label: str, terminal: Sequence[object], python: str) -> _Step:
        return _Step(label, source, dest, terminal, python)

    def on_lake(command: str, dagster: Sequence[object] = ()) -> _Step:
        python = f"mapflat.{command}(source, dest)"
        return _Step(f"`{command}`", source, dest, [command, source, dest], python, dagster)

    yield step("`inspect`", ["inspect", source], "mapflat.inspect(source)")
    yield on_lake("plan")
    yield _migration("first", source, dest)
    yield _migration("unchanged", source, dest)
    yield on_lake("status", dagster_site.TICK)
    yield on_lake("verify", dagster_site.VERIFY)

    write_day(table, days, rng)
    yield _migration("a new day", source, dest)
    yield replace(
        on_lake("verify", dagster_site.VERIFY),
        label="`verify --new`",
        terminal=["verify", source, dest, "--new"],
        python="mapflat.verify(source, dest, new=True)",
    )
    yield on_lake("retire")
    yield on_lake("report", dagster_site.REPORT)
    ddl = ["ddl", dest, "--target", "duckdb"]
    yield step("`ddl`", ddl, "mapflat.ddl(dest, 'duckdb')")
    yield step("`ddl --views`", [*ddl, "--views"], "mapflat.ddl(dest, 'duckdb', views=True)")
    nested = folder / "nested.parquet"
    yield step(
        "`unflatten`",
        ["unflatten", dest / _DATASET, nested],
        f"mapflat.unflatten(f'{{dest}}/daily', {str(nested)!r})",
    )
    yield step("`flatten` and `unflatten` in memory", (), _IN_MEMORY)

    write_day(table, days + 1, rng, new_key="novel")
    yield _migration("a day with a new key", source, dest)
    shutil.rmtree(day_folder(table, days + 1))
    write_day(table, days + 1, rng)
    yield _migration("a day overwritten", source, dest)
    yield step("`rollback`", ["rollback", dest, _DATASET], "mapflat.rollback(dest, 'daily')")
    yield step("`prune`", ["prune", dest], "mapflat.prune(dest)")

    for name, write_table in TABLE_WRITERS.items():
        to_table = f'defaults.format = "{name}"'
        yield _migration(f"to {name.capitalize()}", original, folder / f"to-{name}", to_table)
        write_table(original / _DATASET, folder / name / _DATASET)
        yield _migration(f"from {name.capitalize()}", folder / name, folder / f"from-{name}")
    yield step("`--help`", ["--help"], "")


def _time_life(original: Path, interface: str, folder: Path) -> dict[str, Measured | None]:
    """Each step's time by its label; None for one that the interface does not have."""
    site = DagsterSite(folder / "dagster", [_DATASET]) if interface == "Dagster" else None
    config = folder / "mapflat.toml"
    times: dict[str, Measured | None] = {}
    for step in _life(original, folder):
        config.write_text(step.config)
        environment = site.environment(step.source, step.dest) if site else dict(os.environ)
        environment["MAPFLAT_CONFIG"] = str(config)
        command = _command(step, interface, config)
        times[step.label] = measure(command, environment) if command else None
    return times


def _command(step: _Step, interface: str, config: Path) -> Sequence[object] | None:
    if interface == "terminal" and step.terminal:
        return [*MAPFLAT, *step.terminal]
    if interface == "Python" and step.python:
        program = f"import sys, mapflat; source, dest, config = sys.argv[1:]; {step.python}"
        return [sys.executable, "-c", program, step.source, step.dest, config]
    if interface == "Dagster" and step.dagster:
        return step.dagster
    return None


def _cell(measured: Measured | None) -> str:
    return f"{measured.seconds:.2f} ({measured.cpu_seconds:.1f})" if measured else ""


def run(options: BenchmarkOptions) -> None:
    columns: dict[str, dict[str, Measured | None]] = {}
    for size, days in _DAYS.items():
        original = options.source(_DATASET, days / 365)
        print(f"{size}: {parquet_size(original) / 1e6:.0f} MB.", end=" ")
        for interface in _INTERFACES:
            with tempfile.TemporaryDirectory(dir=options.work) as folder:
                columns[f"{size}, {interface}"] = _time_life(original, interface, Path(folder))
    print("Seconds, with CPU seconds in brackets.\n")
    rows = []
    for label in next(iter(columns.values())):
        rows.append([label, *(_cell(times[label]) for times in columns.values())])
    print_table(["", *columns], rows)
