"""DuckDB gives the same answers from the views as from the source's own files."""

import json
import random
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest
import sqlglot
from sqlglot import exp

from mapflat import ddl
from mapflat.errors import UsageError
from tests.support.generate import random_rules, random_split, seeds
from tests.support.lake import cli, maps
from tests.support.targets import AWKWARD, TARGETS, toml_for, wide_maps, write_every_type
from tests.support.views import PARSE_JSON, documents, numbered_table

SEEDS = seeds(40, quick=20)


@pytest.fixture
def duck():
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.execute("set TimeZone = 'America/New_York'")
        yield connection


def create_views(duck, lake, **options):
    """The views of the lake, and the source's dataset `d` as `source`."""
    views = ddl(lake.dest, "duckdb", views=True, **options)
    for view in views:
        duck.execute(view.sql)
    duck.execute(f"create or replace view source as from '{lake.source}/d/**/*.parquet'")
    return views


def rows(duck, query):
    """The answer, with every leaf as DuckDB prints it."""
    relation = duck.sql(query)
    columns = [as_text(f"c{n}", kind) for n, kind in enumerate(relation.types)]
    names = ", ".join(f"c{n}" for n in range(len(columns)))
    answer = duck.sql(f"select {', '.join(columns)} from ({query}) t({names})").fetchall()
    return list(map(str, relation.types)), answer


def as_text(value, kind, depth=0):
    item = f"x{depth}"
    if kind.id == "list":
        inner = as_text(item, kind.children[0][1], depth + 1)
        return f"list_transform({value}, lambda {item}: {inner})"
    if kind.id == "map":
        key, entry = (as_text(f"{item}.{name}", part, depth + 1) for name, part in kind.children)
        # Entries have no order, and a key that repeats is looked up by its first.
        first = f"list_position(map_keys({value}), {item}.key) = n{depth}"
        entries = f"list_filter(map_entries({value}), lambda {item}, n{depth}: {first})"
        return f"list_sort(list_transform({entries}, lambda {item}: {{'k': {key}, 'v': {entry}}}))"
    if kind.id == "struct":
        fields = (
            f"f{n} := " + as_text(f'({value})."{name}"', part, depth)
            for n, (name, part) in enumerate(kind.children)
        )
        return f"case when {value} is not null then struct_pack({', '.join(fields)}) end"
    return f"({value})::varchar"


def require_same(duck, query):
    assert rows(duck, query.format("d")) == rows(duck, query.format("source"))


def lookups(r, value, kind):
    """Queries by key, field, index and length, down one path through a value."""
    while kind.id in ("list", "map", "struct"):
        yield f"{value} is null"
        if kind.id == "struct":
            name, kind = r.choice(kind.children)
            value = f'({value})."{name}"'
        elif kind.id == "list":
            yield f"len({value})"
            value, kind = f"{value}[{r.choice([1, 2, -1])}]", kind.children[0][1]
        else:
            yield f"len(list_distinct(map_keys({value})))"
            keys = f"select unnest(map_keys({value})) k from source order by k"
            key = f"(from ({keys}) limit 1 offset {r.randint(0, 2)})"
            yield f"map_contains({value}, {key})"
            value, kind = f"{value}[{key}]", kind.children[1][1]
        yield value


@pytest.mark.parametrize("with_rules", [False, True])
@pytest.mark.parametrize("seed", SEEDS)
def test_queries_on_random_schemas_give_the_answers_of_the_source(lake, duck, seed, with_rules):
    r = random.Random(seed)
    table = numbered_table(r)
    lake.write(*random_split(r, table))
    lake.migrate(random_rules(r, table) if with_rules else "")
    create_views(duck, lake)
    source = duck.table("source")
    assert duck.table("d").columns == source.columns
    require_same(duck, "from {} order by id")
    for name, kind in zip(source.columns, source.types, strict=True):
        if expressions := list(lookups(r, f'"{name}"', kind)):
            require_same(duck, f"select {', '.join(expressions)} from {{}} order by id")


