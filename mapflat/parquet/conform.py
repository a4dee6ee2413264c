"""From the arrays that one part decodes to, to vectors of the dataset's unified schema."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from mapflat.errors import RefusedError, damaged
from mapflat.parquet import vector as vec
from mapflat.parquet.adapt import adapt
from mapflat.parquet.julian import Calendar
from mapflat.parquet.keys import coded_keys
from mapflat.parquet.reader import WRAPPED
from mapflat.parquet.schema import Node, Place, dotted
from mapflat.parquet.types import Scalar
from mapflat.parquet.vector import Mask, Vector
from mapflat.parquet.wire import Physical

# So few are cheaper as codes, which every later step can use as they are.
_WORTH_CODING = 2048


def validity(array: pa.Array) -> Mask | None:
    if not array.null_count:
        return None
    leaf = array.indices if isinstance(array, pa.DictionaryArray) else array
    return vec.bits_to_mask(leaf.buffers()[0], array.offset, len(array))


def _strings(array: pa.Array) -> pa.LargeBinaryArray:
    """The strings with 64-bit offsets, and an empty one for each null."""
    _, offsets, content = array.buffers()
    width = 8 if isinstance(array, pa.LargeBinaryArray) else 4
    starts = np.frombuffer(offsets, f"i{width}", len(array) + 1, array.offset * width)
    return vec.strings_from(starts.astype(np.int64, copy=False), content or b"")


def raw_leaf(array: pa.Array, scalar: Scalar) -> Vector:
    """A leaf's values as stored, with arbitrary ones in the place of nulls."""
    if isinstance(array, pa.DictionaryArray):
        pool = _strings(array.dictionary) if len(array.dictionary) else vec.EMPTY_POOL
        return Vector(len(array), None, vec.numbers(array.indices, np.int32), (), pool, True)
    if scalar.physical == Physical.BYTE_ARRAY:
        return vec.pooled(_strings(array) if len(array) else vec.EMPTY_POOL[:0])
    return vec.fixed(vec.numbers(array, vec.dtype_of(scalar)))


def _zeroed(leaf: Vector, valid: Mask) -> Vector:
    data = leaf.data
    if data.dtype.kind == "V":
        data = data.copy()
        data[~valid] = np.zeros((), data.dtype)
    else:
        data = (data.view(f"u{data.itemsize}") * valid).view(data.dtype)
    return leaf.with_data(data, valid)


def conform(
    array: pa.Array,
    stored: Node,
    node: Node,
    calendar: Calendar,
    place: Place,
    above: Mask | None = None,
) -> Vector:
    """`array`, which a part holds as `stored`, as values of `node`."""
    valid = vec.both(above, validity(array))
    while isinstance(array, pa.StructArray) and array.type.field(0).name == WRAPPED:
        array = array.field(0)
        valid = vec.both(valid, validity(array))
    if stored.kind == "leaf":
        if stored.scalar.kind == "null":
            if len(array) and (valid is None or valid.any()):
                raise damaged(f"column {dotted(place)!r} has the null type but holds values")
            return vec.nulls(node, len(array))
        leaf = raw_leaf(array, stored.scalar)
        leaf = leaf if valid is None else _zeroed(leaf, valid)
        # pyarrow hands dictionary codes over unchecked.
        if leaf.distinct and leaf.data.view(np.uint32).max(initial=0) >= len(leaf.pool or ()):
            raise damaged(f"column {dotted(place)!r} refers to a value that its dictionary lacks")
        if leaf.pool is not None and leaf.length < _WORTH_CODING:
            leaf = vec.deduplicated(leaf)
        return adapt(leaf, stored.scalar, node.scalar, calendar, place)
    if stored.kind == "struct":
        children = _fields(array, stored, node, calendar, place, valid)
        return Vector(len(array), valid, vec.NOTHING, children)
    offsets = vec.numbers(array.offsets, np.int32).astype(np.int64)
    if not len(offsets):
        return vec.nulls(node, 0)
    if valid is not None and (offsets[1:] != offsets[:-1])[~valid].any():
        raise damaged(f"column {dotted(place)!r} has items in a null list or map")
    items = array.values.slice(offsets[0], offsets[-1] - offsets[0])
    if stored.kind == "list":
        children = (conform(items, stored.item, node.item, calendar, (*place, "element")),)
    else:
        children = _fields(items, stored, node, calendar, place, None)
        if children[0].valid is not None and not children[0].valid.all():
            raise RefusedError(
                f"map {dotted(place)!r} has a null key, which Parquet forbids",
                "Rewrite the part without it, or drop the column with a rule.",
            )
        children = (coded_keys(children[0], offsets), children[1])
    return Vector(len(array), valid, offsets - offsets[0], children)


def _fields(
    array: pa.StructArray,
    stored: Node,
    node: Node,
    calendar: Calendar,
    place: Place,
    valid: Mask | None,
) -> tuple[Vector, ...]:
    # The array is one short where a map has no value field.
    numbers = {f.name: n for n, f in enumerate(stored.children[: array.type.num_fields])}
    return tuple(
        vec.nulls(child, len(array))
        if (n := numbers.get(child.name)) is None
        else conform(
            array.field(n), stored.children[n], child, calendar, (*place, child.name), valid
        )
        for child in node.children
    )
