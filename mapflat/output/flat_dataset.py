"""A published dataset, opened from its files alone."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from mapflat.config.settings import Format
from mapflat.errors import RefusedError, UsageError
from mapflat.ledger.integrity import data_files
from mapflat.ledger.manifest import MAIN_FOLDER
from mapflat.ledger.store import folder_of
from mapflat.output.column_map import ColumnMap
from mapflat.output.flat_file import FlatFile
from mapflat.output.flat_file_set import FlatFileSet
from mapflat.output.table_files import TableFiles
from mapflat.parquet.footer import FooterReader
from mapflat.sources.folder.files import is_partition
from mapflat.storage import Entry, Location
from mapflat.table_logs import format_of, open_log
from mapflat.table_logs.file_names import batch_of
from mapflat.table_logs.log import TableLog
from mapflat.text import natural_order

_COPY_ALL = "Copy all of the dataset's folders and files, and nothing else."


class FlatDataset:
    """`place` is the dataset's main folder, a partition's folder in it, or one of its files.

    Child tables and column splits lie beside the main folder. Where they are Delta Lake or Iceberg
    tables, only the files that their logs name count, and older ones may lack columns.
    """

    def __init__(self, place: Location) -> None:
        self._place = place
        self._single = place.stat()
        self._footers = FooterReader()
        self._listed: dict[str, list[Entry]] = {}
        self._logs: dict[str, TableLog] = {}
        self.format, self._table_folder = _table_around(self._named_folder)
        if not self._entries(MAIN_FOLDER):
            raise UsageError(f"{place.url} holds no Parquet file", "Name a folder DEST/DATASET.")
        is_of_a_table = batch_of(self._describing_entry(MAIN_FOLDER).path) is not None
        if is_of_a_table and self.format == "parquet" and not self._single:
            raise RefusedError(
                f"{place.url} has the files of a table, but not the log that says which are live",
                "Restore the log, or have `mapflat migrate` write it again.",
            )

    @cached_property
    def _first_file(self) -> FlatFile:
        return self._open(MAIN_FOLDER, self._describing_entry(MAIN_FOLDER))

    def _describing_entry(self, suffix: str) -> Entry:
        """The first file of a folder, or the newest of a table."""
        return max(self._entries(suffix), key=lambda entry: batch_of(entry.path) or 0)

    @cached_property
    def within(self) -> str:
        """The partition folders that lie between the main folder and the place that was named."""
        partition = self._first_file.column_map.partition
        steps = partition.split("/") if partition else []
        depth = self._describing_entry(MAIN_FOLDER).path.count("/")
        if depth > len(steps):
            cause = f"{self._place.url} is not the folder of one dataset"
            raise UsageError(cause, "Name DEST/DATASET.")
        return "/".join(steps[: len(steps) - depth])

    @property
    def is_whole(self) -> bool:
        """Whether the main folder itself was named."""
        return not self._single and not self.within

    @property
    def _named_folder(self) -> Location:
        return self._place.folder if self._single else self._place

    def folder(self, suffix: str) -> Location:
        main_folder = self._named_folder
        for _ in self.within.split("/") if self.within else ():
            main_folder = main_folder.folder
        return folder_of(main_folder, suffix)

    def _listed_folder(self, suffix: str) -> Location:
        return self.folder(suffix) / self.within if suffix else self._named_folder

    def _entries(self, suffix: str) -> list[Entry]:
        if suffix not in self._listed:
            if self._single and suffix == MAIN_FOLDER:
                entries = [self._single]
            else:
                entries = list(data_files(self._listed_folder(suffix)).values())
                if self.format != "parquet":
                    entries = self._live(suffix, entries)
            self._listed[suffix] = sorted(entries, key=lambda entry: natural_order(entry.path))
        return self._listed[suffix]

    def _log(self, suffix: str) -> TableLog:
        if suffix not in self._logs:
            self._logs[suffix] = open_log(self.format, folder_of(self._table_folder, suffix))
        return self._logs[suffix]

    def _live(self, suffix: str, entries: list[Entry]) -> list[Entry]:
        """Those of the listed files that a table's log names."""
        log = self._log(suffix)
        if not log.contents:
            return []
        if log.contents.other_change:
            raise RefusedError(
                f"the table {log.folder.url} is not as mapflat left it: "
                f"{log.contents.other_change}",
                "Restore the table to mapflat's last commit.",
            )
        within = self._listed_folder(suffix).path.removeprefix(log.folder.path).strip("/")
        return [entry for entry in entries if entry.under(within).path in log.contents.files]

    def log_problem(self) -> str:
        """Why a table's readers would not see what its live files hold, or "" if they would."""
        for suffix in self.column_map.folders if self.format != "parquet" else ():
            log = self._log(suffix)
            if log.contents and (change := log.outside_change(log.contents.files)):
                return f"the table {log.folder.url} is not as mapflat left it: {change}"
        return ""

    def _open(self, suffix: str, entry: Entry) -> FlatFile:
        return FlatFile(self._listed_folder(suffix) / entry.path, entry, self._footers)

    def first_file(self, suffix: str = MAIN_FOLDER) -> FlatFile:
        """A file that gives the folder's schema and column map."""
        self.within  # noqa: B018 - it refuses a folder of several datasets
        if suffix == MAIN_FOLDER:
            return self._first_file
        if not self._entries(suffix):
            raise RefusedError(f"{self.folder(suffix).url} is missing", _COPY_ALL)
        return self._open(suffix, self._describing_entry(suffix))

    @cached_property
    def column_map(self) -> ColumnMap:
        column_map = self.first_file().column_map
        if column_map.suffix:
            raise UsageError(
                f"{self._place.url} is only a part of the dataset {column_map.dataset}",
                f"Name its main folder, the one without {column_map.suffix!r}.",
            )
        return column_map

    def suffixes(self, table: str) -> list[str]:
        return [suffix for suffix, name in self.column_map.folders.items() if name == table]

    def segments(self, table: str) -> Iterator[TableFiles]:
        """A table's files in row order. Refuses a set of files that is incomplete."""
        for file_set in self.file_sets():
            if isinstance(file_set, RefusedError):
                raise file_set
            yield from file_set.segments[table]

    def paths(self, suffix: str) -> list[str]:
        """The paths of a folder's files, below the place that was named."""
        return [entry.path for entry in self._entries(suffix)]

    def file_sets(self) -> Iterator[FlatFileSet | RefusedError]:
        """Each set of files in row order, or else the reason why that set is incomplete.

        The older sets of a table read as if they had all its columns.
        """
        if self.format == "parquet" or self._single:
            yield from self.stored_sets()
            return
        newest = FlatFileSet({s: [self.first_file(s)] for s in self.column_map.folders})
        for file_set in self.stored_sets():
            yield file_set.as_read_beside(newest) if isinstance(file_set, FlatFileSet) else file_set

    def stored_sets(self) -> Iterator[FlatFileSet | RefusedError]:
        """The same, each with only the columns that its files have."""
        by_folder: dict[str, dict[str, list[Entry]]] = {}
        for suffix in self.column_map.folders:
            for entry in self._entries(suffix):
                folder = entry.path.rpartition("/")[0]
                by_folder.setdefault(folder, {}).setdefault(suffix, []).append(entry)

        def open_all(entries: dict[str, list[Entry]]) -> dict[str, list[FlatFile]]:
            return {s: [self._open(s, entry) for entry in own] for s, own in entries.items()}

        for files in self._place.concurrently(open_all, by_folder.values()):
            yield from self._sets_of_partition(files)

    def _sets_of_partition(
        self, files: dict[str, list[FlatFile]]
    ) -> Iterator[FlatFileSet | RefusedError]:
        sets: dict[tuple[str, str], dict[str, list[FlatFile]]] = {}
        for suffix, own_files in files.items():
            for file in own_files:
                described = file.column_map
                name = "" if described.is_format_1 else file.location.name
                sets.setdefault((described.version, name), {}).setdefault(suffix, []).append(file)
        for members in sets.values():
            if self._single and MAIN_FOLDER not in members:
                continue  # the siblings of a file that was not asked for
            yield self._why_incomplete(members) or FlatFileSet(members)

    def _why_incomplete(self, members: dict[str, list[FlatFile]]) -> RefusedError | None:
        some_file = next(iter(members.values()))[0]
        for suffix, files in members.items():
            if stray := next((f for f in files if f.column_map.suffix != suffix), None):
                return RefusedError(f"{stray.location.url} is of another folder", _COPY_ALL)
        for suffix in some_file.column_map.folders:
            if suffix not in members:
                sibling = self.folder(suffix) / some_file.column_map.partition
                cause = f"{sibling.url}/{some_file.location.name} is missing or of another version"
                return RefusedError(cause, _COPY_ALL)
        return None


def _table_around(folder: Location) -> tuple[Format, Location]:
    """The format of the folder or of the one that it is a partition of, and that folder."""
    while (table_format := format_of(folder)) == "parquet" and is_partition(folder.name):
        folder = folder.folder
    return table_format, folder
