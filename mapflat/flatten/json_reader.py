"""JSON text back to nested values. DuckDB parses all but simple objects, a level at a time."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from mapflat import duck
from mapflat.errors import damaged
from mapflat.flatten import literals
from mapflat.flatten.json_split import Members, are_simple, joined, split_simple
from mapflat.flatten.keyed import to_keyed
from mapflat.parquet import compute
from mapflat.parquet import vector as vec
from mapflat.parquet.keys import coded_keys
from mapflat.parquet.schema import ANY_LEAF, Node
from mapflat.parquet.vector import Array, Mask, Vector
from mapflat.tuning import DEFAULT_TUNING, Tuning

# A fraction with more digits than a double has, a number too small for one, or the integer -0.
_LONG_FRACTIONS = "|".join(rf"[1-9]\d{{{n - 1}}}\.\d{{{18 - n}}}" for n in range(1, 18))
_INEXACT = (
    rf"[:,\[]\s*-?({_LONG_FRACTIONS}|0\.0*[1-9]\d{{17}}|\d{{18,}}[.eE]"
    r"|[\d.]+[eE]-0*([3-9]|[1-9]\d+)\d\d)|[:,\[]\s*-0\s*[,}\]]"
)
# What DuckDB accepts outside strings though it is not JSON: a trailing comma, NaN or infinity.
_LENIENT = r'(?s)^([^"]|"([^"\\]|\\.)*")*(,\s*[}\]]|(?i:nan|inf))'

# How the JSON of each choice of a union begins. Numbers are told apart later.
_FIRST_BYTES = {"string": b'"', "text": b'"', "object": b"{", "bool": b"tf", "int": b"-0123456789"}


def _first_bytes(texts: pa.Array) -> Array:
    offsets, content = vec.string_parts(texts)
    return content.take(offsets[:-1], mode="clip") if len(content) else offsets[1:] * 0


def _where(texts: pa.Array, mask: Mask) -> pa.Array:
    return texts if mask.all() else vec.take_strings(texts, np.flatnonzero(mask))


def _only_digits(content: Array) -> bool:
    return bool(((content - ord("0") < 10) | (content == ord("-"))).all())


def _number_kinds(numbers: pa.Array) -> tuple[Mask | bool, Mask | bool]:
    """Which are integers and which floats. What neither type is sure to hold is neither."""
    offsets, content = vec.string_parts(numbers)
    if (offsets[1:] - offsets[:-1]).max() < 19 and _only_digits(content):
        return True, False
    integers = vec.matches(numbers, r"^(0|-?[1-9]\d{0,17}|-?[1-8]\d{18})$")
    return integers, vec.matches(numbers, r"\.\d+$|[eE][-+]?[012]?\d?\d$")


class JsonReader:
    def __init__(self, tuning: Tuning = DEFAULT_TUNING) -> None:
        self._at_once = tuning.json_parsed_at_once

    @cached_property
    def _duckdb(self) -> Any:
        return duck.connect(threads=1, arrow_large_buffer_size=True)

    def _select(self, expressions: str, texts: pa.Array) -> list[pa.Array]:
        relation = self._duckdb.from_arrow(pa.table({"j": texts.view(pa.large_string())}))
        try:
            found = relation.select(expressions).to_arrow_table()
        except duck.invalid_input() as error:
            raise damaged(error) from None
        return list(map(vec.unchunked, found.columns))

    def runs(self, texts: pa.LargeBinaryArray, node: Node) -> Iterator[Vector]:
        """The same as `parse`, a run of the texts at a time."""
        return (self.parse(run, node) for run in vec.string_blocks(texts, self._at_once))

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
            return self._map(self._members(texts, are_simple(texts)), node)
        (items,) = self._select("json_extract(j, '$[*]')", texts)
        if node.kind == "map":
            children = self._fields(_items(items), node)
        else:
            children = (self.parse(_items(items), node.item),)
        return Vector(len(texts), None, vec.offsets_of(_lengths(items)), children)

    def _members(self, objects: pa.Array, simple: Mask) -> Members:
        if simple.all():
            return split_simple(objects)
        keys, values = self._select(
            "json_keys(j), json_extract(j, '$.*')", _where(objects, ~simple)
        )
        rest = Members(_lengths(values), _items(keys), _items(values))
        if not simple.any():
            return rest
        apart = joined([split_simple(_where(objects, simple)), rest])
        places = np.empty(len(simple), int)
        places[np.argsort(~simple, kind="stable")] = np.arange(len(simple))
        offsets, items = vec.items_at(vec.offsets_of(apart.counts), places)
        return Members(np.diff(offsets), *(vec.take_strings(texts, items) for texts in apart[1:]))

    def _map(self, members: Members, node: Node) -> Vector:
        offsets = vec.offsets_of(members.counts)
        keys = coded_keys(literals.from_text(members.keys, node.key.scalar), offsets)
        return Vector(
            len(offsets) - 1, None, offsets, (keys, self.parse(members.values, node.item))
        )

    def _fields(self, texts: pa.Array, node: Node) -> tuple[Vector, ...]:
        """The members of objects that each hold all of the node's fields, in order."""
        members = _items(self._select("json_extract(j, '$.*')", texts)[0])
        width = len(node.children)
        return tuple(
            self.parse(vec.take_strings(members, np.arange(n, len(members), width)), child)
            for n, child in enumerate(node.children)
        )

    def _unquoted(self, texts: pa.Array) -> pa.Array:
        quoted = _first_bytes(texts) == ord('"')
        if not quoted.any():
            return texts
        if quoted.all() and not (vec.string_parts(texts)[1] == ord("\\")).any():
            return compute.trimmed(texts)
        return self._select("j ->> '$'", texts)[0].view(pa.large_binary())

    def _union(self, texts: pa.Array, node: Node) -> Vector:
        names, first = [choice.name for choice in node.children], _first_bytes(texts)
        other = names.index("json") if "json" in names else -1
        by_first = np.full(256, other, np.int8)
        for tag, name in enumerate(names):
            by_first[list(_FIRST_BYTES.get(name, b""))] = tag
        tags = by_first.take(first)
        own = {tag: _where(texts, tags == tag) for tag in range(len(names))}
        if "int" in names and len(numbers := own[whole := names.index("int")]):
            integers, floats = _number_kinds(numbers)
            if integers is not True:
                kinds = np.where(integers, whole, np.where(floats, names.index("float"), other))
                tags[tags == whole] = kinds
                own = {tag: _where(texts, tags == tag) for tag in own}
        children = (
            vec.pooled(own[tag]) if choice.name == "json" else self.parse(own[tag], choice)
            for tag, choice in enumerate(node.children)
        )
        return Vector(len(texts), None, tags, tuple(children))

    def _are_exact_objects(self, texts: pa.Array) -> Mask:
        fits = vec.matches(texts, r"^\s*\{") & ~vec.matches(texts, f"{_INEXACT}|{_LENIENT}")
        if fits.any():
            (valid,) = self._select("json_valid(j)", _where(texts, fits))
            fits[fits] = vec.numbers(valid, np.bool_)
        return fits

    def parse_objects(self, leaf: Vector, node: Node) -> Vector:
        """A user's strings as a union: the JSON objects parsed, and all else as it was."""
        if not leaf.length:
            return vec.nulls(node, 0)
        size = leaf.length * self._at_once // max(_bytes_in(leaf), 1)
        runs = vec.blocks(leaf, ANY_LEAF, max(size, 1))
        return vec.concat([self._parse_objects(run, node) for run in runs], node)

    def _parse_objects(self, leaf: Vector, node: Node) -> Vector:
        texts = leaf.strings()
        literals.as_utf8(texts)
        valid = np.ones(leaf.length, np.bool_) if leaf.valid is None else leaf.valid
        fits = (simple := valid & are_simple(texts)).copy()
        if (doubtful := valid & ~simple).any():
            fits[doubtful] = self._are_exact_objects(_where(texts, doubtful))
        objects = vec.nulls(node.children[0], 0)
        if fits.any():
            objects = self._map(self._members(_where(texts, fits), simple[fits]), node.children[0])
        others = vec.pooled(_where(texts, valid & ~fits))
        tags = np.where(valid, ~fits, -1).astype(np.int8)
        return Vector(leaf.length, leaf.valid, tags, (objects, others))


def _bytes_in(leaf: Vector) -> int:
    """About the size of a leaf's strings, were they taken out of their pool."""
    pool: pa.Array = leaf.pool
    return int(pool.nbytes * leaf.length // len(pool))


def _items(lists: pa.Array) -> pa.LargeBinaryArray:
    return compute.cast(compute.call("list_flatten", lists), pa.large_binary())


def _lengths(lists: pa.Array) -> Array:
    return vec.numbers(compute.cast(compute.call("list_value_length", lists), pa.int64()), np.int64)
