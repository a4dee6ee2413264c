"""Whole migrations, with the source, DEST and state on any kind of store."""

import itertools
import os
import random
import uuid
from urllib.parse import parse_qs

import fsspec
import pyarrow as pa
import pytest

import mapflat
from benchmarks.s3_server import KEY, SECRET
from mapflat.parquet.footer import TAIL_SIZE
from tests.support.faults import flat_rows, rows, run, statuses, visible, write_folders
from tests.support.lake import cli, maps, read, rows_of
from tests.support.s3 import Bucket


@pytest.mark.parametrize("sides", list(itertools.product(["local", "s3"], repeat=3)), ids="-".join)
def test_any_mix_of_stores(lake, any_bucket, sides):
    lake.write(rows([0, 1]), rows([2]))
    source = any_bucket.upload(lake.source, "in") if sides[0] == "s3" else lake.source
    dest = any_bucket.url("out") if sides[1] == "s3" else lake.dest
    state = any_bucket.url("state") if sides[2] == "s3" else lake.root / "state"
    toml = f'state = "{state}"\n{any_bucket.toml()}'
    assert statuses(run(source, dest, toml)) == ["published"]
    assert statuses(run(source, dest, toml)) == ["unchanged"]
    assert visible(any_bucket if sides[1] == "s3" else lake.dest) == flat_rows([0, 1, 2])
    assert not [key for key in any_bucket.keys("") if "/staging/" in key or "/versions/" in key]


def test_each_side_has_its_own_options(lake):
    lake.write(rows([0]))
    source, dest, state = Bucket(), Bucket(), Bucket()
    source.upload(lake.source, "in")
    with source.proxied() as reads, dest.proxied() as writes, state.proxied() as records:
        options = source.toml("source") + dest.toml("dest") + state.toml("state")
        toml = f'state = "{state.url()}"\n{options}'
        assert statuses(run(source.url("in"), dest.url("out"), toml)) == ["published"]
    for proxy, own in ((reads, source), (writes, dest), (records, state)):
        assert {request.path.split("/")[0] for request in proxy.requests} == {own.name}
    assert {request.method for request in reads.requests} <= {"GET", "HEAD"}


def test_awkward_names(lake, any_bucket):
    name = "a*?[b] 'c' 100%#表"
    lake.write_file(f"{name}/k=%41 [x]*/part-0 ?#.parquet", rows([1]))
    source = any_bucket.upload(lake.source, "in [1]")
    for force in (False, True):
        outcomes = run(source, any_bucket.url("out"), any_bucket.toml(), force=force)
        assert statuses(outcomes) == ["published"]
    assert any_bucket.keys("out/a") == [f"out/{name}/k=%41 [x]*/part-00000.parquet"]
    assert visible(any_bucket, name) == flat_rows([1])


def test_an_object_replaced_by_one_of_the_same_size_is_seen(lake, any_bucket):
    for version in (1, 2):
        lake.write(rows([0], version))
        source = any_bucket.upload(lake.source, "in")
        assert statuses(run(source, lake.dest, any_bucket.toml())) == ["published"]
        assert visible(lake.dest) == flat_rows([0], version)


def test_a_tiny_part_costs_one_request_in_each_stage_that_reads_it(lake, bucket):
    lake.write(*(rows([n]) for n in range(20)))
    source = bucket.upload(lake.source, "in")
    with bucket.proxied() as proxy:
        assert statuses(run(source, lake.dest, bucket.toml())) == ["published"]
    assert len([r for r in proxy.requests if r.path.endswith(".parquet")]) == 2 * 20


def test_a_small_dataset_costs_a_bounded_number_of_requests(lake, bucket):
    counts = []
    for name in ("d", "e"):
        lake.write(rows([0]), name=name)
        source = bucket.upload(lake.source, f"in-{name}")
        with bucket.proxied() as proxy:
            assert run(source, bucket.url(f"out-{name}"), bucket.toml())[-1].status == "published"
        counts.append(len(proxy.requests))
    assert counts[1] - counts[0] <= 46


def test_the_chunks_of_a_large_part_are_read_together(lake, bucket):
    data = random.Random(0).randbytes
    lake.write(pa.table({f"c{n}": [data(60_000)] for n in range(50)}))
    source = bucket.upload(lake.source, "in")
    with bucket.proxied() as proxy:
        assert statuses(run(source, lake.dest, bucket.toml())) == ["published"]
    assert len([r for r in proxy.requests if r.path.endswith(".parquet")]) < 10


def test_another_store_by_url(lake):
    expected = {name: write_folders(lake, [1, 2], name=name) for name in ("d", "e")}
    memory, top = fsspec.filesystem("memory"), f"memory://{uuid.uuid4()}"
    memory.put(str(lake.source), f"{top}/in", recursive=True)
    for force, status in ((False, "published"), (False, "unchanged"), (True, "published")):
        outcomes = run(f"{top}/in", f"{top}/out", "workers = 2", force=force)
        assert statuses(outcomes) == [status] * 2
    memory.get(f"{top}/out", str(lake.dest), recursive=True)
    assert {name: visible(lake.dest, name) for name in expected} == expected


def test_the_credential_chain_reaches_worker_processes(lake, any_bucket):
    expected = {name: write_folders(lake, [1], name=name) for name in ("d", "e")}
    source, environment = any_bucket.upload(lake.source, "in"), os.environ | any_bucket.environment
    done = cli("migrate", source, any_bucket.url("out"), "--workers", 2, env=environment)
    assert (done.returncode, done.stderr) == (0, "")
    assert {name: visible(any_bucket, name) for name in expected} == expected


def test_credentials_reach_neither_messages_nor_state(lake, bucket):
    for name in ("d", "denied"):
        lake.write(rows([0]), name=name)
    source = bucket.upload(lake.source, "in")
    with bucket.proxied() as proxy:
        proxy.fault = lambda request: "AccessDenied" if "in/denied/part" in request.path else None
        outcomes = run(source, lake.dest, bucket.toml())
    assert [outcome.status for outcome in outcomes] == ["published", "failed"]
    written = repr([file.read_bytes() for file in lake.dest.rglob("*") if file.is_file()])
    assert "AccessDenied" in written
    assert not [secret for secret in (KEY, SECRET) if secret in written + repr(outcomes)]


def test_a_policy_that_covers_only_what_is_below_source_and_dest(lake, bucket):
    lake.write(rows([0]))
    source = bucket.upload(lake.source, "in")

    def policy(request):
        key = request.path.partition("/")[2] or parse_qs(request.query)["prefix"][0]
        return None if key.startswith(("in/", "out/")) else "AccessDenied"

    with bucket.proxied() as proxy:
        proxy.fault = policy
        assert statuses(run(source, bucket.url("out"), bucket.toml())) == ["published"]


def test_threads_unflatten_a_file_that_they_fetch_in_ranges(lake, any_bucket):
    rng = random.Random(0)
    source = maps(*({"a": rng.getrandbits(60), "b": row} for row in range(60_000)))
    lake.tune(most_rows_per_row_group=10_000)
    lake.write(source, row_group_size=10_000)
    lake.migrate()
    (file,) = lake.files()
    assert file.stat().st_size > TAIL_SIZE
    flat = any_bucket.upload(file.parent, "out/d")
    nested = lake.root / "nested.parquet"
    mapflat.unflatten(flat, nested, lake.config(f"workers = 4\n{any_bucket.toml()}"))
    assert rows_of(read(nested)) == rows_of(source)
