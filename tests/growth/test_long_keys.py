"""Keys get columns only while their text leaves a footer that readers open."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mapflat.errors import RefusedError
from mapflat.parquet.footer import OutputSchema
from tests.support.lake import maps


def long_keys(numbers, length):
    return [{f"{n} ".ljust(length, "q"): n, "often": n} for n in numbers]


def footer_size(lake):
    return pq.read_metadata(lake.files()[0]).serialized_size


@pytest.mark.parametrize("memory", ["1GiB", "16MiB"])
def test_a_map_with_too_much_key_text_keeps_columns_for_short_frequent_keys(lake, memory):
    parts = [maps(*long_keys(range(n, n + 30), 100_000)) for n in (0, 30, 60)]
    flat = lake.round_trip(*parts, toml=f'memory = "{memory}"')
    assert flat.column_names == ["m_often", "m__other"]
    assert footer_size(lake) < 10_000


def test_a_few_long_keys_keep_their_columns(lake):
    assert lake.round_trip(maps(*long_keys(range(3), 100_000))).num_columns == 4


def test_several_maps_share_the_limit_of_their_table(lake):
    column = maps(*long_keys(range(50), 100_000))["m"]
    flat = lake.round_trip(pa.table({"a": column, "b": column, "c": column}))
    assert "c__other" in flat.column_names
    assert footer_size(lake) < 10_000


def test_published_columns_stay_when_long_keys_arrive(lake):
    first = maps(*long_keys(range(2), 5_000))
    lake.write_file("d/part-0.parquet", first)
    before = lake.migrate().column_names
    lake.write_file("d/part-1.parquet", maps(*long_keys(range(2, 92), 100_000)))
    assert lake.migrate().column_names == [*before, "m__other"]


def test_a_footer_entry_that_readers_reject_is_refused():
    with pytest.raises(RefusedError, match="Lower max_columns or max_keys"):
        OutputSchema([]).footer([], {b"mapflat.column_map": bytes(100_000_000)})


@pytest.mark.parametrize(("length", "is_split"), [(10, False), (200, True)])
def test_long_names_fill_a_footer_sooner(lake, length, is_split):
    lake.tune(most_rows_per_row_group=1, most_chunks_per_file=8)
    lake.round_trip(maps(*[{"a" * length: 1, "b" * length: 2}] * 4))
    assert (len(lake.files()) > 1) == is_split
