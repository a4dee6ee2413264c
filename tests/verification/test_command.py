"""`mapflat verify` as its users meet it."""

import json
import shutil
import uuid

import fsspec
import pyarrow as pa
import pytest

import mapflat
from mapflat.operations.verify import verify
from mapflat.verification.filesystem import NumberedFiles
from tests.support.lake import Lake, cli, maps
from tests.support.s3 import bucket  # noqa: F401 - a fixture
from tests.support.tamper import Output, verdict_of


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_a_lake_with_every_status(lake):
    for name in ("good", "wrong", "gone", "unreadable"):
        lake.write(maps({"a": "x"}, kind=pa.map_(pa.string(), pa.string())), name=name)
    lake.run()
    Output(lake, "wrong").set("m_a", 0, "\x1b[2J\x9b")
    shutil.rmtree(lake.dest / "gone")
    (lake.source / "unreadable/part-00000.parquet").write_bytes(b"PAR1")
    lake.write(maps({}), name="new")
    before = snapshot(lake.root)

    done = cli("verify", lake.source, lake.dest, "--json")
    assert done.returncode == 1
    found = {each["name"]: each for each in json.loads(done.stdout)["datasets"]}
    assert {name: each["status"] for name, each in found.items()} == {
        "gone": "missing",
        "good": "verified",
        "new": "missing",
        "unreadable": "failed",
        "wrong": "differs",
    }
    assert found["wrong"]["difference"]["column"] == "m_a"
    assert "not migrated yet" in found["new"]["message"]
    assert "files are gone" in found["gone"]["message"]
    assert "Not verified: gone, new, unreadable, wrong" in done.stderr
    assert all(line.isprintable() for line in done.stderr.splitlines())
    changed = {path for path, _ in snapshot(lake.root).items() ^ before.items()}
    assert all(path.is_relative_to(lake.dest / "_mapflat") for path in changed)


def test_exit_statuses(lake):
    folder = lake.write(maps({"a": 1}))
    lake.migrate()
    done = cli("verify", folder, lake.dest)
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, "verified   d: 1 row, 1 column")
    assert cli("verify", lake.root / "nowhere", lake.dest).returncode == 2


def test_a_changed_source_is_compared_as_it_is_now(lake):
    lake.write(maps({"a": 1}))
    lake.migrate()
    lake.write(maps({"a": 1}), compression="gzip")
    assert verdict_of(lake).ok
    lake.write(maps({"a": 1}), maps({"a": 2}))
    assert verdict_of(lake).message == (
        "the output lacks 1 part of the source, such as part-00001.parquet. "
        ""
        "The source changed after it was migrated: migrate again."
    )


def test_the_flat_files_are_enough_without_the_state(lake):
    lake.write(maps({"a": 1}))
    lake.migrate()
    shutil.rmtree(lake.dest / "_mapflat")
    assert verdict_of(lake).ok


@pytest.mark.parametrize("name", ["a*", "a?", "a[b]", "a\\*", "a'b %20#é", "k=v{a,b}"])
def test_paths_are_literal(tmp_path, name):
    # Taken for a glob, the name would match this lake too.
    for lake, value in ((Lake(tmp_path / "ab"), 2), (Lake(tmp_path / name), 1)):
        lake.write(maps({"a": value}))
        lake.migrate()
    assert (verdict := verdict_of(lake)).ok, verdict.message
    assert not verdict.substitutes


@pytest.fixture
def remote(lake):
    root, files = f"memory://{uuid.uuid4().hex}", fsspec.filesystem("memory")
    lake.write(maps({"a": 1}), maps({"a": 2}))
    files.put(str(lake.source), f"{root}/source", recursive=True)
    places = f"{root}/source", f"{root}/dest", lake.config()
    assert mapflat.migrate(*places)[0].ok
    yield places
    files.rm(root, recursive=True)


def test_remote_files(lake, remote):
    (verdict,) = verify(*remote)
    assert (verdict.status, verdict.substitutes) == ("verified", ())
    changed = lake.write_file("x.parquet", maps({"a": 3})).read_bytes()
    fsspec.filesystem("memory").pipe_file(f"{remote[0]}/d/part-00001.parquet", changed)
    assert verify(*remote)[0].difference.source == "3"


def test_s3(lake, bucket):  # noqa: F811
    part = lake.write_file("x.parquet", maps(*({"a": n} for n in range(5)))).read_bytes()
    bucket.client.put_object(Bucket=bucket.name, Key="in/a[*]/part-0.parquet", Body=part)
    storage = {"source": bucket.options, "dest": bucket.options}
    config = mapflat.parse_config({"workers": 1, "storage": storage})
    assert mapflat.migrate(bucket.url("in"), bucket.url("out"), config)[0].ok
    (verdict,) = verify(bucket.url("in"), bucket.url("out"), config)
    assert (verdict.status, verdict.rows, verdict.substitutes) == ("verified", 5, ())


def test_an_outage_is_a_failure_and_no_reason_for_a_weaker_check(remote, monkeypatch):
    monkeypatch.delenv("MAPFLAT_TRACEBACK", raising=False)

    class Down:
        def read(self, start, end):
            raise ConnectionResetError("reset by peer")

    add = NumberedFiles.add
    monkeypatch.setattr(NumberedFiles, "add", lambda self, _, *rest: add(self, Down(), *rest))
    (verdict,) = verify(*remote)
    assert verdict.status == "failed"
    assert "storage failed: reset by peer" in verdict.message


def test_many_parts_and_columns_on_several_workers(lake):
    keys = {f"k{n}": n for n in range(300)}
    row = pa.table({name: maps(keys)["m"] for name in "mnop"})
    lake.write(*[row] * 70)
    lake.migrate()
    Output(lake).set("p_k299", 69, 0)
    (config := lake.root / "two.toml").write_text("workers = 2")
    done = cli("verify", lake.source, lake.dest, "--config", config)
    assert "row 69 (row 0 of part-00069.parquet), column p_k299" in done.stdout


def test_no_rows_and_no_values(lake):
    lake.write(maps(), name="none")
    lake.write(maps({}, {}), name="blank")
    lake.run()
    found = verify(lake.source, lake.dest, lake.config())
    assert [(each.status, each.rows) for each in found] == [("verified", 2), ("verified", 0)]
