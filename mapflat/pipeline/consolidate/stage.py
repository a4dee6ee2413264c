"""Consolidate: name the columns, and copy chunks from pieces and published files into new files."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from mapflat.config.settings import ColumnRule, Compression, Settings, size_in_bytes
from mapflat.descriptions.columns import ColumnDescriptions
from mapflat.descriptions.output import FileKeys
from mapflat.descriptions.rows import RowDescription
from mapflat.destinations.destination import Destination
from mapflat.flatten.naming import Naming
from mapflat.ledger.manifest import MAIN_FOLDER, FileSet, OutputFile, PartRecord, RowRange
from mapflat.ledger.store import Store
from mapflat.output import column_map
from mapflat.output.column_map import ColumnMap
from mapflat.parquet.footer import OutputSchema
from mapflat.parquet.writer import FileWriter, Placed
from mapflat.pipeline.consolidate.copier import Copier
from mapflat.pipeline.consolidate.file_descriptions import describe_files
from mapflat.pipeline.consolidate.file_plan import (
    FilePlan,
    PlannedGroup,
    WritePlan,
    footer_width,
    plan_files,
)
from mapflat.pipeline.consolidate.fitting import admitted
from mapflat.pipeline.consolidate.folders import OutputFolder, plan_folders
from mapflat.pipeline.convert.stage import Converted
from mapflat.pipeline.discover.drift import PUBLISHED_FILES, own_types_by_part
from mapflat.pipeline.discover.stage import Discovered
from mapflat.pipeline.job import Job
from mapflat.storage import Location


@dataclass(frozen=True, kw_only=True)
class Consolidated:
    version: str
    schema: str  # the version that first had these columns
    folders: list[OutputFolder]
    incoming_folders: dict[str, Location]  # by suffix: where the new files wait to be published
    writes: list[WritePlan]
    file_sets: tuple[FileSet, ...]  # of the whole version, those that were not touched too
    files: tuple[OutputFile, ...]  # the new ones
    next_row: dict[str, int]
    new_names: list[Naming]

    def location(self, file: OutputFile) -> Location:
        return self.incoming_folders[file.suffix] / file.path


@dataclass(frozen=True, kw_only=True)
class _FileTask:
    staging: Location
    output: Location
    incoming: Location
    plan: WritePlan
    column_map: ColumnMap  # less what differs from file to file
    meanings: ColumnDescriptions
    rows: list[RowDescription]  # what is said of the rows of each of the plan's files
    stamp: dict[bytes, bytes]
    compression: Compression
    durable: bool


def consolidate(
    job: Job,
    discovered: Discovered,
    converted: Converted,
    store: Store,
    destination: Destination,
    version: str,
    published_names: list[Naming],
) -> Consolidated:
    name = job.dataset.name
    settings = job.settings
    source = discovered.source
    work = discovered.work
    folders, new_names = plan_folders(
        converted.spec, converted.tables, converted.surveys, published_names, discovered.published
    )
    folders = admitted(folders, destination, work.partitions, converted.spec, converted.surveys)
    incoming_folders = {
        each.suffix: store.incoming_folder(name, version, each.suffix) for each in folders
    }
    widths: dict[str, int] = {}
    for table in (folder.table for folder in folders):
        widths[table.name] = max(widths.get(table.name, 0), footer_width(table))
    _complete_records(discovered, converted, settings)
    file_tag = destination.file_tag(work.batch, version)
    plan = plan_files(converted, work, widths, size_in_bytes(settings.max_file_size), file_tag)

    dropped = [*source.dropped, *(f"keys of {column}" for column in converted.dropped_entries)]
    if discovered.published and work.staying_parts:
        dropped += discovered.published.column_map.dropped
    stamp = {settings.version_key.encode(): settings.version_value.encode()}
    new_files = [each for each in plan.file_sets if isinstance(each, FilePlan)]
    said = describe_files(new_files, discovered, store.output(name))
    tasks = []
    for folder in folders:
        described = ColumnMap(
            dataset=name,
            version=version,
            folders={each.suffix: each.table.name for each in folders},
            suffix=folder.suffix,
            files=len(plan.file_sets),
            partition="",
            partition_keys=() if settings.fold_partitions else source.partition_keys,
            version_key=settings.version_key,
            dropped=tuple(dict.fromkeys(dropped)),
            table=folder.table,
        )
        tasks += [
            _FileTask(
                staging=converted.staging,
                output=store.output(name),
                incoming=incoming_folders[folder.suffix],
                plan=write,
                column_map=described,
                meanings=source.meanings,
                rows=[said[file.path] for file in write.files],
                stamp=stamp,
                compression=job.settings.compression,
                durable=store.flushes,
            )
            for write in plan.writes
            if write.table == folder.table.name
        ]
    files = _write_all(job, tasks)

    schema = work.version.schema if work.version and converted.has_published_schema else version
    by_path: dict[str, list[OutputFile]] = {}
    for file in files:
        by_path.setdefault(file.path, []).append(file)

    def written(each: FilePlan) -> FileSet:
        own_files = tuple(by_path[each.path])
        return FileSet(
            version, schema, each.partition, each.ranges, each.row_groups, own_files, each.verdicts
        )

    return Consolidated(
        version=version,
        schema=schema,
        folders=folders,
        incoming_folders=incoming_folders,
        writes=plan.writes,
        file_sets=tuple(written(e) if isinstance(e, FilePlan) else e for e in plan.file_sets),
        files=tuple(files),
        next_row=plan.next_row,
        new_names=new_names,
    )


def _key_filters(rule: ColumnRule) -> str:
    """The rule's lists of keys, as a configuration has them."""
    filters = {"include_keys": rule.include_keys, "exclude_keys": rule.exclude_keys or None}
    return ", ".join(
        f"{name} = {json.dumps(keys, ensure_ascii=False)}"
        for name, keys in filters.items()
        if keys is not None
    )


