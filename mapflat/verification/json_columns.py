"""Checking that the texts of a JSON column hold the source's values.

Python's parser reads a text, unless it is exactly what this module would write for the value.
Writing is done on whole arrays, which is many times faster, and covers the common types only.
"""

from __future__ import annotations

from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapflat.parquet.schema import Node
from mapflat.parquet.types import TEXT_KINDS, Scalar
from mapflat.verification import documents, plain
from mapflat.verification.arrays import (
    Mask,
    array_of,
    bytes_of,
    floats_by_python,
    integers,
    items_of,
    lists_of,
    mask_of,
    numbers_of,
    present,
    small_runs,
    text_scalar,
)

# As Python objects, values take ten times their memory or more.
_BYTES_AT_ONCE = 2 << 20
_NANOSECONDS_PER_DAY = 86_400 * 10**9
# Between these, a year has four digits.
_FIRST_DAY, _LAST_DAY = np.array(["0001-01-01", "9999-12-31"], "M8[D]").astype(np.int64)
_NOT_A_TIME = -(2**63)


def first_wrong_json(texts: pa.Array, values: pa.Array, node: Node) -> int | None:
    """The index of the first text that is not JSON for the value beside it."""
    for run in small_runs(values, attrgetter("nbytes"), _BYTES_AT_ONCE):
        some_texts = texts[run]
        some_values = values[run]
        doubtful = np.flatnonzero(~are_written_plainly(some_texts, some_values, node))
        if not len(doubtful):
            continue
        for index, text, value in zip(
            doubtful.tolist(),
            some_texts.take(array_of(doubtful)).to_pylist(),
            plain.from_array(some_values.take(array_of(doubtful)), node),
            strict=True,
        ):
            if not holds(text, value, node):
                return int(run.start + index)
    return None


def holds(text: str | None, value: Any, node: Node) -> bool:
    """Whether Python's parser finds a value, as `plain.from_array` gives it, in a text."""
    if text is None or value is None:
        return text is None and value is None
    try:
        return bool(value == plain.from_json(documents.load(text), node))
    except (ValueError, ArithmeticError):
        return False


def are_written_plainly(texts: pa.Array, values: pa.Array, node: Node) -> Mask:
    """Which texts are sure to hold their values. The others may or may not."""
    has_value = present(values)
    both_null = ~has_value & ~present(texts)
    if not has_value.any() or not pa.types.is_large_string(texts.type):
        return both_null
    return both_null | (has_value & mask_of(pc.equal(texts, _written(values, node))))


# In what follows a null stands for a value that cannot be written here. It makes null of all that
# contains it.


def _written(values: pa.Array, node: Node) -> pa.Array:
    if values.null_count == len(values):
        return pa.repeat(text_scalar("null"), len(values))
    if node.kind == "union" or node.key_field:
        return _unwritable(values)
    if node.kind == "leaf":
        texts = _written_leaves(values, node.scalar)
    elif node.kind == "struct":
        texts = _written_structs(values, node)
    else:
        texts = _written_lists_or_maps(values, node)
    if values.null_count:
        return pc.if_else(values.is_valid(), texts, text_scalar("null"))
    return texts


def _written_leaves(values: pa.Array, scalar: Scalar) -> pa.Array:
    if scalar.kind in TEXT_KINDS:
        return _joined('"', _escaped(values), '"')
    if scalar.kind in ("bool", "int", "uint", "decimal"):
        return values.cast(pa.large_string())
    if scalar.kind in ("date", "timestamp"):
        return _joined('"', _written_moments(values, scalar), 'Z"' if scalar.utc else '"')
    if scalar.kind != "float":
        return _unwritable(values)
    if scalar.bits == 64:
        values = values.cast(pa.float64())
    digits = _where(pc.is_finite(values), values).cast(pa.large_string())
    # The conversion has its digits from Arrow too, so they count only if Python reads them rightly.
    numbers = numbers_of(values)
    digits = _where(array_of(floats_by_python(digits).astype(numbers.dtype) == numbers), digits)
    is_whole = pc.ascii_is_decimal(pc.ascii_ltrim(digits, "-"))
    return _joined(digits, pc.if_else(is_whole, text_scalar(".0"), text_scalar("")))


