"""List the source files that are safe to delete now. It deletes nothing.

A file is listed if it is unchanged since `verify` compared it, and the flat files that hold its
rows have their checksums. What lacks a verdict is verified first. The list is for `xargs -0`:

  mapflat retire SOURCE DEST | xargs -0 -r rm
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from mapflat.cli import common
from mapflat.text import counted, printable, size_text

if TYPE_CHECKING:
    from mapflat.operations.retire import Retirement

_LISTED = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_source(parser)
    common.add_dest(parser)
    common.add_select(parser)
    parser.add_argument(
        "--accept-dropped",
        action="store_true",
        help="also list files from which a rule dropped data, which is then lost with them",
    )
    common.add_config(parser)
    common.add_json(parser)
    common.add_capacity(parser)


def run(arguments: argparse.Namespace) -> int:
    from mapflat.cli.verify import ProgressLines
    from mapflat.operations.retire import retire

    retirement = retire(
        arguments.source,
        arguments.dest,
        common.config_of(arguments),
        select=arguments.select,
        accept_dropped=arguments.accept_dropped,
        progressed=ProgressLines(sys.stderr).progressed,
    )
    if arguments.json:
        common.print_json(retirement)
    elif sys.stdout.isatty():
        print("".join(f"{printable(file)}\n" for file in retirement.files), end="")
    else:
        print("".join(f"{file}\0" for file in retirement.files), end="", flush=True)
    for line in _summary(retirement):
        print(printable(line), file=sys.stderr)
    return 0 if retirement.ok else 1


def _summary(retirement: Retirement) -> Iterator[str]:
    for blocked in retirement.blocked[:_LISTED]:
        yield f"{'keep':<10} {blocked.name}: {blocked.reason}"
    if len(retirement.blocked) > _LISTED:
        yield f"{'keep':<10} {len(retirement.blocked) - _LISTED:,} more; --json lists them all"
    files = f"{counted(len(retirement.files), 'file')} ({size_text(retirement.bytes)})"
    rest = " Keep everything else." if retirement.blocked else ""
    yield f"{files} may be deleted.{rest}"
