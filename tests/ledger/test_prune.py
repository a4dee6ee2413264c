"""`prune` deletes the retained last copies, and nothing else does."""

import json
import shutil
from datetime import timedelta

import pytest

import mapflat
from mapflat.destinations import pruning, switching
from mapflat.destinations.locking import locked
from mapflat.errors import RefusedError, UsageError
from mapflat.workspace import open_store
from tests.support.days import add_day, expire, migrate_days, published_ids, stored_ids, tree
from tests.support.faults import MIRROR, audit, leftovers
from tests.support.lake import cli
from tests.support.table_readers import as_toml


def overwrite_twice(lake, toml=""):
    migrate_days(lake, 1, 2, toml=toml)
    for row in (10, 100):
        add_day(lake, 1, row)
        lake.migrate(toml)


def days_later(monkeypatch, days):
    later = pruning.now() + timedelta(days=days)
    monkeypatch.setattr(pruning, "now", lambda: later)


def test_replaced_rows_stay_until_they_are_pruned(lake):
    overwrite_twice(lake, "defaults.keep_versions = 0")
    assert stored_ids(lake) == [1, 2, 10, 100]
    awaiting = mapflat.status(lake.source, lake.dest).totals.prunable_bytes
    before = tree(lake.dest)
    dry_run = cli("prune", lake.dest, "--dry-run")
    assert "only copy of day=1/part-0.parquet" in dry_run.stdout and tree(lake.dest) == before

    (pruned,) = json.loads(cli("prune", lake.dest, "--json").stdout)["datasets"]
    assert (pruned["bytes"], len(pruned["files"])) == (awaiting, 2)
    assert (stored_ids(lake), leftovers(lake.dest)) == ([2, 100], [])
    assert audit(lake.dest)[-1]["outcome"] == "pruned"
    assert cli("prune", lake.dest).stdout == "Nothing to prune.\n"
    assert lake.run()["d"].status == "unchanged"


def test_under_mirror_keep_versions_alone_decides(lake):
    overwrite_twice(lake, MIRROR)
    assert stored_ids(lake) == [2, 10, 100]


def test_expired_rows_and_a_copy_for_rollback_are_not_pruned(lake):
    migrate_days(lake, 1, 2)
    expire(lake, 1)
    add_day(lake, 3, keys="ab")
    lake.migrate()
    assert mapflat.prune(lake.dest) == []
    mapflat.rollback(lake.dest, "d")
    assert published_ids(lake) == [1, 2]


def test_an_age_spares_what_was_replaced_since(lake, monkeypatch):
    overwrite_twice(lake)
    days_later(monkeypatch, 29)
    assert mapflat.prune(lake.dest, older_than="30d") == []
    assert mapflat.prune(lake.dest, lake.config('defaults.prune_after = "30d"')) == []
    assert len(mapflat.prune(lake.dest, older_than="4w")) == 1
    with pytest.raises(UsageError, match="not an age"):
        mapflat.prune(lake.dest, older_than="30")


def test_only_the_setting_lets_a_migration_prune(lake, monkeypatch):
    overwrite_twice(lake, toml := 'defaults.prune_after = "30d"')
    assert stored_ids(lake) == [1, 2, 10, 100]
    days_later(monkeypatch, 31)
    lake.run()
    assert stored_ids(lake) == [1, 2, 10, 100]
    assert lake.run(toml)["d"].status == "unchanged"
    assert stored_ids(lake) == [2, 100]


def test_nothing_is_pruned_while_a_published_file_is_missing(lake):
    overwrite_twice(lake)
    lake.files()[0].unlink()
    (result,) = mapflat.prune(lake.dest)
    assert (result.status, stored_ids(lake)) == ("refused", [1, 2, 10])


def test_select_leaves_other_datasets_alone(lake):
    for row in (1, 10):
        add_day(lake, 1, row)
        add_day(lake, 1, -row, name="e")
        lake.run()
    assert [result.name for result in mapflat.prune(lake.dest, select="e")] == ["e"]
    assert stored_ids(lake) == [-10, 1, 10]


def test_after_a_rule_only_what_it_dropped_is_called_the_only_copy(lake):
    add_day(lake, 1, keys=("a", "email"))
    lake.migrate()
    lake.migrate('defaults.columns.m.exclude_keys = ["email"]')
    printed = cli("prune", lake.dest, "--dry-run").stdout
    assert "the only copy of what rules dropped: keys of m" in printed
    assert "day=1/part-0.parquet" not in printed

    (pruned,) = mapflat.prune(lake.dest)
    assert pruned.parts == () and "email" in pruned.dropped[0]
    assert audit(lake.dest)[-1]["parts"] == []


