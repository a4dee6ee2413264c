"""Values as Python objects that are equal exactly when the values are.

They come from shaped arrays, from the documents in JSON columns, or from the text of a key in the
column map. A struct is a tuple, a map a list of pairs, a float its `repr`, a date a count of days,
and a time or timestamp a count of nanoseconds.
"""

from __future__ import annotations

import itertools
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from mapflat.parquet.schema import Node
from mapflat.parquet.types import TEXT_KINDS, Scalar
from mapflat.verification import documents
from mapflat.verification.arrays import integers, items_of, present
from mapflat.verification.documents import JsonNumber, JsonObject

# In a tick of each unit. A date has no unit, and is left as it is.
NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1, "": 1}
_DUCKDB_INFINITIES = (2**63 - 1, 1 - 2**63)
_MOST_SHOWN_CHARACTERS = 200


class _TextOrObject(Struct, frozen=True, eq=False):
    """A string under parse_json, which the output may hold either as it was or parsed."""

    text: str
    members: JsonObject | None

    def __eq__(self, other: object) -> bool:
        return other == self.text or (isinstance(other, JsonObject) and other == self.members)


def from_array(array: pa.Array, node: Node) -> list[Any]:
    if array.null_count == len(array):
        return [None] * len(array)
    if node.kind == "leaf":
        return _leaves(array, node.scalar)
    if node.key_field:
        structs = from_array(array, replace(node, key_field=""))
        return [_entries_of_keyed_list(struct, node) for struct in structs]
    if node.kind == "union" and not pa.types.is_struct(array.type):  # members of parsed objects
        return [None if text is None else documents.load(text) for text in array.to_pylist()]

    values: list[Any]
    if node.kind == "union":
        values = _parsed_texts(array, node)
    elif node.kind == "struct":
        values = _tuples(array, node)
    else:
        values = _lists(array, node)
    if array.null_count:
        for index in np.flatnonzero(~present(array)).tolist():
            values[index] = None
    return values


def _parsed_texts(parsed: pa.Array, node: Node) -> list[Any]:
    objects = from_array(parsed.field(0), node.children[0])
    return [
        _TextOrObject(text, None if members is None else JsonObject(members))
        for text, members in zip(parsed.field(1).to_pylist(), objects, strict=True)
    ]


def _entries_of_keyed_list(struct: tuple[Any, ...] | None, node: Node) -> Any:
    """The list as the source has it. Its map is still in that order."""
    if struct is None:
        return None
    pairs, _keys, whole_list = struct
    if whole_list:
        return whole_list
    position = [field.name for field in node.entry_list.item.children].index(node.key_field)
    return [(*others[:position], key, *others[position:]) for key, others in pairs]


def _tuples(structs: pa.Array, node: Node) -> list[Any]:
    return list(zip(*map(from_array, structs.flatten(), node.children), strict=True))


def _lists(lists: pa.Array, node: Node) -> list[Any]:
    lengths, items = items_of(lists)
    remaining = iter(_tuples(items, node) if node.kind == "map" else from_array(items, node.item))
    return [list(itertools.islice(remaining, length)) for length in lengths.tolist()]


def _leaves(array: pa.Array, scalar: Scalar) -> list[Any]:
    if scalar.kind == "float":
        return [None if value is None else repr(float(value)) for value in array.to_pylist()]
    if scalar.kind not in ("date", "time", "timestamp"):
        return array.to_pylist()
    tick = NANOSECONDS[getattr(array.type, "unit", "")]

    def in_nanoseconds(ticks: int | None) -> int | None:
        if ticks is None:
            return None
        # DuckDB turns milliseconds into microseconds, but leaves its two infinities as they are.
        if scalar.unit == "ms" and ticks in _DUCKDB_INFINITIES:
            return ticks * NANOSECONDS["ms"]
        return ticks * tick

    return list(map(in_nanoseconds, integers(array).to_pylist()))


