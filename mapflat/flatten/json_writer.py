"""Nested values as JSON text, built a column at a time."""

from __future__ import annotations

import json

import numpy as np
import pyarrow as pa

from mapflat.flatten import literals
from mapflat.flatten.keyed import from_keyed
from mapflat.parquet import arrays as arr
from mapflat.parquet import compute
from mapflat.parquet import vector as vec
from mapflat.parquet.adapt import as_numbers
from mapflat.parquet.arrays import Array
from mapflat.parquet.schema import Node
from mapflat.parquet.types import TEXT_KINDS, Scalar
from mapflat.parquet.vector import Vector

# The texts of this many leaf values stay in the processor's cache while they are joined.
_VALUES_AT_ONCE = 1 << 16
# Where a map's values repeat this often on average, each distinct one is written only once.
_LEAST_REPEATS = 4
_OPENINGS = arr.string_array([b"{", b'{"'])  # of an empty map, and of any other


def to_json(values: Vector, node: Node) -> pa.LargeBinaryArray:
    """The JSON text of each element."""
    blocks = vec.blocks(values, node, _VALUES_AT_ONCE)
    return pa.concat_arrays([_json(block, node) for block in blocks])


def label_of(field: Node) -> str:
    """What stands before the value of a struct's field."""
    return json.dumps(field.name, ensure_ascii=False) + ":"


def _json(values: Vector, node: Node) -> pa.Array:
    if node.key_field:
        return _json(from_keyed(values, node), node.entry_list)
    if node.kind == "leaf":
        texts = _leaf(values, node.scalar)
    elif node.kind == "union":
        texts = _union(values, node)
    elif node.kind == "struct":
        texts = _object(values, node)
    elif node.kind == "list":
        texts = _array(values.data, _json(values.children[0], node.item))
    elif node.key.kind == "leaf":
        texts = _map(values, node)
    else:  # JSON has no nested keys, so each entry becomes an object
        texts = _array(values.data, _object(values, node))
    if values.valid is None:
        return texts
    return compute.call("if_else", arr.arrow(values.valid), texts, _scalar("null"))


def _object(values: Vector, node: Node) -> pa.Array:
    pieces: list[str | pa.Array] = []
    punctuation = "{"
    for field, child in zip(node.children, values.children, strict=True):
        pieces += [punctuation + label_of(field), _json(child, field)]
        punctuation = ","
    return _joined(*pieces, "}")


def _array(offsets: Array, items: pa.Array) -> pa.Array:
    return _joined("[", _joined_items(offsets, items, ","), "]")


def _map(maps: Vector, node: Node) -> pa.Array:
    keys, values = maps.children
    key_texts = _escaped(keys, node.key.scalar)
    if node.item.kind == "leaf":
        few_values = _as_few_values(values, node.item.scalar)
        if few_values is not None:
            return _map_of_few_values(maps, key_texts, *few_values)
    # A key's first quote goes with what comes before it: each piece costs as much as a key.
    members = _joined(key_texts, _json(values, node.item), between='":')
    openings = arr.take_strings(_OPENINGS, (maps.lengths > 0).view(np.int8))
    return _joined(openings, _joined_items(maps.data, members, ',"'), "}")


def _as_few_values(leaf: Vector, scalar: Scalar) -> tuple[pa.Array, Array] | None:
    """A short table of JSON texts and each value's position in it, if one is at hand."""
    most = leaf.length // _LEAST_REPEATS
    if not most:
        return None
    if scalar.kind == "int":
        least, greatest = int(leaf.data.min()), int(leaf.data.max())
        if greatest - least >= most:
            return None
        table = vec.fixed(least + np.arange(greatest - least + 1, dtype=leaf.data.dtype))
        codes = leaf.data - least
    elif scalar.kind in TEXT_KINDS and len(leaf.pool or ()) <= most:
        # Only the strings in use, since any other may be no UTF-8.
        is_used = np.bincount(leaf.data) > 0
        table = leaf.with_data(np.flatnonzero(is_used))
        codes = (np.cumsum(is_used) - 1).take(leaf.data)
    else:
        return None
    if leaf.valid is not None:
        codes[~leaf.valid] = table.length
    return pa.concat_arrays([_leaf(table, scalar), arr.string_array([b"null"])]), codes


