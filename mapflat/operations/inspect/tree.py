"""The schema as a tree of fields, with what a survey says of each."""

from __future__ import annotations

from collections import Counter, defaultdict

from mapflat.flatten.layout import Layout
from mapflat.flatten.paths import Path, Step, step_into, step_order
from mapflat.flatten.survey import PathCounts, Survey
from mapflat.operations.drift import type_text
from mapflat.operations.inspect.records import InspectedField, ListLengths, MapKey, MapKeys
from mapflat.parquet.schema import Node, Place

_DIGITS = 6


class SurveyedSchema:
    """A survey's counts, added up over all the paths that lead to one place in the schema."""

    def __init__(self, root: Node, survey: Survey, layout: Layout) -> None:
        self._survey = survey
        self._layout = layout
        self._totals: dict[Place, PathCounts] = defaultdict(PathCounts)
        # For each list or map: the items at each index, or with each key.
        self._items: dict[Place, Counter[Step]] = defaultdict(Counter)
        nodes: dict[Path, tuple[Place, Node]] = {(c.name,): ((c.name,), c) for c in root.children}
        for path in sorted(survey.path_counts, key=len):
            counts = survey.path_counts[path]
            if path not in nodes:
                above, parent = nodes[path[:-1]]
                node = step_into(parent, path[-1])
                nodes[path] = (*above, node.name), node
                self._items[above][path[-1]] += counts.seen
            total = self._totals[nodes[path][0]]
            total.seen += counts.seen
            total.null += counts.null

    def field(self, node: Node, above: Place = ()) -> InspectedField:
        place = (*above, node.name)
        total = self._totals[place]
        filled = total.seen - total.null
        is_counted = filled > 0 and place in self._survey.key_counts
        has_plain_keys = node.kind == "map" and not node.key.children
        children = (node.item,) if has_plain_keys else node.children
        return InspectedField(
            name=node.name,
            type=type_text(node),
            required=node.required,
            nulls=round(total.null / total.seen, _DIGITS) if total.seen else None,
            keys=self._keys(node, place, filled) if is_counted and node.kind == "map" else None,
            lengths=self._lengths(place, filled) if is_counted and node.kind == "list" else None,
            children=tuple(self.field(child, place) for child in children),
        )

    def _keys(self, node: Node, place: Place, maps: int) -> MapKeys:
        counts = self._items[place]
        ordered = sorted(counts, key=lambda key: (-counts[key], step_order(node, key)))
        keys = tuple(MapKey(str(key), round(counts[key] / maps, _DIGITS)) for key in ordered)
        if place in self._layout:
            keys_seen = self._survey.key_counts[place]
            more_than = len(keys_seen.paths) - 1 if keys_seen.paths else keys_seen.limit
            return MapKeys(keys, more_than=more_than, density=None)
        density = round(counts.total() / len(counts) / maps, _DIGITS) if counts else None
        return MapKeys(keys, more_than=None, density=density)

    def _lengths(self, place: Place, lists: int) -> ListLengths:
        counts = self._items[place]
        most = self._survey.key_counts[place].longest
        if place in self._layout:
            return ListLengths(None, None, most)
        least = sum(count == lists for count in counts.values())
        return ListLengths(least, round(counts.total() / lists, _DIGITS), most)
