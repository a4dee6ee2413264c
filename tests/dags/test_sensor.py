import os
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import dagster as dg
import pytest

import mapflat
import mapflat.pipeline.run
from mapflat.workspace import Workspace
from mapflat_dags import tick
from mapflat_dags.serve import fail_abandoned_runs
from mapflat_dags.tick import Limits
from tests.support.dags import CHECKS, STAGES, Site
from tests.support.lake import maps

A, B = maps({"a": 1}), maps({"b": 2})
Status = dg.DagsterRunStatus


@pytest.fixture
def site(lake):
    with dg.instance_for_test() as instance:
        yield Site(lake, instance)


@pytest.fixture
def no_pauses(lake):
    lake.tune(retry_seconds=(0, 0))


@pytest.fixture
def no_settling(lake):
    lake.tune(quiet_seconds=0)


def partitions(site):
    return site.instance.get_dynamic_partitions("datasets")


def test_new_and_changed_datasets_get_one_run_and_an_idle_lake_none(site, lake):
    lake.write(A, name="x/eu")
    lake.write(A, name="x/us")
    assert site.follow() == {"x/eu": True, "x/us": True}
    assert partitions(site) == ["x/eu", "x/us"]
    assert site.tick().skip_message == "2 datasets: 2 up to date."

    lake.write(A, B, name="x/us")
    assert site.follow() == {"x/us": True}
    assert site.follow() == {}
    assert len(site.materializations("published_dataset", "x/eu")) == 1
    assert len(site.materializations("published_dataset", "x/us")) == 2
    assert site.shown("source_lake", "x/us")["parts"] == 2


def test_a_source_that_changes_back_gets_a_run_each_time(site, lake, no_settling):
    site.configure('defaults.source_changes = "mirror"')
    lake.write(A)
    inside, outside = lake.write_file("d/part-00001.parquet", B), lake.root / "aside"
    os.utime(inside, (0, 0))
    for rows in (2, 1) * 2:
        assert site.follow() == {"d": True}
        assert lake.flat().num_rows == rows
        inside.rename(outside) if inside.exists() else outside.rename(inside)


def test_a_change_of_rules_reruns_only_the_datasets_that_it_affects(site, lake):
    lake.write(A, name="with_m")
    lake.write(maps({"a": 1}, name="other"), name="without")
    lake.run()
    for toml in ('defaults.columns.m.rename = "n"', "", 'datasets.with_m.separator = "__"'):
        site.configure(toml)
        assert site.follow() == {"with_m": True}
    assert site.follow() == {}


def test_it_waits_for_a_job_to_commit(site, lake):
    lake.write_file("d/part-00000.parquet", A)
    (lake.source / "d/_temporary").mkdir()
    assert site.tick().skip_message == "1 dataset: 1 being written."
    assert "still writing" in site.shown("source_lake")["problem"]
    (lake.source / "d/_temporary").rmdir()
    (lake.source / "d/_SUCCESS").touch()
    assert site.requested() == ["d"]


@pytest.mark.parametrize("age", [3600, -3600])
def test_without_a_marker_it_waits_for_the_parts_to_be_still(site, lake, age):
    lake.tune(quiet_seconds=600)
    file = lake.write_file("orders.parquet", A)
    assert site.requested() == []
    os.utime(file, (time.time() - age,) * 2)
    assert site.requested() == ["orders.parquet"]


def test_a_dataset_with_a_run_in_flight_gets_no_other(site, lake):
    lake.write(A)
    site.leave_run(site.tick().run_requests[0], Status.STARTED)
    lake.write(B)
    assert site.tick().skip_message == "1 dataset: 1 in flight."


def test_a_dataset_that_the_terminal_is_migrating_gets_no_run(site, lake):
    lake.write(A)
    with Workspace.open(lake.source, lake.dest).store.lock("d").lock(lambda: None):
        assert site.tick().skip_message == "1 dataset: 1 in flight."
    assert site.requested() == ["d"]


