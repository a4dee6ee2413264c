"""Opening a band's source row groups for decoding. It reads parts, and writes nothing."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
from msgspec import Struct

from mapflat.errors import damaged
from mapflat.flatten.cast import cast
from mapflat.parquet import arrays as arr
from mapflat.parquet import nested_reader, struct_slices, wire
from mapflat.parquet import vector as vec
from mapflat.parquet.conform import conform
from mapflat.parquet.footer import TAIL_SIZE, FileSchema, Footer, FooterReader, read_tail
from mapflat.parquet.int96 import as_meant
from mapflat.parquet.join import Excerpt, extent, swells
from mapflat.parquet.julian import Calendar
from mapflat.parquet.matching import counterparts
from mapflat.parquet.reader import PageReader, decoding, is_dictionary_coded
from mapflat.parquet.reuse import SourceChunk
from mapflat.parquet.schema import Node
from mapflat.parquet.vector import Vector
from mapflat.pipeline.convert.bands import Band, SourceRowGroup
from mapflat.pipeline.convert.decoded_size import (
    STREAM_BUFFER,
    ColumnStream,
    may_swell_by_prefixes,
    rows_per_step,
)
from mapflat.pipeline.discover.footers import Part, are_regular_keys, reading_part
from mapflat.storage import Location
from mapflat.storage.ranges import RangeFile

# A part up to this size is fetched in one request.
_READ_WHOLE = 4 * TAIL_SIZE
_PARTS_FETCHED_AHEAD = 128


@contextmanager
def decoding_part(part: Part) -> Iterator[None]:
    """Turn the decoder's errors into ours, and name the part in them."""
    with reading_part(part.path), decoding():
        yield


class OpenRowGroup(Struct, frozen=True, kw_only=True):
    """A source row group whose footer has been read."""

    source: SourceRowGroup
    schema: FileSchema
    names: dict[str, str]  # the part's name for each of the unit's columns that it has
    first_row: int  # of the row group in its part
    writer: bytes

    def leaves(self, node: Node) -> range | None:
        """The numbers of the leaves that hold a unified column, if the part has it."""
        name = self.names.get(node.name)
        return None if name is None else self.schema.leaves[name]

    def conform(
        self, column: pa.Array | pa.ChunkedArray, node: Node, rows: int, stored: Node | None = None
    ) -> Vector:
        """Decoded values of the part's column, as a vector of the unified column `node`.

        `stored` is needed if only some fields of the column were decoded.
        """
        if len(column) != rows:
            raise damaged(f"column {node.name!r} has {len(column):,} rows, not {rows:,}")
        array = arr.unchunked(column)
        array.validate()
        part = self.source.part
        name = self.names[node.name]
        stored = as_meant(stored or self.schema.columns[name], part.wall_clock, (name,))
        return conform(array, stored, node, part.calendar, (node.name,), cast)

    def unstored(self, node: Node, start: int, rows: int) -> Vector:
        """Some rows of a column that has no pages in this part: a range index, or else nulls."""
        part = self.source.part
        index = part.range_column
        if index is None or index.name not in (node.name, *node.spellings):
            return vec.nulls(node, rows)
        positions = np.arange(rows, dtype=np.int64) + (self.first_row + start)
        labels = arr.arrow(index.start + index.step * positions)
        return conform(labels, index.field, node, part.calendar, (node.name,), cast)


