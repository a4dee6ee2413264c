"""A table as a dataset, whose parts are the live files of one snapshot.

This lists the table's folders and reads its log. It writes nothing to the table.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable

from msgspec import Struct

from mapflat.config import Config, Settings
from mapflat.errors import MapflatError, NotReadyError, RefusedError
from mapflat.extras import require_extra
from mapflat.sources.snapshot import Dataset, SourcePart
from mapflat.sources.tables.faults import reading_log
from mapflat.sources.tables.paths import TablePaths
from mapflat.sources.tables.records import (
    LOG_FOLDERS,
    NO_ROWS,
    LogContents,
    SourceLog,
    SourceTable,
    TableFile,
    TableFormat,
    TableRecord,
)
from mapflat.storage import Entry, Location, StoreError
from mapflat.storage.listing import files_in
from mapflat.text import natural_order

_GROUPING = {"delta": "it is a Delta Lake table", "iceberg": "it is an Apache Iceberg table"}


class PublishedTable(Struct, frozen=True):
    """What the ledger has of a table: enough to list it while its log stays as it is."""

    record: TableRecord
    parts: tuple[SourcePart, ...]
    fingerprint: str


class _LogInFolder(Struct, frozen=True):
    folder: Location
    format: TableFormat
    settings: Settings
    files: list[Entry]

    @classmethod
    def listed(
        cls, folder: Location, table_format: TableFormat, settings: Settings
    ) -> _LogInFolder:
        files = (folder / LOG_FOLDERS[table_format]).listing().files
        return cls(folder, table_format, settings, files)

    @property
    def stamp(self) -> object:
        return sorted((entry.path, entry.size, entry.stamp) for entry in self.files)

    def read(self) -> LogContents:
        require_extra(self.format)
        table_paths = TablePaths(self.folder, self.settings.table_locations)
        if self.format == "delta":
            from mapflat.sources.tables.delta import read_delta as read
        else:
            from mapflat.sources.tables.iceberg import read_iceberg as read
        with reading_log(self.format):
            return read(table_paths, self.files, self.settings.snapshot)


def table_in_folder(
    name: str,
    folder: Location,
    table_format: TableFormat,
    settings: Settings,
    published: PublishedTable | None,
) -> Dataset | None:
    """The table in `folder`, or None if its files are gone. If unchanged, it costs a listing."""
    log = _LogInFolder.listed(folder, table_format, settings)
    if not log.files and not folder.walk():
        return None
    return _unless_refused(name, folder, lambda: _opened(name, log, published))


def table_in_catalog(
    name: str, source: Location, config: Config, published: PublishedTable | None
) -> Dataset:
    """The Iceberg table that the setting `source_table` names."""

    def opened() -> Dataset:
        require_extra("iceberg")
        from mapflat.sources.tables.iceberg_catalog import LogInCatalog

        return _opened(name, LogInCatalog.load(config, config.settings(name)), published)

    return _unless_refused(name, source / name, opened)


def contents_of(table: SourceTable) -> LogContents:
    """The table's files, also if its parts were taken from the ledger."""
    if table.contents:
        return table.contents
    contents = table.log.read()
    if contents.record.snapshot != table.record.snapshot:
        raise NotReadyError("the table changed during the run", "Run again.")
    return contents


def has_same_log(table: SourceTable) -> bool:
    """Whether nothing has been committed to a table in a folder since it was opened."""
    log = table.log
    if not isinstance(log, _LogInFolder):
        return False
    return _LogInFolder.listed(log.folder, log.format, log.settings).stamp == log.stamp


def _unless_refused(name: str, folder: Location, opened: Callable[[], Dataset]) -> Dataset:
    """The dataset, or one with the error as its problem, so that a bad table stops no scan."""
    problem: MapflatError
    try:
        return opened()
    except MapflatError as error:
        problem = error
    except StoreError:
        raise
    except OSError as error:
        problem = _incomplete(f"a file that its log needs cannot be read ({error})")
    return Dataset(name, folder, (), problem=problem)


def _incomplete(cause: str) -> RefusedError:
    return RefusedError(
        f"the table is incomplete: {cause}", "Restore the file, or delete the rest of the table."
    )


def _opened(name: str, log: SourceLog, published: PublishedTable | None) -> Dataset:
    log_stamp = _short_hash((log.stamp, log.settings.snapshot, log.settings.table_locations))
    if published and published.record.log_stamp == log_stamp:
        from_ledger = _dataset(name, published.parts, SourceTable(published.record, log))
        if from_ledger.fingerprint == published.fingerprint:
            return from_ledger
    contents = log.read().with_record(log_stamp=log_stamp)
    return _dataset(
        name, _parts_of(contents, log.folder), SourceTable(contents.record, log, contents)
    )


def _dataset(name: str, parts: tuple[SourcePart, ...], table: SourceTable) -> Dataset:
    grouping = _GROUPING[table.record.snapshot.format]
    return Dataset(name, table.log.folder, parts, grouping=grouping, table=table)


def _parts_of(contents: LogContents, folder: Location) -> tuple[SourcePart, ...]:
    """The live files by partition, and within one in the order in which they were added."""
    identity = contents.record.snapshot.id
    if not contents.files:
        return (SourcePart(NO_ROWS, size=0, stamp=_short_hash(identity), modified=0),)
    files = sorted(
        contents.files,
        key=lambda file: (natural_order(file.partition), file.added, natural_order(file.path)),
    )
    paths = [file.path for file in files]
    if len(set(paths)) < len(paths):
        raise RefusedError(
            "the table lists a data file twice", "Rewrite it with the table's own engine."
        )
    data_folders = {path.rpartition("/")[0] for path in paths if not path.startswith("../")}
    listed = files_in(folder, data_folders)

    def part_of(file: TableFile) -> SourcePart:
        entry = listed.get(file.path) or (folder / file.path).stat()
        if entry is None:
            raise _incomplete(f"its data file {file.path} is missing")
        # A table's files never change, but which of their rows count does.
        stamp = _short_hash((identity, file.added, file.partition_values, file.deleted))
        return SourcePart(
            file.path, entry.size, stamp, entry.modified, table_partition=file.partition
        )

    return tuple(map(part_of, files))


def _short_hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
