"""Real Spark runs the generated statements, and reads the files through them."""

import datetime as dt
import json
import random
import uuid

import pyarrow as pa
import pytest

from mapflat.operations.ddl import ddl
from tests.support.generate import random_rules, seeds
from tests.support.lake import maps
from tests.support.spark import spark  # noqa: F401
from tests.support.targets import AWKWARD, awkward, toml_for, write_every_type
from tests.support.views import (
    KEYED_RULES,
    PARSE_JSON,
    current_version,
    documents,
    keyed_lists,
    numbered_table,
)

pytestmark = pytest.mark.spark
SEEDS = seeds(10)


@pytest.fixture
def create(lake, spark):  # noqa: F811
    def migrated_table(more="", name="d"):
        flat = lake.migrate(toml_for("spark", more), name)
        (table,) = ddl(lake.dest / name, "spark", table=f"t{uuid.uuid4().hex}")
        for statement in table.statements:
            spark.sql(statement)
        return flat, spark.table(table.name)

    return migrated_table


def test_every_type_is_read_exactly(lake, create):
    write_every_type(lake)
    flat, table = create()
    assert table.columns == flat.column_names
    # Python would show an instant in the machine's zone.
    instants = ["utc_ms", "utc_us"]
    found = [row.asDict() for row in table.drop(*instants).collect()]
    assert found == flat.drop_columns(instants).to_pylist()
    ticks = table.selectExpr("unix_millis(utc_ms)", "unix_micros(utc_us)").collect()
    assert list(map(tuple, ticks)) == [(-1, -1), (None, None), (1_700_000_000_123,) * 2]


def test_awkward_names_and_keys_stay_text(lake, create):
    lake.write(awkward())
    flat, table = create()
    assert table.columns == flat.column_names
    comments = (field.metadata["comment"] for field in table.schema)
    by_comment = dict(zip(comments, table.first(), strict=True))
    for number, key in enumerate(AWKWARD):
        assert by_comment[f"m[{json.dumps(key, ensure_ascii=False)}]"] == number


def test_partition_folders_become_string_columns(lake, create):
    for number, state in enumerate(("01", "1")):
        lake.write_file(f"d/state={state}/part-0.parquet", maps({"a": number}))
    assert sorted(map(tuple, create()[1].collect())) == [(0, "01"), (1, "1")]


def test_a_column_kept_nested_is_read(lake, create):
    kind = pa.map_(pa.string(), pa.list_(pa.struct([("a b", pa.int32())])))
    lake.write(maps({"k": [{"a b": 1}]}, kind=kind))
    _, table = create('[defaults.columns.m]\naction = "keep"')
    assert table.first().asDict(recursive=True) == {"m": {"k": [{"a b": 1}]}}


def test_the_location_is_a_literal_path(lake, create):
    lake.write(maps({"a": 1}), name=(name := "it's 100% é"))
    assert [row.m_a for row in create(name=name)[1].collect()] == [1]


@pytest.fixture
def view(lake, spark):  # noqa: F811
    def migrated_view(toml):
        lake.migrate(toml)
        declared = ddl(lake.dest, "spark", table=f"t{uuid.uuid4().hex}", views=True)
        for statement in (statement for each in declared for statement in each.statements):
            spark.sql(statement)
        return spark.table(declared[-1].name)

    return migrated_view


def as_text(value, kind, depth=0):
    """Every leaf as text, and each map as its sorted keys with the values that they look up."""
    item, name = f"x{depth}", kind.typeName()
    if name == "array":
        return f"transform({value}, {item} -> {as_text(item, kind.elementType, depth + 1)})"
    if name == "map":
        key = as_text(item, kind.keyType, depth + 1)
        entry = as_text(f"{value}[{item}]", kind.valueType, depth + 1)
        pairs = f"transform(map_keys({value}), {item} -> struct({key}, {entry}))"
        return f"array_sort(array_distinct({pairs}))"
    if name == "struct":
        fields = (as_text(f"{value}.`{f.name}`", f.dataType, depth) for f in kind.fields)
        return f"if({value} is null, null, struct({', '.join(fields)}))"
    return f"hex({value})" if name == "binary" else f"string({value})"


def answers(frame):
    columns = (as_text(f"`{field.name}`", field.dataType) for field in frame.schema.fields)
    return frame.dtypes, list(map(tuple, frame.orderBy("id").selectExpr(*columns).collect()))


def is_read_by_spark(field):
    text = str(field.type)
    return "time64" not in text and "A:" not in text and field.name != "M"


@pytest.mark.parametrize("seed", SEEDS)
def test_views_on_random_schemas_give_the_answers_of_the_source(lake, spark, view, seed):  # noqa: F811
    r = random.Random(seed)
    table = numbered_table(r)
    table = table.select([field.name for field in table.schema if is_read_by_spark(field)])
    source = spark.read.parquet(str(lake.write(table)))
    assert answers(view(random_rules(r, table, "spark"))) == answers(source)


def test_a_view_has_awkward_keys_repeated_keys_and_partitions(lake, view):
    entries = [(key, number) for number, key in enumerate(AWKWARD)]
    lake.write_file("d/state=01/part-0.parquet", maps([*entries, ("a", -1)], {}, None))
    assert list(map(tuple, view(toml_for("spark")).collect())) == [
        (dict(entries), "01"),
        ({}, "01"),
        (None, "01"),
    ]


@pytest.mark.parametrize("rules", KEYED_RULES)
def test_a_view_has_keyed_lists_in_their_order(lake, view, rules):
    lake.write(keyed_lists())
    rows = view(toml_for("spark", rules)).orderBy("id").collect()
    assert [row.asDict(recursive=True) for row in rows] == keyed_lists().to_pylist()


def test_partitions_have_the_types_that_are_asked_for(lake, spark):  # noqa: F811
    lake.write_file("d/day=2024-02-29/hour=01/ok=true/part-0.parquet", pa.table({"id": [1]}))
    toml = toml_for("spark", 'partition_types = { day = "date", hour = "int32", ok = "bool" }')
    lake.migrate(toml)
    (table,) = ddl(lake.dest, config=lake.config(toml), table=f"t{uuid.uuid4().hex}")
    for statement in table.statements:
        spark.sql(statement)
    rows = spark.table(table.name).where("hour = 1 and day > date '2024-02-28'").collect()
    assert list(map(tuple, rows)) == [(1, dt.date(2024, 2, 29), 1, True)]


def test_a_view_has_parsed_json_as_text(lake, view):
    lake.write(documents())
    texts = [row.j for row in view(toml_for("spark", PARSE_JSON)).orderBy("id").collect()]
    for text, original in zip(texts, documents()["j"].to_pylist(), strict=True):
        assert text == original or json.loads(text) == json.loads(original)


def test_altered_tables_show_later_keys_and_partitions(lake, spark):  # noqa: F811
    name, since = f"t{uuid.uuid4().hex}", None
    narrow = pa.map_(pa.string(), pa.int32())
    days = [maps({"b": 1}, kind=narrow), maps({"a": 2}, kind=narrow), maps({"b": 2**40})]
    for number, day in enumerate(days):
        lake.write_file(f"d/day={number}/part-0.parquet", day)
        lake.migrate(toml_for("spark"))
        for each in ddl(lake.dest, "spark", table=name, views=True, since=since):
            for statement in each.statements:
                spark.sql(statement)
        since = current_version(lake)
        rows = spark.table(name).orderBy("day").collect()
        assert [row.m for row in rows] == [{"b": 1}, {"a": 2}, {"b": 2**40}][: number + 1]
