"""What becomes of each column, and why, read off the tables that the stages planned."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from msgspec.structs import replace

from mapflat.config import Settings
from mapflat.flatten.columns import MARK_ROLES, Branch, FlatColumn, FlatTable
from mapflat.flatten.key_text import MOST_IN_A_MAP
from mapflat.flatten.layout import Spill, overflows
from mapflat.flatten.split import excess_of
from mapflat.flatten.survey import KeyCounts
from mapflat.flatten.tables import Table, carried_columns
from mapflat.flatten.wishes import wished_names
from mapflat.operations.drift import type_text
from mapflat.operations.plan.records import Renamed, Retyped, Treated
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
# A reason, and whether it is out of the ordinary.
_Reason = tuple[str, bool]


class Explainer:
    def __init__(self, source: SourceSchema, found: Surveyed, folders: list[OutputFolder]) -> None:
        self._source = source
        self._found = found
        self._folders = folders
        self._settings = found.recipe.settings
        self._target = rules_for(self._settings)
        self._rules = {table.name: table for table in found.recipe.tables}
        # Each table with the columns of all its folders.
        self.tables: dict[str, FlatTable] = {}
        for share in (folder.table for folder in folders):
            known = self.tables.get(share.name, share)
            columns = dict.fromkeys((*known.columns, *share.columns))
            self.tables[share.name] = replace(known, columns=tuple(columns))

    @cached_property
    def _places(self) -> set[Place]:
        return {place for place, _ in self._source.root.walk()}

    @cached_property
    def _used(self) -> set[tuple[str, Place]]:
        """The places in each table that have a column at or below them."""
        used = set()
        for name, flat in self.tables.items():
            branches: list[tuple[Place, Branch]] = [((), flat.branch())]
            for place, branch in branches:
                used.add((name, place))
                branches += (((*place, child.node.name), child) for child in branch.children)
        return used

    def treated(self) -> Iterator[Treated]:
        main, own = self._rules[""], dict[str, list[FlatColumn]]()
        for column in self.tables[""].columns:
            own.setdefault(str(column.path[0]) if column.path else "", []).append(column)
        for node, field in zip(self._source.root.children, main.root.children, strict=False):
            if node.name and node.name in self.tables:
                yield self._exploded(node)
            elif field.kind != "leaf":
                columns = own[node.name]
                reasons = [
                    *self._reasons(main, field, (node.name,), (node.name,)),
                    *_extras(columns),
                ]
                texts = tuple(text for text, _ in reasons) or ("a column for each field",)
                notable = any(unusual for _, unusual in reasons)
                yield Treated(node.name, type_text(node), _becomes(columns), texts, notable)
        for key in self._found.recipe.folded:
            yield Treated(key, "partition folder", _becomes(own[key]), ("fold_partitions is set",))
        for name in self._source.dropped:
            yield Treated(name, "", "nothing", ("dropped by rule",))

    def _exploded(self, node: Node) -> Treated:
        table, columns = self._rules[node.name], self.tables[node.name].columns
        _, _, item, *_ = table.root.children
        reasons = [
            *self._reasons(table, item, (item.name,), (node.name, item.name)),
            *self._filter((node.name,)),
        ]
        becomes = f"a child table of {counted(len(columns), 'column')}"
        if carried := carried_columns(table.root, self._rules[""].root):
            reasons.append((f"it carries {', '.join(each.name for each in carried)}", False))
        texts = ("exploded by rule", *(text for text, _ in reasons))
        return Treated(node.name, type_text(node), becomes, texts)

    def _filter(self, place: Place) -> Iterator[_Reason]:
        rule = self._settings.rule(dotted(place))
        if rule.include_keys is not None or rule.exclude_keys:
            yield f"a rule drops some keys of {dotted(place)}", True

    def _reasons(
        self, table: Table, node: Node, place: Place, in_source: Place
    ) -> Iterator[_Reason]:
        """Why the node at `place` in the table, and `in_source`, has its columns."""
        if node.kind == "leaf" or (table.name, place) not in self._used:
            return
        # Parsed JSON has no fields in the source's schema, so its reasons are its column's.
        at = f"{dotted(in_source)}: " if in_source[1:] and in_source in self._places else ""
        if (mode := table.at(place).mode) != "flatten":
            yield at + _why_whole(node, mode, self._settings, in_source), True
            return
        if node.kind == "union" and self._settings.rule(dotted(in_source)).action == "parse_json":
            yield f"{at}parsed as JSON by rule", True
        if node.key_field:
            yield f"{at}a list keyed by its field {node.key_field}", False
            own_map = node.children[0]
            yield from self._reasons(table, own_map, (*place, own_map.name), in_source)
            return
        if node.kind in ("map", "union"):
            yield from self._filter(in_source)
        survey = self._found.surveys[table.name]
        keys_seen, spill = survey.key_counts.get(place), self._found.layouts[table.name].get(place)
        if node.kind == "union" and spill:
            mixed = counted(len(spill.promoted), "key")
            yield f"{at}integers and floats share a column for {mixed}", False
        if keys_seen and spill:
            yield at + _why_spilled(table, place, node, keys_seen, spill), True
        elif keys_seen and node.kind == "list":
            yield f"{at}up to {counted(keys_seen.longest, 'item')}", False
        elif keys_seen:
            keys = len({path[-1] for path in keys_seen.paths or ()})
            yield f"{at}{counted(keys, 'key')}", False
            if not self._found.exact and (once := seen_once(keys_seen, survey)):
                yield f"{at}{once:,} seen only once, so expect more", True
        if not spill or spill.promoted:
            for child in node.children[1:] if node.kind == "map" else node.children:
                yield from self._reasons(
                    table, child, (*place, child.name), (*in_source, child.name)
                )

    def renamed(self) -> Iterator[Renamed]:
        for name, flat in self.tables.items():
            wishes = wished_names(flat, self._rules[name], self._settings.separator)
            owners = {column.name.casefold(): column for column in flat.columns}
            for column, wished in zip(flat.columns, wishes, strict=True):
                if column.name == wished:
                    continue
                asked = fit_name(self._target, wished) if self._target else wished
                if self._target and column.name == asked:
                    reason = f"to fit {self._target.name}"
                elif owner := owners.get(asked.casefold()):
                    reason = f"{owner.name} is {flat.source(owner)}"
                elif asked.casefold() in map(str.casefold, self._found.recipe.partition_keys):
                    reason = "a partition key has that name"
                else:
                    reason = f"{asked} was published with another meaning"
                yield Renamed(flat.source(column), wished, column.name, reason)

    def retyped(self) -> Iterator[Retyped]:
        changes: dict[str, list[str]] = {}
        for flat in self.tables.values():
            for column in flat.columns:
                if column.stored:
                    change = explain_type(flat.branch(*column.path).node.scalar, column.stored)
                    changes.setdefault(change, []).append(column.name)
        return (Retyped(change, tuple(names)) for change, names in changes.items())

    def splits(self) -> Iterator[str]:
        for name, count in Counter(folder.table.name for folder in self._folders).items():
            if self._target and count > 1:
                flat = self.tables[name]
                row = next(column.name for column in flat.columns if column.role == "row")
                yield (
                    f"{f'the child table of {name} in ' if name else ''}{count} tables that join "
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
        yield "a key occurs twice in a row: the last value wins, and JSON keeps the others", True
    if roles <= {"null", "empty"}:
        yield "it holds no value", True
    elif roles & {"null", "empty"}:
        yield "companions tell null from absent or empty", False


def _why_whole(node: Node, mode: str, settings: Settings, place: Place) -> str:
    if mode == "keep":
        return f"{node} is kept as it is" if node.annotation else "kept nested by rule"
    if settings.rule(dotted(place)).action == "json":
        return "JSON by rule"
    if node.kind == "map" and node.key.kind != "leaf":
        return "JSON, as nested keys cannot be names"
    return f"JSON, as it lies deeper than max_depth = {settings.max_depth}"


def _why_spilled(table: Table, place: Place, node: Node, keys_seen: KeyCounts, spill: Spill) -> str:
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
    promoted = f" but for {counted(len(spill.promoted), noun)}" if spill.promoted else ""
    return f"JSON{promoted}, as {cause}"
