"""Bundles: small Hive folders as one band, which is cut into a row group for each when encoded.

Decoding, flattening and the digest then cost a call for each column, not for each folder too.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable
from typing import TypeVar

from mapflat.execution.capacity import Capacity
from mapflat.pipeline.convert.units import Band, even_runs, share_of
from mapflat.tuning import Tuning

T = TypeVar("T")

# Bundles stay small enough for workers to share.
_ENOUGH_TASKS, _LEAST_TASK_SIZE = 12, 2 << 20


class _TooWideError(Exception):
    """Its argument is the number of folders that a bundle would have had room for."""


def require_room(folders: int, columns: int, memory: int, tuning: Tuning) -> None:
    """A bundle has a chunk for each folder and column, and the columns are not known beforehand."""
    if folders > 1 and folders * columns * tuning.memory_per_chunk > memory:
        raise _TooWideError(min(folders // 4, memory // (columns * tuning.memory_per_chunk)))


def with_room(attempt: Callable[[int], T], tuning: Tuning) -> T:
    """Call `attempt` with the most folders that a bundle may have, and with fewer if it must."""
    most = tuning.most_folders_per_band
    while True:
        try:
            return attempt(most)
        except _TooWideError as error:
            most = error.args[0]


def bundled(bands: list[Band], capacity: Capacity, most: int) -> list[Band]:
    """The same rows, with Hive folders joined where each is a small row group of tiny ones."""
    if most < 2:
        return bands
    size = max(sum(band.size for band in bands) / _ENOUGH_TASKS, _LEAST_TASK_SIZE)
    in_output = Counter(band.output for band in bands)

    def is_small(band: Band) -> bool:
        one_group = in_output[band.output] == 1 and len(band.slices) == 1 and not band.published
        return (
            one_group
            and band.slices[0] < capacity.tuning.short_column_rows
            and all(s.tiny for s in band.spans)
        )

    def share(band: Band) -> float:
        return max(sum(share_of(span, capacity) for span in band.spans), 1 / most, band.size / size)

    # The rows of a bundle are numbered in one run, so its bands share their distance from that.
    starts = itertools.accumulate((sum(band.slices) for band in bands), initial=0)
    keyed = [
        ((is_small(b), b.first_row - start), b) for b, start in zip(bands, starts, strict=False)
    ]
    joined: list[Band] = []
    for (small, _), alike in itertools.groupby(keyed, lambda pair: pair[0]):
        own = [band for _, band in alike]
        joined += map(_bundle, even_runs(own, list(map(share, own)))) if small else own
    return joined


def _bundle(bands: list[Band]) -> Band:
    if len(bands) == 1:
        return bands[0]
    spans = tuple(span for band in bands for span in band.spans)
    folders = tuple((band.output, band.slices[0]) for band in bands)
    rows = sum(rows for _, rows in folders)
    return Band(bands[0].partition, bands[0].first_row, spans, (rows,), folders)
