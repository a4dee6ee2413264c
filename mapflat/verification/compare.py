"""Streaming a task's columns from both sides, as far as the first difference."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
from msgspec import Struct, structs

from mapflat.errors import RefusedError
from mapflat.execution.capacity import Capacity, memory_slot
from mapflat.parquet.julian import Calendar
from mapflat.parquet.schema import Node
from mapflat.pipeline.discover.footers import BYTES_PER_VALUE, Part
from mapflat.sources.folder.files import partition_values
from mapflat.verification.arrays import Numbers, indexes_of, items_of, owners_of, present
from mapflat.verification.cells import Comparison
from mapflat.verification.engine import DamagedError, Engine, Rows, open_engine
from mapflat.verification.level import Family
from mapflat.verification.schemas import beyond_duckdb, sources_of
from mapflat.verification.selection import Gap, PublishedTable, Split, kept_between
from mapflat.verification.shaping import Shaper
from mapflat.verification.sparse import as_array
from mapflat.verification.sparse_reader import is_sparse, read_sparse
from mapflat.verification.table_rows import table_rows
from mapflat.verification.task import Task
from mapflat.verification.verdict import Difference, MismatchError, Substitute, UnreadableError

# What a cell costs at the worst moment: both values, its key, and several positions.
_BYTES_PER_CELL = 160
_DUCKDB_VECTOR = 2_048  # the rows that it decodes at once, whatever it is asked for
_MOST_ROWS = 1 << 16
_PARTITION_TYPES = {
    "string": pa.large_string(),
    "int32": pa.int32(),
    "int64": pa.int64(),
    "date": pa.date32(),
    "bool": pa.bool_(),
}

Columns = dict[str, pa.Array]


class Findings(Struct, frozen=True):
    differences: tuple[Difference, ...] = ()
    substitutes: tuple[Substitute, ...] = ()


def run_task(task: Task) -> Findings:
    with memory_slot(task.capacity.unit_memory):
        return _findings(task)


def _findings(task: Task) -> Findings:
    """Where DuckDB fails, the columns are halved until those to blame are known."""
    try:
        if reason := next(filter(None, map(beyond_duckdb, task.fields_to_read.values())), ""):
            raise UnreadableError(reason)
        with open_engine() as engine:
            found = _Streams(engine, task).first_difference()
        return Findings((found,) if found else ())
    except UnreadableError as error:
        reason = str(error)
        is_damaged = isinstance(error, DamagedError)
    fields = list(task.fields.items())
    if len(fields) + task.row_numbers > 1:
        half = len(fields) // 2
        first = _findings(replace(task, fields=dict(fields[:half])))
        rest = _findings(replace(task, fields=dict(fields[half:]), row_numbers=False))
        return Findings(first.differences + rest.differences, first.substitutes + rest.substitutes)
    if not fields:
        raise MismatchError(f"the output's row numbers cannot be checked: {reason}")
    from mapflat.verification.digest import compare_digests  # it brings in the conversion's reader

    name = fields[0][0]
    difference = compare_digests(task, name)
    # The digest may tell what changed, but it cannot vouch for a damaged file.
    if is_damaged and not difference:
        raise RefusedError(
            f"column {name}: {reason}",
            "Keep the source, and check its files and the output's against their origin.",
        )
    return Findings((difference,) if difference else (), (Substitute(name, reason),))


def _outside(gaps: list[Gap], batches: Iterator[list[pa.Array]]) -> Iterator[list[pa.Array]]:
    """The batches without the rows in the gaps."""
    start = 0
    for columns in batches:
        end = start + len(columns[0])
        for first, last in kept_between(start, end, gaps):
            is_whole = last - first == end - start
            yield columns if is_whole else [a.slice(first - start, last - first) for a in columns]
        start = end


def _rows_for(cells: int, memory: int) -> int:
    return min(memory // _BYTES_PER_CELL // (cells + 1) + 1, _MOST_ROWS)


def _rows_known_to_fit(published: PublishedTable) -> int:
    """The migration ends a row group early where values prove larger than their footers say."""
    row_groups = np.diff(published.numbering.starts)
    if len(row_groups) <= len(published.partitions.names):
        return _MOST_ROWS
    return max(int(row_groups.max()) // 2, _DUCKDB_VECTOR)


def _values_per_item(task: Task, exploded: str) -> int:
    """A map's key and value count as one."""
    values = task.source.column_loads.get(exploded, 0) // BYTES_PER_VALUE // 2
    return values // max(task.tables[exploded].partitions.rows, 1)


