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
    with_keys = regular_keys._with_keys

    def counted(values, keys, key_count):
        whole = with_keys(values, keys, key_count)
        rows.append(len(whole or ()))
        return whole

    monkeypatch.setattr(regular_keys, "_with_keys", counted)
    regular_keys._proven_chunks.cache_clear()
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


@pytest.mark.parametrize("most_remembered", [0, 1 << 20])
@pytest.mark.parametrize(("rows", "tiny_chunk_size"), [(4, 100_000), (1500, 0)])
def test_keys_that_change_from_unit_to_unit(
    lake, skipped, monkeypatch, rows, tiny_chunk_size, most_remembered
):
    monkeypatch.setattr(regular_keys, "_MOST_REMEMBERED", most_remembered)
    lake.tune(tiny_chunk_size=tiny_chunk_size, most_rows_per_row_group=8 * rows)
    r = random.Random(0)
    # The third unit has two kinds of keys, each of which an earlier one proved regular.
    units = [["abc"] * 8, ["acb"] * 8, ["abc", "acb"] * 4, ["abc"] * 8]
    assert_flat_like_the_reference(lake, [part(r, rows, keys) for unit in units for keys in unit])
    if most_remembered:
        parts_skipped = 24 if tiny_chunk_size else 30
        assert sum(skipped) == parts_skipped * rows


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
