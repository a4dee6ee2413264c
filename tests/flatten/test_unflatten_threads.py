"""`unflatten` with several row groups under way at once."""

import json
import random
import threading

import pyarrow as pa
import pytest

import mapflat
from mapflat.errors import MapflatError
from mapflat.output.nesting import RowGroupNester
from tests.support.lake import maps, read, rows_of

RULES = 'defaults.columns.doc.action = "json"'


def random_part(seed, rows=120):
    rng = random.Random(seed)
    entries = [{f"k{rng.randrange(40)}": rng.randrange(999) for _ in range(3)} for _ in range(rows)]
    documents = [{"text": json.dumps([seed, row]), "ids": [seed, row]} for row in range(rows)]
    return maps(*entries).append_column("doc", pa.array(documents))


@pytest.fixture
def parts(lake):
    """The parts of a migrated dataset, whose one flat file has many row groups."""
    lake.tune(most_rows_per_row_group=50, short_column_rows=10)
    tables = [random_part(seed) for seed in range(6)]
    lake.write(*tables, row_group_size=40)
    lake.migrate(RULES)
    return tables


def unflatten(lake, workers):
    out = lake.root / f"nested-{workers}.parquet"
    mapflat.unflatten(lake.dest / "d", out, lake.config(f"workers = {workers}"))
    return out


def test_threads_write_the_same_file_as_one_does(lake, parts):
    threaded = unflatten(lake, workers=4)
    assert rows_of(read(threaded)) == rows_of(pa.concat_tables(parts))
    assert threaded.read_bytes() == unflatten(lake, workers=1).read_bytes()


def test_rows_keep_their_order_when_a_later_row_group_ends_first(lake, parts, monkeypatch):
    third_has_begun = threading.Event()
    begin = RowGroupNester.__init__

    def hold_the_first_back(nester, file_set, group, json_reader):
        if group == 0:
            assert third_has_begun.wait(30)
        elif group == 2:
            third_has_begun.set()
        begin(nester, file_set, group, json_reader)

    monkeypatch.setattr(RowGroupNester, "__init__", hold_the_first_back)
    assert rows_of(read(unflatten(lake, workers=2))) == rows_of(pa.concat_tables(parts))


def test_damage_that_a_thread_meets_leaves_no_file(lake, parts):
    (file,) = lake.files()
    content = bytearray(file.read_bytes())
    content[3000:5000] = bytes([255]) * 2000
    file.write_bytes(content)
    with pytest.raises(MapflatError, match="not a readable Parquet file"):
        unflatten(lake, workers=4)
    assert sorted(path.name for path in lake.root.iterdir()) == ["dest", "source"]
