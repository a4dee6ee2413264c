"""How a dataset's units are flattened, and the one loop that does it for sample and convert."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from mapflat.config import Settings
from mapflat.errors import MapflatError
from mapflat.flatten.folder_keys import repeats_folder
from mapflat.flatten.json_reader import JsonReader
from mapflat.flatten.kernel import BitSink, Flattener, Sink
from mapflat.flatten.layout import Layout
from mapflat.flatten.needs import Needs
from mapflat.flatten.partition_values import partition_field, require_typed_folders
from mapflat.flatten.project import Projector
from mapflat.flatten.survey import Survey
from mapflat.flatten.tables import Table, carried_columns, tables_of
from mapflat.ledger.manifest import MAIN_TABLE
from mapflat.parquet import types
from mapflat.parquet.adapt import NeedsNanosecondsError
from mapflat.parquet.encoder import Encoder
from mapflat.parquet.schema import Node, Place
from mapflat.parquet.vector import Vector
from mapflat.pipeline.convert.published_reader import PublishedReader
from mapflat.pipeline.convert.table_reader import TableReader, source_reader
from mapflat.pipeline.convert.unit_reader import UnitReader
from mapflat.pipeline.convert.units import Unit
from mapflat.pipeline.discover.drift import PUBLISHED_FILES
from mapflat.pipeline.discover.stage import SourceSchema
from mapflat.sources.folder.files import partition_values
from mapflat.sources.tables.schema import TableSchema
from mapflat.storage import Location
from mapflat.tuning import Tuning

T = TypeVar("T")
# By table.
Layouts = dict[str, Layout]
Surveys = dict[str, Survey]


class Recipe(Struct, frozen=True):
    root: Node
    settings: Settings
    folded: tuple[str, ...]
    needs: Needs
    tables: list[Table]
    tuning: Tuning
    partition_keys: tuple[str, ...] = ()  # those that stay folders
    source_table: TableSchema | None = None

    @classmethod
    def of(cls, source: SourceSchema, settings: Settings, tuning: Tuning) -> Recipe:
        folded = source.partition_keys if settings.fold_partitions else ()
        tables = tables_of(source.root, source.needs.with_rules(settings, source.root), folded)
        keys = () if folded else source.partition_keys
        require_typed_folders(
            [partition_field(key, settings) for key in keys],
            (partition_values(part.partition) for part in source.parts),
            is_table=settings.placement().is_table,
        )
        return cls(source.root, settings, folded, source.needs, tables, tuning, keys, source.table)


def with_exact_times(recipe: Recipe, attempt: Callable[[Recipe], T]) -> T:
    """INT96 becomes microseconds, which all engines read, unless its digits call for more."""
    while True:
        try:
            return attempt(recipe)
        except NeedsNanosecondsError as error:
            root = _in_nanoseconds(recipe.root, error.args[0])
            rules = recipe.needs.with_rules(recipe.settings, root)
            recipe = replace(recipe, root=root, tables=tables_of(root, rules, recipe.folded))


def _in_nanoseconds(node: Node, place: Place) -> Node:
    if not place:
        return replace(node, scalar=replace(node.scalar, unit="ns"))
    below = (_in_nanoseconds(c, place[1:]) if c.name == place[0] else c for c in node.children)
    return replace(node, children=tuple(below))


@dataclass(frozen=True)
class Field:
    """One field of one table, in one slice of a band."""

    table: str
    slice: int
    node: Node
    values: Vector


class UnitFlattener:
    def __init__(
        self,
        folder: Location,
        recipe: Recipe,
        unit: Unit,
        layouts: Layouts,
        memory: int | None = None,
    ) -> None:
        """With `memory`, rows that take far more than that raise SwellingError."""
        self._memory = memory
        self._folder = folder
        self._recipe = recipe
        self._unit = unit
        self._layouts = layouts
        self.tables = {table.name: table for table in recipe.tables}
        self.projector = Projector(recipe.tables, recipe.settings, JsonReader(recipe.tuning))
        self.surveys: Surveys = {name: Survey() for name in self.tables}

    def encoder(self, share: float = 1) -> Encoder:
        """A new encoder for its columns, with the dataset's compression."""
        recipe = self._recipe
        return Encoder(share, compression=recipe.settings.compression, tuning=recipe.tuning)

    def fields(self) -> Iterator[Field]:
        unit, wanted = self._unit, set(self._unit.columns)
        columns = [column for column in self._recipe.root.children if column.name in wanted]
        reader = self._reader(columns)
        for column in columns:
            starts = itertools.accumulate(unit.band.slices, initial=unit.band.first_row)
            slices = reader.column(column)
            if column.name in self._recipe.partition_keys:
                folder_values = reader.folder_column(Node(column.name, scalar=types.STRING))
                slices = self._compared_with_folder(slices, column, folder_values)
            carried = self._carried_by(column)
            for n, (values, start) in enumerate(zip(slices, starts, strict=False)):
                parents = list(map(next, carried))
                for table, node, projected in self.projector.project(
                    values, column, start, parents
                ):
                    yield Field(table, n, node, projected)
        main = self.tables[""].root.children
        for node in main[len(self._recipe.root.children) :] if unit.first else ():
            yield from (Field("", n, node, v) for n, v in enumerate(reader.folder_column(node)))

    def _reader(self, columns: list[Node]) -> UnitReader | TableReader | PublishedReader:
        if self._unit.band.published:
            return PublishedReader(self._folder, self._unit.band)
        recipe = self._recipe
        return source_reader(
            self._folder, self._unit, columns, recipe.root, recipe.source_table, self._memory
        )

    def _carried_by(self, column: Node) -> list[Iterator[Vector]]:
        """The slices of each column that the child table of `column` carries."""
        child = self.tables.get(column.name) if column.name else None
        nodes = carried_columns(child.root, self.tables[MAIN_TABLE].root) if child else []
        if not nodes:
            return []
        # A reader of their own, since they may belong to another unit and are given only once.
        folded = self._recipe.folded
        reader = self._reader([node for node in nodes if node.name not in folded])
        return [
            reader.folder_column(node) if node.name in folded else reader.column(node)
            for node in nodes
        ]

    def _compared_with_folder(
        self, slices: Iterator[Vector], column: Node, folder_values: Iterator[Vector]
    ) -> Iterator[Vector]:
        """The same slices, with a note in the survey if they do not repeat their folder."""
        for values, spelled in zip(slices, folder_values, strict=True):
            if not repeats_folder(values, column, spelled):
                self.surveys[MAIN_TABLE].unlike_folder.add(column.name)
            yield values

    def flatten(self, field: Field, sink: Sink | None, bit_sink: BitSink | None = None) -> None:
        layout = self._layouts.get(field.table, {})
        flattener = Flattener(
            self.tables[field.table],
            layout,
            self.surveys[field.table],
            sink,
            bit_sink,
            self._memory,
            tuning=self._recipe.tuning,
        )
        try:
            flattener.flatten(field.node, field.values)
        except MapflatError as error:
            paths = [span.part.path for span in self._unit.band.spans] or [PUBLISHED_FILES]
            where = paths[0] if paths[0] == paths[-1] else f"one of {paths[0]} to {paths[-1]}"
            raise error.at(f"{where}, column {field.table or field.node.name!r}") from None
