"""The manifest of a version: its flat files, and the source parts whose rows each one holds.

These records are stored, in the state and in footers. Add fields with defaults, and change none.
"""

from __future__ import annotations

import hashlib
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Literal

from msgspec import Struct

from mapflat.parquet.schema import Node, Place
from mapflat.sources.snapshot import SourcePart

# The name of a dataset's own table, beside its child tables; and the suffix of its own folder.
MAIN_TABLE = ""
MAIN_FOLDER = ""

# Tells a file from the others of its version: its folder's suffix, and its path in that folder.
FileKey = tuple[str, str]
# Tells a set from every other that the dataset has had: its version, and its first file's path.
FileSetKey = tuple[str, str]

# The places where a rule has cast a part's values, each with the type that they had.
OwnTypes = tuple[tuple[Place, Node], ...]


class PartRecord(Struct, frozen=True, omit_defaults=True, gc=False):
    """A source part as it was when its rows were migrated."""

    # Stays the same when the part is touched or moved, and changes when it is written again.
    id: str
    path: str  # empty where format 1 left no record of the parts
    size: int
    stamp: str
    modified: float
    partition: str = ""
    # Of the content, where the stamp can change without it.
    checksum: str = ""
    # Counts the dataset's runs, so that parts are ordered without trusting a clock.
    batch: int = 0
    # What rules have left out of its rows.
    dropped: tuple[str, ...] = ()
    own_types: OwnTypes = ()
    table_partition: str = ""

    @classmethod
    def of(cls, part: SourcePart, batch: int) -> PartRecord:
        identity = f"{part.path}\0{part.size}\0{part.stamp}".encode(errors="surrogateescape")
        return cls(
            id=hashlib.sha256(identity).hexdigest()[:16],
            path=part.path,
            size=part.size,
            stamp=part.stamp,
            modified=part.modified,
            partition=part.partition,
            batch=batch,
            table_partition=part.table_partition,
        )

    def is_listed_as(self, part: SourcePart) -> bool:
        """Whether a listing shows the part at this path unchanged."""
        return self.stamp == part.stamp and self.size == part.size


class RowRange(Struct, frozen=True, omit_defaults=True, gc=False):
    """Consecutive rows of a flat file, and the part that they came from.

    Format 1 did not record where one part ends, so a range of its files can have several.
    """

    parts: tuple[PartRecord, ...]
    rows: int
    # How many of the part's rows lie in earlier files.
    offset: int = 0

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(part.id for part in self.parts)


class RowNumbers(Struct, frozen=True, array_like=True, gc=False):
    """The numbers of a row group's rows, from `first` on. Rows keep them when they are copied."""

    first: int
    rows: int


# By table, an item for each row group of the main table. A child table has no row group of its
# own for one of those that has no items.
RowGroups = dict[str, tuple[RowNumbers, ...]]


class OutputFile(Struct, frozen=True, gc=False):
    suffix: str  # added to the dataset's name, it names the file's folder
    path: str  # within that folder
    size: int
    sha256: str
    rows: int
    stamp: str = ""

    @property
    def key(self) -> FileKey:
        return self.suffix, self.path

    @property
    def partition(self) -> str:
        """The Hive folder that the file lies in, which is empty at the top."""
        return self.path.rpartition("/")[0]

    def within_dest(self, dataset: str) -> str:
        return f"{dataset}{self.suffix}/{self.path}"


class PartVerdict(Struct, frozen=True, omit_defaults=True, gc=False):
    """What `verify` found when it compared a part with its flat rows."""

    status: Literal["verified", "differs"]
    time: datetime


class FileSet(Struct, frozen=True, omit_defaults=True):
    """The files that hold the same source rows: one in each of the dataset's folders.

    Format 1 divided each table into files on its own, so there a set is all files of a partition.
    """

    version: str  # the one that wrote the files; later versions share them
    schema: str  # the version that first had their columns
    partition: str
    ranges: tuple[RowRange, ...]
    row_groups: RowGroups
    files: tuple[OutputFile, ...]
    verdicts: dict[str, PartVerdict] = {}  # by part id
    # If so, `row_groups` goes by folder, with a single item for all of its rows.
    is_format_1: bool = False

    @property
    def key(self) -> FileSetKey:
        return self.version, self.files[0].path

    @property
    def rows(self) -> int:
        return sum(row_range.rows for row_range in self.ranges)

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def parts(self) -> Iterator[PartRecord]:
        for row_range in self.ranges:
            yield from row_range.parts


def parts_of(file_sets: Iterable[FileSet]) -> dict[str, PartRecord]:
    """The parts by id, in row order. A large part can lie in several sets."""
    return {
        part.id: part
        for file_set in file_sets
        for row_range in file_set.ranges
        for part in row_range.parts
    }


def files_of(file_sets: Iterable[FileSet]) -> tuple[OutputFile, ...]:
    """The files, one folder after another."""
    by_folder: dict[str, list[OutputFile]] = {}
    for file_set in file_sets:
        for file in file_set.files:
            by_folder.setdefault(file.suffix, []).append(file)
    return tuple(file for files in by_folder.values() for file in files)


def rows_by_parts(ranges: Iterable[RowRange]) -> Counter[tuple[str, ...]]:
    """The rows of each part, or of each run of parts that format 1 did not tell apart, by ids."""
    rows: Counter[tuple[str, ...]] = Counter()
    for row_range in ranges:
        rows[row_range.ids] += row_range.rows
    return rows


def told_apart(row_range: RowRange, total: int, rows_of_part: dict[str, int]) -> list[RowRange]:
    """A range of several parts, divided wherever the known row counts, by part id, allow it.

    The parts have `total` rows, some of which may lie in other files.
    """
    if len(row_range.parts) == 1:
        return [row_range]
    first = row_range.offset
    end = first + row_range.rows
    ranges = []
    start = 0
    for whole in _divided(row_range.parts, total, rows_of_part):
        rows_here = min(start + whole.rows, end) - max(start, first)
        starts_here = first <= start < end or start == end == total
        if rows_here > 0 or (whole.rows == 0 and starts_here):
            ranges.append(RowRange(whole.parts, rows_here, offset=max(first - start, 0)))
        start += whole.rows
    return ranges


def _divided(
    parts: Sequence[PartRecord], total: int, rows_of_part: dict[str, int]
) -> list[RowRange]:
    """A range for each part of known length at either end, and one for all between them."""
    middle = deque(parts)
    leading: list[RowRange] = []
    trailing: list[RowRange] = []
    while len(middle) > 1 and middle[0].id in rows_of_part:
        part = middle.popleft()
        leading.append(RowRange((part,), rows_of_part[part.id]))
    while len(middle) > 1 and middle[-1].id in rows_of_part:
        part = middle.pop()
        trailing.append(RowRange((part,), rows_of_part[part.id]))
    rows_left = total - sum(row_range.rows for row_range in (*leading, *trailing))
    return [*leading, RowRange(tuple(middle), rows_left), *reversed(trailing)]
