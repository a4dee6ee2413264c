"""A local or mounted disk, which adds what fsspec lacks: fsync, links, locks, folder swaps."""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import BinaryIO, Self

from mapflat.storage.location import Entry, Listing, Location, Writable, temporary_name

# The arguments of Linux's renameat2 that exchange two paths.
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2

_FLUSHED_AHEAD_FROM = 8 << 20

# Linux caches a larger write in larger blocks of memory. A virtual machine hands those back to its
# host while they are free, and fetching them again made writing up to six times as slow.
_LARGEST_WRITE = 256 << 10
_BUFFER_SIZE = _LARGEST_WRITE // 2

_LOCK_POLL_SECONDS = 0.05


def _entry(name: str, info: os.stat_result) -> Entry:
    # ctime catches a file that was replaced by one of the same size and modification time.
    return Entry(name, info.st_size, f"{info.st_mtime_ns}-{info.st_ctime_ns}", info.st_mtime)


class _NewFile:
    """A file that is being written."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def write(self, data: bytes | memoryview) -> None:
        view = memoryview(data).cast("B")
        for start in range(0, len(view), _LARGEST_WRITE):
            self._file.write(view[start : start + _LARGEST_WRITE])


class _DurableFile(_NewFile):
    """A thread flushes it as it grows, which leaves little to wait for at its end."""

    def __init__(self, file: BinaryIO, flusher: Executor) -> None:
        super().__init__(file)
        self._flusher = flusher
        self._last_flush: Future[None] | None = None
        self._unflushed = 0

    def write(self, data: bytes | memoryview) -> None:
        super().write(data)
        self._unflushed += len(data)
        is_flushing = self._last_flush is not None and not self._last_flush.done()
        if self._unflushed >= _FLUSHED_AHEAD_FROM and not is_flushing:
            self._require_last_flush()
            self._last_flush = self._flusher.submit(os.fsync, self._file.fileno())
            self._unflushed = 0

    def finish(self) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())
        self._require_last_flush()

    def _require_last_flush(self) -> None:
        """The system reports a failed write only once, so a later flush would pass."""
        if self._last_flush:
            self._last_flush.result()


class LocalLocation(Location):
    def __init__(self, path: str) -> None:
        self.path = path

    def _at(self, path: str) -> Self:
        return type(self)(path)

    @property
    def url(self) -> str:
        return self.path

    @property
    def identity(self) -> str:
        return os.path.realpath(self.path)

    def listing(self) -> Listing:
        folders: list[str] = []
        files: list[Entry] = []
        broken: list[str] = []
        circular: list[str] = []
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(self.path) as children:
            for child in children:
                is_link = child.is_symlink()
                is_broken = is_link and not os.path.exists(child.path)
                if is_broken:
                    broken.append(child.name)
                if is_broken or not child.is_dir():
                    try:
                        files.append(_entry(child.name, child.stat(follow_symlinks=not is_broken)))
                    except FileNotFoundError:  # removed since the folder was read
                        continue
                elif is_link and self._leads_back(child.path):
                    circular.append(child.name)
                else:
                    folders.append(child.name)
        return Listing(folders, files, tuple(broken), tuple(circular))

    def _leads_back(self, link: str) -> bool:
        """Whether a link points to this folder or to one above it."""
        target = LocalLocation(link)
        above = self
        while above.path and not target.holds(above):
            above = above.folder
        return bool(above.path)

    def is_folder(self) -> bool:
        return os.path.isdir(self.path)

    def stat(self) -> Entry | None:
        try:
            info = os.stat(self.path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return None if stat.S_ISDIR(info.st_mode) else _entry(self.name, info)

    def read(self, start: int = 0, end: int | None = None) -> bytes:
        if start == end:  # opening a named pipe, which is listed as empty, would never return
            return b""
        with open(self.path, "rb") as file:
            file.seek(start)
            return file.read(-1 if end is None else end - start)

    def _make_parent(self) -> str:
        folder = os.path.dirname(self.path)
        if not os.path.isdir(folder):
            os.makedirs(folder, exist_ok=True)
        return folder

    @contextmanager
    def _replacement(self, tag: str | None = None) -> Iterator[str]:
        """A hidden name beside this file, which becomes the file when the block ends."""
        temporary = f"{self._make_parent()}/{temporary_name(tag)}"
        try:
            yield temporary
            os.replace(temporary, self.path)
        except BaseException:
            LocalLocation(temporary).delete()
            raise

    @contextmanager
    def create(self, *, durable: bool = False) -> Iterator[Writable]:
        with (
            self._replacement() as temporary,
            open(temporary, "wb", buffering=_BUFFER_SIZE) as file,
        ):
            if not durable:
                yield _NewFile(file)
                return
            with ThreadPoolExecutor(1) as flusher:
                durable_file = _DurableFile(file, flusher)
                yield durable_file
                durable_file.finish()

    def write_locked(self, data: bytes, *, durable: bool = True) -> None:
        # With one writer the temporary file can have a fixed name, so a killed one's is taken over.
        with self._replacement(self.name) as temporary, open(temporary, "wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())

    def write_new(self, data: bytes) -> None:
        temporary = self.folder / temporary_name()
        try:
            temporary.write_locked(data)
            os.link(temporary.path, self.path)
        finally:
            temporary.delete()

    def flush(self) -> None:
        syncfs = getattr(ctypes.CDLL(None, use_errno=True), "syncfs", None)
        if syncfs is None:  # only Linux can flush a single file system
            os.sync()
            return
        if not self.is_folder():  # nothing was written
            return
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            if syncfs(descriptor) != 0:
                code = ctypes.get_errno()
                raise OSError(code, os.strerror(code), self.path)
        finally:
            os.close(descriptor)

    def copy_to(self, target: Location, size: int | None = None) -> None:
        if isinstance(target, LocalLocation):
            # Where links are not supported, or cross disks, the bytes are copied below.
            with suppress(OSError):
                self._link_to(target)
                return
        super().copy_to(target)

    def _link_to(self, target: LocalLocation) -> None:
        # Renaming one link over another of the same file would leave both.
        if os.path.exists(target.path) and os.path.samefile(self.path, target.path):
            return
        with target._replacement() as temporary:
            os.link(self.path, temporary)

    def move_to(self, target: Location, size: int | None = None) -> None:
        if isinstance(target, LocalLocation):
            target._make_parent()
            try:
                os.replace(self.path, target.path)
                return
            except OSError as error:
                if error.errno != errno.EXDEV:  # across disks, the file is copied below
                    raise
        super().move_to(target)

    def swap_with(self, other: Location) -> bool:
        if not isinstance(other, LocalLocation) or os.path.islink(other.path):
            return False
        other._make_parent()
        with suppress(OSError):  # succeeds unless `other` holds files
            os.rename(self.path, other.path)
            return True
        renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)
        if renameat2 is None:
            return False
        path = os.fsencode(self.path)
        other_path = os.fsencode(other.path)
        return bool(renameat2(_AT_FDCWD, path, _AT_FDCWD, other_path, _RENAME_EXCHANGE) == 0)

    def delete(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self.path)

    def delete_tree(self) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self.path)

    def delete_empty_folders(self) -> None:
        for folder, _, files in os.walk(self.path, topdown=False):
            if not files:
                with suppress(OSError):
                    os.rmdir(folder)

    @contextmanager
    def lock(self, waiting: Callable[[], None]) -> Iterator[Callable[[], bool]]:
        while True:
            with self.try_lock() as is_ours:
                if is_ours:
                    yield lambda: True
                    return
            waiting()
            time.sleep(_LOCK_POLL_SECONDS)

    @contextmanager
    def try_lock(self) -> Iterator[bool]:
        """Take the lock if it is free. The system drops it when its holder dies."""
        self._make_parent()
        with open(self.path, "ab", buffering=0) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                is_ours = False
            else:
                is_ours = True
            try:
                yield is_ours
            finally:
                # Closing is not enough while a forked worker still has the descriptor.
                fcntl.flock(file, fcntl.LOCK_UN)
