"""The flat files as a source: a band of published rows, as vectors of the unified schema.

It reads one row group of a published file set, and writes nothing.
"""

from __future__ import annotations

from collections.abc import Iterator

from mapflat.errors import MapflatError, RefusedError
from mapflat.flatten.cast import cast
from mapflat.flatten.json_reader import JsonReader
from mapflat.flatten.partition_values import partition_column
from mapflat.ledger.manifest import MAIN_TABLE
from mapflat.output.flat_file_set import FlatFileSet
from mapflat.output.nesting import RowGroupNester, nested_fields, tables_in
from mapflat.parquet import vector as vec
from mapflat.parquet.conform import conform
from mapflat.parquet.julian import Calendar
from mapflat.parquet.nested_encoder import to_arrow
from mapflat.parquet.schema import Node
from mapflat.parquet.vector import Vector
from mapflat.pipeline.convert.bands import Band
from mapflat.sources.folder.files import partition_values
from mapflat.storage import Location


class PublishedReader:
    """Has the methods of a UnitReader. `output` is the dataset's main folder."""

    def __init__(self, output: Location, band: Band) -> None:
        assert band.published
        self._group = band.published.group
        self._start = band.published.start
        self._rows = band.rows
        self._files = FlatFileSet.open(output, band.published.files)
        self._fields = {field.name: field for field in nested_fields(tables_in(self._files))}
        self._nester = RowGroupNester(self._files, band.published.group, JsonReader(), check=True)

    def column(self, node: Node) -> Iterator[Vector]:
        stored = self._fields.get(node.name)
        if stored is None:
            yield vec.nulls(node, self._rows)
            return
        try:
            whole = self._nester.column(node.name)
            values = vec.sliced(whole, stored, self._start, self._start + self._rows)
            yield conform(to_arrow(values, stored), stored, node, Calendar(), (node.name,), cast)
        except MapflatError as error:
            raise error.at(self._files.main_file.location.url) from None

    def folder_column(self, node: Node) -> Iterator[Vector]:
        """A partition key as a column, which it may be already."""
        column_map = self._files.column_map
        if column_map.partition_keys:
            value = partition_values(column_map.partition).get(node.name)
            return iter([partition_column(value, node, self._rows)])
        stored = self._fields.get(node.name)
        if stored is None or stored.scalar == node.scalar:
            return self.column(node)
        return iter([self._from_folder_names(node)])

    def _from_folder_names(self, node: Node) -> Vector:
        """A folded key in a new type, from its parts' paths: stored, 007 may have become 7."""
        groups = self._files.row_groups[MAIN_TABLE][: self._group]
        start = sum(numbers.rows for numbers in groups) + self._start
        end = start + self._rows
        vectors = []
        range_end = 0
        for row_range in self._files.column_map.ranges:
            range_start = range_end
            range_end += row_range.rows
            rows = min(end, range_end) - max(start, range_start)
            values = {partition_values(part.partition).get(node.name) for part in row_range.parts}
            if rows > 0 and len(values) == 1:
                vectors.append(partition_column(values.pop(), node, rows))
        column = vec.concat(vectors, node)
        if column.length != self._rows:
            raise RefusedError(
                f"the type of {node.name!r} cannot change: some originals have gone, and format 1 "
                "did not record the folder of each row",
                "Leave partition_types as it was, or restore the originals.",
                self._files.main_file.location.url,
            )
        return column
