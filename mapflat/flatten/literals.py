"""Leaf values as text that gives them back exactly: the form of map keys and of JSON values."""

from __future__ import annotations

import binascii

import numpy as np
import pyarrow as pa

from mapflat.errors import RefusedError, damaged
from mapflat.flatten import iso_text
from mapflat.parquet import arrays as arr
from mapflat.parquet import compute, decimals
from mapflat.parquet import vector as vec
from mapflat.parquet.adapt import as_numbers
from mapflat.parquet.arrays import Array
from mapflat.parquet.types import MAX_ARROW_PRECISION, TEXT_KINDS, Scalar
from mapflat.parquet.vector import Vector
from mapflat.parquet.wire import Physical

_NUMBERS = ("bool", "int", "uint", "time", "float")
# Many JSON parsers read every number as a double.
_DIGITS_IN_A_DOUBLE = 15
_FLOAT_WORDS = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def as_utf8(texts: pa.Array) -> pa.Array:
    """Byte strings as text, or a refusal if one is not UTF-8."""
    utf8 = texts.view(pa.large_string())
    _, content = arr.string_parts(texts)
    if content.max(initial=0) < 0x80:  # ASCII, which is far quicker to show
        return utf8
    try:
        utf8.validate(full=True)
    except pa.ArrowInvalid:
        raise RefusedError(
            "a string that must become a name or JSON is not UTF-8",
            'Give its column the rule action = "keep".',
        ) from None
    return utf8


def _is_arrow_decimal(scalar: Scalar) -> bool:
    return scalar.kind == "decimal" and scalar.precision <= MAX_ARROW_PRECISION


def is_number(scalar: Scalar) -> bool:
    """Whether JSON holds the values' text without quotes."""
    if scalar.kind == "decimal":
        return scalar.precision <= _DIGITS_IN_A_DOUBLE
    return scalar.kind in _NUMBERS


def one_nan(data: Array, scalar: Scalar) -> Array:
    """The values with every NaN made the same, as their text would make them."""
    if scalar.kind != "float":
        return data
    floats = as_numbers(data, scalar)
    is_nan = np.isnan(floats)
    if not is_nan.any():
        return data
    return np.where(is_nan, floats.dtype.type("nan"), floats).view(data.dtype)


def distinct_keys(keys: Vector, scalar: Scalar) -> tuple[Array, Vector]:
    """A code for each key, and the keys that the codes stand for. Some may be unused."""
    if keys.pool is not None:
        keys = vec.deduplicated(keys)
        return keys.data, vec.pooled(keys.pool)
    data = one_nan(keys.data, scalar)
    bits = data.view(f"i{data.itemsize}") if data.dtype.kind == "f" else data
    encoded = compute.call("dictionary_encode", arr.arrow(bits))
    distinct = arr.numbers(encoded.dictionary, data.dtype)
    return arr.numbers(encoded.indices, np.int32), vec.fixed(distinct)


def to_text(leaf: Vector, scalar: Scalar) -> pa.LargeBinaryArray:
    """The text of each value, with an arbitrary one in the place of each null."""
    if scalar.kind in TEXT_KINDS:
        return leaf.strings()
    if scalar.kind == "float":
        return _float_text(as_numbers(leaf.data, scalar))
    if scalar.kind in _NUMBERS or scalar.kind == "null":
        values = arr.arrow(as_numbers(leaf.data, scalar))
    elif _is_arrow_decimal(scalar):
        values = decimals.to_arrow(leaf, scalar)
        try:
            values.validate(full=True)
        except pa.ArrowInvalid as error:
            raise damaged(error) from None
    elif scalar.kind in ("date", "timestamp"):
        return iso_text.to_iso(leaf.data, scalar)
    else:
        return _hex(leaf)
    return compute.cast(values, pa.large_string()).view(pa.large_binary())


def _float_text(floats: Array) -> pa.LargeBinaryArray:
    if floats.dtype == np.float16:
        floats = floats.astype(np.float32)
    texts = compute.cast(arr.arrow(floats), pa.large_string()).view(pa.large_binary())
    with np.errstate(invalid="ignore"):
        is_whole = floats == np.trunc(floats)
    if is_whole.any():  # without its point, -0.0 would be read as the integer 0
        texts = _with_points(texts, np.flatnonzero(is_whole))
    if not np.isfinite(floats).all():
        for word, standard in _FLOAT_WORDS.items():
            texts = compute.replace("substring_regex", texts, f"^{word}$", standard)
    return texts


def _with_points(texts: pa.LargeBinaryArray, wholes: Array) -> pa.LargeBinaryArray:
    """The texts with `.0` after those at these positions that are only digits."""
    with_points = compute.replace(
        "substring_regex", arr.take_strings(texts, wholes), r"^(-?\d+)$", r"\1.0"
    )
    positions = np.arange(len(texts))
    positions[wholes] = np.arange(len(texts), len(texts) + len(wholes))
    return arr.take_strings(pa.concat_arrays([texts, with_points]), positions)


def _hex(leaf: Vector) -> pa.LargeBinaryArray:
    if leaf.pool is not None:
        offsets, content = arr.string_parts(leaf.strings())
    else:
        offsets = np.arange(leaf.length + 1) * leaf.data.itemsize
        content = np.ascontiguousarray(leaf.data)
    return arr.strings_from(offsets * 2, binascii.hexlify(content.tobytes()))


def from_text(texts: pa.LargeBinaryArray, scalar: Scalar) -> Vector:
    """The values that `to_text` wrote as `texts`."""
    dtype = vec.dtype_of(scalar)
    if scalar.kind in TEXT_KINDS:
        return vec.pooled(texts)
    utf8 = texts.view(pa.large_string())
    if scalar.kind in _NUMBERS or scalar.kind == "null":
        number_type = as_numbers(np.zeros(0, dtype), scalar).dtype
        parsed_type = np.dtype(np.float32) if number_type == np.float16 else number_type
        parsed = arr.numbers(compute.cast(utf8, pa.from_numpy_dtype(parsed_type)), parsed_type)
        return vec.fixed(parsed.astype(number_type, copy=False).view(dtype))
    if _is_arrow_decimal(scalar):
        return vec.fixed(decimals.from_arrow(utf8, scalar))
    if scalar.kind in ("date", "timestamp"):
        return vec.fixed(iso_text.from_iso(texts, scalar).astype(dtype, copy=False))
    offsets, digits = arr.string_parts(texts)
    content = binascii.unhexlify(digits.tobytes())
    if scalar.physical == Physical.BYTE_ARRAY:
        return vec.pooled(arr.strings_from(offsets // 2, content))
    return vec.fixed(np.frombuffer(content, dtype))


def keys_from_text(texts: list[str], scalar: Scalar) -> Vector:
    """The map keys that these steps of paths name."""
    return from_text(arr.string_array([text.encode() for text in texts]), scalar)
