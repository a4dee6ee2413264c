"""Flattening rows only to see what is in them, for `inspect` and `plan`. Nothing is written."""

from __future__ import annotations

import math

from msgspec import Struct
from msgspec.structs import replace

from mapflat.execution.capacity import Capacity
from mapflat.flatten.columns import FlatTable
from mapflat.flatten.paths import Path
from mapflat.flatten.survey import KeyCounts, Role, Survey
from mapflat.ledger.manifest import MAIN_TABLE
from mapflat.parquet.encoder import Cells
from mapflat.parquet.schema import Node
from mapflat.pipeline.convert.assumptions import Assumptions, Obstacle, map_until_obstacle
from mapflat.pipeline.convert.bands import plan_bands
from mapflat.pipeline.convert.encoding import encode_columns
from mapflat.pipeline.convert.layouts import LayoutSearch
from mapflat.pipeline.convert.measuring import require_rows_to_fit
from mapflat.pipeline.convert.spec import FlattenSpec, Layouts, Surveys
from mapflat.pipeline.convert.unit_flattener import FieldValues, UnitFlattener
from mapflat.pipeline.convert.units import Unit, plan_units
from mapflat.pipeline.discover.published import PublishedSchema
from mapflat.pipeline.discover.stage import SourceSchema
from mapflat.pipeline.job import Job
from mapflat.pipeline.sample import sample_units
from mapflat.storage import Location

# A dataset that takes no more memory than this to flatten, in few parts, is read whole.
_SMALL_DECODED_SIZE = 32 << 20
SMALL_PARTS = 32
# Rows of this many schemas that the sample missed are added to it.
MOST_VARIANTS = 8
_MOST_SAMPLED_ROWS = 200_000
# Most of these prove unnecessary, so they are not worth weighing.
COMPANIONS = ("null", "empty")

# The encoded bytes and the number of chunks of each flat column, by table, path and role.
Sizes = dict[tuple[str, Path, Role], tuple[int, int]]


class Surveyed(Struct, frozen=True):
    """The surveys of the rows that were read, and the layouts and flat tables that follow."""

    exact: bool
    spec: FlattenSpec
    surveys: Surveys
    layouts: Layouts
    tables: list[FlatTable]
    sizes: Sizes  # empty unless every row was read and weighed

    @property
    def rows(self) -> int:
        return self.surveys[MAIN_TABLE].rows


class ColumnSizer:
    """Encodes flat columns as convert does, and keeps only their sizes."""

    def __init__(self, flattener: UnitFlattener, of_row_group: float = 1) -> None:
        self._flattener = flattener
        self._encoder = flattener.encoder(of_row_group)

    def sizes(self, field: FieldValues) -> Sizes:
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


def decoded_size(source: SourceSchema) -> int:
    return sum(group.decoded_size for part in source.parts for group in part.row_groups)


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
    assumptions = Assumptions.at_first(source, FlattenSpec.of(source, job.settings, job.tuning))
    while True:
        outcome = _survey(job, published, assumptions, exact=exact, weigh=weigh)
        if isinstance(outcome, Surveyed):
            return outcome
        assumptions = assumptions.corrected(job, outcome)


def _survey(
    job: Job,
    published: PublishedSchema | None,
    assumptions: Assumptions,
    *,
    exact: bool,
    weigh: bool,
) -> Surveyed | Obstacle:
    source = assumptions.source
    spec = assumptions.spec
    capacity = job.runner.capacity
    settings = job.settings
    is_small = decoded_size(source) <= _SMALL_DECODED_SIZE and len(source.parts) <= SMALL_PARTS
    if exact or is_small:
        bands = plan_bands(source, capacity, fold=settings.fold_partitions)
        units = [unit for band in bands for unit in plan_units(band, source, capacity.unit_memory)]
        return _survey_units(job, spec, published, units, exact=True, weigh=weigh)
    rows = settings.sample_rows or 1
    surveyed = _survey_units(job, spec, published, _sampled(source, rows, capacity))
    if isinstance(surveyed, Obstacle):
        return surveyed
    needed_rows = min(_rows_to_overflow(surveyed, source.rows), _MOST_SAMPLED_ROWS)
    if needed_rows > rows:
        return _survey_units(job, spec, published, _sampled(source, needed_rows, capacity))
    return surveyed


