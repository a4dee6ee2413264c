"""The parser of mapflat's own JSON, against Python's."""

import itertools
import json
import random
from decimal import Decimal

import pyarrow as pa
import pytest

from mapflat.errors import RefusedError
from mapflat.flatten.json_documents import DocumentReader
from mapflat.flatten.json_reader import JsonReader
from mapflat.parquet import arrays as arr
from mapflat.parquet import types
from mapflat.parquet.schema import Node
from tests.support.generate import seeds
from tests.support.lake import maps, rows_of
from tests.support.tamper import verdict_of

WORDS = [
    "",
    "a",
    "null",
    "é :",
    '":',
    ",",
    "[",
    "}",
    '"',
    "\\",
    '\\"',
    "\n",
    "\x01",
    "longer than two words",
]
VALUES = {
    types.STRING: WORDS,
    types.INT32: [0, -12, 2**31 - 1],
    types.INT64: [0, 7, -(2**63), 2**63 - 1],
    types.FLOAT64: [1.5, -0.0, 1e-7, 1e22],
    types.BOOL: [True, False],
}


def random_node(r, depth, name="element"):
    kind = r.choice(["leaf", "struct", "struct", "list", "map"]) if depth else "leaf"
    if kind == "leaf":
        return Node(name, scalar=r.choice(list(VALUES)))
    if kind == "struct":
        names = r.sample(WORDS, r.randint(1, 4))
        return Node(name, kind, tuple(random_node(r, depth - 1, name) for name in names))
    keys = [Node("key", scalar=types.STRING)] if kind == "map" else []
    return Node(name, kind, (*keys, random_node(r, depth - 1)))


def random_value(r, node):
    if r.random() < 0.15:
        return None
    if node.kind == "leaf":
        return r.choice(VALUES[node.scalar])
    if node.kind == "struct":
        return {field.name: random_value(r, field) for field in node.children}
    if node.kind == "list":
        return [random_value(r, node.item) for _ in range(r.randrange(4))]
    return {key: random_value(r, node.item) for key in r.sample(WORDS, r.randrange(4))}


def random_texts(r, node, count):
    style = {"separators": (",", ":"), "ensure_ascii": False}
    return [json.dumps(random_value(r, node), **style) for _ in range(count)]


def as_python(values, node):
    """With objects as tuples of pairs, and all numbers as floats or integers by their type."""
    children = [as_python(*pair) for pair in zip(values.children, node.children, strict=True)]
    if node.kind == "leaf" and values.pool is not None:
        elements = [text.decode() for text in values.strings().to_pylist()]
    elif node.kind == "leaf":
        elements = values.data.tolist()
    elif node.kind == "struct":
        names = [field.name for field in node.children]
        elements = [tuple(zip(names, row, strict=True)) for row in zip(*children, strict=True)]
    else:
        items = children[0] if node.kind == "list" else tuple(zip(*children, strict=True))
        elements = [items[start:end] for start, end in itertools.pairwise(values.data)]
    valid = [True] * values.length if values.valid is None else values.valid
    return [
        element if is_valid else None for element, is_valid in zip(elements, valid, strict=True)
    ]


def parsed(texts, node, **options):
    array = arr.string_array([b"sliced off", *(text.encode() for text in texts)])[1:]
    return as_python(JsonReader(**options).parse(array, node), node)


def by_python(texts):
    return [json.loads(text, object_pairs_hook=tuple, parse_constant=pytest.fail) for text in texts]


@pytest.mark.parametrize("only_hashed", [False, True])
@pytest.mark.parametrize("seed", seeds(20))
def test_values_of_any_type_parse_as_python_parses_them(seed, only_hashed):
    r = random.Random(seed)
    for count in (0, 1, 1, 2, 3, 60):
        node = random_node(r, 4)
        texts = random_texts(r, node, count)
        assert repr(parsed(texts, node, only_hashed=only_hashed)) == repr(by_python(texts))


@pytest.mark.parametrize("seed", seeds(10))
def test_a_text_with_a_slip_is_refused_or_else_parsed_as_python_does(seed):
    r = random.Random(seed)
    refused = 0
    for _ in range(200):
        node = random_node(r, 3)
        texts = random_texts(r, node, r.randint(1, 3))
        for _ in range(r.choice([1, 1, 2])):
            text = texts[row := r.randrange(len(texts))]
            at = r.randrange(len(text) + 1)
            slip = r.choice(["", *'"{}[],: 0.-+enx\\\n'])
            texts[row] = text[:at] + slip + text[at + r.randrange(2) :]
        try:
            values = parsed(texts, node)
        except (RefusedError, ValueError):
            refused += 1
            continue
        assert values == by_python(texts)
    assert 100 < refused < 200


INTEGER = Node("a", scalar=types.INT64)
TEXT = Node("a", scalar=types.STRING)


@pytest.mark.parametrize(
    ("node", "texts"),
    [
        (TEXT, ['"a', 'b"']),
        (TEXT, ['"a":"b"']),
        (TEXT, ['"a"\\"']),
        (TEXT, ['"a\\"', '"n"b"']),
        (TEXT, ["1"]),
        (INTEGER, ["0x10"]),
        (INTEGER, [""]),
        (Node("", "list", (INTEGER,)), ["[1", "2]"]),
        (Node("", "list", (INTEGER,)), ["[1][2]"]),
        (Node("", "list", (INTEGER,)), ["[1}"]),
        (Node("", "list", (TEXT,)), ['["a"[1]"b"]']),
        (Node("", "struct", (INTEGER,)), ['{"b":1}']),
        (Node("", "map", (TEXT, TEXT)), ['{"a":"b":"c","d"}']),
        *(
            (Node("", scalar=types.FLOAT64), [text])
            for text in [".5", "1.", "+1", "01", "-inf", "NaN", "1.e5"]
        ),
    ],
)
def test_faults_that_a_lenient_parser_would_pass_are_refused(node, texts):
    with pytest.raises(RefusedError, match="JSON column"):
        parsed(texts, node)


ENTRY = pa.struct([("n", pa.int64()), ("s", pa.string())])


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (pa.list_(pa.float32()), [0.1, None, -0.0, 3e38]),
        (pa.list_(pa.uint64()), [2**64 - 1]),
        (pa.list_(pa.decimal128(12, 10)), [Decimal("0E-10"), Decimal("1.5")]),
        (pa.list_(pa.string()), ["", "null", None]),
        (ENTRY, {"n": -1, "s": None}),
        (pa.list_(pa.struct([("e", ENTRY)])), [{"e": {"n": 1, "s": '"\\\n\x01é'}}, {"e": None}]),
    ],
)
def test_json_columns_are_read_back_without_duckdb(lake, monkeypatch, kind, value):
    monkeypatch.delattr(DocumentReader, "_select")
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
