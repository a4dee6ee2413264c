"""The flattening kernel: one recursion over structs, lists, maps and unions."""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np

from mapflat.errors import RefusedError
from mapflat.flatten import json_numbers
from mapflat.flatten import layout as layouts
from mapflat.flatten.items import Items
from mapflat.flatten.json_numbers import Numbers
from mapflat.flatten.json_writer import to_json
from mapflat.flatten.layout import Layout, Spill
from mapflat.flatten.level import Grid, Level, Scatter, count_bits
from mapflat.flatten.paths import Path, describe
from mapflat.flatten.rare_keys import sift
from mapflat.flatten.survey import KeyCounts, Role, Survey
from mapflat.flatten.tables import Table
from mapflat.parquet import vector as vec
from mapflat.parquet.encoder import Cells
from mapflat.parquet.schema import Node, Place
from mapflat.parquet.swelling import require_room_to_spell
from mapflat.parquet.vector import Array, Mask, Vector
from mapflat.tuning import DEFAULT_TUNING, Tuning

# Receives the flat columns that have a value, with the schema node that they came from. Short
# ones come several at once, end to end.
Sink = Callable[[list[Path], Role, Node, Cells], None]
# Receives companion columns as rows of bits. Most are never needed, so it need not encode them.
BitSink = Callable[[list[Path], Role, Array], None]


