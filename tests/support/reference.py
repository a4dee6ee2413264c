"""Flattening in plain Python, a row at a time: the oracle for the kernel.

A path is a tuple of field names, list indexes and map keys, the keys in their `comparable` form.
"""

import datetime as dt
import json
from decimal import Decimal

import pyarrow as pa

from tests.support.lake import comparable


def _is_keyed(kind):
    entry = kind.value_type if pa.types.is_list(kind) else pa.null()
    return pa.types.is_struct(entry) and sorted(entry.names) == ["key", "value"]


def _cells(value, kind, path):
    """Each non-null leaf of a value, with its path. Of two equal keys the last wins."""
    if value is None:
        return
    if pa.types.is_struct(kind):
        items = [(field.name, value[field.name], field.type) for field in kind]
    elif pa.types.is_map(kind):
        if pa.types.is_struct(kind.key_type):
            return
        last = {comparable(key, kind.key_type): item for key, item in value}
        items = [(key, item, kind.item_type) for key, item in last.items()]
    elif _is_keyed(kind):
        keyed = [entry for entry in value if entry and entry["key"] is not None]
        last = {entry["key"]: entry["value"] for entry in keyed}
        items = [(key, item, kind.value_type.field("value").type) for key, item in last.items()]
    elif pa.types.is_list(kind):
        items = [(index, item, kind.value_type) for index, item in enumerate(value)]
    else:
        yield path, comparable(value, kind)
        return
    for step, item, item_kind in items:
        yield from _cells(item, item_kind, (*path, step))


def flat_columns(table):
    """The columns that flattening must give, by path, leaving out those that are all null."""
    columns = {}
    for number, row in enumerate(table.to_pylist()):
        for path, cell in _cells(row, pa.struct(table.schema), ()):
            columns.setdefault(path, [None] * len(table))[number] = cell
    return columns


def published_columns(flat, column_map, source_schema):
    """The value columns of a flat table in the same form, by the paths in its column map."""
    columns = {}
    for column in column_map["table"]["columns"]:
        cells = flat[column["name"]]
        if "role" in column or cells.null_count == len(cells):
            continue
        path = _path_of(column["path"], pa.struct(source_schema))
        assert path not in columns, f"two columns have the path {path}"
        columns[path] = [comparable(cell, cells.type) for cell in cells.to_pylist()]
    return columns


def _path_of(steps, kind):
    """The path that a column map's steps name, below a value of this type."""
    if not steps:
        return ()
    step, *rest = steps
    if pa.types.is_struct(kind):
        return step, *_path_of(rest, kind.field(step).type)
    if pa.types.is_map(kind):
        key = comparable(_key_from(step, kind.key_type), kind.key_type)
        return key, *_path_of(rest, kind.item_type)
    if _is_keyed(kind):
        key, field, *rest = rest
        assert (step, field) == ("keys", "value")
        return key, *_path_of(rest, kind.value_type.field("value").type)
    return step, *_path_of(rest, kind.value_type)


def _key_from(text, kind):
    """A map key, from the text form that docs/formats.md gives for its type."""
    if pa.types.is_string(kind):
        return text
    if pa.types.is_boolean(kind) or pa.types.is_integer(kind):
        return json.loads(text)
    if pa.types.is_floating(kind):
        return pa.scalar(float(text), kind).as_py()
    if pa.types.is_decimal(kind):
        return Decimal(text)
    if pa.types.is_date(kind):
        return dt.date.fromisoformat(text)
    if pa.types.is_timestamp(kind):
        return dt.datetime.fromisoformat(text)
    if pa.types.is_time(kind):
        return pa.scalar(int(text), kind).as_py()
    return bytes.fromhex(text)
