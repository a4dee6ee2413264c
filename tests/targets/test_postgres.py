"""The output goes into a real PostgreSQL through the generated statements."""

import datetime as dt
import json
import math
import os
import random
import struct
from decimal import Decimal
from pathlib import Path

import psycopg
import pyarrow as pa
import pytest
from psycopg import sql

import mapflat
from benchmarks.workloads import generate
from mapflat.operations.ddl import ddl
from tests.support.generate import random_rules, seeds
from tests.support.lake import maps, read
from tests.support.postgres import postgres_url  # noqa: F401
from tests.support.targets import AWKWARD, awkward, toml_for, wide_maps, write_every_type
from tests.support.views import (
    KEYED_RULES,
    PARSE_JSON,
    current_version,
    documents,
    keyed_lists,
    numbered_table,
)

pytestmark = pytest.mark.services
POSTGRES = toml_for("postgres")
SEEDS = seeds(30)


@pytest.fixture
def database(postgres_url):  # noqa: F811
    with psycopg.connect(postgres_url) as connection:
        yield connection
        connection.rollback()


def rows_in(table):
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


def load(database, folder, rows_of=rows_in, **options):
    """Create the tables and copy their files in by position. Gives their names."""
    tables = ddl(folder, "postgres", **options)
    for table in tables:
        database.execute(table.sql)
        if table.kind == "view":
            continue
        statement = sql.SQL("COPY {} FROM STDIN").format(sql.Identifier(table.name))
        with database.cursor().copy(statement) as copy:
            for file in sorted(Path(table.location).rglob("*.parquet")):
                for batch in read(file).to_batches(1000):
                    for row in rows_of(batch):
                        copy.write_row(row)
    return [table.name for table in tables]


def comments_of(database, table):
    query = """select attname, col_description(attrelid, attnum) from pg_attribute
        where attrelid = %s::regclass and attnum > 0 order by attnum"""
    return dict(database.execute(query, [table]).fetchall())


def test_shards_loads_and_joins_back_to_the_values_of_the_source(lake, database):
    source = generate(lake.root, "shards", scale=0.05)
    (outcome,) = mapflat.migrate(source, lake.dest, lake.config(POSTGRES))
    assert outcome.status == "published", outcome.message
    first, *others = tables = load(database, lake.dest / "shards.parquet")
    assert others

    expected = {}
    for row in pa.concat_tables(map(read, source.rglob("part-*"))).to_pylist():
        cells = expected[row["id"]] = {}
        for name, value in row.items():
            entries = isinstance(value, list)
            cells |= {f'{name}["{key}"]': v for key, v in value} if entries else {name: value}
    assert len(expected[0]) == 2021

    # A query gives at most 1,664 columns, so each table is joined to the first in turn.
    found = {}
    for table in tables:
        sources = comments_of(database, table).values()
        query = f"select ids.id, own.* from {first} ids join {table} own using (_row)"
        for key, *values in database.execute(query):
            found.setdefault(key, {}).update(zip(sources, values, strict=True))
            del found[key]["row number"]
    assert found == expected


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (pa.string(), lambda row, key: os.urandom(200).hex()[: (23, 24, 400)[row]]),
        (pa.decimal128(9, 3), lambda row, key: Decimal("-123456.789")),
        (pa.decimal128(38, 19), lambda row, key: Decimal("1" * 19 + "." + "1" * 19)),
        (pa.int64(), lambda row, key: key),
        (pa.struct([("a", pa.bool_()), ("b", pa.float64())]), lambda row, key: (True, 0.5)),
    ],
    ids=["text", "numeric", "long numeric", "bigint", "padding"],
)
def test_the_fullest_rows_fit_their_pages(lake, database, kind, value):
    # A null adds the bitmap to its row.
    table = wide_maps([1300], kind, lambda row, key: value(row, key) if key % 300 else None)
    lake.write(table)
    lake.migrate(POSTGRES)
    names = load(database, lake.dest / "d")
    assert len(names) > 1
    assert all(database.execute(f"select count(*) from {n}").fetchone() == (3,) for n in names)


def test_every_type_comes_back_exactly(lake, database):
    write_every_type(lake)
    flat = lake.migrate(POSTGRES)
    span = flat.column_names.index("span")

    def with_intervals(batch):
        for row in map(list, rows_in(batch)):
            if row[span]:  # pyarrow has no type for it
                row[span] = "{} months {} days {} ms".format(*struct.unpack("<3I", row[span]))
            yield row

    load(database, lake.dest / "d", with_intervals)
    database.execute("alter table d alter span type text")
    found = [dict(zip(flat.column_names, r, strict=True)) for r in database.execute("table d")]
    assert [row.pop("span") for row in found] == [
        "1 mon 2 days 00:00:00.003",
        None,
        "1 year 2 mons 00:00:01.5",
    ]
    for name in found[0]:
        assert [row[name] for row in found] == flat[name].to_pylist(), name


