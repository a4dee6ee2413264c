"""File names that are not valid UTF-8, which footers and records cannot hold."""

from __future__ import annotations

from msgspec.structs import replace

from mapflat.errors import RefusedError
from mapflat.sources.snapshot import Dataset, Skipped
from mapflat.storage import LocalLocation


def is_utf8(name: str) -> bool:
    return name.isascii() or escaped(name) == name


def escaped(name: str) -> str:
    """`name` with the bytes that are not UTF-8 spelled out."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def with_escaped_path(skipped: Skipped) -> Skipped:
    if is_utf8(skipped.path):
        return skipped
    return Skipped(escaped(skipped.path), skipped.reason, skipped.by_rule)


def refused_unless_utf8(dataset: Dataset) -> Dataset:
    """The dataset as it is, or refused if its folder, a part or its problem has such a name."""
    names = [dataset.location.path, *(part.path for part in dataset.parts), str(dataset.problem)]
    if is_utf8("".join(names)):
        return replace(dataset, skipped=tuple(map(with_escaped_path, dataset.skipped)))
    culprit = next(name for name in names if not is_utf8(name))
    problem = RefusedError(
        f"a name is not valid UTF-8: {escaped(culprit)}", "Rename it, as with convmv."
    )
    location = dataset.location
    if not is_utf8(location.path):
        location = LocalLocation(escaped(location.path))
    return Dataset(escaped(dataset.name), location, (), problem=problem)
