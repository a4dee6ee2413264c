"""`verify` reads rows that are too large for DuckDB by pages, and still compares every cell."""

import random
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from thrift.Thrift import TType

from mapflat.storage import LocalLocation
from mapflat.verification import engine, flat_rows, source_rows
from mapflat.verification.engine import DuckDbEngine, SizedFile, open_engine
from mapflat.verification.large_rows import read_large_rows
from mapflat.verification.verdict import DamagedError
from tests.support import footers
from tests.support.generate import seeds
from tests.support.lake import maps
from tests.support.tamper import Output, difference, published, verdict_of

SMALL = 'memory = "16MiB"'
PREFIX_CODED = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}


@pytest.fixture
def by_pages(monkeypatch):
    """Requires that the test has something read by pages."""
    spy = mock.Mock(wraps=read_large_rows)
    monkeypatch.setattr(source_rows, "read_large_rows", spy)
    yield
    assert spy.called


def batches_of(path, batch_size):
    with open_engine() as duckdb:
        files = [SizedFile(LocalLocation(str(path)), path.stat().st_size)]
        return [array for (array,) in read_large_rows(duckdb, files, [0], batch_size)]


def plain(value):
    """With structs and a map's entries as lists, since their fields go by position."""
    if isinstance(value, dict):
        value = list(value.values())
    return list(map(plain, value)) if isinstance(value, list | tuple) else value


def rows_of(batches):
    return [plain(row) for batch in batches for row in batch.to_pylist()]


def random_field(r, name, depth):
    kinds = [
        lambda: r.choice([pa.int64(), pa.string(), pa.bool_()]),
        lambda: pa.list_(random_field(r, "element", depth - 1)),
        lambda: pa.map_(pa.string(), random_field(r, "value", depth - 1)),
        lambda: pa.struct([random_field(r, name, depth - 1) for name in "ab"]),
    ]
    kind = r.choice(kinds[1:])() if depth else kinds[0]()
    return pa.field(name, kind, nullable=r.random() < 0.7)


def random_value(r, field):
    kind = field.type
    if field.nullable and r.random() < 0.2:
        return None
    if pa.types.is_struct(kind):
        return {child.name: random_value(r, child) for child in kind}
    if pa.types.is_map(kind):
        return [(f"k{n}", random_value(r, kind.item_field)) for n in range(r.randrange(4))]
    if pa.types.is_list(kind):
        return [random_value(r, kind.value_field) for _ in range(r.randrange(5))]
    return {"int64": r.randrange(9), "string": "é" * r.randrange(9), "bool": r.random() < 0.5}[
        str(kind)
    ]


@pytest.mark.parametrize("seed", seeds(100, quick=5))
def test_random_nesting_is_read_as_it_was_written(tmp_path, seed):
    r = random.Random(seed)
    field = random_field(r, "c", r.randrange(4))
    rows = [random_value(r, field) for _ in range(30)]
    pq.write_table(
        pa.table([pa.array(rows, field.type)], pa.schema([field])),
        tmp_path / "file",
        row_group_size=r.choice([17, 30]),
        max_rows_per_page=r.choice([7, 30]),
        data_page_version=r.choice(["1.0", "2.0"]),
        use_dictionary=r.random() < 0.5,
        compression=r.choice(["none", "snappy", "gzip", "zstd", "brotli", "lz4"]),
    )
    assert rows_of(batches_of(tmp_path / "file", r.choice([1, 500, 1 << 20]))) == plain(rows)


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({}, 300),
        ({"use_dictionary": False}, 300),
        # Around the ends of the blocks and miniblocks in which prefix lengths are stored.
        *((PREFIX_CODED, count) for count in (1, 33, 34, 129, 130)),
    ],
)
def test_strings_come_in_batches_of_the_size_asked_for(tmp_path, options, count):
    r = random.Random(count)
    strings = ["x" * r.randrange(1_000) + str(n % 5) for n in range(count)]
    pq.write_table(pa.table({"s": strings}), tmp_path / "file", **options)
    batches = batches_of(tmp_path / "file", 30_000)
    assert rows_of(batches) == strings
    assert max(batch.nbytes for batch in batches) < 70_000


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_a_large_page_of_plain_strings_is_decoded_in_pieces(tmp_path, monkeypatch, version):
    r = random.Random(0)
    strings = [r.choice([None, "", "é" * r.randrange(3_000), "x" * 9_000]) for _ in range(1_000)]
    strings[500] = strings[-1] = "y" * 600_000
    options = {"use_dictionary": False, "data_page_size": 1 << 30, "data_page_version": version}
    pq.write_table(pa.table({"s": strings}), tmp_path / "file", **options)
    spy = mock.create_autospec(DuckDbEngine.read_content, side_effect=DuckDbEngine.read_content)
    monkeypatch.setattr(DuckDbEngine, "read_content", spy)
    assert rows_of(batches_of(tmp_path / "file", 30_000)) == strings
    assert max(len(call.args[1]) for call in spy.call_args_list) < 1 << 20


