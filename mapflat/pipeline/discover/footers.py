"""Reading the footers of source parts, for their schemas and the sizes of their row groups."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from msgspec import Struct, field
from msgspec.structs import replace

from mapflat.descriptions.int96 import Int96Zones
from mapflat.descriptions.pandas import RangeColumn
from mapflat.descriptions.source import PartFooter
from mapflat.errors import MapflatError, NotReadyError, RefusedError
from mapflat.parquet import wire
from mapflat.parquet.footer import FileSchema, Footer, FooterReader, read_tail
from mapflat.parquet.footer_checks import checked_outline
from mapflat.parquet.julian import Calendar, calendar_of
from mapflat.parquet.schema import Node, Place
from mapflat.pipeline.discover.descriptions import PartDescriber, PartDescription
from mapflat.sources.snapshot import SourcePart
from mapflat.sources.tables.records import TableFile, unpacked
from mapflat.storage import Location

# About what the reader, the kernel and the digest hold at once for each stored value.
BYTES_PER_VALUE = 24
# The same for a key of a map whose rows share their keys, which is transposed and not sorted.
BYTES_PER_REGULAR_KEY = 6
# Strings are hashed, joined and escaped, each time into a new buffer.
STRING_COPIES = 6
_OTHER_COPIES = 2
_COPIES_BY_TYPE = {wire.Physical.BYTE_ARRAY.value: STRING_COPIES}


class RowGroupSizes(Struct, frozen=True, array_like=True, gc=False):
    """How large a source row group is, as stored and as decoded."""

    rows: int
    size: int
    chunks: int
    decoded_size: int  # the memory that flattening it takes
    largest_column: int  # the decoded size of its largest top-level column
    is_mostly_flat: bool = False  # whether top-level leaves take up over half of its size
    deleted: bytes = b""  # the packed positions of the rows that a table deletes; not in `rows`
    # Once it has been decoded to measure it: its rows as batches that each fit a unit's memory.
    measured_batches: tuple[int, ...] = ()

    @property
    def stored_rows(self) -> int:
        return self.rows + len(unpacked(self.deleted)) if self.deleted else self.rows


class Part(Struct, frozen=True, array_like=True, gc=False):
    """A source file, with what its footer says that planning and decoding need."""

    path: str
    partition: str
    size: int
    footer_checksum: int
    calendar: Calendar
    row_groups: tuple[RowGroupSizes, ...]
    range_column: RangeColumn | None = None
    wall_clock: tuple[Place, ...] = ()  # its INT96 leaves that hold times without a zone
    # The fields of its table that it lacks and that have a value all the same.
    constants: tuple[tuple[Place, bytes], ...] = ()

    @property
    def rows(self) -> int:
        return sum(group.rows for group in self.row_groups)

    def require_footer(self, footer: Footer) -> None:
        """Raise unless this is still the footer that discover read."""
        if footer.checksum != self.footer_checksum:
            raise _changed_or_vanished(self.path)


class SourceFooters(Struct):
    """What the footers of some parts say."""

    parts: list[Part] = []
    # Each distinct schema, with the first part that has it.
    variants: dict[Node, str] = {}
    decoded_sizes: Counter[str] = field(default_factory=Counter)  # by top-level column
    descriptions: dict[str, PartDescription] = {}
    table_files: dict[str, TableFile] = {}

    def add(self, later: SourceFooters) -> None:
        self.parts += later.parts
        for root, path in later.variants.items():
            self.variants.setdefault(root, path)
        self.decoded_sizes.update(later.decoded_sizes)
        self.descriptions.update(later.descriptions)


def _changed_or_vanished(part: str) -> NotReadyError:
    return NotReadyError("the part changed or vanished during the run", "Run again.", part)


@contextmanager
def reading_part(path: str) -> Iterator[None]:
    """Name the part in any error that reading it raises."""
    try:
        yield
    except MapflatError as error:
        raise error.at(path) from None
    except FileNotFoundError:
        raise _changed_or_vanished(path) from None


def read_footers(folder: Location, entries: Sequence[SourcePart]) -> SourceFooters:
    """Read and check the footers of these parts of a folder dataset."""
    footers = SourceFooters()
    reader = FooterReader()
    describer = PartDescriber()
    zones = Int96Zones()
    checked_schemas: set[FileSchema] = set()
    last_root = None
    tails = folder.concurrently(lambda entry: read_tail(folder / entry.path, entry.size), entries)
    for entry in entries:
        with reading_part(entry.path):
            tail = next(tails)
            footer = reader.parse(tail)
            is_new_schema = footer.schema not in checked_schemas
            outline = checked_outline(footer, entry.size, new_schema=is_new_schema)
            checked_schemas.add(footer.schema)
            row_groups = tuple(
                sizes_of(group, footer.schema, footers.decoded_sizes)
                for group in outline.row_groups
            )
            summary = part_footer(entry.path, footer, outline)
            root, wall_clock = zones.of(footer.schema, summary.keys, outline.created_by)
            file = tail if len(tail) == entry.size else (folder / entry.path, entry.size)
            description = describer.describe(replace(summary, root=root), footer, file)
        part = Part(
            path=entry.path,
            partition=entry.partition,
            size=entry.size,
            footer_checksum=footer.checksum,
            calendar=summary.calendar,
            row_groups=row_groups,
            range_column=description.range_column,
            wall_clock=wall_clock,
        )
        footers.parts.append(part)
        footers.descriptions[entry.path] = description
        if description.root is not last_root:  # hashing a wide schema for every part is slow
            footers.variants.setdefault(description.root, entry.path)
            last_root = description.root
    return footers


def part_footer(path: str, footer: Footer, outline: wire.FileOutline) -> PartFooter:
    keys = outline.key_values
    texts = {k.decode(errors="replace"): v[:200].decode(errors="replace") for k, v in keys.items()}
    calendar = calendar_of(texts, outline.created_by.decode(errors="replace"))
    return PartFooter(path, keys, footer.schema.root, outline.num_rows, calendar)


def are_regular_keys(keys: wire.ChunkPlace) -> bool:
    """Whether a map's keys are short codes that compress to under a bit, so that they repeat."""
    return 8 * keys.size < keys.num_values and keys.uncompressed_size < 2 * keys.num_values


