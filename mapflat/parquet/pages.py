"""The headers of version 1 pages, and the definition levels that begin a flat column's page."""

from __future__ import annotations

import functools

import numpy as np

from mapflat.parquet import wire
from mapflat.parquet.vector import Mask

# Pages of the same sizes come again and again, and a lookup is quicker than Thrift.
_REMEMBERED_HEADERS = 4096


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
