"""A data file's footer, with its fields under the names that the table has for them now."""

from __future__ import annotations

from msgspec import Struct
from msgspec.structs import replace

from mapflat.errors import RefusedError
from mapflat.parquet import types
from mapflat.parquet.adapt import can_adapt
from mapflat.parquet.footer import FileSchema, Footer, FooterReader
from mapflat.parquet.schema import Node, Place, Stored, dotted
from mapflat.parquet.types import Scalar
from mapflat.sources.tables.schema import EXPORT, TableField, TableSchema, unsupported

# Starts the name of a stored field that the table does not have, or has no longer.
_UNUSED = "\0"


class FileView(Struct, frozen=True):
    """A file's schema as the table sees it."""

    schema: FileSchema
    # The table's fields that the file lacks, where it has their parent.
    absent: dict[Place, TableField]


class TableFooters(FooterReader):
    """Reads footers, and renames their fields as the table has them.

    Pages are found by position, so a renamed footer reads like any other.
    """

    def __init__(self, table: TableSchema) -> None:
        super().__init__()
        self._table = table
        self._views: dict[FileSchema, FileView] = {}

    def parse(self, tail: bytes) -> Footer:
        footer = super().parse(tail)
        return Footer(self.view(footer.schema).schema, footer.rest)

    def view(self, schema: FileSchema) -> FileView:
        if schema not in self._views:
            self._views[schema] = view_of(schema, self._table)
        return self._views[schema]


def view_of(schema: FileSchema, table: TableSchema) -> FileView:
    matcher = _FieldMatcher(table, absent={})
    columns = matcher.fields(schema.root, table.columns, ())
    renamed = (
        Stored.of(replace(column.element, name=node.name), column.children)
        for column, node in zip(schema.stored.children, columns, strict=True)
    )
    stored = Stored.of(schema.stored.element, tuple(renamed))
    root = replace(schema.root, children=columns)
    return FileView(FileSchema(schema.prefix, stored, root), matcher.absent)


class _FieldMatcher(Struct, frozen=True):
    """Pairs one file's fields with the table's, and collects those that the file lacks."""

    table: TableSchema
    absent: dict[Place, TableField]

    def fields(
        self, struct: Node, fields: tuple[TableField, ...], above: Place
    ) -> tuple[Node, ...]:
        """The stored struct's children in their order, each as the table's field or as unused."""
        by_id = {field.id: field for field in fields}
        by_name = {self._folded(name): field for field in fields for name in field.stored_names}
        children = []
        present = set()
        for number, stored in enumerate(struct.children):
            if self.table.uses_ids and stored.field_id is not None:
                field = by_id.get(stored.field_id)
            elif self.table.uses_names:
                field = by_name.get(self._folded(stored.name))
            else:
                raise unsupported(f"a file without an id for {stored.name!r}, and no name mapping")
            if field is None:
                children.append(replace(stored, name=f"{_UNUSED}{number}"))
            elif field.name in present:
                raise unsupported(f"a file with two fields for {dotted((*above, field.name))!r}")
            else:
                present.add(field.name)
                children.append(self._field(stored, field, (*above, field.name)))
        for field in fields:
            if field.name not in present:
                self.absent[(*above, field.name)] = field
        return tuple(children)

    def _folded(self, name: str) -> str:
        return name.lower() if self.table.ignores_case else name

    def _field(self, stored: Node, field: TableField, place: Place) -> Node:
        node = field.node
        stored = replace(stored, name=node.name)
        if stored.kind == "leaf" and stored.scalar.kind == "null":
            return stored
        if stored.kind != node.kind:
            raise _type_mismatch(stored, field, place)
        if node.kind == "leaf":
            scalar = _as_declared(stored.scalar, node.scalar)
            if not can_adapt(scalar, node.scalar):
                raise _type_mismatch(stored, field, place)
            return replace(stored, scalar=scalar)
        if node.annotation:
            if {child.name for child in stored.children} != {"metadata", "value"}:
                raise unsupported(f"shredded variants in {dotted(place)!r}")
            return replace(stored, annotation=node.annotation)
        if node.kind == "struct":
            return replace(stored, children=self.fields(stored, field.children, place))
        pairs = zip(stored.children, field.children, strict=True)
        children = (self._field(in_file, child, (*place, child.name)) for in_file, child in pairs)
        return replace(stored, children=tuple(children))


def _as_declared(stored: Scalar, declared: Scalar) -> Scalar:
    """The stored type, with what the table says it means wherever the bytes are the same."""
    if stored.kind == declared.kind and stored.unit:
        return replace(stored, utc=declared.utc)
    bytes_kinds = ("binary", "uuid", *types.TEXT_KINDS)
    are_bytes = stored.kind in bytes_kinds and declared.kind in bytes_kinds
    if are_bytes and (stored.physical, stored.length) == (declared.physical, declared.length):
        return declared
    return stored


def _type_mismatch(stored: Node, field: TableField, place: Place) -> RefusedError:
    return RefusedError(
        f"column {dotted(place)!r} is stored as {stored}, which the table's type {field.whole} "
        "does not hold exactly",
        EXPORT,
    )
