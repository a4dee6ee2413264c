"""The code location on a test's lake, with a stand-in for the daemon that runs in process."""

import atexit
import functools
import json
import shutil
import tempfile
from contextlib import contextmanager

import dagster as dg
from msgspec.structs import replace

from mapflat.config import load_config
from mapflat.workspace import Workspace
from mapflat_dags.definitions import build_definitions
from mapflat_dags.partitions import DATASETS
from mapflat_dags.resources import LakeResource

STAGES = [
    "source_schema",
    "sampled_keys",
    "converted_parts",
    "consolidated_dataset",
    "published_dataset",
]
CHECKS = {"row_count", "format_version", "flat_schema", "content"}


@functools.cache
def _empty_home():
    home = tempfile.mkdtemp(prefix="dagster-")
    atexit.register(shutil.rmtree, home)
    with dg.instance_for_test(temp_dir=home):
        return home


@contextmanager
def new_instance():
    """An empty Dagster instance. Copying its databases is much quicker than creating them."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        shutil.copytree(_empty_home(), home, dirs_exist_ok=True)
        with dg.instance_for_test(temp_dir=home) as instance:
            yield instance


class Site:
    def __init__(self, lake, instance):
        self.lake = lake
        self.instance = instance
        self.cursor = None
        self.config_file = lake.root / "mapflat.toml"
        self.configure("")
        self.define()

    def configure(self, toml):
        self.config_file.write_text(f"workers = 1\n{toml}")

    def define(self, select=(), **options):
        lake = self.lake

        class TunedLake(LakeResource):
            def open(self):
                config = replace(load_config(self.config_file), tuning=lake.tuning)
                return Workspace.open(self.source, self.dest, config, self.select)

        resource = TunedLake(
            source=str(self.lake.source),
            dest=str(self.lake.dest),
            config_file=str(self.config_file),
            select=list(select),
        )
        self.defs = build_definitions(resource, **options)
        self.job = self.defs.resolve_job_def("migrate_dataset")

    def run(self, name="d", *, only=None, force=False, **options):
        self.instance.add_dynamic_partitions("datasets", [name])
        return self.job.execute_in_process(
            {"resources": {"migration": {"config": {"force": True}}}} if force else None,
            self.instance,
            partition_key=name,
            raise_on_error=False,
            asset_selection=only and [dg.AssetKey(only)],
            **options,
        )

    def tick(self):
        with dg.build_sensor_context(
            self.instance,
            self.cursor,
            definitions=self.defs,
            resources=self.defs.resources,
            instance_ref=self.instance.get_ref(),
        ) as context:
            result = self.defs.resolve_sensor_def("lake_changes").evaluate_tick(context)
        self.cursor = result.cursor
        return result

    def requested(self):
        return [names_in(request) for request in self.tick().run_requests]

    def follow(self):
        """Tick, and execute what is requested. Gives whether each run succeeded, by dataset."""
        return {names_in(request): self.execute(request) for request in self.tick().run_requests}

    def execute(self, request):
        if request.partition_key is None:
            return self.run_job(request.job_name, request.run_config).success
        tags = {"dagster/run_key": request.run_key}
        assert not self.instance.get_runs(dg.RunsFilter(tags=tags)), "Dagster would skip it"
        return self.run(request.partition_key, tags={**request.tags, **tags}).success

    def run_job(self, name, run_config=None):
        job = self.defs.resolve_job_def(name)
        return job.execute_in_process(run_config, self.instance, raise_on_error=False)

    def verify(self, name="d"):
        return self.defs.resolve_implicit_global_asset_job_def().execute_in_process(
            instance=self.instance,
            partition_key=name,
            asset_selection=[dg.AssetKey("verified_dataset")],
            raise_on_error=False,
        )

    def leave_run(self, request, status):
        """The record of a run that did not get to execute."""
        job = self.defs.resolve_job_def(request.job_name)
        return self.instance.create_run_for_job(
            job, run_config=request.run_config, status=status, tags=request.tags
        )

    def colours(self, asset="published_dataset"):
        """Each partition as the web server works it out: green, red, busy or grey."""
        key = dg.AssetKey(asset)
        names = self.instance.get_dynamic_partitions("datasets")
        statuses = self.instance.get_status_by_partition(key, names, DATASETS) or {}
        words = {"MATERIALIZED": "green", "FAILED": "red", "IN_PROGRESS": "busy"}
        return {n: words[statuses[n].value] if statuses.get(n) else "grey" for n in names}

    def check_states(self, check="up_to_date"):
        """Each partition that has a result for the check, as the web server works it out."""
        key = check_key(check)
        with dg.partition_loading_context(dynamic_partitions_store=self.instance):
            state = self.instance.event_log_storage.get_asset_check_state([(key, DATASETS)])[key]
            return {
                name: status.value
                for status, subset in state.subsets.items()
                for name in subset.subset_value.get_partition_keys()
            }

    def last_check(self, check="up_to_date", name="d"):
        history = self.instance.event_log_storage.get_asset_check_execution_history(
            check_key(check), limit=1000
        )
        return next(record for record in history if record.partition == name)

    def materializations(self, asset, name="d"):
        """Newest first."""
        wanted = dg.AssetRecordsFilter(dg.AssetKey(asset), asset_partitions=[name])
        records = self.instance.fetch_materializations(wanted, limit=100).records
        return [record.asset_materialization for record in records]

    def shown(self, asset, name="d"):
        metadata = self.materializations(asset, name)[0].metadata
        return {key: value.value for key, value in metadata.items()}

    def audit(self):
        files = sorted((self.lake.dest / "_mapflat/audit").rglob("*.json"))
        return [json.loads(file.read_text()) for file in files]


def failure_of(result):
    (event,) = result.get_step_failure_events()
    return event.event_specific_data.error


def check_key(check):
    others = {"up_to_date": "published_dataset", "all_parts_verified": "verified_dataset"}
    return dg.AssetCheckKey(dg.AssetKey(others.get(check, "consolidated_dataset")), check)


def names_in(request):
    """The dataset of a run request, or the datasets of one for several."""
    if request.partition_key is not None:
        return request.partition_key
    wanted = request.run_config["ops"]["migrate_each"]["config"]["datasets"]
    return tuple(each["name"] for each in wanted)
