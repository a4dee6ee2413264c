"""How one version's columns differ from another's."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from mapflat.flatten.columns import FlatColumn, FlatTable
from mapflat.flatten.naming import Meaning
from mapflat.ledger.records import SchemaChanges


class _TypeAndMeaning(NamedTuple):
    type: str
    meaning: Meaning


def _meaning(table: FlatTable, column: FlatColumn) -> Meaning:
    """What the column holds, less its JSON type: a parsed key means the same when that changes."""
    above = column.path[:-1]
    ends_in_type = table.branch(*above).node.kind == "union"
    path = above if ends_in_type else column.path
    return path, column.role


def _by_name(tables: Iterable[FlatTable]) -> dict[tuple[str, str], _TypeAndMeaning]:
    return {
        (table.name, column.name): _TypeAndMeaning(str(field), _meaning(table, column))
        for table in tables
        for column, field in zip(table.columns, table.fields, strict=True)
    }


def schema_changes(
    old_tables: Iterable[FlatTable], new_tables: Iterable[FlatTable]
) -> SchemaChanges:
    old = _by_name(old_tables)
    new = _by_name(new_tables)
    added = []
    retyped = []
    redefined = []
    for (table, name), column in new.items():
        before = old.get((table, name))
        if before is None:
            added.append(name)
            continue
        if before.type != column.type:
            retyped.append(f"{name}: {before.type} to {column.type}")
        if before.meaning != column.meaning:
            redefined.append(name)
    removed = [name for table, name in old if (table, name) not in new]
    return SchemaChanges(
        added=tuple(added),
        removed=tuple(removed),
        retyped=tuple(retyped),
        redefined=tuple(redefined),
    )
