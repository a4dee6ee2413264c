"""A schema as a tree of structs, lists, maps and leaves, whichever way a writer spelled it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from mapflat.errors import RefusedError, damaged
from mapflat.parquet import types, wire
from mapflat.parquet.types import Scalar

# The field names from the root to a node. A list's child is `element`; a map's are `key`, `value`.
Place = tuple[str, ...]

MAX_GROUP_DEPTH = 256
# The numbers of the converted types that annotate groups.
_MAP = 1
_MAP_KEY_VALUE = 2
_LIST = 3


class Node(Struct, frozen=True, omit_defaults=True, gc=False, cache_hash=True):
    """A field. A union, which holds one of its children in each row, comes from parsed JSON."""

    name: str
    kind: Literal["leaf", "struct", "list", "map", "union"] = "leaf"
    children: tuple[Node, ...] = ()
    scalar: Scalar = types.NULL
    required: bool = False
    field_id: int | None = None
    annotation: bytes = b""  # the encoded logical type of a struct such as VARIANT
    # Only in a unified schema: the names that other parts have for it, and whether a rule casts it.
    spellings: tuple[str, ...] = ()
    cast: bool = False
    # Only on a struct that stands for a keyed list: the field that is its entries' key.
    key_field: str = ""

    @property
    def entry_list(self) -> Node:
        """The list that a struct with a `key_field` stands for."""
        return replace(self, kind="list", children=self.children[-1].children, key_field="")

    @property
    def item(self) -> Node:
        """A list's element or a map's value."""
        return self.children[-1]

    @property
    def key(self) -> Node:
        return self.children[0]

    def child(self, name: str) -> Node | None:
        return next((child for child in self.children if child.name == name), None)

    def walk(self, place: Place = ()) -> Iterator[tuple[Place, Node]]:
        """Every node below this one, parents first."""
        for child in self.children:
            below = (*place, child.name)
            yield below, child
            if child.children:
                yield from child.walk(below)

    def __str__(self) -> str:
        if self.kind == "leaf":
            return str(self.scalar)
        if self.annotation:
            return types.annotation_name(self.annotation)
        if self.key_field:
            return str(self.entry_list)
        if self.kind in ("list", "map"):
            return f"{self.kind}<{', '.join(map(str, self.children))}>"
        fields = ", ".join(f"{child.name}: {child}" for child in self.children)
        return f"{self.kind}<{fields}>"


# For operations on a vector that need to know only that it is a leaf.
ANY_LEAF = Node("")


def as_written(node: Node) -> Node:
    """A unified field as a file's schema can hold it, without how it was read from the parts."""
    if not (node.children or node.spellings or node.cast):
        return node
    children = tuple(map(as_written, node.children))
    return replace(node, children=children, spellings=(), cast=False)


def dotted(place: Place) -> str:
    return ".".join(place)


class Stored(Struct, frozen=True, gc=False):
    """A schema element with its children, exactly as the footer has it."""

    element: wire.SchemaElement
    children: tuple[Stored, ...]
    is_leaf: bool
    repeated: bool
    leaf_count: int

    @classmethod
    def of(cls, element: wire.SchemaElement, children: tuple[Stored, ...] = ()) -> Stored:
        is_leaf = not children and element.type is not None
        leaf_count = int(is_leaf)
        for child in children:
            leaf_count += child.leaf_count
        return cls(element, children, is_leaf, element.repetition == wire.REPEATED, leaf_count)

    @property
    def container(self) -> Literal["list", "map"] | None:
        """What the group is annotated as, provided that it has the shape for it."""
        if len(self.children) != 1 or not self.children[0].repeated:
            return None
        logical = self.element.logical or wire.NO_LOGICAL_TYPE
        converted = self.element.converted_type
        if logical.list or converted == _LIST:
            return "list"
        is_map = logical.map or converted in (_MAP, _MAP_KEY_VALUE)
        has_key_and_at_most_a_value = len(self.children[0].children) in (1, 2)
        return "map" if is_map and has_key_and_at_most_a_value else None

    @property
    def wraps_element(self) -> bool:
        """Whether this list's repeated group only wraps the element, rather than being it."""
        middle = self.children[0]
        legacy_names = ("array", f"{self.element.name}_tuple")
        return (
            len(middle.children) == 1
            and not middle.children[0].repeated
            and middle.element.name not in legacy_names
        )


