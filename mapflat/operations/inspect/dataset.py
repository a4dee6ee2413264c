"""The inspection of one dataset. A problem is reported beside all that could still be found."""

from __future__ import annotations

import glob
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from mapflat.config import ColumnRule, Settings
from mapflat.config.settings import matches
from mapflat.errors import MapflatError, RefusedError
from mapflat.execution.runner import Runner
from mapflat.flatten.survey import Survey
from mapflat.ledger.manifest import MAIN_TABLE
from mapflat.operations.drift import differences, type_text
from mapflat.operations.inspect.footers import PartSchemas, read_footers
from mapflat.operations.inspect.physical import physical_view
from mapflat.operations.inspect.records import InspectedField, Inspection, PhysicalView, SchemaGroup
from mapflat.operations.inspect.tree import SurveyedSchema
from mapflat.operations.surveying import MOST_VARIANTS, SMALL_PARTS, survey
from mapflat.outcome import explain
from mapflat.parquet.schema import Node
from mapflat.parquet.unify import unify
from mapflat.pipeline.discover.stage import source_schema
from mapflat.pipeline.job import Job
from mapflat.sources.folder.files import partition_values
from mapflat.sources.snapshot import Dataset, SourcePart
from mapflat.sources.tables.records import NO_ROWS

# Decoding every chunk's statistics is slow, so the physical view takes only this many parts.
_PHYSICAL_PARTS = 256
# A list or map is listed up to the limits of a default migration, whatever the others hold.
_NO_COLUMN_LIMIT = 1_000_000


