import dagster as dg
import pytest

import mapflat
import mapflat.pipeline.run
from mapflat_dags.serve import fail_abandoned_runs
from mapflat_dags.tick import Limits
from tests.support.lake import maps

A, B = maps({"a": 1}), maps({"b": 2})
Status = dg.DagsterRunStatus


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
