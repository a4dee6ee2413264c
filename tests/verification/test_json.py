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
from mapflat.verification import json_columns, json_members, parsed_json, plain
from tests.support.generate import seeds
from tests.support.lake import maps
from tests.support.tamper import difference, published

NUMBERS = [
    *("0", "-0", "7", "-12", "0.0", "-0.0", "1.50", "0.1", "1e5", "2E-3", "1e999", "1.0e0"),
    *("9007199254740992", "9007199254740993", "-9007199254740993", "999999999999999999"),
    *("9223372036854775807", "9223372036854775808", "0.1234567890123456", "0.12345678901234567891"),
    *("-999999999999999999", "-9223372036854775808", "0.00012345678901234567", "0." + "0" * 50),
    *("-123.45678901234567", "123.456789012345678", "0." + "0" * 400 + "1"),
]
STRINGS = ["", "a", "n", ":", ",", " ", "é:{}", "a, ", '"', "\\", "\n", "\x01", "true"]
STRINGS += ['\\"', '":', "[", "]}", "\\\\", "\N{GRINNING FACE}", "\\ud800", ";="]
HALF_CHARACTERS = [r'"\ud800"', r'"\uDC00\ud800"', r'"\ud83d\\\ude00"', r'"\\ud83d\ude00"']
NO_JSON = ["01", "1.", "-", "+1", "nul", "NaN", '"\n"', '"a', "", "1 2", '"a":1']
PARSE = '[defaults]\ncolumns.doc.action = "parse_json"'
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


def random_object(r, depth, spaces):
    """The text of an object with spaces from `spaces`, and now and then a fault."""

    def padded(text):
        return r.choice(spaces) + text + r.choice(spaces)

    def value(depth):
        kind = r.random()
        if kind < 0.03:
            return r.choice(NO_JSON + HALF_CHARACTERS)
        if kind < 0.2 and depth:
            return random_object(r, depth - 1, spaces)
        if kind < 0.3 and depth:
            return "[" + ",".join(padded(value(depth - 1)) for _ in range(r.randrange(3))) + "]"
        return random_member_value(r)

    keys = [json.dumps(r.choice(STRINGS), ensure_ascii=r.random() < 0.2) for _ in range(3)]
    members = [f"{padded(key)}:{padded(value(depth))}" for key in keys[: r.randrange(4)]]
    return "{" + (",".join(members) or r.choice(spaces)) + "}"


def random_text(r):
    spaces = r.choice([[""], ["", "", " "], ["", " ", "\n\t", "\r\n  "]])
    text = random_object(r, r.choice([0, 3]), spaces)
    odd = [None, f" {text}\n", text + text, text[:-1] + ",}", text[:-1] + "]", f"[{text}]", "3"]
    return r.choice([text] * 14 + odd)


def parsed(text):
    """With objects as tuples of pairs, and numbers as the bytes that they are written in."""

    def refuse(word):
        raise ValueError(word)

    hooks = {"parse_int": str.encode, "parse_float": str.encode, "parse_constant": refuse}
    return json.loads(text, object_pairs_hook=tuple, **hooks)


def expected_members(text):
    try:
        document = parsed(text or "")
        json.dumps(document, ensure_ascii=False, default=repr).encode()
    except ValueError:
        return None
    return document if isinstance(document, tuple) else None


def nested_again(members):
    """An object from its entries. Those in it are cut by `members_of`, and the rest parsed."""
    pairs = []
    for key, text in map(dict.values, members):
        if text and text.startswith("{"):
            (inner,) = json_members.members_of(pa.array([text], pa.large_string())).to_pylist()
            pairs.append((key, nested_again(inner)))
        else:
            assert text != "null"
            pairs.append((key, text and parsed(text)))
    return tuple(pairs)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("batch", [1, 500])
def test_objects_have_the_members_that_the_parser_finds(seed, batch):
    r = random.Random(seed)
    texts = [random_text(r) for _ in range(batch + 50)]
    array = pa.array(texts, pa.large_string())
    objects = []
    for start in range(0, len(texts), batch):
        objects += json_members.objects_in(array[start : start + batch]).to_pylist()
    actual = [None if members is None else nested_again(members) for members in objects]
    assert actual == list(map(expected_members, texts))


def expected_choice(text, is_kept, marks_integers):
    if is_kept or text in ("-0", "1e999", "9223372036854775808", "0.12345678901234567891", "[1]"):
        return "json", text
    value = json.loads(text)
    if isinstance(value, float) and value == 0 and Decimal(text) != 0:
        return "json", text
    if isinstance(value, dict):
        return "object", [{"0": "a", "1": "1"}]
    if isinstance(value, float) and len(Decimal(text).normalize().as_tuple().digits) > 17:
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


