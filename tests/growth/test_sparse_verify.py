"""`verify` decodes only the cells that have a value, and still proves all others null."""

from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from thrift.Thrift import TType

from mapflat.storage import LocalLocation
from mapflat.verification import engine, flat_rows
from mapflat.verification.engine import SizedFile, open_engine
from mapflat.verification.sparse import as_array
from mapflat.verification.sparse_chunks import SparseFile
from mapflat.verification.task import ComparisonTask
from tests.support import footers
from tests.support.lake import maps, read
from tests.support.tamper import difference, forget_state, problem, published, verdict_of


@pytest.fixture
def always_sparse(lake, monkeypatch):
    """In windows of a few rows."""
    lake.tune(sparse_from_columns=0, sparse_from_rows_per_file=0, sparse_from_cells_per_value=0)
    lake.tune(memory_per_sparse_value=1 << 20)
    spy = mock.Mock(wraps=flat_rows.read_sparse)
    monkeypatch.setattr(flat_rows, "read_sparse", spy)
    yield
    assert spy.called


def one_key_a_row(rows=300, keys=10):
    return maps(*({f"k{n % keys}": n} for n in range(rows)))


def test_a_wide_sparse_table_is_read_that_way(lake, monkeypatch):
    spy = mock.Mock(wraps=flat_rows.read_sparse)
    monkeypatch.setattr(flat_rows, "read_sparse", spy)
    published(lake, one_key_a_row(1_100, 1_100))
    assert len(spy.call_args.args[2].names) == 1_099


def test_so_is_a_long_one_unless_its_dictionaries_hide_long_strings(lake, monkeypatch):
    monkeypatch.setattr(flat_rows, "_LONG_TABLE_CELLS", 0)
    monkeypatch.setattr(flat_rows, "_LONG_TABLE_ROWS_PER_GROUP", 0)
    spy = mock.Mock(wraps=flat_rows.read_dense)
    monkeypatch.setattr(flat_rows, "read_dense", spy)
    rows = ({f"k{n % 100}": "x" * 2_000} for n in range(3_000))
    table = maps(*rows, kind=pa.map_(pa.string(), pa.string()))
    output = published(lake, table)
    assert spy.call_args.args[2].names == ["m_k0"]

    monkeypatch.setattr(engine, "_COPIES_OF_A_BATCH", 0)  # so that only the sparse reader objects
    monkeypatch.setattr(ComparisonTask, "duckdb_memory", 0)
    lake.tune(least_duckdb_memory=10 << 20)
    output.set("m_k7", 2_999, "x")
    assert difference(lake) == (2_999, "m_k7", "nothing for it", '"x"')
    assert len(spy.call_args.args[2].names) == 100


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
def test_a_value_is_found_in_another_row_and_under_any_statistic(lake):
    output = published(lake, one_key_a_row())
    output.set("m_k3", 13, None)
    output.set("m_k3", 14, 13)
    assert difference(lake) == (13, "m_k3", "13", "null")
    output.set("m_k3", 13, 13)
    with footers.edited(output.path) as footer:
        chunk = footers.items(footers.items(footer, 4)[0], 1)[3][3][1]
        chunk[12] = [TType.STRUCT, {3: [TType.I64, 270]}]  # the null count without that value
    assert difference(lake) == (14, "m_k3", "nothing for it", "13")


@pytest.mark.usefixtures("always_sparse")
@pytest.mark.parametrize("step", [7, pytest.param(1, marks=pytest.mark.more_seeds)])
def test_no_changed_byte_of_a_chunk_passes_unless_pyarrow_reads_the_same(lake, step):
    toml = '[defaults]\ncompression = "none"'
    output = published(lake, one_key_a_row(24, 3), toml=toml)
    forget_state(lake)
    chunk = pq.read_metadata(output.path).row_group(0).column(1)
    start = chunk.dictionary_page_offset or chunk.data_page_offset
    sound = output.path.read_bytes()
    for position in range(start, start + chunk.total_compressed_size, step):
        content = bytearray(sound)
        content[position] ^= 4
        output.path.write_bytes(content)
        if verdict_of(lake, toml).ok:
            assert read(output.path).equals(output.table), position - start


@pytest.mark.usefixtures("always_sparse")
def test_a_page_header_must_have_the_field_that_a_flat_column_does_not_use(lake):
    toml = '[defaults]\ncompression = "none"'
    output = published(lake, one_key_a_row(24, 3), toml=toml)
    forget_state(lake)
    start = pq.read_metadata(output.path).row_group(0).column(1).data_page_offset
    sound = output.path.read_bytes()
    assert sound[start + 15 : start + 17] == b"\x15\x06"  # the repetition levels' encoding
    for bit in range(8):
        content = bytearray(sound)
        content[start + 15] ^= 1 << bit
        output.path.write_bytes(content)
        assert not verdict_of(lake, toml).ok, bit


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("compression", ["none", "snappy", "gzip", "zstd"])
def test_another_writers_pages_are_read_as_it_reads_them(tmp_path, version, compression):
    rng = np.random.default_rng(0)
    columns = {}
    for fraction in (0, 0.003, 0.1, 0.5, 0.99, 1):
        numbers = pa.array(rng.integers(0, 50, 2_500), mask=rng.random(2_500) >= fraction)
        for kind in ("int64", "string", "bool"):
            columns[f"{kind} {fraction}"] = numbers.cast(kind)
    table = pa.table(columns)
    path = tmp_path / "file.parquet"
    options = {"row_group_size": 1_501, "max_rows_per_page": 333, "compression": compression}
    pq.write_table(table, path, data_page_version=version, **options)
    with open_engine() as engine:
        sized = SizedFile(LocalLocation(str(path)), path.stat().st_size)
        file = SparseFile(engine, sized, range(len(columns)))
        assert file.row_groups == [1_501, 999]
        for group, window in [(0, range(1_501)), (1, range(100, 700))]:
            expected = table.slice(1_501 * group + window.start, len(window))
            for cells, column in zip(file.read(group, window), expected.columns, strict=True):
                assert as_array(cells).to_pylist() == column.to_pylist()


@pytest.mark.usefixtures("always_sparse")
def test_a_tables_older_file_may_lack_columns(lake):
    pytest.importorskip("deltalake")
    toml = '[defaults]\nformat = "delta"'
    for day, keys in enumerate([3, 8]):
        lake.write_file(f"d/day={day}/part-0.parquet", one_key_a_row(20, keys))
        assert lake.run(toml)["d"].status == "published"
    verdict = verdict_of(lake, toml)
    assert (verdict.status, verdict.parts_compared) == ("verified", 2), verdict.message


def test_a_long_table_without_nulls_is_read_in_the_usual_way(lake, monkeypatch):
    monkeypatch.setattr(flat_rows, "_LONG_TABLE_CELLS", 0)
    monkeypatch.setattr(flat_rows, "_LONG_TABLE_ROWS_PER_GROUP", 0)
    monkeypatch.delattr(flat_rows, "read_sparse")
    rule = '[defaults]\ncolumns.l.action = "explode"'
    output = published(lake, pa.table({"n": range(100), "l": [[1, 2]] * 100}), toml=rule)
    assert output.table.num_rows == 100
