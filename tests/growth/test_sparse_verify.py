"""`verify` hands over only the cells that have a value, and still proves all others null."""

import random
from unittest import mock

import pytest

from mapflat.verification import flat_reader, flat_rows
from tests.support.generate import random_rules, random_split, random_table
from tests.support.lake import maps
from tests.support.tamper import difference, problem, published, verdict_of


@pytest.fixture
def always_sparse(lake, monkeypatch):
    """In queries of three columns, and windows of a few rows."""
    lake.tune(sparse_from_columns=0, sparse_from_rows_per_file=0, sparse_from_cells_per_value=0)
    lake.tune(memory_per_sparse_value=1 << 20, sparse_columns_per_query=3)
    spy = mock.Mock(wraps=flat_rows.read_sparse)
    monkeypatch.setattr(flat_rows, "read_sparse", spy)
    yield
    assert spy.called


def one_key_a_row(rows=300, keys=10):
    return maps(*({f"k{n % keys}": n} for n in range(rows)))


def test_a_wide_sparse_table_is_read_that_way(lake, monkeypatch):
    windows = []
    read = flat_reader._read_window
    monkeypatch.setattr(flat_reader, "_read_window", lambda *a: windows.append(a[-1]) or read(*a))
    published(lake, one_key_a_row(5_000, 1_100))
    assert windows == [range(5_000)] * 3


def test_a_column_may_have_duckdbs_name_for_the_position_of_a_row(lake):
    lake.tune(sparse_from_columns=0, sparse_from_rows_per_file=0, sparse_from_cells_per_value=0)
    table = one_key_a_row(20).append_column("File_Row_Number", [[7] * 20])
    published(lake, table).set("m_k3", 13, 0)
    assert difference(lake) == (13, "m_k3", "13", "0")


@pytest.mark.usefixtures("always_sparse")
@pytest.mark.parametrize("row", [0, 151, 299])
def test_a_stray_a_changed_and_a_lost_cell_are_found(lake, row):
    output = published(lake, one_key_a_row())
    own, other = f"m_k{row % 10}", f"m_k{(row + 5) % 10}"
    output.set(other, row, 7)
    assert difference(lake) == (row, other, "nothing for it", "7")
    output.set(other, row, None)
    output.set(own, row, -1)
    assert difference(lake) == (row, own, str(row), "-1")
    output.set(own, row, None)
    assert difference(lake) == (row, own, str(row), "null")


@pytest.mark.usefixtures("always_sparse")
def test_a_lost_row_is_found(lake):
    published(lake, one_key_a_row()).keep_rows(list(range(299)))
    assert "299" in problem(lake)


@pytest.mark.usefixtures("always_sparse")
def test_rows_without_an_original_are_passed_over_in_a_folder_of_any_name(lake):
    for number in range(3):
        lake.write_file(f"d/k=[a]/part-{number}.parquet", one_key_a_row(50 + number))
    lake.migrate()
    (lake.source / "d/k=[a]/part-1.parquet").unlink()
    verdict = verdict_of(lake, '[defaults]\nsource_changes = "append"')
    assert (verdict.status, verdict.parts_compared) == ("verified", 2), verdict.message


@pytest.mark.usefixtures("always_sparse")
@pytest.mark.parametrize("seed", range(15))
def test_random_tables_verify(lake, seed):
    lake.tune(sparse_columns_per_query=50)
    r = random.Random(seed)
    table = random_table(r)
    rules = r.choice(["", random_rules(r, table)])
    lake.write(*random_split(r, table))
    lake.migrate(rules)
    verdict = verdict_of(lake, rules)
    assert verdict.status == "verified", verdict.message


@pytest.mark.usefixtures("always_sparse")
def test_a_tables_older_file_may_lack_columns(lake):
    pytest.importorskip("deltalake")
    toml = '[defaults]\nformat = "delta"'
    for day, keys in enumerate([3, 8]):
        lake.write_file(f"d/day={day}/part-0.parquet", one_key_a_row(20, keys))
        assert lake.run(toml)["d"].status == "published"
    verdict = verdict_of(lake, toml)
    assert (verdict.status, verdict.parts_compared) == ("verified", 2), verdict.message
