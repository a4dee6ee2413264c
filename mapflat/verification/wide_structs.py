"""Comparing a column that DuckDB cannot hold whole, in slices of the fields of its structs.

Each slice is a pass over the rows. DuckDB would decode all fields to tell where a struct is null,
so it is shown the parts under footers that name only the slice's leaves.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from mapflat.flatten.columns import COMPANION_ROLES, Branch, Container, FlatTable
from mapflat.flatten.paths import Path
from mapflat.ledger.manifest import MAIN_TABLE
from mapflat.parquet.schema import Node, Place
from mapflat.parquet.struct_slices import continued_places, leaf_count, slices_of
from mapflat.verification.arrays import Mask
from mapflat.verification.slice_state import SliceState
from mapflat.verification.task import ComparisonTask
from mapflat.verification.verdict import Difference, LargeRowsError

# A slice that proves too large is divided into about so many.
_DIVISOR = 4


class _TableField(NamedTuple):
    table: str
    node: Node


def _sliced_field(task: ComparisonTask) -> _TableField:
    """The task's one column or, if that is exploded, the item in its child table."""
    (column,) = task.fields.values()
    if task.is_exploded(column.name):
        return _TableField(column.name, column.item)
    return _TableField(MAIN_TABLE, column)


def can_divide(task: ComparisonTask) -> bool:
    """Whether the task's one column has a struct whose fields have columns of their own."""
    return len(task.fields) == 1 and len(_divided(task, _sliced_field(task).node)) > 1


def compare_in_slices(
    task: ComparisonTask, compare: Callable[[ComparisonTask], Difference | None]
) -> Difference | None:
    """The first difference in the first slice that has one."""
    waiting = _divided(task, _sliced_field(task).node)
    filled: dict[Place, Mask] = {}
    has_large_rows = False
    while waiting:
        current = waiting[0]
        continued = continued_places(current, waiting[1] if len(waiting) > 1 else None)
        state = SliceState(continued, filled)
        of_slice = _task_of_slice(task, current, continued)
        try:
            difference = compare(replace(of_slice, sliced=state, has_large_rows=has_large_rows))
        except LargeRowsError:
            if has_large_rows:
                raise
            smaller = _divided(task, current)
            waiting[:1] = smaller
            has_large_rows = len(smaller) == 1
            continue
        if difference:
            return difference
        filled = state.finish()
        has_large_rows = False
        del waiting[0]
    return None


def _divided(task: ComparisonTask, node: Node) -> list[Node]:
    # A column other than a companion holds whole values, such as JSON.
    held_whole = {
        place
        for place, branch in _branches_in(task.tables[_sliced_field(task).table].table, node)
        if not branch.columns.keys() <= set(COMPANION_ROLES)
    }
    most_leaves = min(leaf_count(node) // _DIVISOR, task.capacity.tuning.leaves_verified_at_once)
    slices = slices_of(node, max(most_leaves, 1), lambda place, _: place not in held_whole)
    assert _places_in(slices) == _places_in([node])
    return slices


def _places_in(slices: Iterable[Node]) -> set[Place]:
    return {place for node in slices for place, _ in node.walk()}


def _branches_in(table: FlatTable, column: Node) -> Iterator[tuple[Place, Branch]]:
    """The branches of a column or of a slice of it, parents first, each with its place."""
    top = table.find((column.name,))
    pending: list[tuple[Place, Node, Branch]] = [((column.name,), column, top)] if top else []
    while pending:
        place, node, branch = pending.pop()
        yield place, branch
        nodes = {child.name: child for child in node.children}
        for child in reversed(branch.children):
            if child.node.name in nodes:
                pending.append(((*place, child.node.name), nodes[child.node.name], child))


def _task_of_slice(
    task: ComparisonTask, node: Node, continued: Collection[Place]
) -> ComparisonTask:
    (column,) = task.fields.values()
    table_name = _sliced_field(task).table
    selected = task.tables[table_name]
    selected = selected.of_table(_table_of_slice(selected.table, node, continued))
    if table_name != MAIN_TABLE:
        node = replace(column, children=(*column.children[:-1], node))
    size = task.source.decoded_sizes.get(column.name, 0) * leaf_count(node) // leaf_count(column)
    return replace(
        task,
        source=replace(task.source, decoded_sizes={column.name: size}),
        tables=task.tables | {table_name: selected},
        fields={column.name: node},
    )


def _table_of_slice(table: FlatTable, node: Node, continued: Collection[Place]) -> FlatTable:
    """The table with only a slice of one field, less the companions that a later slice checks."""
    branches = list(_branches_in(table, node))
    with_columns = {branch.path for place, branch in branches if place not in continued}

    def is_of_another_field(path: Path) -> bool:
        return path[:1] != (node.name,)

    columns = [c for c in table.columns if c.path in with_columns or is_of_another_field(c.path)]
    containers = [
        container for container in table.containers if is_of_another_field(container.path)
    ]
    containers += [
        Container(branch.path, branch.blank) for _, branch in branches if not branch.whole
    ]
    fields = tuple(node if field.name == node.name else field for field in table.root.children)
    root = replace(table.root, children=fields)
    return FlatTable(table.name, root, tuple(columns), tuple(containers))
