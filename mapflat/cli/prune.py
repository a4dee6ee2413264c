"""Delete the replaced files whose rows are nowhere else in DEST.

These are the rows of parts that were overwritten, of versions that were rolled back, and what a new
rule has dropped. No other command deletes them. Published files are never deleted.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from typing import TYPE_CHECKING

from mapflat.cli import common
from mapflat.cli.listing import say, some
from mapflat.text import counted, size_text

if TYPE_CHECKING:
    from mapflat.operations.prune import Pruned

_LISTED = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_dest(parser)
    common.add_select(parser)
    parser.add_argument(
        "--older-than",
        metavar="AGE",
        help="only what was replaced longer ago than this, such as 30d (default: prune_after)",
    )
    parser.add_argument("--dry-run", action="store_true", help="say what would be deleted")
    common.add_config(parser)
    common.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    from mapflat.operations.prune import prune

    results = prune(
        arguments.dest,
        common.config_of(arguments),
        select=arguments.select,
        older_than=arguments.older_than,
        dry_run=arguments.dry_run,
        waiting=common.say_waiting_once(),
    )
    if arguments.json:
        common.print_json({"datasets": results})
    else:
        say(_lines(results, dry_run=arguments.dry_run))
    return 0 if all(result.ok for result in results) else 1


def _lines(results: list[Pruned], *, dry_run: bool) -> Iterator[str]:
    for result in results:
        if not result.ok:
            yield f"{result.status:<12} {result.name}: {result.message}"
            continue
        amount = f"{counted(len(result.files), 'file')}, {size_text(result.bytes)}"
        yield f"{result.status:<12} {result.name}: {amount}"
        if result.parts:
            yield f"  with the only copy of {some(result.parts, _LISTED)}"
        if result.dropped:
            yield f"  with the only copy of what rules dropped: {some(result.dropped, _LISTED)}"
        yield from (
            f"  {file.path} ({counted(file.rows, 'row')})" for file in result.files[:_LISTED]
        )
        if len(result.files) > _LISTED:
            yield f"  and {len(result.files) - _LISTED:,} more; --json lists them all"
    files = sum(len(result.files) for result in results)
    total = f"{counted(files, 'file')}, {size_text(sum(result.bytes for result in results))}"
    if not results:
        yield "Nothing to prune."
    elif dry_run:
        yield from ("", f"Would delete {total}. Nothing was changed.")
    else:
        yield from ("", f"Deleted {total}.")
