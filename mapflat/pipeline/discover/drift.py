"""The unified schema of parts that differ, settled by their values where types cannot settle it.

Only for such a conflict does it read rows, of parts or of published files. It writes nothing.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from mapflat.config import ColumnRule, Settings
from mapflat.errors import RefusedError
from mapflat.flatten.json_reader import JsonReader
from mapflat.flatten.tables import without_dropped
from mapflat.ledger.manifest import MAIN_TABLE, FileSet, OwnTypes
from mapflat.output.flat_file_set import FlatFileSet
from mapflat.output.nesting import RowGroupNester, nested_fields, tables_in
from mapflat.parquet.conform import has_value
from mapflat.parquet.footer import FooterReader
from mapflat.parquet.matching import pairs
from mapflat.parquet.reader import PageReader, decoding
from mapflat.parquet.schema import Node, Place, as_written, dotted
from mapflat.parquet.unify import own_type, unify
from mapflat.parquet.vector import Vector
from mapflat.pipeline.discover.footers import Part, SourceFooters, reading_part
from mapflat.pipeline.discover.work import Work
from mapflat.pipeline.job import Job
from mapflat.storage import Location

# Stands in a part's place where schemas are unified.
PUBLISHED_FILES = "the published files"

_ROWS_AT_ONCE = 2048
_STREAM_BUFFER = 1 << 20


def unified_root(
    job: Job, schemas: Mapping[str, Node], footers: SourceFooters, work: Work | None
) -> tuple[Node, list[Place]]:
    """The union of `schemas`, and the places that rules drop from it.

    Each schema is named by the first part that has it, or as PUBLISHED_FILES.
    """
    settings = job.settings
    finder = _ValueFinder(job, footers, work)
    # Dropping comes first, so that a rule can settle a conflict between parts.
    kept = {name: without_dropped(schema, settings) or schema for name, schema in schemas.items()}
    root = unify(
        kept,
        settings,
        has_values=functools.cache(finder.has_values),
        published=PUBLISHED_FILES,
        dataset=job.dataset.name,
    )
    if not settings.columns:
        return root, []
    _require_rules_agree(schemas, root, settings)
    kept_places = {(), *places_in(kept.values())}
    dropped = [place for place in places_in(schemas.values()) if place not in kept_places]
    return root, [place for place in dropped if place[:-1] in kept_places]  # the topmost


def places_in(schemas: Iterable[Node]) -> list[Place]:
    """The place of every field at any depth, once each."""
    return list(dict.fromkeys(place for schema in schemas for place, _ in schema.walk()))


class _ValueFinder(Struct, frozen=True):
    """Tells whether any row of a schema has a value at some place."""

    job: Job
    footers: SourceFooters
    work: Work | None

    def has_values(self, schema_name: str, place: Place) -> bool:
        if schema_name == PUBLISHED_FILES:
            return self._published_rows_have_value(place)
        described = self.footers.descriptions
        schema = described[schema_name].root
        alike = (p for p in self.footers.parts if p.rows and described[p.path].root == schema)
        return any(_part_has_value(self.job.dataset.folder, part, place) for part in alike)

    def _published_rows_have_value(self, place: Place) -> bool:
        work = self.work
        assert work
        assert self.job.output
        if work.lost:  # their rows may be restored, and cannot be looked into
            return True
        staying = {part.id for part in work.staying_parts}
        for file_set in (*work.touched, *work.untouched):
            has_staying_rows = any(part.id in staying for part in file_set.parts)
            if has_staying_rows and _set_has_value(self.job.output, file_set, place):
                return True
        return False


def _part_has_value(folder: Location, part: Part, place: Place) -> bool:
    file = folder / part.path
    with reading_part(part.path):
        footer = FooterReader().read(file, part.size)
        part.require_footer(footer)
        column = footer.schema.columns.get(place[0])
        if column is None:  # an index that only the footer holds
            return True
        leaves = footer.schema.leaves[column.name]
        reader = PageReader((file, part.size), footer, (), _STREAM_BUFFER)
        with_rows = [number for number, sizes in enumerate(part.row_groups) if sizes.rows]
        for number in with_rows:
            for batch in reader.batches(number, leaves, _ROWS_AT_ONCE):
                with decoding():
                    batch.validate()
                if has_value(batch.column(0), column, place[1:]):
                    return True
    return False


def _set_has_value(output: Location, file_set: FileSet, place: Place) -> bool:
    files = FlatFileSet.open(output, file_set.files)
    json = JsonReader()
    for column in nested_fields(tables_in(files)):
        if column.name == place[0]:
            for group in range(len(files.row_groups[MAIN_TABLE])):
                values = RowGroupNester(files, group, json).column(column.name)
                if _vector_has_value(values, column, place[1:]):
                    return True
    return False


def _vector_has_value(values: Vector, node: Node, place: Place) -> bool:
    if not values.length or (values.valid is not None and not values.valid.any()):
        return False
    if not place:
        return True
    for child_values, child in zip(values.children, node.children, strict=True):
        if child.name == place[0] and _vector_has_value(child_values, child, place[1:]):
            return True
    return False


def _require_rules_agree(schemas: Mapping[str, Node], root: Node, settings: Settings) -> None:
    """Refuse a rule that names one part's spelling of a field, and would miss the unified one."""
    for part, schema in schemas.items():
        for stored_place, stored, place, node in pairs(schema, root):
            if node.cast and stored.children and _loses_data(stored, stored_place, settings):
                raise RefusedError(
                    f"a rule casts {dotted(place)!r} as a whole, and another drops some of it",
                    "Remove one of the rules.",
                    part,
                )
            stored_rule = settings.rule(dotted(stored_place))
            rule = settings.rule(dotted(place))
            is_missed = stored_rule not in (rule, ColumnRule())
            if is_missed or "drop" in (stored_rule.action, rule.action):
                raise RefusedError(
                    f"the parts spell the field {dotted(place)!r} in several ways, and a rule "
                    f"does not treat them alike (here it is {dotted(stored_place)!r})",
                    "Give the same rule for each spelling.",
                    part,
                )


def _loses_data(node: Node, place: Place, settings: Settings) -> bool:
    """Whether a rule drops this field, or any field or key below it."""
    rule = settings.rule(dotted(place))
    if rule.action == "drop" or rule.include_keys is not None or rule.exclude_keys:
        return True
    return any(_loses_data(child, (*place, child.name), settings) for child in node.children)


def own_types_by_part(root: Node, schemas: Mapping[str, Node]) -> dict[str, OwnTypes]:
    """For each of these parts, the types that casts in `root` replace. Empty without a cast."""
    if not any(node.cast for _, node in root.walk()):
        return {}
    of_schema = functools.cache(lambda schema: _own_types(schema, root))
    return {part: of_schema(schema) for part, schema in schemas.items()}


def _own_types(schema: Node, root: Node) -> OwnTypes:
    return tuple(
        (place, _bare(own_type(stored)))
        for _, stored, place, node in pairs(schema, root)
        if node.cast and (stored.kind != "leaf" or stored.scalar != node.scalar)
    )


def _bare(node: Node) -> Node:
    """The type alone, so that parts which differ in nothing else count as alike."""
    return replace(as_written(node), name="", required=False, field_id=None)
