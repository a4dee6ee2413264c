"""The schema of the published files, which a later run adds to and does not take from.

It reads the footers of one published file set, and writes nothing.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from mapflat.config import Settings
from mapflat.descriptions.columns import ColumnDescriptions
from mapflat.flatten.columns import Branch, FlatTable
from mapflat.flatten.growth import columns_that_stay
from mapflat.flatten.keyed import can_be_keyed, is_keyed_by_default
from mapflat.flatten.naming import Meaning
from mapflat.flatten.needs import Needs
from mapflat.flatten.tables import Table
from mapflat.ledger.assessment import Assessment
from mapflat.ledger.manifest import MAIN_TABLE
from mapflat.ledger.records import Version
from mapflat.ledger.tables import newest_of
from mapflat.output.column_map import ColumnMap
from mapflat.output.flat_file_set import FlatFileSet
from mapflat.output.nesting import nested_fields, tables_in
from mapflat.parquet.schema import Node, Place
from mapflat.pipeline.discover.work import Work
from mapflat.sources.folder.files import partition_values
from mapflat.storage import Location

# Changing one of these does not release a published column.
_LEAVE_COLUMNS_ALONE = (
    "snapshot", "source_table", "table_locations",
    "columns", "compression", "dest_catalog", "dest_namespace", "duplicate_keys", "fold_partitions",
    "format", "keep_versions", "layout", "max_file_size", "partition_types", "prune_after",
    "sample_rows", "source_changes", "version_key", "version_value",
)  # fmt: skip


class PublishedSchema(Struct, frozen=True, kw_only=True):
    """The published columns, and which of them today's rules leave as they are."""

    column_map: ColumnMap  # of one of the main files
    tables: dict[str, FlatTable]  # each with the columns of all its folders
    folders: dict[str, FlatTable]  # by suffix
    # The source's columns, less the partition keys that were folded into columns.
    root: Node
    meanings: ColumnDescriptions
    # The source columns whose rules are as they were, names aside, so that their flat columns stay.
    unchanged: frozenset[str]
    named_as_before: frozenset[str]  # those among them whose flat columns keep their names too
    rules_changed: bool

    def staying_columns(self, table: Table) -> FlatTable | None:
        """Those of a table's published columns that the new version must have too."""
        old = self.tables.get(table.name)
        if old is None:
            return None
        if table.name == MAIN_TABLE:
            fields = self.unchanged
        elif table.name in self.unchanged:
            fields = frozenset(field.name for field in old.root.children)
        else:
            return None
        staying = columns_that_stay(old, table.root, fields)
        if self.rules_changed:  # the row number comes back if the new rules need it
            return replace(staying, columns=tuple(c for c in staying.columns if c.path))
        return staying

    def staying_names(self, table: Table) -> dict[Meaning, str]:
        """The names of those staying columns that no new rule may rename."""
        staying = self.staying_columns(table)
        if not staying:
            return {}
        return {
            (column.path, column.role): column.name
            for column in staying.columns
            if not column.path or staying.source_place(column.path)[0] in self.named_as_before
        }

    def with_columns_that_stay(self, needs: Needs, root: Node) -> Needs:
        """`needs` for the schema `root`, such that a published field is taken apart as it was."""
        kept = {
            table.source_place(column.path)
            for table in self.tables.values()
            for column in table.columns
            if column.role == "kept"
        }
        staying = {place for place, _ in self.root.walk() if place[0] in self.unchanged}
        indivisible = (set(needs.indivisible) - staying) | (kept & staying)
        key_fields = dict(self._key_fields(root))
        return replace(needs, indivisible=tuple(sorted(indivisible)), key_fields=key_fields)

    def _key_fields(self, root: Node) -> Iterator[tuple[Place, str | bool]]:
        """The lists that stay keyed, or by index, though the default for `root` is the other."""
        nodes = dict(root.walk())
        for table in self.tables.values():
            for place, old in _lists_in(table):
                new = nodes.get(place)
                if new is None:
                    continue
                is_unchanged = place[0] in self.unchanged
                if old.key_field:
                    can_stay = is_unchanged and can_be_keyed(new, old.key_field)
                    if can_stay and not is_keyed_by_default(new):
                        yield place, old.key_field
                elif is_keyed_by_default(new) and (is_unchanged or place in _indexed_in(table)):
                    yield place, False

    @property
    def is_numbered(self) -> bool:
        """Whether the main table has a column of row numbers."""
        return "row" in self.tables[MAIN_TABLE].branch().columns


