"""A table's live rows as DuckDB reads them, under the table's names and types.

The log's library says which files are live. Finding each field in a file, filling in what the
file lacks and leaving out deleted rows are done here anew, on Arrow arrays.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from mapflat.parquet import wire
from mapflat.parquet.footer import FooterReader
from mapflat.parquet.schema import Node, Place
from mapflat.parquet.types import Scalar
from mapflat.parquet.wire import Physical
from mapflat.pipeline.discover.footers import Part
from mapflat.sources.tables.schema import Constant, TableField, TableSchema
from mapflat.verification.arrays import Columns, Mask, items_of, lists_of, only, present, structs_of
from mapflat.verification.deletes import DeleteReader
from mapflat.verification.engine import DuckDbEngine, SizedFile
from mapflat.verification.leaves import misread
from mapflat.verification.pruned_files import needed_of, with_only
from mapflat.verification.shaping import Shaper
from mapflat.verification.source_rows import stored_batches
from mapflat.verification.task import ComparisonTask
from mapflat.verification.verdict import MismatchError, UnreadableError


def table_rows(
    engine: DuckDbEngine, task: ComparisonTask, batch_rows: int
) -> Iterator[tuple[Columns, int]]:
    """Batches of the task's columns in the shape of the column map, each with its row count."""
    footers = FooterReader()
    deletes = DeleteReader(engine, task.folder)
    for part in task.source.parts:
        if not part.row_groups:
            continue
        footer = footers.read(task.folder / part.path, part.size)
        stored_rows = footer.decode(wire.FileOutline).num_rows
        is_live = deletes.live_rows(task.source.table_files[part.path], stored_rows)
        _require_count(part, int(is_live.sum()))
        if part.rows:
            yield from _live_rows(engine, task, part, footer.schema.root, is_live, batch_rows)


def _live_rows(
    engine: DuckDbEngine,
    task: ComparisonTask,
    part: Part,
    stored: Node,
    is_live: Mask,
    batch_rows: int,
) -> Iterator[tuple[Columns, int]]:
    table = task.source.table
    assert table
    fields = [field for field in table.columns if field.name in task.fields_to_read]
    finder = _FieldFinder(table, dict(task.source.table_files[part.path].partition_values))
    positions = finder.positions(stored, fields)
    files = [SizedFile(task.folder / part.path, part.size)]
    shaper = Shaper(task.settings, part.calendar)
    if task.sliced and positions:
        fields = [_slice_of(field, task.fields_to_read[field.name]) for field in fields]
        by_position = {positions[field.name]: field for field in fields if field.name in positions}
        in_file_order = sorted(by_position.items())
        kept = (needed_of(stored.children[n], field, finder.fed_by) for n, field in in_file_order)
        stored = replace(stored, children=tuple(kept))
        files = with_only(files, stored.children)
        positions = {field.name: number for number, (_, field) in enumerate(in_file_order)}

    def shaped(arrays: Columns, count: int) -> Columns:
        columns = dict.fromkeys(task.fields_to_read, pa.nulls(count))
        for field in fields:
            name = field.name
            if name in arrays:
                stored_field = stored.children[positions[name]]
                array, node = finder.as_declared(arrays[name], stored_field, field, (name,))
            else:
                array, node = finder.filled_in(field, (name,), count)
            columns[name] = shaper.shape(array, node, task.fields_to_read[name], (name,))
        return columns

    for rows, batch in stored_batches(
        engine, task, files, list(positions.values()), rows=len(is_live), batch_rows=batch_rows
    ):
        chosen = is_live[rows.start : rows.stop]
        count = int(chosen.sum())
        if count:
            live = [only(array, chosen) for array in batch]
            yield shaped(dict(zip(positions, live, strict=True)), count), count


def _slice_of(field: TableField, node: Node) -> TableField:
    """The table's field with only those fields of its structs that `node` has."""
    if field.node.kind != node.kind:
        return field
    if node.kind != "struct":
        return replace(field, children=tuple(map(_slice_of, field.children, node.children)))
    wanted = {child.name: child for child in node.children}
    kept = (
        _slice_of(child, wanted[child.name]) for child in field.children if child.name in wanted
    )
    return replace(field, children=tuple(kept))


def _require_count(part: Part, live: int) -> None:
    if live != part.rows:
        raise MismatchError(
            f"{part.path} has {live:,} live rows by its delete files, "
            f"but {part.rows:,} by the table's library"
        )


