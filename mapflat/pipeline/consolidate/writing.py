"""One task of consolidate: write new flat files, by copying chunks under a new footer.

It reads pieces and published files. It writes only to the folder where new files wait.
"""

from __future__ import annotations

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from mapflat.config.settings import Compression
from mapflat.descriptions.columns import ColumnDescriptions
from mapflat.descriptions.output import FileKeys
from mapflat.descriptions.rows import RowDescription
from mapflat.ledger.manifest import MAIN_FOLDER, OutputFile
from mapflat.output import column_map
from mapflat.output.column_map import ColumnMap
from mapflat.parquet.footer import OutputSchema
from mapflat.parquet.writer import FileWriter, Placed
from mapflat.pipeline.consolidate.copier import Copier
from mapflat.pipeline.consolidate.file_plan import (
    WritePlan,
)
from mapflat.storage import Location


class WriteTask(Struct, frozen=True, kw_only=True):
    staging: Location  # has the pieces
    output: Location  # the dataset's main folder, which has the published files
    incoming: Location
    plan: WritePlan
    column_map: ColumnMap  # without what differs from file to file
    meanings: ColumnDescriptions
    row_descriptions: list[RowDescription]  # for each of the plan's files
    version_stamp: dict[bytes, bytes]
    compression: Compression
    durable: bool


def write_files(task: WriteTask) -> list[OutputFile]:
    copier = Copier(
        task.staging, task.output, task.column_map.table, task.meanings.needs, task.compression
    )
    writer = _FlatFileWriter(task)
    file_count = len(task.plan.files)
    if file_count == 1:
        # A row group's chunks are fetched only when its turn comes.
        row_groups = (copier.chunks(group)[0] for group in task.plan.groups)
        return [writer.write(0, row_groups, durable=task.durable)]

    # Small Hive folders that were converted together have one row group each.
    (group,) = task.plan.groups
    chunks_by_file = copier.chunks(group)

    def write_one(number: int) -> OutputFile:
        return writer.write(number, [chunks_by_file[number]], durable=False)

    files = list(task.incoming.concurrently(write_one, range(file_count)))
    if task.durable:  # one at a time, flushing would take longer than all else
        task.incoming.flush()
    return files


class _FlatFileWriter:
    """Has what the footers of a task's files share."""

    def __init__(self, task: WriteTask) -> None:
        self._task = task
        described = task.column_map
        self._schema = OutputSchema(described.table.fields)
        self._keys = FileKeys.flat(described.table, task.meanings, list(described.folders.values()))

    def write(
        self, number: int, row_groups: Iterable[list[Placed]], *, durable: bool
    ) -> OutputFile:
        """Write the plan's file of this number, given the chunks of each of its row groups."""
        task = self._task
        plan = task.plan.files[number]
        row_counts = [group.rows_by_file[number] for group in task.plan.groups]
        described = replace(task.column_map, partition=plan.partition)
        if described.suffix == MAIN_FOLDER:
            described = replace(described, ranges=plan.ranges, row_groups=plan.row_groups)
        our_keys = task.version_stamp | {column_map.KEY: column_map.encoded(described)}
        keys = self._keys.of_flat_file(task.row_descriptions[number], sum(row_counts), our_keys)

        file = task.incoming / plan.path
        with file.create(durable=durable) as out:
            writer = FileWriter(out)
            chunks = iter(row_groups)
            for rows in row_counts:
                writer.add_row_group(rows, next(chunks))
            checksum = writer.finish(self._schema, keys)
        entry = file.stat()
        stamp = entry.stamp if entry else ""
        return OutputFile(
            described.suffix, plan.path, writer.size, checksum, sum(row_counts), stamp
        )
