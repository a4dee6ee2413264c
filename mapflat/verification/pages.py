"""The pages of a column chunk, decompressed and split into levels and values, but not decoded.

This follows the Parquet specification, and shares nothing with the conversion's code for pages.
"""

# Thrift's codec reads the annotations at run time, so they are not postponed.

import gzip
import zlib
from collections.abc import Callable, Iterator
from typing import Annotated

import pyarrow as pa
from msgspec import Struct
from thrift.Thrift import TException

from mapflat.parquet import wire
from mapflat.verification.verdict import DamagedError, UnreadableError

# Gives a file's bytes from one offset up to another.
ReadRange = Callable[[int, int], bytes]

NO_BYTES = memoryview(b"")

_ARROW_CODECS = {wire.SNAPPY: "snappy", 4: "brotli", wire.ZSTD: "zstd", 7: "lz4_raw"}
_HADOOP_LZ4 = 5
_BIT_PACKED = 4
# All that Parquet defines. It never used the number 1.
_ENCODINGS = frozenset({0, *range(2, 11)})
# A header is far smaller than the first, unless its statistics have very long values.
_HEADER_SIZES = (16 << 10, 16 << 20)


class _Version1Header(wire.Wire):
    count: Annotated[int, 1] = -1
    encoding: Annotated[int, 2] = -1
    definition_encoding: Annotated[int, 3] = -1
    repetition_encoding: Annotated[int, 4] = -1

    @property
    def is_valid(self) -> bool:
        encodings = {self.encoding, self.definition_encoding, self.repetition_encoding}
        return self.count >= 0 and encodings <= _ENCODINGS


class _Version2Header(wire.Wire):
    count: Annotated[int, 1] = -1
    nulls: Annotated[int, 2] = -1
    rows: Annotated[int, 3] = -1
    encoding: Annotated[int, 4] = -1
    definition_size: Annotated[int, 5] = -1
    repetition_size: Annotated[int, 6] = -1
    is_compressed: Annotated[bool, 7] = True

    @property
    def is_valid(self) -> bool:
        numbers = (self.count, self.nulls, self.rows, self.definition_size, self.repetition_size)
        return min(numbers) >= 0 and self.encoding in _ENCODINGS


class _DictionaryHeader(wire.Wire):
    count: Annotated[int, 1] = -1
    encoding: Annotated[int, 2] = -1

    @property
    def is_valid(self) -> bool:
        return self.count >= 0 and self.encoding in (wire.PLAIN, wire.PLAIN_DICTIONARY)


class _CommonHeader(wire.Wire):
    type: Annotated[int, 1] = -1
    uncompressed_size: Annotated[int, 2] = -1
    size: Annotated[int, 3] = -1
    version_1: Annotated[_Version1Header | None, 5] = None
    dictionary: Annotated[_DictionaryHeader | None, 7] = None
    version_2: Annotated[_Version2Header | None, 8] = None

    @property
    def is_valid(self) -> bool:
        """Whether each required field is there and in range. Readers insist even on unused ones."""
        details = (self.version_1, self.dictionary, self.version_2)
        has_sizes = self.size >= 0 and self.uncompressed_size >= 0
        return has_sizes and all(header.is_valid for header in details if header)


_VERSION_1, _INDEX, _DICTIONARY, _VERSION_2 = range(4)


class EncodedValues(Struct, frozen=True, gc=False):
    """`count` values, of which none is null, as a page stores them."""

    count: int
    encoding: int
    data: bytes | memoryview


class SplitPage(Struct, frozen=True, gc=False):
    """A data page of `count` entries. Its levels are in Parquet's hybrid of runs and bits."""

    count: int
    repetitions: memoryview
    definitions: memoryview
    encoding: int
    values: memoryview
    dictionary: EncodedValues | None  # of its chunk


def data_pages(
    read: ReadRange, chunk: wire.ChunkPlace, *, has_repetitions: bool, has_definitions: bool
) -> Iterator[SplitPage]:
    """The data pages of a chunk, each read when it is asked for."""
    dictionary = None
    position, end = chunk.extent
    entries = 0
    # A chunk's stated size may include padding after its last page.
    while position < end and entries < chunk.num_values:
        header, body, position = _stored_page(read, position, end)
        size = header.uncompressed_size
        repetitions = definitions = NO_BYTES
        details: _Version1Header | _Version2Header
        if header.type == _INDEX:
            continue
        if header.type == _DICTIONARY and header.dictionary and not dictionary:
            content = _decompressed(body, chunk.codec, size)
            dictionary = EncodedValues(header.dictionary.count, wire.PLAIN, content)
            continue
        if header.type == _VERSION_1 and header.version_1:
            details = header.version_1
            values = _decompressed(body, chunk.codec, size)
            if has_repetitions:
                repetitions, values = _split_levels(values, details.repetition_encoding)
            if has_definitions:
                definitions, values = _split_levels(values, details.definition_encoding)
        elif header.type == _VERSION_2 and header.version_2:
            details = header.version_2
            repetitions, values = _split(body, details.repetition_size)
            definitions, values = _split(values, details.definition_size)
            if details.is_compressed and values:
                size -= len(repetitions) + len(definitions)
                values = _decompressed(values, chunk.codec, size)
        else:
            raise damaged_page("is of no kind that may come there")
        entries += details.count
        yield SplitPage(
            details.count, repetitions, definitions, details.encoding, values, dictionary
        )


