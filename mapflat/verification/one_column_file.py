"""Putting together a Parquet file of one leaf in memory, for another reader to decode."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from mapflat.parquet import wire
from mapflat.parquet.footer import encode_after_schema, encode_schema, framed


class LooseChunk(NamedTuple):
    """A column chunk outside any file. Its offsets matter only in relation to each other."""

    meta: wire.ColumnMetaData
    rows: int
    blocks: Sequence[bytes | memoryview]


def one_column_file(path: Sequence[wire.SchemaElement], chunks: Iterable[LooseChunk]) -> bytes:
    """A file with a row group for each chunk. `path` is the leaf, after the groups around it."""
    blocks: list[bytes | memoryview] = [wire.MAGIC]
    position = wire.FIRST_CHUNK
    contents = wire.FileMetaData()
    for chunk in chunks:
        meta = replace(chunk.meta)
        meta.move_to(position)
        position += meta.size
        blocks += chunk.blocks
        columns = [wire.ColumnChunk(meta=meta)]
        contents.row_groups.append(wire.RowGroup(columns=columns, num_rows=chunk.rows))
        contents.num_rows += chunk.rows
    schema = encode_schema([wire.SchemaElement(name="schema", num_children=1), *path])
    return b"".join([*blocks, framed(schema + encode_after_schema(contents))])
