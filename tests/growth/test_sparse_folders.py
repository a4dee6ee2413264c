"""Partition folders that would hold little but the footers of empty columns are refused."""

import pytest

from tests.support.lake import maps, rows_of


@pytest.fixture(autouse=True)
def small_limit(lake):
    lake.tune(chunks_always_allowed=500)


def write_days(lake, days, *, share_keys=False):
    for day in days:
        row = {f"k{0 if share_keys else day}_{n}": n for n in range(20 if share_keys else 2)}
        lake.write_file(f"d/day={day:02}/part-0.parquet", maps(row))


def test_the_refusal_has_the_counts_and_the_settings(lake):
    write_days(lake, range(40))
    message = lake.refusal()
    assert "40 partition folders would have all 80 columns" in message
    assert "3,200 column chunks for 120 values" in message
    assert "fold_partitions" in message
    assert "max_keys" in message


@pytest.mark.parametrize("setting", ["fold_partitions = true", "max_keys = 10"])
def test_each_setting_that_it_names_is_a_remedy(lake, setting):
    write_days(lake, range(40))
    assert lake.migrate(f"[defaults]\n{setting}").num_rows == 40
    assert len(rows_of(lake.unflatten())) == 40


def test_folders_that_fill_their_columns_pass(lake):
    write_days(lake, range(40), share_keys=True)
    assert lake.migrate().shape == (40, 20)


def test_a_published_dataset_can_grow_past_the_limit(lake):
    for first in (0, 10, 20):
        write_days(lake, range(first, first + (10 if first < 20 else 5)))
        flat = lake.migrate()
    assert flat.shape == (25, 50)
