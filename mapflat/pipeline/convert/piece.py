"""A piece, which is a converted unit: encoded chunks in one file, and their index in another."""

from __future__ import annotations

import io
import itertools
import os
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import msgspec
from msgspec import Struct

from mapflat.execution.capacity import memory_slot
from mapflat.flatten.digest import nested_digest
from mapflat.flatten.hashing import row_weights
from mapflat.flatten.layout import follows
from mapflat.flatten.paths import Path
from mapflat.flatten.survey import Role
from mapflat.flatten.tables import Table
from mapflat.ledger.recognition import checksum_of
from mapflat.parquet import wire
from mapflat.parquet.encoder import Cells, Encoder
from mapflat.parquet.schema import Node
from mapflat.parquet.vector import Array
from mapflat.pipeline.convert.bands import Band
from mapflat.pipeline.convert.encoding import encode_columns
from mapflat.pipeline.convert.small_folders import require_chunks_to_fit
from mapflat.pipeline.convert.spec import FlattenSpec, Layouts, Surveys
from mapflat.pipeline.convert.unit_flattener import UnitFlattener
from mapflat.pipeline.convert.units import Unit
from mapflat.storage import Location, Writable
from mapflat.storage.ranges import RangeFile

# A table's name and the number of a batch of the band.
GroupKey = tuple[str, int]
ColumnKey = tuple[Path, Role]


class GroupIndex(Struct):
    """Where one row group's columns are in the piece's data."""

    # Each column's start, and the chunks that follow one another from there.
    chunks: dict[ColumnKey, tuple[int, list[wire.ColumnMetaData]]] = {}
    # Companion columns that are not encoded yet: the start of one bit for each row.
    bits: dict[ColumnKey, int] = {}


ChunkIndex = dict[GroupKey, GroupIndex]


class GroupSummary(Struct):
    rows: int = 0
    size: int = 0
    # For each field, the digest of its nested values as they were read.
    digests: dict[str, int] = {}


class Chunks(Struct, frozen=True):
    """Where a piece's encoded columns are: in staging, or right here."""

    name: str
    file: str
    size: int
    held: tuple[bytes, ChunkIndex] | None = None

    def open(self, staging: Location) -> tuple[ChunkIndex, RangeFile]:
        if self.held:
            return self.held[1], RangeFile(staging / self.file, self.size, self.held[0])
        stored = msgspec.msgpack.decode((staging / f"{self.name}.index").read(), type=_Index)
        return stored.index, RangeFile(staging / self.file, self.size)


class Piece(Struct, frozen=True):
    """What the coordinator needs to know of a piece."""

    chunks: Chunks
    groups: dict[GroupKey, GroupSummary]
    surveys: Surveys
    dropped: dict[str, int]
    checksums: dict[str, str]  # of parts, by path
    resumed: bool = False


class _Summary(Struct):
    piece: Piece


class _Index(Struct):
    index: ChunkIndex


@dataclass(frozen=True, kw_only=True)
class PieceTask:
    source: Location  # the folder of the parts, or of the published files
    staging: Location
    name: str
    spec: FlattenSpec
    unit: Unit
    layouts: Layouts
    memory: int
    parts_to_sum: tuple[str, ...]  # they are read here anyway, so their checksums cost little
    may_be_stored: bool
    accepts_any_layout: bool
    keeps_in_memory: bool  # where saving the piece would cost more than making it again


def _stored_piece(staging: Location, name: str) -> Piece | None:
    try:
        piece = msgspec.msgpack.decode((staging / f"{name}.index").read(), type=_Summary).piece
    except (FileNotFoundError, msgspec.DecodeError):  # pieces are not worth an fsync
        return None
    found = (staging / piece.chunks.file).stat()
    return piece if found and found.size == piece.chunks.size else None


def ensure_piece(task: PieceTask) -> Piece:
    """Convert the unit, or reuse its staged piece if that has the current layout."""
    old = _stored_piece(task.staging, task.name) if task.may_be_stored else None
    if old and old.checksums.keys() >= set(task.parts_to_sum):
        has_layout = all(follows(s, task.layouts[table]) for table, s in old.surveys.items())
        if has_layout or task.accepts_any_layout:
            return msgspec.structs.replace(old, resumed=True)
    # A new name each time, so that an index never points into data that another attempt wrote.
    file = task.staging / f"{task.name}-{os.urandom(4).hex()}.chunks"
    limit = task.memory if task.unit.band.is_estimated else None
    flattener = UnitFlattener(task.source, task.spec, task.unit, task.layouts, limit)
    buffer = io.BytesIO()
    target = nullcontext(buffer) if task.keeps_in_memory else file.create()
    with memory_slot(task.memory), target as out:
        writer = _PieceWriter(out, task.unit.band, task.spec, task.memory, flattener.encoder())
        writer.convert(flattener)
    held = (buffer.getvalue(), writer.index) if task.keeps_in_memory else None
    piece = Piece(
        chunks=Chunks(task.name, file.name, writer.size, held),
        groups=writer.groups,
        surveys=flattener.surveys,
        dropped=flattener.projector.dropped,
        checksums={path: checksum_of(task.source / path) for path in task.parts_to_sum},
    )
    if not task.keeps_in_memory:
        index = msgspec.msgpack.encode({"piece": piece, "index": writer.index})
        (task.staging / f"{task.name}.index").write(index)
        if old:
            (task.staging / old.chunks.file).delete()
    return piece


class _PieceWriter:
    def __init__(
        self, out: Writable, band: Band, spec: FlattenSpec, memory: int, encoder: Encoder
    ) -> None:
        self._needs = spec.needs
        self._tuning = spec.tuning
        self._memory = memory
        self._rows_by_folder = band.row_counts if band.joins_folders else ()
        self._out = out
        self._encoder = encoder
        self.size = 0
        self.groups: dict[GroupKey, GroupSummary] = {}
        self.index: ChunkIndex = {}

    def convert(self, flattener: UnitFlattener) -> None:
        for field in flattener.fields():
            key, rows = (field.table, field.batch), field.values.length
            group = self.groups.setdefault(key, GroupSummary(rows))
            weights = row_weights(rows)
            group.digests[field.node.name] = nested_digest(
                field.values, field.node, weights, self._tuning
            )
            start = self.size
            index, table = self.index.setdefault(key, GroupIndex()), flattener.tables[field.table]
            flattener.flatten(
                field, partial(self._encode, index, table), partial(self._keep_bits, index)
            )
            group.size += self.size - start

    def _write(self, data: bytes | memoryview) -> None:
        self._out.write(data)
        self.size += len(data)

    def _encode(
        self,
        index: GroupIndex,
        table: Table,
        paths: list[Path],
        role: Role,
        node: Node,
        cells: Cells,
    ) -> None:
        folders = len(self._rows_by_folder)
        require_chunks_to_fit(folders, len(index.chunks) + len(paths), self._memory, self._tuning)
        categories = self._needs.categories_of(table.name, paths[0], role)
        columns = encode_columns(
            self._encoder, table, self._rows_by_folder, paths, role, node, cells, categories
        )
        for path, chunks in columns.items():
            index.chunks[path, role] = self.size, [chunk.meta for chunk in chunks]
            self._write(b"".join([chunk.data for chunk in chunks]))

    def _keep_bits(self, index: GroupIndex, paths: list[Path], role: Role, bits: Array) -> None:
        starts = itertools.count(self.size, bits.shape[1])
        index.bits.update(zip(((path, role) for path in paths), starts, strict=False))
        self._write(bits.ravel().data)
