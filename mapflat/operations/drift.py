"""How one part's schema differs from the dataset's, in words."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from mapflat.parquet.matching import counterparts
from mapflat.parquet.schema import Node, Place, dotted


def type_text(node: Node) -> str:
    """A node's type, short however many fields it has."""
    if node.kind == "leaf" or node.annotation:
        return str(node)
    if node.kind in ("list", "map"):
        return f"{node.kind}<{', '.join(map(type_text, node.children))}>"
    return "struct" if node.kind == "struct" else "JSON text"


def differences(in_part: Node, unified: Node, place: Place = ()) -> Iterator[str]:
    """What a part's schema lacks, or has in another type, spelling or order than the unified."""
    fields = counterparts(in_part, unified)
    if _is_in_another_order(in_part, unified, fields):
        what = f"the fields of {dotted(place)}" if place else "its columns"
        yield f"has {what} in another order"
    for child in unified.children:
        below = (*place, child.name)
        field = fields.get(child.name)
        if field is None:
            yield f"lacks {dotted(below)}"
            continue
        if field.name != child.name:
            yield f"spells {dotted(below)} as {field.name}"
        is_other_leaf = child.kind == "leaf" and str(field) != str(child)
        if field.kind != child.kind or is_other_leaf:
            yield f"has {dotted(below)} as {type_text(field)}, not {type_text(child)}"
            continue
        if field.scalar.physical != child.scalar.physical:
            yield f"stores {dotted(below)} as {field.scalar.physical.name}"
        if field.required and not child.required:
            yield f"has {dotted(below)} as required"
        yield from differences(field, child, below)


def _is_in_another_order(in_part: Node, unified: Node, fields: Mapping[str, Node]) -> bool:
    """Whether the fields that both have are ordered differently. `fields` goes by unified name."""
    unified_order = [fields[child.name].name for child in unified.children if child.name in fields]
    shared = set(unified_order)
    part_order = [field.name for field in in_part.children if field.name in shared]
    return part_order != unified_order
