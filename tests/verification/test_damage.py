"""Damage that only DuckDB sees, and column maps that do not hold together."""

import json

import pyarrow as pa
import pytest
from thrift.Thrift import TType

from mapflat.errors import RefusedError
from tests.support import footers
from tests.support.lake import maps
from tests.support.tamper import problem, verdict_of


def test_a_source_that_duckdb_finds_damaged_is_not_verified_by_digest(lake):
    file = lake.write(pa.table({"n": range(9), "sound": range(9)})) / "part-00000.parquet"
    with footers.edited(file) as footer:
        chunk = footers.items(footers.items(footer, 4)[0], 1)[0][3][1]
        # The dictionary now lies behind the data, which pyarrow lets pass.
        chunk[9], chunk[11] = chunk[11], chunk[9]
    lake.migrate()
    verdict = verdict_of(lake)
    assert verdict.status == "failed"
    assert verdict.message.startswith("column n: DuckDB finds it damaged")


def the_map(table):
    return table["root"]["children"][0]


@pytest.mark.parametrize(
    "edit",
    [
        lambda table: table["columns"][0].update(path=["other"]),
        lambda table: table["columns"][0].update(path=["m", "a", 0, "below a leaf"]),
        lambda table: table["columns"][0].update(path=["m", "a", "no index"]),
        lambda table: the_map(table).update(children=[]),
        lambda table: table["root"]["children"].insert(0, {"name": "m", "kind": "struct"}),
        lambda table: the_map(table)["children"].pop(0),
        lambda table: the_map(table)["children"][0]["scalar"].update(kind="other"),
    ],
)
def test_a_column_map_that_does_not_fit_its_own_schema_is_refused(lake, edit):
    lake.write(maps({"a": [1, 2]}, kind=pa.map_(pa.string(), pa.list_(pa.int64()))))
    lake.migrate()
    with footers.edited(lake.files()[0]) as footer:
        (pair,) = (p for p in footers.items(footer, 5) if p[1][1] == b"mapflat.column_map")
        column_map = json.loads(pair[2][1])
        edit(column_map["table"])
        pair[2] = [TType.STRING, json.dumps(column_map).encode()]
    with pytest.raises(RefusedError, match="its column map is damaged"):
        lake.unflatten()
    assert "its column map is damaged" in problem(lake)
