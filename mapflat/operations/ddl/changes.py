"""The statements that bring tables up to date, from the audit trail's record of changes."""

from __future__ import annotations

from collections import Counter
from datetime import UTC, datetime

from msgspec import Struct
from msgspec.structs import replace

from mapflat.errors import RefusedError, UsageError
from mapflat.ledger.records import AuditEntry
from mapflat.ledger.store import Store
from mapflat.operations.ddl.folders import SqlFolder
from mapflat.operations.ddl.records import TableDdl
from mapflat.operations.ddl.tables import attachment, creation, described, new_table, origin_notes
from mapflat.targets.catalog import Target
from mapflat.targets.sql import add_columns, qualified
from mapflat.targets.types import quoted, sql_type


class ColumnChanges(Struct, frozen=True, kw_only=True):
    """What happened to a dataset's columns. The audit trail names them without their tables."""

    is_new: bool
    has_new_version: bool
    has_new_settings: bool
    added: Counter[str]
    retyped: frozenset[str]
    redefined: frozenset[str]
    lost_columns: bool


class ChangeHistory:
    """A lake's published versions, before and after one moment."""

    def __init__(self, store: Store, since: str) -> None:
        entries = [e for e in store.audit_trail() if e.outcome in ("published", "rolled_back")]
        moment = _moment(entries, since)
        self._earlier = {entry.dataset: entry for entry in entries if entry.time <= moment}
        self._later: dict[str, list[AuditEntry]] = {}
        for entry in entries:
            if entry.time > moment:
                self._later.setdefault(entry.dataset, []).append(entry)

    def changes(self, dataset: str) -> ColumnChanges:
        entries = self._later.get(dataset, [])
        schema_changes = [entry.schema_changes for entry in entries]
        was_rolled_back = any(entry.outcome == "rolled_back" for entry in entries)
        settings = {entry.inputs.settings for entry in entries}
        if dataset in self._earlier:
            settings.add(self._earlier[dataset].inputs.settings)
        added: Counter[str] = Counter()
        retyped: set[str] = set()
        redefined: set[str] = set()
        for change in schema_changes:
            added.update(change.added)
            # Each is recorded as "NAME: OLD to NEW".
            retyped.update(text.rpartition(": ")[0] for text in change.retyped)
            redefined.update(change.redefined)
        return ColumnChanges(
            is_new=dataset not in self._earlier,
            has_new_version=bool(entries),
            has_new_settings=len(settings) > 1,
            added=added,
            retyped=frozenset(retyped),
            redefined=frozenset(redefined),
            lost_columns=was_rolled_back or any(change.removed for change in schema_changes),
        )


def _moment(entries: list[AuditEntry], since: str) -> datetime:
    """The time that `since` gives, or the end of the run that published the version `since`."""
    run = next((entry.run_id for entry in entries if entry.version == since), None)
    if run is not None:
        return max(entry.time for entry in entries if entry.run_id == run)
    try:
        moment = datetime.fromisoformat(since)
    except ValueError:
        raise UsageError(
            f"{since!r} is neither a version in the audit trail nor a time",
            "Give an id that `mapflat status --json` showed, or a time such as 2026-05-01T12:00.",
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def altered_tables(
    target: Target, folders: list[SqlFolder], changes: ColumnChanges
) -> list[TableDdl]:
    """The statements for those of a dataset's tables that need any."""
    if not changes.has_new_version:
        return []
    if target.in_place and folders[0].is_table:  # the engine takes the columns from the log
        return [
            new_table(target, folder, folders, load=False)
            for folder in folders
            if _is_all_new(folder, changes)
        ]
    obstacle = _obstacle(target, folders, changes)
    if obstacle and not target.in_place:
        raise RefusedError(
            f"no ALTER brings the tables up to date, since {obstacle}",
            "Drop them, and create and load them again without --since.",
        )
    tables = []
    for folder in folders:
        notes = origin_notes(folder, folders)
        if obstacle:
            notes.append(f"Declared again, since {obstacle}. The files stay as they are.")
            drop = f"DROP TABLE IF EXISTS {qualified(target, folder.name)}"
            statements = [drop, *creation(target, folder)]
        else:
            statements = [*_alterations(target, folder, changes), *attachment(target, folder)]
        if statements:
            tables.append(folder.ddl(statements, notes))
    return tables


def _is_all_new(folder: SqlFolder, changes: ColumnChanges) -> bool:
    return all(column.name in changes.added for column in folder.table.columns)


def _obstacle(target: Target, folders: list[SqlFolder], changes: ColumnChanges) -> str | None:
    """Why adding and widening columns may not be enough."""
    columns = [(folder.table, column) for folder in folders for column in folder.table.columns]
    tables_with = Counter(column.name for _, column in columns)
    is_split = len({folder.table.name for folder in folders}) < len(folders)
    has_counted_timestamp = any(
        column.stored and table.branch(*column.path).node.scalar.kind == "timestamp"
        for table, column in columns
    )
    if changes.lost_columns:
        return "columns were removed or a version was rolled back"
    if changes.redefined:
        return f"the meaning of {min(changes.redefined)!r} changed"
    if changes.retyped and not target.widen_column:
        return f"the type of {min(changes.retyped)!r} changed"
    # A published column stays in its part of a split table, unless it outgrows it.
    if is_split and (changes.retyped or changes.has_new_settings):
        return "columns may have moved between the parts of a split table"
    if any(tables_with[name] != count for name, count in changes.added.items()):
        return "the dataset gained a table"
    if target.rounds_timestamps and has_counted_timestamp:
        return "a timestamp may have gained digits below the millisecond"
    return None


def _alterations(target: Target, folder: SqlFolder, changes: ColumnChanges) -> list[str]:
    new = [column for column in folder.table.columns if column.name in changes.added]
    has_old_column = any(c.path and c.name not in changes.added for c in folder.table.columns)
    if new and not has_old_column and not folder.is_main:
        return creation(target, folder)
    # The rows that are loaded already have no value for a new column.
    fields = [(replace(field, required=False), text) for field, text in described(folder, new)]
    statements = add_columns(target, folder.name, fields)
    for field in folder.table.fields:
        was_widened = field.name in changes.retyped and field.name not in changes.added
        if was_widened and target.widen_column:
            statements.append(
                target.widen_column.format(
                    table=qualified(target, folder.name),
                    column=quoted(target, field.name),
                    type=sql_type(target, field),
                )
            )
    return statements
