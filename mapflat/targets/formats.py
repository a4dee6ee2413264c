"""What Delta Lake and Iceberg can hold. Names and types are fitted to them as to a target."""

from __future__ import annotations

import functools

from msgspec.structs import replace

from mapflat.config.settings import Format, Settings
from mapflat.targets.catalog import Decimals, Nesting, Target, target_named

_IN_BOTH = {
    "bool": "boolean",
    "int64": "long",
    "float32": "float",
    "float64": "double",
    "date": "date",
    "string": "string",
    "binary": "binary",
}

DELTA = Target(
    name="delta",
    word_names=True,
    reserved="$|_(change_type|commit_version|commit_timestamp)$",
    types={
        **_IN_BOTH,
        "int8": "byte",
        "int16": "short",
        "int32": "integer",
        "timestamp(us)": "timestamp_ntz",
        "timestamp(us, UTC)": "timestamp",
    },
    decimals=(Decimals("decimal", 38, 38),),
    nesting=Nesting("array<{}>", "map<{}, {}>", "struct<{}>", "{}: {}"),
)
# Version 2 of the format. Its `time` and `uuid` are left out, since Spark reads neither exactly.
ICEBERG = Target(
    name="iceberg",
    word_names=True,
    reserved="$|_(file|pos|deleted|spec_id|partition|row_id|last_updated_sequence_number)$",
    types={
        **_IN_BOTH,
        "int32": "int",
        "timestamp(us)": "timestamp",
        "timestamp(us, UTC)": "timestamptz",
    },
    decimals=(Decimals("decimal", 38, 38),),
)
TABLE_FORMATS: dict[Format | None, Target] = {"delta": DELTA, "iceberg": ICEBERG}


def rules_for(settings: Settings) -> Target | None:
    """What a dataset's columns must fit: its target, its table format, or both."""
    if settings.format not in TABLE_FORMATS:
        return target_named(settings.target)
    return _combined(settings.target, settings.format)


@functools.cache
def _combined(target_name: str | None, table_format: Format | None) -> Target | None:
    """A target that takes only what both the named one and the table format take."""
    target = target_named(target_name)
    table = TABLE_FORMATS[table_format]
    if not target:
        return table
    most_digits = table.decimals[0].precision
    return replace(
        target,
        name=f"{table.name} for {target.name}",
        word_names=True,
        reserved=f"{target.reserved}|{table.reserved}",
        types={kind: sql for kind, sql in target.types.items() if kind in table.types},
        decimals=tuple(
            replace(d, precision=min(d.precision, most_digits)) for d in target.decimals
        ),
        nesting=target.nesting if table.nesting else None,
    )
