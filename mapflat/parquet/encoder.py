"""Encoding a flat column as a column chunk: version 1 pages, plain or dictionary.

A column is given as the rows that have a value and those values alone, which is how Parquet
stores it. A general writer would have us spread the values out only to gather them again.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct

from mapflat.config.settings import Compression
from mapflat.errors import RefusedError
from mapflat.parquet import wire
from mapflat.parquet.arrays import Array, Mask
from mapflat.parquet.compression import UNIFORM_CODECS, Compress, Zstd, decompress_all, snappy
from mapflat.parquet.dictionary import Coder, Values, listed, plain
from mapflat.parquet.pages import data_header, definition_levels, dictionary_header
from mapflat.parquet.reuse import SourceChunk
from mapflat.parquet.schema import Node
from mapflat.parquet.types import Scalar
from mapflat.parquet.vector import Vector
from mapflat.parquet.wire import Physical
from mapflat.tuning import DEFAULT_TUNING, Tuning

_MAX_PAGE_SIZE = 2**31 - (16 << 20)
# On less than this, zstd spends longer setting up than Snappy does in all.
_SMALL_CHUNK = 4096
_NEVER_NOISE = (Physical.BOOLEAN, Physical.BYTE_ARRAY)

# Its number of rows, those that have a value, and their values or codes.
_Page = tuple[int, Mask | None, Any]


class Cells(Struct, frozen=True, eq=False, gc=False):
    """A flat column in one row group."""

    present: Mask | None  # None where every row has a value
    values: Vector  # one for each present row

    @property
    def rows(self) -> int:
        return self.values.length if self.present is None else len(self.present)


class Chunk(Struct, frozen=True, eq=False, gc=False):
    """A column chunk. Its offsets count as if it began at `wire.FIRST_CHUNK`."""

    meta: wire.ColumnMetaData
    data: bytes


class Encoder:
    """Not for use by two threads at once: it keeps compressors and a lookup table."""

    def __init__(
        self,
        sampled_fraction: float = 1,
        *,
        compression: Compression = "zstd",
        tuning: Tuning = DEFAULT_TUNING,
    ) -> None:
        """A sample that is this fraction of a row group gets the codecs that the whole would."""
        self.compression = compression
        self._uniform = UNIFORM_CODECS.get(compression)
        self._small = _SMALL_CHUNK * sampled_fraction
        self._page_size = tuning.page_size
        self._zstd = Zstd()
        self._coder = Coder()

    def encode(self, cells: Cells, field: Node) -> Chunk:
        values = self._coder.values(cells.values, field.scalar)
        return self._chunk(cells.rows, cells.present, values, field)

    def encode_listed(self, cells: Cells, field: Node, categories: Sequence[bytes]) -> Chunk:
        """A chunk of strings whose dictionary has all of `categories`, used or not, in order."""
        values = listed(cells.values, field.scalar, categories)
        return self._chunk(cells.rows, cells.present, values, field)

    def encode_cut(self, cells: Cells, field: Node, lengths: Sequence[int]) -> list[Chunk]:
        """A chunk for each run of rows, none of which is empty.

        The runs may be the row groups of one column, or several columns that lie end to end.
        Their dictionaries and bounds are found together, which saves most calls for short ones.
        """
        edges = [0, *itertools.accumulate(lengths)]
        masks: Sequence[Mask | None] = [None] * len(lengths)
        if cells.present is not None:
            present = [cells.present[start:end] for start, end in itertools.pairwise(edges)]
            counts = [int(np.count_nonzero(mask)) for mask in present]
            edges = [0, *itertools.accumulate(counts)]
            masks = present
        runs = self._coder.runs(cells.values, field.scalar, edges)
        return list(map(self._chunk, lengths, masks, runs, itertools.repeat(field)))

    def accepts(self, chunk: SourceChunk) -> bool:
        """Whether a source's chunk is compressed as the setting asks, or about as well."""
        if self._uniform:
            return chunk.codec == self._uniform[0]
        if chunk.codec not in (wire.SNAPPY, wire.UNCOMPRESSED):
            return chunk.codec == wire.ZSTD
        header, body = max(chunk.pages, key=lambda page: len(page.body))
        (page,) = decompress_all(chunk.codec, [body], [header.uncompressed_size])
        return not self._zstd.would_gain_much(page, len(body))

    def statistics(self, cells: Cells, field: Node) -> wire.Statistics:
        """What a chunk of these cells would have, for one that is not encoded here."""
        bounds = self._coder.bounds(cells.values, field.scalar)
        return _statistics(cells.rows, Values(cells.values.data, bounds), field.scalar)

    def _chunk(self, rows: int, present: Mask | None, values: Values, field: Node) -> Chunk:
        body = values.body
        dictionary = values.dictionary
        codec, compress_dictionary, compress = self._codec(rows, values, field.scalar.physical)
        encoding = wire.PLAIN if dictionary is None else wire.PLAIN_DICTIONARY
        blocks: list[bytes] = []  # each page's header, and then its bytes
        saved = 0  # by compression
        data_offset = wire.FIRST_CHUNK
        if dictionary is not None:
            packed = compress_dictionary(_checked(dictionary))
            blocks += dictionary_header(values.entries, len(dictionary), len(packed)), packed
            saved += len(dictionary) - len(packed)
            data_offset += len(blocks[0]) + len(packed)
        pages: Iterable[_Page] = ((rows, present, body),)
        if body.nbytes >= self._page_size:
            pages = _pages(rows, present, body, self._page_size)
        for page_rows, page_present, page_body in pages:
            levels = b""
            if not field.required:
                levels = definition_levels(page_present, page_rows, len(page_body))
            page = levels + plain(page_body) if dictionary is None else _coded(levels, page_body)
            packed = compress(_checked(page))
            blocks += data_header(encoding, page_rows, len(page), len(packed)), packed
            saved += len(page) - len(packed)
        data = b"".join(blocks)
        meta = wire.ColumnMetaData(
            type=int(field.scalar.physical),
            codec=codec,
            num_values=rows,
            uncompressed_size=len(data) + saved,
            size=len(data),
            data_offset=data_offset,
            dictionary_offset=None if dictionary is None else wire.FIRST_CHUNK,
            encodings=[encoding, wire.RLE],
            statistics=_statistics(rows, values, field.scalar),
        )
        return Chunk(meta, data)

    def _codec(
        self, rows: int, values: Values, physical: Physical
    ) -> tuple[int, Compress, Compress]:
        """The codec of a chunk, and what compresses its dictionary and its data pages."""
        if self._uniform:
            codec, compress = self._uniform
            return codec, compress, compress
        if rows // 8 + values.body.nbytes + len(values.dictionary or b"") < self._small:
            return wire.SNAPPY, snappy, snappy
        for_values = self._zstd.text if physical == Physical.BYTE_ARRAY else self._zstd.numbers
        if values.dictionary is not None:
            return wire.ZSTD, for_values, self._zstd.codes
        if physical not in _NEVER_NOISE and self._zstd.is_noise(plain(values.body)):
            return wire.UNCOMPRESSED, bytes, bytes
        return wire.ZSTD, for_values, for_values


