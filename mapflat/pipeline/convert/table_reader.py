"""Reading a unit of a table: its live rows, with the values that its files leave to the log.

It reads the unit's parts, and writes nothing.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from mapflat.errors import RefusedError
from mapflat.flatten.cast import cast
from mapflat.parquet import arrays as arr
from mapflat.parquet import vector as vec
from mapflat.parquet.adapt import NeedsNanosecondsError
from mapflat.parquet.arrays import Mask
from mapflat.parquet.reuse import SourceChunk
from mapflat.parquet.schema import Node, Place, dotted
from mapflat.parquet.struct_slices import narrowed
from mapflat.parquet.vector import Vector
from mapflat.parquet.wire import Physical
from mapflat.pipeline.convert.bands import Band, SourceRowGroup, equal_batches
from mapflat.pipeline.convert.unit_reader import UnitReader
from mapflat.pipeline.convert.units import Unit
from mapflat.sources.tables.footers import TableFooters
from mapflat.sources.tables.records import unpacked
from mapflat.sources.tables.schema import EXPORT, TableSchema, unsupported
from mapflat.storage import Location

# The values that the log gives for a field, by their places below it.
_Constants = dict[Place, bytes]


def source_reader(
    folder: Location,
    unit: Unit,
    columns: Sequence[Node],
    root: Node,
    table: TableSchema | None,
    memory: int | None = None,
) -> UnitReader | TableReader:
    """A reader for these columns of the unified schema `root`."""
    if table:
        return TableReader(folder, unit, columns, table, memory)
    return UnitReader(folder, unit, columns, root, memory)


class TableReader:
    """Wraps a UnitReader, to leave out deleted rows and fill in what the table's log says."""

    def __init__(
        self,
        folder: Location,
        unit: Unit,
        columns: Sequence[Node],
        table: TableSchema,
        memory: int | None,
    ) -> None:
        band = unit.band
        self._band = band
        self._is_streamed = band.is_streamed
        self._fields = {field.name: field for field in table.root.children}
        self._live = _live_rows(band.source_groups)

        stored = unit
        if self._live is not None:
            stored = replace(unit, band=_with_deleted_rows(band))
            memory = None  # batches are measured by live rows, so these could not be made to fit
        fields = [self._fields[column.name] for column in columns]
        try:
            self._reader = UnitReader(
                folder, stored, fields, table.root, memory, TableFooters(table)
            )
        except NeedsNanosecondsError as error:
            raise _too_fine(error) from None

    def column(self, node: Node) -> Iterator[Vector]:
        """One vector for each of the band's batches."""
        field = self._fields[node.name]
        if self._is_streamed:  # then `node` may be a slice of a struct
            field = narrowed(field, node)
        place = (node.name,)
        try:
            for values in _in_batches(self._live_values(field), field, self._band.batches):
                values = self._with_constants(values, field)
                _require_values(values, field, None, place)
                yield _under_rules(values, field, node, place)
        except NeedsNanosecondsError as error:
            raise _too_fine(error) from None

    def source_chunk(self, node: Node) -> SourceChunk | None:
        """The chunk that holds a leaf column, if neither the log nor a rule changes its values."""
        field = self._fields[node.name]
        has_constants = any(
            place[0] == node.name
            for group in self._band.source_groups
            for place, _ in group.part.constants
        )
        is_as_in_table = (field.scalar, field.required) == (node.scalar, node.required)
        if self._live is not None or has_constants or node.cast or not is_as_in_table:
            return None
        return self._reader.source_chunk(field)

    def folder_column(self, node: Node) -> Iterator[Vector]:
        return self._reader.folder_column(node)

    def _live_values(self, field: Node) -> Iterator[Vector]:
        start = 0
        for values in self._reader.column(field):
            if self._live is None:
                yield values
            else:
                live = np.flatnonzero(self._live[start : start + values.length])
                yield vec.take(values, field, live)
            start += values.length

    def _with_constants(self, values: Vector, field: Node) -> Vector:
        """One batch of a field, with the values that the log gives for parts that lack them."""

        def constants_of(group: SourceRowGroup) -> _Constants:
            constants = group.part.constants
            return {place[1:]: value for place, value in constants if place[0] == field.name}

        vectors = []
        start = 0
        for constants, groups in itertools.groupby(self._band.source_groups, constants_of):
            rows = values.length if self._is_streamed else sum(group.rows for group in groups)
            vector = values
            if rows != values.length:
                vector = vec.sliced(values, field, start, start + rows)
            for place, value in constants.items():
                vector = _filled(vector, field, place, value, None)
            vectors.append(vector)
            start += rows
        return vec.concat(vectors, field)


