"""What is true of the rows of each new file, which come from source parts and published files.

It reads the footers of the published files that are written again, and writes nothing.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from mapflat.descriptions.rows import Description, RowDescription, RowOrigin, combine, without_parts
from mapflat.ledger.manifest import MAIN_FOLDER, FileSet, PartRecord
from mapflat.output.flat_file import FlatFile
from mapflat.pipeline.consolidate.file_plan import FilePlan
from mapflat.pipeline.discover.stage import Discovered
from mapflat.storage import Entry, Location


def describe_files(
    plans: Sequence[FilePlan], discovered: Discovered, output: Location
) -> dict[str, RowDescription]:
    """What the footer keys of each new file are to say of its rows, by the file's path."""
    origins = _RowOrigins(plans, discovered, output)
    meanings = discovered.source.meanings
    return {plan.path: combine(list(origins.of(plan)), meanings).rows for plan in plans}


class _RowOrigins:
    """The descriptions of the parts and published files that new files take rows from."""

    def __init__(self, plans: Sequence[FilePlan], discovered: Discovered, output: Location) -> None:
        work = discovered.work
        self._parts = discovered.source.descriptions
        self._read = {record.id for record in work.to_read.values()}
        copied = {part.id for plan in plans for part in _parts_of(plan)} - self._read
        published = work.version.file_sets if work.version and copied else ()
        self._old_sets = [
            file_set
            for file_set in published
            if file_set.key not in work.damaged and any(p.id in copied for p in file_set.parts)
        ]
        self._set_numbers = {
            part.id: number for number, old in enumerate(self._old_sets) for part in old.parts
        }
        self._old = list(output.concurrently(lambda old: _described(output, old), self._old_sets))

    def of(self, plan: FilePlan) -> Iterator[RowOrigin]:
        for number, same_origin in itertools.groupby(_parts_of(plan), self._set_number):
            parts = list(same_origin)
            if number is None:
                yield from (RowOrigin((p.path,), self._parts[p.path].description) for p in parts)
                continue
            old_set = self._old_sets[number]
            # Format 1 may have no record of the parts, so that the file stands for them.
            names = tuple(part.path or old_set.files[0].path for part in parts)
            others = {part.path for part in old_set.parts} - set(names)
            old = self._old[number]
            yield RowOrigin(names, replace(old, rows=without_parts(old.rows, others)))

    def _set_number(self, part: PartRecord) -> int | None:
        """The number of the published set that has the part's rows, unless the part is read."""
        return None if part.id in self._read else self._set_numbers[part.id]


def _parts_of(plan: FilePlan) -> Iterator[PartRecord]:
    return (part for row_range in plan.ranges for part in row_range.parts)


def _described(output: Location, file_set: FileSet) -> Description:
    file = next(file for file in file_set.files if file.suffix == MAIN_FOLDER)
    return FlatFile(output / file.path, Entry(file.path, file.size, file.stamp, 0)).description
