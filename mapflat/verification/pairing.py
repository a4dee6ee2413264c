"""Which of the source's parts each run of flat rows is to be compared with.

The footers say whose rows a file has, and the state only adds what they cannot know. For files of
format 1, which do not say where a part ends, it may read the footers of the source's parts.
"""

from __future__ import annotations

from collections import Counter

from msgspec import Struct
from msgspec.structs import replace

from mapflat.ledger.assessment import Assessment
from mapflat.ledger.manifest import FileSet, PartRecord, RowRange, rows_by_parts
from mapflat.pipeline.discover.format_1_ranges import RangeCutter
from mapflat.sources.snapshot import Dataset, SourcePart
from mapflat.verification.published import PublishedSet

# The parts that have one run of flat rows: a single one, but for the ranges of format 1.
PartIds = tuple[str, ...]


class PartPairing(Struct, frozen=True, kw_only=True):
    """The published parts, each with its flat rows and, if it has one, its original."""

    sets: list[PublishedSet]  # all with ranges, and a part's rows in their order
    records: dict[str, PartRecord]  # of all published parts, by id
    originals: dict[str, SourcePart]  # by id. One may have been written again.
    # The ids of those whose rows format 1 did not tell apart from those of a part that has gone.
    inseparable: set[str]

    def is_unchanged(self, part_id: str) -> bool:
        return self.records[part_id].is_listed_as(self.originals[part_id])

    @property
    def comparable(self) -> set[str]:
        """The ids of the parts that can be compared cell by cell."""
        return self.originals.keys() - self.inseparable

    def comparable_groups(self) -> list[PartIds]:
        """The same in row order. Those of a range of format 1 go together or not at all."""
        return list(filter(self.comparable.issuperset, self.flat_rows))

    @property
    def flat_rows(self) -> Counter[PartIds]:
        """How many rows the output has of each part."""
        return rows_by_parts(_ranges_of(self.sets))

    def sets_of(self, part_ids: set[str]) -> list[PublishedSet]:
        def has_rows_of_them(file_set: PublishedSet) -> bool:
            return any(row_range.parts[0].id in part_ids for row_range in file_set.ranges)

        return list(filter(has_rows_of_them, self.sets))


def recorded_sets(assessment: Assessment) -> dict[tuple[str, str], FileSet]:
    """The file sets that the ledger has as current, by their keys."""
    file_sets = assessment.version.file_sets if assessment.version else ()
    return {file_set.key: file_set for file_set in file_sets}


def pair(sets: list[PublishedSet], assessment: Assessment) -> PartPairing:
    recorded = recorded_sets(assessment)
    sets = [
        _with_ranges(file_set, recorded.get(file_set.key), assessment.dataset) for file_set in sets
    ]
    # A part that was touched or moved since has a newer record in the ledger than in the footer.
    in_ledger = assessment.version.parts if assessment.version else {}
    records = {}
    for row_range in _ranges_of(sets):
        for record in row_range.parts:
            records[record.id] = in_ledger.get(record.id, record)
    originals = _originals(records, in_ledger, assessment)

    gone = records.keys() - originals.keys()
    unchanged = {
        part_id for part_id, part in originals.items() if records[part_id].is_listed_as(part)
    }
    cutter = RangeCutter(_ranges_of(sets), assessment.dataset, unchanged, wherever=gone)
    sets = _in_row_order(
        [replace(file_set, ranges=cutter.cut(file_set.ranges)) for file_set in sets]
    )
    inseparable: set[str] = set()
    for row_range in _ranges_of(sets):
        if not gone.isdisjoint(row_range.ids):
            inseparable |= set(row_range.ids) - gone
    return PartPairing(sets=sets, records=records, originals=originals, inseparable=inseparable)


def _originals(
    records: dict[str, PartRecord], in_ledger: dict[str, PartRecord], assessment: Assessment
) -> dict[str, SourcePart]:
    """By id, the listed part that stands for each of `records` that has one.

    Several published parts may have had one path. The part that is listed there goes to the one
    that it still is, or else to one that it has overwritten.
    """
    listed = {part.path: part for part in assessment.dataset.parts}
    # These left their path free, so a part that is there now is a new one.
    departed = assessment.state.gone | assessment.state.retired
    unchanged = {
        record.path: record
        for record in in_ledger.values()
        if record.id not in assessment.without_original
    }
    overwritten: dict[str, PartRecord] = {}
    for record in records.values():
        if record.path not in listed:
            continue
        if record.is_listed_as(listed[record.path]):
            unchanged[record.path] = record
        elif record.id not in departed:
            overwritten[record.path] = record
    by_path = overwritten | unchanged
    return {record.id: listed[path] for path, record in by_path.items() if record.id in records}


def _with_ranges(file_set: PublishedSet, record: FileSet | None, dataset: Dataset) -> PublishedSet:
    """The set with the best account of whose rows it has. Only format 1 needs more than its footer.

    The ledger's `record` tells such rows apart, as far as it has learnt to. Without one, the set
    stands for all that its partition lists.
    """
    if file_set.ranges and all(len(row_range.parts) == 1 for row_range in file_set.ranges):
        return file_set
    if record and record.ranges[0].parts[0].path:
        return replace(file_set, ranges=record.ranges)
    if file_set.ranges:
        return file_set

    is_folded = not file_set.partition
    listed = [part for part in dataset.parts if is_folded or part.partition == file_set.partition]
    parts = [PartRecord.of(part, batch=0) for part in listed]
    if not parts:
        made_up_id = f"{file_set.version}/{file_set.partition}"
        parts.append(PartRecord(id=made_up_id, path="", size=0, stamp="", modified=0))
    return replace(file_set, ranges=(RowRange(tuple(parts), file_set.rows()),))


def _in_row_order(sets: list[PublishedSet]) -> list[PublishedSet]:
    """The sets, so that one that goes on with another's last part comes right after that."""
    # Those that begin in the middle of a part, by the part's id and their first row in it.
    sequels: dict[tuple[str, int], PublishedSet] = {}
    openers = []
    for file_set in sets:
        first = file_set.ranges[0]
        if first.offset:
            sequels[first.parts[0].id, first.offset] = file_set
        else:
            openers.append(file_set)

    ordered = []
    for opener in openers:
        following: PublishedSet | None = opener
        while following:
            ordered.append(following)
            last = following.ranges[-1]
            following = sequels.pop((last.parts[0].id, last.offset + last.rows), None)
    return [*ordered, *sequels.values()]


def _ranges_of(sets: list[PublishedSet]) -> list[RowRange]:
    return [row_range for file_set in sets for row_range in file_set.ranges]
