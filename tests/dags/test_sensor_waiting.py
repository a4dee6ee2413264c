import os
import shutil
import time
from types import SimpleNamespace

import dagster as dg
import pytest

from mapflat.workspace import Workspace
from mapflat_dags import tick
from mapflat_dags.tick import Limits
from tests.support.lake import maps

A, B = maps({"a": 1}), maps({"b": 2})
Status = dg.DagsterRunStatus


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


def test_markers_in_subfolders_end_the_wait(site, lake):
    lake.write(A, name="x/1")
    lake.write_file("x/2/part-00000.parquet", B)
    assert site.tick().skip_message == "1 dataset: 1 being written."
    (lake.source / "x/2/_SUCCESS").touch()
    assert site.follow() == {"x": True}
