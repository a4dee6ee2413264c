"""The view that shows a flat dataset with its source's columns, and the flat views under it."""

from __future__ import annotations

from msgspec import Struct
from msgspec.structs import replace

from mapflat.errors import RefusedError
from mapflat.flatten.columns import FlatTable
from mapflat.ledger.manifest import MAIN_TABLE
from mapflat.operations.ddl.folders import SqlFolder
from mapflat.operations.ddl.nesting import NestingSql
from mapflat.operations.ddl.places import glob_of
from mapflat.operations.ddl.records import TableDdl
from mapflat.operations.ddl.table_formats import scan_of
from mapflat.operations.ddl.tables import origin_notes
from mapflat.operations.ddl.values import InexpressibleError, ValueSql
from mapflat.parquet.schema import Node
from mapflat.sources.folder.files import partition_of, partition_values
from mapflat.targets.dialects import Dialect
from mapflat.targets.names import fit_name
from mapflat.targets.sql import literal, qualified
from mapflat.targets.types import quoted, sql_type

_STALE = "the files of {} have other columns now: run `mapflat ddl --views` again"
_BESIDE_SELECT = 1024  # bytes of a statement that are left for the view's name


def _names_in(folder: SqlFolder) -> set[str]:
    """The names of a folder's columns and partition keys, in lower case."""
    names = [*folder.partition_keys, *(column.name for column in folder.table.columns)]
    return {name.lower() for name in names}


def _keys_above(folder: SqlFolder) -> list[str]:
    """The keys in the path to a partitioned folder, which DuckDB takes for partition keys too."""
    if folder.is_table or not folder.partition_keys:
        return []
    return list(partition_values(partition_of(f"{folder.url}/")))


def _hive_types(dialect: Dialect, folder: SqlFolder) -> str:
    target = dialect.target
    pairs = [
        f"{literal(target, key.name)}: {literal(target, str(sql_type(target, key)))}"
        for key in folder.typed_partitions
    ]
    return dialect.hive_types.format(", ".join(pairs)) if pairs else ""


def flat_view(dialect: Dialect, folder: SqlFolder, folders: list[SqlFolder]) -> TableDdl:
    """A view of a folder's files, for an engine that needs no table to read them."""
    target = dialect.target
    for key in _keys_above(folder):
        if key.lower() in _names_in(folder):
            raise RefusedError(
                f"{target.name} would take {key!r} from a folder's name in {folder.url}",
                "Copy the dataset to a path without that folder.",
            )
    scan = str(dialect.scan).format(
        files=literal(target, glob_of(folder.url)),
        partitioned=str(bool(folder.partition_keys)).lower(),
        hive_types=_hive_types(dialect, folder),
    )
    if folder.is_table:
        scan = scan_of(target, folder)
    statement = f"CREATE OR REPLACE VIEW {qualified(target, folder.name)} AS SELECT * FROM {scan}"
    return folder.ddl([statement], origin_notes(folder, folders), kind="view")


class _JoinedFolders:
    """A FROM clause that joins a table's folders, which are several where it was split."""

    def __init__(self, dialect: Dialect, folders: list[SqlFolder], name: str) -> None:
        target = dialect.target
        self.folders = [folder for folder in folders if folder.table.name == name]
        self.columns: dict[str, str] = {}
        columns = {}
        clauses = []
        for number, folder in enumerate(self.folders, 1):
            alias = f"_t{number}"
            clause = f"{qualified(target, folder.name)} {alias}"
            if number > 1:
                key = quoted(target, folder.row_number)
                clause = f"LEFT JOIN {clause} ON {alias}.{key} = _t1.{key}"
            clauses.append(clause)
            for column in folder.table.columns:
                columns[column.name] = column
                self.columns.setdefault(column.name, f"{alias}.{quoted(target, column.name)}")
        self.sql = " ".join(clauses)
        self.table: FlatTable = replace(self.folders[0].table, columns=tuple(columns.values()))


class _ViewColumn(Struct, frozen=True):
    """A column of the nested view, and the join that it needs."""

    name: str
    sql: str
    join: str = ""

    @property
    def size(self) -> int:
        return len(f"  {self.sql},\n{self.join}\n".encode())


def nested_view(dialect: Dialect, name: tuple[str, ...], folders: list[SqlFolder]) -> TableDdl:
    """The view with the source's columns, less those that the dialect cannot express."""
    view = _NestedView(dialect, name[-1], folders)
    selected = view.within_limits(view.columns())
    statements: tuple[str, ...] = ()
    if selected:
        lines = [
            f"CREATE OR REPLACE VIEW {qualified(dialect.target, name)} AS SELECT",
            ",\n".join(f"  {column.sql}" for column in selected),
            f"FROM {view.main.sql}",
            *(column.join for column in selected if column.join),
        ]
        if view.checks_staleness:
            lines.append(view.staleness_join())
        statements = ("\n".join(lines),)
    return TableDdl(
        name=name[-1],
        location=folders[0].url,
        columns=len(selected),
        statements=statements,
        notes=(f"The source's columns, from {folders[0].short_name}.",),
        kind="view",
        warnings=tuple(view.warnings),
    )


