"""A footer's statistics never stand in for the cells that they describe."""

import pyarrow as pa
import pytest
from thrift.Thrift import TType

from tests.support import footers
from tests.support.lake import maps
from tests.support.tamper import difference, forget_state, problem, published, verdict_of


def chunks_of(footer):
    return [column[3][1] for column in footers.items(footers.items(footer, 4)[0], 1)]


def claim_all_null(file, leaf):
    with footers.edited(file) as footer:
        chunk = chunks_of(footer)[leaf]
        chunk[12] = [TType.STRUCT, {3: [TType.I64, chunk[5][1]]}]


@pytest.mark.parametrize(
    ("kind", "value"),
    [(pa.int64(), 7), (pa.string(), ""), (pa.bool_(), False), (pa.binary(3), b"abc")],
)
def test_a_value_under_an_all_null_statistic_is_found(lake, kind, value):
    nulls = pa.nulls(3, kind)
    output = published(lake, pa.table({"sound": nulls, "lying": nulls}))
    output.set("lying", 1, value)
    claim_all_null(output.path, 1)
    assert "has a chunk of lying that is not all null, though its statistics" in problem(lake)


def test_so_is_one_inside_a_kept_column(lake):
    toml = '[defaults]\ncolumns.m.action = "keep"'
    output = published(lake, maps({"a": None}, None, {}), toml=toml)
    forget_state(lake)
    output.save()  # as pyarrow writes it, with a dictionary page before the nulls
    assert verdict_of(lake, toml).ok
    output.set("m", 0, [("a", 1)])
    claim_all_null(output.path, 1)
    assert "that is not all null" in problem(lake, toml)


def test_damaged_pages_under_an_all_null_statistic_are_found(lake):
    path = published(lake, pa.table({"n": pa.nulls(3, pa.int64())})).path
    content = path.read_bytes()
    path.write_bytes(content[:4] + b"\xff" * 8 + content[12:])
    assert "that is not all null" in problem(lake)


def test_a_changed_value_is_found_where_the_statistics_allow_only_the_right_one(lake):
    output = published(lake, pa.table({"n": [5, 5, 5]}))
    output.set("n", 2, 6)
    with footers.edited(output.path) as footer:
        statistics = chunks_of(footer)[0][12][1]
        statistics[1] = statistics[5] = statistics[6]
    assert difference(lake) == (2, "n", "5", "6")
