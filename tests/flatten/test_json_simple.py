"""The fast paths that read and write JSON objects, against DuckDB's parser and against Python's."""

import itertools
import json
import random

import numpy as np
import pyarrow as pa
import pytest

import mapflat
from mapflat.flatten import json_leaves, json_simple
from mapflat.flatten.json_reader import JsonReader
from mapflat.flatten.json_writer import to_json
from mapflat.flatten.substrings import PaddedText, Substrings
from mapflat.parquet import arrays as arr
from mapflat.parquet import types
from mapflat.parquet import vector as vec
from mapflat.parquet.schema import Node
from tests.support.generate import seeds
from tests.support.lake import Lake, rows_of

SEEDS = seeds(20)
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


def with_a_slip(r, text):
    """The text with a character added, changed or lost, after which it may or may not be JSON."""
    at = r.randrange(len(text) + 1)
    return text[:at] + r.choice(["", *'"{},: 0.-ex[\\\n\t']) + text[at + r.randrange(2) :]


def random_separators(r):
    return r.choice([",", ", "]), r.choice([":", ": "])


def random_document(r):
    members = {random_text(r): random_value(r) for _ in range(r.randrange(5))}
    text = json.dumps(members, separators=random_separators(r), ensure_ascii=False)
    return with_a_slip(r, text) if r.random() < 0.3 else text


def alike_documents(r):
    """Documents with the same keys and spacing."""
    keys = [random_text(r) + "k" * r.choice([0, 1, 6, 20, 70]) for _ in range(r.randrange(1, 5))]
    separators = random_separators(r)
    documents = ({key: random_value(r) for key in keys} for _ in range(40))
    return [json.dumps(members, separators=separators, ensure_ascii=False) for members in documents]


def as_arrow(texts):
    return pa.array([text.encode() for text in texts], pa.large_binary())


def simple_ones(texts):
    return list(itertools.compress(texts, json_simple.are_simple(as_arrow(texts))))


def members_by_python(texts):
    objects = (json.loads(t, object_pairs_hook=list, parse_constant=pytest.fail) for t in texts)
    return [[(key, repr(value)) for key, value in members] for members in objects]


def members_by_fast_path(texts):
    array = as_arrow(["sliced off", *texts])[1:]
    objects = json_simple.parse_simple(array) if json_simple.may_be_simple(array).all() else None
    if objects is None:
        return None
    strings = json_leaves.unquoted(objects.strings).strings().to_pylist()
    by_kind = {
        json_simple.STRING: map(bytes.decode, strings),
        json_simple.INT: iter(objects.integers.tolist()),
        json_simple.FLOAT: map(float, objects.floats.to_pylist()),
        json_simple.BOOL: iter(objects.bools.tolist()),
        json_simple.NULL: itertools.repeat(None),
    }
    values = [repr(next(by_kind[kind])) for kind in objects.kinds.tolist()]
    keys = [key.decode() for key in objects.keys(types.STRING).strings().to_pylist()]
    members = list(zip(keys, values, strict=True))
    return [members[start:end] for start, end in itertools.pairwise(objects.members.offsets)]


@pytest.mark.parametrize("seed", SEEDS)
def test_simple_objects_parse_as_python_parses_them(seed):
    r = random.Random(seed)
    texts = simple_ones([random_document(r) for _ in range(400)])
    assert 50 < len(texts) < 390
    assert members_by_fast_path(texts) == members_by_python(texts)


@pytest.mark.parametrize("are_alike", [True, False])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_slip_among_simple_objects_is_refused_unless_it_leaves_them_simple(seed, are_alike):
    r = random.Random(seed)
    outcomes = set()
    for _ in range(10):
        drawn = alike_documents(r) if are_alike else [random_document(r) for _ in range(20)]
        sound = [text for text in drawn if "\\" not in text and "[" not in text]
        sound = simple_ones(sound)[:5] or ["{}"]
        assert members_by_fast_path(sound) == members_by_python(sound)
        for _ in range(10):
            texts = list(sound)
            for _ in range(r.choice([1, 1, 2])):
                row = r.randrange(len(texts))
                texts[row] = with_a_slip(r, texts[row])
            is_simple = simple_ones(texts) == texts
            assert members_by_fast_path(texts) == (members_by_python(texts) if is_simple else None)
            outcomes.add(is_simple)
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    "texts",
    [
        ['{"a":"x}', '{y","b":1}'],
        ['{"a":1,"b}', '{":2}'],
        ['{"a":"x"}', '{"a":"x""y"}'],
        ['{"a":"x"}', '{"a":"}'],
        ['{"a":1}', '{"a":1}{"a":1}'],
        ['{"a":1}', '{"a":1,}'],
        ['{"a":1}', '{"a":}'],
        ['{"a":1}', '{"a":1{"b":2}'],
        ['{"a":1}', '{"a":truee}'],
        ['{"a":1}', "", '{"a":1}'],
        ["{}", "{1}"],
        ["{", "}"],
        ['{"a":"\\n"}', "", ""],
        ["", ""],
    ],
)
def test_faults_that_keep_the_punctuation_in_balance_are_refused(texts):
    assert members_by_fast_path(texts) is None


