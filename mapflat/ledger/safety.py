"""What may be deleted from the source, and what would make deleting unsafe.

This goes by an assessment. `retire` reads the checksums of the published files on top of it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec import Struct

from mapflat.ledger.assessment import Assessment, path_size_and_time
from mapflat.ledger.manifest import PartRecord, parts_of
from mapflat.ledger.records import Version
from mapflat.ledger.retention import last_copies
from mapflat.sources.snapshot import Dataset, SourcePart
from mapflat.storage import Entry
from mapflat.text import counted

NOT_VERIFIED = "not verified"

# For each part, why it must not be deleted; None if it may be.
Obstacles = dict[SourcePart, str | None]


class Amount(Struct, frozen=True):
    """A number of parts, and their size in the source."""

    parts: int = 0
    bytes: int = 0

    def __add__(self, other: Amount) -> Amount:
        return Amount(self.parts + other.parts, self.bytes + other.bytes)


def amount_of(parts: Sequence[PartRecord | Entry]) -> Amount:
    return Amount(len(parts), sum(part.size for part in parts))


class Safety(Struct, frozen=True):
    """How much of a dataset is safely in DEST, going by listings and the ledger."""

    in_dest: Amount = Amount()  # parts whose rows are in intact published files, present or gone
    not_in_dest: Amount = Amount()  # the others: waiting, refused, withdrawn, damaged or differing
    verified: Amount = Amount()  # those in DEST that `verify` has compared
    deletable: Amount = Amount()  # those that `retire` would list, if the checksums hold
    only_in_dest: Amount = Amount()  # those whose originals have gone
    prunable_bytes: int = 0  # of the retained files that await `prune`


def verdicts_of(version: Version) -> dict[str, str]:
    """By part id: "differs" if any file of it does, "verified" if all are, else no entry."""
    differing = set()
    unchecked = set()
    for file_set in version.file_sets:
        for part in file_set.parts:
            verdict = file_set.verdicts.get(part.id)
            if verdict is None:
                unchecked.add(part.id)
            elif verdict.status == "differs":
                differing.add(part.id)

    verdicts = {}
    for part_id in version.parts:
        if part_id in differing:
            verdicts[part_id] = "differs"
        elif part_id not in unchecked:
            verdicts[part_id] = "verified"
    return verdicts


def obstacles(assessment: Assessment, *, accept_dropped: bool = False) -> Obstacles:
    """Why each listed part must stay. The others may go, provided that the checksums hold."""
    if reason := _obstacle_for_all(assessment):
        return dict.fromkeys(assessment.dataset.parts, reason)
    assert assessment.version
    verdicts = verdicts_of(assessment.version)
    damage_by_part = {
        part.id: assessment.damage.problems[file_set.key]
        for file_set in assessment.damage.file_sets
        for part in file_set.parts
    }

    def obstacle_for(part: SourcePart) -> str | None:
        record = assessment.records_by_path.get(part.path)
        if record is None:
            return "a rollback withdrew its rows" if assessment.is_held else "not yet migrated"
        if record.id in damage_by_part:
            return damage_by_part[record.id]
        if record.dropped and not accept_dropped:
            return f"a rule dropped {', '.join(record.dropped)}; --accept-dropped allows that"
        if record.id not in verdicts:
            return NOT_VERIFIED
        if verdicts[record.id] == "differs":
            return "`verify` found that its flat rows differ"
        return None

    reasons = {part: obstacle_for(part) for part in assessment.dataset.parts}
    if assessment.dataset.table:
        return for_all_or_none(reasons)
    return reasons


def _obstacle_for_all(assessment: Assessment) -> str | None:
    """The reason why none of a dataset's parts may be deleted, if there is one."""
    if assessment.dataset.problem or not assessment.version or assessment.state.switch:
        return assessment.output_status.reason
    if assessment.problem and not assessment.is_held:
        return str(assessment.problem)
    if assessment.damage.log_problem:
        return assessment.damage.log_problem
    if assessment.is_other_source:
        return f"DEST has a dataset of this name from {assessment.version.source_url}"
    if assessment.settings_changed and not assessment.is_held:
        return "the settings changed after it was migrated: migrate again, or give those settings"
    # A table is mirrored too, but it goes only as a whole, and then its rows stay.
    if table := assessment.dataset.table:
        if assessment.is_held:
            return "a rollback withdrew its snapshot"
        return assessment.reason_to_run or table.record.why_it_stays or None
    if assessment.settings.source_changes == "mirror":
        return 'under source_changes = "mirror", the rows of a deleted part leave the output'
    return None


def for_all_or_none(reasons: Obstacles) -> Obstacles:
    """The reasons to keep a table's parts: if one must stay, so must all."""
    first_reason = next((reason for reason in reasons.values() if reason), None)
    return dict.fromkeys(reasons, first_reason)


def deletable_parts(reasons: Obstacles) -> list[SourcePart]:
    return [part for part, reason in reasons.items() if reason is None]


