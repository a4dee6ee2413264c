"""What Dagster shows of the lake's partitions now."""

from __future__ import annotations

from collections.abc import Sequence

import dagster as dg

from mapflat.ledger.records import CHECK_NAMES
from mapflat_dags import names
from mapflat_dags.events import DATA_VERSION

FOUR_CHECKS = [dg.AssetCheckKey(names.CONSOLIDATED, name) for name in CHECK_NAMES]
STATUS_CHECK = dg.AssetCheckKey(names.PUBLISHED, names.UP_TO_DATE)
_VERIFICATION_CHECK = dg.AssetCheckKey(names.VERIFIED, names.ALL_PARTS_VERIFIED)
_PASSED = {"SUCCEEDED": True, "FAILED": False}


class ShownPartitions:
    """Each partition's data versions, failures and check results, read in a few queries."""

    def __init__(self, instance: dg.DagsterInstance, only: Sequence[str] | None = None) -> None:
        storage = instance.event_log_storage
        self._tags = {
            asset: storage.get_latest_tags_by_partition(
                asset, dg.DagsterEventType.ASSET_MATERIALIZATION, [DATA_VERSION], only
            )
            for asset in (names.SOURCE_LAKE, names.PUBLISHED, names.VERIFIED)
        }
        attempts = storage.get_latest_asset_partition_materialization_attempts_without_materializations  # fmt: skip  # noqa: E501
        self._attempts = {asset: attempts(asset) for asset in (*names.STAGE_ASSETS, names.VERIFIED)}
        run_ids: set[str] = set()
        for by_partition in self._attempts.values():
            run_ids.update(run_id for run_id, _ in by_partition.values())
        self._failed_runs: set[str] = set()
        if run_ids:
            failed = dg.RunsFilter(run_ids=list(run_ids), statuses=[dg.DagsterRunStatus.FAILURE])
            self._failed_runs.update(instance.get_run_ids(failed))
        checks = [*FOUR_CHECKS, STATUS_CHECK, _VERIFICATION_CHECK]
        self._checks = {
            (info.check_key, info.partition_key): info
            for info in storage.get_asset_check_partition_info(checks, partition_keys=only)
        }

    def data_version(self, asset: dg.AssetKey, name: str) -> str | None:
        return self._tags[asset].get(name, {}).get(DATA_VERSION)

    def is_unfinished(self, asset: dg.AssetKey, name: str) -> bool:
        """Whether the last run that set out to materialize it did not."""
        return name in self._attempts[asset]

    def is_red(self, asset: dg.AssetKey, name: str) -> bool:
        attempt = self._attempts[asset].get(name)
        return attempt is not None and attempt[0] in self._failed_runs

    def has_check(self, check: dg.AssetCheckKey, name: str) -> bool:
        return (check, name) in self._checks

    def has_passed(self, check: dg.AssetCheckKey, name: str) -> bool | None:
        """Whether the check passed on the last materialization; None if it has no result there."""
        info = self._checks.get((check, name))
        if info is None or not info.is_current:
            return None
        return _PASSED.get(info.latest_execution_status.value)