@pytest.mark.parametrize("stated_rows", [2, 4])
def test_a_row_group_with_other_rows_than_stated_is_damaged(tmp_path, stated_rows):
    pq.write_table(pa.table({"l": [[1], [2, 3], []]}), tmp_path / "file")
    with footers.edited(tmp_path / "file") as footer:
        footers.items(footer, 4)[0][3] = [TType.I64, stated_rows]
    with pytest.raises(DamagedError):
        batches_of(tmp_path / "file", 100)


def test_a_row_group_that_lacks_a_column_is_damaged(tmp_path):
    pq.write_table(pa.table({"s": [{"a": 1, "b": 2}]}), tmp_path / "file")
    with footers.edited(tmp_path / "file") as footer:
        footers.items(footers.items(footer, 4)[0], 1).pop()
    with pytest.raises(DamagedError, match="other columns than its file"):
        batches_of(tmp_path / "file", 100)


@pytest.mark.usefixtures("by_pages")
def test_a_legacy_list_of_one_field_structs_is_compared_cell_by_cell(lake, monkeypatch):
    monkeypatch.setattr(engine, "_COPIES_OF_A_BATCH", 2**40)
    source = lake.write(pa.table({"l": [[1, None], None, [], [2]]})) / "part-00000.parquet"
    with footers.edited(source) as footer:
        footers.restyle(footer, "list", rename="array")
    assert lake.migrate()["l_0_element"].to_pylist() == [1, None, None, 2]
    verdict = verdict_of(lake)
    assert (verdict.status, verdict.substitutes) == ("verified", ()), verdict.message
    Output(lake).set("l_0_element", 3, 5)
    assert difference(lake) == (3, "l_0_element", "2", "5")


@pytest.mark.usefixtures("by_pages")
def test_faults_are_found_among_strings_that_duckdb_has_no_memory_for(lake):
    lake.tune(least_duckdb_memory=8 << 20)
    strings = ["x" * 5_000 + str(n % 10) for n in range(2_000)]
    table = pa.table({"s": strings, "t": ["short"] * 2_000})
    output = published(lake, table, toml=SMALL, **PREFIX_CODED)
    output.set("s", 1_999, strings[0])
    assert difference(lake, SMALL)[:2] == (1_999, "s")
    output.set("s", 700, None)
    assert difference(lake, SMALL)[:2] == (700, "s")


@pytest.mark.usefixtures("by_pages")
def test_faults_are_found_among_long_lists_in_a_cluster(lake):
    lake.tune(least_duckdb_memory=4 << 20)
    lengths = np.zeros(3_000, np.int32)
    lengths[2_100:2_140] = 8_000
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    lists = pa.ListArray.from_arrays(offsets, np.arange(offsets[-1]) % 7)
    output = published(lake, pa.table({"l": lists}), toml=SMALL)
    output.set("l", 2_140, output.table["l"][2_139].as_py())
    assert difference(lake, SMALL)[:2] == (2_140, "l")
    output.set("l", 2_139, output.table["l"][2_139].as_py()[:-3] + "]")
    assert difference(lake, SMALL)[:2] == (2_139, "l")


@pytest.mark.usefixtures("by_pages")
def test_faults_are_found_in_a_column_of_many_leaves(lake, monkeypatch):
    monkeypatch.setattr(engine, "_COPIES_OF_A_BATCH", 2**40)
    rows = [{f"f{n}": row * n for n in range(70)} for row in range(3)]
    output = published(lake, pa.table({"s": rows}))
    output.set("s_f69", 2, 0)
    assert difference(lake) == (2, "s_f69", "138", "0")


@pytest.mark.usefixtures("by_pages")
def test_a_delta_table_is_read_by_pages_too(lake, monkeypatch):
    deltalake = pytest.importorskip("deltalake")
    monkeypatch.setattr(engine, "_COPIES_OF_A_BATCH", 2**40)
    deltalake.write_deltalake(lake.source / "d", maps({"a": 1}, None, {"a": None, "b": 2}, {}))
    lake.migrate()
    verdict = verdict_of(lake)
    assert (verdict.status, verdict.substitutes) == ("verified", ()), verdict.message


def test_a_long_string_that_rows_repeat_is_read_in_small_batches(lake, monkeypatch):
    spy = mock.Mock(wraps=flat_rows.read_dense)
    monkeypatch.setattr(flat_rows, "read_dense", spy)
    published(lake, pa.table({"s": ["x" * 100] * 3}))
    assert spy.call_args.args[3] == engine.VECTOR_ROWS
