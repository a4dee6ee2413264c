"""Reading the footers of source parts, for their schemas and the sizes of their row groups."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from msgspec import Struct
from msgspec.structs import replace

from mapflat.descriptions.pandas import RangeColumn
from mapflat.descriptions.source import PartFooter
from mapflat.errors import MapflatError, NotReadyError, RefusedError
from mapflat.parquet import wire
from mapflat.parquet.footer import FileSchema, Footer, FooterReader, read_tail
from mapflat.parquet.footer_checks import checked_outline
from mapflat.parquet.int96 import Int96Zones
from mapflat.parquet.julian import Calendar, calendar_of
from mapflat.parquet.schema import Node, Place
from mapflat.pipeline.discover.descriptions import PartDescriber, PartDescription
from mapflat.sources.snapshot import SourcePart
from mapflat.sources.tables.records import TableFile, unpacked
from mapflat.storage import Location

# About what the reader, the kernel and the digest hold at once for each stored value.
BYTES_PER_VALUE = 24
# Strings are hashed, joined and escaped, each time into a new buffer.
STRING_COPIES = 6
_COPIES = {wire.Physical.BYTE_ARRAY.value: STRING_COPIES}


class RowGroupSizes(Struct, frozen=True, array_like=True, gc=False):
    """How large a source row group is, as stored and as decoded."""

    rows: int
    size: int
    chunks: int
    decoded_size: int  # the memory that flattening it takes
    largest_column: int  # the decoded size of its largest top-level column
    deleted: bytes = b""  # the packed positions of the rows that a table deletes; not in `rows`
    # Once it has been decoded to measure it: its rows as batches that each fit a unit's memory.
    measured_batches: tuple[int, ...] = ()

    @property
    def stored_rows(self) -> int:
        return self.rows + len(unpacked(self.deleted)) if self.deleted else self.rows


class Part(Struct, frozen=True, array_like=True, gc=False):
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

    @property
    def groups(self) -> tuple[RowGroupSizes, ...]:
        return self.row_groups

    def require_footer(self, footer: Footer) -> None:
        """Raise unless this is still the footer that discover read."""
        if footer.checksum != self.footer_checksum:
            raise _changed_or_vanished(self.path)


@dataclass
class Footers:
    parts: list[Part] = field(default_factory=list)
    variants: dict[Node, str] = field(default_factory=dict)
    loads: Counter[str] = field(default_factory=Counter)
    descriptions: dict[str, PartDescription] = field(default_factory=dict)
    table_files: dict[str, TableFile] = field(default_factory=dict)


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


def read_footers(task: tuple[Location, tuple[SourcePart, ...]]) -> Footers:
    folder, entries = task
    found, reader = Footers(), FooterReader()
    seen: set[FileSchema] = set()
    describer = PartDescriber()
    last_root = None
    zones = Int96Zones()
    tails = folder.concurrently(lambda entry: read_tail(folder / entry.path, entry.size), entries)
    for entry in entries:
        with reading_part(entry.path):
            tail = next(tails)
            footer = reader.parse(tail)
            outline = checked_outline(footer, entry.size, new_schema=footer.schema not in seen)
            groups = tuple(
                group_of(group, footer.schema, found.loads) for group in outline.row_groups
            )
            said = part_footer(entry.path, footer, outline)
            root, wall_clock = zones.of(footer.schema, said.keys, outline.created_by)
            said = replace(said, root=root)
            file = tail if len(tail) == entry.size else (folder / entry.path, entry.size)
            described = describer.describe(said, footer, file)
        found.parts.append(
            Part(
                entry.path,
                entry.partition,
                entry.size,
                footer.checksum,
                said.calendar,
                groups,
                described.range_column,
                wall_clock,
            )
        )
        found.descriptions[entry.path] = described
        seen.add(footer.schema)
        if described.root is not last_root:
            found.variants.setdefault(described.root, entry.path)
            last_root = described.root
    return found


def part_footer(path: str, footer: Footer, outline: wire.FileOutline) -> PartFooter:
    keys = outline.key_values
    texts = {k.decode(errors="replace"): v[:200].decode(errors="replace") for k, v in keys.items()}
    calendar = calendar_of(texts, outline.created_by.decode(errors="replace"))
    return PartFooter(path, keys, footer.schema.root, outline.num_rows, calendar)


def group_of(group: wire.GroupOutline, schema: FileSchema, totals: Counter[str]) -> RowGroupSizes:
    chunks = [column.meta for column in group.columns if column.meta]
    leaves = schema.leaves
    if group.num_rows == 0:
        return RowGroupSizes(0, 0, 0, 0, 0)
    if any(chunk.codec == wire.LZO for chunk in chunks):
        raise RefusedError("it is compressed with LZO", "Rewrite it with Snappy or zstd.")
    each = (
        c.num_values * BYTES_PER_VALUE + _COPIES.get(c.type, 2) * c.uncompressed_size
        for c in chunks
    )
    sums = [0, *itertools.accumulate(each)]
    loads = {name: sums[own.stop] - sums[own.start] for name, own in leaves.items()}
    for name, load in loads.items():
        totals[name] = totals.get(name, 0) + load
    size = sum(chunk.size for chunk in chunks)
    return RowGroupSizes(
        group.num_rows, size, len(chunks), sums[-1], max(loads.values(), default=0)
    )
