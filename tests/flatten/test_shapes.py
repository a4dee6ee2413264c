"""A least density, carried columns, one column of JSON numbers, and typed partitions."""

import datetime as dt
import json
import random
import shutil
from collections import Counter
from decimal import Decimal

import pyarrow as pa
import pytest

import mapflat
from tests.support import tamper
from tests.support.generate import random_split, seeds
from tests.support.lake import maps, rows_of

SEEDS = seeds(15)
PARSE_JSON = '[defaults.columns.j]\naction = "parse_json"\n'
CARRY = '[defaults.columns.items]\naction = "explode"\ncarry = ["id", "value"]\n'
TYPED = '[defaults]\nfold_partitions = true\npartition_types = { day = "date", hour = "int32" }\n'


def require_verified(lake, toml):
    verdict = tamper.verdict_of(lake, toml)
    assert (verdict.status, verdict.substitutes) == ("verified", ()), verdict.message


def plan_of(lake, toml):
    (planned,) = mapflat.plan(lake.source, lake.dest, lake.config(toml)).datasets
    return planned


# A least density


def test_sparse_keys_and_items_go_to_json(lake):
    table = maps({"a": 1, "b": 2}, {"a": 3}, {"a": 4, "c": 5}, {"c": 6})
    table = table.append_column("l", [[[1, 2, 3], [4, 5], [6], None]])
    toml = "[defaults]\nmin_density = 0.5"
    lake.write(table)
    reasons = [treated.reasons[0] for treated in plan_of(lake, toml).treated]
    assert reasons == [
        f"JSON but for 2 frequent {noun}, as the rest is under min_density = 0.5"
        for noun in ("keys", "items")
    ]
    flat = lake.round_trip(table, toml=toml)
    assert flat.column_names == ["m_a", "m_c", "m__other", "l_0", "l_1", "l__other"]
    assert flat["l__other"].to_pylist() == ["[3]", None, None, None]


def test_a_density_that_is_met_exactly_is_enough(lake):
    table = maps(*[{"a": 1}] * 7, *[{}] * 93)
    assert mapflat.flatten(table, {"defaults": {"min_density": 0.07}}).column_names == ["m_a"]
    assert mapflat.flatten(table, {"defaults": {"min_density": 0.08}}).column_names == ["m"]


def test_a_list_past_its_limit_keeps_its_dense_items(lake):
    toml = "[defaults.columns.l]\nmin_density = 0.1\nmax_list_length = 2"
    flat = lake.round_trip(pa.table({"l": [[1, 2, 3], [4, 5, 6, 7]]}), toml=toml)
    assert flat.to_pydict() == {"l_0": [1, 4], "l_1": [2, 5], "l__other": ["[3]", "[6,7]"]}


def test_a_published_key_keeps_its_column_however_sparse_it_gets(lake):
    toml = "[defaults]\nmin_density = 0.5"
    lake.write(maps({"a": 1}))
    lake.migrate(toml)
    lake.write_file("d/part-00001.parquet", maps({"b": 2}, {"b": 3, "a": 4}, {"b": 5, "c": 6}))
    assert lake.migrate(toml).to_pydict() == {
        "m_a": [1, None, 4, None],
        "m_b": [None, 2, 3, 5],
        "m__other": [None, None, None, '{"c":6}'],
    }


@pytest.mark.parametrize("seed", SEEDS)
def test_just_the_dense_keys_have_columns_however_rows_are_split(lake, seed):
    r = random.Random(seed)
    rows = [{key: 1 for n, key in enumerate("abcdefgh") if r.random() < n / 8} for _ in range(50)]
    percent = r.choice([2, 20, 50])
    lake.tune(least_unit_memory=1)
    lake.write(*random_split(r, maps(*rows)), row_group_size=7)
    toml = f"memory = 20000\n[defaults]\nmin_density = {percent / 100}"
    counts = Counter(key for row in rows for key in row)
    dense = {f"m_{key}" for key, count in counts.items() if 2 * count >= percent}
    assert set(lake.migrate(toml).column_names) - {"m__other"} == dense
    require_verified(lake, toml)


# One column of numbers


def amounts(*values):
    return pa.table({"j": [json.dumps({"n": value}, separators=(",", ":")) for value in values]})


def test_integers_and_floats_share_a_column(lake):
    table = amounts(1, 2.5, 3.0, -(2**53))
    flat = lake.round_trip(table, toml=PARSE_JSON)
    assert flat.to_pydict() == {
        "j_n": [1.0, 2.5, 3.0, -(2.0**53)],
        "j_n__integer": [True, None, None, True],
    }
    in_memory = mapflat.flatten(table, lake.config(PARSE_JSON))
    assert in_memory.to_pydict() == flat.to_pydict()
    assert mapflat.unflatten(in_memory).to_pydict() == table.to_pydict()


