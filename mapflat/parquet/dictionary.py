"""Whether a chunk's values go into a dictionary, and the codes that then stand for them."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from msgspec import Struct

from mapflat.parquet import arrays as arr
from mapflat.parquet import compute, statistics
from mapflat.parquet import vector as vec
from mapflat.parquet.arrays import Array
from mapflat.parquet.factorize import (
    MOST_CODES,
    Factorized,
    Factorizer,
    are_new,
    by_distance,
    factorize_runs,
    sorted_distinct,
)
from mapflat.parquet.statistics import Bounds
from mapflat.parquet.types import Scalar
from mapflat.parquet.vector import Vector

_MAX_DICTIONARY_SIZE = 8 << 20
# The dictionaries of many runs are made together only if their strings take less than this.
_STRINGS_AT_ONCE = 32 << 20
# For numbers that take less than this, finding a dictionary costs more than it saves.
_WORTH_A_DICTIONARY = 32 << 10
_FEW_NUMBERS = 4096
_PROBE = 1024
# Entry n keeps the first n bytes of a big-endian word.
_PREFIX_MASKS = np.array([2**64 - 2 ** (64 - 8 * n) for n in range(9)], np.uint64)
_length = struct.Struct("<I").pack
_NO_SEPARATOR = vec.EMPTY_POOL[0]


class Values(Struct, frozen=True, eq=False, gc=False):
    """Values ready for pages: codes into a plain-encoded dictionary, or the values themselves."""

    body: Array | pa.Array
    bounds: Bounds
    dictionary: bytes | None = None
    entries: int = 0


class Coder:
    """Not for use by two threads at once."""

    def __init__(self) -> None:
        self._factorizer = Factorizer()

    def values(self, leaf: Vector, scalar: Scalar) -> Values:
        if leaf.pool is None or not leaf.length:
            return self._fixed(leaf.data, scalar)
        strings, codes = self._factorize_strings(leaf)
        bounds = statistics.string_bounds(strings, scalar)
        if codes is None:
            return Values(strings, bounds)
        if len(strings) == len(codes) or strings.nbytes > _MAX_DICTIONARY_SIZE:
            return Values(leaf.strings(), bounds)
        return Values(_narrow(codes, len(strings)), bounds, bytes(plain(strings)), len(strings))

    def bounds(self, leaf: Vector, scalar: Scalar) -> Bounds:
        """The least and greatest of values that need no encoding."""
        if leaf.pool is None or not leaf.length:
            return statistics.fixed_bounds(leaf.data, scalar, (0, leaf.length))[0]
        strings = self._factorize_strings(leaf)[0] if leaf.distinct else leaf.strings()
        return statistics.string_bounds(strings, scalar)

    def runs(self, leaf: Vector, scalar: Scalar, edges: Sequence[int]) -> Iterator[Values]:
        """The same for runs of the values, each from one of `edges` to the next."""
        if leaf.pool is None or not leaf.length:
            return self._fixed_runs(leaf.data, scalar, edges)
        lengths = np.diff(arr.string_parts(leaf.pool)[0])
        if arr.gather(lengths, leaf.data).sum() > _STRINGS_AT_ONCE:
            leaves = (leaf.with_data(leaf.data[a:b]) for a, b in itertools.pairwise(edges))
            return (self.values(run, scalar) for run in leaves)
        codes: Array | None
        if leaf.distinct and len(leaf.pool) <= leaf.length:
            strings = leaf.pool
            codes = leaf.data
        else:
            strings, codes = self._factorize_strings(leaf)
        if codes is not None:
            return _own_dictionaries(strings, codes, scalar, np.array(edges))
        runs = (strings[start:end] for start, end in itertools.pairwise(edges))
        return (Values(run, statistics.string_bounds(run, scalar)) for run in runs)

    def _fixed_runs(self, data: Array, scalar: Scalar, edges: Sequence[int]) -> Iterator[Values]:
        all_bounds = statistics.fixed_bounds(data, scalar, edges)
        for (start, end), bounds in zip(itertools.pairwise(edges), all_bounds, strict=True):
            run = data[start:end]
            yield Values(run, bounds) if len(run) < _FEW_NUMBERS else self._fixed(run, scalar)

    def _fixed(self, data: Array, scalar: Scalar) -> Values:
        is_long = len(data) >= _FEW_NUMBERS and data.nbytes >= _WORTH_A_DICTIONARY
        factorized = self._factorize(data, scalar) if is_long and data.itemsize > 2 else None
        if factorized is None:
            return Values(data, statistics.fixed_bounds(data, scalar, (0, len(data)))[0])
        distinct, codes = factorized
        (bounds,) = statistics.fixed_bounds(distinct, scalar, (0, len(distinct)))
        return Values(_narrow(codes, len(distinct)), bounds, distinct.tobytes(), len(distinct))

    def _factorize(self, data: Array, scalar: Scalar) -> Factorized | None:
        """The distinct values and each value's code, if values repeat enough for that to pay."""
        sample = _sorted_sample(data)
        repeats = int(np.count_nonzero(sample[1:] == sample[:-1]))
        if not _repeat_enough(len(sample), repeats, len(data)):
            return None
        factorized = None
        if data.dtype.kind == "i":
            # In the unsigned order, an unused entry could be taken for a bound.
            if scalar.kind != "uint":
                factorized = by_distance(data, sample)
            factorized = factorized or self._factorizer.narrow_integers(data)
        factorized = factorized or self._factorizer.any_values(data)
        if factorized and len(factorized.distinct) <= len(data) // 2:
            return factorized
        return None

    def _factorize_strings(self, leaf: Vector) -> tuple[pa.Array, Array | None]:
        """The distinct strings and each value's code; or, if few repeat, the values alone."""
        pool: pa.Array = leaf.pool
        if leaf.distinct:
            # A small pool shows in the first values whether all of it is used.
            is_small = len(pool) <= min(leaf.length, _FEW_NUMBERS)
            first_codes = leaf.data[: _FEW_NUMBERS + 16 * len(pool)]
            if is_small and np.bincount(first_codes, minlength=len(pool)).all():
                return pool, leaf.data
            used = self._factorizer.narrow_integers(leaf.data)
            if used:
                return arr.take_strings(pool, used.distinct), used.codes
        strings = leaf.strings()
        if len(strings) > 2 * _PROBE:
            probe = arr.take_strings(strings, np.arange(0, len(strings), len(strings) // _PROBE))
            repeats = len(probe) - len(compute.call("unique", probe))
            if not _repeat_enough(len(probe), repeats, len(strings)):
                return strings, None
        elif _overfill_a_dictionary(strings):
            return strings, None
        encoded = compute.call("dictionary_encode", strings)
        return encoded.dictionary, arr.numbers(encoded.indices, np.int32)


def _overfill_a_dictionary(strings: pa.Array) -> bool:
    """Whether their lengths and a few of their bytes show that. Hashing would copy them all."""
    if strings.get_total_buffer_size() <= _MAX_DICTIONARY_SIZE:
        return False
    offsets, content = arr.string_parts(strings)
    if len(content) <= _MAX_DICTIONARY_SIZE:
        return False
    lengths = np.diff(offsets)
    places = offsets[:-1, None] + lengths[:, None] * np.arange(8) // 8
    samples = content.take(places, mode="clip").view(np.uint64).ravel()
    surely_distinct = set(zip(lengths.tolist(), samples.tolist(), strict=True))
    return sum(length for length, _ in surely_distinct) > _MAX_DICTIONARY_SIZE


def listed(leaf: Vector, scalar: Scalar, categories: Sequence[bytes]) -> Values:
    """Strings as codes into a dictionary that starts with all of `categories`, in their order."""
    strings = leaf.strings() if leaf.length else arr.string_array([])
    every = pa.concat_arrays([arr.string_array(categories), strings])
    encoded = compute.call("dictionary_encode", every)
    codes = arr.numbers(encoded.indices, np.int32)[len(categories) :]
    dictionary = encoded.dictionary
    bounds = statistics.UNKNOWN
    if len(codes):
        bounds = statistics.string_bounds(
            arr.take_strings(dictionary, sorted_distinct(codes)), scalar
        )
    return Values(
        _narrow(codes, len(dictionary)), bounds, bytes(plain(dictionary)), len(dictionary)
    )


def _sorting_order(strings: pa.Array) -> Array:
    """The order that sorts distinct strings. Their first 8 bytes, as a number, often decide it."""
    if len(strings) >= _FEW_NUMBERS:
        offsets, content = arr.string_parts(strings)
        words = np.ndarray(len(content) + 1, ">u8", content.tobytes() + bytes(8), strides=(1,))
        prefixes = words[offsets[:-1]] & _PREFIX_MASKS.take(np.diff(offsets), mode="clip")
        order = np.argsort(prefixes)
        if are_new(prefixes.take(order)).all():
            return order
    return arr.numbers(compute.call("array_sort_indices", strings), np.int64)


def _own_dictionaries(
    strings: pa.Array, codes: Array, scalar: Scalar, edges: Array
) -> Iterator[Values]:
    """For each run of `codes`, a sorted dictionary of just the strings that it uses."""
    order = _sorting_order(strings)
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order))
    (entry_ranks, new_codes), first_entries = factorize_runs(arr.gather(ranks, codes), edges)
    # All dictionaries, end to end. Each string gets its length prefix only once.
    entries = arr.take_strings(_length_prefixed(strings), order.take(entry_ranks))
    offsets, content = arr.string_parts(entries)
    encoded = content.tobytes()
    outer = np.column_stack([first_entries[:-1], first_entries[1:] - 1]).clip(0, len(entries) - 1)
    extremes = iter(arr.take_strings(strings, order[entry_ranks[outer.ravel()]]).to_pylist())
    sizes = np.diff(first_entries)
    new_codes = _narrow(new_codes, int(sizes.max()))
    for size, (start, end), (first_byte, last_byte) in zip(
        sizes.tolist(),
        itertools.pairwise(edges.tolist()),
        itertools.pairwise(offsets.take(first_entries).tolist()),
        strict=True,
    ):
        bounds = statistics.as_bounds(next(extremes), next(extremes), scalar)
        if size:
            dictionary = encoded[first_byte:last_byte]
            yield Values(_narrow(new_codes[start:end], size), bounds, dictionary, size)
        else:
            yield Values(vec.NOTHING, statistics.UNKNOWN)


