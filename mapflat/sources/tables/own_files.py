"""All the files that make up a table, which `retire` lists as a whole. This only reads."""

from __future__ import annotations

import re

from mapflat.errors import RefusedError
from mapflat.sources.folder import files as file_names
from mapflat.sources.folder.names import UUID
from mapflat.sources.tables.opening import contents_of
from mapflat.sources.tables.records import LOG_FOLDERS, SourceTable, TableFormat
from mapflat.storage import Entry

_WRITTEN_BY_AN_ENGINE = re.compile(rf".*{UUID}.*\.(parquet|bin|puffin)")
# Below these lie partitions, and the short random folders that spread files over an object store.
_TOP_FOLDERS = {"delta": ("_change_data", "_symlink_format_manifest"), "iceberg": ("data",)}
_RANDOM_FOLDER = re.compile(r"\w{2}|[01]{4,8}")


def own_files(table: SourceTable) -> list[Entry]:
    """The table's files of every snapshot, its log last. Refuses a folder with any other."""
    contents = contents_of(table)
    live = set()
    for file in contents.files:
        live.add(file.path)
        live.update(delete.path for delete in file.delete_files if delete.kind != "inline")
    outside = [path for path in live if path.startswith("../")]
    if outside:
        raise RefusedError(f"it has files outside its folder, such as {min(outside)}")

    table_format = table.record.snapshot.format
    log_prefix = f"{LOG_FOLDERS[table_format]}/"
    data_files = []
    log_files = []
    for entry in sorted(table.log.folder.walk(), key=lambda entry: entry.path):
        if entry.path.startswith(log_prefix):
            log_files.append(entry)
        elif entry.path in live or _is_history(entry.path, table_format):
            data_files.append(entry)
        else:
            raise RefusedError(
                f"its folder has {entry.path}, which may not be the table's", "Move that file away."
            )
    return data_files + log_files


def _is_history(path: str, table_format: TableFormat) -> bool:
    """Whether a file that is not live has the name and the place of one that once was."""
    *folders, name = path.split("/")
    if folders and folders[0] in _TOP_FOLDERS[table_format]:
        folders = folders[1:]
    for folder in folders:
        if not file_names.is_partition(folder) and not _RANDOM_FOLDER.fullmatch(folder):
            return False
    is_side_file = file_names.is_side_file(name) and not file_names.has_parquet_name(name)
    return is_side_file or name == "manifest" or bool(_WRITTEN_BY_AN_ENGINE.fullmatch(name))
