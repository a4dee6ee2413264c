"""What a dry run finds. `mapflat plan --json` prints these records."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from mapflat.flatten.survey import Role
from mapflat.ledger.records import PartCounts, SchemaChanges
from mapflat.sources.snapshot import Skipped


class TreatedColumn(Struct, frozen=True):
    """A source column that is nested, or that a rule changes."""

    name: str
    type: str
    becomes: str
    reasons: tuple[str, ...]
    # False where it is simply taken apart.
    notable: bool = True


class RenamedColumn(Struct, frozen=True):
    """A column that does not get the name that its path spells."""

    source: str
    wished: str
    name: str
    reason: str


class RetypedColumns(Struct, frozen=True):
    """The columns of one type that the target needs stored as another."""

    change: str
    columns: tuple[str, ...]


class SchemaDrift(Struct, frozen=True):
    """How one of the parts' schemas differs from the unified one. `part` is the first with it."""

    part: str
    differences: tuple[str, ...]


class ColumnGrowth(Struct, frozen=True):
    """A source column's flat columns in the sample, and two guesses of those in all rows."""

    column: str
    sampled: int
    low: int
    high: int
    reason: str


class Advice(Struct, frozen=True, kw_only=True):
    """Settings that would make the output easier to query, with the cost without and with them."""

    kind: Literal["embedding", "ragged list", "sparse tail", "JSON text", "names"]
    column: str | None  # the dotted path that the rule is for; None for the dataset's settings
    settings: dict[str, str | float]
    now: str
    then: str


class PlannedColumn(Struct, frozen=True):
    name: str
    type: str
    source: str
    role: Role


class PlannedTable(Struct, frozen=True):
    folder: str  # relative to DEST
    items_of: str  # the exploded column, or "" for the dataset's own rows
    columns: tuple[PlannedColumn, ...]


class DatasetPlan(Struct, frozen=True, kw_only=True):
    name: str
    status: Literal["new", "stale", "current", "refused", "failed"]
    message: str = ""
    target: str | None = None
    # Of a published dataset: what would become of its parts. `parts` are those to be read.
    part_counts: PartCounts | None = None
    parts: int
    grouping: str = ""  # why its parts are taken for one table
    source_bytes: int
    rows: int = 0
    rows_read: int = 0
    exact: bool = False  # whether every row was read
    columns: int = 0
    output_bytes: int = 0
    growth: tuple[ColumnGrowth, ...] = ()
    advice: tuple[Advice, ...] = ()
    treated: tuple[TreatedColumn, ...] = ()
    renamed: tuple[RenamedColumn, ...] = ()
    reclaimed: tuple[str, ...] = ()  # the published names that would change their meaning
    retyped: tuple[RetypedColumns, ...] = ()
    drift: tuple[SchemaDrift, ...] = ()
    tables: tuple[PlannedTable, ...] = ()
    splits: tuple[str, ...] = ()
    schema_changes: SchemaChanges = SchemaChanges()  # against the published columns

    @property
    def due(self) -> bool:
        """Whether a migration would convert it."""
        return self.status in ("new", "stale")


class PlanTotals(Struct, frozen=True):
    """The datasets by status. The other figures are of those that would be migrated."""

    datasets: dict[str, int]
    parts: int
    rows: int
    source_bytes: int
    output_bytes: int
    workers: int


class Plan(Struct, frozen=True):
    datasets: tuple[DatasetPlan, ...]
    skipped: tuple[Skipped, ...]
    totals: PlanTotals

    @property
    def ok(self) -> bool:
        return all(plan.due or plan.status == "current" for plan in self.datasets)
