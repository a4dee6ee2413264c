"""How a published flat table may grow: what stays as it is, and whose chunks can be copied."""

from __future__ import annotations

from collections.abc import Collection

from msgspec.structs import replace

from mapflat.flatten.columns import Blank, Branch, FlatTable
from mapflat.flatten.json_numbers import FLOAT, INT, Numbers
from mapflat.flatten.layout import PublishedPaths, PublishedPlaces
from mapflat.flatten.paths import Path
from mapflat.parquet import types
from mapflat.parquet.schema import Node, Place

_JSON_ROLES = ("json", "other", "shadowed")
# Keys of these kinds keep their text when their type is widened.
_SPELLED_ALIKE = ("int", "uint", *types.TEXT_KINDS)


def columns_that_stay(published: FlatTable, root: Node, fields: Collection[str]) -> FlatTable:
    """The published columns that come from `fields`, and still have a place in `root`."""
    paths: set[Path] = {()}

    def visit(branch: Branch, node: Node | None) -> None:
        if node is None or not _has_same_shape(branch.node, node):
            return
        paths.add(branch.path)
        by_name = {child.name: child for child in node.children}
        for child in branch.children:
            visit(child, by_name.get(child.node.name))

    nodes = {node.name: node for node in root.children}
    for branch in published.branch().children:
        if branch.node.name in fields:
            visit(branch, nodes.get(branch.node.name))
    columns = tuple(column for column in published.columns if column.path in paths)
    containers = tuple(container for container in published.containers if container.path in paths)
    return FlatTable(published.name, published.root, columns, containers)


def _has_same_shape(old: Node, new: Node) -> bool:
    if old.kind != new.kind:
        return False
    if old.kind != "map" or old.key.scalar == new.key.scalar:
        return True
    return old.key.scalar.kind in _SPELLED_ALIKE and new.key.scalar.kind in _SPELLED_ALIKE


def published_places(published: FlatTable) -> PublishedPlaces:
    """For each list and map, the keys or indexes that have columns; for JSON, the numbers."""
    numbers: dict[Place, Numbers] = {}
    paths: dict[Place, set[Path]] = {}
    closed: set[Place] = set()

    def visit(branch: Branch, place: Place) -> None:
        if branch.node.kind in ("list", "map"):
            paths.setdefault(place, set()).update(child.path for child in branch.children)
            if "json" in branch.columns or "other" in branch.columns:
                closed.add(place)
        elif branch.node.kind == "union":
            _note_numbers(branch, numbers.setdefault(place, Numbers()))
        for child in branch.children:
            visit(child, (*place, child.node.name))

    visit(published.branch(), ())
    places: PublishedPlaces = {}
    for place, paths_there in paths.items():
        places[place] = PublishedPaths(frozenset(paths_there), is_closed=place in closed)
    for place, numbers_there in numbers.items():
        places[place] = PublishedPaths(numbers=numbers_there)
    return places


def _note_numbers(union: Branch, numbers: Numbers) -> None:
    choices = {child.node.name for child in union.children}
    if FLOAT in choices:
        numbers.floats.add(union.path)
    if union.promoted_floats:
        numbers.promoted.add(union.path)
    elif INT in choices:
        numbers.unpromoted.add(union.path)


def promoted_paths(table: FlatTable) -> dict[Path, Path]:
    """The paths of parsed integers without a column, each with that of the floats they joined."""
    floats = (column.path for column in table.columns if column.role == "integer")
    moved = {(*path[:-1], INT): path for path in floats}
    return {integers: path for integers, path in moved.items() if not table.find(integers)}


def is_same_table(old: FlatTable, new: FlatTable) -> bool:
    """Whether files of `old` can lie beside files of `new` as they are.

    Names and the row number are not compared, since they follow from the rest.
    """
    return old.root == new.root and _meanings(old) == _meanings(new)


def _meanings(table: FlatTable) -> set[tuple[object, ...]]:
    meanings: set[tuple[object, ...]] = set()

    def visit(branch: Branch) -> None:
        for child in branch.children:
            meanings.add((child.path, child.blank_below(branch.node), frozenset(child.columns)))
            visit(child)

    visit(table.branch())
    return meanings


def fields_to_encode_again(old: FlatTable, new: FlatTable) -> set[str]:
    """The fields whose rows would read differently if `old`'s chunks were copied into `new`.

    For all others, each old column keeps its chunks, and each new column is null in the old rows.
    """
    old_fields = {branch.path: branch for branch in old.branch().children}
    comparison = _TableComparison(old, new)
    return {
        branch.node.name
        for branch in new.branch().children
        if not comparison.can_copy(old_fields.get(branch.path), branch, new.root)
    }


def _blank_of_missing(parent: Node) -> Blank:
    """What a path is in rows that were written before it was known."""
    return "null" if parent.kind == "struct" else "absent"


class _TableComparison:
    def __init__(self, old: FlatTable, new: FlatTable) -> None:
        self._old_table = old
        self._new_table = new

    def can_copy(self, old: Branch | None, new: Branch, parent: Node) -> bool:
        """Whether the old chunks at and below a path give the same values in the new table."""
        if old is None:
            return new.blank_below(parent) == _blank_of_missing(parent)
        if old.node.kind != new.node.kind or bool(old.whole) != bool(new.whole):
            return False
        if old.node.kind == "map" and old.node.key != new.node.key:
            return False
        if not _blank_rows_read_alike(old, new, parent) or not self._has_same_chunks(old, new):
            return False

        old_children = {child.path: child for child in old.children}
        new_paths = {child.path for child in new.children}
        if not old_children.keys() <= new_paths:
            return False
        # The old rows may have a new key, or items at a new index, in their JSON column.
        if "other" in old.columns and len(new_paths) > len(old_children):
            return False
        return all(
            self.can_copy(old_children.get(child.path), child, new.node) for child in new.children
        )

    def _has_same_chunks(self, old: Branch, new: Branch) -> bool:
        for role, column in old.columns.items():
            if role not in new.columns:
                return False
            old_field = replace(self._old_table.field(column), name="", field_id=None)
            new_field = replace(self._new_table.field(new.columns[role]), name="", field_id=None)
            if old_field != new_field:
                return False
            if role in _JSON_ROLES and old.node.children != new.node.children:
                return False
            # A target may store two types alike.
            if role == "value" and old.node.scalar != new.node.scalar:
                return False
        return True


def _blank_rows_read_alike(old: Branch, new: Branch, parent: Node) -> bool:
    """Whether the old rows without a value at the path mean the same in the new table."""
    old_blank = old.blank_below(parent)
    if old_blank in old.columns:  # a companion marks them, and it is copied too
        return True
    return old_blank == new.blank_below(parent) and old_blank not in new.columns
