"""Publishing to plain folders, where readers treat every file as data. See move.py too.

In an output folder this deletes or replaces only: the files of the sets that come and go, those
that the state lists as ours though no version has them (`unrecorded_files`), mapflat's temporary
files, and folders that are left empty. Outgoing files that a retained version has are copied to
`versions/` first. It also deletes leftovers in staging, and the copies that an undo has put back.

A dataset may have several output folders. Each is named by a `suffix` to the dataset's name.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable

from msgspec import Struct

from mapflat.destinations.destination import Destination
from mapflat.destinations.move import FileCopy, FileMover
from mapflat.destinations.ownership import require_no_foreign_file, require_no_other_owner
from mapflat.ledger.integrity import is_same_file
from mapflat.ledger.manifest import FileKey, OutputFile, files_of
from mapflat.ledger.records import Switch
from mapflat.storage import Location
from mapflat.storage.listing import files_in
from mapflat.storage.location import is_temporary


class FolderDestination(Destination):
    def require_own(
        self, suffixes: Collection[str], partitions: Collection[str] | None = None
    ) -> None:
        require_no_other_owner(self._store, self._state, suffixes)
        for suffix in sorted(suffixes):
            require_no_foreign_file(self._store, self._state, suffix, partitions)

    def mover(self, switch: Switch) -> FileMover:
        return _FolderMover(self._store, self._state, switch)


class _FolderMover(FileMover):
    def switch(self) -> bool:
        """Put the new version in place. False if it had to be undone."""
        self._stage_retained_files()
        folders = self._list_folders()
        if not all(folder.can_switch for folder in folders):
            self._undo(folders)
            return False

        # After a kill, some paths may hold new files already. Those must not be retained as old.
        still_old: set[FileKey] = set()
        for folder in folders:
            still_old.update((folder.suffix, path) for path in folder.old)
        self._retain_outgoing_files(only=still_old)

        for folder in folders:
            folder.switch()
        return True

    def _stage_retained_files(self) -> None:
        """Bring the files that come from `versions/`, as in a rollback, to where new ones wait."""
        is_newly_written = self._switch.audit.outcome == "published"
        # The first release ("format 1") staged new files in `versions/` too.
        if is_newly_written and not self._switch.version.is_format_1:
            return
        self._copy_all(
            FileCopy(self._retained(file_set, file), self._staged(file))
            for file_set in self._incoming
            for file in file_set.files
        )

    def _list_folders(self) -> list[_FolderSwitch]:
        """The progress of the switch in each folder in which files come or go."""
        new_files = files_of(self._incoming)
        old_files = (*files_of(self._outgoing), *self._state.unrecorded_files)
        staying_files = set(self._switch.version.files) - set(new_files)
        suffixes = dict.fromkeys(file.suffix for file in (*new_files, *old_files))
        return [
            self._list_folder(
                suffix,
                new_files=[file for file in new_files if file.suffix == suffix],
                old_paths={file.path for file in old_files if file.suffix == suffix},
                staying_paths={file.path for file in staying_files if file.suffix == suffix},
            )
            for suffix in suffixes
        ]

    def _list_folder(
        self,
        suffix: str,
        *,
        new_files: list[OutputFile],
        old_paths: set[str],
        staying_paths: set[str],
    ) -> _FolderSwitch:
        staged = self._staged_folder(suffix)
        live = self._store.output(self._state.name, suffix)
        in_staged = files_in(staged)
        in_live = files_in(live, self._changed_partitions())

        waiting = []
        arrived = []
        for file in new_files:
            is_staged = is_same_file(file, in_staged.get(file.path), staged / file.path)
            if is_staged and file.path in old_paths:
                waiting.append(file)  # still staged, so the live file is the old one
            elif is_same_file(file, in_live.get(file.path), live / file.path):
                arrived.append(file)
            elif is_staged:
                waiting.append(file)

        other_paths = in_live.keys() - {file.path for file in arrived} - staying_paths
        old = {path for path in other_paths if path in old_paths or is_temporary(path)}
        return _FolderSwitch(
            suffix=suffix,
            staged=staged,
            live=live,
            new=new_files,
            waiting=waiting,
            arrived=arrived,
            old=old,
            foreign=other_paths - old,
            staging_leftovers=in_staged.keys() - {file.path for file in new_files},
            has_staying_files=bool(staying_paths),
            is_increment=self._is_increment(),
        )

    def _is_increment(self) -> bool:
        """Whether the old and new versions have the same settings, and some of the same parts."""
        old = self._state.current
        new = self._switch.version
        if not old or old.inputs.settings != new.inputs.settings:
            return False
        return not old.parts.keys().isdisjoint(new.parts)

    def _undo(self, folders: list[_FolderSwitch]) -> None:
        """Put the old version back, since a file of the new one is lost or its place is taken."""
        foreign: set[FileKey] = set()
        for folder in folders:
            self._delete_all(self._live(file) for file in folder.arrived)
            foreign.update((folder.suffix, path) for path in folder.foreign)

        copies = [
            FileCopy(self._retained(file_set, file), self._live(file))
            for file_set in self._outgoing
            for file in file_set.files
            if file.key not in foreign
        ]
        self._copy_all(copies, overwrite=True)
        # Those files are live again, so their copies in `versions/` are not needed.
        self._delete_all(copy.origin for copy in copies)


class _FolderSwitch(Struct, frozen=True, kw_only=True):
    """How far the switch of one output folder has come, and the steps that finish it."""

    suffix: str
    staged: Location
    live: Location
    new: list[OutputFile]
    waiting: list[OutputFile]  # the new files that are intact in `staged`, and not yet in `live`
    arrived: list[OutputFile]  # the new files that are intact in `live`
    old: set[str]  # our files in `live` that are to be deleted or overwritten
    foreign: set[str]  # anyone else's files in `live`
    staging_leftovers: set[str]  # what else lies in `staged`, which a killed worker left
    has_staying_files: bool
    is_increment: bool

    @property
    def can_switch(self) -> bool:
        """Whether every new file is intact, and no one else has put a file at its path."""
        is_complete = len(self.waiting) + len(self.arrived) == len(self.new)
        is_path_taken = any(file.path in self.foreign for file in self.new)
        return is_complete and not is_path_taken

    def switch(self) -> None:
        if self._can_swap_folder:
            for path in self.staging_leftovers:
                (self.staged / path).delete()
            was_swapped = self.staged.swap_with(self.live)
            if was_swapped:
                return
        self._switch_file_by_file()

    @property
    def _can_swap_folder(self) -> bool:
        """Whether `staged` may replace all of `live`, and the switch is more than one overwrite."""
        if not self.waiting:
            return False
        has_only_old_files = not (self.arrived or self.foreign or self.has_staying_files)
        replaces_one_file = len(self.waiting) == 1 and self.old == {self.waiting[0].path}
        return has_only_old_files and not replaces_one_file

    def _switch_file_by_file(self) -> None:
        """Delete the old files before the new ones come, so that no row is ever there twice.

        An old file that the first new one overwrites is not deleted beforehand, so that the
        switch of a single file is atomic.
        """
        first_files = self._first_files()
        first_paths = {file.path for file in first_files}
        to_delete = self.old - first_paths

        list(self.live.concurrently(lambda path: (self.live / path).delete(), to_delete))
        self._move_in(first_files)
        self._move_in(file for file in self.waiting if file.path not in first_paths)
        if to_delete:
            self.live.delete_empty_folders()

    def _first_files(self) -> list[OutputFile]:
        """One waiting file; or in an increment, where no row changes partition, one for each."""
        if not self.is_increment:
            return self.waiting[:1]
        by_partition: dict[str, OutputFile] = {}
        for file in self.waiting:
            by_partition.setdefault(file.partition, file)
        return list(by_partition.values())

    def _move_in(self, files: Iterable[OutputFile]) -> None:
        def move(file: OutputFile) -> None:
            (self.staged / file.path).move_to(self.live / file.path, file.size)

        list(self.live.concurrently(move, files))
