"""Deleting the replaced files that hold rows which are nowhere else in DEST.

This chooses the datasets and describes what goes. `destinations/pruning.py` deletes it.
"""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime
from typing import Literal

from msgspec import Struct

from mapflat.config import ConfigLike, as_config
from mapflat.destinations import switching
from mapflat.destinations.locking import locked
from mapflat.destinations.pruning import cutoff_for, prune_dataset, require_intact_output
from mapflat.errors import MapflatError, RefusedError, UsageError
from mapflat.ledger.manifest import FileSet
from mapflat.ledger.records import DatasetState, new_id
from mapflat.ledger.retention import dropped_since, prunable_sets
from mapflat.ledger.store import Store
from mapflat.outcome import explain
from mapflat.text import natural_order
from mapflat.workspace import Select, Where, globs_of, is_selected, nothing_selected, open_store

PruneStatus = Literal["pruned", "would prune", "refused", "failed"]


class PrunedFile(Struct, frozen=True):
    path: str  # a path or URL
    bytes: int
    rows: int


class Pruned(Struct, frozen=True):
    """What was deleted of one dataset, or would be in a dry run."""

    name: str
    status: PruneStatus
    files: tuple[PrunedFile, ...] = ()
    # The source parts whose rows are in these files, and not in the published ones.
    parts: tuple[str, ...] = ()
    # The columns and keys that these files have, and that rules dropped from the published rows.
    dropped: tuple[str, ...] = ()
    bytes: int = 0
    message: str = ""

    @property
    def ok(self) -> bool:
        return self.status in ("pruned", "would prune")


def prune(
    dest: Where,
    config: ConfigLike = None,
    *,
    select: Select = (),
    older_than: str | None = None,
    dry_run: bool = False,
    waiting: Callable[[], None] = lambda: None,
) -> list[Pruned]:
    """Delete the retained files that await pruning. Gives the datasets that had any.

    `older_than`, such as "30d", spares what was replaced since; it defaults to `prune_after`.
    Published files are never deleted.
    """
    config = as_config(config)
    store = open_store(dest, config)
    try:
        cutoff_for(older_than)
    except ValueError as error:
        raise UsageError(str(error)) from None
    states, results = _selected_states(store, globs_of(select))

    run_id = new_id()
    for state in states:
        cutoff = cutoff_for(older_than or config.settings(state.name).prune_after)
        # What an unfinished switch leaves to prune shows only once it is finished.
        if not state.switch and not prunable_sets(state, cutoff):
            continue
        try:
            if dry_run:
                result = _describe(store, state, cutoff, "would prune")
            else:
                result = _prune_under_lock(store, state.name, cutoff, run_id, waiting)
        except RefusedError as refusal:
            result = Pruned(state.name, "refused", message=explain(refusal))
        except (MapflatError, OSError) as error:
            result = Pruned(state.name, "failed", message=explain(error))
        if result.files or not result.ok:
            results.append(result)
    return results


def _selected_states(
    store: Store, globs: tuple[str, ...]
) -> tuple[list[DatasetState], list[Pruned]]:
    """The states of the selected datasets, and a failure for each state that cannot be read."""
    damaged: list[RefusedError] = []
    states = list(store.states(damaged.append))
    if not states and not damaged:
        raise UsageError(
            f"{store.root.url} has no record of any dataset", "Check DEST and --config."
        )
    states.sort(key=lambda state: natural_order(state.name))
    if not globs:
        return states, [Pruned(error.part, "failed", message=explain(error)) for error in damaged]

    # A damaged state does not tell its dataset's name, so no glob selects it.
    selected = [state for state in states if is_selected(state.name, globs)]
    if not selected:
        raise nothing_selected(globs)
    return selected, []


def _prune_under_lock(
    store: Store, name: str, cutoff: datetime | None, run_id: str, waiting: Callable[[], None]
) -> Pruned:
    with locked(store, name, waiting) as locked_store:
        # Another run may have changed the state since it was read without the lock.
        state = switching.finish(locked_store, locked_store.load(name))
        result = _describe(locked_store, state, cutoff, "pruned")
        prune_dataset(locked_store, state, cutoff, run_id)
    return result


def _describe(
    store: Store, state: DatasetState, cutoff: datetime | None, status: PruneStatus
) -> Pruned:
    """What pruning deletes of a dataset. Raises the refusal that pruning would."""
    to_delete = prunable_sets(state, cutoff)
    if not to_delete:
        return Pruned(state.name, status)
    assert state.current
    require_intact_output(store, state)

    published = state.current.parts
    unpublished_paths = []
    dropped = []
    for file_set in to_delete:
        for part in file_set.parts:
            if part.id in published:
                dropped += dropped_since(part, published[part.id])
            elif part.path:  # format 1 may have left no record of it
                unpublished_paths.append(part.path)

    return Pruned(
        name=state.name,
        status=status,
        files=_files_of(store, state.name, to_delete),
        parts=tuple(dict.fromkeys(unpublished_paths)),
        dropped=tuple(dict.fromkeys(dropped)),
        bytes=sum(file_set.size for file_set in to_delete),
    )


def _files_of(store: Store, dataset: str, file_sets: list[FileSet]) -> tuple[PrunedFile, ...]:
    files = []
    for file_set in file_sets:
        for file in file_set.files:
            location = store.retained_file(dataset, file_set.version, file)
            files.append(PrunedFile(path=location.url, bytes=file.size, rows=file.rows))
    return tuple(files)
