"""The footer entry that makes a set of flat files self-describing."""

from __future__ import annotations

import functools
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from mapflat.errors import RefusedError
from mapflat.flatten.columns import FlatTable
from mapflat.flatten.keyed import can_be_keyed, keyed_node
from mapflat.ledger.manifest import RowGroups, RowRange
from mapflat.ledger.records import FORMAT
from mapflat.ledger.store import decode
from mapflat.parquet import wire
from mapflat.parquet.schema import Node, Place, dotted

KEY = b"mapflat.column_map"
# How many children a node of each kind has, where that is fixed.
_CHILDREN = {"leaf": 0, "list": 1, "map": 2}


class ColumnMap(Struct, frozen=True, kw_only=True):
    """A footer's description of the flat columns, and of the file's place in its dataset."""

    format: int = FORMAT
    dataset: str
    version: str  # the one that wrote this file
    # The suffix of each of the dataset's folders, with the table that it holds (a part of).
    folders: dict[str, str]
    suffix: str
    # How many files this folder had in that version; and in format 1, this one's place among them.
    files: int
    number: int | None = None
    partition: str
    partition_keys: tuple[str, ...]
    version_key: str
    dropped: tuple[str, ...]
    # Only in format 1: the source's places that hold durations, or times in a zone.
    arrow_types: tuple[tuple[Place, str], ...] = ()
    # With the columns of this folder only.
    table: FlatTable
    # In the main folder's files, from format 2 on: whose rows the file holds, and their numbers.
    ranges: tuple[RowRange, ...] = ()
    row_groups: RowGroups = {}

    @property
    def is_format_1(self) -> bool:
        return self.format == 1


class _StoredColumnMap(ColumnMap, frozen=True, kw_only=True):
    """A column map whose table, which the files of a folder share, is left as JSON."""

    table: msgspec.Raw  # type: ignore[assignment]


def encoded(column_map: ColumnMap) -> bytes:
    fields: dict[str, Any] = asdict(column_map) | {"table": _encoded_table(column_map.table)}
    return msgspec.json.encode(_StoredColumnMap(**fields))


@functools.lru_cache(maxsize=2)
def _encoded_table(table: FlatTable) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(table))


def column_map_of(head: wire.FileHead, where: str) -> ColumnMap:
    """The column map in a footer. Refused if there is none, or if it cannot describe columns."""
    stored = head.key_values.get(KEY)
    if stored is None:
        raise RefusedError("the file has no column map", "Use files that mapflat wrote.", where)
    column_map = decode(stored, _StoredColumnMap, where, FORMAT)
    try:
        table = _decoded_table(bytes(column_map.table))
    except msgspec.DecodeError as error:
        raise _damaged(error, where) from None
    if flaw := _flaw_in(table):
        raise _damaged(flaw, where)
    fields: dict[str, Any] = asdict(column_map) | {"table": table}
    return ColumnMap(**fields)


def _damaged(flaw: object, where: str) -> RefusedError:
    cause = f"its column map is damaged: {flaw}"
    return RefusedError(cause, "Restore the file from a backup.", where)


@functools.lru_cache(maxsize=2)
def _decoded_table(text: bytes) -> FlatTable:
    return msgspec.json.decode(text, type=FlatTable)


@functools.lru_cache(maxsize=2)
def _flaw_in(table: FlatTable) -> str | None:
    """What keeps a table that decodes from describing any columns."""
    if table.root.kind != "struct":
        return "its schema is no struct"
    for place, node in [((), table.root), *table.root.walk()]:
        if node.children and len({child.name for child in node.children}) < len(node.children):
            return "two fields have one name"
        if len(node.children) != _CHILDREN.get(node.kind, len(node.children)):
            return f"{dotted(place)} is no whole {node.kind}"
        if node.scalar.kind == "other" and not node.scalar.annotation:
            return f"{dotted(place)} has no type"
        if node.key_field and not _is_whole_keyed_list(node):
            return f"{dotted(place)} is no whole keyed list"
    try:
        table.branch()
    except KeyError as error:
        return f"it names {error}, which its schema lacks"
    except TypeError:
        return "a list's index is no number"
    return None


def _is_whole_keyed_list(node: Node) -> bool:
    if not node.children or len(node.children[-1].children) != 1:
        return False
    entry_list = node.entry_list
    is_keyed = can_be_keyed(entry_list, node.key_field)
    return is_keyed and node == keyed_node(entry_list, node.key_field)
