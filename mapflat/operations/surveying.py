"""Flattening rows only to see what is in them, for `inspect` and `plan`. Nothing is written."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from mapflat.execution.capacity import Capacity
from mapflat.flatten.columns import FlatTable
from mapflat.flatten.paths import Path
from mapflat.flatten.survey import KeyCounts, Role, Survey
from mapflat.parquet.encoder import Cells
from mapflat.parquet.schema import Node
from mapflat.pipeline.convert.encoding import encode_columns
from mapflat.pipeline.convert.layouts import LayoutSearch
from mapflat.pipeline.convert.recipe import (
    Field,
    Layouts,
    Recipe,
    Surveys,
    UnitFlattener,
    with_exact_times,
)
from mapflat.pipeline.convert.units import Unit, plan_bands, plan_units
from mapflat.pipeline.convert.weighing import require_rows_to_fit, with_true_loads
from mapflat.pipeline.discover.published import PublishedSchema
from mapflat.pipeline.discover.stage import SourceSchema
from mapflat.pipeline.job import Job
from mapflat.pipeline.sample import sample_units
from mapflat.storage import Location

# A dataset that takes no more memory than this to flatten, in few parts, is read whole.
_SMALL_LOAD, SMALL_PARTS = 32 << 20, 32
MOST_VARIANTS = 8
_MOST_ROWS = 200_000
# Most of these prove unnecessary, so they are not worth weighing.
COMPANIONS = ("null", "empty")

# The encoded bytes and the number of chunks of each flat column, by table, path and role.
Sizes = dict[tuple[str, Path, Role], tuple[int, int]]


class Surveyed(Struct, frozen=True):
    """What the rows that were read call for. `sizes` is filled only where they were weighed."""

    exact: bool
    recipe: Recipe
    surveys: Surveys
    layouts: Layouts
    tables: list[FlatTable]
    sizes: Sizes
    seconds: float

    @property
    def rows(self) -> int:
        return self.surveys[""].rows


class Scales:
    """Encodes flat columns as convert does, and keeps only their sizes."""

    def __init__(self, flattener: UnitFlattener, share: float = 1) -> None:
        self._flattener = flattener
        self._encoder = flattener.encoder(share)

    def weigh(self, field: Field) -> Sizes:
        sizes: Sizes = {}
        table = self._flattener.tables[field.table]

        def sink(paths: list[Path], role: Role, node: Node, cells: Cells) -> None:
            if role in COMPANIONS:
                return
            columns = encode_columns(self._encoder, table, (), paths, role, node, cells)
            for path, chunks in columns.items():
                sizes[field.table, path, role] = sum(chunk.meta.size for chunk in chunks), 1

        self._flattener.flatten(field, sink, lambda *companions: None)
        return sizes


def load_of(source: SourceSchema) -> int:
    return sum(group.load for part in source.parts for group in part.groups)


def survey(
    job: Job,
    source: SourceSchema,
    *,
    exact: bool,
    weigh: bool = False,
    published: PublishedSchema | None = None,
) -> Surveyed:
    """Survey a sample; or every row, where that is asked for or is no more work.

    With `weigh`, a survey of every row also finds the size of every column.
    """
    require_rows_to_fit(source, job.runner.capacity)
    attempt = partial(_survey, job, published, exact=exact, weigh=weigh)
    return with_true_loads(job, source, attempt)


def _survey(
    job: Job, published: PublishedSchema | None, source: SourceSchema, *, exact: bool, weigh: bool
) -> Surveyed:
    capacity = job.runner.capacity
    settings = job.settings
    if exact or (load_of(source) <= _SMALL_LOAD and len(source.parts) <= SMALL_PARTS):
        bands = plan_bands(source, capacity, fold=settings.fold_partitions)
        units = [unit for band in bands for unit in plan_units(band, source, capacity.unit_memory)]
        return _settled(job, source, published, units, exact=True, weigh=weigh)
    rows = settings.sample_rows or 1
    found = _settled(job, source, published, _sampled(source, rows, capacity))
    if (more := min(_rows_to_overflow(found, source.rows), _MOST_ROWS)) > rows:
        return _settled(job, source, published, _sampled(source, more, capacity))
    return found


def _sampled(source: SourceSchema, rows: int, capacity: Capacity) -> list[Unit]:
    """The migration's own sample, and some rows of each schema that it leaves out."""
    units = sample_units(source, rows, capacity)
    read = {span.part.path for unit in units for span in unit.band.spans}
    firsts = [part for part in source.parts if part.path in source.variants.keys() - read]
    for part in firsts[:MOST_VARIANTS]:
        units += sample_units(replace(source, parts=(part,)), math.ceil(rows / 4), capacity)
    return units


