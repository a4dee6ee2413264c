"""Parts whose schemas differ: in a first migration, and as increments."""

import datetime as dt
import json
import re
import uuid
from decimal import Decimal

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from thrift.Thrift import TType

import mapflat
from tests.support import footers
from tests.support.lake import maps, read, rows_of

INT96 = {"use_deprecated_int96_timestamps": True}
NOON = dt.datetime(2024, 1, 1, 12)
NOON_UTC = NOON.replace(tzinfo=dt.UTC)
CAST = 'defaults.columns.v.cast = "{}"'


def column(values, kind=None):
    return pa.table({"v": pa.array(values, kind)})


def add(lake, number, table, **options):
    return lake.write_file(f"d/day={number}/part-0.parquet", table, **options)


def verified(lake, toml=""):
    (verdict,) = mapflat.verify(lake.source, lake.dest, lake.config(toml))
    assert verdict.status == "verified", verdict.message
    return verdict


@pytest.fixture(params=["at once", "original kept", "original deleted"])
def arrive(request, lake):
    """Migrates parts, at once or the last one as an increment. Gives the last run's outcome."""

    def arrive(*parts, toml="", options=None):
        files = []
        for number, part in enumerate(parts):
            if number == len(parts) - 1 and request.param != "at once":
                lake.migrate(toml)
                for file in files if request.param == "original deleted" else ():
                    file.unlink()
            files.append(add(lake, number, part, **(options[number] if options else {})))
        (plan,) = mapflat.plan(lake.source, lake.dest, lake.config(toml), exact=True).datasets
        outcome = lake.run(toml)["d"]
        if outcome.status == "published":
            verified(lake, toml)
            assert [c.name for c in plan.tables[0].columns] == lake.flat().column_names
        return outcome

    return arrive


def flat(lake, outcome):
    assert outcome.status == "published", outcome.message
    return lake.flat().to_pydict()


def nested(lake):
    return lake.unflatten().drop_columns("day")


def test_fields_that_differ_only_by_case_are_one_column(lake, arrive):
    first = pa.table({"fee": [1.0], "s": [{"city": "a"}], "l": [[{"n": 1}]]})
    second = pa.table({"Fee": [2.0], "S": [{"City": "b"}], "l": [[{"N": 2}]]})
    expected = {"fee": [1, 2], "s_city": ["a", "b"], "l_0_n": [1, 2]}
    assert flat(lake, arrive(first, second)) == expected
    assert nested(lake).to_pylist()[1] == {"fee": 2, "s": {"city": "b"}, "l": [{"n": 2}]}


@pytest.mark.parametrize("action", ["keep", "json", "explode"])
def test_case_drift_under_a_rule(lake, arrive, action):
    parts = pa.table({"v": [[{"n": 1}]]}), pa.table({"V": [[{"N": 2}]]})
    flat(lake, arrive(*parts, toml=f'defaults.columns.v.action = "{action}"'))
    assert nested(lake)["v"].to_pylist() == [[{"n": 1}], [{"n": 2}]]


def test_spellings_stay_apart_where_a_part_has_both(lake, arrive):
    outcome = arrive(pa.table({"fee": [1, 1]}), pa.table({"fee": [2], "Fee": [3]}))
    assert flat(lake, outcome) == {"fee": [1, 1, 2], "Fee_2": [None, None, 3]}


def test_a_published_column_keeps_a_spelling_that_a_later_part_has_beside_its_own(lake):
    add(lake, 0, pa.table({"fee": [1]}))
    add(lake, 1, pa.table({"Fee": [2]}))
    lake.migrate()
    add(lake, 2, pa.table({"fee": [3], "Fee": [4]}))
    assert lake.migrate().to_pydict() == {"fee": [1, 2, 3], "Fee_2": [None, None, 4]}
    verified(lake)


def test_different_words_are_not_taken_for_one(lake):
    lake.write(pa.table({"Maße": [1]}), pa.table({"Masse": [2]}))
    assert lake.migrate().num_columns == 2


def test_a_dropped_spelling_stays_out_of_the_other(lake):
    lake.write(pa.table({"fee": [1]}), pa.table({"Fee": ["secret"]}))
    toml = 'defaults.columns.Fee.action = "drop"'
    assert lake.migrate(toml).to_pydict() == {"fee": [1, None]}
    verified(lake, toml)


@pytest.mark.parametrize("spelling", ["s.ssn", "S.ssn"])
def test_a_rule_that_misses_a_spelling_is_refused(lake, spelling):
    lake.write(pa.table({"s": [{"ssn": 1, "n": 1}]}), pa.table({"S": [{"ssn": 2, "n": 2}]}))
    assert "same rule for each" in lake.refusal(f'defaults.columns."{spelling}".action = "drop"')
    both = 'defaults.columns."[sS].ssn".action = "drop"'
    assert lake.migrate(both).to_pydict() == {"s_n": [1, 2]}


