"""SQL for Delta Lake and Iceberg tables, whose logs say which files and columns they have."""

from __future__ import annotations

from mapflat.operations.ddl.folders import SqlFolder
from mapflat.operations.ddl.records import TableDdl
from mapflat.table_logs import open_log
from mapflat.targets.catalog import Target
from mapflat.targets.sql import literal, qualified

# By format and then by engine, the statement that makes a table known.
_REGISTRATIONS = {
    "delta": {
        "spark": "CREATE TABLE {table} USING DELTA LOCATION {location}",
        "athena": "CREATE EXTERNAL TABLE {table} LOCATION {location} "
        "TBLPROPERTIES ('table_type' = 'DELTA')",
    },
    "iceberg": {
        "spark": "CALL system.register_table(table => {name}, metadata_file => {log_file})",
    },
}
_PINNED = (
    "A registered Iceberg table stays at this commit. "
    "For one that follows later runs, publish with dest_catalog."
)
_NO_STATEMENT = (
    "{} finds an Iceberg table only in its catalog, and no statement puts {} there. "
    "Publish with dest_catalog."
)


def registration(target: Target, folder: SqlFolder, notes: list[str]) -> TableDdl:
    """The statement that makes a table known to an engine that reads it where it lies."""
    template = _REGISTRATIONS[folder.format].get(target.name)
    if not template:
        warning = _NO_STATEMENT.format(target.name, folder.short_name)
        return folder.ddl([], notes, warnings=[warning])
    contents = open_log(folder.format, folder.place).contents
    assert contents
    statement = template.format(
        table=qualified(target, folder.name),
        name=literal(target, qualified(target, folder.name)),
        location=literal(target, folder.url),
        log_file=literal(target, f"{folder.url}/{contents.log_file}"),
    )
    warnings = (_PINNED,) if "{log_file}" in template else ()
    return folder.ddl([statement], notes, warnings=warnings)


def scan_of(target: Target, folder: SqlFolder) -> str:
    """DuckDB's function for a table, from its extension of the same name."""
    return f"{folder.format}_scan({literal(target, folder.url)})"
