"""A dataset's schema and its rules, resolved into the tables that the kernel flattens."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from mapflat.config import ColumnRule, Settings
from mapflat.errors import RefusedError
from mapflat.flatten import keyed
from mapflat.flatten.name_style import NameStyle
from mapflat.flatten.partition_values import partition_field
from mapflat.parquet import types
from mapflat.parquet.schema import Node, Place, as_written, dotted
from mapflat.parquet.types import Scalar
from mapflat.targets.formats import rules_for
from mapflat.targets.types import sql_type, stored_type

ROW = "_row"
JSON_TEXT_DEPTH = 6
# Begins the name of a child table's field that repeats a column of its parent.
_CARRIED = "parent."

Mode = Literal["flatten", "json", "keep"]
_T = TypeVar("_T")


class Treatment(Struct, frozen=True):
    """How one schema node is flattened."""

    mode: Mode = "flatten"
    limit: int = 0  # the most keys of a map, or items of a list, that become columns
    width: int = 1  # the leaves of one item, so the fewest columns that it costs
    label: str | None = None  # stands for the field's name in column names
    key_labels: dict[str, str] = {}
    is_renamed: bool = False  # whether a rule gave the label
    prefix: bool = True  # whether the names below it begin with its own
    min_density: float = 0.0  # the fraction of the rows that a key or index needs for a column
    merges_numbers: bool = False  # whether a parsed key's integers may go with its floats


class Table(Struct, frozen=True):
    """Rows to flatten: the dataset's own, or the items of an exploded column."""

    name: str  # that of the exploded column, or empty for the dataset's main table
    root: Node
    treatments: dict[Place, Treatment]
    max_columns: int
    refuse_duplicates: bool
    # The types that the target cannot read, each with the one that its columns are stored as.
    stored: dict[Scalar, Scalar] = {}
    style: NameStyle = NameStyle()

    @property
    def is_child(self) -> bool:
        """Whether its rows are the items of an exploded column."""
        return bool(self.name)

    def at(self, place: Place) -> Treatment:
        return self.treatments.get(place, _PLAIN)

    def max_paths(self, place: Place, node: Node, columns: int) -> int:
        """How many paths a list or map may add, if they are to fit in `columns`."""
        treatment = self.at(place)
        paths = columns // treatment.width
        return min(paths, treatment.limit) if node.kind == "map" else paths


_PLAIN = Treatment()


def carried_name(field: str) -> str | None:
    """The name of the parent's column that a child table's field repeats, if it does."""
    return field.removeprefix(_CARRIED) if field.startswith(_CARRIED) else None


def carried_columns(child: Node, main: Node) -> list[Node]:
    """Given the roots of a child table and its parent, the parent's columns that it repeats."""
    columns = {column.name: column for column in main.children}
    names = (carried_name(field.name) for field in child.children)
    return [columns[name] for name in names if name]


def without_dropped(node: Node, settings: Settings, place: Place = ()) -> Node | None:
    """The schema less the fields that rules drop, or None if nothing is left of `node`."""
    is_root = not place
    if not is_root and settings.rule(dotted(place)).action == "drop":
        return None
    if not settings.columns or not node.children or node.annotation:
        return node
    remains = (without_dropped(child, settings, (*place, child.name)) for child in node.children)
    children = tuple(filter(None, remains))
    # A struct needs one field. A list needs its element, and a map its key and its value.
    needed = 1 if node.kind == "struct" else len(node.children)
    if len(children) < needed and not is_root:
        return None
    return replace(node, children=children)


def tables_of(source: Node, settings: Settings, folded: Sequence[str] = ()) -> list[Table]:
    """The main table, then a child table for each exploded column.

    `folded` names the Hive partition keys that become columns.
    """
    main = _TableBuilder(settings, name="")
    child_tables = []
    partition_columns = [_partition_column(name, source, settings) for name in folded]
    for column in source.children:
        rule = settings.rule(column.name)
        if rule.action != "explode" or column.kind not in ("list", "map"):
            main.add(column)
            continue
        label = rule.rename or NameStyle.of(settings).column(column.name)
        count = replace(column, kind="leaf", children=(), scalar=types.INT32)
        main.add_labelled(count, f"{label}{settings.separator * 2}count", rule)
        all_columns = [*source.children, *partition_columns]
        child_tables.append(_child_table(column, label, all_columns, settings))
    for column in partition_columns:
        main.add(column)
    return [main.table(), *child_tables]


def _child_table(exploded: Node, label: str, columns: list[Node], settings: Settings) -> Table:
    """A row for each item: its parent's row number, its index or key, itself, carried columns."""
    rule = settings.rule(exploded.name)
    key = Node("index", scalar=types.INT32, required=True)
    if exploded.kind == "map":
        key = exploded.key
    child = _TableBuilder(settings, exploded.name)
    child.add(Node(ROW, scalar=types.INT64, required=True))
    child.add_labelled(key, f"{label}{settings.separator}{key.name}", rule)
    child.add_labelled(exploded.item, label, rule)
    for name in dict.fromkeys(rule.carry):
        child.carry(_plain_column(name, columns, exploded, settings))
    return child.table()


