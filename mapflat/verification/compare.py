"""Running one task: both sides are streamed through DuckDB, as far as the first difference.

A column whose rows are too large for DuckDB is read again by pages, and one that it cannot read at
all is left to the content digest. Nothing is written.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa
from msgspec import Struct, structs
from msgspec.structs import replace

from mapflat.errors import RefusedError
from mapflat.execution.capacity import memory_slot
from mapflat.verification.arrays import (
    Columns,
    Numbers,
    array_of,
    indexes_of,
    items_of,
    owners_of,
    present,
)
from mapflat.verification.engine import DuckDbEngine, open_engine
from mapflat.verification.flat_rows import FlatRows
from mapflat.verification.schemas import beyond_duckdb
from mapflat.verification.selection import SelectedRows
from mapflat.verification.source_rows import folded_column, folder_rows
from mapflat.verification.table_rows import table_rows
from mapflat.verification.task import ComparisonTask
from mapflat.verification.verdict import (
    DamagedError,
    Difference,
    LargeRowsError,
    MismatchError,
    Substitute,
    UnreadableError,
    earliest,
)
from mapflat.verification.wide_structs import can_divide, compare_in_slices

# In a child table: the number of the parent's row, and the item's index or key.
_VALUES_THAT_PLACE_AN_ITEM = 2


class TaskFindings(Struct, frozen=True):
    difference: Difference | None = None
    substitutes: tuple[Substitute, ...] = ()


def run_task(task: ComparisonTask) -> TaskFindings:
    with memory_slot(task.capacity.unit_memory):
        if task.joins_tiny_parts and _passes_with_parts_joined(task):
            return TaskFindings()
        findings = _findings(replace(task, joins_tiny_parts=False))
    if not findings.difference:
        return findings
    difference = structs.replace(findings.difference, row=task.first_row + findings.difference.row)
    return TaskFindings(difference, findings.substitutes)


def _passes_with_parts_joined(task: ComparisonTask) -> bool:
    """Whether all cells are equal. If not, what is wrong is told from the parts as they are."""
    try:
        return _compare_cells(task) is None
    except (UnreadableError, LargeRowsError, MismatchError):
        return False


def _findings(task: ComparisonTask, *, in_slices: bool = False) -> TaskFindings:
    """Where DuckDB fails, the columns are halved until those to blame are known."""
    try:
        if in_slices:
            return TaskFindings(compare_in_slices(task, _compare_cells))
        return TaskFindings(_compare_cells(task))
    except (UnreadableError, LargeRowsError) as error:
        # The error itself would keep the failed attempt's batches in memory.
        reason = str(error)
        is_damaged = isinstance(error, DamagedError)
        has_large_rows = isinstance(error, LargeRowsError)

    if len(task.fields) + task.checks_row_numbers > 1:
        first, second = map(_findings, _halves(task))
        difference = earliest([first.difference, second.difference])
        return TaskFindings(difference, first.substitutes + second.substitutes)
    if has_large_rows and not in_slices and can_divide(task):
        return _findings(task, in_slices=True)
    if has_large_rows:
        return _findings(replace(task, has_large_rows=True))
    if not task.fields:
        raise MismatchError(f"the output's row numbers cannot be checked: {reason}")

    from mapflat.verification.digest import compare_digests  # it brings in the conversion's reader

    (name,) = task.fields
    difference = compare_digests(task, name)
    # The digest may tell what changed, but it cannot vouch for a damaged file.
    if is_damaged and not difference:
        raise RefusedError(
            f"column {name}: {reason}",
            "Keep the source, and check its files and the output's against their origin.",
        )
    return TaskFindings(difference, (Substitute(name, reason),))


def _halves(task: ComparisonTask) -> tuple[ComparisonTask, ComparisonTask]:
    fields = list(task.fields.items())
    half = len(fields) // 2
    return (
        replace(task, fields=dict(fields[:half])),
        replace(task, fields=dict(fields[half:]), checks_row_numbers=False),
    )


def _compare_cells(task: ComparisonTask) -> Difference | None:
    for node in task.fields_to_read.values():
        reason = beyond_duckdb(node)
        if reason:
            raise UnreadableError(reason)
    memory_limit = max(task.duckdb_memory, task.capacity.tuning.least_duckdb_memory)
    with open_engine(None if task.has_large_rows else memory_limit) as engine:
        return _RowComparison(engine, task).first_difference()


class _RowComparison:
    """Goes through the source's rows, and through the main table and the child tables with them."""

    def __init__(self, engine: DuckDbEngine, task: ComparisonTask) -> None:
        self._engine = engine
        self._task = task
        self._source_rows = task.partitions.rows
        main = task.main.narrowed(task.fields, with_row_numbers=task.checks_row_numbers)
        self._main = self._flat_rows(main, task.values_per_row)
        self._children: dict[str, FlatRows] = {}
        for name in filter(task.is_exploded, task.fields):
            selected = task.tables[name]
            values_per_item = task.value_count(name) // max(selected.rows, 1)
            values_per_item += _VALUES_THAT_PLACE_AN_ITEM + len(task.carried_by(name))
            self._children[name] = self._flat_rows(selected, values_per_item)

    def _flat_rows(self, selected: SelectedRows, values_per_row: int) -> FlatRows:
        task = self._task
        return FlatRows(
            self._engine,
            selected,
            values_per_row,
            task.capacity,
            has_large_rows=task.has_large_rows,
            sliced=task.sliced,
        )

    def first_difference(self) -> Difference | None:
        read = table_rows if self._task.source.table else folder_rows
        for columns, count in read(self._engine, self._task, self._main.batch_rows):
            difference = self._compare(columns, min(count, self._main.remaining))
            if difference:
                return difference
            columns.clear()  # before the next batch is decoded
        if self._main.selected.rows == self._source_rows:  # or else the caller has that to report
            self._require_ends()
        return None

    def _compare(self, batch: Columns, count: int) -> Difference | None:
        task = self._task
        first_row = self._main.compared
        rows = np.arange(first_row, first_row + count)
        columns = {name: values.slice(0, count) for name, values in batch.items()}
        for key in columns.keys() & task.folded_keys:
            columns[key] = folded_column(task, key, rows)

        main_columns = {name: columns[name] for name in task.fields}
        in_children = []
        for name in self._children:
            in_children.append(self._compare_child_table(name, columns, rows))
            main_columns[name] = _item_counts(columns[name])
        in_main = self._main.compare(main_columns, count)
        if in_main:
            in_main = structs.replace(in_main, row=first_row + in_main.row)
        return earliest([in_main, *in_children])

    def _compare_child_table(self, name: str, columns: Columns, rows: Numbers) -> Difference | None:
        """Compare the items of an exploded column, whose lists or maps are in these rows."""
        lists = columns[name]
        if lists.null_count == len(lists):
            return None
        child = self._children[name]
        lengths, items = items_of(lists)
        parent_rows = np.repeat(rows, lengths)

        arrays = [array_of(self._main.selected.row_numbers(parent_rows))]
        if self._task.fields[name].kind == "map":
            arrays += items.flatten()
        else:
            arrays += [array_of(indexes_of(lengths).astype(np.int32)), items]
        for node in self._task.carried_by(name):
            arrays.append(columns[node.name].take(array_of(owners_of(lengths))))
        names = [field.name for field in child.selected.table.root.children]

        count = min(len(items), child.remaining)
        child_rows = np.arange(child.compared, child.compared + count)
        difference = child.compare(dict(zip(names, arrays, strict=True)), count)
        if difference:
            return structs.replace(difference, row=int(parent_rows[difference.row]))
        if count < len(items):
            return Difference(int(parent_rows[count]), "", name, "an item", "no row for it")
        return self._task.misplaced(name, parent_rows, child_rows)

    def _require_ends(self) -> None:
        self._main.require_end()
        for name, child in self._children.items():
            if child.remaining > 0:
                raise MismatchError(
                    f"{name} has {child.compared:,} items, "
                    f"but its child table {child.selected.rows:,} rows"
                )
            child.require_end()


def _item_counts(lists: pa.Array) -> pa.Array:
    """What the main table holds in the place of an exploded column."""
    if lists.null_count == len(lists):
        return pa.nulls(len(lists))
    lengths, _ = items_of(lists)
    return array_of(lengths.astype(np.int32), valid=present(lists))
