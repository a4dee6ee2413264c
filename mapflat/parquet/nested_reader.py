"""A fast path for a nested column in which nothing is null or empty. It does no I/O.

pyarrow goes through the levels of every leaf, value by value, which takes longer than decoding the
values. Here the definition levels need only be seen to be one run, the repetition levels are
decoded once for each list, and pyarrow decodes the values without either. For anything out of the
ordinary, damage included, it gives None, and the general path has the last word.
"""

from __future__ import annotations

import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mapflat.errors import MapflatError
from mapflat.parquet import arrays as arr
from mapflat.parquet import types, wire
from mapflat.parquet.arrays import Array
from mapflat.parquet.compression import CODECS_WITH_CHECKED_SIZES, decompress_all
from mapflat.parquet.pages import Page, split_pages
from mapflat.parquet.reader import as_shown, decoding, is_dictionary_coded
from mapflat.parquet.required_column import RequiredColumn
from mapflat.parquet.schema import Node, Stored

_ENCODINGS = (wire.PLAIN, wire.PLAIN_DICTIONARY, wire.RLE_DICTIONARY)
# Longer values take so much of the time that the copy made here costs more than their levels do.
_MOST_BYTES_PER_VALUE = 9
# The calls for a column, and those for each page, cost what the levels of so many values do.
_FEWEST_VALUES = 200_000
_FEWEST_VALUES_PER_PAGE = 8_000
_FEW_PAGES = 8


class _UnusualError(Exception):
    """The column is not of the kind that this module reads."""


def is_worth_trying(chunks: Sequence[wire.ColumnMetaData], rows: int) -> bool:
    """Whether a footer suggests that a column has no null, and that its levels are much work."""
    values = sum(chunk.num_values for chunk in chunks)
    size = sum(chunk.uncompressed_size for chunk in chunks)
    has_lists = values > len(chunks) * rows
    if not has_lists or values < _FEWEST_VALUES or size > _MOST_BYTES_PER_VALUE * values:
        return False
    return all(chunk.statistics and chunk.statistics.null_count == 0 for chunk in chunks)


def read_without_nulls(
    stored: Stored,
    column: Node,
    chunks: Sequence[wire.ColumnMetaData],
    bytes_of: Callable[[wire.ColumnMetaData], bytes],
) -> pa.Array | None:
    """A top-level column as plain lists and structs, given the chunks of all its leaves."""
    try:
        with decoding():
            leaves = deque(
                _Leaf(shape, chunk, bytes_of(chunk))
                for shape, chunk in zip(_shapes(stored, 0, 0), chunks, strict=True)
            )
            return _assembled(column, leaves, depth=0)
    except (_UnusualError, MapflatError):
        return None


class _Shape(NamedTuple):
    """A leaf, and the highest levels that its values can have."""

    element: wire.SchemaElement
    repetition: int
    definition: int


def _shapes(field: Stored, repetition: int, definition: int) -> Iterator[_Shape]:
    repetition += field.repeated
    definition += field.element.repetition in (wire.OPTIONAL, wire.REPEATED)
    if field.is_leaf:
        yield _Shape(field.element, repetition, definition)
    for child in field.children:
        yield from _shapes(child, repetition, definition)


