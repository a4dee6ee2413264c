"""One dataset as something that watches a lake sees it: its status, and whether a run is due."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property

import msgspec

from mapflat.errors import MapflatError
from mapflat.ledger.assessment import Assessment
from mapflat.ledger.records import AuditEntry, DatasetState
from mapflat.ledger.safety import differing_parts
from mapflat.operations.migrate import is_small_migration, needs_no_run
from mapflat.operations.status import DatasetStatus, dataset_status
from mapflat.outcome import explain
from mapflat.sources.snapshot import Dataset
from mapflat.workspace import Workspace


@dataclass(frozen=True)
class Sighting:
    """A dataset at one moment. `line` is what `mapflat status` says of it."""

    assessment: Assessment
    line: DatasetStatus
    # Whether a run would publish, record or prune anything.
    is_due: bool = False
    is_readable: bool = True

    @classmethod
    def of(cls, assessment: Assessment, *, is_due: bool = False) -> Sighting:
        return cls(assessment, dataset_status(assessment), is_due)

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
        return not self.assessment.why_due or is_small_migration(self.assessment)

    @cached_property
    def change(self) -> str:
        """Names the step from what is published to what is wanted, so A, B, A are three."""
        return digest(self.name, self.assessment.attempt_inputs, self.line.version)

    @cached_property
    def disappearance(self) -> str:
        """Names the parts that have gone since the last run; "" if none has."""
        version = self.state.current
        if not version or version.inputs.source == self.dataset.fingerprint:
            return ""
        if self.dataset.table:  # a commit is whole, so there is nothing to wait for
            return ""
        listed = {part.path for part in self.dataset.parts}
        missing = {part.id for part in version.parts.values() if part.path not in listed}
        unrecorded = missing - self.state.gone
        return digest(*sorted(unrecorded)) if unrecorded else ""

    @cached_property
    def failed_attempt(self) -> AuditEntry | None:
        failure = self.state.failure
        return self.assessment.store.entry_at(self.name, failure.time) if failure else None

    @property
    def columns_added(self) -> tuple[str, ...]:
        """The columns that the published version has, and the one before it had not."""
        version = self.state.current
        if not version or not version.batch or version.schema != version.id:
            return ()
        entry = self.assessment.store.entry_of_version(self.name, version.id, version.created)
        return entry.schema_changes.added if entry else ()


def digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:20]


def sight(workspace: Workspace, dataset: Dataset) -> Sighting:
    """A dataset whose state cannot be read is a failed one, so that it stops no other."""
    try:
        by_listing = workspace.assess(dataset, read_files=False)
        if by_listing.settings.skip:
            return Sighting.of(by_listing)
        # By the listings alone, so that a run records the new stamps of files that were touched.
        is_due = not needs_no_run(by_listing) and _has_work(by_listing)
        if not by_listing.why_due:
            return Sighting.of(by_listing, is_due=is_due)
        if _bytes_in_doubt(by_listing) > workspace.config.tuning.most_read_by_sensor:
            return Sighting(by_listing, _status_in_doubt(by_listing), is_due)
        return Sighting.of(replace(by_listing, read_files=True), is_due=is_due)
    except (MapflatError, OSError) as error:
        state = DatasetState(name=dataset.name)
        settings = workspace.config.settings(dataset.name)
        assessment = Assessment(workspace.store, state, dataset, settings)
        line = dataset_status(assessment)
        line = msgspec.structs.replace(line, status="failed", reason=explain(error))
        return Sighting(assessment, line, is_readable=False)


def sight_unlisted(workspace: Workspace, name: str) -> Sighting | None:
    """A dataset that the source does not list; None if DEST has nothing of it from this source."""
    without_parts = Dataset(name, workspace.source / name, ())
    seen = sight(workspace, without_parts)
    if not seen.is_readable:
        return seen
    state = seen.state
    if version := state.switch.version if state.switch else state.current:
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
    return sight(workspace, Dataset(name, location, ()))


def _has_work(assessment: Assessment) -> bool:
    """False for a dataset that has gone and was never migrated, which no run can help."""
    state = assessment.state
    dataset = assessment.dataset
    return bool(dataset.parts or dataset.problem or state.current or state.switch)


def _status_in_doubt(by_listing: Assessment) -> DatasetStatus:
    """The listing takes a touched file for a changed one, so its reason may be a false alarm."""
    line = dataset_status(by_listing)
    differs = by_listing.version and differing_parts(by_listing.version)
    if by_listing.standing.status != "stale" or by_listing.dataset.problem or differs:
        return line
    reason = "files were touched or written again, and a run has to read them to tell which"
    return msgspec.structs.replace(line, status="stale", reason=reason, warnings=())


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
    damage = assessment.damage
    altered = [each for each in damage.file_sets if "was altered" in damage.problems[each.key]]
    return in_source + sum(file_set.size for file_set in altered)
