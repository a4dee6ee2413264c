"""A run through the five stages. An up-to-date dataset gives its published version's results."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import dagster as dg

from mapflat.ledger.assessment import inputs_of
from mapflat.ledger.manifest import MAIN_TABLE
from mapflat.ledger.records import Figures
from mapflat.operations.watch import WatchedDataset, look_at
from mapflat.pipeline.publish.figures import figures_of, key_density, keys_of
from mapflat.pipeline.run import Migration, Stage
from mapflat.workspace import Workspace
from mapflat_dags import checks, display, metadata, names, running
from mapflat_dags.columns import Metadata, source_columns
from mapflat_dags.events import EventWriter
from mapflat_dags.metadata import PublishedMetadata
from mapflat_dags.shown import FOUR_CHECKS, STATUS_CHECK

StepResult = dg.MaterializeResult[Any] | dg.AssetCheckResult


def run_stages(
    context: dg.AssetExecutionContext, workspace: Workspace, *, force: bool
) -> Iterator[StepResult]:
    """The results of the selected assets and checks, from the stages that they need."""
    dataset = running.dataset_named(workspace, running.partition_of(context))
    publishes = names.PUBLISHED in context.selected_asset_keys
    try:
        with running.migrating(context, workspace, dataset, force=force) as migration:
            yield from _early_results(context, migration)
            yield from _check_results(context, migration)
            parts = running.publish(migration) if publishes else None
            seen = running.look_again(migration)
        if publishes:
            running.require_not_failed(seen)
    except Exception:
        _show_failure(context, look_at(workspace, dataset))
        raise

    events = EventWriter(context.instance, context.run.run_id)
    if publishes:
        published = PublishedMetadata(seen)
        if not _reports_every_stage(context):
            display.show_stages(seen, published, events)
            events.flush()
        files = published.of_files(names.SOURCE_LAKE, parts)
        yield _result(names.PUBLISHED, files, published.version.id)
        display.show_source(seen, events)
    if STATUS_CHECK in context.selected_asset_check_keys:
        yield checks.up_to_date_result(seen, names.PUBLISHED)
    events.flush()


def _reports_every_stage(context: dg.AssetExecutionContext) -> bool:
    has_assets = context.selected_asset_keys >= set(names.STAGE_ASSETS)
    return has_assets and context.selected_asset_check_keys >= set(FOUR_CHECKS)


def _show_failure(context: dg.AssetExecutionContext, seen: WatchedDataset) -> None:
    if seen.line.status == "failed":
        display.show_now(context.instance, [seen], context.run.run_id)


def _early_results(context: dg.AssetExecutionContext, migration: Migration) -> Iterator[StepResult]:
    published = (
        PublishedMetadata(WatchedDataset.of(migration.assessment)) if migration.up_to_date else None
    )
    for stage, asset in names.EARLY_STAGES.items():
        if asset not in context.selected_asset_keys:
            continue
        if published:
            shown = published.of_stage(stage) | {"unchanged since version": published.version.id}
            inputs = published.version.inputs
        else:
            migration.run_through(stage)
            shown = _of_stage(migration, stage)
            job = migration.job
            inputs = inputs_of(job.dataset, job.settings, migration.discovered.source.columns)
        yield _result(asset, shown, metadata.data_version(inputs))


def _check_results(context: dg.AssetExecutionContext, migration: Migration) -> Iterator[StepResult]:
    selected = {key.name for key in context.selected_asset_check_keys if key in FOUR_CHECKS}
    if not selected:
        return
    if migration.up_to_date:
        results = checks.published_results(
            WatchedDataset.of(migration.assessment), names.CONSOLIDATED
        )
        yield from (result for result in results if result.check_name in selected)
        return
    migration.run_through("validate")
    validation = migration.validation
    assert validation
    run_id = context.run.run_id
    results = checks.results_of(validation.checks, names.CONSOLIDATED, validation.version, run_id)
    yield from (result for result in results if result.check_name in selected)
    running.require_passed(validation.checks)


def _of_stage(migration: Migration, stage: Stage) -> Metadata:
    """What a stage that has just run shows."""
    source = migration.discovered.source
    if stage == "discover":
        figures = Figures(
            parts=len(source.parts),
            rows=source.rows,
            source_bytes=source.size,
            source_columns=len(source.root.children),
            schemas=len(source.variants),
        )
        return metadata.of_source(figures) | source_columns(source.root.children)
    sample = migration.sampled
    if stage == "sample":
        figures = Figures(keys_sampled=len(keys_of(sample.surveys)) if sample.rows else None)
        return metadata.of_sample(figures) | {"rows sampled": sample.rows}
    converted = migration.converted
    if stage == "convert":
        keys = keys_of(converted.surveys)
        figures = Figures(
            source_bytes=source.size,
            keys=len(keys),
            keys_missed=len(keys - keys_of(sample.surveys)) if sample.rows else None,
            key_density=key_density(converted.surveys[MAIN_TABLE]),
            units=converted.units,
            units_resumed=converted.units_resumed,
            seconds=migration.seconds,
        )
        return metadata.of_conversion(figures)
    return metadata.of_output(
        figures_of(
            migration.discovered, sample, converted, migration.consolidated, migration.seconds
        )
    )


def _result(asset: dg.AssetKey, shown: Metadata, version: str) -> StepResult:
    return dg.MaterializeResult(
        asset_key=asset, metadata=shown, data_version=dg.DataVersion(version)
    )
