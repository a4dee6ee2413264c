"""Sibling JSON columns are parsed together when they are checked."""

import pyarrow as pa
import pytest

from mapflat.flatten import kernel
from mapflat.flatten.json_reader import JsonReader
from tests.support.lake import maps

AS_JSON = "[defaults]\nmax_list_length = 2"


def lists_by_key(count):
    rows = [{f"k{n % 7}": [n] * 3, "all": [n, None, n]} for n in range(count)]
    return maps(*rows, kind=pa.map_(pa.string(), pa.list_(pa.int64())))


@pytest.mark.parametrize(("rows", "parses"), [(50, 1), (5_000, 2)])
def test_eight_columns_take_one_parse_or_two_if_some_are_sparse(lake, monkeypatch, rows, parses):
    calls = []
    runs = JsonReader.runs
    monkeypatch.setattr(JsonReader, "runs", lambda *given: calls.append(1) or runs(*given))
    lake.write(lists_by_key(rows))
    flat = lake.migrate(AS_JSON)
    assert (flat.num_columns, len(calls)) == (8, parses)
    assert flat["m_k1"][1].as_py() == "[1,1,1]"


def test_cells_in_the_wrong_sibling_fail_the_check(lake, monkeypatch):
    to_json = kernel.to_json
    monkeypatch.setattr(kernel, "to_json", lambda *given: to_json(*given).take([1, 0]))
    lake.write(lists_by_key(1))
    outcome = lake.run(AS_JSON)["d"]
    assert outcome.status == "failed"
    assert "differs from the source" in outcome.message
