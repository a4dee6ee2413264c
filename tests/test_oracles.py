"""The helpers that other tests compare with must tell apart whatever differs."""

import random
from decimal import Decimal

import pyarrow as pa
import pytest

from tests.support import reference
from tests.support.generate import random_table
from tests.support.histories import plain
from tests.support.lake import maps, rows_of

NAN = float("nan")
FLOAT = pa.float64()


def column(values, kind=None):
    return pa.table({"v": pa.array(values, kind)})


def zeros(wrap, kind):
    return column([wrap(0.0)], kind), column([wrap(-0.0)], kind)


DIFFERENT = {
    "values under swapped keys": (maps({"a": 1, "b": 2}), maps({"a": 2, "b": 1})),
    "swapped fields": (column([{"a": 1, "b": 2}]), column([{"a": 2, "b": 1}])),
    "swapped items": (column([[1, 2]]), column([[2, 1]])),
    "swapped rows": (column([1, 2]), column([2, 1])),
    "another key": (maps({"a": 1}), maps({"A": 1})),
    "the order of a repeated key": (maps([("a", 1), ("a", 2)]), maps([("a", 2), ("a", 1)])),
    "true and 1": (column([True]), column([1])),
    "1.0 and 1": (column([1.0]), column([1])),
    "a decimal and an integer": (column([Decimal(1)]), column([1])),
    "NaN and its name": (column([NAN]), column(["nan"])),
    "zeros": zeros(lambda zero: zero, FLOAT),
    "zeros as keys": zeros(lambda zero: [(zero, 1)], pa.map_(FLOAT, pa.int8())),
    "zeros in a list": zeros(lambda zero: [zero], pa.list_(FLOAT)),
}
DIFFERENT_WHEN_NESTED = {
    "a null and an empty map": (maps(None), maps({})),
    "a null value and no key": (maps({"a": None}), maps({})),
    "a null struct and a struct of nulls": (column([None, {"a": 1}]), column([{}, {"a": 1}])),
    "an entry that comes twice": (maps([("a", 1)] * 2), maps([("a", 1)])),
    "zeros in a fixed list": zeros(lambda zero: [zero], pa.list_(FLOAT, 1)),
    "zeros in a list view": zeros(lambda zero: [zero], pa.list_view(FLOAT)),
}


@pytest.mark.parametrize("case", DIFFERENT | DIFFERENT_WHEN_NESTED)
def test_rows_differ(case):
    one, other = (DIFFERENT | DIFFERENT_WHEN_NESTED)[case]
    assert rows_of(one) != rows_of(other)


def test_rows_are_equal_with_nan_and_with_entries_in_any_order():
    assert rows_of(column([[NAN]])) == rows_of(column([[NAN]]))
    assert rows_of(maps({"a": 1, "b": 2})) == rows_of(maps({"b": 2, "a": 1}))


def test_a_column_cannot_hide_behind_another_of_its_name():
    with pytest.raises(AssertionError, match="same name"):
        rows_of(pa.table([[1], [2]], ["v", "v"]))


@pytest.mark.parametrize("case", DIFFERENT)
def test_reference_columns_differ(case):
    one, other = DIFFERENT[case]
    assert reference.flat_columns(one) != reference.flat_columns(other)


def test_the_reference_finds_cells_in_the_wrong_column(lake):
    lake.write(table := maps({"a": 1, "b": 2}))
    flat = lake.migrate()
    expected = {("m", "a"): [1], ("m", "b"): [2]}
    assert reference.flat_columns(table) == expected
    assert reference.published_columns(flat, lake.column_map(), table.schema) == expected
    swapped = flat.rename_columns(["m_b", "m_a"])
    assert reference.published_columns(swapped, lake.column_map(), table.schema) != expected


def test_rows_of_a_history_differ_by_an_entry_that_comes_twice():
    assert plain({"m": [("a", 1), ("b", None)]}) == plain({"m": [("b", None), ("a", 1)]})
    assert plain({"m": [("a", 1), ("a", 1)]}) != plain({"m": [("a", 1)]})
    assert plain({"j": '{"a": 1, "a": 1}'}) != plain({"j": '{"a": 1}'})


def test_every_random_table_has_something_to_flatten():
    for seed in range(100):
        assert any(map(pa.types.is_nested, random_table(random.Random(seed)).schema.types))
