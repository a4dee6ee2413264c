"""Weighing a source whose footers misled the plan: it is decoded once, only for its sizes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from mapflat.errors import MapflatError, RefusedError
from mapflat.execution.capacity import Capacity, memory_slot
from mapflat.parquet import wire
from mapflat.parquet.footer import FooterReader
from mapflat.parquet.reader import PageReader
from mapflat.parquet.swelling import SwellingError
from mapflat.parquet.vector import Array
from mapflat.pipeline.convert.loads import ColumnStream, Scale, load_of, row_loads, rows_per_step
from mapflat.pipeline.convert.units import Span, rows_per_slice
from mapflat.pipeline.discover.footers import Group, Part, vanished
from mapflat.pipeline.discover.stage import SourceSchema
from mapflat.pipeline.job import Job
from mapflat.storage import Location

T = TypeVar("T")

_STREAM_BUFFER = 4 << 20
# A step that takes more than this share of a unit's memory is weighed row by row.
_HEAVY_STEP = 1 / 16
_MIB = 1 << 20


def with_true_loads(job: Job, source: SourceSchema, attempt: Callable[[SourceSchema], T]) -> T:
    """Call `attempt` with the loads that the footers give, and with weighed ones if those fail."""
    try:
        return attempt(source)
    except SwellingError:
        pass  # outside the handler, the failed attempt's arrays are free again
    tasks = [
        _Task(job.dataset.folder, part, frozenset(source.dropped), job.runner.capacity)
        for part in source.parts
    ]
    weighed = replace(source, parts=tuple(job.runner.map(_weigh_part, tasks)))
    return attempt(weighed)


def require_rows_to_fit(source: SourceSchema, capacity: Capacity) -> None:
    """Refuse before any decoding where a footer shows that even an average row is too large."""
    if source.dropped:  # the large column may be one that is never read
        return
    for part in source.parts:
        for group in part.groups:
            _require_room(
                group.widest_load // max(group.stored_rows, 1), "a column", part, capacity
            )


def _require_room(load: int, column: str, part: Part, capacity: Capacity) -> None:
    if capacity.row_memory is not None and load > capacity.row_memory:
        raise RefusedError(
            f"one row of {column} takes about {load // _MIB:,} MiB to convert, and the memory "
            f"budget allows {capacity.row_memory // _MIB:,} MiB for a row",
            f"Give --memory {2 * (load // _MIB + 1)}MiB or more, or drop the column with a rule.",
            part.path,
        )


@dataclass(frozen=True)
class _Task:
    folder: Location
    part: Part
    dropped: frozenset[str]
    capacity: Capacity


@dataclass(frozen=True)
class _Curve:
    """A column's load in a row group: `loads[n]` is that of the rows before `rows[n]`."""

    rows: Array
    loads: Array

    def reach(self, start: int, memory: int) -> int:
        """Where a run of rows from `start` has to end, to fit in `memory`."""
        most = np.interp(start, self.rows, self.loads) + memory
        return int(np.interp(most, self.loads, self.rows))


def _weigh_part(task: _Task) -> Part:
    part = task.part
    file = task.folder / part.path
    try:
        footer = FooterReader().read(file, part.size)
        if footer.checksum != part.footer_checksum:
            raise vanished(part.path)
        reader = PageReader((file, part.size), footer, (), _STREAM_BUFFER)
        columns = {n: own for n, own in footer.schema.leaves.items() if n not in task.dropped}
        groups = []
        with memory_slot(task.capacity.unit_memory):
            for number, stored in enumerate(footer.decode(wire.FileMetaData).row_groups):
                span = Span.of(part, number, part.groups[number], task.capacity.tuning)
                groups.append(_weigh_group(task, span, reader, columns, stored.chunks))
    except MapflatError as error:
        raise error.at(part.path) from None
    except FileNotFoundError:
        raise vanished(part.path) from None
    return replace(part, groups=tuple(groups))


def _weigh_group(
    task: _Task,
    span: Span,
    reader: PageReader,
    columns: dict[str, range],
    chunks: list[wire.ColumnMetaData],
) -> Group:
    group = span.group
    memory = task.capacity.unit_memory
    if not group.rows:
        return group
    curves = []
    for name, leaves in columns.items():
        if leaves:
            step = rows_per_step([chunks[n] for n in leaves], group.rows, memory, has_codes=False)
            curves.append(_curve(task, name, ColumnStream(reader, span.number, leaves, step), step))
    totals = [int(curve.loads[-1]) for curve in curves]
    heavy = [curve for curve in curves if curve.loads[-1] > memory]

    longest_slice = rows_per_slice(span, task.capacity)
    slices = []
    start = 0
    while start < group.rows:
        ends = [group.rows, start + longest_slice, *(curve.reach(start, memory) for curve in heavy)]
        slices.append(max(min(ends) - start, 1))
        start += slices[-1]
    return replace(
        group,
        load=max(group.load, sum(totals)),
        widest_load=max([group.widest_load, *totals]),
        slices=tuple(slices),
    )


def _curve(task: _Task, name: str, stream: ColumnStream, step: int) -> _Curve:
    rows = [0]
    loads = [0]
    while len(array := stream.take(step, Scale())):
        load = load_of(array)
        if load < _HEAVY_STEP * task.capacity.unit_memory:
            rows.append(len(array))
            loads.append(load)
            continue
        each = row_loads(array)
        _require_room(int(each.max()), f"column {name!r}", task.part, task.capacity)
        rows += [1] * len(array)
        loads += each.tolist()
    # A byte for each row keeps the curve rising, so that it can be read both ways.
    return _Curve(np.cumsum(rows), np.cumsum(loads) + np.cumsum(rows))
