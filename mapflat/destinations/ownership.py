"""Refusals that give each output folder one owner, and each source one dataset in a DEST.

This reads listings, states and the ends of files in DEST, and writes nothing.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from contextlib import suppress

from mapflat.errors import MapflatError, RefusedError
from mapflat.ledger.integrity import data_files
from mapflat.ledger.records import DatasetState, Version
from mapflat.ledger.store import Store
from mapflat.sources.folder.files import STATE_FOLDER
from mapflat.sources.snapshot import Dataset
from mapflat.storage import Location

# The name of the program that wrote a Parquet file is near the end of its footer.
_WRITER_NAME = b"mapflat version"
_TAIL_BYTES = 1 << 20
_USE_SELECT = "To migrate a part of a lake, give the same SOURCE and DEST each time, with --select."


def was_written_by_mapflat(file: Location, size: int) -> bool:
    with suppress(OSError):
        return _WRITER_NAME in file.read(max(0, size - _TAIL_BYTES), size)
    return False


def _versions_in_output(state: DatasetState) -> list[Version]:
    """The published version, and the one that an unfinished switch brings."""
    versions = [state.current] if state.current else []
    if state.switch:
        versions.append(state.switch.version)
    return versions


def suffixes_of(state: DatasetState) -> set[str]:
    """The suffixes of the dataset's folders."""
    suffixes: set[str] = set()
    for version in _versions_in_output(state):
        if version.file_sets:  # any one set has a file in each folder
            suffixes.update(file.suffix for file in version.file_sets[0].files)
    return suffixes


def require_no_foreign_file(
    store: Store, state: DatasetState, suffix: str, partitions: Collection[str] | None = None
) -> None:
    """Refuse a folder with data that the state does not list, at least in `partitions`."""
    folder = store.output(state.name, suffix)
    if folder.stat():
        raise _in_the_way(folder)
    files = list(state.unrecorded_files)
    for version in _versions_in_output(state):
        files += version.files
    ours = {file.path for file in files if file.suffix == suffix}
    listed = data_files(folder, partitions)
    if foreign := listed.keys() - ours:
        path = min(foreign)
        raise _foreign_file(store, folder / path, listed[path].size)


def _in_the_way(file: Location) -> RefusedError:
    return RefusedError(
        f"{file.url} is in the way, and mapflat did not write it",
        "Move it elsewhere, or choose another DEST.",
    )


def _foreign_file(store: Store, file: Location, size: int) -> RefusedError:
    """The refusal for a file that the state does not list, with the likeliest reason for it."""
    if not was_written_by_mapflat(file, size):
        return _in_the_way(file)
    folder = file.folder
    while folder.path:
        with suppress(OSError):
            if folder.url != store.dest.url and (folder / STATE_FOLDER).is_folder():
                cause = f"{file.url} is in the way: mapflat wrote it with {folder.url} as DEST"
                return RefusedError(cause, _USE_SELECT)
        folder = folder.folder
    return RefusedError(
        f"{file.url} is in the way: mapflat wrote it, but the state in {store.root.url} "
        "does not list it for this dataset",
        "If the migration had `state` set, give its configuration. If not, move the file away.",
    )


def _published_states(store: Store, names: Iterable[str]) -> list[DatasetState]:
    """The states of those datasets that are published. A damaged one is left to its own run."""

    def load(name: str) -> DatasetState | None:
        with suppress(MapflatError):
            return store.load(name)
        return None

    states = store.root.concurrently(load, names)
    return [state for state in states if state and state.newest_version]


def require_no_other_owner(store: Store, state: DatasetState, suffixes: Collection[str]) -> None:
    """Refuse a new output folder that is, or lies in, a folder of another dataset."""
    new_suffixes = set(suffixes) - suffixes_of(state)
    for suffix in sorted(new_suffixes):
        folder = state.name + suffix
        for other in _published_states(store, _possible_owners(folder) - {state.name}):
            for other_suffix in suffixes_of(other):
                other_folder = other.name + other_suffix
                if folder == other_folder or folder.startswith(f"{other_folder}/"):
                    raise RefusedError(
                        f"its output {folder} would lie in {other_folder}, "
                        f"a folder of the dataset {other.name}",
                        "Rename one of the two, or migrate it to another DEST.",
                    )


def _possible_owners(folder: str) -> set[str]:
    """The datasets that could have this folder: its path, and that up to each `/` or `__`."""
    ends = [match.start() for match in re.finditer(r"(?=/|__|$)", folder)]
    return {folder[:end] for end in ends if end > 0}


def require_not_published_under_another_name(store: Store, dataset: Dataset) -> None:
    """Refuse a dataset that DEST has from a run whose SOURCE was a folder above or below ours.

    A dataset is named by its path below SOURCE, so it would be published a second time.
    """
    url = dataset.location.url
    steps = url.rpartition("://")[2].strip("/").split("/")
    names = {"/".join(steps[start:]) for start in range(len(steps))} - {dataset.name}
    for other in _published_states(store, names):
        if other.current and other.current.source_url == url:
            raise RefusedError(
                f"DEST already has it as {other.name}, from a run with another SOURCE",
                _USE_SELECT,
            )
