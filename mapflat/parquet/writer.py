"""Laying encoded chunks out as a file."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping
from threading import Thread

from msgspec.structs import replace

from mapflat.parquet import wire
from mapflat.parquet.footer import OutputSchema
from mapflat.storage import Writable

# A chunk as the encoder leaves it, its bytes, and the name of its top-level field.
Placed = tuple[wire.ColumnMetaData, bytes | memoryview, str]

_WORTH_A_CALL = 128 << 10
_WORTH_A_THREAD = 1 << 20
_WRITTEN_AT_ONCE = 4 << 20


class FileWriter:
    def __init__(self, out: Writable) -> None:
        self._out = out
        self._hash = hashlib.sha256()
        self._hashing: Thread | None = None
        self._groups: list[wire.RowGroup] = []
        self.size = 0
        self._write([wire.MAGIC])

    def _write(self, blocks: list[bytes | memoryview]) -> None:
        size = sum(map(len, blocks))
        if size <= _WORTH_A_CALL * len(blocks):
            blocks = [b"".join(blocks)]
        self._wait_for_hash()
        if size < _WORTH_A_THREAD:
            self._digest(blocks)
        else:  # a file is written by one worker, often while the others have nothing to do
            self._hashing = Thread(target=self._digest, args=(blocks,))
            self._hashing.start()
        for block in blocks:
            self._out.write(block)
        self.size += size

    def _wait_for_hash(self) -> None:
        if self._hashing:
            self._hashing.join()

    def _digest(self, blocks: list[bytes | memoryview]) -> None:
        for block in blocks:
            self._hash.update(block)

    def add_row_group(self, rows: int, chunks: Iterable[Placed]) -> None:
        """Chunks lie in schema order: Spark places a row group by its first chunk and its size."""
        start = self.size
        group = wire.RowGroup(num_rows=rows, file_offset=start)
        blocks = []
        end = start
        for given, data, name in chunks:
            meta = replace(given, path=[name, *given.path])
            meta.shift(end - wire.FIRST_CHUNK)
            group.columns.append(wire.ColumnChunk(0, meta))
            group.uncompressed_size += meta.uncompressed_size
            blocks.append(data)
            end += len(data)
            if end - self.size >= _WRITTEN_AT_ONCE:
                self._write(blocks)
                blocks = []
        self._write(blocks)
        group.size = end - start
        self._groups.append(group)

    def finish(self, schema: OutputSchema, keys: Mapping[bytes, bytes]) -> str:
        """Write the footer, and give the file's SHA-256."""
        self._write([schema.footer(self._groups, keys)])
        self._wait_for_hash()
        return self._hash.hexdigest()