@pytest.mark.parametrize("conforming", ["on", "off"])
def test_awkward_names_and_keys_stay_text(lake, database, conforming):
    lake.write(awkward())
    flat = lake.migrate(POSTGRES)
    database.execute(f"set standard_conforming_strings = {conforming}")
    load(database, lake.dest / "d")
    comments = comments_of(database, "d")
    assert list(comments) == flat.column_names
    by_comment = dict(zip(comments.values(), database.execute("table d").fetchone(), strict=True))
    for number, key in enumerate(AWKWARD):
        assert by_comment[f"m[{json.dumps(key, ensure_ascii=False)}]"] == number


class DecimalText:
    """Equals a string that spells the number, with or without an exponent."""

    def __init__(self, number):
        self.number = number

    def __eq__(self, text):
        return isinstance(text, str) and Decimal(text) == self.number


def as_json(value, kind):
    """A value in the forms that docs/formats.md gives for JSON columns."""
    if value is None:
        return None
    if pa.types.is_map(kind) and pa.types.is_struct(kind.key_type):
        pairs = ((as_json(k, kind.key_type), as_json(v, kind.item_type)) for k, v in value)
        return [{"key": key, "value": item} for key, item in pairs]
    if pa.types.is_map(kind):
        return {key: as_json(item, kind.item_type) for key, item in value}
    if pa.types.is_list(kind):
        return [as_json(item, kind.value_type) for item in value]
    if pa.types.is_struct(kind):
        return {field.name: as_json(value[field.name], field.type) for field in kind}
    if isinstance(value, float):
        tolerance = 1e-7 if kind == pa.float32() else 0
        return pytest.approx(value, tolerance, 0) if math.isfinite(value) else json.dumps(value)
    if isinstance(value, Decimal):
        return float(value) if kind.precision <= 15 else DecimalText(value)
    if isinstance(value, dt.datetime):
        digits = {"ms": "milliseconds", "us": "microseconds"}[kind.unit]
        return value.isoformat(timespec=digits).replace("+00:00", "Z")
    if isinstance(value, dt.time):
        return value.hour * 3_600_000_000 + value.microsecond
    if isinstance(value, dt.date):
        return value.isoformat()
    return value.hex() if isinstance(value, bytes) else value


def has_text_keys(kind):
    if pa.types.is_map(kind):
        return kind.key_type == pa.string() and has_text_keys(kind.item_type)
    return all(has_text_keys(kind.field(n).type) for n in range(kind.num_fields))


@pytest.mark.parametrize("seed", SEEDS)
def test_views_on_random_schemas_hold_the_source_as_json(lake, database, seed, monkeypatch):
    monkeypatch.setattr("tests.support.generate.WORDS", ["a", "A", "", "0", "'; --", 'q"\\\né'])
    r = random.Random(seed)
    table = numbered_table(r)
    nested = [f for f in table.schema if f.type.num_fields and has_text_keys(f.type)]
    table = table.select(["id", *(field.name for field in nested)])
    lake.write(table)
    lake.migrate(random_rules(r, table, "postgres"))
    load(database, lake.dest, views=True)
    answers = database.execute("select to_jsonb(d) from d order by id").fetchall()
    expected = [as_json(row, pa.struct(table.schema)) for row in table.to_pylist()]
    assert [row for (row,) in answers] == expected


@pytest.mark.parametrize("rules", KEYED_RULES)
def test_a_view_has_keyed_lists_in_their_order(lake, database, rules):
    lake.write(keyed_lists())
    lake.migrate(toml_for("postgres", rules))
    load(database, lake.dest, views=True)
    answers = database.execute("select to_jsonb(d) from d order by id").fetchall()
    assert [row for (row,) in answers] == keyed_lists().to_pylist()


def test_a_view_answers_by_key_across_split_tables(lake, database):
    lake.write(wide_maps([1500, 1500, 1500], rows=2))
    lake.migrate(POSTGRES)
    assert load(database, lake.dest, views=True) == ["d_flat", "d_flat__2", "d_flat__3", "d"]
    query = "select m0['k00001']::int, m1['k00007']::int, m2['k01499']::int from d order by id"
    assert database.execute(query).fetchall() == [(1, 7, 1499), (100_001, 100_007, 101_499)]


def test_a_view_has_parsed_json_as_text(lake, database):
    lake.write(documents())
    lake.migrate(toml_for("postgres", PARSE_JSON))
    load(database, lake.dest, views=True)
    texts = [text for (text,) in database.execute("select j from d order by id")]
    for text, original in zip(texts, documents()["j"].to_pylist(), strict=True):
        assert text == original or json.loads(text) == json.loads(original)


def test_tables_under_a_view_are_altered_for_later_keys_and_types(lake, database):
    lake.write(maps({"b": 1}, kind=pa.map_(pa.string(), pa.int32())))
    lake.migrate(POSTGRES)
    load(database, lake.dest, views=True)
    since = current_version(lake)
    lake.write_file("d/part-00001.parquet", maps({"a": 2, "b": 2**40}))
    lake.migrate(POSTGRES)
    for each in ddl(lake.dest, "postgres", views=True, since=since):
        database.execute(each.sql)
    database.execute("insert into d_flat (m_a, m_b) values (2, %s)", [2**40])
    assert database.execute("table d").fetchall() == [({"b": 1},), ({"a": 2, "b": 2**40},)]
