"""Where a DEST's states, audit entries and working files lie, and reading and writing records.

This writes only below the state folder, and deletes nothing.
"""

from __future__ import annotations

import functools
import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, TypeVar

import msgspec

from mapflat.errors import NotReadyError, RefusedError
from mapflat.ledger import format_1
from mapflat.ledger.manifest import MAIN_FOLDER, OutputFile
from mapflat.ledger.records import FORMAT, AuditEntry, DatasetState
from mapflat.sources.folder.files import STATE_FOLDER
from mapflat.storage import Location

T = TypeVar("T")
# Is given the error of each record that cannot be read. With None, the first one is raised.
OnDamaged = Callable[[RefusedError], None] | None

_FLAT_FILE_NAME = re.compile(r"(.*/)?part-\d+\.parquet")
_AUDIT_NAME = re.compile(r".*/\d+-(?P<key>.+-[0-9a-f]{12})-[^-]+-[^-]+\.json")


class _FormatOnly(msgspec.Struct):
    format: int


def _parsed(data: bytes, kind: type[T], where: str) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except msgspec.DecodeError as error:
        raise RefusedError(
            f"the record is damaged ({error})", "Restore it from a backup.", where
        ) from None


def _format_of(data: bytes, where: str, newest: int = FORMAT) -> int:
    # Our own records begin with it, which spares a pass over one that may be megabytes long.
    if data.startswith(b'{"format":%d,' % newest):
        return newest
    stored = _parsed(data, _FormatOnly, where).format
    if stored > newest:
        raise RefusedError(f"its format {stored} is newer than {newest}", "Upgrade mapflat.", where)
    return stored


def decode(data: bytes, kind: type[T], where: str, newest: int = 1) -> T:
    """A stored JSON record, unless it is damaged or of a format past the `newest` of its kind."""
    _format_of(data, where, newest)
    return _parsed(data, kind, where)


def read_record(file: Location, kind: type[T]) -> T | None:
    """The record in a file. None if there is no file, or if a power cut left it empty."""
    try:
        data = file.read()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return decode(data, kind, file.url) if data else None


@functools.lru_cache(maxsize=64)
def key_of(dataset: str) -> str:
    """A file name for a dataset: recognisable, short, and distinct on any file system."""
    readable = re.sub(r"[^A-Za-z0-9]+", "-", dataset)[-60:].strip("-") or "dataset"
    name_hash = hashlib.sha256(dataset.encode(errors="surrogateescape")).hexdigest()[:12]
    return f"{readable}-{name_hash}"


def folder_of(main_folder: Location, suffix: str) -> Location:
    """A child table's or split's folder, which lies beside the dataset's own."""
    return main_folder.folder / f"{main_folder.name}{suffix}"