class Inspector(Struct, frozen=True):
    patterns: tuple[str, ...]
    exact: bool
    physical: bool
    sample_rows: int

    def inspect(self, dataset: Dataset, runner: Runner) -> Inspection:
        footers = read_footers(dataset, runner)
        problems = [explain(dataset.problem)] if dataset.problem else []
        problems += footers.problems
        columns, conflicts = self._columns(dataset, footers, runner)
        root = Node("", "struct", tuple(c for c in columns if c.name not in conflicts))
        tree = SurveyedSchema(root, Survey(), {})
        rows_read = 0
        physical = None
        try:
            if self.physical:
                physical = self._physical(dataset, footers, columns)
            if root.children:
                tree, rows_read = self._tree(dataset, footers, root, runner)
        except (MapflatError, OSError) as error:
            problems.append(explain(error))
        folders = dict.fromkeys(part.partition for part in dataset.parts)
        partition_keys = dict.fromkeys(key for path in folders for key in partition_values(path))
        rows = sum(footers.rows.values())
        return Inspection(
            name=dataset.name,
            parts=len(dataset.parts),
            bytes=dataset.size,
            rows=rows,
            row_groups=footers.row_groups,
            rows_read=rows_read,
            exact=rows_read == rows,
            partition_keys=tuple(partition_keys),
            columns=tuple(
                _disputed(c.name, footers) if c.name in conflicts else tree.field(c)
                for c in columns
            ),
            schemas=_groups(footers, Node("", "struct", tuple(columns))),
            problems=(*problems, *conflicts.values()),
            skipped=dataset.skipped,
            physical=physical,
        )

    def _physical(
        self, dataset: Dataset, footers: PartSchemas, columns: list[Node]
    ) -> PhysicalView:
        parts = self._parts(dataset, footers, _PHYSICAL_PARTS)
        view = physical_view(dataset.folder, [part for part in parts if part.path != NO_ROWS])
        wanted = _stored_names(columns)
        return replace(view, leaves=tuple(leaf for leaf in view.leaves if leaf.column in wanted))

    def _columns(
        self, dataset: Dataset, footers: PartSchemas, runner: Runner
    ) -> tuple[list[Node], dict[str, str]]:
        """The unified columns, and why parts cannot agree on some. Those have their first type."""
        # By the name in lower case, and then by part: those that may be one column.
        variants: dict[str, dict[str, list[Node]]] = {}
        for root, parts in footers.schemas.items():
            for column in root.children:
                variants.setdefault(column.name.lower(), {}).setdefault(parts[0], []).append(column)
        columns: list[Node] = []
        conflicts = {}
        for by_part in variants.values():
            nodes = [node for in_part in by_part.values() for node in in_part]
            names = {node.name for node in nodes}
            if self.patterns and not any(matches(n, p) for n in names for p in self.patterns):
                continue
            try:
                unified = self._unified(dataset, footers, by_part, runner)
            except MapflatError as error:
                unified = (nodes[0],)
                conflicts[nodes[0].name] = str(error)
            everywhere = len(by_part) == len(footers.schemas)
            columns += [replace(c, required=c.required and everywhere) for c in unified]
        return columns, conflicts

    def _unified(
        self, dataset: Dataset, footers: PartSchemas, by_part: dict[str, list[Node]], runner: Runner
    ) -> tuple[Node, ...]:
        """What a migration makes of these columns. Values are read only if the types conflict."""
        try:
            roots = {part: Node("", "struct", tuple(nodes)) for part, nodes in by_part.items()}
            return unify(roots).children
        except RefusedError:
            names = {node.name for in_part in by_part.values() for node in in_part}
            parts = tuple(part for part in dataset.parts if part.path in footers.rows)
            root = source_schema(self._job(dataset, footers, parts, names, runner)).root
            return tuple(column for column in root.children if column.name in names)

    def _job(
        self,
        dataset: Dataset,
        footers: PartSchemas,
        parts: tuple[SourcePart, ...],
        columns: set[str],
        runner: Runner,
    ) -> Job:
        """A job that reads only these parts and columns, as they are: no rule applies."""
        unread = {column.name for root in footers.schemas for column in root.children} - columns
        rules = {"*": ColumnRule(key_field=False)}
        rules |= {glob.escape(name): ColumnRule("drop") for name in unread}
        settings = Settings(
            sample_rows=self.sample_rows, max_columns=_NO_COLUMN_LIMIT, columns=rules
        )
        return Job(replace(dataset, parts=parts, problem=None), settings, runner)

    def _parts(self, dataset: Dataset, footers: PartSchemas, count: int) -> tuple[SourcePart, ...]:
        """Readable parts from the first to the last, and one of each schema."""
        parts = [part for part in dataset.parts if part.path in footers.rows]
        if self.exact or len(parts) <= count:
            return tuple(parts)
        filled = [part.path for part in parts if footers.rows[part.path]]
        chosen: set[str] = set()
        if filled:
            chosen.update(filled[n * (len(filled) - 1) // (count - 1)] for n in range(count))
        chosen.update(paths[0] for paths in list(footers.schemas.values())[: count + MOST_VARIANTS])
        return tuple(part for part in parts if part.path in chosen)

    def _tree(
        self, dataset: Dataset, footers: PartSchemas, root: Node, runner: Runner
    ) -> tuple[SurveyedSchema, int]:
        parts = self._parts(dataset, footers, SMALL_PARTS)
        job = self._job(dataset, footers, parts, _stored_names(root.children), runner)
        surveyed = survey(job, source_schema(job), exact=self.exact)
        tree = SurveyedSchema(root, surveyed.surveys[MAIN_TABLE], surveyed.layouts[MAIN_TABLE])
        return tree, surveyed.rows


def _stored_names(columns: Sequence[Node]) -> set[str]:
    """The columns' names, in every spelling that a part has."""
    return {name for column in columns for name in (column.name, *column.spellings)}


def _disputed(name: str, footers: PartSchemas) -> InspectedField:
    """A column on whose type the parts cannot agree, with all their types."""
    nodes = (c for root in footers.schemas for c in root.children if c.name.lower() == name.lower())
    return InspectedField(name, " or ".join(dict.fromkeys(type_text(node) for node in nodes)))


def _groups(footers: PartSchemas, unified: Node) -> tuple[SchemaGroup, ...]:
    def group(root: Node, parts: Sequence[str]) -> SchemaGroup:
        texts = differences(root, unified) if len(footers.schemas) > 1 else ()
        return SchemaGroup(tuple(parts), sum(footers.rows[part] for part in parts), tuple(texts))

    groups = (group(root, parts) for root, parts in footers.schemas.items())
    return tuple(sorted(groups, key=lambda group: -len(group.parts)))
