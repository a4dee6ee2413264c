"""Reading a state of format 1, whose versions list their files but not their parts.

The parts are in each version's audit entry. Nothing is written here: the state is stored in the
current format when a run next changes it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from mapflat.ledger import records
from mapflat.ledger.manifest import (
    MAIN_FOLDER,
    FileSet,
    OutputFile,
    PartRecord,
    RowGroups,
    RowNumbers,
    RowRange,
)
from mapflat.ledger.records import AuditEntry, Check, Failure, Figures, Inputs
from mapflat.sources.folder.files import partition_of
from mapflat.sources.snapshot import SourcePart
from mapflat.storage import Entry


class Version(Struct, frozen=True):
    id: str
    created: datetime
    run_id: str
    source_url: str
    source_columns: tuple[str, ...]
    inputs: Inputs
    files: tuple[OutputFile, ...]
    checks: tuple[Check, ...]
    figures: Figures
    notes: tuple[str, ...] = ()


class Switch(Struct, frozen=True):
    version: Version
    retained: tuple[Version, ...]
    audit: AuditEntry
    held: Version | None = None


class DatasetState(Struct, frozen=True):
    name: str
    current: Version | None = None
    retained: tuple[Version, ...] = ()
    held: Version | None = None
    failure: Failure | None = None
    switch: Switch | None = None
    strays: tuple[OutputFile, ...] = ()


# Gives the audit entry that published a version, from the version's id and time.
FindEntry = Callable[[str, datetime], AuditEntry | None]


def upgrade(state: DatasetState, find_entry: FindEntry) -> records.DatasetState:
    """The state in the current format."""

    def parts_behind(version: Version) -> tuple[Entry, ...]:
        if state.switch and state.switch.audit.id == version.id:
            return state.switch.audit.parts
        entry = find_entry(version.id, version.created)
        return entry.parts if entry else ()

    def upgraded(version: Version) -> records.Version:
        return _version(version, parts_behind(version))

    def retained(versions: tuple[Version, ...]) -> tuple[records.Version, ...]:
        # When each was replaced is not known. It was no later than the newest version was made.
        known = (state.current, state.held, *versions)
        times = [version.created for version in known if version]
        return tuple(replace(upgraded(version), replaced=max(times)) for version in versions)

    def hold(version: Version | None) -> records.Hold | None:
        if not version:
            return None
        parts = parts_behind(version)
        return records.Hold(version.id, version.inputs, version.source_columns, parts)

    switch = None
    if state.switch:
        switch = records.Switch(
            version=upgraded(state.switch.version),
            retained=retained(state.switch.retained),
            audit=state.switch.audit,
            held=hold(state.switch.held),
        )
    return records.DatasetState(
        name=state.name,
        current=upgraded(state.current) if state.current else None,
        retained=retained(state.retained),
        held=hold(state.held),
        failure=state.failure,
        switch=switch,
        unrecorded_files=state.strays,
    )


def lacks_parts(version: records.Version) -> bool:
    """Whether the version is of format 1, and its audit entry has been lost."""
    if not version.is_format_1:
        return False
    first_part = next(version.file_sets[0].parts)
    return not first_part.path


def with_parts(version: records.Version, parts: Sequence[Entry]) -> records.Version:
    """A version that lacks its parts, once they are known from elsewhere."""
    return replace(version, file_sets=_file_sets(version.id, version.files, version.figures, parts))


def _version(version: Version, parts: Sequence[Entry]) -> records.Version:
    return records.Version(
        id=version.id,
        created=version.created,
        run_id=version.run_id,
        source_url=version.source_url,
        source_columns=version.source_columns,
        inputs=version.inputs,
        settings=None,
        schema=version.id,
        batch=0,
        next_row=_rows_by_folder(version.files),
        file_sets=_file_sets(version.id, version.files, version.figures, parts),
        checks=version.checks,
        figures=version.figures,
        part_counts=records.PartCounts(added=version.figures.parts),
        notes=version.notes,
        has_format_1_columns=True,
    )


def _rows_by_folder(files: Sequence[OutputFile]) -> dict[str, int]:
    """The rows by folder suffix. Format 1's state does not say which table a folder has."""
    rows: Counter[str] = Counter()
    for file in files:
        rows[file.suffix] += file.rows
    return dict(rows)


def _dropped(figures: Figures) -> tuple[str, ...]:
    maps = [name for name, count in figures.dropped_entries.items() if count]
    return (*figures.dropped_columns, *(f"keys of {name}" for name in maps))


def _file_sets(
    version: str, files: Sequence[OutputFile], figures: Figures, entries: Sequence[Entry]
) -> tuple[FileSet, ...]:
    """A set for each partition. Rows were numbered through all the files, in their order."""
    dropped = _dropped(figures)
    by_partition: dict[str, list[OutputFile]] = {}
    for file in files:
        by_partition.setdefault(file.partition, []).append(file)

    # With `fold_partitions`, the parts of all Hive folders went into files at the top.
    is_folded = not any(file.partition for file in files)
    parts: dict[str, list[PartRecord]] = {}
    for entry in entries:
        part = PartRecord.of(SourcePart.of(entry, partition_of(entry.path)), batch=0)
        folder = "" if is_folded else part.partition
        parts.setdefault(folder, []).append(replace(part, dropped=dropped))

    file_sets = []
    first_rows: Counter[str] = Counter()
    for partition, partition_files in by_partition.items():
        rows = _rows_by_folder(partition_files)
        numbers: RowGroups = {
            suffix: (RowNumbers(first_rows[suffix], rows[suffix]),) for suffix in rows
        }
        first_rows.update(rows)
        unknown = PartRecord(
            id=f"{version}/{partition}",
            path="",
            size=0,
            stamp="",
            modified=0,
            partition=partition,
            dropped=dropped,
        )
        file_sets.append(
            FileSet(
                version=version,
                schema=version,
                partition=partition,
                ranges=(RowRange(tuple(parts.get(partition, [unknown])), rows[MAIN_FOLDER]),),
                row_groups=numbers,
                files=tuple(partition_files),
                is_format_1=True,
            )
        )
    return tuple(file_sets)