class _Table:
    """The flat rows of one table, compared in order with what the source calls for."""

    def __init__(
        self, engine: Engine, published: PublishedTable, values: int, capacity: Capacity
    ) -> None:
        """`values` is about how many the source has for each row."""
        self._engine = engine
        self._table = published.table
        memory = capacity.unit_memory
        tuning = capacity.tuning
        width = len(published.table.columns)
        files = max((len(split.files) for split in published.splits), default=1)
        if is_sparse(width, values, published.partitions.rows // max(files, 1), tuning):
            self.batch = _rows_for(values, memory)
            rows = memory // tuning.memory_per_sparse_value // (values + 1) + 1
            read = partial(
                read_sparse, rows=rows, columns_per_query=tuning.sparse_columns_per_query
            )
        else:
            self.batch = _rows_for(max(width, values), memory)
            self.batch = min(self.batch, _rows_known_to_fit(published))
            read = partial(Split.read, engine=engine, rows=self.batch)
        self.row_numbers = published.row_numbers
        self._readers = [
            (
                list(split.numbers),
                Rows(_outside(published.gaps, read(split))),
            )
            for split in published.splits
        ]
        branches = self._table.branch().children
        self._families = {str(b.path[0]): Family(b.node, [b], [0]) for b in branches}
        self.rows = published.partitions.rows
        self.done = 0

    def compare(self, source: Columns, count: int) -> Difference | None:
        """The difference's row counts from the first of these."""
        for start in range(0, count, self.batch):
            step = min(self.batch, count - start)
            if found := self._compare({n: a.slice(start, step) for n, a in source.items()}, step):
                return structs.replace(found, row=start + found.row)
        return None

    def _compare(self, source: Columns, count: int) -> Difference | None:
        cells, found = Columns(), list[Difference]()
        for names, reader in self._readers:
            cells.update(zip(names, reader.take(count), strict=True))
            # Each folder of a table that is split by columns has the row number.
            for name in (c.name for c in self._table.columns if not c.path and c.name in names):
                found += self._misnumbered(name, as_array(cells.pop(name)))
        comparison = Comparison(self._engine, self._table, cells, count)
        for name, values in source.items():
            comparison.add(self._families[name], values)
        found += filter(None, [comparison.first_difference()])
        self.done += count
        return min(found, key=lambda difference: difference.row, default=None)

    def _misnumbered(self, name: str, numbers: pa.Array) -> Iterator[Difference]:
        due = self.row_numbers(np.arange(self.done, self.done + len(numbers)))
        for n in np.flatnonzero(numbers.fill_null(-1).to_numpy() != due)[:1].tolist():
            yield Difference(n, name, "row number", str(due[n]), str(numbers[n]))

    def finish(self) -> None:
        for _, reader in self._readers:
            reader.finish()


def _likeness(pair: tuple[Part, Node]) -> tuple[Node, Calendar, str]:
    """The same for parts that one query can read. A range index starts anew in each part."""
    part, schema = pair
    return schema, part.calendar, part.path if part.range_column else ""


class _Streams:
    def __init__(self, engine: Engine, task: Task) -> None:
        self._engine = engine
        self._task = task
        main = task.tables[""].narrowed(task.fields, row_numbers=task.row_numbers)
        loads = sum(task.source.column_loads.get(name, 0) for name in task.fields)
        values = loads // BYTES_PER_VALUE // max(task.source.rows, 1)
        self._main = _Table(engine, main, values // 2, task.capacity)
        self._batch = self._main.batch
        self._children = {
            name: _Table(engine, table, _values_per_item(task, name), task.capacity)
            for name, table in task.tables.items()
            if name and name in task.fields
        }

    def first_difference(self) -> Difference | None:
        total = min(self._task.source.rows, self._main.rows)
        for columns, count in self._source():
            first, count = self._main.done, min(count, total - self._main.done)
            rows, found = np.arange(first, first + count), []
            columns = {name: values.slice(0, count) for name, values in columns.items()}
            columns |= {n: self._folded(n, rows) for n in self._task.folded if n in columns}
            for name in self._children:
                carried = [columns[node.name] for node in self._task.carried_by(name)]
                columns[name], difference = self._explode(name, columns[name], rows, carried)
                found.append(difference)
            columns = {name: columns[name] for name in self._task.fields}
            if difference := self._main.compare(columns, count):
                found.insert(0, structs.replace(difference, row=first + difference.row))
            if any(found):
                return min(filter(None, found), key=lambda difference: difference.row)
        if self._main.rows == self._task.source.rows:  # or else the caller has that to report
            self._main.finish()
            for name, child in self._children.items():
                if child.done < child.rows:
                    raise MismatchError(
                        f"{name} has {child.done:,} items, but its child table {child.rows:,} rows"
                    )
                child.finish()
        return None

    def _source(self) -> Iterator[tuple[Columns, int]]:
        task = self._task
        if task.source.table:
            yield from table_rows(self._engine, task, self._batch)
            return
        parts = [pair for pair in zip(task.source.parts, task.schemas, strict=True) if pair[0].rows]
        for (schema, calendar, _), pairs in itertools.groupby(parts, _likeness):
            run = [part for part, _ in pairs]
            sources = sources_of(schema, task.tables[""].table.root.children)
            # By the part's name for each column that is compared.
            homes = {
                own.name: task.fields_to_read[name]
                for name, own in sources.items()
                if name in task.fields_to_read and name not in task.folded
            }
            stored = {n: f for n, f in enumerate(schema.children) if f.name in homes}
            index = run[0].range_column
            if index:  # the schema's last column, which the file does not have
                stored.pop(len(schema.children) - 1, None)
            files = [(task.folder / part.path, part.size) for part in run]
            reader = Rows(self._engine.read(files if stored else [], list(stored), self._batch))
            shaper, total = Shaper(task.settings, calendar), sum(part.rows for part in run)
            for start in range(0, total, self._batch):
                count = min(self._batch, total - start)
                columns = dict.fromkeys(task.fields_to_read, pa.nulls(count))
                for f, array in zip(
                    stored.values(), reader.take(count) if stored else [], strict=True
                ):
                    home = homes[f.name]
                    columns[home.name] = shaper.shape(array, f, home, (home.name,))
                if index and index.name in homes:
                    rows = range(start, start + count)
                    labels = pa.array([index.start + row * index.step for row in rows], pa.int64())
                    home = homes[index.name]
                    columns[home.name] = shaper.shape(labels, index.field, home, (home.name,))
                yield columns, count
            reader.finish()

    def _folded(self, key: str, rows: Numbers) -> pa.Array:
        used, numbers = np.unique(self._task.partitions.numbers(rows), return_inverse=True)
        values = [partition_values(path).get(key) for path in self._task.partitions.names[used]]
        texts = pa.array(values, pa.large_string())
        scalar = self._task.fields_to_read[key].scalar
        try:
            return texts.cast(_PARTITION_TYPES[str(scalar)]).take(numbers)
        except (pa.ArrowInvalid, KeyError):
            raise MismatchError(f"a folder of the Hive key {key} is no {scalar}") from None

    def _explode(
        self, name: str, lists: pa.Array, rows: Numbers, carried: list[pa.Array]
    ) -> tuple[pa.Array, Difference | None]:
        """Compare the child table. Gives the counts that the main table holds in their place."""
        if lists.null_count == len(lists):
            return pa.nulls(len(lists)), None
        child, (lengths, items) = self._children[name], items_of(lists)
        counts = pa.array(lengths.astype(np.int32), mask=~present(lists))
        parents, is_map = np.repeat(rows, lengths), self._task.fields[name].kind == "map"
        arrays = items.flatten() if is_map else [pa.array(indexes_of(lengths), pa.int32()), items]
        arrays += [column.take(owners_of(lengths)) for column in carried]
        fields = [field.name for field in self._task.tables[name].table.root.children]
        count = min(len(items), child.rows - child.done)
        own = np.arange(child.done, child.done + count)
        if found := child.compare(
            dict(zip(fields, [pa.array(self._main.row_numbers(parents)), *arrays], strict=True)),
            count,
        ):
            return counts, structs.replace(found, row=int(parents[found.row]))
        if count < len(items):
            return counts, Difference(int(parents[count]), "", name, "an item", "no row for it")
        return counts, self._task.misplaced(name, parents, own)
