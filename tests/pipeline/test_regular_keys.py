"""Keys whose bytes repeat are decoded once, and a part that breaks the pattern keeps its own."""

import random

import pyarrow as pa
import pytest

from mapflat.pipeline.convert import regular_keys
from tests.support import footers, reference
from tests.support.generate import seeds
from tests.support.lake import maps


def part(r, rows, keys):
    return maps(*({key: r.choice([None, r.randrange(99)]) for key in keys} for _ in range(rows)))


# Each makes a part of so many rows that is like the others in all but one respect.
ODD_PARTS = {
    "none": lambda r, rows: part(r, rows, "abc"),
    "other order": lambda r, rows: part(r, rows, "acb"),
    "other key": lambda r, rows: part(r, rows, "abd"),
    "more keys": lambda r, rows: part(r, rows, "abcd"),
    "last row": lambda r, rows: pa.concat_tables([part(r, rows - 1, "abc"), part(r, 1, "cba")]),
    "null map": lambda r, rows: pa.concat_tables([part(r, rows - 1, "abc"), maps(None)]),
    "moved boundary": lambda r, rows: pa.concat_tables(
        [part(r, rows - 2, "abc"), part(r, 1, "ab"), maps([("c", 1), ("a", 2), ("b", 3), ("d", 4)])]
    ),
}


@pytest.fixture
def skipped(monkeypatch):
    """The rows whose keys were not decoded."""
    rows = []
    with_values = regular_keys._RegularKeys.with_values

    def counted(self, values, key_count):
        whole = with_values(self, values, key_count)
        rows.append(len(whole or ()))
        return whole

    monkeypatch.setattr(regular_keys._RegularKeys, "with_values", counted)
    return rows


def assert_flat_like_the_reference(lake, parts):
    lake.write(*parts)
    flat = lake.migrate()
    table = pa.concat_tables(parts)
    published = reference.published_columns(flat, lake.column_map(), table.schema)
    assert published == reference.flat_columns(table)


@pytest.mark.parametrize("odd", ODD_PARTS)
@pytest.mark.parametrize("seed", seeds(10, quick=1))
def test_tiny_parts(lake, skipped, odd, seed):
    r = random.Random(seed)
    parts = [part(r, r.randint(3, 5), "abc") for _ in range(12)]
    parts.insert(r.randint(0, 12), ODD_PARTS[odd](r, 4))
    assert_flat_like_the_reference(lake, parts)
    assert bool(sum(skipped)) == (odd == "none")


@pytest.mark.parametrize("odd", ODD_PARTS)
def test_large_parts(lake, skipped, odd):
    lake.tune(tiny_chunk_size=0)
    r = random.Random(0)
    regular = part(r, 1500, "abc")
    assert_flat_like_the_reference(lake, [regular, ODD_PARTS[odd](r, 1500), regular[::-1]])
    assert sum(skipped) == (3000 if odd == "none" else 1500)


def test_keys_past_the_end_that_early_parquet_mr_states_are_read(lake):
    regular = [{"a": 1, "b": 2}] * 40
    odd = maps(*regular[1:], {"b": 2, "a": 1})
    folder = lake.write(odd, *[maps(*regular)] * 9, compression="none")
    for file in folder.glob("*.parquet"):
        with footers.edited(file) as footer:
            footer[6][1] = b"parquet-mr version 1.2.8"
            keys = footers.items(footers.items(footer, 4)[0], 1)[0][3][1]
            keys[7][1] -= 13  # the size of the chunk, less that of a page header
    flat = lake.migrate()
    assert (set(flat["m_a"].to_pylist()), set(flat["m_b"].to_pylist())) == ({1}, {2})
