"""The fast path of the JSON reader: simple objects, parsed with a few passes of numpy.

An object is simple if it has only scalars, no escapes, no spaces but one after a colon or comma,
and numbers that int64 or a double surely holds. `json_nested` builds on this.

The objects are cut into members on the assumption that all are simple. Every byte is then
accounted for, as punctuation or as part of a well-formed key or value, which proves the assumption.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mapflat.flatten import json_leaves, literals, substrings, text_bits
from mapflat.flatten.json_tokens import BACKSLASH, CLOSE, COLON, COMMA, OPEN, QUOTE, SPACE
from mapflat.flatten.substrings import MARGIN, WORD, PaddedText, Substrings
from mapflat.parquet import arrays as arr
from mapflat.parquet import vector as vec
from mapflat.parquet.arrays import Array, Mask
from mapflat.parquet.keys import look_like_ids
from mapflat.parquet.schema import Node
from mapflat.parquet.types import TEXT_KINDS, Scalar
from mapflat.parquet.vector import Vector

_STRING = r'"[^"\\\x00-\x1f]*"'
_INTEGER = r"0|-?(?:[1-9]\d{0,17}|[1-8]\d{18})"
# As many digits as a double prints with, and as many before the point as it is sure to hold.
_MOST_FLOAT_DIGITS = 17
_MOST_WHOLE_DIGITS = 15
_FRACTIONS = "|".join(
    rf"[1-9]\d{{{whole - 1}}}\.\d{{1,{_MOST_FLOAT_DIGITS - whole}}}"
    for whole in range(1, _MOST_WHOLE_DIGITS + 1)
)
_SCIENTIFIC = rf"[1-9](?:\.\d{{1,{_MOST_FLOAT_DIGITS - 1}}})?[eE][-+]?\d\d?"
_FLOAT = rf"-?(?:0\.0{{0,6}}\d{{1,{_MOST_FLOAT_DIGITS}}}|{_FRACTIONS}|{_SCIENTIFIC})"
_MEMBER = rf"{_STRING}: ?(?:{_STRING}|{_INTEGER}|{_FLOAT}|true|false|null)"
_SIMPLE = rf"^\{{(?:{_MEMBER}(?:, ?{_MEMBER})*)?\}}$"

# The kinds of values, numbered like the choices of the union that parsed JSON has.
STRING, INT, FLOAT, BOOL = range(4)
NULL = -1


class Members(NamedTuple):
    """The members of some objects, end to end."""

    offsets: Array  # where each object's members begin
    key_starts: Array  # of all members, or only the first object's if all objects have its keys
    key_lengths: Array
    values: Substrings  # as JSON


class SimpleObjects(NamedTuple):
    """Objects that proved to be simple, with their values by kind."""

    members: Members
    kinds: Array
    strings: Substrings  # with their quotes
    integers: Array
    floats: pa.LargeBinaryArray
    bools: Mask

    def as_maps(self, values: Vector, node: Node, *, codes_keys: bool) -> Vector:
        """The objects as values of the map `node`, with these for the values of their members."""
        offsets = self.members.offsets
        keys = self.keys(node.key.scalar, as_codes=codes_keys)
        return Vector(len(offsets) - 1, None, offsets, (keys, values))

    def keys(self, scalar: Scalar, *, as_codes: bool = True) -> Vector:
        """The key of each member. Strings come `as_codes` of a dictionary, unless they are ids."""
        _, starts, lengths, values = self.members
        keys = substrings.in_place(values.text, starts, lengths)
        are_shared = keys.length < len(self.kinds)
        if scalar.kind not in TEXT_KINDS or not keys.length:
            keys = literals.from_text(keys.strings(), scalar)
        elif (as_codes or are_shared) and not look_like_ids(keys):
            coded = None
            if keys.length > arr.FEW_STRINGS and lengths.max() <= WORD:
                coded = substrings.coded(values.text.word_at(starts), lengths)
            keys = coded or vec.deduplicated(keys)
        if not are_shared:
            return keys
        return keys.with_data(np.tile(keys.data, len(self.kinds) // keys.length))


class _Marks(NamedTuple):
    """The quotes and the colons of a text, as `text_bits`."""

    quotes: Array
    colons: Array

    @classmethod
    def of(cls, content: Array) -> _Marks:
        return cls(text_bits.packed(content == QUOTE), text_bits.packed(content == COLON))


def are_simple(texts: pa.LargeBinaryArray) -> Mask:
    """Which texts are simple objects. This takes longer than parsing them does."""
    return arr.matches(texts, _SIMPLE)


def may_be_simple(texts: pa.LargeBinaryArray) -> Mask:
    """Which texts are in braces, and have no backslash and no control character."""
    offsets, content = arr.string_parts(texts)
    return may_be_nested(texts) & _are_without(offsets, content == BACKSLASH)


def may_be_nested(texts: pa.LargeBinaryArray) -> Mask:
    """Which texts are in braces, and have no control character."""
    offsets, content = arr.string_parts(texts)
    if not len(content):
        return np.zeros(len(texts), np.bool_)
    candidates = np.diff(offsets) >= len("{}")
    candidates &= content.take(offsets[:-1], mode="clip") == OPEN
    candidates &= content.take(offsets[1:] - 1, mode="clip") == CLOSE
    if content.min() < SPACE:
        candidates &= _are_without(offsets, content < SPACE)
    return candidates


def _are_without(offsets: Array, flags: Mask) -> Mask:
    """Which texts have no flagged byte. The answer for an empty one is arbitrary."""
    if not flags.any():
        return np.ones(len(offsets) - 1, np.bool_)
    # One more flag, at which any empty texts at the end begin.
    return ~np.logical_or.reduceat(np.append(flags, False), offsets[:-1])


def parse_simple(texts: pa.LargeBinaryArray) -> SimpleObjects | None:
    """The parsed objects, or None unless all are simple.

    All must have passed `may_be_nested`. A backslash in a string is taken for a plain character.
    """
    if not len(texts):
        return None
    offsets, content = arr.string_parts(texts)
    text = PaddedText(content)
    marks = _Marks.of(text.content)
    quote_count = text_bits.count(marks.quotes)
    for cut in _cut_like_the_first, _cut_at_quotes:
        members = cut(text, offsets, marks)
        objects = _with_values_parsed(members, quote_count) if members else None
        if objects is not None:
            return objects
    return None


def _cut_at_quotes(text: PaddedText, offsets: Array, marks: _Marks) -> Members | None:
    """The members of any objects, or None unless keys, punctuation and values fill them exactly."""
    content = text.content[: offsets[-1]]
    has_spaces = content.min() <= SPACE
    value_starts = text_bits.after(marks.colons)
    if has_spaces:
        value_starts |= text_bits.after(value_starts & text_bits.packed(content == SPACE))
    in_string = text_bits.odd_so_far(marks.quotes)
    opens = text_bits.positions(marks.quotes & in_string & ~value_starts)
    closes = text_bits.positions(marks.quotes & ~in_string & text_bits.before(marks.colons))
    if len(opens) != len(closes):
        return None

    # Each object but `{}` has a key right after its brace, and no other key follows a brace.
    is_filled = offsets[1:] - offsets[:-1] > len("{}")
    firsts = np.flatnonzero(text.bytes_at(opens, -1) == OPEN)
    if not np.array_equal(opens.take(firsts), offsets[:-1].compress(is_filled) + 1):
        return None
    member_offsets = np.append(firsts, len(opens))
    if member_offsets[0] != 0:
        return None
    lasts = member_offsets[1:] - 1
    if not is_filled.all():
        member_offsets = member_offsets.take(arr.offsets_of(is_filled))

    # A value ends at the comma before the next key, or at its object's brace.
    starts = closes + 2
    ends = np.empty_like(starts)
    np.subtract(opens[1:], 1, out=ends[:-1])
    ends[lasts] = offsets[1:].compress(is_filled) - 1
    if has_spaces:
        starts += text.bytes_at(starts) == SPACE
        ends -= text.bytes_at(ends) == SPACE
    is_ended = text.bytes_at(ends) == COMMA
    is_ended[lasts] = True
    if not is_ended.all() or (ends <= starts).any() or (closes <= opens).any():
        return None
    opens += 1
    return Members(member_offsets, opens, closes - opens, Substrings.of(text, starts, ends))


def _cut_like_the_first(text: PaddedText, offsets: Array, marks: _Marks) -> Members | None:
    """The members of objects that differ from the first only in their values, or else None.

    It takes half the time of `_cut_at_quotes`. A label is all that stands before a value, such as
    `{"a":` or `, "b": `.
    """
    first_text = text.content[: offsets[1]]
    # Objects with ids for keys, which differ at once, are spared the cutting of the first.
    first_key = first_text.tobytes().partition(b":")[0]
    if not text.content[offsets[-2] :].tobytes().startswith(first_key):
        return None
    first = _cut_at_quotes(text, offsets[:2], _Marks.of(first_text))
    if first is None or not len(first.key_starts):
        return None
    object_count = len(offsets) - 1
    key_count = len(first.key_starts)
    value_ends = first.values.starts + first.values.lengths
    label_lengths = first.values.starts - np.append(0, value_ends[:-1])
    if label_lengths.max() > MARGIN:
        return None

    starts = text_bits.positions(marks.quotes & text_bits.before(marks.colons))
    if len(starts) != object_count * key_count:
        return None
    # Each value is as far from its key's end as in the first object.
    distances = first.values.starts - starts[:key_count]
    starts += distances[0] if np.ptp(distances) == 0 else np.tile(distances, object_count)
    if not np.array_equal(starts[::key_count] - label_lengths[0], offsets[:-1]):
        return None

    # A value ends at the next label, or at the brace before that.
    gaps = np.append(label_lengths[1:], len("}") + label_lengths[0])
    lengths = np.tile(-gaps, object_count)
    lengths[:-1] += starts[1:]
    lengths[-1] += offsets[-1] + label_lengths[0]
    lengths -= starts
    if lengths.min() < 1:
        return None

    heads = _heads_if_labelled_alike(text, starts, label_lengths)
    if heads is None:
        return None
    return Members(
        offsets=np.arange(object_count + 1) * key_count,
        key_starts=first.key_starts,
        key_lengths=first.key_lengths,
        values=Substrings(text, starts, lengths, heads),
    )


def _heads_if_labelled_alike(text: PaddedText, starts: Array, label_lengths: Array) -> Array | None:
    """The word at each value's start, if the bytes before it are those in the first object."""
    label_words = -(-int(label_lengths.max()) // WORD)
    label_size = label_words * WORD
    windows = text.words_at(starts, -label_size, label_words + 1)
    heads = windows[:, -1].copy()

    places = np.arange(label_size + WORD)
    is_label = (places >= label_size - label_lengths[:, None]) & (places < label_size)
    by_object = windows.reshape(-1, len(label_lengths) * (label_words + 1))
    by_object &= (is_label * np.uint8(0xFF)).view(np.uint64).ravel()
    return heads if arr.is_periodic(by_object.ravel(), by_object.shape[1]) else None


def _with_values_parsed(members: Members, quote_count: int) -> SimpleObjects | None:
    """None if a value is no simple scalar, or any quote is not at the edge of a string or key."""
    values = members.values
    first_bytes = values.first_bytes
    is_string = first_bytes == QUOTE
    is_word = first_bytes >= ord("a")
    is_number = ~(is_string | is_word)
    kinds = is_number.astype(np.int8)  # STRING or INT so far

    strings = values.where(is_string)
    if quote_count != 2 * (len(first_bytes) + len(strings.starts)):
        return None
    if not json_leaves.are_closed(strings.text, strings.starts, strings.lengths):
        return None

    numbers = values.where(is_number)
    integers, is_integer = numbers.integers()
    floats = vec.EMPTY_POOL[:0]
    if not is_integer.all():
        floats = numbers.where(~is_integer).to_arrow()
        if not _are_simple_floats(floats):
            return None
        integers = integers.compress(is_integer)
        kinds[np.flatnonzero(is_number).compress(~is_integer)] = FLOAT

    bools = np.zeros(0, np.bool_)
    if is_word.any():
        words = values.where(is_word)
        is_true = words.equal(b"true")
        is_bool = is_true | words.equal(b"false")
        if not (is_bool | words.equal(b"null")).all():
            return None
        bools = is_true.compress(is_bool)
        kinds[np.flatnonzero(is_word)] = np.where(is_bool, BOOL, NULL)
    return SimpleObjects(members, kinds, strings, integers, floats, bools)


def _are_simple_floats(texts: pa.LargeBinaryArray) -> bool:
    """Whether all match `_FLOAT`. Most are digits around a point, which is far quicker to show."""
    offsets, content = arr.string_parts(texts)
    points = np.flatnonzero(content == ord("."))
    is_negative = content.take(offsets[:-1]) == ord("-")
    non_digits = np.count_nonzero(content - np.uint8(ord("0")) > 9)
    if len(points) == len(texts) and non_digits == len(points) + np.count_nonzero(is_negative):
        first_digits = offsets[:-1] + is_negative
        whole_digits = points - first_digits
        fraction_digits = offsets[1:] - points - 1
        if min(whole_digits.min(), fraction_digits.min()) < 1:  # one lacks a point, or a digit
            return False
        has_leading_zero = (content.take(first_digits) == ord("0")) & (whole_digits > 1)
        is_short = whole_digits + fraction_digits <= _MOST_FLOAT_DIGITS
        is_plain = is_short & (whole_digits <= _MOST_WHOLE_DIGITS) & ~has_leading_zero
        texts = arr.take_strings(texts, np.flatnonzero(~is_plain))
    return not len(texts) or bool(arr.matches(texts, f"^{_FLOAT}$").all())
