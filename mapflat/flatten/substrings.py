"""Many short parts of one text, read as numbers or codes without being copied out first.

Eight bytes of text are handled as one little-endian word, so that each numpy operation does the
work of eight. Arrow's string functions take about three times as long on such short strings.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mapflat.parquet import arrays as arr
from mapflat.parquet.arrays import Array, Mask
from mapflat.parquet.factorize import Factorizer
from mapflat.parquet.vector import Vector

WORD = 8
# A window may reach this many bytes beyond either end of the text.
MARGIN = 64

_U64 = np.uint64
_EACH_BYTE = 0x0101010101010101
# Entry n keeps the first n bytes of a word.
_FIRST_BYTES = np.array([(1 << 8 * count) - 1 for count in range(WORD + 1)], _U64)
_MOST_DIGITS = 19
_POWERS_OF_TEN = np.array([10**digits for digits in range(WORD + 1)], _U64)
# By number of digits, the least integer that has no leading zero. None has no digit.
_LEAST = np.array([1, 0, *(10**zeros for zeros in range(1, _MOST_DIGITS))], _U64)
# Integers of 19 digits that begin with 9 may not fit int64, so the JSON reader keeps them as text.
_INTEGER_LIMIT = 9 * 10**18


class PaddedText:
    """Bytes with a margin of zeros, so that windows near their ends can be read like any other."""

    def __init__(self, content: Array) -> None:
        up_to_a_word = -len(content) % WORD
        margins = np.zeros(MARGIN + up_to_a_word, np.uint8)
        self._padded = np.concatenate([margins[:MARGIN], content, margins])
        self.content = self._padded[MARGIN : MARGIN + len(content)]

    def bytes_at(self, positions: Array, shift: int = 0) -> Array:
        """The byte at `shift` from each position."""
        return self._padded[MARGIN + shift :].take(positions)

    def word_at(self, positions: Array, words: int = 0) -> Array:
        """The word that begins so many `words` from each position."""
        return next(self.words_from(positions, words))

    def words_from(self, positions: Array, words: int = 0) -> Iterator[Array]:
        """The words that `word_at` gives, and then each next one, as far as the margin goes.

        A word is joined from the two aligned ones that it lies in, which numpy fetches far faster.
        """
        aligned = self._padded.view(_U64)
        numbers = positions >> 3
        skipped_bits = (positions << 3).view(_U64)
        skipped_bits &= _U64(56)
        kept_bits = _U64(64) - skipped_bits
        first = MARGIN // WORD + words
        following = aligned[first:].take(numbers)
        for distance in itertools.count(first + 1):
            joined = following
            following = aligned[distance:].take(numbers)
            joined >>= skipped_bits
            joined |= following << kept_bits
            yield joined

    def words_at(self, positions: Array, shift: int, count: int) -> Array:
        """For each position, a row of the `count` words that begin at `shift` from it."""
        windows = np.ndarray(
            len(self.content) + 1, f"V{count * WORD}", self._padded, MARGIN + shift, strides=(1,)
        )
        return windows[positions].view(_U64).reshape(-1, count)


class Substrings(NamedTuple):
    """Parts of a text, in its order and without overlap."""

    text: PaddedText
    starts: Array
    lengths: Array
    heads: Array  # the word at each start, which may go on past the substring's end

    @classmethod
    def of(cls, text: PaddedText, starts: Array, ends: Array) -> Substrings:
        return cls(text, starts, ends - starts, text.word_at(starts))

    @property
    def first_bytes(self) -> Array:
        return self.heads.astype(np.uint8)

    def where(self, chosen: Mask) -> Substrings:
        if chosen.all():
            return self
        at = np.flatnonzero(chosen)
        return Substrings(
            self.text, self.starts.take(at), self.lengths.take(at), self.heads.take(at)
        )

    def equal(self, word: bytes) -> Mask:
        """Which are exactly `word`, of at most eight bytes."""
        starts_alike = self.heads & _FIRST_BYTES[len(word)] == int.from_bytes(word, "little")
        return starts_alike & (self.lengths == len(word))

    def to_arrow(self) -> pa.LargeBinaryArray:
        return in_place(self.text, self.starts, self.lengths).strings()

    def integers(self) -> tuple[Array, Mask]:
        """Their values as int64, and which of them are integers as JSON writes those."""
        is_negative = self.first_bytes == ord("-")
        has_negatives = is_negative.any()
        heads = self.heads
        digit_counts = self.lengths
        if has_negatives:
            heads = heads + is_negative * _U64(ord("0") - ord("-"))  # the sign reads as a zero
            digit_counts = digit_counts - is_negative

        longest = int(self.lengths.max(initial=0))
        counts = self.lengths if longest <= WORD else np.minimum(self.lengths, WORD)
        values, are_integers = _decimal_values(heads, counts)
        for done in range(WORD, min(longest, _MOST_DIGITS + 1), WORD):
            counts = np.clip(self.lengths - done, 0, WORD)
            more, are_digits = _decimal_values(self.text.word_at(self.starts, done // WORD), counts)
            values *= _POWERS_OF_TEN.take(counts)
            values += more
            are_integers &= are_digits

        are_integers &= values >= _LEAST.take(digit_counts, mode="clip")
        if longest >= _MOST_DIGITS:
            are_integers &= (digit_counts <= _MOST_DIGITS) & (values < _INTEGER_LIMIT)
        signed = values.view(np.int64)
        if has_negatives:
            are_integers &= ~is_negative | (signed != 0)  # int64 would lose the sign of -0
            signed *= 1 - 2 * is_negative.view(np.int8)
        return signed, are_integers


def cut_to(words: Array, lengths: Array) -> Array:
    """The words with zeros after their first `lengths` bytes. A length may be any integer."""
    return words & _FIRST_BYTES.take(lengths, mode="clip")


def _decimal_values(words: Array, counts: Array) -> tuple[Array, Mask]:
    """The number that the first `counts` bytes of each word spell, and whether all are digits."""
    digits = words ^ _U64(ord("0") * _EACH_BYTE)
    # The bytes that follow fall off the end, and leading zeros come in.
    unused_bits = WORD - counts
    unused_bits <<= 3
    digits <<= unused_bits.view(_U64)

    # A byte above 9 has its top bit set already, or gets it from this sum.
    excess = digits + _U64((0x80 - 10) * _EACH_BYTE)
    excess |= digits
    excess &= _U64(0x80 * _EACH_BYTE)

    # Each round joins neighbours: digits to pairs, pairs to fours, and fours to the whole.
    digits *= _U64(10 << 8 | 1)
    digits >>= _U64(8)
    digits &= _U64(0x00FF00FF00FF00FF)
    digits *= _U64(100 << 16 | 1)
    digits >>= _U64(16)
    digits &= _U64(0x0000FFFF0000FFFF)
    digits *= _U64(10_000 << 32 | 1)
    digits >>= _U64(32)
    return digits, excess == 0


def in_place(text: PaddedText, starts: Array, lengths: Array) -> Vector:
    """Substrings as a leaf whose pool is the whole text, cut at their edges."""
    edges = np.empty(2 * len(starts) + 2, np.int64)
    edges[0] = 0
    edges[1:-1:2] = starts
    np.add(starts, lengths, out=edges[2::2])
    edges[-1] = len(text.content)
    codes = np.arange(1, 2 * len(starts), 2, dtype=np.int32)
    return Vector(len(starts), None, codes, pool=arr.strings_from(edges, text.content))


def coded(heads: Array, lengths: Array) -> Vector | None:
    """Strings of at most a word, and without a zero byte, as a leaf of dictionary codes.

    None if too many are distinct for a dictionary.
    """
    factorized = Factorizer().any_values(cut_to(heads, lengths))
    if factorized is None:
        return None
    letters = factorized.distinct.view(np.uint8)
    is_letter = letters != 0
    offsets = arr.offsets_of(np.bitwise_count(is_letter.view(_U64)))
    pool = arr.strings_from(offsets, letters.compress(is_letter))
    return Vector(len(heads), None, factorized.codes.astype(np.int32), pool=pool, distinct=True)
