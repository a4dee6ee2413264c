"""Decoding pages with pyarrow, under a footer that shows it only physical types.

Left to itself pyarrow drops some annotations, wraps far INT96 dates, widens every decimal to
16 bytes and rejects some maps. So it is told of nothing but structs, lists and stored values.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
from pyarrow._parquet import ParquetReader

from mapflat.errors import damaged
from mapflat.parquet import wire
from mapflat.parquet.footer import FileSchema, Footer, encode_schema, framed
from mapflat.parquet.schema import MAX_GROUP_DEPTH, Stored
from mapflat.parquet.wire import Physical
from mapflat.storage import LocalLocation, Location
from mapflat.storage.ranges import RangeFile

# Names the only child of a group that merely wraps it. All other fields are numbered.
WRAPPED = "^"
_LIST = 3
_NO_LIMIT = 2**31 - 1
# Handing pyarrow a footer apart from its file takes a reader of its own, and as long as this copy.
_QUICKER_TO_COPY = 1 << 20


@contextmanager
def decoding() -> Iterator[None]:
    """Report pyarrow's complaints about the data as a damaged file."""
    try:
        yield
    except MemoryError:
        raise
    except pa.ArrowException as error:
        raise damaged(error) from None
    except OSError as error:
        # pyarrow reports bad pages as a bare OSError; a store's faults have a number or subclass.
        if type(error) is not OSError or error.errno:
            raise
        raise damaged(error) from None


def as_shown(leaf: wire.SchemaElement) -> wire.SchemaElement:
    """A leaf's type as pyarrow is shown it."""
    if leaf.type == Physical.INT96:
        return wire.SchemaElement(type=int(Physical.FIXED_LEN_BYTE_ARRAY), type_length=12)
    return wire.SchemaElement(type=leaf.type, type_length=leaf.type_length)


def _physical(stored: Stored, name: str, *, is_wrapper: bool = False) -> list[wire.SchemaElement]:
    """The schema elements of a field as pyarrow is shown it: with no annotation but LIST."""
    head = as_shown(stored.element) if stored.is_leaf else wire.SchemaElement()
    head.repetition = stored.element.repetition or wire.REQUIRED
    head.name = name
    if stored.is_leaf:
        return [head]
    head.num_children = len(stored.children)
    if is_wrapper or not stored.container:
        elements = [head]
        for number, child in enumerate(stored.children):
            elements += _physical(child, WRAPPED if is_wrapper else str(number))
        return elements
    middle = stored.children[0]
    wraps = stored.container == "list" and stored.wraps_element
    if stored.repeated or any(child.repeated for child in middle.children):
        return [head, *_physical(middle, WRAPPED, is_wrapper=wraps)]
    # The usual shapes decode faster as lists. The name says whether the element is the group.
    head.converted_type = _LIST
    return [head, *_physical(middle, "list" if wraps else "array", is_wrapper=wraps)]


@functools.lru_cache(maxsize=16)
def _physical_prefix(schema: FileSchema) -> bytes:
    columns = schema.stored.children
    elements = [wire.SchemaElement(name="schema", num_children=len(columns))]
    for number, column in enumerate(columns):
        elements += _physical(column, str(number))
    return encode_schema(elements)


