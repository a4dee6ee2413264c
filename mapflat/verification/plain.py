"""Values as Python objects that are equal exactly when the values are: from arrays, and from the
text that JSON columns and the column map's keys hold."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from mapflat.parquet.schema import Node
from mapflat.parquet.types import TEXT_KINDS, Scalar
from mapflat.verification import documents
from mapflat.verification.arrays import integers, items_of, present
from mapflat.verification.documents import JsonNumber, JsonObject

_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1, "": 1}
_INFINITIES = (2**63 - 1, 1 - 2**63)
_SHOWN = 200


@dataclass(frozen=True, eq=False)
class _TextOrObject:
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
        return [_as_list(value, node) for value in from_array(array, replace(node, key_field=""))]
    values: list[Any]
    if node.kind == "union" and pa.types.is_struct(array.type):
        objects = from_array(array.field(0), node.children[0])
        members = (None if found is None else JsonObject(found) for found in objects)
        values = list(map(_TextOrObject, array.field(1).to_pylist(), members))
    elif node.kind == "union":
        return [None if text is None else documents.load(text) for text in array.to_pylist()]
    elif node.kind == "struct":
        values = _tuples(array, node)
    else:
        lengths, below = items_of(array)
        items = iter(_tuples(below, node) if node.kind == "map" else from_array(below, node.item))
        values = [list(itertools.islice(items, length)) for length in lengths.tolist()]
    return [v if valid else None for v, valid in zip(values, present(array).tolist(), strict=True)]


def _as_list(keyed: tuple[Any, ...] | None, node: Node) -> Any:
    """The entries of a keyed list, whose map is still in the source's order."""
    if keyed is None:
        return None
    pairs, _, whole_list = keyed
    position = [field.name for field in node.entry_list.item.children].index(node.key_field)
    return whole_list or [(*rest[:position], key, *rest[position:]) for key, rest in pairs]


def _tuples(structs: pa.Array, node: Node) -> list[Any]:
    return list(zip(*map(from_array, structs.flatten(), node.children), strict=True))


def _leaves(array: pa.Array, scalar: Scalar) -> list[Any]:
    if scalar.kind == "float":
        return [None if v is None else repr(float(v)) for v in array.to_pylist()]
    if scalar.kind in ("date", "time", "timestamp"):
        factor = _NANOSECONDS[getattr(array.type, "unit", "")]
        ticks = integers(array).to_pylist()
        if scalar.unit == "ms":
            # DuckDB turns milliseconds into microseconds, but leaves its two infinities unscaled.
            ticks = [v * (10**6 // factor) if v in _INFINITIES else v for v in ticks]
        return [None if v is None else v * factor for v in ticks]
    return array.to_pylist()


def from_literal(text: str, scalar: Scalar) -> Any:
    """Raises ValueError or ArithmeticError for text that is no value of the type."""
    if scalar.kind in TEXT_KINDS:
        return text
    if scalar.kind == "bool":
        return bool(("false", "true").index(text))
    if scalar.kind in ("int", "uint", "time"):
        return int(text) * _NANOSECONDS[scalar.unit]
    if scalar.kind == "decimal":
        return Decimal(text)
    if scalar.kind == "float":
        with np.errstate(over="raise"):
            return repr(float(text) if scalar.bits == 64 else float(np.float32(text)))
    if scalar.kind in ("date", "timestamp"):
        moment = np.array(text.removesuffix("Z"), f"M8[{scalar.unit or 'D'}]")
        return int(moment.astype(np.int64)) * _NANOSECONDS[scalar.unit]
    return bytes.fromhex(text)


def from_json(value: Any, node: Node) -> Any:
    """Raises ValueError or ArithmeticError for JSON that is no value of the node."""
    if value is None or node.kind == "union":
        return value
    if node.key_field:
        return from_json(value, node.entry_list)
    if node.kind == "leaf":
        if isinstance(value, str):
            return from_literal(value, node.scalar)
        if node.scalar.kind not in TEXT_KINDS and isinstance(value, JsonNumber | bool):
            return from_literal(documents.dump(value), node.scalar)
    elif node.kind == "struct":
        return _fields(value, node)
    elif node.kind == "map" and node.key.kind == "leaf":
        if isinstance(value, JsonObject):
            return [(from_literal(k, node.key.scalar), from_json(v, node.item)) for k, v in value]
    elif isinstance(value, list):
        return [_fields(v, node) if node.kind == "map" else from_json(v, node.item) for v in value]
    raise ValueError(f"not a {node}")


def _fields(value: Any, node: Node) -> tuple[Any, ...]:
    names = [child.name for child in node.children]
    if not isinstance(value, JsonObject) or [name for name, _ in value] != names:
        raise ValueError(f"not a {node}")
    return tuple(from_json(v, child) for (_, v), child in zip(value, node.children, strict=True))


def shown(array: pa.Array, index: int, node: Node) -> str:
    """One value, for a message."""
    return shortened(text_of(from_array(array.slice(index, 1), node)[0], node))


def shortened(text: str) -> str:
    return text if len(text) <= _SHOWN else f"{text[:_SHOWN]}..."


def text_of(value: Any, node: Node) -> str:
    kind = node.scalar.kind
    if isinstance(value, _TextOrObject):
        return value.text
    if value is None or node.kind == "union":
        return documents.dump(value)
    if node.key_field:
        return text_of(value, node.entry_list)
    if node.kind == "list":
        return f"[{', '.join(text_of(item, node.item) for item in value)}]"
    if node.kind == "map":
        pairs = (f"{text_of(k, node.key)}: {text_of(v, node.item)}" for k, v in value)
        return f"{{{', '.join(pairs)}}}"
    if node.kind == "struct":
        fields = zip(node.children, value, strict=True)
        return f"{{{', '.join(f'{child.name}: {text_of(v, child)}' for child, v in fields)}}}"
    if kind == "date":
        return str(np.datetime64(value, "D"))
    if kind in ("time", "timestamp"):
        seconds, nanoseconds = divmod(value, 10**9)
        text = f"{np.datetime64(seconds, 's')}{f'.{nanoseconds:09}'.rstrip('0').rstrip('.')}"
        return text.removeprefix("1970-01-01T") if kind == "time" else text
    if kind in (*TEXT_KINDS, "bool"):
        return documents.dump(value)
    return f"0x{value.hex()}" if isinstance(value, bytes) else str(value)
