"""An Iceberg table whose current metadata a catalog names."""

from __future__ import annotations

from msgspec import Struct
from pyiceberg.catalog import load_catalog
from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError
from pyiceberg.table.metadata import TableMetadata

from mapflat.config import Config, Settings
from mapflat.errors import NotReadyError, RefusedError, UsageError
from mapflat.sources.tables.faults import reading_log
from mapflat.sources.tables.iceberg import read_snapshot
from mapflat.sources.tables.paths import TablePaths, plain_url
from mapflat.sources.tables.records import LogContents
from mapflat.storage import Location, locate
from mapflat.storage.secrets import without_secrets


class LogInCatalog(Struct, frozen=True):
    folder: Location
    settings: Settings
    stamp: object
    metadata: TableMetadata

    @classmethod
    def load(cls, config: Config, settings: Settings) -> LogInCatalog:
        """Ask the catalog for `source_table`: the catalog's name, a dot, and the table's."""
        catalog, _, identifier = (settings.source_table or "").partition(".")
        if catalog not in config.catalogs:
            raise UsageError(
                f"source_table starts with {catalog!r}, which is not a configured catalog",
                f'Write it as "CATALOG.namespace.table", and add the section [catalogs.{catalog}].',
            )
        properties = config.catalogs[catalog]
        try:
            with load_catalog(catalog, **properties) as connection:
                table = connection.load_table(identifier)
        except (NoSuchTableError, NoSuchNamespaceError):
            raise RefusedError(
                f"the catalog {catalog} has no table {identifier}",
                "Correct or remove source_table.",
            ) from None
        except Exception as error:  # each kind of catalog has errors of its own
            cause = " ".join(without_secrets(error, properties).split())[:300]
            raise NotReadyError(
                f"the catalog {catalog} did not give the table {identifier} ({cause})",
                f"Check the section [catalogs.{catalog}], and run again.",
            ) from None
        metadata = table.metadata
        folder = locate(plain_url(metadata.location), config.storage.source, config.tuning)
        stamp = (table.metadata_location, metadata.current_snapshot_id, metadata.last_updated_ms)
        return cls(folder, settings, stamp, metadata)

    def read(self) -> LogContents:
        table_paths = TablePaths(self.folder, self.settings.table_locations)
        with reading_log("iceberg"):
            contents = read_snapshot(table_paths, self.metadata, self.settings.snapshot)
        return contents.with_record(why_it_stays="a catalog has it, so it is to be dropped there")
