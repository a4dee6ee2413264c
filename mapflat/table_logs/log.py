"""The interface to the log of a published Delta Lake or Iceberg table."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from mapflat.errors import RefusedError
from mapflat.parquet.footer import FooterReader
from mapflat.parquet.schema import Node
from mapflat.sources.folder.files import partition_values
from mapflat.storage import Location
from mapflat.table_logs.file_names import batch_of
from mapflat.targets.catalog import Target
from mapflat.targets.names import fit_name


@dataclass(frozen=True, kw_only=True)
class CatalogEntry:
    """Where an Iceberg table is registered."""

    catalog: str
    properties: Mapping[str, str] = field(repr=False)
    namespace: str
    table: str


@dataclass(frozen=True)
class LogSchema:
    """The columns in a table's newest files, and the string columns that its Hive folders give."""

    fields: tuple[Node, ...]
    partition_columns: dict[str, str]  # the Hive key of each, by name

    @classmethod
    def of(cls, fields: Sequence[Node], partitions: Iterable[str], rules: Target) -> LogSchema:
        keys: dict[str, str | None] = {}
        for partition in dict.fromkeys(partitions):
            keys |= partition_values(partition)
        names = {node.name for node in fields}
        taken = {name.casefold() for name in names}
        partition_columns = {}
        for key in keys:
            if key in names:  # a column has a key's name only if it repeats the folder's value
                continue
            name = fit_name(rules, key)
            while name.casefold() in taken:
                name += "_"
            taken.add(name.casefold())
            partition_columns[name] = key
        return cls(tuple(fields), partition_columns)

    def partition_of(self, path: str) -> dict[str, str | None]:
        """A file's value in each partition column."""
        values = partition_values(path.rpartition("/")[0])
        return {name: values.get(key) for name, key in self.partition_columns.items()}


@dataclass(frozen=True, kw_only=True)
class TableContents:
    """What a table's current version has."""

    files: dict[str, int]  # the size of each live file, by its path within the table's folder
    columns: dict[str, str]  # the type of each, in the format's own words
    partition_columns: tuple[str, ...]
    is_made_by_mapflat: bool
    log_file: str  # the newest, within the table's folder
    # What else makes readers see something other than these files' rows, such as deleted rows.
    other_change: str | None = None
    # Of a copy whose metadata still leads readers to the original: where that was.
    copied_from: str | None = None


@dataclass(frozen=True, kw_only=True)
class Commit:
    """The change that takes a table to one of mapflat's versions."""

    version: str  # mapflat's id, which the log keeps beside its own
    schema: LogSchema | None  # None where no file is left, and the columns stay as they are
    added: dict[str, int]  # sizes by path. The files are in place.
    removed: tuple[str, ...]


class TableLog(ABC):
    """One table as it was when first read. A commit fails if another writer has come in between."""

    rules: Target

    def __init__(self, folder: Location) -> None:
        self.folder = folder

    def schema_of(self, sizes: Mapping[str, int]) -> LogSchema:
        """The schema of a table with these files, which the newest one's footer gives."""
        newest = max(sizes, key=lambda path: batch_of(path) or 0)
        footer = FooterReader().read(self.folder / newest, sizes[newest])
        partitions = (path.rpartition("/")[0] for path in sorted(sizes))
        return LogSchema.of(footer.schema.root.children, partitions, self.rules)

    def outside_change(
        self, expected: Mapping[str, int], or_columns_of: Mapping[str, int] | None = None
    ) -> str | None:
        """What another writer has done to a table that should have the `expected` files, if any.

        Files are given as sizes by path. The table must have the columns of the expected files,
        or those of the files in `or_columns_of`.
        """
        contents = self.contents
        assert contents
        if not contents.is_made_by_mapflat:
            return "mapflat did not create it"
        if added := contents.files.keys() - expected.keys():
            return f"{min(added)} was added"
        if removed := expected.keys() - contents.files.keys():
            return f"{min(removed)} was removed"
        if contents.other_change:
            return contents.other_change
        if contents.copied_from:
            return f"it was copied or moved, and still leads its readers to {contents.copied_from}"
        if not expected:
            return None
        return self._change_of_columns([expected, or_columns_of] if or_columns_of else [expected])

    def is_partitioned_anew(self, commit: Commit) -> bool:
        """Whether a commit changes the partition columns, for which it must replace every file."""
        if not self.contents or not commit.schema:
            return False
        if set(commit.schema.partition_columns) == set(self.contents.partition_columns):
            return False
        if len(commit.removed) < len(self.contents.files):
            raise RefusedError(
                f"{self.folder.url} cannot be partitioned anew while a file of it is lost",
                "Restore the file from a backup, or migrate to another DEST.",
            )
        return True

    def _change_of_columns(self, versions: Sequence[Mapping[str, int]]) -> str | None:
        assert self.contents
        try:
            accepted = [self.columns_of(self.schema_of(sizes)) for sizes in versions]
        except (FileNotFoundError, RefusedError):  # a damaged file is reported as that
            return None
        if self.contents.columns in accepted:
            return None
        name, _ = min(self.contents.columns.items() ^ accepted[0].items())
        return f"the column {name} was added, removed or changed"

    @property
    @abstractmethod
    def contents(self) -> TableContents | None:
        """What the table has now, or None where there is no table."""

    @abstractmethod
    def columns_of(self, schema: LogSchema) -> dict[str, str]:
        """A schema as `TableContents.columns` would give it."""

    @abstractmethod
    def commit(self, commit: Commit) -> None:
        """Make the change, creating the table if there is none."""

    @abstractmethod
    def require_partition(self, partition: str) -> None:
        """Refuse a Hive folder that the format's readers would get wrong."""

    def field_ids(
        self, fields: Sequence[Node], published: Mapping[str, int]
    ) -> Sequence[int | None]:
        """The ids that these columns must have in new files, if the format goes by ids.

        `published` has the sizes of the files that they are to lie beside.
        """
        return [None] * len(fields)

    def can_take(self, sizes: Mapping[str, int]) -> bool:
        """Whether the columns of these files would be read as themselves."""
        return True

    def complete(self) -> None:  # noqa: B027 - most commits are a single step
        """Do what follows a commit, in case a kill came in between."""