@pytest.mark.parametrize("given_by", ["option", "setting", "run"])
def test_an_age_prunes_the_old_and_spares_the_young_of_one_dataset(lake, monkeypatch, given_by):
    migrate_days(lake, 1)
    add_day(lake, 1, 10)
    lake.migrate()
    between = pruning.now()
    add_day(lake, 1, 100)
    lake.migrate()
    monkeypatch.setattr(pruning, "now", lambda: between + timedelta(days=30))

    if given_by == "option":
        mapflat.prune(lake.dest, lake.config('defaults.prune_after = "1s"'), older_than="30d")
    elif given_by == "setting":
        mapflat.prune(lake.dest, lake.config('defaults.prune_after = "30d"'))
    else:
        lake.run('defaults.prune_after = "30d"')
    assert (stored_ids(lake), leftovers(lake.dest)) == ([10, 100], [])


def test_last_copies_alone_call_for_no_run(lake):
    overwrite_twice(lake)
    store = open_store(lake.dest, lake.config())
    assert not pruning.has_files_to_prune(store.load("d"), lake.config().settings("d"))


def test_pruning_does_not_end_a_rollback(lake):
    migrate_days(lake, 1)
    migrate_days(lake, 2)
    mapflat.rollback(lake.dest, "d")
    assert mapflat.prune(lake.dest)[0].parts == ("day=2/part-0.parquet",)
    assert (lake.run()["d"].status, published_ids(lake)) == ("unchanged", [1])


def test_pruning_forgets_neither_expired_parts_nor_a_failure(lake):
    overwrite_twice(lake)
    expire(lake, 2)
    lake.run()
    junk = add_day(lake, 3)
    junk.write_bytes(b"junk")
    lake.run()
    assert mapflat.prune(lake.dest)[0].status == "pruned"
    assert mapflat.status(lake.source, lake.dest).datasets[0].status == "failed"

    junk.unlink()
    add_day(lake, 2, 20)
    assert "late rows, or a rewrite" in lake.run()["d"].message


def test_damage_stops_a_dry_run_and_pruning_by_a_run_too(lake):
    overwrite_twice(lake)
    lake.files()[0].unlink()
    assert mapflat.prune(lake.dest, dry_run=True)[0].status == "refused"
    store = open_store(lake.dest, lake.config())
    with pytest.raises(RefusedError, match="is missing"):
        pruning.prune_dataset(store, store.load("d"), None, "run")
    assert stored_ids(lake) == [1, 2, 10]


def test_nothing_is_pruned_while_the_log_of_a_table_is_missing(lake):
    for row in (1, 10):
        add_day(lake, 1, row)
        lake.run(as_toml("delta"))
    shutil.rmtree(lake.dest / "d/_delta_log")
    (result,) = mapflat.prune(lake.dest)
    assert result.status == "refused" and "log of the table d is missing" in result.message


def test_another_file_in_the_output_neither_stops_pruning_nor_is_pruned(lake):
    overwrite_twice(lake)
    other = lake.dest / "d/day=1/mine.csv"
    other.write_text("mine")
    assert mapflat.prune(lake.dest)[0].status == "pruned"
    assert other.read_text() == "mine"


def test_a_switch_that_was_stopped_is_finished_first(lake, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    migrate_days(lake, 1)
    add_day(lake, 1, 10)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(switching, "_carry_out", interrupt)
        lake.run()
    assert mapflat.prune(lake.dest)[0].status == "pruned"
    assert published_ids(lake) == stored_ids(lake) == [10]


def test_pruning_waits_for_the_run_that_has_the_dataset(lake):
    def give_up():
        raise KeyboardInterrupt

    overwrite_twice(lake)
    store = open_store(lake.dest, lake.config())
    with locked(store, "d", pytest.fail), pytest.raises(KeyboardInterrupt):
        mapflat.prune(lake.dest, waiting=give_up)
    assert stored_ids(lake) == [1, 2, 10, 100]


def test_a_damaged_state_is_a_failure_and_its_files_stay(lake):
    overwrite_twice(lake)
    next(lake.dest.glob("_mapflat/datasets/*.json")).write_text("{")
    (result,) = mapflat.prune(lake.dest)
    assert (result.status, stored_ids(lake)) == ("failed", [1, 2, 10, 100])