@pytest.mark.parametrize(("large", "rule"), [(2**53 + 1, ""), (1, "merge_numbers = false")])
def test_they_stay_apart_by_rule_or_if_a_double_would_round_one(lake, large, rule):
    flat = lake.round_trip(amounts(1, 2.5), amounts(large), toml=PARSE_JSON + rule)
    assert flat.to_pydict() == {"j_n__float": [None, 2.5, None], "j_n__int": [1, None, large]}


@pytest.mark.parametrize(("first", "second"), [(1, 2.5), (2.5, 1)])
def test_a_published_column_takes_in_the_other_kind_of_number(lake, first, second):
    folder = lake.write(amounts(first))
    assert lake.migrate(PARSE_JSON).column_names == ["j_n"]
    (folder / "part-00000.parquet").rename(lake.root / "original")
    lake.write_file("d/part-00001.parquet", amounts(second))
    toml = '[defaults]\nsource_changes = "append"\n' + PARSE_JSON
    assert lake.migrate(toml)["j_n"].to_pylist() == [first, second]

    lake.write_file("d/part-00002.parquet", amounts(2**53 + 1, 4))
    flat = lake.migrate(toml)
    assert flat["j_n"].to_pylist() == [first, second, None, 4]
    assert flat["j_n__int"].to_pylist() == [None, None, 2**53 + 1, None]
    assert rows_of(lake.unflatten()) == rows_of(amounts(first, second, 2**53 + 1, 4))


def test_columns_that_were_published_apart_are_merged_by_rule(lake):
    lake.write(amounts(1, 2.5))
    lake.migrate(PARSE_JSON + "merge_numbers = false")
    assert lake.migrate(PARSE_JSON + "merge_numbers = true")["j_n"].to_pylist() == [1, 2.5]


def test_a_large_integer_does_not_take_back_the_name_of_promoted_ones(lake):
    for number, values in enumerate([(1, "x"), (2.5,), (2**60,)]):
        lake.write_file(f"d/part-{number}.parquet", amounts(*values))
        flat = lake.migrate(PARSE_JSON)
    assert flat["j_n__int"].to_pylist() == [1, None, 2.5, None]
    assert rows_of(lake.unflatten()) == rows_of(amounts(1, "x", 2.5, 2**60))


def test_published_integers_that_a_double_would_round_keep_their_column(lake):
    lake.write(amounts(2**53 + 1))
    lake.migrate(PARSE_JSON)
    lake.write_file("d/part-00001.parquet", amounts(2.5))
    flat = lake.migrate(PARSE_JSON)
    assert flat.to_pydict() == {"j_n": [2**53 + 1, None], "j_n__float": [None, 2.5]}


@pytest.mark.parametrize(
    ("column", "row", "value"),
    [("j_n__integer", 0, None), ("j_n__integer", 1, True), ("j_n", 0, 1.5)],
)
def test_a_wrong_number_or_mark_is_found(lake, column, row, value):
    output = tamper.published(lake, amounts(1, 2.0), toml=PARSE_JSON)
    output.set(column, row, value)
    assert tamper.difference(lake, PARSE_JSON)[:2] == (row, column)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_numbers_come_back_with_their_kinds_run_after_run(lake, seed):
    r = random.Random(seed)
    kinds = [[0, -7, 2**53], [0.5, 3.0], [2**53 + 1], ["x", None]]

    def document(values, depth):
        members = {key: r.choice(values) for key in sorted(r.sample("abc", r.randint(0, 3)))}
        return members | ({"o": document(values, depth - 1)} if depth and r.random() < 0.6 else {})

    toml = PARSE_JSON + r.choice(["", "", "max_keys = 3", "min_density = 0.4"])
    documents = []
    columns = {}
    for number in range(4):
        values = [value for kind in r.choices(kinds, [4, 4, 1, 1], k=2) for value in kind]
        new = [document(values, 2) for _ in range(r.randint(1, 5))]
        lake.write_file(f"d/part-{number}.parquet", pa.table({"j": list(map(json.dumps, new))}))
        flat = lake.migrate(toml)
        earlier = flat.slice(0, len(documents)).to_pydict()
        assert {name: earlier[name] for name in columns} == columns
        columns = {
            name: cells
            for name, cells in flat.to_pydict().items()
            if not name.endswith(("__null", "__empty"))
        }
        documents += new
        back = [json.loads(text) for text in lake.unflatten()["j"].to_pylist()]
        assert json.dumps(back, sort_keys=True) == json.dumps(documents, sort_keys=True)
    require_verified(lake, toml)


# Carried columns


def orders(first_id, *baskets, kind=None):
    ids = list(range(first_id, first_id + len(baskets)))
    values = [f"v{n}" if n % 2 else None for n in ids]
    items = pa.array(baskets, pa.list_(pa.int64()))
    return pa.table({"id": pa.array(ids, kind or pa.int32()), "value": values, "items": items})


