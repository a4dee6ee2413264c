"""The folders of a lake, each listed once and only when it is needed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from mapflat.errors import RefusedError
from mapflat.sources.folder import commits, files, names, table_formats
from mapflat.sources.snapshot import SIDE_FILE
from mapflat.storage import Entry, Listing, Location, StoreError

_PARQUET_MAGIC = (b"PAR1", b"PARE")


def join(folder: str, name: str) -> str:
    """Two relative paths as one. Either may be empty."""
    if folder and name:
        return f"{folder}/{name}"
    return folder or name


def broken_link(link: Location) -> RefusedError:
    return RefusedError(
        f"{link.url} is a link that cannot be followed",
        "Mount or restore what it points to, or remove the link.",
    )


def names_partition(name: str) -> bool:
    """Whether a folder is named as a partition, with a key or without."""
    return files.is_partition(name) or names.is_value_folder(name)


class Subfolder(Struct, frozen=True):
    """A folder that its parent's listing names, and that may not be listed itself yet."""

    parent: ListedFolder
    name: str

    @property
    def path(self) -> str:
        return join(self.parent.path, self.name)

    def listed(self) -> ListedFolder:
        (folder,) = self.parent.children([self.name])
        return folder


class ListedFolder:
    """A folder as listed, with its files sorted into data and the rest."""

    def __init__(self, location: Location, path: str, listing: Listing | None = None) -> None:
        self.location = location
        self.path = path  # relative to SOURCE
        self.name = location.name
        self.data_files: list[Entry] = []
        self.subfolders: list[str] = []  # less the hidden ones
        self.skipped: list[tuple[str, str]] = []  # names, each with the reason
        # Why nothing at or below this folder can be read as plain files.
        self.problem: RefusedError | None = None
        self.listing = Listing([], [])
        self._children: dict[str, ListedFolder] = {}
        # The listings of the folders below, by path, once a single walk has given them all.
        self._walked: dict[str, Listing] | None = None
        try:
            self.listing = listing or location.listing()
            self.problem = table_formats.problem_in(location, self.listing)
            if not self.problem:
                self._classify_entries()
        except RefusedError as error:
            self.problem = error
        except OSError as error:
            # A store that is down, or a SOURCE that cannot be listed, is no fault of one dataset.
            if isinstance(error, StoreError) or not path:
                raise
            self.problem = _unlisted(location, error)

    @property
    def is_empty(self) -> bool:
        return not (self.listing.files or self.listing.folders or self.problem)

    @property
    def is_output(self) -> bool:
        """Whether this is a DEST that lies inside SOURCE."""
        return bool(self.path) and files.STATE_FOLDER in self.listing.folders

    @property
    def marker(self) -> str | None:
        """The file, such as `_SUCCESS`, by which a writer marked this folder as one table."""
        return min((name for name, _ in self.skipped if files.is_marker(name)), default=None)

    def children(self, wanted: Sequence[str]) -> list[ListedFolder]:
        """These subfolders, listed side by side."""
        missing = [name for name in wanted if name not in self._children]
        if missing and self._walked is None and self._is_worth_walking():
            self._walked = _listings(self.path, self.location.walk())
        if self._walked is None and len(missing) > 1:
            children = self.location.concurrently(self._child, missing)
        else:
            children = map(self._child, missing)
        self._children.update(zip(missing, children, strict=True))
        return [self._children[name] for name in wanted]

    def forget_child(self, name: str) -> None:
        """Free the listings of a subfolder that the scan has left."""
        del self._children[name]

    def _is_worth_walking(self) -> bool:
        """Partitions are all needed at once, whereas a lake's datasets are taken one by one."""
        if not self.location.walks_in_pages:
            return False
        partitions = sum(map(names_partition, self.subfolders))
        return partitions > len(self.subfolders) / 2

    def _child(self, name: str) -> ListedFolder:
        location = self.location / name
        path = join(self.path, name)
        if name in self.listing.broken_links or name in self.listing.circular_links:
            child = ListedFolder(location, path, Listing([], []))
            child.problem = broken_link(location)
        elif self._walked is None:
            child = ListedFolder(location, path)
        else:
            child = ListedFolder(location, path, self._walked.get(path, Listing([], [])))
            child._walked = self._walked
        return child

    def _classify_entries(self) -> None:
        listing = self.listing
        for name in listing.folders:
            if files.is_hidden_folder(name):
                self.skipped.append((name, "hidden folder"))
            else:
                self.subfolders.append(name)
        # A partition that cannot be reached must not look like one that has expired.
        bad_links = listing.broken_links + listing.circular_links
        unreachable = [name for name in bad_links if names_partition(name)]
        self.subfolders += unreachable
        dead = commits.dead_files(self.location, listing)
        for entry in listing.files:
            if entry.path in dead:
                self.skipped.append((entry.path, "removed by a Databricks commit"))
            elif entry.path in unreachable:
                continue
            elif reason := self._why_not_data(entry):
                self.skipped.append((entry.path, reason))
            else:
                self.data_files.append(entry)

    def _why_not_data(self, entry: Entry) -> str | None:
        """The reason to skip a file, by its name or else its first bytes. None for a part."""
        name = entry.path
        if files.is_hidden_data_file(name):
            return "hidden file"
        if files.is_side_file(name):
            return SIDE_FILE
        if files.has_parquet_name(name):
            return None
        if files.has_other_format(name):
            return "not Parquet"
        if name in self.listing.broken_links or names.is_part_name(name):
            return None
        try:
            start = (self.location / name).read(0, min(entry.size, 4))
        except FileNotFoundError:  # removed since the listing
            return "cannot be found"
        except OSError:  # it may be a part, so reading it is left to fail the dataset
            return None
        return None if start in _PARQUET_MAGIC else "not Parquet"


def _unlisted(folder: Location, error: OSError) -> RefusedError:
    if isinstance(error, PermissionError):
        return RefusedError(f"{folder.url} may not be listed", "Grant read access to it.")
    return RefusedError(
        f"{folder.url} cannot be listed ({error.strerror})", "Check its disk, mount or link."
    )


def _listings(top: str, walked: list[Entry]) -> dict[str, Listing]:
    """The listing of each folder below `top`, given every file below it."""
    listings: dict[str, Listing] = defaultdict(lambda: Listing([], []))
    for entry in walked:
        folder, name = _folder_and_name(entry.path)
        path = join(top, folder)
        is_new = path not in listings
        listings[path].files.append(Entry(name, entry.size, entry.stamp, entry.modified))
        # A new folder is entered in its parent, and so on up to one that is known.
        while is_new and path != top:
            path, _, subfolder = path.rpartition("/")
            is_new = path not in listings
            listings[path].folders.append(subfolder)
    return dict(listings)


def _folder_and_name(path: str) -> tuple[str, str]:
    """What lies behind a doubled slash is all one name, as in the store's own listing."""
    reachable, doubled_slash, rest = f"/{path}".partition("//")
    if doubled_slash:
        return reachable.removeprefix("/"), f"/{rest}"
    folder, _, name = path.rpartition("/")
    return folder, name
