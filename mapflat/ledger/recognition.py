"""Telling a part that was only touched, copied or moved from one that was written again.

This reads the source parts whose stamps have changed, and writes nothing.
"""

from __future__ import annotations

from collections.abc import Callable

import xxhash
from msgspec.structs import replace

from mapflat.ledger import format_1
from mapflat.ledger.manifest import FileSet, PartRecord
from mapflat.ledger.records import Version
from mapflat.sources.snapshot import Dataset, SourcePart
from mapflat.storage import LocalLocation, Location


def needs_checksum(dataset: Dataset) -> bool:
    """Whether a part's stamp can change without its content.

    On a disk even a chmod changes it. In an object store or a table it follows the rows.
    """
    return isinstance(dataset.folder, LocalLocation) and not dataset.table


def checksum_of(part: Location) -> str:
    digest = xxhash.xxh3_128()
    for block in part.blocks():
        digest.update(block)
    return digest.hexdigest()


def recognised(version: Version, dataset: Dataset, *, read_files: bool) -> Version:
    """The version, with the present stamps of the parts whose content is still the same."""
    if version.inputs.source == dataset.fingerprint:
        if format_1.lacks_parts(version):
            return format_1.with_parts(version, dataset.parts)
        return version
    if not read_files or dataset.table:
        return version

    restamped = _touched_parts(version, dataset)
    if not restamped:
        return version
    file_sets = [
        _with_parts(file_set, lambda part: restamped.get(part.id, part))
        for file_set in version.file_sets
    ]
    return replace(version, file_sets=tuple(file_sets))


def _touched_parts(version: Version, dataset: Dataset) -> dict[str, PartRecord]:
    """New records, by id, for the parts that have a new stamp and their old content."""
    listed = {part.path: part for part in dataset.parts}
    in_doubt = []
    for record in version.parts.values():
        part = listed.get(record.path)
        if part and record.checksum and part.size == record.size and part.stamp != record.stamp:
            in_doubt.append(record)

    checksums = dataset.folder.concurrently(
        lambda record: checksum_of(dataset.folder / record.path), in_doubt
    )
    touched = {}
    for record, checksum in zip(in_doubt, checksums, strict=True):
        if checksum == record.checksum:
            part = listed[record.path]
            touched[record.id] = replace(record, stamp=part.stamp, modified=part.modified)
    return touched


def _with_parts(file_set: FileSet, change: Callable[[PartRecord], PartRecord]) -> FileSet:
    ranges = [
        replace(row_range, parts=tuple(map(change, row_range.parts)))
        for row_range in file_set.ranges
    ]
    return replace(file_set, ranges=tuple(ranges))


def is_same_source(version: Version, dataset: Dataset) -> bool:
    """Whether the dataset is the one that a `recognised` version was made from, moved or not."""
    if dataset.table:
        return bool(version.table and version.table.snapshot.id == dataset.table.record.snapshot.id)
    if version.table and dataset.parts:  # the files of a table whose log has gone
        return False
    url = version.source_url
    if url == dataset.location.url:
        return True
    if url.startswith("/") and LocalLocation(url).identity == dataset.location.identity:
        return True

    # It lies elsewhere now, so its parts decide: those that kept their paths must all be the same.
    listed = {part.path: part for part in dataset.parts}
    records = [record for record in version.parts.values() if record.path in listed]
    return bool(records) and all(_is_same_part(record, listed[record.path]) for record in records)


def _is_same_part(record: PartRecord, part: SourcePart) -> bool:
    if record.is_listed_as(part):
        return True
    if record.checksum:  # `recognised` would have given it the new stamp
        return False
    return record.size == part.size and record.modified == part.modified
