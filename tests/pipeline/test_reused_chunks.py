"""Flat columns keep the source's pages where they may, and other readers see the same values."""

import datetime

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mapflat.parquet.reuse import SourceChunk
from tests.support.faults import audit
from tests.support.lake import maps
from tests.support.tamper import verdict_of

ROWS = 30_000
VERSION_1 = {"data_page_version": "1.0"}


@pytest.fixture(autouse=True)
def reuse_small_row_groups(lake):
    lake.tune(least_rows_to_reuse=ROWS)


def flat_table(seed=0):
    rng = np.random.default_rng(seed)
    nulls = rng.random(ROWS) < 0.1
    floats = rng.random(ROWS)
    floats[5] = np.nan
    columns = {
        "codes": pa.array(rng.integers(-4000, 4000, ROWS), mask=nulls),
        "unsigned": pa.array(rng.integers(0, 2**64, ROWS, np.uint64)),
        "floats": pa.array(floats, mask=nulls),
        "words": pa.array([f"w{n}" for n in rng.integers(0, 200, ROWS)], mask=nulls),
        "days": pa.array(rng.integers(0, 4000, ROWS, np.int32), pa.date32()),
        "nothing": pa.nulls(ROWS, pa.int32()),
    }
    schema = pa.table(columns).schema
    return pa.table(columns, schema.set(1, schema.field(1).with_nullable(False)))


def reused_columns(source, flat):
    """The columns whose first row group has, in the flat file, the source's last stored bytes."""
    group = pq.read_metadata(source).row_group(0)
    source_bytes = source.read_bytes()
    flat_bytes = flat.read_bytes()
    reused = set()
    for chunk in map(group.column, range(group.num_columns)):
        start = chunk.dictionary_page_offset or chunk.data_page_offset
        end = start + chunk.total_compressed_size
        if chunk.total_compressed_size > 1000 and source_bytes[end - 200 : end] in flat_bytes:
            reused.add(chunk.path_in_schema)
    return reused


WRITERS = {
    "pyarrow": lambda table, path: pq.write_table(
        table, path, compression="zstd", data_page_size=5000, write_page_checksum=True, **VERSION_1
    ),
    "polars": lambda table, path: pl.from_arrow(table).write_parquet(path),
    "duckdb": lambda table, path: duckdb.from_arrow(table).to_parquet(
        str(path), compression="zstd"
    ),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_reused_chunks_read_the_same_and_have_true_statistics(lake, writer):
    (lake.source / "d").mkdir(parents=True)
    parts = [lake.source / f"d/part-{n}.parquet" for n in range(2)]
    for seed, part in enumerate(parts):
        WRITERS[writer](flat_table(seed), part)
    lake.migrate()
    (file,) = lake.files()
    assert {"codes", "unsigned", "floats", "words"} <= reused_columns(parts[0], file)
    assert pl.read_parquet(file).equals(pl.read_parquet(parts))
    assert verdict_of(lake).status == "verified"
    group = pq.read_metadata(file).row_group(0)
    for number, column in enumerate(flat_table().columns):
        chunk = group.column(number)
        assert "RLE_DICTIONARY" not in chunk.encodings
        assert chunk.statistics.null_count == column.null_count
        values = column.drop_null().to_pylist()
        if chunk.path_in_schema in ("floats", "nothing"):
            assert not chunk.statistics.has_min_max
        else:
            assert (chunk.statistics.min, chunk.statistics.max) == (min(values), max(values))


@pytest.mark.parametrize(
    ("options", "toml", "is_reused"),
    [
        ({}, "", True),
        ({"compression": "gzip"}, 'defaults.compression = "gzip"', True),
        ({}, 'defaults.compression = "gzip"', False),
        ({"compression": "lz4"}, "", False),
        ({"data_page_version": "2.0"}, "", False),
        ({"dictionary_pagesize_limit": 20_000}, "", False),
        ({"use_dictionary": False, "compression": "none"}, "", False),
        ({"use_dictionary": False, "column_encoding": "DELTA_BINARY_PACKED"}, "", False),
        ({}, 'defaults.columns.v.cast = "string"', False),
    ],
)
def test_only_chunks_that_we_could_have_written_are_reused(lake, options, toml, is_reused):
    values = np.random.default_rng(0).integers(0, 8000, ROWS)
    folder = lake.write(pa.table({"v": values}), **(VERSION_1 | options))
    assert lake.migrate(toml)["v"].cast(pa.int64()).to_pylist() == values.tolist()
    (part,) = folder.glob("*.parquet")
    assert ("its very pages" in str(audit(lake.dest)[-1])) == is_reused
    assert not is_reused or reused_columns(part, lake.files()[0]) == {"v"}


def test_a_column_that_is_widened_or_rebased_is_encoded_again(lake):
    rng = np.random.default_rng(0)
    small = rng.integers(-(2**31), 2**31, ROWS, np.int32)
    large = rng.integers(0, 2**62, ROWS)
    julian_days = pa.array(np.full(ROWS, -354_280, np.int32), pa.date32())
    by_old_spark = {"org.apache.spark.version": "2.4.0"}
    parts = [pa.table({"n": n, "day": julian_days}, metadata=by_old_spark) for n in (small, large)]
    lake.write(*parts, compression="zstd", store_schema=True, **VERSION_1)
    flat = lake.migrate()
    assert flat["n"].to_pylist() == [*small, *large]
    assert set(flat["day"].to_pylist()) == {datetime.date(1000, 1, 1)}


def test_reused_chunks_live_through_a_new_key_and_come_back(lake):
    first = flat_table().drop_columns("floats")
    first = first.append_column("m", maps(*[{"a": 1}] * ROWS)["m"])
    lake.write_file("d/part-0.parquet", first, compression="zstd", **VERSION_1)
    lake.migrate()
    assert "codes" in reused_columns(lake.source / "d/part-0.parquet", lake.files()[0])
    second = first.slice(0, 1).set_column(5, "m", maps({"b": 2})["m"])
    lake.write_file("d/part-1.parquet", second)
    lake.migrate()
    assert lake.unflatten().to_pylist() == first.to_pylist() + second.to_pylist()


def test_a_page_that_is_copied_wrongly_fails_the_check(lake, monkeypatch):
    rewritten = SourceChunk.rewritten

    def with_a_flipped_bit(chunk, field):
        meta, data = rewritten(chunk, field)
        return meta, data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]

    monkeypatch.setattr(SourceChunk, "rewritten", with_a_flipped_bit)
    lake.write(flat_table().select(["unsigned"]), use_dictionary=False, **VERSION_1)
    assert "'unsigned' differs from the source" in lake.run()["d"].message
    assert not lake.files()


def test_a_damaged_chunk_is_refused_and_not_reused(lake):
    folder = lake.write(flat_table(), compression="zstd", **VERSION_1)
    (part,) = folder.glob("*.parquet")
    with part.open("r+b") as file:
        file.seek(30)
        file.write(b"\xff" * 40)
    assert part.name in lake.refusal()
