"""Arrow's compute functions, without `pyarrow.compute`.

That module writes a wrapper for each function on import. This takes 21 ms, a tenth of mapflat's
start, before any worker can begin. `_compute` is private, but pyarrow's major version is bound.
"""

from __future__ import annotations

from typing import Any

import pyarrow as pa
from pyarrow import _compute

_UNCHECKED = _compute.TakeOptions(boundscheck=False)


def call(name: str, *arguments: object, options: object = None) -> Any:
    """The result of the function that `pyarrow.compute` lists under this name."""
    return _compute.call_function(name, arguments, options)


def take(array: pa.Array, positions: pa.Array, *, trusted: bool = False) -> pa.Array:
    """The values at these positions, which are not checked if they are `trusted`."""
    return call("array_take", array, positions, options=_UNCHECKED if trusted else None)


def cast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    return call("cast", array, options=_compute.CastOptions.safe(kind))


def is_in(array: pa.Array, wanted: pa.Array) -> pa.Array:
    return call("is_in", array, options=_compute.SetLookupOptions(wanted))


def match(kind: str, texts: pa.Array, pattern: str) -> pa.Array:
    """Which texts match the pattern. `kind` is "like" or "substring_regex"."""
    return call(f"match_{kind}", texts, options=_compute.MatchSubstringOptions(pattern))


def replace(kind: str, texts: pa.Array, old: str, new: str) -> pa.Array:
    """The texts with `new` for each `old`. `kind` is "substring" or "substring_regex"."""
    return call(f"replace_{kind}", texts, options=_compute.ReplaceSubstringOptions(old, new))
