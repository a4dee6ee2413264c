"""Checking the chunks that were copied from the source or published files, by their bytes."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator

from mapflat.flatten.growth import fields_to_encode_again
from mapflat.output.table_files import TableFiles
from mapflat.parquet.pages import split_pages
from mapflat.parquet.reuse import pages_checksum
from mapflat.pipeline.consolidate.published_chunks import (
    ColumnChunks,
    PublishedChunks,
    chunks_in,
    detached,
)
from mapflat.pipeline.convert.bands import PublishedRows
from mapflat.pipeline.convert.piece_writer import ColumnKey

# All of a folder's files go from one table to the same other.
_with_other_meaning = functools.lru_cache(maxsize=2)(fields_to_encode_again)


def wrongly_reused(files: TableFiles, group: int, checksums: dict[str, int]) -> list[str]:
    """The plain fields whose pages in a new row group lack the checksum of the source's pages."""
    proven = set()
    for file in files.files:
        chunks = file.meta.row_groups[group].chunks
        schema = file.footer.schema
        for column in file.column_map.table.columns:
            is_plain = column.role == "value" and len(column.path) == 1
            if is_plain and column.path[0] in checksums:
                chunk = chunks[schema.leaves[column.name].start]
                (pages,) = split_pages(file.read(*chunk.extent), [chunk.size])
                checksum = pages_checksum(chunk.codec, pages, schema.columns[column.name])
                has_all_rows = chunk.num_values == file.meta.row_groups[group].num_rows
                if has_all_rows and checksum == checksums[str(column.path[0])]:
                    proven.add(column.path[0])
    return [field for field in checksums if field not in proven]


def wrongly_copied(
    files: TableFiles,
    group: int,
    fields: Collection[str],
    published: PublishedChunks,
    origin: PublishedRows,
) -> Iterator[str]:
    """Those of `fields` that do not read in a new row group as they do in the published one.

    A field does if it keeps its meaning, its old columns their bytes, and its new ones are null.
    """
    table = files.table
    yield from _with_other_meaning(published.table_of(origin), table).intersection(fields)

    columns = {(c.path, c.role): c for c in table.columns if c.path and c.path[0] in fields}
    old_chunks = published.read(origin, columns)
    new_chunks: dict[ColumnKey, ColumnChunks] = {}
    for file in files.files:
        new_chunks |= chunks_in(file, group, old_chunks)
    for key, old in old_chunks.items():
        if not _is_same(old, new_chunks[key]):
            yield str(key[0][0])

    added = [column for key, column in columns.items() if key not in old_chunks]
    if added:
        read = files.few_cells(group, {column.name for column in added})
        for column in added:
            valid = read(column).valid
            if valid is None or valid.any():
                yield str(column.path[0])


def _is_same(old: ColumnChunks, new: ColumnChunks) -> bool:
    same_metadata = list(map(detached, old[0])) == list(map(detached, new[0]))
    return same_metadata and bytes(old[1]) == bytes(new[1])
