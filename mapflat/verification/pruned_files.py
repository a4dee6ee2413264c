"""Source files under a footer that names only some columns, and some fields of their structs.

The conversion chooses such fields too. That is done anew here, so that a wrong choice would show.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from msgspec.structs import replace

from mapflat.parquet import wire
from mapflat.parquet.footer import FooterReader, encode_after_schema, encode_schema, framed
from mapflat.parquet.schema import Node, Stored
from mapflat.verification.engine import SizedFile
from mapflat.verification.row_groups import row_groups_of

Field = TypeVar("Field")
# The children of a field by the names of the stored ones that feed them. None if the kinds differ.
_FedBy = Callable[[Node, Field], dict[str, Field] | None]


def needed_of(
    stored: Node, field: Field | None, fed_by: _FedBy[Field], least_fields: int = 1
) -> Node:
    """A file's field with only what the output's or the table's `field` needs of its structs."""
    fed = {} if field is None else fed_by(stored, field)
    if fed is None:
        return stored
    children = stored.children
    if stored.kind == "struct":
        # Without any field, a reader could not tell where the struct is null.
        unneeded = [child.name for child in children if child.name not in fed]
        left_out = set(unneeded[max(least_fields - len(fed), 0) :])
        children = tuple(child for child in children if child.name not in left_out)
    # In the legacy encodings, a list of structs of one field would be a list of that field.
    least_below = 2 if stored.kind == "list" else 1
    needed = (needed_of(child, fed.get(child.name), fed_by, least_below) for child in children)
    return replace(stored, children=tuple(needed))


def with_only(files: Sequence[SizedFile], columns: tuple[Node, ...]) -> list[SizedFile]:
    """The files with only these columns, and of them only the fields that their nodes have."""
    footers = FooterReader()
    root = Node("", "struct", columns)

    def pruned_file(file: SizedFile) -> SizedFile:
        footer = footers.read(file.location, file.size)
        elements, leaves = _pruned(footer.schema.stored, root)
        outline = wire.FileOutline(created_by=footer.decode(wire.FileHead).created_by)
        for group in row_groups_of(footer, leaves):
            chunks = [wire.ColumnOutline(chunk) for chunk in group.chunks]
            outline.row_groups.append(wire.GroupOutline(chunks, group.rows))
        schema = encode_schema(elements)
        return file._replace(footer=framed(schema + encode_after_schema(outline)))

    return list(files[0].location.concurrently(pruned_file, files))


def _left_out(stored: Stored, kept: Node) -> Iterator[Stored]:
    """The fields below a struct, list or map of the footer that its node `kept` lacks."""
    if kept.kind == "struct":
        fields = {field.name: field for field in kept.children}
        for child in stored.children:
            field = fields.get(child.element.name)
            yield from _left_out_of_field(child, field) if field else [child]
    elif kept.kind == "list":
        middle = stored.children[0]
        yield from _left_out(middle.children[0] if stored.wraps_element else middle, kept.item)
    elif kept.kind == "map":
        for child, field in zip(stored.children[0].children, kept.children, strict=False):
            yield from _left_out_of_field(child, field)


def _left_out_of_field(stored: Stored, kept: Node) -> Iterator[Stored]:
    """A repeated field is a list, and also its own element."""
    return _left_out(stored, kept.item if stored.repeated else kept)


def _pruned(root: Stored, kept: Node) -> tuple[list[wire.SchemaElement], list[int]]:
    """The elements of the schema that `kept` has, and the numbers of their leaves in the file."""
    left_out = set(map(id, _left_out(root, kept)))
    elements = []
    leaves = []

    def add(stored: Stored, first_leaf: int) -> None:
        if stored.is_leaf:
            elements.append(stored.element)
            leaves.append(first_leaf)
            return
        count = sum(id(child) not in left_out for child in stored.children)
        elements.append(replace(stored.element, num_children=count))
        for child in stored.children:
            if id(child) not in left_out:
                add(child, first_leaf)
            first_leaf += child.leaf_count

    add(root, 0)
    return elements, leaves
