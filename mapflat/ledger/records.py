"""A dataset's state and its audit entries.

Their JSON is a released format: add fields with defaults, and change none.
"""

from __future__ import annotations

import os
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal

import msgspec
from msgspec import Struct

from mapflat.config.settings import Placement, Settings
from mapflat.ledger.manifest import FileSet, OutputFile, PartRecord, files_of, parts_of
from mapflat.sources.tables.records import TableRecord, TableSnapshot
from mapflat.storage import Entry
from mapflat.text import counted

# Of the state and the column map. Audit entries and the list of names have only gained fields.
FORMAT = 2
AUDIT_FORMAT = 1

_PLACEMENT_SETTINGS = ("format", "dest_catalog", "dest_namespace")

CheckName = Literal["row_count", "format_version", "flat_schema", "content"]
CHECK_NAMES: tuple[CheckName, ...] = ("row_count", "format_version", "flat_schema", "content")

AuditOutcome = Literal[
    "published", "refused", "failed", "rolled_back", "expired", "pruned", "verified", "differs",
    "retired",
]  # fmt: skip


def now() -> datetime:
    return datetime.now(UTC)


def new_id() -> str:
    """An id for a run, attempt or version, which sorts by time."""
    return f"{now():%Y%m%dT%H%M%S}-{os.urandom(4).hex()}"


class Check(Struct, frozen=True):
    name: CheckName
    passed: bool
    detail: str


class Figures(Struct, frozen=True):
    """The size of a version, and what the run that made it counted."""

    parts: int = 0
    source_bytes: int = 0
    source_columns: int = 0
    schemas: int = 0
    rows: int = 0
    columns: int = 0
    output_bytes: int = 0
    units: int = 0
    units_resumed: int = 0
    keys: int = 0
    keys_sampled: int | None = None  # None where no sample was taken
    keys_missed: int | None = None
    key_density: float | None = None  # the fraction of key columns' cells that a row has
    json_columns: int = 0
    companion_columns: int = 0
    shadowed_entries: int = 0
    dropped_columns: tuple[str, ...] = ()
    dropped_entries: dict[str, int] = {}
    seconds: dict[str, float] = {}  # by stage
    # What the run read from the source.
    rows_converted: int = 0
    bytes_converted: int = 0


class PartCounts(Struct, frozen=True):
    """What became of a dataset's parts since the run before."""

    added: int = 0
    replaced: int = 0  # their rows gave way to those of newer parts
    expired: int = 0  # they have gone from the source, and their rows stay
    removed: int = 0  # they have gone from the source, and their rows went with them
    kept: int = 0

    def __str__(self) -> str:
        removed = f", {self.removed:,} removed" if self.removed else ""
        return (
            f"{counted(self.added, 'part')} added, {self.replaced:,} replaced, "
            f"{self.expired:,} expired{removed}, {self.kept:,} kept"
        )


class Inputs(Struct, frozen=True):
    """The fingerprints of a source and of the settings that apply to it."""

    source: str
    settings: str


class Version(Struct, frozen=True, kw_only=True, dict=True):
    """One checked state of a dataset's output. It shares unchanged files with the one before."""

    id: str
    created: datetime
    run_id: str
    source_url: str
    # The source's dotted column paths, to tell which column rules concern the dataset.
    source_columns: tuple[str, ...]
    inputs: Inputs
    settings: dict[str, Any] | None  # None in format 1, which has only their fingerprint
    schema: str  # the version that first had these columns
    batch: int
    next_row: dict[str, int]  # by table, the first row number that is free
    file_sets: tuple[FileSet, ...]
    checks: tuple[Check, ...]
    figures: Figures
    part_counts: PartCounts = PartCounts()
    notes: tuple[str, ...] = ()
    columns_removed: tuple[str, ...] = ()  # against the version before
    table: TableRecord | None = None  # if the source is a Delta or Iceberg table
    # Whether its columns go back to format 1, and so can have that release's faults.
    has_format_1_columns: bool = False
    # Of a retained version: when it was replaced, and whether all of its files are still kept.
    replaced: datetime | None = None
    is_whole: bool = True

    @property
    def is_format_1(self) -> bool:
        return self.settings is None

    @cached_property
    def files(self) -> tuple[OutputFile, ...]:
        return files_of(self.file_sets)

    @property
    def suffixes(self) -> list[str]:
        """The suffixes of the version's folders."""
        return list(dict.fromkeys(file.suffix for file in self.files))

    def sizes(self, suffix: str) -> dict[str, int]:
        """The sizes of one folder's files, by path."""
        return {file.path: file.size for file in self.files if file.suffix == suffix}

    @cached_property
    def placement(self) -> Placement:
        settings = self.settings or {}
        given = {name: settings[name] for name in _PLACEMENT_SETTINGS if name in settings}
        return msgspec.convert(given, Settings).placement()

    @cached_property
    def parts(self) -> dict[str, PartRecord]:
        """The parts whose rows the version has, by id."""
        return parts_of(self.file_sets)


