"""Each way to find a chunk's dictionary gives the values back bit for bit, and none twice."""

import numpy as np
import pytest

from mapflat.parquet.factorize import Factorizer, by_distance, factorize_runs


@pytest.mark.parametrize("kind", ["i4", "i8", "f4", "f8", "V12"])
@pytest.mark.parametrize("distinct", [1, 300, 40_000])
@pytest.mark.parametrize("has_zero", [False, True])
def test_any_values(kind, distinct, has_zero):
    rng = np.random.default_rng(distinct)
    pool = np.frombuffer(rng.bytes(distinct * np.dtype(kind).itemsize), kind).copy()
    if has_zero:
        pool[0] = np.zeros((), kind)
    values = pool[rng.integers(0, distinct, 100_000)]
    entries, codes = Factorizer().any_values(values)
    assert entries[codes].tobytes() == values.tobytes()
    raw = f"V{values.itemsize}"
    assert sorted(entries.view(raw).tolist()) == sorted(set(values.view(raw).tolist()))


@pytest.mark.parametrize("kind", ["i4", "i8"])
@pytest.mark.parametrize("span", [1, 1000, 10**7])
@pytest.mark.parametrize("end", ["min", "max"])
def test_narrow_integers_at_the_ends_of_their_type(kind, span, end):
    least = np.iinfo(kind).min if end == "min" else np.iinfo(kind).max - span + 1
    values = (least + np.random.default_rng(0).integers(0, span, 5000)).astype(kind)
    entries, codes = Factorizer().narrow_integers(values)
    assert entries.tolist() == sorted(set(values.tolist()))
    assert entries[codes].tobytes() == values.tobytes()


@pytest.mark.parametrize("kind", ["i4", "i8"])
@pytest.mark.parametrize("least", ["min", -700, 0, 70_000, "max"])
@pytest.mark.parametrize("outliers", [0, 300])
def test_codes_by_distance(kind, least, outliers):
    limits = np.iinfo(kind)
    least = {"min": limits.min, "max": limits.max - 1000}.get(least, least)
    rng = np.random.default_rng(0)
    values = rng.integers(least, least + 1000, 20_000, kind, endpoint=True)
    values[:outliers] = rng.integers(least, limits.max, outliers, kind, endpoint=True)
    rng.shuffle(values)
    entries, codes = by_distance(values, np.sort(values[::20]))
    assert entries[codes].tobytes() == values.tobytes()
    assert entries.tolist() == sorted(set(entries.tolist()))
    assert (entries[0], entries[-1]) == (values.min(), values.max())  # they give the bounds


def test_codes_by_distance_are_declined_where_they_would_take_more_space():
    few_far_apart = np.tile(np.array([200, 404, 503]), 10_000)
    spread_out = np.arange(30_000)
    unseen_by_the_sample = np.where(np.arange(30_000) % 20, spread_out + 10**6, spread_out % 900)
    for values in (few_far_apart, spread_out):
        assert by_distance(values, np.sort(values[::29])) is None
    assert by_distance(unseen_by_the_sample, np.arange(900)) is None


@pytest.mark.parametrize("distinct", [65_537, 200_000])
def test_more_values_than_codes_are_declined(distinct):
    assert Factorizer().narrow_integers(np.arange(distinct)) is None
    assert Factorizer().any_values(np.random.default_rng(0).random(distinct)) is None


@pytest.mark.parametrize("seed", range(10))
def test_runs_are_factorized_each_on_its_own(seed):
    rng = np.random.default_rng(seed)
    runs = [rng.integers(0, 2**seed + 1, size) for size in [*rng.choice([0, 1, 8, 64], 9), 3, 0]]
    edges = np.cumsum([0, *map(len, runs)])
    (entries, codes), entry_edges = factorize_runs(np.concatenate(runs), edges)
    for n, run in enumerate(runs):
        dictionary = entries[entry_edges[n] : entry_edges[n + 1]]
        assert dictionary.tolist() == sorted(set(run.tolist()))
        assert dictionary[codes[edges[n] : edges[n + 1]]].tolist() == run.tolist()
