"""Lines that stay readable however many columns, keys or parts there are."""

from __future__ import annotations

import sys
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from mapflat.text import counted, printable

T = TypeVar("T")

_WIDEST_CELL = 64


def first(items: Sequence[T], limit: int | None) -> tuple[Sequence[T], int]:
    """The items to show, and how many are left out. None is no limit."""
    if limit is None or len(items) <= limit + 1:
        return items, 0
    return items[:limit], len(items) - limit


def some(texts: Sequence[str], limit: int | None, separator: str = ", ") -> str:
    """The first texts joined, and how many more there are."""
    shown, more = first(texts, limit)
    return separator.join([*shown, f"and {more:,} more"] if more else shown)


def capped(lines: Sequence[str], limit: int | None, indent: str = "") -> Iterator[str]:
    """The first lines, and one that says how many more there are."""
    shown, more = first(lines, limit)
    yield from (indent + line for line in shown)
    if more:
        yield f"{indent}... {more:,} more; --all shows them"


def by_status(statuses: Iterable[str]) -> str:
    """How often each status occurs, as in "3 published, 1 failed"."""
    return ", ".join(f"{n:,} {status}" for status, n in Counter(statuses).items()) or "none"


def _width(text: str) -> int:
    """The cells of a terminal that the text takes."""
    if text.isascii():
        return len(text)
    marks = sum(unicodedata.category(c) == "Mn" for c in text)
    return len(text) - marks + sum(unicodedata.east_asian_width(c) in "WF" for c in text)


def aligned(rows: Iterable[Sequence[str]]) -> list[str]:
    """Rows as lines in columns. A very long cell, or a row's last, does not widen its column."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths: dict[int, int] = {}
    for row in cells:
        for column, cell in enumerate(row[:-1]):
            if _width(cell) <= _WIDEST_CELL:
                widths[column] = max(widths.get(column, 0), _width(cell))
    lines = []
    for row in cells:
        padded = [cell + " " * (widths.get(n, 0) - _width(cell)) for n, cell in enumerate(row)]
        lines.append("  ".join(padded).rstrip())
    return lines


@contextmanager
def counting() -> Iterator[Callable[[int, int], None] | None]:
    """On a terminal, a line that counts the datasets while they are read."""
    if not sys.stderr.isatty():
        yield None
        return

    def show(text: str) -> None:
        print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)

    try:
        yield lambda done, total: show(f"Reading {done + 1:,} of {counted(total, 'dataset')}")
    finally:
        show("")


def say(lines: Iterable[str]) -> None:
    """Print the lines, with the characters that would steer a terminal spelled out."""
    print("".join(f"{printable(line)}\n" for line in lines), end="", flush=True)