def test_a_renamed_column_does_not_repeat_a_field_id(lake, arrive):
    def part(name):
        ids = {"id": "1", name: "2"}
        fields = [pa.field(n, pa.int64(), metadata={"PARQUET:field_id": ids[n]}) for n in ids]
        return pa.table([[1], [2]], pa.schema(fields))

    expected = {"id": [1, 1], "old": [2, None], "new": [None, 2]}
    assert flat(lake, arrive(part("old"), part("new"))) == expected
    for file in (*lake.files(), lake.unflatten_file()):
        query = "select field_id from parquet_schema(?) where field_id is not null"
        assert duckdb.execute(query, [str(file)]).fetchall() == [(1,)]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("kind", [pa.int64(), pa.uint64()])
def test_integers_join_doubles_that_hold_them(lake, arrive, kind, order):
    parts = [column([0.5, None]), column([2, 2**62], kind)][::order]
    expected = [value for part in parts for value in part["v"].to_pylist()]
    assert flat(lake, arrive(*parts)) == {"v": expected}
    assert lake.flat()["v"].type == pa.float64()


def test_integers_join_doubles_inside_a_json_column(lake, arrive):
    flat(lake, arrive(column([[1]]), column([[0.5]]), toml='defaults.columns.v.action = "json"'))
    assert nested(lake)["v"].to_pylist() == [[1], [0.5]]


@pytest.mark.parametrize("number", [2**53 + 1, 2**63 - 1, 1 - 2**63])
def test_an_integer_that_a_double_would_round_is_refused(lake, arrive, number):
    outcome = arrive(column([0.5]), column([1, number]))
    assert outcome.status == "refused"
    assert "day=1/part-0.parquet" in outcome.message
    assert str(number) in outcome.message


def test_a_published_integer_is_not_rounded_for_later_doubles(lake, arrive):
    outcome = arrive(column([2**53 + 1]), column([2.0]))
    assert outcome.status == "refused"
    assert "day=0/" in outcome.message
    assert lake.migrate(CAST.format("int64")).to_pydict() == {"v": [2**53 + 1, 2]}
    verified(lake, CAST.format("int64"))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("blank", "filled"),
    [
        (column([None], pa.float64()), column([2**53 + 1])),
        (column([None], pa.int32()), column(["x"])),
        (column([None], pa.string()), column([{"a": [1]}])),
        (column([None], pa.struct({"a": pa.int8()})), column([True])),
        (column([[]], pa.list_(pa.string())), column([[1]])),
        (column([{"a": None}], pa.struct({"a": pa.string()})), column([{"a": 1}])),
        (
            maps({"k": None}, kind=pa.map_(pa.string(), pa.bool_()), name="v"),
            maps({"k": 1}, name="v"),
        ),
        (maps({}, kind=pa.map_(pa.int8(), pa.int64()), name="v"), maps({"k": 1}, name="v")),
    ],
)
def test_a_type_without_values_has_no_say(lake, arrive, blank, filled, order):
    parts = [blank, filled][::order]
    flat(lake, arrive(*parts))
    assert nested(lake)["v"].type == filled["v"].type
    assert nested(lake).to_pylist() == parts[0].to_pylist() + parts[1].to_pylist()


def test_a_value_in_any_part_of_a_schema_counts(lake):
    lake.write(column([None], pa.int64()), column(["x"]), column([None] * 5000 + [1]))
    assert "no type holds both" in lake.refusal()


def test_a_map_and_the_list_that_polars_makes_of_it_are_one_map(lake):
    first = lake.write(maps({"a": 1}, None)) / "part-00000.parquet"
    entries = pl.DataFrame({"m": [[{"key": "b", "value": 2}], []]})
    entries.write_parquet(first.with_name("part-00001.parquet"))
    assert lake.migrate().select(["m_a", "m_b"]).to_pydict() == {
        "m_a": [1, None, None, None],
        "m_b": [None, None, 2, None],
    }
    assert lake.unflatten().equals(maps({"a": 1}, None, {"b": 2}, {}))
    verified(lake)


def test_a_list_of_entries_joins_a_map(lake, arrive):
    outcome = arrive(maps({"a": 1}), pa.table({"m": [[{"key": "b", "value": 0.5}]]}))
    assert flat(lake, outcome) == {"m_a": [1, None], "m_b": [None, 0.5]}


def test_a_published_list_of_entries_stays_a_list(lake):
    add(lake, 0, pa.table({"m": [[{"key": "b", "value": 2}]]}))
    lake.migrate()
    add(lake, 1, maps({"a": 1}))
    flat = lake.migrate().to_pydict()
    assert flat == {"m_a": [None, 1], "m_b": [2, None], "m__order": ['["b"]', '["a"]']}
    verified(lake)


