"""The metadata of an Iceberg table, through PyIceberg.

This reads footers, adds files to `metadata/` and commits to the catalog. It deletes no data file.
"""

from __future__ import annotations

import functools
import itertools
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

from pyiceberg import types
from pyiceberg.exceptions import CommitFailedException, ValidationException
from pyiceberg.expressions import AlwaysTrue
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.partitioning import PARTITION_FIELD_ID_START, PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import Table, Transaction
from pyiceberg.table.update import AddSchemaUpdate, AssertCurrentSchemaId, SetCurrentSchemaUpdate
from pyiceberg.transforms import IdentityTransform
from pyiceberg.typedef import Record

from mapflat.errors import MapflatError, NotReadyError, RefusedError
from mapflat.parquet.schema import Node
from mapflat.parquet.types import STRING, Scalar
from mapflat.parquet.wire import Physical
from mapflat.storage import Location, StoreError
from mapflat.storage.for_iceberg import location_of
from mapflat.table_logs.iceberg_catalogs import locator_of
from mapflat.table_logs.log import CatalogEntry, Commit, LogSchema, TableContents, TableLog
from mapflat.table_logs.statistics import Bound, FileStatistics, read_statistics
from mapflat.targets.formats import ICEBERG
from mapflat.targets.types import scalar_sql

# As many as Iceberg's own writers keep metrics for.
_COLUMNS_WITH_STATISTICS = 100
_WRITER_PROPERTY = "mapflat.writer"

# A column's name and type. It keeps its field id for as long as it keeps both.
_Identity = tuple[str, types.IcebergType]


