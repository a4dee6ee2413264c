"""The status of each dataset of a lake, even if its source has been deleted. This only reads."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from mapflat.config import ConfigLike
from mapflat.errors import MapflatError, RefusedError, UsageError
from mapflat.ledger.assessment import Assessment
from mapflat.ledger.records import AuditEntry, DatasetState, Figures, PartCounts
from mapflat.ledger.safety import (
    Amount,
    Safety,
    amount_of,
    difference_found,
    is_unlisted,
    safety_of,
    warnings_on,
)
from mapflat.ledger.store import key_of, read_record
from mapflat.outcome import explain
from mapflat.sources.folder.published_faults import published_faults
from mapflat.sources.snapshot import Dataset, Skipped
from mapflat.storage import Location
from mapflat.workspace import Select, Where, Workspace, nothing_selected

Status = Literal["failed", "stale", "new", "current", "vanished", "skipped"]
# What each is called for people, the most urgent first.
LABELS: dict[Status, str] = {
    "failed": "failed",
    "stale": "stale",
    "new": "not yet migrated",
    "current": "current",
    "vanished": "source gone",
    "skipped": "skipped",
}


class DatasetStatus(Struct, frozen=True, kw_only=True):
    """One dataset's line of `mapflat status`.

    `source_bytes` is the source as last seen. The other sizes are of the published version.
    """

    name: str
    status: Status
    reason: str
    source_bytes: int
    version: str | None
    published: datetime | None
    rows: int
    columns: int
    output_bytes: int
    # Whether a rule left data out, so that the source holds more than the output.
    dropped_data: bool
    # What the next run would do with the parts; None where it would be refused.
    parts: PartCounts | None = None
    # As in `Safety`.
    in_dest: Amount = Amount()
    not_in_dest: Amount = Amount()
    verified: Amount = Amount()
    deletable: Amount = Amount()
    only_in_dest: Amount = Amount()
    prunable_bytes: int = 0
    # What would make it unsafe to delete the dataset's folder, beside its status.
    warnings: tuple[str, ...] = ()


class LakeStatus(Struct, frozen=True):
    datasets: list[DatasetStatus]  # in natural order of name
    counts: dict[Status, int]
    # Datasets in DEST that were made from something outside SOURCE, which are not listed.
    other_sources: int
    # Records in DEST that cannot be read, so that their datasets may be missing from the list.
    problems: list[str]
    # The files in SOURCE that belong to no dataset, but for markers and checksums.
    not_migrated: list[Skipped]
    totals: Safety

    @property
    def ok(self) -> bool:
        return not self.counts["failed"] and not self.problems


def status(
    source: Where, dest: Where, config: ConfigLike = None, *, select: Select = ()
) -> LakeStatus:
    """Compare the lake `source` with `dest`. Nothing is written, and no source data is decoded."""
    return lake_status(Workspace.open(source, dest, config, select))


class _Unlisted(Struct, frozen=True):
    """What `status` keeps of a state whose dataset the source does not list."""

    name: str
    source_url: str | None  # None if it was never published
    is_published: bool
    has_failed: bool

    @classmethod
    def of(cls, state: DatasetState) -> _Unlisted:
        version = state.newest_version
        return cls(
            name=state.name,
            source_url=version.source_url if version else None,
            is_published=bool(state.current),
            has_failed=bool(state.failure),
        )


def lake_status(
    workspace: Workspace, on_state: Callable[[DatasetState], None] | None = None
) -> LakeStatus:
    """The status of a lake. `on_state` is given each state that is read, from any thread.

    States are not kept here, since together they list every file of the lake.
    """
    damaged: list[RefusedError] = []
    source_columns: dict[str, tuple[str, ...]] = {}  # of each published dataset

    def note(state: DatasetState) -> None:
        if state.current:
            source_columns[state.name] = state.current.source_columns
        if on_state:
            on_state(state)

    datasets, skipped = workspace.listed()
    unlisted = []
    for state in workspace.other_states(datasets.names, damaged.append):
        note(state)
        unlisted.append(_Unlisted.of(state))
    for dataset in _made_from_source(workspace, unlisted):
        datasets.append(dataset)
    names = set(datasets.names)
    for entry in skipped:
        if entry.by_rule and entry.path not in names:
            names.add(entry.path)
            datasets.append(Dataset(entry.path, workspace.source / entry.path, ()))
    if not datasets and not damaged:
        raise _nothing_found(workspace, unlisted)
    datasets.sort_by_name()

    def judge(position: int) -> DatasetStatus:
        dataset = datasets[position]
        state = DatasetState(name=dataset.name)
        if workspace.has_state(dataset.name):
            try:
                state = workspace.store.load(dataset.name)
            except RefusedError as error:
                damaged.append(error)
                return _described(state, dataset, "failed", explain(error))
            note(state)
        try:
            settings = workspace.config.settings(dataset.name)
            return dataset_status(Assessment(workspace.store, state, dataset, settings))
        except (MapflatError, OSError) as error:
            return _described(state, dataset, "failed", explain(error))

    lines = list(workspace.store.dest.concurrently(judge, range(len(datasets))))
    lines = _with_grouping_warnings(lines, datasets, source_columns)
    counts = Counter(line.status for line in lines)
    return LakeStatus(
        datasets=lines,
        counts={label: counts[label] for label in LABELS},
        other_sources=sum(other.is_published and other.name not in names for other in unlisted),
        # The record of a skipped dataset has been read twice.
        problems=sorted({explain(error) for error in damaged}),
        not_migrated=[file for file in skipped if not file.by_rule and not file.is_side_file],
        totals=_totals(lines),
    )


def _with_grouping_warnings(
    lines: list[DatasetStatus],
    datasets: Iterable[Dataset],
    source_columns: dict[str, tuple[str, ...]],
) -> list[DatasetStatus]:
    """The lines, with a warning for each dataset whose files were grouped wrongly."""
    faults = published_faults(datasets, source_columns)
    warned = []
    for line in lines:
        if fault := faults.get(line.name):
            warned.append(replace(line, warnings=(*line.warnings, fault)))
        else:
            warned.append(line)
    return warned


def _totals(lines: list[DatasetStatus]) -> Safety:
    return Safety(
        in_dest=sum((line.in_dest for line in lines), Amount()),
        not_in_dest=sum((line.not_in_dest for line in lines), Amount()),
        verified=sum((line.verified for line in lines), Amount()),
        deletable=sum((line.deletable for line in lines), Amount()),
        only_in_dest=sum((line.only_in_dest for line in lines), Amount()),
        prunable_bytes=sum(line.prunable_bytes for line in lines),
    )


def _warnings_on_format_1(assessment: Assessment) -> list[str]:
    if not assessment.version or not assessment.version.has_format_1_columns:
        return []
    # It loads numpy and pyarrow, which takes three times as long as a small lake's status.
    from mapflat.operations.format_1_losses import warnings_on_format_1

    return warnings_on_format_1(assessment)


def dataset_status(assessment: Assessment) -> DatasetStatus:
    """Judge one dataset. One without parts or problem has vanished."""
    state = assessment.state
    dataset = assessment.dataset
    if assessment.settings.skip:
        return _described(state, dataset, "skipped", "skipped by the configuration")
    change = assessment.known_change
    safety = safety_of(assessment)
    status, reason = _status_and_reason(assessment)
    described = _described(state, dataset, status, reason)
    warnings = (*warnings_on(assessment), *_warnings_on_format_1(assessment))
    return replace(
        described,
        parts=change.counts if change and not assessment.is_held else None,
        in_dest=safety.in_dest,
        not_in_dest=described.not_in_dest if is_unlisted(dataset) else safety.not_in_dest,
        verified=safety.verified,
        deletable=safety.deletable,
        only_in_dest=safety.only_in_dest,
        prunable_bytes=safety.prunable_bytes,
        warnings=tuple(warning for warning in warnings if warning not in reason),
    )


def _status_and_reason(assessment: Assessment) -> tuple[Status, str]:
    state = assessment.state
    output_status = assessment.output_status
    has_vanished = not assessment.dataset.parts and not assessment.dataset.problem
    if has_vanished and not state.newest_version:
        remedy = "Restore the source and migrate it, or set skip = true for it."
        return "failed", f"the source is gone, and it was never migrated. {remedy}"
    if output_status.status == "failed":
        return "failed", output_status.reason
    if refusal := _certain_refusal(assessment):
        return "failed", explain(refusal)
    if assessment.version and (difference := difference_found(assessment.version)):
        return "failed", difference
    if output_status.status != "current" or not has_vanished:
        return output_status.status, output_status.reason
    kept = "its output is kept"
    if state.failure:
        return "vanished", f"{kept}, but a later attempt failed: {state.failure.message}"
    if state.held:
        return "vanished", f"{kept}, as rolled back"
    return "vanished", kept


def _certain_refusal(assessment: Assessment) -> RefusedError | None:
    """The refusal that the listings alone foretell, so that `migrate` is no advice to give."""
    skips_comparison = assessment.is_held or assessment.state.switch
    if skips_comparison and not assessment.dataset.problem:
        return None
    # Other problems, such as a writer that has not finished, may pass.
    problem = assessment.problem
    return problem if isinstance(problem, RefusedError) else None


def _made_from_source(workspace: Workspace, unlisted: list[_Unlisted]) -> list[Dataset]:
    """Those of these datasets that came from SOURCE, since several lakes may share one DEST."""
    origins = {}
    never_published = []
    for candidate in unlisted:
        if candidate.source_url:
            origins[candidate.name] = candidate.source_url
        elif candidate.has_failed:
            never_published.append(candidate.name)

    if never_published:  # only the audit trail says where these lay
        audit_files = workspace.store.audit_files_by_key()
        for name in never_published:
            if url := _last_source_url(audit_files.get(key_of(name), [])):
                origins[name] = url

    datasets = []
    for name, url in origins.items():
        if location := workspace.location_of(name, url):
            datasets.append(Dataset(name, location, ()))
    return datasets


def _last_source_url(audit_files: list[Location]) -> str | None:
    """Where the latest audit entry that can be read says its dataset lay."""
    for file in reversed(audit_files):
        with suppress(RefusedError):
            if entry := read_record(file, AuditEntry):
                return entry.source_url
    return None


def _described(state: DatasetState, dataset: Dataset, status: Status, reason: str) -> DatasetStatus:
    """A dataset's line as far as the state gives it, with none of its source counted as safe."""
    version = state.current
    figures = version.figures if version else Figures()
    source = _source_files(dataset)
    return DatasetStatus(
        name=state.name,
        status=status,
        reason=reason,
        source_bytes=source.bytes if source.parts else figures.source_bytes,
        version=version.id if version else None,
        published=version.created if version else None,
        rows=figures.rows,
        columns=figures.columns,
        output_bytes=figures.output_bytes,
        dropped_data=bool(version and any(part.dropped for part in version.parts.values())),
        not_in_dest=source,
    )


def _source_files(dataset: Dataset) -> Amount:
    """A dataset's parts. Of one that was refused unlisted, such as a Delta table, all its files."""
    if is_unlisted(dataset):
        with suppress(MapflatError, OSError):  # that it cannot be listed may be why it is refused
            return amount_of(list(dataset.location.walk()))
    return amount_of(dataset.parts)


def _nothing_found(workspace: Workspace, others: list[_Unlisted]) -> UsageError:
    if workspace.select:
        return nothing_selected(workspace.select)
    origin = next((other.source_url for other in others if other.is_published), None)
    return UsageError(
        f"there is no Parquet data under {workspace.source.url}, and DEST has nothing made from it",
        f"Check the paths: DEST has output made from {origin}." if origin else "Check the paths.",
    )
