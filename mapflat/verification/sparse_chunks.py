"""Reading flat columns of mostly nulls, at a cost that follows their values and not their rows.

The rows that have a value are found here, from the definition levels of every page. DuckDB decodes
the values. No statistic is used. It reads the chunks of the columns that it is asked for.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from mapflat.parquet import wire
from mapflat.parquet.footer import FooterReader
from mapflat.storage.ranges import coalesce
from mapflat.verification.arrays import Numbers, array_of
from mapflat.verification.engine import DuckDbEngine, SizedFile
from mapflat.verification.page_values import ValuePages, decode_whole
from mapflat.verification.pages import EncodedValues, ReadRange, damaged_page, data_pages, varint_at
from mapflat.verification.row_groups import row_groups_of
from mapflat.verification.sparse import NO_ROWS, SparseColumn
from mapflat.verification.verdict import DamagedError

# One query decodes the chunks of one type that have gathered when either of these is reached.
_VALUES_PER_QUERY = 1 << 19
_CHUNKS_PER_QUERY = 4_096


class _FilledChunk(NamedTuple):
    """A chunk without its nulls."""

    column: int  # its place among the columns that are read
    rows: Numbers
    values: ValuePages


class SparseFile:
    """Some top-level leaves of one file, which are given by their positions."""

    def __init__(self, engine: DuckDbEngine, file: SizedFile, columns: Sequence[int]) -> None:
        self._engine = engine
        self._file = file
        footer = FooterReader().read(file.location, file.size)
        stored = footer.schema.stored.children
        self._elements = [stored[position].element for position in columns]
        leaves = [footer.schema.leaves[element.name].start for element in self._elements]
        groups = row_groups_of(footer, leaves)
        self.row_groups = [group.rows for group in groups]
        self._chunks = [group.chunks for group in groups]
        # Equal for columns of one type, which can be decoded together.
        self._types = [
            wire.encode(replace(element, name="", field_id=None)) + element.opaque
            for element in self._elements
        ]

    def read(self, group: int, window: range) -> list[SparseColumn]:
        """The cells in some rows of a row group."""
        cells: dict[int, SparseColumn] = {}
        size = 0
        for chunks in self._chunks_by_type(group):
            for column, decoded in self._decoded(chunks, window):
                cells[column] = decoded
                size += decoded.values.nbytes
            self._engine.require_memory(size)  # a dictionary hides how long its strings are
        return [cells[column] for column in range(len(self._elements))]

    def _chunks_by_type(self, group: int) -> Iterator[list[_FilledChunk]]:
        """The row group's chunks, in lists that one query can decode."""
        gathered: dict[bytes, list[_FilledChunk]] = defaultdict(list)
        counts: dict[bytes, int] = defaultdict(int)
        for chunk in self._filled_chunks(group):
            kind = self._types[chunk.column]
            gathered[kind].append(chunk)
            counts[kind] += len(chunk.rows)
            if counts[kind] >= _VALUES_PER_QUERY or len(gathered[kind]) >= _CHUNKS_PER_QUERY:
                del counts[kind]
                yield gathered.pop(kind)
        yield from gathered.values()

    def _filled_chunks(self, group: int) -> Iterator[_FilledChunk]:
        """The row group's chunks in the order of their bytes, which few requests then fetch."""
        chunks = self._chunks[group]
        extents = [chunk.extent for chunk in chunks]
        if not all(0 <= start <= end <= self._file.size for start, end in extents):
            raise DamagedError("a chunk lies outside its file")
        blocks = iter(coalesce(extents))
        block = b""
        block_start = block_end = 0

        def read(start: int, end: int) -> bytes:
            return block[start - block_start : end - block_start]

        for column in sorted(range(len(chunks)), key=extents.__getitem__):
            while extents[column][1] > block_end:
                block_start, block_end = next(blocks)
                block = self._file.location.read(block_start, block_end)
            is_optional = self._elements[column].repetition == wire.OPTIONAL
            rows, values = _rows_and_values(
                read, chunks[column], self.row_groups[group], is_optional
            )
            yield _FilledChunk(column, rows, values)

    def _decoded(
        self, chunks: list[_FilledChunk], window: range
    ) -> Iterator[tuple[int, SparseColumn]]:
        element = self._elements[chunks[0].column]
        values = decode_whole(self._engine, element, [chunk.values for chunk in chunks])
        rows = np.concatenate([chunk.rows for chunk in chunks]) - window.start
        bounds = np.cumsum([0, *(len(chunk.rows) for chunk in chunks)])
        in_window = np.flatnonzero((rows >= 0) & (rows < len(window)))
        if len(in_window) < len(rows):
            values = values.take(array_of(in_window))
            rows = rows[in_window]
            bounds = in_window.searchsorted(bounds)
        for chunk, start, end in zip(chunks, bounds.tolist(), bounds[1:].tolist(), strict=False):
            its_values = values.slice(start, end - start)
            yield chunk.column, SparseColumn(len(window), rows[start:end], its_values)


def _rows_and_values(
    read: ReadRange, chunk: wire.ChunkPlace, row_count: int, is_optional: bool
) -> tuple[Numbers, ValuePages]:
    """The rows of a chunk that have a value, and those values."""
    rows = [NO_ROWS]
    values = []
    dictionary = None
    first_row = 0
    for page in data_pages(read, chunk, has_repetitions=False, has_definitions=is_optional):
        if first_row + page.count > row_count:
            raise damaged_page("has more rows than its row group")
        filled = filled_rows(page.definitions, page.count) if is_optional else np.arange(page.count)
        rows.append(filled + first_row)
        # A copy, so that the levels need not stay in memory.
        values.append(EncodedValues(len(filled), page.encoding, bytes(page.values)))
        dictionary = page.dictionary
        first_row += page.count
    if first_row != row_count or chunk.num_values != row_count:
        raise DamagedError("a chunk has another number of rows than its row group")
    return np.concatenate(rows), ValuePages(values, dictionary)


def filled_rows(levels: memoryview, count: int) -> Numbers:
    """Which of `count` levels of one bit are set.

    They come in runs. A run's header is even if one level follows, which is repeated half that many
    times. It is odd if half that many bytes follow, each with eight levels from its lowest bit up.
    """
    filled = [NO_ROWS]
    position = 0
    row = 0
    while row < count:
        header, position = varint_at(levels, position)
        is_packed = header & 1
        rows = min(header >> 1 << 3 if is_packed else header >> 1, count - row)
        size = header >> 1 if is_packed else 1
        run = levels[position : position + size]
        if len(run) < size or (not is_packed and run[0] > 1):
            raise damaged_page("has damaged definition levels")
        if is_packed:
            filled.append(_set_bits(run, rows) + row)
        elif run[0]:
            filled.append(np.arange(row, row + rows))
        position += size
        row += rows
    return np.concatenate(filled)


def _set_bits(packed: memoryview, count: int) -> Numbers:
    """Which of the first `count` bits are set. Only the bytes that are not zero are unpacked."""
    octets = np.frombuffer(packed, np.uint8)
    (used,) = (octets != 0).nonzero()
    (bits,) = np.unpackbits(octets[used], bitorder="little").view(np.bool_).nonzero()
    positions = used[bits >> 3] * 8 + (bits & 7)
    return positions[: positions.searchsorted(count)]
