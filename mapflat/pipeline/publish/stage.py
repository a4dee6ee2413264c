"""Publish: put the checked files in place, and record it in the audit trail.

It writes the list of column names. All else is written, moved or deleted by the switch of
`destinations/`, to which it says which earlier versions must stay.
"""

from __future__ import annotations

import posixpath

from msgspec import Struct
from msgspec.structs import replace

from mapflat.destinations import switching
from mapflat.errors import CheckFailedError, MapflatError, NotReadyError
from mapflat.flatten.naming import Naming
from mapflat.ledger.assessment import Assessment
from mapflat.ledger.records import AuditEntry, DatasetState, SchemaChanges, Switch, Version
from mapflat.ledger.retention import retained_versions
from mapflat.ledger.store import Store, read_record
from mapflat.output.flat_dataset import FlatDataset
from mapflat.output.schema_changes import schema_changes
from mapflat.pipeline.consolidate.stage import Consolidated
from mapflat.pipeline.discover.published import PublishedSchema
from mapflat.pipeline.job import Job
from mapflat.pipeline.validate.stage import Validation

_TOP_FOLDER = ""


class _NameList(Struct, frozen=True, kw_only=True):
    """Every column name that a dataset has ever published, so that none gets a new meaning."""

    format: int = 1
    names: list[Naming]


def published_names(store: Store, dataset: str) -> list[Naming]:
    name_list = read_record(store.names(dataset), _NameList)
    return name_list.names if name_list else []


def publish(
    job: Job,
    store: Store,
    assessment: Assessment,
    consolidated: Consolidated,
    validation: Validation,
    version: Version,
    entry: AuditEntry,
    *,
    earlier_names: list[Naming],
) -> DatasetState:
    """Make `version` current, and return the new state. The caller holds the dataset's lock."""
    _require_checked(consolidated, validation)
    job.report("publish")
    state = assessment.state
    destination = switching.destination_of(store, state, version.placement)
    destination.require_own(consolidated.incoming_folders, _folders_written(consolidated, version))
    if consolidated.new_names:
        names = [*earlier_names, *consolidated.new_names]
        store.write(store.names(state.name), _NameList(names=names))

    retained = _versions_to_retain(job, assessment, version)
    if state.refused_parts:
        state = replace(state, refused_parts=_still_refused(assessment, version))
    state = switching.commit(store, state, Switch(version, retained, entry, gone=assessment.gone))
    if not state.current or state.current.id != version.id:
        raise NotReadyError("the checked files were removed while being published", "Run again.")
    return state


def _folders_written(consolidated: Consolidated, version: Version) -> set[str] | None:
    """The folders that an increment puts files in, the top one too. None if every file is new."""
    if len(consolidated.files) == len(version.files):
        return None
    return {_TOP_FOLDER, *(posixpath.dirname(file.path) for file in consolidated.files)}


def _versions_to_retain(job: Job, assessment: Assessment, version: Version) -> tuple[Version, ...]:
    """The earlier versions whose files must stay once `version` is current, newest first."""
    earlier = list(assessment.state.retained)
    if assessment.version:
        is_whole = not assessment.damage.file_sets
        earlier.insert(0, replace(assessment.version, replaced=version.created, is_whole=is_whole))
    return retained_versions(
        earlier,
        version,
        keep_versions=job.settings.keep_versions,
        keeps_last_copies=job.settings.source_changes != "mirror",
        lost={file_set.key for file_set in assessment.lost},
    )


def _still_refused(assessment: Assessment, version: Version) -> dict[str, str]:
    """The parts that a run failed on, less those made good by newer parts beside them or force."""
    if assessment.force:
        return {}
    written = {part.partition for part in version.parts.values() if part.batch == version.batch}
    refused = assessment.state.refused_parts
    return {path: partition for path, partition in refused.items() if partition not in written}


def _require_checked(consolidated: Consolidated, validation: Validation) -> None:
    """Raise unless these very files have passed every check."""
    for check in validation.checks:
        if not check.passed:
            raise CheckFailedError(f"the {check.name} check failed: {check.detail}")
    if not validation.passed or validation.version != consolidated.version:
        raise CheckFailedError(
            "these files have not been through every check", "Validate them first."
        )
    for file in consolidated.files:
        entry = consolidated.location(file).stat()
        if entry is None or (entry.size, entry.stamp) != (file.size, file.stamp):
            raise CheckFailedError(f"{file.path} changed after it was written", "Run again.")


def changes_to_columns(
    store: Store, state: DatasetState, published: PublishedSchema | None, consolidated: Consolidated
) -> SchemaChanges:
    """How the columns differ from the current version's, if there is one that can be read."""
    if not state.current:
        return SchemaChanges()
    if published:
        old_tables = list(published.folders.values())
    else:
        try:
            flat = FlatDataset(store.output(state.name))
            old_tables = [flat.first_file(s).column_map.table for s in flat.column_map.folders]
        except MapflatError:
            return SchemaChanges()
    return schema_changes(old_tables, (folder.table for folder in consolidated.folders))
