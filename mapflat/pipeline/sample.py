"""Sample: survey a few rows. The result only spares convert a wrong guess; it changes no output.

It reads the first rows of a few parts, and writes nothing.
"""

from __future__ import annotations

import math

from msgspec import Struct
from msgspec.structs import replace

from mapflat.execution.capacity import Capacity
from mapflat.ledger.manifest import MAIN_TABLE
from mapflat.parquet.swelling import SwellingError
from mapflat.pipeline.convert.assumptions import Assumptions, Obstacle, map_until_obstacle
from mapflat.pipeline.convert.bands import Band, SourceRowGroup, plan_bands, row_groups_of
from mapflat.pipeline.convert.measuring import require_rows_to_fit
from mapflat.pipeline.convert.spec import FlattenSpec, Surveys
from mapflat.pipeline.convert.unit_flattener import UnitFlattener
from mapflat.pipeline.convert.units import Unit
from mapflat.pipeline.discover.stage import SourceSchema
from mapflat.pipeline.job import Job
from mapflat.storage import Location

_FEWEST_GROUPS = 2
_MOST_GROUPS = 4


class Sample(Struct, frozen=True):
    spec: FlattenSpec
    surveys: Surveys

    @property
    def rows(self) -> int:
        return self.surveys[MAIN_TABLE].rows


def sample(job: Job, source: SourceSchema, *, only_if_worth_it: bool = False) -> Sample:
    """The survey of a few rows; or of none, where that is allowed and convert has few units."""
    capacity = job.runner.capacity
    require_rows_to_fit(source, capacity)
    spec = FlattenSpec.of(source, job.settings, job.tuning)
    if only_if_worth_it:
        bands = plan_bands(source, capacity, fold=job.settings.fold_partitions)
        row_groups = sum(len(band.output_groups) for band in bands)
        if row_groups <= job.tuning.row_groups_without_sample:
            return Sample(spec, spec.empty_surveys())

    job.report("sample")
    units = sample_units(source, job.settings.sample_rows, capacity)
    assumptions = Assumptions.at_first(source, spec)
    while True:
        outcome = _sample_of(job, assumptions.spec, units)
        if isinstance(outcome, Sample):
            return outcome
        assumptions = assumptions.corrected(job, outcome)


def sample_units(source: SourceSchema, rows: int, capacity: Capacity) -> list[Unit]:
    """The first rows of a few row groups, from the dataset's first to its last."""
    groups = list(row_groups_of(source.parts, capacity.tuning))
    if not rows or not groups:
        return []
    needed = math.ceil(rows * len(groups) / source.rows)
    count = min(max(needed, _FEWEST_GROUPS), _MOST_GROUPS, len(groups))
    columns = tuple(column.name for column in source.root.children)
    units = []
    for n in range(count):
        group = groups[n * (len(groups) - 1) // max(count - 1, 1)]
        taken = min(math.ceil(rows / count), group.rows, _rows_that_fit(group, capacity))
        units.append(Unit(Band.of([group], [taken]), columns))
    return units


def _rows_that_fit(group: SourceRowGroup, capacity: Capacity) -> int:
    if group.sizes.measured_batches:
        return group.sizes.measured_batches[0]
    return math.ceil(group.rows * capacity.unit_memory / max(group.sizes.largest_column, 1))


class _SampleTask(Struct, frozen=True):
    folder: Location
    spec: FlattenSpec
    unit: Unit
    memory: int


def _sample_of(job: Job, spec: FlattenSpec, units: list[Unit]) -> Sample | Obstacle:
    memory = job.runner.capacity.unit_memory
    tasks = [_SampleTask(job.dataset.folder, spec, unit, memory) for unit in units]
    totals = spec.empty_surveys()
    for surveys in map_until_obstacle(job.runner, _survey_unit, tasks):
        if isinstance(surveys, Obstacle):
            return surveys
        for table, survey in surveys.items():
            totals[table].add(survey)
    return Sample(spec, totals)


def _survey_unit(task: _SampleTask) -> Surveys:
    """The surveys of the unit's rows, or of fewer if they prove too large for the memory."""
    rows = task.unit.band.rows
    while rows > 1:
        try:
            return _survey_first_rows(task, rows, task.memory)
        except SwellingError:
            rows = math.ceil(rows / 4)
    return _survey_first_rows(task, 1, memory=None)


def _survey_first_rows(task: _SampleTask, rows: int, memory: int | None) -> Surveys:
    unit = replace(task.unit, band=Band.of(task.unit.band.source_groups, [rows]))
    flattener = UnitFlattener(task.folder, task.spec, unit, {}, memory)
    for field in flattener.fields():
        flattener.flatten(field, None)
        flattener.surveys[field.table].rows = field.values.length
    return flattener.surveys
