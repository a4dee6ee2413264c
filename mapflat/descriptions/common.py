"""Types and helpers for the modules that each read one producer's footer key."""

from __future__ import annotations

import json
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

# A footer's keys and values.
Keys = dict[bytes, bytes]
# A part of a producer's JSON that is passed on without being understood.
Json = Any


class ConflictError(Exception):
    """Two parts give the same stored values different meanings, which are given in words."""

    def __init__(self, first: str, second: str) -> None:
        super().__init__(first, second)
        self.first = first
        self.second = second


def agreed(first: T, second: T) -> T | None:
    """The value if both are the same, and otherwise None."""
    return first if first == second else None


def agreed_entries(first: dict[str, T], second: dict[str, T]) -> dict[str, T]:
    """The entries that are the same in both."""
    return {key: value for key, value in first.items() if second.get(key) == value}


def as_text(value: bytes) -> str:
    """Text from which `as_bytes` gives the value back, whether or not it is UTF-8."""
    return value.decode(errors="surrogateescape")


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def to_json(value: object) -> bytes:
    """Compact JSON. Python's encoder is used because it can escape what `as_text` gives."""
    return json.dumps(msgspec.to_builtins(value), separators=(",", ":")).encode()


def from_json(value: bytes, kind: type[T]) -> T:
    """The record in a key's value. Raises ValueError if the value is no such record."""
    try:
        return msgspec.convert(json.loads(value), kind)
    except (msgspec.ValidationError, RecursionError) as error:
        raise ValueError(str(error)) from None
