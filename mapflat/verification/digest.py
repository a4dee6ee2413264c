"""The check for a column that DuckDB cannot read: the conversion's own digest, taken afresh.

It finds what has changed since the migration, but not a fault of mapflat's reader.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from mapflat.errors import MapflatError
from mapflat.flatten import hashing
from mapflat.flatten.digest import nested_digest
from mapflat.flatten.flat_digest import FlatDigest
from mapflat.flatten.json_reader import JsonReader
from mapflat.flatten.project import Projector
from mapflat.flatten.rebuild import unparsed_node
from mapflat.flatten.tables import Table
from mapflat.ledger.manifest import MAIN_TABLE
from mapflat.output.flat_file import FlatFile
from mapflat.output.table_files import TableFiles, read_column
from mapflat.parquet import vector as vec
from mapflat.parquet.adapt import NeedsNanosecondsError
from mapflat.parquet.schema import Node
from mapflat.parquet.vector import Array, Vector
from mapflat.pipeline.convert.bands import plan_bands
from mapflat.pipeline.convert.table_reader import source_reader
from mapflat.pipeline.convert.units import Unit
from mapflat.verification.selection import Interval, SelectedRows, kept_between
from mapflat.verification.task import ComparisonTask
from mapflat.verification.verdict import Difference, MismatchError


class _Groups:
    """The digests of one field in the output's row groups, which the source's are taken from."""

    def __init__(self) -> None:
        self.starts = [0]  # over the rows that are compared
        self.remainders: list[int] = []
        # Of each group: its rows, and the runs of them that are compared.
        self._shapes: list[tuple[int, list[Interval]]] = []
        self.rows = 0

    def add(self, rows: int, runs: list[Interval], digest: int) -> None:
        self.starts.append(self.starts[-1] + sum(end - start for start, end in runs))
        self._shapes.append((rows, runs))
        self.remainders.append(digest)

    def subtract(self, values: Vector, node: Node) -> None:
        first = self.rows
        self.rows += values.length
        group = int(np.searchsorted(self.starts, first, "right")) - 1
        while group < len(self.remainders) and self.starts[group] < self.rows:
            start, end = self.starts[group : group + 2]
            rows = np.arange(max(start, first), min(end, self.rows))
            group_rows, runs = self._shapes[group]
            weights = hashing.row_weights(group_rows)[_positions(runs)[rows - start]]
            own = vec.take(values, node, rows - first)
            self.remainders[group] -= nested_digest(own, node, weights)
            group += 1


def _positions(runs: list[Interval]) -> Array:
    return np.concatenate([np.arange(start, end) for start, end in runs])


def compare_digests(task: ComparisonTask, name: str) -> Difference | None:
    """A difference names the first row of its row group, since a digest tells no more."""
    json = JsonReader()
    try:
        digests = _output_digests(task, name, json)
    except (MapflatError, ValueError) as error:
        raise MismatchError(f"the output's {name} cannot be read: {error}") from None
    try:
        for table, node, values in _source_fields(task, name, json):
            groups = digests[table, node.name]
            rows = np.arange(groups.rows, min(groups.rows + values.length, groups.starts[-1]))
            if table and node is task.tables[table].table.root.children[0]:  # the parent's row
                if misplaced := task.misplaced(table, values.data[: len(rows)], rows):
                    return misplaced
                values = vec.fixed(task.tables[MAIN_TABLE].row_numbers(values.data))
            groups.subtract(values, node)
    except NeedsNanosecondsError:
        raise MismatchError(
            f"{name} has nanoseconds in the source, but not in the output"
        ) from None
    for (table, _), groups in digests.items():
        wrong = [n for n, remainder in enumerate(groups.remainders) if remainder % 2**64]
        if table and (wrong or groups.rows != groups.starts[-1]):
            raise MismatchError(f"the content digest of {name} is not that of its child table")
        if wrong:
            start, end = groups.starts[wrong[0] : wrong[0] + 2]
            rows_text = f"rows {task.first_row + start:,} to {task.first_row + end - 1:,}"
            output = f"another content digest in {rows_text}"
            return Difference(start, "", name, "one content digest", output)
    return None


def _output_digests(
    task: ComparisonTask, name: str, json: JsonReader
) -> dict[tuple[str, str], _Groups]:
    wanted = {MAIN_TABLE: [name]}
    if name and name in task.tables:
        wanted[name] = [field.name for field in task.tables[name].table.root.children]
    digests = {(table, field): _Groups() for table, fields in wanted.items() for field in fields}
    for table, fields in wanted.items():
        published = task.tables[table]
        for segment, group, runs in _row_groups(published):
            rows = segment.row_groups[group]
            compared = _positions(runs)
            # The digest is linear, so a row without weight is not there.
            weights = np.zeros(rows, hashing.U64)
            weights[compared] = hashing.row_weights(rows)[compared]
            digest = FlatDigest(weights, segment.cells(group, set(fields)), json)
            first = digests[table, fields[0]].starts[-1]
            for field in fields:
                digests[table, field].add(rows, runs, digest.of(segment.table.branch(field)))
            due = published.row_numbers(np.arange(first, first + len(compared)))
            for file in segment.files if table else ():
                for column in (c for c in file.column_map.table.columns if not c.path):
                    if not np.array_equal(
                        read_column(file, group, column.name).data[compared], due
                    ):
                        raise MismatchError(f"{file.location.url} has wrong row numbers")
    return digests


def _row_groups(published: SelectedRows) -> Iterator[tuple[TableFiles, int, list[Interval]]]:
    """Each row group that has rows to compare, with the runs of those rows in it."""
    start = 0
    for files in zip(*(split.files for split in published.folders), strict=True):
        segment = TableFiles([FlatFile(location) for location, _ in files], published.table)
        for group, rows in enumerate(segment.row_groups):
            kept = kept_between(start, start + rows, published.gaps)
            if runs := [(first - start, end - start) for first, end in kept]:
                yield segment, group, runs
            start += rows


def _source_fields(
    task: ComparisonTask, name: str, json: JsonReader
) -> Iterator[tuple[str, Node, Vector]]:
    tables = [Table(n, each.table.root, {}, 0, False) for n, each in task.tables.items()]
    tables.sort(key=lambda table: bool(table.name))  # the main one goes first
    projector, column = Projector(tables, task.settings, json), unparsed_node(task.fields[name])
    for band in plan_bands(task.source, task.capacity, fold=True):
        row = band.first_row
        nodes = [column, *task.carried_by(name)]
        stored = [node for node in nodes if node.name not in task.folded_keys]
        unit = Unit(band, (name,))
        reader = source_reader(task.folder, unit, stored, tables[0].root, task.source.table)
        slices = (reader.column(n) if n in stored else reader.folder_column(n) for n in nodes)
        for values, *carried in zip(*slices, strict=True):
            yield from projector.project(values, column, row, carried)
            row += values.length
