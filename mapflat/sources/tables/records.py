"""What a table's log says of one snapshot and of each of its files."""

from __future__ import annotations

import zlib
from typing import TYPE_CHECKING, Literal, Protocol

from msgspec import Struct
from msgspec.structs import replace

from mapflat.config import Settings
from mapflat.parquet.schema import Place
from mapflat.sources.tables.schema import Constant, TableSchema
from mapflat.storage import Location

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

TableFormat = Literal["delta", "iceberg"]
LOG_FOLDERS: dict[TableFormat, str] = {"delta": "_delta_log", "iceberg": "metadata"}

# The path of the only part of a table that has no file. It gives the output its columns.
NO_ROWS = "(no rows)"


class TableSnapshot(Struct, frozen=True, omit_defaults=True):
    """Names a state of a table. It is stored, in the state and in audit entries."""

    format: TableFormat
    id: str  # the table's identity, which a copy keeps
    snapshot: str  # Delta's version or Iceberg's snapshot id; empty before Iceberg's first

    def __str__(self) -> str:
        if self.format == "delta":
            return f"Delta version {self.snapshot}"
        return f"Iceberg snapshot {self.snapshot or 'none'}"


class TableRecord(Struct, frozen=True, omit_defaults=True):
    """What the ledger keeps of a table, beside its parts."""

    snapshot: TableSnapshot
    schema: TableSchema
    # Grows with each commit: Delta's newest version, or the time of Iceberg's metadata.
    log_position: int
    # Why the table must not be deleted even once this snapshot is verified; "" if it may.
    why_it_stays: str = ""
    # Stays the same for as long as the log's files and the settings for reading it do.
    log_stamp: str = ""


class DeleteFile(Struct, frozen=True):
    """Where the positions of a data file's deleted rows are stored."""

    kind: Literal["delta", "inline", "puffin", "parquet"]
    path: str  # relative to the table's folder; for an inline deletion vector, its text
    offset: int = 0  # of a Delta deletion vector in its file


class TableFile(Struct, frozen=True):
    """A live data file."""

    path: str  # relative to the table's folder
    partition: str  # the same for the files of one partition
    added: int  # tells the file from an earlier one of its name, and orders a partition's files
    # The values of its partition columns, which count where the file lacks those.
    partition_values: tuple[tuple[Place, Constant], ...] = ()
    deleted: bytes = b""  # as `packed` gives the positions
    # For `verify`, which reads the deletes itself: their files, and its name in those.
    delete_files: tuple[DeleteFile, ...] = ()
    logged_path: str = ""


class LogContents(Struct, frozen=True):
    """A snapshot as a library gives it."""

    record: TableRecord
    files: list[TableFile]

    def with_record(self, **changes: str) -> LogContents:
        return LogContents(replace(self.record, **changes), self.files)


class SourceLog(Protocol):
    """A table's log as it was when it was looked at, in a folder or in a catalog."""

    @property
    def folder(self) -> Location:
        """The table's folder."""

    @property
    def settings(self) -> Settings: ...

    @property
    def stamp(self) -> object:
        """A value that changes with each commit, and is known without reading the log."""

    def read(self) -> LogContents: ...


class SourceTable(Struct, frozen=True):
    """The Delta Lake or Iceberg table that a dataset is read from."""

    record: TableRecord
    log: SourceLog
    # None where the log is as the ledger knows it, and so was not read.
    contents: LogContents | None = None


def packed(positions: NDArray[np.int64]) -> bytes:
    """Distinct row positions in ascending order, in little space."""
    import numpy as np

    if not len(positions):
        return b""
    return zlib.compress(np.diff(positions, prepend=0).astype("<i8").tobytes(), 1)


def unpacked(positions: bytes) -> NDArray[np.int64]:
    """The row positions that `packed` was given."""
    import numpy as np

    steps = zlib.decompress(positions) if positions else b""
    return np.cumsum(np.frombuffer(steps, "<i8"))
