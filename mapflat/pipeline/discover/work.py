"""What a run has to do: which parts it reads, and which published files it writes again.

Whatever is marked as superseded here is missing from the next version unless it is in `to_read`.
It reads a few footers of parts, and writes nothing.
"""

from __future__ import annotations

from functools import cached_property

from msgspec import Struct

from mapflat.errors import RefusedError
from mapflat.ledger.assessment import Assessment
from mapflat.ledger.diff import Change
from mapflat.ledger.manifest import FileSet, PartRecord, parts_of
from mapflat.ledger.records import Version
from mapflat.pipeline.discover.format_1_ranges import with_parts_told_apart
from mapflat.pipeline.discover.table_footers import stores_added_fields
from mapflat.sources.snapshot import SourcePart


class Work(Struct, frozen=True, kw_only=True, dict=True):
    """The parts to read and the sets to write. A first migration has no version, and adds all."""

    batch: int = 0  # the number of this run among the dataset's
    version: Version | None = None
    change: Change
    # Whether every row is encoded again: under other rules, or in a forced run.
    encodes_all: bool = False
    # Whether a table's schema has changed such that its published rows read differently now.
    has_other_columns: bool = False
    # The parts to decode in their listed order, each with its record in the new version.
    to_read: dict[SourcePart, PartRecord]
    # The ids of the published parts whose flat rows are not used: they leave, or are read again.
    superseded: set[str] = set()
    # The published sets, each in one of these: written again, left as they are, or beyond repair.
    touched: list[FileSet] = []
    untouched: list[FileSet] = []
    lost: list[FileSet] = []
    # The lost sets that a forced run goes on without. They are among `touched`.
    given_up: list[FileSet] = []
    # The keys of the sets that cannot be read.
    damaged: set[tuple[str, str]] = set()

    @cached_property
    def staying_parts(self) -> list[PartRecord]:
        """The parts whose rows go from the published files into the new version."""
        given_up = {file_set.key for file_set in self.given_up}
        touched = [file_set for file_set in self.touched if file_set.key not in given_up]
        parts = parts_of([*touched, *self.untouched, *self.lost]).values()
        return [part for part in parts if part.id not in self.superseded]

    @property
    def partitions(self) -> set[str]:
        """The partitions of the new version's parts."""
        return {part.partition for part in (*self.staying_parts, *self.to_read.values())}


def plan_work(assessment: Assessment) -> Work:
    """The work that the source's change calls for. Raises the refusal, if a run must not act."""
    change = assessment.change
    version = assessment.version
    batch = _next_batch(assessment)
    to_read = {part: PartRecord.of(part, batch) for part in change.added}
    if not version:
        return Work(change=change, to_read=to_read)

    has_other_columns = _has_other_columns(assessment)
    encodes_all = assessment.force or assessment.settings_changed or has_other_columns
    lost = [] if assessment.force else assessment.lost
    # Whatever has happened to the parts of a lost set waits until it is restored or given up.
    frozen = parts_of(lost).keys()
    leaving = change.leaving - frozen
    for old_id, part in change.rewritten.items():
        if old_id not in frozen:
            to_read[part] = PartRecord.of(part, batch)

    # The published parts that are still in the source as they were, by id.
    originals = {record.id: record for record in change.kept if record.id not in frozen}
    damaged = {file_set.key for file_set in assessment.damage.file_sets}
    read_again = originals.keys() & parts_of(assessment.damage.file_sets)
    if encodes_all:
        read_again = set(originals)

    superseded = leaving | read_again
    touched, untouched = _touched_and_untouched(
        version, lost=lost, damaged=damaged, superseded=superseded, encodes_all=encodes_all
    )
    # Only the files record the columns, so one must still have them all when the newest leave.
    has_all_columns = any(file_set.schema == version.schema for file_set in (*untouched, *lost))
    if untouched and not has_all_columns and not to_read and not read_again:
        touched.append(untouched.pop())

    # Format 1 has ranges of several parts, which must be divided or else treated as one.
    readable = [file_set for file_set in touched if file_set.key not in damaged]
    divided = with_parts_told_apart(readable, assessment.dataset, originals, wherever=superseded)
    for file_set in divided.values():
        read_again = _read_as_whole_ranges(file_set, leaving, read_again, originals)
    touched = [divided.get(file_set.key, file_set) for file_set in touched]

    listed = {part.path: part for part in assessment.dataset.parts}
    for part_id in read_again:
        record = originals[part_id]
        to_read[listed[record.path]] = record

    work = Work(
        batch=batch,
        version=version,
        change=change,
        encodes_all=encodes_all,
        has_other_columns=has_other_columns,
        to_read={part: to_read[part] for part in assessment.dataset.parts if part in to_read},
        superseded=leaving | read_again,
        touched=touched,
        untouched=untouched,
        lost=lost,
        given_up=assessment.lost if assessment.force else [],
        damaged=damaged,
    )
    _require_progress(assessment, work)
    return work


