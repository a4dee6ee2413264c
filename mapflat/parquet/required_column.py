"""Values that were split from their levels, which pyarrow decodes as one column without nulls."""

from __future__ import annotations

import pyarrow as pa

from mapflat.errors import damaged
from mapflat.parquet import arrays as arr
from mapflat.parquet import pages, wire
from mapflat.parquet.join import stack
from mapflat.parquet.reader import PageReader
from mapflat.parquet.schema import Node
from mapflat.parquet.types import Scalar


class RequiredColumn:
    """Uncompressed pages without levels, gathered to be decoded at once."""

    def __init__(self) -> None:
        self.count = 0
        self._dictionary: tuple[bytes | memoryview, ...] = ()
        self._blocks: list[bytes | memoryview] = []

    def set_dictionary(self, page: bytes | memoryview, entries: int) -> None:
        self._dictionary = pages.dictionary_header(entries, len(page), len(page)), page

    def add(self, page: bytes | memoryview, count: int, encoding: int = wire.PLAIN) -> None:
        if count:  # pyarrow would take an empty page for the end
            self._blocks += pages.data_header(encoding, count, len(page), len(page)), page
            self.count += count

    def decode(self, scalar: Scalar, *, as_codes: bool = False) -> pa.Array:
        """The values of all pages. `as_codes` leaves strings in their dictionary."""
        blocks = [*self._dictionary, *self._blocks]
        size = sum(map(len, blocks))
        chunk = wire.ChunkPlace(int(scalar.physical), wire.UNCOMPRESSED, self.count, size, size)
        data, footer = stack([(chunk, b"".join(blocks))], Node("", scalar=scalar, required=True))
        reader = PageReader(data, footer, [0] if as_codes else ())
        array = arr.unchunked(reader.read_all([0]).column(0))
        if len(array) != self.count:
            raise damaged("a page has fewer values than its levels say")
        return array
