"""The jobs that the sensor, backfills and the schedule launch."""

import math

import dagster as dg
from pydantic import Field

from mapflat.errors import MapflatError
from mapflat.operations.migrate import migrate_datasets
from mapflat.operations.readiness import require_settled
from mapflat.operations.watch import look_at
from mapflat.sources.dataset_list import DatasetList
from mapflat.sources.snapshot import Dataset
from mapflat.text import counted, printable
from mapflat.workspace import Workspace
from mapflat_dags import display, names
from mapflat_dags.launching import MIGRATE_EACH, WantedDatasets
from mapflat_dags.resources import LakeResource
from mapflat_dags.running import one_line_errors
from mapflat_dags.verifying import verify_datasets

_PROBLEMS_NAMED = 10

# Each job is one step, whose parallelism is inside it. A process for that step would add nothing.
migrate_dataset = dg.define_asset_job(
    "migrate_dataset",
    selection=dg.AssetSelection.assets(*names.STAGE_ASSETS),
    description="Flatten, check and publish one dataset. One that is up to date is left as it is.",
    executor_def=dg.in_process_executor,
)


@dg.op(name=MIGRATE_EACH)
def migrate_each(
    context: dg.OpExecutionContext, config: WantedDatasets, lake: LakeResource
) -> None:
    one_line_errors(lambda: _migrate_each(context, config, lake.open()))


def migrate_small_datasets(lake: LakeResource) -> dg.JobDefinition:
    description = "Migrate many small datasets side by side. A broken one stops no other."
    return _job(names.MIGRATE_MANY, description, migrate_each, lake)


def _migrate_each(
    context: dg.OpExecutionContext, batch: WantedDatasets, workspace: Workspace
) -> None:
    datasets: list[Dataset] = []
    for wanted in batch.datasets:
        try:
            if dataset := workspace.find_even_if_vanished(wanted.name):
                require_settled(look_at(workspace, dataset), wanted.settled)
                datasets.append(dataset)
        except MapflatError as error:
            context.log.warning(printable(f"{wanted.name}: {error}"))
    run_id = context.run.run_id
    # These listings never count as old, since a fresh one might show half an overwrite.
    outcomes = migrate_datasets(workspace, datasets, run_id=run_id, listed=math.inf)
    done = (
        f"{outcome.name}: {outcome.status}; {outcome.parts}" for outcome in outcomes if outcome.ok
    )
    context.log.info("\n".join(map(printable, done)))
    watched = [look_at(workspace, dataset) for dataset in datasets]
    display.show_now(context.instance, watched, run_id)
    problems = {seen.name: seen.line.reason for seen in watched if seen.line.status == "failed"}
    problems |= {outcome.name: outcome.message for outcome in outcomes if not outcome.ok}
    _fail_for([f"{name}: {problem}" for name, problem in problems.items()], len(datasets))


class VerificationRun(dg.Config):
    new: bool = Field(default=True, description="Only the parts that are not verified yet.")


@dg.op
def verify_each(
    context: dg.OpExecutionContext, config: VerificationRun, lake: LakeResource
) -> None:
    def verify() -> None:
        workspace = lake.open()
        datasets, _ = workspace.everything()
        published = DatasetList(workspace.config.tuning)
        for dataset in datasets:
            if look_at(workspace, dataset).line.version:
                published.append(dataset)
        _fail_for(verify_datasets(context, workspace, published, new=config.new), len(published))

    one_line_errors(verify)


def verify_lake(lake: LakeResource) -> dg.JobDefinition:
    description = "Compare every published dataset with its source, as mapflat verify does."
    return _job("verify_lake", description, verify_each, lake)


def nightly(job: dg.JobDefinition) -> dg.ScheduleDefinition:
    return dg.ScheduleDefinition(
        name="nightly_verify",
        job=job,
        cron_schedule="0 3 * * *",
        description="Verifies the parts that are new. It is off until you turn it on.",
    )


def _job(
    name: str, description: str, step: dg.OpDefinition, lake: LakeResource
) -> dg.JobDefinition:
    @dg.job(
        name=name,
        description=description,
        resource_defs={"lake": lake},
        executor_def=dg.in_process_executor,
    )
    def job() -> None:
        step()

    return job


def _fail_for(problems: list[str], datasets: int) -> None:
    if problems:
        count = f"{len(problems):,} of {counted(datasets, 'dataset')} failed"
        raise MapflatError(f"{count}. {' '.join(problems[:_PROBLEMS_NAMED])}")
