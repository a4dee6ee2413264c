"""mapflat's storage as an fsspec file system, so that DuckDB needs no extension to reach it.

It can only read, and only the files that were added to it.
"""

from __future__ import annotations

import io
import itertools
from datetime import UTC, datetime
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.spec import AbstractBufferedFile

from mapflat.storage import Location

# Enough that a small part costs one request, and little for a column to read in vain.
_BLOCK_SIZE = 1 << 20
_BLOCKS_PER_FILE = 8


class NumberedFiles(AbstractFileSystem):  # type: ignore[misc]
    """Files that go by number, which leaves nothing in a name for DuckDB to take for a glob."""

    protocol = "mapflat"
    cachable = False

    def __init__(self) -> None:
        super().__init__()
        self._files: dict[str, tuple[Location | bytes, int]] = {}
        self._numbers = itertools.count()
        # DuckDB turns a store's error into one of its own, as if the file were to blame.
        self.failure: Exception | None = None

    def add(self, file: Location | bytes, size: int) -> str:
        """Make a file or its content readable, and give the name that DuckDB is to use for it."""
        number = str(next(self._numbers))
        self._files[number] = (file, size)
        return f"mapflat://{number}"

    def forget(self, name: str) -> None:
        del self._files[self._strip_protocol(name)]

    def _file(self, path: str) -> tuple[Location | bytes, int]:
        return self._files[self._strip_protocol(path)]

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        return {"name": self._strip_protocol(path), "size": self._file(path)[1], "type": "file"}

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(0, UTC)

    def cat_file(self, path: str, start: int = 0, end: int | None = None, **_: Any) -> bytes:
        file, _size = self._file(path)
        if isinstance(file, bytes):
            return file[start:end]
        try:
            return file.read(start, end)
        except Exception as error:
            self.failure = error
            raise

    def _open(self, path: str, mode: str = "rb", **_: Any) -> io.IOBase:
        file, _size = self._file(path)
        if isinstance(file, bytes):
            return io.BytesIO(file)
        return AbstractBufferedFile(
            self,
            path,
            mode,
            block_size=_BLOCK_SIZE,
            cache_type="blockcache",
            cache_options={"maxblocks": _BLOCKS_PER_FILE},
        )
