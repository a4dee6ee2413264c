"""The log of a Delta Lake table, through deltalake.

This reads footers, and adds commits to `_delta_log/`. It deletes no file.
"""

from __future__ import annotations

import itertools
import json
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime, timedelta
from functools import cached_property
from typing import Any
from urllib.parse import unquote

import deltalake
from deltalake import exceptions, transaction

from mapflat.errors import NotReadyError, RefusedError
from mapflat.parquet.schema import Node
from mapflat.parquet.types import Scalar
from mapflat.sources.folder.files import partition_values
from mapflat.storage import Location, StoreError
from mapflat.storage.for_delta import delta_options
from mapflat.storage.secrets import without_secrets
from mapflat.table_logs.log import Commit, LogSchema, TableContents, TableLog
from mapflat.table_logs.statistics import Bound, FileStatistics, read_statistics
from mapflat.targets.formats import DELTA
from mapflat.targets.types import scalar_sql

# As many as Delta's own writers index.
_COLUMNS_WITH_STATISTICS = 32
_MADE_BY_MAPFLAT = "Published by mapflat"

# deltalake's filter of files: conditions, each a column, an operator and values, that all hold.
_Filter = list[Any]


class DeltaLog(TableLog):
    rules = DELTA

    def __init__(self, folder: Location) -> None:
        super().__init__(folder)
        self._options = delta_options(folder)

    @contextmanager
    def _library_errors(self) -> Iterator[None]:
        try:
            yield
        except exceptions.CommitFailedError as error:
            reason = without_secrets(error, self._options)
            cause = f"the commit to {self.folder.url} failed ({reason})"
            raise NotReadyError(cause, "Nothing was overwritten. Run again.") from None
        except (exceptions.DeltaError, OSError) as error:
            raise StoreError(
                f"{self.folder.url}: {without_secrets(error, self._options)}"
            ) from None

    @cached_property
    def _table(self) -> deltalake.DeltaTable | None:
        if not (self.folder / "_delta_log").is_folder():
            return None
        with self._library_errors():
            try:
                return deltalake.DeltaTable(self.folder.url, storage_options=self._options)
            except exceptions.TableNotFoundError:  # a kill came before its first commit
                return None

    @cached_property
    def contents(self) -> TableContents | None:
        table = self._table
        if table is None:
            return None
        with self._library_errors():
            actions = table.get_add_actions()
            paths = map(unquote, actions.column("path").to_pylist())
            sizes = actions.column("size_bytes").to_pylist()
            fields = json.loads(table.schema().to_json())["fields"]
            metadata = table.metadata()
            return TableContents(
                files=dict(zip(paths, sizes, strict=True)),
                columns={field["name"]: _type_as_text(field) for field in fields},
                partition_columns=tuple(metadata.partition_columns),
                is_made_by_mapflat=metadata.description == _MADE_BY_MAPFLAT,
                log_file=f"_delta_log/{table.version():020d}.json",
                other_change=_other_change(table),
            )

    def columns_of(self, schema: LogSchema) -> dict[str, str]:
        return {field["name"]: _type_as_text(field) for field in _fields_of(schema)}

    def require_partition(self, partition: str) -> None:
        if "" in partition_values(partition).values():
            raise RefusedError(
                f"Delta Lake would read the empty value of the Hive folder {partition!r} as null",
                "Set fold_partitions = true for it.",
            )

    def commit(self, commit: Commit) -> None:
        with self._library_errors():
            if self._table is None or self.is_partitioned_anew(commit):
                self._create(commit)
            else:
                self._change(self._table, commit)

    def _add_actions(self, commit: Commit) -> list[transaction.AddAction]:
        if not commit.schema:
            return []
        statistics = read_statistics(self.folder, commit.added, _COLUMNS_WITH_STATISTICS)
        return [
            transaction.AddAction(
                path=path,
                size=size,
                partition_values=commit.schema.partition_of(path),
                modification_time=_milliseconds_now(),
                data_change=True,
                stats=_as_json(statistics[path]),
            )
            for path, size in commit.added.items()
        ]

    def _create(self, commit: Commit) -> None:
        """Create the table, or replace it and keep its history, which alone can repartition it."""
        assert commit.schema
        transaction.create_table_with_add_actions(
            self.folder.url,
            _library_schema(commit.schema),
            self._add_actions(commit),
            mode="overwrite" if self._table else "error",
            partition_by=list(commit.schema.partition_columns),
            description=_MADE_BY_MAPFLAT,
            storage_options=self._options,
            commit_properties=_properties(commit),
        )

    def _change(self, table: deltalake.DeltaTable, commit: Commit) -> None:
        """Add and remove files and change the columns, in one commit wherever that can be.

        deltalake changes columns only in an overwrite, which removes all that a filter selects.
        """
        assert self.contents
        contents = self.contents
        added = self._add_actions(commit)
        schema = table.schema()
        columns = contents.columns
        if commit.schema:
            schema = _library_schema(commit.schema)
            columns = self.columns_of(commit.schema)
            _allow_timestamps_without_zone(table, commit.schema)

        def write(mode: str, actions: list[Any], filters: _Filter | None = None) -> None:
            assert filters != [], "without a filter, an overwrite removes every file"
            version = table.version()
            table.create_write_transaction(
                actions,
                mode,
                schema,
                partition_by=list(contents.partition_columns),
                partition_filters=filters,
                commit_properties=_properties(commit),
            )
            table.load_as_version(version + 1)

        removed = [
            transaction.RemoveAction(path, True, _milliseconds_now(), contents.files[path])
            for path in commit.removed
        ]
        no_file = _filter_for_no_file(contents, columns)
        if columns == contents.columns:
            write("append", [*added, *removed])
        elif len(commit.removed) == len(contents.files):
            write("overwrite", added)
        elif not commit.removed:
            write("overwrite", added, no_file)
        elif partitions := _filter_for_partitions(table, commit.removed):
            write("overwrite", added, partitions)
        elif columns.keys() >= contents.columns.keys():
            # In this order, no version has a file with a column that readers would not show.
            write("overwrite", [], no_file)
            write("append", [*added, *removed])
        else:
            write("append", [*added, *removed])
            write("overwrite", [], no_file)


