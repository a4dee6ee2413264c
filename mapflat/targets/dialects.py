"""How each engine that has views spells the operations that nest flat columns again.

Every entry is a template for `str.format`. No argument lands inside a template's own lambda,
so those can have fixed parameter names.
"""

from __future__ import annotations

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from mapflat.targets.catalog import TARGETS, Nesting, Target


class JsonFunctions(Struct, frozen=True, kw_only=True):
    """Takes a JSON column apart, one level at a time."""

    parse: str
    items: str
    entries: str
    # The rest is for engines with nested types, where each value is then cast to its own.
    is_not_null: str = ""
    field: str = ""  # of a struct, by `name` or by `number` from 1
    text: str = ""  # a string's content, and the JSON of any other value
    key: str = ""  # of one of the `entries`
    value: str = ""
    transform: str = ""


class Dialect(Struct, frozen=True, kw_only=True):
    """One engine's SQL for building arrays, maps and structs."""

    # The quoting and the type names of queries.
    target: Target
    # Whether nested columns are JSON documents, for want of nested types.
    nests_as_json: bool = False
    folds_case: bool = True  # in quoted names too
    numbers_twin_names: bool = False  # it reads the fields `a` and `A` as `a` and `A_1`
    views_pin_types: bool = False  # a column under a view cannot be widened
    # Reads the `files` of a glob. An engine without it has tables under its views.
    scan: str | None = None
    hive_types: str = ""  # the part of `scan` that takes pairs of a partition key and its type
    # Where it has `scan`: a query for the number of columns that a flat view has by now.
    count_columns: str | None = None

    array: str
    longest_array: int | None = None
    concat: str  # of arrays, of which null ones are left out
    concat_separator: str = ", "
    first_items: str = "slice({}, 1, {})"
    list_of: str = "{}"
    entry: str
    # A map from an array of entries, of which null ones are left out.
    map_of: str
    map_of_repeats: str  # where a key may occur twice
    # A faster way for a row that has every key, from a struct.
    map_of_struct: str | None = None
    empty_list: str
    empty_map: str = "CAST(map() AS {type})"
    struct: str = ""
    struct_field: str = ""
    gather: str  # aggregates values in the order of an index
    gather_entries: str
    # A keyed list: an `item` for each of the `keys`. Where a key repeats, its `entries` are taken
    # in turn. The item is made of the next two; a field goes by `name`, `text` or `number`.
    in_key_order: str
    key_of_entry: str
    field_of_entry: str

    json: JsonFunctions
    json_string: str
    join_members: str  # an array of strings with commas, leaving out nulls
    from_hex: str = ""
    timestamp_from_text: str = "CAST({} AS {type})"
    fraction_from_text: str = "CAST({} AS {type})"  # a decimal with no digit before its point
    # Times and timestamps from counts of their unit, by mapflat's name for the type.
    from_ticks: Mapping[str, str] = {}
    # Where `nests_as_json`: the form that a type or kind has in mapflat's JSON columns.
    json_forms: Mapping[str, str] = {}


_DUCKDB_TICKS = {
    "timestamp(ms)": "make_timestamp_ms({})",
    "timestamp(us)": "make_timestamp({})",
    "timestamp(ns)": "make_timestamp_ns({})",
    "time(ms)": "CAST(make_timestamp_ms({}) AS TIME)",
    "time(us)": "CAST(make_timestamp({}) AS TIME)",
    "time(ns)": "CAST(make_timestamp_ns({}) AS TIME_NS)",
}
# By way of text, since a cast would apply the session's time zone.
_DUCKDB_UTC_TICKS = {
    name.replace(")", ", UTC)"): f"CAST(CAST({local} AS VARCHAR) || '+00' AS {{type}})"
    for name, local in _DUCKDB_TICKS.items()
}

