"""Finding and advancing an Iceberg table's current metadata file, in its folder or a catalog."""

from __future__ import annotations

import re
import weakref
from abc import ABC, abstractmethod
from functools import cached_property

from pyiceberg.catalog import Catalog, MetastoreCatalog, load_catalog
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import (
    CommitTableResponse,
    CreateTableTransaction,
    StagedTable,
    Table,
    Transaction,
)
from pyiceberg.table.metadata import new_table_metadata
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER
from pyiceberg.table.update import TableRequirement, TableUpdate, update_table_metadata

from mapflat.errors import NotReadyError, RefusedError
from mapflat.storage import Location
from mapflat.storage.for_iceberg import FolderIO, location_of
from mapflat.storage.secrets import without_secrets
from mapflat.table_logs.log import CatalogEntry

_HINT = "metadata/version-hint.text"
_ENDING = ".metadata.json"
_NUMBERED = re.compile(r"v(\d+)\.metadata\.json")


class MetadataLocator(ABC):
    """Knows which of one table's metadata files is current."""

    def __init__(self, folder: Location) -> None:
        self._folder = folder

    @abstractmethod
    def load(self) -> Table | None:
        """The table, if there is one."""

    @abstractmethod
    def create(
        self, schema: Schema, spec: PartitionSpec, properties: dict[str, str]
    ) -> Transaction:
        """A transaction whose commit makes the table appear."""

    def rival_commit(self) -> str | None:
        """A sign that another writer keeps a history of its own for the table, if there is one."""
        return None

    def explain(self, error: Exception) -> str:
        """A library's error, without credentials."""
        return without_secrets(error, self._folder.options)

    def write_version_hint(self, table: Table) -> None:
        """Name the current metadata file for the readers that are given only the folder."""
        name = table.metadata_location.rpartition("/")[2]
        numbered = _NUMBERED.fullmatch(name)
        hint = numbered[1] if numbered else name.removesuffix(_ENDING)
        if self._hint() != hint:
            (self._folder / _HINT).write_locked(hint.encode())

    def _hint(self) -> str | None:
        try:
            return (self._folder / _HINT).read().decode(errors="replace").strip()
        except FileNotFoundError:
            return None


def locator_of(folder: Location, entry: CatalogEntry | None) -> MetadataLocator:
    return _CatalogLocator(folder, entry) if entry else _FolderLocator(folder)


class _FolderLocator(MetadataLocator):
    """Hadoop's convention: the file `vN.metadata.json` with the highest N is current."""

    @cached_property
    def _names(self) -> list[str]:
        listed = (self._folder / "metadata").listing().files
        return [entry.path for entry in listed if entry.path.endswith(_ENDING)]

    @cached_property
    def _current_name(self) -> str | None:
        matches = [_NUMBERED.fullmatch(name) for name in self._names]
        numbered = {int(match[1]): match[0] for match in matches if match}
        if numbered:
            return numbered[max(numbered)]
        # A catalog has the table, and mapflat's last commit there left a hint.
        hinted = f"{self._hint()}{_ENDING}"
        return hinted if hinted in self._names else None

    def load(self) -> Table | None:
        if not self._current_name:
            return None
        here = location_of(self._folder)
        file = f"{here}/metadata/{self._current_name}"
        metadata = FromInputFile.table_metadata(FolderIO(self._folder, here).new_input(file))
        io = FolderIO(self._folder, metadata.location)
        return Table(
            ("mapflat", self._folder.name), metadata, file, io, _FolderCommitter(self._folder)
        )

    def create(
        self, schema: Schema, spec: PartitionSpec, properties: dict[str, str]
    ) -> Transaction:
        here = location_of(self._folder)
        staged = StagedTable(
            identifier=("mapflat", self._folder.name),
            metadata=new_table_metadata(schema, spec, UNSORTED_SORT_ORDER, here, properties),
            metadata_location=f"{here}/metadata/v0{_ENDING}",
            io=FolderIO(self._folder, here),
            catalog=_FolderCommitter(self._folder),
        )
        return CreateTableTransaction(staged)

    def rival_commit(self) -> str | None:
        unnumbered = [name for name in self._names if not _NUMBERED.fullmatch(name)]
        has_numbered = len(unnumbered) < len(self._names)
        if unnumbered and has_numbered:
            return f"a catalog has committed metadata/{max(unnumbered)}"
        return None


class _FolderCommitter(NoopCatalog):
    """Commits by creating the next numbered metadata file, which only one writer can."""

    def __init__(self, folder: Location) -> None:
        super().__init__("mapflat")
        self._folder = folder

    def commit_table(
        self,
        table: Table,
        requirements: tuple[TableRequirement, ...],
        updates: tuple[TableUpdate, ...],
    ) -> CommitTableResponse:
        numbered = _NUMBERED.fullmatch(table.metadata_location.rpartition("/")[2])
        if not numbered:
            raise RefusedError(f"{self._folder.url} is in a catalog", "Set dest_catalog for it.")
        if isinstance(table, StagedTable):  # the updates then say all, as for any catalog
            nothing = MetastoreCatalog._empty_table_metadata()
            metadata = update_table_metadata(nothing, updates, enforce_validation=True)
        else:
            previous = table.metadata_location
            metadata = update_table_metadata(table.metadata, updates, metadata_location=previous)
        path = f"metadata/v{int(numbered[1]) + 1}{_ENDING}"
        try:
            (self._folder / path).write_new(metadata.model_dump_json().encode())
        except FileExistsError:
            raise NotReadyError(
                f"another writer has just committed {self._folder.url}/{path}",
                "Nothing was overwritten. Run again.",
            ) from None
        location = f"{metadata.location}/{path}"
        return CommitTableResponse.model_validate(
            {"metadata": metadata, "metadata-location": location}
        )


class _CatalogLocator(MetadataLocator):
    """A catalog names the current metadata file, and makes each commit atomic."""

    def __init__(self, folder: Location, entry: CatalogEntry) -> None:
        super().__init__(folder)
        self._entry = entry
        self._identifier = (*entry.namespace.split("."), entry.table)

    @cached_property
    def _catalog(self) -> Catalog:
        catalog = load_catalog(self._entry.catalog, **self._entry.properties)
        weakref.finalize(self, catalog.close)
        return catalog

    def explain(self, error: Exception) -> str:
        return without_secrets(error, {"folder": self._folder.options, **self._entry.properties})

    def load(self) -> Table | None:
        try:
            table = self._catalog.load_table(self._identifier)
        except (NoSuchTableError, NoSuchNamespaceError):
            return None
        if table.location() != location_of(self._folder):
            raise RefusedError(
                f"the catalog {self._entry.catalog} already has a table "
                f"{'.'.join(self._identifier)}, in {table.location()}",
                "Choose another dest_namespace for the dataset.",
            )
        table.io = FolderIO(self._folder, table.location())
        return table

    def create(
        self, schema: Schema, spec: PartitionSpec, properties: dict[str, str]
    ) -> Transaction:
        here = location_of(self._folder)
        self._catalog.create_namespace_if_not_exists(self._identifier[:-1])
        transaction = self._catalog.create_table_transaction(
            self._identifier, schema, here, spec, properties=properties
        )
        transaction._table.io = FolderIO(self._folder, here)
        return transaction
