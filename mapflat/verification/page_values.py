"""Having DuckDB decode parts of pages, by showing it a file in memory that holds only those.

That file has one required column. So DuckDB makes no cell for a null, and no row is larger than
one value.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from mapflat.parquet import wire
from mapflat.parquet.wire import Physical
from mapflat.verification.engine import VECTOR_ROWS, DuckDbEngine
from mapflat.verification.one_column_file import LooseChunk, one_column_file
from mapflat.verification.pages import EncodedValues, damaged_page

INT32 = wire.SchemaElement(type=Physical.INT32.value)
BINARY = wire.SchemaElement(type=Physical.BYTE_ARRAY.value)
CODE_ENCODINGS = (wire.PLAIN_DICTIONARY, wire.RLE_DICTIONARY)

_NUMBERS_AT_ONCE = 1 << 17
_STRINGS_AT_ONCE = 1 << 14


class ValuePages(Struct, frozen=True, gc=False):
    """Pages without levels, and the dictionary to which their codes refer."""

    pages: list[EncodedValues]
    dictionary: EncodedValues | None = None

    @property
    def count(self) -> int:
        return sum(page.count for page in self.pages)


def decode_values(
    engine: DuckDbEngine,
    element: wire.SchemaElement,
    chunks: Sequence[ValuePages],
    at_once: int = _NUMBERS_AT_ONCE,
) -> Iterator[pa.Array]:
    """The values of these chunks, in batches, under the type that DuckDB gives to `element`.

    The query holds several times `at_once` values for as long as it is under way.
    """
    chunks = [chunk for chunk in chunks if chunk.count]
    missing = sum(chunk.count for chunk in chunks)
    if not missing:
        return
    most = _STRINGS_AT_ONCE if element.type == Physical.BYTE_ARRAY else _NUMBERS_AT_ONCE
    batch_rows = min(max(at_once, VECTOR_ROWS), most)
    column = replace(element, name="v", repetition=wire.REQUIRED, field_id=None)
    content = one_column_file([column], (_with_headers(column, chunk) for chunk in chunks))
    batches = engine.read_content(content, batch_rows)
    if missing <= batch_rows:  # the query then ends, and frees its memory, before they are used
        batches = iter(list(batches))
    for (values,) in batches:
        missing -= len(values)
        yield values
    if missing:
        raise damaged_page("has another number of values than its levels say")


def decode_whole(
    engine: DuckDbEngine, element: wire.SchemaElement, chunks: Sequence[ValuePages]
) -> pa.Array:
    """The values of these chunks as one array, under the type that DuckDB gives to `element`."""
    batches = []
    size = 0
    for values in decode_values(engine, element, chunks):
        batches.append(values)
        size += values.nbytes
        engine.require_memory(2 * size)  # in batches, and joined
    return pa.concat_arrays(batches) if batches else pa.nulls(0)


def decode_codes(
    engine: DuckDbEngine, codes: EncodedValues, limit: int, at_once: int
) -> Iterator[pa.Array]:
    """The codes of a page as numbers, which DuckDB requires to be below `limit`."""
    identity = EncodedValues(limit, wire.PLAIN, np.arange(limit, dtype="<i4").tobytes())
    return decode_values(engine, INT32, [ValuePages([codes], identity)], at_once)


def decode_levels(
    engine: DuckDbEngine, levels: memoryview, count: int, highest: int, at_once: int
) -> Iterator[pa.Array]:
    """`count` levels as numbers. Codes are stored as levels are, after their width in bits."""
    codes = EncodedValues(count, wire.RLE_DICTIONARY, bytes([highest.bit_length()]) + levels)
    return decode_codes(engine, codes, highest + 1, at_once)


def _with_headers(column: wire.SchemaElement, chunk: ValuePages) -> LooseChunk:
    meta = wire.ColumnMetaData(type=column.type or 0, num_values=chunk.count, path=[column.name])
    blocks: list[bytes | memoryview] = []
    if chunk.dictionary:
        blocks += _dictionary_header(chunk.dictionary), chunk.dictionary.data
        meta.dictionary_offset = wire.FIRST_CHUNK
    meta.data_offset = wire.FIRST_CHUNK + sum(map(len, blocks))
    for page in chunk.pages:
        if page.count:
            blocks += _data_header(page), page.data
    meta.size = meta.uncompressed_size = sum(map(len, blocks))
    return LooseChunk(meta, meta.num_values, blocks)


def _dictionary_header(dictionary: EncodedValues) -> bytes:
    size = len(dictionary.data)
    details = wire.DictionaryPageHeader(dictionary.count, dictionary.encoding)
    return wire.encode(wire.PageHeader(wire.DICTIONARY_PAGE, size, size, dictionary=details))


def _data_header(page: EncodedValues) -> bytes:
    size = len(page.data)
    details = wire.DataPageHeader(page.count, page.encoding)
    return wire.encode(wire.PageHeader(wire.DATA_PAGE, size, size, data=details))
