"""The command line. A command parses, calls and prints, and imports its libraries when it runs."""

from __future__ import annotations

import argparse
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress

from mapflat.errors import MapflatError, UsageError
from mapflat.process import tune_process
from mapflat.text import printable
from mapflat.version import VERSION

# Each is a module here with `add_arguments(parser)` and `run(arguments)`; its docstring is help.
COMMANDS = (
    "demo", "inspect", "plan", "migrate", "verify", "retire", "status",
    "report", "ui", "ddl", "unflatten", "rollback", "prune",
)  # fmt: skip


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mapflat",
        description="Migrate nested Parquet to flat Parquet, losslessly and verified.",
        epilog="Exit status: 0 all well; 1 a dataset is refused, failed or differs; 2 wrong call.",
    )
    parser.add_argument("--version", action="version", version=f"mapflat {VERSION}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = importlib.import_module(f"mapflat.cli.{name}")
        summary = (module.__doc__ or "").partition("\n")[0]
        command = commands.add_parser(
            name,
            help=summary,
            description=module.__doc__,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and give its exit status."""
    arguments = _parser().parse_args(argv)
    try:
        return int(arguments.run(arguments))
    except BrokenPipeError:  # as when piped to `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE  # a migration may have been cut short
    except (Exception, KeyboardInterrupt) as error:
        if os.environ.get("MAPFLAT_TRACEBACK") and not isinstance(error, MapflatError):
            raise
        from mapflat.outcome import explain

        print(f"mapflat: {printable(explain(error))}", file=sys.stderr)
        if isinstance(error, KeyboardInterrupt):
            return 128 + signal.SIGINT
        return 2 if isinstance(error, UsageError) else 1


def run() -> None:
    """The `mapflat` program, which has the process to itself."""
    tune_process()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    status = main()
    # All is saved by now, and taking numpy and pyarrow down in good order is slow.
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(status)
