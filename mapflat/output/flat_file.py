"""A flat file, opened for reading back."""

from __future__ import annotations

import threading
from functools import cached_property

from mapflat.descriptions import stored
from mapflat.descriptions.rows import Description
from mapflat.errors import MapflatError
from mapflat.output.column_map import ColumnMap, column_map_of
from mapflat.parquet import wire
from mapflat.parquet.footer import FooterReader, read_tail
from mapflat.parquet.reader import PageReader, is_dictionary_coded
from mapflat.parquet.wire import Physical
from mapflat.storage import Entry, Location
from mapflat.storage.ranges import RangeFile

_SMALL_FILE = 8 << 20


class FlatFile:
    def __init__(
        self,
        file: Location,
        entry: Entry | None = None,
        footers: FooterReader | None = None,
        *,
        read_whole: bool = False,
    ) -> None:
        """With `read_whole`, a small file is fetched in one request, for a caller who needs all."""
        self.location = file
        entry = entry or file.stat()
        if entry is None:
            raise FileNotFoundError(file.url)
        self.size = entry.size
        try:
            is_small = entry.size <= _SMALL_FILE
            tail = file.read() if read_whole and is_small else read_tail(file, entry.size)
            self.footer = (footers or FooterReader()).parse(tail)
        except MapflatError as error:
            raise error.at(file.url) from None
        self._whole = tail if len(tail) == entry.size else None
        self.fields = self.footer.schema.root.children
        self._readers: dict[int, PageReader] = {}  # by thread

    @cached_property
    def meta(self) -> wire.FileMetaData:
        return self.footer.decode(wire.FileMetaData)

    @cached_property
    def _head(self) -> wire.FileHead:
        return self.__dict__.get("meta") or self.footer.decode(wire.FileHead)

    @property
    def keys(self) -> dict[bytes, bytes]:
        return self._head.key_values

    @cached_property
    def column_map(self) -> ColumnMap:
        return column_map_of(self._head, self.location.url)

    @cached_property
    def description(self) -> Description:
        """What the source's footer keys said of this file's columns and rows."""
        described = self.column_map
        try:
            return stored.read(
                self.keys, described.table.root, described.version_key, described.arrow_types
            )
        except MapflatError as error:
            raise error.at(self.location.url) from None

    @property
    def reader(self) -> PageReader:
        """The calling thread's own, since a reader keeps a position and the ranges last fetched."""
        thread = threading.get_ident()
        if thread not in self._readers:
            self._readers[thread] = self._new_reader()
        return self._readers[thread]

    def _new_reader(self) -> PageReader:
        groups = [group.chunks for group in self.meta.row_groups]
        strings = (n for n, chunk in enumerate(groups[0]) if chunk.type == Physical.BYTE_ARRAY)
        coded = [n for n in strings if all(_holds_no_plain_value(group[n]) for group in groups)]
        return PageReader(self._whole or (self.location, self.size), self.footer, coded)

    def ranges(self) -> RangeFile:
        return RangeFile(self.location, self.size, self._whole)

    def read(self, start: int, end: int) -> bytes:
        return self._whole[start:end] if self._whole else self.location.read(start, end)


def _holds_no_plain_value(chunk: wire.ColumnMetaData) -> bool:
    all_null = chunk.statistics and chunk.statistics.null_count == chunk.num_values
    return (
        is_dictionary_coded(chunk) or bool(all_null) or chunk.uncompressed_size < chunk.num_values
    )
