"""Discover: read the footers of the parts to convert, and unify their schemas."""

from __future__ import annotations

import difflib
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace

from mapflat.config.settings import Settings, matches
from mapflat.descriptions.columns import Columns, Statement
from mapflat.flatten.needs import Needs
from mapflat.ledger.assessment import Assessment
from mapflat.parquet.schema import Node, dotted
from mapflat.pipeline.discover.descriptions import PartDescription, describe_columns
from mapflat.pipeline.discover.drift import PUBLISHED_FILES, places_in, unified_root
from mapflat.pipeline.discover.footers import Footers, Part, read_footers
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
    parts: tuple[Part, ...]  # those that the run reads
    # The unified schema, less the columns that rules drop.
    root: Node
    # Each distinct schema of those parts, under the first that has it.
    variants: dict[str, Node]
    columns: tuple[str, ...]  # every dotted path, dropped or not
    dropped: tuple[str, ...]
    partition_keys: tuple[str, ...]
    column_loads: dict[str, int]
    # What the footer keys say: of each part that is read, by path, and of the columns of `root`.
    descriptions: dict[str, PartDescription]
    meanings: Columns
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


@dataclass(frozen=True)
class Discovered:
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
    staying = work.staying_parts
    partitions = [part.partition for part in staying]
    partitions += [part.partition for part in footers.parts]

    published_root = published.root if published else None
    statements = []
    if published and staying:
        statements = [
            Statement(
                PUBLISHED_FILES,
                published.root,
                published.meanings,
                keeps_its_chunks=not work.encodes_all,
                is_format_1=published.column_map.is_format_1,
            )
        ]
    known_columns = work.version.source_columns if work.version and staying else ()
    source = _unified(footers, job, partitions, published_root, known_columns, statements, work)
    if published:
        source = replace(source, needs=published.with_columns_that_stay(source.needs, source.root))
    return Discovered(work, published, source)


def source_schema(job: Job) -> SourceSchema:
    """The schema of all the dataset's parts, whatever has been published of it."""
    if job.dataset.problem:
        raise job.dataset.problem
    footers = _read_footers(job, job.dataset.parts)
    return _unified(footers, job, [part.partition for part in footers.parts])


def _read_footers(job: Job, parts: Sequence[SourcePart]) -> Footers:
    footers = Footers()
    total = sum(part.size for part in parts)
    job.report("discover", 0, total)
    batches = [tuple(parts[n : n + _PARTS_PER_TASK]) for n in range(0, len(parts), _PARTS_PER_TASK)]
    run = job.runner.map if len(batches) > 1 else map
    folder = job.dataset.folder
    if table := job.dataset.table:
        footers.variants[table.record.schema.root] = TABLE_SCHEMA
        footers.table_files = files_of(table, parts)
        tasks = (TableFootersTask.of(table, batch, footers.table_files) for batch in batches)
        results = run(read_table_footers, list(tasks))
    else:
        results = run(read_footers, [(folder, batch) for batch in batches])
    for more in results:
        footers.parts += more.parts
        for root, part in more.variants.items():
            footers.variants.setdefault(root, part)
        footers.loads.update(more.loads)
        footers.descriptions.update(more.descriptions)
        job.report("discover", sum(part.size for part in footers.parts), total)
    return footers


def _unified(
    footers: Footers,
    job: Job,
    partitions: list[str],
    published_root: Node | None = None,
    known_columns: tuple[str, ...] = (),
    published: Sequence[Statement] = (),
    work: Work | None = None,
) -> SourceSchema:
    settings = job.settings
    variants = {part: root for root, part in footers.variants.items()}
    schemas = {PUBLISHED_FILES: published_root, **variants} if published_root else variants
    root, dropped = unified_root(job, schemas, footers, work)
    columns = tuple(dict.fromkeys([*known_columns, *map(dotted, places_in(schemas.values()))]))
    meanings = describe_columns(footers.descriptions, root, settings, job.dataset.name, published)
    return SourceSchema(
        parts=tuple(footers.parts),
        root=root,
        variants=variants,
        columns=columns,
        dropped=tuple(map(dotted, dropped)),
        partition_keys=partition_keys_of(partitions),
        column_loads=dict(footers.loads),
        descriptions=footers.descriptions,
        meanings=meanings,
        needs=meanings.needs,
        near_misses=_near_misses(settings, columns),
        table=job.dataset.table.record.schema if job.dataset.table else None,
        table_files=footers.table_files,
    )


def _near_misses(settings: Settings, columns: tuple[str, ...]) -> dict[str, str]:
    """Most rules are for other datasets' columns, so only what looks like a slip is reported."""
    unused = [rule for rule in settings.columns if not any(matches(c, rule) for c in columns)]
    folded = {column.casefold(): column for column in columns} if unused else {}
    close = {rule: difflib.get_close_matches(rule.casefold(), folded, 1, 0.85) for rule in unused}
    return {rule: folded[names[0]] for rule, names in close.items() if names}
