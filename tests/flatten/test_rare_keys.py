"""Maps with id-like keys, whose rare keys are counted by hash bucket."""

import itertools
import json
import math
import random
from collections import Counter
from unittest import mock

import pyarrow as pa
import pytest

from mapflat.flatten import item_choice
from mapflat.parquet import types
from mapflat.parquet import vector as vec
from mapflat.tuning import Tuning
from tests.support.generate import seeds
from tests.support.lake import maps

SEEDS = seeds(12)


@pytest.mark.parametrize("seed", SEEDS)
def test_exactly_the_frequent_keys_keep_their_columns(lake, monkeypatch, seed):
    r = random.Random(seed)
    # Few buckets, so that rare keys share theirs with frequent ones; a unit for each part.
    lake.tune(keys_probed=64, key_bucket_bits=r.choice([8, 12, 17]), most_rows_per_row_group=1000)
    find_common_keys, results = item_choice.find_common_keys, []
    monkeypatch.setattr(
        item_choice,
        "find_common_keys",
        lambda *a: results.append(find_common_keys(*a)) or results[-1],
    )
    name, kind = r.choice([(str, pa.string()), (int, pa.int64()), (float, pa.float64())])
    parts = []
    for _ in range(3):
        shares = {key: r.choice([0, 0.001, 0.008, 0.012, 0.028, 1]) for key in range(6)}
        rows = [
            [key for key, share in shares.items() if r.random() < share]
            + [r.randrange(6, 10**9) for _ in range(r.randrange(7))]
            for _ in range(1000)
        ]
        parts.append([{name(key): r.choice([None, key]) for key in row} for row in rows])

    tables = [maps(*rows, kind=pa.map_(kind, pa.int64())) for rows in parts]
    flat = lake.round_trip(*tables, toml="defaults.max_keys = 100")
    assert any(results)
    rows = [row for part in parts for row in part]
    counts = Counter(key for row in rows for key in row)
    frequent = {key for key, count in counts.items() if count >= math.ceil(len(rows) / 100)}
    columns = {
        name(json.loads(column["path"][1])): column["name"]
        for column in lake.column_map()["table"]["columns"]
        if "role" not in column
    }
    assert columns.keys() == frequent
    for key, column in columns.items():
        assert flat[column].to_pylist() == [row.get(key) for row in rows]


def test_string_ids_at_their_real_threshold_are_never_told_apart(lake, monkeypatch):
    spy = mock.Mock(wraps=item_choice.find_common_keys)
    monkeypatch.setattr(item_choice, "find_common_keys", spy)
    rows = [{"often": n} | {f"{n}-{k}": k for k in range(n % 2 + 7)} for n in range(9_000)]
    lake.write(maps(*rows), use_dictionary=False)
    flat = lake.migrate()
    assert not spy.call_args.args[0].distinct
    assert flat.column_names == ["m_often", "m__other"]
    assert flat["m_often"].to_pylist() == [row.pop("often") for row in rows]
    assert list(map(json.loads, flat["m__other"].to_pylist())) == rows


@pytest.mark.parametrize("pattern", ["{}", "user-{:09}", "{}@example.com"])
def test_keys_that_end_alike_or_are_short_are_bounded_like_any_other(pattern):
    r = random.Random(0)
    frequent, watched = pattern.format(7), pattern.format(12)
    keys = [pattern.format(r.randrange(10 ** r.randrange(2, 9))) for _ in range(5000)]
    keys += [frequent] * 100 + [watched]
    r.shuffle(keys)
    leaf = vec.pooled(pa.array(keys, pa.large_string()))
    common, floor = item_choice.find_common_keys(
        leaf, types.STRING, 100, 50, [("m", watched)], Tuning(keys_probed=64)
    )
    counted = set(itertools.compress(keys, common))
    assert {frequent, watched} <= counted
    assert len(counted) < 20
    assert list(common) == [key in counted for key in keys]
    assert max(count for key, count in Counter(keys).items() if key not in counted) <= floor < 50