def stored_tree(elements: list[wire.SchemaElement]) -> Stored:
    """The tree that a footer lists depth first. Groups without leaves hold no data; they go."""
    remaining = iter(elements)

    def take(depth: int) -> Stored:
        if depth > MAX_GROUP_DEPTH:
            raise RefusedError(
                f"the schema nests more than {MAX_GROUP_DEPTH} groups deep",
                "Rewrite the file with less nesting.",
            )
        element = next(remaining, None)
        if element is None:
            raise damaged("its schema ends early")
        if not element.num_children:
            return Stored.of(element)
        children = [take(depth + 1) for _ in range(element.num_children)]
        with_leaves = [child for child in children if child.leaf_count]
        return Stored.of(element, tuple(with_leaves))

    root = take(0)
    if next(remaining, None) is not None:
        raise damaged("its schema has elements outside the root")
    return root


def logical_tree(root: Stored) -> Node:
    """The schema with each list and map as one node, whichever encoding the footer has for it."""
    return Node("", "struct", _fields(root), required=True)


def _fields(group: Stored) -> tuple[Node, ...]:
    names = [child.element.name for child in group.children]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise RefusedError(f"two fields are named {twice!r}", "Rewrite the file with one renamed.")
    return tuple(map(_field, group.children, names))


def _field(stored: Stored, name: str) -> Node:
    if stored.repeated:
        item = replace(_value(stored, "element"), field_id=None)
        return Node(name, "list", (item,), required=True, field_id=stored.element.field_id)
    return _value(stored, name)


def _value(stored: Stored, name: str) -> Node:
    """The type of one value of the element, whether or not the element repeats."""
    element = stored.element
    required = element.repetition != wire.OPTIONAL
    if stored.is_leaf:
        return Node(name, "leaf", (), types.scalar_of(element), required, element.field_id)
    container = stored.container
    if container is None:
        fields = _fields(stored)
        return Node(
            name,
            "struct",
            fields,
            required=required,
            field_id=element.field_id,
            annotation=element.opaque,
        )
    middle = stored.children[0]
    children: tuple[Node, ...]
    if container == "map":
        key, *values = middle.children
        value = _field(values[0], "value") if values else Node("value")
        children = (_field(key, "key"), value)
    else:
        item = middle.children[0] if stored.wraps_element else middle
        children = (_value(item, "element"),)
    return Node(name, container, children, required=required, field_id=element.field_id)


def elements_of(node: Node) -> list[wire.SchemaElement]:
    """A field in the standard three-level encoding, depth first."""
    if node.kind == "leaf":
        elements = [types.element_of(node.scalar)]
    else:
        elements = _groups_of(node)
        for child in node.children:
            elements += elements_of(child)
    head = elements[0]
    head.name = node.name
    head.field_id = node.field_id
    head.repetition = wire.REQUIRED if node.required else wire.OPTIONAL
    return elements


def _groups_of(node: Node) -> list[wire.SchemaElement]:
    """The elements above a container's children: a struct's one, or a list's or map's two."""
    inner = wire.SchemaElement(num_children=len(node.children))
    if node.kind not in ("list", "map"):
        inner.opaque = node.annotation
        return [inner]
    inner.repetition = wire.REPEATED
    outer = wire.SchemaElement(num_children=1, opaque=node.annotation)
    if node.kind == "map":
        inner.name = "key_value"
        outer.converted_type = _MAP
        outer.logical = wire.LogicalType(map=wire.Empty())
    else:
        inner.name = "list"
        outer.converted_type = _LIST
        outer.logical = wire.LogicalType(list=wire.Empty())
    return [outer, inner]
