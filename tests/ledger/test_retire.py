"""From verdicts to deleting the originals, and changing rules once they are gone."""

import errno
import json
import os
import subprocess

import numpy as np
import pyarrow as pa
import pytest

import mapflat
from mapflat.ledger.store import Store
from tests.support.days import add_day, expire, migrate_days, published_ids, table_of, tree
from tests.support.faults import MIRROR, audit
from tests.support.lake import cli, maps, read
from tests.support.tamper import Output

ERASE = 'defaults.columns.m.exclude_keys = ["email"]\n'


def verify(lake, toml="", **options):
    (verdict,) = mapflat.verify(lake.source, lake.dest, lake.config(toml), **options)
    return verdict


def retire(lake, toml="", **options):
    """The days that may go, and the reasons by name."""
    result = mapflat.retire(lake.source, lake.dest, lake.config(toml), **options)
    days = [int(file.split("day=")[1].split("/")[0]) for file in result.files]
    return days, {each.name: each.reason for each in result.blocked}


def status_of(lake, toml=""):
    return mapflat.status(lake.source, lake.dest, lake.config(toml)).datasets[0]


def test_a_hidden_file_that_may_hold_rows_is_named(lake):
    migrate_days(lake, 1)
    lake.write_file("d/day=1/_late.parquet", pa.table({"n": [1]}))
    (lake.source / "d/day=1/._part-0.parquet").write_bytes(b"left by macOS")
    verify(lake)
    assert retire(lake) == ([1], {"d/day=1/_late.parquet": "hidden file"})
    assert "_late.parquet: hidden file" in status_of(lake).warnings[0]


def test_verify_new_compares_only_what_has_no_verdict(lake):
    migrate_days(lake, 1, 2)
    assert verify(lake, new=True).parts_compared == 2
    add_day(lake, 3, keys="ab")  # the old files are copied, with their verdicts
    lake.migrate()
    assert (status_of(lake).verified.parts, verify(lake, new=True).parts_compared) == (2, 1)
    assert (verify(lake, new=True).parts_compared, verify(lake).parts_compared) == (0, 3)
    assert [e["outcome"] for e in audit(lake.dest)].count("verified") == 3


@pytest.mark.parametrize("again", ["force", "rule", "widening"])
def test_rows_that_are_encoded_again_need_a_new_verdict(lake, again):
    lake.write_file("d/day=1/part-0.parquet", pa.table({"n": pa.array([1], pa.int32())}))
    lake.migrate()
    verify(lake)
    if again == "widening":
        lake.write_file("d/day=2/part-0.parquet", pa.table({"n": [2**40]}))
    toml = "defaults.max_keys = 5" if again == "rule" else ""
    lake.migrate(toml, force=again == "force")
    assert status_of(lake, toml).verified.parts == 0


def test_rows_without_an_original_are_checked_by_checksum(lake):
    migrate_days(lake, 1, 2)
    expire(lake, 1)
    done = cli("verify", lake.source, lake.dest, "--workers", "1")
    assert "1 part compared, 1 without an original checked by checksum" in done.stdout
    Output(lake).set("m_a", 0, 7)
    assert "does not have the checksum" in verify(lake).message


def test_a_difference_is_recorded_and_blocks_until_it_is_mended(lake, monkeypatch):
    def off_by_one(leaf, *_):
        return leaf.with_data(leaf.data + 1, leaf.valid) if leaf.pool is None else leaf

    with monkeypatch.context() as patch:  # a fault in reading passes the four checks
        patch.setattr("mapflat.parquet.conform.adapt", off_by_one)
        migrate_days(lake, 1)
    assert "differ" in retire(lake)[1]["d"]
    assert (status_of(lake).status, audit(lake.dest)[-1]["outcome"]) == ("failed", "differs")
    assert verify(lake, new=True).status == "differs"
    lake.migrate(force=True)
    assert retire(lake) == ([1], {})


def test_on_a_dest_that_cannot_be_written_nothing_is_recorded_or_retired(lake, monkeypatch):
    def read_only(*_):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    migrate_days(lake, 1)
    monkeypatch.setattr(Store, "write", read_only)
    verdict = verify(lake)
    assert verdict.ok and "Read-only" in verdict.not_recorded
    days, blocked = retire(lake)
    assert not days and "Read-only" in blocked["d"]


def test_all_that_is_not_covered_is_named_and_kept(lake):
    add_day(lake, 1, keys=("a", "email"))
    add_day(lake, 2, name="scratch")
    (lake.source / "d/day=1/notes.csv").write_text("x")
    (lake.source / "loose.csv").write_text("x")
    (config := lake.root / "rules.toml").write_text(
        toml := f"{ERASE}[datasets.scratch]\nskip = true"
    )
    lake.migrate(toml)
    printed = cli("verify", lake.source, lake.dest, "--config", config).stdout
    assert all(text in printed for text in ("scratch", "notes.csv", "loose.csv", "email"))
    assert "do not delete it whole" in printed
    days, blocked = retire(lake, toml)
    assert (days, set(blocked)) == ([], {"d", "scratch", "d/day=1/notes.csv", "loose.csv"})
    assert retire(lake, toml, accept_dropped=True)[0] == [1]


