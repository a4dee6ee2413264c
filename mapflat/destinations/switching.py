"""Switching a dataset to another version, restartably, whatever its destination.

The state records the switch before anything visible changes, and each step can be repeated, so
the next run finishes what a killed one began. Only working files, and files that the state names,
are ever deleted. The caller of each function holds the dataset's lock.
"""

from __future__ import annotations

from msgspec.structs import replace

from mapflat.config.settings import Placement
from mapflat.destinations.destination import Destination
from mapflat.destinations.folder import FolderDestination
from mapflat.destinations.table import TableDestination
from mapflat.ledger.records import DatasetState, Switch, Version
from mapflat.ledger.store import Store
from mapflat.storage.location import is_temporary


def destination_of(store: Store, state: DatasetState, placement: Placement) -> Destination:
    if placement.is_table:
        return TableDestination(store, state, placement)
    return FolderDestination(store, state)


def commit(store: Store, state: DatasetState, switch: Switch) -> DatasetState:
    """Record a switch and carry it out. Gives the new state, or the old if it had to be undone.

    The caller has asked `Destination.require_own` about the folders that get new files.
    """
    state = replace(state, switch=switch)
    store.save(state)
    return _carry_out(store, state, switch)


def finish(store: Store, state: DatasetState) -> DatasetState:
    """Finish the switch that a killed run left in the state, if any. Gives the new state."""
    if not state.switch:
        return state
    versions = store.versions(state.name)
    for entry in versions.walk():
        if is_temporary(entry.path):  # the run was killed while it copied a file here
            (versions / entry.path).delete()
    versions.abort_uploads()
    return _carry_out(store, state, state.switch)


def _carry_out(store: Store, state: DatasetState, switch: Switch) -> DatasetState:
    mover = destination_of(store, state, switch.version.placement).mover(switch)
    was_switched = mover.switch()
    if was_switched:
        store.record(switch.audit)
        store.require_lock()
        mover.delete_released_files()
        remove_working_files(store, state.name)
        new_state = _state_after(state, switch, mover.restamped_version())
    else:
        new_state = replace(state, switch=None)
    store.save(new_state)
    return new_state


def _state_after(state: DatasetState, switch: Switch, current: Version) -> DatasetState:
    # A part is remembered as gone or retired only while some version has its rows.
    known_parts: set[str] = set()
    if switch.gone or state.retired:
        for version in (switch.version, *switch.retained):
            known_parts.update(version.parts)

    # Pruning publishes nothing, so it does not make good an attempt that failed.
    is_pruning = switch.audit.outcome == "pruned"
    return DatasetState(
        name=state.name,
        current=current,
        retained=switch.retained,
        held=switch.held,
        failure=state.failure if is_pruning else None,
        refused_parts=state.refused_parts,
        gone=switch.gone & known_parts,
        retired=state.retired & known_parts,
    )


def remove_working_files(store: Store, dataset: str, *, keep_pieces: bool = False) -> None:
    """Delete a dataset's staged files and pieces. No unfinished switch may still need them."""
    store.require_lock()
    for folder in store.incoming_folders(dataset):
        folder.delete_tree()
    if not keep_pieces:
        store.staging(dataset).delete_tree()