class Store:
    """DEST, and the folder `root` that has its state.

    Staged and retained files are in DEST even if the state is not, so publishing only renames.
    """

    def __init__(
        self,
        dest: Location,
        state: Location | None = None,
        catalogs: Mapping[str, Mapping[str, str]] | None = None,
    ) -> None:
        self.dest = dest
        self.catalogs = catalogs or {}  # the properties of each, for Iceberg tables
        self.root = state or dest / STATE_FOLDER
        self._is_lock_ours: Callable[[], bool] | None = None
        # Whether each file is flushed to disk. If not, the run flushes all when it ends.
        self.flushes = True
        self._audit_files: dict[str, list[str]] = {}  # by day, as far as they were asked for

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_audit_files": {}}

    def under_lock(self, is_lock_ours: Callable[[], bool]) -> Store:
        """This store for a lock's holder. It changes no state once the lock has expired."""
        store = Store(self.dest, self.root, self.catalogs)
        store._is_lock_ours = is_lock_ours
        return store

    def require_lock(self) -> None:
        """Stop a run whose lock has expired, before it changes what another run now has."""
        if self._is_lock_ours and not self._is_lock_ours():
            raise NotReadyError("another run took the dataset over", "Let that one finish.")

    def output(self, dataset: str, suffix: str = MAIN_FOLDER) -> Location:
        return self.dest / f"{dataset}{suffix}"

    def versions(self, dataset: str) -> Location:
        """Where replaced files are retained, in a folder for the version that wrote them."""
        return self.dest / f"{STATE_FOLDER}/versions/{key_of(dataset)}"

    def retained_file(self, dataset: str, version: str, file: OutputFile) -> Location:
        return self.versions(dataset) / f"{version}/table{file.suffix}/{file.path}"

    def incoming_folder(self, dataset: str, version: str, suffix: str) -> Location:
        """Where a version's new files for one output folder wait to be published.

        No folder stands above it for the dataset: removing one takes a disk half a millisecond.
        """
        name = f"{key_of(dataset)}.{version}"
        if suffix:  # which may be too long to add as it is
            name += f".{key_of(suffix)}"
        return self._incoming / name

    def incoming_folders(self, dataset: str) -> list[Location]:
        """Those of a dataset that are there, of any version."""
        prefix = f"{key_of(dataset)}."  # no key has a dot
        names = _whole_or_begun_folders(self._incoming)
        return [self._incoming / name for name in names if name.startswith(prefix)]

    @property
    def _incoming(self) -> Location:
        return self.dest / f"{STATE_FOLDER}/incoming"

    def staging(self, dataset: str) -> Location:
        """Where converted pieces wait to be consolidated."""
        return self.root / f"staging/{key_of(dataset)}"

    def keys_with_staging(self) -> set[str]:
        """The `key_of` each dataset that has pieces, whole or begun."""
        return _whole_or_begun_folders(self.root / "staging")

    def lock(self, dataset: str) -> Location:
        return self.root / f"locks/{key_of(dataset)}"

    def names(self, dataset: str) -> Location:
        """The record of every column name that the dataset has published."""
        return self.root / f"names/{key_of(dataset)}.json"

    def _state_file(self, dataset: str) -> Location:
        return self.root / f"datasets/{key_of(dataset)}.json"

    def load(self, dataset: str) -> DatasetState:
        """A dataset's state, which is blank if it has none yet."""
        file = self._state_file(dataset)
        try:
            data = file.read()
        except (FileNotFoundError, NotADirectoryError):
            return DatasetState(name=dataset)
        if not data:
            return self._state_after_power_cut(dataset)
        return self._decode_state(data, file.url)

    def _state_after_power_cut(self, dataset: str) -> DatasetState:
        """The state that an empty file stands for.

        Only a first switch is not flushed at once, and it had found the output folder free. So the
        flat files in that folder are ours.
        """
        files = [
            OutputFile(suffix=MAIN_FOLDER, path=entry.path, size=0, sha256="", rows=0)
            for entry in self.output(dataset).walk()
            if _FLAT_FILE_NAME.fullmatch(entry.path)
        ]
        return DatasetState(name=dataset, unrecorded_files=tuple(files))

    def _decode_state(self, data: bytes, where: str) -> DatasetState:
        if _format_of(data, where) == FORMAT:
            return _parsed(data, DatasetState, where)
        state = _parsed(data, format_1.DatasetState, where)
        return format_1.upgrade(state, functools.partial(self.entry_of_version, state.name))

    def entry_of_version(self, dataset: str, version: str, made: datetime) -> AuditEntry | None:
        """The audit entry that published a version."""
        mark = f"-{key_of(dataset)}-{version}.json"
        # The entry is written moments after the version is made, which may be past midnight.
        return self._entry_named(mark, made) or self._entry_named(mark, made + timedelta(days=1))

    def entry_at(self, dataset: str, time: datetime) -> AuditEntry | None:
        """The dataset's audit entry with this very time."""
        return self._entry_named(f"{time:%H%M%S%f}-{key_of(dataset)}-", time)

    def _entry_named(self, mark: str, day: datetime) -> AuditEntry | None:
        """The entry of that day whose file's name holds `mark`."""
        folder = self.root / f"audit/{day:%Y-%m-%d}"
        if folder.name not in self._audit_files:
            self._audit_files[folder.name] = [entry.path for entry in folder.listing().files]
        for name in self._audit_files[folder.name]:
            if mark in name:
                with suppress(RefusedError):  # a damaged entry is as good as none
                    return read_record(folder / name, AuditEntry)
        return None

    def write(self, file: Location, record: object) -> None:
        """Write a record as JSON. The caller holds the lock of the dataset that it is about."""
        file.write_locked(msgspec.json.encode(record) + b"\n", durable=self.flushes)

    def save(self, state: DatasetState) -> None:
        self.require_lock()
        self.write(self._state_file(state.name), state)

    def state_keys(self) -> set[str]:
        """The `key_of` each dataset that has a state."""
        names = (entry.path for entry in (self.root / "datasets").listing().files)
        return {name.removesuffix(".json") for name in names if name.endswith(".json")}

    def states(
        self, damaged: OnDamaged = None, keys: Iterable[str] | None = None
    ) -> Iterator[DatasetState]:
        """The states of all datasets, or of those with these keys."""
        if keys is None:
            keys = self.state_keys()
        paths = [f"{key}.json" for key in keys]
        return _read_records(self.root / "datasets", paths, self._decode_state, damaged)

    def record(self, entry: AuditEntry) -> None:
        """Add to the audit trail. An entry has its own file, so nothing is ever rewritten."""
        name = f"{entry.time:%Y-%m-%d/%H%M%S%f}-{key_of(entry.dataset)}-{entry.id}.json"
        self.write(self.root / f"audit/{name}", entry)

    def audit_files_by_key(self) -> dict[str, list[Location]]:
        """The files of the audit entries, oldest first, by the `key_of` their dataset."""
        folder = self.root / "audit"
        files: dict[str, list[Location]] = {}
        for path in sorted(entry.path for entry in folder.walk()):
            if name := _AUDIT_NAME.fullmatch(path):
                files.setdefault(name["key"], []).append(folder / path)
        return files

    def audit_trail(self, damaged: OnDamaged = None) -> Iterator[AuditEntry]:
        """Every entry, oldest first."""
        folder = self.root / "audit"
        paths = [entry.path for entry in folder.walk() if entry.path.endswith(".json")]
        return _read_records(
            folder, paths, lambda data, url: decode(data, AuditEntry, url), damaged
        )


def _whole_or_begun_folders(parent: Location) -> set[str]:
    """The names of its folders, also of those that so far have only an unfinished upload."""
    begun = (path.partition("/")[0] for path in parent.unfinished_uploads())
    return {*parent.listing().folders, *begun}


def _read_records(
    folder: Location, paths: list[str], parse: Callable[[bytes, str], T], damaged: OnDamaged
) -> Iterator[T]:
    """The records in these files, in the order of their paths."""

    def read(path: str) -> T | None:
        file = folder / path
        try:
            data = file.read()
            return parse(data, file.url) if data else None
        except FileNotFoundError:
            return None
        except RefusedError as error:
            if not damaged:
                raise
            damaged(error)
            return None

    return filter(None, folder.concurrently(read, sorted(paths)))
