"""JSON strings, numbers and booleans as the leaves that `to_json` wrote them from."""

from __future__ import annotations

import msgspec
import numpy as np
import pyarrow as pa

from mapflat.errors import RefusedError, damaged
from mapflat.flatten import literals, substrings
from mapflat.flatten.json_tokens import QUOTE, escapes_in
from mapflat.flatten.substrings import WORD, PaddedText, Substrings
from mapflat.parquet import arrays as arr
from mapflat.parquet import compute
from mapflat.parquet import vector as vec
from mapflat.parquet.arrays import Array, Mask
from mapflat.parquet.schema import ANY_LEAF
from mapflat.parquet.types import Scalar
from mapflat.parquet.vector import Vector

# With its quotes. The word at its start then holds all but the closing one.
SHORT_STRING = WORD + 1
# By the letter after a backslash, the byte that the two stand for.
_MEANINGS = np.zeros(256, np.uint8)
_MEANINGS[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')


def not_as_written() -> RefusedError:
    return damaged("a JSON column has text that mapflat does not write for its type")


def require(condition: object) -> None:
    if not condition:
        raise not_as_written()


def are_closed(text: PaddedText, starts: Array, lengths: Array) -> bool:
    """Whether substrings that begin with a quote all end with another."""
    last_bytes = text.bytes_at(starts + lengths, -1)
    return bool((last_bytes == QUOTE).all() and lengths.min(initial=2) >= 2)


def unquoted(strings: Substrings) -> Vector:
    """What stands between the quotes of JSON strings. Short ones come as dictionary codes."""
    text, starts, lengths, heads = strings
    coded = None
    if len(starts) and lengths.max() <= SHORT_STRING:
        coded = substrings.coded(heads >> np.uint64(8), lengths - 2)
    return coded or vec.pooled(substrings.in_place(text, starts + 1, lengths - 2).strings())


def unescaped(strings: Vector) -> Vector | None:
    """What unquoted strings stand for, or None if one has an escape that is not valid."""
    offsets, content = arr.string_parts(strings.pool)
    escapes = escapes_in(content)
    if not len(escapes):
        return strings
    escapes_before = escapes.searchsorted(offsets)
    is_cut_short = escapes.take(escapes_before - 1) == offsets - 1
    if is_cut_short.any():
        return None
    meanings = _MEANINGS.take(content.take(escapes + 1))
    if not meanings.all():  # such as \u00e9
        return _unescaped_by_msgspec(strings, has_escape=np.diff(escapes_before) > 0)
    letters = np.delete(content, escapes)
    letters[escapes - np.arange(len(escapes))] = meanings
    return _spelled_anew(strings, arr.strings_from(offsets - escapes_before, letters))


def _spelled_anew(strings: Vector, pool: pa.Array) -> Vector:
    """The strings over a changed pool, in which two spellings may have become one."""
    changed = Vector(strings.length, None, strings.data, pool=pool)
    return vec.deduplicated(changed) if strings.distinct else changed


def _unescaped_by_msgspec(strings: Vector, has_escape: Mask) -> Vector | None:
    plain = arr.take_strings(strings.pool, np.flatnonzero(~has_escape))
    escaped = arr.take_strings(strings.pool, np.flatnonzero(has_escape))
    as_one_list = pa.LargeListArray.from_arrays(arr.arrow(np.array([0, len(escaped)])), escaped)
    joined = compute.call("binary_join", as_one_list, arr.string_array([b'","'])[0])
    try:
        values = msgspec.json.decode(b'["' + joined[0].as_py() + b'"]', type=list[str])
    except msgspec.DecodeError:
        return None
    if len(values) != len(escaped):
        return None
    decoded = vec.pooled(pa.array(values, pa.large_string()))
    pool = vec.merged(vec.pooled(plain), decoded, ~has_escape, ANY_LEAF).strings()
    return _spelled_anew(strings, pool)


def bare_values(values: Substrings, scalar: Scalar) -> Vector:
    """The numbers or booleans that stand without quotes."""
    if scalar.kind == "bool":
        is_true = values.equal(b"true")
        require((is_true | values.equal(b"false")).all())
        return vec.fixed(is_true)
    if scalar.kind == "int":
        integers, is_integer = values.integers()
        if is_integer.all() and (leaf := integers_as(integers, scalar)):
            return leaf
    texts = values.to_arrow()
    require(literals.is_number(scalar) or scalar.kind == "decimal")
    require(_have_only_json_spellings(values, texts))
    return literals.from_text(texts, scalar)


def integers_as(integers: Array, scalar: Scalar) -> Vector | None:
    """Values of int64 as those of an integer type, or None if one does not fit."""
    data = integers.astype(vec.dtype_of(scalar), copy=False)
    return vec.fixed(data) if data is integers or np.array_equal(data, integers) else None


def _have_only_json_spellings(numbers: Substrings, texts: pa.LargeBinaryArray) -> bool:
    """False for what Arrow reads as a number and JSON does not: `.5`, `1.`, `+1`, `01`, `inf`."""
    sign_lengths = numbers.first_bytes == ord("-")
    first_digits = numbers.starts + sign_lengths
    first = numbers.text.bytes_at(first_digits)
    second = numbers.text.bytes_at(first_digits, 1)
    is_one_digit = numbers.lengths - sign_lengths == 1
    may_follow_zero = is_one_digit | (second == ord(".")) | (second | 0x20 == ord("e"))
    last = numbers.text.bytes_at(numbers.starts + numbers.lengths, -1)
    are_sound = _are_digits(first) & _are_digits(last) & ((first != ord("0")) | may_follow_zero)
    _, content = arr.string_parts(texts)
    has_bare_point = ((content[:-1] == ord(".")) & ~_are_digits(content[1:])).any()
    return bool(are_sound.all() and not has_bare_point)


def _are_digits(letters: Array) -> Mask:
    return letters - np.uint8(ord("0")) < 10