def safety_of(assessment: Assessment) -> Safety:
    version = assessment.version
    if not version:
        return Safety(not_in_dest=amount_of(assessment.dataset.parts))
    verdicts = verdicts_of(version)
    damaged = parts_of(assessment.damage.file_sets)
    gone = _gone_parts(assessment)

    sound = []
    unsound = []
    for part in (*assessment.records_by_path.values(), *gone):
        if part.id in damaged or verdicts.get(part.id) == "differs":
            unsound.append(part)
        else:
            sound.append(part)
    unpublished = [*_unpublished_parts(assessment), *_withdrawn_and_gone(assessment)]
    # Without a verdict nothing is deletable, which spares a large dataset the question.
    deletable = deletable_parts(obstacles(assessment)) if verdicts else []
    return Safety(
        in_dest=amount_of(sound),
        not_in_dest=amount_of(unpublished) + amount_of(unsound),
        verified=amount_of([part for part in sound if verdicts.get(part.id) == "verified"]),
        deletable=amount_of(deletable),
        only_in_dest=amount_of([part for part in gone if part.id not in damaged]),
        prunable_bytes=sum(file_set.size for file_set in last_copies(assessment.state)),
    )


def is_unlisted(dataset: Dataset) -> bool:
    """Whether a dataset was refused before its parts were listed, so none is known to be gone."""
    return bool(dataset.problem and not dataset.parts)


def _gone_parts(assessment: Assessment) -> list[PartRecord]:
    """The published parts whose originals have gone."""
    assert assessment.version
    if not assessment.without_original or is_unlisted(assessment.dataset):
        return []
    listed = {part.path for part in assessment.dataset.parts}
    # A part that was written again under its name is waiting to be replaced, not gone.
    return [
        part
        for part in assessment.version.parts.values()
        if part.id in assessment.without_original
        and (part.path not in listed or part.id in assessment.state.gone)
    ]


def _unpublished_parts(assessment: Assessment) -> list[SourcePart]:
    """The source's parts whose rows the published version lacks."""
    published = assessment.records_by_path
    return [part for part in assessment.dataset.parts if part.path not in published]


def _withdrawn_and_gone(assessment: Assessment) -> list[Entry]:
    """The parts whose rows a rollback withdrew, and that the source no longer has either."""
    hold = assessment.state.held
    if not hold or not assessment.version or is_unlisted(assessment.dataset):
        return []
    listed = {part.path for part in assessment.dataset.parts}
    published = set(map(path_size_and_time, assessment.version.parts.values()))
    return [
        part
        for part in hold.parts
        if part.path not in listed and path_size_and_time(part) not in published
    ]


def differing_parts(version: Version) -> list[PartRecord]:
    """The parts whose flat rows `verify` found to differ."""
    if not any(file_set.verdicts for file_set in version.file_sets):
        return []
    verdicts = verdicts_of(version)
    return [part for part in version.parts.values() if verdicts.get(part.id) == "differs"]


def difference_found(version: Version) -> str | None:
    """What to tell the user if a part has the verdict "differs"."""
    differing = differing_parts(version)
    if not differing:
        return None
    return (
        f"`verify` found that the flat rows of {counted(len(differing), 'part')} differ, such "
        f"as {differing[0].path}. Keep the source, and migrate again with --force."
    )


def warnings_on(assessment: Assessment) -> Iterator[str]:
    """A warning on each thing that the source has, or had, and the published files lack."""
    dataset = assessment.dataset
    version = assessment.version
    listed = {part.path for part in dataset.parts}
    unmigrated = sorted(assessment.state.refused_parts.keys() - listed)
    if unmigrated and not is_unlisted(dataset):
        yield (
            f"{counted(len(unmigrated), 'part')} that a run failed on, such as {unmigrated[0]}, "
            "left the source without being migrated"
        )
    skipped = [file for file in dataset.skipped if not file.is_side_file]
    if skipped:
        yield (
            f"{counted(len(skipped), 'file')} in its folder not migrated, "
            f"such as {skipped[0].path}: {skipped[0].reason}"
        )
    if not version:
        return
    lacking = _unpublished_parts(assessment) if assessment.is_held else []
    if lacking:
        yield (
            f"it is rolled back, and lacks the rows of {counted(len(lacking), 'part')} "
            f"of the source, such as {lacking[0].path}"
        )
    if withdrawn := _withdrawn_and_gone(assessment):
        yield (
            f"it is rolled back, and lacks the rows of {counted(len(withdrawn), 'part')} "
            f"that the source no longer has either, such as {withdrawn[0].path}"
        )
    if difference := difference_found(version):
        yield difference
    if assessment.damage.problem:
        yield assessment.damage.problem
    dropped = dict.fromkeys(name for part in version.parts.values() for name in part.dropped)
    if dropped:
        yield f"rules dropped {', '.join(dropped)}"
    if version.columns_removed:
        names = version.columns_removed
        yield f"{counted(len(names), 'published column')} removed, such as {names[0]}"
