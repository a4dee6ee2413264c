"""JSON, read with Python's parser, which the conversion does not use.

A document keeps all that its text says: the order of an object's members, their repeated keys, and
the digits of each number.
"""

from __future__ import annotations

import json
import math
from decimal import Decimal
from typing import Any

from msgspec import Struct

from mapflat.verification.verdict import UnreadableError

DIGITS_OF_A_DOUBLE = 17
_LONGEST_INT64 = len(str(-(2**63)))


class JsonObject(tuple[tuple[str, Any], ...]):
    """An object, as its pairs of key and value."""


class JsonNumber(Struct, frozen=True, eq=False):
    """A number as it was written. It equals its other spellings, but 1 is not 1.0."""

    text: str

    @property
    def is_whole(self) -> bool:
        return self.text.lstrip("-").isdigit()

    @property
    def _is_negative(self) -> bool:
        return self.text.startswith("-")

    @property
    def _significant_digits(self) -> int:
        mantissa, _, _ = self.text.lower().partition("e")
        return len(mantissa.replace(".", "").strip("-0"))

    def _double(self) -> float | None:
        """The double, other than zero, that the text is a way to write, if there is one."""
        if self.is_whole or self._significant_digits > DIGITS_OF_A_DOUBLE:
            return None
        double = float(self.text)
        return double if double and math.isfinite(double) else None

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, JsonNumber):
            return False
        if self.text == other.text:
            return True
        if self.is_whole != other.is_whole or self._is_negative != other._is_negative:
            return False
        double = self._double()
        if double is not None and double == other._double():
            return True
        return Decimal(self.text) == Decimal(other.text)


def _not_json(word: str) -> None:
    raise ValueError(f"{word} is not JSON")


_DECODER = json.JSONDecoder(
    object_pairs_hook=JsonObject,
    parse_int=JsonNumber,
    parse_float=JsonNumber,
    parse_constant=_not_json,
)
# Its hooks are the quickest that take any number.
_CHECKER = json.JSONDecoder(parse_int=len, parse_float=len, parse_constant=_not_json)
_ENCODER = json.JSONEncoder(ensure_ascii=False)


def load(text: str) -> Any:
    """The document in a text. Raises ValueError for what is not JSON."""
    return _decoded(_DECODER, text)


def is_object(text: str) -> bool:
    """Whether a text is a JSON object."""
    try:
        return isinstance(_decoded(_CHECKER, text), dict)
    except ValueError:
        return False


def _decoded(decoder: json.JSONDecoder, text: str) -> Any:
    try:
        return decoder.decode(text)
    except RecursionError:
        raise UnreadableError("its JSON is nested too deeply to compare") from None


def unescaped(strings: list[str]) -> list[str]:
    """The values of valid JSON strings, which are given without their quotes."""
    return load('["' + '","'.join(strings) + '"]') if strings else []


def spells(text: str, document: Any) -> bool:
    """Whether a text, which may be no JSON at all, is a way to write a document."""
    try:
        return bool(document == load(text))
    except (ValueError, ArithmeticError):
        return False


def dump(document: Any) -> str:
    if isinstance(document, JsonNumber):
        return document.text
    if isinstance(document, JsonObject):
        return "{" + ",".join(f"{dump(key)}:{dump(value)}" for key, value in document) + "}"
    if isinstance(document, list):
        return "[" + ",".join(map(dump, document)) + "]"
    return _ENCODER.encode(document)


def exact_number(document: Any) -> tuple[str, int | float] | None:
    """The choice of a parsed value's union that holds a number exactly, and its value as that."""
    if not isinstance(document, JsonNumber):
        return None
    text = document.text
    if not document.is_whole:
        if document == JsonNumber(repr(float(text))):
            return "float", float(text)
    elif text != "-0" and len(text) <= _LONGEST_INT64 and -(2**63) <= int(text) < 2**63:
        return "int", int(text)
    return None
