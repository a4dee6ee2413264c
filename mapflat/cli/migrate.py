"""Flatten, check and publish every dataset under SOURCE.

Only new and rewritten parts are converted. The rows of parts that have gone stay.
"""

from __future__ import annotations

import argparse
import sys

from mapflat.cli import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_source(parser)
    common.add_dest(parser)
    common.add_config(parser)
    common.add_json(parser)
    common.add_target(parser)
    common.add_format(parser)
    parser.add_argument(
        "--force", action="store_true", help="convert every row again, changed or not"
    )
    common.add_select(parser)
    common.add_capacity(parser)


def run(arguments: argparse.Namespace) -> int:
    from mapflat.cli.progress import display
    from mapflat.operations.migrate import migrate

    config = common.config_of(arguments)
    with display(sys.stderr if arguments.json else sys.stdout) as observer:
        outcomes = migrate(
            arguments.source,
            arguments.dest,
            config,
            select=arguments.select,
            force=arguments.force,
            observer=observer,
        )
    observer.summarize(outcomes)
    if arguments.json:
        common.print_json({"datasets": outcomes})
    return 0 if all(outcome.ok for outcome in outcomes) else 1