def _partition_column(key: str, source: Node, settings: Settings) -> Node:
    if source.child(key):
        raise RefusedError(
            f"{key!r} is both a column and a partition folder",
            "Turn fold_partitions off, or drop the column with a rule.",
        )
    return partition_field(key, settings)


def _plain_column(name: str, columns: list[Node], exploded: Node, settings: Settings) -> Node:
    """The column that the rule of an exploded one names under `carry`."""
    column = next((column for column in columns if column.name == name), None)
    if column is None:
        raise _misapplied((exploded.name,), f"is to carry {name!r}, which is no column")
    if column.kind != "leaf" or settings.rule(name).action == "parse_json":
        raise _misapplied((exploded.name,), f"is to carry {name!r}, which is no plain column")
    return column


class _TableBuilder:
    """Applies the rules to the fields of one table, and refuses those that do not apply."""

    def __init__(self, settings: Settings, name: str) -> None:
        self._settings = settings
        self._name = name
        # Where the table's fields lie in the source: at its root, or below the exploded column.
        self._source_place: Place = (name,) if name else ()
        self._fields: list[Node] = []
        self._treatments: dict[Place, Treatment] = {}
        self._target = rules_for(settings)
        self._stored: dict[Scalar, Scalar] = {}

    def add(self, field: Node) -> None:
        self._fields.append(self._resolve(field, (field.name,), (*self._source_place, field.name)))

    def add_labelled(self, field: Node, label: str, exploded_rule: ColumnRule) -> None:
        """Add a field that stands for an exploded column, and is named after it."""
        self.add(field)
        if not label:
            return
        place = (field.name,)
        treatment = self._treatments.get(place, _PLAIN)
        # In the child table, a rule for the item or the key itself goes before the column's.
        field_label = treatment.label if self._source_place else None
        self._treatments[place] = replace(
            treatment,
            label=field_label or label,
            is_renamed=bool(field_label or exploded_rule.rename),
            prefix=treatment.prefix and exploded_rule.prefix is not False,
        )

    def carry(self, column: Node) -> None:
        """Repeat a plain column of the parent, under the name that it has there."""
        field = replace(as_written(column), name=_CARRIED + column.name, field_id=None)
        self._fit_to_target(field, (column.name,))
        self._fields.append(field)
        rename = self._settings.rule(column.name).rename
        label = rename or NameStyle.of(self._settings).column(column.name)
        self._treatments[field.name,] = Treatment(label=label, is_renamed=bool(rename))

    def table(self) -> Table:
        return Table(
            self._name,
            root=Node("", "struct", tuple(self._fields), required=True),
            treatments=self._treatments,
            max_columns=self._settings.max_columns,
            refuse_duplicates=self._settings.duplicate_keys == "refuse",
            stored=self._stored,
            style=NameStyle.of(self._settings),
        )

    def _resolve(
        self, node: Node, place: Place, source_place: Place, inherited: ColumnRule | None = None
    ) -> Node:
        """The field as the table has it at `place`, with its treatment noted.

        Rules go by `source_place`, except inside parsed JSON, where the rule is `inherited`.
        """
        rule = inherited or self._settings.rule(dotted(source_place))
        if rule.action == "parse_json" and node.kind == "leaf":
            node = _parsed(node, source_place)
        if rule.action == "explode" and (len(source_place) > 1 or node.kind == "struct"):
            raise _misapplied(source_place, "is not a top-level list or map, as explode needs")
        if rule.carry and rule.action != "explode":
            raise _misapplied(source_place, 'has no action = "explode", which carry needs')
        mode = self._mode(node, rule, source_place)
        if node.kind == "leaf" or mode == "keep":
            self._fit_to_target(node, source_place)
        elif mode == "flatten":
            if key_field := self._key_field(node, rule, source_place):
                return self._resolve_keyed(node, key_field, rule, place, source_place)
            is_parsed_json = node.kind == "union" or inherited is not None
            rule_below = _rule_inside_json(rule) if is_parsed_json else None
            node = self._resolve_children(node, place, source_place, rule_below)
        if node.kind != "leaf" or rule.rename:
            self._treatments[place] = self._treatment(node, rule, mode)
        return node

    def _resolve_children(
        self, node: Node, place: Place, source_place: Place, inherited: ColumnRule | None
    ) -> Node:
        children = []
        for position, child in enumerate(node.children):
            if node.kind == "map" and position == 0:  # keys become names, not columns
                children.append(child)
                continue
            name = child.name
            children.append(self._resolve(child, (*place, name), (*source_place, name), inherited))
        return replace(node, children=tuple(children))

    def _treatment(self, node: Node, rule: ColumnRule, mode: Mode) -> Treatment:
        settings = self._settings
        if node.kind == "map":
            limit = _or_default(rule.max_keys, settings.max_keys)
        else:
            limit = _or_default(rule.max_list_length, settings.max_list_length)
        return Treatment(
            mode,
            limit=limit,
            width=_width(node.item) if node.children else 1,
            label=rule.rename,
            key_labels=rule.rename_keys,
            is_renamed=bool(rule.rename),
            prefix=rule.prefix is not False,
            min_density=_or_default(rule.min_density, settings.min_density),
            merges_numbers=rule.merge_numbers is not False,
        )

    def _key_field(self, node: Node, rule: ColumnRule, source_place: Place) -> str | None:
        """The field by which a list is flattened, or None if it goes by index or is no list."""
        if node.kind != "list" or rule.key_field is False:
            return None
        entry_place = (*source_place, node.item.name)
        entry_rule = self._settings.rule(dotted(entry_place))
        if self._mode(node.item, entry_rule, entry_place) != "flatten":
            return None
        if not isinstance(rule.key_field, str):
            return keyed.DEFAULT_KEY_FIELD if keyed.is_keyed_by_default(node) else None
        if not keyed.can_be_keyed(node, rule.key_field):
            needed = f"structs with a text or integer {rule.key_field!r} and another field"
            raise _misapplied(source_place, f"is {node}, and key_field needs a list of {needed}")
        return rule.key_field

    def _resolve_keyed(
        self, node: Node, key_field: str, rule: ColumnRule, place: Place, source_place: Place
    ) -> Node:
        """The struct that stands for a keyed list. The list's rule applies to its map."""
        entry = node.item
        fields = []
        for field in entry.children:
            if field.name == key_field:
                fields.append(field)
                continue
            in_table = (*place, keyed.KEYS, entry.name, field.name)
            fields.append(self._resolve(field, in_table, (*source_place, entry.name, field.name)))
        entry = replace(entry, children=tuple(fields))
        node = keyed.keyed_node(replace(node, children=(entry,)), key_field)
        by_key, _order, _whole_list = node.children
        treatments = self._treatments
        treatments[place] = self._treatment(node, rule, "flatten")
        map_rule = replace(rule, rename=None)
        treatments[*place, keyed.KEYS] = self._treatment(by_key, map_rule, "flatten")
        treatments[*place, keyed.ORDER] = Treatment("json")
        # With a limit of no items, it gets a JSON column only once a row needs one.
        treatments[*place, keyed.WHOLE_LIST] = Treatment(limit=0)
        return node

    def _fit_to_target(self, node: Node, place: Place) -> None:
        """Note how the target needs the node's columns stored, or refuse before any work."""
        if not self._target or sql_type(self._target, node):
            return
        if node.kind == "leaf" and (stored := stored_type(self._target, node.scalar)):
            self._stored[node.scalar] = stored
            return
        remedy = "Drop the column with a rule, or choose another target."
        is_kept_by_rule = node.kind != "leaf" and not node.annotation
        if is_kept_by_rule:
            remedy = 'Give it the rule action = "json" in place of "keep".'
        raise RefusedError(
            f"column {dotted(place)!r} is {node}, which {self._target.name} cannot hold exactly",
            remedy,
        )

    def _mode(self, node: Node, rule: ColumnRule, source_place: Place) -> Mode:
        if node.kind in ("leaf", "union"):
            return "flatten"
        if rule.action == "keep" or node.annotation:
            return "keep"
        has_nested_keys = node.kind == "map" and node.key.kind != "leaf"
        depth = len(source_place) - len(self._source_place)
        if rule.action == "json" or has_nested_keys or depth > self._settings.max_depth:
            return "json"
        return "flatten"