def seen_once(keys_seen: KeyCounts, seen: Survey) -> int:
    """The keys that a single row had. About as many are new in each further sample."""
    tallies = (
        seen.tallies.get(path) for path in keys_seen.paths or () if isinstance(path[-1], str)
    )
    return sum(tally.seen == 1 for tally in tallies if tally)


def _rows_to_overflow(found: Surveyed, total_rows: int) -> int:
    """The rows that would show if keys that look like ids are too many to be columns."""
    needed = 0
    for seen in found.surveys.values():
        for keys_seen in seen.key_counts.values():
            once = seen_once(keys_seen, seen)
            if (
                2 * once > len(keys_seen.paths or ())
                and once * total_rows > keys_seen.limit * found.rows
            ):
                needed = max(needed, math.ceil(1.5 * keys_seen.limit * found.rows / once))
    return needed


@dataclass(frozen=True)
class _Task:
    folder: Location
    recipe: Recipe
    unit: Unit
    layouts: Layouts
    weigh: bool
    memory: int


class _Seen(Struct):
    surveys: Surveys
    rows: dict[tuple[str, int], int]  # by table and slice
    sizes: Sizes
    seconds: float


def _settled(
    job: Job,
    source: SourceSchema,
    published: PublishedSchema | None,
    units: list[Unit],
    *,
    exact: bool = False,
    weigh: bool = False,
) -> Surveyed:
    """As in convert, the units are gone through again until they follow the layout."""
    memory = job.runner.capacity.unit_memory

    def attempt(recipe: Recipe) -> Surveyed:
        search = LayoutSearch(recipe.tables, published)
        seconds = 0.0
        while True:
            tasks = [
                _Task(job.dataset.folder, recipe, u, search.layouts, weigh, memory) for u in units
            ]
            seen = _together(job, recipe, tasks)
            seconds += seen.seconds
            if tables := search.settle(seen.surveys):
                layouts = search.layouts
                return Surveyed(exact, recipe, seen.surveys, layouts, tables, seen.sizes, seconds)

    return with_exact_times(Recipe.of(source, job.settings, job.tuning), attempt)


def _together(job: Job, recipe: Recipe, tasks: list[_Task]) -> _Seen:
    whole = _Seen({table.name: Survey() for table in recipe.tables}, {}, {}, 0.0)
    band = None
    for seen, task in zip(job.runner.map(_read, tasks), tasks, strict=True):
        # The units of one band have the same rows.
        if task.unit.band is not band:
            band, whole.rows = task.unit.band, {}
        for key, rows in seen.rows.items():
            whole.surveys[key[0]].rows += 0 if key in whole.rows else rows
        whole.rows |= seen.rows
        for name, own in seen.surveys.items():
            whole.surveys[name].add(own)
        _add_sizes(whole.sizes, seen.sizes)
        whole.seconds += seen.seconds
    return whole


def _add_sizes(total: Sizes, more: Sizes) -> None:
    for key, (size, chunks) in more.items():
        before = total.get(key, (0, 0))
        total[key] = before[0] + size, before[1] + chunks


def _read(task: _Task) -> _Seen:
    start = time.perf_counter()
    limit = task.memory if task.unit.band.is_estimated else None
    flattener = UnitFlattener(task.folder, task.recipe, task.unit, task.layouts, limit)
    scales = Scales(flattener) if task.weigh else None
    slices = {("", number): rows for number, rows in enumerate(task.unit.band.slices)}
    seen = _Seen(flattener.surveys, slices, {}, 0.0)
    for field in flattener.fields():
        seen.rows[field.table, field.slice] = field.values.length
        if scales:
            _add_sizes(seen.sizes, scales.weigh(field))
        else:
            flattener.flatten(field, None)
    seen.seconds = time.perf_counter() - start
    return seen