def _filter_for_no_file(contents: TableContents, new_columns: dict[str, str]) -> _Filter:
    """A filter that selects nothing.

    It needs a column that is not nested. Files stay only in a table that has one.
    """
    for name, delta_type in contents.columns.items():
        is_nested = delta_type.startswith("{")
        if name in new_columns and not is_nested:
            return [(name, "in", [])]
    return []


def _filter_for_partitions(table: deltalake.DeltaTable, paths: Sequence[str]) -> _Filter | None:
    """A filter that selects exactly these files, if they are all those of some partitions."""
    actions = table.get_add_actions(flatten=True)
    listed = map(unquote, actions.column("path").to_pylist())
    wanted = set(paths)
    is_wanted = [path in wanted for path in listed]
    filters = []
    for name in table.metadata().partition_columns:
        values = set(itertools.compress(actions.column(f"partition.{name}").to_pylist(), is_wanted))
        if None in values:
            return None
        filters.append((name, "in", sorted(values)))
    if not filters:
        return None
    # The filter selects at least these files, so the same number of files is the same files.
    selected = table.file_uris(file_pruning_predicate=filters)
    return filters if len(selected) == len(wanted) else None


def _milliseconds_now() -> int:
    return time.time_ns() // 10**6


def _properties(commit: Commit) -> transaction.CommitProperties:
    # A retry would commit on top of another writer's change, without having seen it.
    return transaction.CommitProperties(
        custom_metadata={"mapflat.version": commit.version}, max_commit_retries=0
    )


