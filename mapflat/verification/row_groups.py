"""The row groups of a file and the places of some of their chunks, from a footer already read."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from mapflat.parquet import wire
from mapflat.parquet.footer import Footer
from mapflat.verification.verdict import DamagedError


class GroupChunks(NamedTuple):
    rows: int
    chunks: list[wire.ChunkOutline]


def row_groups_of(footer: Footer, leaves: Collection[int]) -> list[GroupChunks]:
    """Each row group, with the chunks of the leaves that have these numbers."""
    groups = []
    for group in footer.decode(wire.FileOutline).row_groups:
        if len(group.columns) != footer.schema.leaf_count:
            raise DamagedError("a row group has other columns than its file")
        chunks = [group.columns[leaf].meta or wire.ChunkOutline() for leaf in leaves]
        groups.append(GroupChunks(group.num_rows, chunks))
    return groups