def test_a_refused_dataset_is_left_until_it_changes(site, lake, no_pauses):
    lake.write(A)
    lake.migrate()
    (junk := lake.source / "d/part-00001.parquet").write_bytes(b"junk")
    (lake.source / "d/_SUCCESS").touch()
    assert site.follow() == {"d": False}
    assert site.tick().skip_message == "1 dataset: 1 failed (d)."
    assert "part-00001.parquet" in site.shown("source_lake")["problem"]

    junk.unlink()
    assert site.follow() == {"d": True}
    assert site.follow() == {}
    assert [entry["outcome"] for entry in site.audit()] == ["published", "refused"]


def test_an_outage_is_tried_again_after_a_pause_but_not_for_ever(site, lake, monkeypatch):
    def outage(*_):
        raise OSError("the store is down")

    lake.write(A)
    monkeypatch.setattr(mapflat.pipeline.run, "admit_and_discover", outage)
    lake.tune(retry_seconds=(600, 600))
    assert site.follow() == {"d": False}
    assert site.tick().skip_message == "1 dataset: 1 to be tried again."
    lake.tune(retry_seconds=(0, 0))
    assert [site.follow() for _ in range(3)] == [{"d": False}, {"d": False}, {}]


def test_a_run_that_is_killed_is_tried_again_but_not_for_ever(site, lake, no_pauses):
    lake.write(A)
    keys = set()
    for _ in range(3):
        (request,) = site.tick().run_requests
        keys.add(request.run_key)
        site.leave_run(request, Status.FAILURE)
    assert len(keys) == 3
    assert site.requested() == []


def test_a_terminated_run_is_not_launched_again_until_a_change(site, lake, no_pauses):
    lake.write(A)
    site.leave_run(site.tick().run_requests[0], Status.CANCELED)
    assert site.tick().skip_message == "1 dataset: 1 terminated (d)."
    lake.write(A, B)
    assert site.requested() == ["d"]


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


def test_missing_output_is_rebuilt(site, lake):
    lake.write(A)
    lake.migrate()
    shutil.rmtree(lake.dest / "d")
    assert site.follow() == {"d": True}
    assert lake.flat().to_pydict() == {"m_a": [1]}


@pytest.mark.parametrize("deleted", ["d", ""])
def test_a_vanished_source_is_recorded_once_and_its_output_kept(site, lake, deleted, no_settling):
    lake.write(A)
    lake.write(A, name="other")
    lake.run()
    shutil.rmtree(lake.source / deleted)
    assert site.follow()["d"]
    assert "gone from the source" in site.tick().skip_message
    assert "no longer in SOURCE" in site.shown("source_lake")["problem"]
    assert [e["outcome"] for e in site.audit() if e["dataset"] == "d"] == ["published", "expired"]
    assert site.shown("published_dataset")["rows"] == lake.flat().num_rows == 1


def test_a_scan_that_outlasts_a_tick_is_resumed(site, lake):
    lake.tune(datasets_per_sensor_batch=2)
    site.define(limits=Limits(scan_seconds=0))
    names = ["a/eu", "a/us", "b", "c/x/eu", "d"]
    for name in names:
        lake.write(A, name=name)
    site.instance.add_dynamic_partitions("datasets", ["bb", "d"])
    ticks = [site.requested() for _ in range(4)]
    assert ticks == [names[:2], names[2:4], names[4:], names[:2]]
    assert sorted(partitions(site)) == sorted(names)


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


def test_the_queue_is_kept_short(site, lake):
    site.define(limits=Limits(runs_in_flight=2))
    for name in "abc":
        lake.write(A, name=name)
    assert [list(site.follow()) for _ in range(3)] == [["a", "b"], ["c"], []]


def test_in_manual_mode_datasets_are_only_listed(site, lake):
    site.define(launch_runs=False)
    lake.write(A)
    assert site.requested() == []
    assert partitions(site) == ["d"]