@pytest.mark.parametrize("entry", [None, {"key": None, "value": 1}])
def test_a_list_that_is_no_map_is_refused(lake, entry):
    lake.write(maps({"a": 1}), pa.table({"m": [[{"key": "b", "value": 2}, entry]]}))
    assert "part-00001.parquet: column 'm' is a map in other parts" in lake.refusal()


@pytest.mark.parametrize("options", [(INT96, {}), ({}, INT96), (INT96, INT96)])
def test_pyarrows_int96_has_no_zone(lake, arrive, options):
    assert flat(lake, arrive(column([NOON]), column([NOON]), options=options)) == {"v": [NOON] * 2}


def test_int96_without_a_zone_joins_a_utc_column(lake, arrive):
    outcome = arrive(column([NOON_UTC]), column([NOON]), options=({}, INT96))
    assert flat(lake, outcome) == {"v": [NOON_UTC] * 2}


def test_int96_is_an_instant_where_arrows_schema_gives_it_a_zone(lake):
    lake.write(pa.table({"a": [[NOON_UTC]], "b": [NOON]}), store_schema=True, **INT96)
    assert lake.migrate().to_pydict() == {"a_0": [NOON_UTC], "b": [NOON]}
    verified(lake)


@pytest.mark.parametrize("name_key", ["field_name", "name"])
def test_int96_is_an_instant_where_only_the_pandas_key_gives_it_a_zone(lake, name_key):
    """As fastparquet writes it. Its old releases have no `field_name`."""
    entry = {name_key: "a", "pandas_type": "datetimetz", "metadata": {"timezone": "UTC"}}
    file = lake.write_file("d/part-0.parquet", pa.table({"a": [NOON_UTC], "b": [NOON]}), **INT96)
    with footers.edited(file) as footer:
        pair = {
            1: [TType.STRING, b"pandas"],
            2: [TType.STRING, json.dumps({"columns": [entry]}).encode()],
        }
        footer[5] = [TType.LIST, (TType.STRUCT, [pair])]
    assert lake.migrate().to_pydict() == {"a": [NOON_UTC], "b": [NOON]}


def int96_by(lake, number, writer):
    with footers.edited(add(lake, number, column([NOON]), **INT96)) as footer:
        footer[6][1] = writer


@pytest.mark.parametrize(
    ("writer", "expected"),
    [
        (b"impala version 4.1.0", NOON),
        (b"parquet-mr-trino version 440", NOON),
        (b"parquet-mr version 1.13.1 (build x)", NOON_UTC),
    ],
)
def test_int96_is_what_its_writer_meant(lake, writer, expected):
    int96_by(lake, 0, writer)
    assert lake.migrate().to_pydict() == {"v": [expected]}
    verified(lake)


def test_an_instant_does_not_join_times_without_a_zone(lake):
    int96_by(lake, 0, b"parquet-mr version 1.13.1 (build x)")
    add(lake, 1, column([NOON]))
    assert "timestamp(us, UTC) in day=0/part-0.parquet but timestamp(us)" in lake.refusal()


def rule_in(message):
    setting, table = re.search(r"put `(.*)` under `(.*)`", message).groups()
    return f"{table}\n{setting}"


def given_back(lake):
    """The tables of the files that unflatten writes."""
    out = lake.unflatten_file()
    files = sorted(out.iterdir()) if out.is_dir() else [out]
    return [read(file).drop_columns("day") for file in files]


def test_the_rule_in_a_refusal_works_and_is_undone(lake, arrive):
    parts = column([1, None]), column(["x", "1"])
    outcome = arrive(*parts)
    assert outcome.status == "refused"
    rule = rule_in(outcome.message)
    assert lake.migrate(rule).to_pydict() == {"v": ["1", None, "x", "1"]}
    verified(lake, rule)
    assert given_back(lake) == list(parts)


