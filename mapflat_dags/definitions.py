"""The definitions for a whole lake or for named datasets, and the code location itself."""

import gc
import os

import dagster as dg

from mapflat_dags import jobs
from mapflat_dags.assets import lake_report, migrate_stages, source_lake, verified_dataset
from mapflat_dags.datasets import dataset_definitions as dataset_definitions
from mapflat_dags.resources import LakeResource, MigrationResource
from mapflat_dags.sensors import build_sensor
from mapflat_dags.tick import Limits


def build_definitions(
    lake: LakeResource, *, launch_runs: bool = True, limits: Limits | None = None
) -> dg.Definitions:
    """The whole lake, with a partition for each dataset. It sets no executor for other jobs."""
    small = jobs.migrate_small_datasets(lake)
    verify = jobs.verify_lake(lake)
    return dg.Definitions(
        assets=[source_lake, migrate_stages, verified_dataset, lake_report],
        jobs=[jobs.migrate_dataset, small, verify],
        sensors=[build_sensor(small, limits or Limits(), launch_runs=launch_runs)],
        schedules=[jobs.nightly(verify)],
        resources={"lake": lake, "migration": MigrationResource()},
    )


defs = dg.Definitions.merge(
    build_definitions(
        # EnvVar keeps a URL, which may hold credentials, out of the UI and the run's records.
        LakeResource(
            source=dg.EnvVar("MAPFLAT_SOURCE"),
            dest=dg.EnvVar("MAPFLAT_DEST"),
            config_file=os.environ.get("MAPFLAT_CONFIG") or None,
            select=os.environ.get("MAPFLAT_SELECT", "").splitlines(),
        ),
        launch_runs=os.environ.get("MAPFLAT_MANUAL", "") in ("", "0"),
    ),
    # This code location has no other jobs, and a process for each step would only add a launch.
    dg.Definitions(executor=dg.in_process_executor),
)

# What is loaded by now lasts as long as the process. Searching it for garbage, again and again
# and at exit, costs a run more than all the steps of a small dataset.
gc.freeze()
# Listings and footers make many small objects and next to no cycles. At the default threshold,
# collecting takes over a quarter of an idle tick on 5,000 datasets.
gc.set_threshold(100_000)
