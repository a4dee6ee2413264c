"""What the footer keys of source parts say, read once for all the parts that say the same."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from mapflat.config import Settings
from mapflat.descriptions import columns, pandas
from mapflat.descriptions.columns import ColumnDescriptions, Statement
from mapflat.descriptions.common import as_text
from mapflat.descriptions.rows import Description
from mapflat.descriptions.source import PartFooter, describe_part
from mapflat.parquet import wire
from mapflat.parquet.footer import Footer
from mapflat.parquet.reader import PageReader, decoding, is_dictionary_coded
from mapflat.parquet.schema import Node, dotted
from mapflat.storage import Location

# Enough for most dictionary pages, so that the rest of a large chunk is not read.
_BUFFER_SIZE = 1 << 20


class PartDescription(Struct, frozen=True):
    """A part's schema, and what its footer keys say of its columns and rows."""

    # The part's schema, with a last column for a named RangeIndex.
    root: Node
    description: Description
    range_column: pandas.RangeColumn | None
    has_rows: bool


class PartDescriber:
    """Describes parts in turn. Neighbours share the records that they have in common."""

    def __init__(self) -> None:
        # The last part's footer, unless its description also came from its pages or has its name.
        self._last_summary: PartFooter | None = None
        self._last = PartDescription(Node(""), Description(), None, False)

    def describe(
        self, summary: PartFooter, footer: Footer, file: bytes | tuple[Location, int]
    ) -> PartDescription:
        """Describe the next part. `file` is all of its bytes, or its location and size."""
        last = self._last
        if self._says_the_same(summary):
            return last
        self._last_summary = summary

        def read_dictionary(column: str, enough: int | None) -> tuple[str, ...] | None:
            self._last_summary = None
            return _dictionary(file, footer, column, enough)

        described = describe_part(summary, read_dictionary)
        description = described.description
        if description.columns == last.description.columns:
            description = replace(description, columns=last.description.columns)
        root = summary.root
        if described.range_column:
            root = replace(root, children=(*root.children, described.range_column.field))
            if root == last.root:
                root = last.root
        if description.rows.by_part:
            self._last_summary = None
        self._last = PartDescription(root, description, described.range_column, summary.rows > 0)
        return self._last

    def _says_the_same(self, summary: PartFooter) -> bool:
        before = self._last_summary
        if before is None or before.root is not summary.root or before.keys != summary.keys:
            return False
        if before.is_rebased != summary.is_rebased:
            return False
        # A RangeIndex counts only if it has a label for each row.
        if pandas.KEY in summary.keys or self._last.description.columns.frame:
            return before.rows == summary.rows
        return bool(before.rows) == bool(summary.rows)


def _dictionary(
    file: bytes | tuple[Location, int], footer: Footer, column: str, enough: int | None
) -> tuple[str, ...] | None:
    """The values in a column's dictionary pages, in their order. None if it has no such pages."""
    (leaf,) = footer.schema.leaves[column]
    reader = PageReader(file, footer, [leaf], _BUFFER_SIZE)
    values: dict[bytes, None] = {}
    for number, group in enumerate(footer.decode(wire.FileMetaData).row_groups):
        if not group.num_rows:
            continue
        if not is_dictionary_coded(group.chunks[leaf]):
            return None
        with decoding():
            for batch in reader.batches(number, [leaf], 1):
                values.update(dict.fromkeys(batch.column(0).dictionary.to_pylist()))
                break
        if enough is not None and len(values) >= enough:
            break
    return tuple(map(as_text, values))


def describe_columns(
    parts: Mapping[str, PartDescription],
    root: Node,
    settings: Settings,
    dataset: str,
    published: Sequence[Statement] = (),
) -> ColumnDescriptions:
    """What the columns of the unified schema `root` mean in all the parts and published files."""
    # A part without rows has no values that could mean something else.
    with_rows = {name: part for name, part in parts.items() if part.has_rows}
    if with_rows or published:
        parts = with_rows
    # Parts that say the same share their records, and identity is quicker to hash than a schema.
    distinct: dict[tuple[int, int], Statement] = {}
    for name, part in parts.items():
        meanings = part.description.columns
        distinct.setdefault((id(part.root), id(meanings)), Statement(name, part.root, meanings))
    statements = [*published, *distinct.values()]
    return columns.merge(
        statements, root, lambda place: bool(settings.rule(dotted(place)).cast), dataset
    )
