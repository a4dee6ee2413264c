"""The digest tells apart whatever docs/verification.md says that it does.

A migration cannot show that: the two sides that it compares would share a weak hash.
"""

import pyarrow as pa
import pytest

from mapflat.flatten.digest import combined, nested_digest
from mapflat.flatten.hashing import row_weights
from mapflat.parquet.arrow_arrays import node_of, to_vector
from mapflat.tuning import DEFAULT_TUNING, Tuning
from tests.support.lake import STRING_INT

INT = pa.int64()
LIST = pa.list_(INT)
STRUCT = pa.struct({"a": INT, "b": INT})
NESTED = pa.map_(pa.string(), STRING_INT)
# No two of the columns of one type are the same.
COLUMNS = {
    INT: [[None], [0], [1], [1, 2], [2, 1], [None, 1], [1, None], [0, 1]],
    pa.float64(): [[None], [0.0], [-0.0], [1.0, 2.0], [-1.0, -2.0]],
    pa.string(): [[None], [""], ["\0"], ["ab", "c"], ["a", "bc"]],
    LIST: [[None], [[]], [[None]], [[0]], [[0, 0]], [[1, 2]], [[2, 1]], [[1], [2]], [[1, 2], []]],
    pa.list_(LIST): [[[[]]], [[[], []]], [[[0, 1], [0, 0]]], [[[0, 0], [1, 0]]]],
    STRUCT: [[None], [{}], [{"a": 0}], [{"b": 0}], [{"a": 1, "b": 2}], [{"a": 2, "b": 1}]],
    STRING_INT: [
        [None],
        [{}],
        [{"a": None}],
        [{"a": 0}],
        [{"b": 0}],
        [{"a": 1, "b": 2}],
        [{"a": 2, "b": 1}],
    ],
    NESTED: [[{"a": {"b": 1}}], [{"b": {"a": 1}}], [{"a": {}}]],
}


def digest(rows, kind, tuning=DEFAULT_TUNING):
    node = node_of("v", kind)
    return nested_digest(
        to_vector(pa.array(rows, kind), node), node, row_weights(len(rows)), tuning
    )


@pytest.mark.parametrize("kind", COLUMNS, ids=str)
def test_other_values_have_another_digest(kind):
    digests = [digest(rows, kind) for rows in COLUMNS[kind]]
    assert len(set(digests)) == len(digests)


def test_the_order_of_entries_does_not_count():
    rows = [{"a": 1, "b": 2}, {"a": 3, "b": 4}]
    assert digest(rows, STRING_INT) == digest([rows[0], {"b": 4, "a": 3}], STRING_INT)


def test_two_columns_cannot_change_places():
    assert combined({"a": 1, "b": 2}) != combined({"a": 2, "b": 1})


@pytest.mark.parametrize(
    ("rows", "kind"),
    [
        ([[1, 2], [3], [4, 5]], LIST),
        ([{"a": 1, "b": 2}, {"a": 3}, [("b", 4), ("a", 5), ("b", 6)]], STRING_INT),
        ([{"a": {"b": n, "c": 1}} for n in range(5)], NESTED),
    ],
)
def test_rows_taken_one_by_one_give_the_same_digest(rows, kind):
    assert digest(rows, kind) == digest(rows, kind, Tuning(cells_digested_at_once=1))