class PageReader:
    """One file, as Arrow arrays of physical values.

    The leaves numbered in `coded` arrive as dictionary codes. A `buffer_size` makes it stream
    each chunk rather than hold it.
    """

    def __init__(
        self,
        source: bytes | tuple[Location, int],
        footer: Footer,
        coded: Collection[int] = (),
        buffer_size: int = 0,
    ) -> None:
        # pyarrow would lay this stored schema over the physical one.
        rest = footer.rest.replace(b"ARROW:schema", b"arrow:unused")
        shown = wire.MAGIC + framed(_physical_prefix(footer.schema) + rest)
        is_small = isinstance(source, bytes) and len(source) <= _QUICKER_TO_COPY
        self._ranges = None
        if isinstance(source, bytes):
            self._file = pa.BufferReader(source + shown if is_small else source)
        elif isinstance(source[0], LocalLocation):
            self._file = pa.OSFile(source[0].path)
        else:
            self._ranges = RangeFile(*source)
            self._file = pa.PythonFile(self._ranges, "r")
        self._reader = ParquetReader()
        with decoding():
            self._reader.open(
                self._file,
                metadata=None if is_small else _metadata(shown),
                read_dictionary=coded or None,
                # pyarrow gives codes only for the narrow type.
                binary_type=pa.binary() if coded else pa.large_binary(),
                buffer_size=buffer_size,
                pre_buffer=False,
                page_checksum_verification=True,
                **_limits(shown),
            )

    def prefetch(self, chunks: Iterable[wire.ColumnMetaData]) -> None:
        """Fetch these chunks side by side, where each read would otherwise be a request."""
        if self._ranges is not None:
            self._ranges.fetch(chunk.extent for chunk in chunks)

    def stored_bytes(self, chunk: wire.ColumnMetaData) -> bytes:
        start, end = chunk.extent
        with decoding():
            self._file.seek(start)
            return self._file.read(end - start)

    def read(self, group: int, leaves: Sequence[int] | None = None) -> pa.Table:
        """The top-level columns that own `leaves`, in one row group."""
        with decoding():
            return self._reader.read_row_group(group, leaves, use_threads=False)

    def read_all(self, leaves: Sequence[int]) -> pa.Table:
        """The same in all row groups, whose leaves must not be coded."""
        with decoding():
            return self._reader.read_all(leaves, use_threads=False)

    def read_groups(self, groups: Sequence[int], leaves: Sequence[int]) -> pa.Table:
        """The same in some of them."""
        with decoding():
            return self._reader.read_row_groups(groups, leaves, use_threads=False)

    def batches(
        self, group: int, leaves: Sequence[int], rows: int | Iterator[int]
    ) -> Iterator[pa.RecordBatch]:
        """Batches of `rows` rows. An iterator is asked just before each batch is decoded."""
        sizes = itertools.repeat(rows) if isinstance(rows, int) else rows
        with decoding():
            for batch in self._reader.iter_batches(next(sizes), [group], leaves, use_threads=False):
                yield batch
                self._reader.set_batch_size(next(sizes))


def _limits(footer: bytes) -> dict[str, int]:
    return {
        "thrift_string_size_limit": _NO_LIMIT,
        "thrift_container_size_limit": max(len(footer), 1024),
        "schema_depth_limit": MAX_GROUP_DEPTH + 2,
    }


def _metadata(footer: bytes) -> object:
    reader = ParquetReader()
    reader.open(pa.BufferReader(footer), **_limits(footer))
    return reader.metadata


def check_thrift(footer: Footer) -> None:
    """Refuse a footer that pyarrow cannot parse. It knows every required field of the format."""
    try:
        _metadata(wire.MAGIC + framed(footer.schema.prefix + footer.rest))
    except (pa.ArrowException, OSError, UnicodeError) as error:
        # Its other complaints are about types, of which it rejects some that are sound.
        if "deserialize thrift" in str(error):
            raise damaged("its footer lacks a required field or has a malformed one") from None


def is_dictionary_coded(chunk: wire.ColumnMetaData) -> bool:
    """Whether a chunk of byte strings is mostly dictionary codes, so that codes read fastest."""
    coded = (wire.PLAIN_DICTIONARY, wire.RLE_DICTIONARY)
    if chunk.type != Physical.BYTE_ARRAY:
        return False
    if chunk.pages is None:
        return any(encoding in coded for encoding in chunk.encodings)
    data_pages = [pages for pages in chunk.pages if pages.page_type != wire.DICTIONARY_PAGE]
    coded_count = sum(pages.count for pages in data_pages if pages.encoding in coded)
    return 2 * coded_count > sum(pages.count for pages in data_pages)
