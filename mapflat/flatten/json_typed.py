"""The JSON that `to_json` wrote, back to values of the type that it was written from.

The texts are never copied apart: at each node of the schema, its values are a start and an end in
them. Every byte must prove to be punctuation or part of a well-formed name or value, so whatever is
accepted is strict JSON.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mapflat.flatten import json_leaves, literals, substrings, text_bits
from mapflat.flatten.json_leaves import not_as_written, require
from mapflat.flatten.json_tokens import COLON, QUOTE, SPACE, Containers, Tokens, escapes_in
from mapflat.flatten.json_writer import label_of
from mapflat.flatten.keyed import to_keyed
from mapflat.flatten.substrings import WORD, PaddedText, Substrings
from mapflat.parquet import arrays as arr
from mapflat.parquet import vector as vec
from mapflat.parquet.arrays import Array, Mask
from mapflat.parquet.keys import coded_keys
from mapflat.parquet.schema import ANY_LEAF, Node
from mapflat.parquet.types import TEXT_KINDS, Scalar
from mapflat.parquet.vector import Vector

# Reads a union or a map of unions, which hold a user's JSON and so have no fixed shape.
ParseDocuments = Callable[[pa.LargeBinaryArray, Node], Vector]


def holds_documents(node: Node) -> bool:
    """Whether a node is parsed JSON, or the objects in it."""
    if node.kind == "map":
        return node.item.kind == "union" and node.item.child("json") is not None
    return node.kind == "union"


class _Spans(NamedTuple):
    """Where the values of one node are in the texts."""

    starts: Array
    ends: Array
    depth: int = 0  # of the containers around them
    # Which of the node's elements they are. The others lie below a null struct, and have no text.
    present: Mask | None = None

    def where(self, chosen: Mask) -> _Spans:
        present = chosen
        if self.present is not None:
            present = self.present.copy()
            present[self.present] = chosen
        return _Spans(self.starts.compress(chosen), self.ends.compress(chosen), self.depth, present)


class TypedParser:
    """Parses one array of texts."""

    def __init__(
        self, texts: pa.LargeBinaryArray, documents: ParseDocuments, *, only_hashed: bool = False
    ) -> None:
        """If the values are `only_hashed`, keys get no dictionary and strings are not copied."""
        self._offsets, content = arr.string_parts(texts)
        self._text = PaddedText(content)
        self._documents = documents
        self._only_hashed = only_hashed
        escapes = escapes_in(content)
        self._has_escapes = len(escapes) > 0
        is_quote = content == QUOTE
        is_quote[escapes[escapes < len(content) - 1] + 1] = False
        self._quotes = text_bits.packed(is_quote)
        self._in_strings = text_bits.odd_so_far(self._quotes)
        # A string is known by its first and last byte alone. This count shows any quote in between.
        self._quotes_met = 0

    def parse(self, node: Node) -> Vector:
        require(self._text.content.min(initial=SPACE) >= SPACE)
        values = self._values(_Spans(self._offsets[:-1], self._offsets[1:]), node)
        require(self._quotes_met == text_bits.count(self._quotes))
        return values

    @functools.cached_property
    def _tokens(self) -> Tokens:
        tokens = Tokens(self._text.content, self._in_strings)
        require(tokens.are_balanced)
        return tokens

    def _values(self, spans: _Spans, node: Node) -> Vector:
        if node.key_field:
            return to_keyed(self._values(spans, node.entry_list), node)
        if node.kind == "leaf":
            values = self._leaves(spans.starts, spans.ends, node.scalar)
            return vec.spread(values, node, spans.present)

        spans = self._without_nulls(spans)
        if not len(spans.starts):
            return vec.nulls(node, 0 if spans.present is None else len(spans.present))
        if holds_documents(node):
            values = self._as_documents(spans, node)
        elif node.kind == "struct":
            return self._structs(spans, node)
        elif node.kind == "map" and node.key.kind == "leaf":
            values = self._maps(spans, node)
        else:
            values = self._arrays(spans, node)
        return vec.spread(values, node, spans.present)

    def _without_nulls(self, spans: _Spans) -> _Spans:
        is_null = self._text.bytes_at(spans.starts) == ord("n")
        if not is_null.any():
            return spans
        nulls = Substrings.of(
            self._text, spans.starts.compress(is_null), spans.ends.compress(is_null)
        )
        require(nulls.equal(b"null").all())
        return spans.where(~is_null)

    def _containers(self, spans: _Spans, brackets: bytes) -> Containers:
        containers = self._tokens.containers(spans.starts, spans.ends, spans.depth + 1)
        if containers is None:
            raise not_as_written()
        require((self._text.bytes_at(spans.starts) == brackets[0]).all())
        require((self._text.bytes_at(spans.ends, -1) == brackets[1]).all())
        return containers

    def _arrays(self, spans: _Spans, node: Node) -> Vector:
        """Lists, or maps with nested keys, which are written as arrays of entries."""
        offsets, starts, ends = self._containers(spans, b"[]").items()
        items = _Spans(starts, ends, spans.depth + 1)
        if node.kind == "map":
            children = self._structs(items, node).children
        else:
            children = (self._values(items, node.item),)
        return Vector(len(spans.starts), None, offsets, children)

    def _maps(self, spans: _Spans, node: Node) -> Vector:
        offsets, starts, ends = self._containers(spans, b"{}").items()
        colons = self._colons_after_keys
        if len(colons) > len(starts):
            colons = colons.take(colons.searchsorted(starts), mode="clip")
        require(len(colons) == len(starts) and ((starts < colons) & (colons < ends)).all())

        require((self._text.bytes_at(starts) == QUOTE).all())
        keys = self._strings(starts, colons, node.key.scalar)
        if not self._only_hashed:
            keys = coded_keys(keys, offsets)
        values = self._values(_Spans(colons + 1, ends, spans.depth + 1), node.item)
        return Vector(len(spans.starts), None, offsets, (keys, values))

    @functools.cached_property
    def _colons_after_keys(self) -> Array:
        closing_quotes = self._quotes & ~self._in_strings
        colons = text_bits.packed(self._text.content == COLON)
        return text_bits.positions(colons & text_bits.after(closing_quotes))

    def _structs(self, spans: _Spans, node: Node) -> Vector:
        tokens = self._containers(spans, b"{}").token_rows(len(node.children) + 1)
        if tokens is None:
            raise not_as_written()
        layout = _struct_layout(node)
        label_starts = tokens[:, :-1] + 1
        starts = label_starts + layout.label_lengths
        ends = tokens[:, 1:]
        require((starts < ends).all())
        self._require_labels(label_starts, layout)

        fields: dict[int, Vector] = {}
        # Leaves of one type are parsed together, in as many calls as one of them takes.
        for scalar, numbers in layout.leaves.items():
            leaves = self._leaves(_columns(starts, numbers), _columns(ends, numbers), scalar)
            for turn, number in enumerate(numbers):
                leaf = _every(len(numbers), leaves, first=turn)
                fields[number] = vec.spread(leaf, ANY_LEAF, spans.present)
        for number, field in enumerate(node.children):
            if number not in fields:
                bounds = _columns(starts, [number]), _columns(ends, [number])
                fields[number] = self._values(
                    _Spans(*bounds, spans.depth + 1, spans.present), field
                )
        children = tuple(fields[number] for number in range(len(node.children)))
        length = len(spans.starts if spans.present is None else spans.present)
        return Vector(length, spans.present, vec.NOTHING, children)

    def _require_labels(self, starts: Array, layout: _StructLayout) -> None:
        for distance, word in enumerate(layout.label_words):
            found = self._text.word_at(_columns(starts, word.fields), distance)
            by_struct = found.reshape(-1, len(word.fields))
            by_struct &= word.masks
            require((by_struct == word.expected).all())
        self._quotes_met += 2 * starts.size

    def _leaves(self, starts: Array, ends: Array, scalar: Scalar) -> Vector:
        require((starts < ends).all())
        starts, ends, _, valid = self._without_nulls(_Spans(starts, ends))
        is_quoted = self._text.bytes_at(starts) == QUOTE
        if not len(starts):
            leaves = vec.nulls(Node("", scalar=scalar), 0)
        elif is_quoted.all():
            leaves = self._strings(starts, ends, scalar)
        elif is_quoted.any():  # as NaN and the infinities are, among other floats
            quoted = self._strings(starts[is_quoted], ends[is_quoted], scalar)
            bare = self._bare_values(starts[~is_quoted], ends[~is_quoted], scalar)
            leaves = vec.merged(quoted, bare, is_quoted, ANY_LEAF)
        else:
            leaves = self._bare_values(starts, ends, scalar)
        return vec.spread(leaves, ANY_LEAF, valid)

    def _bare_values(self, starts: Array, ends: Array, scalar: Scalar) -> Vector:
        return json_leaves.bare_values(Substrings.of(self._text, starts, ends), scalar)

    def _strings(self, starts: Array, ends: Array, scalar: Scalar) -> Vector:
        """The values of texts that begin with a quote."""
        lengths = ends - starts
        require(json_leaves.are_closed(self._text, starts, lengths))
        self._quotes_met += 2 * len(starts)
        is_text = scalar.kind in TEXT_KINDS
        if is_text and lengths.max(initial=0) <= json_leaves.SHORT_STRING:
            strings = json_leaves.unquoted(Substrings.of(self._text, starts, ends))
        else:
            strings = substrings.in_place(self._text, starts + 1, lengths - 2)
            if is_text and self._only_hashed and not self._has_escapes:
                return strings
            strings = vec.pooled(strings.strings())
        unescaped = json_leaves.unescaped(strings) if self._has_escapes else strings
        if unescaped is None:
            raise not_as_written()
        return unescaped if is_text else literals.from_text(unescaped.strings(), scalar)

    def _as_documents(self, spans: _Spans, node: Node) -> Vector:
        documents = Substrings.of(self._text, spans.starts, spans.ends)
        quotes = text_bits.positions(self._quotes)
        self._quotes_met += int(
            (quotes.searchsorted(spans.ends) - quotes.searchsorted(spans.starts)).sum()
        )
        return self._documents(documents.to_arrow(), node)


class _LabelWord(NamedTuple):
    """The first, second or a later word of a struct's labels, such as `"price":`."""

    fields: list[int]  # those whose label is long enough to have it
    masks: Array
    expected: Array


