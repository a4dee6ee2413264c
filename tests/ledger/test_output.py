"""What happens when DEST is not as mapflat left it."""

import json
import os
import shutil

import pytest

from mapflat.destinations import folder as switch
from mapflat.ledger.store import Store
from mapflat.storage import locate
from tests.support.faults import MIRROR, At, leftovers, run, statuses, visible, write_folders
from tests.support.lake import maps


def flip_a_byte(file):
    times, data = file.stat(), bytearray(file.read_bytes())
    data[10] ^= 1
    file.write_bytes(data)
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))


DAMAGE = {
    "missing": lambda file: file.unlink(),
    "truncated": lambda file: file.write_bytes(b"PAR1"),
    "altered in place": flip_a_byte,
    "folder gone": lambda file: shutil.rmtree(file.parents[1]),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_output_is_rebuilt(lake, damage):
    expected = write_folders(lake, [1, 2])
    lake.run()
    DAMAGE[damage](lake.files()[0])
    assert statuses(run(lake.source, lake.dest)) == ["published"]
    assert (visible(lake.dest), leftovers(lake.dest)) == (expected, [])


@pytest.mark.parametrize("damage", ["missing", "altered"])
def test_damaged_output_is_rebuilt_on_s3(lake, any_bucket, damage):
    expected, key = write_folders(lake, [1, 2]), "out/d/k=02/part-00000.parquet"
    run(lake.source, out := any_bucket.url("out"), any_bucket.toml())
    if damage == "missing":
        any_bucket.delete(key)
    else:
        any_bucket.put(key, any_bucket.get(key)[::-1])
    assert statuses(run(lake.source, out, any_bucket.toml())) == ["published"]
    assert visible(any_bucket) == expected


def test_a_copy_of_dest_is_still_current(lake):
    write_folders(lake, [1, 2])
    lake.run()
    copy = shutil.copytree(lake.dest, lake.root / "copy")
    assert statuses(run(lake.source, copy)) == ["unchanged"]


@pytest.mark.parametrize("when", ["before any run", "after a run", "during the run"])
@pytest.mark.parametrize("path", ["k=02/part-00000.parquet", "mine.csv"])
def test_a_foreign_file_is_never_overwritten(lake, when, path):
    foreign = lake.dest / "d" / path

    def plant():
        foreign.parent.mkdir(parents=True, exist_ok=True)
        foreign.write_bytes(b"mine")

    write_folders(lake, [1])
    if when == "after a run":
        lake.run()
    if when != "during the run":
        plant()
    write_folders(lake, [1, 2])
    outcome = lake.run(force=True, observer=At("validate", plant))["d"]
    assert (outcome.status, foreign.read_bytes()) == ("refused", b"mine")
    assert f"{foreign} is in the way" in outcome.message


def test_a_file_where_the_folder_would_be_is_left_alone(lake):
    write_folders(lake, [1])
    lake.dest.mkdir()
    (lake.dest / "d").write_bytes(b"mine")
    assert "is in the way" in lake.run()["d"].message
    assert (lake.dest / "d").read_bytes() == b"mine"


def test_side_files_in_the_output_survive_a_new_version(lake):
    write_folders(lake, [1, 2])
    lake.run()
    (lake.dest / "d/_README").write_bytes(b"mine")
    expected = write_folders(lake, [2, 3], version=2)
    assert statuses(run(lake.source, lake.dest, MIRROR)) == ["published"]
    assert visible(lake.dest) == expected
    assert sorted(path.name for path in (lake.dest / "d").iterdir()) == ["_README", "k=02", "k=03"]


def test_a_killed_workers_draft_is_not_published(lake):
    write_folders(lake, [1, 2])

    def leave_a_draft():
        (folder,) = lake.dest.glob("_mapflat/incoming/*/k=01")
        (folder / ".mapflat-0123.tmp").write_bytes(b"half")

    lake.migrate(observer=At("validate", leave_a_draft))
    assert leftovers(lake.dest) == []


@pytest.fixture
def stopped_switch(lake, monkeypatch):
    """A run that recorded its switch and got no further. Gives the old rows and the new."""
    old = write_folders(lake, [1, 2])
    lake.run()
    new = write_folders(lake, [1, 2, 3], version=2)

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(switch._FolderSwitch, "switch", interrupt)
        lake.run()
    return old, new


def test_a_switch_that_lost_a_file_leaves_the_old_version_until_it_is_rebuilt(lake, stopped_switch):
    old, new = stopped_switch
    next(lake.dest.glob("_mapflat/incoming/*/k=03/*")).unlink()
    seen = []
    observer = At("convert", lambda: seen.extend(visible(lake.dest)))
    assert statuses(run(lake.source, lake.dest, observer=observer)) == ["published"]
    assert (seen, visible(lake.dest), leftovers(lake.dest)) == (old, new, [])


def test_finishing_a_switch_spares_a_file_put_in_its_way_since(lake, stopped_switch):
    (foreign := lake.dest / "d/k=03/part-00000.parquet").parent.mkdir()
    foreign.write_bytes(b"mine")
    for _ in range(2):
        assert "is in the way" in lake.run()["d"].message
    assert foreign.read_bytes() == b"mine"


def test_another_lakes_dataset_of_the_same_name_is_not_replaced(lake):
    expected = write_folders(lake, [1])
    lake.run()
    write_folders(lake, [5, 6])
    other = lake.source.rename(lake.root / "other")
    assert "already has a dataset of this name" in statuses(run(other, lake.dest))[0]
    assert visible(lake.dest) == expected
    assert statuses(run(other, lake.dest, force=True)) == ["published"]


@pytest.mark.parametrize(
    ("record", "cause"), [("{", "damaged"), (json.dumps({"format": 99}), "Upgrade mapflat")]
)
def test_an_unreadable_state_refuses_only_its_dataset(lake, record, cause):
    for name in "de":
        write_folders(lake, [1], name=name)
    lake.run()
    (state,) = lake.dest.glob("_mapflat/datasets/d-*")
    state.write_text(record)
    outcomes = lake.run()
    assert [outcome.status for outcome in outcomes.values()] == ["refused", "unchanged"]
    assert (cause in outcomes["d"].message, state.read_text()) == (True, record)
    problems = []
    assert [each.name for each in Store(locate(lake.dest)).states(problems.append)] == ["e"]
    assert [problem.part for problem in problems] == [str(state)]


@pytest.mark.parametrize("lost", ["_mapflat/**/*.json", "d/*.parquet", "**/*.*"])
def test_files_that_a_power_cut_left_empty_are_made_again(lake, lost):
    lake.write(maps({"a": 1}))
    expected = lake.migrate()
    for file in lake.dest.glob(lost):
        file.write_bytes(b"")
    assert lake.migrate().equals(expected)
    assert lake.run()["d"].status == "unchanged"
