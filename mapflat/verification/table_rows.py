"""A table's live rows as DuckDB reads them, under the table's names and types.

The log's library says which files are live. Finding each field in a file, filling in what the
file lacks and leaving out deleted rows are done here anew, on Arrow arrays.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
from msgspec.structs import replace

from mapflat.parquet import wire
from mapflat.parquet.footer import FooterReader
from mapflat.parquet.schema import Node, Place
from mapflat.parquet.types import Scalar
from mapflat.parquet.wire import Physical
from mapflat.pipeline.discover.footers import Part
from mapflat.sources.tables.schema import Constant, TableField, TableSchema
from mapflat.verification.arrays import items_of, lists_of, only, present, structs_of
from mapflat.verification.deletes import Deletes
from mapflat.verification.engine import Engine, RowStream, SizedFile
from mapflat.verification.shaping import Shaper
from mapflat.verification.task import ComparisonTask
from mapflat.verification.verdict import MismatchError, UnreadableError


def table_rows(
    engine: Engine, task: ComparisonTask, batch: int
) -> Iterator[tuple[dict[str, pa.Array], int]]:
    """Batches of the task's columns in the shape of the column map, each with its row count."""
    table = task.source.table
    assert table
    fields = [field for field in table.columns if field.name in task.fields_to_read]
    footers = FooterReader()
    deletes = Deletes(engine, task.folder)
    for part in (part for part in task.source.parts if part.row_groups):
        file = task.source.table_files[part.path]
        footer = footers.read(task.folder / part.path, part.size)
        live = deletes.live_rows(file, footer.decode(wire.FileOutline).num_rows)
        _require_count(part, int(live.sum()))
        if not part.rows:
            continue
        stored = footer.schema.root
        in_file = _InFile(table, dict(file.partition_values))
        numbers = in_file.numbers(stored, fields)
        files = [SizedFile(task.folder / part.path, part.size)] if numbers else []
        reader = RowStream(engine.read(files, list(numbers.values()), batch))
        shaper = Shaper(task.settings, part.calendar)
        for start in range(0, len(live), batch):
            chosen = live[start : start + batch]
            count = int(chosen.sum())
            arrays = dict(zip(numbers, reader.take(len(chosen)) if numbers else [], strict=True))
            columns = dict.fromkeys(task.fields_to_read, pa.nulls(count))
            for field in fields if count else ():
                place = (field.name,)
                if field.name in arrays:
                    own = stored.children[numbers[field.name]]
                    array, node = in_file.read(only(arrays[field.name], chosen), own, field, place)
                else:
                    array, node = in_file.unstored(field, place, count)
                columns[field.name] = shaper.shape(
                    array, node, task.fields_to_read[field.name], place
                )
            if count:
                yield columns, count
        reader.require_end()


def _require_count(part: Part, live: int) -> None:
    if live != part.rows:
        raise MismatchError(
            f"{part.path} has {live:,} live rows by its delete files, "
            f"but {part.rows:,} by the table's library"
        )


@dataclass(frozen=True)
class _InFile:
    table: TableSchema
    partition_values: dict[Place, Constant]

    def numbers(self, struct: Node, fields: Sequence[TableField]) -> dict[str, int]:
        """By the name of each field that a stored struct has, its position there."""
        fold = str.lower if self.table.ignores_case else str
        by_id: dict[int | None, int] = {}
        by_name: dict[str, int] = {}
        for number, child in enumerate(struct.children):
            if self.table.uses_ids and child.field_id is not None:
                by_id[child.field_id] = number
            else:
                by_name[fold(child.name)] = number
        numbers: dict[str, int] = {}
        for field in fields:
            candidates = [by_id.get(field.id), *(by_name.get(fold(n)) for n in field.stored_names)]
            numbers.update((field.name, number) for number in candidates if number is not None)
        return numbers

    def unstored(self, field: TableField, place: Place, count: int) -> tuple[pa.Array, Node]:
        value = self.partition_values.get(place, field.default)
        if value is None:
            return pa.nulls(count), field.whole
        return pa.repeat(_decoded(value, field.node.scalar), count), field.node

    def read(
        self, array: pa.Array, stored: Node, field: TableField, place: Place
    ) -> tuple[pa.Array, Node]:
        """A stored field's values with the table's fields and types, and the node for those."""
        if array.null_count == len(array):
            return pa.nulls(len(array)), field.whole
        if stored.kind == "leaf":
            return _widened(array, stored.scalar, field.node)
        if stored.kind == "struct":
            numbers = self.numbers(stored, field.children)
            return self._struct(array, stored, field, numbers, place)
        lengths, items = items_of(array)
        if stored.kind == "map":
            items, node = self._struct(items, stored, field, {"key": 0, "value": 1}, place)
        else:
            items, element = self.read(items, stored.item, field.children[0], (*place, "element"))
            node = replace(field.node, children=(element,))
        return lists_of(lengths, items, present(array)), node

    def _struct(
        self,
        array: pa.Array,
        stored: Node,
        field: TableField,
        numbers: dict[str, int],
        place: Place,
    ) -> tuple[pa.Array, Node]:
        if not pa.types.is_struct(array.type) or array.type.num_fields != len(stored.children):
            raise UnreadableError(f"DuckDB reads its {stored} as {array.type}")
        stored_arrays = array.flatten()
        arrays = []
        nodes = []
        for child in field.children:
            below = (*place, child.name)
            if (n := numbers.get(child.name)) is None:
                own, node = self.unstored(child, below, len(array))
            else:
                own, node = self.read(stored_arrays[n], stored.children[n], child, below)
            arrays.append(own)
            nodes.append(node)
        return structs_of(arrays, present(array)), replace(field.node, children=tuple(nodes))


def _widened(array: pa.Array, stored: Scalar, node: Node) -> tuple[pa.Array, Node]:
    declared = node.scalar
    if stored.kind == declared.kind and stored.unit:  # its storage tells how it is read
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
    is_big_endian = scalar.physical == Physical.FIXED_LEN_BYTE_ARRAY
    value: object = int.from_bytes(stored, "big" if is_big_endian else "little", signed=True)
    if scalar.kind == "decimal":
        value = Decimal(f"{value}e-{scalar.scale}")
    elif scalar.kind == "float":
        (value,) = struct.unpack("<f" if scalar.bits == 32 else "<d", stored)
    elif scalar.kind == "bool":
        value = bool(value)
    elif scalar.kind == "uuid":
        value = str(UUID(bytes=stored))
    elif scalar.kind in ("string", "binary"):
        value = stored
    return pa.scalar(value, _arrow_type(scalar))
