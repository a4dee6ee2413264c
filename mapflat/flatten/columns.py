"""The one description of flat columns, which the checks, unflatten, lineage and DDL all read."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from mapflat.flatten.keyed import ORDER
from mapflat.flatten.paths import Path, describe, step_into
from mapflat.flatten.survey import Role
from mapflat.flatten.tables import ROW, carried_name
from mapflat.parquet import types
from mapflat.parquet.schema import Node, Place, as_written
from mapflat.parquet.vector import Vector

# What a path is in a row where no column at or below it has a value and no companion is true.
Blank = Literal["absent", "null", "empty"]
WHOLE_ROLES: tuple[Role, ...] = ("value", "json", "kept")
ENTRY_ROLES: tuple[Role, ...] = ("other", "shadowed")
COMPANION_ROLES: tuple[Role, ...] = ("null", "empty")
# The columns that are true in some rows, and null in the others.
MARK_ROLES: tuple[Role, ...] = (*COMPANION_ROLES, "integer")
# The name of a column that has been planned but not yet named.
UNNAMED = ""


class FlatColumn(Struct, frozen=True, omit_defaults=True, gc=False):
    """A column of the output.

    Its role says what it holds of `path`: the `value` itself, the value as `json` or `kept`
    nested; as JSON, the `other` items or a map's `shadowed` entries; true where the path is
    `null` or `empty`, or where a parsed float was an `integer`; or, with no path, the `row` number.
    """

    name: str
    path: Path
    role: Role = "value"
    blank: Blank = "absent"
    # The type in the file, where a target cannot read the source's own.
    stored: types.Scalar | None = None
    # The column's id in an Iceberg table, which takes the place of any that the source gave it.
    field_id: int | None = None


# Reads flat columns of one type end to end. What lies under a leaf's nulls is arbitrary.
Read = Callable[..., Vector]


class Container(Struct, frozen=True, omit_defaults=True, gc=False):
    """A struct, list or map that was taken apart."""

    path: Path
    blank: Blank = "absent"


class Branch(Struct, gc=False):
    """A path with the columns that stand for it, and the paths below it."""

    path: Path
    node: Node
    blank: Blank = "absent"
    columns: dict[Role, FlatColumn] = {}
    children: list[Branch] = []
    # The one column that holds the value, unless it was taken apart.
    whole: FlatColumn | None = None

    @property
    def promoted_floats(self) -> Branch | None:
        """The floats of a parsed JSON value, if their column holds its integers too."""
        if self.node.kind != "union":
            return None
        return next((child for child in self.children if "integer" in child.columns), None)

    def blank_below(self, parent: Node) -> Blank:
        """The blank as it reads below `parent`: a struct's field is null, never absent."""
        return "null" if self.blank == "absent" and parent.kind == "struct" else self.blank


