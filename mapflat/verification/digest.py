"""The check for a column that DuckDB cannot read: the conversion's own digest, taken afresh.

It reads that column from the source and from the published files, with mapflat's reader. So it
finds what has changed since the migration, but not a fault of that reader.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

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
from mapflat.parquet.arrays import Array
from mapflat.parquet.schema import Node
from mapflat.parquet.vector import Vector
from mapflat.pipeline.convert.bands import plan_bands
from mapflat.pipeline.convert.table_reader import source_reader
from mapflat.pipeline.convert.units import Unit
from mapflat.verification.selection import Interval, SelectedRows, kept_between
from mapflat.verification.task import ComparisonTask
from mapflat.verification.verdict import Difference, MismatchError


class _OutputGroup(NamedTuple):
    """A row group of the output that has rows to compare."""

    files: TableFiles
    number: int
    compared: list[Interval]  # within the row group

    @property
    def rows(self) -> int:
        return self.files.row_groups[self.number]


class _DigestBalance:
    """One field's digest in each row group of the output, less those of the same source rows.

    The digest is a sum over rows, so all that is left in the end must be zero.
    """

    def __init__(self) -> None:
        self.starts = [0]  # of the row groups, counting only the rows that are compared
        self.source_rows = 0  # so far
        self._remainders: list[int] = []
        # Of each row group: how many rows it has, and which of them are compared.
        self._row_groups: list[tuple[int, list[Interval]]] = []

    @property
    def output_rows(self) -> int:
        return self.starts[-1]

    def add_output(self, group: _OutputGroup, digest: int) -> None:
        self.starts.append(self.output_rows + sum(end - start for start, end in group.compared))
        self._row_groups.append((group.rows, group.compared))
        self._remainders.append(digest)

    def subtract_source(self, values: Vector, node: Node) -> None:
        """Take off the digest of the source's next rows, which may lie in several row groups."""
        first_row = self.source_rows
        self.source_rows += values.length
        number = int(np.searchsorted(self.starts, first_row, "right")) - 1
        while number < len(self._remainders) and self.starts[number] < self.source_rows:
            start, end = self.starts[number : number + 2]
            rows = np.arange(max(start, first_row), min(end, self.source_rows))
            row_count, compared = self._row_groups[number]
            weights = hashing.row_weights(row_count)[_positions(compared)[rows - start]]
            in_group = vec.take(values, node, rows - first_row)
            self._remainders[number] -= nested_digest(in_group, node, weights)
            number += 1

    def first_unbalanced(self) -> Interval | None:
        """The rows of the first row group whose digest is not the source's."""
        for number, remainder in enumerate(self._remainders):
            if remainder % 2**64:
                return self.starts[number], self.starts[number + 1]
        return None


def _positions(intervals: list[Interval]) -> Array:
    return np.concatenate([np.arange(start, end) for start, end in intervals])


def compare_digests(task: ComparisonTask, name: str) -> Difference | None:
    """Compare one source column by digest. A difference can name only its row group's first row."""
    json = JsonReader()
    balances: dict[str, dict[str, _DigestBalance]] = {}  # by table, and then by field
    try:
        balances[MAIN_TABLE] = _output_digests(task, MAIN_TABLE, [name], json)
        if task.is_exploded(name):
            fields = [field.name for field in task.tables[name].table.root.children]
            balances[name] = _output_digests(task, name, fields, json)
    except (MapflatError, ValueError) as error:
        raise MismatchError(f"the output's {name} cannot be read: {error}") from None

    try:
        misplaced = _subtract_source(task, name, balances, json)
    except NeedsNanosecondsError:
        message = f"{name} has nanoseconds in the source, but not in the output"
        raise MismatchError(message) from None
    if misplaced:
        return misplaced

    unbalanced = balances.pop(MAIN_TABLE)[name].first_unbalanced()
    if unbalanced:
        start, end = unbalanced
        rows = f"rows {task.first_row + start:,} to {task.first_row + end - 1:,}"
        output = f"another content digest in {rows}"
        return Difference(start, column="", path=name, source="one content digest", output=output)
    for balance in balances.get(name, {}).values():
        if balance.first_unbalanced() or balance.source_rows != balance.output_rows:
            raise MismatchError(f"the content digest of {name} is not that of its child table")
    return None


