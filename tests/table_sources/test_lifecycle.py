"""A table from its first migration to its deletion."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

import mapflat
from mapflat.operations.readiness import disappearance_of, require_settled, wait_for_lake
from mapflat.operations.watch import look_at
from mapflat.workspace import Workspace
from tests.support.source_tables import DeltaLog, delta_field, last_run, require_rows

LIBRARIES_USED = """
import sys
import mapflat

for name in sys.argv[3:]:
    sys.modules[name] = None
for outcome in mapflat.migrate(*sys.argv[1:3], {"workers": 1}):
    print(outcome.status, outcome.message)
print([name for name in ("deltalake", "pyiceberg") if sys.modules.get(name)])
"""


def days(*numbers):
    return pa.table({"day": numbers, "id": [10 * number for number in numbers]})


@pytest.fixture(params=["delta", "iceberg"])
def append(request, lake, create_iceberg):
    """Commits rows to the table `d`, which is partitioned by day."""
    if request.param == "delta":
        folder = lake.source / "d"
        return lambda rows: write_deltalake(folder, rows, mode="append", partition_by=["day"])
    table = create_iceberg(days(0).schema)
    table.update_spec().add_identity("day").commit()
    return table.append


def in_a_new_process(lake, *missing_libraries):
    command = [sys.executable, "-c", LIBRARIES_USED, lake.source, lake.dest, *missing_libraries]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_a_new_partition_leaves_the_old_files_alone(lake, append):
    append(days(1, 2))
    lake.migrate()
    before = {file: file.stat().st_ino for file in lake.files()}
    append(days(3))
    lake.migrate()
    assert len(lake.files()) == 3
    assert before.items() <= {file: file.stat().st_ino for file in lake.files()}.items()
    assert last_run(lake)["figures"]["rows_converted"] == 1
    assert len(lake.migrate("[defaults]\nfold_partitions = true")) == 3
    assert len(lake.files()) == 1


def test_a_library_is_imported_only_for_a_table_that_changed(lake, append):
    lake.write(days(0), name="plain")
    append(days(1))
    assert 'pip install "mapflat[' in in_a_new_process(lake, "deltalake", "pyiceberg")
    assert not in_a_new_process(lake).endswith("[]\n")
    assert in_a_new_process(lake).endswith("[]\n")


def test_a_commit_is_due_at_once_and_stays_so_for_its_run(lake):
    write_deltalake(lake.source / "d", days(1))
    lake.migrate()
    write_deltalake(lake.source / "d", days(2), mode="overwrite")
    workspace = Workspace.open(lake.source, lake.dest)
    seen = look_at(workspace, workspace.find("d"))
    now = time.time()
    assert seen.needs_run
    assert (
        wait_for_lake(seen, disappearance_of(seen, None, now), now, workspace.config.tuning) is None
    )
    require_settled(seen, "")


def test_the_output_follows_the_log_whatever_the_policy(lake):
    folder = lake.source / "d"
    write_deltalake(folder, days(1, 2), partition_by=["day"])
    policy = '[defaults]\nsource_changes = "append"'
    lake.migrate(policy)
    DeltaTable(folder).delete()
    assert lake.migrate(policy).to_pydict() == {"day": [], "id": []}
    write_deltalake(folder, days(3), mode="append")
    lake.migrate(policy)
    require_rows(lake, days(3), policy)


def test_a_new_identity_is_another_source(lake):
    write_deltalake(lake.source / "d", days(1))
    lake.migrate()
    shutil.rmtree(lake.source / "d")
    write_deltalake(lake.source / "d", days(2))
    assert "another table" in lake.run()["d"].message
    assert lake.flat()["day"].to_pylist() == [1]
    assert lake.migrate(force=True)["day"].to_pylist() == [2]


def test_a_rollback_holds_until_the_next_commit(lake):
    log = DeltaLog(lake.source / "d", [delta_field("id", "long")])
    file = log.add(days(1, 2, 3))
    lake.migrate()
    log.delete(file, [0])
    lake.migrate()
    mapflat.rollback(lake.dest, "d")
    assert lake.run()["d"].status == "unchanged"
    assert len(lake.flat()) == 3
    log.delete(file, [0, 1])
    assert lake.migrate()["id"].to_pylist() == [30]


def test_retire_lists_all_files_of_a_table_or_none(lake, append):
    def retire():
        return mapflat.retire(lake.source, lake.dest, lake.config())

    append(days(1))
    lake.migrate()
    append(days(2))
    assert [each.name for each in retire().blocked] == ["d"]
    assert not retire().files
    lake.migrate()
    stray = lake.write_file("d/backup/old.parquet", days(9))
    assert "backup/old.parquet" in retire().blocked[0].reason
    stray.unlink()
    assert set(map(Path, retire().files)) == {p for p in lake.source.rglob("*") if p.is_file()}


@pytest.mark.parametrize("order", [list, reversed])
def test_deleting_a_retired_table_file_by_file_drops_no_row(lake, append, order):
    append(days(1))
    append(days(2))
    lake.migrate()
    for file in order(mapflat.retire(lake.source, lake.dest, lake.config()).files):
        os.remove(file)
        outcomes = lake.run()
        assert {outcome.status for outcome in outcomes.values()} <= {"refused", "unchanged"}
    assert outcomes["d"].status == "unchanged"
    require_rows(lake, days(1, 2))
    assert lake.migrate('[defaults.columns.id]\nrename = "key"')["key"].to_pylist() == [10, 20]
