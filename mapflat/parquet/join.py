"""Tiny row groups of many files, or tiny chunks of many columns, as one file in memory.

Setting up a reader for each column costs pyarrow more than decoding a tiny chunk does, and for
one file it does so once.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import astuple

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
_PLACE_FIELDS = len(wire.ChunkPlace.__struct_fields__)


@dataclass(frozen=True)
class Excerpt:
    """A row group with its bytes, which begin at `start` in its file."""

    group: wire.GroupOutline
    start: int
    data: memoryview


def extent(group: wire.GroupOutline, file_size: int) -> tuple[int, int]:
    """The range of a file that holds a row group's chunks."""
    extents = [column.meta.extent for column in group.columns if column.meta] or [(0, 0)]
    start, end = min(extents)[0], max(end for _, end in extents)
    if not 0 <= start <= end <= file_size:
        raise damaged("a column chunk lies outside the file")
    return start, min(end + _OVERRUN, file_size)


def join(excerpts: Sequence[Excerpt], schema: FileSchema, writer: bytes) -> tuple[bytes, Footer]:
    """The bytes and footer of a file that has these row groups, whose offsets are used up."""
    position = len(wire.MAGIC)
    for excerpt in excerpts:
        shift = position - excerpt.start
        for column in excerpt.group.columns:
            if chunk := column.meta:
                chunk.shift(shift)
        position += len(excerpt.data)
    outline = wire.FileOutline(created_by=writer, row_groups=[each.group for each in excerpts])
    data = b"".join([wire.MAGIC, *(excerpt.data for excerpt in excerpts)])
    return data, Footer(schema, encode_after_schema(outline))


def stack(chunks: Sequence[tuple[wire.ChunkPlace, memoryview]], leaf: Node) -> tuple[bytes, Footer]:
    """The bytes and footer of a file of one flat column, with each chunk as a row group."""
    groups, position = [], len(wire.MAGIC)
    for chunk, data in chunks:
        moved = wire.ChunkOutline(*astuple(chunk)[:_PLACE_FIELDS])
        moved.move_to(position)
        groups.append(wire.GroupOutline([wire.ColumnOutline(moved)], chunk.num_values))
        position += len(data)
    outline = wire.FileOutline(created_by=CREATED_BY, row_groups=groups)
    whole = b"".join([wire.MAGIC, *(data for _, data in chunks)])
    return whole, Footer(_schema_of(leaf), encode_after_schema(outline))


@functools.lru_cache(maxsize=64)
def _schema_of(leaf: Node) -> FileSchema:
    return parse_schema(OutputSchema([leaf]).footer([], {}))