_DUCKDB = Dialect(
    target=replace(
        TARGETS["duckdb"],
        types={
            **TARGETS["duckdb"].types,
            "json": "JSON",
            "timestamp(ns, UTC)": "TIMESTAMPTZ_NS",
        },
    ),
    numbers_twin_names=True,
    scan="read_parquet({files}, hive_partitioning = {partitioned}{hive_types})",
    hive_types=", hive_types = {{{}}}",
    count_columns="SELECT count(*) FROM (DESCRIBE FROM {})",
    array="[{}]",
    concat="flatten([{}])",
    first_items="list_slice({}, 1, {})",
    entry="row({}, {})",
    map_of="map_from_entries(list_filter({}, lambda _e: _e IS NOT NULL))",
    map_of_repeats="map_from_entries(list_transform("
    "[list_filter({}, lambda _e: _e IS NOT NULL)], lambda _all: list_transform("
    "[list_transform(_all, lambda _e: _e[1])], lambda _keys: "
    "CASE WHEN list_unique(_keys) = len(_keys) THEN _all "
    "ELSE list_filter(_all, lambda _e, _n: list_position(_keys, _e[1]) = _n) END)[1])[1])",
    map_of_struct="CAST({} AS {type})",
    empty_list="CAST([] AS {type})",
    struct="struct_pack({})",
    struct_field="{name} := {}",
    gather="list({} ORDER BY {})",
    gather_entries="list({})",
    in_key_order="list_transform([row({entries}, {keys})], lambda _both: list_transform("
    "list_transform(_both[2], lambda _k, _n: list_filter(_both[1], lambda _e: _e[1] = _k)"
    "[len(list_filter(list_slice(_both[2], 1, _n), lambda _other: _other = _k))]), "
    "lambda _entry: {item}))[1]",
    key_of_entry="_entry[1]",
    field_of_entry="struct_extract_at(_entry[2], {number})",
    json=JsonFunctions(
        parse="CAST({} AS JSON)",
        items="json_extract({}, '$[*]')",
        entries="list_zip(json_keys({0}), json_extract({0}, '$.*'))",
        is_not_null="CAST({} AS VARCHAR) <> 'null'",
        field="json_extract({}, '$.*')[{number}]",
        text="json_extract_string({}, '$')",
        key="{}[1]",
        value="{}[2]",
        transform="list_transform({}, lambda {}: {})",
    ),
    json_string="CAST(to_json({}) AS VARCHAR)",
    join_members="concat_ws(',', {})",
    from_hex="unhex({})",
    # It takes the 1 in 1E-9 for a digit before the point, so that is written as 0.1E-8.
    fraction_from_text="CAST(CASE WHEN contains(lower({0}), 'e') THEN "
    r"regexp_replace({0}, '(\d)\.?(\d*)[eE].*', '0.\1\2e') || "
    "(CAST(split_part(lower({0}), 'e', 2) AS INTEGER) + 1) ELSE {0} END AS {type})",
    from_ticks=_DUCKDB_TICKS | _DUCKDB_UTC_TICKS,
)

_SPARK = Dialect(
    target=TARGETS["spark"],
    array="array({})",
    concat="flatten(filter(array({}), _a -> _a IS NOT NULL))",
    entry="named_struct('key', {}, 'value', {})",
    map_of="map_from_entries(filter({}, _e -> _e IS NOT NULL))",
    map_of_repeats="map_from_entries(transform(array(filter({}, _e -> _e IS NOT NULL)), _all -> "
    "CASE WHEN size(array_distinct(_all.key)) = size(_all) THEN _all "
    "ELSE filter(_all, (_e, _n) -> array_position(_all.key, _e.key) = _n + 1) END)[0])",
    empty_list="CAST(array() AS {type})",
    struct="named_struct({})",
    struct_field="{text}, {}",
    # Maps have no order, so the comparison must keep to the index.
    gather="transform(array_sort(collect_list(named_struct('item', {}, 'n', {})), "
    "(_a, _b) -> _a.n - _b.n), _e -> _e.item)",
    gather_entries="collect_list({})",
    in_key_order="transform(array(named_struct('e', {entries}, 'k', {keys})), _both -> transform("
    "transform(_both.k, (_k, _n) -> element_at(filter(_both.e, _e -> _e.key = _k), "
    "size(filter(slice(_both.k, 1, _n + 1), _other -> _other = _k)))), _entry -> {item}))[0]",
    key_of_entry="_entry.key",
    field_of_entry="_entry.value.{name}",
    # Read as a string, a JSON string loses its quotes and any other value stays as it is.
    json=JsonFunctions(
        parse="{}",
        items="from_json({}, 'array<string>')",
        entries="map_entries(from_json({}, 'map<string, string>'))",
        is_not_null="{} IS NOT NULL",
        field="from_json({}, 'map<string, string>')[{name}]",
        text="{}",
        key="{}.key",
        value="{}.value",
        transform="transform({}, {} -> {})",
    ),
    json_string="regexp_extract(to_json(array({})), '(?s)^.(.*).$', 1)",
    join_members="array_join({}, ',')",
    from_hex="unhex({})",
)

