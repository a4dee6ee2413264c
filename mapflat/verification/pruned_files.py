"""Source files under a footer that names only some fields of one struct.

The conversion chooses such fields too. That is done anew here, so that a wrong choice would show.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from msgspec.structs import replace

from mapflat.parquet import wire
from mapflat.parquet.footer import FooterReader, encode_after_schema, encode_schema, framed
from mapflat.parquet.schema import Node, Stored
from mapflat.verification.engine import SizedFile
from mapflat.verification.row_groups import elements_of, row_groups_of

Field = TypeVar("Field")


def needed_of(
    stored: Node, field: Field | None, fed_by: Callable[[Node, Field], dict[str, Field] | None]
) -> Node:
    """A file's field with only what the output's or the table's `field` needs of its structs.

    `fed_by` names the stored fields that feed those of `field`, or gives None if that is no struct.
    """
    fed = {} if field is None else fed_by(stored, field)
    if stored.kind != "struct" or fed is None:
        return stored
    # Without any field, a reader could not tell where the struct is null.
    children = [child for child in stored.children if child.name in fed] or stored.children[:1]
    needed = (needed_of(child, fed.get(child.name), fed_by) for child in children)
    return replace(stored, children=tuple(needed))


def with_only(files: Sequence[SizedFile], kept: Node) -> list[SizedFile]:
    """The files with only one column, and of it only the fields that `kept` has."""
    footers = FooterReader()
    root = Node("", "struct", (kept,))

    def pruned_file(file: SizedFile) -> SizedFile:
        footer = footers.read(file.location, file.size)
        are_kept = _kept_leaves(footer.schema.stored, root)
        leaves = list(itertools.compress(itertools.count(), are_kept))
        outline = wire.FileOutline(created_by=footer.decode(wire.FileHead).created_by)
        for group in row_groups_of(footer, leaves):
            columns = [wire.ColumnOutline(chunk) for chunk in group.chunks]
            outline.row_groups.append(wire.GroupOutline(columns, group.rows))
        schema = encode_schema(list(_kept_elements(footer.schema.stored, root)))
        return file._replace(footer=framed(schema + encode_after_schema(outline)))

    return list(files[0].location.concurrently(pruned_file, files))


def _kept_leaves(stored: Stored, kept: Node | None) -> Iterator[bool]:
    if kept is None or kept.kind != "struct":
        yield from itertools.repeat(kept is not None, stored.leaf_count)
        return
    fields = {field.name: field for field in kept.children}
    for child in stored.children:
        yield from _kept_leaves(child, fields.get(child.element.name))


def _kept_elements(stored: Stored, kept: Node) -> Iterator[wire.SchemaElement]:
    if kept.kind != "struct":
        yield from elements_of(stored)
        return
    yield replace(stored.element, num_children=len(kept.children))
    children = {child.element.name: child for child in stored.children}
    for field in kept.children:
        yield from _kept_elements(children[field.name], field)
