"""Writing to Dagster's event log what no step of a run yields."""

from __future__ import annotations

import logging
import time
import uuid
from dataclasses import dataclass
from typing import Any

import dagster as dg

# Public arguments have these types, which Dagster does not export.
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationPlanned,
    AssetCheckEvaluationTargetMaterializationData,
)
from dagster._core.events import (
    AssetMaterializationPlannedData,
    EngineEventData,
    StepMaterializationData,
)
from dagster._core.storage.event_log.base import EventLogStorage

from mapflat.text import printable
from mapflat_dags.columns import Metadata
from mapflat_dags.metadata import is_dagster_run
from mapflat_dags.sqlite_batches import in_one_batch

DATA_VERSION = "dagster/data_version"
# On a run that only stands for something in the ledger: the audit trail's run id, or "status".
RECORD_TAG = "mapflat/record_of"
NO_RUN = ""

_Kind = dg.DagsterEventType
_Target = AssetCheckEvaluationTargetMaterializationData
# An asset, and a partition if it has any.
AssetPartition = tuple[dg.AssetKey, str | None]


@dataclass(frozen=True)
class _PendingCheck:
    result: dg.AssetCheckResult
    place: AssetPartition
    run_id: str


class EventWriter:
    """Collects events until `flush`. `own_run` is the run that writes them, if one does."""

    def __init__(self, instance: dg.DagsterInstance, own_run: str = NO_RUN) -> None:
        self._instance = instance
        self._own_run = own_run
        self._records: dict[tuple[str | None, bool], str] = {}
        self._materializations: dict[AssetPartition, dg.EventLogEntry] = {}
        self._checks: list[_PendingCheck] = []
        self._last_events: list[dg.EventLogEntry] = []
        self._uncached: set[dg.AssetKey] = set()

    def run_for(self, origin: str | None, *, has_failed: bool = False) -> str:
        """The Dagster run for what the ledger's run `origin` did, or with None for a status.

        A check's result needs a run, and only a failed run turns a partition red. So outside a
        run, one that has already ended is put on record.
        """
        if self._own_run:
            return self._own_run
        if (origin, has_failed) not in self._records:
            self._records[origin, has_failed] = self._add_record(origin, has_failed)
        return self._records[origin, has_failed]

    def _add_record(self, origin: str | None, has_failed: bool) -> str:
        job_name = "mapflat_status"
        message = "This is what mapflat status said. Nothing was executed."
        if origin and is_dagster_run(origin):
            message = f"This is what the ledger has of the run {origin}. Nothing was executed."
        elif origin:
            job_name = "mapflat_in_terminal"
            message = f"This is what the run {origin} did outside Dagster, as the ledger has it."
        run = dg.DagsterRun(
            job_name=job_name,
            run_id=str(uuid.uuid4()),
            status=dg.DagsterRunStatus.FAILURE if has_failed else dg.DagsterRunStatus.SUCCESS,
            tags={RECORD_TAG: origin or "status"},
        )
        self._instance.add_run(run)
        self._instance.report_engine_event(message, run)
        return run.run_id

    def materialize(
        self, place: AssetPartition, metadata: Metadata, data_version: str, run_id: str = NO_RUN
    ) -> None:
        self._materializations[place] = _materialization(place, metadata, data_version, run_id)

    def materialize_last(
        self, place: AssetPartition, metadata: Metadata, data_version: str
    ) -> None:
        """Add a materialization that is stored only once all the other events are."""
        self._last_events.append(_materialization(place, metadata, data_version, NO_RUN))

    def check(self, result: dg.AssetCheckResult, partition: str | None, run_id: str) -> None:
        """Add a check's result, for the materialization that is added with it."""
        assert result.asset_key
        self._checks.append(_PendingCheck(result, (result.asset_key, partition), run_id))

    def mark_failed(self, place: AssetPartition, reason: str, failed_run: str) -> None:
        self._plan(place, failed_run)
        message = _entry(_Kind.ENGINE_EVENT, EngineEventData(), failed_run, printable(reason))
        self._last_events.append(message._replace(level=logging.ERROR))

    def clear_mark(self, place: AssetPartition) -> None:
        """End a red mark by planning the asset in a run that succeeded: the last plan counts."""
        self._plan(place, self.run_for(None))
        self._uncached.add(place[0])

    def clear_check(self, key: dg.AssetCheckKey, subset: Any) -> None:
        planned = AssetCheckEvaluationPlanned(
            asset_key=key.asset_key, check_name=key.name, partitions_subset=subset
        )
        kind = _Kind.ASSET_CHECK_EVALUATION_PLANNED
        self._last_events.append(_entry(kind, planned, self.run_for(None)))

    def _plan(self, place: AssetPartition, run_id: str) -> None:
        planned = AssetMaterializationPlannedData(*place)
        self._last_events.append(_entry(_Kind.ASSET_MATERIALIZATION_PLANNED, planned, run_id))

    def flush(self) -> bool:
        """Store the events. Says whether there were any."""
        if not (self._materializations or self._checks or self._last_events):
            return False
        event_log = self._instance.event_log_storage
        with in_one_batch(event_log, has_planned_checks=bool(self._own_run)) as storage:
            for entry in self._materializations.values():
                storage.store_event(entry)
            targets = self._targets(storage)
            for check in self._checks:
                storage.store_event(_evaluation(check, targets.get(check.place)))
            for entry in self._last_events:
                storage.store_event(entry)
        if self._uncached:
            self._instance.wipe_asset_cached_status(list(self._uncached))
        for pending in (self._materializations, self._checks, self._last_events, self._uncached):
            pending.clear()
        return True

    def _targets(self, storage: EventLogStorage) -> dict[AssetPartition, _Target]:
        """The materialization that each check must point to, or the UI counts it as missing."""
        targets: dict[AssetPartition, _Target] = {}
        partitions: dict[dg.AssetKey, set[str]] = {}
        for asset, partition in {check.place for check in self._checks}:
            if partition is None:
                for record in storage.fetch_materializations(asset, limit=1).records:
                    targets[asset, None] = _target(record.storage_id, record.event_log_entry)
            elif (asset, partition) in self._materializations:
                partitions.setdefault(asset, set()).add(partition)
        for asset, names in partitions.items():
            ids = storage.get_latest_storage_id_by_partition(
                asset, _Kind.ASSET_MATERIALIZATION, names
            )
            for name, storage_id in ids.items():
                targets[asset, name] = _target(storage_id, self._materializations[asset, name])
        return targets


