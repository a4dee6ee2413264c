"""The fast path for simple JSON objects, against DuckDB's parser and against Python's."""

import json
import os
import random

import numpy as np
import pyarrow as pa
import pytest

import mapflat
from mapflat.flatten.json_split import are_simple, split_simple
from tests.support.lake import Lake, rows_of

SEEDS = range(int(os.environ.get("MAPFLAT_TEST_SEEDS", "20")))
PARSE = 'defaults.columns.j.action = "parse_json"'
WORDS = ["", "a", "b", ":", ",", " ", "{", "}", ": ", "é", "null", "1", "[", '"', "\\", "\n"]


def random_text(r):
    return "".join(r.choices(WORDS, [9] * 13 + [1] * 3, k=r.randrange(3)))


def random_value(r):
    digits = 10 ** r.randrange(1, 21)
    makers = [
        lambda: random_text(r),
        lambda: r.randrange(-digits, digits),
        lambda: round(r.uniform(-1, 1) * 10 ** r.randrange(-6, 17), r.randrange(1, 20)),
        lambda: r.choice([True, False, None, 0, -0.0, 2**63 - 1, -(2**63)]),
        lambda: r.choice([[], {}, [1, "a"], {"a": 1}]),
    ]
    return r.choices(makers, [8, 6, 6, 4, 1])[0]()


def random_document(r):
    members = {random_text(r): random_value(r) for _ in range(r.randrange(5))}
    separators = r.choice([",", ", "]), r.choice([":", ": "])
    text = json.dumps(members, separators=separators, ensure_ascii=False)
    if r.random() < 0.3:  # a slip, after which it may or may not be JSON
        at = r.randrange(len(text) + 1)
        text = text[:at] + r.choice(["", *'"{},: 0.-e\\\n\t']) + text[at + r.randrange(2) :]
    return text


def members_of(text):
    return json.loads(text, object_pairs_hook=list, parse_constant=pytest.fail)


@pytest.mark.parametrize("seed", SEEDS)
def test_simple_objects_are_cut_where_python_cuts_them(seed):
    r = random.Random(seed)
    block_size = r.choice([1, 200, 10**6])
    drawn = pa.array([random_document(r).encode() for _ in range(400)], pa.large_binary())
    texts = drawn.filter(are_simple(drawn))[1:]
    assert 50 < len(texts) < 390
    found, expected = split_simple(texts, block_size), list(map(members_of, texts.to_pylist()))
    assert found.counts.tolist() == list(map(len, expected))
    pairs = zip(found.keys.to_pylist(), found.values.to_pylist(), strict=True)
    assert [(key.decode(), repr(json.loads(value))) for key, value in pairs] == [
        (key, repr(value)) for members in expected for key, value in members
    ]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_output_is_the_same_without_the_fast_path(tmp_path, seed, monkeypatch):
    r = random.Random(seed)
    table = pa.table({"j": [None if r.random() < 0.1 else random_document(r) for _ in range(150)]})
    fast, general = Lake(tmp_path / "fast"), Lake(tmp_path / "general")
    fast.write(table)
    general.write(table)
    fast.tune(json_parsed_at_once=r.choice([2000, 10**6]))
    found = fast.migrate(PARSE)
    (verdict,) = mapflat.verify(fast.source, fast.dest, fast.config(PARSE))
    assert verdict.status == "verified", verdict

    monkeypatch.setattr("mapflat.flatten.json_reader.are_simple", lambda t: np.zeros(len(t), bool))
    expected = general.migrate(PARSE)
    assert found.schema.equals(expected.schema)
    assert rows_of(found) == rows_of(expected)


def test_documents_that_share_keys_and_types_become_their_columns(lake):
    lake.tune(json_parsed_at_once=10_000, cells_digested_at_once=500)
    rows = [{"n": n - 9, "s": f"v{n}", "none": None, "f": n / 8, "m": -n} for n in range(3000)]
    lake.write(pa.table({"j": list(map(json.dumps, rows))}))
    flat = lake.migrate(PARSE)
    for key in "nsfm":
        assert flat[f"j_{key}"].to_pylist() == [row[key] for row in rows]
    assert [json.loads(text) for text in lake.unflatten()["j"].to_pylist()] == rows