def test_odd_names_and_damaged_state_do_not_stop_the_rest(site, lake):
    lake.write(A, name="damaged")
    lake.run()
    next((lake.dest / "_mapflat/datasets").iterdir()).write_text("{")
    for name in ("a...b", "line\nbreak", "it's [a] *, 100% | 東京"):
        lake.write(A, name=name)
    assert site.follow() == {"it's [a] *, 100% | 東京": True}
    summary = site.tick().skip_message
    assert "2 with a name that Dagster cannot take" in summary
    assert "1 failed (damaged)" in summary and site.colours()["damaged"] == "red"


def test_a_wrong_configuration_fails_the_tick_with_its_cause(site, lake):
    site.configure("defaults.seperator = '_'")
    with pytest.raises(dg.Failure, match="did you mean separator"):
        site.tick()


def test_runs_that_died_with_the_last_server_do_not_stay_in_flight(site, lake, no_pauses):
    lake.write(A)
    site.leave_run(site.tick().run_requests[0], Status.STARTED)
    fail_abandoned_runs(site.instance)
    assert site.follow() == {"d": True}


def write_days(lake, *days, file="part-0.parquet"):
    for day in days:
        os.utime(lake.write_file(f"d/day={day}/{file}", maps({"a": day})), (1e9, 1e9))


def test_an_overwrite_seen_half_way_is_still_one(site, lake):
    write_days(lake, 1, 2)
    lake.migrate()
    shutil.rmtree(lake.source / "d/day=2")
    assert site.tick().skip_message == site.tick().skip_message == "1 dataset: 1 being written."
    write_days(lake, 2, file="again.parquet")
    lake.tune(quiet_seconds=0)
    assert site.follow() == {"d": True}
    assert lake.flat()["m_a"].to_pylist() == [1, 2]
    assert site.shown("published_dataset")["parts replaced"] == 1


def test_a_table_that_a_job_has_emptied_is_waited_for(site, lake, no_settling):
    write_days(lake, 1)
    lake.migrate()
    shutil.rmtree(lake.source / "d")
    (lake.source / "d/_temporary/0").mkdir(parents=True)
    assert site.tick().skip_message == "1 dataset: 1 being written."


@pytest.mark.parametrize("fewest_together", [1, 8])
def test_a_queued_run_leaves_an_overwrite_that_began_meanwhile(site, lake, fewest_together):
    site.define(limits=Limits(fewest_together=fewest_together))
    write_days(lake, 1, 2)
    lake.migrate()
    write_days(lake, 3)
    (request,) = site.tick().run_requests
    shutil.rmtree(lake.source / "d/day=2")
    site.execute(request)
    assert [entry["outcome"] for entry in site.audit()] == ["published"]
    assert site.requested() == [] and site.colours() == {"d": "green"}


def test_a_disappearance_that_has_settled_is_recorded_once(site, lake, monkeypatch):
    write_days(lake, 1, 2)
    lake.migrate()
    shutil.rmtree(lake.source / "d/day=1")
    assert site.follow() == {}
    later = time.time() + lake.tuning.quiet_seconds
    monkeypatch.setattr(tick, "time", SimpleNamespace(time=lambda: later, monotonic=time.monotonic))
    assert [site.follow(), site.follow()] == [{"d": True}, {}]
    assert [entry["outcome"] for entry in site.audit()] == ["published", "expired"]
    assert site.shown("published_dataset")["parts expired"] == 1
    assert lake.flat()["m_a"].to_pylist() == [1, 2]


def test_a_refusal_that_needs_a_decision_shows_its_remedy(site, lake, no_settling):
    write_days(lake, 1, 2)
    lake.migrate()
    shutil.rmtree(lake.source / "d/day=1")
    lake.run()
    write_days(lake, 1, file="late.parquet")
    assert [site.follow(), site.follow()] == [{"d": False}, {}]
    assert site.colours() == {"d": "red"}
    assert 'source_changes = "append"' in site.shown("published_dataset")["reason"]
    site.configure('defaults.source_changes = "append"')
    assert site.follow() == {"d": True}


