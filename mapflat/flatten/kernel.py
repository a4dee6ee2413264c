"""The flattening kernel: one recursion over structs, lists, maps and unions. It does no I/O.

Each step takes a whole vector with the `Addresses` of its elements, hands the flat columns at and
below it to a sink, and returns which elements were *filled*: those that put a value in some column.
None stands for all. An element that is neither null nor filled is empty, like `{}` or `[null]`.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from mapflat.errors import RefusedError
from mapflat.flatten import json_numbers
from mapflat.flatten.addresses import Addresses, Grid, Scatter, count_bits
from mapflat.flatten.item_choice import ChosenItems, ItemChooser
from mapflat.flatten.json_numbers import Numbers
from mapflat.flatten.json_writer import to_json
from mapflat.flatten.layout import Layout, Overflow
from mapflat.flatten.paths import Path, describe
from mapflat.flatten.plain_columns import count_plain, plain_cells
from mapflat.flatten.survey import Role, Survey
from mapflat.flatten.tables import Table
from mapflat.parquet import vector as vec
from mapflat.parquet.encoder import Cells
from mapflat.parquet.schema import Node, Place
from mapflat.parquet.swelling import require_memory_for_json
from mapflat.parquet.vector import Array, Mask, Vector
from mapflat.tuning import DEFAULT_TUNING, Tuning

# Receives the flat columns that have a value, with the schema node that they came from. Short
# ones come several at once, end to end.
Sink = Callable[[list[Path], Role, Node, Cells], None]
# Receives companion columns as bitmaps. Most are never needed, so it need not encode them.
BitSink = Callable[[list[Path], Role, Array], None]


class Flattener:
    """Flattens the fields of one table, and adds what it sees to `survey`.

    Without a `sink` it only surveys. With `memory`, strings that would take more than that as JSON
    raise SwellingError.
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
    ) -> None:
        self._table = table
        self._layout = layout
        self._survey = survey
        self._sink = sink
        self._bit_sink = bit_sink
        self._memory = memory
        self._tuning = tuning
        self._chooser = ItemChooser(table, layout, survey, tuning)

    def flatten(self, field: Node, values: Vector) -> None:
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
        self, node: Node, values: Vector, at: Addresses, place: Place, *, is_field: bool = False
    ) -> Mask | None:
        """Emit the columns at and below `node`, and count its blanks. Gives the filled elements."""
        mode = self._table.at(place).mode
        filled = values.valid
        if node.kind == "leaf":
            self._emit("value", node, values, at, values.valid)
        elif mode == "keep":
            self._emit("kept", node, values, at, values.valid)
        elif mode == "json":
            self._emit_json("json", node, values, at, values.valid)
        elif node.kind == "struct":
            filled = self._struct(node, values, at, place)
        elif node.kind == "union":
            filled = self._union(node, values, at, place)
        else:
            filled = self._list_or_map(node, values, at, place)

        nulls = None
        if values.valid is not None:
            nulls = vec.both(at.existing, ~values.valid)
        empties = None
        if filled is not None and filled is not values.valid:
            empties = vec.both(values.valid, ~filled)
        # A struct's field is never absent, so a null there needs no companion to explain it.
        null_counts = self._mark("null", node, at, nulls, needs_companion=not is_field)
        empty_counts = self._mark("empty", node, at, empties, needs_companion=True)
        seen_counts = at.cells.counts(at.existing)
        for counts in zip(at.paths, seen_counts, null_counts, empty_counts, strict=True):
            self._survey.count(*counts)
        return filled

    def _mark(
        self, role: Role, node: Node, at: Addresses, marked: Mask | None, *, needs_companion: bool
    ) -> list[int]:
        """Emit the companions for one kind of blank, and give the number of blanks by path."""
        if marked is None or not marked.any():
            return [0] * len(at.paths)
        if needs_companion and self._bit_sink and isinstance(at.cells, Grid):
            bitmaps = at.cells.bitmaps(marked)
            self._bit_sink(at.paths, role, bitmaps)
            return count_bits(bitmaps)
        if needs_companion:
            self._emit(role, node, vec.fixed(marked), at, marked)
        return at.cells.counts(marked)

    def _emit(
        self, role: Role, node: Node, values: Vector, at: Addresses, chosen: Mask | None
    ) -> None:
        """Hand the chosen elements to the sink, as a column for each path."""
        if self._sink is None:
            return
        # Nested values cannot be transposed, so their positions are.
        data = np.arange(values.length) if role == "kept" else values.data
        for batch in at.cells.columns(data, chosen, self._tuning):
            if role == "kept":
                taken = vec.take(values, node, batch.data)
            else:
                taken = values.with_data(batch.data)
            paths = [at.paths[number] for number in batch.path_numbers]
            self._sink(paths, role, node, Cells(batch.present, taken))

    def _emit_json(
        self, role: Role, node: Node, values: Vector, at: Addresses, chosen: Mask | None
    ) -> None:
        if self._sink is None:
            return
        if self._memory:
            require_memory_for_json(values, self._memory)
        self._emit(role, node, vec.pooled(to_json(values, node)), at, chosen)

    def _emit_entries(
        self, role: Role, node: Node, containers: Vector, at: Addresses, chosen: Mask
    ) -> None:
        """Emit the chosen items as a JSON column beside the columns of the others."""
        entries = vec.keep_items(containers, node, chosen)
        has_any = entries.lengths > 0
        self._emit_json(role, node, entries, at, has_any)
        self._survey.extras.update((path, role) for path in at.paths_with(has_any))

    def _struct(self, node: Node, values: Vector, at: Addresses, place: Place) -> Mask | None:
        filled = np.zeros(values.length, np.bool_)
        are_all_filled = False
        for field, child in zip(node.children, values.children, strict=True):
            below = at.of_field(field.name, values.valid)
            filled_below = self._walk(field, child, below, (*place, field.name), is_field=True)
            if filled_below is None:
                are_all_filled = True
            else:
                filled |= filled_below
        return None if are_all_filled else filled

    def _union(self, node: Node, values: Vector, at: Addresses, place: Place) -> Mask | None:
        number_tags = json_numbers.tags_of(node)
        if number_tags and self._table.at(place).merges_numbers:
            values = self._promote_integers(node, values, at, place, number_tags)
        filled = np.zeros(values.length, np.bool_)
        for tag, (choice, child) in enumerate(zip(node.children, values.children, strict=True)):
            if not child.length:
                continue
            has_tag = values.data == tag
            below = at.only(has_tag).of_field(choice.name, None)
            filled_below = self._walk(choice, child, below, (*place, choice.name))
            if filled_below is None:
                filled |= has_tag
            else:
                filled[has_tag] = filled_below
        return None if filled.all() else filled

    def _promote_integers(
        self, node: Node, values: Vector, at: Addresses, place: Place, tags: tuple[int, int]
    ) -> Vector:
        """Survey the numbers of parsed JSON, and make floats of integers as the layout says."""
        int_tag, float_tag = tags
        integers = values.children[int_tag]
        seen = self._survey.numbers.setdefault(place, Numbers())
        if values.children[float_tag].length:
            seen.floats |= at.paths_with(values.data == float_tag)
        if not integers.length:
            return values
        is_integer = values.data == int_tag
        fits_a_double = is_integer.copy()
        integers_that_fit = json_numbers.fit_a_double(integers.data)
        if not integers_that_fit.all():
            fits_a_double[is_integer] = integers_that_fit
            seen.too_large |= at.paths_with(is_integer & ~fits_a_double)
        fitting = at.paths_with(fits_a_double)
        promoted = fitting & self._layout.get(place, Overflow()).promoted
        seen.unpromoted |= fitting - promoted
        seen.promoted |= promoted
        if not promoted:
            return values
        is_promoted = np.array([path in promoted for path in at.paths])
        chosen = (fits_a_double & is_promoted[at.cells.path_numbers])[is_integer]
        values, were_integers = json_numbers.promote(values, tags, chosen)
        floats = at.only(values.data == float_tag).of_field(json_numbers.FLOAT, None)
        marks = vec.fixed(were_integers)
        self._emit("integer", node.children[float_tag], marks, floats, were_integers)
        return values

    def _list_or_map(
        self, node: Node, containers: Vector, at: Addresses, place: Place
    ) -> Mask | None:
        chosen = self._chooser.choose(node, containers, at, place)
        if chosen is None:
            self._emit_json("json", node, containers, at, containers.valid)
            return containers.valid
        if chosen.kept is not None:
            self._emit_entries("other", node, containers, at, ~chosen.kept)

        item_place = (*place, node.item.name)
        items = _kept_items(containers, node, chosen.kept)
        on_grid = chosen.addresses.on_grid(items) if node.item.kind == "leaf" else None
        if on_grid:
            grid_addresses, grid_values = on_grid
            self._walk(node.item, grid_values, grid_addresses, item_place)
            return _filled_containers(containers, items.valid, chosen.kept)

        repeated = vec.NOTHING
        if node.kind == "map" and isinstance(chosen.addresses.cells, Scatter):
            repeated = chosen.addresses.cells.repeated()
        if len(repeated):
            chosen = self._without_shadowed(node, containers, at, chosen, repeated)
            items = _kept_items(containers, node, chosen.kept)
        filled_items = self._walk(node.item, items, chosen.addresses, item_place)
        return _filled_containers(containers, filled_items, chosen.kept)

    def _without_shadowed(
        self, node: Node, maps: Vector, at: Addresses, chosen: ChosenItems, repeated: Array
    ) -> ChosenItems:
        """Emit as JSON the `repeated` entries, whose key comes again later in the same map."""
        path_numbers = chosen.addresses.cells.path_numbers
        if self._table.refuse_duplicates:
            path = chosen.addresses.paths[path_numbers[repeated[0]]]
            raise RefusedError(
                f"the key of {describe(self._table.root, path)} occurs twice in one row",
                'Correct the source, or set duplicate_keys = "last".',
            )
        self._survey.shadowed += len(repeated)
        is_last = np.ones(len(path_numbers), np.bool_)
        is_last[repeated] = False
        is_shadowed = ~is_last
        if chosen.kept is not None:
            is_shadowed = np.zeros(len(chosen.kept), np.bool_)
            is_shadowed[chosen.kept] = ~is_last
        self._emit_entries("shadowed", node, maps, at, is_shadowed)
        return ChosenItems(chosen.addresses.only(is_last), vec.both(chosen.kept, ~is_shadowed))


def _kept_items(containers: Vector, node: Node, kept: Mask | None) -> Vector:
    """The items of lists, or the values of maps. `kept` chooses some of them."""
    items = containers.children[-1]
    return items if kept is None else vec.take(items, node.item, np.flatnonzero(kept))


def _filled_containers(
    containers: Vector, filled_items: Mask | None, kept: Mask | None
) -> Mask | None:
    """The containers with a filled item, given which of the `kept` items are filled."""
    filled = containers.lengths > 0
    if filled_items is not None and filled.any():
        if kept is not None:
            filled_kept_items = filled_items
            filled_items = ~kept  # these went to a JSON column
            filled_items[kept] = filled_kept_items
        filled[filled] = np.logical_or.reduceat(filled_items, containers.data[:-1][filled])
    return None if filled.all() else filled
