"""Run the benchmarks and print their tables: `python -m benchmarks [NAME ...]`."""

from __future__ import annotations

import argparse
import compileall
import importlib
import platform
import tempfile
from pathlib import Path

import mapflat
from benchmarks import race
from benchmarks.options import BenchmarkOptions
from mapflat.execution.capacity import available_cores

_RACES = {"workloads": race.workloads, "shapes": race.shapes}
# Each is a module here with `run(options)`. Some need extras, so none is imported unasked.
_MODULES = (
    "commands",
    "increments",
    "tables",
    "planning",
    "scale",
    "growth",
    "s3_latency",
    "dagster_costs",
    "report_costs",
    "views",
    "in_memory",
)
_NAMES = [*_RACES, *_MODULES]


def _comma_list(text: str) -> list[str]:
    return [word for word in text.split(",") if word]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", default=["workloads"], help=f"of {', '.join(_NAMES)}, or all")
    add("--work", type=Path, help="keep the generated data in this folder")
    add("--seed", type=int, default=0, help="of the generated data")
    add("--scale", type=float, default=1.0, help="times the usual size of the generated data")
    add("--runs", type=int, default=3, help="timed runs of each contender")
    add("--only", type=_comma_list, default="", help="these workloads, shapes or cases")
    add("--peers", type=_comma_list, default="clickhouse,polars,duckdb", help="spark is the fourth")
    add("--peer-runs", type=int, help="time a peer at most this often (default: --runs)")
    add("--skip", type=_comma_list, default="", help="peers on inputs, such as shards:duckdb")
    add(
        "--stop-peers-at",
        type=float,
        metavar="FACTOR",
        help="stop a peer once it has taken this many times as long as an earlier one",
    )
    add("--chart", type=Path, help="draw the workloads' times to this SVG file")
    return parser


def main() -> None:
    parser = _parser()
    arguments = parser.parse_args()
    names = _NAMES if arguments.names == ["all"] else arguments.names
    if unknown := set(names) - set(_NAMES):
        parser.error(f"no benchmark is called {min(unknown)}")

    # An installed package has its bytecode, as the peers have theirs.
    compileall.compile_dir(Path(mapflat.__file__).parent, quiet=1)
    print(f"{available_cores()} cores, {platform.platform()}, Python {platform.python_version()}\n")
    with tempfile.TemporaryDirectory() as scratch:
        options = BenchmarkOptions(
            work=(arguments.work or Path(scratch)).resolve(),
            scale=arguments.scale,
            seed=arguments.seed,
            runs=arguments.runs,
            only=arguments.only,
            peers=arguments.peers,
            peer_runs=arguments.peer_runs or arguments.runs,
            skip=arguments.skip,
            stop_peers_at=arguments.stop_peers_at,
            chart=arguments.chart,
        )
        options.work.mkdir(parents=True, exist_ok=True)
        for name in names:
            print(f"## {name}\n", flush=True)
            if name in _RACES:
                _RACES[name](options)
            else:
                importlib.import_module(f"benchmarks.{name}").run(options)


if __name__ == "__main__":
    main()
