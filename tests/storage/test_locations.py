"""One suite for every kind of store."""

import pickle
import random
import threading
import uuid

import fsspec
import pytest
from fsspec.implementations.local import LocalFileSystem

from mapflat.errors import UsageError
from mapflat.storage import locate
from mapflat.storage.ranges import RangeFile
from tests.support.faults import QUICK_WAITS
from tests.support.s3 import SERVERS, Bucket

AWKWARD = ["a*", "a?", "a[b]", "ab", "it's", "100%", "%41", "a#b", "a b", "a+b", "表", "данные"]


class Disk(LocalFileSystem):
    """An fsspec store with real folders and renaming, as HDFS and SFTP have."""

    protocol = "disk"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("disk://"))


fsspec.register_implementation("disk", Disk, clobber=True)


@pytest.fixture(params=["local", "memory", "disk", *SERVERS])
def root(request, tmp_path):
    urls = {"local": tmp_path, "memory": f"memory://{uuid.uuid4()}", "disk": f"disk://{tmp_path}"}
    if request.param in urls:
        return locate(urls[request.param], tuning=QUICK_WAITS) / "top"
    bucket = Bucket(request.param)
    return locate(bucket.url("top"), bucket.options, QUICK_WAITS)


def paths(entries):
    return sorted(entry.path for entry in entries)


def test_nothing_is_where_nothing_was_written(root):
    assert (root.listing().files, root.listing().folders, root.walk()) == ([], [], [])
    assert root.stat() is None
    assert not root.is_folder()
    with pytest.raises(FileNotFoundError):
        (root / "absent").read()
    (root / "absent").delete()
    root.delete_tree()


def test_files_and_folders_are_told_apart(root):
    for path in ("a/b/c", "a/d", "ab"):
        (root / path).write(b"x")
    assert (root.listing().folders, paths(root.listing().files)) == (["a"], ["ab"])
    assert paths((root / "a").walk()) == ["b/c", "d"]
    assert (root / "a").is_folder()
    assert (root / "a").stat() is None
    assert not (root / "ab").is_folder()
    assert (root / "ab").listing().files == []


def test_ranges_are_read(root):
    file = root / "f"
    file.write(b"0123456789")
    spans = [(0, None), (0, 3), (4, 7), (7, None), (5, 5)]
    assert [file.read(*span) for span in spans] == [b"0123456789", b"012", b"456", b"789", b""]
    ranges = RangeFile(file, 10)
    ranges.fetch([(6, 8), (1, 3)])
    assert [bytes(ranges.view(*span)) for span in [(1, 3), (6, 8), (7, 10)]] == [
        b"12",
        b"67",
        b"789",
    ]


def test_an_empty_file_is_a_file(root):
    (root / "f").write(b"")
    assert ((root / "f").stat().size, (root / "f").read()) == (0, b"")


def test_names_are_literal(root):
    for name in AWKWARD:
        (root / name / name).write(name.encode())
    assert sorted(root.listing().folders) == sorted(AWKWARD)
    for number, name in enumerate(AWKWARD):
        assert paths((root / name).listing().files) == [name]
        (root / name / name).move_to(root / name / f"{name}2")
        assert (root / name / f"{name}2").read() == name.encode()
        (root / name).delete_tree()
        assert paths(root.walk()) == sorted(f"{n}/{n}" for n in AWKWARD[number + 1 :])


def test_more_than_a_page_of_files_is_listed(root):
    names = sorted(f"{AWKWARD[n % len(AWKWARD)]}{n}" for n in range(1005))
    list(root.concurrently(lambda name: (root / name).write(b"x"), [*names, "z/last"]))
    listing = root.listing()
    assert (paths(listing.files), listing.folders) == (names, ["z"])
    assert paths(root.walk()) == sorted([*names, "z/last"])


def test_a_replaced_file_is_seen(root):
    file = root / "f"
    file.write(b"old")
    (before,) = root.listing().files
    file.write(b"new")
    (after,) = root.listing().files
    assert before.stamp != after.stamp == file.stat().stamp
    assert file.read() == b"new"


def test_a_large_file_is_streamed_and_copied(root, tmp_path):
    data = random.Random(1).randbytes(17 << 20)
    with (root / "big").create() as out:
        for start in range(0, len(data), 3_000_000):
            out.write(memoryview(data)[start : start + 3_000_000])
        assert (root / "big").stat() is None
    (root / "big").copy_to(root / "copy")
    (root / "copy").move_to(locate(tmp_path / "here"))
    assert (tmp_path / "here").read_bytes() == data
    assert paths(root.walk()) == ["big"]


@pytest.mark.parametrize("size", [10, 9 << 20])
def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(root, size):
    (root / "f").write(b"old")
    with pytest.raises(KeyboardInterrupt), (root / "f").create() as out:
        out.write(bytes(size))
        raise KeyboardInterrupt
    assert (root / "f").read() == b"old"
    assert (paths(root.walk()), root.unfinished_uploads()) == (["f"], [])


def test_copying_twice_leaves_one_copy(root):
    (root / "f").write(b"x")
    for _ in range(2):
        (root / "f").copy_to(root / "g")
    assert paths(root.walk()) == ["f", "g"]


def test_a_location_can_be_sent_to_a_worker(root):
    (root / "f").write(b"x")
    assert pickle.loads(pickle.dumps(root / "f")).read() == b"x"


def test_a_lock_has_one_holder_at_a_time(root):
    events, waiting = [], threading.Event()

    def second():
        with (root / "lock").lock(waiting.set) as still_held:
            events.append(("second", still_held()))

    thread = threading.Thread(target=second)
    with (root / "lock").lock(pytest.fail) as still_held:
        thread.start()
        assert waiting.wait(60)
        events.append(("first", still_held()))
    thread.join()
    assert events == [("first", True), ("second", True)]


def test_an_empty_path_is_not_the_current_folder():
    with pytest.raises(UsageError, match="empty"):
        locate("")


def test_two_names_for_one_store_have_one_identity():
    class Aliased(fsspec.AbstractFileSystem):
        protocol = ("one", "two")

    for protocol in Aliased.protocol:
        fsspec.register_implementation(protocol, Aliased, clobber=True)
    assert locate("one://lake").holds(locate("two://lake/flat"))
    assert not locate("one://lake").holds(locate("two://other/flat"))
    assert not locate("one://lake").holds(locate("s3://lake/flat"))