def from_literal(text: str, scalar: Scalar) -> Any:
    """The leaf that a text spells. Raises ValueError or ArithmeticError if it spells none."""
    if scalar.kind in TEXT_KINDS:
        return text
    if scalar.kind == "bool":
        return bool(("false", "true").index(text))
    if scalar.kind in ("int", "uint", "time"):
        return int(text) * NANOSECONDS[scalar.unit]
    if scalar.kind == "decimal":
        return Decimal(text)
    if scalar.kind == "float":
        with np.errstate(over="raise"):
            return repr(float(text) if scalar.bits == 64 else float(np.float32(text)))
    if scalar.kind in ("date", "timestamp"):
        moment = np.array(text.removesuffix("Z"), f"M8[{scalar.unit or 'D'}]")
        return int(moment.astype(np.int64)) * NANOSECONDS[scalar.unit]
    return bytes.fromhex(text)


def from_json(document: Any, node: Node) -> Any:
    """The value in a JSON document. Raises ValueError or ArithmeticError if it is not of `node`."""
    if document is None or node.kind == "union":
        return document
    if node.key_field:
        return from_json(document, node.entry_list)
    if node.kind == "leaf":
        return _leaf_from_json(document, node.scalar)
    if node.kind == "struct":
        return _fields_from_json(document, node)

    is_an_object = node.kind == "map" and node.key.kind == "leaf"
    if not isinstance(document, JsonObject if is_an_object else list):
        raise ValueError(f"not a {node}")
    if is_an_object:
        return [
            (from_literal(key, node.key.scalar), from_json(value, node.item))
            for key, value in document
        ]
    if node.kind == "map":  # with nested keys, it is an array of objects of key and value
        return [_fields_from_json(entry, node) for entry in document]
    return [from_json(item, node.item) for item in document]


def _leaf_from_json(document: Any, scalar: Scalar) -> Any:
    if isinstance(document, str):
        return from_literal(document, scalar)
    if scalar.kind not in TEXT_KINDS and isinstance(document, JsonNumber | bool):
        return from_literal(documents.dump(document), scalar)
    raise ValueError(f"not a {scalar}")


def _fields_from_json(document: Any, node: Node) -> tuple[Any, ...]:
    names = [child.name for child in node.children]
    if not isinstance(document, JsonObject) or [name for name, _ in document] != names:
        raise ValueError(f"not a {node}")
    values = [value for _, value in document]
    return tuple(map(from_json, values, node.children))


def shown(array: pa.Array, index: int, node: Node) -> str:
    """One value of an array, for a message."""
    (value,) = from_array(array.slice(index, 1), node)
    return shortened(_text_of(value, node))


def shortened(text: str) -> str:
    if len(text) <= _MOST_SHOWN_CHARACTERS:
        return text
    return f"{text[:_MOST_SHOWN_CHARACTERS]}..."


def _text_of(value: Any, node: Node) -> str:
    if isinstance(value, _TextOrObject):
        return value.text
    if value is None or node.kind == "union":
        return documents.dump(value)
    if node.key_field:
        return _text_of(value, node.entry_list)
    if node.kind == "leaf":
        return _leaf_text(value, node.scalar)
    if node.kind == "list":
        return "[" + ", ".join(_text_of(item, node.item) for item in value) + "]"
    if node.kind == "map":
        members = [f"{_text_of(key, node.key)}: {_text_of(item, node.item)}" for key, item in value]
    else:
        fields = zip(node.children, value, strict=True)
        members = [f"{child.name}: {_text_of(field, child)}" for child, field in fields]
    return "{" + ", ".join(members) + "}"


def _leaf_text(value: Any, scalar: Scalar) -> str:
    if scalar.kind == "date":
        return str(np.datetime64(value, "D"))
    if scalar.kind in ("time", "timestamp"):
        seconds, nanoseconds = divmod(value, 10**9)
        fraction = f".{nanoseconds:09}".rstrip("0").rstrip(".")
        text = f"{np.datetime64(seconds, 's')}{fraction}"
        return text.removeprefix("1970-01-01T") if scalar.kind == "time" else text
    if scalar.kind in (*TEXT_KINDS, "bool"):
        return documents.dump(value)
    return f"0x{value.hex()}" if isinstance(value, bytes) else str(value)
