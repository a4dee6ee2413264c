"""Sparse columns are encoded in batches and read back by their values. Other readers must agree."""

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from mapflat.output import sparse_columns
from mapflat.parquet import encoder
from tests.support.lake import maps

ROWS = 9_001
KEYS = 24

VALUES = {
    "words": lambda n: pa.array([f"w{each % 6000}" for each in n]),
    "long common prefix": lambda n: pa.array([f"https://example.org/{each % 6000}" for each in n]),
    "zero bytes": lambda n: pa.array([b"%d" % (each % 3000) + bytes(each % 2) for each in n]),
    "all distinct": lambda n: pa.array([f"{each:x}" for each in n]),
    "integers": lambda n: pa.array(n % 50),
    "floats": lambda n: pa.array(n / 8),
    "flags": lambda n: pa.array(n % 2 == 0),
    "fixed": lambda n: pa.array([b"%05d" % (each % 9999) for each in n], pa.binary(5)),
}


def sparse_map(make_values, seed):
    """A map with one frequent key and many rare ones, and for each key its expected column."""
    rng = np.random.default_rng(seed)
    present = rng.random((ROWS, KEYS)) < [0.6, 0.0003, *[0.1] * (KEYS - 2)]
    rows, keys = present.nonzero()
    values = make_values(rng.integers(0, 2**40, len(keys)))
    values = pc.if_else(pa.array(rng.random(len(keys)) < 0.02), None, values)
    offsets = np.concatenate([[0], present.sum(axis=1).cumsum()]).astype(np.int32)
    column = pa.MapArray.from_arrays(offsets, pa.array([f"k{key:02}" for key in keys]), values)
    places = np.full((ROWS, KEYS), -1)
    places[rows, keys] = np.arange(len(keys))
    expected = {
        f"m_k{key:02}": values.take(pa.array(places[:, key], mask=places[:, key] < 0))
        for key in np.unique(keys)
    }
    return pa.table({"m": column}), expected


@pytest.fixture
def columns_read_sparsely(monkeypatch):
    counts = []
    read_sparse = sparse_columns.read_sparse

    def counting(chunks, scalar, rows):
        counts.append(len(chunks))
        return read_sparse(chunks, scalar, rows)

    monkeypatch.setattr(sparse_columns, "read_sparse", counting)
    return counts


@pytest.mark.parametrize("seed", range(16))
def test_other_readers_see_the_values_and_true_bounds(lake, columns_read_sparsely, seed):
    table, expected = sparse_map(list(VALUES.values())[seed % len(VALUES)], seed)
    if seed >= len(VALUES):
        lake.tune(page_size=500)
    lake.write(table)
    flat = lake.migrate(f'defaults.compression = "{["zstd", "gzip", "none"][seed % 3]}"')
    assert sum(columns_read_sparsely) >= KEYS
    (file,) = lake.files()
    by_polars = pl.read_parquet(file)
    group = pq.read_metadata(file).row_group(0)
    for name, column in expected.items():
        assert flat[name].to_pylist() == by_polars[name].to_list() == column.to_pylist()
        values = column.drop_null().to_pylist()
        statistics = group.column(flat.column_names.index(name)).statistics
        assert not values or (statistics.min, statistics.max) == (min(values), max(values))


def shifted_rows(levels, present, rows, values):
    return levels(np.roll(present, 1), rows, values)


def other_run_header(levels, present, rows, values):
    right = levels(present, rows, values)
    return right[:4] + bytes([right[4] ^ 2]) + right[5:]


@pytest.mark.parametrize("fault", [shifted_rows, other_run_header])
def test_wrong_levels_in_one_sparse_column_fail_the_check(lake, monkeypatch, fault):
    levels = encoder.definition_levels

    def faulty(present, rows, values):
        if values == 7:
            return fault(levels, present, rows, values)
        return levels(present, rows, values)

    monkeypatch.setattr(encoder, "definition_levels", faulty)
    lake.write(maps(*[{"a": 1}] * 3, *[{"b": n} for n in range(7)], *[{"c": 1}] * ROWS))
    assert "content check failed" in lake.run()["d"].message
    assert not lake.files()


def test_a_wrong_code_in_a_sparse_column_fails_the_check(lake, monkeypatch):
    coded = encoder._coded
    monkeypatch.setattr(encoder, "_coded", lambda lv, c: coded(lv, c + 1 if len(c) == 7 else c))
    rows = [*[{"a": "x"}] * 3, *[{"b": str(n % 3)} for n in range(7)], *[{"c": "y"}] * ROWS]
    lake.write(maps(*rows, kind=pa.map_(pa.string(), pa.string())))
    assert "content check failed" in lake.run()["d"].message
