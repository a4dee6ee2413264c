"""Pages: finding them in a chunk, and writing their headers and definition levels."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from thrift.Thrift import TException

from mapflat.errors import damaged
from mapflat.parquet import wire
from mapflat.parquet.arrays import Mask

# Pages of the same sizes come again and again, and a lookup is quicker than Thrift.
_REMEMBERED_HEADERS = 4096


class Page(NamedTuple):
    header: wire.PageHeader
    body: memoryview  # compressed


def split_pages(data: bytes, chunk_sizes: Sequence[int]) -> list[list[Page]]:
    """The pages of each of some chunks, which lie end to end in `data`."""
    decoder = wire.Decoder(data)
    view = memoryview(data)
    chunks = []
    position = 0
    for size in chunk_sizes:
        pages = []
        end = position + size
        while position < end:
            decoder.move_to(position)
            try:
                header = decoder.take(wire.PageHeader)
            except (TException, EOFError, ValueError, TypeError, OverflowError) as error:
                raise damaged(f"a page header is damaged: {error}") from None
            start = decoder.position
            position = start + header.size
            if not start <= position <= min(end, len(data)) or header.uncompressed_size < 0:
                raise damaged("a page does not fit its chunk")
            pages.append(Page(header, view[start:position]))
        chunks.append(pages)
    return chunks


@functools.lru_cache(maxsize=_REMEMBERED_HEADERS)
def data_header(encoding: int, count: int, size: int, compressed_size: int) -> bytes:
    """The header of a page of `count` values, nulls included."""
    details = wire.DataPageHeader(count, encoding)
    return wire.encode(wire.PageHeader(wire.DATA_PAGE, size, compressed_size, details))


@functools.lru_cache(maxsize=_REMEMBERED_HEADERS)
def dictionary_header(entries: int, size: int, compressed_size: int) -> bytes:
    details = wire.DictionaryPageHeader(entries)
    return wire.encode(wire.PageHeader(wire.DICTIONARY_PAGE, size, compressed_size, None, details))


def definition_levels(present: Mask | None, rows: int, values: int) -> bytes:
    """The levels of a page as a single run: of one repeated level, or of a bit for each row."""
    if present is None or values == rows:
        return _start_of_levels(rows << 1, 1) + b"\x01"
    if values == 0:
        return _start_of_levels(rows << 1, 1) + b"\x00"
    bits = np.packbits(present, None, "little").tobytes()
    return _start_of_levels(len(bits) << 1 | 1, len(bits)) + bits


@functools.lru_cache(maxsize=256)
def _start_of_levels(run_header: int, run_size: int) -> bytes:
    """The length of the levels and the header of their run, which go before its bytes."""
    header = wire.varint(run_header)
    return (len(header) + run_size).to_bytes(4, "little") + header
