"""The distinct values among numbers, and each number's position among those."""

from __future__ import annotations

import mmap
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mapflat.parquet import arrays as arr
from mapflat.parquet import compute
from mapflat.parquet.arrays import Array, Mask

MOST_CODES = 1 << 16
_TABLE_SIZE = 1 << 24
# With more possible values than this for each number, sorting is quicker than ticking them off.
_SPARSE_RANGE = 8
# A dictionary that lists every integer of a range may have one entry for so many values.
_VALUES_PER_ENTRY = 8
_BYTE_CODES = 1 << 8
_HASH_BITS = 17
_NO_POSITIONS = np.zeros(0, np.intp)
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class Factorized(NamedTuple):
    distinct: Array  # from `by_distance`, also some that no code stands for
    codes: Array


class Factorizer:
    """Not for use by two threads at once: it keeps a lookup table."""

    @cached_property
    def _table(self) -> Array:
        # Mapped apart from the heap, so that only the few pages in use take up memory.
        return np.frombuffer(mmap.mmap(-1, 2 * _TABLE_SIZE, mmap.MAP_PRIVATE), np.uint16)

    def narrow_integers(self, numbers: Array) -> Factorized | None:
        """With the distinct values in order. None if those are too many, or too far apart."""
        least = np.minimum.reduce(numbers)
        possible_values = int(np.maximum.reduce(numbers)) - int(least) + 1
        if possible_values > _TABLE_SIZE:
            return None
        if possible_values <= _SPARSE_RANGE * len(numbers):
            steps = np.subtract(numbers, least, dtype=np.intp)
            occurs = np.zeros(possible_values, np.bool_)
            occurs[steps] = True
            distinct = occurs.nonzero()[0]
        else:
            steps = (numbers - least if least else numbers).astype(np.int32, copy=False)
            distinct = sorted_distinct(steps)
        if len(distinct) > MOST_CODES:
            return None
        codes = _codes(self._table, distinct, steps)
        return Factorized((distinct + least).astype(numbers.dtype), codes)

    def any_values(self, values: Array) -> Factorized | None:
        """Of fixed-width values, by their bits. None if the distinct ones are too many."""
        if values.dtype.kind == "V":
            distinct, codes = _by_arrow(values)
            return Factorized(distinct, codes) if len(distinct) <= MOST_CODES else None
        # Three times as fast as Arrow's hash table, which is left only the few that collide.
        bits = values.view(f"u{values.itemsize}")
        hashes = np.multiply(bits, _GOLDEN, dtype=np.uint64)
        hashes >>= np.uint64(64 - _HASH_BITS)
        buckets = hashes.view(np.int64)
        winners = np.zeros(1 << _HASH_BITS, bits.dtype)
        winners[buckets] = bits
        is_taken = winners != 0
        is_taken[0] = (buckets == 0).any()  # zero hashes to this bucket
        taken = is_taken.nonzero()[0]
        if len(taken) > MOST_CODES:
            return None
        # A table on the heap, since a new factorizer would have to fault its own in.
        codes = _codes(np.empty(len(winners), np.uint16), taken, buckets)
        distinct = winners.take(taken)
        losers = (arr.gather(distinct, codes) != bits).nonzero()[0]
        if len(losers):
            others = _by_arrow(bits.take(losers))
            if len(distinct) + len(others.distinct) > MOST_CODES:
                return None
            codes = codes.copy()
            codes[losers] = others.codes + len(distinct)
            distinct = np.concatenate([distinct, others.distinct])
        return Factorized(distinct.view(values.dtype), codes)


def _codes(table: Array, distinct: Array, steps: Array) -> Array:
    table[distinct] = np.arange(len(distinct), dtype=np.uint16)
    return arr.gather(table, steps)


def by_distance(numbers: Array, sample: Array) -> Factorized | None:
    """Codes that are the integers' distances from the least, which need no lookup.

    The dictionary has every integer of a short range, used or not, and then those above it. The
    sorted `sample` chooses the range. None if there is none that holds nearly all the numbers.
    """
    widest_range = min(len(numbers) // _VALUES_PER_ENTRY, MOST_CODES // 2)
    if int(sample[-len(sample) // 16]) - int(sample[0]) >= widest_range:
        return None
    least = int(np.minimum.reduce(numbers))
    possible_values = int(np.maximum.reduce(numbers)) - least + 1
    # Unused entries must not widen codes that would fit a byte without them.
    if possible_values > _BYTE_CODES and np.count_nonzero(are_new(sample)) < _BYTE_CODES * 5 // 8:
        return None
    range_size = possible_values
    outliers = _NO_POSITIONS
    if possible_values > widest_range:
        range_size = min(int(sample[-len(sample) // 64]) - least + 1, widest_range)
        outliers = (numbers >= least + range_size).nonzero()[0]
    if len(outliers) > widest_range:
        return None
    # The subtraction wraps around as the cast does, so it is right for all but the outliers.
    codes = numbers.astype(np.uint16)
    if least:
        codes -= np.uint16(least % MOST_CODES)
    dictionary = np.arange(range_size, dtype=numbers.dtype) + numbers.dtype.type(least)
    if len(outliers):
        above, codes_above = np.unique(numbers.take(outliers), return_inverse=True)
        codes[outliers] = codes_above + range_size
        dictionary = np.concatenate([dictionary, above])
    return Factorized(dictionary, codes)


def _by_arrow(values: Array) -> Factorized:
    encoded = compute.call("dictionary_encode", arr.arrow(values))
    distinct = arr.numbers(encoded.dictionary, values.dtype)
    return Factorized(distinct, arr.numbers(encoded.indices, np.int32))


def sorted_distinct(numbers: Array) -> Array:
    ordered = np.sort(numbers)
    return ordered.compress(are_new(ordered))


def are_new(ordered: Array) -> Mask:
    """Which of some sorted numbers differ from the one before."""
    differs = np.empty(len(ordered), np.bool_)
    differs[0] = True
    np.not_equal(ordered[1:], ordered[:-1], out=differs[1:])
    return differs


def factorize_runs(numbers: Array, edges: Array) -> tuple[Factorized, Array]:
    """Factorize each run of small natural numbers on its own, with one sort for all runs.

    The runs go from one of `edges` to the next. Their distinct numbers come in order and end to
    end, and the second result has the edges of those. Each run's codes start at 0.
    """
    counts = np.diff(edges)
    number_bits = int(numbers.max()).bit_length()
    position_bits = int(counts.max()).bit_length()
    # From the highest bits down: the run, the number, and the number's position in its run.
    run_bits = np.arange(len(counts)) << (number_bits + position_bits)
    packed = np.left_shift(numbers, position_bits, dtype=np.int64)
    packed += np.repeat(run_bits - edges[:-1], counts)
    packed += np.arange(len(numbers))
    packed.sort()
    positions = packed & ((1 << position_bits) - 1)
    positions += np.repeat(edges[:-1], counts)
    packed >>= position_bits
    is_new = are_new(packed)
    firsts = is_new.nonzero()[0]
    distinct_edges = firsts.searchsorted(edges)
    sorted_codes = np.cumsum(is_new, dtype=np.int32)
    sorted_codes -= np.repeat((distinct_edges[:-1] + 1).astype(np.int32), counts)
    codes = np.empty(len(numbers), np.int32)
    codes[positions] = sorted_codes
    return Factorized(packed.take(firsts) & ((1 << number_bits) - 1), codes), distinct_edges
