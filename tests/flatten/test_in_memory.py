"""`mapflat.flatten` on Arrow data gives a migration's columns, and has an inverse."""

import datetime as dt
import json
import random
import subprocess
import sys
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pytest

import mapflat
from mapflat import unflatten
from tests.support.generate import random_rules, random_split, random_table, seeds
from tests.support.lake import maps, rows_of
from tests.support.targets import every_type
from tests.support.views import PARSE_JSON, documents

SEEDS = seeds(60)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_columns_are_a_migrations_and_the_table_comes_back(lake, seed):
    if seed % 2:
        lake.tune(short_column_rows=0)
    r = random.Random(seed)
    table = pa.concat_tables(random_split(r, random_table(r))).slice(r.choice([0, 0, 1]))
    rules = random_rules(r, table).replace("explode", "flatten") if seed % 3 else ""
    flat = mapflat.flatten(table, lake.config(rules))
    flat.validate(full=True)
    lake.write(table)
    migrated = lake.migrate(rules)
    assert flat.schema.equals(migrated.schema)
    assert rows_of(flat) == rows_of(migrated)

    back = unflatten(flat)
    back.validate(full=True)
    assert back.schema.equals(table.schema)
    assert rows_of(back) == rows_of(table)
    assert rows_of(unflatten(flat.slice(2, 3))) == rows_of(table.slice(2, 3))


ARROW_ONLY = {
    "seconds": pa.array([1, None, 2], pa.timestamp("s", "Asia/Tokyo")),
    "clock": pa.array([1, None, 2], pa.time32("s")),
    "date64": pa.array([dt.date(2024, 1, 1), None, dt.date(1, 1, 1)], pa.date64()),
    "duration": pa.array([1, None, -2], pa.duration("ns")),
    "decimal32": pa.array([Decimal("1.5"), None, Decimal("-2")], pa.decimal32(3, 1)),
    "large": pa.array(["a", None, ""], pa.large_string()),
    "view": pa.array(["a" * 20, None, ""], pa.string_view()),
    "coded": pa.array(["a", None, "b"]).dictionary_encode(),
    "coded_numbers": pa.array([7, None, 7]).dictionary_encode(),
    "fixed_list": pa.array([[1, 2], None, [3, None]], pa.list_(pa.int8(), 2)),
    "large_list": pa.array([[1], None, []], pa.large_list(pa.int8())),
    "list_view": pa.array([[1], None, []], pa.list_view(pa.int8())),
}


@pytest.mark.parametrize("action", ["flatten", "json", "keep"])
def test_every_type_comes_back_from_inside_a_map(action):
    leaves = {name: every_type()[name].chunk(0) for name in every_type().column_names} | ARROW_ONLY
    table = pa.table(
        {n: pa.MapArray.from_arrays([0, 2, 3], ["a", "b", "c"], v) for n, v in leaves.items()}
    )
    flat = mapflat.flatten(
        table, {"defaults": {"columns": {n: {"action": action} for n in leaves}}}
    )
    flat.validate(full=True)
    back = unflatten(flat)
    for name, values in leaves.items():
        assert back[name].equals(table[name]), name
        if action == "flatten" and not values.type.num_fields:
            assert flat[f"{name}_c"].type == values.type
            assert flat[f"{name}_c"][1].equals(values[2]) or "coded" in name


def test_what_arrow_leaves_under_a_null_is_not_a_value():
    hidden = pa.array([True, False])
    items = pa.array([1, 2, 3])
    table = pa.table(
        {
            "l": pa.ListArray.from_arrays([0, 2, 3], items, mask=hidden),
            "m": pa.MapArray.from_arrays([0, 2, 3], ["x", "y", "z"], items, mask=hidden),
            "s": pa.StructArray.from_arrays([items[:2]], ["a"], mask=hidden),
        }
    )
    flat = mapflat.flatten(table)
    assert flat.to_pydict() == {"l_0": [None, 3], "m_z": [None, 3], "s_a": [None, 2]}
    assert unflatten(flat).to_pylist() == table.to_pylist()


