"""Open the Dagster UI on a lake, or with no arguments on the demo lake.

New and changed datasets are migrated as they appear, unless --manual is given.
"""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from mapflat.cli import common
from mapflat.errors import UsageError
from mapflat.text import printable

if TYPE_CHECKING:
    from mapflat.workspace import Workspace

_DEMO = Path("mapflat-demo")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", nargs="?", help="a lake: a path or URL")
    parser.add_argument("dest", metavar="DEST", nargs="?", help="the folder of the flat lake")
    common.add_config(parser)
    common.add_select(parser)
    parser.add_argument("--port", type=int, default=3000, help="on 127.0.0.1 (default: 3000)")
    parser.add_argument(
        "--manual", action="store_true", help="list the datasets, but launch no run unasked"
    )
    parser.add_argument(
        "--home", metavar="FOLDER", help="Dagster's run history (default: DEST/_mapflat/dagster)"
    )


def run(arguments: argparse.Namespace) -> int:
    from mapflat.workspace import Workspace

    config = common.config_of(arguments)
    if config.state and "://" not in config.state and not config.state.startswith(("/", "~")):
        raise UsageError(
            "`state` is a relative path, but runs start elsewhere", "Write it in full."
        )
    _require_free(arguments.port)
    source, dest = _lake(arguments)
    workspace = Workspace.open(source, dest, config, arguments.select)
    _require_lake(workspace)
    home = _absolute(arguments.home) if arguments.home else _default_home(workspace)
    sensor = "launches no runs" if arguments.manual else "migrates new and changed datasets"
    for line in (
        f"source   {workspace.source.url}",
        f"dest     {workspace.store.dest.url}",
        f"sensor   {sensor}",
        f"history  {home}",
    ):
        print(printable(line), flush=True)
    settings = {
        "DAGSTER_HOME": home,
        "MAPFLAT_SOURCE": _absolute(source),
        "MAPFLAT_DEST": _absolute(dest),
        "MAPFLAT_CONFIG": _absolute(arguments.config) if arguments.config else "",
        "MAPFLAT_SELECT": "\n".join(arguments.select),
        "MAPFLAT_MANUAL": "1" if arguments.manual else "",
    }
    # The server takes this process's place, so that signals reach it and it is never orphaned.
    command = [sys.executable, "-P", "-m", "mapflat_dags.serve", str(arguments.port)]
    os.execve(sys.executable, command, os.environ | settings)


def _lake(arguments: argparse.Namespace) -> tuple[str, str]:
    """SOURCE and DEST. Without them it is the demo lake, which is written if it is not there."""
    if arguments.dest is not None:
        return arguments.source, arguments.dest
    if arguments.source is not None:
        raise UsageError("DEST is missing", "Give SOURCE and DEST, or neither for the demo lake.")
    if not (_DEMO / "source").exists():
        from mapflat.operations.demo import make_lake

        make_lake(_DEMO / "source")
    return str(_DEMO / "source"), str(_DEMO / "flat")


def _require_lake(workspace: Workspace) -> None:
    """Refuse a mistyped or swapped SOURCE, before Dagster's home is made in DEST."""
    datasets, _ = workspace.listed()
    if datasets:
        return
    # A folder that has no dataset yet is fine, and so is a lake whose originals have all gone.
    if workspace.select or workspace.store.state_keys():
        workspace.everything()
    else:
        next(workspace.scan(), None)


def _absolute(place: str) -> str:
    from mapflat.storage import locate

    return place if "://" in place.removeprefix("file://") else locate(place).path


def _default_home(workspace: Workspace) -> str:
    """Dagster's home: beside the state, unless that is on a store where SQLite cannot live."""
    from mapflat.ledger.store import key_of
    from mapflat.storage import LocalLocation

    root = workspace.store.root
    if isinstance(root, LocalLocation):
        return (root / "dagster").path
    states = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
    return _absolute(f"{states}/mapflat/{key_of(root.url)}")


def _require_free(port: int) -> None:
    import socket

    if not 0 < port < 1 << 16:
        raise UsageError(f"{port} is not a port", "Give --port a number from 1 to 65535.")
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise UsageError(
            f"port {port} cannot be used ({reason})", "Choose one with --port."
        ) from None
