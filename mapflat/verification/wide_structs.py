"""Comparing a struct that DuckDB cannot hold whole, in slices of its fields.

Each slice is a pass over the rows. DuckDB would decode all fields to tell where the struct is null,
so it is shown the part under a footer that names only the slice's leaves.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from msgspec.structs import replace

from mapflat.flatten.columns import FlatTable
from mapflat.flatten.paths import Path
from mapflat.ledger.manifest import MAIN_TABLE
from mapflat.parquet.schema import Node, Place
from mapflat.parquet.struct_slices import continued_structs, leaf_count, slices_of
from mapflat.verification.arrays import Mask
from mapflat.verification.task import ComparisonTask, SharedStructs
from mapflat.verification.verdict import Difference, LargeRowsError

# A slice that proves too large is divided into about so many.
_DIVISOR = 4


def can_divide(task: ComparisonTask) -> bool:
    """Whether the task's one column is a struct whose fields have columns of their own."""
    return len(task.fields) == 1 and len(_divided(task, *task.fields.values())) > 1


def compare_in_slices(
    task: ComparisonTask, compare: Callable[[ComparisonTask], Difference | None]
) -> Difference | None:
    """The first difference in the first slice that has one."""
    waiting = _divided(task, *task.fields.values())
    filled: dict[Path, Mask] = {}
    while waiting:
        current = waiting.pop(0)
        continued = continued_structs(current, waiting[0] if waiting else None)
        for place in continued:
            filled.setdefault(place, np.zeros(task.main.rows, np.bool_))
        of_slice = _task_of_slice(task, current, SharedStructs(continued, filled))
        try:
            difference = compare(of_slice)
            is_too_large = False
        except LargeRowsError:  # which would keep the failed attempt's batches in memory
            is_too_large = True
        if is_too_large:
            smaller = _divided(task, current)
            if len(smaller) > 1:
                waiting[:0] = smaller
                continue
            difference = compare(replace(of_slice, has_large_rows=True))
        if difference:
            return difference
        filled = {place: filled[place] for place in continued}
    return None


def _divided(task: ComparisonTask, node: Node) -> list[Node]:
    def is_divisible(place: Place) -> bool:
        branch = task.main.table.find(place)
        return branch is not None and not branch.whole

    most_leaves = min(leaf_count(node) // _DIVISOR, task.capacity.tuning.leaves_verified_at_once)
    slices = slices_of(node, max(most_leaves, 1), is_divisible)
    assert sum(map(leaf_count, slices)) == leaf_count(node)
    return slices


def _task_of_slice(task: ComparisonTask, node: Node, shared: SharedStructs) -> ComparisonTask:
    table = _table_of_slice(task.main.table, node, shared.continued)
    size = task.source.decoded_sizes.get(node.name, 0)
    size = size * leaf_count(node) // leaf_count(task.fields[node.name])
    return replace(
        task,
        source=replace(task.source, decoded_sizes={node.name: size}),
        tables={MAIN_TABLE: replace(task.main, table=table)},
        fields={node.name: node},
        shared_structs=shared,
    )


def _table_of_slice(table: FlatTable, node: Node, continued: Sequence[Path]) -> FlatTable:
    """A struct's companions go with its last slice, which knows whether any field has a value."""
    fields = [node if field.name == node.name else field for field in table.root.children]
    columns = tuple(
        column
        for column in table.columns
        if _is_in(node, column.path) and column.path not in continued
    )
    containers = tuple(container for container in table.containers if _is_in(node, container.path))
    return FlatTable(table.name, replace(table.root, children=tuple(fields)), columns, containers)


def _is_in(column: Node, path: Path) -> bool:
    if path[:1] != (column.name,):
        return False
    node = column
    for step in path[1:]:
        if node.kind != "struct":
            break
        field = node.child(str(step))
        if field is None:
            return False
        node = field
    return True
