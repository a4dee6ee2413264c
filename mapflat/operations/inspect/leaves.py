"""A stored schema's leaves, with their levels and the legacy encodings on the way to them."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec import Struct

from mapflat.parquet import types, wire
from mapflat.parquet.schema import Stored
from mapflat.parquet.types import Scalar

_MAP_KEY_VALUE = 2


class StoredLeaf(Struct, frozen=True):
    path: tuple[str, ...]
    scalar: Scalar
    field_id: int | None
    max_definition: int
    max_repetition: int
    legacy: tuple[str, ...]


def leaves_of(root: Stored) -> list[StoredLeaf]:
    top = StoredLeaf(
        path=(), scalar=types.NULL, field_id=None, max_definition=0, max_repetition=0, legacy=()
    )
    return [leaf for child in root.children for leaf in _below(child, top, contained=False)]


def _below(stored: Stored, above: StoredLeaf, *, contained: bool) -> Iterator[StoredLeaf]:
    element = stored.element
    may_be_absent = element.repetition in (wire.OPTIONAL, wire.REPEATED)
    here = StoredLeaf(
        path=(*above.path, element.name),
        scalar=types.scalar_of(element) if stored.is_leaf else types.NULL,
        field_id=element.field_id,
        max_definition=above.max_definition + int(may_be_absent),
        max_repetition=above.max_repetition + int(stored.repeated),
        legacy=tuple(dict.fromkeys((*above.legacy, *_legacy(stored, contained=contained)))),
    )
    if stored.is_leaf:
        yield here
    for child in stored.children:
        yield from _below(child, here, contained=bool(stored.container))


def _legacy(stored: Stored, *, contained: bool) -> Iterator[str]:
    """An element's legacy encodings. It is `contained` as the repeated child of a list or map."""
    if stored.repeated and not contained:
        yield "bare repeated field"
    if stored.element.converted_type == _MAP_KEY_VALUE:
        yield "MAP_KEY_VALUE"
    if stored.element.type == wire.Physical.INT96:
        yield "INT96"
    if not stored.container:
        return
    middle = stored.children[0]
    wrapper = middle.element.name
    if stored.container == "list":
        if not stored.wraps_element:
            yield "two-level list"
        elif wrapper != "list":
            yield f"list wrapper {wrapper}"
        return
    if wrapper != "key_value":
        yield f"map wrapper {wrapper}"
    if middle.children[0].element.repetition == wire.OPTIONAL:
        yield "optional map key"
    if len(middle.children) == 1:
        yield "map without values"
