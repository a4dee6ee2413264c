"""The fast path that cuts arrays and objects at their commas, against Python's parser."""

import itertools
import json
import random
from decimal import Decimal

import pyarrow as pa
import pytest

from mapflat.flatten import json_shallow
from mapflat.flatten.json_reader import JsonReader
from mapflat.parquet import arrays as arr
from tests.support.generate import seeds
from tests.support.lake import maps, rows_of
from tests.support.tamper import verdict_of

SCALARS = ["", "a", "é :", ":", "null", 0, -12, 1.5, -0.0, 1e-7, 2**64, True, False, None]


def random_object(r, value):
    return {r.choice(["", "k", "a:b", "é"]): value(r) for _ in range(r.randrange(4))}


def random_array(r, value):
    return [value(r) for _ in range(r.randrange(4))]


def random_scalar(r):
    return r.choice(SCALARS)


def random_value(r):
    if r.random() < 0.5:
        return random_scalar(r)
    return r.choice([random_object, random_array])(r, random_scalar)


def written(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def as_arrow(texts):
    return arr.string_array([b"before", *(text.encode() for text in texts)])[1:]


def by_text(offsets, pieces):
    return [pieces[start:end] for start, end in itertools.pairwise(offsets.tolist())]


def loaded(text):
    return json.loads(text, object_pairs_hook=tuple, parse_constant=pytest.fail)


def arrays_in(texts):
    cut = json_shallow.cut_arrays(as_arrow(texts))
    return cut and by_text(cut.offsets, [loaded(item) for item in cut.items.to_pylist()])


def objects_in(texts):
    cut = json_shallow.cut_objects(as_arrow(texts))
    if not cut:
        return None
    keys = [key.decode() for key in cut.keys.to_pylist()]
    return by_text(cut.offsets, tuple(zip(keys, map(loaded, cut.values.to_pylist()), strict=True)))


KINDS = [(random_array, arrays_in), (random_object, objects_in)]


@pytest.mark.parametrize("seed", seeds(20))
@pytest.mark.parametrize(("make", "parse"), KINDS)
def test_shallow_texts_parse_as_python_parses_them(seed, make, parse):
    r = random.Random(seed)
    for count in (1, 1, 1, 2, 100):
        texts = [written(make(r, random_value)) for _ in range(count)]
        assert repr(parse(texts)) == repr(list(map(loaded, texts)))


@pytest.mark.parametrize("seed", seeds(10))
@pytest.mark.parametrize(("make", "parse"), KINDS)
def test_a_text_with_a_slip_is_refused_or_else_parsed_as_python_does(seed, make, parse):
    r = random.Random(seed)
    refused = 0
    for _ in range(100):
        text = written(make(r, random_value))
        at = r.randrange(len(text) + 1)
        text = text[:at] + r.choice(["", *'"{}[],: 0.-+e\\\n']) + text[at + r.randrange(2) :]
        parsed = parse([text])
        refused += parsed is None
        assert parsed is None or repr(parsed) == repr([loaded(text)])
    assert 30 < refused < 100


ENTRY = pa.struct([("n", pa.int64()), ("s", pa.string())])


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (pa.list_(pa.float32()), [0.1, None, -0.0, 3e38]),
        (pa.list_(pa.uint64()), [2**64 - 1]),
        (pa.list_(pa.decimal128(12, 10)), [Decimal("0E-10"), Decimal("1.5")]),
        (pa.list_(pa.string()), ["", "null", None]),
        (ENTRY, {"n": -1, "s": None}),
    ],
)
def test_common_json_columns_are_read_back_without_duckdb(lake, monkeypatch, kind, value):
    monkeypatch.delattr(JsonReader, "_select")
    rule = '[defaults]\ncolumns.m.action = "json"'
    table = maps({"a": value, "b": None}, {}, None, kind=pa.map_(pa.string(), kind))
    lake.write(table)
    lake.migrate(rule)
    assert rows_of(lake.unflatten()) == rows_of(table)
    assert verdict_of(lake, rule).status == "verified"


@pytest.mark.parametrize("text", ["a,b", "[", "}", '"', "\\", "\n", '},{"n":1,"s":"'])
def test_strings_that_look_like_punctuation_keep_their_values(lake, text):
    entries = pa.array([[{"n": 1, "s": text}, None, {"n": 2, "s": "x"}]], pa.list_(ENTRY))
    table = pa.table({"entries": entries, "texts": [[text, "x"]]})
    lake.write(table)
    flat = lake.migrate('[defaults]\ncolumns."*".action = "json"')
    assert [json.loads(column[0].as_py()) for column in flat] == [entries[0].as_py(), [text, "x"]]
    assert rows_of(lake.unflatten()) == rows_of(table)
