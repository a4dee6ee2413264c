"""Sample: survey a few rows. The result only spares convert a wrong guess; it changes no output."""

from __future__ import annotations

import math
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from mapflat.execution.capacity import Capacity
from mapflat.flatten.survey import Survey
from mapflat.parquet.swelling import SwellingError
from mapflat.pipeline.convert.recipe import (
    Recipe,
    Surveys,
    UnitFlattener,
    with_exact_times,
)
from mapflat.pipeline.convert.units import Band, Unit, plan_bands, spans_of
from mapflat.pipeline.convert.weighing import require_rows_to_fit
from mapflat.pipeline.discover.stage import SourceSchema
from mapflat.pipeline.job import Job
from mapflat.storage import Location

_LEAST_GROUPS, _MOST_GROUPS = 2, 4


class Sample(Struct, frozen=True):
    recipe: Recipe
    surveys: Surveys

    @property
    def rows(self) -> int:
        return self.surveys[""].rows


def sample(job: Job, source: SourceSchema, *, only_if_worth_it: bool = False) -> Sample:
    capacity = job.runner.capacity
    require_rows_to_fit(source, capacity)
    recipe = Recipe.of(source, job.settings, job.tuning)
    if only_if_worth_it:
        bands = plan_bands(source, capacity, fold=job.settings.fold_partitions)
        if sum(len(band.slices) for band in bands) <= job.tuning.row_groups_without_sample:
            return _sample(job, recipe, [])
    job.report("sample")
    units = sample_units(source, job.settings.sample_rows, capacity)
    return with_exact_times(recipe, lambda r: _sample(job, r, units))


def sample_units(source: SourceSchema, rows: int, capacity: Capacity) -> list[Unit]:
    """The first rows of a few row groups, from the dataset's first to its last."""
    spans = list(spans_of(source.parts, capacity.tuning))
    if not rows or not spans:
        return []
    needed = math.ceil(rows * len(spans) / source.rows)
    count = min(len(spans), max(_LEAST_GROUPS, min(needed, _MOST_GROUPS)))
    names = tuple(column.name for column in source.root.children)
    units = []
    for n in range(count):
        span = spans[n * (len(spans) - 1) // max(count - 1, 1)]
        fitting = math.ceil(span.group.rows * capacity.unit_memory / max(span.group.widest_load, 1))
        if span.group.slices:  # it has been weighed
            fitting = span.group.slices[0]
        taken = min(math.ceil(rows / count), span.group.rows, fitting)
        units.append(Unit(Band("", 0, (span,), (taken,)), names))
    return units


def _sample(job: Job, recipe: Recipe, units: list[Unit]) -> Sample:
    surveys = {table.name: Survey() for table in recipe.tables}
    tasks = [(job.dataset.folder, recipe, unit, job.runner.capacity.unit_memory) for unit in units]
    for own in job.runner.map(_survey, tasks):
        for name, survey in own.items():
            surveys[name].add(survey)
    return Sample(recipe, surveys)


def _survey(task: tuple[Location, Recipe, Unit, int]) -> Surveys:
    """Of the unit's rows, or of fewer if they prove too large for the memory."""
    folder, recipe, unit, memory = task
    (rows,) = unit.band.slices
    while True:
        fewer = replace(unit, band=replace(unit.band, slices=(rows,)))
        with suppress(SwellingError):
            return _surveyed(UnitFlattener(folder, recipe, fewer, {}, memory if rows > 1 else None))
        rows = math.ceil(rows / 4)


def _surveyed(flattener: UnitFlattener) -> Surveys:
    for field in flattener.fields():
        flattener.flatten(field, None)
        flattener.surveys[field.table].rows = field.values.length
    return flattener.surveys