def test_a_dataset_without_originals_follows_a_change_of_rules(site, lake):
    lake.write(A)
    lake.migrate()
    shutil.rmtree(lake.source / "d")
    lake.run()
    site.configure('defaults.columns.m.rename = "n"')
    assert [site.follow(), site.follow()] == [{"d": True}, {}]
    assert lake.flat().to_pydict() == {"n_a": [1]}


@pytest.mark.parametrize("touch", [lambda file: file.chmod(0o600), Path.touch])
@pytest.mark.parametrize("most_bytes_read", [0, 1 << 20])
def test_a_touched_part_is_not_refused_and_gets_one_run(
    site, lake, no_settling, touch, most_bytes_read
):
    lake.tune(most_read_by_sensor=most_bytes_read)
    lake.write(A, B)
    lake.migrate()
    (lake.source / "d/part-00000.parquet").unlink()
    lake.run()
    touch(lake.source / "d/part-00001.parquet")
    site.define(launch_runs=False)
    site.tick()
    assert site.colours() == {"d": "green"}
    assert "source_changes" not in site.shown("published_dataset").get("reason", "")
    assert site.shown("published_dataset")["status"] == ("current" if most_bytes_read else "stale")
    site.define()
    assert [site.follow(), site.follow()] == [{"d": True}, {}]
    assert [entry["outcome"] for entry in site.audit()] == ["published", "expired"]


def test_markers_in_subfolders_end_the_wait(site, lake):
    lake.write(A, name="x/1")
    lake.write_file("x/2/part-00000.parquet", B)
    assert site.tick().skip_message == "1 dataset: 1 being written."
    (lake.source / "x/2/_SUCCESS").touch()
    assert site.follow() == {"x": True}


def test_only_the_selected_datasets_are_listed_and_launched(site, lake):
    for name in ("shop/orders", "web"):
        lake.write(A, name=name)
    site.tick()
    site.define(select=["shop"])
    assert site.follow() == {"shop/orders": True}
    assert partitions(site) == ["shop/orders"]


def test_small_datasets_share_a_run_and_a_broken_one_fails_alone(site, lake):
    site.define(limits=Limits(fewest_together=3))
    for name in "abc":
        lake.write(A, name=name)
    (lake.source / "b/part-00000.parquet").write_bytes(b"junk")
    (lake.source / "b/_SUCCESS").touch()
    assert site.follow() == {("a", "b", "c"): False}
    assert site.colours() == {"a": "green", "b": "red", "c": "green"}
    assert site.check_states("content") == {"a": "SUCCEEDED", "c": "SUCCEEDED"}
    assert site.follow() == {}
    (run,) = site.instance.get_runs()
    assert {entry["run_id"] for entry in site.audit()} == {run.run_id}


@pytest.mark.parametrize(
    ("status", "then"), [(Status.STARTED, []), (Status.CANCELED, []), (Status.FAILURE, ["a", "b"])]
)
def test_after_a_shared_run_that_did_not_finish(site, lake, no_pauses, status, then):
    site.define(limits=Limits(fewest_together=2))
    for name in "ab":
        lake.write(A, name=name)
    site.leave_run(site.tick().run_requests[0], status)
    assert site.requested() == then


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


@pytest.mark.parametrize("table_format", ["parquet", "delta"])
def test_a_delta_table_is_followed_commit_by_commit(site, lake, no_settling, table_format):
    from deltalake import write_deltalake

    site.configure(f'defaults.format = "{table_format}"')
    for table, mode, rows in ((A, "append", 1), (B, "append", 2), (A, "overwrite", 1)):
        write_deltalake(lake.source / "d", table, mode=mode)
        assert [site.follow(), site.follow()] == [{"d": True}, {}]
        shown = site.shown("published_dataset")
        assert (shown["status"], shown["rows"]) == ("current", rows)
        assert shown["dagster/column_schema"].columns[0].name == "m_a"