def _output_digests(
    task: ComparisonTask, table: str, fields: list[str], json: JsonReader
) -> dict[str, _DigestBalance]:
    selected = task.tables[table]
    balances = {field: _DigestBalance() for field in fields}
    first_row = 0
    for group in _output_groups(selected):
        compared = _positions(group.compared)
        # A row without weight adds nothing to the digest.
        weights = np.zeros(group.rows, hashing.U64)
        weights[compared] = hashing.row_weights(group.rows)[compared]
        digest = FlatDigest(weights, group.files.cells(group.number, set(fields)), json)
        for field in fields:
            balances[field].add_output(group, digest.of(group.files.table.branch(field)))
        if table != MAIN_TABLE:  # whose row numbers are checked without the digest
            _require_row_numbers(group, selected.row_numbers(first_row + np.arange(len(compared))))
        first_row += len(compared)
    return balances


def _require_row_numbers(group: _OutputGroup, expected: Array) -> None:
    for file in group.files.files:
        for column in file.column_map.table.columns:
            if column.path:
                continue
            numbers = read_column(file, group.number, column.name).data
            if not np.array_equal(numbers[_positions(group.compared)], expected):
                raise MismatchError(f"{file.location.url} has wrong row numbers")


def _output_groups(selected: SelectedRows) -> Iterator[_OutputGroup]:
    first_row = 0
    for siblings in zip(*(folder.files for folder in selected.folders), strict=True):
        files = TableFiles([FlatFile(file.location) for file in siblings], selected.table)
        for number, rows in enumerate(files.row_groups):
            kept = kept_between(first_row, first_row + rows, selected.gaps)
            compared = [(start - first_row, end - first_row) for start, end in kept]
            if compared:
                yield _OutputGroup(files, number, compared)
            first_row += rows


def _subtract_source(
    task: ComparisonTask,
    name: str,
    balances: dict[str, dict[str, _DigestBalance]],
    json: JsonReader,
) -> Difference | None:
    """Take the source off the balances. It stops at an item that is in the wrong Hive folder."""
    for table, node, values in _source_fields(task, name, json):
        balance = balances[table][node.name]
        is_parent_row = table != MAIN_TABLE and node is task.tables[table].table.root.children[0]
        if is_parent_row:
            end = min(balance.source_rows + values.length, balance.output_rows)
            rows = np.arange(balance.source_rows, end)
            misplaced = task.misplaced(table, values.data[: len(rows)], rows)
            if misplaced:
                return misplaced
            values = vec.fixed(task.main.row_numbers(values.data))
        balance.subtract_source(values, node)
    return None


def _source_fields(
    task: ComparisonTask, name: str, json: JsonReader
) -> Iterator[tuple[str, Node, Vector]]:
    """Runs of a source column's rows after the rules, each with the table and field it goes to."""
    # The projector needs only the tables' names and schemas.
    tables = []
    for table in (MAIN_TABLE, *filter(task.is_exploded, task.tables)):
        root = task.tables[table].table.root
        tables.append(Table(table, root, treatments={}, max_columns=0, refuse_duplicates=False))
    projector = Projector(tables, task.settings, json)
    column = unparsed_node(task.fields[name])
    nodes = [column, *task.carried_by(name)]
    stored = [node for node in nodes if node.name not in task.folded_keys]
    for band in plan_bands(task.source, task.capacity, fold=True):
        unit = Unit(band, (name,))
        reader = source_reader(task.folder, unit, stored, task.main.table.root, task.source.table)
        streams = [
            reader.column(node) if node in stored else reader.folder_column(node) for node in nodes
        ]
        row = band.first_row
        for values, *carried in zip(*streams, strict=True):
            yield from projector.project(values, column, row, carried)
            row += values.length
