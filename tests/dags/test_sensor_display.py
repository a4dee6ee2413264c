import shutil

import dagster as dg

import mapflat
import mapflat.pipeline.run
from mapflat_dags import tick, updating
from mapflat_dags.shown import ShownPartitions
from mapflat_dags.tick import Limits
from tests.support.dags import CHECKS, STAGES
from tests.support.lake import maps

A, B = maps({"a": 1}), maps({"b": 2})


def test_work_done_in_the_terminal_shows_once_without_a_run(site, lake):
    lake.write(A, B)
    lake.migrate()
    assert site.requested() == site.requested() == []
    assert [len(site.materializations(asset)) for asset in STAGES] == [1] * 5
    published = site.shown("published_dataset")
    assert (published["rows"], published["version"]) == (2, site.audit()[0]["version"])
    assert len(published["preview"].records) == 2
    for name in CHECKS:
        key = dg.AssetCheckKey(dg.AssetKey("consolidated_dataset"), name)
        record = site.instance.get_latest_asset_check_evaluation_record(key)
        assert (record.status.value, record.partition) == ("SUCCEEDED", "d")


def test_a_rollback_is_shown_and_not_undone(site, lake):
    for table in (A, B):
        lake.write(table)
        lake.migrate()
    site.tick()
    restored = mapflat.rollback(lake.dest, "d")
    assert site.requested() == []
    assert site.shown("published_dataset")["version"] == restored.id
    lake.write(A, B)
    assert site.requested() == ["d"]


def test_a_scan_that_outlasts_a_tick_is_resumed(site, lake):
    lake.tune(datasets_per_sensor_batch=2)
    site.define(limits=Limits(scan_seconds=0))
    names = ["a/eu", "a/us", "b", "c/x/eu", "d"]
    for name in names:
        lake.write(A, name=name)
    site.instance.add_dynamic_partitions("datasets", ["bb", "d"])
    ticks = [site.requested() for _ in range(4)]
    assert ticks == [names[:2], names[2:4], names[4:], names[:2]]
    assert sorted(site.instance.get_dynamic_partitions("datasets")) == sorted(names)


def test_events_that_outlast_a_tick_follow_in_the_next(site, lake):
    lake.tune(datasets_per_sensor_batch=1)
    site.define(limits=Limits(report_seconds=0))
    lake.write(A, name="c")
    lake.write(A)
    lake.run()
    assert "updates to 1 dataset will follow" in site.tick().skip_message
    assert site.tick().skip_message == "2 datasets: 2 up to date."
    assert site.shown("published_dataset")["rows"] == 1


def test_a_large_lake_is_shown_as_it_is_scanned(site, lake, monkeypatch):
    lake.tune(datasets_per_sensor_batch=1, listed_files_in_memory=1)
    for name in "abcdef":
        lake.write(A, name=name)
    lake.run()
    shutil.rmtree(lake.source / "e")
    waiting = []
    show = tick.Tick._show

    def counting(self, sightings):
        waiting.append(len(sightings))
        show(self, sightings)

    monkeypatch.setattr(tick.Tick, "_show", counting)
    site.tick()
    assert waiting == [2, 2, 2]
    assert site.shown("published_dataset")["rows"] == 1


def test_a_check_made_in_the_terminal_names_its_version_and_run(site, lake):
    lake.write(A)
    lake.migrate()
    site.tick()
    (entry,) = site.audit()
    record = site.last_check("content")
    assert record.evaluation.metadata["version"].value == entry["version"]
    assert entry["run_id"] in record.evaluation.metadata["checked by"].value
    assert entry["run_id"] in site.instance.get_run_by_id(record.run_id).tags.values()
    (column,) = site.shown("source_schema")["dagster/column_schema"].columns
    assert column.name == "m" and column.type.startswith("map")


def test_a_name_is_never_markdown_in_a_description(site, lake):
    name = "![x](planted.png)"
    lake.write(A, name=name)
    site.define(launch_runs=False)
    site.tick()
    evaluation = site.last_check(name=name).evaluation
    assert "planted" not in evaluation.description and evaluation.metadata["dataset"].value == name


def test_in_manual_mode_what_needs_a_run_is_named(site, lake):
    site.define(launch_runs=False)
    for name in ("added", "deleted", "same"):
        lake.write(A, name=name)
    lake.run()
    site.tick()
    shutil.rmtree(lake.dest / "deleted")
    lake.write_file("added/part-00001.parquet", B)
    (lake.source / "added/_SUCCESS").touch()
    assert "2 to be launched by hand (added, deleted)" in site.tick().skip_message
    assert site.check_states() == {"added": "FAILED", "deleted": "FAILED", "same": "SUCCEEDED"}
    shown = site.shown("published_dataset", "deleted")
    assert "is missing" in shown["reason"] and not {"rows", "path"} & shown.keys()


def test_an_idle_tick_does_not_read_what_is_shown_but_misses_no_change(site, lake, monkeypatch):
    reads = []

    def read(instance):
        reads.append(instance)
        return ShownPartitions(instance)

    lake.write(A)
    lake.migrate()
    site.tick()
    site.tick()
    monkeypatch.setattr(updating, "ShownPartitions", read)
    site.tick()
    assert not reads

    lake.write(A, B)
    lake.migrate()
    site.tick()
    assert site.shown("published_dataset")["rows"] == 2

    site.tick()
    site.instance.wipe_assets([dg.AssetKey("published_dataset")])
    site.tick()
    assert site.colours() == {"d": "green"}


def test_a_run_that_ends_during_a_tick_is_not_shown_as_undone(site, lake, monkeypatch):
    def read_after_a_run(instance):
        lake.write(A, B, B)
        assert site.run().success
        return ShownPartitions(instance)

    lake.write(A)
    lake.migrate()
    site.tick()
    site.tick()
    lake.write(A, B)
    lake.migrate()
    monkeypatch.setattr(updating, "ShownPartitions", read_after_a_run)
    assert "updates to 1 dataset will follow" in site.tick().skip_message
    assert site.shown("published_dataset")["rows"] == 3
