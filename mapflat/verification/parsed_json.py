"""The source's texts under the rule `parse_json`, taken apart into members and sorted by type.

Python's parser is the general way. Flat objects without escapes, and short numbers, are read on
whole arrays instead. Neither way shares any code with the conversion.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapflat.verification import documents
from mapflat.verification.arrays import (
    Mask,
    Numbers,
    bytes_of,
    floats_by_python,
    lists_of,
    mask_of,
    only,
    present,
    structs_of,
    substrings,
)
from mapflat.verification.casts import EXACT_IN_A_DOUBLE
from mapflat.verification.documents import JsonObject

# An object's members as map entries. A value is still JSON text, or else null.
_OBJECT = pa.large_list(pa.struct([("0", pa.large_string()), ("1", pa.large_string())]))
_CHOICE_TYPES = {"int": pa.int64(), "float": pa.float64(), "bool": pa.bool_(), "object": _OBJECT}

_STRING = r'"[^"\\\x00-\x1f]*"'
_NUMBER = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?"
_MEMBER = rf"{_STRING}: ?(?:{_STRING}|{_NUMBER}|true|false|null)"
_FLAT_OBJECT = rf"\A\{{{_MEMBER}(?:, ?{_MEMBER})*\}}\z"

# An integer of so many characters fits 64 bits, and a fraction has no more digits than a double.
_SHORT_NUMBER = 18


class UnionChoice(NamedTuple):
    """The values that go to one choice of a union."""

    indexes: Numbers  # among all the union's values; ascending
    values: pa.Array


def objects_in(texts: pa.Array) -> pa.Array:
    """The members of each text that is a JSON object, and null for any other."""
    is_flat = mask_of(pc.match_substring_regex(texts, _FLAT_OBJECT))
    others = np.flatnonzero(~is_flat)
    parsed = pa.array(map(members_by_parser, texts.take(others).to_pylist()), _OBJECT)
    if not is_flat.any():
        return parsed
    flat = UnionChoice(np.flatnonzero(is_flat), _members_of_flat_objects(only(texts, is_flat)))
    return _merged([flat, UnionChoice(others, parsed)]).values


def members_by_parser(text: str | None) -> list[dict[str, str | None]] | None:
    if text is None:
        return None
    try:
        document = documents.load(text)
        if not isinstance(document, JsonObject):
            return None
        if "\\u" in text:
            documents.dump(document).encode()  # an escape may spell half a character
    except ValueError:
        return None
    return documents.members_as_text(document)


def _members_of_flat_objects(texts: pa.Array) -> pa.Array:
    """Without escapes, quotes come in pairs, and a string is a key if a colon follows it."""
    offsets, content = bytes_of(texts)
    quotes = np.flatnonzero(content == ord('"')).reshape(-1, 2)
    opening, closing = quotes.compress(content.take(quotes[:, 1] + 1) == ord(":"), axis=0).T
    first_members = np.searchsorted(opening, offsets)

    # A value ends at the comma before the next key, or at the brace that ends its text.
    value_starts = closing + 2
    value_starts += content.take(value_starts) == ord(" ")
    value_ends = np.roll(opening, -1) - 1
    value_ends -= content.take(value_ends) == ord(" ")
    value_ends[first_members[1:] - 1] = offsets[1:] - 1

    keys = substrings(content, opening + 1, closing)
    is_null = content.take(value_starts) == ord("n")
    values = substrings(content, value_starts, value_ends, is_null)
    return lists_of(np.diff(first_members), structs_of([keys, values]))


def choices_of_texts(parsed: pa.Array, kept_texts: pa.Array) -> dict[str, UnionChoice]:
    """A parsed column's values: objects, unless they are none or the output kept their text."""
    objects = parsed.field(0)
    as_text = present(kept_texts) | ~present(objects)
    return {
        "object": UnionChoice(np.flatnonzero(~as_text), only(objects, ~as_text)),
        "text": UnionChoice(np.flatnonzero(as_text), only(parsed.field(1), as_text)),
    }


