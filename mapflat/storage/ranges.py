"""Reading many ranges of one file with few requests."""

from __future__ import annotations

import bisect
import io
from collections.abc import Iterable

from mapflat.storage.location import Location

Range = tuple[int, int]

# A gap this small is cheaper to read than to skip with another request.
_LARGEST_GAP = 512 << 10
_LARGEST_REQUEST = 8 << 20


def coalesce(ranges: Iterable[Range]) -> list[Range]:
    """The ranges in order, with neighbours merged into one request."""
    merged: list[Range] = []
    for start, end in sorted(ranges):
        if merged:
            last_start, last_end = merged[-1]
            if start - last_end <= _LARGEST_GAP and end - last_start <= _LARGEST_REQUEST:
                merged[-1] = (last_start, max(end, last_end))
                continue
        merged.append((start, end))
    return merged


class RangeFile(io.RawIOBase):
    """A file that answers from the ranges last fetched, and asks the store for anything else."""

    def __init__(self, file: Location, size: int, whole: bytes | None = None) -> None:
        self._whole = None if whole is None else memoryview(whole)
        self._file = file
        self._size = size
        self._position = 0
        self._starts: list[int] = []
        self._blocks: list[bytes] = []

    def fetch(self, ranges: Iterable[Range]) -> None:
        if self._whole is not None:
            return
        # The old blocks go first, so that they are not in memory beside the new ones.
        self._starts = []
        self._blocks = []
        requests = coalesce(ranges)
        self._blocks = list(self._file.concurrently(lambda r: self._file.read(*r), requests))
        self._starts = [start for start, _ in requests]

    def view(self, start: int, end: int) -> memoryview:
        if self._whole is not None:
            return self._whole[start:end]
        position = bisect.bisect_right(self._starts, start) - 1
        if position >= 0:
            block = self._blocks[position]
            block_start = self._starts[position]
            if end <= block_start + len(block):
                return memoryview(block)[start - block_start : end - block_start]
        return memoryview(self._file.read(start, end))

    def read_buffer(self, size: int) -> memoryview:
        """What pyarrow calls, where a file has it, to read without a copy."""
        start = self._position
        self._position = min(start + size, self._size)
        return self.view(start, self._position)

    def read(self, size: int = -1) -> bytes:
        return bytes(self.read_buffer(self._size if size < 0 else size))

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        self._position = origins[whence] + offset
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True
