"""A folder together with the subfolders that are taken for its partitions."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from msgspec import Struct

from mapflat.errors import MapflatError
from mapflat.sources.folder import commits, files, names
from mapflat.sources.folder.tree import ListedFolder, Subfolder, broken_link, join
from mapflat.sources.snapshot import Skipped, SourcePart
from mapflat.text import natural_order

# Whether to take a subfolder, given its parent and its path below the top folder.
SubfolderFilter = Callable[[ListedFolder, str], bool]


def no_folders(parent: ListedFolder, path: str) -> bool:
    return False


def all_folders(parent: ListedFolder, path: str) -> bool:
    return True


def hive_folders(parent: ListedFolder, path: str) -> bool:
    return files.is_hive_folder(path.rpartition("/")[2])


def hive_and_batch_folders(parent: ListedFolder, path: str) -> bool:
    """Hive folders, and inside them the folders that may be batches of one table."""
    name = path.rpartition("/")[2]
    if files.is_hive_folder(name):
        return True
    if not files.partition_of(path):
        return False
    # Several folders with names of their own are a lake's datasets, and are not listed here.
    is_only_subfolder = parent.subfolders == [name]
    return is_only_subfolder or names.is_batch_folder(name) or names.is_value_folder(name)


def all_partition_folders(parent: ListedFolder, path: str) -> bool:
    """Hive and batch folders, and date and number folders at any depth."""
    return hive_and_batch_folders(parent, path) or names.is_value_folder(path.rpartition("/")[2])


def value_folders(parent: ListedFolder, path: str) -> bool:
    """Date and number folders, with any partitions below them."""
    return names.is_value_folder(path.partition("/")[0]) and all_partition_folders(parent, path)


class FolderContents(Struct):
    """The parts in a folder and in the subfolders that a filter took."""

    top: ListedFolder
    # The folders taken, `top` included, by their paths below it.
    folders: dict[str, ListedFolder] = {}
    parts: list[SourcePart] = []  # in natural order
    others: list[Subfolder] = []  # the subfolders not taken

    @classmethod
    def gather(cls, top: ListedFolder, takes: SubfolderFilter) -> FolderContents:
        contents = cls(top)
        contents._add(top, "", takes)
        return contents

    def _add(self, folder: ListedFolder, path: str, takes: SubfolderFilter) -> None:
        self.folders[path] = folder
        taken = self._take_subfolders(folder, path, takes) if folder.subfolders else {}
        partition = names.partition_for(path)
        entries = {entry.path: entry for entry in folder.data_files}
        for name in sorted({*entries, *taken}, key=natural_order):
            below = join(path, name)
            if entry := entries.get(name):
                part = SourcePart(below, entry.size, entry.stamp, entry.modified, partition)
                self.parts.append(part)
            if name in taken:
                self._add(taken[name], below, takes)

    def _take_subfolders(
        self, folder: ListedFolder, path: str, takes: SubfolderFilter
    ) -> dict[str, ListedFolder]:
        wanted = [name for name in folder.subfolders if takes(folder, join(path, name))]
        taken = {child.name: child for child in folder.children(wanted) if not child.is_output}
        self.others += (Subfolder(folder, name) for name in folder.subfolders if name not in taken)
        return taken

    @property
    def subfolders(self) -> list[ListedFolder]:
        """The folders taken below the top one."""
        return [folder for folder in self.folders.values() if folder is not self.top]

    def others_within(self) -> list[Subfolder]:
        """The subfolders not taken that lie inside a partition."""
        return [other for other in self.others if other.parent is not self.top]

    def skipped(self) -> tuple[Skipped, ...]:
        return tuple(
            Skipped(join(folder.path, name), reason)
            for folder in self.folders.values()
            for name, reason in folder.skipped
        )

    def paths(self) -> Iterator[str]:
        """The path below SOURCE of every folder and part below the top folder."""
        yield from (folder.path for folder in self.subfolders)
        yield from (join(self.top.path, part.path) for part in self.parts)

    def problem(self) -> MapflatError | None:
        """Why the folders cannot be read as they are now."""
        for path, folder in self.folders.items():
            if folder.problem:
                return folder.problem
            # The signs of an unfinished writer are always among the skipped names.
            if not folder.skipped:
                continue
            prefix = f"{path}/" if path else ""
            below = (part for part in self.parts if part.path.startswith(prefix))
            if problem := commits.writer_problem(folder.listing, below):
                return problem
        return None

    def link_problem(self, parts: list[SourcePart]) -> MapflatError | None:
        """The refusal if one of these parts is a link that cannot be followed."""
        for path, folder in self.folders.items():
            for name in folder.listing.broken_links:
                if any(part.path == join(path, name) for part in parts):
                    return broken_link(folder.location / name)
        return None
