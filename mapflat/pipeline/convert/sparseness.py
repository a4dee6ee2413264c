"""Refusing an output that would be nearly all footers, since each folder lists every column."""

from __future__ import annotations

from collections.abc import Sequence

from mapflat.errors import RefusedError
from mapflat.flatten.columns import FlatTable
from mapflat.pipeline.convert.bands import Band
from mapflat.pipeline.convert.spec import Surveys
from mapflat.tuning import Tuning

_MOST_CHUNKS_PER_VALUE = 10


def require_enough_values(
    bands: Sequence[Band], tables: Sequence[FlatTable], surveys: Surveys, tuning: Tuning
) -> None:
    """Refuse far more chunks than values.

    Only folders with rows from the source count, so what is published can always grow.
    """
    folders = len({group.part.partition for band in bands for group in band.source_groups})
    columns = sum(len(table.columns) for table in tables)
    chunks = folders * columns
    if folders < 2 or chunks <= tuning.chunks_always_allowed:
        return
    values = sum(
        occurrences.seen
        for survey in surveys.values()
        for occurrences in survey.path_counts.values()
    )
    if chunks > _MOST_CHUNKS_PER_VALUE * values:
        raise RefusedError(
            f"each of its {folders:,} partition folders would have all {columns:,} columns, which "
            f"makes {chunks:,} column chunks for {values:,} values, nearly all of them empty",
            "Set fold_partitions = true to write one folder, or lower max_keys or max_list_length "
            "to keep rare keys and items as JSON.",
        )
