"""What has changed between the parts that were migrated and those that the source lists now.

The policy is the setting `source_changes`. Under "append", the rows of a part that has vanished
stay in the output. Under "mirror" they leave. "auto" keeps them too, unless their whole partition
was overwritten, and refuses a change that could mean either. docs/living.md has the table of cases.

Nothing here reads a file or a clock.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from msgspec import Struct

from mapflat.config.settings import SourceChanges
from mapflat.errors import RefusedError
from mapflat.ledger.manifest import PartRecord
from mapflat.ledger.records import PartCounts
from mapflat.sources.folder.files import partition_values
from mapflat.sources.snapshot import SourcePart
from mapflat.text import counted


class MigratedParts(Struct, frozen=True):
    """The parts whose rows are published, and what is known of their originals, by id."""

    parts: Sequence[PartRecord] = ()
    gone: frozenset[str] = frozenset()  # already missing from the source at the last run
    retired: frozenset[str] = frozenset()  # listed by `retire` as safe for the user to delete


class Change(Struct):
    """What a run does with each part. Each migrated part is in exactly one list of PartRecords."""

    added: list[SourcePart] = []
    # From the id of a replaced part to the new file at its path, where there is one.
    rewritten: dict[str, SourcePart] = {}

    # The rows of these leave the output: for newer parts, or under "mirror" with no successor.
    replaced: list[PartRecord] = []
    removed: list[PartRecord] = []

    # The rows of these stay. The original is unchanged, has just vanished, or vanished earlier.
    kept: list[PartRecord] = []
    expired: list[PartRecord] = []
    expired_before: list[PartRecord] = []

    @property
    def leaving(self) -> set[str]:
        """The ids of the parts whose rows leave the output."""
        return {part.id for part in (*self.replaced, *self.removed)}

    @property
    def gone(self) -> set[str]:
        """The ids of the parts whose rows stay without an original."""
        return {part.id for part in (*self.expired, *self.expired_before)}

    @property
    def changes_rows(self) -> bool:
        return bool(self.added or self.replaced or self.removed)

    @property
    def counts(self) -> PartCounts:
        """For the user, to whom a part that expired in an earlier run is simply kept."""
        return PartCounts(
            added=len(self.added),
            replaced=len(self.replaced),
            expired=len(self.expired),
            removed=len(self.removed),
            kept=len(self.kept) + len(self.expired_before),
        )

    @property
    def paths(self) -> dict[str, tuple[str, ...]]:
        """The parts that changed, by what became of them."""
        changed: dict[str, Sequence[SourcePart | PartRecord]] = {
            "added": self.added,
            "replaced": self.replaced,
            "expired": self.expired,
            "removed": self.removed,
        }
        return {
            kind: tuple(part.path for part in parts) for kind, parts in changed.items() if parts
        }


class AmbiguousChangeError(RefusedError):
    """The listing does not tell whether rows should stay. `source_changes` decides."""


class _PartitionDiff(Struct):
    """One partition's parts, sorted by what the listing shows of each."""

    name: str
    new: list[SourcePart] = []
    unchanged: list[PartRecord] = []
    rewritten: list[tuple[PartRecord, SourcePart]] = []
    missing: list[PartRecord] = []  # since the last run
    missing_before: list[PartRecord] = []
    # Those of `missing` that `retire` did not list, so that nothing says why they went.
    unexplained: list[PartRecord] = []

    @property
    def label(self) -> str:
        return f"the partition {self.name}" if self.name else "the dataset"

    @property
    def partition_keys(self) -> tuple[str, ...]:
        return tuple(partition_values(self.name))

    @property
    def was_written(self) -> bool:
        return bool(self.new or self.rewritten)

    @property
    def had_originals(self) -> bool:
        """Whether the source had parts here at the last run."""
        return bool(self.unchanged or self.rewritten or self.missing)

    @property
    def was_migrated(self) -> bool:
        return self.had_originals or bool(self.missing_before)

    @property
    def retired_parts_are_missing(self) -> bool:
        """Whether a missing part is one that `retire` had listed as safe to delete."""
        return len(self.missing) > len(self.unexplained)

    @property
    def was_overwritten(self) -> bool:
        return self.had_originals and self.was_written and not self.unchanged

    @property
    def vanished_unexplained(self) -> bool:
        return bool(self.unexplained) and not self.unchanged and not self.was_written

    @property
    def may_be_compacted(self) -> bool:
        """Whether a part went while others stayed, and one from a later run may have its rows."""
        if not self.unexplained or not self.unchanged:
            return False
        # `batch` is the number of the run that migrated a part.
        oldest_missing = min(part.batch for part in self.unexplained)
        return self.was_written or any(part.batch > oldest_missing for part in self.unchanged)


def diff(listed: Sequence[SourcePart], migrated: MigratedParts, policy: SourceChanges) -> Change:
    """Compare a listing with what was migrated. In a first migration, `migrated` is empty.

    Under "auto", raises AmbiguousChangeError where rows might be lost or doubled.
    """
    partitions = _by_partition(listed, migrated)
    # A dataset that has gone as a whole keeps its output under any policy.
    if policy == "mirror" and not listed:
        policy = "append"
    doubt = _first_doubt(partitions) if policy == "auto" else None
    if doubt:
        raise _refusal(doubt, partitions)
    change = Change()
    for partition in partitions:
        _add_partition(change, partition, policy)
    return change


