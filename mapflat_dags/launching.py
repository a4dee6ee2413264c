"""Asking Dagster for runs, and what its records say of earlier ones."""

from collections.abc import Sequence
from functools import cached_property

import dagster as dg

from mapflat.operations.readiness import PastRun
from mapflat.operations.watch import WatchedDataset
from mapflat_dags.names import MIGRATE_MANY

CHANGE_TAG = "mapflat/change"
# The parts that the sensor has seen stay away. See `require_settled`.
SETTLED_TAG = "mapflat/settled"
MIGRATE_EACH = "migrate_each"

_Status = dg.DagsterRunStatus
UNFINISHED = (
    _Status.QUEUED,
    _Status.NOT_STARTED,
    _Status.STARTING,
    _Status.STARTED,
    _Status.CANCELING,
)
_PARTITION_TAGS = ("dagster/partition", "dagster/asset_partition_range_start")
_BATCHES_REMEMBERED = 100


class WantedDataset(dg.Config):
    name: str
    change: str = ""
    settled: str = ""


class WantedDatasets(dg.Config):
    datasets: list[WantedDataset]


class KnownRuns:
    """The runs that Dagster knows of at the start of a tick."""

    def __init__(self, instance: dg.DagsterInstance) -> None:
        self._instance = instance
        unfinished = instance.get_runs(dg.RunsFilter(statuses=UNFINISHED))
        self.in_flight: set[str] = set()  # the names of the datasets
        for run in unfinished:
            self.in_flight.update(run.tags[tag] for tag in _PARTITION_TAGS if tag in run.tags)
        self.count_in_flight = len(self.in_flight)
        for run in unfinished:
            if run.job_name == MIGRATE_MANY:
                self.in_flight.update(wanted["name"] for wanted in _wanted_by(run))
                self.count_in_flight += 1

    @cached_property
    def _batches_by_change(self) -> dict[str, list[dg.RunRecord]]:
        batches: dict[str, list[dg.RunRecord]] = {}
        of_job = dg.RunsFilter(job_name=MIGRATE_MANY)
        for record in self._instance.get_run_records(of_job, limit=_BATCHES_REMEMBERED):
            for wanted in _wanted_by(record.dagster_run):
                batches.setdefault(wanted.get("change", ""), []).append(record)
        return batches

    def earlier(self, seen: WatchedDataset) -> list[dg.RunRecord]:
        """The runs for the same change, newest first."""
        alone = self._instance.get_run_records(dg.RunsFilter(tags={CHANGE_TAG: seen.change}))
        together = self._batches_by_change.get(seen.change, [])
        return sorted([*alone, *together], key=lambda record: record.storage_id, reverse=True)


def _wanted_by(run: dg.DagsterRun) -> list[dict[str, str]]:
    return run.run_config["ops"][MIGRATE_EACH]["config"]["datasets"]  # type: ignore[index]


def as_past_run(record: dg.RunRecord) -> PastRun:
    time = record.update_timestamp.timestamp()
    if record.dagster_run.status == _Status.CANCELED:
        return PastRun("terminated", time)
    return PastRun("failed" if record.dagster_run.is_failure else "succeeded", time)


def request_alone(seen: WatchedDataset, earlier: Sequence[dg.RunRecord]) -> dg.RunRequest:
    return dg.RunRequest(
        job_name="migrate_dataset",
        # A run key is good only once, whatever became of its run.
        run_key=f"{seen.change}-{earlier[0].storage_id if earlier else 0}",
        partition_key=seen.name,
        tags={CHANGE_TAG: seen.change, SETTLED_TAG: seen.disappearance or "nothing"},
    )


def request_together(watched: Sequence[WatchedDataset]) -> dg.RunRequest:
    datasets = [
        {"name": seen.name, "change": seen.change, "settled": seen.disappearance}
        for seen in watched
    ]
    config = {"ops": {MIGRATE_EACH: {"config": {"datasets": datasets}}}}
    return dg.RunRequest(job_name=MIGRATE_MANY, run_config=config)