def _allow_timestamps_without_zone(table: deltalake.DeltaTable, schema: LogSchema) -> None:
    """Turn on the table feature that a timestamp without a zone needs, if the schema has one.

    deltalake would commit such a column without the feature, and then not read the table.
    """
    nodes = (node for _, node in Node("", "struct", schema.fields).walk())
    is_needed = any(node.scalar.kind == "timestamp" and not node.scalar.utc for node in nodes)
    if is_needed and "timestampNtz" not in (table.protocol().reader_features or ()):
        table.alter.add_feature(
            deltalake.TableFeatures.TimestampWithoutTimezone,
            allow_protocol_versions_increase=True,
            commit_properties=transaction.CommitProperties(max_commit_retries=0),
        )


def _other_change(table: deltalake.DeltaTable) -> str | None:
    """What makes readers see something other than the rows of the table's files, if anything."""
    configuration = table.metadata().configuration
    if configuration.get("delta.columnMapping.mode", "none") != "none":
        return "column mapping was turned on"
    if any(name.startswith("delta.constraints.") for name in configuration):
        return "a constraint was added"
    may_have_deletes = "deletionVectors" in (table.protocol().reader_features or ())
    if may_have_deletes and any(batch.num_rows for batch in table.deletion_vectors()):
        return "rows were deleted"
    return None


def _library_schema(schema: LogSchema) -> deltalake.Schema:
    return deltalake.Schema.from_json(json.dumps({"type": "struct", "fields": _fields_of(schema)}))


def _fields_of(schema: LogSchema) -> list[dict[str, Any]]:
    fields = [_field(node.name, _type_of(node)) for node in schema.fields]
    return fields + [_field(name, "string") for name in schema.partition_columns]


def _field(name: str, delta_type: object) -> dict[str, Any]:
    return {"name": name, "type": delta_type, "nullable": True, "metadata": {}}


def _type_as_text(field: dict[str, Any]) -> str:
    delta_type = field["type"]
    return delta_type if isinstance(delta_type, str) else json.dumps(delta_type, sort_keys=True)


def _type_of(node: Node) -> object:
    if node.kind == "leaf":
        return scalar_sql(DELTA, node.scalar)
    if node.kind == "struct":
        fields = [_field(child.name, _type_of(child)) for child in node.children]
        return {"type": "struct", "fields": fields}
    if node.kind == "list":
        return {"type": "array", "elementType": _type_of(node.item), "containsNull": True}
    return {
        "type": "map",
        "keyType": _type_of(node.key),
        "valueType": _type_of(node.item),
        "valueContainsNull": True,
    }


def _as_json(statistics: FileStatistics) -> str:
    least = {}
    greatest = {}
    for column in statistics.columns:
        if not column.bounds:
            continue
        lower, upper = (_json_value(bound, column.field.scalar) for bound in column.bounds)
        if lower is not None and upper is not None:
            least[column.field.name] = lower
            greatest[column.field.name] = upper
    nulls = {column.field.name: column.nulls for column in statistics.columns}
    return json.dumps(
        {
            "numRecords": statistics.rows,
            "minValues": least,
            "maxValues": greatest,
            "nullCount": nulls,
        }
    )


def _json_value(bound: Bound, scalar: Scalar) -> int | float | str | None:
    """A bound as JSON, or None if that would not be exact. Readers then skip no file by it."""
    try:
        if isinstance(bound, bytes):
            return bound.decode()
        if scalar.kind == "date":
            return (date(1970, 1, 1) + timedelta(days=bound)).isoformat()
        if scalar.kind == "timestamp":
            moment = datetime(1970, 1, 1) + timedelta(microseconds=bound)
            return moment.isoformat() + ("Z" if scalar.utc else "")
    except (OverflowError, UnicodeDecodeError):
        return None
    return bound if scalar.kind in ("int", "float") and math.isfinite(bound) else None
