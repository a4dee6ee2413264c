"""Encoding a column that stays nested. pyarrow writes its physical values; we keep the chunks."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import pyarrow as pa

from mapflat.config.settings import Compression
from mapflat.parquet import arrays as arr
from mapflat.parquet import vector as vec
from mapflat.parquet import wire
from mapflat.parquet.encoder import Cells, Chunk, Encoder
from mapflat.parquet.footer import FooterReader
from mapflat.parquet.schema import Node
from mapflat.parquet.vector import Vector


def encode_field(
    encoder: Encoder,
    cells: Cells,
    field: Node,
    lengths: Sequence[int] = (),
    categories: Sequence[bytes] = (),
) -> list[Chunk]:
    """A chunk for each leaf of a top-level field, flat or not.

    With several `lengths`, the rows are cut into runs of those lengths, and each run's chunks
    follow those of the run before. A column of strings starts its dictionary with `categories`.
    """
    if categories and field.scalar.physical == wire.Physical.BYTE_ARRAY:
        return [
            encoder.encode_listed(run, field, categories) for run in _cut(cells, field, lengths)
        ]
    if field.kind == "leaf":
        if len(lengths) > 1:
            return encoder.encode_cut(cells, field, lengths)
        return [encoder.encode(cells, field)]
    values = vec.spread(cells.values, field, cells.present)
    if len(lengths) < 2:
        return _encode_nested(values, field, encoder.compression)
    edges = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    runs = (vec.sliced(values, field, start, end) for start, end in edges)
    return [chunk for run in runs for chunk in _encode_nested(run, field, encoder.compression)]


def _cut(cells: Cells, field: Node, lengths: Sequence[int]) -> Iterator[Cells]:
    row = 0
    value = 0
    for rows in lengths or (cells.rows,):
        present = None if cells.present is None else cells.present[row : row + rows]
        count = rows if present is None else int(present.sum())
        yield Cells(present, vec.sliced(cells.values, field, value, value + count))
        row += rows
        value += count


def _encode_nested(values: Vector, field: Node, compression: Compression) -> list[Chunk]:
    import pyarrow.parquet as pq  # slow to import, and most runs have no use for it

    array = to_arrow(values, field)
    sink = pa.BufferOutputStream()
    pq.write_table(
        pa.Table.from_arrays([array], schema=pa.schema([_field(field, array)])),
        sink,
        row_group_size=len(array),
        compression=compression,
        data_page_version="1.0",
        store_schema=False,
        # They would follow the physical type's order, which is wrong for some logical types.
        write_statistics=False,
    )
    file = sink.getvalue().to_pybytes()
    (group,) = FooterReader().parse(file).decode(wire.FileMetaData).row_groups
    chunks = []
    for meta in group.chunks:
        chunks.append(Chunk(meta, file[slice(*meta.extent)]))
        meta.move_to(wire.FIRST_CHUNK)
        meta.path = meta.path[1:]
        meta.size_statistics = None  # of which only a part was decoded
    return chunks


def _field(node: Node, array: pa.Array) -> pa.Field:
    return pa.field(node.name, array.type, nullable=not node.required)


def to_arrow(vector: Vector, node: Node) -> pa.Array:
    # A required field is null here only where its parent is.
    valid = None if node.required else vector.valid
    if node.kind == "leaf":
        data = arr.arrow(vector.data, valid)
        if vector.pool is None:
            return data
        if vector.distinct:
            return pa.DictionaryArray.from_arrays(data, vector.pool, safe=False)
        return vector.pool.take(data)
    children = list(map(to_arrow, vector.children, node.children))
    fields = list(map(_field, node.children, children))
    buffers = [arr.mask_to_bits(valid)]
    if node.kind == "struct":
        return pa.Array.from_buffers(pa.struct(fields), vector.length, buffers, children=children)
    if node.kind == "map":
        children = [pa.StructArray.from_arrays(children, fields=fields)]
    kind = pa.map_(*fields) if node.kind == "map" else pa.list_(fields[0])
    buffers.append(arr.arrow(vector.data).cast(pa.int32()).buffers()[1])
    return pa.Array.from_buffers(kind, vector.length, buffers, children=children)
