"""Finding the string columns that hold JSON objects, and what `parse_json` would make of them."""

from __future__ import annotations

import glob
import json
from collections.abc import Callable, Iterator
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from mapflat.config import ColumnRule
from mapflat.errors import RefusedError
from mapflat.flatten.column_planner import plan_columns
from mapflat.flatten.columns import FlatTable
from mapflat.flatten.layout import FREQUENT, decide
from mapflat.flatten.survey import Survey
from mapflat.flatten.tables import Table
from mapflat.operations.plan.lists_and_maps import branches_of
from mapflat.operations.surveying import Surveyed
from mapflat.parquet import types
from mapflat.parquet import vector as vec
from mapflat.parquet.schema import Node, Place, dotted
from mapflat.parquet.vector import Vector
from mapflat.pipeline.convert.spec import FlattenSpec
from mapflat.pipeline.convert.unit_flattener import UnitFlattener
from mapflat.pipeline.discover.stage import SourceSchema
from mapflat.pipeline.job import Job
from mapflat.pipeline.sample import sample_units

_ROWS = 1_000
_PARSED_TEXTS = 50
_LEAST_FRACTION_OF_OBJECTS = 0.8


class JsonText(Struct, frozen=True):
    """A string column of JSON objects, and the columns that parsing it would give."""

    place: Place  # in the source
    columns: int
    rare_columns: int  # those among them whose key is not frequent


def json_text_columns(
    job: Job, source: SourceSchema, surveyed: Surveyed, is_wanted: Callable[[Place, Node], bool]
) -> Iterator[JsonText]:
    """The wanted string columns whose values are mostly JSON objects, going by the last rows."""
    strings = {
        (flat.name, place): source_place
        for flat in surveyed.tables
        for place, source_place, node in _strings_in(flat)
        if is_wanted(source_place, node)
    }
    if not strings or not source.rows:
        return
    # The newest rows are the likeliest to have every column.
    unit = sample_units(source, 2 * _ROWS, job.runner.capacity)[-1]
    unit = replace(unit, columns=tuple({place[0] for place in strings.values()}), first=False)
    flattener = UnitFlattener(job.dataset.folder, surveyed.spec, unit, surveyed.layouts)
    for field in flattener.fields():
        for place, node, values in _leaves((field.node.name,), field.node, field.values):
            source_place = strings.get((field.table, place))
            if source_place is None or not _holds_objects(values, node):
                continue
            # The rule may refuse these rows, or clash with another, and is then no advice.
            with suppress(RefusedError):
                spec = _parsing(source_place, source, surveyed.spec)
                one_column = replace(unit, columns=source_place[:1])
                trial = UnitFlattener(job.dataset.folder, spec, one_column, {})
                survey = _survey_of(trial, field.table)
                yield _json_text(source_place, place, trial.tables[field.table], survey)


def _strings_in(flat: FlatTable) -> Iterator[tuple[Place, Place, Node]]:
    """The string columns that a rule can parse: their places in the table and in the source."""
    fields = [node.name for node in flat.root.children]
    if flat.name:  # a child table's other fields are keys, or are carried from its parent
        _row, _index, item, *_carried = fields
        fields = [item]
    parsable = set(fields)
    for place, branch in branches_of(flat):
        is_string = "value" in branch.columns and branch.node.scalar.kind in types.TEXT_KINDS
        if is_string and place[0] in parsable:
            yield place, flat.source_place(branch.path), branch.node


def _leaves(place: Place, node: Node, values: Vector) -> Iterator[tuple[Place, Node, Vector]]:
    if node.kind == "leaf":
        yield place, node, values
    for child, below in zip(node.children, values.children, strict=True):
        yield from _leaves((*place, child.name), child, below)


def _holds_objects(values: Vector, node: Node) -> bool:
    _, present = vec.without_nulls(values, node)
    if not present.length:
        return False
    step = max(present.length // _PARSED_TEXTS, 1)
    texts = [text for text in present.with_data(present.data[::step]).strings().to_pylist() if text]
    objects = [parsed for parsed in map(_object_in, texts) if parsed is not None]
    return any(objects) and len(objects) >= _LEAST_FRACTION_OF_OBJECTS * len(texts)


def _object_in(text: bytes) -> dict[str, object] | None:
    if not text.lstrip().startswith(b"{"):
        return None
    try:
        return dict(json.loads(text))
    except (ValueError, RecursionError):
        return None


def _parsing(place: Place, source: SourceSchema, spec: FlattenSpec) -> FlattenSpec:
    """The spec with the rule `parse_json` for one more place of the source."""
    pattern = glob.escape(dotted(place))
    rules = dict(spec.settings.columns)
    rules[pattern] = replace(rules.get(pattern, ColumnRule()), action="parse_json")
    return FlattenSpec.of(
        replace(source, root=spec.root), replace(spec.settings, columns=rules), spec.tuning
    )


def _survey_of(flattener: UnitFlattener, table: str) -> Survey:
    survey = flattener.surveys[table]
    for field in flattener.fields():
        if field.table == table:
            flattener.flatten(field, None)
            survey.rows = field.values.length
    return survey


def _json_text(source_place: Place, parsed: Place, table: Table, survey: Survey) -> JsonText:
    flat = plan_columns(table, survey, decide(table, survey, table.max_columns))
    below = (branch for place, branch in branches_of(flat) if place[: len(parsed)] == parsed)
    counts = [survey.path_counts[branch.path].seen for branch in below if branch.whole]
    rare = sum(count < FREQUENT * survey.rows for count in counts)
    return JsonText(source_place, len(counts), rare)
