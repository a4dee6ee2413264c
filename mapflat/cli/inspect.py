"""Show the schema of a file or dataset, with its map keys and list lengths.

Parts that differ are grouped, with their differences. A lake gets a line for each dataset.
"""

from __future__ import annotations

import argparse

from mapflat.cli import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a file, dataset or lake: a path or URL")
    parser.add_argument(
        "--column",
        metavar="GLOB",
        action="append",
        default=[],
        help="only these top-level columns; may be repeated",
    )
    parser.add_argument("--exact", action="store_true", help="read every row, not a sample")
    parser.add_argument(
        "--physical",
        action="store_true",
        help="also show leaves, levels, encodings, statistics, row groups and footer keys",
    )
    parser.add_argument("--all", action="store_true", help="shorten no list")
    common.add_config(parser)
    common.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    from mapflat.cli.inspect_text import inspection_lines, lake_lines
    from mapflat.cli.listing import counting, say
    from mapflat.operations.inspect import inspect

    with counting() as progress:
        datasets = inspect(
            arguments.path,
            common.config_of(arguments),
            columns=arguments.column,
            exact=arguments.exact,
            physical=arguments.physical,
            progress=progress,
        )
    if arguments.json:
        common.print_json({"datasets": datasets})
    elif len(datasets) == 1 or arguments.all or arguments.physical or arguments.column:
        shown = datasets
        if arguments.column:
            shown = [dataset for dataset in datasets if dataset.columns or dataset.problems]
        for number, dataset in enumerate(shown):
            if number:
                print()
            say(inspection_lines(dataset, everything=arguments.all))
    else:
        say(lake_lines(datasets))
    return 1 if any(dataset.problems for dataset in datasets) else 0
