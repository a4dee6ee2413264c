"""Comparing a run's tables with the published ones: which files and chunks can stay as they are."""

from __future__ import annotations

from collections.abc import Callable

from mapflat.flatten.columns import FlatTable
from mapflat.flatten.growth import fields_to_encode_again, is_same_table
from mapflat.flatten.naming import Naming
from mapflat.ledger.manifest import MAIN_TABLE
from mapflat.pipeline.consolidate.fitting import only_add_columns
from mapflat.pipeline.consolidate.folders import plan_folders
from mapflat.pipeline.convert.spec import FlattenSpec, Surveys
from mapflat.pipeline.convert.stored_types import with_stored_types
from mapflat.pipeline.discover.published import PublishedSchema
from mapflat.pipeline.discover.stage import Discovered


class SchemaGrowth:
    """`given_names` gives all the column names that the dataset has ever published."""

    def __init__(
        self, discovered: Discovered, spec: FlattenSpec, given_names: Callable[[], list[Naming]]
    ) -> None:
        self._discovered = discovered
        self._spec = spec
        self._given_names = given_names

    def is_published_schema(self, tables: list[FlatTable], surveys: Surveys) -> bool:
        """Whether the tables are exactly those of the published files."""
        published = self._schema_to_extend()
        if not published:
            return False
        published_names = {column.name for column in published.tables[MAIN_TABLE].columns}
        if published_names & surveys[MAIN_TABLE].unlike_folder:
            return False  # a column has stopped repeating its folder, and needs another name
        if not published.meanings.reads_like(self._discovered.source.meanings):
            return False
        if [table.name for table in tables] != list(published.tables):
            return False
        return all(is_same_table(published.tables[table.name], table) for table in tables)

    def can_files_stay(self, tables: list[FlatTable], surveys: Surveys) -> bool:
        """Whether the output is a Delta or Iceberg table that only gains columns.

        Its log then supplies those for the older files.
        """
        published = self._schema_to_extend()
        if not published or not self._spec.settings.placement().is_table:
            return False
        folders, _ = plan_folders(self._spec, tables, surveys, self._given_names(), published)
        return only_add_columns(folders, published)

    def stale_columns(self, tables: list[FlatTable]) -> frozenset[str]:
        """The source columns whose published chunks do not fit the new tables."""
        published = self._discovered.published
        if not published:
            return frozenset()
        stale: set[str] = set()
        for rules, table in zip(self._spec.tables, tables, strict=True):
            if table.name not in published.tables:
                continue
            stored = with_stored_types(table, rules, published)
            fields = fields_to_encode_again(published.tables[table.name], stored)
            if table.name == MAIN_TABLE:
                stale |= fields
            elif fields:  # a child table is named after the column that it comes from
                stale.add(table.name)
        return frozenset(stale)

    def _schema_to_extend(self) -> PublishedSchema | None:
        """The published schema, unless every file is written again whatever the new columns are."""
        published = self._discovered.published
        if not published or self._discovered.work.encodes_all:
            return None
        if set(self._spec.partition_keys) != set(published.column_map.partition_keys):
            return None
        return published


def keys_unlike_published_rows(discovered: Discovered, spec: FlattenSpec) -> set[str]:
    """The partition keys for which rows that stay lack either the folder or the column."""
    published = discovered.published
    if not published or not discovered.work.staying_parts:
        return set()
    new_columns = {column.name for column in spec.root.children}
    new_columns -= {column.name for column in published.root.children}
    old_keys = published.column_map.partition_keys
    return {key for key in spec.partition_keys if key in new_columns or key not in old_keys}
