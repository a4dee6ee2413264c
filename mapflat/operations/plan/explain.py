"""What becomes of each column, and why, read off the tables that the stages planned."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from mapflat.config import Settings
from mapflat.flatten.columns import MARK_ROLES, FlatColumn, FlatTable
from mapflat.flatten.key_text import MOST_IN_A_MAP
from mapflat.flatten.layout import Overflow, overflows
from mapflat.flatten.preferred_names import preferred_names
from mapflat.flatten.split import excess_of
from mapflat.flatten.survey import KeyCounts
from mapflat.flatten.tables import Table, carried_columns
from mapflat.ledger.manifest import MAIN_TABLE
from mapflat.operations.drift import type_text
from mapflat.operations.plan.lists_and_maps import branches_of
from mapflat.operations.plan.records import RenamedColumn, RetypedColumns, TreatedColumn
from mapflat.operations.surveying import Surveyed, seen_once
from mapflat.parquet.schema import Node, Place, dotted
from mapflat.pipeline.consolidate.folders import OutputFolder
from mapflat.pipeline.discover.stage import SourceSchema
from mapflat.targets.formats import rules_for
from mapflat.targets.names import fit_name
from mapflat.targets.types import explain_type
from mapflat.text import counted

_NOUNS: dict[str, str] = {
    "value": "column",
    "kept": "nested column",
    **dict.fromkeys(("json", "other", "shadowed"), "JSON column"),
    **dict.fromkeys(MARK_ROLES, "companion column"),
}


class _Reason(NamedTuple):
    text: str
    is_notable: bool = True


class Explainer:
    """Puts into words what the planned folders do with the source's columns."""

    def __init__(
        self, source: SourceSchema, surveyed: Surveyed, folders: list[OutputFolder]
    ) -> None:
        self._source = source
        self._surveyed = surveyed
        self._folders = folders
        self._settings = surveyed.spec.settings
        self._target = rules_for(self._settings)
        self._rules = {table.name: table for table in surveyed.spec.tables}
        # Each table with the columns of all its folders.
        self.tables: dict[str, FlatTable] = {}
        for folder in folders:
            known = self.tables.get(folder.table.name, folder.table)
            columns = dict.fromkeys((*known.columns, *folder.table.columns))
            self.tables[known.name] = replace(known, columns=tuple(columns))

    @cached_property
    def _places(self) -> set[Place]:
        return {place for place, _ in self._source.root.walk()}

    @cached_property
    def _used(self) -> set[tuple[str, Place]]:
        """The places in each table that have a column at or below them."""
        return {
            (name, place) for name, flat in self.tables.items() for place, _ in branches_of(flat)
        }

    def treated(self) -> Iterator[TreatedColumn]:
        main = self._rules[MAIN_TABLE]
        by_source: dict[str, list[FlatColumn]] = {}
        for column in self.tables[MAIN_TABLE].columns:
            if column.path:
                by_source.setdefault(str(column.path[0]), []).append(column)
        for node, field in zip(self._source.root.children, main.root.children, strict=False):
            if node.name != MAIN_TABLE and node.name in self.tables:
                yield self._exploded(node)
            elif field.kind != "leaf":
                yield self._flattened(node, field, by_source[node.name])
        for key in self._surveyed.spec.folded:
            becomes = _becomes(by_source[key])
            yield TreatedColumn(key, "partition folder", becomes, ("fold_partitions is set",))
        for name in self._source.dropped:
            yield TreatedColumn(name, "", "nothing", ("dropped by rule",))

    def _flattened(self, node: Node, field: Node, columns: list[FlatColumn]) -> TreatedColumn:
        """A nested column of the main table: `node` in the source, and `field` under the rules."""
        place = (node.name,)
        reasons = [*self._reasons(self._rules[MAIN_TABLE], field, place, place), *_extras(columns)]
        return TreatedColumn(
            name=node.name,
            type=type_text(node),
            becomes=_becomes(columns),
            reasons=tuple(reason.text for reason in reasons) or ("a column for each field",),
            notable=any(reason.is_notable for reason in reasons),
        )

    def _exploded(self, node: Node) -> TreatedColumn:
        table = self._rules[node.name]
        columns = self.tables[node.name].columns
        _row, _index, item, *_carried = table.root.children
        reasons = [
            *self._reasons(table, item, (item.name,), (node.name, item.name)),
            *self._filter((node.name,)),
        ]
        becomes = f"a child table of {counted(len(columns), 'column')}"
        if carried := carried_columns(table.root, self._rules[MAIN_TABLE].root):
            reasons.append(_Reason(f"it carries {', '.join(field.name for field in carried)}"))
        texts = ("exploded by rule", *(reason.text for reason in reasons))
        return TreatedColumn(node.name, type_text(node), becomes, texts)

    def _filter(self, place: Place) -> Iterator[_Reason]:
        rule = self._settings.rule(dotted(place))
        if rule.include_keys is not None or rule.exclude_keys:
            yield _Reason(f"a rule drops some keys of {dotted(place)}")

    def _reasons(
        self, table: Table, node: Node, place: Place, in_source: Place
    ) -> Iterator[_Reason]:
        """Why the node at `place` in the table, and `in_source`, has its columns."""
        if node.kind == "leaf" or (table.name, place) not in self._used:
            return
        # Parsed JSON has no fields in the source's schema, so its reasons are its column's.
        is_nested_field = len(in_source) > 1 and in_source in self._places
        at = f"{dotted(in_source)}: " if is_nested_field else ""
        mode = table.at(place).mode
        if mode != "flatten":
            yield _Reason(at + _why_whole(node, mode, self._settings, in_source))
            return
        if node.kind == "union" and self._settings.rule(dotted(in_source)).action == "parse_json":
            yield _Reason(f"{at}parsed as JSON by rule")
        if node.key_field:
            yield _Reason(f"{at}a list keyed by its field {node.key_field}", is_notable=False)
            entries = node.children[0]
            yield from self._reasons(table, entries, (*place, entries.name), in_source)
            return
        if node.kind in ("map", "union"):
            yield from self._filter(in_source)
        survey = self._surveyed.surveys[table.name]
        keys_seen = survey.key_counts.get(place)
        overflow = self._surveyed.layouts[table.name].get(place)
        if node.kind == "union" and overflow:
            mixed = counted(len(overflow.promoted), "key")
            yield _Reason(f"{at}integers and floats share a column for {mixed}", is_notable=False)
        if keys_seen and overflow:
            yield _Reason(at + _why_json(table, place, node, keys_seen, overflow))
        elif keys_seen and node.kind == "list":
            yield _Reason(f"{at}up to {counted(keys_seen.longest, 'item')}", is_notable=False)
        elif keys_seen:
            keys = len({path[-1] for path in keys_seen.paths or ()})
            yield _Reason(f"{at}{counted(keys, 'key')}", is_notable=False)
            once = seen_once(keys_seen, survey)
            if once and not self._surveyed.exact:
                yield _Reason(f"{at}{once:,} seen only once, so expect more")
        if not overflow or overflow.promoted:
            children = (node.item,) if node.kind == "map" else node.children
            for child in children:
                yield from self._reasons(
                    table, child, (*place, child.name), (*in_source, child.name)
                )

    def renamed(self) -> Iterator[RenamedColumn]:
        for name, flat in self.tables.items():
            preferences = preferred_names(flat, self._rules[name], self._settings.separator)
            spelled_names = [preferred.name for preferred in preferences]
            owners = {column.name.casefold(): column for column in flat.columns}
            for column, spelled in zip(flat.columns, spelled_names, strict=True):
                if column.name == spelled:
                    continue
                asked = fit_name(self._target, spelled) if self._target else spelled
                if self._target and column.name == asked:
                    reason = f"to fit {self._target.name}"
                elif owner := owners.get(asked.casefold()):
                    reason = f"{owner.name} is {flat.source(owner)}"
                elif asked.casefold() in map(str.casefold, self._surveyed.spec.partition_keys):
                    reason = "a partition key has that name"
                else:
                    reason = f"{asked} was published with another meaning"
                yield RenamedColumn(flat.source(column), spelled, column.name, reason)

    def retyped(self) -> Iterator[RetypedColumns]:
        changes: dict[str, list[str]] = {}
        for flat in self.tables.values():
            for column in flat.columns:
                if column.stored:
                    change = explain_type(flat.branch(*column.path).node.scalar, column.stored)
                    changes.setdefault(change, []).append(column.name)
        return (RetypedColumns(change, tuple(names)) for change, names in changes.items())

    def splits(self) -> Iterator[str]:
        for name, count in Counter(folder.table.name for folder in self._folders).items():
            if self._target and count > 1:
                flat = self.tables[name]
                row = next(column.name for column in flat.columns if column.role == "row")
                subject = "" if name == MAIN_TABLE else f"the child table of {name} in "
                yield (
                    f"{subject}{count} tables that join "
                    f"on {row}, as {self._target.name} allows {excess_of(self._target, flat)}"
                )


