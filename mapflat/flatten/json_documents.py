"""A user's JSON, whose values may be of any type, as unions.

DuckDB parses what the fast paths leave, one depth at a time.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from mapflat import duck
from mapflat.errors import damaged
from mapflat.flatten import json_leaves, json_nested, json_simple, literals
from mapflat.flatten.json_nested import NestedObjects
from mapflat.flatten.json_simple import SimpleObjects
from mapflat.flatten.json_typed import TypedParser
from mapflat.flatten.substrings import Substrings
from mapflat.parquet import arrays as arr
from mapflat.parquet import compute, types
from mapflat.parquet import vector as vec
from mapflat.parquet.arrays import Array, Mask
from mapflat.parquet.keys import coded_keys
from mapflat.parquet.schema import ANY_LEAF, Node
from mapflat.parquet.vector import Vector
from mapflat.tuning import DEFAULT_TUNING, Tuning

# These match the start of a number after its sign. The first is for more digits than a double has.
_LONG_FRACTIONS = "|".join(rf"[1-9]\d{{{n - 1}}}\.\d{{{18 - n}}}" for n in range(1, 18))
_TOO_LONG = rf"{_LONG_FRACTIONS}|0\.0*[1-9]\d{{17}}|\d{{18,}}[.eE]"
# A double loses digits below 1e-308. The exponent may say that, or leading zeros, or both together.
_TOO_SMALL = r"[\d.]+[eE]-0*([3-9]|[1-9]\d+)\d\d|0\.0{300,}[1-9]|0\.0{7,}[1-9]\d*[eE]-"
# Many digits before the point take an exponent that `_FLOAT` allows past 1e308.
_TOO_LARGE = r"\d{9,}(\.\d+)?[eE]\+?0*29\d"
# A number that a double may not hold, or the integer -0. It also matches inside strings. That must
# stay so, or new rows would differ from published ones.
_INEXACT = rf"[:,\[]\s*-?({_TOO_LONG}|{_TOO_SMALL}|{_TOO_LARGE})|[:,\[]\s*-0\s*[,}}\]]"
# What DuckDB accepts outside strings though it is not JSON: a trailing comma, NaN or infinity.
_LENIENT = r'(?s)^([^"]|"([^"\\]|\\.)*")*(,\s*[}\]]|(?i:nan|inf))'
# The numbers that int64, or a double, is sure to hold. Any other stays JSON text.
_INTEGER = r"^(0|-?[1-9]\d{0,17}|-?[1-8]\d{18})$"
_FLOAT = r"\.\d+$|[eE][-+]?[012]?\d?\d$"

# How the JSON of each choice of a union begins. Numbers are told apart later.
_FIRST_BYTES = {"string": b'"', "text": b'"', "object": b"{", "bool": b"tf", "int": b"-0123456789"}
# A parsed value's first choices are the kinds in `json_simple`. These come next.
_JSON = 4
_OBJECT = 5  # but for the deepest values, whose objects stay JSON
_STRINGS = Node("", scalar=types.STRING)


class DocumentReader:
    """Parses JSON documents. It connects to DuckDB, in memory, only once some text needs it.

    An *easy* text is an object that `json_simple` or `json_nested` takes apart and parses.
    """

    def __init__(self, tuning: Tuning = DEFAULT_TUNING, *, codes_keys: bool = True) -> None:
        """Without `codes_keys`, keys get no dictionary. That is quicker if they are only hashed."""
        self._codes_keys = codes_keys
        self._at_once = tuning.json_parsed_at_once
        self._expects_easy = True

    def parse(self, texts: pa.LargeBinaryArray, node: Node) -> Vector:
        """Valid JSON without spaces, as values of a union or of one of its choices."""
        if node.kind == "leaf":
            return TypedParser(texts, self.parse).parse(node)
        present = _first_bytes(texts) != ord("n")
        if not present.any():
            return vec.nulls(node, len(texts))
        if not present.all():
            return vec.spread(self.parse(_where(texts, present), node), node, present)
        if node.kind == "union":
            return self._union(texts, node)
        return self._maps(texts, *self._parse_the_easy(texts, node), node)

    def parse_objects(self, leaf: Vector, node: Node) -> Vector:
        """A user's strings as a union: the JSON objects parsed, and all else as it was."""
        if not leaf.length:
            return vec.nulls(node, 0)
        rows_at_once = leaf.length * self._at_once // max(_spelled_size(leaf), 1)
        runs = vec.blocks(leaf, ANY_LEAF, max(rows_at_once, 1))
        return vec.concat([self._parse_objects(run, node) for run in runs], node)

    def _parse_objects(self, leaf: Vector, node: Node) -> Vector:
        _, strings = vec.without_nulls(leaf, ANY_LEAF)
        texts = strings.strings()
        literals.as_utf8(texts)

        object_node = node.children[0]
        is_easy, easy_maps = self._parse_the_easy(texts, object_node)
        is_object = is_easy.copy()
        if not is_easy.all():
            is_object[~is_easy] = self._are_exact_objects(_where(texts, ~is_easy))
        if is_object.any():
            object_texts = _where(texts, is_object)
            objects = self._maps(object_texts, is_easy[is_object], easy_maps, object_node)
        else:
            objects = vec.nulls(object_node, 0)

        others = vec.pooled(_where(texts, ~is_object))
        tags = (~is_object).astype(np.int8)
        return vec.spread(Vector(len(texts), None, tags, (objects, others)), node, leaf.valid)

    def _parse_the_easy(self, texts: pa.Array, node: Node) -> tuple[Mask, Vector | None]:
        """Which texts are objects that a fast path takes, and those as maps if there are any."""
        is_candidate = json_simple.may_be_nested(texts)
        if self._expects_easy and is_candidate.any():
            maps = self._nested_maps(_where(texts, is_candidate), node)
            if maps is not None:
                return is_candidate, maps
        is_simple = json_simple.are_simple(texts)
        # The next texts are likely to be like these, and a parse that fails is wasted. That is
        # little beside DuckDB's time, so nested objects get another try.
        are_mostly_nested = 2 * int(is_simple.sum()) < len(texts)
        self._expects_easy = are_mostly_nested or np.array_equal(is_simple, is_candidate)
        maps = self._simple_maps(_where(texts, is_simple), node)
        assert maps is not None or not is_simple.any()
        return is_simple, maps

    def _are_exact_objects(self, texts: pa.Array) -> Mask:
        """Which texts are JSON objects that parse without losing a digit."""
        are_exact = arr.matches(texts, r"^\s*\{") & ~arr.matches(texts, f"{_INEXACT}|{_LENIENT}")
        if are_exact.any():
            (are_valid,) = self._select("json_valid(j)", _where(texts, are_exact))
            are_exact[are_exact] = arr.numbers(are_valid, np.bool_)
        return are_exact

    def _maps(self, texts: pa.Array, is_easy: Mask, easy_maps: Vector | None, node: Node) -> Vector:
        """Objects as maps. Those of `texts` that are easy have been parsed already."""
        if easy_maps is None:
            return self._other_maps(texts, node)
        if is_easy.all():
            return easy_maps
        other_maps = self._other_maps(_where(texts, ~is_easy), node)
        return vec.merged(easy_maps, other_maps, is_easy, node)

    def _other_maps(self, texts: pa.Array, node: Node) -> Vector:
        keys, values = self._select("json_keys(j), json_extract(j, '$.*')", texts)
        offsets = _offsets(values)
        children = (
            coded_keys(literals.from_text(_items(keys), node.key.scalar), offsets),
            self.parse(_items(values), node.item),
        )
        return Vector(len(texts), None, offsets, children)

    def _simple_maps(self, texts: pa.Array, node: Node) -> Vector | None:
        """Objects as maps, or None unless all are simple."""
        objects = json_simple.parse_simple(texts)
        if objects is None:
            return None
        values = _simple_values(objects, node.item)
        return objects.as_maps(values, node, codes_keys=self._codes_keys)

    def _nested_maps(self, texts: pa.Array, node: Node) -> Vector | None:
        """Objects as maps of parsed values, or None unless all are valid and easy at each depth."""
        objects = json_nested.parse_nested(texts)
        if objects is None:
            return None
        if not objects.are_simple and arr.matches(texts, _INEXACT).any():
            return None
        choices = node.item.children
        has_object_choice = len(choices) > _OBJECT
        is_object = objects.is_object if has_object_choice else np.zeros_like(objects.is_object)
        is_json = objects.is_array | (objects.is_object & ~is_object)

        children = [_strings_of(objects), *_numbers_and_bools(objects.disguised)]
        children.append(self._rewritten(objects.strings.where(is_json)))
        if is_object.any():
            inner_texts = objects.strings.where(is_object).to_arrow()
            children.append(self._nested_maps(inner_texts, choices[_OBJECT]))
        elif has_object_choice:
            children.append(vec.nulls(choices[_OBJECT], 0))
        parsed = tuple(child for child in children if child is not None)
        if len(parsed) < len(children):
            return None

        kinds = objects.disguised.kinds
        if is_json.any() or is_object.any():
            tags = is_json.view(np.int8) * _JSON + is_object.view(np.int8) * _OBJECT
            kinds[np.flatnonzero(kinds == json_simple.STRING)] = tags
        values = Vector(len(kinds), _where_present(kinds), kinds, parsed)
        return objects.disguised.as_maps(values, node, codes_keys=self._codes_keys)

    def _rewritten(self, values: Substrings) -> Vector | None:
        """Arrays or objects as DuckDB writes them, or None unless all are valid."""
        if not len(values.starts):
            return vec.nulls(_STRINGS, 0)
        texts = values.to_arrow()
        if arr.matches(texts, _LENIENT).any():
            return None
        (rewritten,) = self._select("try(json(j))", texts)
        if rewritten.null_count:
            return None
        return vec.pooled(compute.cast(rewritten, pa.large_binary()))

    def _union(self, texts: pa.Array, node: Node) -> Vector:
        tags = _union_tags(texts, [choice.name for choice in node.children])
        children = []
        for tag, choice in enumerate(node.children):
            chosen = _where(texts, tags == tag)
            if choice.name == "json":
                children.append(vec.pooled(chosen))
            else:
                children.append(self.parse(chosen, choice))
        return Vector(len(texts), None, tags, tuple(children))

    @cached_property
    def _duckdb(self) -> Any:
        return duck.connect(threads=1, arrow_large_buffer_size=True)

    def _select(self, expressions: str, texts: pa.Array) -> list[pa.Array]:
        """The columns that SQL expressions make of the texts, which they know as `j`."""
        relation = self._duckdb.from_arrow(pa.table({"j": texts.view(pa.large_string())}))
        try:
            table = relation.select(expressions).to_arrow_table()
        except duck.invalid_input() as error:
            raise damaged(error) from None
        return [arr.unchunked(column) for column in table.columns]


