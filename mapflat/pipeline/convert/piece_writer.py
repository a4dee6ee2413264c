"""Writing a unit's chunks one after another, and noting what validate must find in them.

Each field takes one of three ways. Its source chunk is reused, and its pages get a checksum. Or it
is a short plain column, and waits for others of its type. Or it is digested, flattened and encoded.
"""

from __future__ import annotations

from functools import partial

from msgspec import Struct

from mapflat.flatten.digest import MODULUS, nested_digest, plain_digests, shared_digest
from mapflat.flatten.hashing import row_weights
from mapflat.flatten.paths import Path
from mapflat.flatten.plain_columns import count_plain, plain_cells
from mapflat.flatten.survey import Role
from mapflat.parquet import vector as vec
from mapflat.parquet import wire
from mapflat.parquet.arrays import Array
from mapflat.parquet.encoder import Cells
from mapflat.parquet.reuse import SourceChunk, pages_checksum
from mapflat.parquet.schema import Node
from mapflat.pipeline.convert.bands import Band
from mapflat.pipeline.convert.encoding import encode_columns
from mapflat.pipeline.convert.small_folders import require_chunks_to_fit
from mapflat.pipeline.convert.spec import FlattenSpec
from mapflat.pipeline.convert.unit_flattener import FieldValues, UnitFlattener
from mapflat.storage import Writable

# A table's name and the number of a batch of the band.
GroupKey = tuple[str, int]
ColumnKey = tuple[Path, Role]

# A column whose strings take more than this is worth calls of its own, and is not kept waiting.
_FEW_BYTES = 64 << 10
_MOST_WAITING = 256


class GroupIndex(Struct):
    """Where one row group's columns are in the piece's data."""

    # Each column's start, and the chunks that follow one another from there.
    chunks: dict[ColumnKey, tuple[int, list[wire.ColumnMetaData]]] = {}
    # Companion columns that are not encoded yet: the start of one bit for each row.
    bits: dict[ColumnKey, int] = {}


ChunkIndex = dict[GroupKey, GroupIndex]


class GroupSummary(Struct):
    """One row group's size, and the proof of each of its fields."""

    rows: int = 0
    size: int = 0
    # The digest of a field's nested values as they were read.
    digests: dict[str, int] = {}
    # In place of that, where the source's chunk is reused: the checksum of its pages.
    reused: dict[str, int] = {}


