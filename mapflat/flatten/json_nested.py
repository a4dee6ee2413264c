"""Objects with nested values or escapes, disguised so that `json_simple` can take them apart.

The outer brackets of each nested value become quotes, and every quote within it or after a
backslash becomes `#`. All else stays where it is. If that makes the objects simple, they are valid
JSON but for those values, which the caller must then parse.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mapflat.flatten import json_simple, text_bits
from mapflat.flatten.json_simple import SimpleObjects
from mapflat.flatten.json_tokens import CLOSE, OPEN, QUOTE, escapes_in
from mapflat.flatten.substrings import PaddedText, Substrings
from mapflat.parquet import arrays as arr
from mapflat.parquet.arrays import Array, Mask

# Each bracket or backslash takes some 30 bytes here, and one huge row cannot be taken in runs.
_MOST_SPECIAL_BYTES = 2 << 20


class NestedObjects(NamedTuple):
    """Objects in which nested values pass for strings. The masks say what each string really is."""

    disguised: SimpleObjects
    strings: Substrings  # of the real text
    is_object: Mask
    is_array: Mask
    has_escapes: bool

    @property
    def are_simple(self) -> bool:
        """Whether they needed no disguise."""
        return not (self.is_object.any() or self.is_array.any() or self.has_escapes)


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

    escapes = escapes_in(content)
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
    if has_nested_key or not _are_all_within(escapes, strings):
        return None
    return NestedObjects(
        disguised=objects,
        strings=strings,
        is_object=first_bytes == OPEN,
        is_array=first_bytes == ord("["),
        has_escapes=len(escapes) > 0,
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
    return NestedObjects(objects, objects.strings, none, none, has_escapes=False)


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


def _are_all_within(positions: Array, strings: Substrings) -> bool:
    owners = strings.starts.searchsorted(positions) - 1
    if owners.min(initial=0) < 0:
        return False
    return bool((positions < strings.starts.take(owners) + strings.lengths.take(owners)).all())
