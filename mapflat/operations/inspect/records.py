"""What an inspection finds. `mapflat inspect --json` prints these records."""

from __future__ import annotations

from msgspec import Struct

from mapflat.sources.snapshot import Skipped


class MapKey(Struct, frozen=True):
    key: str
    density: float  # entries with this key, for each map that is not null


class MapKeys(Struct, frozen=True):
    """The keys of a map, the most frequent first."""

    found: tuple[MapKey, ...]
    # Where they were too many to list: that limit. `found` then has the frequent ones only.
    more_than: int | None
    density: float | None  # the mean of the keys'


class ListLengths(Struct, frozen=True):
    """The lengths of the lists that are not null. Of very long ones, only the most is known."""

    least: int | None
    mean: float | None
    most: int


class InspectedField(Struct, frozen=True, omit_defaults=True):
    """A node of the unified schema. Its figures are of the rows that were read."""

    name: str
    type: str
    required: bool = False
    nulls: float | None = None
    keys: MapKeys | None = None
    lengths: ListLengths | None = None
    children: tuple[InspectedField, ...] = ()


class SchemaGroup(Struct, frozen=True):
    """The parts that have one schema."""

    parts: tuple[str, ...]
    rows: int
    differences: tuple[str, ...]  # from the unified schema


class InspectedLeaf(Struct, frozen=True):
    """A stored column, over all the row groups that store it in this way."""

    column: str
    path: str
    physical: str
    logical: str
    field_id: int | None
    max_definition: int
    max_repetition: int
    legacy: tuple[str, ...]
    parts: int
    encodings: tuple[str, ...]
    compression: tuple[str, ...]
    values: int
    bytes: int
    uncompressed_bytes: int
    # None unless every chunk has the statistic.
    nulls: int | None
    min: str | None
    max: str | None


class InspectedRowGroup(Struct, frozen=True):
    part: str
    rows: int
    bytes: int
    uncompressed_bytes: int


class FooterKey(Struct, frozen=True):
    key: str
    parts: int
    value: str  # the first part's
    differs: bool


class PhysicalView(Struct, frozen=True):
    parts_read: int
    writers: dict[str, int]
    row_groups: tuple[InspectedRowGroup, ...]
    leaves: tuple[InspectedLeaf, ...]
    footer_keys: tuple[FooterKey, ...]


class Inspection(Struct, frozen=True, kw_only=True):
    name: str
    parts: int
    bytes: int
    rows: int = 0
    row_groups: int = 0
    rows_read: int = 0
    exact: bool = False  # whether every row was read
    partition_keys: tuple[str, ...] = ()
    columns: tuple[InspectedField, ...] = ()
    schemas: tuple[SchemaGroup, ...] = ()  # the commonest first
    problems: tuple[str, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    physical: PhysicalView | None = None
