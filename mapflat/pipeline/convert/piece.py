"""A piece, which is a converted unit: encoded chunks in one file, and their index in another.

Both files go to the dataset's staging folder, where a run that was interrupted finds them again.
"""

from __future__ import annotations

import io
import os
from contextlib import nullcontext

import msgspec
from msgspec import Struct

from mapflat.execution.capacity import memory_slot
from mapflat.flatten.layout import follows
from mapflat.ledger.recognition import checksum_of
from mapflat.pipeline.convert.piece_writer import ChunkIndex, GroupKey, GroupSummary, PieceWriter
from mapflat.pipeline.convert.spec import FlattenSpec, Layouts, Surveys
from mapflat.pipeline.convert.unit_flattener import UnitFlattener
from mapflat.pipeline.convert.units import Unit
from mapflat.storage import Location
from mapflat.storage.ranges import RangeFile


class PieceData(Struct, frozen=True):
    """Where a piece's encoded columns are: in staging, or right here."""

    name: str
    file: str
    size: int
    in_memory: tuple[bytes, ChunkIndex] | None = None

    def open(self, staging: Location) -> tuple[ChunkIndex, RangeFile]:
        if self.in_memory:
            data, index = self.in_memory
            return index, RangeFile(staging / self.file, self.size, data)
        stored = msgspec.msgpack.decode(_index_file(staging, self.name).read(), type=_StoredIndex)
        return stored.index, RangeFile(staging / self.file, self.size)


class Piece(Struct, frozen=True):
    """What the coordinator needs to know of a piece."""

    data: PieceData
    groups: dict[GroupKey, GroupSummary]
    surveys: Surveys
    dropped: dict[str, int]
    checksums: dict[str, str]  # of parts, by path
    resumed: bool = False


# The index file has both of these. Each reader decodes only the one that it needs.
class _StoredPiece(Struct):
    piece: Piece


class _StoredIndex(Struct):
    index: ChunkIndex


class PieceTask(Struct, frozen=True, kw_only=True):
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


def ensure_piece(task: PieceTask) -> Piece:
    """Convert the unit, or reuse its staged piece if that has the current layout."""
    staged = _staged_piece(task.staging, task.name) if task.may_be_stored else None
    if staged and _serves(staged, task):
        return msgspec.structs.replace(staged, resumed=True)
    piece = _convert(task)
    if staged and not task.keeps_in_memory:
        (task.staging / staged.data.file).delete()
    return piece


def _index_file(staging: Location, name: str) -> Location:
    return staging / f"{name}.index"


def _staged_piece(staging: Location, name: str) -> Piece | None:
    try:
        piece = msgspec.msgpack.decode(_index_file(staging, name).read(), type=_StoredPiece).piece
    except (FileNotFoundError, msgspec.DecodeError):  # pieces are not worth an fsync
        return None
    entry = (staging / piece.data.file).stat()
    return piece if entry and entry.size == piece.data.size else None


def _serves(staged: Piece, task: PieceTask) -> bool:
    if not staged.checksums.keys() >= set(task.parts_to_sum):
        return False
    if task.accepts_any_layout:
        return True
    return all(follows(survey, task.layouts[table]) for table, survey in staged.surveys.items())


def _convert(task: PieceTask) -> Piece:
    # A new name each time, so that an index never points into data that another attempt wrote.
    file = task.staging / f"{task.name}-{os.urandom(4).hex()}.chunks"
    limit = task.memory if task.unit.band.is_estimated else None
    flattener = UnitFlattener(task.source, task.spec, task.unit, task.layouts, limit)
    buffer = io.BytesIO()
    target = nullcontext(buffer) if task.keeps_in_memory else file.create()
    with memory_slot(task.memory), target as out:
        writer = PieceWriter(out, flattener, task.unit.band, task.spec, task.memory)
        writer.write_all()
    in_memory = (buffer.getvalue(), writer.index) if task.keeps_in_memory else None
    piece = Piece(
        data=PieceData(task.name, file.name, writer.size, in_memory),
        groups=writer.groups,
        surveys=flattener.surveys,
        dropped=flattener.projector.dropped,
        checksums={path: checksum_of(task.source / path) for path in task.parts_to_sum},
    )
    if not task.keeps_in_memory:
        stored = msgspec.msgpack.encode({"piece": piece, "index": writer.index})
        _index_file(task.staging, task.name).write(stored)
    return piece
