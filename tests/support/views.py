"""Sources and rules for comparing views with the source, on any engine."""

import json
from unittest import mock

import pyarrow as pa

from tests.support import generate

PARSE_JSON = 'columns.j.action = "parse_json"'


def numbered_table(r):
    # To an engine, 0.0 and -0.0 are one key, whose value then depends on the order of the entries.
    with mock.patch.object(generate, "FLOATS", generate.FLOATS[1:]):
        table = generate.random_table(r)
    return table.append_column("id", [list(range(len(table)))])


KEYED_RULES = [
    f'columns.p = {{ key_field = "name", max_keys = {most} }}\n'
    'columns.l = { action = "explode", carry = ["id"] }'
    for most in (9, 1, 0)
]


def keyed_lists():
    """Lists for KEYED_RULES, with repeats, another order and every kind of blank."""
    entry = pa.struct([("low", pa.int32()), ("name", pa.int64()), ("it's", pa.string())])
    rows = [
        [(1, 7, "a"), (2, 8, None), (3, 7, "b"), (4, 8, "c"), (5, 7, None), (6, 7, "d")],
        [(None, 8, None), (6, 7, "e")],
        [None, (7, None, "f"), (8, 7, "g")],
        [],
        None,
    ]
    lists = pa.array(rows, pa.list_(entry))
    return pa.table({"id": range(len(rows)), "p": lists, "l": lists})


def documents():
    """A column `j` of JSON text, with every kind of value and text that is not an object."""
    texts = [
        '{"a": 1, "b": "x\\"\\\\\\n\'é", "o": {"x": 1.5, "y": [1, {"z": null}]}}',
        '{"a": "one", "b": null, "o": {}, "t": true}',
        '{"a": 2.0, "o": null, "big": 123456789012345678901234567890, "q\\"\\u0001": 1e300}',
        "{}",
        None,
        "[1, 2]",
        "not JSON",
        "",
    ]
    return pa.table({"id": range(len(texts)), "j": texts})


def current_version(lake, name="d"):
    states = (json.loads(file.read_text()) for file in lake.dest.glob("_mapflat/datasets/*.json"))
    return next(state["current"]["id"] for state in states if state["name"] == name)