class LargeRowGroup(OpenRowGroup, frozen=True, kw_only=True):
    """A row group whose columns are decoded as they are asked for."""

    reader: PageReader
    chunks: list[wire.ColumnMetaData]

    def source_chunk(self, node: Node) -> SourceChunk | None:
        """The chunk of a leaf column, if its stored values are those of `node` unchanged."""
        leaves = self.leaves(node)
        if leaves is None or node.cast:
            return None
        stored = self.schema.columns[self.names[node.name]]
        if (stored.kind, stored.scalar, stored.required) != ("leaf", node.scalar, node.required):
            return None
        is_rebased = self.source.part.calendar != Calendar()
        if is_rebased and node.scalar.kind in ("date", "timestamp"):
            return None
        chunk = self.chunks[leaves.start]
        with decoding_part(self.source.part):
            return SourceChunk.of(node, chunk, self.reader.stored_bytes(chunk), self.writer)

    def read(self, leaves: range) -> pa.Array:
        """A top-level column, with only the fields that have these leaves."""
        return arr.unchunked(self.reader.read(self.source.number, leaves).column(0))

    def read_without_nulls(self, node: Node) -> pa.Array | None:
        """The part's column for `node`, if the fast path for columns without nulls applies."""
        name = self.names[node.name]
        leaves = self.schema.leaves[name]
        chunks = self.chunks[leaves.start : leaves.stop]
        if not nested_reader.is_worth_trying(chunks, self.source.rows):
            return None
        column = self.schema.columns[name]
        return nested_reader.read_without_nulls(
            self.schema.stored_columns[name], column, chunks, self.reader.stored_bytes
        )

    def narrowed(self, node: Node) -> tuple[Node, list[int]]:
        """The part's column for `node` with only the fields that `node` needs, and their leaves."""
        name = self.names[node.name]
        whole = self.schema.columns[name]
        column = struct_slices.narrowed(whole, node)
        first_leaf = self.schema.leaves[name].start
        stored = self.schema.stored_columns[name]
        return column, list(struct_slices.leaves_of(stored, whole, column, first_leaf))

    def has_regular_keys(self, leaves: Sequence[int]) -> bool:
        is_map = leaves[0] in self.schema.map_key_leaves
        return is_map and are_regular_keys(self.chunks[leaves[0]])

    def may_swell(self, leaves: Sequence[int], memory: int) -> bool:
        return may_swell_by_prefixes([self.chunks[leaf] for leaf in leaves], self.writer, memory)

    def stream(self, leaves: Sequence[int], memory: int | None) -> ColumnStream:
        """A column's rows, decoded in small steps if they might take more than `memory`."""
        sizes = self.source.sizes
        chunks = [self.chunks[leaf] for leaf in leaves]
        step = sizes.rows
        if memory and (sizes.largest_column > memory or self.may_swell(leaves, memory)):
            step = rows_per_step(chunks, sizes.rows, memory, has_codes=True)
        return ColumnStream(
            self.reader,
            self.source.number,
            leaves,
            step,
            has_regular_keys=self.has_regular_keys(leaves),
        )


class TinyRowGroup(OpenRowGroup, frozen=True, kw_only=True):
    """A row group whose bytes are in memory, to be joined with others and decoded at once."""

    excerpt: Excerpt


