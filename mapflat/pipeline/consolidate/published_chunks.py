"""Reading the encoded chunks of published row groups, to copy them. It writes nothing."""

from __future__ import annotations

from collections.abc import Collection

from msgspec.structs import replace

from mapflat.flatten.columns import FlatTable
from mapflat.ledger.manifest import OutputFile
from mapflat.output.flat_file import FlatFile
from mapflat.output.flat_file_set import FlatFileSet
from mapflat.parquet.wire import FIRST_CHUNK, ColumnMetaData
from mapflat.pipeline.convert.bands import PublishedRows
from mapflat.pipeline.convert.piece_writer import ColumnKey
from mapflat.storage import Location

# The chunks of a column, one for each leaf, and their bytes.
ColumnChunks = tuple[list[ColumnMetaData], memoryview]


class PublishedChunks:
    """Reads one table's chunks below `output`, the dataset's main folder.

    The last file set stays open, since its row groups are asked for one after another.
    """

    def __init__(self, output: Location, table: str) -> None:
        self._output = output
        self._table = table
        self._opened: tuple[tuple[OutputFile, ...], FlatFileSet] | None = None

    def _files(self, rows: PublishedRows) -> FlatFileSet:
        if not self._opened or self._opened[0] != rows.files:
            self._opened = rows.files, FlatFileSet.open(self._output, rows.files, read_whole=True)
        return self._opened[1]

    def table_of(self, rows: PublishedRows) -> FlatTable:
        return self._files(rows).table_files[self._table][0].table

    def read(
        self, rows: PublishedRows, wanted: Collection[ColumnKey]
    ) -> dict[ColumnKey, ColumnChunks]:
        """Those of the `wanted` columns that the row group has."""
        place = self._files(rows).place_of(self._table, rows.group)
        assert place
        table_files, group = place
        columns: dict[ColumnKey, ColumnChunks] = {}
        for file in table_files.files:
            columns |= chunks_in(file, group, wanted)
        return columns


def chunks_in(
    file: FlatFile, group: int, wanted: Collection[ColumnKey]
) -> dict[ColumnKey, ColumnChunks]:
    """Those of the `wanted` columns that one row group of a file has."""
    chunks = file.meta.row_groups[group].chunks
    leaves = file.footer.schema.leaves
    metas: dict[ColumnKey, list[ColumnMetaData]] = {}
    extents = []
    for column in file.column_map.table.columns:
        key = (column.path, column.role)
        if key in wanted:
            leaf_numbers = leaves[column.name]
            column_chunks = chunks[leaf_numbers.start : leaf_numbers.stop]
            metas[key] = column_chunks
            # mapflat writes the leaves of a column one after another.
            start = column_chunks[0].dictionary_offset or column_chunks[0].data_offset
            extents.append((start, start + sum([meta.size for meta in column_chunks])))
    data = file.ranges()
    data.fetch(extents)
    return {
        key: (column_chunks, data.view(*extent))
        for (key, column_chunks), extent in zip(metas.items(), extents, strict=True)
    }


def detached(meta: ColumnMetaData) -> ColumnMetaData:
    """A chunk's metadata as the encoder leaves it: without its place, or its column's name."""
    distance = FIRST_CHUNK - (meta.dictionary_offset or meta.data_offset)
    return replace(
        meta,
        path=meta.path[1:],
        data_offset=meta.data_offset + distance,
        dictionary_offset=meta.dictionary_offset and FIRST_CHUNK,
    )