class SchemaChanges(Struct, frozen=True):
    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    retyped: tuple[str, ...] = ()
    redefined: tuple[str, ...] = ()  # the names that a rename gave to another column


class AuditEntry(Struct, frozen=True, kw_only=True):
    """One event in a dataset's audit trail. docs/audit.md describes the fields."""

    format: int = AUDIT_FORMAT
    id: str
    time: datetime
    dataset: str
    run_id: str
    outcome: AuditOutcome
    message: str = ""
    version: str | None = None
    source_url: str
    inputs: Inputs
    source_table: TableSnapshot | None = None
    parts: tuple[Entry, ...] = ()
    part_counts: PartCounts | None = None
    # The paths of the parts that were added, replaced, expired or removed.
    part_changes: dict[str, tuple[str, ...]] = {}
    skipped: dict[str, str] = {}
    settings: dict[str, Any] = {}
    software: dict[str, str] = {}
    checks: tuple[Check, ...] = ()
    outputs: tuple[OutputFile, ...] = ()
    schema_changes: SchemaChanges = SchemaChanges()
    figures: Figures = Figures()


class Failure(Struct, frozen=True):
    """The last attempt, if it did not publish."""

    time: datetime
    inputs: Inputs
    status: Literal["refused", "failed"]
    message: str
    # Whether the same source and settings might succeed later, as after an outage.
    transient: bool
    attempts: int = 1


class Hold(Struct, frozen=True):
    """What a rollback withdrew. It is not made again until a part or a setting is new."""

    version: str
    inputs: Inputs
    source_columns: tuple[str, ...]
    parts: tuple[Entry, ...]


class Switch(Struct, frozen=True):
    """A change of the published or retained files that has begun. Any run finishes it."""

    version: Version
    retained: tuple[Version, ...]
    audit: AuditEntry
    held: Hold | None = None
    gone: frozenset[str] = frozenset()


class DatasetState(Struct, frozen=True, kw_only=True):
    """All that DEST knows of a dataset now. It is replaced whole, under the dataset's lock."""

    format: int = FORMAT
    name: str
    current: Version | None = None
    retained: tuple[Version, ...] = ()  # the most recently replaced first
    held: Hold | None = None
    failure: Failure | None = None
    switch: Switch | None = None
    # The ids of the parts that a run found gone, and of those that `retire` listed.
    gone: frozenset[str] = frozenset()
    retired: frozenset[str] = frozenset()
    # The parts that a run failed on and none has migrated since: their partitions, by path.
    refused_parts: dict[str, str] = {}
    # Files of ours in the output folders that no version accounts for. They may be replaced.
    unrecorded_files: tuple[OutputFile, ...] = msgspec.field(default=(), name="strays")

    @property
    def newest_version(self) -> Version | None:
        """The version that is published, or that will be once the switch is finished."""
        return self.switch.version if self.switch else self.current

    def is_settled_on(self, version: Version) -> bool:
        """Whether this version is the published one, and no switch has begun."""
        return not self.switch and self.current is not None and self.current.id == version.id


def entries_of(parts: dict[str, PartRecord]) -> tuple[Entry, ...]:
    """Parts as the audit trail lists them, but for those whose path format 1 did not record."""
    return tuple(
        Entry(part.path, part.size, part.stamp, part.modified)
        for part in parts.values()
        if part.path
    )
