"""Marking the INT96 leaves of a schema that hold times without a zone."""

from __future__ import annotations

from collections.abc import Collection

from msgspec.structs import replace

from mapflat.parquet.schema import Node, Place


def as_meant(node: Node, wall_clock: Collection[Place], place: Place = ()) -> Node:
    """A part's schema, in which the INT96 leaves at the places `wall_clock` have no zone."""
    if place in wall_clock:
        return replace(node, scalar=replace(node.scalar, utc=False))
    if not wall_clock or not node.children:
        return node
    children = (as_meant(child, wall_clock, (*place, child.name)) for child in node.children)
    return replace(node, children=tuple(children))