def _complete_records(discovered: Discovered, converted: Converted, settings: Settings) -> None:
    """Note in the record of each part that was converted its checksum, and what rules changed."""
    work = discovered.work
    read = {record.id for record in work.to_read.values()}
    dropped = list(discovered.source.dropped)
    for column, count in converted.dropped_entries.items():
        rule = settings.rule(column)
        if count:
            dropped.append(f"keys of {column} ({_key_filters(rule)})")

    schemas = {path: each.root for path, each in discovered.source.descriptions.items()}
    if discovered.published:
        schemas[PUBLISHED_FILES] = discovered.published.root
    own_types = own_types_by_part(converted.spec.root, schemas)

    def completed(part: PartRecord) -> PartRecord:
        if part.id in read:
            checksum = converted.checksums.get(part.path, part.checksum)
            return replace(
                part,
                checksum=checksum,
                dropped=tuple(dropped),
                own_types=own_types.get(part.path, ()),
            )
        if newly_cast := own_types.get(PUBLISHED_FILES):
            # A type from before an earlier cast is the one that the part had.
            part = replace(part, own_types=tuple((dict(newly_cast) | dict(part.own_types)).items()))
        if work.encodes_all:
            return replace(part, dropped=tuple(dict.fromkeys([*part.dropped, *dropped])))
        return part

    def completed_range(row_range: RowRange) -> RowRange:
        return replace(row_range, parts=tuple(map(completed, row_range.parts)))

    for output in converted.arrangement.outputs:
        output.ranges = list(map(completed_range, output.ranges))


def _write_all(job: Job, tasks: list[_FileTask]) -> list[OutputFile]:
    files: list[OutputFile] = []
    done = 0
    total = sum(task.plan.size for task in tasks)
    job.report("consolidate", 0, total)
    for written, task in zip(job.runner.map(_write_files, tasks), tasks, strict=True):
        files += written
        done += task.plan.size
        job.report("consolidate", done, total)
    return files


def _write_files(task: _FileTask) -> list[OutputFile]:
    described = task.column_map
    groups = task.plan.groups
    fields = described.table.fields
    copier = Copier(
        task.staging, task.output, described.table, task.meanings.needs, task.compression
    )
    has_many_files = len(task.plan.files) > 1
    schema = OutputSchema(fields)
    file_keys = FileKeys.flat(described.table, task.meanings, list(described.folders.values()))

    def write(n: int, chunks: Callable[[PlannedGroup], list[Placed]]) -> OutputFile:
        plan = task.plan.files[n]
        own = replace(described, partition=plan.partition)
        if described.suffix == MAIN_FOLDER:
            own = replace(own, ranges=plan.ranges, row_groups=plan.row_groups)
        rows = sum(group.rows_by_file[n] for group in groups)
        ours = task.stamp | {column_map.KEY: msgspec.json.encode(own)}
        keys = file_keys.of_flat_file(task.rows[n], rows, ours)
        file = task.incoming / plan.path
        with file.create(durable=task.durable and not has_many_files) as out:
            writer = FileWriter(out)
            for group in groups:
                writer.add_row_group(group.rows_by_file[n], chunks(group))
            checksum = writer.finish(schema, keys)
        entry = file.stat()
        stamp = entry.stamp if entry else ""
        return OutputFile(own.suffix, plan.path, writer.size, checksum, rows, stamp)

    if not has_many_files:
        return [write(0, lambda group: copier.chunks(group)[0])]
    cut = copier.chunks(*groups)
    files = list(task.incoming.concurrently(lambda n: write(n, lambda _: cut[n]), range(len(cut))))
    if task.durable:  # one at a time, flushing would take longer than all else
        task.incoming.flush()
    return files
