"""Types and footers, against values that are known without reading the source."""

import datetime as dt
import json
import uuid
from decimal import Decimal

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from thrift.Thrift import TType

from tests.support import footers
from tests.support.lake import maps, read

INT96 = {"use_deprecated_int96_timestamps": True}
FAR = [dt.datetime(9999, 12, 31, 1, 2, 3, 4, dt.UTC), dt.datetime(1001, 1, 1, tzinfo=dt.UTC)]


def leaves(file):
    columns = "name, type, type_length, converted_type, logical_type, field_id"
    query = f"select {columns} from parquet_schema(?) where type is not null"
    return duckdb.execute(query, [str(file)]).fetchall()


def test_far_int96_years_are_the_true_instants_also_inside_a_map(lake):
    kind = pa.map_(pa.string(), pa.timestamp("us", "UTC"))
    lake.write(
        maps(*({"k": t} for t in FAR), kind=kind).append_column("t", [FAR]),
        store_schema=True,
        **INT96,
    )
    assert lake.migrate().to_pydict() == {"m_k": FAR, "t": FAR}


def test_int96_keeps_its_nanoseconds_even_if_only_the_last_part_has_any(lake):
    parts = [pa.table({"t": pa.array([n] * 2000, pa.timestamp("ns"))}) for n in (1000, 1001)]
    lake.write(*parts, **INT96)
    flat = lake.migrate('memory = "1 MB"\ndefaults.sample_rows = 0')
    assert flat["t"].type == pa.timestamp("ns")
    assert flat["t"].cast(pa.int64()).to_pylist() == [1000] * 2000 + [1001] * 2000


def test_nanoseconds_beside_a_far_year_are_refused(lake):
    lake.write(pa.table({"t": pa.array([1], pa.timestamp("ns"))}), pa.table({"t": FAR}), **INT96)
    assert "part-00001.parquet: column 't' has a value that" in lake.refusal()


def spark_legacy(table, **more):
    keys = {"org.apache.spark.version": "3.5.0", "org.apache.spark.legacyDateTime": "", **more}
    return table.replace_schema_metadata(keys)


def test_julian_dates_become_the_dates_that_spark_shows(lake):
    lake.write(spark_legacy(pa.table({"d": [dt.date(1001, 1, 7), None]})), store_schema=True)
    assert lake.migrate()["d"].to_pylist() == [dt.date(1001, 1, 1), None]


def test_a_julian_timestamp_needs_its_zone(lake):
    table = pa.table({"t": [dt.datetime(1001, 1, 7, tzinfo=dt.UTC)]})
    lake.write(spark_legacy(table), store_schema=True)
    assert "time zone" in lake.refusal()
    lake.write(spark_legacy(table, **{"org.apache.spark.timeZone": "UTC"}), store_schema=True)
    assert lake.migrate()["t"].to_pylist() == [dt.datetime(1001, 1, 1, tzinfo=dt.UTC)]


def test_annotations_and_field_ids_are_kept(lake):
    file = lake.source / "d/part-0.parquet"
    file.parent.mkdir(parents=True)
    values = f"""'{{}}'::json j, '{uuid.UUID(int=7)}'::uuid u, interval 14 month i, 255::utinyint b,
        18446744073709551615::ubigint l, timetz '01:02:03+00' t, 'POINT(1 2)'::geometry g"""
    duckdb.execute(f"copy (select {values}) to '{file}' (field_ids {{j: 11, u: 12}})")
    lake.run()
    for out in (lake.files()[0], lake.unflatten_file()):
        assert [leaf[-1] for leaf in leaves(out)][:2] == [11, 12]
        for query in ("describe from '{}'", "select columns(*)::text from '{}'"):
            assert (
                duckdb.sql(query.format(out)).fetchall()
                == duckdb.sql(query.format(file)).fetchall()
            )


@pytest.mark.parametrize(("number", "name"), [(4, "ENUM"), (20, "BSON")])
def test_an_annotation_that_pyarrow_drops_is_kept_inside_a_map(lake, number, name):
    folder = lake.write(maps({"k": b"x"}, kind=pa.map_(pa.string(), pa.binary())))
    with footers.edited(folder / "part-00000.parquet") as footer:
        footers.restyle(footer, "value", converted=number)
    lake.run()
    assert pq.read_metadata(lake.files()[0]).schema[0].converted_type == name
    assert pq.read_metadata(lake.unflatten_file()).schema[1].converted_type == name


def test_float16_is_kept(lake):
    halves = pa.array(np.array([1.5, -0.0, 65504], np.float16))
    table = pa.table({"l": pa.ListArray.from_arrays([0, 3], halves)})
    assert lake.round_trip(table).schema.types == [pa.float16()] * 3
    lake.round_trip(table, toml='defaults.columns.l.action = "json"')


def test_a_variant_keeps_its_annotation(lake):
    file = lake.source / "d/part-0.parquet"
    file.parent.mkdir(parents=True)
    duckdb.execute(f"copy (select {{'a': [1, 2]}}::variant v) to '{file}'")
    lake.run()
    query = f"select typeof(v), v::json::text from '{lake.files()[0]}'"
    assert duckdb.sql(query).fetchall() == [("VARIANT", '{"a":[1,2]}')]


