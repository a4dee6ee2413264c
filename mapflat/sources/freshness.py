"""Whether parts are still as they were listed."""

from __future__ import annotations

from collections.abc import Sequence

from mapflat.sources.snapshot import Dataset, SourcePart
from mapflat.storage.listing import files_in


def are_unchanged(dataset: Dataset, parts: Sequence[SourcePart]) -> bool:
    """Whether these parts still have their sizes and stamps. Only their folders are listed."""
    if dataset.table:  # a later commit changes no file of this snapshot
        return True
    if dataset.is_file:
        entries = [(dataset.folder / part.path).stat() for part in parts]
        listed = {entry.path: entry for entry in entries if entry}
    else:
        listed = files_in(dataset.folder, {part.path.rpartition("/")[0] for part in parts})
    for part in parts:
        entry = listed.get(part.path)
        if not entry or entry.size != part.size or entry.stamp != part.stamp:
            return False
    return True
