"""`verify` measures the strings that a dictionary hides before it has DuckDB spell them out."""

from unittest import mock

import pyarrow as pa
import pytest

import mapflat
from mapflat.verification import flat_rows
from mapflat.verification.engine import DuckDbEngine
from tests.support.lake import maps
from tests.support.tamper import difference, published, verdict_of

SMALL = 'memory = "16MiB"'
LONG = ["a" * 20_000, "é" * 10_000, "z" * 20_000]
TEXT_MAP = pa.map_(pa.string(), pa.string())


@pytest.fixture
def by_pages(lake, monkeypatch):
    """The calls that read flat columns by pages, of which there must be some."""
    lake.tune(least_duckdb_memory=16 << 20)
    spy = mock.Mock(wraps=flat_rows.read_by_pages)
    monkeypatch.setattr(flat_rows, "read_by_pages", spy)
    yield spy
    assert spy.called


def long_strings(rows=1_500):
    """They begin with more nulls than a batch has rows."""
    return [None] * 4_000 + [LONG[n % 3] for n in range(rows)]


def require_verified(verdict):
    assert (verdict.status, verdict.substitutes) == ("verified", ()), verdict.message


@pytest.mark.parametrize("kind", [pa.string(), pa.binary()])
def test_no_batch_has_many_of_them(lake, by_pages, monkeypatch, kind):
    sizes = []
    batches = DuckDbEngine._batches

    def measured(*arguments, **options):
        for batch in batches(*arguments, **options):
            sizes.append(sum(column.nbytes for column in batch))
            yield batch

    monkeypatch.setattr(DuckDbEngine, "_batches", measured)
    lake.write(pa.table({"s": pa.array(long_strings(), kind), "n": range(5_500)}))
    lake.migrate()
    require_verified(verdict_of(lake, SMALL))
    assert by_pages.call_args.args[2].names == ["s"]
    assert max(sizes) < 1 << 20


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize(("row", "value"), [(5_499, LONG[0]), (4_000, None), (17, LONG[1])])
def test_faults_are_found_among_them(lake, by_pages, row, value, is_sparse):
    if is_sparse:
        lake.tune(sparse_from_columns=0, sparse_from_rows_per_file=0, sparse_from_cells_per_value=0)
    rows = ({"long": text, "short": "x"} if text else {} for text in long_strings())
    output = published(lake, maps(*rows, kind=TEXT_MAP))
    output.set("m_long", row, value)
    by_pages.reset_mock()
    assert difference(lake, SMALL)[:2] == (row, "m_long")


def test_only_the_new_rows_of_a_file_are_compared(lake, by_pages):
    lake.write(pa.table({"s": long_strings()}))
    lake.migrate()
    require_verified(verdict_of(lake))
    lake.write_file("d/part-00001.parquet", pa.table({"s": LONG[::-1] * 400}))
    lake.migrate()
    assert len(lake.files()) == 1
    by_pages.reset_mock()
    (verdict,) = mapflat.verify(lake.source, lake.dest, lake.config(SMALL), new=True)
    require_verified(verdict)
    assert by_pages.call_args.args[1].skipped_rows == 5_500


@pytest.mark.usefixtures("by_pages")
def test_an_older_file_of_a_table_may_lack_their_column(lake):
    pytest.importorskip("deltalake")
    delta = '[defaults]\nformat = "delta"'
    lake.write_file("d/day=1/part-0.parquet", maps({"short": "x"}, kind=TEXT_MAP))
    lake.run(delta)
    rows = ({"long": text} for text in LONG * 500)
    lake.write_file("d/day=2/part-0.parquet", maps(*rows, kind=TEXT_MAP))
    lake.run(delta)
    require_verified(verdict_of(lake, f"{SMALL}\n{delta}"))


def test_a_single_one_is_read_in_the_usual_way(lake, monkeypatch):
    monkeypatch.delattr(flat_rows, "read_by_pages")
    lake.write(pa.table({"s": ["short"] * 5_000 + [LONG[2]]}))
    lake.migrate()
    require_verified(verdict_of(lake, SMALL))
