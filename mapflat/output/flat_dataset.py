"""A published dataset, opened from its files alone.

It lists folders and reads footers and the logs of tables. It reads no state and writes nothing.
"""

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
    """The flat files at `place`: a dataset's main folder, a partition's folder in it, or one file.

    Child tables and column splits lie beside the main folder, under its name plus a suffix. Where
    they are Delta Lake or Iceberg tables, only the files that their logs name count, and older
    ones may lack columns.
    """

    def __init__(self, place: Location) -> None:
        self._place = place
        self._single_file = place.stat()  # None if the place is a folder
        self._footers = FooterReader()
        self._listed: dict[str, list[Entry]] = {}
        self._logs: dict[str, TableLog] = {}
        self.format, self._table_folder = _table_around(self._named_folder)
        if not self._entries(MAIN_FOLDER):
            raise UsageError(f"{place.url} holds no Parquet file", "Name a folder DEST/DATASET.")
        is_of_a_table = batch_of(self._describing_entry(MAIN_FOLDER).path) is not None
        if is_of_a_table and self.format == "parquet" and not self._single_file:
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
    def _partition_steps(self) -> list[str]:
        """The partition folders that lie between the main folder and the place that was named."""
        self._require_one_dataset()
        steps = self._steps_to_first_file
        return steps[: len(steps) - self._depth_of_first_file]

    @property
    def _steps_to_first_file(self) -> list[str]:
        """The partition folders between the main folder and the first file, as its footer says."""
        partition = self._first_file.column_map.partition
        return partition.split("/") if partition else []

    @cached_property
    def _depth_of_first_file(self) -> int:
        """How many folders lie between the place that was named and the first file."""
        return self._describing_entry(MAIN_FOLDER).path.count("/")

    def _require_one_dataset(self) -> None:
        if self._depth_of_first_file > len(self._steps_to_first_file):
            cause = f"{self._place.url} is not the folder of one dataset"
            raise UsageError(cause, "Name DEST/DATASET.")

    @property
    def within(self) -> str:
        """The partition that was named or that has the named file; empty for the main folder."""
        return "/".join(self._partition_steps)

    @property
    def is_whole(self) -> bool:
        """Whether the main folder itself was named."""
        return not self._single_file and not self.within

    @property
    def _named_folder(self) -> Location:
        return self._place.folder if self._single_file else self._place

    def folder(self, suffix: str) -> Location:
        """The dataset's folder that has this suffix."""
        main_folder = self._named_folder
        for _ in self._partition_steps:
            main_folder = main_folder.folder
        return folder_of(main_folder, suffix)

    def _listed_folder(self, suffix: str) -> Location:
        """What corresponds to the named folder in the dataset's folder with this suffix."""
        if suffix == MAIN_FOLDER:
            return self._named_folder
        return self.folder(suffix) / self.within

    def _entries(self, suffix: str) -> list[Entry]:
        if suffix not in self._listed:
            if self._single_file and suffix == MAIN_FOLDER:
                entries = [self._single_file]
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

    def log_problem(self) -> str | None:
        """Why a table's readers would not see what its live files hold, or None if they would."""
        if self.format == "parquet":
            return None
        for suffix in self.column_map.folders:
            log = self._log(suffix)
            if not log.contents:
                continue
            if change := log.outside_change(log.contents.files):
                return f"the table {log.folder.url} is not as mapflat left it: {change}"
        return None

    def _open(self, suffix: str, entry: Entry) -> FlatFile:
        return FlatFile(self._listed_folder(suffix) / entry.path, entry, self._footers)

    def first_file(self, suffix: str = MAIN_FOLDER) -> FlatFile:
        """A file that gives the folder's schema and column map."""
        self._require_one_dataset()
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

    def table_files(self, table: str) -> Iterator[TableFiles]:
        """A table's files in row order. Refuses a set of files that is incomplete."""
        for file_set in self.file_sets():
            if isinstance(file_set, RefusedError):
                raise file_set
            yield from file_set.table_files[table]

    def paths(self, suffix: str) -> list[str]:
        """The paths of a folder's files, below the place that was named."""
        return [entry.path for entry in self._entries(suffix)]

    def file_sets(self) -> Iterator[FlatFileSet | RefusedError]:
        """Each set of files in row order, or else the reason why that set is incomplete.

        The older sets of a table read as if they had all its columns.
        """
        if self.format == "parquet" or self._single_file:
            yield from self.stored_sets()
            return
        suffixes = self.column_map.folders
        newest = FlatFileSet({suffix: [self.first_file(suffix)] for suffix in suffixes})
        for file_set in self.stored_sets():
            if isinstance(file_set, RefusedError):
                yield file_set
            else:
                yield file_set.as_read_beside(newest)

    def stored_sets(self) -> Iterator[FlatFileSet | RefusedError]:
        """Each set of files with only the columns that it has, or why the set is incomplete."""
        by_partition: dict[str, dict[str, list[Entry]]] = {}
        for suffix in self.column_map.folders:
            for entry in self._entries(suffix):
                partition = entry.path.rpartition("/")[0]
                by_partition.setdefault(partition, {}).setdefault(suffix, []).append(entry)
        for files in self._place.concurrently(self._open_all, by_partition.values()):
            yield from self._sets_of_partition(files)

    def _open_all(self, by_suffix: dict[str, list[Entry]]) -> dict[str, list[FlatFile]]:
        return {
            suffix: [self._open(suffix, entry) for entry in entries]
            for suffix, entries in by_suffix.items()
        }

    def _sets_of_partition(
        self, by_suffix: dict[str, list[FlatFile]]
    ) -> Iterator[FlatFileSet | RefusedError]:
        # The files of a set have one name and version. In format 1, a partition is one set.
        sets: dict[tuple[str, str | None], dict[str, list[FlatFile]]] = {}
        for suffix, files in by_suffix.items():
            for file in files:
                name = None if file.column_map.is_format_1 else file.location.name
                members = sets.setdefault((file.column_map.version, name), {})
                members.setdefault(suffix, []).append(file)
        for members in sets.values():
            if self._single_file and MAIN_FOLDER not in members:
                continue  # the siblings of a file that was not asked for
            yield self._why_incomplete(members) or FlatFileSet(members)

    def _why_incomplete(self, members: dict[str, list[FlatFile]]) -> RefusedError | None:
        some_file = next(iter(members.values()))[0]
        for suffix, files in members.items():
            for file in files:
                if file.column_map.suffix != suffix:
                    return RefusedError(f"{file.location.url} is of another folder", _COPY_ALL)
        for suffix in some_file.column_map.folders:
            if suffix not in members:
                sibling = self.folder(suffix) / some_file.column_map.partition
                cause = f"{sibling.url}/{some_file.location.name} is missing or of another version"
                return RefusedError(cause, _COPY_ALL)
        return None


def _table_around(folder: Location) -> tuple[Format, Location]:
    """The format of the folder or of the one that it is a partition of, and that folder."""
    table_format = format_of(folder)
    while table_format == "parquet" and is_partition(folder.name):
        folder = folder.folder
        table_format = format_of(folder)
    return table_format, folder