class _NestedView:
    """Writes the columns of one nested view, and gathers warnings about them."""

    def __init__(self, dialect: Dialect, name: str, folders: list[SqlFolder]) -> None:
        self._dialect = dialect
        self._target = dialect.target
        self._name = name
        self._folders = folders
        self._exploded = {folder.table.name for folder in folders} - {MAIN_TABLE}
        self._taken: set[str] = set()
        self.main = _JoinedFolders(dialect, folders, MAIN_TABLE)
        self.warnings: list[str] = []
        self.checks_staleness = False

    def _leave_out(self, column: str, reason: str) -> None:
        self.warnings.append(
            f"The view {self._name} leaves out {column!r} in {self._target.name}: {reason}."
        )

    def columns(self) -> list[_ViewColumn]:
        root = self.main.table.root
        selected = []
        for number, field in enumerate(root.children):
            values = ValueSql(self._dialect)
            try:
                selected.append(self._column(values, field, f"_c{number}"))
            except InexpressibleError as reason:
                self._leave_out(field.name, str(reason))
                continue
            for remark in sorted(values.remarks):
                self.warnings.append(f"In the view {self._name}, {field.name!r} {remark}.")
        for key in self._folders[0].partition_keys:
            if key.lower() in self._taken or root.child(key):
                continue
            if self._dialect.scan or self._target.in_place:
                selected.append(_ViewColumn(key, f"_t1.{quoted(self._target, key)}"))
            else:
                self._leave_out(key, "it is in folder names only, unless fold_partitions = true")
        return selected

    def _column(self, values: ValueSql, field: Node, alias: str) -> _ViewColumn:
        value = NestingSql(values, self.main.columns).value(self.main.table.branch(field.name))
        tables = [self.main]
        join = ""
        has_cast = _has_cast(field)
        if field.name in self._exploded:
            child = _JoinedFolders(self._dialect, self._folders, field.name)
            value, join = self._gathered(values, child, count=value, alias=alias)
            tables.append(child)
            has_cast = has_cast or _has_cast(child.table.root)
        if has_cast:
            # Parts may have had several types, and a view's column has one.
            values.remarks.add("has the type of its cast rule, and not the source's own")
        can_grow = any(_can_gain_columns(table, field.name) for table in tables)
        if can_grow and self._dialect.count_columns:  # it would miss a new column's key in silence
            message = literal(self._target, _STALE.format(self._name))
            value = f"CASE WHEN _files._is_stale THEN error({message}) ELSE {value} END"
            self.checks_staleness = True
        name = values.name(self._fitted(values, field.name), self._taken)
        return _ViewColumn(field.name, f"{value} AS {quoted(self._target, name)}", join)

    def _fitted(self, values: ValueSql, name: str) -> str:
        if self._target.name_length is None:
            return name
        fitted = fit_name(replace(self._target, reserved="$"), name)
        if fitted.lower() != name.lower():
            values.remarks.add(f"is named {fitted!r}")
        return fitted

    def _gathered(
        self, values: ValueSql, child: _JoinedFolders, *, count: str, alias: str
    ) -> tuple[str, str]:
        """An exploded column and the join that gathers its items. The main table has a count."""
        dialect = self._dialect
        nester = NestingSql(values, child.columns)
        row, key, item, *_ = child.table.branch().node.children
        if key.name == "index":
            node = Node("", "list", (item,))
            index = nester.value(child.table.branch(key.name))
            items = dialect.gather.format(nester.item(child.table.branch(item.name)), index)
            whole = dialect.list_of.format(f"{alias}._items")
        else:
            node = Node("", "map", (key, item))
            pair = (nester.item(child.table.branch(part.name)) for part in node.children)
            items = dialect.gather_entries.format(dialect.entry.format(*pair))
            whole = dialect.map_of_repeats.format(f"{alias}._items")
        owner = nester.value(child.table.branch(row.name))
        query = f"SELECT {owner} AS _owner, {items} AS _items FROM {child.sql} GROUP BY {owner}"
        row_number = self.main.columns[self.main.folders[0].row_number]
        join = f"LEFT JOIN ({query}) {alias} ON {alias}._owner = {row_number}"
        value = f"CASE WHEN {count} > 0 THEN {whole} WHEN {count} = 0 THEN {values.empty(node)} END"
        return value, join

    def staleness_join(self) -> str:
        """A join that tells whether the files have other columns than the view was made for."""
        changed = []
        for folder in self._folders:
            columns = len(_names_in(folder)) + len(set(_keys_above(folder)))
            query = str(self._dialect.count_columns).format(qualified(self._target, folder.name))
            changed.append(f"({query}) <> {columns}")
        return f"CROSS JOIN (SELECT {' OR '.join(changed)} AS _is_stale) _files"

    def within_limits(self, selected: list[_ViewColumn]) -> list[_ViewColumn]:
        """The columns that fit one view. The longest expressions go first."""
        most_columns = self._target.columns
        most_bytes = self._target.statement_bytes
        if most_columns:
            for column in selected[most_columns:]:
                self._leave_out(column.name, f"a view has at most {most_columns:,} columns")
            selected = selected[:most_columns]
        size = _BESIDE_SELECT + len(self.main.sql.encode()) + sum(c.size for c in selected)
        while most_bytes and selected and size > most_bytes:
            longest = max(selected, key=lambda column: column.size)
            selected.remove(longest)
            size -= longest.size
            self._leave_out(longest.name, f"a statement has at most {most_bytes:,} bytes")
        return selected


def _has_cast(field: Node) -> bool:
    return field.cast or any(node.cast for _, node in field.walk())


def _can_gain_columns(joined: _JoinedFolders, column: str) -> bool:
    """Whether later rows can bring a new key or index to a source column."""
    table = joined.table
    branches = [table.branch(column)] if table.name == MAIN_TABLE else table.branch().children
    for branch in branches:
        nodes = [branch.node, *(node for _, node in branch.node.walk())]
        if not branch.whole and any(node.kind in ("list", "map") for node in nodes):
            return True
    return False