def test_a_kept_text_passes_only_if_it_spells_the_member():
    texts = pa.array(['["\\u00e9"]', "[1]", "[1]", "[1]"], pa.large_string())
    kept = pa.array(['["é"]', "[1]", "[1.0]", "[1"], pa.large_string())
    choices, _ = parsed_json.choices_of_members(texts, kept, CHOICES, np.zeros(4, bool))
    assert choices["json"].values.to_pylist() == ['["é"]', "[1]", "[1]", "[1]"]


@pytest.mark.parametrize(
    ("column", "wrong"),
    [
        ("doc_o_s", 'a \\"b\\"'),
        ("doc_o_s", 'a"b"'),
        ("doc_o_p_x", -123.4567890123456),
        ("doc_o_p_x", None),
        ("doc_l", '["xy",{"s":1}]'),
        ("doc_l", '["x y",{"s":1.0}]'),
    ],
)
def test_a_wrong_cell_of_nested_json_is_found(lake, column, wrong):
    text = '{"o": {"s": "a \\"b\\"", "p": {"x": -123.45678901234567}}, "l": ["x y", {"s": 1}]}'
    published(lake, pa.table({"doc": [text] * 3}), toml=PARSE).set(column, 1, wrong)
    assert difference(lake, PARSE)[:2] == (1, column)


def test_a_large_double_in_an_array_may_be_written_out(lake):
    source = pa.table({"doc": ['{"a": [5.3335130630219734e16, 1.2345678901234567e+20]}']})
    published(lake, source, toml=PARSE)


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
        (pa.date32(), -719_162),
        (pa.timestamp("ms"), -1),
        (pa.timestamp("us", "UTC"), 10**15),
        (pa.timestamp("ns"), 2**62),
        (pa.time32("ms"), 5),
        (pa.time64("ns"), 5),
        (pa.decimal128(20, 2), Decimal("-1.50")),
        (pa.binary(), b"\x00\xff"),
        (pa.binary(2), b"\x00\xff"),
        (pa.string(), "\r\n"),
        (pa.map_(pa.timestamp("ms", "UTC"), pa.int8()), [(7, 1)]),
        (pa.map_(pa.binary(), pa.int8()), [(b"", 1), (b"a", None)]),
        (pa.map_(pa.struct([("n", pa.int8())]), pa.bool_()), [({"n": 1}, True)]),
    ],
)
def test_common_json_columns_need_no_parser(lake, monkeypatch, kind, value):
    monkeypatch.delattr(json_columns, "holds")
    source = maps({"a": value, "b": None}, {}, None, kind=pa.map_(pa.string(), kind))
    published(lake, source, toml='[defaults]\ncolumns.m.action = "json"')


@pytest.mark.parametrize("seed", seeds(20, quick=2))
def test_any_texts_verify_once_parsed(lake, seed):
    r = random.Random(seed)
    source = pa.table({"doc": [random_text(r) for _ in range(300)]})
    published(lake, source, toml=PARSE)


@pytest.mark.parametrize(
    ("kind", "right", "wrong"),
    [
        (pa.date32(), "1970-01-02", "1970-01-03"),
        (pa.timestamp("ms", "UTC"), "1970-01-01T00:00:00.001Z", "1970-01-01T00:00:00.002Z"),
        (pa.timestamp("ns"), "1970-01-01T00:00:00.000000001", "1970-01-01T00:00:00.000000000"),
    ],
)
def test_a_wrong_moment_in_json_is_found(lake, kind, right, wrong):
    rule = '[defaults]\ncolumns.l.action = "json"'
    far = 2**31 - 2 if kind == pa.date32() else 2**52
    output = published(lake, pa.table({"l": pa.array([[far], [1]], pa.list_(kind))}), toml=rule)
    assert output.table["l"][1].as_py() == f'["{right}"]'
    output.set("l", 1, f'["{wrong}"]')
    assert difference(lake, rule)[:2] == (1, "l")


@pytest.mark.parametrize(
    ("kind", "key", "right", "wrong"),
    [
        (pa.binary(), b"\x0a", "0a", "a0"),
        (pa.time32("ms"), 5, "5", "5000"),
        (pa.decimal128(20, 1), Decimal("1.5"), "1.5", "15"),
    ],
)
def test_a_wrong_key_in_json_is_found(lake, kind, key, right, wrong):
    rule = '[defaults]\ncolumns.m.action = "json"'
    output = published(lake, maps([(key, 1)], kind=pa.map_(kind, pa.int8())), toml=rule)
    assert output.table["m"].to_pylist() == [f'{{"{right}":1}}']
    output.set("m", 0, f'{{"{wrong}":1}}')
    assert difference(lake, rule)[:2] == (0, "m")
