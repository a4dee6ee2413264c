"""Columns that the defaults would make hard to query, each with a rule and what it changes."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator

from mapflat.flatten.name_style import snake_case
from mapflat.flatten.preferred_names import preferred_names
from mapflat.operations.plan.json_text import json_text_columns
from mapflat.operations.plan.lists_and_maps import Collection, collections_of, columns_at
from mapflat.operations.plan.records import Advice
from mapflat.operations.surveying import Surveyed
from mapflat.parquet.schema import Node, Place, dotted
from mapflat.pipeline.discover.stage import SourceSchema
from mapflat.pipeline.job import Job
from mapflat.targets.formats import rules_for
from mapflat.targets.types import sql_type
from mapflat.text import counted, size_text

_SHORTEST_EMBEDDING = 32
# Fewer columns than this are no burden, however empty they are.
_MANY_COLUMNS = 24
_RAGGED_DENSITY = 1 / 3
_LEAST_DENSITY = 0.01
# A data frame takes about this much for a cell, whether it is null or not.
_BYTES_FOR_EACH_CELL = 8
_WORD = re.compile(r"[^\W\d]\w*")


def advice_for(job: Job, source: SourceSchema, surveyed: Surveyed) -> tuple[Advice, ...]:
    adviser = _Adviser(job, source, surveyed)
    return (*adviser.on_names(), *adviser.on_lists_and_maps(), *adviser.on_json_text())


class _Adviser:
    """Gives one dataset's advice. A column whose rule has an action gets none: that is decided."""

    def __init__(self, job: Job, source: SourceSchema, surveyed: Surveyed) -> None:
        self._job = job
        self._source = source
        self._surveyed = surveyed
        self._settings = job.settings
        self._target = rules_for(job.settings)
        self._names = Counter(dotted(place) for place, _ in source.root.walk())

    def _can_take_rule(self, place: Place) -> bool:
        """Whether the place has no action yet, and a dotted path that names nothing else."""
        name = dotted(place)
        return self._names[name] == 1 and self._settings.rule(name).action is None

    def _has_density(self, name: str) -> bool:
        return bool(self._settings.min_density) or self._settings.rule(name).min_density is not None

    def on_lists_and_maps(self) -> Iterator[Advice]:
        surveyed = self._surveyed
        for table, flat in zip(surveyed.spec.tables, surveyed.tables, strict=True):
            advised: list[Place] = []
            for collection in collections_of(surveyed, table, flat):
                is_covered = any(collection.place[: len(place)] == place for place in advised)
                if is_covered or not self._can_take_rule(collection.source_place):
                    continue
                advice = (
                    self._embedding(collection)
                    or self._ragged_list(collection)
                    or self._sparse_tail(collection)
                )
                if advice:
                    advised.append(collection.place)
                    yield advice

    def _embedding(self, collection: Collection) -> Advice | None:
        node = collection.node
        keys_seen = collection.survey.key_counts.get(collection.place)
        if node.kind != "list" or not keys_seen or keys_seen.longest < _SHORTEST_EMBEDDING:
            return None
        if collection.can_grow:
            is_vector = collection.is_regular and node.item.scalar.kind in ("float", "int", "uint")
        else:  # it passes a limit, so its indexes were not counted
            is_vector = node.item.scalar.kind == "float"
        if not is_vector:
            return None
        numbers = f"{keys_seen.longest:,} numbers"
        now = f"{numbers} in {counted(collection.columns, 'column')}"
        if not collection.can_grow:
            now = f"up to {numbers} as JSON text"
        if not self._target or sql_type(self._target, node):
            return Advice(
                kind="embedding",
                column=collection.name,
                settings={"action": "keep"},
                now=now,
                then=f"{counted(len(collection.branches), 'list column')} for vector functions",
            )
        if not collection.can_grow:
            return None
        columns = counted(len(collection.branches), "JSON column")
        return Advice(
            kind="embedding",
            column=collection.name,
            settings={"action": "json"},
            now=now,
            then=f"{columns}, in larger files; {self._target.name} loads no lists",
        )

    def _ragged_list(self, collection: Collection) -> Advice | None:
        is_top_level_list = collection.node.kind == "list" and len(collection.source_place) == 1
        if not is_top_level_list or collection.columns < _MANY_COLUMNS:
            return None
        if collection.is_regular or collection.density > _RAGGED_DENSITY:
            return None
        items = round(sum(map(collection.rows_with, collection.items)) * self._times_the_sample)
        columns = max(map(columns_at, collection.items)) + 2  # with the row number and the index
        return Advice(
            kind="ragged list",
            column=collection.name,
            settings={"action": "explode"},
            now=f"up to {counted(collection.steps, 'item')} in {self._width(collection)}",
            then=f"a child table of about {counted(items, 'row')} and {columns:,} columns "
            f"({_in_memory(items, columns)}), to join on _row",
        )

    def _sparse_tail(self, collection: Collection) -> Advice | None:
        if self._has_density(collection.name):
            return None
        enough = math.ceil(_LEAST_DENSITY * collection.survey.rows)
        rare = [item for item in collection.items if collection.rows_with(item) < enough]
        rare_columns = sum(map(columns_at, rare))
        if rare_columns < _MANY_COLUMNS:
            return None
        columns = collection.columns - rare_columns + len({item.path[:-1] for item in rare})
        steps = "keys" if collection.node.kind == "map" else "indexes"
        rows = round(collection.survey.rows * self._times_the_sample)
        return Advice(
            kind="sparse tail",
            column=collection.name,
            settings={"min_density": _LEAST_DENSITY},
            now=f"{self._width(collection)}, {rare_columns:,} of them for {steps} that are in "
            f"under {_LEAST_DENSITY:.0%} of the rows",
            then=f"about {counted(columns, 'column')} ({_in_memory(rows, columns)}), "
            f"with the rare {steps}, and any that later runs bring, in JSON",
        )

    @property
    def _times_the_sample(self) -> float:
        """The source's rows for each row that was read."""
        return self._source.rows / max(self._surveyed.rows, 1)

    def _width(self, collection: Collection) -> str:
        memory = _in_memory(
            round(collection.survey.rows * self._times_the_sample), collection.columns
        )
        return f"{collection.columns:,} columns ({collection.density:.1%} filled, {memory})"

    def on_json_text(self) -> Iterator[Advice]:
        def is_wanted(place: Place, node: Node) -> bool:
            return self._can_take_rule(place) and not node.cast

        for text in json_text_columns(self._job, self._source, self._surveyed, is_wanted):
            settings: dict[str, str | float] = {"action": "parse_json"}
            columns = text.columns
            if text.rare_columns >= _MANY_COLUMNS and not self._has_density(dotted(text.place)):
                settings["min_density"] = _LEAST_DENSITY
                columns -= text.rare_columns - 1
            yield Advice(
                kind="JSON text",
                column=dotted(text.place),
                settings=settings,
                now="JSON objects as text, which each query has to parse",
                then=f"about {counted(columns, 'typed column')}; unflatten gives equal JSON, "
                "but not its spacing or key order",
            )

    def on_names(self) -> Iterator[Advice]:
        target = self._target
        if not target or not target.folds_to_lower_case or self._settings.name_style:
            return
        names: list[str] = []
        for flat, table in zip(self._surveyed.tables, self._surveyed.spec.tables, strict=True):
            preferences = preferred_names(flat, table, self._settings.separator)
            names += [preferred.name for preferred in preferences]
        odd = [name for name in names if name != name.lower() or not _WORD.fullmatch(name)]
        if odd:
            yield Advice(
                kind="names",
                column=None,
                settings={"name_style": "snake"},
                now=f"{target.name} folds names to lower case, which does not suit "
                f"{counted(len(odd), 'name')}, such as {odd[0]!r}",
                then=f"names such as {snake_case(odd[0])!r}, which need no quotes",
            )


def _in_memory(rows: int, columns: int) -> str:
    return f"about {size_text(rows * columns * _BYTES_FOR_EACH_CELL)} in a data frame"
