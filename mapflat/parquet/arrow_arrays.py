"""A user's Arrow arrays as vectors, and vectors as Arrow arrays of the user's types again."""

from __future__ import annotations

import functools

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from mapflat.errors import RefusedError
from mapflat.parquet import arrays as arr
from mapflat.parquet import decimals, types
from mapflat.parquet import vector as vec
from mapflat.parquet.arrays import Array, Mask
from mapflat.parquet.conform import raw_leaf, validity
from mapflat.parquet.keys import coded_keys
from mapflat.parquet.schema import Node
from mapflat.parquet.types import Scalar
from mapflat.parquet.vector import Vector
from mapflat.parquet.wire import Physical

_TEXTS = (pa.string(), pa.large_string(), pa.string_view())
_BYTES = (pa.binary(), pa.large_binary(), pa.binary_view())
_BINARY = Scalar("binary", Physical.BYTE_ARRAY)
_DATE = Scalar("date", Physical.INT32)
# Each type's leaf, and the Arrow type that has the same bytes as that leaf.
_LEAVES: dict[pa.DataType, tuple[Scalar, pa.DataType]] = {
    pa.null(): (types.NULL, pa.null()),
    pa.bool_(): (types.BOOL, pa.bool_()),
    pa.int8(): (types.integer(8), pa.int32()),
    pa.int16(): (types.integer(16), pa.int32()),
    pa.int32(): (types.INT32, pa.int32()),
    pa.int64(): (types.INT64, pa.int64()),
    pa.uint8(): (types.integer(8, signed=False), pa.uint32()),
    pa.uint16(): (types.integer(16, signed=False), pa.uint32()),
    pa.uint32(): (types.integer(32, signed=False), pa.uint32()),
    pa.uint64(): (types.integer(64, signed=False), pa.uint64()),
    pa.float16(): (Scalar("float", Physical.FIXED_LEN_BYTE_ARRAY, 2, bits=16), pa.float16()),
    pa.float32(): (types.FLOAT32, pa.float32()),
    pa.float64(): (types.FLOAT64, pa.float64()),
    pa.date32(): (_DATE, pa.date32()),
    pa.date64(): (_DATE, pa.date32()),
    pa.time32("s"): (Scalar("time", Physical.INT32, unit="ms"), pa.time32("ms")),
    pa.time32("ms"): (Scalar("time", Physical.INT32, unit="ms"), pa.time32("ms")),
    pa.time64("us"): (Scalar("time", Physical.INT64, unit="us"), pa.time64("us")),
    pa.time64("ns"): (Scalar("time", Physical.INT64, unit="ns"), pa.time64("ns")),
    **dict.fromkeys(_TEXTS, (types.STRING, pa.large_string())),
    **dict.fromkeys(_BYTES, (_BINARY, pa.large_binary())),
}
_SHORT_OFFSETS = (pa.string(), pa.binary())


def _plain(kind: pa.DataType) -> pa.DataType:
    """The type without its dictionary encoding or extension."""
    if isinstance(kind, pa.BaseExtensionType):
        return _plain(kind.storage_type)
    return _plain(kind.value_type) if pa.types.is_dictionary(kind) else kind


@functools.lru_cache(maxsize=256)
def _leaf_of(kind: pa.DataType) -> tuple[Scalar, pa.DataType]:
    if kind in _LEAVES:
        return _LEAVES[kind]
    if pa.types.is_timestamp(kind):
        unit: types.Unit = "ms" if kind.unit == "s" else kind.unit
        scalar = Scalar("timestamp", Physical.INT64, unit=unit, utc=kind.tz is not None)
        return scalar, pa.timestamp(unit, kind.tz)
    if pa.types.is_duration(kind):
        return types.INT64, kind
    if pa.types.is_decimal(kind) and 0 <= kind.scale <= kind.precision:
        return types.decimal(kind.precision, kind.scale), kind
    if pa.types.is_fixed_size_binary(kind) and kind.byte_width:
        return Scalar("binary", Physical.FIXED_LEN_BYTE_ARRAY, kind.byte_width), kind
    raise RefusedError(f"Parquet has no type for {kind}", "Cast the column, or leave it out.")


def child_fields(kind: pa.DataType) -> dict[str, pa.Field]:
    """The fields of a struct, list or map, under the names that their nodes have."""
    kind = _plain(kind)
    if pa.types.is_map(kind):
        return {"key": kind.key_field, "value": kind.item_field}
    if pa.types.is_struct(kind):
        return {field.name: field for field in kind}
    return {"element": kind.value_field} if hasattr(kind, "value_field") else {}