def test_a_required_field_of_a_null_struct_comes_back():
    inner = pa.struct([pa.field("a", pa.string(), nullable=False)])
    kind = pa.map_(pa.string(), pa.struct([pa.field("s", inner, nullable=False)]))
    table = maps({"x": None, "y": {"s": {"a": "text"}}}, kind=kind)
    assert unflatten(mapflat.flatten(table)).equals(table)


def test_a_decimal_beyond_its_precision_is_not_cut():
    digits = pa.array([Decimal(2**40)], pa.decimal128(20, 0)).view(pa.decimal128(5, 0))
    with pytest.raises(mapflat.MapflatError, match="column 'l'"):
        mapflat.flatten(pa.table({"l": pa.ListArray.from_arrays([0, 1], digits)}))


def test_rules_come_from_a_file_and_apply_by_dataset(tmp_path):
    file = tmp_path / "rules.toml"
    file.write_text(f'[datasets.web]\n{PARSE_JSON}\ncolumns."s.b".action = "drop"')
    table = documents().append_column("s", [[{"a": 1, "b": 2}] * len(documents())])
    assert mapflat.flatten(table, file).column_names == ["id", "j", "s_a", "s_b"]
    flat = mapflat.flatten(table, str(file), dataset="web")
    assert flat["j_o_x"].to_pylist()[:2] == [1.5, None]
    back = unflatten(flat)
    assert back["s"][0].as_py() == {"a": 1}
    for text, original in zip(back["j"].to_pylist(), table["j"].to_pylist(), strict=True):
        assert text == original or json.loads(text) == json.loads(original)


def test_a_data_frame_is_taken():
    frame = pl.DataFrame({"id": ["a", "b"], "s": [{"l": ["x", "y"]}, {"l": ["z"]}]})
    flat = mapflat.flatten(frame)
    assert flat.to_pydict() == {"id": ["a", "b"], "s_l_0": ["x", "z"], "s_l_1": ["y", None]}
    assert pl.from_arrow(unflatten(flat)).equals(frame)


@pytest.mark.parametrize(
    ("table", "config", "cause"),
    [
        ("lake/events", None, "a str is not Arrow data"),
        (maps({"a": 1}), 3, "no configuration"),
        (maps({"a": 1}), {"separator": "."}, "unknown setting separator"),
        (maps({"a": 1}), {"defaults": {"target": "spark"}}, "target cannot be followed"),
        (maps({"a": 1}), {"defaults": {"columns": {"m": {"action": "explode"}}}}, "rule for 'm'"),
        (pa.table([[1], [2]], ["a", "a"]), None, "same name"),
        (pa.table({"s": pa.array([{}], pa.struct([]))}), None, "column 's': Parquet has no type"),
    ],
)
def test_what_cannot_be_done_is_refused(table, config, cause):
    with pytest.raises(mapflat.MapflatError, match=cause):
        mapflat.flatten(table, config)


def test_the_inverse_needs_the_columns_and_their_description():
    flat = mapflat.flatten(maps({"a": 1, "b": 2}))
    with pytest.raises(mapflat.MapflatError, match="'m_b' was added or removed"):
        unflatten(flat.drop_columns("m_b"))
    with pytest.raises(mapflat.MapflatError, match="lacks the metadata"):
        unflatten(flat.replace_schema_metadata())


@pytest.mark.parametrize(
    "imports",
    [
        "from mapflat import flatten; import mapflat.flatten.kernel",
        "import mapflat.flatten.kernel; from mapflat import flatten",
        "import mapflat; flatten = mapflat.flatten",
    ],
)
def test_the_function_and_the_package_share_their_name(imports):
    program = f"""{imports}
import pyarrow as pa
table = pa.table({{"l": [[1]]}})
print(flatten(table).column_names, mapflat.flatten(table).num_rows, mapflat.flatten.kernel.__name__)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "['l_0'] 1 mapflat.flatten.kernel\n", done.stderr
