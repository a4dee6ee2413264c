"""Every setting, with its default."""

from __future__ import annotations

import functools
import hashlib
import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from mapflat.tuning import DEFAULT_TUNING, Tuning

Positive = Annotated[int, Meta(ge=1)]
Count = Annotated[int, Meta(ge=0)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Name = Annotated[str, Meta(min_length=1)]
Size = Positive | str
Action = Literal["flatten", "json", "keep", "drop", "explode", "parse_json"]
CastType = Literal["string", "binary", "int64"]
Compression = Literal["zstd", "snappy", "gzip", "none"]
PartitionType = Literal["string", "int32", "int64", "date", "bool"]
SourceChanges = Literal["auto", "append", "mirror"]
Format = Literal["parquet", "delta", "iceberg"]
TargetName = Literal[
    "duckdb", "postgres", "redshift", "yellowbrick", "bigquery", "snowflake", "athena", "spark"
]

_SIZE = re.compile(
    r"(?P<number>[0-9]+(?:\.[0-9]+)?) ?(?:(?P<prefix>[kmgt])(?P<binary>i?))?b", re.IGNORECASE
)
_AGE = re.compile(r"([0-9]+(?:\.[0-9]+)?) ?(s|min|h|d|w)", re.IGNORECASE)
_DATASET_NAME = re.compile(r"[^./*?\[][^/*?\[]*(/[^./*?\[][^/*?\[]*)*")
_POWERS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
_SECONDS_IN = {"s": 1, "min": 60, "h": 3_600, "d": 86_400, "w": 604_800}


@functools.cache  # each dataset's settings check their sizes
def size_in_bytes(size: int | str) -> int:
    if isinstance(size, int):
        return size
    match = _SIZE.fullmatch(size.strip())
    if not match or not float(match["number"]):
        raise ValueError(f'{size!r} is not a size such as "500 MB" or "2 GiB"')
    base = 1024 if match["binary"] else 1000
    return int(float(match["number"]) * base ** _POWERS[(match["prefix"] or "").lower()])


def age_in_seconds(age: str) -> float:
    match = _AGE.fullmatch(age.strip())
    if not match:
        raise ValueError(f'{age!r} is not an age such as "12h", "30d" or "4w"')
    return float(match[1]) * _SECONDS_IN[match[2].lower()]


def matches(name: str, pattern: str) -> bool:
    """Whether a name matches a glob, or is the glob itself, as one with `*` or `[` can be."""
    return name == pattern or fnmatchcase(name, pattern)


class _Section(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class RenamePattern(_Section, frozen=True):
    """A regular expression over column names, and what takes the place of each match."""

    find: Name
    replace: str

    def __post_init__(self) -> None:
        try:
            re.sub(self.find, self.replace, "")
        except (re.error, IndexError, OverflowError) as error:
            raise ValueError(f"cannot replace {self.find!r} by {self.replace!r}: {error}") from None


class ColumnRule(_Section, frozen=True):
    """What to do with one column or nested field."""

    action: Action | None = None  # None acts as "flatten", and overrides no earlier rule
    cast: CastType | None = None
    rename: Name | None = None
    rename_keys: dict[str, Name] = {}
    prefix: bool | None = None  # None acts as true, and overrides no earlier rule
    include_keys: tuple[str, ...] | None = None
    exclude_keys: tuple[str, ...] = ()
    max_keys: Count | None = None
    max_list_length: Count | None = None
    min_density: Fraction | None = None
    key_field: Name | bool | None = None  # False has a list flattened by index
    carry: tuple[Name, ...] = ()
    merge_numbers: bool | None = None

    def __post_init__(self) -> None:
        if self.key_field is True:
            raise ValueError("must be the name of a field, or false")


class Placement(Struct, frozen=True):
    """The form that a dataset is published in. It stays the same once the dataset is published."""

    format: Format = "parquet"
    # Of an Iceberg table that is registered in a catalog.
    catalog: str | None = None
    namespace: str = "default"

    @property
    def is_table(self) -> bool:
        return self.format != "parquet"

    def __str__(self) -> str:
        where = f" in {self.catalog}.{self.namespace}" if self.catalog else ""
        return f"{self.format}{where}"


class Settings(_Section, frozen=True):
    """How one dataset is migrated."""

    skip: bool = False
    layout: Literal["auto", "parts", "files"] = "auto"
    separator: Name = "_"
    name_style: Literal["source", "snake"] | None = None  # None: "source", but `plan` advises
    rename_patterns: tuple[RenamePattern, ...] = ()
    max_keys: Count = 20_000
    max_list_length: Count = 2_048
    max_depth: Count = 32
    max_columns: Positive = 50_000
    min_density: Fraction = 0
    duplicate_keys: Literal["last", "refuse"] = "last"
    fold_partitions: bool = False
    partition_types: dict[str, PartitionType] = {}
    target: TargetName | None = None
    # Where these three are not set, a dataset stays as it was published.
    format: Format | None = None
    dest_catalog: Name | None = None
    dest_namespace: Name | None = None
    max_file_size: Size = "4 GiB"
    compression: Compression = "zstd"
    version_key: Name = "version_data_format"
    version_value: Name = "2"
    sample_rows: Count = 1_000
    keep_versions: Count = 1
    source_changes: SourceChanges = "auto"
    prune_after: str | None = None
    snapshot: int | Name | None = None
    source_table: Name | None = None
    table_locations: tuple[Name, ...] = ()
    columns: dict[str, ColumnRule] = {}

    def __post_init__(self) -> None:
        size_in_bytes(self.max_file_size)
        if self.prune_after is not None:
            age_in_seconds(self.prune_after)

    def placement(self, published: Placement | None = None) -> Placement:
        """The placement that these settings ask for. What they leave open stays as published."""
        published = published or Placement()
        table_format = self.format or published.format
        catalog = self.dest_catalog or published.catalog
        if table_format != "iceberg" or not catalog:
            return Placement(table_format)
        return Placement(table_format, catalog, self.dest_namespace or published.namespace)

    def placed(self, placement: Placement) -> Settings:
        """These settings with the format, catalog and namespace of `placement`."""
        if not placement.is_table:
            return msgspec.structs.replace(self, format=None)
        return msgspec.structs.replace(
            self,
            format=placement.format,
            dest_catalog=placement.catalog,
            dest_namespace=placement.namespace,
        )

    def rule(self, column: str) -> ColumnRule:
        """The rules that match a dotted column path, later ones over earlier ones."""
        rules = [rule for pattern, rule in self.columns.items() if matches(column, pattern)]
        if not rules:
            return _NO_RULE
        if len(rules) == 1:
            return rules[0]
        return msgspec.convert(_merged(msgspec.to_builtins(rules)), ColumnRule)

    def without_naming(self) -> Settings:
        """These settings with the defaults for all that only names columns."""
        rules = {
            pattern: msgspec.structs.replace(rule, rename=None, rename_keys={}, prefix=None)
            for pattern, rule in self.columns.items()
        }
        return msgspec.structs.replace(
            self, separator="_", name_style=None, rename_patterns=(), columns=rules
        )

    def fingerprint(self, columns: Iterable[str]) -> str:
        """A hash of the settings that shape the output of a dataset with these columns."""
        every_rule = {name: self.rule(name) for name in columns}
        rules = {name: rule for name, rule in every_rule.items() if rule != _NO_RULE}
        shaping = msgspec.structs.replace(
            self,
            sample_rows=0,
            keep_versions=0,
            source_changes="auto",
            prune_after=None,
            snapshot=None,
            source_table=None,
            table_locations=(),
            format=None,
            dest_catalog=None,
            dest_namespace=None,
            partition_types=self.partition_types if self.fold_partitions else {},
            columns=rules,
        )
        return hashlib.sha256(msgspec.json.encode(shaping, order="sorted")).hexdigest()[:16]


_NO_RULE = ColumnRule()


def _merged(layers: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """The layers as one table, later ones over earlier ones at every depth."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            # Taking the key out first lets a pattern that is given again count as the later one.
            below = merged.pop(key, {})
            merged[key] = _merged([below, value]) if isinstance(value, dict) else value
    return merged


class Storage(_Section, frozen=True):
    """fsspec options for each side. They may hold credentials, so they are never shown."""

    source: dict[str, Any] = {}
    dest: dict[str, Any] = {}
    state: dict[str, Any] = {}

    def __repr__(self) -> str:
        return "Storage(...)"


class Config(_Section, frozen=True):
    """A whole configuration file. `defaults` and `datasets` hold `Settings` as they were typed."""

    workers: Positive | None = None
    memory: Size | None = None
    scheduler: Name | None = None
    state: Name | None = None
    storage: Storage = Storage()
    # PyIceberg's properties for each catalog, by name. They may hold credentials.
    catalogs: dict[str, dict[str, str]] = {}
    defaults: dict[str, Any] = {}
    datasets: dict[str, dict[str, Any]] = {}
    # For tests. It is no setting, and `parse_config` does not know it.
    tuning: Tuning = DEFAULT_TUNING

    def __post_init__(self) -> None:
        size_in_bytes(self.memory or 1)
        if "source_table" in self.defaults:
            raise ValueError('source_table belongs under [datasets."NAME"]')
        for name in self.datasets_in_catalogs():
            if not _DATASET_NAME.fullmatch(name):
                raise ValueError(f"source_table needs the plain name of one dataset, not {name!r}")

    def datasets_in_catalogs(self) -> list[str]:
        """The names of the datasets that are read from an Iceberg catalog."""
        return [name for name, layer in self.datasets.items() if "source_table" in layer]

    def __repr__(self) -> str:
        shown = (name for name in self.__struct_fields__ if name not in ("catalogs", "tuning"))
        return f"Config({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"

    def settings(self, dataset: str) -> Settings:
        """The defaults under every override whose glob matches, later ones over earlier ones."""
        overrides = (layer for glob, layer in self.datasets.items() if matches(dataset, glob))
        return msgspec.convert(_merged([self.defaults, *overrides]), Settings)
