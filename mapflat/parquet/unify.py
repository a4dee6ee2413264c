"""One schema for parts whose schemas differ."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from mapflat.config import Settings
from mapflat.errors import RefusedError
from mapflat.parquet import types
from mapflat.parquet.matching import as_list, as_map, counterparts, is_entry_list
from mapflat.parquet.schema import Node, Place, dotted
from mapflat.parquet.types import Scalar
from mapflat.parquet.wire import Physical

# Whether any part with the named schema has a value at a place, as that schema spells it.
HasValues = Callable[[str, Place], bool]

CAST_TYPES = {"string": types.STRING, "binary": types.BINARY, "int64": types.INT64}


def unify(
    schemas: Mapping[str, Node],
    settings: Settings | None = None,
    *,
    has_values: HasValues | None = None,
    published: str | None = None,
    dataset: str = "*",
) -> Node:
    """The union of the schemas, each given under the name of a part that has it.

    Fields have the order and the spelling with which they first appear, and leaves have canonical
    types. `settings` gives the cast rules. `has_values` is asked only where types conflict.
    `published` names the first schema if flat files have it already, so that it keeps its shape.
    """
    unifier = _Unifier(settings or Settings(), has_values, published, dataset)
    roots = [_PartField(part, (), root) for part, root in schemas.items()]
    return unifier.field(roots, (), everywhere=True)


def own_type(stored: Node) -> Node:
    """A part's field in canonical types, as it would be unified with no other."""
    return unify({"": Node("", "struct", (stored,))}).children[0]


class _PartField(Struct, frozen=True, gc=False):
    """A field as one schema has it."""

    part: str
    place: Place  # as that schema spells it
    node: Node
    # The place above the node's children, given where a list is taken for a map or the reverse.
    inside: Place | None = None

    def child(self, node: Node) -> _PartField:
        if self.inside == self.place and self.node.kind == "list":  # a map has no element
            return _PartField(self.part, self.place, node)
        inside = self.place if self.inside is None else self.inside
        return _PartField(self.part, (*inside, node.name), node)


class _Unifier(Struct, frozen=True):
    settings: Settings
    has_values: HasValues | None
    published: str | None
    dataset: str

    def field(
        self, fields: list[_PartField], place: Place, *, everywhere: bool, is_key: bool = False
    ) -> Node:
        """The unified field. It is `everywhere` if no schema that has its parent lacks it."""
        first = fields[0].node
        is_plain_leaf = first.kind == "leaf" and first.scalar.kind != "null" and not first.cast
        # Most fields are a leaf of a single schema, and there may be tens of thousands.
        if len(fields) == 1 and is_plain_leaf and not self.settings.columns:
            required = everywhere and first.required
            return replace(first, scalar=types.canonical(first.scalar), required=required)

        ids = {field.node.field_id for field in fields} - {None}
        names: list[str] = []
        for field in fields:
            names += (field.node.name, *field.node.spellings)
        name, *spellings = dict.fromkeys(names)
        node = Node(
            name,
            required=everywhere and all(field.node.required for field in fields),
            field_id=ids.pop() if len(ids) == 1 else None,
            spellings=tuple(spellings),
        )
        if cast := self._cast_type(fields[0], place):
            has_null_type = any(_has_null_type(field.node) for field in fields)
            required = node.required and not has_null_type
            return replace(node, scalar=cast, required=required, cast=True)
        # A null-typed column has no values, so it goes with any type.
        typed = [field for field in fields if not _has_null_type(field.node)]
        if not typed:
            return replace(node, required=False)
        # Keys are spelled in column names, where 1 and 1.0 are not the same.
        typed, scalar = self._settled(typed, place, by_values=not is_key)
        shape = typed[0].node
        children = self._children(typed, place)
        return replace(
            node, kind=shape.kind, children=children, scalar=scalar, annotation=shape.annotation
        )

    def _cast_type(self, first: _PartField, place: Place) -> Scalar | None:
        if place and self.settings.columns:
            rule = self.settings.rule(dotted(place))
            if rule.cast:
                return CAST_TYPES[rule.cast]
        # Published values that were cast can be given back only while they keep that type.
        is_published_cast = first.node.cast and first.part == self.published
        if is_published_cast and self.has_values and self.has_values(first.part, first.place):
            return first.node.scalar
        return None

    def _settled(
        self, fields: list[_PartField], place: Place, *, by_values: bool
    ) -> tuple[list[_PartField], Scalar]:
        """The fields that have a say in the type, all of one shape, and the type of a leaf."""
        if scalar := _common_type(fields, by_values=False):
            return fields, scalar
        fields = self._in_one_container(fields)
        if self.has_values and not _common_type(fields, by_values=False):
            with_values = [field for field in fields if self.has_values(field.part, field.place)]
            fields = self._in_one_container(with_values or [fields[0]])
        if scalar := _common_type(fields, by_values=by_values):
            return fields, scalar
        raise self._conflict(fields, place)

    def _in_one_container(self, fields: list[_PartField]) -> list[_PartField]:
        """Where parts mix maps and lists of key and value: all as maps, or as published lists."""
        has_map = any(field.node.kind == "map" for field in fields)
        if not has_map:
            return fields
        first = fields[0]
        if first.part == self.published and is_entry_list(first.node):
            return [_as_list(field) if field.node.kind == "map" else field for field in fields]
        return [_as_map(field) if is_entry_list(field.node) else field for field in fields]

    def _children(self, parents: list[_PartField], place: Place) -> tuple[Node, ...]:
        if parents[0].node.kind == "leaf":
            return ()
        children = []
        for name, group in _same_fields(parents).items():
            is_key = parents[0].node.kind == "map" and name == "key"
            everywhere = len(group) == len(parents)
            child = self.field(group, (*place, name), everywhere=everywhere, is_key=is_key)
            children.append(replace(child, required=True) if is_key else child)
        return _with_unique_ids(children)

    def _conflict(self, fields: list[_PartField], place: Place) -> RefusedError:
        """The error that names two parts whose types do not go together."""
        later = fields[-1]
        for count, field in enumerate(fields, start=1):
            if not _common_type(fields[:count]):
                later = field
                break
        clashing = (field for field in fields if not _common_type([field, later]))
        earlier = next(clashing, fields[0])
        has_bytes = any(field.node.scalar.kind == "binary" for field in fields)
        return RefusedError(
            f"column {dotted(place)!r} is {earlier.node} in {earlier.part} but {later.node} in "
            f"{later.part}, and no type holds both exactly",
            cast_advice(self.dataset, place, "binary" if has_bytes else "string"),
        )


