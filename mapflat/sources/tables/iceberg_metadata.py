"""Which of the metadata files in an Iceberg table's folder is the current one.

A catalog knows. Without one, the folder has to leave no doubt.
"""

from __future__ import annotations

import gzip
import json
import re
import zlib
from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import Any

from mapflat.errors import RefusedError
from mapflat.storage import Entry, Location

_HINT = "version-hint.text"
_GZIP_MAGIC = b"\x1f\x8b"
_METADATA_FILE = re.compile(r"(?!\.)(?P<stem>.*?)(\.gz)?\.metadata\.json(\.gz)?")
_NUMBERED = re.compile(r"v(?P<version>\d+)|(?P<counter>\d+)(?:-.*)?")

Json = dict[str, Any]


def is_metadata_file(name: str) -> bool:
    return bool(_METADATA_FILE.fullmatch(name))


def read_metadata(file: Location) -> Json:
    content = file.read()
    try:
        if content.startswith(_GZIP_MAGIC):
            content = gzip.decompress(content)
        return dict(json.loads(content))
    except (ValueError, TypeError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise RefusedError(
            f"the Iceberg metadata {file.name} is damaged ({error})", "Restore it from a backup."
        ) from None


def current_metadata(folder: Location, listed: list[Entry]) -> Json:
    """The current metadata in a table's metadata folder, whose files are `listed`."""
    read = cache(lambda name: read_metadata(folder / name))
    oldest_first = sorted(listed, key=lambda entry: entry.modified)
    names = [entry.path for entry in oldest_first if is_metadata_file(entry.path)]
    numbers = {}
    for name in names:
        number = _number_of(name)
        if number is not None:
            numbers[name] = number
    highest = max(numbers.values(), default=None)
    # A file without a number may be the newest as well.
    candidates = [name for name in names if name not in numbers or numbers[name] == highest]

    hint = _read_hint(folder, listed)
    hinted = next((name for name in names if hint in (name, _stem_of(name))), None)
    if hinted in candidates:
        return read(hinted)
    # Under "v1", "v2" a commit is the file's appearing, and the hint may lag behind.
    if hinted and not hinted.startswith("v"):
        raise _ambiguous(f"{_HINT} names {hinted}, but {candidates[-1]} comes later")
    if hint and not hinted:
        is_earlier_number = hint.isdecimal() and int(hint) <= (highest or 0)
        if not is_earlier_number:
            raise _ambiguous(f"{_HINT} names {hint[:100]}, which is missing")

    unnumbered = [name for name in candidates if name not in numbers]
    candidates = _without_superseded(candidates, unnumbered, read)
    if len(candidates) > 1:
        raise _ambiguous(f"it may be that of {candidates[0]} or of {candidates[1]}")
    _require_one_table(candidates[0], names[-1], numbers, read)
    return read(candidates[0])


def _read_hint(folder: Location, listed: list[Entry]) -> str:
    """The text of the hint file, which is empty if there is none."""
    if all(entry.path != _HINT for entry in listed):
        return ""
    return (folder / _HINT).read().decode(errors="replace").strip()


def _without_superseded(
    candidates: list[str], unnumbered: list[str], read: Callable[[str], Json]
) -> list[str]:
    """The candidates that remain once those without a number are ordered by their histories."""
    for name in unnumbered:
        if name not in candidates:
            continue
        candidates = [other for other in candidates if not _follows(read(name), other, read(other))]
        if any(_follows(read(other), name, read(name)) for other in candidates):
            candidates.remove(name)
    return candidates


def _require_one_table(
    current: str, last_written: str, numbers: dict[str, int], read: Callable[[str], Json]
) -> None:
    """A table that was dropped and made again leaves the files of both, numbered from 0 each."""
    uses = Counter(numbers.values())
    suspects = [last_written]
    suspects += [name for name, number in numbers.items() if uses[number] > 1]
    if numbers:
        suspects.append(min(numbers, key=numbers.__getitem__))
    identity = read(current).get("table-uuid")
    for name in suspects:
        if read(name).get("table-uuid") not in (None, identity):
            raise _ambiguous(f"{name} and {current} are of two tables")


def _stem_of(name: str) -> str:
    match = _METADATA_FILE.fullmatch(name)
    assert match
    return match["stem"]


def _number_of(name: str) -> int | None:
    match = _NUMBERED.fullmatch(_stem_of(name))
    # A bare UUID may start with digits too, and has eight before its first hyphen.
    if not match or len(match["counter"] or "") == 8:
        return None
    return int(match["version"] or match["counter"])


def _follows(metadata: Json, other_name: str, other: Json) -> bool:
    """Whether `metadata` is a later state of the table than `other`, by its own history."""
    earlier_files = (entry["metadata-file"] for entry in metadata.get("metadata-log") or ())
    if any(path.rpartition("/")[2] == other_name for path in earlier_files):
        return True
    snapshots = metadata.get("snapshots") or ()
    parents = {
        snapshot["snapshot-id"]: snapshot.get("parent-snapshot-id") for snapshot in snapshots
    }
    ancestor = parents.pop(metadata.get("current-snapshot-id"), None)
    while ancestor is not None and ancestor != other.get("current-snapshot-id"):
        ancestor = parents.pop(ancestor, None)
    return ancestor is not None and metadata["last-updated-ms"] > other["last-updated-ms"]


def _ambiguous(cause: str) -> RefusedError:
    return RefusedError(
        f"the Iceberg table's current snapshot is ambiguous: {cause}",
        "Set source_table to ask its catalog, or snapshot to the name of the right metadata file.",
    )
