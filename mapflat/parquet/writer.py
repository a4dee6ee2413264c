"""Laying encoded chunks out as a file."""

from __future__ import annotations

import hashlib
from collections import deque
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor

from msgspec.structs import replace

from mapflat.parquet import wire
from mapflat.parquet.footer import OutputSchema
from mapflat.storage import Writable

# A chunk as the encoder leaves it, its bytes, and the name of its top-level field.
Placed = tuple[wire.ColumnMetaData, bytes | memoryview, str]

_WORTH_A_CALL = 128 << 10
_WORTH_A_THREAD = 2 << 20
_WRITTEN_AT_ONCE = 4 << 20
# The hash may fall behind by so many writes, so that it stays busy while chunks are fetched.
_MOST_BEING_HASHED = 6


class FileWriter:
    """Writes one file, and takes its SHA-256."""

    def __init__(self, out: Writable) -> None:
        self._out = out
        self._hash = hashlib.sha256()
        # Hashing takes longer than writing, and other workers often have nothing to do meanwhile.
        self._hasher = ThreadPoolExecutor(1)
        self._being_hashed: deque[Future[None]] = deque()
        self._groups: list[wire.RowGroup] = []
        self.size = 0
        self._write([wire.MAGIC])

    def _write(self, blocks: list[bytes | memoryview]) -> None:
        size = sum(map(len, blocks))
        if size <= _WORTH_A_CALL * len(blocks):
            blocks = [b"".join(blocks)]
        if size < _WORTH_A_THREAD and not self._being_hashed:
            self._add_to_hash(blocks)
        else:
            self._wait_for_hash(_MOST_BEING_HASHED)
            self._being_hashed.append(self._hasher.submit(self._add_to_hash, blocks))
        for block in blocks:
            self._out.write(block)
        self.size += size

    def _wait_for_hash(self, pending: int) -> None:
        while len(self._being_hashed) > pending:
            self._being_hashed.popleft().result()

    def _add_to_hash(self, blocks: list[bytes | memoryview]) -> None:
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
        self._wait_for_hash(0)
        self._hasher.shutdown()
        return self._hash.hexdigest()