def cast_advice(dataset: str, place: Place, cast: str) -> str:
    """The remedy for a conflict between parts: a rule, spelled as the configuration takes it."""
    table = f"[datasets.{_quoted(dataset)}.columns.{_quoted(dotted(place))}]"
    return f'To keep every value, put `cast = "{cast}"` under `{table}` in the configuration.'


def _quoted(name: str) -> str:
    """A name as a key in TOML."""
    return json.dumps(name, ensure_ascii=False)


def _has_null_type(node: Node) -> bool:
    return node.kind == "leaf" and node.scalar.kind == "null"


def _as_map(field: _PartField) -> _PartField:
    return _PartField(field.part, field.place, as_map(field.node), (*field.place, "element"))


def _as_list(field: _PartField) -> _PartField:
    return _PartField(field.part, field.place, as_list(field.node), field.place)


def _same_fields(parents: list[_PartField]) -> dict[str, list[_PartField]]:
    """The parents' children by unified name.

    Names that differ only by case are one field, unless some schema has two of them.
    """
    first = parents[0].node
    groups = {child.name: [parents[0].child(child)] for child in first.children}
    if len(parents) == 1:
        return groups
    ambiguous: set[str] = set()
    for parent in parents:
        ambiguous |= _repeated_in_lower_case(parent.node)
    first_spelling = {name.lower(): name for name in groups}
    for parent in parents[1:]:
        matched = {child.name: name for name, child in counterparts(parent.node, first).items()}
        for child in parent.node.children:
            name = matched.get(child.name, child.name)
            if name.lower() not in ambiguous:
                name = first_spelling.setdefault(name.lower(), name)
            groups.setdefault(name, []).append(parent.child(child))
    return groups


def _repeated_in_lower_case(node: Node) -> set[str]:
    # Not casefold, which would take the words "Maße" and "Masse" for one.
    counts = Counter(child.name.lower() for child in node.children)
    return {name for name, count in counts.items() if count > 1}


def _with_unique_ids(fields: list[Node]) -> tuple[Node, ...]:
    """The fields, less any id that two have: a reader by id would take either for the column."""
    ids = [field.field_id for field in fields if field.field_id is not None]
    if len(set(ids)) == len(ids):
        return tuple(fields)
    repeated = {field_id for field_id, count in Counter(ids).items() if count > 1}
    return tuple(
        replace(field, field_id=None) if field.field_id in repeated else field for field in fields
    )


def _common_type(fields: list[_PartField], *, by_values: bool = True) -> Scalar | None:
    """The type that holds all the leaves, the null type for containers of one shape, or None.

    `by_values` also allows a type that holds only some values, which `adapt` then checks.
    """
    first = fields[0].node
    if not all(_same_shape(first, field.node) for field in fields):
        return None
    scalars = _with_one_zone([field.node.scalar for field in fields])
    common: Scalar | None = types.canonical(scalars[0])
    for scalar in scalars[1:]:
        common = common and types.widen(common, types.canonical(scalar))
    kinds = {scalar.kind for scalar in scalars}
    mixes_floats_and_integers = "float" in kinds and kinds <= {"float", "int", "uint"}
    if not common and by_values and mixes_floats_and_integers:
        return types.FLOAT64
    return common


def _with_one_zone(scalars: list[Scalar]) -> list[Scalar]:
    """INT96 whose writer names no zone is in UTC if another part says so of the column."""
    if len(scalars) == 1 or not any(scalar.utc for scalar in scalars):
        return scalars
    return [
        replace(scalar, utc=True) if scalar.physical == Physical.INT96 else scalar
        for scalar in scalars
    ]


def _same_shape(a: Node, b: Node) -> bool:
    # The fields of a shredded VARIANT mean something only together, so they cannot be united.
    same_fields = not a.annotation or a.children == b.children
    return a.kind == b.kind and a.annotation == b.annotation and same_fields
