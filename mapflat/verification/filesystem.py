"""mapflat's storage as an fsspec file system, so that DuckDB needs no extension to reach it.

It can only read, and only the files that were added to it.
"""

from __future__ import annotations

import io
import itertools
from datetime import UTC, datetime
from typing import Any, NamedTuple

from fsspec import AbstractFileSystem
from fsspec.spec import AbstractBufferedFile

from mapflat.storage import Location

# Enough that a small part costs one request, and little for a column to read in vain.
_BLOCK_SIZE = 1 << 20
_BLOCKS_PER_FILE = 8


class _File(NamedTuple):
    content: Location | bytes
    size: int
    appended: bytes  # what a location seems to have after its `size` bytes


class NumberedFiles(AbstractFileSystem):  # type: ignore[misc]
    """Files that go by number, which leaves nothing in a name for DuckDB to take for a glob."""

    protocol = "mapflat"
    cachable = False

    def __init__(self) -> None:
        super().__init__()
        self._files: dict[str, _File] = {}
        self._numbers = itertools.count()
        # DuckDB turns a store's error into one of its own, as if the file were to blame.
        self.failure: Exception | None = None

    def add(self, file: Location | bytes, size: int, appended: bytes = b"") -> str:
        """Make a file or its content readable, and give the name that DuckDB is to use for it."""
        number = str(next(self._numbers))
        self._files[number] = _File(file, size, appended)
        return f"mapflat://{number}"

    def forget(self, name: str) -> None:
        del self._files[self._strip_protocol(name)]

    def _file(self, path: str) -> _File:
        return self._files[self._strip_protocol(path)]

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        file = self._file(path)
        size = file.size + len(file.appended)
        return {"name": self._strip_protocol(path), "size": size, "type": "file"}

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(0, UTC)

    def cat_file(self, path: str, start: int = 0, end: int | None = None, **_: Any) -> bytes:
        file, size, appended = self._file(path)
        if isinstance(file, bytes):
            return file[start:end]
        end = size + len(appended) if end is None else end
        past_the_end = appended[max(start - size, 0) : max(end - size, 0)]
        if start >= size:
            return past_the_end
        try:
            return file.read(start, min(end, size)) + past_the_end
        except Exception as error:
            self.failure = error
            raise

    def _open(self, path: str, mode: str = "rb", **_: Any) -> io.IOBase:
        content = self._file(path).content
        if isinstance(content, bytes):
            return io.BytesIO(content)
        return AbstractBufferedFile(
            self,
            path,
            mode,
            block_size=_BLOCK_SIZE,
            cache_type="blockcache",
            cache_options={"maxblocks": _BLOCKS_PER_FILE},
        )
