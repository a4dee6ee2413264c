"""Each reason for which `retire` keeps a part that is migrated and verified."""

import shutil

import pytest
from deltalake import write_deltalake
from msgspec.structs import replace

import mapflat
from mapflat.destinations import switching
from mapflat.ledger.manifest import PartVerdict
from mapflat.ledger.records import now
from mapflat.ledger.safety import verdicts_of
from mapflat.operations import retire as retire_module
from tests.support.days import add_day, expire, migrate_days, table_of
from tests.support.versions import file_set, version


def retire(lake, toml="", **options):
    return mapflat.retire(lake.source, lake.dest, lake.config(toml), **options)


def only_reason(retirement):
    assert retirement.files == []
    (blocked,) = retirement.blocked
    return blocked.reason


@pytest.fixture
def verified(lake):
    """A lake with one day, migrated and verified, and not yet retired."""
    migrate_days(lake, 1)
    assert mapflat.verify(lake.source, lake.dest, lake.config())[0].ok
    return lake


@pytest.mark.parametrize(
    ("in_each_file", "expected"),
    [
        (["verified", "verified"], {"a": "verified"}),
        (["verified", None], {}),
        (["differs", None], {"a": "differs"}),
        (["differs", "verified"], {"a": "differs"}),
    ],
)
def test_a_part_in_several_files_needs_a_verdict_in_each(in_each_file, expected):
    file_sets = []
    for number, status in enumerate(in_each_file):
        verdicts = {"a": PartVerdict(status, now())} if status else {}
        file_sets.append(replace(file_set(f"file {number}", "a"), verdicts=verdicts))
    assert verdicts_of(version(*file_sets)) == expected


def test_nothing_is_retired_under_other_settings(verified):
    assert "the settings changed" in only_reason(retire(verified, "defaults.max_keys = 5"))


def test_nothing_is_retired_while_a_run_would_be_refused(verified):
    verified.write_file("d/month=1/part-0.parquet", table_of(2))
    assert "partition keys changed" in only_reason(retire(verified))


def test_nothing_is_retired_during_a_switch(verified, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    add_day(verified, 2)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(switching, "_carry_out", interrupt)
        verified.run()
    assert only_reason(retire(verified)) == "a run stopped while publishing"


def test_another_source_of_the_same_name_is_not_retired_after_a_rollback(lake):
    migrate_days(lake, 1)
    migrate_days(lake, 2)
    mapflat.rollback(lake.dest, "d")
    expire(lake, 1)
    lake.source = shutil.move(lake.source, lake.root / "moved")
    assert "DEST has a dataset of this name" in only_reason(retire(lake))


@pytest.mark.parametrize("changed", ["source", "output"])
def test_a_change_while_the_checksums_are_read_stops_the_listing(verified, monkeypatch, changed):
    def change_meanwhile(*_):
        if changed == "source":
            add_day(verified, 1, 10)
        else:
            verified.migrate(force=True)
        return set()

    monkeypatch.setattr(retire_module, "check_and_note_altered", change_meanwhile)
    assert "changed meanwhile" in only_reason(retire(verified))


def test_a_part_stays_on_record_as_retired_when_more_are_retired(verified):
    retire(verified)
    migrate_days(verified, 2)
    assert len(retire(verified).files) == 2
    add_day(verified, 1, 10)
    assert "were retired" in verified.run()["d"].message


def test_a_table_is_not_retired_while_its_output_has_rows_that_it_removed(lake):
    table = lake.source / "d"
    write_deltalake(table, table_of(1, 2), partition_by=["id"])
    lake.migrate()
    assert mapflat.verify(lake.source, lake.dest, lake.config())[0].ok
    write_deltalake(table, table_of(1).slice(0, 0), mode="overwrite", predicate="id = 2")
    assert "the source changed" in only_reason(retire(lake))

    lake.migrate()
    mapflat.rollback(lake.dest, "d")
    assert only_reason(retire(lake)) == "a rollback withdrew its snapshot"


def test_one_altered_file_keeps_a_whole_table(lake, monkeypatch):
    write_deltalake(lake.source / "d", table_of(1, 2), partition_by=["id"])
    lake.migrate()
    assert len(lake.files()) == 2
    monkeypatch.setattr(retire_module, "check_and_note_altered", lambda _, files, __: {files[0]})
    assert "has lost its checksum" in only_reason(retire(lake))