class _StructLayout(NamedTuple):
    label_lengths: Array
    label_words: list[_LabelWord]
    leaves: dict[Scalar, list[int]]  # the numbers of the fields of each type


@functools.lru_cache(maxsize=1024)
def _struct_layout(node: Node) -> _StructLayout:
    labels = [label_of(field).encode() for field in node.children]
    lengths = [len(label) for label in labels]
    words = []
    for done in range(0, max(lengths), WORD):
        fields = [number for number, length in enumerate(lengths) if length > done]
        pieces = [labels[number][done : done + WORD] for number in fields]
        masks = [(1 << 8 * len(piece)) - 1 for piece in pieces]
        expected = [int.from_bytes(piece, "little") for piece in pieces]
        words.append(_LabelWord(fields, np.array(masks, np.uint64), np.array(expected, np.uint64)))
    leaves: dict[Scalar, list[int]] = {}
    for number, field in enumerate(node.children):
        if field.kind == "leaf":
            leaves.setdefault(field.scalar, []).append(number)
    return _StructLayout(np.array(lengths), words, leaves)


def _columns(matrix: Array, numbers: list[int]) -> Array:
    """The cells of some columns, row by row, which is the order of the text."""
    if len(numbers) == matrix.shape[1]:
        return matrix.ravel()
    return matrix[:, numbers[0]].copy() if len(numbers) == 1 else matrix[:, numbers].ravel()


def _every(step: int, leaves: Vector, first: int) -> Vector:
    if step == 1:
        return leaves
    valid = None if leaves.valid is None else leaves.valid[first::step].copy()
    has_nulls = valid is not None and not valid.all()
    return leaves.with_data(leaves.data[first::step].copy(), valid if has_nulls else None)
