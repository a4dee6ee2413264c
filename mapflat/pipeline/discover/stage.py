"""Discover: read the footers of the parts to convert, and unify their schemas.

It reads footers of parts and of published files, and rows only to settle a conflict between
types. It writes nothing.
"""

from __future__ import annotations

import difflib
from collections.abc import Sequence
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from mapflat.config.settings import Settings, matches
from mapflat.descriptions.columns import ColumnDescriptions, Statement
from mapflat.flatten.needs import Needs
from mapflat.ledger.assessment import Assessment
from mapflat.parquet.schema import Node, dotted
from mapflat.pipeline.discover.descriptions import PartDescription, describe_columns
from mapflat.pipeline.discover.drift import PUBLISHED_FILES, places_in, unified_root
from mapflat.pipeline.discover.footers import Part, SourceFooters, read_footers
from mapflat.pipeline.discover.published import PublishedSchema, partition_keys_of, published_schema
from mapflat.pipeline.discover.table_footers import (
    TABLE_SCHEMA,
    TableFootersTask,
    files_of,
    read_table_footers,
)
from mapflat.pipeline.discover.work import Work, plan_work
from mapflat.pipeline.job import Job
from mapflat.sources.snapshot import SourcePart
from mapflat.sources.tables.records import TableFile
from mapflat.sources.tables.schema import TableSchema

_PARTS_PER_TASK = 128


class SourceSchema(Struct, frozen=True):
    """The parts that a run reads, and one schema for them and for the published rows."""

    parts: tuple[Part, ...]
    # The unified schema, less the columns that rules drop.
    root: Node
    # Each distinct schema of those parts, under the first that has it.
    variants: dict[str, Node]
    columns: tuple[str, ...]  # every dotted path, dropped or not
    dropped: tuple[str, ...]
    partition_keys: tuple[str, ...]
    decoded_sizes: dict[str, int]  # the decoded size of each top-level column, over all `parts`
    # What the footer keys say: of each part that is read, by path, and of the columns of `root`.
    descriptions: dict[str, PartDescription]
    meanings: ColumnDescriptions
    needs: Needs
    # Rules that match no column, each with the column that it nearly does.
    near_misses: dict[str, str]
    # Of a Delta or Iceberg table: its own schema, and what its log says of each of `parts`.
    table: TableSchema | None = None
    table_files: dict[str, TableFile] = {}

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)


class Discovered(Struct, frozen=True):
    """What the run has to do, the schema that is published, and the one that it will have."""

    work: Work
    published: PublishedSchema | None
    source: SourceSchema


def discover(job: Job, assessment: Assessment) -> Discovered:
    """What the run has to do, and the schema that holds the published rows and the new ones."""
    work = plan_work(assessment)
    published = None
    if job.output and not work.has_other_columns:
        published = published_schema(assessment, work, job.output)
    footers = _read_footers(job, list(work.to_read))
    source = _unified(job, footers, work, published)
    if published:
        source = replace(source, needs=published.with_columns_that_stay(source.needs, source.root))
    return Discovered(work, published, source)


def source_schema(job: Job) -> SourceSchema:
    """The schema of all the dataset's parts, whatever has been published of it."""
    if job.dataset.problem:
        raise job.dataset.problem
    return _unified(job, _read_footers(job, job.dataset.parts), work=None, published=None)


def _read_footers(job: Job, parts: Sequence[SourcePart]) -> SourceFooters:
    footers = SourceFooters()
    total = sum(part.size for part in parts)
    job.report("discover", 0, total)
    batches = [tuple(parts[n : n + _PARTS_PER_TASK]) for n in range(0, len(parts), _PARTS_PER_TASK)]
    run = job.runner.map if len(batches) > 1 else map  # one task is not worth a worker's time
    table = job.dataset.table
    if table:
        footers.variants[table.record.schema.root] = TABLE_SCHEMA
        footers.table_files = files_of(table, parts)
        tasks = [TableFootersTask.of(table, batch, footers.table_files) for batch in batches]
        results = run(read_table_footers, tasks)
    else:
        results = run(partial(read_footers, job.dataset.folder), batches)
    done = 0
    for result in results:
        footers.add(result)
        done += sum(part.size for part in result.parts)
        job.report("discover", done, total)
    return footers


def _unified(
    job: Job, footers: SourceFooters, work: Work | None, published: PublishedSchema | None
) -> SourceSchema:
    """One schema for these footers, and for whatever is published."""
    settings = job.settings
    variants = {path: root for root, path in footers.variants.items()}
    schemas = {PUBLISHED_FILES: published.root, **variants} if published else variants
    root, dropped = unified_root(job, schemas, footers, work)

    partitions: list[str] = []
    known_columns: tuple[str, ...] = ()
    statements = []
    if work and work.version and work.staying_parts:
        partitions += [part.partition for part in work.staying_parts]
        known_columns = work.version.source_columns
        if published:
            statements.append(_statement_of(published, work))
    partitions += [part.partition for part in footers.parts]
    columns = tuple(dict.fromkeys([*known_columns, *map(dotted, places_in(schemas.values()))]))
    meanings = describe_columns(footers.descriptions, root, settings, job.dataset.name, statements)
    return SourceSchema(
        parts=tuple(footers.parts),
        root=root,
        variants=variants,
        columns=columns,
        dropped=tuple(map(dotted, dropped)),
        partition_keys=partition_keys_of(partitions),
        decoded_sizes=dict(footers.decoded_sizes),
        descriptions=footers.descriptions,
        meanings=meanings,
        needs=meanings.needs,
        near_misses=_near_misses(settings, columns),
        table=job.dataset.table.record.schema if job.dataset.table else None,
        table_files=footers.table_files,
    )


def _statement_of(published: PublishedSchema, work: Work) -> Statement:
    """What the published files say of their columns."""
    return Statement(
        PUBLISHED_FILES,
        published.root,
        published.meanings,
        keeps_its_chunks=not work.encodes_all,
        is_format_1=published.column_map.is_format_1,
    )


def _near_misses(settings: Settings, columns: tuple[str, ...]) -> dict[str, str]:
    """The rules that match no column but look like a slip, each with the column that was meant.

    Other unused rules are not reported, since most are for other datasets' columns.
    """
    near_misses = {}
    by_folded_name = {column.casefold(): column for column in columns}
    for rule in settings.columns:
        if any(matches(column, rule) for column in columns):
            continue
        closest = difflib.get_close_matches(rule.casefold(), by_folded_name, n=1, cutoff=0.85)
        if closest:
            near_misses[rule] = by_folded_name[closest[0]]
    return near_misses
