"""A Delta table's snapshot, as deltalake reads it."""

from __future__ import annotations

import json
import posixpath
import re
import uuid
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from deltalake import DeltaTable
from msgspec import Struct

from mapflat.errors import RefusedError, UsageError
from mapflat.parquet import types
from mapflat.parquet.schema import Node
from mapflat.sources.tables import delta_log
from mapflat.sources.tables.paths import TablePaths, is_absolute
from mapflat.sources.tables.records import (
    DeleteFile,
    LogContents,
    TableFile,
    TableRecord,
    TableSnapshot,
    packed,
)
from mapflat.sources.tables.schema import (
    BINARY,
    DATE,
    TableField,
    TableSchema,
    constant_of,
    timestamp,
    unsupported,
)
from mapflat.storage import Entry

_READER_FEATURES = (
    "columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "v2Checkpoint",
    "vacuumProtocolCheck", "variantShredding", "variantType",
)  # fmt: skip
_SCALARS = {
    "boolean": types.BOOL,
    "byte": types.integer(8),
    "short": types.integer(16),
    "integer": types.INT32,
    "long": types.INT64,
    "float": types.FLOAT32,
    "double": types.FLOAT64,
    "string": types.STRING,
    "binary": BINARY,
    "date": DATE,
    "timestamp": timestamp("us", utc=True),
    "timestamp_ntz": timestamp("us", utc=False),
    "void": types.NULL,
}
_DECIMAL = re.compile(r"decimal\((?P<precision>\d+), ?(?P<scale>\d+)\)")
# Parquet's logical type VARIANT, in version 1, as a footer encodes it.
_VARIANT = b"\x0c\x20\x13\x01\x00\x00"
_ENCODED_UUID_LENGTH = 20


def read_delta(table_paths: TablePaths, log: list[Entry], wanted: int | str | None) -> LogContents:
    """The newest version that `log` lists, or the one that is `wanted`."""
    newest = delta_log.newest_version(log)
    if wanted is None:
        version = newest
    elif str(wanted).isdecimal() and int(wanted) <= newest:
        version = int(wanted)
    else:
        raise UsageError(
            f"the Delta table has no version {wanted}", f"Set snapshot to at most {newest}."
        )
    with delta_log.on_disk(table_paths, log, version) as on_disk:
        table = DeltaTable(on_disk.uri, version=version)
        schema = _schema_of(table)
        files = list(_DeltaFiles(table, schema, table_paths, on_disk).live())
        snapshot = TableSnapshot("delta", str(table.metadata().id), str(version))
    why_it_stays = "" if version == newest else f"it has versions after {version}"
    return LogContents(TableRecord(snapshot, schema, newest, why_it_stays), files)


def _schema_of(table: DeltaTable) -> TableSchema:
    protocol = table.protocol()
    features = protocol.reader_features or []
    if protocol.min_reader_version > 3:
        raise unsupported(f"the Delta reader version {protocol.min_reader_version}")
    for feature in features:
        if feature.removesuffix("-preview") not in _READER_FEATURES:
            raise unsupported(f"the Delta feature {feature}")
    mode = "none"
    if protocol.min_reader_version == 2 or "columnMapping" in features:
        mode = table.metadata().configuration.get("delta.columnMapping.mode", mode).lower()
    # A partition column has the value in the log, whatever a file has under its name.
    partition_names = {name.lower() for name in table.metadata().partition_columns}
    columns = []
    for field in _fields(json.loads(table.schema().to_json()), mode):
        if field.name.lower() in partition_names:
            field = TableField(field.node)
        columns.append(field)
    uses_ids = mode == "id"
    return TableSchema(
        tuple(columns), uses_ids=uses_ids, uses_names=not uses_ids, ignores_case=True
    )


def _fields(struct: dict[str, Any], mode: str) -> tuple[TableField, ...]:
    """The fields of a struct in Delta's JSON. `mode` is the table's column mapping."""
    fields = []
    for field in struct["fields"]:
        typed = _field(field["name"], field["type"], field["nullable"], mode)
        metadata = field.get("metadata") or {}
        stored_name = field["name"]
        field_id = None
        if mode != "none":
            stored_name = metadata["delta.columnMapping.physicalName"]
            field_id = metadata["delta.columnMapping.id"]
        fields.append(TableField(typed.node, typed.children, field_id, (stored_name,)))
    return tuple(fields)


def _field(name: str, kind: str | dict[str, Any], nullable: bool, mode: str) -> TableField:
    required = not nullable
    if kind == "variant":
        halves = tuple(Node(half, scalar=BINARY, required=True) for half in ("metadata", "value"))
        return TableField(Node(name, "struct", halves, required=required, annotation=_VARIANT))
    if isinstance(kind, str):
        return TableField(Node(name, scalar=_scalar(kind), required=required))
    if kind["type"] == "array":
        element = _field("element", kind["elementType"], kind["containsNull"], mode)
        return TableField(Node(name, "list", required=required), (element,))
    if kind["type"] == "map":
        key = _field("key", kind["keyType"], nullable=False, mode=mode)
        value = _field("value", kind["valueType"], kind["valueContainsNull"], mode)
        return TableField(Node(name, "map", required=required), (key, value))
    if not kind["fields"]:
        raise unsupported(f"a struct without fields, {name!r}")
    return TableField(Node(name, "struct", required=required), _fields(kind, mode))