@pytest.mark.parametrize("seed", SEEDS[:20])
def test_views_of_a_dataset_that_grew_give_the_answers_of_the_source(lake, duck, seed):
    r = random.Random(seed)
    table = numbered_table(r)
    rules = random_rules(r, table)
    for number, part in enumerate([table.slice(0, 1), *random_split(r, table.slice(1))]):
        lake.write_file(f"d/part-{number:05d}.parquet", part)
        lake.migrate(rules)
    create_views(duck, lake)
    require_same(duck, "from {} order by id")


def test_items_past_a_lists_last_column_follow_the_others(lake, duck):
    lake.write(pa.table({"l": [[1, None], []]}))
    lake.migrate("[defaults]\nmax_list_length = 2")
    lake.write_file("d/part-00001.parquet", pa.table({"l": [[None, None, 3, None], None]}))
    assert "l__other" in lake.migrate("[defaults]\nmax_list_length = 2").column_names
    create_views(duck, lake)
    require_same(duck, "from {}")


@pytest.mark.parametrize("target", TARGETS)
def test_columns_retyped_for_any_target_get_their_types_back(lake, duck, target):
    write_every_type(lake)
    lake.migrate(toml_for(target))
    (_, view) = create_views(duck, lake)
    # DuckDB rounds the source's 60 digits to a double, where the view keeps them.
    shared = [name for name in duck.table("d").columns if name not in ("wide", "nothing")]
    require_same(duck, f"select {', '.join(f'{{0}}.{name}' for name in shared)} from {{0}}")
    for name in set(duck.table("source").columns) - set(duck.table("d").columns):
        assert name == "span"
        assert any("leaves out 'span'" in warning for warning in view.warnings)


def test_small_fractions_come_back_from_json(lake, duck):
    fractions = [[Decimal(text) for text in ("0", "1e-9", "-1.2e-8", "0.999999999")]]
    lake.write(pa.table({"l": pa.array(fractions, pa.list_(pa.decimal128(9, 9)))}))
    lake.migrate("[defaults]\nmax_list_length = 1")
    create_views(duck, lake)
    require_same(duck, "from {}")


def test_a_repeated_key_gives_its_first_value_as_in_the_source(lake, duck):
    lake.write(maps([("a", 1), ("b", 2), ("a", 3), ("a", 4)], {"a": 5}))
    lake.migrate()
    (_, view) = create_views(duck, lake)
    require_same(duck, "select m['a'], m['b'] from {}")
    assert view.warnings == ("In the view d, 'm' has a key that repeats in a row only once.",)


def test_awkward_keys_stay_text(lake, duck):
    lake.write(maps({key: number for number, key in enumerate(AWKWARD)}, {}, None))
    lake.migrate()
    create_views(duck, lake, schema="main")
    require_same(duck, "from {}")


@pytest.mark.parametrize("limit", ["", "max_keys = 2"])
def test_parsed_json_is_text_again(lake, duck, limit):
    lake.write(documents())
    lake.migrate(f"[defaults]\n{limit}\n{PARSE_JSON}")
    create_views(duck, lake)
    texts = [text for (text,) in duck.sql("select j from d order by id").fetchall()]
    for text, original in zip(texts, documents()["j"].to_pylist(), strict=True):
        assert text == original or json.loads(text) == json.loads(original)
    require_same(duck, "select j->>'$.a', j->>'$.o.x' from {} where json_valid(j) order by id")


def test_split_tables_and_their_children_are_joined(lake, duck):
    lake.write(wide_maps([900, 900, 3], rows=2))
    lake.migrate(toml_for("redshift", 'columns.m2.action = "explode"'))
    names = [view.name for view in create_views(duck, lake)]
    assert names == ["d_flat", "d_flat__2", "d_flat__m2", "d"]
    require_same(duck, "select m0['k00001'], m1['k00899'], cardinality(m1), m2 from {} order by id")


def test_partitions_are_columns_with_the_types_that_the_source_shows(lake, duck):
    for number, folder in enumerate(("day=2024-01-01/n=1", "day=2024-01-02/n=20")):
        lake.write_file(f"d/{folder}/part-0.parquet", maps({"a": number}))
    lake.migrate()
    create_views(duck, lake)
    require_same(duck, "from {} order by n")
    require_same(duck, "select m['a'] from {} where day > date '2024-01-01' and n > 3")


