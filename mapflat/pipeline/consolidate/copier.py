"""A table's chunks in schema order: from pieces or published files, or else encoded here."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from mapflat.config.settings import Compression
from mapflat.flatten.columns import FlatColumn, FlatTable
from mapflat.flatten.needs import Needs
from mapflat.parquet import arrays as arr
from mapflat.parquet import vector as vec
from mapflat.parquet.encoder import Cells, Encoder
from mapflat.parquet.nested_encoder import encode_field
from mapflat.parquet.schema import Node
from mapflat.parquet.wire import ColumnMetaData
from mapflat.parquet.writer import Placed
from mapflat.pipeline.consolidate.file_plan import PlannedGroup
from mapflat.pipeline.consolidate.published_chunks import ColumnChunks, PublishedChunks, detached
from mapflat.pipeline.convert.piece_writer import ChunkIndex, ColumnKey, GroupIndex
from mapflat.storage import Location
from mapflat.storage.ranges import RangeFile


class Copier:
    """Gives the chunks of one table's row groups. It reads pieces and published files."""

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
        """Fetch the wanted columns of a row group's pieces, and say which piece has each."""
        # A band's row groups share its pieces, and follow one another.
        opened = {}
        for piece in group.pieces:
            opened[piece.name] = self._open.get(piece.name) or piece.open(self._staging)
        self._open = opened
        pieces_by_column: dict[ColumnKey, tuple[GroupIndex, RangeFile]] = {}
        for indexes, data in opened.values():
            index = indexes.get(group.key, GroupIndex())
            encoded = self._wanted & index.chunks.keys()
            as_bits = self._wanted & index.bits.keys()
            chunk_ranges = (_chunk_range(*index.chunks[key]) for key in encoded)
            bit_ranges = (_bit_range(index.bits[key], group.summary.rows) for key in as_bits)
            data.fetch(itertools.chain(chunk_ranges, bit_ranges))
            pieces_by_column.update(dict.fromkeys(encoded | as_bits, (index, data)))
        return pieces_by_column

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
            leaves = len(metas) // len(files)
            start = 0
            for number, meta in enumerate(metas):
                files[number // leaves].append((meta, data[start : start + meta.size], name))
                start += meta.size
        return files

    def _by_column(
        self, group: PlannedGroup
    ) -> Iterator[tuple[str, list[ColumnMetaData], memoryview]]:
        """Each column's name, its chunks and their bytes."""
        rows = group.summary.rows
        pieces_by_column = self._fetch(group)
        copied = self._copied(group)
        for column, field in self._columns:
            key = (column.path, column.role)
            if key in copied:
                metas, content = copied[key]
                yield field.name, list(map(detached, metas)), content
                continue
            if key in pieces_by_column:
                index, data = pieces_by_column[key]
                if key in index.chunks:
                    start, metas = index.chunks[key]
                    yield field.name, metas, data.view(*_chunk_range(start, metas))
                    continue
                present = arr.bits_to_mask(data.view(*_bit_range(index.bits[key], rows)), 0, rows)
                cells = Cells(present, vec.fixed(np.ones(np.count_nonzero(present), np.bool_)))
            else:
                cells = _unstored(column, field, group)
            categories = self._needs.categories_of(self._table, *key)
            chunks = encode_field(self._encoder, cells, field, group.rows_by_file, categories)
            joined = b"".join(chunk.data for chunk in chunks)
            yield field.name, [chunk.meta for chunk in chunks], memoryview(joined)


def _chunk_range(start: int, metas: list[ColumnMetaData]) -> tuple[int, int]:
    end = start
    for meta in metas:
        end += meta.size
    return start, end


def _bit_range(start: int, rows: int) -> tuple[int, int]:
    return start, start + (rows + 7) // 8


def _unstored(column: FlatColumn, field: Node, group: PlannedGroup) -> Cells:
    """The cells of a column that no piece holds: row numbers, or a key that these rows lack."""
    rows = group.summary.rows
    if column.role == "row":
        return Cells(None, vec.fixed(np.arange(group.first_row, group.first_row + rows)))
    return Cells(np.zeros(rows, np.bool_), vec.nulls(field, 0))
