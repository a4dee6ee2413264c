"""Consolidate: name the columns, and copy the pieces' chunks into the final files."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from mapflat.config.settings import size_in_bytes
from mapflat.kernel.columns import FlatColumn, FlatTable
from mapflat.kernel.naming import Naming
from mapflat.output import column_map
from mapflat.output.column_map import ColumnMap
from mapflat.parquet import arrow_types
from mapflat.parquet import vector as vec
from mapflat.parquet.encoder import Cells, Encoder
from mapflat.parquet.footer import OutputSchema
from mapflat.parquet.nested_encoder import encode_field
from mapflat.parquet.schema import Node
from mapflat.parquet.wire import ColumnMetaData
from mapflat.parquet.writer import FileWriter, Placed
from mapflat.stages.convert import Converted
from mapflat.stages.discover import SourceSchema
from mapflat.stages.folders import Folder, plan_folders
from mapflat.stages.job import Job
from mapflat.stages.piece import ChunkIndex, ColumnKey, GroupIndex
from mapflat.stages.segments import RowGroup, SegmentPlan, plan_segments
from mapflat.state.records import OutputFile
from mapflat.state.store import Store
from mapflat.storage import Location
from mapflat.storage.ranges import RangeFile


class Consolidated(Struct, frozen=True):
    version: str
    folders: list[Folder]
    homes: dict[str, Location]  # by suffix: where the files wait to be published
    segments: list[SegmentPlan]
    files: tuple[OutputFile, ...]
    new_names: list[Naming]

    def location(self, file: OutputFile) -> Location:
        return self.homes[file.suffix] / file.path


@dataclass(frozen=True)
class _FileTask:
    staging: Location
    home: Location
    segment: SegmentPlan
    column_map: ColumnMap  # less what differs from file to file
    keys: dict[bytes, bytes]
    durable: bool


def consolidate(
    job: Job,
    source: SourceSchema,
    converted: Converted,
    store: Store,
    version: str,
    published_names: list[Naming],
) -> Consolidated:
    name, settings = job.dataset.name, job.settings
    folders, new_names = plan_folders(converted.recipe, converted.tables, published_names)
    homes = {
        folder.suffix: store.version_folder(name, version, folder.suffix) for folder in folders
    }
    keys = source.footer_keys.kept | {
        settings.version_key.encode(): settings.version_value.encode()
    }
    segments, tasks = [], []
    for table, own in itertools.groupby(folders, lambda folder: folder.table.name):
        splits = list(own)
        width = max(len(folder.table.columns) for folder in splits)
        plans = list(plan_segments(converted, table, width, size_in_bytes(settings.max_file_size)))
        segments += plans
        count = sum(len(plan.files) for plan in plans)
        for folder, plan in itertools.product(splits, plans):
            described = ColumnMap(
                dataset=name,
                version=version,
                folders={each.suffix: each.table.name for each in folders},
                suffix=folder.suffix,
                number=0,
                files=count,
                partition="",
                partition_keys=() if settings.fold_partitions else source.partition_keys,
                version_key=settings.version_key,
                dropped=(*source.dropped, *(f"keys of {c}" for c in converted.dropped_entries)),
                arrow_types=tuple(source.footer_keys.arrow_types.items()),
                table=folder.table,
            )
            tasks.append(
                _FileTask(
                    converted.staging, homes[folder.suffix], plan, described, keys, store.flushes
                )
            )
    files: list[OutputFile] = []
    done, total = 0, sum(task.segment.size for task in tasks)
    job.report("consolidate", 0, total)
    for written, task in zip(job.runner.map(_write_files, tasks), tasks, strict=True):
        files += written
        job.report("consolidate", done := done + task.segment.size, total)
    return Consolidated(version, folders, homes, segments, tuple(files), new_names)


def _write_files(task: _FileTask) -> list[OutputFile]:
    described, groups = task.column_map, task.segment.groups
    fields, copier = described.table.fields, _Copier(task.staging, described.table)
    alone = len(task.segment.files) == 1
    schema = OutputSchema(fields)
    keys = task.keys | arrow_types.footer_keys(fields, described.flat_arrow_types())

    def write(n: int, chunks: Callable[[RowGroup], list[Placed]]) -> OutputFile:
        plan = task.segment.files[n]
        own = replace(described, number=plan.number, partition=plan.partition)
        with (file := task.home / plan.path).create(durable=task.durable and alone) as out:
            writer = FileWriter(out)
            for group in groups:
                writer.add_row_group(group.cuts[n], chunks(group))
            checksum = writer.finish(schema, keys | {column_map.KEY: msgspec.json.encode(own)})
        rows, entry = sum(group.cuts[n] for group in groups), file.stat()
        stamp = entry.stamp if entry else ""
        return OutputFile(own.suffix, plan.path, writer.size, checksum, rows, stamp)

    if alone:
        return [write(0, lambda group: copier.chunks(group)[0])]
    cut = copier.chunks(*groups)
    files = list(task.home.concurrently(lambda n: write(n, lambda _: cut[n]), range(len(cut))))
    if task.durable:  # one at a time, flushing would take longer than all else
        task.home.flush()
    return files


class _Copier:
    def __init__(self, staging: Location, table: FlatTable) -> None:
        self._staging = staging
        self._columns = list(zip(table.columns, table.fields, strict=True))
        self._wanted = {(column.path, column.role) for column in table.columns}
        self._encoder = Encoder()
        self._open: dict[str, tuple[ChunkIndex, RangeFile]] = {}

    def _fetch(self, group: RowGroup) -> dict[ColumnKey, tuple[GroupIndex, RangeFile]]:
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

    def chunks(self, group: RowGroup) -> list[list[Placed]]:
        """The row group's chunks in each of its files."""
        files: list[list[Placed]] = [[] for _ in group.cuts]
        for name, metas, data in self._by_column(group):
            leaves, start = len(metas) // len(files), 0
            for n, meta in enumerate(metas):
                files[n // leaves].append((meta, data[start : (start := start + meta.size)], name))
        return files

    def _by_column(self, group: RowGroup) -> Iterator[tuple[str, list[ColumnMetaData], memoryview]]:
        """Each column's name, its chunks and their bytes."""
        rows, holders = group.summary.rows, self._fetch(group)
        for column, field in self._columns:
            if holder := holders.get(key := (column.path, column.role)):
                index, data = holder
                if key in index.chunks:
                    start, metas = index.chunks[key]
                    yield field.name, metas, data.view(*_chunk_range(start, metas))
                    continue
                present = vec.bits_to_mask(data.view(*_bit_range(index.bits[key], rows)), 0, rows)
                cells = Cells(present, vec.fixed(np.ones(np.count_nonzero(present), np.bool_)))
            else:
                cells = _unstored(column, field, group)
            chunks = encode_field(self._encoder, cells, field, group.cuts)
            joined = b"".join(chunk.data for chunk in chunks)
            yield field.name, [chunk.meta for chunk in chunks], memoryview(joined)


def _chunk_range(start: int, metas: list[ColumnMetaData]) -> tuple[int, int]:
    return start, start + sum([meta.size for meta in metas])


def _bit_range(start: int, rows: int) -> tuple[int, int]:
    return start, start + (rows + 7) // 8


def _unstored(column: FlatColumn, field: Node, group: RowGroup) -> Cells:
    """The cells of a column that no piece holds: row numbers, or a key that these rows lack."""
    rows = group.summary.rows
    if column.role == "row":
        return Cells(None, vec.fixed(np.arange(group.first_row, group.first_row + rows)))
    return Cells(np.zeros(rows, np.bool_), vec.nulls(field, 0))
