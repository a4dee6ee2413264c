"""The table for a folder of flat files: creating it, and loading or attaching the files."""

from __future__ import annotations

from collections.abc import Iterable

from mapflat.errors import RefusedError
from mapflat.flatten.columns import FlatColumn
from mapflat.flatten.partition_values import parsed_value, require_typed_folders
from mapflat.flatten.split import comment_on
from mapflat.ledger.integrity import data_files
from mapflat.operations.ddl.folders import SqlFolder
from mapflat.operations.ddl.places import glob_of, without_wildcards
from mapflat.operations.ddl.records import TableDdl
from mapflat.operations.ddl.table_formats import registration
from mapflat.output.flat_file import FlatFile
from mapflat.parquet.schema import Node
from mapflat.sources.folder.files import HIVE_NULL, is_partition, partition_of, partition_values
from mapflat.table_logs import open_log
from mapflat.targets.catalog import Target
from mapflat.targets.sql import add_partitions, create_table, literal, qualified
from mapflat.targets.types import quoted
from mapflat.text import natural_order


def described(folder: SqlFolder, columns: Iterable[FlatColumn]) -> list[tuple[Node, str]]:
    """Each column's field, with its comment."""
    return [(folder.table.field(column), comment_on(folder.table, column)) for column in columns]


def creation(target: Target, folder: SqlFolder) -> list[str]:
    """The statements that create a folder's table, with its partitions."""
    columns = described(folder, folder.table.columns)
    statements = create_table(
        target, folder.name, columns, folder.partition_fields, f"{folder.url}/"
    )
    return [*statements, *attachment(target, folder)]


def attachment(target: Target, folder: SqlFolder) -> list[str]:
    """The statements that show a table's partitions to an engine that reads them in place."""
    if not (target.in_place and folder.partition_keys):
        return []
    partitions = _partitions(target, folder) if target.lists_partitions else {}
    return list(add_partitions(target, folder.name, partitions))


def _files(folder: SqlFolder) -> list[str]:
    return sorted(data_files(folder.place), key=natural_order)


def require_partition_types(folder: SqlFolder) -> None:
    """Refuse `partition_types` that the folder's partitions cannot have."""
    if folder.typed_partitions:
        values = (partition_values(partition_of(path)) for path in _files(folder))
        require_typed_folders(folder.partition_fields, values, is_table=folder.is_table)


def _partition_literal(target: Target, key: Node, text: str | None) -> str:
    if text is None:
        return literal(target, HIVE_NULL)
    if key.scalar.kind == "int":
        return str(parsed_value(text, key))
    return literal(target, text)


def _partitions(target: Target, folder: SqlFolder) -> dict[str, dict[str, str]]:
    """The values of each partition as literals, by its URL."""
    partitions: dict[str, dict[str, str]] = {}
    urls: dict[tuple[str, ...], str] = {}
    for path in _files(folder):
        steps = path.split("/")[:-1]
        while steps and not is_partition(steps[-1]):
            steps.pop()
        url = "/".join([folder.url, *steps, ""])
        spelled = partition_values(partition_of(path))
        values = {
            key.name: _partition_literal(target, key, spelled.get(key.name))
            for key in folder.partition_fields
        }
        has_another_folder = urls.setdefault(tuple(values.values()), url) != url
        lacks_a_key = len(spelled) < len(values)
        if has_another_folder or lacks_a_key:
            raise RefusedError(
                f"{target.name} needs one folder for each partition, which {url} is not",
                "Migrate with fold_partitions = true.",
            )
        partitions[url] = values
    return partitions


def loading(target: Target, folder: SqlFolder) -> list[str]:
    """The statements that copy the files' rows into the table."""
    if not target.load:
        return []
    if folder.is_table:
        return _loading_live_files(target, target.load, folder)
    placeholders = {
        "table": qualified(target, folder.name),
        "columns": ", ".join(quoted(target, column.name) for column in folder.table.columns),
        "folder": literal(target, f"{folder.url}/"),
        "wildcard": literal(target, f"{folder.url}/*.parquet"),
        "glob": literal(target, glob_of(folder.url)),
    }
    if "{file}" not in target.load:
        return [target.load.format(**placeholders)]
    files = (literal(target, f"{folder.url}/{path}") for path in _files(folder))
    return [target.load.format(file=file, **placeholders) for file in files]


def _loading_live_files(target: Target, template: str, folder: SqlFolder) -> list[str]:
    """A statement for each file that a table's log names, with the columns that the file has."""
    contents = open_log(folder.format, folder.place).contents
    assert contents

    def statement(path: str) -> str:
        url = f"{folder.url}/{path}"
        fields = FlatFile(folder.place / path).fields
        return template.format(
            table=qualified(target, folder.name),
            columns=", ".join(quoted(target, field.name) for field in fields),
            glob=literal(target, without_wildcards(url)),
            **dict.fromkeys(("file", "folder", "wildcard"), literal(target, url)),
        )

    return list(folder.place.concurrently(statement, sorted(contents.files, key=natural_order)))


def origin_notes(folder: SqlFolder, folders: list[SqlFolder]) -> list[str]:
    """Where a folder's files lie, and how it belongs to the dataset's other `folders`."""
    notes = [f"The files in {folder.url}"]
    first = next(other for other in folders if other.table.name == folder.table.name)
    if first is not folder:
        notes.append(f"More columns of {first.short_name}. Join on {folder.row_number}.")
    elif not folder.is_main:
        main = folders[0].short_name
        notes.append(f"The items of {folder.table.name}, with the row number of {main}.")
    return notes


def new_table(
    target: Target, folder: SqlFolder, folders: list[SqlFolder], *, load: bool
) -> TableDdl:
    notes = origin_notes(folder, folders)
    if folder.is_table and target.in_place:
        return registration(target, folder, notes)
    statements = creation(target, folder)
    if folder.partition_keys and not target.in_place:
        notes.append(
            f"The values of {', '.join(folder.partition_keys)} are in folder names only. "
            "To load them, migrate with fold_partitions = true."
        )
    if load:
        statements += loading(target, folder)
        if target.load_note:
            notes.append(target.load_note)
    return folder.ddl(statements, notes)
