"""How many more columns the rows outside a sample may bring.

Part of the sample would have shown fewer columns than all of it, by a number that the counts of
the keys and indexes give. That growth is carried on to all the rows: by equal steps for the low
guess, and by equal factors for the high one.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from mapflat.flatten.tables import Table
from mapflat.operations.plan.lists_and_maps import Collection, collections_of
from mapflat.operations.plan.records import ColumnGrowth
from mapflat.operations.surveying import Surveyed
from mapflat.text import counted

# The low guess goes by the growth from a quarter of the sample, the high one from a few rows.
_QUARTER = 4
_FEW_ROWS = 8


def growth(surveyed: Surveyed, total_rows: int) -> Iterator[ColumnGrowth]:
    """A guess for each source column whose keys or lengths differ between the sample's rows."""
    if not surveyed.rows or surveyed.rows == total_rows:
        return
    times_the_sample = total_rows / surveyed.rows
    thinning = max(surveyed.rows / _FEW_ROWS, _QUARTER)
    for table, flat in zip(surveyed.spec.tables, surveyed.tables, strict=True):
        uneven: dict[str, list[Collection]] = {}
        for collection in collections_of(surveyed, table, flat):
            if collection.can_grow and not collection.is_regular:
                uneven.setdefault(collection.place[0], []).append(collection)
        for field, collections in uneven.items():
            columns = [column for column in flat.columns if column.path[:1] == (field,)]
            path_counts = surveyed.surveys[table.name].path_counts
            counts = [path_counts[c.path].seen for c in columns if c.path in path_counts]
            now = len(columns)
            low = now + _missed(counts, _QUARTER) * math.log(times_the_sample, _QUARTER)
            factor = now / (now - _missed(counts, thinning))
            high = max(now * factor ** math.log(times_the_sample, thinning), low)
            most = _most_columns(table, collections, now)
            yield ColumnGrowth(
                column=table.name or field,
                sampled=now,
                low=min(round(low), most),
                high=min(round(high), most),
                reason=_reason(max(collections, key=lambda collection: collection.columns)),
            )


def _missed(counts: list[int], thinning: float) -> float:
    """How many columns a sample of one row in `thinning` would miss, given each one's values."""
    return sum((1 - 1 / thinning) ** count for count in counts if count)


def _most_columns(table: Table, collections: list[Collection], now: int) -> int:
    """The number of columns beyond which a limit sends the rest to JSON."""
    most = float(now)
    for collection in collections:
        most *= table.at(collection.place).limit / max(collection.steps, 1)
    return max(min(round(most), table.max_columns), now)


def _reason(collection: Collection) -> str:
    columns = counted(collection.columns_for_each_step, "column")
    seen = counted(collection.steps, "key")
    if collection.node.kind == "list":
        seen = f"up to {counted(collection.steps, 'item')}"
    return f"the sample has {seen}, and each more adds {columns}"