def test_a_view_follows_new_rows_and_fails_rather_than_miss_a_new_key(lake, duck):
    def add(number, row):
        table = maps(row).append_column("id", [[number]])
        lake.write_file(f"d/n={number}/part-0.parquet", table)
        lake.migrate()

    add(1, {"a": 1})
    create_views(duck, lake)
    add(2, {"a": 2})
    require_same(duck, "from {} order by n")
    add(3, {"b": 3})
    require_same(duck, "select id from {} order by n")
    with pytest.raises(duckdb.Error, match="run `mapflat ddl --views` again"):
        duck.sql("select m['b'] from d").fetchall()
    create_views(duck, lake)
    require_same(duck, "from {} order by n")


def test_the_command_gives_every_dataset_a_name_of_its_own(lake, duck):
    datasets = {"a/b": "a_b_", "a_b": "a_b", "a_b_flat": "a_b_flat", "it's [1]*": "it_s__1__"}
    for number, name in enumerate(datasets):
        lake.write(maps({"k": number}), name=name)
    lake.run()
    duck.execute(cli("ddl", lake.dest, "--views", "--target", "duckdb").stdout)
    for number, view in enumerate(datasets.values()):
        assert duck.sql(f"select m['k'] from {view}").fetchall() == [(number,)]
    chosen = ddl(lake.dest, "duckdb", views=True, select=["a/*"])
    assert chosen[-1].name == "a_b_"


def test_a_column_that_cannot_be_expressed_is_left_out_and_named(lake):
    lake.write(pa.table({"id": [1], "s": [{"a": 1, "A": 2}]}))
    lake.migrate(toml_for("spark"))
    done = cli("ddl", lake.dest, "--views", "--target", "spark")
    warning = "The view d leaves out 's' in spark: the name 'A' differs from another only in case."
    assert done.stderr == f"mapflat: {warning}\n"
    assert (
        f"-- {warning}\nCREATE OR REPLACE VIEW `d` AS SELECT\n  _t1.`id` AS `id`\n" in done.stdout
    )
    with pytest.raises(UsageError, match="no views for redshift"):
        ddl(lake.dest, "redshift", views=True)


@pytest.mark.parametrize("seed", SEEDS[:15])
def test_athena_views_parse_and_name_only_declared_columns(lake, seed):
    r = random.Random(seed)
    table = numbered_table(r)
    lake.write(table)
    lake.migrate(random_rules(r, table, target="athena"))
    *tables, view = ddl(lake.dest, "athena", views=True)
    (statement,) = view.statements
    query = sqlglot.parse_one(statement, "trino").expression
    left_out = [warning for warning in view.warnings if "leaves out" in warning]
    assert len(query.selects) + len(left_out) == table.num_columns
    declared = {
        column.name
        for each in tables
        for column in sqlglot.parse_one(each.statements[0], "athena").this.expressions
    }
    used = {c.name for c in query.find_all(exp.Column) if c.table.startswith("_t")}
    assert used <= declared


def test_athena_views_keep_within_its_limits(lake):
    lake.write(wide_maps([300, 3500], rows=1))
    lake.migrate(toml_for("athena"))
    view = ddl(lake.dest, "athena", views=True)[-1]
    assert "leaves out 'm1' in athena: a statement has at most 262,144 bytes" in view.warnings[0]
    arrays = sqlglot.parse_one(view.statements[0], "trino").find_all(exp.Array)
    assert sorted(len(array.expressions) for array in arrays) == [2, 46, 254]


@pytest.mark.parametrize("action", ["flatten", "json", "explode"])
def test_a_column_that_a_rule_casts_is_named_as_unlike_the_source(lake, duck, action):
    lake.write(pa.table({"zip": [1], "l": [[{"n": 2}]], "plain": [3]}))
    casts = '{ zip.cast = "string", "l.element.n".cast = "string", l.action = "%s" }'
    lake.migrate(f"defaults.columns = {casts % action}")
    assert create_views(duck, lake)[-1].warnings == tuple(
        f"In the view d, {name!r} has the type of its cast rule, and not the source's own."
        for name in ("zip", "l")
    )
    assert duck.sql("from d").fetchall() == [("1", [{"n": "2"}], 3)]
