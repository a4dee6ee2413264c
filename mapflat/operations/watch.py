"""What the sensor needs to know of a dataset: its status, and whether it needs a run.

This only reads.
"""

from __future__ import annotations

import hashlib
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from mapflat.errors import MapflatError
from mapflat.ledger.assessment import Assessment
from mapflat.ledger.records import AuditEntry, DatasetState
from mapflat.ledger.safety import differing_parts
from mapflat.operations.migrate import is_small_migration, needs_no_run
from mapflat.operations.status import DatasetStatus, dataset_status
from mapflat.outcome import explain
from mapflat.sources.snapshot import Dataset
from mapflat.workspace import Workspace


class WatchedDataset(Struct, frozen=True, dict=True):
    """A dataset at one moment. `line` is what `mapflat status` says of it."""

    assessment: Assessment
    line: DatasetStatus
    # Whether a run would publish, record or prune anything.
    needs_run: bool = False
    is_readable: bool = True

    @classmethod
    def of(cls, assessment: Assessment, *, needs_run: bool = False) -> WatchedDataset:
        return cls(assessment, dataset_status(assessment), needs_run)

    @property
    def name(self) -> str:
        return self.line.name

    @property
    def dataset(self) -> Dataset:
        return self.assessment.dataset

    @property
    def state(self) -> DatasetState:
        return self.assessment.state

    @property
    def is_small(self) -> bool:
        """Whether its run is one worker's task."""
        return not self.assessment.reason_to_run or is_small_migration(self.assessment)

    @cached_property
    def change(self) -> str:
        """A hash of the step from the published version to the present source and settings.

        A source that changes and then changes back thus gives a new step each time.
        """
        return short_hash(self.name, self.assessment.attempt_inputs, self.line.version)

    @cached_property
    def disappearance(self) -> str:
        """A hash of the parts that have gone since the last run. It is empty if none has."""
        version = self.state.current
        if not version or version.inputs.source == self.dataset.fingerprint:
            return ""
        if self.dataset.table:  # a commit is whole, so there is nothing to wait for
            return ""
        listed = {part.path for part in self.dataset.parts}
        missing = {part.id for part in version.parts.values() if part.path not in listed}
        unrecorded = missing - self.state.gone
        return short_hash(*sorted(unrecorded)) if unrecorded else ""

    @cached_property
    def failed_attempt(self) -> AuditEntry | None:
        """The audit entry of the last attempt, if that failed."""
        failure = self.state.failure
        return self.assessment.store.entry_at(self.name, failure.time) if failure else None

    @property
    def columns_added(self) -> tuple[str, ...]:
        """The columns that the published version has, and the one before it had not."""
        version = self.state.current
        if not version:
            return ()
        is_first_run = version.batch == 0
        has_new_schema = version.schema == version.id
        if is_first_run or not has_new_schema:
            return ()
        entry = self.assessment.store.entry_of_version(self.name, version.id, version.created)
        return entry.schema_changes.added if entry else ()


def short_hash(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:20]


def look_at(workspace: Workspace, dataset: Dataset) -> WatchedDataset:
    """Look at a dataset. One whose state cannot be read is failed, so that it stops no other."""
    try:
        return _look_at_readable(workspace, dataset)
    except (MapflatError, OSError) as error:
        state = DatasetState(name=dataset.name)
        settings = workspace.config.settings(dataset.name)
        assessment = Assessment(workspace.store, state, dataset, settings)
        line = dataset_status(assessment)
        line = replace(line, status="failed", reason=explain(error))
        return WatchedDataset(assessment, line, is_readable=False)


def _look_at_readable(workspace: Workspace, dataset: Dataset) -> WatchedDataset:
    by_listing = workspace.assess(dataset, read_files=False)
    if by_listing.settings.skip:
        return WatchedDataset.of(by_listing)
    # By the listings alone, so that a run records the new stamps of files that were touched.
    needs_run = not needs_no_run(by_listing) and _has_work(by_listing)
    if not by_listing.reason_to_run:
        return WatchedDataset.of(by_listing, needs_run=needs_run)
    if _bytes_in_doubt(by_listing) > workspace.config.tuning.most_read_by_sensor:
        return WatchedDataset(by_listing, _status_in_doubt(by_listing), needs_run)
    return WatchedDataset.of(replace(by_listing, read_files=True), needs_run=needs_run)


def look_at_unlisted(workspace: Workspace, name: str) -> WatchedDataset | None:
    """A dataset that the source does not list; None if DEST has nothing of it from this source."""
    without_parts = Dataset(name, workspace.source / name, ())
    seen = look_at(workspace, without_parts)
    if not seen.is_readable:
        return seen
    if version := seen.state.newest_version:
        url = version.source_url
    elif seen.failed_attempt and seen.line.status != "skipped":
        url = seen.failed_attempt.source_url
    else:
        return None
    location = workspace.location_of(name, url)
    if not location:
        return None
    if location.url == without_parts.location.url:
        return seen
    return look_at(workspace, Dataset(name, location, ()))


def _has_work(assessment: Assessment) -> bool:
    """False for a dataset that has gone and was never migrated, which no run can help."""
    dataset = assessment.dataset
    return bool(dataset.parts or dataset.problem or assessment.state.newest_version)


def _status_in_doubt(by_listing: Assessment) -> DatasetStatus:
    """The status by listings alone, which take a touched file for a changed one."""
    line = dataset_status(by_listing)
    differs = by_listing.version and differing_parts(by_listing.version)
    if by_listing.output_status.status != "stale" or by_listing.dataset.problem or differs:
        return line
    reason = "files were touched or written again, and a run has to read them to tell which"
    return replace(line, status="stale", reason=reason, warnings=())


def _bytes_in_doubt(assessment: Assessment) -> int:
    """The size of the parts and flat files that have a new stamp, and may have their old bytes."""
    if not assessment.version:
        return 0
    sizes = {part.path: part.size for part in assessment.version.parts.values() if part.checksum}
    in_source = sum(
        part.size
        for part in assessment.dataset.parts
        if sizes.get(part.path) == part.size and part.path not in assessment.records_by_path
    )
    in_output = sum(file_set.size for file_set in assessment.damage.altered)
    return in_source + in_output
