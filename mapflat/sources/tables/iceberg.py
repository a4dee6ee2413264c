"""An Iceberg table's snapshot, as PyIceberg reads it."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray
from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestEntry,
    read_manifest_list,
)
from pyiceberg.table.metadata import TableMetadata, TableMetadataUtil
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.transforms import IdentityTransform

from mapflat.errors import RefusedError, UsageError
from mapflat.parquet.schema import Place
from mapflat.parquet.types import Scalar
from mapflat.sources.tables.faults import unreadable
from mapflat.sources.tables.iceberg_metadata import (
    Json,
    current_metadata,
    is_metadata_file,
    read_metadata,
)
from mapflat.sources.tables.iceberg_schema import table_schema
from mapflat.sources.tables.paths import TablePaths
from mapflat.sources.tables.records import (
    LOG_FOLDERS,
    DeleteFile,
    LogContents,
    TableFile,
    TableRecord,
    TableSnapshot,
    packed,
)
from mapflat.sources.tables.schema import TableField, TableSchema, constant_of, unsupported
from mapflat.storage import Entry, Location
from mapflat.storage.for_iceberg import FolderIO

Positions = NDArray[np.int64]


def read_iceberg(
    table_paths: TablePaths, log: list[Entry], wanted: int | str | None
) -> LogContents:
    """The table in a folder. `log` lists the files of its metadata folder."""
    folder = table_paths.folder / LOG_FOLDERS["iceberg"]
    if isinstance(wanted, str) and is_metadata_file(wanted):
        if all(entry.path != wanted for entry in log):
            raise UsageError(f"{folder.url} has no file {wanted}", "Correct the setting snapshot.")
        contents = read_snapshot(table_paths, _parsed(read_metadata(folder / wanted)), None)
        return contents.with_record(why_it_stays="the setting snapshot names its metadata file")
    return read_snapshot(table_paths, _parsed(current_metadata(folder, log)), wanted)


def _parsed(metadata: Json) -> TableMetadata:
    if '"type": "variant"' in json.dumps(metadata.get("schemas")):
        raise unsupported("an Iceberg column of type variant")
    return TableMetadataUtil.parse_obj(metadata)


def read_snapshot(
    table_paths: TablePaths, metadata: TableMetadata, wanted: int | str | None
) -> LogContents:
    """The current snapshot, or the one with the id, branch or tag that is `wanted`."""
    table_paths = replace(table_paths, written_at=metadata.location)
    snapshot = _chosen_snapshot(metadata, wanted)
    columns = metadata.schema()
    # As in Iceberg's engines, a branch has the table's schema, and a snapshot the one of its time.
    reference = metadata.refs.get(str(wanted))
    is_branch = reference is not None and reference.snapshot_ref_type == "branch"
    if snapshot and wanted is not None and not is_branch and snapshot.schema_id is not None:
        columns = metadata.schema_by_id(snapshot.schema_id) or columns
    schema = table_schema(columns, metadata.name_mapping())

    files = list(_IcebergFiles(table_paths, metadata, schema).live(snapshot)) if snapshot else []
    # PyIceberg makes up an identity for metadata that has none, a new one each time.
    has_identity = "table_uuid" in metadata.model_fields_set
    identity = str(metadata.table_uuid) if has_identity else metadata.location
    named = TableSnapshot("iceberg", identity, str(snapshot.snapshot_id) if snapshot else "")
    record = TableRecord(
        named, schema, metadata.last_updated_ms, _other_snapshots(metadata, snapshot)
    )
    return LogContents(record, files)


def _chosen_snapshot(metadata: TableMetadata, wanted: int | str | None) -> Snapshot | None:
    if wanted is None:
        snapshot = metadata.current_snapshot()
        if snapshot is None and metadata.current_snapshot_id is not None:
            raise unreadable("iceberg", "it lacks its current snapshot")
        return snapshot
    snapshot = metadata.snapshot_by_name(str(wanted))
    if snapshot is None and str(wanted).lstrip("-").isdecimal():
        snapshot = metadata.snapshot_by_id(int(wanted))
    if snapshot is None:
        raise UsageError(
            f"the Iceberg table has no snapshot, branch or tag {wanted}",
            "Correct the setting snapshot.",
        )
    return snapshot


def _other_snapshots(metadata: TableMetadata, snapshot: Snapshot | None) -> str:
    """The table's `why_it_stays`: a branch or tag whose rows are not those that are migrated."""
    migrated = snapshot.snapshot_id if snapshot else None
    for name, reference in metadata.refs.items():
        if reference.snapshot_id != migrated:
            return f"its {reference.snapshot_ref_type.value} {name} is another snapshot"
    return ""


class _TableIO(FolderIO):
    """PyIceberg's only way to a file, so that it goes nowhere that `table_paths` does not allow."""

    def __init__(self, table_paths: TablePaths) -> None:
        super().__init__(table_paths.folder, table_paths.folder.url)
        self._table_paths = table_paths

    def place_of(self, location: str) -> Location:
        return self._table_paths.folder / self._table_paths.path_of(location)


class _Delete(Struct, frozen=True):
    """The rows of one data file that one delete file removes."""

    sequence_number: int
    file: DeleteFile
    rows: Positions