def node_of(name: str, kind: pa.DataType) -> Node:
    """The schema node for an Arrow type. None is required, as Arrow does not enforce that."""
    fields = child_fields(kind)
    kind = _plain(kind)
    if not fields:
        return Node(name, scalar=_leaf_of(kind)[0])
    children = tuple(node_of(child, field.type) for child, field in fields.items())
    if not pa.types.is_struct(kind):
        return Node(name, "map" if pa.types.is_map(kind) else "list", children)
    if len(fields) < kind.num_fields:
        raise RefusedError("two fields have the same name", "Rename one of them.")
    return Node(name, "struct", children)


def to_vector(array: pa.Array, node: Node) -> Vector:
    """The values of `array` that `node` has a place for."""
    if isinstance(array, pa.ExtensionArray):
        return to_vector(array.storage, node)
    if isinstance(array, pa.DictionaryArray):
        return _coded(array, node)
    if node.kind == "leaf":
        return _leaf(array, node)
    valid = validity(array)
    if node.kind == "struct":
        # Unlike `field`, `flatten` makes a field null wherever its struct is.
        fields = dict(zip(child_fields(array.type), array.flatten(), strict=True))
        children = tuple(to_vector(fields[child.name], child) for child in node.children)
        return Vector(len(array), valid, vec.NOTHING, children)
    if not len(array):
        return vec.nulls(node, 0)
    offsets, items = _items(array, valid)
    if node.kind == "list":
        return Vector(len(array), valid, offsets, (to_vector(items, node.item),))
    keys = to_vector(items.field(0), node.key)
    if keys.valid is not None:
        raise RefusedError("a map has a null key, which Arrow forbids", "Remove the entry.")
    entries = (coded_keys(keys, offsets), to_vector(items.field(1), node.item))
    return Vector(len(array), valid, offsets, entries)


def _items(array: pa.Array, valid: Mask | None) -> tuple[Array, pa.Array]:
    """The offsets from zero and the items of lists or maps. Arrow lets a null one cover items."""
    if pa.types.is_map(array.type):
        array = pa.ListArray.from_buffers(
            pa.list_(array.values.type),
            len(array),
            array.buffers()[:2],
            offset=array.offset,
            children=[array.values],
        )
    lengths = array.value_lengths()
    counts = arr.numbers(lengths, f"i{lengths.type.byte_width}")
    return arr.offsets_of(counts if valid is None else counts * valid), array.flatten()


def _coded(array: pa.DictionaryArray, node: Node) -> Vector:
    dictionary = array.dictionary
    has_plain_strings = node.scalar.physical == Physical.BYTE_ARRAY and not dictionary.null_count
    if not has_plain_strings or not len(dictionary):
        return to_vector(array.dictionary_decode(), node)
    codes = arr.numbers(array.indices.cast(pa.int32()).fill_null(0), np.int32)
    return to_vector(dictionary, node).with_data(codes, validity(array))


def _leaf(array: pa.Array, node: Node) -> Vector:
    if array.null_count == len(array):
        empty = vec.nulls(node, len(array))
        return empty if len(array) else empty.with_data(empty.data)
    scalar, carrier = _leaf_of(array.type)
    valid = validity(array)
    if scalar.kind == "decimal":
        return vec.fixed(_from_decimals(array, scalar, valid), valid)
    if array.type not in (carrier, *_SHORT_OFFSETS):
        array = array.cast(carrier)
    leaf = raw_leaf(
        array.view(pa.large_binary()) if array.type == pa.large_string() else array, scalar
    )
    if valid is None:
        return leaf
    if leaf.pool is not None and scalar.kind == "string":
        # What lies under a null need not be UTF-8, and JSON is written before nulls are seen.
        return leaf.with_data(np.where(valid, leaf.data, np.int32(valid.argmax())), valid)
    data = np.zeros(leaf.length, leaf.data.dtype)
    np.copyto(data, leaf.data, where=valid)
    return leaf.with_data(data, valid)


def _is_one_word(kind: pa.DataType) -> bool:
    """Whether a decimal's two words are an integer and its sign, which is the fast case."""
    return bool(pa.types.is_decimal128(kind) and kind.precision <= 18)