class IcebergLog(TableLog):
    rules = ICEBERG

    def __init__(self, folder: Location, entry: CatalogEntry | None) -> None:
        super().__init__(folder)
        self._locator = locator_of(folder, entry)

    @contextmanager
    def _library_errors(self) -> Iterator[None]:
        try:
            yield
        except (CommitFailedException, ValidationException) as error:
            cause = f"the commit to {self.folder.url} failed ({self._locator.explain(error)})"
            raise NotReadyError(cause, "Nothing was overwritten. Run again.") from None
        except (MapflatError, MemoryError):
            raise
        except Exception as error:  # each kind of catalog has errors of its own
            raise StoreError(f"{self.folder.url}: {self._locator.explain(error)}") from None

    @cached_property
    def _table(self) -> Table | None:
        with self._library_errors():
            return self._locator.load()

    @cached_property
    def _live_files(self) -> dict[str, DataFile]:
        """Data and delete files, by their paths within the table."""
        table = self._table
        snapshot = table.current_snapshot() if table else None
        if not table or not snapshot:
            return {}
        with self._library_errors():
            manifests = snapshot.manifests(table.io)
            entries_by_manifest = self.folder.concurrently(
                lambda manifest: manifest.fetch_manifest_entry(table.io), manifests
            )
            files = [entry.data_file for entries in entries_by_manifest for entry in entries]
        prefix = f"{table.location()}/"
        return {file.file_path.removeprefix(prefix): file for file in files}

    @cached_property
    def contents(self) -> TableContents | None:
        table = self._table
        if table is None:
            return None
        schema = table.schema()
        sources = (field.source_id for field in table.spec().fields)
        was_copied = table.location() != location_of(self.folder)
        return TableContents(
            files={path: file.file_size_in_bytes for path, file in self._live_files.items()},
            columns=_columns_of(schema),
            partition_columns=tuple(schema.find_field(source).name for source in sources),
            is_made_by_mapflat=table.properties.get(_WRITER_PROPERTY) == "mapflat",
            log_file=f"metadata/{table.metadata_location.rpartition('/')[2]}",
            other_change=self._other_change(table),
            copied_from=table.location() if was_copied else None,
        )

    def _other_change(self, table: Table) -> str | None:
        if any(file.content != DataFileContent.DATA for file in self._live_files.values()):
            return "rows were deleted"
        if any(field.transform != IdentityTransform() for field in table.spec().fields):
            return "it was partitioned anew"
        return self._locator.rival_commit()

    def columns_of(self, schema: LogSchema) -> dict[str, str]:
        return _columns_of(self._library_schema(schema))

    def require_partition(self, partition: str) -> None:
        if {"#", "?"} & set(partition):
            raise RefusedError(
                f"Iceberg's readers would cut the path of the Hive folder {partition!r} at # or ?",
                "Set fold_partitions = true for it.",
            )

    def field_ids(self, fields: Sequence[Node], published: Mapping[str, int]) -> list[int]:
        if self._table:
            return self._ids(fields, beside=())
        # The metadata may be lost, and the files not. Their footers then have the ids.
        present = {path: size for path, size in published.items() if (self.folder / path).stat()}
        return self._ids(fields, beside=self.schema_of(present).fields if present else ())

    def _ids(self, fields: Sequence[Node], beside: Sequence[Node]) -> list[int]:
        """An id for each field: the one that it has in the table or in `beside`, or a new one.

        No id is given to another column, so old snapshots stay right.
        """
        known = self._ids_so_far()
        for field in beside:
            known[_identity(field)] = field.field_id or 0
        last_id = self._table.metadata.last_column_id if self._table else 0
        free_ids = itertools.count(max([last_id, *known.values()]) + 1)
        return [known.get(_identity(field)) or next(free_ids) for field in fields]

    def _ids_so_far(self) -> dict[_Identity, int]:
        """The ids of the columns in every schema that the table has had."""
        if not self._table:
            return {}
        return {
            (field.name, field.field_type): field.field_id
            for schema in self._table.metadata.schemas
            for field in schema.fields
        }

    def can_take(self, sizes: Mapping[str, int]) -> bool:
        # A table that was made anew may have given the ids of older files to other columns.
        owners = {field_id: identity for identity, field_id in self._ids_so_far().items()}
        for field in self.schema_of(sizes).fields:
            owner = owners.get(field.field_id or 0)
            if owner and owner != _identity(field):
                return False
        return True

    def _library_schema(self, schema: LogSchema) -> Schema:
        fields = [
            types.NestedField(field.field_id, field.name, _type_of(field.scalar))
            for field in schema.fields
        ]
        partition_fields = [Node(name, scalar=STRING) for name in schema.partition_columns]
        partition_ids = self._ids(partition_fields, beside=schema.fields)
        for node, field_id in zip(partition_fields, partition_ids, strict=True):
            fields.append(types.NestedField(field_id, node.name, types.StringType()))
        return Schema(*fields)

    def commit(self, commit: Commit) -> None:
        with self._library_errors():
            transaction = self._table.transaction() if self._table else self._creation(commit)
            if self.is_partitioned_anew(commit):
                # The old files go while their partition columns are still there. Readers never
                # see that snapshot as the current one, since the transaction has the next too.
                self._add_snapshot(transaction, replace(commit, added={}))
                commit = replace(commit, removed=())
                _set_spec(transaction, [])
            if commit.schema:
                _set_schema(transaction, self._library_schema(commit.schema))
                _set_spec(transaction, list(commit.schema.partition_columns))
            self._add_snapshot(transaction, commit)
            self._locator.write_version_hint(transaction.commit_transaction())

    def _creation(self, commit: Commit) -> Transaction:
        assert commit.schema
        schema = self._library_schema(commit.schema)
        # Creation numbers the columns afresh. If the files have other ids, both are set after it.
        is_fresh = all(field.field_id == number for number, field in enumerate(schema.fields, 1))
        spec = _spec_of(schema, list(commit.schema.partition_columns) if is_fresh else [])
        return self._locator.create(schema, spec, {_WRITER_PROPERTY: "mapflat"})

    def _add_snapshot(self, transaction: Transaction, commit: Commit) -> None:
        statistics = read_statistics(self.folder, commit.added, _COLUMNS_WITH_STATISTICS)
        metadata = transaction.table_metadata
        sources = [field.source_id for field in metadata.spec().fields]
        keys = [metadata.schema().find_field(source).name for source in sources]
        update = transaction.update_snapshot(
            snapshot_properties={"mapflat.version": commit.version}
        )
        producer = update.overwrite() if commit.removed else update.fast_append()
        with producer as snapshot:
            if commit.removed:  # so that no manifest is passed over in the search for them
                snapshot.delete_by_predicate(AlwaysTrue())
            for path in commit.removed:
                snapshot.delete_data_file(self._live_files[path])
            for path, size in commit.added.items():
                assert commit.schema
                values = commit.schema.partition_of(path)
                partition = Record(*(values[key] for key in keys))
                file = _data_file(f"{metadata.location}/{path}", size, partition, statistics[path])
                file.spec_id = metadata.default_spec_id
                snapshot.append_data_file(file)

    def complete(self) -> None:
        if self._table:
            self._locator.write_version_hint(self._table)


