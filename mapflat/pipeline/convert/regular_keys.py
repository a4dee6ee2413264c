"""Decoding maps without their keys, where those are stored in bytes that were decoded before.

Keys are *regular* if every row has the same ones in the same order. Row groups of equal length then
store them in equal bytes. Keys take a quarter of the time to decode a large map, and half for a
tiny one. Whatever does not fit the pattern is decoded in full.
"""

from __future__ import annotations

from collections import defaultdict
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

# A chunk's codec, number of values and bytes, which decide what it decodes to.
_Signature = tuple[int, int, bytes]

# Taking a map apart and together again costs as much as the keys of a few tiny row groups do.
_FEWEST_TINY_GROUPS = 8
# Regular keys compress to next to nothing, but version 2 pages leave their levels as they are.
_FEWEST_KEYS_PER_BYTE = 4


class KeySkipper:
    """Decodes the columns of a unit's row groups, and remembers the regular keys that it meets."""

    def __init__(self) -> None:
        self._by_key_leaf: dict[tuple[FileSchema, int], _RegularKeys] = defaultdict(_RegularKeys)

    def read_large(self, group: LargeRowGroup, leaves: range) -> pa.Array:
        """The top-level column that has these leaves."""
        chunk = group.chunks[leaves.start]
        may_be_regular = chunk.size * _FEWEST_KEYS_PER_BYTE < chunk.num_values
        has_string_keys = leaves.start in group.schema.string_key_leaves
        if not may_be_regular or not has_string_keys or may_understate_sizes(group.writer):
            return group.read(leaves)
        keys = self._by_key_leaf[group.schema, leaves.start]
        signature = (chunk.codec, chunk.num_values, group.reader.stored_bytes(chunk))
        if signature in keys.proven:
            maps = keys.with_values(group.read(leaves[1:]), chunk.num_values)
            if maps is not None:
                return maps
        maps = group.read(leaves)
        keys.prove(maps, [signature])
        return maps

    def read_tiny(
        self, excerpts: Sequence[Excerpt], schema: FileSchema, writer: bytes, names: Sequence[str]
    ) -> dict[str, pa.Array]:
        """Some top-level columns, given in the order of the schema, in all these row groups."""
        data, footer = join(excerpts, schema, writer)
        reader = PageReader(data, footer)
        leaves = [leaf for name in names for leaf in schema.leaves[name]]
        skipped: dict[int, int] = {}  # the number of keys, by leaf
        if len(excerpts) >= _FEWEST_TINY_GROUPS and not may_understate_sizes(writer):
            for leaf in schema.string_key_leaves.intersection(leaves):
                keys = self._by_key_leaf[schema, leaf]
                chunks = [excerpt.group.columns[leaf].meta for excerpt in excerpts]
                if keys.prove_joined(reader, leaf, list(filter(None, chunks)), data):
                    skipped[leaf] = sum(chunk.num_values for chunk in chunks if chunk)

        decoded = reader.read_all([leaf for leaf in leaves if leaf not in skipped])
        columns = dict(zip(names, map(arr.unchunked, decoded.columns), strict=True))
        for leaf, count in skipped.items():
            name = schema.map_key_leaves[leaf]
            maps = self._by_key_leaf[schema, leaf].with_values(columns[name], count)
            if maps is None:
                maps = arr.unchunked(reader.read_all(schema.leaves[name]).column(0))
            columns[name] = maps
        return columns


class _RegularKeys:
    """The keys of one map, and the chunks that are `proven` to have them in every row."""

    def __init__(self) -> None:
        self.proven: set[_Signature] = set()
        self._of_a_row: Vector | None = None
        self._has_failed = False

    def prove(self, maps: pa.Array, signatures: Sequence[_Signature]) -> bool:
        """Whether the maps that these key chunks decoded to have the regular keys."""
        of_a_row = _keys_of_every_row(maps)
        known = self._of_a_row or of_a_row
        if not of_a_row or not known or not of_a_row.strings().equals(known.strings()):
            self._has_failed = True
            return False
        self._of_a_row = known
        self.proven.update(signatures)
        return True

    def prove_joined(
        self, reader: PageReader, leaf: int, chunks: Sequence[wire.ChunkPlace], data: bytes
    ) -> bool:
        """The same for a leaf's chunks in a joined file. It decodes one of each new signature."""
        if self._has_failed:
            return False
        group_with: dict[_Signature, int] = {}
        for number, chunk in enumerate(chunks):
            start = chunk.start
            group_with[chunk.codec, chunk.num_values, data[start : start + chunk.size]] = number
        new = [signature for signature in group_with if signature not in self.proven]
        if not new:
            return True
        decoded = reader.read_groups([group_with[signature] for signature in new], [leaf])
        return self.prove(arr.unchunked(decoded.column(0)), new)

    def with_values(self, values: pa.Array, key_count: int) -> pa.ListArray | None:
        """Whole maps, from ones decoded without their keys. None if the two do not line up."""
        keys = self._of_a_row
        assert keys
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
