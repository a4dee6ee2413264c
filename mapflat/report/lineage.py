"""Column lineage, read from the footers of the published files themselves."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping

import msgspec
from msgspec import Struct

from mapflat.config import Config, Settings
from mapflat.errors import MapflatError
from mapflat.flatten.columns import FlatColumn
from mapflat.ledger.manifest import MAIN_FOLDER, MAIN_TABLE
from mapflat.ledger.records import Version
from mapflat.ledger.store import Store
from mapflat.outcome import explain
from mapflat.output.column_map import ColumnMap
from mapflat.output.flat_dataset import FlatDataset
from mapflat.output.flat_file import FlatFile

# The roles of columns that hold keys or fields without the column map naming them.
_CATCH_ALL_ROLES = ("other", "json", "kept")
_DROPPED = "None: a rule dropped it"


class LineageColumns(Struct, frozen=True):
    """The columns of one output folder, in the order of its files.

    After the main folder's come the things that have no column. Their type is "", and their name
    says where they went.
    """

    sources: tuple[str, ...]
    names: tuple[str, ...]
    types: tuple[str, ...]
    # The indexes of those that may stand for any key below a path, each with that path.
    catch_alls: tuple[tuple[int, str], ...]


class LineageFolder(Struct, frozen=True):
    dataset: str
    suffix: str
    columns: int  # an index into `Lineage.columns`


class Lineage(Struct, frozen=True):
    folders: list[LineageFolder]
    # A lake often has one schema for each of many years or regions. It is listed once.
    columns: list[LineageColumns]
    unreadable: dict[str, str]  # why, by dataset


class _LineageRow(Struct, frozen=True, gc=False):
    source: str
    name: str
    type: str = ""
    catches: str = ""  # the path below which it may stand for any key


def lineage_of(store: Store, config: Config, versions: Mapping[str, Version]) -> Lineage:
    """The lineage of these published versions, which are given by dataset."""

    def read(dataset: str) -> dict[str, LineageColumns] | str:
        try:
            flat = FlatDataset(store.output(dataset))
            main = flat.first_file().column_map
            rows = {suffix: list(_column_rows(flat.first_file(suffix))) for suffix in main.folders}
            rows[MAIN_FOLDER] += _partition_rows(main)
            if main.dropped:
                settings = config.settings(dataset)
                rows[MAIN_FOLDER] += _dropped_rows(main, versions[dataset], settings)
            return {suffix: _columns(in_folder) for suffix, in_folder in rows.items()}
        except (MapflatError, OSError) as error:
            return explain(error)

    folders: list[LineageFolder] = []
    indexes: dict[LineageColumns, int] = {}
    unreadable: dict[str, str] = {}
    for dataset, result in zip(versions, store.dest.concurrently(read, versions), strict=True):
        if isinstance(result, str):
            unreadable[dataset] = result
        else:
            for suffix, columns in result.items():
                folders.append(
                    LineageFolder(dataset, suffix, indexes.setdefault(columns, len(indexes)))
                )
    return Lineage(folders, list(indexes), unreadable)


def _columns(rows: list[_LineageRow]) -> LineageColumns:
    return LineageColumns(
        sources=tuple(row.source for row in rows),
        names=tuple(row.name for row in rows),
        types=tuple(row.type for row in rows),
        catch_alls=tuple((index, row.catches) for index, row in enumerate(rows) if row.catches),
    )


def _column_rows(file: FlatFile) -> Iterator[_LineageRow]:
    table = file.column_map.table
    types = {field.name: str(field) for field in file.fields}
    child_tables = set(file.column_map.folders.values()) if table.name == MAIN_TABLE else set()

    def source(column: FlatColumn) -> str:
        if column.role == "value" and column.path[0] in child_tables:
            return f"number of items in {table.source(column)}"
        return table.source(column)

    for column in table.columns:
        catches = table.path_text(column.path) if column.role in _CATCH_ALL_ROLES else ""
        yield _LineageRow(source(column), column.name, types.get(column.name, "missing"), catches)


def _partition_rows(column_map: ColumnMap) -> Iterator[_LineageRow]:
    for key in column_map.partition_keys:
        yield _LineageRow(
            f"{key}, a partition key", f"None: it stays in the folder names, as {key}="
        )


def _dropped_rows(
    column_map: ColumnMap, version: Version, configured: Settings
) -> Iterator[_LineageRow]:
    """The dropped columns, and the dropped keys as far as the rules name them."""
    settings = configured
    if version.settings is not None:  # format 1 did not record them
        settings = msgspec.convert(version.settings, Settings)
    for dropped in column_map.dropped:
        column = dropped.removeprefix("keys of ")
        if column == dropped:
            yield _LineageRow(column, _DROPPED, catches=column)
            continue
        rule = settings.rule(column)
        for pattern in rule.exclude_keys:
            path = f"{column}[{json.dumps(pattern, ensure_ascii=False)}]"
            yield _LineageRow(path, _DROPPED, catches=column if "*" in pattern else "")
        if rule.include_keys is not None or not rule.exclude_keys:
            yield _LineageRow(f"{column}, keys that a rule did not keep", _DROPPED, catches=column)
