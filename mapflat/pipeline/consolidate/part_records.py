"""Completing the manifest's record of each part with what converting it has shown."""

from __future__ import annotations

import json

from msgspec.structs import replace

from mapflat.config.settings import ColumnRule, Settings
from mapflat.ledger.manifest import PartRecord, RowRange
from mapflat.pipeline.convert.stage import Converted
from mapflat.pipeline.discover.drift import PUBLISHED_FILES, own_types_by_part
from mapflat.pipeline.discover.stage import Discovered


def complete_part_records(discovered: Discovered, converted: Converted, settings: Settings) -> None:
    """Note in the record of each part that was converted its checksum, and what rules changed."""
    work = discovered.work
    read = {record.id for record in work.to_read.values()}
    dropped = list(discovered.source.dropped)
    for column, count in converted.dropped_entries.items():
        rule = settings.rule(column)
        if count:
            dropped.append(f"keys of {column} ({_key_filters(rule)})")

    schemas = {path: described.root for path, described in discovered.source.descriptions.items()}
    if discovered.published:
        schemas[PUBLISHED_FILES] = discovered.published.root
    own_types = own_types_by_part(converted.spec.root, schemas)

    def completed(part: PartRecord) -> PartRecord:
        if part.id in read:
            checksum = converted.checksums.get(part.path, part.checksum)
            return replace(
                part,
                checksum=checksum,
                dropped=tuple(dropped),
                own_types=own_types.get(part.path, ()),
            )
        if own_types.get(PUBLISHED_FILES):  # a new rule casts published columns
            # A type from before an earlier cast is the one that the part had.
            before_casts = dict(own_types[PUBLISHED_FILES]) | dict(part.own_types)
            part = replace(part, own_types=tuple(before_casts.items()))
        if work.encodes_all:
            return replace(part, dropped=tuple(dict.fromkeys([*part.dropped, *dropped])))
        return part

    def completed_range(row_range: RowRange) -> RowRange:
        return replace(row_range, parts=tuple(map(completed, row_range.parts)))

    for output in converted.arrangement.outputs:
        output.ranges = list(map(completed_range, output.ranges))


def _key_filters(rule: ColumnRule) -> str:
    """The rule's lists of keys, as a configuration has them."""
    filters = {"include_keys": rule.include_keys, "exclude_keys": rule.exclude_keys or None}
    return ", ".join(
        f"{name} = {json.dumps(keys, ensure_ascii=False)}"
        for name, keys in filters.items()
        if keys is not None
    )
