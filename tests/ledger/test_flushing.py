"""What is flushed to disk at once, and what is left for the end of a run."""

import os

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