class FlatTable(Struct, frozen=True, omit_defaults=True, dict=True, cache_hash=True):
    """How a table was flattened."""

    name: str  # that of the exploded column, or empty for the dataset's main table
    root: Node
    columns: tuple[FlatColumn, ...]
    containers: tuple[Container, ...] = ()

    @functools.cached_property
    def _branches(self) -> dict[Path, Branch]:
        return _branches_of(self)

    @property
    def is_child(self) -> bool:
        """Whether its rows are the items of an exploded column."""
        return bool(self.name)

    @property
    def fields(self) -> tuple[Node, ...]:
        """The schema of the flat file."""
        return _fields_of(self)

    def branch(self, *path: str | int) -> Branch:
        return self._branches[path]

    def find(self, path: Path) -> Branch | None:
        return self._branches.get(path)

    def field(self, column: FlatColumn) -> Node:
        """The column as the flat file's schema has it."""
        source = self._branches[column.path].node
        field = flat_field(column.name, column.role, source, plain=len(column.path) == 1)
        if column.field_id is not None:
            field = replace(field, field_id=column.field_id)
        if column.stored:
            field = replace(field, scalar=column.stored)
        return field

    def is_key_order(self, column: FlatColumn) -> bool:
        """Whether it is the column that has the order of a keyed list."""
        if not column.path or column.path[-1] != ORDER:
            return False
        parent = self._branches[column.path[:-1]]
        return bool(parent.node.key_field)

    def source_place(self, path: Path) -> Place:
        """The place in the source's schema that the values at a path come from."""
        place = []
        if self.is_child:
            if carried := carried_name(str(path[0])):
                return (carried,)
            place.append(self.name)
        parent = self.root
        for depth in range(1, len(path) + 1):
            node = self._branches[path[:depth]].node
            if not parent.key_field:  # the fields that stand for a keyed list are not the source's
                place.append(node.name)
            parent = node
        return tuple(place)

    def source(self, column: FlatColumn) -> str:
        """Where the column comes from, for people."""
        if column.role == "row":
            return "row number"
        if self.is_key_order(column):
            return f"the keys of {self.path_text(column.path[:-1])} in their order, as JSON"
        text = self.path_text(column.path)
        if column.role == "other" and self._branches[column.path].node.kind == "list":
            return f"{text}, items past the last column, as JSON"
        return text + _ROLE_NOTES.get(column.role, "")

    def path_text(self, path: Path) -> str:
        """A path as people write it in the source; or in words, for what exploding adds."""
        text = describe(self.root, path)
        if not self.is_child:
            return text
        if path and (carried := carried_name(str(path[0]))):
            return f"{carried} of the row that has this item of {self.name}"
        if path == (ROW,):
            return f"number of the row that has this item of {self.name}"
        if path == ("index",):
            return f"position in {self.name}, from 0"
        # The item's own name, such as `element`, is the writer's and no part of any query.
        below = text.removeprefix(describe(self.root, path[:1]))
        _row, _index_or_key, item, *_carried = self.root.children
        if path[:1] == (item.name,):
            return f"{self.name}[*]{below}"
        return f"key in {self.name}{below}"


# One table is met again and again: in every file of a dataset, as written and as read back.
@functools.lru_cache(maxsize=2)
def _branches_of(table: FlatTable) -> dict[Path, Branch]:
    tree = _BranchTree(table.root)
    branches = tree.branches
    for column in table.columns:
        branch = branches.get(column.path) or tree.add(column.path)
        branch.columns[column.role] = column
        if column.role in WHOLE_ROLES:
            branch.whole = column
            branch.blank = column.blank
    for container in table.containers:
        branch = branches.get(container.path) or tree.add(container.path)
        branch.blank = container.blank
    for branch in branches.values():
        if branch.node.kind == "list":
            branch.children.sort(key=lambda child: child.path[-1])
    return branches


class _BranchTree:
    def __init__(self, root: Node) -> None:
        self.branches: dict[Path, Branch] = {(): Branch((), root)}
        # The fields of each struct by name, since one may have thousands.
        self._fields: dict[Path, dict[str, Node]] = {}

    def add(self, path: Path) -> Branch:
        """Add a new path's branch, and any above it. Raises KeyError if the schema lacks it."""
        above = path[:-1]
        parent = self.branches.get(above) or self.add(above)
        if parent.node.kind == "struct":
            if above not in self._fields:
                self._fields[above] = {field.name: field for field in parent.node.children}
            node = self._fields[above][str(path[-1])]
        else:
            node = step_into(parent.node, path[-1])
        branch = Branch(path, node)
        self.branches[path] = branch
        parent.children.append(branch)
        return branch


@functools.lru_cache(maxsize=2)
def _fields_of(table: FlatTable) -> tuple[Node, ...]:
    return tuple(map(table.field, table.columns))


_ROLE_NOTES = {
    "json": " as JSON",
    "other": ", keys without a column, as JSON",
    "shadowed": ", entries shadowed by a repeated key, as JSON",
    "integer": " was an integer",
    "null": " is null",
    "empty": " is there but holds no value",
}


def flat_field(name: str, role: Role, node: Node, *, plain: bool) -> Node:
    """The schema of a flat column that comes from `node`, which is `plain` if it is top-level."""
    if role in ("value", "kept"):
        if plain:
            return replace(as_written(node), name=name)
        if node.kind == "leaf":
            return Node(name, scalar=node.scalar)
        return replace(as_written(node), name=name, required=False, field_id=None)
    if role == "row":
        return Node(name, scalar=types.INT64, required=True)
    return Node(name, scalar=types.BOOL if role in MARK_ROLES else types.STRING)
