"""64-bit hashes of leaf values, rows and steps, from which the content digest is summed."""

from __future__ import annotations

import functools
import hashlib
import math
import operator

import numpy as np
import pyarrow as pa

from mapflat.flatten.literals import one_nan
from mapflat.flatten.substrings import WORD, PaddedText, cut_to
from mapflat.parquet import arrays as arr
from mapflat.parquet.arrays import Array
from mapflat.parquet.types import Scalar
from mapflat.parquet.vector import Vector

U64 = np.uint64
# Arrays, which numpy takes faster than scalars.
_ONE = np.array(1, U64)
_HALF = np.array(32, U64)
GOLDEN = U64(0x9E3779B97F4A7C15)
_ODD = (np.array(0xD6E8FEB86659FD93, U64), np.array(0xA0761D6478BD642F, U64))


# In bytes.
_WIDEST_BLOCK = 128
_REMEMBERED = 4096
_BLOCK = 512 << 10
# So many strings of up to this length are quicker hashed a word at a time.
_MANY_STRINGS = 4096
_SHORT_LENGTH = 2 * WORD
# Hashing strings where they lie copies their whole pool once, so it must have at most these bytes.
_MOST_IN_PLACE = 8 << 20


def mix(words: Array) -> Array:
    """Scramble 64-bit words in place, one to one."""
    for odd in _ODD:
        words *= odd
        words ^= words >> _HALF
    return words


def weights(hashes: Array, depth: int) -> Array:
    """Odd multipliers, so that no change in what they multiply is lost."""
    mixed = mix(hashes + U64((depth + 1) * int(GOLDEN) % 2**64))
    mixed |= _ONE
    return mixed


def weighted_sum(hashes: Array, multipliers: Array) -> int:
    """Modulo 2**64. For integers `einsum` is vectorised, and `dot` is not."""
    return int(np.einsum("i,i", hashes, multipliers))


@functools.lru_cache(maxsize=2)
def row_weights(rows: int) -> Array:
    return weights(np.arange(rows, dtype=U64), -2)


@functools.lru_cache(maxsize=4096)
def name_weight(name: str, depth: int) -> int:
    return int.from_bytes(hashlib.blake2b(f"{depth} {name}".encode(), digest_size=8).digest()) | 1


def _folded(words: Array) -> Array:
    """A new array, in which a change of any bit shows in the low 32, where no product loses it."""
    folded = words >> _HALF
    folded ^= words
    return folded


@functools.lru_cache(maxsize=64)
def _powers(count: int, step: int = 1) -> Array:
    """The weights of every `step`th word of a string."""
    return np.cumprod(np.array([1, pow(int(GOLDEN), step, 2**64)], U64).repeat([1, count - 1]))


@functools.cache
def _prefix_masks(width: int) -> Array:
    """Row n keeps the first n bytes of a block."""
    return (np.tri(width + 1, width, -1, np.uint8) * np.uint8(0xFF)).view(U64)


def _block_sums(blocks: Array) -> Array:
    folded = _folded(blocks)
    if blocks.shape[1] == 1:
        return folded.ravel()
    if blocks.shape[1] == 2:  # a product of matrices takes three times as long on such short rows
        return folded[:, 0] + folded[:, 1] * GOLDEN
    return folded @ _powers(blocks.shape[1])


def _byte_hashes(offsets: Array, content: Array) -> Array:
    return _hashes_at(offsets[:-1], offsets[1:] - offsets[:-1], content)


def _hashes_at(starts: Array, lengths: Array, content: Array) -> Array:
    longest = int(np.maximum.reduce(lengths, initial=1))
    if longest <= _SHORT_LENGTH and len(lengths) >= _MANY_STRINGS:
        sums = _sums_by_word(starts, lengths, content, longest)
    else:
        sums = _sums_by_block(starts, lengths, content, longest)
    sums += lengths.view(U64) * _ODD[0]
    return _folded(sums)


