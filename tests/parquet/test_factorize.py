"""Each way to find a chunk's dictionary gives the values back bit for bit, and none twice."""

import numpy as np
import pytest

from mapflat.parquet.factorize import Factorizer, factorize_runs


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
