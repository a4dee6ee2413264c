"""The members of the source's texts under the rule `parse_json`, sorted by type.

Python's parser is the general way. Strings, objects and short numbers are read on whole arrays
instead. Neither way shares any code with the conversion.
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
    mask_of,
    numbers_of,
    only,
    present,
    substrings,
)
from mapflat.verification.casts import EXACT_IN_A_DOUBLE
from mapflat.verification.documents import DIGITS_OF_A_DOUBLE
from mapflat.verification.json_members import members_of, unquoted

_CHOICE_TYPES = {"int": pa.int64(), "float": pa.float64()}

# An integer of so many digits fits 64 bits.
_SHORT_INTEGER = 18
# A fraction of so many characters cannot be too small for a double.
_SHORT_FRACTION = 40


class UnionChoice(NamedTuple):
    """The values that go to one choice of a union."""

    indexes: Numbers  # among all the union's values; ascending
    values: pa.Array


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
    simple = _simple_values(texts, ~present(kept_texts))
    if kept_texts.null_count < len(kept_texts):
        is_kept_as_it_is = mask_of(pc.equal(texts, kept_texts))
        simple["json"] = UnionChoice(
            np.flatnonzero(is_kept_as_it_is), only(texts, is_kept_as_it_is)
        )
    for name, choice in simple.items():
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

    strings = np.flatnonzero(chosen & (first_bytes == ord('"')))
    booleans = np.flatnonzero(chosen & ((first_bytes == ord("t")) | (first_bytes == ord("f"))))
    is_object = chosen & (first_bytes == ord("{"))

    is_negative = first_bytes == ord("-")
    is_number = is_negative | ((first_bytes >= ord("0")) & (first_bytes <= ord("9")))
    numbers = np.flatnonzero(chosen & is_number & (ends - starts <= _SHORT_FRACTION))
    unsigned = substrings(content, starts[numbers] + is_negative[numbers], ends[numbers])
    is_whole = mask_of(pc.ascii_is_decimal(unsigned))
    is_short_whole = is_whole & (numbers_of(pc.binary_length(unsigned)) <= _SHORT_INTEGER)
    wholes = numbers[is_short_whole]
    sizes = only(unsigned, is_short_whole).cast(pa.int64()).to_numpy()
    is_integer = ~is_negative[wholes] | (sizes != 0)  # -0 is none
    integers = np.where(is_negative[wholes], -sizes, sizes)
    fractions = numbers[~is_whole][_are_plain_doubles(only(unsigned, ~is_whole))]

    return {
        "string": UnionChoice(strings, unquoted(content, starts[strings], ends[strings])),
        "bool": UnionChoice(booleans, pa.array(first_bytes[booleans] == ord("t"))),
        "int": UnionChoice(wholes[is_integer], pa.array(integers[is_integer])),
        "float": UnionChoice(fractions, pa.array(floats_by_python(texts.take(fractions)))),
        "object": UnionChoice(np.flatnonzero(is_object), members_of(only(texts, is_object))),
    }


def _are_plain_doubles(unsigned: pa.Array) -> Mask:
    """Which numbers with a fraction or exponent lack the exponent, and have a double's digits."""
    has_exponent = mask_of(pc.match_substring_regex(unsigned, "[eE]"))
    digits = pc.ascii_ltrim(pc.replace_substring(unsigned, ".", ""), "0")
    return ~has_exponent & (numbers_of(pc.binary_length(digits)) <= DIGITS_OF_A_DOUBLE)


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
    number = documents.exact_number(document)
    if number is None or number[0] not in names:
        return "json", text
    return number


def _merged(pieces: list[UnionChoice]) -> UnionChoice:
    """Pieces of one type as one, in the order of their indexes."""
    filled = [piece for piece in pieces if len(piece.indexes)]
    if len(filled) < 2:
        return (filled or pieces)[0]
    indexes = np.concatenate([piece.indexes for piece in filled])
    order = np.argsort(indexes, kind="stable")
    values = pa.concat_arrays([piece.values for piece in filled])
    return UnionChoice(indexes[order], values.take(order))
