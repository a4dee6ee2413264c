"""Reading the footers of a table's parts, whose columns and live rows the table's log decides."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from mapflat.descriptions.source import PartFooter, describe_part
from mapflat.errors import RefusedError
from mapflat.parquet.footer import FileSchema, FooterReader, read_tail
from mapflat.parquet.footer_checks import checked_outline
from mapflat.parquet.julian import Calendar
from mapflat.parquet.schema import Place, dotted
from mapflat.pipeline.discover.descriptions import PartDescription
from mapflat.pipeline.discover.footers import (
    Part,
    RowGroupSizes,
    SourceFooters,
    part_footer,
    reading_part,
    sizes_of,
)
from mapflat.sources.snapshot import Dataset, SourcePart
from mapflat.sources.tables.footers import FileView, TableFooters, view_of
from mapflat.sources.tables.opening import contents_of
from mapflat.sources.tables.records import NO_ROWS, SourceTable, TableFile, packed, unpacked
from mapflat.sources.tables.schema import TableSchema, unsupported
from mapflat.storage import Location

# Stands in a part's place where schemas are unified.
TABLE_SCHEMA = "the table's schema"
# Stands for the files of a table that has none.
_EMPTY_PART = Part(
    NO_ROWS, partition="", size=0, footer_checksum=0, calendar=Calendar(), row_groups=()
)


class TableFootersTask(Struct, frozen=True):
    folder: Location
    schema: TableSchema
    parts: Sequence[SourcePart]
    files: dict[str, TableFile]  # by path

    @classmethod
    def of(
        cls, table: SourceTable, parts: Sequence[SourcePart], files: dict[str, TableFile]
    ) -> TableFootersTask:
        their_files = {part.path: files[part.path] for part in parts if part.path != NO_ROWS}
        return cls(table.log.folder, table.record.schema, parts, their_files)


def files_of(table: SourceTable, parts: Sequence[SourcePart]) -> dict[str, TableFile]:
    """What the table's log says of these parts, by path."""
    paths = {part.path for part in parts}
    files = contents_of(table).files if paths else []
    return {file.path: file for file in files if file.path in paths}


def read_table_footers(task: TableFootersTask) -> SourceFooters:
    """Read and check the footers of some parts of a table."""
    footers = SourceFooters()
    reader = FooterReader()
    views = TableFooters(task.schema)
    checked_schemas: set[FileSchema] = set()
    descriptions: dict[tuple[Calendar, bool], PartDescription] = {}

    def read(entry: SourcePart, tail: bytes) -> Part:
        footer = reader.parse(tail)
        outline = checked_outline(
            footer, entry.size, new_schema=footer.schema not in checked_schemas
        )
        checked_schemas.add(footer.schema)
        view = views.view(footer.schema)
        file = task.files[entry.path]
        groups = [
            sizes_of(group, view.schema, footers.decoded_sizes) for group in outline.row_groups
        ]
        return Part(
            path=entry.path,
            partition="",
            size=entry.size,
            footer_checksum=footer.checksum,
            calendar=part_footer(entry.path, footer, outline).calendar,
            row_groups=tuple(_without_deleted(groups, file.deleted)),
            constants=tuple(_constants(view, file)),
        )

    stored = [entry for entry in task.parts if entry.path != NO_ROWS]
    tails = task.folder.concurrently(lambda e: read_tail(task.folder / e.path, e.size), stored)
    for entry in task.parts:
        if entry.path == NO_ROWS:
            part = _EMPTY_PART
        else:
            with reading_part(entry.path):
                part = read(entry, next(tails))
        kind = (part.calendar, part.rows > 0)
        if kind not in descriptions:
            descriptions[kind] = _description(part, task.schema)
        footers.parts.append(part)
        footers.descriptions[part.path] = descriptions[kind]
    return footers


def _description(part: Part, schema: TableSchema) -> PartDescription:
    """A description without footer keys, since a table's readers go by its schema alone."""
    summary = PartFooter(part.path, {}, schema.root, part.rows, part.calendar)
    described = describe_part(summary, lambda column, enough: None)
    return PartDescription(schema.root, described.description, None, part.rows > 0)


def _without_deleted(groups: list[RowGroupSizes], deleted: bytes) -> Iterator[RowGroupSizes]:
    """The row groups with their live rows, given the packed positions of a part's deleted ones."""
    if not deleted:
        yield from groups
        return
    positions = unpacked(deleted)
    rows = sum(group.rows for group in groups)
    if positions[0] < 0 or positions[-1] >= rows:
        raise RefusedError(
            f"the table deletes its row {positions[-1]:,}, but it has only {rows:,}",
            "Restore the table from a backup.",
        )
    start = 0
    for group in groups:
        first, end = np.searchsorted(positions, (start, start + group.rows))
        deleted_here = positions[first:end] - start
        yield replace(group, rows=group.rows - len(deleted_here), deleted=packed(deleted_here))
        start += group.rows


def _constants(view: FileView, file: TableFile) -> Iterator[tuple[Place, bytes]]:
    """The values of the fields that the file lacks, as far as they are not null."""
    partition_values = dict(file.partition_values)
    for place, field in view.absent.items():
        value = partition_values.get(place, field.default)
        if value is not None:
            yield place, value
    for place, value in file.partition_values:
        lacks_parent = any(place[:depth] in view.absent for depth in range(1, len(place)))
        if lacks_parent and value is not None:
            raise unsupported(f"a file without the struct of its partition field {dotted(place)!r}")


def stores_added_fields(dataset: Dataset, parts: Sequence[SourcePart], old: TableSchema) -> bool:
    """Whether one of these parts already stores a field that the table has gained since `old`."""
    assert dataset.table
    reader = FooterReader()
    stored = [part for part in parts if part.path != NO_ROWS]
    tails = dataset.folder.concurrently(
        lambda p: read_tail(dataset.folder / p.path, p.size), stored
    )
    schemas = {reader.parse(tail).schema for tail in tails}
    new = dataset.table.record.schema
    return any(view_of(s, old).schema.root != view_of(s, new).schema.root for s in schemas)
