"""One partition for each dataset, under the dataset's name."""

from __future__ import annotations

from collections.abc import Sequence

import dagster as dg

PARTITIONS_NAME = "datasets"
DATASETS = dg.DynamicPartitionsDefinition(name=PARTITIONS_NAME)

# Each key is a variable in one SQL statement, and databases limit those.
_ADDED_AT_ONCE = 500


def can_be_partition(name: str) -> bool:
    """Whether Dagster takes the name: it writes a range as `a...b`, and stores keys as UTF-8."""
    return "..." not in name and not any(c < " " or "\ud800" <= c <= "\udfff" for c in name)


def register(instance: dg.DagsterInstance, names: Sequence[str]) -> None:
    for start in range(0, len(names), _ADDED_AT_ONCE):
        instance.add_dynamic_partitions(PARTITIONS_NAME, names[start : start + _ADDED_AT_ONCE])
