"""The text that stands for a leaf in JSON, as a value or as a key, written on whole arrays.

A null stands for a value that cannot be written here.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapflat.parquet.types import TEXT_KINDS, Scalar
from mapflat.verification.arrays import (
    Mask,
    Numbers,
    array_of,
    bytes_of,
    floats_by_python,
    integers,
    numbers_of,
    present,
    strings_of,
    text_scalar,
)
from mapflat.verification.plain import NANOSECONDS

# The backslash goes first, before the others add their own.
_ESCAPES = {"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r", "\t": "\\t"}
_NUMBER_KINDS = ("bool", "int", "uint", "float", "time")
_MOST_DIGITS_IN_A_NUMBER = 15
_NANOSECONDS_PER_DAY = 86_400 * 10**9
# Between these, a year has four digits.
_FIRST_DAY, _LAST_DAY = np.array(["0001-01-01", "9999-12-31"], "M8[D]").astype(np.int64)
_NOT_A_TIME = -(2**63)


def is_quoted(scalar: Scalar) -> bool:
    if scalar.kind == "decimal":
        return scalar.precision > _MOST_DIGITS_IN_A_NUMBER
    return scalar.kind not in _NUMBER_KINDS


def literals(values: pa.Array, scalar: Scalar) -> pa.Array:
    """The text of each value, without any quotes around it."""
    if values.null_count == len(values):
        return unwritable(values)
    if scalar.kind in TEXT_KINDS:
        return _escaped(values.cast(pa.large_string()))
    if scalar.kind in ("bool", "int", "uint", "decimal"):
        return values.cast(pa.large_string())
    if scalar.kind == "float":
        return _floats(values, scalar)
    if scalar.kind == "time":
        ticks, is_exact = _ticks(values, scalar)
        return array_of(ticks, valid=is_exact).cast(pa.large_string())
    if scalar.kind in ("date", "timestamp"):
        return _moments(values, scalar)
    return _hexadecimal(values)


def joined(*pieces: str | pa.Array) -> pa.Array:
    arguments = [text_scalar(piece) if isinstance(piece, str) else piece for piece in pieces]
    return pc.binary_join_element_wise(*arguments, text_scalar(""))


def unwritable(values: pa.Array) -> pa.Array:
    return pa.nulls(len(values), pa.large_string())


def _escaped(texts: pa.Array) -> pa.Array:
    _, content = bytes_of(texts)
    for plain_text, escape in _ESCAPES.items():
        if (content == ord(plain_text)).any():
            texts = pc.replace_substring(texts, plain_text, escape)
    if (content < ord(" ")).any():
        texts = _where(pc.invert(pc.match_substring_regex(texts, r"[\x00-\x1f]")), texts)
    return texts


def _floats(values: pa.Array, scalar: Scalar) -> pa.Array:
    if scalar.bits == 64:
        values = values.cast(pa.float64())
    digits = _where(pc.is_finite(values), values).cast(pa.large_string())
    # The conversion has its digits from Arrow too, so they count only if Python reads them rightly.
    numbers = numbers_of(values)
    digits = _where(array_of(floats_by_python(digits).astype(numbers.dtype) == numbers), digits)
    is_whole = pc.ascii_is_decimal(pc.ascii_ltrim(digits, "-"))
    return joined(digits, pc.if_else(is_whole, text_scalar(".0"), text_scalar("")))


def _ticks(values: pa.Array, scalar: Scalar) -> tuple[Numbers, Mask]:
    """Temporal values as counts of the scalar's unit, and which of them are exactly that."""
    # DuckDB gives milliseconds as microseconds, and a part may have a coarser unit than its table.
    decoded_per_tick = NANOSECONDS[scalar.unit] // NANOSECONDS[getattr(values.type, "unit", "")]
    if not pa.types.is_temporal(values.type) or not decoded_per_tick:
        return np.zeros(len(values), np.int64), np.zeros(len(values), np.bool_)
    ticks, rest = np.divmod(numbers_of(integers(values)).astype(np.int64), decoded_per_tick)
    return ticks, present(values) & (rest == 0)


def _moments(values: pa.Array, scalar: Scalar) -> pa.Array:
    """Dates or timestamps. By numpy, since the conversion has Arrow write them."""
    ticks, is_exact = _ticks(values, scalar)
    ticks_per_day = _NANOSECONDS_PER_DAY // NANOSECONDS[scalar.unit] if scalar.unit else 1
    days = ticks // ticks_per_day
    is_writable = is_exact & (ticks != _NOT_A_TIME) & (days >= _FIRST_DAY) & (days <= _LAST_DAY)

    moments = np.where(is_writable, ticks, 0).view(f"M8[{scalar.unit or 'D'}]")
    length = len(str(moments[0]))
    texts = strings_of(np.arange(len(moments) + 1) * length, moments.astype(f"S{length}").tobytes())
    return joined(_where(array_of(is_writable), texts), "Z" if scalar.utc else "")


def _hexadecimal(values: pa.Array) -> pa.Array:
    if not (pa.types.is_large_binary(values.type) or pa.types.is_fixed_size_binary(values.type)):
        return unwritable(values)
    offsets, content = bytes_of(values.cast(pa.large_binary()))
    return _where(values.is_valid(), strings_of(2 * offsets, content.tobytes().hex().encode()))


def _where(is_kept: pa.Array, values: pa.Array) -> pa.Array:
    """The values, with a null in the place of each that is not kept."""
    return pc.if_else(is_kept, values, pa.nulls(1, values.type)[0])