def _next_batch(assessment: Assessment) -> int:
    """A number that no run has had. After a rollback, the withdrawn versions have the highest."""
    batches = [version.batch for version in assessment.state.retained]
    if assessment.version:
        batches.append(assessment.version.batch)
    return max(batches, default=-1) + 1


def _touched_and_untouched(
    version: Version,
    *,
    lost: list[FileSet],
    damaged: set[tuple[str, str]],
    superseded: set[str],
    encodes_all: bool,
) -> tuple[list[FileSet], list[FileSet]]:
    """The sets that are written again, and those that stay as they are. Lost ones are neither."""
    lost_keys = {file_set.key for file_set in lost}
    touched = []
    untouched = []
    for file_set in version.file_sets:
        if file_set.key in lost_keys:
            continue
        loses_rows = bool(superseded) and any(part.id in superseded for part in file_set.parts)
        # A table's log supplies the columns that an older file lacks.
        lacks_columns = file_set.schema != version.schema and not version.placement.is_table
        if encodes_all or loses_rows or lacks_columns or file_set.key in damaged:
            touched.append(file_set)
        else:
            untouched.append(file_set)
    return touched, untouched


def _require_progress(assessment: Assessment, work: Work) -> None:
    """Where published rows are lost, refuse a run that would change nothing or keep no row."""
    if not assessment.loss or work.to_read:
        return
    if not work.touched:
        raise assessment.loss
    if not work.staying_parts:
        remedy = "Restore a file from a backup, or set skip = true for the dataset."
        raise RefusedError(f"{assessment.loss.cause}, and no other row is left", remedy)


def _has_other_columns(assessment: Assessment) -> bool:
    """Whether a source table's schema has changed such that published rows read differently."""
    old = assessment.replaced_schema
    table = assessment.dataset.table
    if not old or not table:
        return False
    if not table.record.schema.only_adds_to(old):
        return True
    kept = [part for part in assessment.dataset.parts if part.path in assessment.records_by_path]
    return stores_added_fields(assessment.dataset, kept, old)


def _read_as_whole_ranges(
    file_set: FileSet, leaving: set[str], read_again: set[str], originals: dict[str, PartRecord]
) -> set[str]:
    """`read_again`, such that the flat rows of each range of several parts all stay or all go."""
    for row_range in file_set.ranges:
        if len(row_range.parts) == 1:
            continue
        staying = {part.id for part in row_range.parts} - leaving
        no_part_leaves = len(staying) == len(row_range.parts)
        if no_part_leaves:
            if not staying <= read_again:  # some have no original, so all keep their flat rows
                read_again = read_again - staying
        elif staying <= originals.keys():
            read_again = read_again | staying
        else:
            raise RefusedError(
                f"{file_set.files[0].path} has rows to replace and rows whose originals have "
                "gone, and format 1 did not record where one part ends",
                "Restore the originals of that file, or give the rewritten part another name.",
            )
    return read_again