def _too_fine(error: NeedsNanosecondsError) -> RefusedError:
    return unsupported(f"nanoseconds in the microsecond column {dotted(error.place)!r}")


def _with_deleted_rows(band: Band) -> Band:
    """The band with all stored rows, in about as many batches as it has itself."""
    groups = []
    for group in band.source_groups:
        sizes = replace(group.sizes, rows=group.sizes.stored_rows, deleted=b"")
        groups.append(replace(group, sizes=sizes))
    rows = sum(group.rows for group in groups)
    batch_rows = rows * band.batches[0] // band.source_rows
    return Band.of(groups, equal_batches(rows, batch_rows))


def _live_rows(groups: Sequence[SourceRowGroup]) -> Mask | None:
    """Which of the row groups' stored rows are live. None if all are."""
    if not any(group.sizes.deleted for group in groups):
        return None
    masks = []
    for group in groups:
        mask = np.ones(group.sizes.stored_rows, np.bool_)
        mask[unpacked(group.sizes.deleted)] = False
        masks.append(mask)
    return np.concatenate(masks)


def _in_batches(vectors: Iterator[Vector], node: Node, batches: Sequence[int]) -> Iterator[Vector]:
    """The same values, in vectors of these lengths."""
    waiting: list[Vector] = []
    for rows in batches:
        while sum(vector.length for vector in waiting) < rows:
            waiting.append(next(vectors))
        values = vec.concat([vector for vector in waiting if vector.length], node)
        waiting = []
        if values.length > rows:
            waiting = [vec.sliced(values, node, rows, values.length)]
            values = vec.sliced(values, node, 0, rows)
        yield values


def _filled(values: Vector, node: Node, place: Place, value: bytes, above: Mask | None) -> Vector:
    """`values`, in which the leaf at `place` is `value` wherever its struct is not null."""
    if place:
        above = values.valid if node.kind == "struct" else None
        children = list(values.children)
        for n, child in enumerate(node.children):
            if child.name == place[0]:
                children[n] = _filled(children[n], child, place[1:], value, above)
        return replace(values, children=tuple(children))
    rows = values.length if above is None else int(above.sum())
    if node.scalar.physical == Physical.BYTE_ARRAY:
        leaf = Vector(rows, None, np.zeros(rows, np.int32), (), arr.string_array([value]), True)
    else:
        leaf = vec.fixed(np.frombuffer(value, vec.dtype_of(node.scalar)).repeat(rows))
    return vec.spread(leaf, node, above)


def _require_values(values: Vector, node: Node, above: Mask | None, place: Place) -> None:
    """A file can have nulls where the table allows none, and the output would lose them."""
    if node.required and values.valid is not None:
        nulls = ~values.valid if above is None else above & ~values.valid
        if nulls.any():
            raise RefusedError(
                f"column {dotted(place)!r} has nulls, which its table forbids", EXPORT
            )
    above = values.valid if node.kind == "struct" else None
    for child_values, child in zip(values.children, node.children, strict=True):
        _require_values(child_values, child, above, (*place, child.name))


def _under_rules(values: Vector, field: Node, node: Node, place: Place) -> Vector:
    """Values of the table's `field` as values of `node`, in which rules drop or cast fields."""
    if node.cast:
        return cast(values, field, node, place)
    if (field.kind, field.scalar) != (node.kind, node.scalar):
        raise RefusedError(
            f"column {dotted(place)!r} is {field} in the table, but was published as {node}",
            "Force the run.",
        )
    if not node.children:
        return values
    positions = {child.name: n for n, child in enumerate(field.children)}
    children = []
    for child in node.children:
        n = positions[child.name]
        child_place = (*place, child.name)
        children.append(_under_rules(values.children[n], field.children[n], child, child_place))
    return replace(values, children=tuple(children))
