"""Tiny row groups of many files, or tiny chunks of many columns, as one file in memory.

Setting up a reader for each column costs pyarrow more than decoding a tiny chunk does, and for
one file it does so once.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import astuple
from thrift.Thrift import TException

from mapflat.errors import damaged
from mapflat.parquet import wire
from mapflat.parquet.footer import (
    CREATED_BY,
    FileSchema,
    Footer,
    OutputSchema,
    encode_after_schema,
    parse_schema,
)
from mapflat.parquet.schema import Node

# parquet-mr before 1.2.9 left a page header out of a chunk's size, so readers read on a little.
_OVERRUN = 100
_LATER_PARQUET_MR = re.compile(rb"parquet-mr version (1\.([3-9]|[1-9]\d)|[2-9])\.")
_LONG_STRING = 24
# A page header may hold four bounds, which writers leave out from 4 KiB on.
_LONGEST_HEADER = 17 << 10
_PLACE_FIELDS = len(wire.ChunkPlace.__struct_fields__)


# A column chunk and its bytes.
StoredChunk = tuple[wire.ChunkPlace, bytes | memoryview]


class Excerpt(Struct, frozen=True):
    """A row group with its bytes, which begin at `start` in its file."""

    group: wire.GroupOutline
    start: int
    data: memoryview


def extent(chunks: Iterable[wire.ChunkPlace | None], file_size: int) -> tuple[int, int]:
    """The range of a file that holds these chunks."""
    extents = [chunk.extent for chunk in chunks if chunk] or [(0, 0)]
    start = min(extents)[0]
    end = max(chunk_end for _, chunk_end in extents)
    if not 0 <= start <= end <= file_size:
        raise damaged("a column chunk lies outside the file")
    return start, min(end + _OVERRUN, file_size)


def may_understate_sizes(writer: bytes) -> bool:
    """Whether this writer's chunks may go on past their stated ends."""
    return b"parquet-mr" in writer.lower() and not _LATER_PARQUET_MR.match(writer)


def swells(excerpt: Excerpt) -> bool:
    """Whether its strings, once out of their dictionaries, would outweigh all its values.

    Strings that are coded by their common prefixes can swell to any size.
    """
    chunks = [column.meta for column in excerpt.group.columns if column.meta]
    values = sum(chunk.num_values for chunk in chunks)
    added_bytes = 0
    for chunk in chunks:
        if chunk.type == wire.Physical.BYTE_ARRAY and chunk.uncompressed_size > _LONG_STRING:
            added_bytes += _added_by_decoding(chunk, excerpt)
    return added_bytes > _LONG_STRING * values


def _added_by_decoding(chunk: wire.ChunkPlace, excerpt: Excerpt) -> int:
    """The bytes by which a chunk's strings may grow, going by its first page."""
    start = chunk.start - excerpt.start
    head = bytes(excerpt.data[start : start + min(chunk.size, _LONGEST_HEADER)])
    try:
        page = wire.Decoder(head).take(wire.PageHeader)
    except (TException, EOFError, ValueError, TypeError, OverflowError):
        return 0  # pyarrow will report the damage
    data = page.data or page.data_v2
    if data and data.encoding == wire.DELTA_BYTE_ARRAY:
        return chunk.num_values * page.uncompressed_size
    entries = page.dictionary.num_values if page.dictionary else 0
    if entries > 0:
        return (chunk.num_values - entries) * page.uncompressed_size // entries
    return 0


def join(excerpts: Sequence[Excerpt], schema: FileSchema, writer: bytes) -> tuple[bytes, Footer]:
    """The bytes and footer of a file that has these row groups, whose offsets it changes."""
    position = len(wire.MAGIC)
    for excerpt in excerpts:
        shift = position - excerpt.start
        for column in excerpt.group.columns:
            if column.meta:
                column.meta.shift(shift)
        position += len(excerpt.data)
    groups = [excerpt.group for excerpt in excerpts]
    outline = wire.FileOutline(created_by=writer, row_groups=groups)
    data = b"".join([wire.MAGIC, *(excerpt.data for excerpt in excerpts)])
    return data, Footer(schema, encode_after_schema(outline))


def stack(chunks: Iterable[StoredChunk], leaf: Node) -> tuple[bytes, Footer]:
    """The bytes and footer of a file whose one flat column has the values of all these chunks.

    A chunk can have only one dictionary and one codec. Otherwise it just continues the one before.
    """
    blocks: list[bytes | memoryview] = [wire.MAGIC]
    position = wire.FIRST_CHUNK
    stacked: list[wire.ChunkOutline] = []
    for chunk, data in chunks:
        last = stacked[-1] if stacked else None
        has_dictionary = chunk.dictionary_offset or (last and last.dictionary_offset)
        if last and last.codec == chunk.codec and not has_dictionary:
            last.num_values += chunk.num_values
            last.uncompressed_size += chunk.uncompressed_size
            last.size += chunk.size
        else:
            moved = wire.ChunkOutline(*astuple(chunk)[:_PLACE_FIELDS])
            moved.move_to(position)
            stacked.append(moved)
        blocks.append(data)
        position += len(data)
    groups = [wire.GroupOutline([wire.ColumnOutline(chunk)], chunk.num_values) for chunk in stacked]
    outline = wire.FileOutline(created_by=CREATED_BY, row_groups=groups)
    return b"".join(blocks), Footer(_schema_of(leaf), encode_after_schema(outline))


@functools.lru_cache(maxsize=64)
def _schema_of(leaf: Node) -> FileSchema:
    return parse_schema(OutputSchema([leaf]).footer([], {}))
