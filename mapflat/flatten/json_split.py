"""The fast path of the JSON reader: cutting simple objects into keys and values at their quotes.

An object is simple if it has only scalars, no escapes, no spaces but one after a colon or comma,
and numbers that int64 or a double surely holds. A pattern proves that; all else is DuckDB's.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mapflat.parquet import compute
from mapflat.parquet import vector as vec
from mapflat.parquet.vector import Array, Mask

_STRING = r'"[^"\\\x00-\x1f]*"'
_FRACTIONS = "|".join(rf"[1-9]\d{{{n - 1}}}\.\d{{1,{17 - n}}}" for n in range(1, 16))
_NUMBER = rf"0|-?(?:[1-9]\d{{0,17}}|0\.0{{0,4}}\d{{1,17}}|{_FRACTIONS})"
_MEMBER = rf"{_STRING}: ?(?:{_STRING}|{_NUMBER}|true|false|null)"
_SIMPLE = rf"^\{{(?:{_MEMBER}(?:, ?{_MEMBER})*)?\}}$"

# The positions in this many bytes of text stay in the processor's cache.
_BLOCK = 256 << 10


class Members(NamedTuple):
    """For each object its number of members; for each member its key, and its value as JSON."""

    counts: Array
    keys: pa.LargeBinaryArray
    values: pa.LargeBinaryArray


def are_simple(texts: pa.LargeBinaryArray) -> Mask:
    return vec.matches(texts, _SIMPLE)


def split_simple(texts: pa.LargeBinaryArray, block_size: int = _BLOCK) -> Members:
    return joined(list(map(_split, vec.string_blocks(texts, block_size))))


def joined(runs: list[Members]) -> Members:
    counts, keys, values = zip(*runs, strict=True)
    return Members(np.concatenate(counts), pa.concat_arrays(keys), pa.concat_arrays(values))


def _split(texts: pa.LargeBinaryArray) -> Members:
    offsets, content = vec.string_parts(texts)
    strings = np.flatnonzero(content == ord('"')).reshape(-1, 2)
    keys = strings.take(np.flatnonzero(content[1:].take(strings[:, 1]) == ord(":")), axis=0)
    opens, closes = keys[:, 0], keys[:, 1]
    firsts = opens.searchsorted(offsets)
    counts = firsts[1:] - firsts[:-1]
    # Each member is four pieces: its key, a gap, its value, and the gap up to the next key.
    edges = np.empty((len(keys), 4), np.int64)
    edges[:, 0], edges[:, 1], edges[:, 2] = opens + 1, closes, closes + 2
    edges[:-1, 3] = opens[1:] - 1
    if (content == ord(" ")).any():
        edges[:, 2] += content.take(edges[:, 2]) == ord(" ")
        edges[:-1, 3] -= content.take(edges[:-1, 3]) == ord(" ")
    edges[firsts[1:][counts > 0] - 1, 3] = offsets[1:][counts > 0] - 1
    if not len(keys):
        return Members(counts, vec.EMPTY_POOL[:0], vec.EMPTY_POOL[:0])
    pieces = vec.strings_from(edges.ravel(), content)
    own = (vec.arrow(np.arange(first, edges.size, 4, dtype=np.int32)) for first in (0, 2))
    return Members(counts, *(compute.take(pieces, each, trusted=True) for each in own))