def _by_partition(listed: Sequence[SourcePart], migrated: MigratedParts) -> list[_PartitionDiff]:
    partitions: dict[str, _PartitionDiff] = {}

    def partition_named(name: str) -> _PartitionDiff:
        if name not in partitions:
            partitions[name] = _PartitionDiff(name)
        return partitions[name]

    # Several records can have one path, so the unchanged ones are matched first.
    unmatched = {part.path: part for part in listed}
    changed_records = []
    for record in migrated.parts:
        part = unmatched.get(record.path)
        if part and record.is_listed_as(part):
            del unmatched[record.path]
            partition_named(record.partition).unchanged.append(record)
        else:
            changed_records.append(record)

    for record in changed_records:
        partition = partition_named(record.partition)
        # A new file at the path of a part that had gone or was retired counts as added.
        if record.id in migrated.gone:
            partition.missing_before.append(record)
        elif record.id in migrated.retired:
            partition.missing.append(record)
        elif record.path in unmatched:
            partition.rewritten.append((record, unmatched.pop(record.path)))
        else:
            partition.missing.append(record)
            partition.unexplained.append(record)

    for part in unmatched.values():
        partition_named(part.partition).new.append(part)
    return list(partitions.values())


def _add_partition(change: Change, partition: _PartitionDiff, policy: SourceChanges) -> None:
    change.added += partition.new
    change.kept += partition.unchanged
    for record, part in partition.rewritten:
        change.replaced.append(record)
        change.rewritten[record.id] = part

    # A record from the first release ("format 1") may lack its path. The parts that look new may
    # then be the very same ones.
    paths_are_known = all(part.path for part in partition.missing)
    keeps_missing_rows = policy == "append" and paths_are_known
    if partition.was_overwritten and not keeps_missing_rows:
        change.replaced += partition.missing
    elif policy == "mirror":
        change.removed += partition.missing
    else:
        change.expired += partition.missing

    if policy == "mirror":
        change.removed += partition.missing_before
    else:
        change.expired_before += partition.missing_before


def _first_doubt(partitions: list[_PartitionDiff]) -> str | None:
    """A sentence on the first change that the listing does not explain, if there is one."""
    if doubt := _doubt_about_keys(partitions):
        return doubt
    for partition in partitions:
        if doubt := _doubt_within(partition):
            return doubt
    return _doubt_about_whole_table(partitions)


def _doubt_about_keys(partitions: list[_PartitionDiff]) -> str | None:
    """A table that is partitioned anew has its old rows again, in new folders."""
    old = [partition for partition in partitions if partition.was_migrated]
    new = [partition for partition in partitions if not partition.was_migrated]
    if not old:
        return None
    # Try one old partition's keys first, to avoid parsing the names of all.
    usual_keys = old[-1].partition_keys
    unusual = [partition for partition in new if partition.partition_keys != usual_keys]
    if not unusual:
        return None
    old_keys = {
        partition.partition_keys for partition in old
    }  # it may have had several kinds all along
    for partition in unusual:
        if partition.partition_keys not in old_keys:
            return (
                f"the partition keys changed from {_keys_text(usual_keys)} "
                f"to {_keys_text(partition.partition_keys)}, as in {partition.new[0].path}."
            )
    return None


def _doubt_within(partition: _PartitionDiff) -> str | None:
    originals_had_gone = partition.missing_before or partition.retired_parts_are_missing
    if partition.was_written and originals_had_gone:
        return (
            f"{partition.label} has new parts, and its originals had gone or were retired: "
            "late rows, or a rewrite?"
        )
    if partition.may_be_compacted:
        return (
            f"{counted(len(partition.missing), 'part')} of {partition.label}, such as "
            f"{partition.unexplained[0].path}, went beside younger ones: expiry, or compaction?"
        )
    return None


def _doubt_about_whole_table(partitions: list[_PartitionDiff]) -> str | None:
    vanished = [partition for partition in partitions if partition.vanished_unexplained]
    any_overwritten = any(partition.was_overwritten for partition in partitions)
    any_part_unchanged = any(partition.unchanged for partition in partitions)
    if vanished and any_overwritten and not any_part_unchanged:
        return (
            f"{vanished[0].label} has gone, and every other one was overwritten: "
            "expiry, or an overwrite of the whole table?"
        )
    return None


def _keys_text(keys: Iterable[str]) -> str:
    return ", ".join(keys) or "none"


def _refusal(doubt: str, partitions: list[_PartitionDiff]) -> AmbiguousChangeError:
    missing = 0
    new = 0
    for partition in partitions:
        missing += len(partition.missing) + len(partition.missing_before)
        new += len(partition.new) + len(partition.rewritten)
    return AmbiguousChangeError(
        f"{doubt} Nothing was changed",
        f'With source_changes = "append", the rows of the {counted(missing, "part")} gone stay, '
        f'beside those of the {new:,} new. With "mirror", the output follows the source, and '
        "the rows of every part that has gone leave it.",
    )
