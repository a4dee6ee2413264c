"""The keys by which Hive and Spark know a file's calendar."""

from __future__ import annotations

from collections.abc import Sequence

from mapflat.descriptions.common import Keys
from mapflat.parquet.schema import Node

# Hive's timestamps are instants that it shows in this zone, so the key is kept like a user's own.
ZONE_KEY = b"writer.time.zone"

_PROLEPTIC_KEY = b"writer.date.proleptic"
SPARK_VERSION_KEY = b"org.apache.spark.version"
# Spark goes by the writer's version, and this is the first whose values are all Gregorian.
_FIRST_GREGORIAN_SPARK = b"3.1.0"


def declares_calendar(keys: Keys) -> bool:
    return _PROLEPTIC_KEY in keys or SPARK_VERSION_KEY in keys


def gregorian_keys(fields: Sequence[Node]) -> Keys:
    """The keys that stop a reader in legacy mode from shifting old dates a second time."""
    keys = {SPARK_VERSION_KEY: _FIRST_GREGORIAN_SPARK}
    if has_dates(Node("", "struct", tuple(fields))):
        keys[_PROLEPTIC_KEY] = b"true"
    return keys


def has_dates(root: Node) -> bool:
    return any(node.scalar.kind in ("date", "timestamp") for _, node in root.walk())
