"""Measuring a source whose footers misled the plan: it is decoded once, only for its sizes.

It reads every part, and writes nothing.
"""

from __future__ import annotations

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from mapflat.errors import RefusedError
from mapflat.execution.capacity import Capacity, memory_slot
from mapflat.parquet import wire
from mapflat.parquet.arrays import Array
from mapflat.parquet.footer import FooterReader
from mapflat.parquet.reader import PageReader
from mapflat.pipeline.convert.bands import SourceRowGroup, rows_per_batch
from mapflat.pipeline.convert.decoded_size import (
    STREAM_BUFFER,
    ColumnStream,
    SizeLimit,
    decoded_row_sizes,
    decoded_size_of,
    rows_per_step,
)
from mapflat.pipeline.discover.footers import Part, RowGroupSizes, reading_part
from mapflat.pipeline.discover.stage import SourceSchema
from mapflat.pipeline.job import Job
from mapflat.storage import Location

# A step that takes more than this fraction of a unit's memory is measured row by row.
_LARGE_STEP = 1 / 16
_MIB = 1 << 20


def with_measured_sizes(job: Job, source: SourceSchema) -> SourceSchema:
    """The same source, with true decoded sizes and with batches that fit in memory."""
    dropped = frozenset(source.dropped)
    tasks = [
        _MeasureTask(job.dataset.folder, part, dropped, job.runner.capacity)
        for part in source.parts
    ]
    return replace(source, parts=tuple(job.runner.map(_measure_part, tasks)))


def require_rows_to_fit(source: SourceSchema, capacity: Capacity) -> None:
    """Refuse before any decoding where a footer shows that even an average row is too large."""
    if source.dropped:  # the large column may be one that is never read
        return
    for part in source.parts:
        for sizes in part.row_groups:
            average_row = sizes.largest_column // max(sizes.stored_rows, 1)
            _require_row_to_fit(average_row, "a column", part, capacity)


def _require_row_to_fit(size: int, column: str, part: Part, capacity: Capacity) -> None:
    if capacity.row_memory is not None and size > capacity.row_memory:
        raise RefusedError(
            f"one row of {column} takes about {size // _MIB:,} MiB to convert, and the memory "
            f"budget allows {capacity.row_memory // _MIB:,} MiB for a row",
            f"Give --memory {2 * (size // _MIB + 1)}MiB or more, or drop the column with a rule.",
            part.path,
        )


class _MeasureTask(Struct, frozen=True):
    folder: Location
    part: Part
    dropped: frozenset[str]
    capacity: Capacity


class _RunningSize(Struct, frozen=True):
    """A column's decoded size in a row group: `sizes[n]` is that of the rows before `rows[n]`."""

    rows: Array
    sizes: Array

    @property
    def total(self) -> int:
        return int(self.sizes[-1])

    def end_of_batch(self, start: int, memory: int) -> int:
        """Where a batch that begins at row `start` has to end, to fit in `memory`."""
        size_before = np.interp(start, self.rows, self.sizes)
        return int(np.interp(size_before + memory, self.sizes, self.rows))


def _measure_part(task: _MeasureTask) -> Part:
    part = task.part
    file = task.folder / part.path
    measured = []
    with reading_part(part.path):
        footer = FooterReader().read(file, part.size)
        part.require_footer(footer)
        reader = PageReader((file, part.size), footer, (), STREAM_BUFFER)
        columns = {
            name: leaves
            for name, leaves in footer.schema.leaves.items()
            if leaves and name not in task.dropped
        }
        with memory_slot(task.capacity.unit_memory):
            for number, stored in enumerate(footer.decode(wire.FileMetaData).row_groups):
                sizes = part.row_groups[number]
                group = SourceRowGroup.of(part, number, sizes, task.capacity.tuning)
                measured.append(_measure_group(task, group, reader, columns, stored.chunks))
    return replace(part, row_groups=tuple(measured))


def _measure_group(
    task: _MeasureTask,
    group: SourceRowGroup,
    reader: PageReader,
    columns: dict[str, range],
    chunks: list[wire.ColumnMetaData],
) -> RowGroupSizes:
    if not group.rows:
        return group.sizes
    memory = task.capacity.unit_memory
    running_sizes = []
    for name, leaves in columns.items():
        column_chunks = chunks[leaves.start : leaves.stop]
        step = rows_per_step(column_chunks, group.rows, memory, has_codes=False)
        stream = ColumnStream(reader, group.number, leaves, step)
        running_sizes.append(_measure_column(task, name, stream, step))
    totals = [column.total for column in running_sizes]
    return replace(
        group.sizes,
        decoded_size=max(group.sizes.decoded_size, sum(totals)),
        largest_column=max([group.sizes.largest_column, *totals]),
        measured_batches=_batches_that_fit(group, running_sizes, task.capacity),
    )


def _measure_column(task: _MeasureTask, name: str, stream: ColumnStream, step: int) -> _RunningSize:
    rows = [0]
    sizes = [0]
    while True:
        array = stream.take(step, SizeLimit())
        if len(array) == 0:
            break
        size = decoded_size_of(array)
        if size < _LARGE_STEP * task.capacity.unit_memory:
            rows.append(len(array))
            sizes.append(size)
            continue
        row_sizes = decoded_row_sizes(array)
        _require_row_to_fit(int(row_sizes.max()), f"column {name!r}", task.part, task.capacity)
        rows += [1] * len(array)
        sizes += row_sizes.tolist()
    # A byte for each row keeps the sizes rising, so that a row can be found by its size.
    return _RunningSize(np.cumsum(rows), np.cumsum(sizes) + np.cumsum(rows))


def _batches_that_fit(
    group: SourceRowGroup, columns: list[_RunningSize], capacity: Capacity
) -> tuple[int, ...]:
    """The row group's rows as batches in which no column takes more than a unit's memory."""
    memory = capacity.unit_memory
    large_columns = [column for column in columns if column.total > memory]
    most_rows = rows_per_batch(group, capacity)
    batches = []
    start = 0
    while start < group.rows:
        end = min(start + most_rows, group.rows)
        for column in large_columns:
            end = min(end, column.end_of_batch(start, memory))
        rows = max(end - start, 1)
        batches.append(rows)
        start += rows
    return tuple(batches)