@pytest.mark.parametrize(
    ("own", "texts"),
    [
        (column([True]), ["true"]),
        (column([1.0, -0.0, 1e300, float("nan")]), ["1.0", "-0.0", "1e+300", "NaN"]),
        (column([0.1], pa.float32()), ["0.1"]),
        (column([2**64 - 1], pa.uint64()), ["18446744073709551615"]),
        (column([Decimal("-1.50")]), ["-1.50"]),
        (column([NOON.date(), None]), ["2024-01-01", None]),
        (column([NOON], pa.timestamp("ms")), ["2024-01-01T12:00:00.000"]),
        (column([NOON_UTC]), ["2024-01-01T12:00:00.000000Z"]),
        (column([5], pa.time32("ms")), ["5"]),
        (column([uuid.UUID(int=1).bytes], pa.uuid()), ["0" * 31 + "1"]),
        (column([b"\xff", None]), [b"\xff", None]),
        (column([b"\xff\x00"], pa.binary(2)), [b"\xff\x00"]),
        (column([{"a": [1, None]}, None]), ['{"a":[1,null]}', None]),
        (maps({"k": 1}, {}, name="v"), ['{"k":1}', "{}"]),
    ],
    ids=lambda value: str(value["v"].type) if isinstance(value, pa.Table) else "",
)
def test_any_type_can_be_cast_and_given_back(lake, own, texts):
    add(lake, 0, own)
    add(lake, 1, column(["x"]))
    rule = rule_in(lake.refusal())
    assert lake.migrate(rule)["v"].to_pylist()[:-1] == texts
    verified(lake, rule)
    first, second = given_back(lake)
    assert first["v"].type == own["v"].type
    assert rows_of(first) == rows_of(own)
    assert second == column(["x"])


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ((column([{"a b": [1]}]), column([{"a b": ["x"]}])), {"v_a_b_0": ["1", "x"]}),
        (
            (maps({1: 5}, kind=pa.map_(pa.int8(), pa.int64())), maps({"1": 6})),
            {"m_1": [5, 6]},
        ),
        (
            (maps({"k": "x"}, kind=pa.map_(pa.string(), pa.string())), maps({"k": 6})),
            {"m_k": ["x", "6"]},
        ),
    ],
)
def test_a_nested_field_can_be_cast(lake, arrive, parts, expected):
    rule = rule_in(arrive(*parts).message)
    assert lake.migrate(rule).to_pydict() == expected
    verified(lake, rule)
    assert given_back(lake) == list(parts)


def test_a_cast_holds_for_later_parts(lake, arrive):
    parts = column(["x"]), column([1]), column([2.5])
    assert flat(lake, arrive(*parts, toml=CAST.format("string"))) == {"v": ["x", "1", "2.5"]}
    assert given_back(lake) == list(parts)


def test_parts_of_one_type_come_back_in_one_file(lake):
    lake.round_trip(column(["1"]), column(["-2", None]), toml=CAST.format("int64"))
    assert lake.flat().to_pydict() == {"v": [1, -2, None]}


@pytest.mark.parametrize("value", ["007", "x", "", 0.5, -0.0, 1e19, float("nan")])
def test_a_value_that_is_no_integer_is_not_cast_to_one(lake, value):
    lake.write(column([1]), column([value]))
    assert "part-00001.parquet: column 'v' has a" in lake.refusal(CAST.format("int64"))


@pytest.mark.parametrize(
    ("parts", "changed", "toml"),
    [
        ((column([0.5]), column([2**53])), column([2**53 + 1]), ""),
        ((column([1]), column([None], pa.string())), column(["1"]), ""),
        ((column([1]), pa.table({"V": [2]})), pa.table({"V": [3]}), ""),
        ((column(["x"]), column([1])), column([2]), CAST.format("string")),
        ((column(["x"]), column([[1]])), column([[2]]), CAST.format("string")),
        ((maps({"a": 1}), maps({"b": 2})), pa.table({"m": [[{"key": "b", "value": 3}]]}), ""),
    ],
)
def test_verify_sees_a_change_under_drift(lake, parts, changed, toml):
    lake.write(*parts)
    lake.migrate(toml)
    pq.write_table(changed, lake.source / "d/part-00001.parquet", store_schema=False)
    (verdict,) = mapflat.verify(lake.source, lake.dest, lake.config(toml))
    assert verdict.status == "differs", verdict.message


def test_inspect_unifies_as_a_migration_does(lake):
    first = pa.table({"fee": [1], "blank": pa.array([None], pa.string()), "v": [1], "t": [NOON]})
    add(lake, 0, first, **INT96)
    add(lake, 1, pa.table({"Fee": [2], "blank": [3], "v": ["x"], "t": [NOON]}))
    (dataset,) = mapflat.inspect(lake.source / "d")
    assert {field.name: field.type for field in dataset.columns} == {
        "fee": "int64",
        "blank": "int64",
        "v": "int64 or string",
        "t": "timestamp(us)",
    }
    (problem,) = dataset.problems
    assert '[datasets."d".columns."v"]' in problem


@pytest.mark.parametrize("other", [column([5000]), column(["x"])])
def test_a_duration_that_was_cast_comes_back_as_one(lake, arrive, other):
    parts = column([5], pa.duration("ms")), other
    rule = rule_in(arrive(*parts, options=[{"store_schema": True}] * 2).message)
    lake.migrate(rule)
    verified(lake, rule)
    assert given_back(lake) == list(parts)
