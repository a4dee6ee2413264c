"""JSON objects cut into their members, on whole arrays and with no code of the conversion.

A text is cut only once it is known to be an object: Python's parser says so, or for the simplest a
regular expression. Its quotes and braces then show where the members are.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapflat.verification import documents
from mapflat.verification.arrays import (
    Mask,
    Numbers,
    bytes_of,
    lists_of,
    mask_of,
    only,
    present,
    structs_of,
    substrings,
)

_STRING = r'"[^"\\\x00-\x1f]*"'
_NUMBER = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?"
_MEMBER = rf"{_STRING}: ?(?:{_STRING}|{_NUMBER}|true|false|null)"
_FLAT_OBJECT = rf"\A\{{{_MEMBER}(?:, ?{_MEMBER})*\}}\z"

_SURROGATE = r"\\u[dD][89a-fA-F]"
_SURROGATE_PAIR = r"\\u[dD][89abAB]..\\u[dD][c-fC-F].."

_QUOTE, _BACKSLASH, _SPACE, _COLON, _OPEN, _CLOSE = b'"\\ :{}'


def objects_in(texts: pa.Array) -> pa.Array:
    """The members of each text that is a JSON object, and null for any other."""
    is_object = mask_of(pc.match_substring_regex(texts, _FLAT_OBJECT))
    is_in_doubt = present(texts) & ~is_object
    if is_in_doubt.any():
        in_doubt = only(texts, is_in_doubt)
        are_objects = np.array(list(map(documents.is_object, in_doubt.to_pylist())))
        is_object[is_in_doubt] = are_objects & ~_have_half_a_character(in_doubt)
    counts, members = _members(_compact(only(texts, is_object)))
    lengths = np.zeros(len(texts), np.int64)
    lengths[is_object] = counts
    return lists_of(lengths, members, is_object)


def members_of(objects: pa.Array) -> pa.Array:
    """The same for objects that are the values of members, and so are valid and compact."""
    return lists_of(*_members(objects))


def unquoted(content: Numbers, starts: Numbers, ends: Numbers) -> pa.Array:
    """The values of the JSON strings in these ranges of bytes."""
    strings = substrings(content, starts + 1, ends - 1)
    if not _has_backslash(strings):
        return strings
    has_escape = pc.match_substring(strings, "\\")
    values = documents.unescaped(strings.filter(has_escape).to_pylist())
    return pc.replace_with_mask(strings, has_escape, pa.array(values, strings.type))


def _has_backslash(texts: pa.Array) -> bool:
    _, content = bytes_of(texts)
    return bool((content == _BACKSLASH).any())


def _with_plain_escapes(texts: pa.Array) -> pa.Array:
    """Texts of the same lengths, in which no backslash or quote is escaped."""
    if not _has_backslash(texts):
        return texts
    without_backslashes = pc.replace_substring(texts, "\\\\", "__")
    return pc.replace_substring(without_backslashes, '\\"', "__")


def _have_half_a_character(texts: pa.Array) -> Mask:
    """Which texts have an escape for a surrogate that lacks its partner."""
    if not _has_backslash(texts):
        return np.zeros(len(texts), np.bool_)
    without_pairs = pc.replace_substring_regex(_with_plain_escapes(texts), _SURROGATE_PAIR, "_")
    return mask_of(pc.match_substring_regex(without_pairs, _SURROGATE))


def _quotes(texts: pa.Array) -> Numbers:
    """The positions of the quotes that open and close strings, among the bytes of valid JSON."""
    _, content = bytes_of(_with_plain_escapes(texts))
    return np.flatnonzero(content == _QUOTE)


def _outside_strings(positions: Numbers, quotes: Numbers) -> Numbers:
    return positions[np.searchsorted(quotes, positions) % 2 == 0]


def _compact(texts: pa.Array) -> pa.Array:
    """Valid JSON without the white space between its tokens."""
    offsets, content = bytes_of(texts)
    if not len(content) or content.min() > _SPACE:
        return texts
    spaces = _outside_strings(np.flatnonzero(content <= _SPACE), _quotes(texts))
    offsets -= np.searchsorted(spaces, offsets)
    return substrings(np.delete(content, spaces), offsets[:-1], offsets[1:])


def _members(objects: pa.Array) -> tuple[Numbers, pa.Array]:
    """How many members each compact object has, and all of them as map entries.

    An entry's value is still JSON text, or else null.
    """
    offsets, content = bytes_of(objects)
    key_starts, key_ends = _own_keys(objects)
    first_members = np.searchsorted(key_starts, offsets)
    counts = np.diff(first_members)

    # A value ends at the comma before the next key, or at the brace that ends its object.
    value_starts = key_ends + 1
    value_ends = np.roll(key_starts, -1) - 1
    has_members = counts > 0
    value_ends[first_members[1:][has_members] - 1] = offsets[1:][has_members] - 1

    is_null = content.take(value_starts) == ord("n")
    values = substrings(content, value_starts, value_ends, is_null)
    return counts, structs_of([unquoted(content, key_starts, key_ends), values])


def _own_keys(objects: pa.Array) -> tuple[Numbers, Numbers]:
    """Where the keys of compact objects start and end, without those of the objects in them."""
    _, content = bytes_of(objects)
    quotes = _quotes(objects)
    strings = quotes.reshape(-1, 2)
    starts, closing = strings.compress(content.take(strings[:, 1] + 1) == _COLON, axis=0).T
    if np.count_nonzero(content == _OPEN) == len(objects):  # none has another in it
        return starts, closing + 1

    # Arrays have no keys but those of the objects in them, so only braces count.
    braces = _outside_strings(np.flatnonzero((content == _OPEN) | (content == _CLOSE)), quotes)
    depth_after = np.cumsum(np.where(content.take(braces) == _OPEN, 1, -1))
    is_own = depth_after.take(np.searchsorted(braces, starts) - 1) == 1
    return starts[is_own], closing[is_own] + 1