class _Leaf:
    """A chunk, split into its values and the repetition levels of each page."""

    def __init__(self, shape: _Shape, chunk: wire.ColumnMetaData, data: bytes) -> None:
        _require(chunk.codec in CODECS_WITH_CHECKED_SIZES)
        self._shape = shape
        self._chunk = chunk
        self._values = RequiredColumn()
        self._levels: list[tuple[bytes, int]] = []  # encoded, and their number
        (pages,) = split_pages(data, [len(data)])
        _require(len(pages) <= _FEW_PAGES + chunk.num_values // _FEWEST_VALUES_PER_PAGE)
        _require(sum(page.header.uncompressed_size for page in pages) <= chunk.uncompressed_size)
        for number, page in enumerate(pages):
            header = page.header
            _require(header.crc is None or header.crc % 2**32 == zlib.crc32(page.body))
            if number == 0 and header.type == wire.DICTIONARY_PAGE and header.dictionary:
                _require(header.dictionary.encoding in (wire.PLAIN, wire.PLAIN_DICTIONARY))
                entries = self._decompressed(page.body, header.uncompressed_size)
                self._values.set_dictionary(entries, header.dictionary.num_values)
            elif header.type == wire.DATA_PAGE and header.data:
                self._add_version_1(page, header.data)
            elif header.type == wire.DATA_PAGE_V2 and header.data_v2:
                self._add_version_2(page, header.data_v2)
            else:
                raise _UnusualError
        _require(self._values.count == chunk.num_values)

    def _decompressed(self, body: memoryview, size: int) -> memoryview:
        _require(size > 0)
        (page,) = decompress_all(self._chunk.codec, [body], [size])
        _require(len(page) == size)
        return page

    def _add_version_1(self, page: Page, details: wire.DataPageHeader) -> None:
        """Each kind of level that the leaf has comes after its length, all compressed."""
        rest = self._decompressed(page.body, page.header.uncompressed_size)
        repetition = definition = memoryview(b"")
        if self._shape.repetition:
            _require(details.repetition_encoding == wire.RLE)
            repetition, rest = _split_after_length(rest)
        if self._shape.definition:
            _require(details.definition_encoding == wire.RLE)
            definition, rest = _split_after_length(rest)
        self._add(details.num_values, details.encoding, repetition, definition, rest)

    def _add_version_2(self, page: Page, details: wire.DataPageHeaderV2) -> None:
        """The header has the lengths of the levels, and only the values are compressed."""
        levels_end = details.repetition_size + details.definition_size
        _require(0 <= details.repetition_size <= levels_end <= len(page.body))
        repetition = page.body[: details.repetition_size]
        definition = page.body[details.repetition_size : levels_end]
        values = page.body[levels_end:]
        size = page.header.uncompressed_size - levels_end
        if details.is_compressed:
            values = self._decompressed(values, size)
        _require(len(values) == size)
        self._add(details.num_values, details.encoding, repetition, definition, values)

    def _add(
        self,
        count: int,
        encoding: int,
        repetition: memoryview,
        definition: memoryview,
        values: memoryview,
    ) -> None:
        _require(count > 0 and encoding in _ENCODINGS and self._shape.definition < 256)
        all_defined = b""
        if self._shape.definition:
            all_defined = wire.varint(count << 1) + bytes([self._shape.definition])
        _require(definition == all_defined)
        self._levels.append((bytes(repetition), count))
        self._values.add(values, count, encoding)

    def values(self) -> pa.Array:
        physical = as_shown(self._shape.element)
        as_codes = is_dictionary_coded(self._chunk)
        return self._values.decode(types.scalar_of(physical), as_codes=as_codes)

    def offsets(self, depth: int) -> Array:
        """The offsets of the lists above the leaf at this depth, of which the outermost has 1."""
        _require(depth <= self._shape.repetition)
        # Pages with as many rows of the same lengths have the same levels.
        known: dict[tuple[bytes, int], tuple[Array, int]] = {}
        offsets = []
        items = 0
        for page in self._levels:
            if page not in known:
                levels = _decoded_levels(*page, self._shape.repetition)
                if depth < self._shape.repetition:
                    levels = levels[levels <= depth]  # the others continue an item
                known[page] = np.flatnonzero(levels < depth), len(levels)
            list_starts, page_items = known[page]
            offsets.append(list_starts + items)
            items += page_items
        return np.concatenate([*offsets, [items]])


def _split_after_length(page: memoryview) -> tuple[memoryview, memoryview]:
    end = 4 + int.from_bytes(page[:4], "little")
    _require(end <= len(page))
    return page[4:end], page[end:]


def _decoded_levels(encoded: bytes, count: int, highest: int) -> Array:
    """Levels are encoded as dictionary codes are, so pyarrow is handed them as such."""
    column = RequiredColumn()
    entries = [b"\x01\x00\x00\x00" + bytes([level]) for level in range(highest + 1)]
    column.set_dictionary(b"".join(entries), len(entries))
    column.add(bytes([highest.bit_length()]) + encoded, count, wire.RLE_DICTIONARY)
    levels = arr.numbers(column.decode(types.STRING, as_codes=True).indices, np.uint32)
    _require(levels.max() <= highest)
    return levels


def _assembled(node: Node, leaves: deque[_Leaf], depth: int) -> pa.Array:
    """The values of a field below `depth` lists. It takes its leaves from the front."""
    _require(bool(leaves))
    if node.kind == "leaf":
        _require(node.scalar.kind != "null")  # as in a map without values, which has no chunk
        return leaves.popleft().values()
    if node.kind == "struct":
        return _struct(node, leaves, depth)
    offsets = leaves[0].offsets(depth + 1)
    if node.kind == "map":
        items = _struct(node, leaves, depth + 1)
    else:
        items = _assembled(node.item, leaves, depth + 1)
    _require(offsets[0] == 0 and offsets[-1] == len(items) < 2**31)
    return pa.ListArray.from_arrays(arr.arrow(offsets.astype(np.int32)), items)


def _struct(node: Node, leaves: deque[_Leaf], depth: int) -> pa.Array:
    fields = [_assembled(child, leaves, depth) for child in node.children]
    _require(len(set(map(len, fields))) == 1)
    return pa.StructArray.from_arrays(fields, [str(number) for number in range(len(fields))])


def _require(condition: bool) -> None:
    if not condition:
        raise _UnusualError
