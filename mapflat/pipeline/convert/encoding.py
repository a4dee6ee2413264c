"""From the kernel's flat columns to their encoded chunks."""

from __future__ import annotations

from collections.abc import Sequence

from mapflat.flatten.columns import flat_field
from mapflat.flatten.paths import Path
from mapflat.flatten.retype import as_stored
from mapflat.flatten.survey import Role
from mapflat.flatten.tables import Table
from mapflat.parquet.encoder import Cells, Chunk, Encoder
from mapflat.parquet.nested_encoder import encode_field
from mapflat.parquet.schema import Node


def encode_columns(
    encoder: Encoder,
    table: Table,
    rows_by_folder: tuple[int, ...],
    paths: list[Path],
    role: Role,
    node: Node,
    cells: Cells,
    categories: Sequence[bytes] = (),
) -> dict[Path, list[Chunk]]:
    """Each column's chunks: one for each leaf, and for each folder if a band joins several."""
    field = flat_field("", role, node, plain=len(paths[0]) == 1)
    runs = (rows_by_folder or (cells.rows // len(paths),)) * len(paths)
    chunks = encode_field(encoder, *as_stored(cells, field, table.stored), runs, categories)
    each = len(chunks) // len(paths)
    return {path: chunks[n * each : (n + 1) * each] for n, path in enumerate(paths)}
