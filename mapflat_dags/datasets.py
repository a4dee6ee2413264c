"""One asset for each named dataset, for a team's own Dagster project."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dagster as dg
from pydantic import Field

from mapflat.errors import UsageError
from mapflat.operations.watch import WatchedDataset, look_at, look_at_unlisted, short_hash
from mapflat.text import printable
from mapflat.workspace import Workspace
from mapflat_dags import checks, display, running
from mapflat_dags.columns import as_code
from mapflat_dags.events import DATA_VERSION, EventWriter
from mapflat_dags.metadata import PublishedMetadata
from mapflat_dags.names import UP_TO_DATE
from mapflat_dags.resources import LakeResource

# Whatever `dg.AssetSpec` takes as `deps`: for all of the datasets, or for each by its name.
Deps = Iterable[Any] | Mapping[str, Iterable[Any]]


class DatasetRun(dg.Config):
    force: bool = Field(default=False, description="Convert it again even if it is up to date.")


@dataclass(frozen=True)
class _DatasetAsset:
    """A dataset with its asset, and the asset that its columns come from."""

    name: str
    key: dg.AssetKey
    source: dg.AssetKey
    deps: list[dg.AssetDep]


def dataset_definitions(
    lake: LakeResource,
    datasets: str | Iterable[str],
    *,
    key_prefix: str | Sequence[str] = (),
    deps: Deps | None = None,
) -> dg.Definitions:
    """An asset for each dataset, and a sensor that shows what is done to them outside Dagster.

    The assets have no partitions, so any other can depend on them. No executor or resource is set.
    """
    names = [datasets] if isinstance(datasets, str) else list(dict.fromkeys(datasets))
    prefix = [key_prefix] if isinstance(key_prefix, str) else list(key_prefix)
    if not isinstance(deps, Mapping):
        deps = dict.fromkeys(names, tuple(deps or ()))
    if unknown := deps.keys() - set(names):
        raise UsageError(
            f"`deps` names {min(unknown)}, which is not in `datasets`", "Add it there."
        )
    assets = [_dataset_asset(name, prefix, deps.get(name, ())) for name in names]
    _require_distinct(assets)
    return dg.Definitions(
        assets=[_asset(lake, asset) for asset in assets],
        sensors=[_sensor(lake, assets, prefix)] if assets else [],
    )


def _as_identifier(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]", "_", text)


def _dataset_asset(name: str, prefix: list[str], deps: Iterable[Any]) -> _DatasetAsset:
    steps = [_as_identifier(step) for step in name.split("/")]
    upstream = [dep if isinstance(dep, dg.AssetDep) else dg.AssetDep(dep) for dep in deps]
    # Lineage needs one asset that has the nested columns. A single dependency is that one.
    if len(upstream) != 1:
        upstream.insert(0, dg.AssetDep(dg.AssetKey([*prefix, "source", *steps])))
    return _DatasetAsset(name, dg.AssetKey([*prefix, *steps]), upstream[0].asset_key, upstream)


def _require_distinct(assets: list[_DatasetAsset]) -> None:
    owners: dict[str, str] = {}
    for asset in assets:
        owner = owners.setdefault(asset.key.to_python_identifier(), asset.name)
        if owner != asset.name:
            raise UsageError(
                f"the datasets {owner} and {asset.name} would both be {asset.key.to_user_string()}",
                "Define one of them in a call of its own, with another key_prefix.",
            )


def _open(lake: LakeResource) -> Workspace:
    """Open the lake, resolving its `EnvVar`s, as Dagster does only for a registered resource."""
    return running.one_line_errors(lambda: lake.process_config_and_initialize().open())


def _asset(lake: LakeResource, asset: _DatasetAsset) -> dg.AssetsDefinition:
    @dg.asset(
        key=asset.key,
        deps=asset.deps,
        description=f"The dataset {as_code(asset.name)}, flattened, checked and published.",
        kinds={"parquet"},
        check_specs=checks.migration_specs(asset.key, asset.key, None),
    )
    def flat_dataset(context: dg.AssetExecutionContext, config: DatasetRun) -> Iterator[Any]:
        results = _migrate(context, _open(lake), asset, force=config.force)
        yield from running.with_one_line_errors(results)

    return flat_dataset


def _migrate(
    context: dg.AssetExecutionContext, workspace: Workspace, asset: _DatasetAsset, *, force: bool
) -> Iterator[Any]:
    dataset = running.dataset_named(workspace, asset.name)
    with running.migrating(context, workspace, dataset, force=force) as migration:
        if not migration.up_to_date:
            migration.run_through("validate")
        validation = migration.validation
        if validation and not validation.passed:
            run_id = context.run.run_id
            yield from checks.results_of(validation.checks, asset.key, validation.version, run_id)
        parts = running.publish(migration)
        seen = running.look_again(migration)
    running.require_not_failed(seen)
    published = PublishedMetadata(seen)
    yield dg.MaterializeResult(
        metadata=published.of_files(asset.source, parts),
        data_version=dg.DataVersion(published.version.id),
        check_results=_results(seen, asset),
    )


def _results(seen: WatchedDataset, asset: _DatasetAsset) -> list[dg.AssetCheckResult]:
    return [*checks.published_results(seen, asset.key), checks.up_to_date_result(seen, asset.key)]


def _sensor(
    lake: LakeResource, assets: list[_DatasetAsset], prefix: list[str]
) -> dg.SensorDefinition:
    steps = [_as_identifier(step) for step in prefix]
    keys = short_hash(*sorted(asset.key.to_user_string() for asset in assets))[:6]

    @dg.sensor(
        name="_".join([*steps, "mapflat_status", keys]),
        description="Shows what mapflat status says of these datasets. It launches no runs.",
        minimum_interval_seconds=30,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def status(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        workspace = _open(lake)
        events = EventWriter(context.instance)

        def show_all() -> list[str]:
            return [
                asset.name for asset in assets if _show(context.instance, workspace, asset, events)
            ]

        changed = running.one_line_errors(show_all)
        return dg.SkipReason(printable(f"Updated: {', '.join(changed) or 'none'}."))

    return status


def _show(
    instance: dg.DagsterInstance, workspace: Workspace, asset: _DatasetAsset, events: EventWriter
) -> bool:
    """Bring one asset in line with the ledger. Says whether that took any event."""
    key = asset.key
    last_run = _last_run(instance, key)
    if last_run and not last_run.is_finished:
        return False
    dataset = workspace.find(asset.name)
    seen = look_at(workspace, dataset) if dataset else look_at_unlisted(workspace, asset.name)
    if not seen:
        return False
    has_failed = seen.line.status == "failed"
    last = instance.get_latest_materialization_event(key)
    last_run_materialized = bool(last and last_run and last.run_id == last_run.run_id)
    is_red = bool(last_run and last_run.is_failure) and not last_run_materialized
    shown_version = (last.tags or {}).get(DATA_VERSION) if last else None
    is_new_version = seen.line.version not in (None, shown_version)
    if not is_new_version and is_red == has_failed and _has_status(instance, seen, key):
        return False

    run_id = events.run_for(seen.state.current.run_id if seen.state.current else None)
    # Only a new version is a materialization, since that sets off the assets downstream.
    if is_new_version:
        published = PublishedMetadata(seen)
        files = published.of_files(asset.source)
        events.materialize((key, None), files, published.version.id, run_id)
    for result in _results(seen, asset):
        events.check(result, None, run_id)
    if has_failed:
        display.mark_failed(seen, key, None, events)
    elif is_red and not is_new_version:
        events.clear_mark((key, None))
    return events.flush()


def _last_run(instance: dg.DagsterInstance, key: dg.AssetKey) -> dg.DagsterRun | None:
    """The last run that materialized the asset, or set out to."""
    for record in instance.get_asset_records([key]):
        if run_id := record.asset_entry.last_run_id:
            return instance.get_run_by_id(run_id)
    return None


def _has_status(instance: dg.DagsterInstance, seen: WatchedDataset, key: dg.AssetKey) -> bool:
    record = instance.get_latest_asset_check_evaluation_record(dg.AssetCheckKey(key, UP_TO_DATE))
    if not record or not isinstance(record.evaluation, dg.AssetCheckEvaluation):  # only planned
        return False
    return record.evaluation.metadata == checks.up_to_date_result(seen, key).metadata