def _where_present(kinds: Array) -> Mask | None:
    is_present = kinds != json_simple.NULL
    return None if is_present.all() else is_present


def _numbers_and_bools(objects: SimpleObjects) -> tuple[Vector, ...]:
    floats = literals.from_text(objects.floats, types.FLOAT64)
    return vec.fixed(objects.integers), floats, vec.fixed(objects.bools)


def _strings_of(objects: NestedObjects) -> Vector | None:
    """The values that really are strings, or None if one has an escape that is not valid."""
    is_string = ~(objects.is_object | objects.is_array)
    strings = json_leaves.unquoted(objects.strings.where(is_string))
    return json_leaves.unescaped(strings) if objects.has_escapes else strings


def _simple_values(objects: SimpleObjects, node: Node) -> Vector:
    """The values of simple objects, as the union `node`."""
    children = (
        json_leaves.unquoted(objects.strings),
        *_numbers_and_bools(objects),
        *(vec.nulls(choice, 0) for choice in node.children[_JSON:]),
    )
    return Vector(len(objects.kinds), _where_present(objects.kinds), objects.kinds, children)


def _union_tags(texts: pa.Array, names: list[str]) -> Array:
    """For each text, the position in `names` of the choice that holds it."""
    json_tag = names.index("json") if "json" in names else -1
    by_first_byte = np.full(256, json_tag, np.int8)
    for tag, name in enumerate(names):
        by_first_byte[list(_FIRST_BYTES.get(name, b""))] = tag
    tags = by_first_byte.take(_first_bytes(texts))
    if "int" not in names:
        return tags

    is_number = tags == names.index("int")
    numbers = _where(texts, is_number)
    if not _are_short_integers(numbers):
        number_tags = np.full(len(numbers), json_tag, np.int8)
        number_tags[arr.matches(numbers, _FLOAT)] = names.index("float")
        number_tags[arr.matches(numbers, _INTEGER)] = names.index("int")
        tags[is_number] = number_tags
    return tags


def _are_short_integers(numbers: pa.Array) -> bool:
    offsets, content = arr.string_parts(numbers)
    if np.diff(offsets).max(initial=0) > 18:
        return False
    return bool(((content - ord("0") < 10) | (content == ord("-"))).all())


def _first_bytes(texts: pa.Array) -> Array:
    offsets, content = arr.string_parts(texts)
    if not len(content):
        return np.zeros(len(texts), np.uint8)
    return content.take(offsets[:-1], mode="clip")


def _where(texts: pa.Array, chosen: Mask) -> pa.Array:
    return texts if chosen.all() else arr.take_strings(texts, np.flatnonzero(chosen))


def _spelled_size(leaf: Vector) -> int:
    """About the bytes of a leaf's strings, were they taken out of their pool."""
    pool: pa.Array = leaf.pool
    return int(pool.nbytes * leaf.length // len(pool))


def _items(lists: pa.Array) -> pa.LargeBinaryArray:
    return compute.cast(compute.call("list_flatten", lists), pa.large_binary())


def _offsets(lists: pa.Array) -> Array:
    lengths = compute.cast(compute.call("list_value_length", lists), pa.int64())
    return arr.offsets_of(arr.numbers(lengths, np.int64))
