"""The source's leaves as a column of another type must hold them.

The type is another where parts differ, where a rule casts, or where a target cannot read it.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapflat.parquet.schema import Place, dotted
from mapflat.parquet.types import TEXT_KINDS, Scalar
from mapflat.verification.arrays import integers, present
from mapflat.verification.verdict import MismatchError

# A double holds every integer up to here, and only some beyond.
EXACT_IN_A_DOUBLE = 2**53
_FLOAT_WORDS = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def as_doubles(numbers: pa.Array, place: Place) -> pa.Array:
    """Integers as the doubles that equal them."""
    doubles = numbers.cast(pa.float64(), safe=False)
    large = numbers.filter(pc.greater_equal(pc.abs(doubles), float(EXACT_IN_A_DOUBLE)))
    for number in large.to_pylist():
        if float(number) != number:  # Python compares the two exactly
            raise MismatchError(f"{dotted(place)} is a double, but the source has {number}")
    return doubles


def as_cast(values: pa.Array, source: Scalar, target: Scalar, place: Place) -> pa.Array:
    """Leaves of the type `source` under the rule that casts them to `target`."""
    try:
        if target.kind == "int":
            return _as_integers(values, source)
        data_type = pa.large_string() if target.kind == "string" else pa.large_binary()
        return _as_text(values, source).cast(data_type)
    except pa.ArrowInvalid:
        raise MismatchError(f"{dotted(place)} has a {source} value that is no {target}") from None


def as_stored(values: pa.Array, source: Scalar, stored: Scalar) -> pa.Array:
    """Leaves of the type `source` as a column stores them for a target that cannot read it."""
    if values.null_count == len(values):
        return pa.nulls(len(values))
    if stored.kind == "timestamp":
        return values.cast(pa.timestamp(stored.unit))
    if source.kind == "timestamp":
        return integers(values.cast(pa.timestamp(source.unit)))
    if source.kind == "time":
        return _ticks(values, source.unit)
    if stored.kind != "string" or source.kind in TEXT_KINDS:
        return values
    if source.kind == "decimal":
        return values.cast(pa.decimal128(source.precision, source.scale)).cast(pa.large_string())
    return pa.array(map(_hex_text, values.to_pylist()), pa.large_string())


def _ticks(times: pa.Array, unit: str) -> pa.Array:
    """Times of day as counts of a unit."""
    return integers(times.cast(pa.time32(unit) if unit == "ms" else pa.time64(unit)))


def _as_integers(values: pa.Array, source: Scalar) -> pa.Array:
    """Raises ArrowInvalid for a value that its integer would not give back."""
    if source.kind == "float":
        numbers = values.cast(pa.int64())
        if pc.any(pc.equal(values.cast(pa.large_string()), "-0")).as_py():
            raise pa.ArrowInvalid
        return numbers
    texts = _as_text(values, source).cast(pa.large_string())
    numbers = texts.cast(pa.int64())
    if not numbers.cast(pa.large_string()).equals(texts):
        raise pa.ArrowInvalid
    return numbers


def _as_text(values: pa.Array, source: Scalar) -> pa.Array:
    """The text forms that docs/formats.md gives. Bytes stand for themselves."""
    if source.kind in (*TEXT_KINDS, "binary"):
        return values
    if source.kind in ("bool", "int", "uint"):
        return values.cast(pa.large_string())
    if source.kind == "decimal":
        return values.cast(pa.decimal128(38, source.scale)).cast(pa.large_string())
    if source.kind == "time":
        return _ticks(values, source.unit).cast(pa.large_string())
    if source.kind in ("date", "timestamp"):
        return _iso_text(values, source)
    if source.kind == "float":
        texts = map(_float_text, values.cast(pa.large_string()).to_pylist())
    else:
        texts = map(_hex_text, values.to_pylist())
    return pa.array(texts, pa.large_string())


def _iso_text(values: pa.Array, source: Scalar) -> pa.Array:
    if source.unit:
        values = values.cast(pa.timestamp(source.unit))
    counts = integers(values).fill_null(0).to_numpy().astype(np.int64)
    texts = counts.view(f"M8[{source.unit or 'D'}]").astype(str)
    if source.utc:
        texts = np.char.add(texts, "Z")
    return pa.array(texts.tolist(), pa.large_string(), mask=~present(values))


def _float_text(digits: str | None) -> str | None:
    if digits is None:
        return None
    if digits.removeprefix("-").isdigit():
        return f"{digits}.0"
    return _FLOAT_WORDS.get(digits, digits)


def _hex_text(value: bytes | None) -> str | None:
    return None if value is None else value.hex()
