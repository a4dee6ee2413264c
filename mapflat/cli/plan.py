"""Show what `migrate` would do, and write nothing.

For each dataset: what its nested columns become and why, name collisions, drift, refusals,
the estimated size, and rules that would make the output easier to query.
With DEST, also what is current already.
"""

from __future__ import annotations

import argparse

from mapflat.cli import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_source(parser)
    parser.add_argument("dest", metavar="DEST", nargs="?", help="the folder of the flat lake")
    common.add_select(parser)
    common.add_target(parser)
    common.add_format(parser)
    parser.add_argument("--exact", action="store_true", help="read every row, not a sample")
    parser.add_argument("--all", action="store_true", help="shorten no list")
    parser.add_argument(
        "--write-config",
        metavar="FILE",
        help="write the configuration, with the plan's advice added, to this new file",
    )
    common.add_config(parser)
    common.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    from mapflat.cli.listing import counting, say
    from mapflat.cli.plan_text import closing_lines, plan_lines
    from mapflat.operations.plan import plan

    config = common.config_of(arguments)
    with counting() as progress:
        result = plan(
            arguments.source,
            arguments.dest,
            config,
            select=arguments.select,
            exact=arguments.exact,
            write_config=arguments.write_config,
            progress=progress,
        )
    if arguments.json:
        common.print_json(result)
    else:
        say(plan_lines(result, everything=arguments.all))
        say(closing_lines(result, config, arguments.write_config))
    return 0 if result.ok else 1