def test_a_child_table_carries_columns_of_its_parent(lake):
    table = orders(0, [5], [6, 7], None, [])
    lake.write(table)
    assert "it carries id, value" in plan_of(lake, CARRY).treated[0].reasons
    lake.round_trip(table, toml=CARRY)
    child = lake.flat("d__items")
    assert child.select(["items", "id", "value"]).to_pydict() == {
        "items": [5, 6, 7],
        "id": [0, 1, 1],
        "value": [None, "v1", "v1"],
    }
    require_verified(lake, CARRY)
    tamper.Output(lake, "d__items").set("id", 2, 9)
    assert tamper.difference(lake, CARRY)[:2] == (1, "id")


def test_a_carried_column_that_duckdb_cannot_read_is_checked_by_its_digest(lake):
    wide = pa.array([Decimal(10**45 + 1), None], pa.decimal256(50, 0))
    lake.write(orders(0, [5, 6], [7]).set_column(1, "value", wide))
    lake.migrate(CARRY)
    assert lake.flat("d__items")["value"].to_pylist() == [10**45 + 1, 10**45 + 1, None]
    verdict = tamper.verdict_of(lake, CARRY)
    assert verdict.ok, verdict.message
    assert {each.column for each in verdict.substitutes} == {"items", "value"}


def test_a_carried_column_follows_its_parent_to_a_wider_type(lake):
    folder = lake.write(orders(0, [5], [6]))
    lake.migrate(CARRY)
    (folder / "part-00000.parquet").unlink()
    lake.write_file("d/part-00001.parquet", orders(2**40, [7], kind=pa.int64()))
    lake.migrate('[defaults]\nsource_changes = "append"\n' + CARRY)
    assert lake.flat("d__items")["id"].to_pylist() == [0, 1, 2**40]


def test_a_folded_partition_can_be_carried(lake):
    lake.write_file("d/day=2024-02-29/hour=01/part-0.parquet", orders(0, [5, 6]))
    toml = TYPED + CARRY.replace('"value"', '"day"')
    lake.migrate(toml)
    assert lake.flat("d__items")["day"].to_pylist() == [dt.date(2024, 2, 29)] * 2
    require_verified(lake, toml)


@pytest.mark.parametrize(
    ("toml", "words"),
    [
        (CARRY.replace('"id"', '"ib"'), "'ib', which is no column"),
        (CARRY.replace('"id"', '"items"'), "no plain column"),
        (CARRY.replace("explode", "flatten"), "which carry needs"),
    ],
)
def test_what_cannot_be_carried_is_refused(lake, toml, words):
    lake.write(orders(0, [5]))
    assert words in lake.refusal(toml)


# Typed partitions


def test_folded_partitions_get_their_types_and_their_spelling_back(lake):
    lake.write_file("d/day=2024-02-29/hour=01/part-0.parquet", pa.table({"id": [1]}))
    lake.write_file(
        "d/day=__HIVE_DEFAULT_PARTITION__/hour=-2/part-0.parquet", pa.table({"id": [2]})
    )
    expected = {"id": [1, 2], "day": [dt.date(2024, 2, 29), None], "hour": [1, -2]}
    assert lake.migrate(TYPED).to_pydict() == expected
    assert lake.unflatten().to_pydict() == expected
    require_verified(lake, TYPED)
    output = tamper.Output(lake)
    output.set("hour", 0, 2)
    assert tamper.difference(lake, TYPED)[:2] == (0, "hour")


def test_the_type_of_a_partition_changes_without_originals(lake):
    for hour in ("01", "02", "3"):
        lake.write_file(f"d/hour={hour}/part-0.parquet", pa.table({"id": [1, 2]}))
    lake.migrate(TYPED)
    shutil.rmtree(lake.source / "d/hour=02")
    as_text = lake.migrate('[defaults]\nfold_partitions = true\nsource_changes = "append"')
    assert as_text["hour"].to_pylist() == ["01", "01", "02", "02", "3", "3"]
    assert lake.migrate(TYPED + 'source_changes = "append"')["hour"].to_pylist() == [
        1,
        1,
        2,
        2,
        3,
        3,
    ]


@pytest.mark.parametrize(
    "folder", ["hour=1.5", "hour=2147483648", "day=2023-02-29", "day=20240229"]
)
def test_a_folder_that_is_no_value_of_its_type_is_refused(lake, folder):
    lake.write_file(f"d/{folder}/part-0.parquet", pa.table({"id": [1]}))
    assert plan_of(lake, TYPED).status == "refused"
    assert "partition_types" in lake.refusal(TYPED)


def test_typed_partitions_that_stay_folders_must_fit_too_and_are_not_for_tables(lake):
    lake.write_file("d/hour=x/part-0.parquet", pa.table({"id": [1]}))
    toml = '[defaults]\npartition_types.hour = "int32"\n'
    assert "hour = 'x' is no int32" in lake.refusal(toml)
    assert "fold_partitions" in lake.refusal(toml + 'format = "delta"')