# Athena takes Hive's dialect for tables, and Trino's for queries and views.
_TRINO_NAMES = {"INT": "INTEGER", "FLOAT": "REAL", "STRING": "VARCHAR", "BINARY": "VARBINARY"}
_ATHENA = Dialect(
    target=replace(
        TARGETS["athena"],
        types={kind: _TRINO_NAMES.get(sql, sql) for kind, sql in TARGETS["athena"].types.items()},
        nesting=Nesting("ARRAY({})", "MAP({}, {})", "ROW({})", "{} {}"),
        rounds_timestamps=False,
        quote='"',
        backslash="plain",
    ),
    array="ARRAY[{}]",
    longest_array=254,
    concat="flatten(ARRAY[{}])",
    entry="ROW({}, {})",
    map_of="map_from_entries(filter({}, _e -> _e IS NOT NULL))",
    map_of_repeats="transform_values(multimap_from_entries(filter({}, _e -> _e IS NOT NULL)), "
    "(_k, _v) -> _v[1])",
    empty_list="CAST(ARRAY[] AS {type})",
    struct="CAST(ROW({}) AS {type})",
    struct_field="{}",
    gather="array_agg({} ORDER BY {})",
    gather_entries="array_agg({})",
    in_key_order="transform(ARRAY[ROW({entries}, {keys})], _both -> transform(transform("
    "filter(sequence(0, cardinality(_both[2])), _n -> _n > 0), _n -> "
    "filter(_both[1], _e -> _e[1] = _both[2][_n])"
    "[cardinality(filter(slice(_both[2], 1, _n), _other -> _other = _both[2][_n]))]), "
    "_entry -> {item}))[1]",
    key_of_entry="_entry[1]",
    field_of_entry="_entry[2][{number}]",
    json=JsonFunctions(
        parse="json_parse({})",
        items="CAST({} AS ARRAY(JSON))",
        entries="map_entries(CAST({} AS MAP(VARCHAR, JSON)))",
        is_not_null="json_format({}) <> 'null'",
        field="element_at(CAST({} AS MAP(VARCHAR, JSON)), {name})",
        text="coalesce(json_extract_scalar({0}, '$'), nullif(json_format({0}), 'null'))",
        key="{}[1]",
        value="{}[2]",
        transform="transform({}, {} -> {})",
    ),
    json_string="json_format(CAST({} AS JSON))",
    join_members="array_join({}, ',')",
    from_hex="from_hex({})",
    timestamp_from_text="CAST(replace(replace({}, 'T', ' '), 'Z', '') AS {type})",
    # Rounded to the millisecond, as Athena shows the source.
    from_ticks={
        f"timestamp({unit}{zone})": "date_add('millisecond', CAST(floor((CAST({} AS "
        f"DECIMAL(30, 9)) + {ticks // 2}) / {ticks}) AS BIGINT), "
        "TIMESTAMP '1970-01-01 00:00:00.000')"
        for unit, ticks in (("us", 10**3), ("ns", 10**6))
        for zone in ("", ", UTC")
    },
)

_POSTGRES_MAP = (
    "(SELECT coalesce(jsonb_object_agg(_e ->> 0, _e -> 1), jsonb_build_object()) "
    "FROM unnest({}) AS _entries(_e) WHERE _e IS NOT NULL)"
)
_POSTGRES = Dialect(
    target=TARGETS["postgres"],
    nests_as_json=True,
    folds_case=False,
    views_pin_types=True,
    array="ARRAY[{}]",
    concat="({})",
    concat_separator=" || ",
    first_items="({})[1:{}]",
    list_of="to_jsonb({})",
    entry="jsonb_build_array({}, {})",
    map_of=_POSTGRES_MAP,
    map_of_repeats=_POSTGRES_MAP,
    empty_list="jsonb_build_array()",
    empty_map="jsonb_build_object()",
    gather="array_agg({} ORDER BY {})",
    gather_entries="array_agg({})",
    in_key_order="(SELECT coalesce(jsonb_agg({item} ORDER BY _keys._n), jsonb_build_array()) FROM "
    "(SELECT _key, _n, row_number() OVER (PARTITION BY _key ORDER BY _n) AS _nth "
    "FROM jsonb_array_elements({keys}) WITH ORDINALITY AS _listed(_key, _n)) _keys JOIN "
    "(SELECT _entry, row_number() OVER (PARTITION BY _entry ->> 0 ORDER BY _n) AS _nth "
    "FROM unnest({entries}) WITH ORDINALITY AS _listed(_entry, _n)) _keyed "
    "ON _entry ->> 0 = jsonb_build_array(_key) ->> 0 AND _keyed._nth = _keys._nth)",
    key_of_entry="_key",
    field_of_entry="_entry -> 1 -> {text}",
    json=JsonFunctions(
        parse="CAST({} AS JSONB)",
        items="ARRAY(SELECT jsonb_array_elements({}))",
        # From the text, since JSONB would keep only the last value of a key that repeats.
        entries="ARRAY(SELECT jsonb_build_array(key, value) FROM json_each(CAST({} AS JSON)))",
    ),
    json_string="CAST(to_json({}) AS TEXT)",
    join_members="array_to_string({}, ',')",
    json_forms={
        "binary": "encode({}, 'hex')",
        "uuid": "replace(CAST({} AS TEXT), '-', '')",
        "timestamp(ms)": """to_char({}, 'YYYY-MM-DD"T"HH24:MI:SS.MS')""",
        "timestamp(us)": """to_char({}, 'YYYY-MM-DD"T"HH24:MI:SS.US')""",
        "timestamp(ms, UTC)": """to_char(timezone('UTC', {}), 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"')""",
        "timestamp(us, UTC)": """to_char(timezone('UTC', {}), 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')""",
        **{
            f"time({unit}{zone})": f"CAST(extract(epoch FROM {{}}) * {ticks} AS BIGINT)"
            for unit, ticks in (("ms", 10**3), ("us", 10**6))
            for zone in ("", ", UTC")
        },
    },
)

DIALECTS: Mapping[str, Dialect] = {
    dialect.target.name: dialect for dialect in (_DUCKDB, _SPARK, _ATHENA, _POSTGRES)
}
