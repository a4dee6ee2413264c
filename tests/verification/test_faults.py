"""Each kind of fault, planted in right output, is found and named."""

import datetime as dt
import shutil
import struct
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest

from tests.support.lake import maps
from tests.support.tamper import Output, difference, named, problem, published, verdict_of

FLOATS = pa.map_(pa.string(), pa.float64())


def test_the_first_differing_cell_is_named_with_its_part_and_both_values(lake):
    output = published(lake, maps({"a": 1}, {"a": 2}), maps({"a": 3, "b": 4}, {"a": 5, "b": 6}))
    output.set("m_a", 3, 50)
    output.set("m_b", 2, 40)
    assert problem(lake).startswith(
        'row 2 (row 0 of part-00001.parquet), column m_b (m["b"]): '
        "the source has 4, the output has 40."
    )


@pytest.mark.parametrize(
    ("row", "value", "shown"),
    [
        (0, -0.0, ("0.0", "-0.0")),
        (0, None, ("0.0", "null")),
        (1, 0.0, ("nan", "0.0")),
        (1, None, ("nan", "null")),
        (2, 0.0, ("null", "0.0")),
        (3, 0.0, ("nothing for it", "0.0")),
    ],
)
def test_zeros_nans_and_nulls_are_told_apart(lake, row, value, shown):
    source = maps({"a": 0.0}, {"a": float("nan")}, {"a": None}, {"b": 1.0}, kind=FLOATS)
    published(lake, source).set("m_a", row, value)
    assert difference(lake) == (row, "m_a", *shown)


def test_swapped_rows_and_swapped_columns(lake):
    output = published(lake, maps({"a": 1, "b": 2}, {"a": 3, "b": 4}))
    output.keep_rows([1, 0])
    assert difference(lake) == (0, "m_a", "1", "3")
    output.restore()
    output = Output(lake)
    output.table = pa.table(output.table.columns[::-1], schema=output.table.schema)
    output.save()
    assert difference(lake) == (0, "m_a", "1", "2")


@pytest.mark.parametrize(
    ("rows", "text"),
    [
        ([0, 1], "the source has 3 rows, the output 2."),
        ([0, 1, 2, 2], "the source has 3 rows, the output 4."),
        ([0, 2], "the output 2; row 1 "),
    ],
)
def test_lost_and_added_rows(lake, rows, text):
    published(lake, maps({"a": 1}, {"a": 2}, {"a": 3})).keep_rows(rows)
    assert text in problem(lake)


def test_a_key_an_item_a_field_or_a_column_without_a_flat_column(lake):
    source = maps({"a": 1}, {"a": 2, "z": 9}).append_column("l", pa.array([[1], [2, 3]]))
    source = source.append_column("s", pa.array([{"x": 1, "y": 5}] * 2))
    published(lake, source.append_column("id", pa.array([7, 8])))
    expected = {
        "m_z": 'row 1 (row 1 of part-00000.parquet), m: the source has {"z": 9}, the output has no',
        "l_1": "l[1]: the source has 3, the output has no column",
        "s_y": "s.y: the source has 5, the output has no column",
        "id": "the source's id has no column",
    }
    for column, text in expected.items():
        (output := Output(lake)).drop(column)
        assert text in problem(lake)
        output.restore()


def test_every_cell_of_every_companion_matters(lake):
    table = published(lake, maps(None, {}, {"a": None}, {"a": 1}, {"b": 1})).table
    companions = [field.name for field in table.schema if field.type == pa.bool_()]
    assert len(companions) == 2
    for name in companions:
        for row, marked in enumerate(table[name].to_pylist()):
            (output := Output(lake)).set(name, row, None if marked else True)
            assert difference(lake)[:2] == (row, name)
            output.restore()
        (output := Output(lake)).drop(name)
        assert difference(lake)[0] == table[name].to_pylist().index(True)
        output.restore()


@pytest.mark.parametrize(
    ("second", "entry", "blank", "expected"),
    [
        ({"b": 1}, "columns", "null", ('m["a"]', "no such entry", "null")),
        ({"a": None}, "columns", "absent", ('m["a"]', "null", "no such entry")),
        (None, "containers", "empty", ("m", "null", "an empty value")),
        ({}, "containers", "null", ("m", "an empty value", "null")),
    ],
)
def test_a_wrong_blank_in_the_column_map(lake, second, entry, blank, expected):
    output = published(lake, maps({"a": 1}, second))
    output.column_map["table"][entry][0]["blank"] = blank
    output.save()
    assert difference(lake) == (1, *expected)


@pytest.mark.parametrize(
    "text",
    ['{"a":0.0,"b":"NaN"}', '{"a":-0.0}', '{"a":-0.0,"b":null}', '{"a":-0.0,"b":NaN}', "{", None],
)
def test_a_changed_json_column(lake, text):
    toml = '[defaults]\ncolumns.m.action = "json"'
    output = published(lake, maps({}, {"a": -0.0, "b": float("nan")}, kind=FLOATS), toml=toml)
    output.set("m", 1, text)
    assert difference(lake, toml) == (1, "m", '{"a": -0.0, "b": nan}', text or "null")


