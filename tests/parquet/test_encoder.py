"""Every way that a chunk can be encoded, read by other engines; and its statistics."""

import random
from decimal import Decimal

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from tests.support import footers
from tests.support.generate import LEAVES

ROWS = 20_000
rng = np.random.default_rng(0)
COLUMNS = {
    "narrow": rng.integers(-5, 900, ROWS),
    "far_apart": rng.integers(-3, 3, ROWS) * 2**61,
    "unique": rng.integers(-(2**62), 2**62, ROWS),
    "few_floats": rng.integers(-3, 3, ROWS) / 4,
    "flags": rng.random(ROWS) < 0.5,
    "words": pa.array([f"w{n}" for n in rng.integers(0, 700, ROWS)]),
    "texts": pa.array([f"{n:x}" * 3 for n in rng.integers(0, 2**62, ROWS)]),
    "wide": pa.array([Decimal(int(n) * 10**25) for n in rng.integers(-9, 9, ROWS)]),
}


@pytest.mark.parametrize("use_dictionary", [True, False])
@pytest.mark.parametrize("null_share", [0, 0.3, 0.999, 1])
def test_other_engines_read_what_was_written(lake, null_share, use_dictionary):
    lake.tune(page_size=3000)
    nulls = pa.array(np.random.default_rng(1).random(ROWS) < null_share)
    table = pa.table({name: pc.if_else(nulls, None, pa.array(v)) for name, v in COLUMNS.items()})
    lake.write(table, use_dictionary=use_dictionary)
    assert lake.migrate().equals(table)
    (file,) = lake.files()
    assert duckdb.read_parquet(str(file)).to_arrow_table().cast(table.schema).equals(table)
    assert pl.read_parquet(file).to_arrow().cast(table.schema).equals(table)


@pytest.mark.parametrize("kind", LEAVES, ids=str)
def test_statistics_follow_the_order_of_the_logical_type(lake, kind):
    r = random.Random(0)
    drawn = [LEAVES[kind](r) for _ in range(60)]
    values = [v for v in drawn if v == v and not (isinstance(v, str) and len(v) > 30)]
    lake.write(pa.table({"v": pa.array([None, *values], kind)}))
    values = lake.migrate()["v"].drop_null().to_pylist()
    found = pq.read_metadata(lake.files()[0]).row_group(0).column(0).statistics
    assert (found.min, found.max, found.null_count) == (min(values), max(values), 1)


@pytest.mark.parametrize("kind", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("repeats", [1, 3000])  # plain, and with a dictionary
def test_float_statistics_count_the_nans(lake, kind, repeats):
    def column(*values):
        return pa.array(np.tile(np.array([*values, 0], kind), repeats), mask=nulls)

    nulls = np.tile([False, False, False, True], repeats)
    columns = {
        "some": column(1, np.nan, -np.nan),
        "none": column(1, 2, np.inf),
        "null": pa.nulls(4 * repeats, pa.from_numpy_dtype(kind)),
        "whole": range(4 * repeats),
    }
    lake.write(pa.table(columns))
    lake.migrate()
    with footers.edited(lake.files()[0]) as footer:
        chunks = footers.items(footers.items(footer, 4)[0], 1)
    statistics = [chunk[3][1][12][1] for chunk in chunks]
    assert [each.get(9, [None])[-1] for each in statistics] == [2 * repeats, 0, 0, None]


def test_a_chunk_with_nan_is_never_skipped_by_its_statistics(lake):
    lake.write(pa.table({"v": [1.0, float("nan")]}))
    lake.migrate()
    assert duckdb.sql(f"select count(*) from '{lake.files()[0]}' where v > 5").fetchall() == [(1,)]


@pytest.mark.parametrize(
    ("values", "most"),
    [
        (np.arange(200_000) // 500, 0.02),
        (np.tile(rng.permutation(400), 500), 0.02),
        (rng.integers(0, 16, 200_000), 0.55),
    ],
    ids=["runs", "cycles", "no order"],
)
def test_compression_suits_the_order_of_the_values(lake, values, most):
    lake.write(table := pa.table({"v": values}))
    assert lake.migrate().equals(table)
    assert lake.files()[0].stat().st_size / len(values) < most


@pytest.mark.parametrize("kind", ["i4", "u4"])
def test_bounds_are_values_of_the_column_and_not_unused_entries_of_its_dictionary(lake, kind):
    values = np.append(np.arange(20_000) % 95 + 5, -3).astype(kind)
    lake.write(pa.table({"n": values}))
    assert np.array_equal(lake.migrate()["n"], values)
    statistics = pq.read_metadata(lake.files()[0]).row_group(0).column(0).statistics
    assert (statistics.min, statistics.max) == (values.min(), values.max())


@pytest.mark.parametrize(("distinct", "has_dictionary"), [(2, True), (9, False)])
def test_long_strings_get_a_dictionary_only_if_it_is_small(lake, distinct, has_dictionary):
    strings = ["x" * (2**20 + n % distinct) for n in range(10)]
    lake.write(pa.table({"s": strings}), use_dictionary=False)
    assert lake.migrate()["s"].to_pylist() == strings
    chunk = pq.read_metadata(lake.files()[0]).row_group(0).column(0)
    assert chunk.has_dictionary_page == has_dictionary