def test_keys_that_describe_the_old_schema_go_and_the_users_stay(lake):
    stale = ["org.apache.spark.sql.parquet.row.metadata", "pandas", "parquet.avro.schema"]
    keys = dict.fromkeys(stale, "{}") | {"owner": "census"}
    lake.write(maps({"a": 1}).replace_schema_metadata(keys), store_schema=True)
    lake.migrate()
    found = pq.read_metadata(lake.files()[0]).metadata
    assert found.keys() == {b"owner", b"version_data_format", b"mapflat.column_map"}
    assert (found[b"owner"], found[b"version_data_format"]) == (b"census", b"2")
    assert pq.read_metadata(lake.unflatten_file()).metadata == {b"owner": b"census"}


def test_types_that_only_arrows_stored_schema_knows_are_kept(lake):
    wait, zoned = pa.duration("ms"), pa.timestamp("us", "Asia/Tokyo")
    table = maps({"a": 5}, kind=pa.map_(pa.string(), wait)).append_column("t", pa.array([1], zoned))
    lake.write(table, store_schema=True)
    assert lake.migrate().schema.types == [wait, zoned]
    assert lake.unflatten().equals(table)
    assert pl.read_parquet(lake.files()[0])["m_a"].to_list() == [dt.timedelta(milliseconds=5)]


def test_durations_in_different_units_are_refused(lake):
    parts = (pa.table({"v": pa.array([1], pa.duration(unit))}) for unit in ("ms", "us"))
    lake.write(*parts, store_schema=True)
    assert "part-00001.parquet: column 'v' is duration[us]" in lake.refusal()


@pytest.mark.parametrize(
    ("first", "second", "unified"),
    [
        (pa.array([-1], pa.int32()), pa.array([2**40]), pa.int64()),
        (pa.array([2**32 - 1], pa.uint32()), pa.array([-1], pa.int8()), pa.int64()),
        (pa.array([2**64 - 1], pa.uint64()), pa.array([-1]), pa.decimal128(20, 0)),
        (pa.array([0.5], pa.float32()), pa.array([0.1]), pa.float64()),
        (pa.array([Decimal("-99.5")]), pa.array([Decimal("0.125")]), pa.decimal128(5, 3)),
        (pa.array([1], pa.timestamp("ms")), pa.array([1], pa.timestamp("us")), pa.timestamp("us")),
        (pa.nulls(1), pa.array(["x"]), pa.string()),
    ],
)
def test_drifting_types_widen_without_loss(lake, first, second, unified):
    lake.write(pa.table({"v": first}), pa.table({"v": second}))
    flat = lake.migrate()
    assert flat["v"].type == unified
    assert flat["v"].to_pylist() == first.to_pylist() + second.to_pylist()


def test_columns_and_fields_of_some_parts_are_united(lake):
    lake.write(
        pa.table({"a": [1], "s": [{"x": 1}]}), pa.table({"b": [2], "s": [{"y": 3}], "a": [4]})
    )
    expected = {"a": [1, 4], "s_x": [1, None], "s_y": [None, 3], "b": [None, 2]}
    assert lake.migrate().to_pydict() == expected


@pytest.mark.parametrize(("other", "name"), [("x", "string"), (True, "bool"), ([1], "list<int64>")])
def test_types_that_conflict_are_refused_naming_both_parts(lake, other, name):
    lake.write(pa.table({"v": [1], "w": [1]}), pa.table({"v": [other], "w": [2]}))
    assert f"'v' is int64 in part-00000.parquet but {name} in part-00001.parquet" in lake.refusal()
    assert lake.migrate('defaults.columns.v.action = "drop"').to_pydict() == {"w": [1, 2]}


def test_the_rows_really_there_count_whatever_the_footer_says(lake):
    folder = lake.write(maps({"a": 1}, {"a": 2}), maps(), maps({"a": 3}))
    with footers.edited(folder / "part-00000.parquet") as footer:
        footer[3] = [TType.I64, 0]
    assert lake.migrate()["m_a"].to_pylist() == [1, 2, 3]


def test_a_dataset_without_rows_keeps_its_schema(lake):
    table = maps({"a": 1}).append_column("id", [[1]])[:0]
    assert lake.round_trip(table).column_names == ["m__empty", "id"]
    assert lake.unflatten().schema.equals(table.schema)


def test_a_footer_that_would_grow_too_large_is_split_into_files(lake):
    lake.tune(most_chunks_per_file=4)
    part = maps(*[{"a": 1, "b": 2}] * 8000)
    lake.round_trip(*[part] * 5, toml='memory = "4 MB"')
    assert [pq.read_metadata(file).num_row_groups for file in lake.files()] == [2, 2, 1]
    assert len({read(file).schema.remove_metadata() for file in lake.files()}) == 1


def test_output_uses_only_what_older_engines_read(lake):
    lake.write(
        maps(*({"a": n % 9, "b": n * 10**9} for n in range(9000))).append_column(
            "s", [["x"] * 9000]
        )
    )
    lake.migrate()
    group = pq.read_metadata(lake.files()[0]).row_group(0)
    used = {encoding for n in range(3) for encoding in group.column(n).encodings}
    assert used == {"PLAIN", "PLAIN_DICTIONARY", "RLE"}
    # A page header opens with its type, which is 0 for a version 1 data page.
    data = lake.files()[0].read_bytes()
    assert {data[group.column(n).data_page_offset :][:2] for n in range(3)} == {b"\x15\x00"}
    assert (
        json.dumps(lake.column_map()["table"]["columns"][0])
        == '{"name": "m_a", "path": ["m", "a"]}'
    )