def sizes_of(group: wire.GroupOutline, schema: FileSchema, totals: Counter[str]) -> RowGroupSizes:
    """The sizes that a footer suggests. Each column's decoded size is also added to `totals`."""
    if group.num_rows == 0:
        return RowGroupSizes(rows=0, size=0, chunks=0, decoded_size=0, largest_column=0)
    chunks = [column.meta for column in group.columns if column.meta]
    if any(chunk.codec == wire.LZO for chunk in chunks):
        raise RefusedError("it is compressed with LZO", "Rewrite it with Snappy or zstd.")
    chunk_sizes = [
        chunk.num_values * BYTES_PER_VALUE
        + chunk.uncompressed_size * _COPIES_BY_TYPE.get(chunk.type, _OTHER_COPIES)
        for chunk in chunks
    ]
    size_before = [0, *itertools.accumulate(chunk_sizes)]
    column_sizes = {
        name: size_before[leaves.stop] - size_before[leaves.start]
        for name, leaves in schema.leaves.items()
    }
    for name, size in column_sizes.items():
        totals[name] = totals.get(name, 0) + size
    # Regular keys cost less only while they are flattened, so the totals count them in full.
    for leaf, name in schema.map_key_leaves.items():
        if are_regular_keys(chunks[leaf]):
            column_sizes[name] -= (
                chunk_sizes[leaf] - chunks[leaf].num_values * BYTES_PER_REGULAR_KEY
            )
    stored_size = sum(chunk.size for chunk in chunks)
    flat_size = sum(chunks[leaf].size for leaf in schema.top_level_leaves)
    return RowGroupSizes(
        rows=group.num_rows,
        size=stored_size,
        is_mostly_flat=2 * flat_size > stored_size,
        chunks=len(chunks),
        decoded_size=size_before[-1],
        largest_column=max(column_sizes.values(), default=0),
    )
