"""The schema as a tree of fields, with what a survey says of each."""

from __future__ import annotations

from collections import Counter, defaultdict

from mapflat.flatten.layout import Layout
from mapflat.flatten.paths import Path, Step, step_into, step_order
from mapflat.flatten.survey import Survey, Tally
from mapflat.operations.drift import type_text
from mapflat.operations.inspect.records import Field, Key, Keys, Lengths
from mapflat.parquet.schema import Node, Place

_DIGITS = 6


class Tree:
    """A survey counts by path. Here the paths of one place in the schema are added up."""

    def __init__(self, root: Node, survey: Survey, layout: Layout) -> None:
        self._survey = survey
        self._layout = layout
        self._totals: dict[Place, Tally] = defaultdict(Tally)
        # For each list or map: the items at each index, or with each key.
        self._items: dict[Place, Counter[Step]] = defaultdict(Counter)
        nodes: dict[Path, tuple[Place, Node]] = {(c.name,): ((c.name,), c) for c in root.children}
        for path in sorted(survey.tallies, key=len):
            tally = survey.tallies[path]
            if path not in nodes:
                above, parent = nodes[path[:-1]]
                node = step_into(parent, path[-1])
                nodes[path] = (*above, node.name), node
                self._items[above][path[-1]] += tally.seen
            total = self._totals[nodes[path][0]]
            total.seen += tally.seen
            total.null += tally.null

    def field(self, node: Node, above: Place = ()) -> Field:
        place = (*above, node.name)
        total = self._totals[place]
        filled = total.seen - total.null
        known = filled and place in self._survey.key_counts
        below = node.children[1:] if node.kind == "map" and not node.key.children else node.children
        return Field(
            node.name,
            type_text(node),
            node.required,
            round(total.null / total.seen, _DIGITS) if total.seen else None,
            self._keys(node, place, filled) if known and node.kind == "map" else None,
            self._lengths(place, filled) if known and node.kind == "list" else None,
            tuple(self.field(child, place) for child in below),
        )

    def _keys(self, node: Node, place: Place, maps: int) -> Keys:
        counts = self._items[place]
        ordered = sorted(counts, key=lambda key: (-counts[key], step_order(node, key)))
        found = tuple(Key(str(key), round(counts[key] / maps, _DIGITS)) for key in ordered)
        if place in self._layout:
            keys_seen = self._survey.key_counts[place]
            return Keys(
                found, len(keys_seen.paths) - 1 if keys_seen.paths else keys_seen.limit, None
            )
        density = round(counts.total() / len(counts) / maps, _DIGITS) if counts else None
        return Keys(found, None, density)

    def _lengths(self, place: Place, lists: int) -> Lengths:
        counts, most = self._items[place], self._survey.key_counts[place].longest
        if place in self._layout:
            return Lengths(None, None, most)
        least = sum(count == lists for count in counts.values())
        return Lengths(least, round(counts.total() / lists, _DIGITS), most)
