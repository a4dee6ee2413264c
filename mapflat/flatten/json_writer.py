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
# Where values repeat this often on average, each distinct one is written only once.
_LEAST_REPEATS = 4
_OPENINGS = arr.string_array([b"{", b'{"'])  # of an empty map, and of any other

# Each element's text is these end to end. A `str` is the same for all elements.
_Pieces = list[str | pa.Array]


def to_json(values: Vector, node: Node) -> pa.LargeBinaryArray:
    """The JSON text of each element."""
    blocks = vec.blocks(values, node, _VALUES_AT_ONCE)
    return pa.concat_arrays([_json(block, node) for block in blocks])


def label_of(field: Node) -> str:
    """What stands before the value of a struct's field."""
    return json.dumps(field.name, ensure_ascii=False) + ":"


def _json(values: Vector, node: Node) -> pa.Array:
    return _joined(*_pieces(values, node))


def _pieces(values: Vector, node: Node) -> _Pieces:
    """The JSON of each element, in pieces that its parent can join along with its own."""
    if node.key_field:
        return _pieces(from_keyed(values, node), node.entry_list)
    if node.kind == "leaf":
        if few_values := _as_few_values(values, node.scalar):
            return [arr.take_strings(*few_values)]
        pieces = _leaf(values, node.scalar)
    elif node.kind == "union":
        pieces = [_union(values, node)]
    elif node.kind == "struct":
        pieces = _object(values, node)
    elif node.kind == "list":
        pieces = _array(values.data, _pieces(values.children[0], node.item))
    elif node.key.kind == "leaf":
        pieces = _map(values, node)
    else:  # JSON has no nested keys, so each entry becomes an object
        pieces = _array(values.data, _object(values, node))
    if values.valid is None:
        return pieces
    return [compute.call("if_else", arr.arrow(values.valid), _joined(*pieces), _scalar("null"))]


def _object(values: Vector, node: Node) -> _Pieces:
    pieces: _Pieces = []
    punctuation = "{"
    for field, child in zip(node.children, values.children, strict=True):
        label = punctuation + label_of(field)
        if field.kind == "leaf" and (few_values := _as_few_values(child, field.scalar)):
            table, codes = few_values
            pieces.append(arr.take_strings(_joined(label, table), codes))
        else:
            pieces += [label, *_pieces(child, field)]
        punctuation = ","
    return [*pieces, "}"]


def _array(offsets: Array, items: _Pieces) -> _Pieces:
    return ["[", _joined_items(offsets, _joined(*items), ","), "]"]


def _map(maps: Vector, node: Node) -> _Pieces:
    keys, values = maps.children
    key_texts = _escaped(keys, node.key.scalar)
    if node.item.kind == "leaf":
        few_values = _as_few_values(values, node.item.scalar)
        if few_values is not None:
            return [_map_of_few_values(maps, key_texts, *few_values)]
    # A key's first quote goes with what comes before it: each piece costs as much as a key.
    members = _joined(key_texts, '":', *_pieces(values, node.item))
    openings = arr.take_strings(_OPENINGS, (maps.lengths > 0).view(np.int8))
    return [openings, _joined_items(maps.data, members, ',"'), "}"]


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
    return pa.concat_arrays([_joined(*_leaf(table, scalar)), arr.string_array([b"null"])]), codes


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


def _leaf(leaf: Vector, scalar: Scalar) -> _Pieces:
    texts = _escaped(leaf, scalar)
    quoted = ['"', texts, '"']
    if not literals.is_number(scalar):
        return quoted
    if scalar.kind == "float":
        is_finite = np.isfinite(as_numbers(leaf.data, scalar))
        if not is_finite.all():  # JSON has no number for these
            return [compute.call("if_else", arr.arrow(is_finite), texts, _joined(*quoted))]
    return [texts]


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


def _joined(*pieces: str | pa.Array) -> pa.Array:
    """For each element, its pieces end to end."""
    fewer: _Pieces = []
    for piece in pieces:
        if fewer and isinstance(piece, str) and isinstance(fewer[-1], str):
            fewer[-1] += piece
        else:
            fewer.append(piece)
    if len(fewer) == 1:
        return fewer[0]
    # Arrow takes longer over a piece than over what it puts between two.
    is_pair = len(fewer) == 3 and isinstance(fewer[1], str)
    between = fewer.pop(1) if is_pair else ""
    arguments = [_scalar(piece) if isinstance(piece, str) else piece for piece in fewer]
    return compute.call("binary_join_element_wise", *arguments, _scalar(between))


def _joined_items(offsets: Array, items: pa.Array, between: str) -> pa.Array:
    lists = pa.LargeListArray.from_arrays(arr.arrow(offsets), items)
    return compute.call("binary_join", lists, _scalar(between))