def _checked(page: bytes) -> bytes:
    if len(page) > _MAX_PAGE_SIZE:
        raise RefusedError("a value is too large for a Parquet page", "Drop its column by rule.")
    return page


def _statistics(rows: int, values: Values, scalar: Scalar) -> wire.Statistics:
    least, greatest = values.bounds
    statistics = wire.Statistics(rows - len(values.body), greatest, least)
    if scalar.kind == "float":
        # Only a chunk that is empty or has a NaN lacks bounds, so no other is searched.
        statistics.nan_count = _nan_count(values, scalar.bits) if least is None else 0
    return statistics


def _nan_count(values: Values, bits: int) -> int:
    kind = f"<f{bits // 8}"
    if values.dictionary is None:
        is_nan = np.isnan(np.frombuffer(plain(values.body), kind))
    else:
        is_nan = np.isnan(np.frombuffer(values.dictionary, kind))[values.body]
    return int(np.count_nonzero(is_nan))


def _pages(
    rows: int, present: Mask | None, body: Array | pa.Array, page_size: int
) -> Iterator[_Page]:
    """A chunk's rows in pages of about `page_size` bytes."""
    rows_per_page = math.ceil(rows / (1 + body.nbytes // page_size))
    first_value = 0
    for first_row in range(0, rows, rows_per_page):
        page_rows = min(rows_per_page, rows - first_row)
        page_present = None
        count = page_rows
        if present is not None:
            page_present = present[first_row : first_row + page_rows]
            count = int(np.count_nonzero(page_present))
        yield page_rows, page_present, body[first_value : first_value + count]
        first_value += count


def _coded(levels: bytes, codes: Array) -> bytes:
    """A page of codes in one bit-packed run.

    Whole bytes need no packing, and zstd removes their unused bits.
    """
    count = len(codes)
    run_header = wire.varint((count + 7) // 8 << 1 | 1) if count else b""
    padding = bytes(-count % 8 * codes.itemsize)
    return b"".join((levels, bytes([8 * codes.itemsize]), run_header, codes.data, padding))