class RowGroupOpener:
    """Opens the row groups of a band, for reading `columns` of the unified schema `root`."""

    def __init__(
        self,
        folder: Location,
        band: Band,
        columns: Sequence[Node],
        root: Node,
        footers: FooterReader,
    ) -> None:
        self._folder = folder
        self._band = band
        self._is_streamed = band.is_streamed
        self._columns = columns
        self._root = root
        self._footers = footers
        self._names_by_schema: dict[FileSchema, dict[str, str]] = {}
        # Joining spells out dictionaries in every row, so it does not suit long strings. The
        # first tiny part answers for all that are fetched with it. None until it has been asked.
        self._has_long_strings: bool | None = None

    def row_groups(self) -> Iterator[LargeRowGroup | TinyRowGroup]:
        """The band's row groups in order. Their parts are fetched some at a time."""
        same_part = itertools.groupby(self._band.source_groups, lambda group: group.part)
        groups_by_part = [list(groups) for _, groups in same_part]
        for start in range(0, len(groups_by_part), _PARTS_FETCHED_AHEAD):
            upcoming = groups_by_part[start : start + _PARTS_FETCHED_AHEAD]
            tails = self._folder.concurrently(self._fetch, [groups[0].part for groups in upcoming])
            self._has_long_strings = None
            for groups, tail in zip(upcoming, tails, strict=True):
                with decoding_part(groups[0].part):
                    opened = self._open_part(groups, tail)
                yield from opened

    def wanted_leaves(self, schema: FileSchema) -> list[int]:
        """The numbers of the leaves to read, in a part with this schema."""
        names = self._names(schema).values()
        return sorted(leaf for name in names for leaf in schema.leaves[name])

    def _names(self, schema: FileSchema) -> dict[str, str]:
        if schema not in self._names_by_schema:
            matched = counterparts(schema.root, self._root)
            self._names_by_schema[schema] = {
                column.name: matched[column.name].name
                for column in self._columns
                if column.name in matched
            }
        return self._names_by_schema[schema]

    def _fetch(self, part: Part) -> bytes:
        """The end of a part, with its footer. Of a small part, that is all of it."""
        file = self._folder / part.path
        with decoding_part(part):
            return file.read() if part.size <= _READ_WHOLE else read_tail(file, part.size)

    def _open_part(
        self, groups: list[SourceRowGroup], tail: bytes
    ) -> Sequence[LargeRowGroup | TinyRowGroup]:
        footer = self._footers.parse(tail)
        groups[0].part.require_footer(footer)
        are_tiny = not self._is_streamed and all(group.is_tiny for group in groups)
        if are_tiny and not self._has_long_strings:
            tiny = self._open_tiny(groups, footer, tail)
            if self._has_long_strings is None:
                self._has_long_strings = swells(tiny[0].excerpt)
            if not self._has_long_strings:
                return tiny
        return self._open_large(groups, footer, tail)

    def _open_large(
        self, groups: list[SourceRowGroup], footer: Footer, tail: bytes
    ) -> list[LargeRowGroup]:
        part = groups[0].part
        metadata = footer.decode(wire.FileMetaData)
        stored = metadata.row_groups
        chunks_by_group = [stored[group.number].chunks for group in groups]
        leaves = self.wanted_leaves(footer.schema)
        coded_leaves = [
            leaf
            for leaf in leaves
            if all(is_dictionary_coded(chunks[leaf]) for chunks in chunks_by_group)
        ]
        file = tail if part.size <= _READ_WHOLE else (self._folder / part.path, part.size)
        reader = PageReader(file, footer, coded_leaves, STREAM_BUFFER if self._is_streamed else 0)
        if not self._is_streamed:
            reader.prefetch(chunks[leaf] for chunks in chunks_by_group for leaf in leaves)
        first_rows = _first_rows(stored)
        return [
            LargeRowGroup(
                source=group,
                schema=footer.schema,
                names=self._names(footer.schema),
                first_row=first_rows[group.number],
                writer=metadata.created_by,
                reader=reader,
                chunks=chunks,
            )
            for group, chunks in zip(groups, chunks_by_group, strict=True)
        ]

    def _open_tiny(
        self, groups: list[SourceRowGroup], footer: Footer, tail: bytes
    ) -> list[TinyRowGroup]:
        outline = footer.decode(wire.FileOutline)
        stored = [outline.row_groups[group.number] for group in groups]
        excerpts = self._excerpts(groups[0].part, stored, tail)
        first_rows = _first_rows(outline.row_groups)
        return [
            TinyRowGroup(
                source=group,
                schema=footer.schema,
                names=self._names(footer.schema),
                first_row=first_rows[group.number],
                excerpt=excerpt,
                writer=outline.created_by,
            )
            for group, excerpt in zip(groups, excerpts, strict=True)
        ]

    def _excerpts(self, part: Part, groups: list[wire.GroupOutline], tail: bytes) -> list[Excerpt]:
        """The bytes of some row groups of a part."""
        ranges = [extent((column.meta for column in group.columns), part.size) for group in groups]
        if part.size <= _READ_WHOLE:
            views = [memoryview(tail)[start:end] for start, end in ranges]
        else:
            file = RangeFile(self._folder / part.path, part.size)
            file.fetch(ranges)
            views = [file.view(start, end) for start, end in ranges]
        return [
            Excerpt(group, start, view)
            for group, (start, _), view in zip(groups, ranges, views, strict=True)
        ]


def _first_rows(groups: Sequence[wire.RowGroup | wire.GroupOutline]) -> list[int]:
    return list(itertools.accumulate((group.num_rows for group in groups), initial=0))