def _or_default(value: _T | None, default: _T) -> _T:
    return default if value is None else value


def _misapplied(place: Place, reason: str) -> RefusedError:
    return RefusedError(f"column {dotted(place)!r} {reason}", "Change the column's rule.")


def _width(node: Node) -> int:
    """The fewest columns that one value of the node becomes."""
    if node.key_field:
        return _width(node.children[0]) + 1
    if node.kind == "struct":
        return sum(map(_width, node.children))
    return _width(node.item) if node.kind in ("list", "map") else 1


def _parsed(column: Node, source_place: Place) -> Node:
    """A string column under parse_json: in each row an object, or else the text as it was."""
    if column.scalar.kind not in types.TEXT_KINDS:
        raise _misapplied(source_place, f"is {column}, and parse_json takes a string")
    text = Node("text", scalar=column.scalar)
    return replace(column, kind="union", children=(_json_object(JSON_TEXT_DEPTH), text))


def _rule_inside_json(rule: ColumnRule) -> ColumnRule:
    """What of a parse_json rule holds for the objects nested in the text too."""
    return ColumnRule(
        max_keys=rule.max_keys,
        rename_keys=rule.rename_keys,
        min_density=rule.min_density,
        merge_numbers=rule.merge_numbers,
    )


def _json_object(depth: int) -> Node:
    """What a JSON object parses to. Arrays, and objects nested deeper, stay JSON text."""
    json_types = [
        Node("string", scalar=types.STRING),
        Node("int", scalar=types.INT64),
        Node("float", scalar=types.FLOAT64),
        Node("bool", scalar=types.BOOL),
        Node("json", scalar=types.STRING),
    ]
    if depth > 1:
        json_types.append(_json_object(depth - 1))
    key = Node("key", scalar=types.STRING, required=True)
    return Node("object", "map", (key, Node("value", "union", tuple(json_types))))
