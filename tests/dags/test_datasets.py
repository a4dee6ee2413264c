"""Named datasets in a team's own project, as the manual's examples have them."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import dagster as dg
import pytest
import yaml

from mapflat.errors import UsageError
from mapflat_dags.component import MapflatComponent
from mapflat_dags.definitions import dataset_definitions
from mapflat_dags.resources import LakeResource
from tests.support.dags import CHECKS, failure_of, new_instance
from tests.support.lake import Lake, maps

MANUAL = Path(__file__).parents[2] / "docs/dagster.md"
KEY = dg.AssetKey(["flat", "d"])


def example(language, containing):
    blocks = re.findall(rf"^```{language}\n(.*?)^```", MANUAL.read_text(), re.S | re.M)
    (block,) = (each for each in blocks if containing in each)
    return block


def resource(lake):
    return LakeResource(source=str(lake.source), dest=str(lake.dest))


class Project:
    def __init__(self, lake, instance):
        self.instance = instance
        self.defs = dataset_definitions(resource(lake), ["d"], key_prefix="flat")

    def run(self, **options):
        job = self.defs.resolve_implicit_global_asset_job_def()
        return job.execute_in_process(instance=self.instance, raise_on_error=False, **options)

    def tick(self):
        (sensor,) = self.defs.sensors
        with dg.build_sensor_context(self.instance) as context:
            return sensor.evaluate_tick(context).skip_message

    def materializations(self):
        records = self.instance.fetch_materializations(KEY, limit=10).records
        return [record.asset_materialization for record in records]

    def check(self, name="up_to_date"):
        key = dg.AssetCheckKey(KEY, name)
        return self.instance.get_latest_asset_check_evaluation_record(key).evaluation

    def is_red(self):
        (record,) = self.instance.get_asset_records([KEY])
        return self.instance.get_run_by_id(record.asset_entry.last_run_id).is_failure


@pytest.fixture
def project(lake):
    lake.write(maps({"a": 1}))
    with new_instance() as instance:
        yield Project(lake, instance)


def test_the_manuals_project_runs_with_its_own_executor_and_two_lakes(tmp_path):
    shop, web = Lake(tmp_path / "shop"), Lake(tmp_path / "web")
    shop.write(maps({"a": 1}, {"b": 2}), name="orders")
    web.write(maps({"c": 3}), name="logs/clicks")
    (tmp_path / "project.py").write_text(example("python", "DailyPartitionsDefinition"))
    (tmp_path / "dagster.yaml").write_text("telemetry: {enabled: false}")
    places = {
        "DAGSTER_HOME": tmp_path,
        "SHOP_SOURCE": shop.source,
        "SHOP_DEST": shop.dest,
        "WEB_SOURCE": web.source,
        "WEB_DEST": web.dest,
    }
    command = [sys.executable, "-m", "dagster", "job", "execute", "-f", "project.py"]
    command += ["-j", "daily", "--tags", '{"dagster/partition": "2026-01-02"}']
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | places, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "multiprocess executor" in done.stderr
    assert web.flat("logs/clicks").to_pydict() == {"m_c": [3]}
    with dg.DagsterInstance.from_config(str(tmp_path)) as instance:
        event = instance.get_latest_materialization_event(dg.AssetKey("daily_summary"))
    assert event.asset_materialization.partition == "2026-01-02"
    assert event.asset_materialization.metadata["orders"].value == 2


# Dagster's loader warns of what it calls itself.
@pytest.mark.filterwarnings("ignore:`parse_obj_as` is deprecated")
@pytest.mark.filterwarnings("ignore::dagster.PreviewWarning", "ignore::dagster.BetaWarning")
def test_the_manuals_component_has_an_asset_for_each_match(lake, monkeypatch):
    for name in ("orders/eu-west", "orders/us", "users"):
        lake.write(maps({"a": 1}), name=name)
    monkeypatch.setenv("SHOP_SOURCE", str(lake.source))
    monkeypatch.setenv("SHOP_DEST", str(lake.dest))
    folder = lake.root / "team_defs/shop"
    folder.mkdir(parents=True)
    (folder.parent / "__init__.py").touch()
    (folder / "defs.yaml").write_text(text := example("yaml", "MapflatComponent"))
    assert yaml.safe_load(text)["type"].endswith(MapflatComponent.__name__)
    monkeypatch.syspath_prepend(lake.root)
    tree = dg.ComponentTree(defs_module=__import__("team_defs"), project_root=lake.root)
    result = tree.build_defs().resolve_implicit_global_asset_job_def().execute_in_process()
    keys = {event.asset_key.to_user_string() for event in result.get_asset_materialization_events()}
    assert keys == {"shop/orders/eu_west", "shop/orders/us"}
    assert lake.flat("orders/eu-west").num_rows == 1 and not lake.files("users")


def test_an_asset_has_its_checks_and_lineage(project, lake):
    result = project.run()
    assert lake.flat().to_pydict() == {"m_a": [1]}
    passed = {each.check_name for each in result.get_asset_check_evaluations() if each.passed}
    assert passed == {*CHECKS, "up_to_date"}
    (event,) = project.materializations()
    assert event.metadata["dagster/column_lineage"].value.deps_by_column == {
        "m_a": [dg.TableColumnDep(dg.AssetKey(["flat", "source", "d"]), "m")]
    }
    assert project.tick() == "Updated: none."
    assert project.run(run_config={"ops": {"flat__d": {"config": {"force": True}}}}).success
    assert len({each.tags["dagster/data_version"] for each in project.materializations()}) == 2


def test_dependencies_are_for_all_datasets_or_for_each(lake):
    def upstream(deps):
        defs = dataset_definitions(resource(lake), ["a", "b"], deps=deps)
        return [{key.to_user_string() for key in each.dependency_keys} for each in defs.assets]

    assert upstream(iter(["raw"])) == [{"raw"}, {"raw"}]
    assert upstream({"a": ["x", "y"]}) == [{"x", "y", "source/a"}, {"source/b"}]
    with pytest.raises(UsageError, match="names c"):
        upstream({"c": ["x"]})


def test_names_that_would_share_a_key_are_refused(lake):
    with pytest.raises(UsageError, match="a-b and a_b would both be"):
        dataset_definitions(resource(lake), ["a-b", "a_b"])


def test_the_sensor_follows_the_terminal_and_materializes_only_new_versions(project, lake):
    lake.migrate()
    assert [project.tick(), project.tick()] == ["Updated: d.", "Updated: none."]
    assert project.check().passed and project.check("content").passed

    (junk := lake.source / "d/part-00001.parquet").write_bytes(b"junk")
    assert "not a readable Parquet file" in failure_of(project.run()).message
    assert [project.tick(), project.tick()] == ["Updated: d.", "Updated: none."]
    assert project.is_red() and "part-00001.parquet" in project.check().description

    junk.unlink()
    assert [project.tick(), project.tick()] == ["Updated: d.", "Updated: none."]
    assert not project.is_red() and project.check().passed
    assert len(project.materializations()) == 1

    shutil.rmtree(lake.dest / "d")
    project.tick()
    assert "is missing" in project.check().description and not project.is_red()
    lake.migrate()
    project.tick()
    assert len(project.materializations()) == 2