@pytest.mark.parametrize(("role", "row"), [("other", 1), ("shadowed", 0)])
def test_entries_that_went_to_json(lake, role, row):
    toml = "[defaults]\nmax_keys = 1"
    output = published(lake, maps([("a", 1), ("a", 2)], {"a": 3, "x": 4}, {"a": 5}), toml=toml)
    name = named(output, role)
    for at, text in [(row, '{"q":1}'), (row, None), (2, output.table[name][row].as_py())]:
        (output := Output(lake)).set(name, at, text)
        assert difference(lake, toml)[:2] == (at, name)
        output.restore()


@pytest.mark.parametrize("value", [[("a", [-0.0])], [("A", [0.0])], [("a", [])], [("a", None)], []])
def test_a_changed_kept_column(lake, value):
    toml, kind = '[defaults]\ncolumns.m.action = "keep"', pa.list_(pa.float64())
    source = maps(None, {"a": [0.0]}, kind=pa.map_(pa.string(), kind))
    published(lake, source, toml=toml).set("m", 1, value)
    assert difference(lake, toml)[:3] == (1, "m", '{"a": [0.0]}')


def test_drift_and_widening(lake):
    first = pa.table(
        {
            "n": pa.array([1], pa.int32()),
            "d": pa.array([2**63 - 1], pa.int64()),
            "f": pa.array([0.1], pa.float32()),
            "t": pa.array([1], pa.timestamp("ms")),
            "s": [{"x": 1}],
            "z": pa.nulls(1),
        }
    )
    second = pa.table(
        {
            "z": [[1]],
            "s": [{"y": "b"}],
            "t": pa.array([1], pa.timestamp("ns")),
            "f": [0.1],
            "d": pa.array([Decimal("0.5")], pa.decimal128(3, 1)),
            "n": [2**40],
            "late": ["x"],
        }
    )
    published(lake, first, second)
    faults = {"n": 2**32 + 1, "d": Decimal(2**63 - 1) + Decimal("0.1"), "f": 0.1, "t": 10**6 + 1}
    for name, value in (faults | {"s_y": "b", "late": "", "z_0": 1}).items():
        (output := Output(lake)).set(name, 0, value)
        assert difference(lake)[:2] == (0, name)
        output.restore()


def test_a_type_that_changed_though_the_numbers_did_not(lake):
    published(lake, pa.table({"t": pa.array([1], pa.timestamp("us"))}))
    lake.write(pa.table({"t": pa.array([1], pa.timestamp("us", "UTC"))}))
    assert "t is timestamp(us, UTC) in the source, but timestamp(us) in" in problem(lake)


def test_int96_keeps_its_far_years_and_its_nanoseconds(lake):
    far = [dt.datetime(9999, 12, 31, 1, 2, 3, 4), dt.datetime(1001, 1, 1)]
    source = pa.table({"far": far, "fine": pa.array([-1, 1234567891], pa.timestamp("ns"))})
    published(lake, source, use_deprecated_int96_timestamps=True)
    (output := Output(lake)).set("fine", 1, 1234567000)
    assert difference(lake)[2:] == ("1970-01-01T00:00:01.234567891", "1970-01-01T00:00:01.234567")
    output.restore()
    Output(lake).set("far", 0, far[0].replace(year=1816, tzinfo=dt.UTC))
    assert difference(lake)[2] == "9999-12-31T01:02:03.000004"


def test_a_month_is_not_thirty_days(lake):
    def write(interval):
        folder = lake.write(maps({}))
        query = f"select interval '{interval}' as i, map {{uuid '{'0' * 32}': i}} as m"
        duckdb.sql(query).write_parquet(str(folder / "part-00000.parquet"))

    write("1 month")
    lake.migrate()
    assert verdict_of(lake).ok
    write("30 days")
    shown = [f"0x{struct.pack('<3I', *parts).hex()}" for parts in ((0, 30, 0), (1, 0, 0))]
    assert difference(lake) == (0, "i", *shown)


def test_several_files(lake):
    lake.tune(least_unit_memory=1)
    toml = "memory = 2000\n[defaults]\nmax_file_size = 1"
    published(lake, *(maps(*({"a": n + row} for row in range(9))) for n in (0, 9, 18)), toml=toml)
    files = lake.files()
    assert len(files) > 2
    (output := Output(lake, number=-1)).set("m_a", len(output.table) - 1, 0)
    assert difference(lake, toml) == (26, "m_a", "26", "0")
    output.column_map["table"]["columns"][0]["path"][1] = "b"
    output.save()
    assert "another schema or column map" in problem(lake, toml)
    files[-1].unlink()
    assert f"{files[-1].name} is missing" in problem(lake, toml)


def test_a_lost_stamp_a_column_outside_the_map_and_a_foreign_file(lake):
    output = published(lake, maps({"a": 1}))
    output.keys[b"version_data_format"] = b"1"
    output.save()
    assert "lacks version_data_format = 2" in problem(lake)
    output.table = output.table.append_column("extra", pa.array([1]))
    output.save()
    assert "are not those of its column map" in problem(lake)
    output.restore()
    shutil.copy(lake.source / "d/part-00000.parquet", lake.dest / "d/part-7.parquet")
    assert "part-7.parquet: the file has no column map" in problem(lake)


@pytest.mark.parametrize("cut", [slice(4, 24), slice(-4, None)])
def test_damaged_output(lake, cut):
    path = published(lake, maps(*({"a": n} for n in range(99)))).path
    content = bytearray(path.read_bytes())
    content[cut] = b"\xff" * len(content[cut])
    path.write_bytes(content)
    assert "not a readable Parquet file" in problem(lake)
