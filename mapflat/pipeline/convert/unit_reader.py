"""Reading a unit, one top-level column at a time, as vectors of the unified schema.

It reads the unit's parts, and writes nothing. A large row group is decoded a column at a time, as
the caller asks. Tiny ones are joined and decoded beforehand, since their cost is per reader.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import pyarrow as pa

from mapflat.errors import MapflatError
from mapflat.flatten.partition_values import partition_column
from mapflat.parquet import vector as vec
from mapflat.parquet.footer import FooterReader
from mapflat.parquet.reuse import SourceChunk
from mapflat.parquet.schema import Node
from mapflat.parquet.vector import Vector
from mapflat.pipeline.convert.bands import CHUNKS_JOINED_AT_ONCE, Band
from mapflat.pipeline.convert.decoded_size import SizeLimit
from mapflat.pipeline.convert.open_row_groups import (
    LargeRowGroup,
    RowGroupOpener,
    TinyRowGroup,
    decoding_part,
)
from mapflat.pipeline.convert.regular_keys import KeySkipper
from mapflat.pipeline.convert.units import Unit
from mapflat.sources.folder.files import partition_values
from mapflat.storage import Location

# The columns of some tiny row groups, by name.
_DecodedColumns = dict[str, Vector]


class UnitReader:
    def __init__(
        self,
        folder: Location,
        unit: Unit,
        columns: Sequence[Node],
        root: Node,
        memory: int | None = None,
        footers: FooterReader | None = None,
    ) -> None:
        """`columns` are those to read of the unified schema `root`. Each can be read once.

        With `memory`, a batch of a column that takes far more raises SwellingError.
        """
        self._folder = folder
        self._band = unit.band
        self._is_streamed = unit.band.is_streamed
        self._columns = columns
        self._root = root
        self._memory = memory
        self._footers = footers or FooterReader()
        self._opener = RowGroupOpener(folder, unit.band, columns, root, self._footers)
        self._key_skipper = KeySkipper()
        self._limits: dict[str, list[SizeLimit]] = {}  # for each batch of a streamed column
        self._sources = self._open()

    def column(self, node: Node) -> Iterator[Vector]:
        """One vector for each of the band's batches. In a streamed band, `node` may be a slice."""
        if self._is_streamed:
            yield from self._streamed_column(node)
            return
        limit = SizeLimit(self._memory)
        yield vec.concat([self._column_of(source, node, limit) for source in self._sources], node)

    def source_chunk(self, node: Node) -> SourceChunk | None:
        """The one chunk that holds a leaf column in all of the band's rows, if there is one."""
        group = self._sources[0]
        if self._is_streamed or len(self._sources) > 1 or not isinstance(group, LargeRowGroup):
            return None
        return group.source_chunk(node)

    def folder_column(self, node: Node) -> Iterator[Vector]:
        """A Hive partition key as a column: one vector for each of the band's batches."""
        groups = self._band.source_groups
        values = [partition_values(group.part.partition).get(node.name) for group in groups]
        if self._is_streamed:
            return (partition_column(values[0], node, rows) for rows in self._band.batches)
        vectors = [
            partition_column(value, node, group.rows)
            for value, group in zip(values, groups, strict=True)
        ]
        return iter([vec.concat(vectors, node)])

    def _open(self) -> list[LargeRowGroup | _DecodedColumns]:
        """In row order: the large row groups, and the columns of the tiny ones between them."""
        sources: list[LargeRowGroup | _DecodedColumns] = []
        waiting: list[TinyRowGroup] = []
        for group in self._opener.row_groups():
            if waiting and not _can_join(waiting, group):
                sources.append(self._decode_tiny(waiting))
                waiting = []
            if isinstance(group, TinyRowGroup):
                waiting.append(group)
            else:
                sources.append(group)
        if waiting:
            sources.append(self._decode_tiny(waiting))
        return sources

    def _decode_tiny(self, groups: list[TinyRowGroup]) -> _DecodedColumns:
        try:
            with decoding_part(groups[0].source.part):
                return self._decode_joined(groups)
        except MapflatError:
            if len(groups) > 1:
                self._read_each_alone(groups)
            raise

    def _decode_joined(self, groups: list[TinyRowGroup]) -> _DecodedColumns:
        first = groups[0]
        rows = sum(group.source.rows for group in groups)
        leaves = self._opener.wanted_leaves(first.schema)
        wanted = set(leaves)
        names = [name for name, numbers in first.schema.leaves.items() if numbers[0] in wanted]
        excerpts = [group.excerpt for group in groups]
        arrays = self._key_skipper.read_tiny(excerpts, first.schema, first.writer, names)

        decoded = {}
        for node in self._columns:
            if node.name in first.names:
                decoded[node.name] = first.conform(arrays.pop(first.names[node.name]), node, rows)
            else:
                decoded[node.name] = _unstored(groups, node)
        return decoded

    def _read_each_alone(self, groups: list[TinyRowGroup]) -> None:
        """Raise an error that names the part which is to blame for a failed join."""
        for group in groups:
            unit = Unit(Band.of([group.source], [group.source.rows]), ())
            UnitReader(self._folder, unit, self._columns, self._root, footers=self._footers)

    def _column_of(
        self, group: LargeRowGroup | _DecodedColumns, node: Node, limit: SizeLimit
    ) -> Vector:
        if isinstance(group, dict):
            return group.pop(node.name)
        rows = group.source.rows
        leaves = group.leaves(node)
        if leaves is None:
            return group.unstored(node, 0, rows)
        with decoding_part(group.source.part):
            if self._memory and group.may_swell(leaves, self._memory):
                array = group.stream(leaves, self._memory).take(rows, limit)
            else:
                array = self._whole_column(group, node, leaves)
                limit.count(array, has_regular_keys=group.has_regular_keys(leaves))
            return group.conform(array, node, rows)

    def _whole_column(self, group: LargeRowGroup, node: Node, leaves: range) -> pa.Array:
        """Decode it the quickest way that applies."""
        array = group.read_without_nulls(node)
        if array is not None:
            return array
        if len(self._sources) > 1:
            return self._key_skipper.read_large(group, leaves)
        return group.read(leaves)

    def _streamed_column(self, node: Node) -> Iterator[Vector]:
        (group,) = self._sources
        assert isinstance(group, LargeRowGroup)
        if node.name not in group.names:
            start = 0
            for rows in self._band.batches:
                yield group.unstored(node, start, rows)
                start += rows
            return
        stored, leaves = group.narrowed(node)
        stream = group.stream(leaves, self._memory)
        # The slices of a struct count together, since they share their row groups in the output.
        limits = self._limits.setdefault(
            node.name, [SizeLimit(self._memory) for _ in self._band.batches]
        )
        for rows, limit in zip(self._band.batches, limits, strict=True):
            with decoding_part(group.source.part):
                values = group.conform(stream.take(rows, limit), node, rows, stored)
            yield values


def _can_join(waiting: list[TinyRowGroup], group: LargeRowGroup | TinyRowGroup) -> bool:
    """Whether a row group can be decoded at once with those that wait."""
    if not isinstance(group, TinyRowGroup):
        return False
    first = waiting[0]
    return (
        len(waiting) * group.source.sizes.chunks < CHUNKS_JOINED_AT_ONCE
        and group.schema is first.schema
        and group.writer == first.writer
        and group.source.part.calendar == first.source.part.calendar
        and group.source.part.wall_clock == first.source.part.wall_clock
    )


def _unstored(groups: list[TinyRowGroup], node: Node) -> Vector:
    """A column that has no pages in these row groups."""
    if not any(group.source.part.range_column for group in groups):
        return vec.nulls(node, sum(group.source.rows for group in groups))
    return vec.concat([group.unstored(node, 0, group.source.rows) for group in groups], node)
