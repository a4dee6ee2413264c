"""JSON text back to nested values. DuckDB does the parsing, one level of nesting at a time."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from mapflat import duck
from mapflat.errors import damaged
from mapflat.kernel import literals
from mapflat.parquet import compute
from mapflat.parquet import vector as vec
from mapflat.parquet.schema import Node
from mapflat.parquet.vector import Array, Mask, Vector

# A fraction with more digits than a double has, or a number too small for one.
_LONG_FRACTIONS = "|".join(rf"[1-9]\d{{{n - 1}}}\.\d{{{18 - n}}}" for n in range(1, 18))
_INEXACT = (
    rf"[:,\[]\s*-?({_LONG_FRACTIONS}|0\.0*[1-9]\d{{17}}|\d{{18,}}[.eE]"
    r"|[\d.]+[eE]-0*([3-9]|[1-9]\d+)\d\d)"
)
# What DuckDB accepts outside strings though it is not JSON: a trailing comma, NaN or infinity.
_LENIENT = r'(?s)^([^"]|"([^"\\]|\\.)*")*(,\s*[}\]]|(?i:nan|inf))'


def _first_bytes(texts: pa.Array) -> Array:
    offsets, content = vec.string_parts(texts)
    return content.take(offsets[:-1], mode="clip") if len(content) else offsets[1:] * 0


def _matches(texts: pa.Array, pattern: str) -> Mask:
    return vec.numbers(compute.match("substring_regex", texts, pattern), np.bool_)


def _where(texts: pa.Array, mask: Mask) -> pa.Array:
    return texts if mask.all() else texts.filter(vec.arrow(mask))


def _number_kinds(numbers: pa.Array) -> tuple[Mask | bool, Mask | bool]:
    """Which are integers and which floats. What neither type is sure to hold is neither."""
    offsets, content = vec.string_parts(numbers)
    if (offsets[1:] - offsets[:-1]).max() < 19 and (content - ord("0")).max() < 10:
        return True, False
    integers = _matches(numbers, r"^(0|-?[1-9]\d{0,17}|-?[1-8]\d{18})$")
    return integers, _matches(numbers, r"\.\d+$|[eE][-+]?[012]?\d?\d$")


class JsonReader:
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

    def parse(self, texts: pa.LargeBinaryArray, node: Node) -> Vector:
        """The values that `to_json` wrote as `texts`."""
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
            keys, items = self._select("json_keys(j), json_extract(j, '$.*')", texts)
            first = literals.from_text(_items(keys), node.key.scalar)
            children: tuple[Vector, ...] = (first, self.parse(_items(items), node.item))
        else:
            (items,) = self._select("json_extract(j, '$[*]')", texts)
            if node.kind == "map":
                children = self._fields(_items(items), node)
            else:
                children = (self.parse(_items(items), node.item),)
        offsets = vec.offsets_of(vec.numbers(items.value_lengths().cast(pa.int64()), np.int64))
        return Vector(len(texts), None, offsets, children)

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
        first = _first_bytes(texts)
        tests = {
            "string": first == ord('"'),
            "text": first == ord('"'),
            "object": first == ord("{"),
        }
        tests["bool"] = (first == ord("t")) | (first == ord("f"))
        numeric = (first == ord("-")) | (first - ord("0") < 10)
        for name in ("int", "float"):
            tests[name] = np.zeros(len(texts), np.bool_)
        if numeric.any():
            tests["int"][numeric], tests["float"][numeric] = _number_kinds(_where(texts, numeric))
        names = [choice.name for choice in node.children]
        tags = np.full(len(texts), names.index("json") if "json" in names else -1, np.int8)
        for tag, name in enumerate(names):
            if name in tests:
                tags[tests[name]] = tag
        children = (
            vec.pooled(chosen) if choice.name == "json" else self.parse(chosen, choice)
            for tag, choice in enumerate(node.children)
            for chosen in [_where(texts, tags == tag)]
        )
        return Vector(len(texts), None, tags, tuple(children))

    def parse_objects(self, leaf: Vector, node: Node) -> Vector:
        """A user's strings as a union: the JSON objects parsed, and all else as it was."""
        if not leaf.length:
            return vec.nulls(node, 0)
        texts = leaf.strings()
        literals.as_utf8(texts)
        valid = np.ones(leaf.length, np.bool_) if leaf.valid is None else leaf.valid
        fits = valid & _matches(texts, r"^\s*\{") & ~_matches(texts, f"{_INEXACT}|{_LENIENT}")
        if fits.any():
            fits[fits] = vec.numbers(
                self._select("json_valid(j)", _where(texts, fits))[0], np.bool_
            )
        objects = self.parse(_where(texts, fits), node.children[0])
        others = replace(leaf.with_data(leaf.data[valid & ~fits]), valid=None)
        tags = np.where(valid, ~fits, -1).astype(np.int8)
        return Vector(leaf.length, leaf.valid, tags, (objects, others))


def _items(lists: pa.Array) -> pa.LargeBinaryArray:
    return lists.flatten().cast(pa.large_binary())
