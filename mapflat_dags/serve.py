"""Dagster's web server and daemon on loopback. `mapflat ui` runs this with DAGSTER_HOME set."""

from __future__ import annotations

import os
import runpy
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from typing import TextIO

import dagster as dg
import psutil

from mapflat.storage import LocalLocation
from mapflat.text import printable
from mapflat_dags.names import MIGRATION_GROUP

HOST = "127.0.0.1"
_LOCATION = "mapflat"
_SECONDS_TO_STOP = 5
_WORKSPACE = f"""\
load_from:
  - python_module: {{module_name: mapflat_dags.definitions, location_name: {_LOCATION}}}
"""


def serve(home: Path, port: int) -> str | None:
    """Run until interrupted. Gives what went wrong, if anything did."""
    asked_to_stop = threading.Event()
    descendants: list[psutil.Process] = []

    def stop(number: int, _: object) -> None:
        asked_to_stop.set()
        descendants.extend(psutil.Process().children(recursive=True))
        # Ctrl-C reaches the runs too, since the terminal signals them all. `kill` does not.
        if number != signal.SIGINT:
            _interrupt(descendants)
        raise KeyboardInterrupt

    # Set outright, because a shell starts background jobs with SIGINT ignored.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, stop)
    log = home / "server.log"
    with suppress(KeyboardInterrupt), LocalLocation(str(home / "lock")).try_lock() as has_lock:
        if not has_lock:
            return f"another `mapflat ui` uses {home}. Open that one, or stop it."
        with _output_to(log) as terminal:
            threading.Thread(target=_announce, args=(port, log, terminal), daemon=True).start()
            try:
                _prepare(home)
                _run_dagster(port)
            except Exception:
                traceback.print_exc()
            finally:
                _end(descendants)
    return None if asked_to_stop.is_set() else f"Dagster stopped. The cause is in {log}."


def _interrupt(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(signal.SIGINT)


def _end(processes: list[psutil.Process]) -> None:
    """Wait for the processes, then end them. The next server would take a live run for dead."""
    _, left = psutil.wait_procs(processes, _SECONDS_TO_STOP)
    _interrupt(left)
    _, left = psutil.wait_procs(left, _SECONDS_TO_STOP)
    for process in left:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def _prepare(home: Path) -> None:
    # Dagster would let a `.env` file in the current folder override SOURCE and DEST.
    os.chdir(home)
    settings = home / "dagster.yaml"
    if not settings.exists():
        settings.write_bytes((files("mapflat_dags") / "dagster.yaml").read_bytes())
    (home / "workspace.yaml").write_text(_WORKSPACE)
    with dg.DagsterInstance.get() as instance:
        fail_abandoned_runs(instance)


def _run_dagster(port: int) -> None:
    sys.argv = ["dagster", "dev", "--workspace", "workspace.yaml", "--log-level", "warning"]
    sys.argv += ["--host", HOST, "--port", str(port)]
    with suppress(SystemExit):
        runpy.run_module("dagster", run_name="__main__")


@contextmanager
def _output_to(log: Path) -> Iterator[TextIO]:
    """Send all output to `log`, so that runs do not bury the address. Gives the real stdout."""
    out = os.dup(1)
    errors = os.dup(2)
    with log.open("wb") as file, open(out, "w") as terminal:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
        try:
            yield terminal
        finally:
            os.dup2(errors, 2)


def fail_abandoned_runs(instance: dg.DagsterInstance) -> None:
    """Mark as failed the runs that died with the last server, or they would block the queue."""
    status = dg.DagsterRunStatus
    for run in instance.get_runs(dg.RunsFilter(statuses=[status.STARTING, status.STARTED])):
        instance.report_run_failed(run, "The server stopped during this run. The next resumes it.")


def _announce(port: int, log: Path, terminal: TextIO) -> None:
    while True:
        with socket.socket() as probe:
            if probe.connect_ex((HOST, port)) == 0:
                break
        time.sleep(0.2)
    site = f"http://{HOST}:{port}"
    lines = (
        f"log      {printable(str(log))}",
        f"stages   {site}/locations/{_LOCATION}/asset-groups/{MIGRATION_GROUP}",
        f"datasets {site}/assets/published_dataset?view=partitions",
        "Ready. Ctrl-C stops it.",
    )
    print(*lines, sep="\n", file=terminal, flush=True)


if __name__ == "__main__":
    if problem := serve(Path(os.environ["DAGSTER_HOME"]), int(sys.argv[1])):
        sys.exit(f"mapflat: {printable(problem)}")
