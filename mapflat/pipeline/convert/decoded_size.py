"""The memory that decoded rows take to flatten, and decoding that stops when it passes the plan.

A footer gives only totals, and only of encoded bytes. It does not show that a few rows hold most
of a list's items, or that short codes stand for long strings.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from msgspec import Struct

from mapflat.parquet import arrays as arr
from mapflat.parquet import wire
from mapflat.parquet.arrays import Array
from mapflat.parquet.reader import PageReader, decoding
from mapflat.parquet.swelling import SwellingError
from mapflat.pipeline.discover.footers import BYTES_PER_REGULAR_KEY, BYTES_PER_VALUE, STRING_COPIES

# How much of a chunk is fetched at a time, where its rows are decoded in steps.
STREAM_BUFFER = 4 << 20
# Plans are estimates, so a small excess is not worth starting again.
_TOLERANCE = 1.25
# The values in a step of average rows. Fewer cost more calls, and more let a cluster through.
_VALUES_TO_CONVERT = 16_384
_VALUES_TO_MEASURE = 2_048
_FEWEST_VALUES = 256


def decoded_size_of(array: pa.Array) -> int:
    """The memory that flattening a column of physical values takes. Codes count as numbers."""
    if isinstance(array, pa.StructArray):
        return sum(decoded_size_of(array.field(n)) for n in range(array.type.num_fields))
    if isinstance(array, pa.ListArray):
        return decoded_size_of(array.values)
    size = BYTES_PER_VALUE * len(array)
    if isinstance(array, pa.BinaryArray | pa.LargeBinaryArray):
        size += STRING_COPIES * int(array.total_values_length)
    elif isinstance(array, pa.FixedSizeBinaryArray):
        size += len(array) * int(array.type.byte_width)
    return size


def decoded_row_sizes(array: pa.Array) -> Array:
    """The decoded size of each row of a column that has no codes."""
    if isinstance(array, pa.StructArray):
        fields = [decoded_row_sizes(array.field(n)) for n in range(array.type.num_fields)]
        return np.sum(fields, axis=0)
    if isinstance(array, pa.ListArray):
        size_before_item = arr.offsets_of(decoded_row_sizes(array.values))
        return np.diff(size_before_item[arr.numbers(array.offsets, np.int32)])
    if isinstance(array, pa.LargeBinaryArray):
        return BYTES_PER_VALUE + STRING_COPIES * np.diff(arr.string_parts(array)[0])
    return np.full(len(array), decoded_size_of(array) // max(len(array), 1))


def rows_per_step(
    chunks: Sequence[wire.ColumnMetaData], rows: int, memory: int, *, has_codes: bool
) -> int:
    """How many of a column's `rows` to decode at a time, while their sizes are not known.

    `has_codes` says whether the reader leaves dictionary-coded strings as codes.
    """
    values = _VALUES_TO_CONVERT if has_codes else _VALUES_TO_MEASURE
    for chunk in chunks:
        spells_out_codes = not has_codes and _has_coded_strings(chunk)
        if spells_out_codes or _is_prefix_coded(chunk):
            longest_string = max(chunk.uncompressed_size, 1)  # none is longer than its chunk
            values = min(values, max(memory // longest_string, _FEWEST_VALUES))
    if has_codes:  # pyarrow builds the dictionary anew in every step
        coded = filter(_has_coded_strings, chunks)
        values += sum(max(chunk.data_offset - chunk.start, 0) for chunk in coded)
    most_values = max(chunk.num_values for chunk in chunks)
    return max(values * rows // max(most_values, 1), 1)


def _has_coded_strings(chunk: wire.ColumnMetaData) -> bool:
    is_coded = wire.PLAIN_DICTIONARY in chunk.encodings or wire.RLE_DICTIONARY in chunk.encodings
    return is_coded and chunk.type == wire.Physical.BYTE_ARRAY


def _is_prefix_coded(chunk: wire.ColumnMetaData) -> bool:
    return wire.DELTA_BYTE_ARRAY in chunk.encodings


def may_swell_by_prefixes(
    chunks: Sequence[wire.ColumnMetaData], writer: bytes, memory: int
) -> bool:
    """Whether a column has prefix-coded strings, and no footer that shows them to fit `memory`."""
    # Arrow's count leaves out each string that is all prefix, and those are the ones that swell.
    counts_all_strings = writer.startswith(b"parquet-mr")
    spelled_out = 0
    for chunk in filter(_is_prefix_coded, chunks):
        stated = chunk.size_statistics.string_bytes if chunk.size_statistics else None
        if not stated or not counts_all_strings:
            return True
        spelled_out += stated
    return STRING_COPIES * spelled_out > memory


class SizeLimit:
    """Raises SwellingError once one batch of a column has decoded to well over `memory`."""

    def __init__(self, memory: int | None = None) -> None:
        self._remaining = _TOLERANCE * memory if memory else math.inf

    def count(self, array: pa.Array, *, has_regular_keys: bool = False) -> None:
        self._remaining -= decoded_size_of(array)
        if has_regular_keys and isinstance(array, pa.ListArray):
            self._remaining += len(array.values) * (BYTES_PER_VALUE - BYTES_PER_REGULAR_KEY)
        if self._remaining < 0:
            raise SwellingError


class _RowsToDecode(Struct):
    """Tells the reader, before each batch, how many rows are wanted.

    As a generator of the stream's, this would be a reference cycle, and the reader's pages would
    stay in memory until the garbage collector came by.
    """

    rows: int

    def __iter__(self) -> _RowsToDecode:
        return self

    def __next__(self) -> int:
        return self.rows


class ColumnStream:
    """One top-level column of a row group, decoded at most `step` rows at a time."""

    def __init__(
        self,
        reader: PageReader,
        group: int,
        leaves: Sequence[int],
        step: int,
        *,
        has_regular_keys: bool = False,
    ) -> None:
        self._has_regular_keys = has_regular_keys
        self._step = step
        self._next = _RowsToDecode(step)
        self._batches = reader.batches(group, leaves, self._next)

    def take(self, rows: int, limit: SizeLimit) -> pa.Array:
        """The next rows, or as many as are left."""
        arrays = []
        while rows:
            self._next.rows = min(rows, self._step)
            batch = next(self._batches, None)
            if batch is None:
                break
            arrays.append(batch.column(0))
            limit.count(arrays[-1], has_regular_keys=self._has_regular_keys)
            rows -= len(batch)
        if not arrays:
            return pa.nulls(0)
        if len(arrays) == 1:
            return arrays[0]
        with decoding():
            return pa.concat_arrays(arrays)