def _map_of_few_values(maps: Vector, keys: pa.Array, table: pa.Array, codes: Array) -> pa.Array:
    """Maps as one long text in which keys alternate with values, in half the time of joining.

    Each value brings all the punctuation up to the next key, even if that is in the next map.
    """
    opening = b'{"'
    within_a_map = _joined('":', table, ',"')
    ending_a_map = _joined('":', table, '}{"')
    pool = pa.concat_arrays([keys, within_a_map, ending_a_map, arr.string_array([opening])])

    is_filled = maps.lengths > 0
    positions = np.empty(1 + 2 * len(keys), np.int64)
    positions[0] = len(pool) - 1
    positions[1::2] = np.arange(len(keys))
    positions[2::2] = codes + len(keys)
    positions[2 * maps.data[1:][is_filled]] += len(table)
    piece_offsets, content = arr.string_parts(
        compute.take(pool, arr.arrow(positions), trusted=True)
    )

    first_keys = piece_offsets.take(1 + 2 * maps.data)
    texts = arr.strings_from(first_keys - len(opening), content)
    if is_filled.all():
        return texts
    return compute.call("if_else", arr.arrow(is_filled), texts, _scalar("{}"))


def _union(values: Vector, node: Node) -> pa.Array:
    texts = [arr.string_array([b"null"])]
    positions = np.zeros(values.length, np.int64)
    for tag, (choice, child) in enumerate(zip(node.children, values.children, strict=True)):
        if child.length:
            positions[values.data == tag] = np.arange(child.length) + sum(map(len, texts))
            texts.append(child.strings() if choice.name == "json" else _json(child, choice))
    return arr.take_strings(pa.concat_arrays(texts), positions)


def _leaf(leaf: Vector, scalar: Scalar) -> pa.Array:
    texts = _escaped(leaf, scalar)
    if not literals.is_number(scalar):
        return _joined('"', texts, '"')
    if scalar.kind == "float":
        is_finite = np.isfinite(as_numbers(leaf.data, scalar))
        if not is_finite.all():  # JSON has no number for these
            return compute.call("if_else", arr.arrow(is_finite), texts, _joined('"', texts, '"'))
    return texts


def _escaped(leaf: Vector, scalar: Scalar) -> pa.Array:
    """The text of each value as it stands between JSON's quotes."""
    texts = literals.to_text(leaf, scalar)
    if scalar.kind not in TEXT_KINDS:
        return texts
    _, content = arr.string_parts(literals.as_utf8(texts))
    has_controls = content.min(initial=0x20) < 0x20
    if not (has_controls or (content == ord('"')).any() or (content == ord("\\")).any()):
        return texts
    is_special = (content < 0x20) | (content == ord('"')) | (content == ord("\\"))
    # Backslashes sort last and so go first, before the other escapes add their own.
    for byte in reversed(np.unique(content[is_special]).tolist()):
        escape = json.dumps(chr(byte))[1:-1]
        texts = compute.replace("substring", texts, chr(byte), escape)
    return texts


def _scalar(text: str) -> pa.Scalar:
    return arr.string_array([text.encode()])[0]


def _joined(*pieces: str | pa.Array, between: str = "") -> pa.Array:
    """For each element, its pieces end to end. A `str` is the same piece for all."""
    arguments = [_scalar(piece) if isinstance(piece, str) else piece for piece in pieces]
    return compute.call("binary_join_element_wise", *arguments, _scalar(between))


def _joined_items(offsets: Array, items: pa.Array, between: str) -> pa.Array:
    lists = pa.LargeListArray.from_arrays(arr.arrow(offsets), items)
    return compute.call("binary_join", lists, _scalar(between))