class PieceWriter:
    def __init__(
        self, out: Writable, flattener: UnitFlattener, band: Band, spec: FlattenSpec, memory: int
    ) -> None:
        self._out = out
        self._flattener = flattener
        self._encoder = flattener.encoder()
        self._needs = spec.needs
        self._tuning = spec.tuning
        self._memory = memory
        self._rows_by_folder = band.row_counts if band.joins_folders else ()
        self._is_streamed = band.is_streamed
        self.size = 0
        self.groups: dict[GroupKey, GroupSummary] = {}
        self.index: ChunkIndex = {}

    def write_all(self) -> None:
        waiting: dict[object, list[FieldValues]] = {}
        for field in self._flattener.fields():
            if field.key not in self.groups:
                self.groups[field.key] = GroupSummary(field.values.length)
                self.index[field.key] = GroupIndex()
            source_chunk = self._reusable_chunk(field)
            if source_chunk:
                self._reuse(field, source_chunk)
            elif self._is_short_plain_column(field):
                alike = waiting.setdefault((field.key, field.node.scalar, field.node.required), [])
                alike.append(field)
                if len(alike) == _MOST_WAITING:
                    self._convert_plain_columns(alike)
                    alike.clear()
            else:
                self._convert(field)
        for alike in filter(None, waiting.values()):
            self._convert_plain_columns(alike)

    def _is_stored_as_it_is(self, field: FieldValues) -> bool:
        """Whether it is a leaf that needs neither another type nor a list of categories."""
        if field.node.kind != "leaf":
            return False
        if field.node.scalar in self._flattener.tables[field.table].stored:
            return False
        return not self._needs.categories_of(field.table, (field.node.name,), "value")

    def _reusable_chunk(self, field: FieldValues) -> SourceChunk | None:
        if field.values.length < self._tuning.least_rows_to_reuse:
            return None
        if not self._is_stored_as_it_is(field):
            return None
        chunk = self._flattener.source_chunk(field)
        return chunk if chunk and self._encoder.accepts(chunk) else None

    def _is_short_plain_column(self, field: FieldValues) -> bool:
        values = field.values
        if self._is_streamed or not 0 < values.length < self._tuning.short_column_rows:
            return False
        size = values.data.nbytes if values.pool is None else values.pool.get_total_buffer_size()
        return size <= _FEW_BYTES and self._is_stored_as_it_is(field)

    def _reuse(self, field: FieldValues, chunk: SourceChunk) -> None:
        """The chunk was decoded all the same, which finds damage and gives true statistics."""
        self._flattener.flatten(field, None)
        name = field.node.name
        self.groups[field.key].reused[name] = pages_checksum(chunk.codec, chunk.pages, field.node)
        meta, data = chunk.rewritten(field.node)
        meta.statistics = self._encoder.statistics(plain_cells(field.values), field.node)
        self.index[field.key].chunks[(name,), "value"] = self.size, [meta]
        self._write(field.key, data)

    def _convert(self, field: FieldValues) -> None:
        weights = row_weights(field.values.length)
        digest = nested_digest(field.values, field.node, weights, self._tuning)
        if field.split and field.split.continued:
            digest -= shared_digest(field.values, field.node, len(field.split.continued), weights)
        digests = self.groups[field.key].digests
        of_earlier_slices = digests.get(field.node.name, 0)
        digests[field.node.name] = (of_earlier_slices + digest) % MODULUS
        sink = partial(self._encode, field.key)
        self._flattener.flatten(field, sink, partial(self._keep_bits, field.key))

    def _convert_plain_columns(self, fields: list[FieldValues]) -> None:
        """Convert columns of one type end to end, in about as many calls as one of them takes."""
        first = fields[0]
        values = vec.concat([field.values for field in fields], first.node)
        if values.pool is not None:  # or one column without codes would have all spelled out
            values = vec.deduplicated(values)
        digests = plain_digests(values, first.node, row_weights(first.values.length))
        for field, digest in zip(fields, digests, strict=True):
            self.groups[first.key].digests[field.node.name] = digest
        paths: list[Path] = [(field.node.name,) for field in fields]
        count_plain(self._flattener.surveys[first.table], paths, values)
        self._encode(first.key, paths, "value", first.node, plain_cells(values))

    def _encode(
        self, key: GroupKey, paths: list[Path], role: Role, node: Node, cells: Cells
    ) -> None:
        index = self.index[key]
        table = self._flattener.tables[key[0]]
        folders = len(self._rows_by_folder)
        require_chunks_to_fit(folders, len(index.chunks) + len(paths), self._memory, self._tuning)
        categories = self._needs.categories_of(table.name, paths[0], role)
        columns = encode_columns(
            self._encoder, table, self._rows_by_folder, paths, role, node, cells, categories
        )
        blocks = []
        start = self.size
        for path, chunks in columns.items():
            index.chunks[path, role] = start, [chunk.meta for chunk in chunks]
            for chunk in chunks:
                blocks.append(chunk.data)
                start += len(chunk.data)
        self._write(key, b"".join(blocks))

    def _keep_bits(self, key: GroupKey, paths: list[Path], role: Role, bitmaps: Array) -> None:
        bitmap_size = bitmaps.shape[1]
        for number, path in enumerate(paths):
            self.index[key].bits[path, role] = self.size + number * bitmap_size
        self._write(key, bitmaps.ravel().data)

    def _write(self, key: GroupKey, data: bytes | memoryview) -> None:
        self._out.write(data)
        self.size += len(data)
        self.groups[key].size += len(data)
