"""Reading back chunks of mostly nulls, at a cost that follows their values and not their rows.

pyarrow makes a cell for every row, which in a sparse map took 40% of a whole migration. So each
page is split where its definition levels end. mapflat writes those as one bit for each row, and
pyarrow decodes the rest as a column without nulls. This serves only for chunks from our encoder.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from mapflat.errors import damaged
from mapflat.parquet import arrays as arr
from mapflat.parquet import pages, types, wire
from mapflat.parquet import vector as vec
from mapflat.parquet.arrays import Array
from mapflat.parquet.compression import decompress_all
from mapflat.parquet.conform import raw_leaf
from mapflat.parquet.reader import decoding
from mapflat.parquet.required_column import RequiredColumn
from mapflat.parquet.schema import Node
from mapflat.parquet.types import Scalar
from mapflat.parquet.vector import SparseCells, Vector

_Chunk = tuple[wire.ColumnMetaData, memoryview]


def _decoded(column: RequiredColumn, scalar: Scalar) -> Vector:
    if not column.count:
        return vec.nulls(Node("", scalar=scalar), 0)
    return raw_leaf(column.decode(scalar), scalar)


def read_sparse(chunks: Sequence[_Chunk], scalar: Scalar, rows: int) -> SparseCells:
    """The values of optional flat chunks of one codec, of which all or none have a dictionary."""
    plain_values = RequiredColumn()  # those of the dictionaries, if the chunks have them
    codes = RequiredColumn()
    row_numbers: list[Array] = []
    counts: list[int] = []
    dictionary_sizes: list[int] = []
    for (meta, _), chunk_pages in zip(chunks, _pages_of(chunks), strict=True):
        row = 0
        count = 0
        for header, page in chunk_pages:
            if header.dictionary:
                plain_values.add(page, header.dictionary.num_values)
                dictionary_sizes.append(header.dictionary.num_values)
                continue
            if not header.data or header.data.definition_encoding != wire.RLE:
                raise damaged("a page is of a kind that mapflat does not write")
            present, values = _split(page, header.data.num_values)
            target = codes if meta.dictionary_offset else plain_values
            target.add(values, len(present), header.data.encoding)
            row_numbers.append(present + row if row else present)
            row += header.data.num_values
            count += len(present)
        if row != rows or not meta.statistics or meta.statistics.null_count != rows - count:
            raise damaged(f"column {meta.path[0]!r} has other rows or nulls than its footer says")
        counts.append(count)
    leaf = _decoded(plain_values, scalar)
    if chunks[0][0].dictionary_offset:
        leaf = leaf.with_data(leaf.data.take(_positions(codes, counts, dictionary_sizes)))
    return SparseCells(leaf, np.concatenate(row_numbers), counts)


def _pages_of(chunks: Sequence[_Chunk]) -> Iterator[list[tuple[wire.PageHeader, memoryview]]]:
    """For each chunk, the header and the uncompressed bytes of each page."""
    data = b"".join([chunk_data for _, chunk_data in chunks])
    by_chunk = pages.split_pages(data, [meta.size for meta, _ in chunks])
    all_pages = [page for chunk_pages in by_chunk for page in chunk_pages]
    sizes = [page.header.uncompressed_size for page in all_pages]
    if sum(sizes) > sum(meta.uncompressed_size for meta, _ in chunks):
        raise damaged("pages are larger than their chunks")
    with decoding():
        bodies = [page.body for page in all_pages]
        uncompressed = iter(decompress_all(chunks[0][0].codec, bodies, sizes))
    for chunk_pages in by_chunk:
        yield [(page.header, next(uncompressed)) for page in chunk_pages]


def _split(page: memoryview, rows: int) -> tuple[Array, memoryview]:
    """The rows of a page that have a value, and the bytes of those values."""
    end = 4 + int.from_bytes(page[:4], "little")
    levels = page[4:end]
    bitmap_size = (rows + 7) // 8
    if levels[:-bitmap_size] == wire.varint(bitmap_size << 1 | 1):  # one bit-packed run
        bitmap = np.frombuffer(levels[-bitmap_size:], np.uint8)
        return np.unpackbits(bitmap, None, rows, "little").view(np.bool_).nonzero()[0], page[end:]
    if levels[:-1] == wire.varint(rows << 1) and levels[-1] <= 1:  # one repeated level
        return np.arange(rows * levels[-1]), page[end:]
    raise damaged("a page has levels that mapflat does not write")


def _positions(codes: RequiredColumn, counts: list[int], dictionary_sizes: list[int]) -> Array:
    """Where each code's value is in the chunks' dictionaries, when those lie end to end."""
    if len(dictionary_sizes) != len(counts):
        raise damaged("a chunk lacks its dictionary, or has two")
    # In this dictionary each code stands for itself.
    entries = max(dictionary_sizes)
    codes.set_dictionary(np.arange(entries, dtype="<i4").tobytes(), entries)
    decoded = _decoded(codes, types.INT32).data
    edges = arr.offsets_of(np.array(dictionary_sizes))
    positions = np.repeat(edges[:-1], counts) + decoded
    if (positions >= np.repeat(edges[1:], counts)).any():
        raise damaged("a chunk refers to a value that its dictionary lacks")
    return positions
