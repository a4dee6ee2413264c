"""Every part's schema and row count. Unlike discover, this goes on past a bad part."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec import Struct

from mapflat.config import Settings
from mapflat.descriptions.int96 import Int96Zones
from mapflat.errors import MapflatError
from mapflat.execution.runner import Runner
from mapflat.outcome import explain
from mapflat.parquet.footer import FileSchema, Footer, FooterReader, read_tail
from mapflat.parquet.footer_checks import checked_outline
from mapflat.parquet.schema import Node, Place
from mapflat.pipeline.discover.stage import source_schema
from mapflat.pipeline.job import Job
from mapflat.sources.snapshot import Dataset
from mapflat.storage import Entry, Location

_PARTS_PER_TASK = 256
# A store is asked for this many footers at once, which bounds the memory that they take.
_AT_ONCE = 64


class PartSchemas(Struct):
    """The readable parts by schema, the rows of each, and why the others cannot be read."""

    schemas: dict[Node, list[str]] = {}
    rows: dict[str, int] = {}
    row_groups: int = 0
    problems: list[str] = []


def read_footers(dataset: Dataset, runner: Runner) -> PartSchemas:
    if dataset.table:
        return _of_table(dataset, runner)
    starts = range(0, len(dataset.parts), _PARTS_PER_TASK)
    tasks = ((dataset.folder, dataset.parts[n : n + _PARTS_PER_TASK]) for n in starts)
    whole = PartSchemas()
    for more in runner.map(_read, tasks):
        for root, parts in more.schemas.items():
            whole.schemas.setdefault(root, []).extend(parts)
        whole.rows |= more.rows
        whole.row_groups += more.row_groups
        whole.problems += more.problems
    return whole


def _of_table(dataset: Dataset, runner: Runner) -> PartSchemas:
    """The parts of a Delta Lake or Iceberg table: all have its schema, and live rows count."""
    try:
        source = source_schema(Job(dataset, Settings(), runner))
    except (MapflatError, OSError) as error:
        return PartSchemas(problems=[explain(error)])
    rows = {part.path: part.rows for part in source.parts}
    return PartSchemas(
        {source.root: list(rows)}, rows, sum(len(part.row_groups) for part in source.parts)
    )


def footers_of(folder: Location, parts: Sequence[Entry]) -> Iterator[Footer | Exception]:
    """Each part's footer, or why it cannot be read."""
    reader = FooterReader()

    def fetch(part: Entry) -> bytes | Exception:
        try:
            return read_tail(folder / part.path, part.size)
        except (MapflatError, OSError) as error:
            return error

    for start in range(0, len(parts), _AT_ONCE):
        for tail in folder.concurrently(fetch, parts[start : start + _AT_ONCE]):
            if isinstance(tail, Exception):
                yield tail
                continue
            try:
                yield reader.parse(tail)
            except MapflatError as error:
                yield error


def _read(task: tuple[Location, Sequence[Entry]]) -> PartSchemas:
    folder, parts = task
    footers = PartSchemas()
    zones = Int96Zones()
    seen: set[FileSchema] = set()
    parts_of: dict[tuple[FileSchema, tuple[Place, ...]], list[str]] = {}
    for part, footer in zip(parts, footers_of(folder, parts), strict=True):
        try:
            if isinstance(footer, Exception):
                raise footer
            outline = checked_outline(footer, part.size, new_schema=footer.schema not in seen)
        except (MapflatError, OSError) as error:
            footers.problems.append(f"{part.path}: {explain(error)}")
            continue
        seen.add(footer.schema)
        root, wall_clock = zones.of(footer.schema, outline.key_values, outline.created_by)
        # Hashing a wide schema costs more than reading a footer, so it is done once.
        if (footer.schema, wall_clock) not in parts_of:
            parts_of[footer.schema, wall_clock] = footers.schemas.setdefault(root, [])
        parts_of[footer.schema, wall_clock].append(part.path)
        footers.rows[part.path] = outline.num_rows
        footers.row_groups += len(outline.row_groups)
    return footers