def _columns_of(schema: Schema) -> dict[str, str]:
    return {field.name: f"{field.field_type} (id {field.field_id})" for field in schema.fields}


def _identity(field: Node) -> _Identity:
    return field.name, _type_of(field.scalar)


@functools.cache
def _type_of(scalar: Scalar) -> types.IcebergType:
    if scalar.kind == "binary" and scalar.length:
        return types.FixedType(scalar.length)
    return types.IcebergType.model_validate(scalar_sql(ICEBERG, scalar))


def _spec_of(schema: Schema, names: list[str]) -> PartitionSpec:
    fields = (
        PartitionField(schema.find_field(name).field_id, number, IdentityTransform(), name)
        for number, name in enumerate(names, PARTITION_FIELD_ID_START)
    )
    return PartitionSpec(*fields)


def _set_schema(transaction: Transaction, schema: Schema) -> None:
    """Make this the current schema, with its own field ids.

    PyIceberg's `update_schema` would choose the ids, which the files have already.
    """
    metadata = transaction.table_metadata
    if _columns_of(metadata.schema()) == _columns_of(schema):
        return
    schema_id = max(old.schema_id for old in metadata.schemas) + 1
    new_schema = Schema(*schema.fields, schema_id=schema_id)
    added = AddSchemaUpdate.model_validate({"schema": new_schema})
    chosen = SetCurrentSchemaUpdate.model_validate({"schema-id": -1})  # the one just added
    unchanged = {"current-schema-id": metadata.current_schema_id}
    transaction._apply((added, chosen), (AssertCurrentSchemaId.model_validate(unchanged),))


def _set_spec(transaction: Transaction, names: list[str]) -> None:
    """Partition the table by these columns."""
    old_names = [field.name for field in transaction.table_metadata.spec().fields]
    if set(old_names) == set(names):
        return
    with transaction.update_spec() as update:
        for name in old_names:
            if name not in names:
                update.remove_field(name)
        for name in names:
            if name not in old_names:
                update.add_identity(name)


def _data_file(location: str, size: int, partition: Record, statistics: FileStatistics) -> DataFile:
    lower = {}
    upper = {}
    nans = {}
    for column in statistics.columns:
        if column.bounds:
            field = column.field
            lower[field.field_id] = _as_bytes(column.bounds[0], field.scalar)
            upper[field.field_id] = _as_bytes(column.bounds[1], field.scalar)
            if field.scalar.kind == "float":  # a chunk with a NaN has no bounds
                nans[field.field_id] = 0
    return DataFile.from_args(
        content=DataFileContent.DATA,
        file_path=location,
        file_format=FileFormat.PARQUET,
        partition=partition,
        record_count=statistics.rows,
        file_size_in_bytes=size,
        value_counts={column.field.field_id: statistics.rows for column in statistics.columns},
        null_value_counts={column.field.field_id: column.nulls for column in statistics.columns},
        nan_value_counts=nans,
        lower_bounds=lower,
        upper_bounds=upper,
    )


_PACKING = {
    Physical.BOOLEAN: "<?",
    Physical.INT32: "<i",
    Physical.INT64: "<q",
    Physical.FLOAT: "<f",
    Physical.DOUBLE: "<d",
}


def _as_bytes(bound: Bound, scalar: Scalar) -> bytes:
    """A bound in Iceberg's single-value serialization."""
    if isinstance(bound, bytes):
        return bound
    if scalar.kind == "decimal":
        digits = int(bound)
        length = max(digits, ~digits).bit_length() // 8 + 1
        return digits.to_bytes(length, "big", signed=True)
    return struct.pack(_PACKING[scalar.physical], bound)
