"""Encoding a flat column as a column chunk: version 1 pages, plain or dictionary.

A column is given as the rows that have a value and those values alone, which is how Parquet
stores it. A general writer would have us spread the values out only to gather them again.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct

from mapflat.config.settings import Compression
from mapflat.errors import RefusedError
from mapflat.parquet import wire
from mapflat.parquet.compression import UNIFORM_CODECS, Compress, Zstd, snappy
from mapflat.parquet.dictionary import Coder, Values, listed, plain
from mapflat.parquet.schema import Node
from mapflat.parquet.vector import Array, Mask, Vector
from mapflat.parquet.wire import Physical
from mapflat.tuning import DEFAULT_TUNING, Tuning

_MAX_PAGE_SIZE = 2**31 - (16 << 20)
# On less than this, zstd spends longer setting up than Snappy does in all.
_SMALL_CHUNK = 4096
_NEVER_NOISE = (Physical.BOOLEAN, Physical.BYTE_ARRAY)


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
        share: float = 1,
        *,
        compression: Compression = "zstd",
        tuning: Tuning = DEFAULT_TUNING,
    ) -> None:
        """A sample that is this `share` of a row group gets the codecs that the whole would."""
        self.compression = compression
        self._uniform = UNIFORM_CODECS.get(compression)
        self._small = _SMALL_CHUNK * share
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

    def encode_cut(self, cells: Cells, field: Node, cuts: Sequence[int]) -> list[Chunk]:
        """A chunk for each short run of rows. `cuts` has their lengths, none of them zero."""
        edges = [0, *itertools.accumulate(cuts)]
        masks: list[Mask | None] = [None] * len(cuts)
        if (present := cells.present) is not None:
            masks = [present[start:end] for start, end in itertools.pairwise(edges)]
            edges = [0, *np.add.reduceat(present, edges[:-1], dtype=np.int32).cumsum().tolist()]
        runs = self._coder.runs(cells.values, field.scalar, edges)
        return list(map(self._chunk, cuts, masks, runs, itertools.repeat(field)))

    def _chunk(self, rows: int, present: Mask | None, values: Values, field: Node) -> Chunk:
        body, dictionary, (least, greatest) = values.body, values.dictionary, values.bounds
        physical, size = field.scalar.physical, body.nbytes
        if self._uniform:
            codec, compress = self._uniform
            for_dictionary = compress
        elif rows // 8 + size + len(dictionary or b"") < self._small:
            codec, for_dictionary, compress = wire.SNAPPY, snappy, snappy
        else:
            codec, for_dictionary, compress = self._codec(values, physical)
        encoding = wire.PLAIN if dictionary is None else wire.PLAIN_DICTIONARY
        counts = wire.Statistics(rows - len(body), greatest, least)
        if field.scalar.kind == "float":
            # Only a chunk that is empty or has a NaN lacks bounds, so no other is searched.
            counts.nan_count = _nan_count(values, field.scalar.bits) if least is None else 0
        start = wire.FIRST_CHUNK
        meta = wire.ColumnMetaData(
            int(physical), codec, rows, 0, 0, start, None, [encoding, wire.RLE], [], counts
        )
        out: list[bytes] = []
        if dictionary is not None:
            _add_page(out, meta, None, values.entries, bytes(dictionary), for_dictionary)
            meta.dictionary_offset, meta.data_offset = start, start + meta.size
        page_size = self._page_size
        pages = (
            _pages(rows, present, body, page_size)
            if size >= page_size
            else ((rows, present, body),)
        )
        for count, own, run in pages:
            levels = b"" if field.required else _levels(own, count, len(run))
            page = levels + plain(run) if dictionary is None else _coded(levels, run)
            _add_page(out, meta, encoding, count, page, compress)
        return Chunk(meta, b"".join(out))

    def _codec(self, values: Values, physical: Physical) -> tuple[int, Compress, Compress]:
        """The codec of a chunk that is not small, and what compresses its dictionary and data."""
        own = self._zstd.text if physical == Physical.BYTE_ARRAY else self._zstd.numbers
        if values.dictionary is not None:
            return wire.ZSTD, own, self._zstd.numbers
        if physical not in _NEVER_NOISE and self._zstd.is_noise(plain(values.body)):
            return wire.UNCOMPRESSED, bytes, bytes
        return wire.ZSTD, own, own


def _nan_count(values: Values, bits: int) -> int:
    kind = f"<f{bits // 8}"
    if values.dictionary is None:
        is_nan = np.isnan(np.frombuffer(plain(values.body), kind))
    else:
        is_nan = np.isnan(np.frombuffer(values.dictionary, kind))[values.body]
    return int(np.count_nonzero(is_nan))


def _pages(
    rows: int, present: Mask | None, body: Array | pa.Array, page_size: int
) -> Iterator[tuple[int, Mask | None, Any]]:
    """For each page: its rows, which of them are present, and their values."""
    step, done = -(-rows // (1 + body.nbytes // page_size)), 0
    for start in range(0, rows, step):
        count = min(step, rows - start)
        own = None if present is None else present[start : start + count]
        values = count if own is None else int(np.count_nonzero(own))
        yield count, own, body[done : (done := done + values)]


def _add_page(
    out: list[bytes],
    meta: wire.ColumnMetaData,
    encoding: int | None,
    count: int,
    page: bytes,
    compress: Compress,
) -> None:
    """A page of `count` values. Without an encoding, it is the dictionary."""
    if (size := len(page)) > _MAX_PAGE_SIZE:
        raise RefusedError("a value is too large for a Parquet page", "Drop its column by rule.")
    packed = compress(page)
    out += (head := _header(encoding, count, size, len(packed))), packed
    meta.size += len(head) + len(packed)
    meta.uncompressed_size += len(head) + size


@functools.lru_cache(maxsize=4096)
def _header(encoding: int | None, count: int, size: int, packed: int) -> bytes:
    if encoding is None:
        head = wire.DictionaryPageHeader(count)
        return wire.encode(wire.PageHeader(wire.DICTIONARY_PAGE, size, packed, dictionary=head))
    data = wire.DataPageHeader(count, encoding)
    return wire.encode(wire.PageHeader(wire.DATA_PAGE, size, packed, data))


def _levels(present: Mask | None, rows: int, count: int) -> bytes:
    """Definition levels: a run of one value, or a bit for each row."""
    if present is None or count in (0, rows):
        return _run(rows << 1, 1) + (b"\x01" if count else b"\x00")
    bits = np.packbits(present, None, "little").tobytes()
    return _run(len(bits) << 1 | 1, len(bits)) + bits


@functools.lru_cache(maxsize=256)
def _run(header: int, size: int) -> bytes:
    """What goes before the `size` bytes of the levels' only run."""
    return (len(head := wire.varint(header)) + size).to_bytes(4, "little") + head


def _coded(levels: bytes, codes: Array) -> bytes:
    """One bit-packed run. Whole bytes need no packing, and zstd removes their unused bits."""
    count, width = len(codes), codes.itemsize
    run = wire.varint((count + 7) // 8 << 1 | 1) if count else b""
    return b"".join((levels, bytes([8 * width]), run, codes.data, bytes(-count % 8 * width)))