class _FieldFinder(Struct, frozen=True):
    """Finds a table's fields in one data file. With each array it gives the node that it is of."""

    table: TableSchema
    partition_values: dict[Place, Constant]

    def positions(self, stored: Node, fields: Sequence[TableField]) -> dict[str, int]:
        """By the name of each field that a stored struct has, its position there."""
        fold = str.lower if self.table.ignores_case else str
        by_id: dict[int | None, int] = {}
        by_name: dict[str, int] = {}
        for position, child in enumerate(stored.children):
            if self.table.uses_ids and child.field_id is not None:
                by_id[child.field_id] = position
            else:
                by_name[fold(child.name)] = position
        positions: dict[str, int] = {}
        for field in fields:
            if field.id in by_id:
                positions[field.name] = by_id[field.id]
            for name in map(fold, field.stored_names):
                if name in by_name:
                    positions[field.name] = by_name[name]
        return positions

    def fed_by(self, stored: Node, field: TableField) -> dict[str, TableField] | None:
        """The children of a table's field, by the names of the stored ones that feed them."""
        if field.node.kind != stored.kind:
            return None
        if stored.kind != "struct":
            return {child.name: child for child in field.children}
        positions = self.positions(stored, field.children)
        found = (child for child in field.children if child.name in positions)
        return {stored.children[positions[child.name]].name: child for child in found}

    def filled_in(self, field: TableField, place: Place, count: int) -> tuple[pa.Array, Node]:
        """The values of a field that the file lacks: its partition's, its default, or null."""
        value = self.partition_values.get(place, field.default)
        if value is None:
            return pa.nulls(count), field.whole
        return pa.repeat(_decoded(value, field.node.scalar), count), field.node

    def as_declared(
        self, array: pa.Array, stored: Node, field: TableField, place: Place
    ) -> tuple[pa.Array, Node]:
        """A stored field's values, with the fields and the types that the table declares."""
        if array.null_count == len(array):
            return pa.nulls(len(array)), field.whole
        if stored.kind == "leaf":
            return _widened(array, stored.scalar, field.node)
        if stored.kind == "struct":
            positions = self.positions(stored, field.children)
            return self._structs(array, stored, field, positions, place)
        lengths, items = items_of(array)
        if stored.kind == "map":
            items, node = self._structs(items, stored, field, {"key": 0, "value": 1}, place)
        else:
            (item_field,) = field.children
            items, item = self.as_declared(items, stored.item, item_field, (*place, "element"))
            node = replace(field.node, children=(item,))
        return lists_of(lengths, items, present(array)), node

    def _structs(
        self,
        array: pa.Array,
        stored: Node,
        field: TableField,
        positions: dict[str, int],
        place: Place,
    ) -> tuple[pa.Array, Node]:
        if not pa.types.is_struct(array.type) or array.type.num_fields != len(stored.children):
            raise misread(stored, array)
        stored_arrays = array.flatten()
        arrays = []
        nodes = []
        for child in field.children:
            below = (*place, child.name)
            position = positions.get(child.name)
            if position is None:
                values, node = self.filled_in(child, below, len(array))
            else:
                stored_child = stored.children[position]
                values, node = self.as_declared(stored_arrays[position], stored_child, child, below)
            arrays.append(values)
            nodes.append(node)
        return structs_of(arrays, present(array)), replace(field.node, children=tuple(nodes))


def _widened(array: pa.Array, stored: Scalar, node: Node) -> tuple[pa.Array, Node]:
    declared = node.scalar
    # A time keeps the unit and the physical type of its file, which tell how DuckDB has read it.
    if stored.kind == declared.kind and stored.unit:
        return array, replace(node, scalar=replace(stored, utc=declared.utc))
    if stored == declared:
        return array, node
    if declared.kind == "uuid":
        texts = (value and str(UUID(bytes=value)) for value in array.to_pylist())
        return pa.array(texts, pa.large_string()), node
    try:
        return array.cast(_arrow_type(declared)), node
    except pa.ArrowException:
        raise UnreadableError(f"Arrow cannot widen its {stored} to {declared}") from None


def _arrow_type(scalar: Scalar) -> pa.DataType:
    """The type in which DuckDB gives a column of this type."""
    if scalar.kind in ("int", "float"):
        return pa.type_for_alias(str(scalar))
    if scalar.kind == "decimal":
        return pa.decimal128(scalar.precision, scalar.scale)
    if scalar.kind == "timestamp":
        return pa.timestamp(scalar.unit)
    if scalar.kind == "time":
        return pa.time64(scalar.unit)
    simple = {"bool": pa.bool_(), "date": pa.date32(), "binary": pa.large_binary()}
    return simple.get(scalar.kind, pa.large_string())


def _decoded(stored: bytes, scalar: Scalar) -> pa.Scalar:
    """A constant of the table's log, which is kept in the bytes that Parquet would store."""
    is_big_endian = scalar.physical == Physical.FIXED_LEN_BYTE_ARRAY
    number = int.from_bytes(stored, "big" if is_big_endian else "little", signed=True)
    value: object
    if scalar.kind == "decimal":
        value = Decimal(f"{number}e-{scalar.scale}")
    elif scalar.kind == "float":
        (value,) = struct.unpack("<f" if scalar.bits == 32 else "<d", stored)
    elif scalar.kind == "bool":
        value = bool(number)
    elif scalar.kind == "uuid":
        value = str(UUID(bytes=stored))
    elif scalar.kind in ("string", "binary"):
        value = stored
    else:
        value = number
    return pa.scalar(value, _arrow_type(scalar))