def _sorted_sample(data: Array) -> Array:
    # Floats go by their bits, so that -0.0 and each NaN stay what they are.
    comparable = {"f": f"i{data.itemsize}", "V": f"S{data.itemsize}"}
    return np.sort(data[:: len(data) // _PROBE].view(comparable.get(data.dtype.kind, data.dtype)))


def _repeat_enough(probed: int, repeats: int, count: int) -> bool:
    """Whether a sample has the repeats expected if `count` values were at most half distinct."""
    return repeats * min(count // 2, MOST_CODES) >= probed**2 // 4


def _narrow(codes: Array, entries: int) -> Array:
    """Codes into a dictionary of this size, in as few whole bytes as will do."""
    if entries <= 1 << 8:
        return codes.astype(np.uint8, copy=False)
    return codes.astype(np.uint16 if entries <= 1 << 16 else np.uint32, copy=False)


def _length_prefixed(strings: pa.Array) -> pa.Array:
    offsets, _ = arr.string_parts(strings)
    lengths = (offsets[1:] - offsets[:-1]).astype("<u4")
    prefixes = arr.strings_from(np.arange(0, 4 * len(offsets), 4), lengths)
    return compute.call("binary_join_element_wise", prefixes, strings, _NO_SEPARATOR)


def plain(values: Array | pa.Array) -> bytes | memoryview:
    """Values in Parquet's PLAIN encoding."""
    if not isinstance(values, np.ndarray):
        if len(values) < arr.FEW_STRINGS:
            return b"".join([_length(len(value)) + value for value in values.to_pylist()])
        return arr.string_parts(_length_prefixed(values))[1].data
    if values.dtype.kind == "b":
        return np.packbits(values, bitorder="little").tobytes()
    # Copying a few is quicker than making a view of them.
    few = len(values) < _FEW_NUMBERS
    return values.tobytes() if few else np.ascontiguousarray(values).view(np.uint8).data
