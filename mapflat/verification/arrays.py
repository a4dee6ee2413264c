"""Arrow arrays taken apart into numpy's masks and numbers, and put together from them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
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


# `pa.array`, `pa.scalar` and `to_numpy` make pyarrow import pandas where it is installed, which
# takes longer than verifying a small dataset. These go by the buffers instead.


def array_of(numbers: Numbers, valid: Mask | None = None) -> pa.Array:
    """Numbers or a mask as an array, which is null where `valid` is false."""
    data = _packed(numbers) if numbers.dtype == np.bool_ else np.ascontiguousarray(numbers)
    validity = None if valid is None else pa.py_buffer(_packed(valid))
    data_type = pa.from_numpy_dtype(numbers.dtype)
    return pa.Array.from_buffers(data_type, len(numbers), [validity, pa.py_buffer(data)])


def numbers_of(array: pa.Array, null: int = 0) -> Numbers:
    """Signed integers or floats, with `null` in the place of each null."""
    is_float = pa.types.is_floating(array.type)
    assert is_float or pa.types.is_signed_integer(array.type)
    width = array.type.byte_width
    kind = f"f{width}" if is_float else f"i{width}"
    numbers = np.frombuffer(array.buffers()[1] or b"", kind, len(array), width * array.offset)
    return np.where(present(array), numbers, null) if array.null_count else numbers


def mask_of(booleans: pa.Array) -> Mask:
    """True where the array is; false where it is false or null."""
    if booleans.null_count == len(booleans):
        return np.zeros(len(booleans), np.bool_)
    mask = _unpacked(booleans, buffer=1)
    return mask & present(booleans) if booleans.null_count else mask


def strings_of(offsets: Numbers, content: bytes | Numbers) -> pa.Array:
    """Large strings, given their 64-bit offsets in some UTF-8 bytes."""
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(content)]
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)


def text_scalar(text: str) -> pa.Scalar:
    content = text.encode()
    return strings_of(np.array([0, len(content)], np.int64), content)[0]


def _packed(mask: Mask) -> Numbers:
    return np.packbits(mask, bitorder="little")


def _unpacked(array: pa.Array, buffer: int) -> Mask:
    """The bit for each element in one of an array's buffers."""
    first_byte, skipped = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer], np.uint8)[first_byte:]
    bits = np.unpackbits(packed, count=skipped + len(array), bitorder="little")
    return bits[skipped:].view(np.bool_)


def floats_by_python(texts: pa.Array) -> Numbers:
    """Texts as doubles, with NaN for a null. Not by Arrow, whose parser the conversion uses."""
    return np.array([float(text or "nan") for text in texts.to_pylist()], np.float64)


def present(array: pa.Array) -> Mask:
    """Which values are not null."""
    if array.null_count in (0, len(array)):
        return np.full(len(array), not array.null_count)
    return _unpacked(array, buffer=0)


def only(array: pa.Array, chosen: Mask) -> pa.Array:
    return array if chosen.all() else array.filter(array_of(chosen))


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
    alternating = strings_of(offsets, content)
    valid = ~is_null if is_null is not None and is_null.any() else None
    return alternating.take(array_of(np.arange(1, len(offsets), 2), valid))


def small_runs(
    elements: pa.Array | Numbers, size_of: Callable[[Any], int], limit: int, start: int = 0
) -> Iterator[slice]:
    """Consecutive runs of the elements, each of a size up to `limit` or else of one element."""
    if len(elements) < 2 or size_of(elements) <= limit:
        yield slice(start, start + len(elements))
        return
    half = len(elements) // 2
    yield from small_runs(elements[:half], size_of, limit, start)
    yield from small_runs(elements[half:], size_of, limit, start + half)


def integers(array: pa.Array) -> pa.Array:
    """The bits of a number, date or time."""
    return array.view(pa.int32() if array.type.bit_width == 32 else pa.int64())


def items_of(lists: pa.Array) -> tuple[Numbers, pa.Array]:
    """The length of each list or map, 0 for a null one, and all their items in order."""
    offsets = numbers_of(lists.offsets).astype(np.int64)
    items = lists.values.slice(offsets[0], offsets[-1] - offsets[0])
    lengths = np.diff(offsets)
    if lists.null_count:
        valid = present(lists)
        return lengths * valid, only(items, np.repeat(valid, lengths))
    return lengths, items


def lists_of(lengths: Numbers, items: pa.Array, valid: Mask | None = None) -> pa.Array:
    offsets = array_of(np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]))
    return pa.LargeListArray.from_arrays(offsets, items, mask=_nulls(valid))


def structs_of(fields: list[pa.Array], valid: Mask | None = None) -> pa.Array:
    """Structs whose fields are named by their positions."""
    names = [str(position) for position in range(len(fields))]
    return pa.StructArray.from_arrays(fields, names, mask=_nulls(valid))


def fields_of(structs: pa.Array, count: int) -> list[pa.Array]:
    """The fields of structs, which are `count` arrays of nulls where the structs have no type."""
    return [structs] * count if pa.types.is_null(structs.type) else structs.flatten()


def _nulls(valid: Mask | None) -> pa.Array | None:
    return None if valid is None or valid.all() else array_of(~valid)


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
