"""What the work is planned on before any row is decoded, and its correction when rows differ.

A worker that meets such rows stops, and returns an obstacle in the place of its result. The
coordinator corrects the assumption and plans again. Ordinary data meets no obstacle.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial, update_wrapper
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from mapflat.execution.runner import Runner
from mapflat.parquet.adapt import NeedsNanosecondsError
from mapflat.parquet.schema import Place
from mapflat.parquet.swelling import SwellingError
from mapflat.pipeline.convert.measuring import with_measured_sizes
from mapflat.pipeline.convert.small_folders import TooManyChunksError
from mapflat.pipeline.convert.spec import FlattenSpec
from mapflat.pipeline.discover.stage import SourceSchema
from mapflat.pipeline.job import Job

T = TypeVar("T")
R = TypeVar("R")


class RowsTooLarge(Struct, frozen=True):
    """Rows take far more memory, once decoded, than their footer suggested."""


class NeedsNanoseconds(Struct, frozen=True):
    """An INT96 column has digits that microseconds would drop."""

    place: Place


class TooManyChunks(Struct, frozen=True):
    """The columns proved too many for a band that joins so many Hive folders."""

    folders_that_fit: int


Obstacle = RowsTooLarge | NeedsNanoseconds | TooManyChunks


class Assumptions(Struct, frozen=True):
    """The three things that footers do not tell for certain."""

    source: SourceSchema
    spec: FlattenSpec
    most_folders_per_band: int

    @classmethod
    def at_first(cls, source: SourceSchema, spec: FlattenSpec) -> Assumptions:
        """Rows are as large as their footers suggest, INT96 fits microseconds, and columns are few.

        Microseconds come first because all engines read them.
        """
        return cls(source, spec, spec.tuning.most_folders_per_band)

    def corrected(self, job: Job, obstacle: Obstacle) -> Assumptions:
        """Assumptions under which this obstacle cannot recur, so that attempts come to an end."""
        match obstacle:
            case RowsTooLarge():
                return replace(self, source=with_measured_sizes(job, self.source))
            case NeedsNanoseconds():
                return replace(self, spec=self.spec.with_nanoseconds(obstacle.place))
            case TooManyChunks():
                return replace(self, most_folders_per_band=obstacle.folders_that_fit)


def map_until_obstacle(
    runner: Runner, action: Callable[[T], R], tasks: Iterable[T]
) -> Iterator[R | Obstacle]:
    """The results in order, ending with the first obstacle if there is one.

    An obstacle is given only once no task runs any more, so that the caller may start afresh.
    """
    obstacles: list[Obstacle] = []

    def tasks_worth_starting() -> Iterator[T]:
        for task in tasks:
            if obstacles:
                return
            yield task

    attempt: Callable[[T], R | Obstacle] = partial(_result_or_obstacle, action)
    update_wrapper(attempt, action, assigned=["__name__"], updated=[])  # Dask shows tasks by name
    for result in runner.map(attempt, tasks_worth_starting()):
        if isinstance(result, Obstacle):
            obstacles.append(result)
        elif not obstacles:
            yield result
    if obstacles:
        yield obstacles[0]


def _result_or_obstacle(action: Callable[[T], R], task: T) -> R | Obstacle:
    try:
        return action(task)
    except SwellingError:
        return RowsTooLarge()
    except NeedsNanosecondsError as error:
        return NeedsNanoseconds(error.place)
    except TooManyChunksError as error:
        return TooManyChunks(error.folders_that_fit)
