"""Proving that the chunks whose statistics say "all null" are all null.

DuckDB takes that statistic's word and skips the pages, and no setting stops it. So these chunks
are read from the published files here, and pyarrow decodes each under a footer without statistics.
Nearly all of them have the same few bytes, which are decoded once.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
from msgspec.structs import replace

from mapflat.output.flat_file import FlatFile
from mapflat.parquet import wire
from mapflat.parquet.schema import Stored
from mapflat.storage.ranges import coalesce
from mapflat.verification.one_column_file import LooseChunk, one_column_file
from mapflat.verification.verdict import MismatchError

# Forgetting what was proven costs only time.
_MOST_REMEMBERED = 10_000


class _LeafShape(NamedTuple):
    """What the schema contributes to decoding a leaf's pages."""

    repetitions: tuple[int | None, ...]  # of the groups around the leaf, and then of the leaf
    type: int | None
    type_length: int | None


class _ClaimedChunk(NamedTuple):
    extent: tuple[int, int]
    leaf: int
    rows: int
    meta: wire.ColumnMetaData


class NullChunkChecker:
    """Checks one dataset's files, and remembers the chunks that it has proven null."""

    def __init__(self) -> None:
        self._proven: set[tuple[object, ...]] = set()
        self._schema: Stored | None = None
        self._shapes: list[_LeafShape] = []

    def check(self, file: FlatFile) -> None:
        """Raise MismatchError if a chunk that is said to be all null is not."""
        for chunk, pages in _with_pages(file, _claimed_chunks(file)):
            meta = chunk.meta
            shape = self._shapes_of(file)[chunk.leaf]
            content = (shape, chunk.rows, meta.num_values, meta.codec, pages)
            if content in self._proven:
                continue
            if not _is_all_null(chunk, shape, pages):
                raise MismatchError(
                    f"{file.location.url} has a chunk of {'.'.join(meta.path)} "
                    "that is not all null, though its statistics say so"
                )
            if len(self._proven) == _MOST_REMEMBERED:
                self._proven.clear()
            self._proven.add(content)

    def _shapes_of(self, file: FlatFile) -> list[_LeafShape]:
        schema = file.footer.schema.stored
        if schema is not self._schema:
            self._schema = schema
            self._shapes = list(_leaf_shapes(schema, ()))
        return self._shapes


def _leaf_shapes(group: Stored, above: tuple[int | None, ...]) -> Iterator[_LeafShape]:
    for child in group.children:
        repetitions = (*above, child.element.repetition)
        if child.is_leaf:
            yield _LeafShape(repetitions, child.element.type, child.element.type_length)
        else:
            yield from _leaf_shapes(child, repetitions)


def _claimed_chunks(file: FlatFile) -> list[_ClaimedChunk]:
    """The chunks whose statistics say that they have no value, in the order of their bytes."""
    claimed = []
    leaf_count = file.footer.schema.leaf_count
    for group in file.meta.row_groups:
        for leaf, chunk in enumerate(group.chunks[:leaf_count]):
            nulls = chunk.statistics.null_count if chunk.statistics else None
            if group.num_rows and nulls is not None and nulls >= chunk.num_values:
                claimed.append(_ClaimedChunk(chunk.extent, leaf, group.num_rows, chunk))
    return sorted(claimed, key=lambda chunk: chunk.extent)


def _with_pages(
    file: FlatFile, chunks: list[_ClaimedChunk]
) -> Iterator[tuple[_ClaimedChunk, bytes]]:
    extents = [chunk.extent for chunk in chunks]
    if not all(0 <= start < end <= file.size for start, end in extents):
        raise MismatchError(f"{file.location.url} has a chunk that lies outside the file")
    done = 0
    for block_start, block_end in coalesce(extents):
        block = file.read(block_start, block_end)
        # Up to the first chunk that ends beyond this block.
        while done < len(chunks) and extents[done][1] <= block_end:
            start, end = extents[done]
            yield chunks[done], block[start - block_start : end - block_start]
            done += 1


def _is_all_null(chunk: _ClaimedChunk, shape: _LeafShape, pages: bytes) -> bool:
    import pyarrow.parquet as pq  # slow to import, and most files have no such chunk

    try:
        alone = pq.ParquetFile(pa.BufferReader(_without_statistics(chunk, shape, pages)))
        column = alone.read(use_threads=False).column(0).combine_chunks()
    except (pa.ArrowException, OSError):
        return False
    if len(column) != chunk.rows:
        return False
    while pa.types.is_nested(column.type):
        column = column.flatten()[0] if pa.types.is_struct(column.type) else column.flatten()
    return bool(column.null_count == len(column))


def _without_statistics(chunk: _ClaimedChunk, shape: _LeafShape, pages: bytes) -> bytes:
    """A Parquet file that has just this chunk, and no statistics."""
    elements = []
    for repetition in shape.repetitions[:-1]:
        elements.append(wire.SchemaElement(name="group", repetition=repetition, num_children=1))
    elements.append(
        wire.SchemaElement(
            name="leaf",
            repetition=shape.repetitions[-1],
            type=shape.type,
            type_length=shape.type_length,
        )
    )
    meta = replace(chunk.meta, statistics=None)
    return one_column_file(elements, [LooseChunk(meta, chunk.rows, [pages])])
