"""One leaf's column chunk as a stream of entries, in blocks of a bounded size.

An entry is a pair of levels, with a value if its definition level is the highest. DuckDB decodes
levels and values. Strings are spelled out from a dictionary or from prefixes only block by block.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from msgspec import Struct

from mapflat.parquet import wire
from mapflat.parquet.wire import Physical
from mapflat.verification.arrays import Numbers, bytes_of, numbers_of, small_runs
from mapflat.verification.engine import DuckDbEngine, RowStream
from mapflat.verification.page_values import (
    BINARY,
    CODE_ENCODINGS,
    INT32,
    ValuePages,
    decode_codes,
    decode_levels,
    decode_values,
    decode_whole,
)
from mapflat.verification.pages import (
    EncodedValues,
    ReadRange,
    SplitPage,
    damaged_page,
    data_pages,
    varint_at,
)
from mapflat.verification.sparse import values_end_to_end

_DELTA_BINARY_PACKED = 5
_DELTA_LENGTH_BYTE_ARRAY = 6
# What an entry takes while rows are put together and compared, apart from its value's own bytes.
_BYTES_PER_ENTRY = 24
# Each plain string comes after its length.
_LENGTH_SIZE = 4
# Cutting a page into shorter ones than this would spare little, and each takes a query.
_SHORT_PAGE = 256 << 10


class LeafLevels(Struct, frozen=True):
    """A leaf of a file's schema, and the highest levels that its entries can have."""

    element: wire.SchemaElement
    repetition: int
    definition: int


class LeafEntries(Struct, frozen=True):
    repetitions: Numbers
    definitions: Numbers
    values: pa.Array

    @classmethod
    def joined(cls, blocks: Sequence[LeafEntries]) -> LeafEntries:
        return cls(
            np.concatenate([block.repetitions for block in blocks]),
            np.concatenate([block.definitions for block in blocks]),
            values_end_to_end([block.values for block in blocks]),
        )

    @property
    def size(self) -> int:
        return len(self.repetitions) * _BYTES_PER_ENTRY + int(self.values.nbytes)


