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
from mapflat.parquet.footer import encode_after_schema, encode_schema, framed
from mapflat.parquet.wire import Physical
from mapflat.verification.engine import DuckDbEngine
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
    engine: DuckDbEngine, element: wire.SchemaElement, chunks: Sequence[ValuePages]
) -> Iterator[pa.Array]:
    """The values of these chunks, in batches, under the type that DuckDB gives to `element`."""
    chunks = [chunk for chunk in chunks if chunk.count]
    missing = sum(chunk.count for chunk in chunks)
    if not missing:
        return
    batch_rows = _STRINGS_AT_ONCE if element.type == Physical.BYTE_ARRAY else _NUMBERS_AT_ONCE
    for (values,) in engine.read_content(_file_of(element, chunks), batch_rows):
        missing -= len(values)
        yield values
    if missing:
        raise damaged_page("has another number of values than its levels say")


def decode_whole(
    engine: DuckDbEngine, element: wire.SchemaElement, chunks: Sequence[ValuePages]
) -> pa.Array:
    """The same as one array."""
    batches = []
    size = 0
    for values in decode_values(engine, element, chunks):
        batches.append(values)
        size += values.nbytes
        engine.require_memory(2 * size)  # in batches, and joined
    return pa.concat_arrays(batches) if batches else pa.nulls(0)


def decode_codes(engine: DuckDbEngine, codes: EncodedValues, limit: int) -> Iterator[pa.Array]:
    """The codes of a page as numbers, which DuckDB requires to be below `limit`."""
    identity = EncodedValues(limit, wire.PLAIN, np.arange(limit, dtype="<i4").tobytes())
    return decode_values(engine, INT32, [ValuePages([codes], identity)])


def decode_levels(
    engine: DuckDbEngine, levels: memoryview, count: int, highest: int
) -> Iterator[pa.Array]:
    """`count` levels as numbers. Codes are stored as levels are, after their width in bits."""
    codes = bytes([highest.bit_length()]) + levels
    return decode_codes(engine, EncodedValues(count, wire.RLE_DICTIONARY, codes), highest + 1)


def _file_of(element: wire.SchemaElement, chunks: Sequence[ValuePages]) -> bytes:
    """A Parquet file with a row group for each of the chunks."""
    blocks: list[bytes | memoryview] = [wire.MAGIC]
    position = len(wire.MAGIC)
    groups = []
    for chunk in chunks:
        start = position
        meta = wire.ColumnMetaData(type=element.type or 0, num_values=chunk.count, path=["v"])
        if chunk.dictionary:
            header = _dictionary_header(chunk.dictionary)
            blocks += header, chunk.dictionary.data
            position += len(header) + len(chunk.dictionary.data)
            meta.dictionary_offset = start
        meta.data_offset = position
        for page in chunk.pages:
            if page.count:
                header = _data_header(page)
                blocks += header, page.data
                position += len(header) + len(page.data)
        meta.size = meta.uncompressed_size = position - start
        columns = [wire.ColumnChunk(meta=meta)]
        groups.append(wire.RowGroup(columns=columns, num_rows=meta.num_values))
    column = replace(element, name="v", repetition=wire.REQUIRED, field_id=None)
    schema = encode_schema([wire.SchemaElement(name="schema", num_children=1), column])
    rows = sum(group.num_rows for group in groups)
    rest = encode_after_schema(wire.FileMetaData(num_rows=rows, row_groups=groups))
    return b"".join([*blocks, framed(schema + rest)])


def _dictionary_header(dictionary: EncodedValues) -> bytes:
    size = len(dictionary.data)
    details = wire.DictionaryPageHeader(dictionary.count, dictionary.encoding)
    return wire.encode(wire.PageHeader(wire.DICTIONARY_PAGE, size, size, dictionary=details))


def _data_header(page: EncodedValues) -> bytes:
    size = len(page.data)
    details = wire.DataPageHeader(page.count, page.encoding)
    return wire.encode(wire.PageHeader(wire.DATA_PAGE, size, size, data=details))
