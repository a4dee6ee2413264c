"""A flat column's values under the type that a target needs, and back.

Only the files see that type. Flattening, the digest and unflatten all work on the source's.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from mapflat.errors import RefusedError, damaged
from mapflat.flatten import literals
from mapflat.parquet import arrays as arr
from mapflat.parquet import decimals
from mapflat.parquet import vector as vec
from mapflat.parquet.adapt import as_numbers
from mapflat.parquet.arrays import Array
from mapflat.parquet.encoder import Cells
from mapflat.parquet.schema import Node
from mapflat.parquet.types import Scalar
from mapflat.parquet.vector import Vector
from mapflat.targets.types import is_text_of

_MICROSECONDS_PER_MILLISECOND = 1000


def as_stored(cells: Cells, field: Node, stored: Mapping[Scalar, Scalar]) -> tuple[Cells, Node]:
    """A flat column and its field as they are encoded, given `Table.stored`."""
    if not stored or field.kind != "leaf" or field.scalar not in stored:
        return cells, field
    scalar = stored[field.scalar]
    values = _widened(cells.values, field.scalar, scalar)
    return Cells(cells.present, values), replace(field, scalar=scalar)


def as_source(cells: Cells, source: Scalar, stored: Scalar) -> Cells:
    """Cells that were read as `stored`, as values of `source`."""
    if _same_bytes(source, stored):
        return cells
    if not cells.values.length:
        return Cells(cells.present, vec.nulls(Node("", scalar=source), 0))
    try:
        values = _narrowed(cells.values, source, stored)
        # Narrowing alone would hide a wrong digit that it drops.
        if _equal(_widened(values, source, stored), cells.values):
            return Cells(cells.present, values)
    except ValueError:
        pass
    raise damaged(f"a column of {stored} holds a value that is no {source}")


def _same_bytes(source: Scalar, stored: Scalar) -> bool:
    same_storage = (source.physical, source.length) == (stored.physical, stored.length)
    return same_storage and not is_text_of(source, stored) and not stored.unit


def _widened(leaf: Vector, source: Scalar, stored: Scalar) -> Vector:
    if _same_bytes(source, stored):
        return leaf
    if is_text_of(source, stored):
        return vec.pooled(literals.to_text(leaf, source))
    if stored.unit:
        return vec.fixed(_in_microseconds(leaf.data))
    if stored.kind == "decimal":
        return vec.fixed(decimals.convert(leaf, source, stored))
    return vec.fixed(as_numbers(leaf.data, source).astype(vec.dtype_of(stored)))


def _in_microseconds(milliseconds: Array) -> Array:
    microseconds = milliseconds * _MICROSECONDS_PER_MILLISECOND
    if (microseconds // _MICROSECONDS_PER_MILLISECOND != milliseconds).any():
        raise RefusedError(
            "a timestamp lies more than 292,000 years from 1970, which a table cannot hold",
            "Correct the value at its source, or drop the column with a rule.",
        )
    return microseconds


def _narrowed(leaf: Vector, source: Scalar, stored: Scalar) -> Vector:
    if is_text_of(source, stored):
        return literals.from_text(leaf.strings(), source)
    if stored.unit:
        return vec.fixed(leaf.data // _MICROSECONDS_PER_MILLISECOND)
    numbers = leaf.data
    if stored.kind == "decimal":
        numbers = arr.numbers(decimals.to_arrow(leaf, stored).cast(pa.uint64()), np.uint64)
    dtype = vec.dtype_of(source)
    number_type = as_numbers(np.zeros(0, dtype), source).dtype
    with np.errstate(all="ignore"):
        return vec.fixed(numbers.astype(number_type).view(dtype))


def _equal(a: Vector, b: Vector) -> bool:
    if a.pool is not None:
        return a.strings().equals(b.strings())
    return a.data.tobytes() == b.data.tobytes()
