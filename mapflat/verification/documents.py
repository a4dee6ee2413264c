"""JSON, read with Python's parser, which the conversion does not use."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from mapflat.verification.verdict import UnreadableError

_DIGITS_OF_A_DOUBLE = 17


class Members(tuple[tuple[str, Any], ...]):
    """An object, with its order and its repeated keys."""


@dataclass(frozen=True, eq=False)
class Number:
    """A number as it was written. It equals its other spellings, but 1 is not 1.0."""

    text: str

    @property
    def is_whole(self) -> bool:
        return self.text.lstrip("-").isdigit()

    def _double(self) -> float | None:
        """The double that the text is a way to write, if there is one."""
        digits, value = Decimal(self.text).as_tuple().digits, float(self.text)
        fits = len(digits) <= _DIGITS_OF_A_DOUBLE and value and math.isfinite(value)
        return value if fits and not self.is_whole else None

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Number):
            return False
        if self.text == other.text:
            return True
        if (self.is_whole, self.text[0] == "-") != (other.is_whole, other.text[0] == "-"):
            return False
        same_double = self._double() is not None and self._double() == other._double()
        return same_double or Decimal(self.text) == Decimal(other.text)


def _not_json(word: str) -> None:
    raise ValueError(f"{word} is not JSON")


_DECODER = json.JSONDecoder(
    object_pairs_hook=Members, parse_int=Number, parse_float=Number, parse_constant=_not_json
)


def load(text: str) -> Any:
    """Raises ValueError for what is not JSON."""
    try:
        return _DECODER.decode(text)
    except RecursionError:
        raise UnreadableError("its JSON is nested too deeply to compare") from None


def dump(value: Any) -> str:
    if isinstance(value, Number):
        return value.text
    if isinstance(value, Members):
        return "{" + ",".join(f"{dump(key)}:{dump(item)}" for key, item in value) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(dump, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def members_as_text(members: Members) -> list[dict[str, str | None]]:
    """An object as map entries whose values are still JSON."""
    return [{"0": key, "1": None if item is None else dump(item)} for key, item in members]


def typed(value: Any) -> tuple[str, Any]:
    """The choice of a parsed value's union that holds it exactly, and the value as that."""
    if isinstance(value, Members):
        return "object", members_as_text(value)
    if isinstance(value, bool | str):
        return "bool" if isinstance(value, bool) else "string", value
    if isinstance(value, Number) and value.is_whole:
        if len(value.text) <= 20 and value.text != "-0" and -(2**63) <= int(value.text) < 2**63:
            return "int", int(value.text)
    elif isinstance(value, Number) and value == Number(repr(double := float(value.text))):
        return "float", double
    return "json", dump(value)
