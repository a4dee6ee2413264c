"""The steps of a switch that every destination shares: retaining files, and releasing them.

A file is in one of three places. It is *staged* in `incoming/`, *live* in its output folder, or
*retained* in `versions/`. This module copies files into `versions/`, and deletes those there that
the new state no longer lists.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from mapflat.ledger import retention
from mapflat.ledger.manifest import FileKey, FileSet, OutputFile, files_of
from mapflat.ledger.records import DatasetState, Switch, Version
from mapflat.ledger.store import Store
from mapflat.storage import Location
from mapflat.storage.listing import files_in


class FileCopy(NamedTuple):
    origin: Location
    target: Location


class FileMover(ABC):
    """Carries out one switch of one dataset. Every step may be repeated after a kill."""

    def __init__(self, store: Store, state: DatasetState, switch: Switch) -> None:
        self._store = store
        self._state = state
        self._switch = switch
        old_sets = state.current.file_sets if state.current else ()
        new_sets = switch.version.file_sets
        old_keys = {file_set.key for file_set in old_sets}
        new_keys = {file_set.key for file_set in new_sets}
        self._incoming = [file_set for file_set in new_sets if file_set.key not in old_keys]
        self._outgoing = [file_set for file_set in old_sets if file_set.key not in new_keys]
        self._replaces_all = old_keys.isdisjoint(new_keys)
        # The sets that must lie in `versions/` once the switch is done.
        self._to_retain = retention.unpublished_sets(switch.retained, switch.version)

    @abstractmethod
    def switch(self) -> bool:
        """Show readers the new version. If that cannot be, leave the old one and give False."""

    def delete_released_files(self) -> None:
        """Delete from `versions/` what no retained version needs any more."""
        released = self._released_sets()
        if not released:
            return
        self._delete_all(
            self._retained(file_set, file) for file_set in released for file in file_set.files
        )
        versions = self._store.versions(self._state.name)
        for version_id in {file_set.version for file_set in released}:
            (versions / version_id).delete_empty_folders()
        if not self._to_retain:
            versions.delete_empty_folders()

    def restamped_version(self) -> Version:
        """The new version, with the stamps that its files got when they were moved."""
        stamps: dict[FileKey, str] = {}
        new_files = files_of(self._incoming)
        for suffix in {file.suffix for file in new_files}:
            folder = self._store.output(self._state.name, suffix)
            listed = files_in(folder, self._changed_partitions())
            for file in new_files:
                if file.suffix == suffix and file.path in listed:
                    stamps[file.key] = listed[file.path].stamp
        return with_stamps(self._switch.version, stamps)

    def _staged_folder(self, suffix: str) -> Location:
        return self._store.incoming_folder(self._state.name, self._switch.version.id, suffix)

    def _staged(self, file: OutputFile) -> Location:
        return self._staged_folder(file.suffix) / file.path

    def _live(self, file: OutputFile) -> Location:
        return self._store.output(self._state.name, file.suffix) / file.path

    def _retained(self, file_set: FileSet, file: OutputFile) -> Location:
        return self._store.retained_file(self._state.name, file_set.version, file)

    def _changed_partitions(self) -> set[str] | None:
        """The partitions in which files come or go, or None if that may be any."""
        if self._replaces_all or self._state.unrecorded_files:
            return None
        return {file_set.partition for file_set in (*self._incoming, *self._outgoing)}

    def _released_sets(self) -> list[FileSet]:
        """The sets that lay in `versions/` before the switch, and need not lie there after it."""
        in_versions = retention.unpublished_sets(self._state.retained, self._state.current)
        for file_set in self._incoming:
            if file_set.is_format_1:  # the release that wrote it staged its files in `versions/`
                in_versions[file_set.key] = file_set
        return [file_set for key, file_set in in_versions.items() if key not in self._to_retain]

    def _retain_outgoing_files(self, *, only: set[FileKey] | None = None) -> None:
        """Copy to `versions/` the files that leave the output and that a retained version has."""
        copies = []
        for file_set in self._outgoing:
            if file_set.key not in self._to_retain:
                continue
            for file in file_set.files:
                if only is None or file.key in only:
                    copies.append(FileCopy(self._live(file), self._retained(file_set, file)))
        self._copy_all(copies)

    def _copy_all(self, copies: Iterable[FileCopy], *, overwrite: bool = False) -> None:
        """Make each copy whose origin exists."""

        def make(copy: FileCopy) -> None:
            # A copy that an earlier attempt made is whole, and its origin may be replaced by now.
            if copy.origin.stat() and (overwrite or not copy.target.stat()):
                copy.origin.copy_to(copy.target)

        list(self._store.dest.concurrently(make, copies))

    def _delete_all(self, files: Iterable[Location]) -> None:
        list(self._store.dest.concurrently(lambda file: file.delete(), files))


def with_stamps(version: Version, stamps: dict[FileKey, str]) -> Version:
    """The version with new stamps for some of its files."""
    if not stamps:
        return version

    def restamped(file_set: FileSet) -> FileSet:
        if not any(file.key in stamps for file in file_set.files):
            return file_set
        files = [replace(file, stamp=stamps.get(file.key, file.stamp)) for file in file_set.files]
        return replace(file_set, files=tuple(files))

    return replace(version, file_sets=tuple(map(restamped, version.file_sets)))
