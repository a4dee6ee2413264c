"""Consolidate: name the columns, and copy chunks from pieces and published files into new files."""

from __future__ import annotations

from msgspec import Struct

from mapflat.config.settings import size_in_bytes
from mapflat.destinations.destination import Destination
from mapflat.flatten.naming import Naming
from mapflat.ledger.manifest import FileSet, OutputFile
from mapflat.ledger.store import Store
from mapflat.output.column_map import ColumnMap
from mapflat.pipeline.consolidate.file_descriptions import describe_files
from mapflat.pipeline.consolidate.file_plan import (
    FilePlan,
    VersionPlan,
    WritePlan,
    footer_width,
    plan_files,
)
from mapflat.pipeline.consolidate.fitting import admitted
from mapflat.pipeline.consolidate.folders import OutputFolder, plan_folders
from mapflat.pipeline.consolidate.part_records import complete_part_records
from mapflat.pipeline.consolidate.writing import WriteTask, write_files
from mapflat.pipeline.convert.stage import Converted
from mapflat.pipeline.discover.stage import Discovered
from mapflat.pipeline.job import Job
from mapflat.storage import Location


class Consolidated(Struct, frozen=True, kw_only=True):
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


def consolidate(
    job: Job,
    discovered: Discovered,
    converted: Converted,
    store: Store,
    destination: Destination,
    version: str,
    published_names: list[Naming],
) -> Consolidated:
    """Write the new version's files where readers do not see them yet."""
    name = job.dataset.name
    work = discovered.work
    folders, new_names = plan_folders(
        converted.spec, converted.tables, converted.surveys, published_names, discovered.published
    )
    folders = admitted(folders, destination, work.partitions, converted.spec, converted.surveys)
    incoming_folders = {
        folder.suffix: store.incoming_folder(name, version, folder.suffix) for folder in folders
    }
    complete_part_records(discovered, converted, job.settings)
    max_file_size = size_in_bytes(job.settings.max_file_size)
    file_tag = destination.file_tag(work.batch, version)
    plan = plan_files(converted, work, _footer_widths(folders), max_file_size, file_tag)

    new_sets = [file_set for file_set in plan.file_sets if isinstance(file_set, FilePlan)]
    row_descriptions = describe_files(new_sets, discovered, store.output(name))
    version_stamp = {job.settings.version_key.encode(): job.settings.version_value.encode()}
    tasks = [
        WriteTask(
            staging=converted.staging,
            output=store.output(name),
            incoming=incoming_folders[described.suffix],
            plan=write,
            column_map=described,
            meanings=discovered.source.meanings,
            row_descriptions=[row_descriptions[file.path] for file in write.files],
            version_stamp=version_stamp,
            compression=job.settings.compression,
            durable=store.flushes,
        )
        for described in _column_maps(job, discovered, converted, folders, plan, version)
        for write in plan.writes
        if write.table == described.table.name
    ]
    files = _write_all(job, tasks)

    schema = version
    if work.version and converted.has_published_schema:
        schema = work.version.schema
    return Consolidated(
        version=version,
        schema=schema,
        folders=folders,
        incoming_folders=incoming_folders,
        writes=plan.writes,
        file_sets=_file_sets(plan, files, version=version, schema=schema),
        files=tuple(files),
        next_row=plan.next_row,
        new_names=new_names,
    )


def _footer_widths(folders: list[OutputFolder]) -> dict[str, int]:
    """For each table, the width of its widest folder."""
    widths: dict[str, int] = {}
    for folder in folders:
        table = folder.table
        widths[table.name] = max(widths.get(table.name, 0), footer_width(table))
    return widths


def _column_maps(
    job: Job,
    discovered: Discovered,
    converted: Converted,
    folders: list[OutputFolder],
    plan: VersionPlan,
    version: str,
) -> list[ColumnMap]:
    """For each folder, what the column maps of all its new files share."""
    source = discovered.source
    dropped = [*source.dropped, *(f"keys of {column}" for column in converted.dropped_entries)]
    if discovered.published and discovered.work.staying_parts:
        dropped += discovered.published.column_map.dropped
    table_names = {folder.suffix: folder.table.name for folder in folders}
    return [
        ColumnMap(
            dataset=job.dataset.name,
            version=version,
            folders=table_names,
            suffix=folder.suffix,
            files=len(plan.file_sets),
            partition="",
            partition_keys=() if job.settings.fold_partitions else source.partition_keys,
            version_key=job.settings.version_key,
            dropped=tuple(dict.fromkeys(dropped)),
            table=folder.table,
        )
        for folder in folders
    ]


def _write_all(job: Job, tasks: list[WriteTask]) -> list[OutputFile]:
    files: list[OutputFile] = []
    done = 0
    total = sum(task.plan.size for task in tasks)
    job.report("consolidate", 0, total)
    for written, task in zip(job.runner.map(write_files, tasks), tasks, strict=True):
        files += written
        done += task.plan.size
        job.report("consolidate", done, total)
    return files


def _file_sets(
    plan: VersionPlan, files: list[OutputFile], *, version: str, schema: str
) -> tuple[FileSet, ...]:
    """The version's sets: those that stay, and the planned ones with their written files."""
    by_path: dict[str, list[OutputFile]] = {}
    for file in files:
        by_path.setdefault(file.path, []).append(file)
    file_sets = []
    for planned in plan.file_sets:
        if isinstance(planned, FileSet):
            file_sets.append(planned)
            continue
        written = FileSet(
            version=version,
            schema=schema,
            partition=planned.partition,
            ranges=planned.ranges,
            row_groups=planned.row_groups,
            files=tuple(by_path[planned.path]),
            verdicts=planned.verdicts,
        )
        file_sets.append(written)
    return tuple(file_sets)
