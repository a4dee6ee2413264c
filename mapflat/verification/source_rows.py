"""The rows of a folder's parts as DuckDB reads them, in the shape of the column map."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from mapflat.parquet.julian import Calendar
from mapflat.parquet.schema import Node
from mapflat.pipeline.discover.footers import Part
from mapflat.sources.folder.files import partition_values
from mapflat.verification.arrays import Columns, Numbers, array_of
from mapflat.verification.engine import DuckDbEngine, RowStream, SizedFile
from mapflat.verification.large_rows import LARGE_BATCHES_PER_UNIT, read_large_rows
from mapflat.verification.pruned_files import needed_of, with_only
from mapflat.verification.schemas import sources_of
from mapflat.verification.shaping import Shaper
from mapflat.verification.task import ComparisonTask
from mapflat.verification.tiny_parts import read_joined
from mapflat.verification.verdict import DamagedError, MismatchError

_PARTITION_TYPES = {
    "string": pa.large_string(),
    "int32": pa.int32(),
    "int64": pa.int64(),
    "date": pa.date32(),
    "bool": pa.bool_(),
}


def folder_rows(
    engine: DuckDbEngine, task: ComparisonTask, batch_rows: int
) -> Iterator[tuple[Columns, int]]:
    """Batches of the task's columns, each with its row count. Folded Hive keys are left null."""

    def likeness(part: Part) -> tuple[Node, Calendar, str | None]:
        """The same for parts that one query can read. A range index starts anew in each part."""
        schema = task.source.descriptions[part.path].root
        return schema, part.calendar, part.path if part.range_column else None

    with_rows = (part for part in task.source.parts if part.rows)
    for (schema, _, _), parts in itertools.groupby(with_rows, likeness):
        yield from _rows_of_like_parts(engine, task, list(parts), schema, batch_rows)


def stored_batches(
    engine: DuckDbEngine,
    task: ComparisonTask,
    files: Sequence[SizedFile],
    columns: Sequence[int],
    *,
    rows: int,
    batch_rows: int,
) -> Iterator[tuple[range, list[pa.Array]]]:
    """Batches of source files that have one schema and `rows` rows, each after its positions."""
    reads_by_pages = bool(columns) and task.has_large_rows
    joins_parts = bool(columns) and task.joins_tiny_parts and len(files) > 1
    if reads_by_pages:
        batch_size = task.capacity.unit_memory // LARGE_BATCHES_PER_UNIT
        stream = RowStream(read_large_rows(engine, files, columns, batch_size))
    elif joins_parts:
        if task.counts_source_rows and engine.count_rows(files) != rows:
            raise DamagedError("DuckDB finds other rows than the footers declare")
        stream = RowStream(read_joined(engine, files, columns, batch_rows))
    else:
        stream = RowStream(engine.read(files if columns else [], columns, batch_rows))
    start = 0
    while start < rows:
        count = min(batch_rows, rows - start)
        if reads_by_pages or joins_parts:  # whose batches are as large as they should be
            count = min(count, stream.rows_at_hand())
        yield range(start, start + count), list(stream.take(count)) if columns else []
        start += count
    stream.require_end()


def _rows_of_like_parts(
    engine: DuckDbEngine, task: ComparisonTask, parts: list[Part], schema: Node, batch_rows: int
) -> Iterator[tuple[Columns, int]]:
    # By the parts' name for each column that is read, the column map's node for it.
    targets = {
        stored.name: task.fields_to_read[name]
        for name, stored in sources_of(schema, task.main.table.root.children).items()
        if name in task.fields_to_read and name not in task.folded_keys
    }
    # A range index of pandas is the schema's last column, which the file does not have.
    index = parts[0].range_column
    in_file = schema.children[:-1] if index else schema.children
    positions = [position for position, field in enumerate(in_file) if field.name in targets]
    files = [SizedFile(task.folder / part.path, part.size) for part in parts]
    shaper = Shaper(task.settings, parts[0].calendar)
    if task.sliced and positions:
        to_read = (in_file[position] for position in positions)
        in_file = tuple(needed_of(field, targets[field.name], _fed_by) for field in to_read)
        files = with_only(files, in_file)
        positions = list(range(len(in_file)))

    def shaped(rows: range, arrays: list[pa.Array]) -> Columns:
        fields = [in_file[position] for position in positions]
        if index and index.name in targets:
            labels = [index.start + row * index.step for row in rows]
            fields.append(index.field)
            arrays.append(pa.array(labels, pa.int64()))
        columns = dict.fromkeys(task.fields_to_read, pa.nulls(len(rows)))
        for field, array in zip(fields, arrays, strict=True):
            target = targets[field.name]
            columns[target.name] = shaper.shape(array, field, target, (target.name,))
        return columns

    total = sum(part.rows for part in parts)
    batches = stored_batches(engine, task, files, positions, rows=total, batch_rows=batch_rows)
    for rows, arrays in batches:
        yield shaped(rows, arrays), len(rows)
        arrays.clear()  # before the next batch is decoded


def _fed_by(stored: Node, node: Node) -> dict[str, Node] | None:
    if node.kind != stored.kind:
        return None
    if node.kind != "struct":
        return dict(zip((child.name for child in stored.children), node.children, strict=True))
    sources = sources_of(stored, node.children)
    return {sources[field.name].name: field for field in node.children if field.name in sources}


def folded_column(task: ComparisonTask, key: str, rows: Numbers) -> pa.Array:
    """The values that the parts' folders give a Hive key in these rows."""
    parts, part_of_row = np.unique(task.partitions.runs_at(rows), return_inverse=True)
    texts = [partition_values(folder).get(key) for folder in task.partitions.labels[parts]]
    scalar = task.fields_to_read[key].scalar
    try:
        values = pa.array(texts, pa.large_string()).cast(_PARTITION_TYPES[str(scalar)])
    except (pa.ArrowInvalid, KeyError):
        raise MismatchError(f"a folder of the Hive key {key} is no {scalar}") from None
    return values.take(array_of(part_of_row))