class _IcebergFiles:
    """Gives a snapshot's live files, each with its partition values and deleted rows."""

    def __init__(
        self, table_paths: TablePaths, metadata: TableMetadata, schema: TableSchema
    ) -> None:
        self._table_paths = table_paths
        self._io = _TableIO(table_paths)
        self._specs = metadata.specs()
        self._leaves = dict(_leaves_by_id(schema.columns, ()))

    def live(self, snapshot: Snapshot) -> Iterator[TableFile]:
        # Not `snapshot.manifests`, whose cache takes a manifest of one copy for that of another.
        manifests = list(read_manifest_list(self._io.new_input(snapshot.manifest_list)))
        fetched = self._table_paths.folder.concurrently(
            lambda manifest: manifest.fetch_manifest_entry(self._io), manifests
        )
        data_entries = []
        delete_entries = []
        for entry in chain.from_iterable(fetched):
            _require_readable(entry.data_file)
            if entry.data_file.content == DataFileContent.DATA:
                data_entries.append(entry)
            else:
                delete_entries.append(entry)

        deletes_by_path = self._deletes(delete_entries)
        for entry in data_entries:
            path = self._table_paths.path_of(entry.data_file.file_path)
            added = entry.sequence_number or 0
            deletes = deletes_by_path.get(path, [])
            # A delete never applies to a file that was added after it.
            deletes = [delete for delete in deletes if delete.sequence_number >= added]
            yield self._table_file(entry.data_file, path, added, deletes)

    def _table_file(
        self, file: DataFile, path: str, added: int, deletes: list[_Delete]
    ) -> TableFile:
        fields = self._specs[file.spec_id].fields
        values = [file.partition[number] for number in range(len(fields))]
        constants = []
        folders = []
        for field, value in zip(fields, values, strict=True):
            folders.append(f"{field.name}={value}")
            if isinstance(field.transform, IdentityTransform) and field.source_id in self._leaves:
                place, scalar = self._leaves[field.source_id]
                constants.append((place, constant_of(value, scalar)))
        deleted = b""
        if deletes:
            deleted = packed(np.unique(np.concatenate([delete.rows for delete in deletes])))
        return TableFile(
            path=path,
            partition="/".join(folders),
            added=added,
            partition_values=tuple(constants),
            deleted=deleted,
            delete_files=tuple(dict.fromkeys(delete.file for delete in deletes)),
            logged_path=file.file_path,
        )

    def _deletes(self, entries: list[ManifestEntry]) -> dict[str, list[_Delete]]:
        """The deletes in these files, by the path of their data file."""
        # A Puffin file has an entry for each of its deletion vectors.
        distinct = {entry.data_file.file_path: entry for entry in entries}.values()
        contents = self._table_paths.folder.concurrently(self._read_deletes, distinct)
        deletes = defaultdict(list)
        for entry, (file, rows_by_name) in zip(distinct, contents, strict=True):
            for name, rows in rows_by_name:
                with suppress(RefusedError):  # no live file is there, or it refuses the table
                    path = self._table_paths.path_of(name)
                    deletes[path].append(_Delete(entry.sequence_number or 0, file, rows))
        return deletes

    def _read_deletes(self, entry: ManifestEntry) -> tuple[DeleteFile, list[tuple[str, Positions]]]:
        path = self._table_paths.path_of(entry.data_file.file_path)
        content = (self._table_paths.folder / path).read()
        if entry.data_file.file_format == FileFormat.PUFFIN:
            return DeleteFile("puffin", path), list(_deletion_vectors(content))
        return DeleteFile("parquet", path), list(_position_deletes(content))


def _require_readable(file: DataFile) -> None:
    if file.content == DataFileContent.EQUALITY_DELETES:
        raise unsupported("equality deletes")
    is_deletion_vector = file.content != DataFileContent.DATA and file.file_format == "PUFFIN"
    if file.file_format != FileFormat.PARQUET and not is_deletion_vector:
        raise unsupported(f"{file.file_format.value} files")
    if file.key_metadata:
        raise unsupported("encrypted files")


def _leaves_by_id(
    fields: tuple[TableField, ...], above: Place
) -> Iterator[tuple[int | None, tuple[Place, Scalar]]]:
    for field in fields:
        place = (*above, field.name)
        if field.children:
            yield from _leaves_by_id(field.children, place)
        else:
            yield field.id, (place, field.node.scalar)


def _deletion_vectors(content: bytes) -> Iterator[tuple[str, Positions]]:
    from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
    from pyiceberg.table.puffin import PuffinFile

    for vector in deletion_vectors_from_puffin_file(PuffinFile(content)):
        yield vector.referenced_data_file, np.array(vector.to_vector().to_pylist(), np.int64)


def _position_deletes(content: bytes) -> Iterator[tuple[str, Positions]]:
    """Each data file that a position delete file names, with its deleted rows."""
    import pyarrow.parquet as pq

    file = pq.ParquetFile(pa.BufferReader(content))
    rows = file.read(["file_path", "pos"], use_threads=False)
    names = rows["file_path"].cast(pa.large_string()).combine_chunks().dictionary_encode()
    codes = names.indices.to_numpy()
    positions = rows["pos"].combine_chunks().to_numpy()[np.argsort(codes, kind="stable")]
    ends = np.cumsum(np.bincount(codes))
    yield from zip(names.dictionary.to_pylist(), np.split(positions, ends[:-1]), strict=False)
