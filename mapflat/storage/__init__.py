"""Local disks and fsspec stores behind one interface."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from mapflat.errors import UsageError
from mapflat.storage.local import LocalLocation
from mapflat.storage.location import Entry, Listing, Location, StoreError, Writable
from mapflat.tuning import DEFAULT_TUNING, Tuning

__all__ = ["Entry", "Listing", "LocalLocation", "Location", "StoreError", "Writable", "locate"]


def locate(
    url: str | os.PathLike[str],
    options: Mapping[str, Any] | None = None,
    tuning: Tuning = DEFAULT_TUNING,
) -> Location:
    """The place that a local path or an fsspec URL names. It is literal, never a glob."""
    text = os.fspath(url).removeprefix("file://").removeprefix("local://")
    if not text:  # most likely an unset variable, which must not mean the current folder
        raise UsageError("a path is empty", 'Name a folder or URL; "." is the current folder.')
    if "://" not in text:
        return LocalLocation(os.path.abspath(os.path.expanduser(text)))
    # Importing fsspec takes longer than migrating a small local dataset.
    if text.startswith(("s3://", "s3a://")):
        from mapflat.storage.s3 import S3Location

        return S3Location.parse(text, options or {}, tuning)
    from mapflat.storage.remote import RemoteLocation

    return RemoteLocation.parse(text, options or {}, tuning)
