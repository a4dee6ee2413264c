"""JSON text back to nested values. DuckDB parses all but simple objects, one depth at a time."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from mapflat import duck
from mapflat.errors import damaged
from mapflat.flatten import json_simple, literals
from mapflat.flatten.json_simple import SimpleObjects
from mapflat.flatten.keyed import to_keyed
from mapflat.parquet import arrays as arr
from mapflat.parquet import compute, types
from mapflat.parquet import vector as vec
from mapflat.parquet.arrays import Array, Mask
from mapflat.parquet.keys import coded_keys
from mapflat.parquet.schema import ANY_LEAF, Node
from mapflat.parquet.types import TEXT_KINDS
from mapflat.parquet.vector import Vector
from mapflat.tuning import DEFAULT_TUNING, Tuning

# A fraction with more digits than a double has, a number too small for one, or the integer -0.
_LONG_FRACTIONS = "|".join(rf"[1-9]\d{{{n - 1}}}\.\d{{{18 - n}}}" for n in range(1, 18))
_INEXACT = (
    rf"[:,\[]\s*-?({_LONG_FRACTIONS}|0\.0*[1-9]\d{{17}}|\d{{18,}}[.eE]"
    r"|[\d.]+[eE]-0*([3-9]|[1-9]\d+)\d\d)|[:,\[]\s*-0\s*[,}\]]"
)
# What DuckDB accepts outside strings though it is not JSON: a trailing comma, NaN or infinity.
_LENIENT = r'(?s)^([^"]|"([^"\\]|\\.)*")*(,\s*[}\]]|(?i:nan|inf))'
# The numbers that int64, or a double, is sure to hold. Any other stays JSON text.
_INTEGER = r"^(0|-?[1-9]\d{0,17}|-?[1-8]\d{18})$"
_FLOAT = r"\.\d+$|[eE][-+]?[012]?\d?\d$"

# How the JSON of each choice of a union begins. Numbers are told apart later.
_FIRST_BYTES = {"string": b'"', "text": b'"', "object": b"{", "bool": b"tf", "int": b"-0123456789"}
# The first choices of a parsed value, in the order of the kinds in `json_simple`.
_SCALAR_CHOICES = [
    ("string", types.STRING),
    ("int", types.INT64),
    ("float", types.FLOAT64),
    ("bool", types.BOOL),
]


class JsonReader:
    """Parses JSON. It connects to DuckDB, in memory, only once some text is not simple."""

    def __init__(self, tuning: Tuning = DEFAULT_TUNING, *, codes_keys: bool = True) -> None:
        """Finding a dictionary of the keys takes longer than hashing them, if that is all."""
        self._codes_keys = codes_keys
        self._at_once = tuning.json_parsed_at_once
        self._expects_simple = True

    def parse(self, texts: pa.LargeBinaryArray, node: Node) -> Vector:
        """The values that `to_json` wrote as `texts`."""
        if node.key_field:
            return to_keyed(self.parse(texts, node.entry_list), node)
        present = _first_bytes(texts) != ord("n")
        if not present.any():
            return vec.nulls(node, len(texts))
        if not present.all():
            return vec.spread(self.parse(_where(texts, present), node), node, present)

        if node.kind == "leaf":
            return literals.from_text(self._unquoted(texts), node.scalar)
        if node.kind == "union":
            return self._union(texts, node)
        if node.kind == "struct":
            return Vector(len(texts), None, vec.NOTHING, self._fields(texts, node))
        if node.kind == "map" and node.key.kind == "leaf":
            is_simple, simple_objects = self._parse_the_simple(texts)
            return self._maps(texts, is_simple, simple_objects, node)

        (arrays,) = self._select("json_extract(j, '$[*]')", texts)
        if node.kind == "map":  # with nested keys, it is an array of entries
            children = self._fields(_items(arrays), node)
        else:
            children = (self.parse(_items(arrays), node.item),)
        return Vector(len(texts), None, _offsets(arrays), children)

    def runs(self, texts: pa.LargeBinaryArray, node: Node) -> Iterator[Vector]:
        """The values that `to_json` wrote as `texts`, a megabyte of them at a time."""
        # Runs that are not joined again can be short enough to stay in the processor's cache.
        runs = arr.string_blocks(texts, self._at_once // 4)
        return (self.parse(run, node) for run in runs)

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

        is_simple, simple_objects = self._parse_the_simple(texts)
        is_object = is_simple.copy()
        if not is_simple.all():
            is_object[~is_simple] = self._are_exact_objects(_where(texts, ~is_simple))
        object_node = node.children[0]
        if is_object.any():
            object_texts = _where(texts, is_object)
            objects = self._maps(object_texts, is_simple[is_object], simple_objects, object_node)
        else:
            objects = vec.nulls(object_node, 0)

        others = vec.pooled(_where(texts, ~is_object))
        tags = (~is_object).astype(np.int8)
        return vec.spread(Vector(len(texts), None, tags, (objects, others)), node, leaf.valid)

    def _parse_the_simple(self, texts: pa.Array) -> tuple[Mask, SimpleObjects | None]:
        """Which texts are simple objects, and those objects if there are any."""
        is_candidate = json_simple.may_be_simple(texts)
        if self._expects_simple:
            objects = json_simple.parse_simple(_where(texts, is_candidate))
            if objects is not None:
                return is_candidate, objects
        is_simple = json_simple.are_simple(texts)
        # The next texts are likely to be like these, and a parse that fails is wasted.
        self._expects_simple = np.array_equal(is_simple, is_candidate)
        objects = json_simple.parse_simple(_where(texts, is_simple))
        assert objects is not None or not is_simple.any()
        return is_simple, objects

    def _are_exact_objects(self, texts: pa.Array) -> Mask:
        """Which texts are JSON objects that parse without losing a digit."""
        are_exact = arr.matches(texts, r"^\s*\{") & ~arr.matches(texts, f"{_INEXACT}|{_LENIENT}")
        if are_exact.any():
            (are_valid,) = self._select("json_valid(j)", _where(texts, are_exact))
            are_exact[are_exact] = arr.numbers(are_valid, np.bool_)
        return are_exact

    def _maps(
        self, texts: pa.Array, is_simple: Mask, simple_objects: SimpleObjects | None, node: Node
    ) -> Vector:
        """Objects as maps. Those of `texts` that are simple have been parsed already."""
        if simple_objects is None:
            return self._maps_by_duckdb(texts, node)
        simple_maps = self._simple_maps(simple_objects, node)
        if is_simple.all():
            return simple_maps
        other_maps = self._maps_by_duckdb(_where(texts, ~is_simple), node)
        positions = np.empty(len(texts), np.int64)
        positions[is_simple] = np.arange(simple_maps.length)
        positions[~is_simple] = np.arange(simple_maps.length, len(texts))
        return vec.take(vec.concat([simple_maps, other_maps], node), node, positions)

    def _maps_by_duckdb(self, texts: pa.Array, node: Node) -> Vector:
        keys, values = self._select("json_keys(j), json_extract(j, '$.*')", texts)
        offsets = _offsets(values)
        children = (
            coded_keys(literals.from_text(_items(keys), node.key.scalar), offsets),
            self.parse(_items(values), node.item),
        )
        return Vector(len(texts), None, offsets, children)

    def _simple_maps(self, objects: SimpleObjects, node: Node) -> Vector:
        offsets = objects.members.offsets
        values = _simple_values(objects, node.item)
        if values is None:
            values = self.parse(objects.members.values.to_arrow(), node.item)
        keys = objects.keys(node.key.scalar, as_codes=self._codes_keys)
        return Vector(len(offsets) - 1, None, offsets, (keys, values))

    def _fields(self, texts: pa.Array, node: Node) -> tuple[Vector, ...]:
        """The members of objects that each hold all of the node's fields, in order."""
        (objects,) = self._select("json_extract(j, '$.*')", texts)
        members = _items(objects)
        fields = []
        for position, child in enumerate(node.children):
            positions = np.arange(position, len(members), len(node.children))
            fields.append(self.parse(arr.take_strings(members, positions), child))
        return tuple(fields)

    def _unquoted(self, texts: pa.Array) -> pa.Array:
        is_quoted = _first_bytes(texts) == ord('"')
        if not is_quoted.any():
            return texts
        _, content = arr.string_parts(texts)
        if is_quoted.all() and not (content == ord("\\")).any():
            return compute.trimmed(texts)
        (unescaped,) = self._select("j ->> '$'", texts)
        return unescaped.view(pa.large_binary())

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


