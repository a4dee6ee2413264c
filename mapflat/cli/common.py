"""Arguments and output that several commands share."""

from __future__ import annotations

import argparse
import functools
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mapflat.config import Config


def add_source(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a lake, dataset or file: a path or URL")


def add_dest(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dest", metavar="DEST", help="the folder of the flat lake: a path or URL")


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        metavar="FILE",
        default=os.environ.get("MAPFLAT_CONFIG") or None,
        help="a TOML configuration (default: $MAPFLAT_CONFIG)",
    )


def add_select(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--select",
        metavar="GLOB",
        action="append",
        default=[],
        help="only the datasets whose names match, or lie in a folder that does; can be repeated",
    )


def add_capacity(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workers", type=int, metavar="N", help="default: one for each core")
    parser.add_argument("--memory", metavar="SIZE", help="the memory budget, such as 4GiB")
    parser.add_argument("--scheduler", metavar="URL", help="run on this Dask scheduler")


def add_target(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--target",
        metavar="NAME",
        help="the system that loads the output: duckdb, postgres, redshift, yellowbrick, "
        "bigquery, snowflake, athena or spark",
    )


def add_format(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--format",
        metavar="NAME",
        help="parquet, delta or iceberg (default: as the dataset is published, or else parquet)",
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object on stdout")


def config_of(arguments: argparse.Namespace) -> Config:
    """The configuration file's settings, overridden by the options that the command has."""
    from mapflat.config import load_config, overridden, with_setting

    given = {name: getattr(arguments, name, None) for name in ("workers", "memory", "scheduler")}
    config = overridden(load_config(arguments.config), given)
    for setting in ("target", "format"):
        config = with_setting(config, setting, getattr(arguments, setting, None))
    return config


def say_waiting_once() -> Callable[[], None]:
    """A callback for a locked dataset, which prints its line only the first time."""
    return functools.cache(lambda: print("Waiting for another run...", file=sys.stderr))


def print_json(value: object) -> None:
    import json

    import msgspec

    print(json.dumps(msgspec.to_builtins(value)))