def _lists_in(table: FlatTable) -> Iterator[tuple[Place, Node]]:
    """The table's lists, keyed or not, by their places in the source."""

    def visit(node: Node, place: Place) -> Iterator[tuple[Place, Node]]:
        if node.key_field or node.kind == "list":
            yield place, node
        for child in (node.entry_list if node.key_field else node).children:
            yield from visit(child, (*place, child.name))

    return visit(table.root, (table.name,) if table.name else ())


def _indexed_in(table: FlatTable) -> set[Place]:
    """The places in the source of the lists that have a column for an index."""
    branches: list[Branch] = [table.branch()]
    for branch in branches:
        branches += branch.children
    lists = [branch for branch in branches if branch.node.kind == "list" and branch.children]
    return {table.source_place(branch.path) for branch in lists}


def partition_keys_of(partitions: Iterable[str]) -> tuple[str, ...]:
    """The keys in these Hive folders' names, in the order in which they first occur."""
    keys = (key for partition in dict.fromkeys(partitions) for key in partition_values(partition))
    return tuple(dict.fromkeys(keys))


def published_schema(
    assessment: Assessment, work: Work, output: Location
) -> PublishedSchema | None:
    """The published schema. None where the run starts afresh, or no file is left to tell it."""
    version = work.version
    if not version or _starts_afresh(assessment, work, version):
        return None
    intact = [file_set for file_set in version.file_sets if file_set.key not in work.damaged]
    if not intact:
        return None
    with_all_columns = [file_set for file_set in intact if file_set.schema == version.schema]
    newest = newest_of(with_all_columns or intact)
    first_files = {file.suffix: file for file in reversed(newest.files)}
    files = FlatFileSet.open(output, list(first_files.values()))
    column_map = files.column_map
    tables = tables_in(files)

    fields = nested_fields(tables)
    names = [field.name for field in fields]
    folded: tuple[str, ...] = ()
    if not column_map.partition_keys:
        folded = partition_keys_of(part.partition for part in version.parts.values())
    return PublishedSchema(
        column_map=column_map,
        tables=tables,
        folders={suffix: files.files[suffix][0].column_map.table for suffix in column_map.folders},
        root=Node("", "struct", tuple(f for f in fields if f.name not in folded), required=True),
        meanings=files.main_file.description.columns,
        unchanged=_under_same_rules(names, version, assessment, names_aside=True),
        named_as_before=_under_same_rules(names, version, assessment, names_aside=False),
        rules_changed=assessment.settings_changed,
    )


def _starts_afresh(assessment: Assessment, work: Work, version: Version) -> bool:
    """Whether no row stays, and the user has asked for the output to follow the source alone."""
    mends_format_1 = assessment.force and version.has_format_1_columns
    follows_source = assessment.settings.source_changes == "mirror" or assessment.is_other_source
    return (mends_format_1 or follows_source) and not work.staying_parts


def _under_same_rules(
    columns: list[str], version: Version, assessment: Assessment, *, names_aside: bool
) -> frozenset[str]:
    """Those of the top-level source columns whose rules are as they were for `version`."""
    if not assessment.settings_changed:
        return frozenset(columns)
    if version.settings is None:
        return frozenset()
    old = msgspec.convert(version.settings, Settings)
    new = assessment.settings
    if names_aside:
        old = old.without_naming()
        new = new.without_naming()
    shaping = set(Settings.__struct_fields__) - set(_LEAVE_COLUMNS_ALONE)
    if any(getattr(old, name) != getattr(new, name) for name in shaping):
        return frozenset()
    changed = [path for path in version.source_columns if old.rule(path) != new.rule(path)]
    return frozenset(
        column for column in columns if not any(_is_within(path, column) for path in changed)
    )


def _is_within(path: str, column: str) -> bool:
    return path == column or path.startswith(f"{column}.")
