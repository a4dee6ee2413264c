"""Which of a part's fields stands for which field of the unified schema."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from mapflat.parquet.schema import Node, Place


def counterparts(stored: Node, node: Node) -> dict[str, Node]:
    """The children of a part's field `stored`, by the name of the child of `node` that they feed.

    A field's other spellings go before another field's own name. That is how they were read
    before a later part, which had both, made a second field of one of them.
    """
    unmatched = {child.name: child for child in stored.children}
    matched = {}
    for child in node.children:
        if child.spellings and child.name not in unmatched:
            for spelling in child.spellings:
                if spelling in unmatched:
                    matched[child.name] = unmatched.pop(spelling)
                    break
    for child in node.children:
        if child.name in unmatched:
            matched[child.name] = unmatched[child.name]
    return matched


def is_entry_list(node: Node) -> bool:
    """Whether it is a list of `{key, value}`, as Polars and others write a map back."""
    if node.kind != "list" or node.item.kind != "struct" or node.item.annotation:
        return False
    return [field.name for field in node.item.children] == ["key", "value"]


def as_map(entry_list: Node) -> Node:
    return replace(entry_list, kind="map", children=entry_list.item.children)


def as_list(map_node: Node) -> Node:
    entry = Node("element", "struct", map_node.children, required=True)
    return replace(map_node, kind="list", children=(entry,))


def pairs(
    stored: Node, node: Node, stored_place: Place = (), place: Place = ()
) -> Iterator[tuple[Place, Node, Place, Node]]:
    """Each field below `stored` with the one below `node` that it feeds, and the places of both."""
    if node.kind == "map" and is_entry_list(stored):
        stored = as_map(stored)
        stored_place = (*stored_place, "element")
    elif stored.kind == "map" and is_entry_list(node):
        node = as_map(node)
        place = (*place, "element")
    if stored.kind != node.kind:
        return
    matched = counterparts(stored, node)
    for child in node.children:
        if field := matched.get(child.name):
            stored_below = (*stored_place, field.name)
            below = (*place, child.name)
            yield stored_below, field, below, child
            if field.children:
                yield from pairs(field, child, stored_below, below)
