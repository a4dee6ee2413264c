"""What the footers alone tell: a field without a column, a wrong type, a type beyond DuckDB."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from msgspec.structs import replace

from mapflat.config import Settings
from mapflat.parquet import types
from mapflat.parquet.schema import Node, Place, dotted
from mapflat.parquet.types import Scalar
from mapflat.parquet.wire import Physical
from mapflat.verification.verdict import MismatchError

_MOST_DIGITS_IN_DUCKDB = 38


def sources_of(stored: Node, fields: Iterable[Node]) -> dict[str, Node]:
    """By the name of each of the column map's `fields`, the child of `stored` that it must hold.

    The column map may take another name for a field's own only if they differ by case alone.
    """
    children = {child.name: child for child in stored.children}
    sources: dict[str, Node] = {}
    # Fields with other spellings choose first, and a child that is taken is not taken again.
    for field in sorted(fields, key=lambda field: not field.spellings):
        spellings = [name for name in field.spellings if name.lower() == field.name.lower()]
        for name in (field.name, *spellings):
            if name in children:
                sources[field.name] = children.pop(name)
                break
    return sources


def _entry_of(node: Node) -> Node | None:
    """What has the fields key and value: a map itself, or the element of a list of such pairs."""
    if node.kind == "map":
        return node
    if node.kind != "list" or node.item.kind != "struct":
        return None
    has_key_and_value = [field.name for field in node.item.children] == ["key", "value"]
    return node.item if has_key_and_value else None


def require_covered(
    stored: Node, fields: Collection[Node], settings: Settings, place: Place = ()
) -> None:
    """Require that the column map's `fields` have a place for all that lies below `stored`.

    Types are left to `require_type`, since a part's type counts only where it has values.
    """
    sources = sources_of(stored, fields)
    targets = {sources[field.name].name: field for field in fields if field.name in sources}
    for child in stored.children:
        below = (*place, child.name)
        target = targets.get(child.name)
        if target is None:
            if not _is_dropped(child, settings, below):
                raise MismatchError(f"the source's {dotted(below)} has no column in the output")
            continue
        if target.key_field:
            target = target.entry_list
        if child.kind == target.kind:
            require_covered(child, target.children, settings, below)
            continue
        # One may be a map, and the other a list of key and value.
        entry = _entry_of(child)
        target_entry = _entry_of(target)
        if entry and target_entry:
            entry_place = below if entry is child else (*below, "element")
            require_covered(entry, target_entry.children, settings, entry_place)


def require_type(stored: Node, node: Node, place: Place) -> None:
    """Require that the column map's `node` is a type for the values of a part's field `stored`."""
    if stored.kind == "leaf":
        fits = node.kind in ("leaf", "union") and _can_hold(node.scalar, stored.scalar)
    elif stored.kind != node.kind:
        fits = bool(_entry_of(stored) and _entry_of(node))
    else:
        fits = stored.annotation == node.annotation
    if not fits:
        raise MismatchError(f"{dotted(place)} is {stored} in the source, but {node} in the output")


def _can_hold(wide: Scalar, stored: Scalar) -> bool:
    if stored.kind in ("int", "uint") and wide == types.FLOAT64:  # `as_doubles` checks each value
        return True
    if stored.physical == Physical.INT96 and not stored.utc:  # its writer leaves the zone open
        stored = replace(stored, utc=wide.utc)
    return types.widen(types.canonical(stored), wide) == wide


def _is_dropped(node: Node, settings: Settings, place: Place) -> bool:
    """Whether rules drop a field: a struct with all its fields, a list or map with any part."""
    if settings.rule(dotted(place)).action == "drop":
        return True
    below = [_is_dropped(child, settings, (*place, child.name)) for child in node.children]
    return all(below) if node.kind == "struct" else any(below)


def beyond_duckdb(node: Node) -> str | None:
    """Why DuckDB does not give the stored values of a field, if its type tells that."""
    if node.annotation or node.scalar.kind == "other":
        name = types.annotation_name(node.annotation or node.scalar.annotation)
        if name in ("variant", "geometry", "geography"):
            return f"DuckDB encodes a {name} anew as it reads it"
    if node.scalar.precision > _MOST_DIGITS_IN_DUCKDB:
        return f"DuckDB rounds a {node.scalar}"
    return next(filter(None, map(beyond_duckdb, node.children)), None)
