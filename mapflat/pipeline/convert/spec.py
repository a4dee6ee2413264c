"""How a dataset is flattened, in one record that every task is given."""

from __future__ import annotations

from msgspec import Struct
from msgspec.structs import replace

from mapflat.config import Settings
from mapflat.flatten.layout import Layout
from mapflat.flatten.needs import Needs
from mapflat.flatten.partition_values import partition_field, require_typed_folders
from mapflat.flatten.survey import Survey
from mapflat.flatten.tables import Table, tables_of
from mapflat.parquet.schema import Node, Place
from mapflat.pipeline.discover.stage import SourceSchema
from mapflat.sources.folder.files import partition_values
from mapflat.sources.tables.schema import TableSchema
from mapflat.tuning import Tuning

# By table.
Layouts = dict[str, Layout]
Surveys = dict[str, Survey]


class FlattenSpec(Struct, frozen=True, kw_only=True):
    """The unified schema, the settings, and the tables that those two call for."""

    root: Node
    settings: Settings
    needs: Needs
    tables: list[Table]  # the main one first
    folded: tuple[str, ...]  # the partition keys that become columns
    partition_keys: tuple[str, ...]  # those that stay folders
    source_table: TableSchema | None
    tuning: Tuning

    @classmethod
    def of(cls, source: SourceSchema, settings: Settings, tuning: Tuning) -> FlattenSpec:
        folded: tuple[str, ...] = ()
        partition_keys = source.partition_keys
        if settings.fold_partitions:
            folded = source.partition_keys
            partition_keys = ()
        tables = tables_of(source.root, source.needs.with_rules(settings, source.root), folded)
        require_typed_folders(
            [partition_field(key, settings) for key in partition_keys],
            (partition_values(part.partition) for part in source.parts),
            is_table=settings.placement().is_table,
        )
        return cls(
            root=source.root,
            settings=settings,
            needs=source.needs,
            tables=tables,
            folded=folded,
            partition_keys=partition_keys,
            source_table=source.table,
            tuning=tuning,
        )

    def with_nanoseconds(self, place: Place) -> FlattenSpec:
        """The same, with the timestamp at `place` in nanoseconds."""
        root = _in_nanoseconds(self.root, place)
        rules = self.needs.with_rules(self.settings, root)
        return replace(self, root=root, tables=tables_of(root, rules, self.folded))

    def empty_surveys(self) -> Surveys:
        return {table.name: Survey() for table in self.tables}


def _in_nanoseconds(node: Node, place: Place) -> Node:
    if not place:
        return replace(node, scalar=replace(node.scalar, unit="ns"))
    children = (
        _in_nanoseconds(child, place[1:]) if child.name == place[0] else child
        for child in node.children
    )
    return replace(node, children=tuple(children))