class Flattener:
    """Flattens the fields of one table, and adds what it sees to `survey`."""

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
        """With `memory`, strings that would take more than that as JSON raise SwellingError."""
        self._memory = memory
        self._tuning = tuning
        self._table = table
        self._layout = layout
        self._survey = survey
        self._sink = sink
        self._bit_sink = bit_sink

    def flatten(self, field: Node, values: Vector) -> None:
        path = (field.name,)
        if field.kind == "leaf":  # flat already
            own = values.data if values.valid is None else values.data[values.valid]
            if self._sink and len(own):
                self._sink([path], "value", field, Cells(values.valid, values.with_data(own)))
            self._survey.count(path, values.length, values.length - len(own), 0)
        elif values.length:
            self._walk(field, values, Level([path], Grid(values.length, 1)), path, mark_nulls=True)

    def _walk(
        self, node: Node, values: Vector, level: Level, place: Place, *, mark_nulls: bool
    ) -> Mask | None:
        """Emit the columns at and below `node`. Gives the elements that put a value in one."""
        mode = self._table.at(place).mode
        if node.kind == "leaf" or mode == "keep":
            self._emit(
                "value" if node.kind == "leaf" else "kept", node, values, level, values.valid
            )
            filled = values.valid
        elif mode == "json":
            filled = self._emit_json("json", node, values, level, values.valid)
        elif node.kind == "struct":
            filled = self._struct(node, values, level, place)
        elif node.kind == "union":
            filled = self._union(node, values, level, place)
        else:
            filled = self._collection(node, values, level, place)

        nulls = None if values.valid is None else vec.both(level.live, ~values.valid)
        empties = None
        if filled is not None and filled is not values.valid:
            empties = vec.both(values.valid, ~filled)
        counts = (
            level.cells.counts(level.live),
            self._mark("null", node, level, nulls, emit=mark_nulls),
            self._mark("empty", node, level, empties, emit=True),
        )
        for path, *tally in zip(level.paths, *counts, strict=True):
            self._survey.count(path, *tally)
        return filled

    def _mark(
        self, role: Role, node: Node, level: Level, marked: Mask | None, *, emit: bool
    ) -> list[int]:
        """Count blanks of one kind, and emit the companion columns that may prove necessary."""
        if marked is None or not marked.any():
            return [0] * len(level.paths)
        if emit and self._bit_sink and isinstance(level.cells, Grid):
            self._bit_sink(level.paths, role, bits := level.cells.bits(marked))
            return count_bits(bits)
        if emit:
            self._emit(role, node, vec.fixed(marked), level, marked)
        return level.cells.counts(marked)

    def _emit(
        self, role: Role, node: Node, values: Vector, level: Level, chosen: Mask | None
    ) -> None:
        if self._sink is None:
            return
        data = np.arange(values.length) if role == "kept" else values.data
        for slots, present, own in level.cells.columns(data, chosen, self._tuning):
            taken = vec.take(values, node, own) if role == "kept" else values.with_data(own)
            self._sink([level.paths[slot] for slot in slots], role, node, Cells(present, taken))

    def _emit_json(
        self, role: Role, node: Node, values: Vector, level: Level, chosen: Mask | None
    ) -> Mask | None:
        if self._sink is not None:
            if self._memory:
                require_room_to_spell(values, self._memory)
            self._emit(role, node, vec.pooled(to_json(values, node)), level, chosen)
        return chosen

    def _struct(self, node: Node, values: Vector, level: Level, place: Place) -> Mask | None:
        filled: Mask | None = np.zeros(values.length, np.bool_)
        for field, child in zip(node.children, values.children, strict=True):
            below = level.field(field.name, values.valid)
            # A field is never absent, so a null there needs no companion to explain it.
            found = self._walk(field, child, below, (*place, field.name), mark_nulls=False)
            filled = None if filled is None or found is None else filled | found
        return filled

    def _union(self, node: Node, values: Vector, level: Level, place: Place) -> Mask | None:
        filled = np.zeros(values.length, np.bool_)
        if (tags := json_numbers.tags_of(node)) and self._table.at(place).merges_numbers:
            values = self._promote_integers(node, values, level, place, tags)
        for tag, (choice, child) in enumerate(zip(node.children, values.children, strict=True)):
            if child.length:
                below = level.only(chosen := values.data == tag).field(choice.name, None)
                found = self._walk(choice, child, below, (*place, choice.name), mark_nulls=True)
                if found is None:
                    filled |= chosen
                else:
                    filled[chosen] = found
        return None if filled.all() else filled

    def _promote_integers(
        self, node: Node, values: Vector, level: Level, place: Place, tags: tuple[int, int]
    ) -> Vector:
        """Survey the numbers of parsed JSON, and make floats of integers as the layout says."""
        int_tag, float_tag = tags
        integers = values.children[int_tag]
        seen = self._survey.numbers.setdefault(place, Numbers())
        if values.children[float_tag].length:
            seen.floats |= _paths_of(level, values.data == float_tag)
        if not integers.length:
            return values

        is_integer = values.data == int_tag
        fits = is_integer.copy()
        if not (own_fit := json_numbers.fit_a_double(integers.data)).all():
            fits[is_integer] = own_fit
            seen.too_large |= _paths_of(level, is_integer & ~fits)
        fitting = _paths_of(level, fits)
        promoted = fitting & self._layout.get(place, Spill()).promoted
        seen.unpromoted |= fitting - promoted
        seen.promoted |= promoted
        if not promoted:
            return values

        is_promoted = np.array([path in promoted for path in level.paths])
        chosen = (fits & is_promoted[level.cells.slots])[is_integer]
        values, were_integers = json_numbers.promote(values, tags, chosen)
        floats = level.only(values.data == float_tag).field(json_numbers.FLOAT, None)
        marks = vec.fixed(were_integers)
        self._emit("integer", node.children[float_tag], marks, floats, were_integers)
        return values

    def _collection(self, node: Node, values: Vector, level: Level, place: Place) -> Mask | None:
        items, numbers, paths, spill = self._choose(node, values, level, place)
        if spill and not spill.promoted:
            return self._emit_json("json", node, values, level, values.valid)
        below, kept = items.level(numbers, paths)
        if kept is not None:
            self._emit_entries("other", node, values, level, ~kept)
        item, item_place = _some(values.children[-1], node.item, kept), (*place, node.item.name)
        if node.item.kind == "leaf" and (gridded := below.as_grid(item)):
            self._walk(node.item, gridded[1], gridded[0], item_place, mark_nulls=True)
            found = item.valid
        else:
            if (
                isinstance(below.cells, Scatter)
                and node.kind == "map"
                and len(repeated := below.cells.repeated())
            ):
                below, kept = self._set_aside(repeated, node, values, level, below, kept)
                item = _some(values.children[-1], node.item, kept)
            found = self._walk(node.item, item, below, item_place, mark_nulls=True)
        if found is not None and kept is not None:
            found, inner = ~kept, found  # entries that went to JSON are values too
            found[kept] = inner
        filled = values.lengths > 0
        if found is not None and filled.any():
            filled[filled] = np.logical_or.reduceat(found, values.data[:-1][filled])
        return None if filled.all() else filled

    def _choose(
        self, node: Node, values: Vector, level: Level, place: Place
    ) -> tuple[Items, Array, list[Path], Spill | None]:
        """Survey a list or map, and choose the paths that become columns."""
        table, rows = self._table, level.cells.height
        spill, limit = self._layout.get(place), table.room_for(place, node, table.max_columns)
        # A key below this in every unit is far from frequent in the whole.
        frequent, watched = layouts.FREQUENT * rows / 4, spill.watched if spill else frozenset()
        sifted = None
        if node.kind == "map":
            sifted = sift(
                values.children[0], node.key.scalar, limit, frequent, watched, self._tuning
            )
        items = Items(node, values, level, sifted)
        keys_seen = KeyCounts(limit, None, items.longest)
        paths: list[Path] = []
        if not sifted and len(items.used) <= limit:
            keys_seen.paths = set(paths := items.paths(items.used))
        treatment = table.at(place)
        if treatment.min_density and paths:
            _count_frequent(items, keys_seen, paths, watched, least=0)
        elif treatment.min_density or node.kind == "map":
            _count_frequent(items, keys_seen, paths, watched, frequent)
        # Once a unit's earlier slices have had too many paths, columns would be made in vain.
        earlier = self._survey.key_counts.get(place)
        has_overflowed = earlier is not None and earlier.paths is None
        if not spill and (
            has_overflowed or layouts.overflows(table, place, node, keys_seen, table.max_columns)
        ):
            spill = layouts.spill_of(keys_seen, rows, keys_seen.limit, treatment)
        keys_seen.choices = {spill.promoted if spill else None}
        self._survey.note(place, keys_seen)
        if not spill:
            return items, items.used, paths, None
        numbers = items.find(spill.promoted)
        return items, numbers, items.paths(numbers), spill

    def _set_aside(
        self,
        repeated: Array,
        node: Node,
        values: Vector,
        level: Level,
        below: Level,
        kept: Mask | None,
    ) -> tuple[Level, Mask | None]:
        """Take out of `below` the entries whose key comes again in the same map."""
        if self._table.refuse_duplicates:
            path = below.paths[below.cells.slots[repeated[0]]]
            raise RefusedError(
                f"the key of {describe(self._table.root, path)} occurs twice in one row",
                'Correct the source, or set duplicate_keys = "last".',
            )
        self._survey.shadowed += len(repeated)
        last = np.ones(len(below.cells.slots), np.bool_)
        last[repeated] = False
        shadowed = np.zeros(values.data[-1], np.bool_)
        shadowed[slice(None) if kept is None else kept] = ~last
        self._emit_entries("shadowed", node, values, level, shadowed)
        return below.only(last), vec.both(kept, ~shadowed)

    def _emit_entries(
        self, role: Role, node: Node, values: Vector, level: Level, chosen: Mask
    ) -> None:
        entries = vec.keep_items(values, node, chosen)
        self._emit_json(role, node, entries, level, has_any := entries.lengths > 0)
        counted = zip(level.paths, level.cells.counts(has_any), strict=True)
        self._survey.extras.update((path, role) for path, count in counted if count)


def _paths_of(level: Level, chosen: Mask) -> set[Path]:
    """The paths that have any of the chosen elements."""
    return set(itertools.compress(level.paths, level.cells.counts(chosen)))


def _some(items: Vector, node: Node, kept: Mask | None) -> Vector:
    return items if kept is None else vec.take(items, node, np.flatnonzero(kept))


def _count_frequent(
    items: Items,
    keys_seen: KeyCounts,
    all_paths: list[Path],
    watched: frozenset[Path],
    least: float,
) -> None:
    """Count the keys that might be frequent in the dataset as a whole; bound the rest."""
    counts = items.counts.take(items.used)
    frequent = counts >= least
    if frequent.all() and all_paths:
        keys_seen.counts = dict(zip(all_paths, counts.tolist(), strict=True))
        return
    frequent |= np.isin(items.used, items.find(watched))
    keys_seen.counts = dict.fromkeys(watched, 0)
    keys_seen.counts.update(
        zip(items.paths(items.used[frequent]), counts[frequent].tolist(), strict=True)
    )
    if floor := int(counts[~frequent].max(initial=items.sifted.floor if items.sifted else 0)):
        keys_seen.floor, keys_seen.floors_counted = floor, dict.fromkeys(keys_seen.counts, floor)
