"""A place in any store that fsspec reaches. Retries and transfers are left to its package."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import datetime
from typing import Any, Self

import fsspec

from mapflat.errors import UsageError
from mapflat.storage.lease import lease
from mapflat.storage.location import (
    Entry,
    Listing,
    Location,
    R,
    StoreError,
    T,
    Writable,
    temporary_name,
)
from mapflat.storage.retries import until
from mapflat.storage.secrets import without_secrets
from mapflat.text import redacted
from mapflat.tuning import Tuning

REQUESTS_IN_FLIGHT = 32
_RESULTS_AHEAD = 4 * REQUESTS_IN_FLIGHT
# What the stores call a file's version, and the time when it was written.
_STAMP_KEYS = ("ETag", "etag", "generation")
_TIME_KEYS = ("LastModified", "last_modified", "mtime", "updated", "created")
# What callers tell apart. Any other fault of a store is a StoreError.
_ERROR_TYPES = (FileNotFoundError, FileExistsError, NotADirectoryError, PermissionError)


def entry_of(path: str, info: Mapping[str, Any]) -> Entry:
    """A file as fsspec's `info` describes it."""
    modified = _timestamp(_first_of(info, _TIME_KEYS) or 0)
    stamp = str(_first_of(info, _STAMP_KEYS) or modified).strip('"')
    return Entry(path, int(info["size"]), stamp, modified)


def _first_of(info: Mapping[str, Any], keys: Iterable[str]) -> Any:
    return next((info[key] for key in keys if info.get(key)), None)


def _timestamp(time: str | datetime | float) -> float:
    if isinstance(time, str):
        time = datetime.fromisoformat(time)
    if isinstance(time, datetime):
        return time.timestamp()
    return float(time)


@contextmanager
def as_os_errors(url: str, options: Mapping[str, Any]) -> Iterator[None]:
    """Turn whatever a library raises into an OSError that has the place and no credential."""
    try:
        yield
    except (UsageError, MemoryError):
        raise
    except Exception as error:
        cause = without_secrets(error, options)
        error_type = next((known for known in _ERROR_TYPES if isinstance(error, known)), StoreError)
        raise error_type(f"{url}: {cause}") from None


