"""Seeded random schemas and values, through the whole pipeline."""

import random
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import reference
from tests.support.generate import TIGHT_LIMITS, random_rules, random_split, random_table, seeds
from tests.support.lake import Lake, read, rows_of

SEEDS = seeds(60)


@pytest.fixture(autouse=True)
def small_or_large(seed, lake):
    """Short columns are handled in batches. Every other seed takes the way of long ones."""
    if seed % 2:
        lake.tune(short_column_rows=0)


@pytest.mark.parametrize("seed", SEEDS)
def test_output_equals_the_plain_python_reference(lake, seed):
    r = random.Random(seed)
    table = random_table(r)
    lake.write(*random_split(r, table), use_dictionary=r.random() < 0.7)
    flat = lake.migrate()
    published = reference.published_columns(flat, lake.column_map(), table.schema)
    assert published == reference.flat_columns(table)
    assert not any(pa.types.is_nested(field.type) for field in flat.schema)
    assert len({name.casefold() for name in flat.column_names}) == flat.num_columns


@pytest.mark.parametrize("with_rules", [False, True])
@pytest.mark.parametrize("seed", SEEDS)
def test_unflatten_gives_back_rows_and_types(lake, seed, with_rules):
    r = random.Random(1000 + seed)
    table = random_table(r)
    folder = lake.write(*random_split(r, table), row_group_size=r.choice([5, 100]))
    lake.migrate(random_rules(r, table) if with_rules else "")
    back = lake.unflatten()
    assert rows_of(back) == rows_of(table)
    assert back.schema.equals(read(folder / "part-00000.parquet").schema)


@pytest.mark.parametrize("seed", seeds(60, quick=30))
def test_output_is_the_same_for_any_split_sample_and_workers(lake, tmp_path, seed):
    r = random.Random(2000 + seed)
    table = random_table(r, lengths=(7, 40))
    limits = "\n".join(r.sample(TIGHT_LIMITS, 2))
    whole, split = Lake(tmp_path / "whole"), Lake(tmp_path / "split")
    whole.tuning = split.tuning = lake.tuning
    whole.write(table)
    expected = whole.migrate(f"[defaults]\n{limits}")

    # So little memory that parts become several units, and row groups several slices.
    split.tune(
        least_unit_memory=1,
        tiny_chunk_size=r.choice([0, 10**6]),
        row_groups_without_sample=0,
        most_rows_per_row_group=r.choice([3, 6] if len(table) < 20 else [6, 20]),
    )
    split.write(*random_split(r, table), row_group_size=r.choice([3, 100]))
    toml = f"memory = {r.choice([20_000, 200_000])}\n"
    toml += f"[defaults]\nsample_rows = {r.choice([0, 2, 99])}\n"
    with ThreadPoolExecutor(3) as executor:
        found = split.migrate(toml + limits, executor=executor)
    assert pq.read_metadata(split.files()[0]).num_row_groups > 1
    assert found.schema.equals(expected.schema)
    assert rows_of(found) == rows_of(expected)
