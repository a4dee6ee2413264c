"""A wide struct in slices, each of which is the same struct with only some of its fields.

A reader holds a page and a dictionary for each leaf that it decodes. For hundreds of leaves, that
is far more than their rows take, so such a struct is read one slice after another.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from mapflat.parquet.matching import is_entry_list
from mapflat.parquet.schema import Node, Place, Stored

# Says whether the struct, list or map at a place may be in several slices.
IsDivisible = Callable[[Place, Node], bool]


def leaf_count(node: Node) -> int:
    return sum(map(leaf_count, node.children)) or 1


def slices_of(column: Node, most_leaves: int, is_divisible: IsDivisible) -> list[Node]:
    """A top-level column in slices of up to `most_leaves`, beside the keys of its maps."""

    def divided(node: Node, place: Place) -> list[Node]:
        if leaf_count(node) <= most_leaves or not (_is_plain(node) and is_divisible(place, node)):
            return [node]
        if node.kind != "struct":
            keys = node.children[:-1]
            items = divided(node.item, (*place, node.item.name))
            return [replace(node, children=(*keys, item)) for item in items]
        groups: list[list[Node]] = []
        room = 0
        for field in node.children:
            for number, piece in enumerate(divided(field, (*place, field.name))):
                follows_its_own_field = number > 0
                if follows_its_own_field or leaf_count(piece) > room:
                    groups.append([])
                    room = most_leaves
                groups[-1].append(piece)
                room -= leaf_count(piece)
        return [replace(node, children=tuple(group)) for group in groups]

    return divided(column, (column.name,))


def _is_plain(node: Node) -> bool:
    if node.kind in ("leaf", "union") or node.annotation or node.key_field:
        return False
    # Which stored field another spelling stands for can be told only among all of them.
    has_other_spellings = any(field.spellings for field in node.children)
    # A part may store such a list as a map, which has both fields.
    return not (has_other_spellings or is_entry_list(node))


def continued_places(current: Node, following: Node | None) -> tuple[Place, ...]:
    """The places of a slice that have more leaves in the next, outermost first."""
    places: list[Place] = []
    place: Place = ()
    while following and following.name == current.name:
        place = (*place, current.name)
        places.append(place)
        current = current.children[-1]
        following = following.children[0] if following.kind == "struct" else following.item
    return tuple(places)


@functools.lru_cache(maxsize=2)  # it is asked again for each batch of rows
def narrowed(node: Node, wanted: Node) -> Node:
    """`node` with only those fields of its structs that `wanted` has.

    A struct that has none of them keeps its first, which tells where the struct is null.
    """
    return _narrowed(node, wanted)


def _narrowed(node: Node, wanted: Node) -> Node:
    if node.kind != "struct" or wanted.kind != "struct":
        return node
    if any(field.spellings for field in wanted.children):
        return node
    by_name = {field.name: field for field in wanted.children}
    fields = [_narrowed(own, by_name[own.name]) for own in node.children if own.name in by_name]
    return replace(node, children=tuple(fields or [_any_one_field(node)]))


def _any_one_field(struct: Node) -> Node:
    """A struct's first field, and of a struct below it again only the first."""
    first = struct.children[0]
    return replace(first, children=(_any_one_field(first),)) if first.kind == "struct" else first


def leaves_of(stored: Stored, whole: Node, kept: Node, first_leaf: int) -> Iterator[int]:
    """The numbers of the leaves that `kept` has of `whole`, which is the node of `stored`."""
    if kept.kind != "struct":
        yield from range(first_leaf, first_leaf + stored.leaf_count)
        return
    kept_fields = {field.name: field for field in kept.children}
    # By position, since a table may have other names for the fields than its files do.
    for child, field in zip(stored.children, whole.children, strict=True):
        if field.name in kept_fields:
            yield from leaves_of(child, field, kept_fields[field.name], first_leaf)
        first_leaf += child.leaf_count