def _sampled(source: SourceSchema, rows: int, capacity: Capacity) -> list[Unit]:
    """The migration's own sample, and some rows of each schema that it leaves out."""
    units = sample_units(source, rows, capacity)
    read = {group.part.path for unit in units for group in unit.band.source_groups}
    firsts = [part for part in source.parts if part.path in source.variants.keys() - read]
    for part in firsts[:MOST_VARIANTS]:
        units += sample_units(replace(source, parts=(part,)), math.ceil(rows / 4), capacity)
    return units


def seen_once(keys_seen: KeyCounts, seen: Survey) -> int:
    """The number of keys that only one row had. About as many are new in each further sample."""
    keys = [path for path in keys_seen.paths or () if isinstance(path[-1], str)]
    return sum(seen.path_counts[path].seen == 1 for path in keys if path in seen.path_counts)


def _rows_to_overflow(surveyed: Surveyed, total_rows: int) -> int:
    """The rows that would show if keys that look like ids are too many to be columns."""
    needed = 0
    for seen in surveyed.surveys.values():
        for keys_seen in seen.key_counts.values():
            once = seen_once(keys_seen, seen)
            look_like_ids = 2 * once > len(keys_seen.paths or ())
            may_pass_limit = once * total_rows > keys_seen.limit * surveyed.rows
            if look_like_ids and may_pass_limit:
                needed = max(needed, math.ceil(1.5 * keys_seen.limit * surveyed.rows / once))
    return needed


class _SurveyTask(Struct, frozen=True):
    folder: Location
    spec: FlattenSpec
    unit: Unit
    layouts: Layouts
    weigh: bool
    memory: int


class _UnitSurvey(Struct):
    surveys: Surveys
    rows: dict[tuple[str, int], int]  # by table and row group
    sizes: Sizes


def _survey_units(
    job: Job,
    spec: FlattenSpec,
    published: PublishedSchema | None,
    units: list[Unit],
    *,
    exact: bool = False,
    weigh: bool = False,
) -> Surveyed | Obstacle:
    """Survey the units. As in convert, that is repeated until they follow the layout."""
    memory = job.runner.capacity.unit_memory
    search = LayoutSearch(spec.tables, published)
    tables = None
    while tables is None:
        tasks = [
            _SurveyTask(job.dataset.folder, spec, unit, search.layouts, weigh, memory)
            for unit in units
        ]
        totals = _run_and_add_up(job, spec, tasks)
        if isinstance(totals, Obstacle):
            return totals
        surveys, sizes = totals
        tables = search.settle(surveys)
    return Surveyed(
        exact=exact,
        spec=spec,
        surveys=surveys,
        layouts=search.layouts,
        tables=tables,
        sizes=sizes,
    )


def _run_and_add_up(
    job: Job, spec: FlattenSpec, tasks: list[_SurveyTask]
) -> tuple[Surveys, Sizes] | Obstacle:
    surveys = spec.empty_surveys()
    sizes: Sizes = {}
    # The units of one band have the same rows, which count once.
    counted_rows: set[tuple[int, str, int]] = set()
    for task, result in zip(
        tasks, map_until_obstacle(job.runner, _survey_unit, tasks), strict=True
    ):
        if isinstance(result, Obstacle):
            return result
        for (table, row_group), rows in result.rows.items():
            key = (id(task.unit.band), table, row_group)
            if key not in counted_rows:
                counted_rows.add(key)
                surveys[table].rows += rows
        for table, unit_survey in result.surveys.items():
            surveys[table].add(unit_survey)
        _add_sizes(sizes, result.sizes)
    return surveys, sizes


def _add_sizes(total: Sizes, more: Sizes) -> None:
    for key, (size, chunks) in more.items():
        size_before, chunks_before = total.get(key, (0, 0))
        total[key] = (size_before + size, chunks_before + chunks)


def _survey_unit(task: _SurveyTask) -> _UnitSurvey:
    limit = task.memory if task.unit.band.is_estimated else None
    flattener = UnitFlattener(task.folder, task.spec, task.unit, task.layouts, limit)
    sizer = ColumnSizer(flattener) if task.weigh else None
    main_rows = {(MAIN_TABLE, number): rows for number, rows in enumerate(task.unit.band.batches)}
    seen = _UnitSurvey(flattener.surveys, main_rows, {})
    for field in flattener.fields():
        seen.rows[field.table, field.batch] = field.values.length
        if sizer:
            _add_sizes(seen.sizes, sizer.sizes(field))
        else:
            flattener.flatten(field, None)
    return seen
