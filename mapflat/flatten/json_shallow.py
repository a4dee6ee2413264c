"""A fast path of the JSON reader: arrays and objects that can be cut apart at their commas.

Such a text is *shallow*. It has brackets at most two deep and no space between its values, and
none of its strings has a comma, a bracket or an escape. A regular expression proves all that.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mapflat.flatten import substrings, text_bits
from mapflat.flatten.substrings import PaddedText
from mapflat.parquet import arrays as arr
from mapflat.parquet.arrays import Array


def _array_of(item: str) -> str:
    return rf"\[(?:{item}(?:,{item})*)?\]"


def _object_of(value: str) -> str:
    return rf"\{{(?:{_STRING}:{value}(?:,{_STRING}:{value})*)?\}}"


_STRING = r'"[^",{}\[\]\\\x00-\x1f]*"'
_NUMBER = r"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?"
_SCALAR = f"(?:{_STRING}|{_NUMBER}|true|false|null)"
_VALUE = f"(?:{_SCALAR}|{_array_of(_SCALAR)}|{_object_of(_SCALAR)})"
_SHALLOW_ARRAY = f"^{_array_of(_VALUE)}$"
_SHALLOW_OBJECT = f"^{_object_of(_VALUE)}$"


class ArrayItems(NamedTuple):
    offsets: Array  # where each array's items begin
    items: pa.LargeBinaryArray  # as JSON


class ObjectMembers(NamedTuple):
    offsets: Array  # where each object's members begin
    keys: pa.LargeBinaryArray
    values: pa.LargeBinaryArray  # as JSON


def cut_arrays(texts: pa.LargeBinaryArray) -> ArrayItems | None:
    """None unless all texts are shallow arrays."""
    if not arr.matches(texts, _SHALLOW_ARRAY).all():
        return None
    text, offsets, starts, ends = _cut_at_commas(texts)
    return ArrayItems(offsets, _between(text, starts, ends))


def cut_objects(texts: pa.LargeBinaryArray) -> ObjectMembers | None:
    """None unless all texts are shallow objects."""
    if not arr.matches(texts, _SHALLOW_OBJECT).all():
        return None
    text, offsets, starts, ends = _cut_at_commas(texts)
    quotes = np.flatnonzero(text.content == ord('"'))
    key_ends = quotes.take(quotes.searchsorted(starts) + 1)
    keys = _between(text, starts + len('"'), key_ends)
    return ObjectMembers(offsets, keys, _between(text, key_ends + len('":'), ends))


def _cut_at_commas(texts: pa.LargeBinaryArray) -> tuple[PaddedText, Array, Array, Array]:
    """The texts end to end, where the pieces of each begin, and each piece's start and end."""
    offsets, content = arr.string_parts(texts)
    is_filled = np.diff(offsets) > len("[]")
    openings = offsets[:-1]
    closings = offsets[1:] - 1

    folded = content | text_bits.CURLY
    is_inner_bracket = (folded == ord("{")) | (folded == ord("}"))
    is_inner_bracket[openings] = False
    is_inner_bracket[closings] = False
    is_nested = text_bits.odd_so_far(text_bits.packed(is_inner_bracket))
    ends_a_piece = content == ord(",")
    ends_a_piece[closings[is_filled]] = True
    ends = text_bits.positions(text_bits.packed(ends_a_piece) & ~is_nested)
    piece_offsets = ends.searchsorted(offsets)

    # A piece begins after the one before, or after its text's bracket.
    starts = np.roll(ends, 1) + 1
    starts[piece_offsets[:-1][is_filled]] = openings[is_filled] + 1
    return PaddedText(content), piece_offsets, starts, ends


def _between(text: PaddedText, starts: Array, ends: Array) -> pa.LargeBinaryArray:
    return substrings.in_place(text, starts, ends - starts).strings()
