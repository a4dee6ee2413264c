"""A keyed list: a list of structs, such as `{key, value}`, that is flattened by key as a map is.

In a table it is a struct of three fields, which the kernel takes apart like any other:

- `keys`, a map from each entry's key to the entry's other fields;
- `order`, the keys as the list had them, repeats included;
- `list`, the whole list, but only where an entry or its key is null, which no map can hold.
"""

from __future__ import annotations

import numpy as np
from msgspec.structs import replace

from mapflat.errors import damaged
from mapflat.flatten import literals
from mapflat.parquet import arrays as arr
from mapflat.parquet import vector as vec
from mapflat.parquet.arrays import Array
from mapflat.parquet.keys import look_like_ids
from mapflat.parquet.schema import Node
from mapflat.parquet.types import TEXT_KINDS
from mapflat.parquet.vector import Vector

KEYS = "keys"
ORDER = "order"
WHOLE_LIST = "list"
DEFAULT_KEY_FIELD = "key"

_KEY_KINDS = (*TEXT_KINDS, "int", "uint", "binary")
_OTHER_KEYS = "the order of a list names other keys than its columns hold"


def can_be_keyed(node: Node, key_field: str) -> bool:
    """Whether it is a list of structs that have a usable key of this name, and another field."""
    if node.kind != "list" or node.item.kind != "struct" or node.item.annotation:
        return False
    key = node.item.child(key_field)
    if key is None or len(node.item.children) < 2:
        return False
    return key.kind == "leaf" and key.scalar.kind in _KEY_KINDS


def is_keyed_by_default(node: Node) -> bool:
    """Whether it is a list of just a text `key` and a `value`, as in GA4 and OpenTelemetry."""
    if not can_be_keyed(node, DEFAULT_KEY_FIELD):
        return False
    fields = {field.name: field for field in node.item.children}
    return fields.keys() == {"key", "value"} and fields["key"].scalar.kind in TEXT_KINDS


def keyed_node(entry_list: Node, key_field: str) -> Node:
    """The struct that stands for a list in a table. Its `entry_list` is the list again."""
    entry = entry_list.item
    key_type = entry.children[key_position(entry, key_field)].scalar
    key = Node("key", scalar=key_type, required=True)
    other_fields = tuple(field for field in entry.children if field.name != key_field)
    rest = Node(entry.name, "struct", other_fields, required=True)
    children = (
        Node(KEYS, "map", (key, rest), required=True),
        Node(ORDER, "list", (replace(key, name="element"),), required=True),
        Node(WHOLE_LIST, "list", (entry,)),
    )
    return replace(entry_list, kind="struct", children=children, key_field=key_field)


def key_position(entry: Node, key_field: str) -> int:
    return [field.name for field in entry.children].index(key_field)


def to_keyed(lists: Vector, node: Node) -> Vector:
    """Values of `node.entry_list` as values of `node`."""
    entry_list = node.entry_list
    position = key_position(entry_list.item, node.key_field)
    (entries,) = lists.children
    has_key = arr.both(entries.valid, entries.children[position].valid)
    whole_lists = vec.nulls(entry_list, lists.length)
    if has_key is not None and not has_key.all():
        lacks_a_key = np.zeros(lists.length, np.bool_)
        lacks_a_key[arr.owners(lists.data)[~has_key]] = True
        taken = vec.take(lists, entry_list, np.flatnonzero(lacks_a_key))
        whole_lists = vec.spread(taken, entry_list, lacks_a_key)
        lists = vec.keep_items(lists, entry_list, has_key)

    other_fields = list(lists.children[0].children)
    keys = replace(other_fields.pop(position), valid=None)
    if keys.pool is not None and not look_like_ids(keys):
        keys = vec.deduplicated(keys)
    rest = Vector(keys.length, None, vec.NOTHING, tuple(other_fields))
    maps = replace(lists, children=(keys, rest))
    orders = replace(lists, children=(keys,))
    return Vector(lists.length, lists.valid, vec.NOTHING, (maps, orders, whole_lists))


def from_keyed(values: Vector, node: Node) -> Vector:
    """Values of `node`, whose maps may have any order, as values of `node.entry_list`."""
    entry_list = node.entry_list
    map_node = node.children[0]
    maps, orders, whole_lists = values.children
    positions = _positions_in_maps(maps, orders, map_node.key)
    rest = vec.take(maps.children[1], map_node.item, positions)
    fields = list(rest.children)
    fields.insert(key_position(entry_list.item, node.key_field), orders.children[0])
    entries = Vector(rest.length, None, vec.NOTHING, tuple(fields))
    lists = Vector(values.length, values.valid, orders.data, (entries,))
    if not whole_lists.data[-1]:
        return lists
    rows = np.arange(values.length)
    chosen = np.where(whole_lists.lengths > 0, rows + values.length, rows)
    return vec.take(vec.concat([lists, whole_lists], entry_list), entry_list, chosen)


def _positions_in_maps(maps: Vector, orders: Vector, key: Node) -> Array:
    """For each key in `orders`, the position of its entry. Those of one key are still in order."""
    if not np.array_equal(maps.data, orders.data):
        raise damaged(_OTHER_KEYS)
    count = int(orders.data[-1])
    all_keys = vec.concat([maps.children[0], orders.children[0]], key)
    codes, distinct = literals.distinct_keys(all_keys, key.scalar)
    # One number for each pair of a row and a key, so that sorting lines the two sides up.
    row_starts = arr.owners(orders.data).astype(np.int64) * distinct.length
    in_maps = row_starts + codes[:count]
    in_orders = row_starts + codes[count:]
    sorting_maps = np.argsort(in_maps, kind="stable")
    sorting_orders = np.argsort(in_orders, kind="stable")
    if not np.array_equal(in_maps[sorting_maps], in_orders[sorting_orders]):
        raise damaged(_OTHER_KEYS)
    positions = np.empty(count, np.intp)
    positions[sorting_orders] = sorting_maps
    return positions
