"""Reading columns of which DuckDB cannot hold the 2,048 rows that it decodes at once.

DuckDB decodes each leaf's levels and values, page by page, and the rows are put together here from
the levels. It reads the chunks of the columns that it is asked for.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from mapflat.parquet import wire
from mapflat.parquet.footer import FileSchema, FooterReader, read_tail
from mapflat.parquet.schema import Node, Stored
from mapflat.parquet.struct_slices import leaf_count
from mapflat.verification.arrays import array_of, lists_of, structs_of
from mapflat.verification.engine import DuckDbEngine, SizedFile
from mapflat.verification.leaf_entries import EntryReader, LeafEntries, LeafLevels
from mapflat.verification.row_groups import row_groups_of
from mapflat.verification.verdict import DamagedError, UnreadableError

# A batch is there in blocks and joined, on both sides, and in what compares the two.
LARGE_BATCHES_PER_UNIT = 16


def read_large_rows(
    engine: DuckDbEngine, files: Sequence[SizedFile], columns: Sequence[int], batch_size: int
) -> Iterator[list[pa.Array]]:
    """Batches as from `DuckDbEngine.read`, of about `batch_size` bytes or else of one row.

    A map is a list of structs, and a leaf without a value in its batch has Arrow's null type.
    """
    footers = FooterReader()
    for file in files:
        tail = wire.MAGIC + file.footer if file.footer else read_tail(file.location, file.size)
        footer = footers.parse(tail)
        nodes = [footer.schema.root.children[position] for position in columns]
        leaves = _leaves_of(footer.schema, columns)
        leaf_size = batch_size // len(leaves) + 1
        for group in row_groups_of(footer, leaves.keys()):
            if not group.rows:
                continue
            leaf_rows = []
            for leaf, chunk in zip(leaves.values(), group.chunks, strict=True):
                blocks = EntryReader(engine, leaf, leaf_size).blocks(file.location.read, chunk)
                leaf_rows.append(_LeafRows(blocks, leaf, leaf_size))
            yield from _batches(nodes, leaf_rows, group.rows)


def _leaves_of(schema: FileSchema, columns: Sequence[int]) -> dict[int, LeafLevels]:
    """The leaves of some top-level columns, by their numbers in the file."""
    leaves: dict[int, LeafLevels] = {}
    for position in columns:
        stored = schema.stored.children[position]
        numbers = schema.leaves[stored.element.name]
        if len(numbers) != leaf_count(schema.root.children[position]):
            raise UnreadableError("it has a map without a value field")
        leaves.update(zip(numbers, _levels_below(stored, 0, 0), strict=True))
    return leaves


def _levels_below(stored: Stored, repetition: int, definition: int) -> Iterator[LeafLevels]:
    repetition += stored.repeated
    definition += stored.element.repetition in (wire.OPTIONAL, wire.REPEATED)
    if stored.is_leaf:
        yield LeafLevels(stored.element, repetition, definition)
    for child in stored.children:
        yield from _levels_below(child, repetition, definition)


class _LeafRows:
    """A leaf's entries, handed out by whole rows. A row begins at a repetition level of 0."""

    def __init__(self, blocks: Iterator[LeafEntries], leaf: LeafLevels, size: int) -> None:
        self._blocks = blocks
        self._leaf = leaf
        self._size = size
        self._waiting: list[LeafEntries] = []
        self._rows_begun = 0

    def whole_rows(self) -> int:
        """How many rows can be taken, after reading on until they fill the size. 0 at the end."""
        size = sum(block.size for block in self._waiting)
        while size < self._size or self._rows_begun < 2:
            block = next(self._blocks, None)
            if block is None:
                return self._rows_begun
            if not self._waiting and block.repetitions[0]:
                raise DamagedError("a chunk begins in the middle of a row")
            self._waiting.append(block)
            self._rows_begun += int(np.count_nonzero(block.repetitions == 0))
            size += block.size
        return self._rows_begun - 1

    def take(self, rows: int) -> LeafEntries:
        entries = LeafEntries.joined(self._waiting)
        self._rows_begun -= rows
        self._waiting = []
        if not self._rows_begun:
            return entries
        repetitions = entries.repetitions
        definitions = entries.definitions
        end = np.flatnonzero(repetitions == 0)[rows]
        values = int(np.count_nonzero(definitions[:end] == self._leaf.definition))
        self._waiting = [LeafEntries(repetitions[end:], definitions[end:], entries.values[values:])]
        return LeafEntries(repetitions[:end], definitions[:end], entries.values[:values])


def _batches(nodes: list[Node], leaves: list[_LeafRows], rows: int) -> Iterator[list[pa.Array]]:
    """The `rows` rows of one row group."""
    while rows:
        count = min(rows, *(leaf.whole_rows() for leaf in leaves))
        if not count:
            raise DamagedError("a chunk has fewer rows than its row group")
        entries = [leaf.take(count) for leaf in leaves]
        yield _fields(nodes, entries, depth=0, item_level=0, level=0)
        rows -= count
    if any(leaf.whole_rows() for leaf in leaves):
        raise DamagedError("a chunk has more rows than its row group")


def _fields(
    nodes: Sequence[Node], leaves: list[LeafEntries], *, depth: int, item_level: int, level: int
) -> list[pa.Array]:
    """An array for each of some sibling nodes, whose leaves are these.

    They lie in `depth` lists. The innermost has an item from the definition level `item_level` on,
    and their parent is not null from `level` on.
    """
    arrays = []
    start = 0
    for node in nodes:
        end = start + leaf_count(node)
        present_level = level + (not node.required)
        arrays.append(
            _array(node, leaves[start:end], depth=depth, item_level=item_level, level=present_level)
        )
        start = end
    if len(set(map(len, arrays))) > 1:
        raise DamagedError("the fields of a struct or a map have different lengths")
    return arrays


def _array(
    node: Node, leaves: list[LeafEntries], *, depth: int, item_level: int, level: int
) -> pa.Array:
    """The values of a node, which is not null from the definition level `level` on."""
    first = leaves[0]
    begins_value = (first.repetitions <= depth) & (first.definitions >= item_level)
    is_present = first.definitions[begins_value] >= level
    if node.kind == "leaf":
        if is_present.all():
            return first.values
        return first.values.take(array_of(np.cumsum(is_present) - 1, valid=is_present))
    if node.kind == "struct":
        fields = _fields(node.children, leaves, depth=depth, item_level=item_level, level=level)
        return structs_of(fields, is_present)

    begins_item = (first.repetitions <= depth + 1) & (first.definitions > level)
    lengths = np.add.reduceat(begins_item, np.flatnonzero(begins_value), dtype=np.int64)
    fields = _fields(node.children, leaves, depth=depth + 1, item_level=level + 1, level=level + 1)
    if lengths.sum() != len(fields[0]) or lengths[~is_present].any():
        raise DamagedError("its levels give items to a list that is not there")
    items = structs_of(fields) if node.kind == "map" else fields[0]
    return lists_of(lengths, items, is_present)
