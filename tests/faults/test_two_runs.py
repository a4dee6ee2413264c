import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from mapflat.tuning import Tuning
from tests.support.faults import (
    At,
    audit,
    exit_code,
    run,
    start,
    statuses,
    visible,
    write_folders,
)
from tests.support.s3 import SERVERS, Bucket

WAITING = "waiting for another run"


@pytest.fixture(params=["local", *SERVERS])
def target(request, lake):
    """DEST, its configuration, and what `visible` reads."""
    if request.param == "local":
        return lake.dest, "", lake.dest
    bucket = Bucket(request.param)
    return bucket.url("out"), bucket.toml(), bucket


@pytest.mark.parametrize("workers", [1, 2])
def test_a_second_run_waits_and_then_finds_the_work_done(lake, target, workers):
    dest, toml, place = target
    expected = write_folders(lake, [1, 2])
    write_folders(lake, [3], name="other")
    waiting, second = threading.Event(), []
    with ThreadPoolExecutor() as pool:

        def start_second():
            observer, own = At(WAITING, waiting.set), f"workers = {workers}\n{toml}"
            second.append(pool.submit(run, lake.source, dest, own, observer=observer))
            assert waiting.wait(90)

        first = run(lake.source / "d", dest, toml, observer=At("convert", start_second))
    assert statuses(first + second[0].result()) == ["published", "unchanged", "published"]
    assert visible(place) == expected


def test_racing_processes_publish_each_dataset_once(lake, target):
    dest, toml, place = target
    expected = {name: write_folders(lake, [1, 2], name=name) for name in "ab"}
    racers = [start(run, lake.source, dest, toml) for _ in range(3)]
    assert list(map(exit_code, racers)) == [0, 0, 0]
    assert {name: visible(place, name) for name in expected} == expected
    entries = audit(place.download("out", lake.dest) if toml else lake.dest)
    assert sorted((e["dataset"], e["outcome"]) for e in entries) == [(n, "published") for n in "ab"]


@pytest.mark.parametrize("stage", ["convert", "validate", "publish"])
def test_a_run_that_lost_its_lease_leaves_its_successor_alone(lake, bucket, stage):
    write_folders(lake, [1, 2])
    out, second = bucket.url("out"), []

    def taken_over():
        impatient = Tuning(lease_expiry_seconds=0, lease_poll_seconds=0)
        second.extend(run(lake.source, out, bucket.toml(), impatient))
        second.append({key: bucket.get(key) for key in bucket.keys("out/d/")})

    (first,) = run(lake.source, out, bucket.toml(), observer=At(stage, taken_over))
    assert (first.status, second[0].status) == ("failed", "published")
    assert "another run took the dataset over" in first.message
    assert {key: bucket.get(key) for key in bucket.keys("out/d/")} == second[1]
    assert statuses(run(lake.source, out, bucket.toml())) == ["unchanged"]


def test_a_dataset_that_changes_before_its_turn_is_taken_as_it_is_then(lake):
    tuning = Tuning(listing_lifetime_seconds=-1)
    for name in "ad":
        write_folders(lake, [1], name=name)
    expected = []
    observer = At("publish", lambda: expected.extend(write_folders(lake, [1, 2], version=2)))
    assert statuses(run(lake.source, lake.dest, "", tuning, observer=observer)) == ["published"] * 2
    assert visible(lake.dest) == expected
