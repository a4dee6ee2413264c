"""A flag for each byte of a text, packed into words so that one operation handles 64 bytes."""

from __future__ import annotations

import numpy as np

from mapflat.parquet.arrays import Array, Mask

# With this bit set, `[` and `]` read as `{` and `}`.
CURLY = np.uint8(0x20)

_U64 = np.uint64
_LAST_BIT = _U64(63)


def packed(flags: Mask) -> Array:
    """The flags as words, in which the first flag is the lowest bit."""
    words = np.zeros(len(flags) // 64 + 1, _U64)
    bits = np.packbits(flags, bitorder="little")
    words.view(np.uint8)[: len(bits)] = bits
    return words


def at(flagged: Array, size: int) -> Array:
    """The flags of a text of `size` bytes, set at these positions."""
    flags = np.zeros(size, np.bool_)
    flags[flagged] = True
    return packed(flags)


def unpacked(words: Array, size: int | None = None) -> Mask:
    return np.unpackbits(words.view(np.uint8), count=size, bitorder="little").view(np.bool_)


def count(words: Array) -> int:
    return int(np.bitwise_count(words).sum(dtype=np.int64))


def after(words: Array) -> Array:
    """The bytes that come right after a flagged one."""
    moved = words << _U64(1)
    moved[1:] |= words[:-1] >> _LAST_BIT
    return moved


def before(words: Array) -> Array:
    """The bytes that come right before a flagged one."""
    moved = words >> _U64(1)
    moved[:-1] |= words[1:] << _LAST_BIT
    return moved


def odd_so_far(words: Array) -> Array:
    """The bytes up to which, themselves included, an odd number is flagged."""
    parities = words.copy()
    for shift in 1, 2, 4, 8, 16, 32:
        parities ^= parities << _U64(shift)
    # The last bit of a word, spread over all of it, says whether it flips the words that follow.
    flips = (parities.view(np.int64) >> 63).view(_U64)
    parities[1:] ^= np.bitwise_xor.accumulate(flips[:-1])
    return parities


def positions(words: Array) -> Array:
    """Where the flagged bytes are."""
    octets = words.view(np.uint8)
    is_used = octets != 0
    if np.count_nonzero(is_used) < count(words):
        return np.flatnonzero(unpacked(words))
    # No octet has two flags, so the search need only go through an eighth as many.
    starts = is_used.nonzero()[0]
    lower_bits = octets.take(starts) - np.uint8(1)
    starts <<= 3
    starts += np.bitwise_count(lower_bits)
    return starts
