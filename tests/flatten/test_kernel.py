"""The corners of the kernel that random tables seldom reach, each with its exact columns."""

import numpy as np
import pyarrow as pa
import pytest

import mapflat
from mapflat.flatten.addresses import Addresses, Grid
from mapflat.flatten.items import Items
from mapflat.parquet.arrow_arrays import node_of, to_vector
from tests.support.lake import STRING_INT, maps

NESTED = pa.map_(pa.string(), STRING_INT)
PARSE = {"defaults": {"columns": {"j": {"action": "parse_json"}}}}


def flat(table, config=None):
    return mapflat.flatten(table, config).to_pydict()


def test_lists_of_the_first_ones_length_on_average_are_no_grid():
    assert flat(pa.table({"l": [[1, 2], [3], [4, 5, 6]]})) == {
        "l_0": [1, 3, 4],
        "l_1": [2, None, 5],
        "l_2": [None, None, 6],
    }


def test_maps_whose_keys_repeat_across_other_rows_ends_are_no_grid():
    table = maps({"a": 1, "b": 2}, {"a": 3}, [("b", 4), ("a", 5), ("b", 6)])
    columns = flat(table)
    assert (columns["m_a"], columns["m_b"]) == ([1, 3, 5], [2, None, 6])


def test_a_key_that_repeats_alike_in_every_row_keeps_its_last_value():
    columns = flat(maps([("a", 1), ("a", 2)], [("a", 3), ("a", 4)]))
    assert columns == {"m_a": [2, 4], "m__shadowed": ['{"a":1}', '{"a":3}']}


def test_only_a_map_with_a_repeated_key_gets_a_column_for_it(lake):
    table = maps({"p": [("a", 1), ("a", 2)], "q": [("a", 3)]}, kind=NESTED)
    assert lake.round_trip(table).column_names == ["m_p_a", "m_p__shadowed", "m_q_a"]


def test_a_map_whose_only_value_went_to_json_is_not_empty(lake):
    table = maps({"a": None, "x": 1}, {"a": 2, "y": 3}, {"a": 4, "z": 5}, None)
    names = lake.round_trip(table, toml="defaults.max_keys = 2").column_names
    assert "m__other" in names
    assert "m__empty" not in names


def test_integers_become_floats_only_under_a_key_that_has_floats():
    table = mapflat.flatten(pa.table({"j": ['{"a": 1, "b": 1}', '{"a": 2.5, "b": 2}']}), PARSE)
    assert table.column_names == ["j_a", "j_a__integer", "j_b"]
    assert (table["j_a"].type, table["j_b"].type) == (pa.float64(), pa.int64())
    assert table["j_b"].to_pylist() == [1, 2]


def test_a_type_that_only_the_middle_row_has_keeps_its_row():
    texts = ['{"a": 1}', '{"a": "x"}', '{"a": 3}']
    columns = flat(pa.table({"j": texts}), PARSE)
    assert columns == {"j_a__int": [1, None, 3], "j_a__string": [None, "x", None]}


def test_a_key_is_frequent_under_one_outer_key_and_not_under_another(lake):
    rows = [{"p": [("k", n), (f"x{n}", 0)], "q": [(f"y{n}", 0)]} for n in range(5)]
    rows[0]["q"].append(("k", 9))
    names = lake.round_trip(maps(*rows, kind=NESTED), toml="defaults.max_keys = 3").column_names
    assert [name for name in names if name.endswith("_k")] == ["m_p_k"]


@pytest.mark.parametrize("rows", [4096, 4097, 8193])
def test_a_grid_too_large_for_the_cache_is_transposed_to_its_last_row(rows):
    numbers = np.arange(2 * rows) + 10**12
    columns = flat(pa.table({"l": pa.FixedSizeListArray.from_arrays(numbers, 2)}))
    assert columns == {"l_0": numbers[::2].tolist(), "l_1": numbers[1::2].tolist()}


def test_more_pairs_of_parent_and_key_than_32_bits_hold_keep_their_paths():
    parents = 40_000
    keys = np.random.default_rng(0).permutation(2 * parents)
    array = pa.MapArray.from_arrays(np.arange(2 * parents + 1), keys, keys)
    node = node_of("m", array.type)
    addresses = Addresses([(n,) for n in range(parents)], Grid(2, parents))
    items = Items(node, to_vector(array, node), addresses, None)
    below, _ = items.addresses_of(items.used, items.paths(items.used))
    paths = [below.paths[number] for number in below.positions.path_numbers]
    assert paths == [(n % parents, str(key)) for n, key in enumerate(keys)]
