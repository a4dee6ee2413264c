"""Objects with nested values or escapes, disguised so that `json_simple` can take them apart.

The outer brackets of each nested value become quotes, and every quote within it or after a
backslash becomes `#`. All else stays where it is. If that makes the objects simple, they are valid
JSON but for those values, which the caller must then parse.
"""

from __future__ import annotations

from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from mapflat.flatten import json_simple, text_bits
from mapflat.flatten.json_simple import BACKSLASH, CLOSE, OPEN, QUOTE, SimpleObjects
from mapflat.flatten.substrings import PaddedText, Substrings
from mapflat.parquet import arrays as arr
from mapflat.parquet import compute
from mapflat.parquet.arrays import Array, Mask

# Each bracket or backslash takes some 30 bytes here, and one huge row cannot be taken in runs.
_MOST_SPECIAL_BYTES = 2 << 20


class NestedObjects(NamedTuple):
    """Objects in which nested values pass for strings. The masks say what each string really is."""

    disguised: SimpleObjects
    strings: Substrings  # of the real text
    is_object: Mask
    is_array: Mask
    is_escaped: Mask  # a string with a backslash

    @property
    def are_simple(self) -> bool:
        """Whether they needed no disguise."""
        return not (self.is_object.any() or self.is_array.any() or self.is_escaped.any())


def parse_nested(texts: pa.LargeBinaryArray) -> NestedObjects | None:
    """The parsed objects, or None unless all are simple in disguise and no key has an escape.

    All must have passed `may_be_nested`.
    """
    offsets, content = arr.string_parts(texts)
    special_bytes = _count_brackets_and_backslashes(content) - len("{}") * len(texts)
    if not special_bytes:
        return _without_disguise(json_simple.parse_simple(texts))
    if special_bytes > _MOST_SPECIAL_BYTES:
        return None

    escapes = _escapes(content)
    is_quote = content == QUOTE
    escaped_quotes = (escapes + 1).compress(is_quote.take(escapes + 1))
    is_quote[escaped_quotes] = False
    quotes = text_bits.packed(is_quote)
    edges = _edges_of_nested_values(offsets, content, quotes)
    if edges is None:
        return None
    is_nested = text_bits.odd_so_far(text_bits.at(edges, len(content)))
    # The code of `#` is one more than a quote's.
    disguise = content + text_bits.unpacked(quotes & is_nested, len(content))
    disguise[escaped_quotes] += 1
    disguise[edges] = QUOTE
    objects = json_simple.parse_simple(arr.strings_from(offsets, disguise))
    if objects is None:
        return None

    strings = objects.strings._replace(text=PaddedText(content))
    first_bytes = content.take(strings.starts)
    is_string = first_bytes == QUOTE
    has_nested_key = 2 * np.count_nonzero(~is_string) != len(edges)
    has_escape = _have_any(strings, escapes)
    if has_nested_key or has_escape is None:
        return None
    return NestedObjects(
        disguised=objects,
        strings=strings,
        is_object=first_bytes == OPEN,
        is_array=first_bytes == ord("["),
        is_escaped=is_string & has_escape,
    )


def _count_brackets_and_backslashes(content: Array) -> int:
    """The number of brackets and backslashes. It counts `|` too, whose code is among theirs."""
    distances = content | text_bits.CURLY
    distances -= np.uint8(OPEN)
    return int(np.count_nonzero(distances <= CLOSE - OPEN))


def _without_disguise(objects: SimpleObjects | None) -> NestedObjects | None:
    if objects is None:
        return None
    none = np.zeros(len(objects.strings.starts), np.bool_)
    return NestedObjects(objects, objects.strings, none, none, none)


def _escapes(content: Array) -> Array:
    """The positions of the backslashes that begin an escape: every other one of each run."""
    backslashes = np.flatnonzero(content == BACKSLASH)
    begins_a_run = np.diff(backslashes, prepend=-2) > 1
    if begins_a_run.all():
        return backslashes
    run_starts = np.maximum.accumulate(backslashes * begins_a_run)
    return backslashes.compress((backslashes - run_starts) % 2 == 0)


def _edges_of_nested_values(offsets: Array, content: Array, quotes: Array) -> Array | None:
    """The positions of each nested value's outer brackets, or None unless they pair up."""
    folded = content | text_bits.CURLY
    is_bracket = (folded == OPEN) | (folded == CLOSE)
    is_bracket[offsets[:-1]] = False
    is_bracket[offsets[1:] - 1] = False
    brackets = text_bits.positions(text_bits.packed(is_bracket) & ~text_bits.odd_so_far(quotes))
    opens = folded.take(brackets) == OPEN
    depths_after = np.cumsum(2 * opens.view(np.int8) - 1, dtype=np.int32)
    if depths_after.min(initial=0) < 0:
        return None
    edges = brackets.compress(depths_after == opens)
    is_curly = content.take(edges) & text_bits.CURLY
    return edges if np.array_equal(is_curly[0::2], is_curly[1::2]) else None


def _have_any(strings: Substrings, positions: Array) -> Mask | None:
    """Which strings have one of the positions in them, or None if a position is in none."""
    owners = strings.starts.searchsorted(positions) - 1
    if owners.min(initial=0) < 0:
        return None
    if (positions >= strings.starts.take(owners) + strings.lengths.take(owners)).any():
        return None
    have_any = np.zeros(len(strings.starts), np.bool_)
    have_any[owners] = True
    return have_any


def unescaped(strings: pa.LargeBinaryArray) -> pa.LargeStringArray | None:
    """The values of JSON strings, or None if one has an escape that is not valid."""
    as_one_list = pa.LargeListArray.from_arrays(arr.arrow(np.array([0, len(strings)])), strings)
    joined = compute.call("binary_join", as_one_list, arr.string_array([b","])[0])
    try:
        values = msgspec.json.decode(b"[" + joined[0].as_py() + b"]", type=list[str])
    except msgspec.DecodeError:
        return None
    return pa.array(values, pa.large_string())