def _becomes(columns: list[FlatColumn]) -> str:
    kinds = Counter(_NOUNS[column.role] for column in columns)
    names = [column.name for column in columns]
    shown = ", ".join(names) if len(names) < 3 else f"{names[0]} ... {names[-1]}"
    return f"{' + '.join(counted(count, noun) for noun, count in kinds.items())} ({shown})"


def _extras(columns: list[FlatColumn]) -> Iterator[_Reason]:
    roles = {column.role for column in columns}
    if "shadowed" in roles:
        yield _Reason("a key occurs twice in a row: the last value wins, and JSON keeps the others")
    if roles <= {"null", "empty"}:
        yield _Reason("it holds no value")
    elif roles & {"null", "empty"}:
        yield _Reason("companions tell null from absent or empty", is_notable=False)


def _why_whole(node: Node, mode: str, settings: Settings, place: Place) -> str:
    if mode == "keep":
        return f"{node} is kept as it is" if node.annotation else "kept nested by rule"
    if settings.rule(dotted(place)).action == "json":
        return "JSON by rule"
    if node.kind == "map" and node.key.kind != "leaf":
        return "JSON, as nested keys cannot be names"
    return f"JSON, as it lies deeper than max_depth = {settings.max_depth}"


def _why_json(
    table: Table, place: Place, node: Node, keys_seen: KeyCounts, overflow: Overflow
) -> str:
    treatment = table.at(place)
    limit = treatment.limit
    if node.kind == "list" and keys_seen.longest > limit:
        cause = f"{keys_seen.longest:,} items pass max_list_length = {limit:,}"
    elif keys_seen.text > MOST_IN_A_MAP:
        cause = f"its keys have over {MOST_IN_A_MAP:,} characters in all"
    elif node.kind == "map" and keys_seen.paths is None and keys_seen.limit == limit:
        cause = f"its keys pass max_keys = {limit:,}"
    elif treatment.min_density and not overflows(table, place, node, keys_seen, table.max_columns):
        cause = f"the rest is under min_density = {treatment.min_density:g}"
    else:
        cause = f"the table would pass max_columns = {table.max_columns:,}"
    noun = "frequent key" if node.kind == "map" else "frequent item"
    promoted = f" but for {counted(len(overflow.promoted), noun)}" if overflow.promoted else ""
    return f"JSON{promoted}, as {cause}"
