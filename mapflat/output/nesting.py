"""The source's columns again, from a row group of flat files."""

from __future__ import annotations

from msgspec.structs import replace

from mapflat.errors import CheckFailedError, RefusedError
from mapflat.flatten.columns import FlatTable
from mapflat.flatten.digest import nested_digest
from mapflat.flatten.flat_digest import FlatDigest
from mapflat.flatten.hashing import row_weights
from mapflat.flatten.json_reader import JsonReader
from mapflat.flatten.rebuild import Rebuilder, unparsed, unparsed_node
from mapflat.ledger.manifest import MAIN_TABLE
from mapflat.output.flat_file_set import FlatFileSet
from mapflat.parquet import arrays as arr
from mapflat.parquet import types
from mapflat.parquet import vector as vec
from mapflat.parquet.schema import Node
from mapflat.parquet.vector import Vector


def tables_in(file_set: FlatFileSet) -> dict[str, FlatTable]:
    return {name: files[0].table for name, files in file_set.table_files.items()}


def _nested_field(field: Node, tables: dict[str, FlatTable]) -> Node:
    """The source's column for a field of the main table, which for an exploded one is a count."""
    if field.name == MAIN_TABLE or field.name not in tables:
        return field
    _row, key, item, *_carried = tables[field.name].root.children
    if key.name == "index":
        return replace(field, kind="list", children=(item,), scalar=types.NULL)
    return replace(field, kind="map", children=(key, item), scalar=types.NULL)


def nested_fields(tables: dict[str, FlatTable]) -> list[Node]:
    """The columns that the tables were made from, folded partition keys included."""
    fields = tables[MAIN_TABLE].root.children
    return [unparsed_node(_nested_field(field, tables)) for field in fields]


class RowGroupNester:
    """Rebuilds the source's columns of one row group. Each may be asked for only once.

    Under `check`, what it rebuilds must have the digest of the flat cells.
    """

    def __init__(
        self, file_set: FlatFileSet, group: int, json: JsonReader, *, check: bool = False
    ) -> None:
        self._file_set = file_set
        self._group = group
        self._json = json
        self._check = check
        self._tables = tables_in(file_set)
        self._fields = {field.name: field for field in self._tables[MAIN_TABLE].root.children}
        self._rebuilders: dict[str, Rebuilder] = {}

    def column(self, name: str) -> Vector:
        """The values of one of the `nested_fields`."""
        field = self._fields[name]
        nested = _nested_field(field, self._tables)
        values = self._rebuild(MAIN_TABLE, field)
        is_exploded = nested is not field
        if is_exploded:
            offsets = arr.offsets_of(values.data)
            items = tuple(self._rebuild(name, child) for child in nested.children)
            if items[0].length != offsets[-1]:
                raise RefusedError(f"the child table of {name!r} does not match its parent")
            values = Vector(values.length, values.valid, offsets, items)
        return unparsed(values, nested)

    def _rebuild(self, table: str, field: Node) -> Vector:
        place = self._file_set.place_of(table, self._group)
        if place is None:
            return vec.nulls(field, 0)
        table_files, number = place
        rows = table_files.row_groups[number]
        branch = table_files.table.branch(field.name)
        if not self._check:
            if table not in self._rebuilders:
                self._rebuilders[table] = Rebuilder(rows, table_files.cells(number), self._json)
            return self._rebuilders[table].rebuild(branch)

        # The caller may want a few columns only, so no other is decoded.
        values = Rebuilder(rows, table_files.cells(number, {field.name}), self._json).rebuild(
            branch
        )
        weights = row_weights(rows)
        expected = FlatDigest(weights, table_files.cells(number, {field.name}), self._json).of(
            branch
        )
        if nested_digest(values, field, weights) != expected:
            raise CheckFailedError(
                f"{field.name!r} differs from its flat columns once it is nested again",
                "Nothing was published. Keep the flat files, and report a bug.",
                table_files.files[0].location.url,
            )
        return values
