"""The inverse of flattening in SQL: one recursion over a flat table's branches.

It reads nulls, companions and blanks as `flatten.rebuild` does. A condition of None is always true.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping

from mapflat.flatten.columns import Branch
from mapflat.flatten.keyed import KEYS, ORDER, WHOLE_LIST
from mapflat.flatten.survey import Role
from mapflat.operations.ddl.values import ValueSql
from mapflat.parquet import types
from mapflat.parquet.schema import Node
from mapflat.targets.types import is_safe_name

# Keys of these kinds can differ in the source, and be equal to an engine, as 0.0 and -0.0 are.
_KEYS_THAT_MAY_MEET = ("float", "timestamp")


def _when(condition: str | None, value: str) -> str:
    return value if condition is None else f"CASE WHEN {condition} THEN {value} END"


class NestingSql:
    """Writes the SQL for nested values. `columns` has the SQL for each flat column, by name."""

    def __init__(self, values: ValueSql, columns: Mapping[str, str]) -> None:
        self._values = values
        self._dialect = values.dialect
        self._columns = columns

    def value(self, branch: Branch) -> str:
        """The branch's value, in a row where its parent is not null."""
        if branch.whole or branch.node.required:
            return self._value_if_not_null(branch)
        return _when(self._is_not_null(branch), self._value_if_not_null(branch))

    def item(self, branch: Branch) -> str:
        """The branch's value as a part of a list, map or struct."""
        return self._values.item(self.value(branch), branch.node)

    def _column(self, branch: Branch, role: Role) -> str | None:
        column = branch.columns.get(role)
        return self._columns[column.name] if column else None

    def _signs_of_a_value(self, branch: Branch) -> Iterator[str]:
        """Conditions, of which one holds where there is a value at or below the branch."""
        for role, column in branch.columns.items():
            if role not in ("null", "empty"):
                yield f"{self._columns[column.name]} IS NOT NULL"
        for child in branch.children:
            if not branch.node.key_field or child.node.name == ORDER:  # every keyed list has that
                yield from self._signs_of_a_value(child)

    def _is_not_null(self, branch: Branch) -> str | None:
        if branch.blank == "empty":
            null = self._column(branch, "null")
            return f"{null} IS NULL" if null else None
        signs = list(self._signs_of_a_value(branch))
        if empty := self._column(branch, "empty"):
            signs.append(f"{empty} IS NOT NULL")
        return " OR ".join(signs) or "FALSE"

    def _is_present(self, branch: Branch) -> str | None:
        """Whether a map has this key, or a list this index, if only with a null."""
        if branch.blank != "absent":
            return None
        not_null = self._is_not_null(branch)
        null = self._column(branch, "null")
        return f"{not_null} OR {null} IS NOT NULL" if null else not_null

    def _value_if_not_null(self, branch: Branch) -> str:
        node = branch.node
        values = self._values
        if whole := branch.whole:
            column = self._columns[whole.name]
            if whole.role == "json":
                return values.from_json(column, node)
            return values.from_column(column, node.scalar, whole.stored)
        if "shadowed" in branch.columns:
            values.remarks.add("has a key that repeats in a row only once")
        if node.kind == "union":
            return values.from_text(self._json_text_if_not_null(branch), node.scalar)
        if node.key_field:
            return self._keyed_list(branch)
        if node.kind == "struct":
            fields = {child.path[-1]: self.item(child) for child in branch.children}
            return values.struct(node, [fields[field.name] for field in node.children])
        if node.kind == "list":
            return self._list(branch)
        return self._map(branch)

    def _in_json(self, branch: Branch, role: Role) -> list[str]:
        """The array of what a JSON column holds beside the flat columns, if there is one."""
        column = self._column(branch, role)
        return [self._values.parts_from_json(column, branch.node)] if column else []

    def _list(self, branch: Branch) -> str:
        arrays = self._in_json(branch, "other")
        if branch.children:
            items = self._values.array([self.item(child) for child in branch.children])
            arrays.insert(0, self._dialect.first_items.format(items, self._length(branch)))
        if not arrays:
            return self._values.empty(branch.node)
        items = self._dialect.list_of.format(self._values.concat(arrays))
        return items if branch.children else f"coalesce({items}, {self._values.empty(branch.node)})"

    def _length(self, branch: Branch) -> str:
        """How many of a list's items are in columns: one more than the last index present."""
        cases = []
        least = 0
        for length, child in reversed(list(enumerate(branch.children, 1))):
            present = self._is_present(child)
            if present is None:
                least = length
                break
            cases.append(f"WHEN {present} THEN {length}")
        return f"CASE {' '.join(cases)} ELSE {least} END" if cases else str(least)

    def _map(self, branch: Branch) -> str:
        node = branch.node
        dialect = self._dialect
        # Engines give the first value of a key that repeats, and the shadowed ones came first.
        in_json = [*self._in_json(branch, "shadowed"), *self._in_json(branch, "other")]
        if not branch.children:
            empty = self._values.empty(node)
            if not in_json:
                return empty
            whole_map = dialect.map_of_repeats.format(self._values.concat(in_json))
            return f"coalesce({whole_map}, {empty})"
        # A lookup in the result costs by the keys, since no engine pushes it into an expression.
        # On 300 sparse keys in DuckDB, no other form that is a map saved over a quarter of that.
        entries = self._values.array([self._entry(node, child) for child in branch.children])
        if in_json or node.key.scalar.kind in _KEYS_THAT_MAY_MEET:
            return dialect.map_of_repeats.format(self._values.concat([*in_json, entries]))
        return self._faster_if_full(branch, dialect.map_of.format(entries))

    def _keyed_list(self, branch: Branch) -> str:
        values = self._values
        fields = {child.node.name: child for child in branch.children}
        keyed = fields[KEYS]
        roles: tuple[Role, ...] = ("json", "shadowed", "other")
        arrays = [array for role in roles for array in self._in_json(keyed, role)]
        if keyed.children:
            arrays.append(values.array([self._entry(keyed.node, key) for key in keyed.children]))
        if arrays:
            keys = self.value(fields[ORDER])
            entries = values.keyed_list(branch.node, values.concat(arrays), keys)
        else:
            entries = values.empty(branch.node.entry_list)
        if fields[WHOLE_LIST].whole:
            return f"coalesce({self.value(fields[WHOLE_LIST])}, {entries})"
        return entries

    def _entry(self, node: Node, child: Branch) -> str:
        key = self._values.key(str(child.path[-1]), node.key.scalar)
        is_never_null = child.blank == "absent" and "null" not in child.columns
        value = self._value_if_not_null(child) if is_never_null else self.value(child)
        entry = self._dialect.entry.format(key, self._values.item(value, child.node))
        return _when(self._is_present(child), entry)

    def _faster_if_full(self, branch: Branch, general: str) -> str:
        """Cast a struct in the rows that have every key, which spares a check of the keys."""
        node = branch.node
        template = self._dialect.map_of_struct
        keys = [str(child.path[-1]) for child in branch.children]
        are_field_names = all(map(is_safe_name, keys)) and len({*map(str.lower, keys)}) == len(keys)
        is_simple = node.key.scalar == types.STRING and node.item.kind == "leaf"
        if not (template and is_simple and are_field_names and self._values.has_type(node.item)):
            return general
        fields = Node("", "struct", tuple(Node(key, scalar=node.item.scalar) for key in keys))
        struct = self._values.struct(fields, [self.item(child) for child in branch.children])
        full = template.format(struct, type=self._values.type_of(node))
        conditions = [f"({c})" for c in map(self._is_present, branch.children) if c is not None]
        if not conditions:
            return full
        return f"CASE WHEN {' AND '.join(conditions)} THEN {full} ELSE {general} END"

    def _json_text(self, branch: Branch) -> str:
        """The text of parsed JSON, or of a value in it. Null for a JSON null."""
        if branch.whole:
            return self._json_text_if_not_null(branch)
        return _when(self._is_not_null(branch), self._json_text_if_not_null(branch))

    def _json_text_if_not_null(self, branch: Branch) -> str:
        node = branch.node
        string = self._dialect.target.types["string"]
        if branch.whole:
            column = self._columns[branch.whole.name]
            if node.name == "string":
                return _when(f"{column} IS NOT NULL", self._dialect.json_string.format(column))
            text = f"CAST({column} AS {string})"
            if mark := self._column(branch, "integer"):
                integer = f"CAST(CAST({column} AS BIGINT) AS {string})"
                return f"CASE WHEN {mark} THEN {integer} ELSE {text} END"
            return text
        if node.kind == "union":
            choices = [*map(self._json_text, branch.children), f"CAST(NULL AS {string})"]
            return f"coalesce({', '.join(choices)})" if branch.children else choices[0]
        members = []
        for column_of_json in (self._column(branch, "shadowed"), self._column(branch, "other")):
            if column_of_json:  # its members, without the braces
                members.append(f"substr({column_of_json}, 2, length({column_of_json}) - 2)")
        for child in branch.children:
            key = self._values.text(json.dumps(child.path[-1], ensure_ascii=False) + ":")
            member = f"{key} || coalesce({self._json_text(child)}, 'null')"
            members.append(_when(self._is_present(child), member))
        if not members:
            return "'{}'"
        return f"('{{' || {self._dialect.join_members.format(self._values.array(members))} || '}}')"
