"""Arrow's compute functions, without `pyarrow.compute`.

That module writes a wrapper for each of them on import, which takes a sixth of mapflat's start.
"""

from __future__ import annotations

from typing import Any

import pyarrow as pa
from pyarrow import _compute


def call(name: str, *arguments: object, options: object = None) -> Any:
    return _compute.call_function(name, arguments, options)


def take(array: pa.Array, positions: pa.Array, *, trusted: bool = False) -> pa.Array:
    return call("array_take", array, positions, options=_UNCHECKED if trusted else None)


def cast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    return call("cast", array, options=_compute.CastOptions.safe(kind))


def is_in(array: pa.Array, wanted: pa.Array) -> pa.Array:
    return call("is_in", array, options=_compute.SetLookupOptions(wanted))


def match(kind: str, texts: pa.Array, pattern: str) -> pa.Array:
    """`kind` is "like" or "substring_regex"."""
    return call(f"match_{kind}", texts, options=_compute.MatchSubstringOptions(pattern))


def replace(kind: str, texts: pa.Array, old: str, new: str) -> pa.Array:
    """`kind` is "substring" or "substring_regex"."""
    return call(f"replace_{kind}", texts, options=_compute.ReplaceSubstringOptions(old, new))


def trimmed(texts: pa.Array) -> pa.Array:
    """Each byte string less its first and last byte."""
    return call("binary_slice", texts, options=_compute.SliceOptions(1, -1))


_UNCHECKED = _compute.TakeOptions(boundscheck=False)