class EntryReader:
    """Reads one chunk. The values of a block take at most `block_size` bytes, or are one value."""

    def __init__(self, engine: DuckDbEngine, leaf: LeafLevels, block_size: int) -> None:
        self._engine = engine
        self._leaf = leaf
        self._block_size = block_size
        self._block_length = block_size // _BYTES_PER_ENTRY + 1
        self._dictionary: pa.Array | None = None

    def blocks(self, read: ReadRange, chunk: wire.ChunkPlace) -> Iterator[LeafEntries]:
        for page in data_pages(
            read,
            chunk,
            has_repetitions=self._leaf.repetition > 0,
            has_definitions=self._leaf.definition > 0,
        ):
            yield from self._blocks_of(page)

    def _blocks_of(self, page: SplitPage) -> Iterator[LeafEntries]:
        highest = self._leaf.definition
        value_count = 0
        for definitions in self._levels(page.definitions, page.count, highest):
            value_count += int(np.count_nonzero(definitions == highest))
        values = RowStream([array] for array in self._values(page, value_count))
        for repetitions, definitions in zip(
            self._levels(page.repetitions, page.count, self._leaf.repetition),
            self._levels(page.definitions, page.count, highest),
            strict=True,
        ):
            with_value = np.flatnonzero(definitions == highest)
            start = 0
            while len(with_value):
                count = min(len(with_value), values.rows_at_hand())
                end = with_value[count - 1] + 1
                (array,) = values.take(count)
                yield LeafEntries(repetitions[start:end], definitions[start:end], array)
                with_value = with_value[count:]
                start = end
            if start < len(definitions):
                yield LeafEntries(repetitions[start:], definitions[start:], pa.nulls(0))
        values.require_end()

    def _levels(self, stored: memoryview, count: int, highest: int) -> Iterator[Numbers]:
        """A page's levels, in blocks whose lengths are the same for both kinds."""
        block_length = self._block_length
        levels = decode_levels(self._engine, stored, count, highest, block_length)
        stream = RowStream([array] for array in levels)
        for start in range(0, count, block_length):
            length = min(block_length, count - start)
            if highest:
                yield numbers_of(stream.take(length)[0]).astype(np.uint16)
            else:
                yield np.zeros(length, np.uint16)

    def _values(self, page: SplitPage, count: int) -> Iterator[pa.Array]:
        if not count:
            return
        encoded = EncodedValues(count, page.encoding, page.values)
        are_strings = self._leaf.element.type == Physical.BYTE_ARRAY
        if are_strings and page.encoding in CODE_ENCODINGS and page.dictionary:
            yield from self._from_dictionary(encoded, page.dictionary)
        elif are_strings and page.encoding == wire.DELTA_BYTE_ARRAY:
            for plain in self._from_prefixes(page.values, count):
                yield from self._decoded(ValuePages([plain]))
        elif are_strings and page.encoding == wire.PLAIN:
            for plain in _short_pages(page.values, count, max(self._block_size, _SHORT_PAGE)):
                yield from self._decoded(ValuePages([plain]))
        else:
            yield from self._decoded(ValuePages([encoded], page.dictionary))

    def _decoded(self, chunk: ValuePages) -> Iterator[pa.Array]:
        for values in decode_values(self._engine, self._leaf.element, [chunk], self._block_length):
            for run in small_runs(_sizes(values), np.sum, self._block_size):
                yield values[run]

    def _from_dictionary(self, codes: EncodedValues, stored: EncodedValues) -> Iterator[pa.Array]:
        if self._dictionary is None:
            chunk = ValuePages([stored])
            self._dictionary = decode_whole(self._engine, self._leaf.element, [chunk])
        sizes = _sizes(self._dictionary)
        for numbers in decode_codes(self._engine, codes, stored.count, self._block_length):
            for run in small_runs(sizes[numbers_of(numbers)], np.sum, self._block_size):
                yield self._dictionary.take(numbers[run])

    def _from_prefixes(self, data: memoryview, count: int) -> Iterator[EncodedValues]:
        """Plain pages of strings that are stored as a length of the one before, and an ending."""
        middle = _end_of_deltas(data)
        stored_lengths = EncodedValues(count, _DELTA_BINARY_PACKED, data[:middle])
        stored_endings = EncodedValues(count, _DELTA_LENGTH_BYTE_ARRAY, data[middle:])
        lengths = numbers_of(decode_whole(self._engine, INT32, [ValuePages([stored_lengths])]))
        endings = decode_whole(self._engine, BINARY, [ValuePages([stored_endings])])
        sizes = lengths + _sizes(endings)
        if lengths[0] or (lengths < 0).any() or (lengths[1:] > sizes[:-1]).any():
            raise damaged_page("has a prefix that is longer than the string before")
        string = b""
        for run in small_runs(sizes, np.sum, self._block_size):
            plain = []
            for length, ending in zip(lengths[run].tolist(), endings[run].to_pylist(), strict=True):
                string = string[:length] + ending
                plain += [len(string).to_bytes(_LENGTH_SIZE, "little"), string]
            yield EncodedValues(run.stop - run.start, wire.PLAIN, b"".join(plain))


def _short_pages(data: memoryview, count: int, size: int) -> Iterator[EncodedValues]:
    """A page of plain strings, cut between them. Decoding a page takes several copies of it."""
    while len(data) > 2 * size:
        end = 0
        strings = 0
        while end < size and strings < count:
            end += _LENGTH_SIZE + int.from_bytes(data[end : end + _LENGTH_SIZE], "little")
            strings += 1
        if strings == count:
            break
        yield EncodedValues(strings, wire.PLAIN, data[:end])
        data = data[end:]
        count -= strings
    yield EncodedValues(count, wire.PLAIN, data)


def _end_of_deltas(data: memoryview) -> int:
    """Where the numbers end that begin `data` in the encoding DELTA_BINARY_PACKED."""
    block_length, position = varint_at(data, 0)
    miniblocks, position = varint_at(data, position)
    count, position = varint_at(data, position)
    _first_number, position = varint_at(data, position)
    if not 0 < miniblocks <= block_length:
        raise damaged_page("has damaged prefix lengths")
    miniblock_length = block_length // miniblocks
    for start in range(1, count, block_length):
        _least_delta, position = varint_at(data, position)
        # The last block has a width for each miniblock, but only those that it needs.
        needed = min(miniblocks, -(-(count - start) // miniblock_length))
        widths = data[position : position + needed]
        position += miniblocks + sum(widths) * miniblock_length // 8
    return position


def _sizes(values: pa.Array) -> Numbers:
    """The bytes of each value."""
    if pa.types.is_large_string(values.type) or pa.types.is_large_binary(values.type):
        offsets, _ = bytes_of(values)
        return np.diff(offsets)
    return np.full(len(values), values.nbytes // max(len(values), 1))
