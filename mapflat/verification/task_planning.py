"""Dividing a comparison into tasks that fit a worker's memory and keep all workers busy.

Top-level columns are grouped, so that each is read once. A group that is still too much for one
worker is divided by parts as well.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable

import numpy as np
from msgspec import structs
from msgspec.structs import replace

from mapflat.ledger.manifest import MAIN_TABLE
from mapflat.verification.engine import VECTOR_ROWS
from mapflat.verification.selection import SelectedRows
from mapflat.verification.task import ComparisonTask
from mapflat.verification.tiny_parts import JOINED_ROWS
from mapflat.verification.verdict import MismatchError

# Gives the flat rows of the parts at some positions.
RowSelector = Callable[[slice], dict[str, SelectedRows]]

# What DuckDB was measured to hold: for a column, for a flat cell and a source value of the rows
# that it decodes at once, and of a row group's pages.
_BYTES_PER_COLUMN = 24 << 10
_BYTES_PER_FLAT_CELL = 32
_BYTES_PER_SOURCE_VALUE = 120
_COPIES_OF_A_ROW_GROUP = 3
# Tasks that take no more than this are faster, since they touch little fresh memory.
_FASTEST_TASK_MEMORY = 48 << 20
# But each task parses all footers again. With so many values for each chunk, that hardly counts.
_VALUES_PER_PARSED_CHUNK = 1_000
# With fewer chunks in all, joining tiny parts spares less than setting it up costs.
_LEAST_JOINED_CHUNKS = 50_000
_LARGEST_TINY_PART = 2 << 20


def plan_tasks(
    whole: ComparisonTask, workers: int, select: RowSelector | None
) -> list[ComparisonTask]:
    """The tasks, largest first. Without `select`, each has all the parts."""
    whole = replace(whole, joins_tiny_parts=_has_tiny_parts(whole))
    widths = Counter(str(column.path[0]) for column in whole.main.table.columns if column.path)
    rows = whole.source.rows
    work = {name: 2 * whole.value_count(name) + widths[name] * (rows + 1) for name in whole.fields}
    fair_work = max(sum(work.values()), 1) / workers

    count = _group_count(whole)
    # Each group reads all footers, so for tiny parts the workers are kept busy by runs of parts.
    if not (whole.joins_tiny_parts and select):
        count = math.ceil(count / workers) * workers
    tasks = []
    for number, names in enumerate(_balanced_groups(work, count)):
        runs = round(sum(work[name] for name in names) / fair_work)
        # A child table's rows could be divided only by reading its parent's counts first.
        if select and runs > 1 and not any(map(whole.is_exploded, names)):
            wholes = [_of_parts(whole, parts, select) for parts in _even_runs(whole, runs)]
        else:
            wholes = [whole]
        tasks += [_of_columns(task, names, is_first=number == 0) for task in wholes]
    return tasks


def _has_tiny_parts(whole: ComparisonTask) -> bool:
    """Whether the source is a folder of small files, and mostly costs by its many chunks."""
    parts = whole.source.parts
    groups = [group for part in parts for group in part.row_groups]
    return (
        not whole.source.table
        and sum(group.chunks for group in groups) >= _LEAST_JOINED_CHUNKS
        and 2 * whole.source.rows <= JOINED_ROWS * len(groups)
        and all(part.size <= _LARGEST_TINY_PART for part in parts)
    )


def _group_count(whole: ComparisonTask) -> int:
    memory = _memory_in_duckdb(whole)
    needed = math.ceil(memory / max(whole.duckdb_memory, 1))
    fastest = math.ceil(memory / _FASTEST_TASK_MEMORY)
    chunks = whole.main.sizes.chunks
    chunks += sum(group.chunks for part in whole.source.parts for group in part.row_groups)
    values = sum(map(whole.value_count, whole.fields))
    affordable = values // (_VALUES_PER_PARSED_CHUNK * chunks + 1)
    return max(needed, min(fastest, affordable), 1)


def _memory_in_duckdb(whole: ComparisonTask) -> int:
    """About what DuckDB would hold to read all columns of both sides at once."""
    source = whole.source
    groups = [group for part in source.parts for group in part.row_groups]
    source_rows_at_once = min(max((group.rows for group in groups), default=0), VECTOR_ROWS)
    if whole.joins_tiny_parts:
        source_rows_at_once = min(source_rows_at_once + JOINED_ROWS, VECTOR_ROWS)
    flat_rows_at_once = min(whole.main.rows, VECTOR_ROWS)
    pages = max((group.size for group in groups), default=0) + whole.main.sizes.largest_row_group
    width = len(whole.main.table.columns)
    return (
        width * (_BYTES_PER_COLUMN + flat_rows_at_once * _BYTES_PER_FLAT_CELL)
        + whole.values_per_row * source_rows_at_once * _BYTES_PER_SOURCE_VALUE
        + pages * _COPIES_OF_A_ROW_GROUP
    )


def _balanced_groups(work: dict[str, int], count: int) -> list[set[str]]:
    """At most `count` groups of the names, with about equal work."""
    totals = [0] * max(min(count, len(work)), 1)
    groups: list[set[str]] = [set() for _ in totals]
    for name in sorted(work, key=lambda name: -work[name]):
        lightest = totals.index(min(totals))
        groups[lightest].add(name)
        totals[lightest] += work[name]
    return groups


def _even_runs(whole: ComparisonTask, count: int) -> list[slice]:
    """At most `count` runs of consecutive parts, with about equal rows."""
    starts = whole.partitions.starts
    ideal_starts = np.arange(1, count) * whole.partitions.rows / count
    nearest = {int(np.abs(starts - row).argmin()) for row in ideal_starts}
    bounds = sorted({0, *nearest, len(whole.source.parts)})
    return [slice(start, end) for start, end in itertools.pairwise(bounds)]


def _of_parts(whole: ComparisonTask, parts: slice, select: RowSelector) -> ComparisonTask:
    starts = whole.partitions.starts
    fraction = (starts[parts.stop] - starts[parts.start]) / max(whole.partitions.rows, 1)
    source = structs.replace(
        whole.source,
        parts=whole.source.parts[parts],
        decoded_sizes={
            name: round(size * fraction) for name, size in whole.source.decoded_sizes.items()
        },
    )
    tables = select(parts)
    # The totals agree, but a row too many here could make up for one that other parts lack.
    if tables[MAIN_TABLE].rows != source.rows:
        raise MismatchError(
            f"the parts from {source.parts[0].path} to {source.parts[-1].path} have "
            f"{source.rows:,} rows, and their flat files {tables[MAIN_TABLE].rows:,}"
        )
    return replace(whole, source=source, tables=tables, first_row=int(starts[parts.start]))


def _of_columns(task: ComparisonTask, names: set[str], *, is_first: bool) -> ComparisonTask:
    main = task.main.narrowed(names, with_row_numbers=is_first)
    tables = {name: rows for name, rows in task.tables.items() if name in names}
    tables[MAIN_TABLE] = main
    return replace(
        task,
        fields={name: node for name, node in task.fields.items() if name in names},
        tables=tables,
        checks_row_numbers=any(not column.path for column in main.table.columns),
        counts_source_rows=is_first,
    )
