"""The fast path for objects with nesting or escapes, against DuckDB's parser and Python's."""

import json
import random
from unittest import mock

import numpy as np
import pytest

from mapflat.flatten import digest, json_simple, tables
from mapflat.flatten.json_documents import DocumentReader
from mapflat.flatten.json_writer import to_json
from mapflat.parquet import arrays as arr
from mapflat.parquet import types
from mapflat.parquet import vector as vec
from mapflat.parquet.schema import Node
from tests.support.generate import seeds

# Objects in the third level stay JSON.
OBJECT = tables._json_object(2)
PARSED = Node("j", "union", (OBJECT, Node("text", scalar=types.STRING)))
WORDS = [*'a:, {}[]#"\\\n/é😀', "nan", "\\u", "longer than a word"]


@pytest.fixture(scope="module")
def reader():
    return DocumentReader()


def random_value(r, depth):
    kind = r.randrange(6 if depth else 3)
    if kind < 2:
        return "".join(r.choices(WORDS, k=r.randrange(4)))
    if kind == 2:
        return r.choice([True, None, 0, -17, 2.5, 1e22])
    if kind == 3:
        return [random_value(r, depth - 1) for _ in range(r.randrange(3))]
    return random_object(r, depth - 1)


def random_object(r, depth):
    keys = r.sample(["", "a", "[", "}", "b: "], r.randrange(4))
    return {key: random_value(r, depth) for key in keys}


def random_documents(r, count):
    style = {"separators": r.choice([(",", ":"), (", ", ": ")]), "ensure_ascii": r.random() < 0.5}
    return [json.dumps(random_object(r, 4), **style) for _ in range(count)]


def as_arrow(texts):
    return arr.string_array([text.encode() for text in texts])


def parsed(reader, texts):
    """Which texts stayed as they were, and all written as JSON again."""
    values = reader.parse_objects(vec.pooled(as_arrow(texts)), PARSED)
    return values.data.tolist(), to_json(values, PARSED).to_pylist()


def by_duckdb(reader, texts):
    with (
        mock.patch.object(json_simple, "parse_simple", return_value=None),
        mock.patch.object(json_simple, "are_simple", lambda texts: arr.matches(texts, "a^")),
    ):
        return parsed(reader, texts)


@pytest.mark.parametrize("seed", seeds(3))
def test_nested_objects_parse_as_they_do_in_duckdb_and_python(reader, seed):
    texts = random_documents(random.Random(seed), 200)
    maps = reader._nested_maps(as_arrow(texts), OBJECT)
    written = to_json(maps, OBJECT).to_pylist()
    assert list(map(json.loads, written)) == list(map(json.loads, texts))
    assert by_duckdb(reader, texts) == ([0] * len(texts), written)


@pytest.mark.parametrize("seed", seeds(3))
def test_a_slip_is_refused_unless_it_leaves_valid_json(reader, seed):
    r = random.Random(seed)
    outcomes = set()
    for _ in range(30):
        texts = random_documents(r, 2)
        for row in r.choices([0, 1], k=r.choice([0, 1, 1, 2])):
            text = texts[row]
            at = r.randrange(1, len(text))
            texts[row] = text[:at] + r.choice(["", *'"{}[],:\\#']) + text[at:-1][1:] + "}"
        maps = reader._nested_maps(as_arrow(texts), OBJECT)
        outcomes.add(maps is None)
        if maps is not None:
            written = to_json(maps, OBJECT).to_pylist()
            assert list(map(json.loads, written)) == list(map(json.loads, texts))
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    "texts",
    [
        ['{"a":[1}', '{"b":2]}'],
        ['{"a":{"b":1]}'],
        ['{"a":[1}}'],
        ['{"a":]1[}'],
        ['{["a"]:1}'],
        ['{"a":[1]"x"}'],
        ['{"a":[1,]}'],
        ['{"a":[NaN]}'],
        ['{"a":[-0]}'],
        ['{"a":[0.1234567890123456789]}'],
        ['{"a":"\\x"}'],
        ['{"a":"\\ud800"}'],
        ['{"a":"\\udc00x"}'],
        ['{"a":"\\"}'],
        ['{"a":\\"x"}'],
        ['{"a\\"":1}', '{"a#":1}'],
    ],
)
def test_what_only_its_disguise_makes_simple_is_refused(reader, texts):
    assert reader._nested_maps(as_arrow(texts), OBJECT) is None


def test_rows_that_the_fast_path_refuses_do_not_change_the_others():
    texts = ['{"a":{"b":"x"}}', "[1]", '{"a":[1,]}', '{"\\u00e9":[1.50]}']
    kept, written = parsed(DocumentReader(), texts)
    assert kept == [0, 1, 1, 0]
    assert (written[0], written[3]) == (texts[0].encode(), '{"é":[1.5]}'.encode())


@pytest.mark.parametrize("neighbour", ['{"a":1}', '{"a":[1]}', "[1]"])
def test_a_string_like_an_inexact_number_keeps_a_nested_row_as_text_as_it_always_has(neighbour):
    kept, _ = parsed(DocumentReader(), ['{"o":{"s":"[1, -0]"}}', '{"s":"[1, -0]"}', neighbour])
    assert kept[:2] == [1, 0]


@pytest.mark.parametrize("seed", seeds(3))
def test_rows_with_the_same_types_hash_as_they_do_among_others(reader, seed):
    r = random.Random(seed)
    rows = [{"n": r.randrange(9), "s": r.choice(WORDS), "no": None, "m": n} for n in range(20)]
    texts = [json.dumps(row) for row in [*rows, dict.fromkeys(rows[0], 2.5)]]
    alike = digest.value_hashes(reader._nested_maps(as_arrow(texts[:-1]), OBJECT), OBJECT, 0)
    mixed = digest.value_hashes(reader._nested_maps(as_arrow(texts), OBJECT), OBJECT, 0)
    assert np.array_equal(alike, mixed[:-1])
