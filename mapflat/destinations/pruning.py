"""Deleting the retained files that hold rows which are nowhere else. Nothing else does that.

Pruning is a switch to the same version with fewer retained ones, so it can delete only files that
the state lists as retained and not as published.
"""

from __future__ import annotations

from datetime import datetime, timedelta

from mapflat.config.settings import Settings, age_in_seconds
from mapflat.destinations import switching
from mapflat.errors import RefusedError
from mapflat.ledger.integrity import find_damage
from mapflat.ledger.manifest import FileSet, files_of, parts_of
from mapflat.ledger.records import AuditEntry, DatasetState, Switch, entries_of, new_id, now
from mapflat.ledger.retention import prunable_sets, retained_after_pruning
from mapflat.ledger.store import Store
from mapflat.text import counted, size_text
from mapflat.version import VERSION


def cutoff_for(age: str | None) -> datetime | None:
    """The time before which a version must have been replaced to be of this age."""
    if age is None:
        return None
    return now() - timedelta(seconds=age_in_seconds(age))


def has_files_to_prune(state: DatasetState, settings: Settings) -> bool:
    """Whether a run would prune something, as the user's `prune_after` says."""
    if settings.prune_after is None:
        return False
    return bool(prunable_sets(state, cutoff_for(settings.prune_after)))


def prune_by_age(
    store: Store, state: DatasetState, settings: Settings, run_id: str
) -> DatasetState:
    """Prune as the user's `prune_after` says, if it is set. Gives the new state."""
    if settings.prune_after is None:
        return state
    return prune_dataset(store, state, cutoff_for(settings.prune_after), run_id)


def prune_dataset(
    store: Store, state: DatasetState, replaced_before: datetime | None, run_id: str
) -> DatasetState:
    """Delete the last copies that were replaced before a time, or all. Gives the new state.

    The caller holds the dataset's lock. A kill leaves a switch that any run finishes.
    """
    to_delete = prunable_sets(state, replaced_before)
    if not to_delete:
        return state
    assert state.current
    require_intact_output(store, state)
    switch = Switch(
        version=state.current,
        retained=retained_after_pruning(state, replaced_before),
        audit=_audit_entry(state, to_delete, run_id),
        held=state.held,
        gone=state.gone,
    )
    return switching.commit(store, state, switch)


def require_intact_output(store: Store, state: DatasetState) -> None:
    """Refuse to prune while a published file is damaged, since a retained one may have its rows."""
    assert state.current
    damage = find_damage(store, state.name, state.current)
    if damage.file_sets or damage.log_problem:
        raise RefusedError(
            f"{damage.problem}, and the retained files may be all that is left of its rows",
            "Mend the dataset with `mapflat migrate` or `mapflat rollback` first.",
        )


def _audit_entry(state: DatasetState, deleted: list[FileSet], run_id: str) -> AuditEntry:
    assert state.current
    files = files_of(deleted)
    size = size_text(sum(file.size for file in files))
    published = state.current.parts
    unpublished = {
        part_id: part for part_id, part in parts_of(deleted).items() if part_id not in published
    }
    return AuditEntry(
        id=new_id(),
        time=now(),
        dataset=state.name,
        run_id=run_id,
        outcome="pruned",
        message=f"{counted(len(files), 'retained file')} deleted, {size}",
        source_url=state.current.source_url,
        inputs=state.current.inputs,
        parts=entries_of(unpublished),
        software={"mapflat": VERSION},
        outputs=files,
    )
