"""Putting a retained version of a dataset back.

The version that it replaces is retained, so no row leaves DEST.
"""

from __future__ import annotations

from collections.abc import Callable

from msgspec.structs import replace

from mapflat.config import ConfigLike, as_config
from mapflat.destinations import switching
from mapflat.destinations.locking import locked
from mapflat.errors import NotReadyError, RefusedError, UsageError
from mapflat.ledger.integrity import Damage, find_damage, is_same_file
from mapflat.ledger.records import (
    AuditEntry,
    DatasetState,
    Hold,
    SchemaChanges,
    Switch,
    Version,
    entries_of,
    new_id,
    now,
)
from mapflat.ledger.store import Store
from mapflat.ledger.tables import newest_of
from mapflat.output.flat_file import FlatFile
from mapflat.output.schema_changes import schema_changes
from mapflat.version import VERSION
from mapflat.workspace import Where, open_store


def rollback(
    dest: Where,
    dataset: str,
    config: ConfigLike = None,
    *,
    to: str | None = None,
    waiting: Callable[[], None] = lambda: None,
) -> Version:
    """Publish the version before the current one again, or the retained version `to`.

    It stays until a part or a setting is new. The version that it replaces is retained.
    `waiting` is called again and again while another run has the dataset.
    """
    store = open_store(dest, as_config(config))
    if not store.load(dataset).newest_version:
        raise UsageError(f"{store.dest.url} has no published dataset {dataset}", "Check the name.")
    with locked(store, dataset, waiting) as locked_store:
        state = switching.finish(locked_store, locked_store.load(dataset))
        switch = _switch_to(locked_store, state, _choose(state, to))
        state = switching.commit(locked_store, state, switch)
    if not state.is_settled_on(switch.version):
        raise NotReadyError("files were changed during the rollback", "Run it again.")
    return switch.version


def _switch_to(store: Store, state: DatasetState, chosen: Version) -> Switch:
    """The switch that publishes a retained version, unless files are damaged or in the way."""
    assert state.current
    withdrawn = state.current
    damage = find_damage(store, state.name, withdrawn)
    _require_intact(store, state, chosen, damage)
    switching.destination_of(store, state, chosen.placement).require_own(chosen.suffixes)

    # The files that both versions share have been restamped or verified in the newer one.
    shared = {file_set.key: file_set for file_set in withdrawn.file_sets}
    file_sets = tuple(shared.get(file_set.key, file_set) for file_set in chosen.file_sets)
    version = replace(chosen, file_sets=file_sets, replaced=None)

    newly_retained = replace(withdrawn, replaced=now(), is_whole=not damage.file_sets)
    still_retained = [other for other in state.retained if other.id != version.id]
    return Switch(
        version=version,
        retained=(newly_retained, *still_retained),
        audit=_audit_entry(state, version, _schema_changes(store, state, version)),
        held=_hold(state, withdrawn, version),
        gone=state.gone,
    )


def _choose(state: DatasetState, wanted: str | None) -> Version:
    """The retained version with the id `wanted`, or else the one before the current one."""
    whole = [version for version in state.retained if version.is_whole]
    if not state.current:
        candidates = []
    elif wanted:
        candidates = [version for version in whole if version.id == wanted]
    else:
        current_age = _age_order(state.current)
        candidates = [version for version in whole if _age_order(version) < current_age]
    if candidates:
        return max(candidates, key=_age_order)

    cause = f"{state.name} has no earlier version"
    if wanted:
        cause = f"{state.name} has no retained version {wanted}"
    if not whole:
        raise RefusedError(cause, "keep_versions sets how many are retained.")
    ids = ", ".join(version.id for version in whole)
    raise RefusedError(cause, f"Name one of those retained: {ids}.")


def _age_order(version: Version) -> tuple[int, float]:
    """A sort key by the count of runs, which no clock can upset. Format 1 has only the time."""
    return version.batch, version.created.timestamp()


def _require_intact(store: Store, state: DatasetState, version: Version, damage: Damage) -> None:
    """Refuse a version with a missing or altered file. `damage` is that of the current one."""
    assert state.current
    published = {file_set.key for file_set in state.current.file_sets}
    for file_set in version.file_sets:
        if file_set.key in damage.problems:
            cause = f"{damage.problems[file_set.key]}, and version {version.id} needs that file too"
            raise RefusedError(cause, "Nothing was changed.")
        if file_set.key in published:
            continue
        for file in file_set.files:
            location = store.retained_file(state.name, file_set.version, file)
            if not is_same_file(file, location.stat(), location):
                cause = f"the retained file {location.url} is missing or altered"
                raise RefusedError(cause, "Nothing was changed.")


def _hold(state: DatasetState, withdrawn: Version, version: Version) -> Hold | None:
    """What a run must not make again once `version` is published."""
    if state.held and state.held.version == version.id:  # the rollback is being undone
        return None
    if state.held:  # after several steps back, it is still the newest version
        return state.held
    parts = entries_of(withdrawn.parts)
    return Hold(withdrawn.id, withdrawn.inputs, withdrawn.source_columns, parts)


def _schema_changes(store: Store, state: DatasetState, version: Version) -> SchemaChanges:
    """How the rollback changes the columns. It is empty if a file cannot be read."""
    assert state.current
    if version.schema == state.current.schema:
        return SchemaChanges()
    old_set = newest_of(state.current.file_sets)
    new_set = newest_of(version.file_sets)
    old = [store.output(state.name, file.suffix) / file.path for file in old_set.files]
    if version.placement.is_table:  # the set may be in both versions, and so not in `versions/`
        new = [store.output(state.name, file.suffix) / file.path for file in new_set.files]
    else:
        new = [store.retained_file(state.name, new_set.version, file) for file in new_set.files]
    try:
        old_tables = [FlatFile(file).column_map.table for file in old]
        new_tables = [FlatFile(file).column_map.table for file in new]
    except (RefusedError, FileNotFoundError):
        return SchemaChanges()
    return schema_changes(old_tables, new_tables)


def _audit_entry(state: DatasetState, version: Version, changes: SchemaChanges) -> AuditEntry:
    assert state.current
    return AuditEntry(
        id=new_id(),
        time=now(),
        dataset=state.name,
        run_id=new_id(),
        outcome="rolled_back",
        message=f"version {version.id} replaces {state.current.id}",
        version=version.id,
        source_url=version.source_url,
        inputs=version.inputs,
        software={"mapflat": VERSION},
        checks=version.checks,
        outputs=version.files,
        schema_changes=changes,
        figures=version.figures,
    )
