"""Which of the source's parts each run of flat rows is to be compared with."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace

from mapflat.ledger.assessment import Assessment
from mapflat.ledger.manifest import (
    FileSet,
    PartRecord,
    RowRange,
    rows_by_parts,
)
from mapflat.pipeline.discover.format_1_ranges import RangeCutter
from mapflat.sources.snapshot import SourcePart
from mapflat.verification.published import PublishedSet

# The parts that have one run of flat rows: a single one, but for the ranges of format 1.
PartIds = tuple[str, ...]


@dataclass
class Pairing:
    sets: list[PublishedSet]  # all with ranges, and a part's rows in their order
    # The original of each published part that has one, by id. It may have been written again.
    originals: dict[str, SourcePart] = field(default_factory=dict)
    records: dict[str, PartRecord] = field(default_factory=dict)  # all published parts
    # Those whose rows format 1 did not tell apart from those of a part that has gone.
    inseparable: set[str] = field(default_factory=set)

    def is_unchanged(self, part_id: str) -> bool:
        return self.records[part_id].is_listed_as(self.originals[part_id])

    @property
    def flat_rows(self) -> Counter[tuple[str, ...]]:
        return rows_by_parts(_ranges_of(self.sets))

    def sets_of(self, parts: set[str]) -> list[PublishedSet]:
        return [s for s in self.sets if any(r.parts[0].id in parts for r in s.ranges)]


def on_record(assessment: Assessment) -> dict[tuple[str, str], FileSet]:
    file_sets = assessment.version.file_sets if assessment.version else ()
    return {file_set.key: file_set for file_set in file_sets}


def pair(sets: list[PublishedSet], assessment: Assessment) -> Pairing:
    """The footers say whose rows a file has. The state only adds what they cannot know."""
    recorded = on_record(assessment)
    restamped = assessment.version.parts if assessment.version else {}
    sets = [_with_ranges(each, recorded, assessment) for each in sets]
    pairing = Pairing(sets)
    for row_range in _ranges_of(sets):
        pairing.records.update((p.id, restamped.get(p.id, p)) for p in row_range.parts)

    listed = {part.path: part for part in assessment.dataset.parts}
    name_is_free = assessment.state.gone | assessment.state.retired
    unchanged = {r.path: r for r in restamped.values() if r.id not in assessment.without_original}
    holders: dict[str, PartRecord] = {}
    for record in pairing.records.values():
        part = listed.get(record.path)
        if part and record.is_listed_as(part):
            unchanged[record.path] = record
        elif part and record.id not in name_is_free:
            holders[record.path] = record
    for path, record in (holders | unchanged).items():
        if record.id in pairing.records:
            pairing.originals[record.id] = listed[path]

    gone = pairing.records.keys() - pairing.originals.keys()
    unchanged_ids = set(filter(pairing.is_unchanged, pairing.originals))
    cutter = RangeCutter(_ranges_of(sets), assessment.dataset, unchanged_ids, wherever=gone)
    pairing.sets = _in_row_order([replace(each, ranges=cutter.cut(each.ranges)) for each in sets])
    for row_range in _ranges_of(pairing.sets):
        if not gone.isdisjoint(row_range.ids):
            pairing.inseparable |= set(row_range.ids) - gone
    return pairing


def _with_ranges(
    file_set: PublishedSet, recorded: dict[tuple[str, str], FileSet], assessment: Assessment
) -> PublishedSet:
    """The rows that format 1 wrote are told apart by the state, as far as it has learnt to.

    Without a record of its parts, a set of that format stands for all that its partition lists.
    """
    if file_set.ranges and all(len(each.parts) == 1 for each in file_set.ranges):
        return file_set
    record = recorded.get((file_set.version, file_set.path))
    if record and record.ranges[0].parts[0].path:
        return replace(file_set, ranges=record.ranges)
    if file_set.ranges:
        return file_set
    is_folded = not file_set.partition
    own = [p for p in assessment.dataset.parts if is_folded or p.partition == file_set.partition]
    unknown = PartRecord(f"{file_set.version}/{file_set.partition}", "", 0, "", 0)
    parts = tuple(PartRecord.of(part, batch=0) for part in own) or (unknown,)
    return replace(file_set, ranges=(RowRange(parts, file_set.rows()),))


def _in_row_order(sets: list[PublishedSet]) -> list[PublishedSet]:
    """A file that goes on with another's last part comes right after it, whatever its name."""
    sequels = {
        (each.ranges[0].parts[0].id, each.ranges[0].offset): each
        for each in sets
        if each.ranges[0].offset
    }
    ordered = []
    for each in sets:
        following: PublishedSet | None = None if each.ranges[0].offset else each
        while following:
            ordered.append(following)
            last = following.ranges[-1]
            following = sequels.pop((last.parts[0].id, last.offset + last.rows), None)
    return [*ordered, *sequels.values()]


def _ranges_of(sets: list[PublishedSet]) -> list[RowRange]:
    return [row_range for each in sets for row_range in each.ranges]
