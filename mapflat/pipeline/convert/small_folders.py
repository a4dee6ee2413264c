"""Joining the bands of small Hive folders into one band with a row group for each folder.

Decoding, flattening and the digest then cost a call for each column, not for each folder too.
The folders' rows are told apart again only when they are encoded.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from mapflat.execution.capacity import Capacity
from mapflat.pipeline.convert.bands import Band, fraction_of_band, pack_evenly
from mapflat.tuning import Tuning

# Joined bands stay small enough to keep every worker busy.
_ENOUGH_TASKS = 12
_LEAST_TASK_SIZE = 2 << 20


class TooManyChunksError(Exception):
    """A band has a chunk for each of its folders and columns, and those do not fit in memory."""

    def __init__(self, folders_that_fit: int) -> None:
        super().__init__(folders_that_fit)
        self.folders_that_fit = folders_that_fit


def folders_that_fit(folders: int, columns: int, memory: int, tuning: Tuning) -> int:
    """`folders` if a band can hold the chunks of so many, or else a number to try instead."""
    memory_per_folder = columns * tuning.memory_per_chunk
    if folders <= 1 or folders * memory_per_folder <= memory:
        return folders
    # More columns may yet turn up, so the number falls by enough to make few attempts.
    return min(folders // 4, memory // memory_per_folder)


def require_chunks_to_fit(folders: int, columns: int, memory: int, tuning: Tuning) -> None:
    fitting = folders_that_fit(folders, columns, memory, tuning)
    if fitting < folders:
        raise TooManyChunksError(fitting)


def join_small_folders(bands: list[Band], capacity: Capacity, most_folders: int) -> list[Band]:
    """The same rows and output row groups, in fewer bands."""
    if most_folders < 2:
        return bands
    task_size = max(sum(band.size for band in bands) / _ENOUGH_TASKS, _LEAST_TASK_SIZE)

    joined: list[Band] = []
    for neighbours in _joinable_neighbours(bands, capacity.tuning):
        fractions = []
        for band in neighbours:
            of_memory = sum(fraction_of_band(group, capacity) for group in band.source_groups)
            fractions.append(max(of_memory, 1 / most_folders, band.size / task_size))
        joined += map(_as_one_band, pack_evenly(neighbours, fractions))
    return joined


def _joinable_neighbours(bands: list[Band], tuning: Tuning) -> Iterator[list[Band]]:
    """All the bands in order, in lists that may be joined. A band that may not is alone."""
    bands_in_output = Counter(band.output_groups[0].output for band in bands)
    neighbours: list[Band] = []
    next_row = None  # a band's rows are numbered without a gap
    for band in bands:
        is_whole_output = bands_in_output[band.output_groups[0].output] == 1
        can_join = is_whole_output and _is_small(band, tuning)
        if neighbours and not (can_join and band.first_row == next_row):
            yield neighbours
            neighbours = []
        neighbours.append(band)
        next_row = band.first_row + band.rows if can_join else None
    if neighbours:
        yield neighbours


def _is_small(band: Band, tuning: Tuning) -> bool:
    if band.published or len(band.output_groups) > 1 or band.rows >= tuning.short_column_rows:
        return False
    return all(group.is_tiny for group in band.source_groups)


def _as_one_band(bands: list[Band]) -> Band:
    if len(bands) == 1:
        return bands[0]
    return Band(
        first_row=bands[0].first_row,
        source_groups=tuple(group for band in bands for group in band.source_groups),
        output_groups=tuple(group for band in bands for group in band.output_groups),
    )
