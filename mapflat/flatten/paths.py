"""Paths: the way from a top-level column to one value in each row."""

from __future__ import annotations

import json
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from mapflat.parquet.schema import Node

# Each step is a field's name, a map key as text, or a list index. The schema tells which.
Step = str | int
Path = tuple[Step, ...]

_NUMERIC = ("int", "uint", "decimal", "float", "time")


def step_into(node: Node, step: Step) -> Node:
    """The schema of what lies one step below `node`. Raises KeyError if nothing does."""
    if node.kind in ("list", "map"):
        return node.item
    child = node.child(str(step))
    if child is None:
        raise KeyError(step)
    return child


def _has_numeric_keys(node: Node) -> bool:
    return node.kind == "map" and node.key.scalar.kind in _NUMERIC


def step_order(node: Node, step: Step) -> Any:
    """A sort key for the items of a list, map or union: numbers by value, all else by text."""
    if not _has_numeric_keys(node):
        return step
    number = Decimal(step)
    return (1, 0, step) if number.is_nan() else (0, number, step)


def sorted_steps(node: Node, steps: Iterable[Step]) -> list[Step]:
    if _has_numeric_keys(node):
        return sorted(steps, key=lambda step: step_order(node, step))
    return sorted(steps)


def describe(root: Node, path: Path) -> str:
    """A path as people write it, such as `metrics["host1"].readings[0]`."""
    text = ""
    node = root
    for step in path:
        below = step_into(node, step)
        if node.kind == "list" or _has_numeric_keys(node):
            text += f"[{step}]"
        elif node.kind == "map":
            text += f"[{_quoted(step)}]"
        elif node.kind == "union" or node.key_field:
            if below.kind != "map":  # of a map, the key that follows says enough
                text += f"::{step}"
        else:
            if text:
                text += "."
            text += below.name if below.name.isidentifier() else _quoted(below.name)
        node = below
    return text


def _quoted(step: Step) -> str:
    return json.dumps(step, ensure_ascii=False)