def _scalar(kind: str) -> types.Scalar:
    if decimal := _DECIMAL.fullmatch(kind):
        return types.decimal(int(decimal["precision"]), int(decimal["scale"]))
    if kind not in _SCALARS:
        raise unsupported(f"a column of type {kind}")
    return _SCALARS[kind]


class _DeltaFiles(Struct, frozen=True):
    """Gives a snapshot's live files, each with its partition values and deleted rows."""

    table: DeltaTable
    schema: TableSchema
    table_paths: TablePaths
    on_disk: delta_log.LogOnDisk

    def live(self) -> Iterator[TableFile]:
        actions = pa.table(self.table.get_add_actions())
        if not len(actions):
            return
        paths = [self._path_of(uri) for uri in actions["path"].to_pylist()]
        vectors = {}
        if "deletion_vector" in actions.column_names:
            descriptors = zip(paths, actions["deletion_vector"].to_pylist(), strict=True)
            vectors = {path: vector for path, vector in descriptors if vector}
        delete_files = {path: self._delete_file(vector) for path, vector in vectors.items()}
        deleted = self._deleted_rows(vectors, delete_files)
        partition_columns = self._partition_columns(actions)
        times = actions["modification_time"].cast(pa.int64()).to_pylist()
        for number, path in enumerate(paths):
            values = [(node, column[number]) for node, column in partition_columns]
            yield TableFile(
                path=path,
                partition="/".join(f"{node.name}={value}" for node, value in values),
                added=times[number],
                partition_values=tuple(
                    ((node.name,), constant_of(value, node.scalar)) for node, value in values
                ),
                deleted=deleted.get(path, b""),
                delete_files=(delete_files[path],) if path in delete_files else (),
            )

    def _path_of(self, uri: str) -> str:
        name = unquote(uri)
        if not is_absolute(uri):
            name = f"{self.table_paths.folder.url}/{name}"
        return self.table_paths.path_of(name)

    def _partition_columns(self, actions: pa.Table) -> list[tuple[Node, list[Any]]]:
        """Each partition column with its value for each file. Dates and times are counts."""
        by_name = {column.name.lower(): column for column in self.schema.columns}
        columns = []
        for name in self.table.metadata().partition_columns:
            field = by_name[name.lower()]
            values = actions["partition"].combine_chunks().field(field.name)
            if pa.types.is_date32(values.type):
                values = values.view(pa.int32())
            elif pa.types.is_timestamp(values.type):
                values = values.cast(pa.timestamp("us", values.type.tz)).view(pa.int64())
            columns.append((field.node, values.to_pylist()))
        return columns

    def _delete_file(self, vector: dict[str, Any]) -> DeleteFile:
        """Where a deletion vector is: inline ("i"), named by a UUID ("u"), or at a path."""
        text = vector["pathOrInlineDv"]
        if vector["storageType"] == "i":
            return DeleteFile("inline", text)
        name = text
        if vector["storageType"] == "u":
            vector_id = uuid.UUID(bytes=delta_log.from_z85(text[-_ENCODED_UUID_LENGTH:]))
            name = posixpath.join(text[:-_ENCODED_UUID_LENGTH], f"deletion_vector_{vector_id}.bin")
        path = self._path_of(name)
        if self.on_disk.is_copy and (is_absolute(name) or path.startswith("../")):
            raise unsupported("a deletion vector that is named by its full path in an object store")
        return DeleteFile("delta", path, vector["offset"] or 0)

    def _deleted_rows(
        self, vectors: dict[str, dict[str, Any]], delete_files: dict[str, DeleteFile]
    ) -> dict[str, bytes]:
        """The packed positions of the deleted rows, by the path of their data file."""
        if not vectors:
            return {}
        features = self.table.protocol().reader_features or []
        if any(feature.startswith("typeWidening") for feature in features):
            # deltalake lists the files of such a table, but gives none of its deletion vectors.
            raise unsupported("deletion vectors together with type widening")
        self.on_disk.fetch({file.path for file in delete_files.values() if file.kind == "delta"})
        deleted = {}
        for batch in pa.RecordBatchReader.from_stream(self.table.deletion_vectors()):
            for uri, mask in zip(batch["filepath"], batch["selection_vector"], strict=True):
                path = self.on_disk.path_of(uri.as_py())
                positions = np.flatnonzero(~mask.values.to_numpy(zero_copy_only=False))
                if path in vectors and len(positions) == vectors[path]["cardinality"]:
                    deleted[path] = packed(positions)
        if lacking := vectors.keys() - deleted.keys():
            raise RefusedError(
                "its deletion vector does not have the rows that the log counts",
                "Restore the table from a backup.",
                min(lacking),
            )
        return deleted
