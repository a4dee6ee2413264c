"""Checking that the texts of a JSON column hold the source's values.

Python's parser reads a text, unless it is exactly what this module would write for the value.
Writing is done on whole arrays, which is many times faster, and covers the common types only.
"""

from __future__ import annotations

from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapflat.parquet.schema import Node
from mapflat.parquet.types import Scalar
from mapflat.verification import documents, plain
from mapflat.verification.arrays import (
    Mask,
    array_of,
    items_of,
    lists_of,
    mask_of,
    present,
    small_runs,
    text_scalar,
)
from mapflat.verification.json_literals import is_quoted, joined, literals, unwritable

# As Python objects, values take ten times their memory or more.
_BYTES_AT_ONCE = 2 << 20


def first_wrong_json(texts: pa.Array, values: pa.Array, node: Node) -> int | None:
    """The index of the first text that is not JSON for the value beside it."""
    for run in small_runs(values, attrgetter("nbytes"), _BYTES_AT_ONCE):
        some_texts = texts[run]
        some_values = values[run]
        doubtful = np.flatnonzero(~are_written_plainly(some_texts, some_values, node))
        if not len(doubtful):
            continue
        for index, text, value in zip(
            doubtful.tolist(),
            some_texts.take(array_of(doubtful)).to_pylist(),
            plain.from_array(some_values.take(array_of(doubtful)), node),
            strict=True,
        ):
            if not holds(text, value, node):
                return int(run.start + index)
    return None


def holds(text: str | None, value: Any, node: Node) -> bool:
    """Whether Python's parser finds a value, as `plain.from_array` gives it, in a text."""
    if text is None or value is None:
        return text is None and value is None
    try:
        return bool(value == plain.from_json(documents.load(text), node))
    except (ValueError, ArithmeticError):
        return False


def are_written_plainly(texts: pa.Array, values: pa.Array, node: Node) -> Mask:
    """Which texts are sure to hold their values. The others may or may not."""
    has_value = present(values)
    both_null = ~has_value & ~present(texts)
    if not has_value.any() or not pa.types.is_large_string(texts.type):
        return both_null
    return both_null | (has_value & mask_of(pc.equal(texts, _written(values, node))))


# In what follows a null stands for a value that cannot be written here. It makes null of all that
# contains it.


def _written(values: pa.Array, node: Node) -> pa.Array:
    if values.null_count == len(values):
        return pa.repeat(text_scalar("null"), len(values))
    if node.kind == "union" or node.key_field:
        return unwritable(values)
    if node.kind == "leaf":
        texts = _written_leaves(values, node.scalar)
    elif node.kind == "struct":
        texts = _written_structs(values, node)
    else:
        texts = _written_lists_or_maps(values, node)
    if values.null_count:
        return pc.if_else(values.is_valid(), texts, text_scalar("null"))
    return texts


def _written_leaves(values: pa.Array, scalar: Scalar) -> pa.Array:
    texts = literals(values, scalar)
    return joined('"', texts, '"') if is_quoted(scalar) else texts


def _written_structs(structs: pa.Array, node: Node) -> pa.Array:
    pieces: list[str | pa.Array] = []
    for field, values in zip(node.children, structs.flatten(), strict=True):
        separator = "," if pieces else ""
        pieces += [f"{separator}{documents.dump(field.name)}:", _written(values, field)]
    return joined("{", *pieces, "}") if pieces else unwritable(structs)


def _written_lists_or_maps(lists: pa.Array, node: Node) -> pa.Array:
    lengths, items = items_of(lists)

    def in_brackets(opening: str, pieces: pa.Array, closing: str) -> pa.Array:
        return joined(opening, pc.binary_join(lists_of(lengths, pieces), text_scalar(",")), closing)

    if node.kind == "list":
        return in_brackets("[", _written(items, node.item), "]")
    if node.key.kind != "leaf":  # each entry is an object of key and value
        return in_brackets("[", _written_structs(items, node), "]")
    keys, values = items.flatten()
    members = joined('"', literals(keys, node.key.scalar), '":', _written(values, node.item))
    return in_brackets("{", members, "}")