def _target(storage_id: int, entry: dg.EventLogEntry) -> _Target:
    return _Target(storage_id=storage_id, run_id=entry.run_id, timestamp=entry.timestamp)


def _materialization(
    place: AssetPartition, metadata: Metadata, data_version: str, run_id: str
) -> dg.EventLogEntry:
    asset, partition = place
    event = dg.AssetMaterialization(
        asset, metadata=metadata, partition=partition, tags={DATA_VERSION: data_version}
    )
    return _entry(_Kind.ASSET_MATERIALIZATION, StepMaterializationData(event), run_id)


def _evaluation(check: _PendingCheck, target: _Target | None) -> dg.EventLogEntry:
    result = check.result
    asset, partition = check.place
    assert result.check_name
    evaluation = dg.AssetCheckEvaluation(
        asset,
        result.check_name,
        result.passed,
        metadata=result.metadata,
        target_materialization_data=target,
        severity=result.severity,
        description=result.description,
        partition=partition,
    )
    return _entry(_Kind.ASSET_CHECK_EVALUATION, evaluation, check.run_id)


def _entry(kind: _Kind, data: Any, run_id: str, message: str | None = None) -> dg.EventLogEntry:
    return dg.EventLogEntry(  # type: ignore[no-untyped-call]
        error_info=None,
        level=logging.INFO,
        user_message="",
        run_id=run_id,
        timestamp=time.time(),
        job_name="",
        dagster_event=dg.DagsterEvent(kind.value, "", event_specific_data=data, message=message),
    )
