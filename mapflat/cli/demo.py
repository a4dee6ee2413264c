"""Make a small lake, migrate it, let a day pass, and compare one query before and after."""

from __future__ import annotations

import argparse
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mapflat.operations.demo import TimedQuery

_SHOWN_COLUMNS = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder",
        metavar="FOLDER",
        nargs="?",
        type=Path,
        default=Path("mapflat-demo"),
        help="where to put source/ and flat/ (default: mapflat-demo)",
    )


def run(arguments: argparse.Namespace) -> int:
    from mapflat.operations import demo

    source = arguments.folder / "source"
    dest = arguments.folder / "flat"
    paths = shlex.join(map(str, (source, dest)))
    is_new = not source.exists()
    if is_new:
        print(f"Writing a lake of invented data to {source}")
        demo.make_lake(source)
    if not _migrate(source, dest):
        return 1
    # Only in a lake that was written just now is a folder surely ours to delete.
    if is_new:
        added, expired = demo.let_a_day_pass(source)
        print(f"\nA day passes: {demo.LIVING_DATASET} gains {added}, and {expired} expires.")
        if not _migrate(source, dest, only=demo.LIVING_DATASET):
            return 1
        days = sorted(folder.name for folder in (dest / demo.LIVING_DATASET).iterdir())
        print(f"The flat table has every day: {', '.join(days)}.")

    before = demo.time_query(source / demo.QUERIED_DATASET, "properties['country']")
    after = demo.time_query(dest / demo.QUERIED_DATASET, "properties_country")
    _show(f"{demo.QUERIED_DATASET} before", before)
    _show(f"{demo.QUERIED_DATASET} after", after)
    same = "The same answer" if before.answer == after.answer else "ANOTHER ANSWER"
    print(f"\n{same}, {before.seconds / after.seconds:.0f} times as fast. Next, try:")
    print(f"  mapflat verify {paths}\n  mapflat report {paths}\n  mapflat ui {paths}")
    return 0 if before.answer == after.answer else 1


def _migrate(source: Path, dest: Path, only: str | None = None) -> bool:
    from mapflat.cli.progress import display
    from mapflat.operations.migrate import migrate

    options = ["--select", only] if only else []
    print(f"\n$ mapflat migrate {shlex.join([str(source), str(dest), *options])}")
    with display(sys.stdout) as observer:
        outcomes = migrate(source, dest, select=only or (), observer=observer)
    observer.summarize(outcomes)
    return all(outcome.ok for outcome in outcomes)


def _show(title: str, timed: TimedQuery) -> None:
    print(f"\n{title}: {len(timed.columns)} columns")
    for name, kind in timed.columns[:_SHOWN_COLUMNS]:
        print(f"  {name:<28}{kind}")
    if len(timed.columns) > _SHOWN_COLUMNS:
        print(f"  and {len(timed.columns) - _SHOWN_COLUMNS} more")
    answer = ", ".join(f"{country} {count:,}" for country, count in timed.answer)
    print(f"  > {timed.query}\n    {answer}  ({timed.seconds * 1000:.1f} ms in DuckDB)")
