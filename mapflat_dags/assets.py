"""The source lake, the five stages that leave something behind, `verify` and the report."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from mapflat.text import printable
from mapflat_dags import checks, names
from mapflat_dags.partitions import DATASETS
from mapflat_dags.resources import LakeResource, MigrationResource
from mapflat_dags.running import one_line_errors, with_one_line_errors
from mapflat_dags.stages import run_stages
from mapflat_dags.verifying import verify_partition

source_lake = dg.AssetSpec(
    names.SOURCE_LAKE,
    description="The nested Parquet under SOURCE, which is only read. Each dataset is a partition.",
    partitions_def=DATASETS,
    group_name=names.MIGRATION_GROUP,
    kinds={"parquet"},
)


def _stage(
    key: dg.AssetKey, after: dg.AssetKey, description: str, kinds: set[str] | None = None
) -> dg.AssetSpec:
    return dg.AssetSpec(
        key,
        deps=[after],
        description=description,
        partitions_def=DATASETS,
        group_name=names.MIGRATION_GROUP,
        kinds=kinds,
        skippable=True,
    )


_STAGES = [
    _stage(
        names.SOURCE_SCHEMA,
        names.SOURCE_LAKE,
        "Discover: the dataset's live parts and their unified schema, from every footer.",
    ),
    _stage(
        names.SAMPLED_KEYS,
        names.SOURCE_SCHEMA,
        "Sample: the map keys in a few rows. A key that it misses still gets its column.",
    ),
    _stage(
        names.CONVERTED_PARTS,
        names.SAMPLED_KEYS,
        "Convert: every new row, flattened in parallel. Finished pieces survive a crash.",
    ),
    _stage(
        names.CONSOLIDATED,
        names.CONVERTED_PARTS,
        "Consolidate: the pieces under one schema. Validate: four checks, before readers see it.",
    ),
    _stage(
        names.PUBLISHED,
        names.CONSOLIDATED,
        "Publish: the flat files in DEST. They passed the four checks on consolidated_dataset.",
        kinds={"parquet"},
    ),
]


# One step, so that the stages share a lock and their workers under any executor.
@dg.multi_asset(
    specs=_STAGES,
    check_specs=checks.migration_specs(names.CONSOLIDATED, names.PUBLISHED, DATASETS),
    can_subset=True,
)
def migrate_stages(
    context: dg.AssetExecutionContext, lake: LakeResource, migration: MigrationResource
) -> Iterator[Any]:
    workspace = one_line_errors(lake.open)
    yield from with_one_line_errors(run_stages(context, workspace, force=migration.force))


@dg.asset(
    key=names.VERIFIED,
    deps=[names.PUBLISHED],
    partitions_def=DATASETS,
    group_name="audit",
    check_specs=[checks.verification_spec(names.VERIFIED, DATASETS)],
)
def verified_dataset(context: dg.AssetExecutionContext, lake: LakeResource) -> Iterator[Any]:
    """The flat files compared with their originals, cell by cell, and what may now be retired."""
    yield from with_one_line_errors(verify_partition(context, one_line_errors(lake.open)))


@dg.asset(deps=[names.PUBLISHED], group_name="audit")
def lake_report(lake: LakeResource) -> dg.MaterializeResult[Any]:
    """One HTML page on the whole lake: progress, failures, history, searchable column lineage."""
    from mapflat.operations.report import write_report

    page = one_line_errors(lambda: write_report(lake.open()))
    return dg.MaterializeResult(metadata={"path": dg.MetadataValue.path(printable(page.url))})
