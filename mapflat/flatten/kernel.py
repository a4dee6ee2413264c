"""The flattening kernel: one recursion over structs, lists, maps and unions. It does no I/O.

Each step takes a whole vector with its `Addresses`, which give the row and path of every element.
It hands the flat columns at and below it to a sink, and returns a mask of the *filled* elements:
those that put a value in some column. It returns None if all are filled. An element that is neither
null nor filled is empty, like `{}` or `[null]`. flatten/columns.py explains the roles of columns.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from msgspec import Struct

from mapflat.errors import RefusedError
from mapflat.flatten import json_numbers
from mapflat.flatten.addresses import Addresses, Grid, Scatter, count_bits
from mapflat.flatten.item_choice import ItemChooser, Selection
from mapflat.flatten.json_numbers import Numbers
from mapflat.flatten.json_writer import to_json
from mapflat.flatten.layout import Layout, Overflow
from mapflat.flatten.paths import Path, describe
from mapflat.flatten.plain_columns import count_plain, plain_cells
from mapflat.flatten.survey import Role, Survey
from mapflat.flatten.tables import Table
from mapflat.parquet import arrays as arr
from mapflat.parquet import vector as vec
from mapflat.parquet.arrays import Array, Mask
from mapflat.parquet.encoder import Cells
from mapflat.parquet.schema import Node, Place
from mapflat.parquet.swelling import require_memory_for_json
from mapflat.parquet.vector import Vector
from mapflat.tuning import DEFAULT_TUNING, Tuning

# Receives the flat columns that have a value, with the schema node that they came from. Small
# columns arrive several at once, concatenated.
Sink = Callable[[list[Path], Role, Node, Cells], None]
# Receives companion columns as bitmaps. Most are never needed, so it need not encode them.
BitSink = Callable[[list[Path], Role, Array], None]


class SplitStructs(Struct, frozen=True):
    """The structs that a slice of a wide struct shares with others, in the same rows."""

    continued: tuple[Place, ...] = ()  # those with more fields in the next slice
    # The rows that earlier slices have filled, by struct. None stands for all.
    filled: dict[Place, Mask | None] = {}

    def add(self, place: Place, filled: Mask | None) -> Mask | None:
        """The rows of a struct that this slice or an earlier one has filled."""
        if place in self.filled:
            earlier = self.filled.pop(place)
            filled = None if earlier is None or filled is None else earlier | filled
        if place in self.continued:
            self.filled[place] = filled
        return filled


class Flattener:
    """Flattens the fields of one table, and adds what it sees to `survey`.

    Without a `sink` it only surveys. It raises SwellingError if JSON text would take more than
    `memory` bytes, and RefusedError for a repeated key if the rules forbid that.
    """

    def __init__(
        self,
        table: Table,
        layout: Layout,
        survey: Survey,
        sink: Sink | None,
        bit_sink: BitSink | None = None,
        memory: int | None = None,
        *,
        tuning: Tuning = DEFAULT_TUNING,
        split: SplitStructs | None = None,
    ) -> None:
        self._split = split
        self._table = table
        self._layout = layout
        self._survey = survey
        self._sink = sink
        self._bit_sink = bit_sink
        self._memory = memory
        self._tuning = tuning
        self._chooser = ItemChooser(table, layout, survey, tuning)

    def flatten(self, field: Node, values: Vector) -> None:
        """Survey one top-level field, and pass its flat columns to the sinks."""
        path = (field.name,)
        if field.kind == "leaf":
            count_plain(self._survey, [path], values)
            if self._sink:
                cells = plain_cells(values)
                if cells.values.length:
                    self._sink([path], "value", field, cells)
        elif values.length:
            self._walk(field, values, Addresses([path], Grid(values.length, 1)), path)

    def _walk(
        self,
        node: Node,
        values: Vector,
        addresses: Addresses,
        place: Place,
        *,
        is_field: bool = False,
    ) -> Mask | None:
        """Emit the columns at and below `node`, and count its nulls and empties."""
        mode = self._table.at(place).mode
        filled = values.valid
        if node.kind == "leaf":
            self._emit("value", node, values, addresses, values.valid)
        elif mode == "keep":
            self._emit("kept", node, values, addresses, values.valid)
        elif mode == "json":
            self._emit_json("json", node, values, addresses, values.valid)
        elif node.kind == "struct":
            filled = self._struct(node, values, addresses, place)
            if self._split:
                filled = self._split.add(place, filled)
                if place in self._split.continued:  # its last slice counts it
                    return filled
        elif node.kind == "union":
            filled = self._union(node, values, addresses, place)
        else:
            filled = self._list_or_map(node, values, addresses, place)

        nulls = None
        if values.valid is not None:
            nulls = arr.both(addresses.existing, ~values.valid)
        empties = None
        can_be_empty = filled is not values.valid  # a value in one column is filled unless null
        if filled is not None and can_be_empty:
            empties = arr.both(values.valid, ~filled)
        # A struct's field is never absent, so a null there needs no companion to explain it.
        null_counts = self._mark("null", node, addresses, nulls, needs_companion=not is_field)
        empty_counts = self._mark("empty", node, addresses, empties, needs_companion=True)
        seen_counts = addresses.positions.counts(addresses.existing)
        for counts in zip(addresses.paths, seen_counts, null_counts, empty_counts, strict=True):
            self._survey.count(*counts)
        return filled

    def _mark(
        self,
        role: Role,
        node: Node,
        addresses: Addresses,
        marked: Mask | None,
        *,
        needs_companion: bool,
    ) -> list[int]:
        """Emit the companions for the marked nulls or empties, and count those by path."""
        if marked is None or not marked.any():
            return [0] * len(addresses.paths)
        if needs_companion and self._bit_sink and isinstance(addresses.positions, Grid):
            bitmaps = addresses.positions.bitmaps(marked)
            self._bit_sink(addresses.paths, role, bitmaps)
            return count_bits(bitmaps)
        if needs_companion:
            self._emit(role, node, vec.fixed(marked), addresses, marked)
        return addresses.positions.counts(marked)

    def _emit(
        self, role: Role, node: Node, values: Vector, addresses: Addresses, mask: Mask | None
    ) -> None:
        """Hand the elements in `mask`, or all, to the sink as a column for each path."""
        if self._sink is None:
            return
        # For values that stay nested, group their indexes by path, and then fetch the values.
        data = np.arange(values.length) if role == "kept" else values.data
        for batch in addresses.positions.columns(data, mask, self._tuning):
            if role == "kept":
                taken = vec.take(values, node, batch.data)
            else:
                taken = values.with_data(batch.data)
            paths = [addresses.paths[number] for number in batch.path_numbers]
            self._sink(paths, role, node, Cells(batch.present, taken))

    def _emit_json(
        self, role: Role, node: Node, values: Vector, addresses: Addresses, mask: Mask | None
    ) -> None:
        if self._sink is None:
            return
        if self._memory:
            require_memory_for_json(values, self._memory)
        self._emit(role, node, vec.pooled(to_json(values, node)), addresses, mask)

    def _emit_entries(
        self, role: Role, node: Node, containers: Vector, addresses: Addresses, mask: Mask
    ) -> None:
        """Emit the items in `mask` as a JSON column beside the columns of the others."""
        entries = vec.keep_items(containers, node, mask)
        has_any = entries.lengths > 0
        self._emit_json(role, node, entries, addresses, has_any)
        self._survey.extras.update((path, role) for path in addresses.paths_with(has_any))

    def _struct(
        self, node: Node, values: Vector, addresses: Addresses, place: Place
    ) -> Mask | None:
        filled = np.zeros(values.length, np.bool_)
        are_all_filled = False
        for field, child in zip(node.children, values.children, strict=True):
            below = addresses.of_field(field.name, values.valid)
            filled_below = self._walk(field, child, below, (*place, field.name), is_field=True)
            if filled_below is None:
                are_all_filled = True
            else:
                filled |= filled_below
        return None if are_all_filled else filled

    def _union(self, node: Node, values: Vector, addresses: Addresses, place: Place) -> Mask | None:
        number_tags = json_numbers.tags_of(node)
        if number_tags and self._table.at(place).merges_numbers:
            values = self._promote_integers(node, values, addresses, place, number_tags)
        filled = np.zeros(values.length, np.bool_)
        for tag, (choice, child) in enumerate(zip(node.children, values.children, strict=True)):
            if not child.length:
                continue
            has_tag = values.data == tag
            below = addresses.only(has_tag).of_field(choice.name, None)
            filled_below = self._walk(choice, child, below, (*place, choice.name))
            if filled_below is None:
                filled |= has_tag
            else:
                filled[has_tag] = filled_below
        return None if filled.all() else filled

    def _promote_integers(
        self, node: Node, values: Vector, addresses: Addresses, place: Place, tags: tuple[int, int]
    ) -> Vector:
        """Survey the numbers of parsed JSON, and make floats of integers as the layout says."""
        int_tag, float_tag = tags
        integers = values.children[int_tag]
        seen = self._survey.numbers.setdefault(place, Numbers())
        if values.children[float_tag].length:
            seen.floats |= addresses.paths_with(values.data == float_tag)
        if not integers.length:
            return values
        is_integer = values.data == int_tag
        fits_a_double = is_integer.copy()
        integers_that_fit = json_numbers.fit_a_double(integers.data)
        if not integers_that_fit.all():
            fits_a_double[is_integer] = integers_that_fit
            seen.too_large |= addresses.paths_with(is_integer & ~fits_a_double)
        fitting = addresses.paths_with(fits_a_double)
        promoted = fitting & self._layout.get(place, Overflow()).promoted
        seen.unpromoted |= fitting - promoted
        seen.promoted |= promoted
        if not promoted:
            return values
        is_promoted = np.array([path in promoted for path in addresses.paths])
        to_promote = (fits_a_double & is_promoted[addresses.positions.path_numbers])[is_integer]
        values, were_integers = json_numbers.promote(values, tags, to_promote)
        floats = addresses.only(values.data == float_tag).of_field(json_numbers.FLOAT, None)
        marks = vec.fixed(were_integers)
        self._emit("integer", node.children[float_tag], marks, floats, were_integers)
        return values

    def _list_or_map(
        self, node: Node, containers: Vector, addresses: Addresses, place: Place
    ) -> Mask | None:
        selection = self._chooser.choose(node, containers, addresses, place)
        if selection is None:  # no item gets a column
            self._emit_json("json", node, containers, addresses, containers.valid)
            return containers.valid
        if selection.has_column is not None:
            self._emit_entries("other", node, containers, addresses, ~selection.has_column)

        item_place = (*place, node.item.name)
        items = _selected_items(containers, node, selection.has_column)
        # A fast path, which also proves that no key repeats.
        grid = selection.addresses.on_grid(items) if node.item.kind == "leaf" else None
        if grid:
            grid_addresses, grid_values = grid
            self._walk(node.item, grid_values, grid_addresses, item_place)
            return _filled_containers(containers, items.valid, selection.has_column)

        repeated = vec.NOTHING
        if node.kind == "map" and isinstance(selection.addresses.positions, Scatter):
            repeated = selection.addresses.positions.repeated()
        if len(repeated):
            selection = self._without_shadowed(node, containers, addresses, selection, repeated)
            items = _selected_items(containers, node, selection.has_column)
        filled_items = self._walk(node.item, items, selection.addresses, item_place)
        return _filled_containers(containers, filled_items, selection.has_column)

    def _without_shadowed(
        self, node: Node, maps: Vector, addresses: Addresses, selection: Selection, repeated: Array
    ) -> Selection:
        """Emit as JSON the `repeated` entries, whose key comes again later in the same map."""
        path_numbers = selection.addresses.positions.path_numbers
        if self._table.refuse_duplicates:
            path = selection.addresses.paths[path_numbers[repeated[0]]]
            raise RefusedError(
                f"the key of {describe(self._table.root, path)} occurs twice in one row",
                'Correct the source, or set duplicate_keys = "last".',
            )
        self._survey.shadowed += len(repeated)
        is_last = np.ones(len(path_numbers), np.bool_)
        is_last[repeated] = False
        is_shadowed = ~is_last
        if selection.has_column is not None:
            is_shadowed = np.zeros(len(selection.has_column), np.bool_)
            is_shadowed[selection.has_column] = ~is_last
        self._emit_entries("shadowed", node, maps, addresses, is_shadowed)
        return Selection(
            selection.addresses.only(is_last), arr.both(selection.has_column, ~is_shadowed)
        )


def _selected_items(containers: Vector, node: Node, has_column: Mask | None) -> Vector:
    """The items of lists, or the values of maps. Only those that have a column."""
    items = containers.children[-1]
    return items if has_column is None else vec.take(items, node.item, np.flatnonzero(has_column))


def _filled_containers(
    containers: Vector, filled_items: Mask | None, has_column: Mask | None
) -> Mask | None:
    """The containers with a filled item, given which items with a column are filled."""
    filled = containers.lengths > 0
    if filled_items is not None and filled.any():
        if has_column is not None:
            filled_selected = filled_items
            filled_items = ~has_column  # these went to a JSON column
            filled_items[has_column] = filled_selected
        first_items = containers.data[:-1][filled]  # `data` has the offsets
        filled[filled] = np.logical_or.reduceat(filled_items, first_items)
    return None if filled.all() else filled
