"""What mapflat needs from a store."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, Protocol, Self, TypeVar

from msgspec import Struct

T = TypeVar("T")
R = TypeVar("R")

_BLOCK_SIZE = 16 << 20


class StoreError(OSError):
    """A remote store failed. This says nothing about the file that was asked for."""


def temporary_name(tag: str | None = None) -> str:
    """The name of a file while it is written. Readers pass over it. By default it is unique."""
    return f".mapflat-{tag or os.urandom(6).hex()}.tmp"


def is_temporary(path: str) -> bool:
    """Whether a file has a `temporary_name`, so that a killed run left it unfinished."""
    return path.endswith(".tmp") and path.rpartition("/")[2].startswith(".mapflat-")


class Entry(Struct, frozen=True):
    """A file as listed. `stamp` changes whenever the file is written again."""

    path: str
    size: int
    stamp: str
    modified: float

    def under(self, folder: str) -> Entry:
        """The same file, with `folder` before its path."""
        path = f"{folder}/{self.path}" if folder else self.path
        return Entry(path, self.size, self.stamp, self.modified)


class Listing(Struct, frozen=True):
    """A folder's direct children, by name."""

    folders: list[str]
    files: list[Entry]
    # Links that cannot be followed. They are among `files` too, so that no walk passes over one.
    broken_links: tuple[str, ...] = ()
    # Links to this folder or to one above it. They are not among `folders`.
    circular_links: tuple[str, ...] = ()


class Writable(Protocol):
    def write(self, data: bytes | memoryview, /) -> object: ...


class Location(ABC):
    """A file or folder, which need not exist. It can be sent to another process."""

    path: str

    @abstractmethod
    def _at(self, path: str) -> Self:
        """Another place in the same store."""

    @property
    @abstractmethod
    def url(self) -> str:
        """How the place is shown and recorded: absolute, and free of credentials."""

    @property
    def identity(self) -> str:
        """A name for the place that is equal for all spellings of it."""
        return self.url

    @property
    def options(self) -> Mapping[str, Any]:
        """The fsspec options that reach the place. They may hold credentials."""
        return {}

    @property
    def in_process(self) -> bool:
        """Whether the store lives in this process's memory, where no other process sees it."""
        return False

    @property
    def is_object_store(self) -> bool:
        """Whether each request waits for a server, and many may be in flight at once."""
        return False

    @property
    def suits_threads(self) -> bool:
        """Whether several threads may use it without each opening a connection of its own."""
        return True

    @property
    def walks_in_pages(self) -> bool:
        """Whether `walk` costs a request for each page of files, however many folders they fill."""
        return False

    @abstractmethod
    def listing(self) -> Listing:
        """The folder's direct children as they are now; none if it does not exist."""

    @abstractmethod
    def stat(self) -> Entry | None:
        """The file here, or None where there is a folder or nothing."""

    @abstractmethod
    def is_folder(self) -> bool: ...

    @abstractmethod
    def read(self, start: int = 0, end: int | None = None) -> bytes: ...

    @abstractmethod
    def create(self, *, durable: bool = False) -> AbstractContextManager[Writable]:
        """Stream a file that appears whole when the block ends, or not at all.

        A durable file also survives a power cut.
        """

    @abstractmethod
    def write_new(self, data: bytes) -> None:
        """Write the file unless it exists, which raises FileExistsError."""

    @abstractmethod
    def delete(self) -> None:
        """Remove the file, if there is one."""

    @abstractmethod
    def delete_tree(self) -> None:
        """Remove the folder and all in it, unfinished uploads included."""

    @abstractmethod
    def delete_empty_folders(self) -> None:
        """Remove the folders at or below this one that hold no file."""

    @abstractmethod
    def lock(self, waiting: Callable[[], None]) -> AbstractContextManager[Callable[[], bool]]:
        """Hold this name against all other processes, calling `waiting` while another has it.

        Gives a function that tells whether the lock is still ours.
        """

    def unfinished_uploads(self) -> list[str]:
        """The files below this folder that were begun, and that no listing shows."""
        return []

    def abort_uploads(self) -> None:  # noqa: B027 - most stores have none
        """Cancel the unfinished uploads below this folder."""

    def concurrently(self, action: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """`map`, with as many requests in flight as suits this store."""
        return map(action, items)

    def walk(self) -> list[Entry]:
        """Every file below this folder, with paths relative to it."""
        listing = self.listing()
        files = list(listing.files)
        for name in listing.folders:
            files += [entry.under(name) for entry in (self / name).walk()]
        return files

    def write(self, data: bytes, *, durable: bool = False) -> None:
        with self.create(durable=durable) as out:
            out.write(data)

    def write_locked(self, data: bytes, *, durable: bool = True) -> None:
        """Write under a lock that keeps other writers of this file away."""
        self.write(data, durable=durable)

    def flush(self) -> None:  # noqa: B027 - on most stores every write is durable
        """Make all that was written below this folder durable."""

    def size(self) -> int:
        entry = self.stat()
        if entry is None:
            raise FileNotFoundError(f"{self.url} is missing")
        return entry.size

    def blocks(self) -> Iterator[bytes]:
        """The file's content, a block at a time."""
        size = self.size()
        for start in range(0, size, _BLOCK_SIZE):
            yield self.read(start, min(start + _BLOCK_SIZE, size))

    def copy_to(self, target: Location, size: int | None = None) -> None:
        """Replace `target` with this file in one step. Its `size`, if known, may save a request."""
        with target.create(durable=True) as out:
            for block in self.blocks():
                out.write(block)

    def move_to(self, target: Location, size: int | None = None) -> None:
        self.copy_to(target, size)
        self.delete()

    def swap_with(self, other: Location) -> bool:
        """Put this folder in the place of `other` in one step, if the store can."""
        return False

    def holds(self, other: Location) -> bool:
        """Whether `other` is this place or lies below it."""
        return f"{other.identity}/".startswith(f"{self.identity.rstrip('/')}/")

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def folder(self) -> Self:
        """The folder that this is in. At the top, its path is empty."""
        return self._at(self.path.rpartition("/")[0])

    def __truediv__(self, relative: str) -> Self:
        if relative.startswith("../"):  # an object store would take that for a name
            return self.folder / relative.removeprefix("../")
        if not relative:
            return self
        return self._at(f"{self.path.rstrip('/')}/{relative}")

    def __repr__(self) -> str:
        return self.url
