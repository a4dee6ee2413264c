"""The files of a Delta log, made ready for deltalake. What they say is left to it.

deltalake is only ever given a folder on a disk. The log of a table in an object store is copied
there through mapflat's own storage, so that one set of credentials and retries serves every read.
"""

from __future__ import annotations

import json
import re
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from msgspec import Struct
from msgspec.structs import replace

from mapflat.errors import RefusedError
from mapflat.sources.tables.faults import unreadable
from mapflat.sources.tables.paths import TablePaths, is_absolute
from mapflat.sources.tables.records import LOG_FOLDERS
from mapflat.storage import Entry, LocalLocation
from mapflat.text import redacted

_LOG = LOG_FOLDERS["delta"]
_HINT = "_last_checkpoint"
_COMMIT = re.compile(r"(?P<version>\d{20})\.json")
_CHECKPOINT = re.compile(
    r"(?P<version>\d{20})\.checkpoint(?:\.\d{10}\.(?P<parts>\d{10})|\.[\w-]+)?\.(?:parquet|json)"
)
_Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"


def newest_version(log: list[Entry]) -> int:
    versions = [int(name["version"]) for name in _named(_COMMIT, log) + _named(_CHECKPOINT, log)]
    if not versions:
        raise unreadable("delta", "it has no commit")
    return max(versions)


def _named(pattern: re.Pattern[str], log: list[Entry]) -> list[re.Match[str]]:
    """The matches among the names of the log's files."""
    matches = (pattern.fullmatch(entry.path) for entry in log)
    return [match for match in matches if match]


def from_z85(text: str) -> bytes:
    """The bytes that Delta spells in the Z85 alphabet, five characters for each four."""
    words = []
    for start in range(0, len(text), 5):
        word = 0
        for character in text[start : start + 5]:
            word = word * 85 + _Z85.index(character)
        words.append(word.to_bytes(4, "big"))
    return b"".join(words)


class LogOnDisk(Struct, frozen=True):
    """The table's own folder, or a copy of what deltalake needs of it."""

    table_paths: TablePaths
    folder: LocalLocation
    is_copy: bool

    @property
    def uri(self) -> str:
        return Path(self.folder.identity).as_uri()

    def fetch(self, paths: Collection[str]) -> None:
        """Make sure that these files of the table are on the disk."""
        source = self.table_paths.folder

        def copy(path: str) -> None:
            (self.folder / path).write((source / path).read())

        if self.is_copy:
            list(source.concurrently(copy, paths))

    def path_of(self, uri: str) -> str:
        """The path in the table of a file that deltalake names."""
        return replace(self.table_paths, written_at=self.folder.identity).path_of(unquote(uri))


@contextmanager
def on_disk(table_paths: TablePaths, log: list[Entry], version: int) -> Iterator[LogOnDisk]:
    """The log as of `version`, once it is known to lead nowhere else."""
    start, checkpoint_files = _last_checkpoint(log, version)
    if isinstance(table_paths.folder, LocalLocation):
        in_place = LogOnDisk(table_paths, table_paths.folder, is_copy=False)
        _checked_sidecars(in_place, checkpoint_files)
        yield in_place
        return
    with tempfile.TemporaryDirectory(prefix="mapflat-") as scratch:
        copy = LogOnDisk(table_paths, LocalLocation(scratch), is_copy=True)
        commits = _named(_COMMIT, log)
        needed = [name.string for name in commits if start <= int(name["version"]) <= version]
        copy.fetch([f"{_LOG}/{name}" for name in (*checkpoint_files, *needed)])
        copy.fetch(_checked_sidecars(copy, checkpoint_files))
        yield copy


def _last_checkpoint(log: list[Entry], version: int) -> tuple[int, list[str]]:
    """The version and the files of the last checkpoint that has all its parts, up to `version`."""
    names = [name for name in _named(_CHECKPOINT, log) if int(name["version"]) <= version]
    parts_present = Counter(name.group("version", "parts") for name in names)
    complete = [
        name
        for name in names
        if parts_present[name.group("version", "parts")] >= int(name["parts"] or 1)
    ]
    last = max((int(name["version"]) for name in complete), default=0)
    return last, [name.string for name in complete if int(name["version"]) == last]


def _checked_sidecars(log: LogOnDisk, checkpoint_files: list[str]) -> set[str]:
    """The paths of the files that a checkpoint continues in.

    One outside the log is refused, since deltalake would follow any name.
    """
    paths = set()
    for name in _sidecar_names(Path(log.folder.path, _LOG), checkpoint_files):
        if is_absolute(name) or re.search(r"[/\\:]", unquote(name)):
            raise RefusedError(
                f"a checkpoint names a file outside its folder, {redacted(name)}",
                "Write a new checkpoint with the table's own engine.",
            )
        paths.add(f"{_LOG}/_sidecars/{unquote(name)}")
    return paths


def _sidecar_names(folder: Path, checkpoint_files: list[str]) -> Iterator[str]:
    for name in checkpoint_files:
        for action in _actions_with_sidecars(folder / name):
            if action.get("sidecar"):
                yield action["sidecar"]["path"]
    try:
        hint = json.loads((folder / _HINT).read_bytes()).get("v2Checkpoint") or {}
    except (FileNotFoundError, ValueError):  # it is only a hint, and readers do without
        return
    yield from (sidecar["path"] for sidecar in hint.get("sidecarFiles") or ())


def _actions_with_sidecars(checkpoint: Path) -> list[dict[str, Any]]:
    """A checkpoint's actions, at least those that name a sidecar."""
    if checkpoint.suffix == ".json":
        return [json.loads(line) for line in checkpoint.read_bytes().splitlines() if line.strip()]
    import pyarrow.parquet as pq

    with pq.ParquetFile(checkpoint) as parquet:
        sidecars = parquet.read(["sidecar"], use_threads=False)
    return list(sidecars.drop_null().to_pylist()) if sidecars.num_columns else []
