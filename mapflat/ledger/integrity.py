"""Whether the published files are the ones that the manifest lists. This only reads."""

from __future__ import annotations

import hashlib
from collections.abc import Collection

from msgspec import Struct

from mapflat.ledger.manifest import FileKey, FileSet, FileSetKey, OutputFile
from mapflat.ledger.records import Version
from mapflat.ledger.store import Store, folder_of
from mapflat.ledger.tables import log_problem
from mapflat.sources.folder.files import is_side_file
from mapflat.storage import Entry, Location
from mapflat.storage.listing import files_in


class Damage(Struct):
    """How a dataset's folders differ from its version."""

    file_sets: list[FileSet] = []  # with a file missing or altered
    problems: dict[FileSetKey, str] = {}  # what is wrong with each
    altered: list[FileSet] = []  # those whose problem is an altered file
    foreign: list[str] = []  # data files that the version lacks
    # The stamps of intact files that were touched or copied.
    new_stamps: dict[FileKey, str] = {}
    log_problem: str | None = None  # why a table's readers would not see the version's files

    @property
    def problem(self) -> str | None:
        """The first difference, if there is any."""
        if self.log_problem:
            return self.log_problem
        if self.problems:
            return next(iter(self.problems.values()))
        if self.foreign:
            return f"{min(self.foreign)} was added to the output"
        return None

    def add(self, file_set: FileSet, file_name: str, *, is_missing: bool) -> None:
        """Note a file that is missing or altered, unless its set has one already."""
        if file_set.key in self.problems:
            return
        self.file_sets.append(file_set)
        if is_missing:
            self.problems[file_set.key] = f"{file_name} is missing"
        else:
            self.problems[file_set.key] = f"{file_name} was altered"
            self.altered.append(file_set)


def sha256_of(file: Location) -> str:
    digest = hashlib.sha256()
    for block in file.blocks():
        digest.update(block)
    return digest.hexdigest()


def has_checksum(task: tuple[Location, OutputFile]) -> bool:
    """Whether a published file has its SHA-256. It is given with the dataset's main folder."""
    main_folder, file = task
    try:
        return sha256_of(folder_of(main_folder, file.suffix) / file.path) == file.sha256
    except FileNotFoundError:
        return False


def is_same_file(file: OutputFile, listed: Entry | None, location: Location) -> bool:
    """Whether what is listed at a location is this file.

    One that was only moved or copied has a new stamp, so then its bytes are read.
    """
    if listed is None or listed.size != file.size:
        return False
    return listed.stamp == file.stamp or sha256_of(location) == file.sha256


def data_files(folder: Location, partitions: Collection[str] | None = None) -> dict[str, Entry]:
    """The files in an output folder that readers take for data; at least those of `partitions`."""
    return {
        path: entry
        for path, entry in files_in(folder, partitions).items()
        if not is_side_file(path.rpartition("/")[2])
    }


def find_damage(store: Store, dataset: str, version: Version, *, read_files: bool = True) -> Damage:
    """Compare a dataset's folders with its version.

    Without `read_files`, a file that was only copied or touched counts as altered.
    """
    unmatched = {suffix: data_files(store.output(dataset, suffix)) for suffix in version.suffixes}
    damage = Damage()
    for file_set in version.file_sets:
        for file in file_set.files:
            entry = unmatched[file.suffix].pop(file.path, None)
            if entry and entry.stamp == file.stamp and entry.size == file.size:
                continue
            location = store.output(dataset, file.suffix) / file.path
            if entry and read_files and is_same_file(file, entry, location):
                damage.new_stamps[file.key] = entry.stamp
            else:
                damage.add(file_set, file.within_dest(dataset), is_missing=entry is None)

    if version.placement.is_table:  # its readers pass over the files that its log does not name
        damage.log_problem = log_problem(store, dataset, version)
    else:
        for suffix, entries in unmatched.items():
            damage.foreign += [f"{dataset}{suffix}/{path}" for path in entries]
    return damage
