"""Decoding the columns of flat files' row groups, each column once and a few at a time."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Sequence

import pyarrow as pa

from mapflat.errors import damaged
from mapflat.output.flat_file import FlatFile
from mapflat.parquet import vector as vec
from mapflat.parquet import wire
from mapflat.parquet.join import extent, stack
from mapflat.parquet.reader import PageReader
from mapflat.parquet.schema import Node
from mapflat.parquet.types import Scalar

# Columns are decoded together up to about this many bytes, to spread the cost of each call.
_DECODED_AT_ONCE = 4 << 20
_FETCHED_AT_ONCE = 64 << 20
# The same for small chunks, by a bound that their real size is nearly always far below.
_STACKED_AT_ONCE, _SPARE = 64 << 20, 128


def _end_to_end(arrays: list[pa.Array]) -> pa.Array:
    return pa.concat_arrays(arrays) if arrays[1:] else arrays[0]


class LargeGroup:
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
        return vec.unchunked(column)

    def _next_leaves(
        self, size: Callable[[wire.ColumnMetaData], int], most: int
    ) -> tuple[int, list[int]]:
        """How many of the waiting columns make up about `most` bytes, and their leaves."""
        count, total, leaves = 0, 0, list[int]()
        for name in self._waiting:
            count += 1
            for leaf in self._leaves[name]:
                leaves.append(leaf)
                total += size(self._chunks[leaf])
            if total >= most:
                break
        return count, leaves

    def _decode_more(self) -> None:
        count, leaves = self._next_leaves(
            lambda c: c.uncompressed_size + 4 * c.num_values, _DECODED_AT_ONCE
        )
        if count > self._fetched:
            self._fetched, ahead = self._next_leaves(lambda chunk: chunk.size, _FETCHED_AT_ONCE)
            self._file.reader.prefetch(self._chunks[leaf] for leaf in ahead)
        self._fetched -= count
        for column in self._file.reader.read(self._group, leaves).columns:
            self._decoded[self._waiting.popleft()] = column


class SmallGroups:
    """One row group of each of several files with one schema, as one run of rows.

    pyarrow takes several times longer to set up a column than to decode a small chunk. So the
    chunks of flat columns of one type are shown to it as the row groups of a single column.
    `names` has those of the wanted columns that can be read so.
    """

    def __init__(self, files: Sequence[FlatFile], group: int, wanted: Sequence[str]) -> None:
        schema = files[0].footer.schema
        groups = [file.meta.row_groups[group] for file in files]
        self._rows = [each.num_rows for each in groups]
        self._height = sum(self._rows)
        self._fields = schema.columns
        by_leaf = list(zip(*(each.chunks for each in groups), strict=True))
        self._chunks: dict[str, tuple[wire.ColumnMetaData, ...]] = {}
        self._waiting: dict[tuple[Scalar, bool], deque[tuple[str, int]]] = {}
        for name in wanted:
            chunks = by_leaf[schema.leaves[name].start]
            if (
                self._fields[name].kind == "leaf"
                and (size := self._most(chunks)) <= _STACKED_AT_ONCE
            ):
                self._chunks[name] = chunks
                self._waiting.setdefault(self._kind(name), deque()).append((name, size))
        self.names = frozenset(self._chunks)
        self._decoded: dict[str, pa.Array] = {}

        def fetch(n: int) -> tuple[int, bytes]:
            start, end = extent((chunks[n] for chunks in self._chunks.values()), files[n].size)
            return start, files[n].read(start, end)

        fetched = list(files[0].location.concurrently(fetch, range(len(files))))
        places = itertools.accumulate((len(data) for _, data in fetched), initial=len(wire.MAGIC))
        self._moves = [place - start for (start, _), place in zip(fetched, places, strict=False)]
        self._data = b"".join([wire.MAGIC, *(data for _, data in fetched)])

    def _most(self, chunks: Sequence[wire.ColumnMetaData]) -> int:
        """A bound on a column's decoded size. A dictionary's longest string may be in every row."""
        if chunks[0].type not in (wire.Physical.BYTE_ARRAY, wire.Physical.FIXED_LEN_BYTE_ARRAY):
            return _SPARE * self._height
        sizes = (c.uncompressed_size * (c.num_values if c.dictionary_offset else 1) for c in chunks)
        return _SPARE * self._height + sum(sizes)

    def _kind(self, name: str) -> tuple[Scalar, bool]:
        return (field := self._fields[name]).scalar, field.required

    def read(self, *names: str) -> pa.Array:
        """Columns of one type, end to end."""
        for name in names:
            while name not in self._decoded:
                self._decode_more(*self._kind(name))
        return _end_to_end(list(map(self._decoded.pop, names)))

    def _decode_more(self, scalar: Scalar, required: bool) -> None:
        waiting, names, total = self._waiting[scalar, required], list[str](), 0
        while not names or (waiting and total < _STACKED_AT_ONCE):
            name, size = waiting.popleft()
            if [chunk.num_values for chunk in self._chunks[name]] != self._rows:
                raise damaged(f"column {name!r} does not have the rows of its row group")
            names.append(name)
            total += size
        # Not in the order of encoding, or two chunks that were cut apart at the wrong row would
        # make up for each other.
        names.reverse()
        moved = (pair for n in names for pair in zip(self._chunks[n], self._moves, strict=True))
        footer = stack(moved, Node("", scalar=scalar, required=required))
        array = vec.unchunked(PageReader(self._data, footer).read_all([0]).column(0))
        if len(array) != len(names) * self._height:
            raise damaged(
                f"a column from {names[-1]!r} to {names[0]!r} has other rows than it says"
            )
        for n, name in enumerate(names):
            self._decoded[name] = array.slice(n * self._height, self._height)