def damaged_page(problem: str) -> DamagedError:
    return DamagedError(f"a page {problem}")


def varint_at(data: memoryview, position: int) -> tuple[int, int]:
    """The unsigned number that starts at `position`, and the position after it."""
    number = 0
    for count, byte in enumerate(data[position : position + 10]):
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return number, position + count + 1
    raise damaged_page("ends too early")


def _stored_page(read: ReadRange, start: int, end: int) -> tuple[_CommonHeader, memoryview, int]:
    """The header and the body of the page at `start`, and where the next page begins."""
    for header_size in _HEADER_SIZES:
        block = read(start, min(start + header_size, end))
        decoder = wire.Decoder(block)
        try:
            header = decoder.take(_CommonHeader)
        except (TException, EOFError, ValueError, TypeError, OverflowError):
            continue
        if not header.is_valid:
            break
        body_start = decoder.position
        body_end = body_start + header.size
        if body_end > len(block) and start + body_end <= end:
            block = read(start, start + body_end)
        if body_end > len(block):
            raise damaged_page("does not fit its chunk")
        return header, memoryview(block)[body_start:body_end], start + body_end
    raise damaged_page("has a damaged header")


def _split(data: memoryview, size: int) -> tuple[memoryview, memoryview]:
    if not 0 <= size <= len(data):
        raise damaged_page("is shorter than its levels")
    return data[:size], data[size:]


def _split_levels(data: memoryview, encoding: int) -> tuple[memoryview, memoryview]:
    """The levels that begin a page of version 1, and the rest."""
    if encoding == _BIT_PACKED:
        raise UnreadableError("its levels have the deprecated BIT_PACKED encoding")
    if encoding != wire.RLE:
        raise damaged_page("has levels in an encoding that is only for values")
    size, rest = _split(data, 4)
    return _split(rest, int.from_bytes(size, "little"))


def _decompressed(body: memoryview, codec: int, size: int) -> memoryview:
    content: bytes | memoryview = body
    if size < 0:
        raise damaged_page("does not have its stated size")
    try:
        if codec == wire.GZIP:
            content = gzip.decompress(body)
        elif codec == _HADOOP_LZ4:
            content = b"".join(_hadoop_blocks(body))
        elif codec in _ARROW_CODECS:
            content = _decompressed_by_arrow(body, _ARROW_CODECS[codec], size)
        elif codec != wire.UNCOMPRESSED:
            raise damaged_page("has an unknown codec")
    except (OSError, EOFError, pa.ArrowInvalid, zlib.error):
        raise damaged_page("cannot be decompressed") from None
    if len(content) != size:
        raise damaged_page("does not have its stated size")
    return memoryview(content)


def _decompressed_by_arrow(body: memoryview, codec: str, size: int) -> bytes:
    """Exactly `size` bytes. Arrow refuses more, but would fill up fewer with whatever is there."""
    if codec == "snappy":
        is_short = varint_at(body, 0)[0] < size
    elif codec == "zstd":
        is_short = False  # for this codec alone, Arrow checks it
    else:
        is_short = size > 0 and _fits_in(size - 1, body, codec)
    if is_short:
        raise damaged_page("does not have its stated size")
    content: bytes = pa.decompress(body, size, codec, asbytes=True)
    return content


def _fits_in(size: int, body: memoryview, codec: str) -> bool:
    try:
        pa.decompress(body, size, codec)
    except (OSError, pa.ArrowInvalid):
        return False
    return True


def _hadoop_blocks(body: memoryview) -> Iterator[bytes]:
    """Each block of LZ4 comes after its size and its compressed size."""
    while body:
        size = int.from_bytes(body[:4], "big")
        end = 8 + int.from_bytes(body[4:8], "big")
        if end > len(body):
            raise UnreadableError("its LZ4 is not in Hadoop's blocks")
        yield _decompressed_by_arrow(body[8:end], "lz4_raw", size)
        body = body[end:]
