"""Format 1 did not record where one part's rows end in a file. The originals' footers can tell."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from mapflat.ledger.manifest import FileSet, RowRange, rows_by_parts, told_apart
from mapflat.pipeline.discover.footers import read_footers
from mapflat.sources.snapshot import Dataset


class RangeCutter:
    """Divides by part those of `ranges` that have several parts, one with an id in `wherever`.

    `unchanged` has the ids of the parts that the dataset still lists as they were migrated.
    """

    def __init__(
        self,
        ranges: Iterable[RowRange],
        dataset: Dataset,
        unchanged: Collection[str],
        wherever: set[str],
    ) -> None:
        joint_ranges = [
            row_range
            for row_range in ranges
            if _has_several_parts(row_range) and not wherever.isdisjoint(row_range.ids)
        ]
        self._totals = rows_by_parts(joint_ranges)
        parts = [part for row_range in joint_ranges for part in row_range.parts]
        paths = {part.id: part.path for part in parts if part.id in unchanged}
        self._rows_of_part: dict[str, int] = {}
        if paths:
            listed = {part.path: part for part in dataset.parts}
            footers = read_footers(dataset.folder, [listed[path] for path in paths.values()])
            for part_id, part in zip(paths, footers.parts, strict=True):
                self._rows_of_part[part_id] = part.rows

    def cut(self, ranges: Sequence[RowRange]) -> tuple[RowRange, ...]:
        divided = []
        for row_range in ranges:
            if row_range.ids in self._totals:
                divided += told_apart(row_range, self._totals[row_range.ids], self._rows_of_part)
            else:
                divided.append(row_range)
        return tuple(divided)


def with_parts_told_apart(
    file_sets: Sequence[FileSet], dataset: Dataset, unchanged: Collection[str], wherever: set[str]
) -> dict[tuple[str, str], FileSet]:
    """By key, the sets that have a range of several parts, with such ranges divided by part."""
    joint_sets = [
        file_set for file_set in file_sets if any(map(_has_several_parts, file_set.ranges))
    ]
    ranges = [row_range for file_set in joint_sets for row_range in file_set.ranges]
    cutter = RangeCutter(ranges, dataset, unchanged, wherever)
    return {
        file_set.key: replace(file_set, ranges=cutter.cut(file_set.ranges))
        for file_set in joint_sets
    }


def _has_several_parts(row_range: RowRange) -> bool:
    return len(row_range.parts) > 1