def choices_of_members(
    texts: pa.Array, kept_texts: pa.Array, names: list[str], marks_integers: Mask
) -> tuple[dict[str, UnionChoice], Numbers]:
    """Members' values by the choice that must hold them, and the integers that became floats.

    A value goes to "json" if the output kept its text, or if `names` lacks its type. Where its path
    `marks_integers`, an integer that a double holds goes to "float".
    """
    pieces: dict[str, list[UnionChoice]] = defaultdict(list)
    is_left = np.ones(len(texts), np.bool_)
    for name, choice in _simple_values(texts, ~present(kept_texts)).items():
        if name in names:
            pieces[name].append(choice)
            is_left[choice.indexes] = False
    left = np.flatnonzero(is_left)
    parsed = _values_by_parser(texts.take(left), kept_texts.take(left), names)
    for name, choice in parsed.items():
        pieces[name].append(UnionChoice(left[choice.indexes], choice.values))
    choices = {name: _merged(pieces[name]) for name in names}

    if not marks_integers.any():
        return choices, np.zeros(0, np.int64)
    indexes, integers = choices["int"]
    numbers = integers.to_numpy()
    is_exact = (numbers >= -EXACT_IN_A_DOUBLE) & (numbers <= EXACT_IN_A_DOUBLE)
    is_promoted = marks_integers[indexes] & is_exact
    promoted = UnionChoice(indexes[is_promoted], pa.array(numbers[is_promoted].astype(np.float64)))
    choices["int"] = UnionChoice(indexes[~is_promoted], only(integers, ~is_promoted))
    choices["float"] = _merged([choices["float"], promoted])
    return choices, promoted.indexes


def _simple_values(texts: pa.Array, chosen: Mask) -> dict[str, UnionChoice]:
    """Those of the chosen values that need no parser. All texts are known to be valid JSON."""
    offsets, content = bytes_of(texts)
    starts = offsets[:-1]
    ends = offsets[1:]
    first_bytes = content.take(starts)

    is_string = chosen & (first_bytes == ord('"'))
    if (content == ord("\\")).any():
        is_string &= ~mask_of(pc.match_substring(texts, "\\"))
    strings = np.flatnonzero(is_string)
    booleans = np.flatnonzero(chosen & ((first_bytes == ord("t")) | (first_bytes == ord("f"))))

    is_negative = first_bytes == ord("-")
    is_number = is_negative | ((first_bytes >= ord("0")) & (first_bytes <= ord("9")))
    numbers = np.flatnonzero(chosen & is_number & (ends - starts <= _SHORT_NUMBER))
    unsigned = substrings(content, starts[numbers] + is_negative[numbers], ends[numbers])
    is_whole = mask_of(pc.ascii_is_decimal(unsigned))
    wholes = numbers[is_whole]
    sizes = only(unsigned, is_whole).cast(pa.int64()).to_numpy()
    is_integer = ~is_negative[wholes] | (sizes != 0)  # -0 is none
    integers = np.where(is_negative[wholes], -sizes, sizes)
    has_exponent = pc.match_substring_regex(only(unsigned, ~is_whole), "[eE]")
    fractions = numbers[~is_whole][~mask_of(has_exponent)]

    return {
        "string": UnionChoice(strings, substrings(content, starts[strings] + 1, ends[strings] - 1)),
        "bool": UnionChoice(booleans, pa.array(first_bytes[booleans] == ord("t"))),
        "int": UnionChoice(wholes[is_integer], pa.array(integers[is_integer])),
        "float": UnionChoice(fractions, pa.array(floats_by_python(texts.take(fractions)))),
    }


def _values_by_parser(
    texts: pa.Array, kept_texts: pa.Array, names: list[str]
) -> dict[str, UnionChoice]:
    indexes: dict[str, list[int]] = {name: [] for name in names}
    values: dict[str, list[Any]] = {name: [] for name in names}
    pairs = zip(texts.to_pylist(), kept_texts.to_pylist(), strict=True)
    for index, (text, kept_text) in enumerate(pairs):
        name, value = _choice_by_parser(text, kept_text, names)
        indexes[name].append(index)
        values[name].append(value)
    return {
        name: UnionChoice(
            np.array(indexes[name], np.int64),
            pa.array(values[name], _CHOICE_TYPES.get(name, pa.large_string())),
        )
        for name in names
    }


def _choice_by_parser(text: str, kept_text: str | None, names: list[str]) -> tuple[str, Any]:
    document = documents.load(text)
    if kept_text is not None:
        # The output may spell the value in another way.
        return "json", kept_text if documents.spells(kept_text, document) else text
    name, value = documents.typed(document)
    if name not in names:
        return "json", text
    return name, value


def _merged(pieces: list[UnionChoice]) -> UnionChoice:
    """Pieces of one type as one, in the order of their indexes."""
    filled = [piece for piece in pieces if len(piece.indexes)]
    if len(filled) < 2:
        return (filled or pieces)[0]
    indexes = np.concatenate([piece.indexes for piece in filled])
    order = np.argsort(indexes, kind="stable")
    values = pa.concat_arrays([piece.values for piece in filled])
    return UnionChoice(indexes[order], values.take(order))
