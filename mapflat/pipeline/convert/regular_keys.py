"""Decoding maps without their keys, where those are stored in bytes that were decoded before.

Keys are *regular* if every row has the same ones in the same order. Row groups of equal length then
store them in equal bytes. Keys take a quarter of the time to decode a large map, and half for a
tiny one. Whatever does not fit the pattern is decoded in full.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from mapflat.parquet import arrays as arr
from mapflat.parquet import types, wire
from mapflat.parquet import vector as vec
from mapflat.parquet.conform import raw_leaf
from mapflat.parquet.footer import FileSchema
from mapflat.parquet.join import Excerpt, join, may_understate_sizes
from mapflat.parquet.keys import coded_keys
from mapflat.parquet.reader import PageReader
from mapflat.parquet.vector import Vector
from mapflat.pipeline.convert.open_row_groups import LargeRowGroup

# A chunk's leaf, codec, number of values and bytes. Under one schema they decide its keys.
_Signature = tuple[int, int, int, bytes]

# Taking a map apart and together again costs as much as the keys of a few tiny row groups do.
_FEWEST_TINY_GROUPS = 8
# Regular keys compress to next to nothing, but version 2 pages leave their levels as they are.
_FEWEST_KEYS_PER_BYTE = 4
# In bytes.
_MOST_REMEMBERED = 8 << 20
_SIZE_OF_A_SIGNATURE = 300


class _ProvenChunks:
    """The keys of a row, for chunks of one schema that were decoded and have those in every row.

    An entry is true for good, so threads may share it, and forgetting it costs only time.
    """

    def __init__(self) -> None:
        self._keys: dict[_Signature, Vector] = {}
        self._size = 0

    def keys_in(self, signature: _Signature) -> Vector | None:
        return self._keys.get(signature)

    def prove(self, maps: pa.Array, signatures: Sequence[_Signature]) -> Vector | None:
        """The keys of a row, if those of the maps that these chunks decoded to are regular."""
        keys = _keys_of_every_row(maps)
        if keys is None:
            return None
        if self._size > _MOST_REMEMBERED:
            self._keys = {}
            self._size = 0
        self._keys.update(dict.fromkeys(signatures, keys))
        self._size += keys.data.nbytes + keys.strings().nbytes
        self._size += sum(_SIZE_OF_A_SIGNATURE + len(data) for *_, data in signatures)
        return keys


# A worker's next unit is likely to have the keys of its last.
@functools.lru_cache(maxsize=2)
def _proven_chunks(schema: FileSchema) -> _ProvenChunks:
    return _ProvenChunks()


class KeySkipper:
    """Decodes the columns of a unit's row groups."""

    def __init__(self) -> None:
        # Where trying again would only decode the keys twice.
        self._irregular_leaves: set[tuple[FileSchema, int]] = set()

    def read_large(self, group: LargeRowGroup, leaves: range) -> pa.Array:
        """The top-level column that has these leaves."""
        chunk = group.chunks[leaves.start]
        may_be_regular = chunk.size * _FEWEST_KEYS_PER_BYTE < chunk.num_values
        has_string_keys = leaves.start in group.schema.string_key_leaves
        if not may_be_regular or not has_string_keys or may_understate_sizes(group.writer):
            return group.read(leaves)
        proven = _proven_chunks(group.schema)
        signature = (leaves.start, chunk.codec, chunk.num_values, group.reader.stored_bytes(chunk))
        keys = proven.keys_in(signature)
        if keys:
            maps = _with_keys(group.read(leaves[1:]), keys, chunk.num_values)
            if maps is not None:
                return maps
        maps = group.read(leaves)
        proven.prove(maps, [signature])
        return maps

    def read_tiny(
        self, excerpts: Sequence[Excerpt], schema: FileSchema, writer: bytes, names: Sequence[str]
    ) -> dict[str, pa.Array]:
        """Some top-level columns, given in the order of the schema, in all these row groups."""
        data, footer = join(excerpts, schema, writer)
        reader = PageReader(data, footer)
        leaves = [leaf for name in names for leaf in schema.leaves[name]]
        skipped: dict[int, tuple[Vector, int]] = {}  # by leaf: a row's keys, and the number in all
        if len(excerpts) >= _FEWEST_TINY_GROUPS and not may_understate_sizes(writer):
            for leaf in schema.string_key_leaves.intersection(leaves):
                if (schema, leaf) in self._irregular_leaves:
                    continue
                columns_of_leaf = (excerpt.group.columns[leaf] for excerpt in excerpts)
                chunks = [column.meta for column in columns_of_leaf if column.meta]
                keys = _keys_of_joined(reader, _proven_chunks(schema), leaf, chunks, data)
                if keys:
                    skipped[leaf] = keys, sum(chunk.num_values for chunk in chunks)
                else:
                    self._irregular_leaves.add((schema, leaf))

        decoded = reader.read_all([leaf for leaf in leaves if leaf not in skipped])
        columns = dict(zip(names, map(arr.unchunked, decoded.columns), strict=True))
        for leaf, (keys, count) in skipped.items():
            name = schema.map_key_leaves[leaf]
            maps = _with_keys(columns[name], keys, count)
            if maps is None:
                maps = arr.unchunked(reader.read_all(schema.leaves[name]).column(0))
            columns[name] = maps
        return columns


