"""A lake's listing need not fit in memory."""

import gc
import os
import tempfile

import pytest

import mapflat
from benchmarks.s3_server import SECRET
from mapflat.sources.dataset_list import DatasetList
from mapflat.sources.folder.tree import ListedFolder
from mapflat.sources.snapshot import Dataset, SourcePart
from mapflat.storage import locate
from mapflat.tuning import Tuning
from tests.support.faults import flat_rows, rows, visible

DATASETS = 12
PARTS = 3
NONE_IN_MEMORY = Tuning(listed_files_in_memory=0)


@pytest.fixture
def large(lake):
    for number in range(DATASETS):
        lake.write(*(rows([number * PARTS + n]) for n in range(PARTS)), name=f"sales/t{number}")
    lake.tune(listed_files_in_memory=PARTS)
    return lake


def listings_in_memory():
    """How many of the lake's datasets have their listing or their state alive in some object."""
    gc.collect()
    names = set()
    for value in gc.get_objects():
        if isinstance(value, ListedFolder) and value.data_files:
            names.add(value.path)
        elif (isinstance(value, Dataset) and value.parts) or (
            type(value).__name__ == "DatasetState" and value.current
        ):
            names.add(value.name)
    return sum(name.startswith("sales/t") for name in names)


@pytest.mark.parametrize("command", ["migrate", "plan", "status", "verify"])
def test_a_command_has_few_listings_in_memory(large, command, monkeypatch):
    if command != "migrate":
        large.run()
    counts = []
    scandir = os.scandir

    def counting(path):
        # The scan, the assessment and the run all list folders of the last dataset.
        if str(path).endswith(f"sales/t{DATASETS - 1}"):
            counts.append(listings_in_memory())
        return scandir(path)

    monkeypatch.setattr(os, "scandir", counting)
    result = getattr(mapflat, command)(large.source, large.dest, large.config())
    names = [dataset.name for dataset in getattr(result, "datasets", result)]
    assert names == [f"sales/t{number}" for number in range(DATASETS)]
    assert len(counts) > 1
    assert max(counts) <= 4


def test_datasets_that_waited_on_disk_are_migrated_by_workers(large):
    assert {outcome.status for outcome in large.run("workers = 2").values()} == {"published"}
    for number in range(DATASETS):
        expected = flat_rows(range(number * PARTS, (number + 1) * PARTS))
        assert visible(large.dest, f"sales/t{number}") == expected


def test_a_dataset_comes_back_from_disk_whole_and_its_credentials_never_go_there(monkeypatch):
    files = []
    temporary_file = tempfile.TemporaryFile
    monkeypatch.setattr("zlib.compress", lambda data, level: data)
    monkeypatch.setattr("zlib.decompress", bytes)

    def noting(**options):
        files.append(temporary_file(**options))
        return files[-1]

    monkeypatch.setattr(tempfile, "TemporaryFile", noting)
    folder = locate("memory://lake", {"secret": SECRET})
    part = SourcePart("k=1/part-0.parquet", 10, "stamp", 1.5, "k=1")
    datasets = [Dataset(name, folder / name, (part,), grouping="why") for name in "cba"]
    waiting = DatasetList(NONE_IN_MEMORY, datasets)
    assert list(waiting) == datasets
    waiting.sort_by_name()
    assert list(waiting[1:]) == datasets[1::-1]
    content = os.pread(files[0].fileno(), 1 << 20, 0)
    assert b"part-0.parquet" in content
    assert SECRET.encode() not in content
