"""A first migration of `daily` as a Delta and an Iceberg table, against a folder and Polars."""

from __future__ import annotations

import shutil
import statistics
import sys

from benchmarks.agreement import require_agreement
from benchmarks.measure import MAPFLAT, measure, print_table
from benchmarks.options import BenchmarkOptions
from benchmarks.source_tables import TABLE_WRITERS


def run(options: BenchmarkOptions) -> None:
    plain = options.source("daily", 0.2)  # Polars would need over 20 GiB for the whole year
    out = options.work / "out"
    commands = {"plain": [*MAPFLAT, "migrate", plain, out / "plain"]}
    for name, write_table in TABLE_WRITERS.items():
        table = options.work / "sources" / f"daily-{name}" / "daily"
        shutil.rmtree(table.parent, ignore_errors=True)
        write_table(plain / "daily", table)
        commands[name] = [*MAPFLAT, "migrate", table.parent, out / name]
        polars = (sys.executable, "-m", "benchmarks.source_tables", name, table)
        commands[f"polars-{name}"] = [*polars, out / f"polars-{name}"]

    times: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(options.runs):
        for name, command in commands.items():
            shutil.rmtree(out / name, ignore_errors=True)
            times[name].append(measure(command).seconds)

    folder = statistics.median(times["plain"])
    rows = [["Plain folder", f"{folder:.2f}", "", "", ""]]
    for name in TABLE_WRITERS:
        require_agreement(out / name, out / f"polars-{name}")
        ours = statistics.median(times[name])
        theirs = statistics.median(times[f"polars-{name}"])
        figures = (ours, ours / folder, theirs, theirs / ours)
        rows.append([name.capitalize(), *(f"{figure:.2f}" for figure in figures)])
    print_table(["", "mapflat, s", "Times the folder's", "Polars, s", "Ratio"], rows)
