"""SQL for values of the source's types: from a flat column, from text, or from their parts."""

from __future__ import annotations

import re
from collections.abc import Sequence

from msgspec.structs import replace

from mapflat.flatten.literals import is_number
from mapflat.parquet.schema import Node
from mapflat.parquet.types import TEXT_KINDS, Scalar
from mapflat.targets.dialects import Dialect
from mapflat.targets.sql import literal
from mapflat.targets.types import (
    explain_type,
    is_safe_name,
    is_text_of,
    quoted,
    scalar_sql,
    sql_type,
    stored_type,
)

_CONTROL = re.compile(r"([\x00-\x1f])")


class InexpressibleError(Exception):
    """The dialect cannot give a column its source's values. The message says why."""


class ValueSql:
    """Writes expressions in one dialect. `remarks` gathers how they differ from the source."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self._target = dialect.target
        self.remarks: set[str] = set()

    def text(self, text: str) -> str:
        """A string constant. Control characters would not survive a terminal or a client."""
        if "\0" in text and self.dialect.nests_as_json:
            raise InexpressibleError("its JSON cannot hold a NUL character")
        runs = [run for run in _CONTROL.split(text) if run]
        pieces = [
            f"chr({ord(run)})" if _CONTROL.match(run) else literal(self._target, run)
            for run in runs or [""]
        ]
        return pieces[0] if len(pieces) == 1 else f"({' || '.join(pieces)})"

    def name(self, name: str, taken: set[str]) -> str:
        """The name under which the engine shows a column or field. It is added to `taken`."""
        if not is_safe_name(name):
            raise InexpressibleError(f"the name {name!r} cannot be written safely")
        if not self.dialect.folds_case:
            return name
        if name.lower() in taken and not self.dialect.numbers_twin_names:
            raise InexpressibleError(f"the name {name!r} differs from another only in case")
        shown = name
        number = 0
        while shown.lower() in taken:
            number += 1
            shown = f"{name}_{number}"
        taken.add(shown.lower())
        return shown

    def _field_names(self, node: Node) -> list[str]:
        taken: set[str] = set()
        return [self.name(field.name, taken) for field in node.children]

    def has_type(self, leaf: Node) -> bool:
        return scalar_sql(self._target, leaf.scalar) is not None

    def _shown(self, scalar: Scalar) -> Scalar:
        """The type under which the engine shows a leaf."""
        shown = stored_type(self._target, scalar)
        if shown is None:
            raise InexpressibleError(f"it has no type for {scalar}")
        return shown

    def _shown_node(self, node: Node) -> Node:
        if node.key_field:
            node = node.entry_list
        if node.kind in ("leaf", "union"):
            return Node(node.name, scalar=self._shown(node.scalar))
        children = list(map(self._shown_node, node.children))
        if node.kind == "struct":
            named = zip(children, self._field_names(node), strict=True)
            children = [replace(child, name=name) for child, name in named]
        return replace(node, children=tuple(children))

    def type_of(self, node: Node) -> str:
        if self.dialect.nests_as_json and node.kind not in ("leaf", "union"):
            return "JSONB"
        name = sql_type(self._target, self._shown_node(node))
        if name is None:
            raise InexpressibleError(f"it has no type for {node}")
        return name

    def from_column(self, column: str, scalar: Scalar, stored: Scalar | None) -> str:
        """A leaf from a column that may be stored in another type, for the sake of a target."""
        if stored is None or stored.kind == "timestamp":  # a finer unit has the same moments
            return column
        shown = self._shown(scalar)
        if stored == shown:
            if scalar.unit or is_text_of(scalar, stored):
                self.remarks.add(f"shows {explain_type(scalar, stored)}")
            return column
        if is_text_of(scalar, stored):
            return self.from_text(column, scalar)
        if scalar.unit:
            return self._from_ticks(column, scalar)
        if shown.kind == "interval":
            raise InexpressibleError("it cannot make an interval from its bytes")
        return f"CAST({column} AS {scalar_sql(self._target, shown)})"

    def _from_ticks(self, ticks: str, scalar: Scalar) -> str:
        template = self.dialect.from_ticks.get(str(scalar))
        if template is None:
            raise InexpressibleError(f"it cannot make {scalar} from a count")
        return template.format(ticks, type=scalar_sql(self._target, scalar))

    def from_text(self, text: str, scalar: Scalar) -> str:
        """A leaf from the text that stands for it in keys and JSON columns."""
        shown = self._shown(scalar)
        name = scalar_sql(self._target, shown)
        if shown.kind in TEXT_KINDS and name == self._target.types["string"]:
            return text
        if shown.kind == "binary":
            return self.dialect.from_hex.format(text)
        if shown.kind == "time":
            return self._from_ticks(f"CAST({text} AS BIGINT)", scalar)
        if shown.kind == "timestamp":
            return self.dialect.timestamp_from_text.format(text, type=name)
        if shown.kind == "decimal" and shown.precision == shown.scale:
            return self.dialect.fraction_from_text.format(text, type=name)
        if scalar.kind in ("timestamp", "interval"):
            raise InexpressibleError(f"it cannot read {scalar} from text")
        return f"CAST({text} AS {name})"

    def key(self, text: str, scalar: Scalar) -> str:
        """A map's key from its text in a path."""
        if self.dialect.nests_as_json:
            return self.text(text)
        return self.from_text(self.text(text), scalar)

    def item(self, value: str, node: Node) -> str:
        """A value as a list, map or struct takes it in."""
        if not self.dialect.nests_as_json or node.kind not in ("leaf", "union"):
            return value
        shown = self._shown(node.scalar)
        forms = self.dialect.json_forms
        if shown.kind == "interval":
            raise InexpressibleError("it cannot give an interval's bytes")
        if shown.kind == "decimal" and not is_number(node.scalar):
            if node.scalar.kind == "decimal":
                value = f"CAST({value} AS TEXT)"
        elif form := forms.get(str(shown)) or forms.get(shown.kind):
            value = form.format(value)
        return f"to_jsonb({value})"

    def array(self, items: Sequence[str]) -> str:
        longest = self.dialect.longest_array or len(items)
        runs = (items[start : start + longest] for start in range(0, len(items), longest))
        return self.concat([self.dialect.array.format(", ".join(run)) for run in runs])

    def concat(self, arrays: Sequence[str]) -> str:
        if len(arrays) == 1:
            return arrays[0]
        return self.dialect.concat.format(self.dialect.concat_separator.join(arrays))

    def empty(self, node: Node) -> str:
        template = self.dialect.empty_list if node.kind == "list" else self.dialect.empty_map
        return template.format(type=self.type_of(node))

    def struct(self, node: Node, fields: Sequence[str]) -> str:
        dialect = self.dialect
        if dialect.nests_as_json:
            names = (self.text(field.name) for field in node.children)
            return dialect.map_of.format(self.array(list(map(dialect.entry.format, names, fields))))
        named = (
            dialect.struct_field.format(
                value, name=quoted(self._target, name), text=self.text(name)
            )
            for name, value in zip(self._field_names(node), fields, strict=True)
        )
        if "{type}" in dialect.struct:  # asking for the type can fail, so only where it is needed
            return dialect.struct.format(", ".join(named), type=self.type_of(node))
        return dialect.struct.format(", ".join(named))

    def keyed_list(self, node: Node, entries: str, keys: str) -> str:
        """The list that `node` stands for, from an array of its map's entries and its keys."""
        dialect = self.dialect
        rest = node.children[0].item
        fields = {node.key_field: dialect.key_of_entry}
        named = zip(rest.children, self._field_names(rest), strict=True)
        for number, (field, name) in enumerate(named, 1):
            fields[field.name] = dialect.field_of_entry.format(
                name=quoted(self._target, name), text=self.text(name), number=number
            )
        entry = node.entry_list.item
        item = self.struct(entry, [fields[field.name] for field in entry.children])
        return dialect.in_key_order.format(entries=entries, keys=keys, item=item)

    def from_json(self, column: str, node: Node) -> str:
        """A whole value from a JSON column."""
        document = self._document(column, node)
        return document if self.dialect.nests_as_json else self._typed(document, node, 1)

    def parts_from_json(self, column: str, node: Node) -> str:
        """An array of the items or entries in a JSON column."""
        json = self.dialect.json
        document = self._document(column, node)
        if not self.dialect.nests_as_json:
            return self._parts(document, node, 1)
        return json.items.format(document) if node.kind == "list" else json.entries.format(column)

    def _document(self, column: str, node: Node) -> str:
        if self.dialect.nests_as_json:
            for _, below in node.walk():
                is_count = below.scalar.kind == "timestamp" and below.scalar.unit == "ns"
                if below.kind == "union" or is_count:
                    raise InexpressibleError(f"{below.name!r} has another form in a JSON column")
        return self.dialect.json.parse.format(column)

    def _typed(self, document: str, node: Node, depth: int) -> str:
        """A JSON document as a value of the node's type. `depth` keeps lambdas' names apart."""
        json = self.dialect.json
        if node.key_field:
            node = node.entry_list
        if node.kind in ("leaf", "union"):
            return self.from_text(json.text.format(document), node.scalar)
        if node.annotation:
            raise InexpressibleError(f"it cannot read {node} from text")
        if node.kind == "struct":
            value = self.struct(node, self._fields(document, node, depth))
        elif node.kind == "list":
            value = self._parts(document, node, depth)
        else:
            value = self.dialect.map_of_repeats.format(self._parts(document, node, depth))
        return f"CASE WHEN {json.is_not_null.format(document)} THEN {value} END"

    def _fields(self, document: str, node: Node, depth: int) -> list[str]:
        template = self.dialect.json.field
        fields = []
        for number, field in enumerate(node.children, 1):
            inner = template.format(document, name=self.text(field.name), number=number)
            fields.append(self._typed(inner, field, depth))
        return fields

    def _parts(self, document: str, node: Node, depth: int) -> str:
        """An array of the typed items or entries of a JSON document."""
        json = self.dialect.json
        part = f"_j{depth}"
        parts = json.items.format(document)
        if node.kind == "list":
            typed = self._typed(part, node.item, depth + 1)
        elif node.key.kind != "leaf":  # written as an array of {"key", "value"}
            typed = self.dialect.entry.format(*self._fields(part, node, depth + 1))
        else:
            parts = json.entries.format(document)
            key = self.from_text(json.key.format(part), node.key.scalar)
            value = self._typed(json.value.format(part), node.item, depth + 1)
            typed = self.dialect.entry.format(key, value)
        return json.transform.format(parts, part, typed)
