"""Compressing pages: each the quickest way that loses little."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable
from functools import cached_property, partial

import pyarrow as pa

from mapflat.errors import damaged
from mapflat.parquet import wire

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Compress = Callable[[bytes], bytes]

_Option = zstd.CompressionParameter
_FAST: dict[int, int] = {_Option.strategy: zstd.Strategy.fast, _Option.window_log: 17}
# In numbers the gain is from entropy coding; short matches only take time and spoil it.
_LONG_MATCHES = {**_FAST, _Option.min_match: 7, _Option.hash_log: 10}
# Looks for a match at every 64th byte only. zstd would then not entropy-code the rest, unless told
# to by ZSTD_c_literalCompressionMode, which has a number but no name in Python.
_SKIMMING = {**_LONG_MATCHES, _Option.target_length: 64, 1002: 1}

_WORTH_A_PROBE = 16 << 10
_BYTES_PER_PROBE = 256 << 10
_LARGEST_PROBE = 8 << 10
_SKIMMING_MAY_COST = 1.2
_MUCH_SMALLER = 1.5
_NOISE = 0.88

snappy: Compress = partial(pa.Codec("snappy").compress, asbytes=True)
_gzip: Compress = partial(pa.Codec("gzip", compression_level=4).compress, asbytes=True)
# By setting: the number and function of each codec that treats all pages alike.
UNIFORM_CODECS: dict[str, tuple[int, Compress]] = {
    "snappy": (wire.SNAPPY, snappy),
    "gzip": (wire.GZIP, _gzip),
    "none": (wire.UNCOMPRESSED, bytes),
}


_CODECS = {wire.SNAPPY: "snappy", wire.GZIP: "gzip", wire.ZSTD: "zstd"}
# Those for which `decompress_all` refuses a page that is shorter than it claims. For gzip, Arrow
# would fill the rest with whatever was in memory.
CODECS_WITH_CHECKED_SIZES = (wire.UNCOMPRESSED, wire.SNAPPY, wire.ZSTD)


def decompress_all(codec: int, pages: list[memoryview], sizes: list[int]) -> list[memoryview]:
    """Pages of one of the codecs that we write, given the size of each when uncompressed."""
    if codec == wire.UNCOMPRESSED:
        return pages
    if codec not in _CODECS:
        raise damaged("a chunk has a codec that mapflat does not write")
    if codec == wire.SNAPPY and not all(map(_begins_with_its_size, pages, sizes)):
        raise damaged("a page does not have its stated size")
    decompress = partial(pa.Codec(_CODECS[codec]).decompress, asbytes=True)
    if codec != wire.ZSTD:
        return [memoryview(page) for page in map(decompress, pages, sizes)]
    # Setting zstd up takes twice as long as a small page does, and one call takes many frames.
    whole = memoryview(decompress(b"".join(pages), sum(sizes)))
    edges = itertools.accumulate(sizes, initial=0)
    return [whole[start:end] for start, end in itertools.pairwise(edges)]


def _begins_with_its_size(snappy_page: memoryview, size: int) -> bool:
    encoded = wire.varint(size)
    return snappy_page[: len(encoded)] == encoded


def _frames(options: dict[int, int]) -> Compress:
    compressor = zstd.ZstdCompressor(options=options)
    return partial(compressor.compress, mode=compressor.FLUSH_FRAME)


def _probe(data: bytes | memoryview) -> bytes:
    """A little from each of four places."""
    step = len(data) // 32 * 8
    size = min(max(step // 32, 512), _LARGEST_PROBE // 4)
    return b"".join(data[start : start + size] for start in range(step // 2, 4 * step, step))


class Zstd:
    """Not for use by two threads at once."""

    def __init__(self) -> None:
        # For a kind of page: whether skimming is enough, and the bytes until the next probe.
        self._verdicts: dict[str, tuple[bool, int]] = {}

    # Setting a compressor up takes as long as a few small chunks do, so each waits until needed.
    @cached_property
    def _for_text(self) -> Compress:
        return _frames({_Option.compression_level: 1})

    @cached_property
    def _for_numbers(self) -> Compress:
        return _frames(_LONG_MATCHES)

    @cached_property
    def _skimming(self) -> Compress:
        return _frames(_SKIMMING)

    def text(self, page: bytes) -> bytes:
        """Searching for matches takes half the time, and in some text it seldom finds any."""
        if len(page) >= _WORTH_A_PROBE and self._is_skimming_enough(_probe(page), self._for_text):
            return self._skimming(page)
        return self._for_text(page)

    def numbers(self, page: bytes) -> bytes:
        return self._compress_alike("numbers", page)

    def codes(self, page: bytes) -> bytes:
        return self._compress_alike("codes", page)

    def _compress_alike(self, kind: str, page: bytes) -> bytes:
        """A probe costs as much as a small page, so its verdict stands for the next few pages."""
        skims, bytes_until_probe = self._verdicts.get(kind, (False, 0))
        if len(page) > bytes_until_probe:
            probe = _probe(page) if len(page) >= _WORTH_A_PROBE else page
            skims = self._is_skimming_enough(probe, self._for_numbers)
            bytes_until_probe = _BYTES_PER_PROBE
        self._verdicts[kind] = skims, bytes_until_probe - len(page)
        return self._skimming(page) if skims else self._for_numbers(page)

    def _is_skimming_enough(self, probe: bytes, thorough: Compress) -> bool:
        return len(self._skimming(probe)) <= _SKIMMING_MAY_COST * len(thorough(probe))

    def would_gain_much(self, page: memoryview, stored_size: int) -> bool:
        """Whether zstd would make a page far smaller than it is under its present codec."""
        probe = _probe(page) if len(page) >= _WORTH_A_PROBE else bytes(page)
        return _MUCH_SMALLER * len(self._for_text(probe)) * len(page) < stored_size * len(probe)

    def is_noise(self, numbers: bytes | memoryview) -> bool:
        """Whether numbers, such as measured floats, shrink too little to be worth unpacking."""
        if len(numbers) < 4 * _WORTH_A_PROBE:
            return False
        return len(self._for_numbers(probe := _probe(numbers))) > _NOISE * len(probe)
