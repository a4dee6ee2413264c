"""Decoding the columns of flat files' row groups with pyarrow: each once, and a few at a time."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence

import pyarrow as pa

from mapflat.errors import damaged
from mapflat.output.flat_file import FlatFile
from mapflat.parquet import arrays as arr
from mapflat.parquet import wire
from mapflat.parquet.join import StoredChunk, extent, stack
from mapflat.parquet.reader import PageReader
from mapflat.parquet.schema import Node
from mapflat.parquet.types import Scalar

# Columns are decoded together up to about this many bytes, to spread the cost of each call.
_DECODED_AT_ONCE = 4 << 20
_FETCHED_AT_ONCE = 64 << 20
# The same for small chunks, by a bound that their real size is nearly always far below.
_STACKED_AT_ONCE = 64 << 20
_MOST_BYTES_PER_CELL = 128
_BYTE_STRINGS = (wire.Physical.BYTE_ARRAY, wire.Physical.FIXED_LEN_BYTE_ARRAY)


def _end_to_end(arrays: list[pa.Array]) -> pa.Array:
    return arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays)


class LargeGroupReader:
    """Decodes ahead of the column that is asked for, since columns are asked for in order."""

    def __init__(self, file: FlatFile, group: int, wanted: Sequence[str]) -> None:
        self._file = file
        self._group = group
        self._rows = file.meta.row_groups[group].num_rows
        self._chunks = file.meta.row_groups[group].chunks
        self._leaves = file.footer.schema.leaves
        self._waiting = deque(sorted(wanted, key=lambda name: self._leaves[name].start))
        self._fetched = 0  # how many of those waiting
        self._decoded: dict[str, pa.ChunkedArray] = {}

    def read(self, *names: str) -> pa.Array:
        """Columns of one type, end to end. Strings come one column at a time."""
        return _end_to_end(list(map(self._column, names)))

    def _column(self, name: str) -> pa.Array:
        while name not in self._decoded:
            self._decode_more()
        column = self._decoded.pop(name)
        if len(column) != self._rows:
            raise damaged(f"column {name!r} has {len(column):,} rows, not {self._rows:,}")
        return arr.unchunked(column)

    def _next_leaves(
        self, size_of: Callable[[wire.ColumnMetaData], int], enough: int
    ) -> tuple[int, list[int]]:
        """How many of the waiting columns make up `enough` bytes, and their leaves."""
        columns = 0
        size = 0
        leaves: list[int] = []
        for name in self._waiting:
            columns += 1
            for leaf in self._leaves[name]:
                leaves.append(leaf)
                size += size_of(self._chunks[leaf])
            if size >= enough:
                break
        return columns, leaves

    def _decode_more(self) -> None:
        count, leaves = self._next_leaves(_decoded_size, _DECODED_AT_ONCE)
        if count > self._fetched:
            self._fetched, ahead = self._next_leaves(lambda chunk: chunk.size, _FETCHED_AT_ONCE)
            self._file.reader.prefetch(self._chunks[leaf] for leaf in ahead)
        self._fetched -= count
        for column in self._file.reader.read(self._group, leaves).columns:
            self._decoded[self._waiting.popleft()] = column


def _decoded_size(chunk: wire.ColumnMetaData) -> int:
    return chunk.uncompressed_size + 4 * chunk.num_values


class SmallGroupsReader:
    """One row group of each of several files with one schema, as one run of rows.

    pyarrow takes several times longer to set up a column than to decode a small chunk. So the
    chunks of flat columns of one type are shown to it as a single column. `names` has those of the
    wanted columns that can be read so.
    """

    def __init__(self, files: Sequence[FlatFile], group: int, wanted: Sequence[str]) -> None:
        schema = files[0].footer.schema
        groups = [file.meta.row_groups[group] for file in files]
        self._rows_by_file = [row_group.num_rows for row_group in groups]
        self._rows = sum(self._rows_by_file)
        self._fields = schema.columns
        by_leaf = list(zip(*(row_group.chunks for row_group in groups), strict=True))
        self._chunks: dict[str, tuple[wire.ColumnMetaData, ...]] = {}  # one for each file
        self._waiting: dict[tuple[Scalar, bool], deque[tuple[str, int]]] = {}
        for name in wanted:
            field = self._fields[name]
            chunks = by_leaf[schema.leaves[name].start]
            size = self._most_decoded_size(chunks)
            if field.kind == "leaf" and size <= _STACKED_AT_ONCE:
                self._chunks[name] = chunks
                alike = self._waiting.setdefault((field.scalar, field.required), deque())
                alike.append((name, size))
        self.names = frozenset(self._chunks)
        # For each column, the array that it was decoded in, and its place among those there.
        self._decoded: dict[str, tuple[pa.Array, int]] = {}

        def fetch(number: int) -> tuple[int, memoryview]:
            file = files[number]
            start, end = extent((chunks[number] for chunks in self._chunks.values()), file.size)
            return start, memoryview(file.read(start, end))

        # For each file, where its bytes start in it, and those bytes.
        self._fetched = list(files[0].location.concurrently(fetch, range(len(files))))

    def _most_decoded_size(self, chunks: Sequence[wire.ColumnMetaData]) -> int:
        size = _MOST_BYTES_PER_CELL * self._rows
        if chunks[0].type in _BYTE_STRINGS:
            for chunk in chunks:
                # A dictionary's longest string may be in every row.
                repeats = chunk.num_values if chunk.dictionary_offset else 1
                size += repeats * chunk.uncompressed_size
        return size

    def read(self, *names: str) -> pa.Array:
        """Columns of one type, end to end. Neighbours need no copy if the last is named first."""
        runs: list[tuple[pa.Array, int, int]] = []
        for name in names:
            while name not in self._decoded:
                self._decode_more(self._fields[name])
            array, place = self._decoded.pop(name)
            if runs and runs[-1][0] is array and runs[-1][2] == place:
                runs[-1] = array, runs[-1][1], place + 1
            else:
                runs.append((array, place, place + 1))
        rows = self._rows
        return _end_to_end([array[start * rows : end * rows] for array, start, end in runs])

    def _decode_more(self, like: Node) -> None:
        waiting = self._waiting[like.scalar, like.required]
        names: list[str] = []
        total = 0
        while not names or (waiting and total < _STACKED_AT_ONCE):
            name, size = waiting.popleft()
            if [chunk.num_values for chunk in self._chunks[name]] != self._rows_by_file:
                raise damaged(f"column {name!r} does not have the rows of its row group")
            names.append(name)
            total += size
        # Not in the order of encoding, or two chunks that were cut apart at the wrong row would
        # make up for each other.
        names.reverse()
        stored: list[StoredChunk] = []
        for name in names:
            for chunk, (fetched_from, data) in zip(self._chunks[name], self._fetched, strict=True):
                start = (chunk.dictionary_offset or chunk.data_offset) - fetched_from
                stored.append((chunk, data[start : start + chunk.size]))
        stacked = stack(stored, Node("", scalar=like.scalar, required=like.required))
        array = arr.unchunked(PageReader(*stacked).read_all([0]).column(0))
        if len(array) != len(names) * self._rows:
            which = f"from {names[-1]!r} to {names[0]!r}"
            raise damaged(f"a column {which} has other rows than it says")
        for number, name in enumerate(names):
            self._decoded[name] = array, number
