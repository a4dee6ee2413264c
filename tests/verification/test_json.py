"""The ways that `verify` reads JSON on whole arrays agree with Python's parser."""

import json
import random
import struct
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from mapflat.parquet import types
from mapflat.parquet.schema import Node
from mapflat.verification import json_columns, parsed_json, plain
from tests.support.lake import maps
from tests.support.tamper import published

NUMBERS = [
    *("0", "-0", "7", "-12", "0.0", "-0.0", "1.50", "0.1", "1e5", "2E-3", "1e999", "1.0e0"),
    *("9007199254740992", "9007199254740993", "-9007199254740993", "999999999999999999"),
    *("9223372036854775807", "9223372036854775808", "0.1234567890123456", "0.12345678901234567891"),
]
STRINGS = ["", "a", "n", ":", ",", " ", "é:{}", "a, ", '"', "\\", "\n", "\x01", "true"]
NO_JSON = ["01", "1.", "-", "+1", "nul", "NaN", '"\n"', '"a', "", "1 2", '"a":1']
CHOICES = ["string", "int", "float", "bool", "json", "object"]


def random_member_value(r):
    return r.choice(
        [
            r.choice(NUMBERS),
            f"{r.uniform(-1000, 1000):.{r.randrange(1, 16)}f}",
            json.dumps(r.choice(STRINGS), ensure_ascii=r.random() < 0.2),
            r.choice(["true", "false", "null", "[1]", '{"a":1}']),
        ]
    )


def random_text(r):
    members = []
    for _ in range(r.randrange(4)):
        key = json.dumps(r.choice(STRINGS), ensure_ascii=False)
        value = r.choice(NO_JSON) if r.random() < 0.05 else random_member_value(r)
        members.append(key + r.choice([":", ":", ": ", " :"]) + value)
    text = "{" + r.choice([",", ", ", " ,"]).join(members) + "}"
    return r.choice([text] * 12 + [None, text + "\n", text + text, text[:-1] + ",}", "3"])


@pytest.mark.parametrize("seed", range(10))
def test_objects_have_the_members_that_the_parser_finds(seed):
    r = random.Random(seed)
    texts = [random_text(r) for _ in range(500)]
    objects = parsed_json.objects_in(pa.array(["sliced off", *texts], pa.large_string())[1:])
    assert objects.to_pylist() == list(map(parsed_json.members_by_parser, texts))


def expected_choice(text, is_kept, marks_integers):
    if is_kept or text in ("-0", "1e999", "9223372036854775808", "0.12345678901234567891", "[1]"):
        return "json", text
    value = json.loads(text)
    if isinstance(value, dict):
        return "object", [{"0": "a", "1": "1"}]
    if isinstance(value, float) and len(Decimal(text).as_tuple().digits) > 17:
        return ("float", value) if Decimal(text) == Decimal(repr(value)) else ("json", text)
    if type(value) is int and marks_integers and abs(value) <= 2**53:
        return "float", float(value)
    return {str: "string", int: "int", float: "float", bool: "bool"}[type(value)], value


@pytest.mark.parametrize("seed", range(10))
def test_members_go_to_the_choice_of_their_type(seed):
    r = random.Random(seed)
    texts = [text for _ in range(500) if (text := random_member_value(r)) != "null"]
    kept = [text if r.random() < 0.1 else None for text in texts]
    marks = np.array([r.random() < 0.5 for _ in texts])
    choices, promoted = parsed_json.choices_of_members(
        pa.array(texts, pa.large_string()), pa.array(kept, pa.large_string()), CHOICES, marks
    )
    actual = {}
    for name, (indexes, values) in choices.items():
        assert indexes.tolist() == sorted(indexes)
        actual |= {n: (name, value) for n, value in zip(indexes, values.to_pylist(), strict=True)}
    expected = list(map(expected_choice, texts, kept, marks))
    assert repr([actual[n] for n in range(len(texts))]) == repr(expected)
    floats = [n for n, (name, _) in enumerate(expected) if name == "float"]
    assert promoted.tolist() == [n for n in floats if isinstance(json.loads(texts[n]), int)]


def random_double(r):
    (any_bits,) = struct.unpack("d", r.randbytes(8))
    return r.choice([any_bits, 0.0, -0.0, 3.0, 1e21, 1e-7, r.random(), float("nan"), float("inf")])


def random_entry(r):
    fields = {
        "text": r.choice(STRINGS) + r.choice(STRINGS),
        'n"': r.randrange(-5, 5),
        "reals": [random_double(r) for _ in range(r.randrange(3))],
        "flag": r.random() < 0.5,
    }
    return r.choice([None, *[{k: None if r.random() < 0.1 else v for k, v in fields.items()}] * 9])


@pytest.mark.parametrize("seed", range(10))
def test_a_text_passes_without_the_parser_only_if_the_parser_would_pass_it(seed):
    r = random.Random(seed)
    text = pa.large_string()
    entry = [("text", text), ('n"', pa.int64()), ("reals", pa.large_list(pa.float64()))]
    kind = pa.map_(text, pa.struct([*entry, ("flag", pa.bool_())]))
    fields = (
        Node("text", scalar=types.STRING),
        Node('n"', scalar=types.INT64),
        Node("reals", "list", (Node("element", scalar=types.FLOAT64),)),
        Node("flag", scalar=types.BOOL),
    )
    node = Node("m", "map", (Node("key", scalar=types.STRING), Node("value", "struct", fields)))
    rows = [{r.choice(STRINGS): random_entry(r) for _ in range(r.randrange(3))} for _ in range(300)]
    rows[::50] = [None] * 6
    values = pa.array(rows, kind)

    texts = [json.dumps(row, ensure_ascii=False, separators=(",", ":")) for row in rows]
    texts = [r.choice([it, it, it, it.replace("-", ""), r.choice(texts), None]) for it in texts]
    passed = json_columns.are_written_plainly(pa.array(texts, text), values, node)
    held = [json_columns.holds(*it, node) for it in zip(texts, plain.from_array(values, node))]  # noqa: B905
    assert passed.sum() > 100
    assert not (passed & ~np.array(held)).any()
    assert json_columns.first_wrong_json(pa.array(texts, text), values, node) == held.index(False)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (pa.int32(), -3),
        (pa.string(), 'a "b"\n'),
        (pa.float64(), 2.0),
        (pa.float32(), 0.1),
        (pa.decimal128(9, 2), Decimal("1.50")),
        (pa.list_(pa.bool_()), [True, None]),
    ],
)
def test_common_json_columns_need_no_parser(lake, monkeypatch, kind, value):
    monkeypatch.delattr(json_columns, "holds")
    source = maps({"a": value, "b": None}, {}, None, kind=pa.map_(pa.string(), kind))
    published(lake, source, toml='[defaults]\ncolumns.m.action = "json"')
