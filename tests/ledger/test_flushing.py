"""What is flushed to disk at once, and what is left for the end of a run."""

import errno
import os
import threading

import pytest

from mapflat.storage import LocalLocation
from tests.support.days import add_day


@pytest.fixture
def flushes(monkeypatch):
    """Gains "file" for each file that is flushed, and "disk" for each flush of everything."""
    calls = []
    monkeypatch.setattr(os, "fsync", lambda _: calls.append("file"))
    monkeypatch.setattr(LocalLocation, "flush", lambda _: calls.append("disk"))
    return calls


def test_first_versions_are_flushed_together_and_later_ones_at_once(lake, flushes):
    for name in "de":
        add_day(lake, 1, name=name)
    lake.run()
    assert set(flushes) == {"disk"}

    for name in "de":
        add_day(lake, 1, 10, name=name)
    lake.run()
    assert flushes.count("file") >= 2 * 4  # the flat file, the audit entry, and the state twice


def test_a_single_dataset_does_not_wait_for_the_whole_disk(lake, flushes):
    add_day(lake, 1)
    lake.run()
    assert set(flushes) == {"file"}


@pytest.mark.parametrize("megabytes", [9, 40])
def test_a_failed_flush_of_a_growing_file_leaves_no_file(tmp_path, monkeypatch, megabytes):
    errors = [OSError(errno.EIO, "Input/output error")]

    def fail_once_in_the_background(_):
        if errors and threading.current_thread() is not threading.main_thread():
            raise errors.pop()

    def write():
        with LocalLocation(str(tmp_path / "file")).create(durable=True) as out:
            for _ in range(megabytes):
                out.write(bytes(1 << 20))

    monkeypatch.setattr(os, "fsync", fail_once_in_the_background)
    with pytest.raises(OSError, match="Input/output error"):
        write()
    assert not list(tmp_path.iterdir())


def test_the_last_flush_of_a_growing_file_comes_after_its_last_byte(tmp_path, monkeypatch):
    flushed_sizes = []
    monkeypatch.setattr(os, "fsync", lambda file: flushed_sizes.append(os.fstat(file).st_size))
    with LocalLocation(str(tmp_path / "file")).create(durable=True) as out:
        out.write(bytes(9 << 20))
        out.write(b"end")
    assert max(flushed_sizes) == (9 << 20) + len("end")
