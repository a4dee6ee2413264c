"""Which of a folder's files its writers have committed, and whether they are done."""

from __future__ import annotations

import re
from collections.abc import Iterable

import msgspec

from mapflat.errors import MapflatError, NotReadyError, RefusedError
from mapflat.storage import Entry, Listing, Location

_TRANSACTION = re.compile(r"-tid-(\d+)-")
# Parts are moved into place just before the marker is written, and clocks are coarse.
_MARKER_SLACK = 2.0


class _DatabricksCommit(msgspec.Struct):
    added: list[str] = []
    removed: list[str] = []


def writer_problem(listing: Listing, parts: Iterable[Entry]) -> MapflatError | None:
    """Why the folder, which holds `parts` at or below it, is not ready to be read."""
    names = {entry.path for entry in listing.files}
    for name in sorted(names):
        transaction = name.removeprefix("_started_")
        if transaction != name and f"_committed_{transaction}" not in names:
            return _unfinished(f"the Databricks transaction {name} is not committed")
    signs = [name for name in listing.folders if _is_writers_scratch(name)]
    signs += [name for name in sorted(names) if name.endswith("._COPYING_")]
    if not signs:
        return None
    success = next((entry for entry in listing.files if entry.path == "_SUCCESS"), None)
    if success is None:
        return _unfinished(f"{signs[0]} is there and _SUCCESS is not")
    if any(part.modified > success.modified + _MARKER_SLACK for part in parts):
        return _unfinished(f"{signs[0]} is there and parts are newer than _SUCCESS")
    return None


def _is_writers_scratch(folder: str) -> bool:
    return folder == "_temporary" or folder.startswith(".spark-staging")


def _unfinished(sign: str) -> NotReadyError:
    return NotReadyError(
        f"a job is still writing, or died: {sign}",
        "Run again when it has finished, or clear away what it left.",
    )


def dead_files(folder: Location, listing: Listing) -> set[str]:
    """The files that Databricks commits have removed, or that failed tasks of theirs left."""
    commits = {}
    for entry in listing.files:
        if entry.path.startswith("_committed_") and entry.size:
            try:
                commit = msgspec.json.decode((folder / entry.path).read(), type=_DatabricksCommit)
            except msgspec.DecodeError as error:
                raise RefusedError(
                    f"this Databricks commit cannot be read ({error})",
                    "Export the table to plain Parquet with Databricks, and migrate that.",
                    entry.path,
                ) from None
            commits[entry.path.removeprefix("_committed_")] = commit
    if not commits:
        return set()
    dead = {name for commit in commits.values() for name in commit.removed}
    added = {transaction: set(commit.added) for transaction, commit in commits.items()}
    for entry in listing.files:
        match = _TRANSACTION.search(entry.path)
        if match and match[1] in added and entry.path not in added[match[1]]:
            dead.add(entry.path)
    return dead
