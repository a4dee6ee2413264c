"""Stores that fail, disks that fill, and sources that change under a run."""

import itertools
import os
import random

import pyarrow as pa
import pytest
from msgspec.structs import replace

from mapflat.storage import local
from tests.support.faults import (
    QUICK_WAITS,
    At,
    audit,
    flat_rows,
    leftovers,
    rows,
    run,
    statuses,
    visible,
    write_folders,
)


def test_a_flaky_store_changes_nothing(lake, any_bucket):
    patient = replace(QUICK_WAITS, request_attempts=12)
    expected = write_folders(lake, [1, 2, 3])
    source, chance = any_bucket.upload(lake.source, "in"), random.Random(0)
    kinds = ["SlowDown", "InternalError", "drop", "lose_answer", "cut_answer", *[None] * 20]
    with any_bucket.proxied() as proxy:
        proxy.fault = lambda request: chance.choice(kinds)
        assert statuses(run(source, any_bucket.url("out"), any_bucket.toml(), patient)) == [
            "published"
        ]
    assert visible(any_bucket) == expected


@pytest.mark.parametrize("fault", ["InternalError", "cut_answer"])
@pytest.mark.parametrize("memory", ["1 GiB", "8 MiB"], ids=["whole", "streamed"])
def test_a_fault_at_any_read_of_a_part_is_not_blamed_on_the_part(lake, bucket, fault, memory):
    data = random.Random(0).randbytes
    blobs = [data(1000) for _ in range(1500)]
    lake.write(pa.table({"blobs": [[blob] for blob in blobs]}), data_page_size=100_000)
    source = bucket.upload(lake.source, "in")
    for good in itertools.count():
        reads = itertools.count(-good)

        def failing(request, reads=reads):
            return fault if request.path.endswith(".parquet") and next(reads) >= 0 else None

        with bucket.proxied() as proxy:
            proxy.fault = failing
            (outcome,) = run(source, lake.dest, f'memory = "{memory}"\n{bucket.toml()}')
        if outcome.ok:
            break
        assert outcome.status == "failed"
        assert outcome.message.startswith(f"storage failed: {source}/d/part-00000.parquet")
    assert good >= 3
    assert [row["blobs_0"] for row in visible(lake.dest)] == blobs


@pytest.mark.parametrize("stage", ["convert", "consolidate", "validate", "publish"])
def test_an_outage_of_dest_loses_nothing(lake, bucket, stage):
    old = write_folders(lake, [1, 2])
    run(lake.source, out := bucket.url("out"), bucket.toml())
    new = write_folders(lake, [1, 2, 3], version=2)
    with bucket.proxied() as proxy:

        def fault(request):
            return None if "/locks/" in request.path + request.query else "InternalError"

        observer = At(stage, lambda: setattr(proxy, "fault", fault))
        (outcome,) = run(lake.source, out, bucket.toml(), observer=observer)
    assert (outcome.status, outcome.message[:14]) == ("failed", "storage failed")
    assert visible(bucket) == old
    assert statuses(run(lake.source, out, bucket.toml())) == ["published"]
    assert visible(bucket) == new


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_disk_that_fills_at_any_write_loses_nothing(lake, monkeypatch):
    old = write_folders(lake, [1, 2], heavy=True)
    lake.run()
    new = write_folders(lake, [1, 2, 3], version=2, heavy=True)
    for room in itertools.count():
        writes = itertools.count(-room)

        def filling(path, mode, writes=writes, **options):
            full = mode == "wb" and next(writes) >= 0
            return open("/dev/full" if full else path, mode, **options)

        with monkeypatch.context() as patch:
            patch.setattr(local, "open", filling, raising=False)
            outcome = lake.run()["d"]
        if outcome.ok:
            break
        assert (outcome.status, "No space left" in outcome.message) == ("failed", True)
        if visible(lake.dest) != new:
            assert visible(lake.dest) == old
            assert leftovers(lake.dest) == []  # the room is given back, for other datasets
    assert room > 6
    assert (visible(lake.dest), leftovers(lake.dest)) == (new, [])


@pytest.mark.parametrize("stage", ["discover", "convert", "validate"])
@pytest.mark.parametrize("change", ["replaced", "truncated", "removed"])
def test_a_source_that_changes_mid_run_is_not_published(lake, stage, change):
    part = lake.write(rows([0]), rows([1])) / "part-00001.parquet"
    changes = {
        "replaced": lambda: lake.write_file("d/part-00001.parquet", rows([7])),
        "truncated": lambda: part.write_bytes(part.read_bytes()[:50]),
        "removed": part.unlink,
    }
    outcome = lake.run(observer=At(stage, changes[change]))["d"]
    assert (outcome.status, "changed during the run" in outcome.message) == ("failed", True)
    assert visible(lake.dest) == []
    lake.write(rows([0]), rows([7]))
    assert lake.migrate().to_pylist() == flat_rows([0, 7])
    assert [entry["outcome"] for entry in audit(lake.dest)] == ["failed", "published"]


@pytest.mark.parametrize("stage", ["discover", "convert", "validate"])
def test_a_part_that_arrives_mid_run_is_left_to_the_next(lake, stage):
    lake.write(rows([0]))
    arrive = At(stage, lambda: lake.write_file("d/part-00001.parquet", rows([1])))
    assert lake.migrate(observer=arrive).to_pylist() == flat_rows([0])
    assert lake.migrate().to_pylist() == flat_rows([0, 1])


@pytest.mark.parametrize("stage", ["convert", "validate"])
def test_an_object_replaced_mid_run_is_not_published(lake, any_bucket, stage):
    lake.write(rows([0]), rows([1]))
    source = any_bucket.upload(lake.source, "in")
    lake.write(rows([0]), rows([7]))
    observer = At(stage, lambda: any_bucket.upload(lake.source, "in"))
    (outcome,) = run(source, lake.dest, any_bucket.toml(), observer=observer)
    assert (outcome.status, "changed during the run" in outcome.message) == ("failed", True)
    assert statuses(run(source, lake.dest, any_bucket.toml())) == ["published"]
    assert visible(lake.dest) == flat_rows([0, 7])


@pytest.mark.parametrize("fault", ["InternalError", "AccessDenied"])
def test_a_part_that_cannot_be_read_is_not_passed_over(lake, bucket, fault):
    lake.write(rows([0]))
    lake.write_file("d/known-only-by-its-first-bytes", rows([1]))
    source = bucket.upload(lake.source, "in")
    with bucket.proxied() as proxy:
        proxy.fault = lambda request: fault if request.path.endswith("-bytes") else None
        (outcome,) = run(source, lake.dest, bucket.toml())
    assert (outcome.status, visible(lake.dest)) == ("failed", [])
