"""Reading a unit's fields and handing them to the kernel, for sample and convert alike.

It reads the unit's parts or published files, and writes nothing.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from mapflat.errors import MapflatError
from mapflat.flatten.folder_keys import repeats_folder
from mapflat.flatten.json_reader import JsonReader
from mapflat.flatten.kernel import BitSink, Flattener, Sink, SplitStructs
from mapflat.flatten.project import Projector
from mapflat.flatten.tables import carried_columns
from mapflat.ledger.manifest import MAIN_TABLE
from mapflat.parquet import types
from mapflat.parquet.encoder import Encoder
from mapflat.parquet.reuse import SourceChunk
from mapflat.parquet.schema import Node, Place
from mapflat.parquet.struct_slices import continued_places, slices_of
from mapflat.parquet.vector import Vector
from mapflat.pipeline.convert.published_reader import PublishedReader
from mapflat.pipeline.convert.spec import FlattenSpec, Layouts
from mapflat.pipeline.convert.table_reader import TableReader, source_reader
from mapflat.pipeline.convert.unit_reader import UnitReader
from mapflat.pipeline.convert.units import Unit
from mapflat.pipeline.discover.drift import PUBLISHED_FILES
from mapflat.storage import Location

_Reader = UnitReader | TableReader | PublishedReader


class FieldValues(Struct, frozen=True):
    """One field of one table, in one batch of a band."""

    table: str
    batch: int
    node: Node
    values: Vector
    # The reader of the source column, if that is a leaf which the rules left as it was.
    read_by: _Reader | None = None
    split: SplitStructs | None = None  # if it is one of several slices of a struct

    @property
    def key(self) -> tuple[str, int]:
        return self.table, self.batch


class UnitFlattener:
    """Pass each of `fields` to `flatten`. What was seen is then in `surveys`."""

    def __init__(
        self,
        folder: Location,
        spec: FlattenSpec,
        unit: Unit,
        layouts: Layouts,
        memory: int | None = None,
    ) -> None:
        """With `memory`, rows that take far more than that raise SwellingError."""
        self._memory = memory
        self._folder = folder
        self._spec = spec
        self._unit = unit
        self._layouts = layouts
        self.tables = {table.name: table for table in spec.tables}
        self.projector = Projector(spec.tables, spec.settings, JsonReader(spec.tuning))
        self.surveys = spec.empty_surveys()

    def encoder(self, sampled_fraction: float = 1) -> Encoder:
        """A new encoder for its columns, with the dataset's compression."""
        return Encoder(
            sampled_fraction, compression=self._spec.settings.compression, tuning=self._spec.tuning
        )

    def fields(self) -> Iterator[FieldValues]:
        """The unit's values, one source column after another, each decoded when its turn comes."""
        wanted = set(self._unit.columns)
        source_columns = self._spec.root.children
        columns = [column for column in source_columns if column.name in wanted]
        reader = self._reader(columns)
        for column in columns:
            if column.kind == "struct" and self._takes_slices:
                yield from self._slices_of(column, reader)
            else:
                yield from self._fields_of(column, reader)
        if self._unit.first:
            folder_columns = self.tables[MAIN_TABLE].root.children[len(source_columns) :]
            for node in folder_columns:
                for batch, values in enumerate(reader.folder_column(node)):
                    yield FieldValues(MAIN_TABLE, batch, node, values)

    @property
    def _takes_slices(self) -> bool:
        """Pages stay in memory from batch to batch only while a source row group is streamed."""
        band = self._unit.band
        return band.is_streamed and not band.published

    def _slices_of(self, column: Node, reader: _Reader) -> Iterator[FieldValues]:
        """All batches of some fields of a struct, and then all of the next."""
        table = self.tables[MAIN_TABLE]

        def is_divisible(place: Place, node: Node) -> bool:
            return node.kind == "struct" and table.at(place).mode == "flatten"

        slices = slices_of(column, self._spec.tuning.leaves_per_slice, is_divisible)
        splits = [SplitStructs() for _ in self._unit.band.batches]
        for current, following in itertools.zip_longest(slices, slices[1:]):
            continued = continued_places(current, following)
            for field, split in zip(self._fields_of(current, reader), splits, strict=True):
                yield replace(field, split=replace(split, continued=continued))

    def _fields_of(self, column: Node, reader: _Reader) -> Iterator[FieldValues]:
        """What the rules make of one source column: a field, or those of a child table too."""
        batches = reader.column(column)
        if column.name in self._spec.partition_keys:
            folder_values = reader.folder_column(Node(column.name, scalar=types.STRING))
            batches = self._compared_with_folder(batches, column, folder_values)
        carried = self._carried_by(column)
        first_row = self._unit.band.first_row
        for batch, values in enumerate(batches):
            parents = [next(carried_batches) for carried_batches in carried]
            projected = self.projector.project(values, column, first_row, parents)
            for table, node, table_values in projected:
                is_unchanged = table == MAIN_TABLE and node.kind == "leaf" and node == column
                read_by = reader if is_unchanged else None
                yield FieldValues(table, batch, node, table_values, read_by)
            first_row += values.length

    def _reader(self, columns: list[Node]) -> _Reader:
        if self._unit.band.published:
            return PublishedReader(self._folder, self._unit.band)
        spec = self._spec
        return source_reader(
            self._folder, self._unit, columns, spec.root, spec.source_table, self._memory
        )

    def _carried_by(self, column: Node) -> list[Iterator[Vector]]:
        """The batches of each column that the child table of `column` carries."""
        if column.name == MAIN_TABLE or column.name not in self.tables:
            return []
        nodes = carried_columns(self.tables[column.name].root, self.tables[MAIN_TABLE].root)
        if not nodes:
            return []
        # A reader of their own, since they may belong to another unit and are given only once.
        folded = self._spec.folded
        reader = self._reader([node for node in nodes if node.name not in folded])
        return [
            reader.folder_column(node) if node.name in folded else reader.column(node)
            for node in nodes
        ]

    def _compared_with_folder(
        self, batches: Iterator[Vector], column: Node, folder_values: Iterator[Vector]
    ) -> Iterator[Vector]:
        """The same batches, with a note in the survey if they do not repeat their folder."""
        for values, spelled in zip(batches, folder_values, strict=True):
            if not repeats_folder(values, column, spelled):
                self.surveys[MAIN_TABLE].unlike_folder.add(column.name)
            yield values

    def source_chunk(self, field: FieldValues) -> SourceChunk | None:
        """The chunk in the source that holds just the values of a leaf field, if there is one."""
        if isinstance(field.read_by, UnitReader | TableReader):
            return field.read_by.source_chunk(field.node)
        return None

    def flatten(
        self, field: FieldValues, sink: Sink | None, bit_sink: BitSink | None = None
    ) -> None:
        """Survey a field, and pass its flat columns to the sinks."""
        flattener = Flattener(
            self.tables[field.table],
            self._layouts.get(field.table, {}),
            self.surveys[field.table],
            sink,
            bit_sink,
            self._memory,
            tuning=self._spec.tuning,
            split=field.split,
        )
        try:
            flattener.flatten(field.node, field.values)
        except MapflatError as error:
            column = field.table or field.node.name
            raise error.at(f"{self._origin()}, column {column!r}") from None

    def _origin(self) -> str:
        """Where the unit's rows come from, for an error."""
        groups = self._unit.band.source_groups
        if not groups:
            return PUBLISHED_FILES
        first = groups[0].part.path
        last = groups[-1].part.path
        return first if first == last else f"one of {first} to {last}"
