"""Which columns of a newly written row group are mostly null, and reading those by their values."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from mapflat.flatten.columns import FlatColumn
from mapflat.output.flat_file import FlatFile
from mapflat.parquet.schema import Node
from mapflat.parquet.sparse_reader import read_sparse
from mapflat.parquet.vector import SparseCells
from mapflat.parquet.wire import ColumnMetaData

# pyarrow is as quick on a column that has a value in more of its rows than this.
_MOST_FILLED = 0.4
# Enough to spread the cost of each call, and little enough to stay in the processor's cache.
_DECODED_AT_ONCE = 2 << 20
_BYTES_PER_VALUE = 32
_FETCHED_AT_ONCE = 32 << 20


class SparseColumns:
    """The sparse columns of some top-level fields, in one row group of one file."""

    def __init__(self, file: FlatFile, group: int, fields: Collection[str]) -> None:
        row_group = file.meta.row_groups[group]
        self._rows = row_group.num_rows
        self._fields = file.footer.schema.columns
        self._data = file.ranges()
        self._chunks: dict[str, ColumnMetaData] = {}
        chunks = row_group.chunks
        leaves = file.footer.schema.leaves
        columns = file.column_map.table.columns
        # Floats with integers among them are read row by row, beside the column that marks those.
        mixed_numbers = {column.path for column in columns if column.role == "integer"}
        for column in columns:
            is_wanted = bool(column.path) and column.path[0] in fields
            if is_wanted and not column.stored and column.path not in mixed_numbers:
                chunk = chunks[leaves[column.name].start]
                if self._is_sparse(self._fields[column.name], chunk):
                    self._chunks[column.name] = chunk
        # One is left to pyarrow. Its levels differ from the others' only in their bits, so another
        # implementation confirms what the bytes around those bits mean.
        for name, chunk in self._chunks.items():
            if self._value_count(chunk):
                del self._chunks[name]
                break
        self.names = frozenset(self._chunks)
        self._unread = dict.fromkeys(self._chunks)
        self._fetched: set[str] = set()

    def _value_count(self, chunk: ColumnMetaData) -> int:
        nulls = chunk.statistics.null_count if chunk.statistics else None
        return self._rows - (nulls or 0)

    def _is_sparse(self, field: Node, chunk: ColumnMetaData) -> bool:
        is_flat = field.kind == "leaf" and not field.required
        return is_flat and self._value_count(chunk) <= _MOST_FILLED * self._rows

    def read(self, columns: Sequence[FlatColumn]) -> Iterator[tuple[list[int], SparseCells]]:
        """Columns of one type, a few at a time, with their positions in `columns`."""
        by_encoding: dict[tuple[int, bool], list[int]] = {}
        for position, column in enumerate(columns):
            chunk = self._chunks[column.name]
            by_encoding.setdefault((chunk.codec, bool(chunk.dictionary_offset)), []).append(
                position
            )
        self._fetch([column.name for column in columns])
        for positions in by_encoding.values():
            batch: list[int] = []
            size = 0
            for position in positions:
                chunk = self._chunks[columns[position].name]
                batch.append(position)
                size += chunk.uncompressed_size + _BYTES_PER_VALUE * self._value_count(chunk)
                if size >= _DECODED_AT_ONCE or position == positions[-1]:
                    yield batch, self._decode([columns[n].name for n in batch])
                    batch = []
                    size = 0

    def _decode(self, names: list[str]) -> SparseCells:
        metas = [self._chunks[name] for name in names]
        chunks = [(meta, self._data.view(*meta.extent)) for meta in metas]
        return read_sparse(chunks, self._fields[names[0]].scalar, self._rows)

    def _fetch(self, names: list[str]) -> None:
        """Fetch these chunks and those that follow, since a request for each would be slow."""
        for name in names:
            self._unread.pop(name, None)
        if self._fetched.issuperset(names):
            return
        self._fetched = set(names)
        size = sum(self._chunks[name].size for name in names)
        for name in self._unread:
            if size >= _FETCHED_AT_ONCE:
                break
            self._fetched.add(name)
            size += self._chunks[name].size
        self._data.fetch(self._chunks[name].extent for name in self._fetched)