def _keys_of_joined(
    reader: PageReader,
    proven: _ProvenChunks,
    leaf: int,
    chunks: Sequence[wire.ChunkPlace],
    data: bytes,
) -> Vector | None:
    """The keys that all rows of a joined file have. It decodes one chunk of each new signature."""
    group_with: dict[_Signature, int] = {}
    for number, chunk in enumerate(chunks):
        start = chunk.start
        group_with[leaf, chunk.codec, chunk.num_values, data[start : start + chunk.size]] = number
    known = {signature: proven.keys_in(signature) for signature in group_with}
    candidates = set(filter(None, known.values()))
    new = [signature for signature, keys in known.items() if not keys]
    if new:
        decoded = reader.read_groups([group_with[signature] for signature in new], [leaf])
        new_keys = proven.prove(arr.unchunked(decoded.column(0)), new)
        if not new_keys:
            return None
        candidates.add(new_keys)
    first = candidates.pop()
    are_all_equal = all(first.strings().equals(other.strings()) for other in candidates)
    return first if are_all_equal else None


def _with_keys(values: pa.Array, keys: Vector, key_count: int) -> pa.ListArray | None:
    """Whole maps, from ones decoded without their keys. None if the two do not line up."""
    if _entries_in_every_row(values) != keys.length or len(values.values) != key_count:
        return None
    codes = arr.arrow(np.tile(keys.data, len(values)))
    fields = [
        pa.DictionaryArray.from_arrays(codes, keys.pool, safe=False),
        values.values.field(0),
    ]
    entries = pa.StructArray.from_arrays(fields, ["0", "1"])
    return pa.ListArray.from_arrays(values.offsets, entries)


def _entries_in_every_row(maps: pa.Array) -> int:
    """The number of entries that each of the maps has, or 0 if there is no such number."""
    if not isinstance(maps, pa.ListArray) or not len(maps) or maps.null_count:
        return 0
    count = len(maps.values) // len(maps)
    offsets = arr.numbers(maps.offsets, np.int32)
    return count if np.array_equal(offsets, np.arange(len(offsets)) * count) else 0


def _keys_of_every_row(maps: pa.Array) -> Vector | None:
    """The first row's keys, if they are regular."""
    count = _entries_in_every_row(maps)
    if not count:
        return None
    offsets = arr.numbers(maps.offsets, np.int32)
    keys = coded_keys(raw_leaf(maps.values.field(0), types.STRING), offsets)
    if not keys.distinct or not arr.is_periodic(keys.data, count):
        return None
    first_row = keys.with_data(keys.data[:count])
    return vec.deduplicated(vec.pooled(first_row.strings()))
