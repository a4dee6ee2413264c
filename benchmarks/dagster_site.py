"""A Dagster instance on a lake, and the commands that run mapflat's jobs in it.

`python -m benchmarks.dagster_site` evaluates the sensor once, in a site's environment.
"""

from __future__ import annotations

import json
import os
import shutil
import sys
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import dagster as dg
from dagster._core.definitions.sensor_definition import SensorExecutionData

from mapflat_dags.partitions import register

_CODE = ("-m", "mapflat_dags.definitions")
_DAGSTER = (sys.executable, "-m", "dagster")
TICK = (sys.executable, "-m", "benchmarks.dagster_site")
VERIFY = (*_DAGSTER, "job", "execute", *_CODE, "-j", "verify_lake")
REPORT = (*_DAGSTER, "asset", "materialize", *_CODE, "--select", "lake_report")


def migration(dataset: str, code: Sequence[object] = _CODE) -> list[object]:
    """The command that runs the job `migrate_dataset` of the definitions in `code`."""
    tags = json.dumps({"dagster/partition": dataset})
    return [*_DAGSTER, "job", "execute", *code, "-j", "migrate_dataset", "--tags", tags]


class DagsterSite:
    """A new instance in `home`, with the settings of `mapflat ui` and these partitions."""

    def __init__(self, home: Path, datasets: Sequence[str] = ()) -> None:
        self.home = home
        shutil.rmtree(home, ignore_errors=True)
        home.mkdir(parents=True)
        (home / "dagster.yaml").write_bytes((files("mapflat_dags") / "dagster.yaml").read_bytes())
        with self.instance() as instance:
            register(instance, datasets)

    def instance(self) -> dg.DagsterInstance:
        return dg.DagsterInstance.from_config(str(self.home))

    def environment(self, source: Path, dest: Path) -> dict[str, str]:
        return os.environ | {
            "DAGSTER_HOME": str(self.home),
            "MAPFLAT_SOURCE": str(source),
            "MAPFLAT_DEST": str(dest),
        }


def tick(
    defs: dg.Definitions, instance: dg.DagsterInstance, cursor: str | None = None
) -> SensorExecutionData:
    """Evaluate the sensor once, on an instance that is opened anew as the daemon's is."""
    with dg.build_sensor_context(
        cursor=cursor, definitions=defs, resources=defs.resources, instance_ref=instance.get_ref()
    ) as context:
        return defs.resolve_sensor_def("lake_changes").evaluate_tick(context)


if __name__ == "__main__":
    from mapflat_dags.definitions import defs

    print(tick(defs, dg.DagsterInstance.get()).skip_message)
