"""Arrow arrays taken apart into numpy's masks and numbers, and put together from them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Numbers = NDArray[Any]
# The same rows of some top-level columns, by name.
Columns = dict[str, pa.Array]

# Sorting a number costs about as much as going through this many that do not occur.
_NUMBERS_WORTH_A_SORT = 64


def mask_of(booleans: pa.Array) -> Mask:
    """True where the array is; false where it is false or null."""
    whole = booleans.fill_null(False) if booleans.null_count else booleans
    return whole.to_numpy(zero_copy_only=False)


def floats_by_python(texts: pa.Array) -> Numbers:
    """Texts as doubles, with NaN for a null. Not by Arrow, whose parser the conversion uses."""
    return np.array([float(text or "nan") for text in texts.to_pylist()], np.float64)


def present(array: pa.Array) -> Mask:
    """Which values are not null."""
    return mask_of(array.is_valid()) if array.null_count else np.ones(len(array), np.bool_)


def only(array: pa.Array, chosen: Mask) -> pa.Array:
    return array if chosen.all() else array.filter(pa.array(chosen))


def first_true(mask: Mask) -> int | None:
    return int(mask.argmax()) if mask.any() else None


def has_repeats(numbers: Numbers, limit: int) -> bool:
    """Whether any of the numbers, which are all below `limit`, occurs twice."""
    if limit > _NUMBERS_WORTH_A_SORT * len(numbers):
        ordered = np.sort(numbers)
        return bool((ordered[1:] == ordered[:-1]).any())
    occurs = np.zeros(limit, np.bool_)
    occurs[numbers] = True
    return bool(np.count_nonzero(occurs) < len(numbers))


def are_identical(left: pa.Array, right: pa.Array) -> bool:
    """Whether two arrays of leaves have the same type, the same nulls and the same bits."""
    if left.type != right.type:
        return False
    if pa.types.is_floating(left.type):
        return bool(integers(left).equals(integers(right)))
    return bool(left.equals(right))


def bytes_of(texts: pa.Array) -> tuple[Numbers, Numbers]:
    """The offsets of large strings, counted from the first one's start, and their bytes."""
    _, offsets_buffer, content = texts.buffers()
    offsets = np.frombuffer(offsets_buffer, np.int64, len(texts) + 1, 8 * texts.offset)
    start = offsets[0]
    return offsets - start, np.frombuffer(content or b"", np.uint8)[start : offsets[-1]]


def substrings(
    content: Numbers, starts: Numbers, ends: Numbers, is_null: Mask | None = None
) -> pa.Array:
    """Large strings from ranges of UTF-8 bytes, which are in order and do not overlap."""
    # Every other string of `alternating` is what lies between two of the ranges.
    offsets = np.zeros(2 * len(starts) + 1, np.int64)
    offsets[1::2] = starts
    offsets[2::2] = ends
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(content)]
    alternating = pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)
    if is_null is not None and not is_null.any():
        is_null = None
    return alternating.take(pa.array(np.arange(1, len(offsets), 2), mask=is_null))


def small_runs(array: pa.Array, size: int, start: int = 0) -> Iterator[tuple[int, int]]:
    """The start and length of runs that take at most `size` bytes each, or are one element."""
    if len(array) < 2 or array.nbytes <= size:
        yield start, len(array)
        return
    half = len(array) // 2
    yield from small_runs(array.slice(0, half), size, start)
    yield from small_runs(array.slice(half), size, start + half)


def integers(array: pa.Array) -> pa.Array:
    """The bits of a number, date or time."""
    return array.view(pa.int32() if array.type.bit_width == 32 else pa.int64())


def items_of(lists: pa.Array) -> tuple[Numbers, pa.Array]:
    """The length of each list or map, 0 for a null one, and all their items in order."""
    offsets = lists.offsets.to_numpy().astype(np.int64)
    items = lists.values.slice(offsets[0], offsets[-1] - offsets[0])
    lengths = np.diff(offsets)
    if lists.null_count:
        valid = present(lists)
        return lengths * valid, only(items, np.repeat(valid, lengths))
    return lengths, items


def lists_of(lengths: Numbers, items: pa.Array, valid: Mask | None = None) -> pa.Array:
    offsets = pa.array(np.concatenate([[0], np.cumsum(lengths)]), pa.int64())
    return pa.LargeListArray.from_arrays(offsets, items, mask=_nulls(valid))


def structs_of(fields: list[pa.Array], valid: Mask | None = None) -> pa.Array:
    """Structs whose fields are named by their positions."""
    names = [str(position) for position in range(len(fields))]
    return pa.StructArray.from_arrays(fields, names, mask=_nulls(valid))


def fields_of(structs: pa.Array, count: int) -> list[pa.Array]:
    """The fields of structs, which are `count` arrays of nulls where the structs have no type."""
    return [structs] * count if pa.types.is_null(structs.type) else structs.flatten()


def _nulls(valid: Mask | None) -> pa.Array | None:
    return None if valid is None or valid.all() else pa.array(~valid)


def owners_of(lengths: Numbers) -> Numbers:
    """For each item, the number of its list."""
    return np.repeat(np.arange(len(lengths)), lengths)


def indexes_of(lengths: Numbers) -> Numbers:
    """For each item, its index in its list."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def some_items(lists: pa.Array, chosen: Mask) -> pa.Array:
    """The same lists with only the chosen ones of their items."""
    lengths, items = items_of(lists)
    kept = np.bincount(owners_of(lengths)[chosen], minlength=len(lists))
    return lists_of(kept, only(items, chosen), present(lists))