def _written_moments(moments: pa.Array, scalar: Scalar) -> pa.Array:
    """Dates or timestamps without a zone. By numpy, since the conversion has Arrow write them."""
    # DuckDB gives milliseconds as microseconds.
    decoded_unit = getattr(moments.type, "unit", "")
    decoded_ticks_per_tick = plain.NANOSECONDS[scalar.unit] // plain.NANOSECONDS[decoded_unit]
    if not pa.types.is_temporal(moments.type) or not decoded_ticks_per_tick:
        return _unwritable(moments)
    decoded_ticks = numbers_of(integers(moments)).astype(np.int64)
    ticks, rest = np.divmod(decoded_ticks, decoded_ticks_per_tick)
    ticks_per_day = _NANOSECONDS_PER_DAY // plain.NANOSECONDS[scalar.unit] if scalar.unit else 1
    is_exact = (rest == 0) & (ticks != _NOT_A_TIME)
    days = ticks // ticks_per_day
    is_writable = is_exact & (days >= _FIRST_DAY) & (days <= _LAST_DAY)

    as_numpy = np.where(is_writable, ticks, 0).view(f"M8[{scalar.unit or 'D'}]")
    length = len(str(as_numpy[0]))
    buffers = [None, pa.py_buffer(as_numpy.astype(f"S{length}"))]
    texts = pa.Array.from_buffers(pa.binary(length), len(ticks), buffers)
    return _where(array_of(is_writable), texts.cast(pa.large_string()))


def _written_structs(structs: pa.Array, node: Node) -> pa.Array:
    pieces: list[str | pa.Array] = []
    for field, values in zip(node.children, structs.flatten(), strict=True):
        separator = "," if pieces else ""
        pieces += [f"{separator}{documents.dump(field.name)}:", _written(values, field)]
    return _joined("{", *pieces, "}") if pieces else _unwritable(structs)


def _written_lists_or_maps(lists: pa.Array, node: Node) -> pa.Array:
    lengths, items = items_of(lists)
    if node.kind == "list":
        written = _written(items, node.item)
        return _joined("[", pc.binary_join(lists_of(lengths, written), text_scalar(",")), "]")

    if node.key.kind != "leaf" or node.key.scalar.kind not in (*TEXT_KINDS, "int", "uint"):
        return _unwritable(lists)
    keys, values = items.flatten()
    members = _joined(
        '"', _escaped(keys.cast(pa.large_string())), '":', _written(values, node.item)
    )
    return _joined("{", pc.binary_join(lists_of(lengths, members), text_scalar(",")), "}")


def _escaped(texts: pa.Array) -> pa.Array:
    _, content = bytes_of(texts)
    for plain_text, escape in (("\\", "\\\\"), ('"', '\\"'), ("\n", "\\n"), ("\t", "\\t")):
        if (content == ord(plain_text)).any():
            texts = pc.replace_substring(texts, plain_text, escape)
    if (content < ord(" ")).any():
        texts = _where(pc.invert(pc.match_substring_regex(texts, r"[\x00-\x1f]")), texts)
    return texts


def _joined(*pieces: str | pa.Array) -> pa.Array:
    arguments = [text_scalar(piece) if isinstance(piece, str) else piece for piece in pieces]
    return pc.binary_join_element_wise(*arguments, text_scalar(""))


def _where(is_kept: pa.Array, values: pa.Array) -> pa.Array:
    """The values, with a null in the place of each that is not kept."""
    return pc.if_else(is_kept, values, pa.nulls(1, values.type)[0])


def _unwritable(values: pa.Array) -> pa.Array:
    return pa.nulls(len(values), pa.large_string())
