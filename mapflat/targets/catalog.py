"""Every target, as data. The rest of mapflat knows no target by name."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct


class Decimals(Struct, frozen=True):
    """A decimal type, with the most digits that it takes in all, after the point and before it."""

    sql: str
    precision: int
    scale: int
    whole: int = 1000


class Nesting(Struct, frozen=True):
    """How the types of columns that were kept nested are written."""

    list: str
    map: str
    struct: str
    field: str


class Target(Struct, frozen=True, kw_only=True):
    """A system that loads the output: its limits, its types and how it spells SQL."""

    name: str

    # The limits of one table. None is no limit.
    columns: int | None = None
    row_bytes: int | None = None  # of a PostgreSQL heap tuple
    statement_bytes: int | None = None

    name_length: int | None = None
    name_unit: Literal["bytes", "characters"] = "bytes"
    lower_case: bool = False
    folds_to_lower_case: bool = False  # a name that a query does not quote
    word_names: bool = False  # only letters, digits and underscores
    reserved: str = "$"  # a pattern for the start of names that it keeps for itself

    # The SQL type for each Parquet type that it reads exactly, under mapflat's name for that.
    types: Mapping[str, str]
    decimals: tuple[Decimals, ...]
    nesting: Nesting | None = None
    # Whether it shows a finer timestamp in milliseconds, without saying so.
    rounds_timestamps: bool = False

    quote: str = '"'
    # In a string: whether a backslash is plain, is escaped in an E'' string, or is always escaped.
    backslash: Literal["plain", "prefixed", "escaped"] = "plain"
    comment: str | None = None  # follows a column's type; None where COMMENT ON does the job
    comment_length: int | None = None
    create: str = "CREATE TABLE"
    # For an engine that reads the files where they lie: the clauses that follow the columns.
    in_place: tuple[str, ...] = ()
    # Whether each partition is added by name. Athena's MSCK REPAIR passes over some in silence.
    lists_partitions: bool = False
    # Whether it tells apart the spellings of a URL that mapflat takes for one, as s3 and s3a.
    keeps_url: bool = False
    # For the other engines: the statement that fills a table, and what it needs. It takes the
    # files as a `folder`, a `wildcard` or a recursive `glob`, or is repeated for each `file`.
    load: str | None = None
    load_note: str | None = None
    add_column: str = "ALTER TABLE {table} ADD COLUMN {column}"
    widen_column: str | None = None


def _times(kind: str, units: str, local: str, utc: str | None = None) -> dict[str, str]:
    zones = {"": local, ", UTC": utc or local}
    return {f"{kind}({unit}{zone})": sql for unit in units.split() for zone, sql in zones.items()}


_STANDARD = {
    "bool": "BOOLEAN",
    "int16": "SMALLINT",
    "int32": "INTEGER",
    "int64": "BIGINT",
    "float32": "REAL",
    "float64": "DOUBLE PRECISION",
    "date": "DATE",
    **_times("timestamp", "ms us", "TIMESTAMP", "TIMESTAMPTZ"),
}
_HIVE = {
    "bool": "BOOLEAN",
    "int8": "TINYINT",
    "int16": "SMALLINT",
    "int32": "INT",
    "int64": "BIGINT",
    "float32": "FLOAT",
    "float64": "DOUBLE",
    "date": "DATE",
    "string": "STRING",
    "binary": "BINARY",
}
_HIVE_NESTING = Nesting("ARRAY<{}>", "MAP<{}, {}>", "STRUCT<{}>", "{}: {}")
_HIVE_ADD_COLUMN = "ALTER TABLE {table} ADD COLUMNS ({column})"
_SET_TYPE = "ALTER TABLE {table} ALTER COLUMN {column} SET DATA TYPE {type}"
_SYSTEM_COLUMNS = "tableoid|xmin|xmax|cmin|cmax|ctid|oid"

_ALL = (
    Target(
        name="duckdb",
        types={
            **_STANDARD,
            "int8": "TINYINT",
            "uint8": "UTINYINT",
            "uint16": "USMALLINT",
            "uint32": "UINTEGER",
            "uint64": "UBIGINT",
            "float16": "REAL",
            **dict.fromkeys(("string", "enum", "json"), "VARCHAR"),
            "binary": "BLOB",
            "uuid": "UUID",
            "interval": "INTERVAL",
            "variant": "VARIANT",
            **_times("time", "ms us", "TIME", "TIMETZ"),
            "time(ns)": "TIME_NS",
            "timestamp(ns)": "TIMESTAMP_NS",
        },
        decimals=(Decimals("DECIMAL", 38, 38),),
        nesting=Nesting("{}[]", "MAP({}, {})", "STRUCT({})", "{} {}"),
        keeps_url=True,
        load="INSERT INTO {table} BY NAME FROM read_parquet({glob}, hive_partitioning = false)",
        widen_column=_SET_TYPE,
    ),
    Target(
        name="postgres",
        folds_to_lower_case=True,
        columns=1600,
        row_bytes=8160,
        name_length=63,
        reserved=f"$|({_SYSTEM_COLUMNS})$",
        types={
            **_STANDARD,
            "int8": "SMALLINT",
            "uint8": "SMALLINT",
            "uint16": "INTEGER",
            "string": "TEXT",
            "binary": "BYTEA",
            "uuid": "UUID",
            "interval": "INTERVAL",
            **_times("time", "ms us", "TIME"),
        },
        decimals=(Decimals("NUMERIC", 1000, 1000),),
        load="COPY {table} ({columns}) FROM {file} WITH (FORMAT 'parquet')",
        load_note="COPY reads Parquet where the extension pg_parquet is installed.",
        widen_column=_SET_TYPE,
        backslash="prefixed",
    ),
    Target(
        name="redshift",
        folds_to_lower_case=True,
        columns=1600,
        name_length=127,
        lower_case=True,
        reserved=f"$|({_SYSTEM_COLUMNS}|insertxid|deletexid)$",
        types={**_STANDARD, "string": "VARCHAR(65535)", "binary": "VARBYTE(1024000)"},
        decimals=(Decimals("DECIMAL", 38, 37),),
        load="COPY {table} ({columns}) FROM {folder} IAM_ROLE default FORMAT AS PARQUET",
        backslash="escaped",
    ),
    Target(
        name="yellowbrick",
        folds_to_lower_case=True,
        columns=2000,
        name_length=128,
        reserved=f"$|({_SYSTEM_COLUMNS}|rowid|rowunique)$",
        types={**_STANDARD, "string": "VARCHAR(64000)", **_times("time", "ms us", "TIME")},
        decimals=(Decimals("DECIMAL", 38, 38),),
        load_note="No statement is given for the files: load them with ybload.",
        backslash="prefixed",
    ),
    Target(
        name="bigquery",
        columns=10_000,
        statement_bytes=1_024_000,
        name_length=300,
        name_unit="characters",
        word_names=True,
        reserved=r"$|\d|_(table_|file_|partition|row_timestamp|_root__|colidentifier|change_)",
        types={
            "bool": "BOOL",
            **dict.fromkeys(("int8", "int16", "int32", "int64"), "INT64"),
            **dict.fromkeys(("float32", "float64"), "FLOAT64"),
            "date": "DATE",
            "string": "STRING",
            "binary": "BYTES",
            **_times("time", "ms us", "TIME"),
            **_times("timestamp", "ms us", "DATETIME", "TIMESTAMP"),
        },
        decimals=(Decimals("NUMERIC", 38, 9, 29), Decimals("BIGNUMERIC", 76, 38, 38)),
        quote="`",
        backslash="escaped",
        comment="OPTIONS (description = {})",
        comment_length=1024,
        load="LOAD DATA INTO {table} FROM FILES (format = 'PARQUET', uris = [{wildcard}])",
    ),
    Target(
        name="snowflake",
        name_length=255,
        name_unit="characters",
        types={
            **_STANDARD,
            "int8": "TINYINT",
            "string": "VARCHAR",
            "binary": "BINARY",
            **_times("time", "ms us ns", "TIME(9)"),
            **_times("timestamp", "ms us ns", "TIMESTAMP_NTZ(9)", "TIMESTAMP_LTZ(9)"),
        },
        decimals=(Decimals("NUMBER", 38, 37),),
        backslash="escaped",
        comment="COMMENT {}",
        load="COPY INTO {table} FROM {folder} MATCH_BY_COLUMN_NAME = CASE_SENSITIVE "
        "FILE_FORMAT = (TYPE = PARQUET USE_LOGICAL_TYPE = TRUE BINARY_AS_TEXT = FALSE)",
        load_note="For a private bucket, add your STORAGE_INTEGRATION to each COPY.",
    ),
    Target(
        name="athena",
        folds_to_lower_case=True,
        statement_bytes=262_144,
        name_length=255,
        lower_case=True,
        word_names=True,
        types={**_HIVE, **_times("timestamp", "ms us ns", "TIMESTAMP")},
        rounds_timestamps=True,
        decimals=(Decimals("DECIMAL", 38, 38),),
        nesting=_HIVE_NESTING,
        quote="`",
        backslash="escaped",
        comment="COMMENT {}",
        comment_length=255,
        create="CREATE EXTERNAL TABLE",
        in_place=("{partitions}", "STORED AS PARQUET", "LOCATION {location}"),
        lists_partitions=True,
        add_column=_HIVE_ADD_COLUMN,
    ),
    Target(
        name="spark",
        word_names=True,
        types={
            **_HIVE,
            "variant": "VARIANT",
            **_times("timestamp", "ms us", "TIMESTAMP_NTZ", "TIMESTAMP"),
        },
        decimals=(Decimals("DECIMAL", 38, 38),),
        nesting=_HIVE_NESTING,
        quote="`",
        backslash="escaped",
        comment="COMMENT {}",
        in_place=("USING PARQUET", "{partitions}", "LOCATION {location}"),
        keeps_url=True,
        add_column=_HIVE_ADD_COLUMN,
    ),
)
TARGETS: Mapping[str, Target] = {target.name: target for target in _ALL}


def target_named(name: str | None) -> Target | None:
    return TARGETS[name] if name else None
