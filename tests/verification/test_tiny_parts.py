"""Tiny parts are read as one file, and what is found is the same as from the parts themselves."""

import random
from unittest import mock

import pyarrow as pa
import pytest

from mapflat.storage import LocalLocation
from mapflat.verification import compare, task_planning, tiny_parts
from mapflat.verification.engine import DuckDbEngine, SizedFile, open_engine
from tests.support.generate import random_table, seeds
from tests.support.lake import maps
from tests.support.tamper import difference, published, verdict_of


@pytest.fixture
def unjoined(monkeypatch):
    """Joins however few parts. Tells whether they had to be compared as they are after all."""
    monkeypatch.setattr(task_planning, "_LEAST_JOINED_CHUNKS", 0)
    spy = mock.Mock(wraps=compare._findings)
    monkeypatch.setattr(compare, "_findings", spy)
    return spy


def parts():
    """Each has a dictionary of its own, with strings too long for DuckDB to hold in place."""
    kind = pa.map_(pa.string(), pa.string())
    rows = [{f"k{n % 3}": f"a string of some length {n}"} for n in range(12)]
    return [maps(*rows[n : n + 3], kind=kind) for n in range(0, 12, 3)]


def read_as_text(batches):
    table = pa.concat_tables(
        pa.table(batch, list(map(str, range(len(batch))))) for batch in batches
    )
    return repr(table.to_pylist())


@pytest.mark.parametrize("seed", seeds(100, quick=4))
def test_joined_files_read_as_the_files_do(lake, seed, monkeypatch):
    r = random.Random(seed)
    monkeypatch.setattr(tiny_parts, "JOINED_ROWS", r.choice([10, 512]))
    monkeypatch.setattr(tiny_parts, "_JOINED_SIZE", r.choice([2_000, 1 << 20]))
    table = random_table(r, lengths=(40,))
    files = []
    for start in range(0, 45, 5):
        path = lake.write_file(
            f"part-{start}.parquet",
            table.slice(start, 5),
            row_group_size=r.choice([2, 5]),
            use_dictionary=r.random() < 0.8,
            data_page_version=r.choice(["1.0", "2.0"]),
            compression=r.choices(["snappy", "zstd"], [5, 1])[0],
        )
        files.append(SizedFile(LocalLocation(str(path)), path.stat().st_size))
    columns = r.sample(range(table.num_columns), r.randint(1, table.num_columns))
    with open_engine() as engine:
        expected = read_as_text(engine.read(files, columns, 16))
        assert read_as_text(tiny_parts.read_joined(engine, files, columns, 16)) == expected


def test_sound_parts_are_read_once_and_faults_are_found(lake, unjoined):
    output = published(lake, *parts())
    assert not unjoined.called
    output.set("m_k1", 10, "a string of some length 1")  # its code in the first dictionary
    assert difference(lake)[:2] == (10, "m_k1")
    output.keep_rows([0, 1, 2, 6, 7, 8, 3, 4, 5, 9, 10, 11])
    assert difference(lake)[:2] == (3, "m_k0")


def test_parts_in_which_duckdb_counts_other_rows_are_read_as_they_are(lake, unjoined, monkeypatch):
    monkeypatch.setattr(DuckDbEngine, "count_rows", lambda *_: 13)
    published(lake, *parts())
    assert unjoined.called


@pytest.mark.usefixtures("unjoined")
def test_a_damaged_part_is_not_verified(lake):
    published(lake, *parts())
    path = lake.source / "d/part-00002.parquet"
    content = path.read_bytes()
    path.write_bytes(content[:4] + b"\xff" * 8 + content[12:])
    assert not verdict_of(lake).ok
