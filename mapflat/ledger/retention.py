"""Which replaced files are kept, and which of them hold data that is nowhere else in DEST.

Such a file set is a *last copy*. It outlasts `keep_versions`, until it is pruned. Nothing here
deletes: a switch deletes the files of the sets that these functions leave out.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime

from msgspec.structs import replace

from mapflat.ledger.manifest import FileSet, FileSetKey, PartRecord, parts_of
from mapflat.ledger.records import DatasetState, Version


def dropped_since(retained: PartRecord, published: PartRecord) -> list[str]:
    """What rules have left out of a published part, and its retained copy still has."""
    return [name for name in published.dropped if name not in retained.dropped]


def is_last_copy(file_set: FileSet, published: Mapping[str, PartRecord]) -> bool:
    """Whether a set has rows, columns or keys that the `published` parts, given by id, lack."""
    for row_range in file_set.ranges:
        if row_range.rows == 0:
            continue
        for part in row_range.parts:
            if part.id not in published or dropped_since(part, published[part.id]):
                return True
    return False


def retained_versions(
    earlier: Sequence[Version],
    current: Version,
    *,
    keep_versions: int,
    keeps_last_copies: bool,
    lost: Collection[FileSetKey] = (),
) -> tuple[Version, ...]:
    """What to keep of the `earlier` versions, newest first, once `current` is published.

    The newest `keep_versions` stay whole, for rollback. Of the others, the last copies stay.
    `lost` names those of the current version's sets whose files are missing or altered.
    """
    published = parts_of(file_set for file_set in current.file_sets if file_set.key not in lost)
    already_kept = {file_set.key for file_set in current.file_sets}
    retained: list[Version] = []
    whole_versions = 0
    for version in earlier:
        kept: Version | None = None
        if version.is_whole and whole_versions < keep_versions:
            whole_versions += 1
            kept = version
        elif keeps_last_copies:
            kept = _with_last_copies_only(version, published, already_kept)
        if kept:
            retained.append(kept)
            already_kept.update(file_set.key for file_set in kept.file_sets)
    return tuple(retained)


def _with_last_copies_only(
    version: Version, published: Mapping[str, PartRecord], already_kept: set[FileSetKey]
) -> Version | None:
    needed = tuple(
        file_set
        for file_set in version.file_sets
        if file_set.key not in already_kept and is_last_copy(file_set, published)
    )
    if not needed:
        return None
    # A rollback is the only way to publish the rows that format 1 dropped from its output.
    if version.is_format_1 or len(needed) == len(version.file_sets):
        return version
    return replace(version, file_sets=needed, is_whole=False)


def unpublished_sets(
    retained: Iterable[Version], current: Version | None
) -> dict[FileSetKey, FileSet]:
    """The sets of the retained versions that `current` does not share. They lie in `versions/`."""
    file_sets = {file_set.key: file_set for version in retained for file_set in version.file_sets}
    if file_sets and current:
        for file_set in current.file_sets:
            file_sets.pop(file_set.key, None)
    return file_sets


def last_copies(state: DatasetState) -> list[FileSet]:
    """The retained sets that only `prune` deletes."""
    if not state.current:
        return []
    unpublished = unpublished_sets(state.retained, state.current).values()
    return [file_set for file_set in unpublished if is_last_copy(file_set, state.current.parts)]


def retained_after_pruning(
    state: DatasetState, replaced_before: datetime | None
) -> tuple[Version, ...]:
    """The retained versions, less those that have a last copy and were replaced before a time."""
    last_copy_keys = {file_set.key for file_set in last_copies(state)}
    remaining = []
    for version in state.retained:
        has_last_copy = any(file_set.key in last_copy_keys for file_set in version.file_sets)
        replaced = version.replaced or version.created
        is_old_enough = replaced_before is None or replaced < replaced_before
        is_pruned = has_last_copy and is_old_enough
        if not is_pruned:
            remaining.append(version)
    return tuple(remaining)


def prunable_sets(state: DatasetState, replaced_before: datetime | None) -> list[FileSet]:
    """The sets that pruning deletes: those that no published or remaining version has."""
    before = unpublished_sets(state.retained, state.current)
    after = unpublished_sets(retained_after_pruning(state, replaced_before), state.current)
    return [file_set for key, file_set in before.items() if key not in after]
