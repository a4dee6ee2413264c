"""Reusing a source's column chunk as it is, and the checksum that proves the copy.

The pages keep their compressed bytes and get new headers, since the source's may name an encoding
that old readers lack, or hold statistics that are wrong.
"""

from __future__ import annotations

import struct

import xxhash
from msgspec import Struct

from mapflat.errors import MapflatError
from mapflat.parquet import wire
from mapflat.parquet.pages import Page, data_header, dictionary_header, split_pages
from mapflat.parquet.schema import Node

# Other writers have made pages that only some readers accept. Encoding them again mends that.
_TRUSTED_WRITERS = (b"parquet-mr", b"parquet-cpp-arrow", b"parquet-rs", b"DuckDB", b"Polars")
_CODED = (wire.PLAIN_DICTIONARY, wire.RLE_DICTIONARY)
_numbers = struct.Struct("<4q").pack


class SourceChunk(Struct, frozen=True, eq=False):
    """A flat column chunk whose pages are of the kinds that mapflat writes."""

    codec: int
    pages: list[Page]

    @classmethod
    def of(
        cls, field: Node, meta: wire.ColumnMetaData, data: bytes, writer: bytes
    ) -> SourceChunk | None:
        """None unless it has version 1 pages that are all plain, or all coded."""
        if not writer.startswith(_TRUSTED_WRITERS):
            return None
        try:
            (pages,) = split_pages(data, [len(data)])
        except MapflatError:  # early parquet-mr understated the sizes of chunks
            return None
        data_pages = pages
        allowed: tuple[int, ...] = (wire.PLAIN,)
        if pages and pages[0].header.dictionary:
            data_pages = pages[1:]
            allowed = _CODED
        rows = 0
        for page in data_pages:
            details = page.header.data
            if not details or details.encoding not in allowed or details.num_values <= 0:
                return None
            if not field.required and details.definition_encoding != wire.RLE:
                return None
            rows += details.num_values
        return cls(meta.codec, pages) if rows == meta.num_values else None

    def rewritten(self, field: Node) -> tuple[wire.ColumnMetaData, bytes]:
        """Its metadata, still without statistics, and its bytes under our page headers."""
        dictionary = self.pages[0].header.dictionary
        encoding = wire.PLAIN_DICTIONARY if dictionary else wire.PLAIN
        meta = wire.ColumnMetaData(
            type=int(field.scalar.physical),
            codec=self.codec,
            data_offset=wire.FIRST_CHUNK,
            encodings=[encoding, wire.RLE],
        )
        blocks: list[bytes | memoryview] = []
        for header, body in self.pages:
            if header.data:
                rows = header.data.num_values
                new_header = data_header(encoding, rows, header.uncompressed_size, len(body))
                meta.num_values += rows
            else:
                assert dictionary
                entries = dictionary.num_values
                new_header = dictionary_header(entries, header.uncompressed_size, len(body))
                meta.dictionary_offset = wire.FIRST_CHUNK
                meta.data_offset += len(new_header) + len(body)
            blocks += new_header, body
            meta.size += len(new_header) + len(body)
            meta.uncompressed_size += len(new_header) + header.uncompressed_size
        return meta, b"".join(blocks)


def pages_checksum(codec: int, pages: list[Page], field: Node) -> int:
    """A checksum of all that decides the values of a chunk of `field`."""
    scalar = field.scalar
    checksum = xxhash.xxh3_64(_numbers(codec, scalar.physical, scalar.length, field.required))
    for header, body in pages:
        details = header.data or header.dictionary
        count = details.num_values if details else wire.ABSENT
        is_coded = header.data is not None and header.data.encoding in _CODED
        checksum.update(_numbers(header.type, count, is_coded, header.uncompressed_size))
        checksum.update(body)
    return checksum.intdigest()