def _from_decimals(array: pa.Array, scalar: Scalar, valid: Mask | None) -> Array:
    if _is_one_word(array.type):
        words = arr.numbers(array, "V16").view(np.int64)
        data = words[::2].astype(vec.dtype_of(scalar))
        fits = (data == words[::2]) & (words[1::2] == -(data < 0).view(np.int8))
        if fits.all():
            return data if valid is None else data * valid
    try:
        return decimals.from_arrow(array.cast(decimals.arrow_type(scalar)).fill_null(0), scalar)
    except OverflowError:
        raise RefusedError(f"a value has more digits than {scalar}", "Cast the column.") from None


def _to_decimals(values: Vector, scalar: Scalar, kind: pa.DataType) -> Array:
    if not _is_one_word(kind):
        return arr.numbers(decimals.to_arrow(values, scalar).cast(kind), f"V{kind.byte_width}")
    words = np.empty((values.length, 2), np.int64)
    words[:, 0] = values.data
    words[:, 1] = values.data >> 63
    return words.view("V16").ravel()


def to_array(
    values: Vector, node: Node, kind: pa.DataType, present: Mask | None = None
) -> pa.Array:
    """`values` under the Arrow type `kind`. With `present`, they go in those rows among nulls."""
    if isinstance(kind, pa.BaseExtensionType):
        return kind.wrap_array(to_array(values, node, kind.storage_type, present))
    if pa.types.is_dictionary(kind):
        return to_array(values, node, kind.value_type, present).dictionary_encode().cast(kind)
    if node.kind == "leaf":
        if present is None and values.valid is not None:
            return _leaf_array(vec.without_nulls(values, node)[1], kind, values.valid)
        return _leaf_array(values, kind, present)
    values = vec.spread(values, node, present)
    if node.kind == "struct" and values.valid is not None:
        values = _with_placeholders(values, node, kind, ~values.valid)
    fields = child_fields(kind)
    children = [
        to_array(vector, child, fields[child.name].type)
        for vector, child in zip(values.children, node.children, strict=True)
    ]
    bits = arr.mask_to_bits(values.valid)
    if node.kind == "struct":
        return pa.Array.from_buffers(kind, values.length, [bits], children=children)
    mask = None if values.valid is None else arr.arrow(~values.valid)
    if node.kind == "map":
        offsets = arr.arrow(values.data).cast(pa.int32())
        return pa.MapArray.from_arrays(offsets, *children, type=kind, mask=mask)
    offsets = arr.arrow(values.data)
    if pa.types.is_list_view(kind) or pa.types.is_large_list_view(kind):
        views = pa.ListViewArray if pa.types.is_list_view(kind) else pa.LargeListViewArray
        width = pa.int32() if pa.types.is_list_view(kind) else pa.int64()
        sizes = arr.arrow(values.lengths).cast(width)
        return views.from_arrays(offsets[:-1].cast(width), sizes, *children, type=kind, mask=mask)
    large = pa.large_list(fields["element"])
    return pa.LargeListArray.from_arrays(offsets, *children, type=large, mask=mask).cast(kind)


def _with_placeholders(struct: Vector, node: Node, kind: pa.DataType, hidden: Mask) -> Vector:
    """Arrow wants a value in a field that is not nullable, even where its struct is null."""
    fields = child_fields(kind)
    children = []
    for values, child in zip(struct.children, node.children, strict=True):
        field = fields[child.name]
        if not field.nullable and values.valid is not None:
            values = replace(values, valid=values.valid | hidden)
            if child.kind == "struct":
                values = _with_placeholders(values, child, field.type, hidden)
        children.append(values)
    return replace(struct, children=tuple(children))


def _leaf_array(values: Vector, kind: pa.DataType, present: Mask | None) -> pa.Array:
    scalar, carrier = _leaf_of(kind)
    length = values.length if present is None else len(present)
    if not values.length or scalar.kind == "null":
        return pa.nulls(length, kind)
    if values.pool is not None:
        offsets, content = arr.string_parts(values.strings())
        if kind in _SHORT_OFFSETS and len(content) < 2**31:
            carrier = kind
            offsets = offsets.astype(np.int32)
        if present is not None:
            rows = np.flatnonzero(present)
            offsets = np.repeat(offsets, np.diff(rows, prepend=-1, append=length))
        buffers = [pa.py_buffer(offsets), pa.py_buffer(content)]
    else:
        data = values.data
        if present is not None:
            data = np.zeros(length, data.dtype)
            data[present] = values.data
        if scalar.kind == "decimal":
            data = _to_decimals(vec.fixed(data), scalar, kind)
        buffers = arr.arrow(data).buffers()[1:]
    array = pa.Array.from_buffers(carrier, length, [arr.mask_to_bits(present), *buffers])
    return array if carrier == kind else array.cast(kind)
