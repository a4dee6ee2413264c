"""What may be deleted from the source, and what would make deleting unsafe."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec import Struct

from mapflat.ledger.assessment import Assessment
from mapflat.ledger.manifest import PartRecord, parts_of
from mapflat.ledger.records import Version
from mapflat.ledger.retention import last_copies
from mapflat.sources.snapshot import Dataset, SourcePart
from mapflat.storage import Entry
from mapflat.text import counted

NOT_VERIFIED = "not verified"


class Amount(Struct, frozen=True):
    """Some parts. `bytes` is their size in the source."""

    parts: int = 0
    bytes: int = 0

    def __add__(self, other: Amount) -> Amount:
        return Amount(self.parts + other.parts, self.bytes + other.bytes)


def amount_of(parts: Sequence[PartRecord | Entry]) -> Amount:
    return Amount(len(parts), sum(part.size for part in parts))


class Safety(Struct, frozen=True):
    """A dataset as a reviewer needs to see it, going by listings and the ledger."""

    in_dest: Amount = Amount()  # parts whose rows are in intact published files, present or gone
    not_in_dest: Amount = Amount()  # the others: waiting, refused, withdrawn, damaged or differing
    verified: Amount = Amount()  # those in DEST that `verify` has compared
    deletable: Amount = Amount()  # those that `retire` would list, if the checksums hold
    only_in_dest: Amount = Amount()  # those whose originals have gone
    prunable_bytes: int = 0  # of the retained files that await `prune`


def verdicts_of(version: Version) -> dict[str, str]:
    """By part id: "verified" if every file of it is, "differs" if one does, and otherwise none."""
    verdicts: dict[str, str] = {}
    incomplete = set()
    for file_set in version.file_sets:
        for part in file_set.parts:
            verdict = file_set.verdicts.get(part.id)
            if verdict is None:
                incomplete.add(part.id)
            elif verdicts.get(part.id) != "differs":
                verdicts[part.id] = verdict.status
    return {key: v for key, v in verdicts.items() if v == "differs" or key not in incomplete}


def why_none_is_deletable(assessment: Assessment) -> str:
    """The reason that holds for all of a dataset's parts, or "" if there is none."""
    if assessment.dataset.problem or not assessment.version or assessment.state.switch:
        return assessment.standing.reason
    if not assessment.is_held and not assessment.known_change:
        return assessment.why_due
    if assessment.damage.log_problem:
        return assessment.damage.log_problem
    if assessment.is_other_source:
        return f"DEST has a dataset of this name from {assessment.version.source_url}"
    if assessment.damage.log_problem:
        return assessment.damage.log_problem
    if assessment.settings_changed and not assessment.is_held:
        return "the settings changed after it was migrated: migrate again, or give those settings"
    # A table is mirrored too, but it goes only as a whole, and then its rows stay.
    if table := assessment.dataset.table:
        if assessment.is_held:
            return "a rollback withdrew its snapshot"
        return assessment.why_due or table.record.why_it_stays
    if assessment.settings.source_changes == "mirror":
        return 'under source_changes = "mirror", the rows of a deleted part leave the output'
    return ""


def obstacles(assessment: Assessment, *, accept_dropped: bool = False) -> dict[SourcePart, str]:
    """For each listed part, why it may not be deleted; "" if it may, provided checksums hold."""
    if reason := why_none_is_deletable(assessment):
        return dict.fromkeys(assessment.dataset.parts, reason)
    assert assessment.version
    verdicts = verdicts_of(assessment.version)
    damaged = {
        part.id: assessment.damage.problems[file_set.key]
        for file_set in assessment.damage.file_sets
        for part in file_set.parts
    }

    def obstacle(record: PartRecord | None) -> str:
        if record is None:
            return "a rollback withdrew its rows" if assessment.is_held else "not yet migrated"
        if record.id in damaged:
            return damaged[record.id]
        if record.dropped and not accept_dropped:
            return f"a rule dropped {', '.join(record.dropped)}; --accept-dropped allows that"
        if verdicts.get(record.id) == "differs":
            return "`verify` found that its flat rows differ"
        return "" if record.id in verdicts else NOT_VERIFIED

    records = assessment.records_by_path
    reasons = {part: obstacle(records.get(part.path)) for part in assessment.dataset.parts}
    return for_all_or_none(reasons) if assessment.dataset.table else reasons


def for_all_or_none(reasons: dict[SourcePart, str]) -> dict[SourcePart, str]:
    """The reasons to keep a table's parts: if one must stay, so must all."""
    return dict.fromkeys(reasons, next(filter(None, reasons.values()), ""))


def safety_of(assessment: Assessment) -> Safety:
    version = assessment.version
    if not version:
        return Safety(not_in_dest=amount_of(assessment.dataset.parts))
    verdicts = verdicts_of(version)
    damaged = parts_of(assessment.damage.file_sets)
    present = list(assessment.records_by_path.values())
    gone = _gone_parts(assessment)
    unsound = {*damaged, *(key for key, verdict in verdicts.items() if verdict == "differs")}
    in_dest = [part for part in (*present, *gone) if part.id not in unsound]
    badly_published = [part for part in (*present, *gone) if part.id in unsound]
    unpublished = [*_unpublished_parts(assessment), *_withdrawn_and_gone(assessment)]
    deletable = [part for part, why in obstacles(assessment).items() if not why] if verdicts else []
    return Safety(
        in_dest=amount_of(in_dest),
        not_in_dest=amount_of(unpublished) + amount_of(badly_published),
        verified=amount_of([part for part in in_dest if verdicts.get(part.id) == "verified"]),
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
    published = {(p.path, p.size, p.modified) for p in assessment.version.parts.values()}
    return [
        part
        for part in hold.parts
        if part.path not in listed and (part.path, part.size, part.modified) not in published
    ]


def differing_parts(version: Version) -> list[PartRecord]:
    if not any(file_set.verdicts for file_set in version.file_sets):
        return []
    return [version.parts[key] for key, each in verdicts_of(version).items() if each == "differs"]


def difference_found(version: Version) -> str:
    """What to say of a `differs` verdict, or "" if no part has one."""
    if not (differing := differing_parts(version)):
        return ""
    return (
        f"`verify` found that the flat rows of {counted(len(differing), 'part')} differ, such "
        f"as {differing[0].path}. Keep the source, and migrate again with --force."
    )


def warnings_on(assessment: Assessment) -> Iterator[str]:
    """All that the source holds, or held, and the published files do not."""
    dataset = assessment.dataset
    version = assessment.version
    listed = {part.path for part in dataset.parts}
    unmigrated = sorted(assessment.state.refused_parts.keys() - listed)
    if unmigrated and not is_unlisted(dataset):
        yield (
            f"{counted(len(unmigrated), 'part')} that a run failed on, such as {unmigrated[0]}, "
            "left the source without being migrated"
        )
    if others := [each for each in dataset.skipped if not each.is_side_file]:
        yield (
            f"{counted(len(others), 'file')} in its folder not migrated, "
            f"such as {others[0].path}: {others[0].reason}"
        )
    if not version:
        return
    if assessment.is_held and (lacking := _unpublished_parts(assessment)):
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
    dropped = (text for part in version.parts.values() for text in part.dropped)
    if dropped_names := list(dict.fromkeys(dropped)):
        yield f"rules dropped {', '.join(dropped_names)}"
    if version.columns_removed:
        names = version.columns_removed
        yield f"{counted(len(names), 'published column')} removed, such as {names[0]}"