class RemoteLocation(Location):
    def __init__(
        self, protocol: str, path: str, options: Mapping[str, Any], tuning: Tuning
    ) -> None:
        self.protocol = protocol
        self.path = path
        self.tuning = tuning
        self._options = options

    @classmethod
    def parse(cls, url: str, options: Mapping[str, Any], tuning: Tuning) -> Self:
        protocol = url.partition("://")[0]
        try:
            filesystem_class = fsspec.get_filesystem_class(protocol)
        except (ValueError, ImportError) as error:
            raise UsageError(f"cannot reach {protocol}:// URLs: {error}") from None
        options_in_url = filesystem_class._get_kwargs_from_urls(url)
        options = {**options_in_url, **options, "use_listings_cache": False}
        return cls(protocol, filesystem_class._strip_protocol(url).rstrip("/"), options, tuning)

    @property
    def fs(self) -> Any:
        return fsspec.filesystem(self.protocol, **self._options)

    @property
    def options(self) -> Mapping[str, Any]:
        return self._options

    def _at(self, path: str) -> Self:
        return type(self)(self.protocol, path, self._options, self.tuning)

    @property
    def url(self) -> str:
        if self.path.startswith(f"{self.protocol}://"):  # HTTP's paths are whole URLs
            return redacted(self.path)
        return f"{self.protocol}://{self._options.get('host', '')}{self.path}"

    @property
    def identity(self) -> str:
        # One class serves all the spellings of a protocol, such as gs:// and gcs://.
        filesystem_class = fsspec.get_filesystem_class(self.protocol)
        class_name = f"{filesystem_class.__module__}.{filesystem_class.__name__}"
        return f"{class_name}://{self.url.partition('://')[2]}"

    @property
    def is_object_store(self) -> bool:
        return bool(fsspec.get_filesystem_class(self.protocol).async_impl)

    @property
    def suits_threads(self) -> bool:
        # fsspec's other stores would open a connection for each thread, and never close it.
        return self.is_object_store

    @property
    def in_process(self) -> bool:
        return self.protocol == "memory"

    def _faults(self) -> AbstractContextManager[None]:
        return as_os_errors(self.url, self._options)

    def concurrently(self, action: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        if self.is_object_store:
            return _in_threads(action, items)
        return map(action, items)

    def _relative(self, path: str) -> str:
        return path.strip("/").removeprefix(self.path.strip("/")).lstrip("/")

    def listing(self) -> Listing:
        listing = Listing([], [])
        with suppress(FileNotFoundError, NotADirectoryError), self._faults():
            for info in self.fs.ls(self.path, detail=True):
                name = self._relative(info["name"])
                if not name:  # some stores list the folder itself
                    continue
                if info["type"] == "directory":
                    listing.folders.append(name)
                else:
                    listing.files.append(entry_of(name, info))
        return listing

    def stat(self) -> Entry | None:
        with suppress(FileNotFoundError, NotADirectoryError), self._faults():
            info = self.fs.info(self.path)
            if info["type"] != "directory":
                return entry_of(self.name, info)
        return None

    def is_folder(self) -> bool:
        # fsspec's isdir would answer "no" for a store that is down.
        with suppress(FileNotFoundError, NotADirectoryError), self._faults():
            return bool(self.fs.info(self.path)["type"] == "directory")
        return False

    def read(self, start: int = 0, end: int | None = None) -> bytes:
        if start == end:
            return b""
        return self._read_range(start or None, end)

    def _read_range(self, start: int | None, end: int | None) -> bytes:
        with self._faults():
            return bytes(self.fs.cat_file(self.path, start=start, end=end))

    @contextmanager
    def create(self, *, durable: bool = False) -> Iterator[Writable]:
        temporary = self.folder / temporary_name()
        with self._faults():
            self.fs.makedirs(self.folder.path, exist_ok=True)
            file = self.fs.open(temporary.path, "wb")
        try:
            yield _RemoteWriter(self, file)
            with self._faults():
                file.close()
                temporary._rename(self.path)
        except BaseException:
            with suppress(Exception):
                file.close()
            with suppress(OSError):
                temporary.delete()
            raise

    def _rename(self, target: str) -> None:
        fs = self.fs
        if fs.async_impl or type(fs).mv is fsspec.AbstractFileSystem.mv:
            # There is no renaming, and `mv` would read `*` and `[` in the path as a glob.
            fs.cp_file(self.path, target)
            fs.rm_file(self.path)
        else:
            fs.mv(self.path, target)

    def write_new(self, data: bytes) -> None:
        with self._faults():
            self.fs.makedirs(self.folder.path, exist_ok=True)
            self.fs.pipe_file(self.path, data, mode="create")

    def delete(self) -> None:
        with suppress(FileNotFoundError), self._faults():
            self.fs.rm_file(self.path)

    def delete_tree(self) -> None:
        # fsspec's recursive removal would read `*` and `[` in the path as a glob.
        list(self.concurrently(lambda entry: (self / entry.path).delete(), self.walk()))
        self.abort_uploads()
        self.delete_empty_folders()

    def delete_empty_folders(self) -> None:
        listing = self.listing()
        for name in listing.folders:
            (self / name).delete_empty_folders()
        # On an object store there is no folder to remove, and rmdir is for buckets.
        if not listing.files and not self.is_object_store:
            with suppress(OSError), self._faults():
                self.fs.rmdir(self.path)

    def lock(self, waiting: Callable[[], None]) -> AbstractContextManager[Callable[[], bool]]:
        return lease(self, waiting, self.tuning)


class _RemoteWriter:
    """An open file whose errors are those of its location."""

    def __init__(self, location: RemoteLocation, file: Writable) -> None:
        self._location = location
        self._file = file

    def write(self, data: bytes | memoryview, /) -> None:
        with self._location._faults():
            self._file.write(data)


def _in_threads(action: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map`, with the items taken only a little ahead of the results that are asked for."""
    done = threading.Event()
    stoppable = until(done, action)
    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(REQUESTS_IN_FLIGHT)
    try:
        for item in items:
            pending.append(pool.submit(stoppable, item))
            if len(pending) > _RESULTS_AHEAD:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        done.set()
        # A generator can be collected in any thread, so an exhausted one waits for none.
        pool.shutdown(wait=bool(pending), cancel_futures=True)