def test_retire_lists_part_by_part_and_deletes_nothing(lake):
    migrate_days(lake, 1, 2, 3)
    add_day(lake, 2, 20)
    add_day(lake, 4)
    lake.files()[2].unlink()
    before = tree(lake.source)
    days, blocked = retire(lake)
    assert (days, tree(lake.source)) == ([1], before)
    assert [reason.split()[-1] for reason in blocked.values()] == [
        "migrated",
        "missing",
        "migrated",
    ]
    assert audit(lake.dest)[-1]["parts"][0]["path"] == "day=1/part-0.parquet"


def test_a_verdict_does_not_outlast_its_files_checksum(lake, monkeypatch):
    migrate_days(lake, 1, 2)
    verify(lake)
    monkeypatch.setattr("mapflat.ledger.integrity.is_same_file", lambda *_: True)  # silent decay
    data = bytearray(lake.files()[0].read_bytes())
    data[30] ^= 1
    lake.files()[0].write_bytes(data)
    days, blocked = retire(lake)
    assert days == [2] and "lost its checksum" in blocked["d/day=1/part-0.parquet"]


def test_nothing_is_retired_where_its_rows_would_follow_it(lake):
    migrate_days(lake, 1, 2, toml=MIRROR)
    assert "mirror" in retire(lake, MIRROR)[1]["d"]


def test_the_list_is_for_xargs(lake):
    lake.write_file("my table/k=a b\n'c/part-0.parquet", table_of(1))
    lake.run()
    done = cli("retire", lake.source, lake.dest)
    assert (done.returncode, done.stderr.split(" (")[0]) == (0, "1 file")
    assert json.loads(cli("retire", lake.source, lake.dest, "--json").stdout)["blocked"] == []
    subprocess.run(["xargs", "-0", "rm"], input=done.stdout, text=True, check=True)
    assert not list(lake.source.rglob("*.parquet"))
    assert lake.unflatten("my table")["id"].to_pylist() == [1]


def test_new_rows_after_retiring_are_never_taken_for_an_overwrite(lake):
    migrate_days(lake, 1)
    retire(lake)
    add_day(lake, 1, 10)  # the user deleted the part, and a writer took its name
    assert "were retired" in lake.run()["d"].message
    assert published_ids(lake) == [1]


def test_rows_that_were_refused_and_then_vanished_need_attention(lake):
    migrate_days(lake, 1)
    add_day(lake, 2).write_bytes(b"junk")
    assert lake.run()["d"].status == "refused"
    expire(lake, 2)
    migrate_days(lake, 3)
    assert "day=2/part-0.parquet, left the source" in status_of(lake).warnings[0]


def test_an_erasure_after_the_originals_are_gone(lake):
    strings = pa.map_(pa.string(), pa.string())
    lake.write_file("d/day=1/part-0.parquet", maps({"a": "x", "email": "a@b.test"}, kind=strings))
    lake.migrate()
    expire(lake, 1)
    assert status_of(lake, ERASE).status == "stale"
    assert lake.migrate(ERASE).to_pylist() == [{"m_a": "x"}]
    assert lake.unflatten().to_pylist() == [{"m": [("a", "x")], "day": "1"}]
    lake.migrate(ERASE, force=True)
    assert any(b"a@b.test" in (data or b"") for data in tree(lake.dest).values())
    mapflat.prune(lake.dest)
    assert not any(b"a@b.test" in (data or b"") for data in tree(lake.dest).values())


def test_a_fault_in_nesting_published_rows_again_is_caught(lake, monkeypatch):
    add_day(lake, 1, 1, 2, keys="ab")
    before = lake.migrate()
    expire(lake, 1)
    monkeypatch.setattr("mapflat.flatten.rebuild._transposition", unshuffled)
    assert "differs from its flat columns" in lake.run("defaults.max_keys = 9")["d"].message
    assert lake.flat().equals(before)


def unshuffled(rows, items):
    return np.arange(rows * items), np.arange(rows + 1) * items


def test_the_whole_path_on_s3(lake, any_bucket):
    def run(command, toml="", **options):
        config = lake.config(toml + any_bucket.toml())
        return command(any_bucket.url("in"), any_bucket.url("out"), config, **options)

    add_day(lake, 1, keys=("a", "email"))
    any_bucket.upload(lake.source, "in")
    assert run(mapflat.migrate)[0].ok and run(mapflat.verify)[0].ok
    assert run(mapflat.retire).files == [any_bucket.url("in/d/day=1/part-0.parquet")]
    any_bucket.delete("in/d/day=1/part-0.parquet")
    expire(lake, 1)
    add_day(lake, 2, keys="ab")
    any_bucket.upload(lake.source, "in")
    assert run(mapflat.migrate)[0].parts.expired == 1
    assert run(mapflat.migrate, ERASE)[0].status == "published"
    assert len(mapflat.prune(any_bucket.url("out"), lake.config(any_bucket.toml()))) == 1
    assert run(mapflat.verify, ERASE)[0].ok
    files = sorted(any_bucket.download("out", lake.dest).rglob("*.parquet"))
    assert [read(file).to_pylist() for file in files] == [
        [{"id": 1, "m_a": 1, "m_b": None}],
        [{"id": 2, "m_a": 2, "m_b": 2}],
    ]