def _simple_values(objects: SimpleObjects, node: Node) -> Vector | None:
    """The values as `node` has them, or None if that takes parsing their text again."""
    kinds = objects.kinds
    is_present = kinds != json_simple.NULL
    valid = None if is_present.all() else is_present
    choices = [(choice.name, choice.scalar) for choice in node.children]
    if node.kind == "union" and choices[: len(_SCALAR_CHOICES)] == _SCALAR_CHOICES:
        children = (
            objects.unquoted_strings(),
            vec.fixed(objects.integers),
            literals.from_text(objects.floats, types.FLOAT64),
            vec.fixed(objects.bools),
            *(vec.nulls(choice, 0) for choice in node.children[len(_SCALAR_CHOICES) :]),
        )
        return Vector(len(kinds), valid, kinds, children)
    if node.kind != "leaf":
        return None

    count = np.count_nonzero(is_present)
    if node.scalar.kind in TEXT_KINDS and len(objects.strings.starts) == count:
        return vec.spread(objects.unquoted_strings(), node, valid)
    if node.scalar.kind == "float" and len(objects.floats) == count:
        return vec.spread(literals.from_text(objects.floats, node.scalar), node, valid)
    if node.scalar.kind == "int" and len(objects.integers) == count:
        integers = objects.integers.astype(vec.dtype_of(node.scalar), copy=False)
        if integers is objects.integers or np.array_equal(integers, objects.integers):
            return vec.spread(vec.fixed(integers), node, valid)
    return None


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
