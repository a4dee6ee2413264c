"""Decoding the columns of flat files' row groups, each column once and a few at a time."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence

import pyarrow as pa

from mapflat.errors import damaged
from mapflat.output.flat_file import FlatFile
from mapflat.parquet import vector as vec
from mapflat.parquet import wire
from mapflat.parquet.join import stack
from mapflat.parquet.reader import PageReader
from mapflat.parquet.schema import Node
from mapflat.parquet.types import Scalar

# Columns are decoded together up to about this many bytes, to spread the cost of each call.
_DECODED_AT_ONCE = 4 << 20
_FETCHED_AT_ONCE = 64 << 20
# The same for small chunks, by a bound that their real size is nearly always far below.
_STACKED_AT_ONCE = 64 << 20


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
    """

    def __init__(self, files: Sequence[FlatFile], group: int, wanted: Sequence[str]) -> None:
        schema = files[0].footer.schema
        groups = [file.meta.row_groups[group] for file in files]
        self._rows = [each.num_rows for each in groups]
        by_leaf = list(zip(*(each.chunks for each in groups), strict=True))
        self._chunks = {name: by_leaf[schema.leaves[name].start] for name in wanted}
        self._data = [file.ranges() for file in files]

        def fetch(n: int) -> None:
            self._data[n].fetch(chunks[n].extent for chunks in self._chunks.values())

        list(files[0].location.concurrently(fetch, range(len(files))))
        self._fields = schema.columns
        self._waiting: dict[tuple[Scalar, bool], deque[str]] = {}
        for name in wanted:
            self._waiting.setdefault(self._kind(name), deque()).append(name)
        self._decoded: dict[str, list[pa.Array]] = {}

    def _kind(self, name: str) -> tuple[Scalar, bool]:
        return (field := self._fields[name]).scalar, field.required

    def read(self, *names: str) -> pa.Array:
        """Columns of one type, end to end."""
        arrays = []
        for name in names:
            while name not in self._decoded:
                self._decode_more(*self._kind(name))
            arrays += self._decoded.pop(name)
        return _end_to_end(arrays)

    def _decode_more(self, scalar: Scalar, required: bool) -> None:
        waiting, names, size = self._waiting[scalar, required], list[str](), 0
        is_text = scalar.physical == wire.Physical.BYTE_ARRAY
        while not names or (waiting and size < _STACKED_AT_ONCE):
            names.append(name := waiting.popleft())
            chunks = self._chunks[name]
            if [chunk.num_values for chunk in chunks] != self._rows:
                raise damaged(f"column {name!r} does not have the rows of its row group")
            # A dictionary's longest string could be in every row.
            widest = max(chunk.uncompressed_size for chunk in chunks) if is_text else 256
            size += widest * sum(self._rows)
        # The last file comes first, or two chunks that were cut apart at the wrong row would
        # make up for each other.
        own = [
            (chunk := self._chunks[name][n], data.view(*chunk.extent))
            for n, data in reversed(list(enumerate(self._data)))
            for name in names
        ]
        leaf = Node("", scalar=scalar, required=required)
        array = vec.unchunked(PageReader(*stack(own, leaf)).read_all([0]).column(0))
        if len(array) != len(names) * sum(self._rows):
            raise damaged(f"one of the columns {names[0]!r} to {names[-1]!r} has too few rows")
        self._decoded.update((name, []) for name in names)
        end = len(array)
        for rows in self._rows:
            for name in reversed(names):
                self._decoded[name].append(array.slice(end := end - rows, rows))
