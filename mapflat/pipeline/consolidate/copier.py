"""A table's chunks in schema order: from pieces or published files, or else encoded here."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from mapflat.config.settings import Compression
from mapflat.flatten.columns import FlatColumn, FlatTable
from mapflat.flatten.needs import Needs
from mapflat.parquet import vector as vec
from mapflat.parquet.encoder import Cells, Encoder
from mapflat.parquet.nested_encoder import encode_field
from mapflat.parquet.schema import Node
from mapflat.parquet.wire import ColumnMetaData
from mapflat.parquet.writer import Placed
from mapflat.pipeline.consolidate.file_plan import PlannedGroup
from mapflat.pipeline.consolidate.published_chunks import ColumnChunks, PublishedChunks, detached
from mapflat.pipeline.convert.piece import ChunkIndex, ColumnKey, GroupIndex
from mapflat.storage import Location
from mapflat.storage.ranges import RangeFile


class Copier:
    def __init__(
        self,
        staging: Location,
        output: Location,
        table: FlatTable,
        needs: Needs,
        compression: Compression,
    ) -> None:
        self._published = PublishedChunks(output, table.name)
        self._staging = staging
        self._table = table.name
        self._needs = needs
        self._columns = list(zip(table.columns, table.fields, strict=True))
        self._wanted = {(column.path, column.role) for column in table.columns}
        self._encoder = Encoder(compression=compression)
        self._open: dict[str, tuple[ChunkIndex, RangeFile]] = {}

    def _fetch(self, group: PlannedGroup) -> dict[ColumnKey, tuple[GroupIndex, RangeFile]]:
        """For each stored column, the piece that has it. A band's row groups share its pieces."""
        self._open = {p.name: self._open.get(p.name) or p.open(self._staging) for p in group.pieces}
        holders: dict[ColumnKey, tuple[GroupIndex, RangeFile]] = {}
        for indexes, data in self._open.values():
            index = indexes.get(group.key, GroupIndex())
            chunks, bits = self._wanted & index.chunks.keys(), self._wanted & index.bits.keys()
            extents = (_chunk_range(*index.chunks[key]) for key in chunks)
            marks = (_bit_range(index.bits[key], group.summary.rows) for key in bits)
            data.fetch(itertools.chain(extents, marks))
            holders.update(dict.fromkeys(chunks | bits, (index, data)))
        return holders

    def _copied(self, group: PlannedGroup) -> dict[ColumnKey, ColumnChunks]:
        """The published chunks of the fields that were not converted. Row numbers are made anew."""
        if not group.copy_of:
            return {}
        converted = group.summary.digests
        wanted = {(path, role) for path, role in self._wanted if path and path[0] not in converted}
        return self._published.read(group.copy_of, wanted)

    def chunks(self, group: PlannedGroup) -> list[list[Placed]]:
        """The row group's chunks in each of its files."""
        files: list[list[Placed]] = [[] for _ in group.rows_by_file]
        for name, metas, data in self._by_column(group):
            leaves, start = len(metas) // len(files), 0
            for n, meta in enumerate(metas):
                files[n // leaves].append((meta, data[start : (start := start + meta.size)], name))
        return files

    def _by_column(
        self, group: PlannedGroup
    ) -> Iterator[tuple[str, list[ColumnMetaData], memoryview]]:
        """Each column's name, its chunks and their bytes."""
        rows, holders = group.summary.rows, self._fetch(group)
        copied = self._copied(group)
        for column, field in self._columns:
            key = (column.path, column.role)
            if key in copied:
                metas, content = copied[key]
                yield field.name, list(map(detached, metas)), content
                continue
            if holder := holders.get(key):
                index, data = holder
                if key in index.chunks:
                    start, metas = index.chunks[key]
                    yield field.name, metas, data.view(*_chunk_range(start, metas))
                    continue
                present = vec.bits_to_mask(data.view(*_bit_range(index.bits[key], rows)), 0, rows)
                cells = Cells(present, vec.fixed(np.ones(np.count_nonzero(present), np.bool_)))
            else:
                cells = _unstored(column, field, group)
            categories = self._needs.categories_of(self._table, *key)
            chunks = encode_field(self._encoder, cells, field, group.rows_by_file, categories)
            joined = b"".join(chunk.data for chunk in chunks)
            yield field.name, [chunk.meta for chunk in chunks], memoryview(joined)


def _chunk_range(start: int, metas: list[ColumnMetaData]) -> tuple[int, int]:
    return start, start + sum([meta.size for meta in metas])


def _bit_range(start: int, rows: int) -> tuple[int, int]:
    return start, start + (rows + 7) // 8


def _unstored(column: FlatColumn, field: Node, group: PlannedGroup) -> Cells:
    """The cells of a column that no piece holds: row numbers, or a key that these rows lack."""
    rows = group.summary.rows
    if column.role == "row":
        return Cells(None, vec.fixed(np.arange(group.first_row, group.first_row + rows)))
    return Cells(np.zeros(rows, np.bool_), vec.nulls(field, 0))
