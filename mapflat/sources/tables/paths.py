"""Where the files that a table's log names are, and whether they may be read."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence

from msgspec import Struct

from mapflat.errors import RefusedError
from mapflat.storage import Location
from mapflat.text import redacted

_LOCAL = re.compile(r"\Afile:(//(localhost(?=/))?)?")
_S3 = re.compile(r"\As3[an]://")
_SCHEME = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*://")


def is_absolute(name: str) -> bool:
    """Whether a name is a URL or a path from the root."""
    return name.startswith(("/", "file:")) or bool(_SCHEME.match(name))


def plain_url(name: str) -> str:
    """A name in one spelling for each store: none for a disk, and s3:// for S3."""
    return _S3.sub("s3://", _LOCAL.sub("", name))


def _split(name: str) -> tuple[str, str]:
    """A name's scheme, which is empty for a disk, and its path without `.` and `..`."""
    name = plain_url(name)
    match = _SCHEME.match(name)
    scheme = match[0] if match else ""
    return scheme, posixpath.normpath(name.removeprefix(scheme))


def _below(name: str, folder: str) -> str | None:
    """The path of `name` within `folder`, if it lies there."""
    scheme, path = _split(name)
    folder_scheme, folder_path = _split(folder)
    prefix = f"{folder_path.rstrip('/')}/"
    if scheme == folder_scheme and path.startswith(prefix):
        return path.removeprefix(prefix)
    return None


class TablePaths(Struct, frozen=True):
    """Turns the names in a log into paths, and refuses those that lead where they may not."""

    folder: Location  # where the table lies
    allowed: Sequence[str] = ()  # the setting `table_locations`
    written_at: str | None = None  # where its metadata says that it lies; a copy lies elsewhere

    def path_of(self, name: str) -> str:
        """The path, relative to the table's folder, of a file that the log names in full."""
        for folder in filter(None, (self.written_at, self.folder.url, self.folder.identity)):
            if path := _below(name, folder):
                return path
        if not any(_below(name, folder) for folder in self.allowed):
            raise RefusedError(
                f"the table names a file outside its folder, {redacted(name)}",
                "If that place is to be read, list it in the setting table_locations.",
            )
        scheme, path = _split(name)
        table_scheme, table_path = _split(self.folder.url)
        if scheme != table_scheme or not is_absolute(name):
            raise RefusedError(
                f"the table names a file in another kind of store, {redacted(name)}",
                "Rewrite the table, so that all its files are in one.",
            )
        return posixpath.relpath(f"/{path.lstrip('/')}", f"/{table_path.lstrip('/')}")
