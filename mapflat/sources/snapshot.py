"""A dataset as its source lists it at one moment."""

from __future__ import annotations

import hashlib
from functools import cached_property

import msgspec
from msgspec import Struct

from mapflat.errors import MapflatError
from mapflat.sources.tables.records import SourceTable
from mapflat.storage import Entry, Location


class SourcePart(Entry, frozen=True):
    """A file of a dataset. `partition` is the folders that its rows keep in the output."""

    partition: str = ""
    # In a Delta or Iceberg table, whose partition values are columns: the partition that it is in.
    table_partition: str = ""

    @classmethod
    def of(cls, entry: Entry, partition: str) -> SourcePart:
        return cls(entry.path, entry.size, entry.stamp, entry.modified, partition)


# Markers and checksums that writers leave beside their data. No row goes with them.
SIDE_FILE = "side file"


# The `grouping` of a dataset that is one file, or that has no parts.
NOT_GROUPED = ""


class Skipped(Struct, frozen=True):
    """A file or folder that is not taken as data. Its path is relative to SOURCE."""

    path: str
    reason: str
    by_rule: bool = False

    @property
    def is_side_file(self) -> bool:
        return self.reason == SIDE_FILE


class Dataset(Struct, frozen=True, dict=True):
    """The files that are migrated together, under one name."""

    name: str
    location: Location  # the file that it is, or its folder, which other datasets may share
    parts: tuple[SourcePart, ...]  # in natural order, with paths relative to `folder`
    is_file: bool = False
    skipped: tuple[Skipped, ...] = ()
    problem: MapflatError | None = None  # why it cannot be migrated as it stands
    grouping: str = NOT_GROUPED  # why its files are taken for one table
    # The table that it looks like a fragment of, where it stays apart because it was published so.
    fragment_of: str | None = None
    table: SourceTable | None = None  # if a log says which files and rows it has

    @property
    def folder(self) -> Location:
        return self.location.folder if self.is_file else self.location

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    @cached_property
    def fingerprint(self) -> str:
        """Changes when a part is added, removed or written again, and with a table's schema."""
        listed = [(part.path, part.size, part.stamp) for part in self.parts]
        content = repr(listed).encode()
        if self.table:
            content = msgspec.json.encode((sorted(listed), self.table.record.schema))
        return hashlib.sha256(content).hexdigest()[:16]
