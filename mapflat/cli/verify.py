"""Compare the published data with its source, cell by cell, with DuckDB.

Rows whose originals have gone are checked by their files' checksums. The verdicts are recorded in
DEST. Give the configuration that the migration used.
"""

from __future__ import annotations

import argparse
import sys
import time
from typing import TYPE_CHECKING, TextIO

from mapflat.cli import common
from mapflat.cli.listing import by_status, some
from mapflat.text import counted, printable

if TYPE_CHECKING:
    from mapflat.execution.runner import Progress
    from mapflat.operations.verify import Verdicts
    from mapflat.verification.verdict import Verdict

_LISTED = 10
_SECONDS_BETWEEN_LINES = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_source(parser)
    common.add_dest(parser)
    common.add_select(parser)
    parser.add_argument(
        "--new", action="store_true", help="only the parts that are not verified yet"
    )
    common.add_capacity(parser)
    common.add_config(parser)
    common.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    from mapflat.operations.verify import verify

    lines = _VerdictLines(sys.stderr if arguments.json else sys.stdout)
    verdicts = verify(
        arguments.source,
        arguments.dest,
        common.config_of(arguments),
        select=arguments.select,
        new=arguments.new,
        progressed=lines.progressed,
        finished=lines.finished,
    )
    lines.summarize(verdicts)
    if arguments.json:
        common.print_json({"datasets": list(verdicts), "skipped": verdicts.skipped})
    return 0 if all(verdict.ok for verdict in verdicts) else 1


class ProgressLines:
    """Says every few seconds how far a long comparison has come."""

    def __init__(self, out: TextIO) -> None:
        self._out = out
        self._start = time.monotonic()
        self._last_line = self._start

    def _say(self, line: str) -> None:
        self._last_line = time.monotonic()
        print(printable(line), file=self._out, flush=True)

    def progressed(self, progress: Progress) -> None:
        is_waiting = progress.stage.startswith("waiting")
        is_overdue = time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES
        if is_waiting or (is_overdue and progress.done < progress.total):
            percent = f" {progress.done / progress.total:.0%}" if progress.total else ""
            self._say(f"{'...':<10} {progress.dataset}: {progress.stage}{percent}")


class _VerdictLines(ProgressLines):
    def finished(self, verdict: Verdict) -> None:
        shape = f"{counted(verdict.rows, 'row')}, {counted(verdict.columns, 'column')}"
        details = [shape] if verdict.ok else []
        if verdict.ok and (verdict.parts_by_checksum or verdict.parts_passed_over):
            details.append(verdict.coverage)
        details.append(verdict.message)
        self._say(f"{verdict.status:<10} {verdict.name}: {'; '.join(filter(None, details))}")
        self._list(verdict.gaps, label="")

    def _list(self, lines: list[str], label: str) -> None:
        for line in lines[:_LISTED]:
            self._say(f"{label:<10} {line}")
        if len(lines) > _LISTED:
            self._say(f"{label:<10} and {len(lines) - _LISTED:,} more; --json lists them all")

    def summarize(self, verdicts: Verdicts) -> None:
        self._list([f"{file.path}: {file.reason}" for file in verdicts.skipped], label="skipped")
        statuses = by_status(verdict.status for verdict in verdicts)
        seconds = time.monotonic() - self._start
        self._say("")
        self._say(f"{counted(len(verdicts), 'dataset')} in {seconds:.1f} s: {statuses}.")
        if count := sum(len(verdict.substitutes) for verdict in verdicts):
            self._say(f"Checked by digest, not cell by cell: {counted(count, 'source column')}.")
        if bad := [verdict.name for verdict in verdicts if not verdict.ok]:
            self._say(f"Not verified: {some(bad, _LISTED)}")
        if unrecorded := [verdict for verdict in verdicts if verdict.not_recorded]:
            names = some([verdict.name for verdict in unrecorded], _LISTED)
            self._say(f"Nothing was recorded for {names}: {unrecorded[0].not_recorded}.")
        if verdicts.skipped or any(verdict.not_covered for verdict in verdicts):
            self._say(
                "Not all of SOURCE is covered, so do not delete it whole. "
                "`mapflat retire` lists the files that may go."
            )
