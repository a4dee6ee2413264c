"""Reading many tiny source files as a few larger ones, which are put together in memory.

Starting on a column chunk costs DuckDB more than decoding a tiny one. So each column's chunks are
laid end to end as one chunk, in which DuckDB takes each dictionary in the place of the one before.
Parquet does not allow that, so the caller believes no difference and no error that comes of it.

It reads the whole of each file that it is given.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import pyarrow as pa

from mapflat.parquet import wire
from mapflat.parquet.footer import (
    FileSchema,
    FooterReader,
    encode_after_schema,
    encode_schema,
    framed,
)
from mapflat.parquet.schema import Stored
from mapflat.verification.engine import DuckDbEngine, SizedFile
from mapflat.verification.row_groups import row_groups_of

# More would spare little time, and DuckDB holds all values of these rows at once.
JOINED_ROWS = 512
_JOINED_SIZE = 16 << 20
_MEMORY_PER_CHUNK = 48  # beside its bytes


class _JoinedRowGroup:
    """Row groups of one schema, in which each leaf has one codec."""

    def __init__(self, first: list[wire.ChunkOutline]) -> None:
        self.rows = 0
        self.chunks = [wire.ColumnMetaData(type=chunk.type, codec=chunk.codec) for chunk in first]
        self.pages: list[list[bytes]] = [[] for _ in first]
        self._codecs = [chunk.codec for chunk in first]

    def accepts(self, chunks: list[wire.ChunkOutline]) -> bool:
        return self.rows < JOINED_ROWS and [chunk.codec for chunk in chunks] == self._codecs

    def add(self, content: bytes, chunks: list[wire.ChunkOutline], rows: int) -> None:
        for chunk, joined, pages in zip(chunks, self.chunks, self.pages, strict=True):
            start, end = chunk.extent
            pages.append(content[start:end])
            joined.num_values += chunk.num_values
        self.rows += rows


class _JoinedFile:
    """Some top-level columns of files that have one schema."""

    def __init__(self, schema: FileSchema, columns: Sequence[int]) -> None:
        self._schema = schema
        self._columns = columns
        self._groups: list[_JoinedRowGroup] = []
        self._size = 0

    def accepts(self, schema: FileSchema) -> bool:
        return schema is self._schema and self._size < _JOINED_SIZE

    def add(self, content: bytes, chunks: list[wire.ChunkOutline], rows: int) -> None:
        if not self._groups or not self._groups[-1].accepts(chunks):
            self._groups.append(_JoinedRowGroup(chunks))
        self._groups[-1].add(content, chunks, rows)
        self._size += sum(chunk.size for chunk in chunks) + _MEMORY_PER_CHUNK * len(chunks)

    def finish(self) -> bytes:
        """The file's content. The row groups are given up, so as not to be in memory twice."""
        blocks = [wire.MAGIC]
        position = len(wire.MAGIC)
        meta = wire.FileMetaData()
        for group in self._groups:
            for chunk, pages in zip(group.chunks, group.pages, strict=True):
                chunk.data_offset = position
                chunk.size = chunk.uncompressed_size = sum(map(len, pages))
                position += chunk.size
                blocks += pages
            columns = [wire.ColumnChunk(meta=chunk) for chunk in group.chunks]
            meta.row_groups.append(wire.RowGroup(columns=columns, num_rows=group.rows))
            meta.num_rows += group.rows
        self._groups.clear()
        elements = [wire.SchemaElement(name="schema", num_children=len(self._columns))]
        for column in self._columns:
            elements += _elements_of(self._schema.stored.children[column])
        return b"".join([*blocks, framed(encode_schema(elements) + encode_after_schema(meta))])


def read_joined(
    engine: DuckDbEngine, files: Sequence[SizedFile], columns: Sequence[int], batch_rows: int
) -> Iterator[list[pa.Array]]:
    """Batches as from `DuckDbEngine.read`."""
    joined = None
    for schema, content, chunks, rows in _row_groups(files, columns):
        if joined and not joined.accepts(schema):
            yield from engine.read_content(joined.finish(), batch_rows)
            joined = None
        joined = joined or _JoinedFile(schema, columns)
        joined.add(content, chunks, rows)
    if joined:
        yield from engine.read_content(joined.finish(), batch_rows)


def _row_groups(
    files: Sequence[SizedFile], columns: Sequence[int]
) -> Iterator[tuple[FileSchema, bytes, list[wire.ChunkOutline], int]]:
    """For each row group with rows: its file's schema and content, the chunks, and the rows."""
    footers = FooterReader()
    for content in files[0].location.concurrently(lambda file: file.location.read(), files):
        footer = footers.parse(content)
        schema = footer.schema
        leaves: list[int] = []
        for column in columns:
            leaves += schema.leaves[schema.stored.children[column].element.name]
        for group in row_groups_of(footer, leaves):
            if group.rows:
                yield schema, content, group.chunks, group.rows


def _elements_of(stored: Stored) -> Iterator[wire.SchemaElement]:
    yield stored.element
    for child in stored.children:
        yield from _elements_of(child)
