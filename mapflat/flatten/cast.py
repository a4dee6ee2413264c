"""The rule `cast`: a part's values under another type, in a form that gives them back."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from mapflat.errors import RefusedError
from mapflat.flatten import literals
from mapflat.flatten.json_reader import JsonReader
from mapflat.flatten.json_writer import to_json
from mapflat.parquet import arrays as arr
from mapflat.parquet import vector as vec
from mapflat.parquet.adapt import as_numbers
from mapflat.parquet.schema import Node, Place, dotted
from mapflat.parquet.types import TEXT_KINDS
from mapflat.parquet.vector import Vector
from mapflat.parquet.wire import Physical

_BYTES_KINDS = (*TEXT_KINDS, "binary")


def cast(values: Vector, source: Node, target: Node, place: Place) -> Vector:
    """Values of `source` as values of the leaf `target`, or a refusal if one would change."""
    if source.kind == "leaf" and source.scalar == target.scalar:
        return values
    _, present = vec.without_nulls(values, source)
    if not present.length:
        return vec.nulls(target, values.length)
    try:
        converted = _converted(present, source, target)
    except ValueError:
        fallback = "binary" if source.scalar.kind == "binary" else "string"
        raise RefusedError(
            f"column {dotted(place)!r} has a {source} value "
            f"that cannot be cast to {target} and back",
            f'Change its rule to cast = "{fallback}".',
        ) from None
    return vec.spread(converted, target, values.valid)


def own_field(node: Node, own_types: Mapping[Place, Node], place: Place) -> Node:
    """A unified field with the types that a part had, by place, before they were cast."""
    if place in own_types:
        node = replace(
            own_types[place], name=node.name, required=node.required, field_id=node.field_id
        )
    children = (own_field(child, own_types, (*place, child.name)) for child in node.children)
    return replace(node, children=tuple(children))


def own_values(
    values: Vector, node: Node, own_types: Mapping[Place, Node], place: Place, json: JsonReader
) -> Vector:
    """Values of `node` as values of `own_field(node, own_types, place)`."""
    if place in own_types:
        values = _uncast(values, node, own_types[place], json)
        node = own_types[place]
    children = (
        own_values(below, child, own_types, (*place, child.name), json)
        for below, child in zip(values.children, node.children, strict=True)
    )
    return replace(values, children=tuple(children))


def _uncast(values: Vector, target: Node, source: Node, json: JsonReader) -> Vector:
    """The values of the type `source` that `cast` made `values` of."""
    _, present = vec.without_nulls(values, target)
    if not present.length:
        return vec.nulls(source, values.length)
    texts = _to_text(present, target)
    return vec.spread(_from_text(texts, source, json), source, values.valid)


def _converted(values: Vector, source: Node, target: Node) -> Vector:
    """Values without nulls as `target`. Raises ValueError for one that would not come back."""
    if source.scalar.kind == "float" and target.scalar.kind == "int":
        floats = as_numbers(values.data, source.scalar).astype(np.float64)
        is_whole = (floats == np.trunc(floats)) & (np.abs(floats) < 2.0**63)
        is_negative_zero = (floats == 0) & np.signbit(floats)
        if not is_whole.all() or is_negative_zero.any():
            raise ValueError
        return vec.fixed(floats.astype(np.int64))
    texts = _to_text(values, source)
    if target.scalar.kind == "int":
        numbers = literals.from_text(texts, target.scalar)
        if not literals.to_text(numbers, target.scalar).equals(texts):  # such as "007"
            raise ValueError
        return numbers
    if source.scalar.kind == "binary" and target.scalar.kind == "string":
        texts.view(pa.large_string()).validate(full=True)
    return vec.pooled(texts)


def _to_text(values: Vector, node: Node) -> pa.LargeBinaryArray:
    if node.kind != "leaf":
        return to_json(values, node)
    if node.scalar.kind not in _BYTES_KINDS:
        return literals.to_text(values, node.scalar)
    if values.pool is not None:
        return values.strings()
    offsets = np.arange(values.length + 1) * node.scalar.length
    return arr.strings_from(offsets, np.ascontiguousarray(values.data))


def _from_text(texts: pa.LargeBinaryArray, node: Node, json: JsonReader) -> Vector:
    if node.kind != "leaf":
        return json.parse(texts, node)
    if node.scalar.kind not in _BYTES_KINDS:
        return literals.from_text(texts, node.scalar)
    if node.scalar.physical == Physical.BYTE_ARRAY:
        return vec.pooled(texts)
    _, content = arr.string_parts(texts)
    return vec.fixed(content.view(vec.dtype_of(node.scalar)))