def test_integers_are_read_only_as_json_writes_them():
    edges = [
        sign * (10**power + step) for power in range(22) for step in (-1, 0) for sign in (1, -1)
    ]
    numbers = [*edges, 9 * 10**18 - 1, 9 * 10**18, 2**64, 2**64 + 10**18, 10**30]
    malformed = ["-", "-0", "00", "01", "-01", "+1", "1-", "--1", "1:", "/1", "1é", "123456789x"]
    texts = [*map(str, numbers), *malformed, "0" * 9 + "1"]
    for batch in [texts, *([text] for text in texts)]:
        offsets, content = arr.string_parts(as_arrow(batch))
        values, are_integers = Substrings.of(
            PaddedText(content), offsets[:-1], offsets[1:]
        ).integers()
        fitting = [n for n in numbers if abs(n) < 9 * 10**18]
        expected = [text for text in batch if text in map(str, fitting)]
        assert list(itertools.compress(batch, are_integers)) == expected
        assert values[are_integers].tolist() == list(map(int, expected))


@pytest.mark.parametrize("seed", SEEDS)
def test_floats_are_simple_only_with_digits_that_a_double_has(seed):
    r = random.Random(seed)
    for _ in range(100):
        whole = r.choice(["0", "00", "", str(r.randrange(10 ** r.randrange(1, 18)))])
        fraction = "0" * r.randrange(8) + "7" * r.randrange(19)
        number = r.choice(["", "-"]) + whole + r.choice([".", ".", ".", "", "..", ".-"]) + fraction
        number += r.choice(["", "", "", "e5", "E-07", "e+100", "e", "e-"])
        texts = ['{"a":1.5}', f'{{"a":{number}}}', f'{{"a":{r.choice(["2.5", "1e5", "7"])}}}']
        is_simple = simple_ones(texts) == texts
        assert members_by_fast_path(texts) == (members_by_python(texts) if is_simple else None)


@pytest.mark.parametrize("distinct", [30_000, 90_000])
def test_many_short_strings_keep_their_values(distinct):
    words = [f"{n % distinct:x}" for n in range(100_000)]
    objects = json_simple.parse_simple(as_arrow(f'{{"a":"{word}"}}' for word in words))
    strings = json_leaves.unquoted(objects.strings)
    assert strings.strings().to_pylist() == [word.encode() for word in words]
    assert len(strings.pool) in (distinct, len(words))


@pytest.mark.parametrize("seed", SEEDS)
def test_maps_of_few_values_are_written_as_python_writes_them_and_read_back(seed):
    r = random.Random(seed)
    scalar, least = r.choice(
        [(types.INT64, -5), (types.INT64, 2**63 - 9), (types.INT32, -(2**31)), (types.STRING, 0)]
    )
    table = [random_text(r) if scalar == types.STRING else least + n for n in range(9)]
    nulls = [None] * r.randrange(2)
    maps = [
        {f"{random_text(r)}{n}": r.choice(table + nulls) for n in range(r.randrange(seed % 2, 5))}
        for _ in range(100)
    ]
    values = [value for entries in maps for value in entries.values()]
    codes = np.array([0 if value is None else table.index(value) for value in values], np.int32)
    valid = np.array([value is not None for value in values])
    if scalar == types.STRING:
        leaf = vec.pooled(as_arrow(table)).with_data(codes, valid)
    else:
        leaf = vec.fixed(np.array(table, vec.dtype_of(scalar))[codes] * valid, valid)
    keys = vec.pooled(as_arrow(key for entries in maps for key in entries))
    offsets = arr.offsets_of(np.array(list(map(len, maps))))
    node = Node("m", "map", (Node("key", scalar=types.STRING), Node("value", scalar=scalar)))

    texts = to_json(vec.Vector(len(maps), None, offsets, (keys, leaf)), node)
    expected = [json.dumps(entries, separators=(",", ":"), ensure_ascii=False) for entries in maps]
    assert texts.to_pylist() == [text.encode() for text in expected]
    assert to_json(JsonReader().parse(texts, node), node).equals(texts)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_output_is_the_same_without_the_fast_path(tmp_path, seed, monkeypatch):
    r = random.Random(seed)
    documents = [*alike_documents(r), *(random_document(r) for _ in range(110))]
    table = pa.table({"j": [None if r.random() < 0.1 else text for text in documents]})
    fast, general = Lake(tmp_path / "fast"), Lake(tmp_path / "general")
    fast.write(table)
    general.write(table)
    fast.tune(json_parsed_at_once=r.choice([2000, 10**6]))
    found = fast.migrate(PARSE)
    (verdict,) = mapflat.verify(fast.source, fast.dest, fast.config(PARSE))
    assert verdict.status == "verified", verdict

    monkeypatch.setattr(json_simple, "are_simple", lambda texts: np.zeros(len(texts), bool))
    monkeypatch.setattr(json_simple, "parse_simple", lambda texts: None)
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
