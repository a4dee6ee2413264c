"""Working out from a survey which flat columns a table needs, companions included."""

from __future__ import annotations

from mapflat.flatten.columns import (
    COMPANION_ROLES,
    ENTRY_ROLES,
    UNNAMED,
    Blank,
    Branch,
    Container,
    FlatColumn,
    FlatTable,
)
from mapflat.flatten.json_numbers import FLOAT, INT
from mapflat.flatten.layout import Layout
from mapflat.flatten.paths import Path, sorted_steps, step_into
from mapflat.flatten.survey import PathCounts, Role, Survey
from mapflat.flatten.tables import Table
from mapflat.parquet.schema import Node, Place

_NEVER_SEEN = PathCounts()


def plan_columns(
    table: Table, survey: Survey, layout: Layout, published: FlatTable | None = None
) -> FlatTable:
    """The columns, still without names, that hold the surveyed rows and lose nothing.

    They include the `published` columns, and can hold the rows that those have.
    """
    planner = _ColumnPlanner(table, survey, layout, published)
    for node in table.root.children:
        path = (node.name,)
        columns_before = len(planner.columns)
        blank = planner.plan(node, table.root, path, place=path, parent_values=survey.rows)
        if len(planner.columns) == columns_before:  # a column without values still leaves a trace
            role: Role = "null" if blank == "null" else "empty"
            planner.columns.append(FlatColumn(UNNAMED, path, role))
    return FlatTable(table.name, table.root, tuple(planner.columns), tuple(planner.containers))


class _ColumnPlanner:
    def __init__(
        self, table: Table, survey: Survey, layout: Layout, published: FlatTable | None
    ) -> None:
        self._table = table
        self._survey = survey
        self._layout = layout
        self._published = published
        self._steps_below: dict[Path, list[str | int]] = {}
        for path in filter(None, survey.path_counts):
            self._steps_below.setdefault(path[:-1], []).append(path[-1])
        self.columns: list[FlatColumn] = []
        self.containers: list[Container] = []

    def plan(self, node: Node, parent: Node, path: Path, place: Place, parent_values: int) -> Blank:
        """Add the columns at and below a path, and return its blank.

        Its parent has a value in `parent_values` rows.
        """
        counts = self._survey.path_counts.get(path, _NEVER_SEEN)
        old = self._published.find(path) if self._published else None
        old_roles = old.columns if old else ()

        old_blanks = self._published_blanks(old, parent, path) if self._published else ()
        blanks: list[Blank] = []
        if (parent.kind != "struct" and counts.seen != parent_values) or "absent" in old_blanks:
            blanks.append("absent")
        if counts.null or "null" in old_blanks:
            blanks.append("null")
        if counts.empty or "empty" in old_blanks:
            blanks.append("empty")
        # The first kind of blank that occurs goes without saying; each other one gets a companion.
        blank = blanks.pop(0) if blanks else "absent"

        whole_role = "value" if node.kind == "leaf" else self._role_if_whole(place)
        if whole_role:
            self.columns.append(FlatColumn(UNNAMED, path, whole_role, blank))
            if node.name == FLOAT and self._merges_numbers(parent, path[:-1], place[:-1]):
                self.columns.append(FlatColumn(UNNAMED, path, "integer"))
        else:
            self.containers.append(Container(path, blank))
            values = counts.seen - counts.null
            for step, child in self._children(node, path, place, old):
                self.plan(child, node, (*path, step), (*place, child.name), values)
            for role in ENTRY_ROLES:
                if (path, role) in self._survey.extras or role in old_roles:
                    self.columns.append(FlatColumn(UNNAMED, path, role))
        for role in COMPANION_ROLES:
            if role in blanks or role in old_roles:
                self.columns.append(FlatColumn(UNNAMED, path, role))
        return blank

    def _published_blanks(self, old: Branch | None, parent: Node, path: Path) -> list[Blank]:
        """The kinds of blank that a path may be in the published rows."""
        if old:
            marked: list[Blank] = ["null", "empty"]
            return [old.blank_below(parent), *(kind for kind in marked if kind in old.columns)]
        old_parent = self._published.find(path[:-1]) if self._published else None
        if not old_parent:
            return []
        if parent.kind != "struct":
            return ["absent"]
        # A field that was published, and has no columns that stay, is converted from scratch.
        was_published = old_parent.node.child(str(path[-1])) is not None
        return [] if was_published else ["null"]

    def _role_if_whole(self, place: Place) -> Role | None:
        """The role of a container's one column, or None if it is taken apart."""
        mode = self._table.at(place).mode
        if mode == "keep":
            return "kept"
        overflow = self._layout.get(place)
        if mode == "json" or (overflow and not overflow.promoted):
            return "json"
        return None

    def _merges_numbers(self, node: Node, path: Path, place: Place) -> bool:
        """Whether it is a value of parsed JSON whose integers go with its floats."""
        return (
            node.kind == "union" and place in self._layout and path in self._layout[place].promoted
        )

    def _children(
        self, node: Node, path: Path, place: Place, old: Branch | None
    ) -> list[tuple[str | int, Node]]:
        """The fields, keys, indexes or JSON types below a path, in the order of their columns."""
        if node.kind == "struct":
            return [(field.name, field) for field in node.children]
        steps = set(self._steps_below.get(path, ()))
        if old:
            old_steps = {child.path[-1] for child in old.children}
            if self._merges_numbers(node, path, place) and not old.promoted_floats:
                old_steps.discard(INT)  # that column becomes the one of floats
            steps |= old_steps
        return [(step, step_into(node, step)) for step in sorted_steps(node, steps)]