def _sums_by_word(starts: Array, lengths: Array, content: Array, longest: int) -> Array:
    """What `_sums_by_block` gives, in two thirds of its time if the strings are many and short."""
    shortest = int(np.minimum.reduce(lengths))
    words_in_turn = PaddedText(content).words_from(starts)
    terms = []
    for number, power in enumerate(_powers(math.ceil(longest / WORD))):
        words = next(words_in_turn)
        if shortest < (number + 1) * WORD:
            words = cut_to(words, lengths - number * WORD)
        words ^= words >> _HALF
        if number:
            words *= power
        terms.append(words)
    return functools.reduce(operator.iadd, terms)


def _sums_by_block(starts: Array, lengths: Array, content: Array, longest: int) -> Array:
    """Strings are taken in zero-padded blocks. Zeros add nothing, so any width gives the same."""
    average = len(content) // max(len(lengths), 1)
    width = 8 * math.ceil(min(longest, 2 * average + 8, _WIDEST_BLOCK) / 8)
    padded = b"".join((content.data, bytes(width)))
    block_at = np.ndarray(len(content) + 1, f"V{width}", padded, strides=(1,))
    left = lengths  # the bytes of each block that belong to its string
    if longest > width:
        counts = np.maximum(-(-lengths // width), 1)
        firsts = arr.offsets_of(counts)
        ranks = arr.ranks(firsts)
        done = ranks * width
        starts = np.repeat(starts, counts) + done
        left = np.minimum(np.repeat(lengths, counts) - done, width)
    blocks = block_at[starts].view(U64).reshape(-1, width // 8)
    blocks &= _prefix_masks(width).take(left, axis=0)
    sums = _block_sums(blocks)
    if longest > width:
        sums *= _powers(1 << int(counts.max()).bit_length(), width // 8).take(ranks)
        sums = np.add.reduceat(sums, firsts[:-1])
    return sums


@functools.lru_cache(maxsize=512)
def _small_hashes(offsets: bytes, content: bytes) -> Array:
    """Keys and small dictionaries come again and again, and cost more in calls than in work."""
    return _byte_hashes(np.frombuffer(offsets, np.int64), np.frombuffer(content, np.uint8))


def string_hashes(strings: pa.Array) -> Array:
    offsets, content = arr.string_parts(strings)
    if len(content) + 8 * len(offsets) <= _REMEMBERED:
        return _small_hashes(offsets.tobytes(), content.tobytes()).copy()
    # In blocks, so that the temporaries stay in the cache.
    if len(content) + 8 * len(offsets) <= _BLOCK:
        return _byte_hashes(offsets, content)
    blocks = map(arr.string_parts, arr.string_blocks(strings, _BLOCK))
    return np.concatenate([_byte_hashes(*block) for block in blocks])


def _hashes_of_some(leaf: Vector) -> Array:
    """The hashes of a leaf that uses less than half of its pool."""
    offsets, content = arr.string_parts(leaf.pool)
    has_every_other = not leaf.distinct and len(offsets) == 2 * leaf.length + 2
    if not has_every_other or len(content) > _MOST_IN_PLACE:
        return string_hashes(leaf.strings())
    # That is how keys lie in their JSON text. Copying them out would take as long as hashing them.
    codes = leaf.data.astype(np.intp)
    starts = offsets.take(codes)
    lengths = offsets[1:].take(codes)
    lengths -= starts
    return _hashes_at(starts, lengths, content)


def leaf_hashes(leaf: Vector, scalar: Scalar) -> Array:
    """A new array, which the caller may change."""
    if leaf.pool is not None:
        if len(leaf.pool) > 2 * leaf.length:
            return _hashes_of_some(leaf)
        return arr.gather(string_hashes(leaf.pool), leaf.data, trusted=False)
    data = one_nan(leaf.data, scalar)
    if data.dtype.kind == "V":
        return _folded(_block_sums(arr.words(data)))
    bits = data.view(f"u{data.itemsize}")
    return bits.astype(U64) if data.itemsize < 8 else _folded(bits)
