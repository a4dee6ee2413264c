"""Where the arrays and objects of JSON texts begin and end, and where commas divide them.

All of them are found in one pass over the bytes, however deep they lie.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mapflat.flatten import text_bits
from mapflat.parquet import arrays as arr
from mapflat.parquet.arrays import Array

QUOTE, BACKSLASH, COLON, COMMA, SPACE, OPEN, CLOSE = b'"\\:, {}'


def escapes_in(content: Array) -> Array:
    """The positions of the backslashes that begin an escape: every other one of each run."""
    backslashes = np.flatnonzero(content == BACKSLASH)
    if len(backslashes) < 2:
        return backslashes
    begins_a_run = np.diff(backslashes, prepend=-2) > 1
    if begins_a_run.all():
        return backslashes
    run_starts = np.maximum.accumulate(backslashes * begins_a_run)
    return backslashes.compress((backslashes - run_starts) % 2 == 0)


class Containers(NamedTuple):
    """Some arrays or objects of one depth. A token is a bracket or comma outside strings."""

    tokens: Array  # the positions of all at this depth
    openings: Array  # each container's opening bracket, as an index into `tokens`
    closings: Array

    def items(self) -> tuple[Array, Array, Array]:
        """Where each container's items or members begin among all, and their starts and ends."""
        is_empty = self.tokens.take(self.closings) == self.tokens.take(self.openings) + 1
        counts = self.closings - self.openings - is_empty
        offsets = arr.offsets_of(counts)
        tokens_before = np.repeat(self.openings - offsets[:-1], counts)
        tokens_before += np.arange(offsets[-1])
        return offsets, self.tokens.take(tokens_before) + 1, self.tokens[1:].take(tokens_before)

    def token_rows(self, count: int) -> Array | None:
        """A row of tokens for each container, or None unless each has `count` of them."""
        if (self.closings - self.openings != count - 1).any():
            return None
        if len(self.tokens) == count * len(self.openings):
            return self.tokens.reshape(-1, count)
        return self.tokens.take(self.openings[:, None] + np.arange(count))


class _Level(NamedTuple):
    containers: Containers  # all of one depth
    starts: Array


class Tokens:
    """The brackets and commas of some texts that lie end to end."""

    def __init__(self, content: Array, in_strings: Array) -> None:
        """`in_strings` are the `text_bits` of the bytes that belong to a string."""
        folded = content | text_bits.CURLY
        is_token = folded == OPEN
        is_token |= folded == CLOSE
        is_token |= content == COMMA
        self._positions = text_bits.positions(text_bits.packed(is_token) & ~in_strings)
        marks = folded.take(self._positions)
        self._opens = marks == OPEN
        closes = marks == CLOSE
        # Both brackets count as inside their container.
        self._depths = np.cumsum(self._opens.view(np.int8) - closes.view(np.int8), dtype=np.int32)
        self.are_balanced = self._depths.min(initial=0) == 0 and not self._depths[-1:].any()
        self._depths += closes
        self._levels: dict[int, _Level] = {}

    def containers(self, starts: Array, ends: Array, depth: int) -> Containers | None:
        """The containers that have exactly these bounds, or None if one is not there."""
        if depth not in self._levels:
            self._levels[depth] = self._level(depth)
        (tokens, openings, closings), found_starts = self._levels[depth]
        if len(openings) > len(starts):
            chosen = found_starts.searchsorted(starts)
            openings = openings.take(chosen, mode="clip")
            closings = closings.take(chosen, mode="clip")
            found_starts = found_starts.take(chosen, mode="clip")
        if np.array_equal(found_starts, starts) and np.array_equal(tokens.take(closings) + 1, ends):
            return Containers(tokens, openings, closings)
        return None

    def _level(self, depth: int) -> _Level:
        chosen = np.flatnonzero(self._depths == depth)
        tokens = self._positions
        opens = self._opens
        if len(chosen) < len(tokens):
            tokens = tokens.take(chosen)
            opens = opens.take(chosen)
        openings = np.flatnonzero(opens)
        closings = np.append(openings, len(chosen))[1:] - 1
        return _Level(Containers(tokens, openings, closings), tokens.take(openings))
