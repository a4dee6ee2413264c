"""The sensor that keeps Dagster in step with the lake."""

import dagster as dg
import msgspec

from mapflat_dags.jobs import migrate_dataset
from mapflat_dags.resources import LakeResource
from mapflat_dags.running import one_line_errors
from mapflat_dags.tick import Limits, Tick, TickCursor

_ALWAYS = "Lists the lake's datasets as partitions, and shows what mapflat status says of each. "
_LAUNCHING = "Launches runs for the datasets whose source or rules have changed."
_MANUAL = "It launches no runs, since manual mode is on."


def build_sensor(
    migrate_small_datasets: dg.JobDefinition, limits: Limits, *, launch_runs: bool
) -> dg.SensorDefinition:
    @dg.sensor(
        jobs=[migrate_dataset, migrate_small_datasets],
        description=_ALWAYS + (_LAUNCHING if launch_runs else _MANUAL),
        minimum_interval_seconds=15,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def lake_changes(context: dg.SensorEvaluationContext, lake: LakeResource) -> dg.SensorResult:
        def evaluate() -> dg.SensorResult:
            cursor = msgspec.json.decode(context.cursor or "{}", type=TickCursor)
            tick = Tick(
                lake.open(), context.instance, context.log, limits, cursor, launch_runs=launch_runs
            )
            return tick.evaluate()

        return one_line_errors(evaluate)

    return lake_changes
