"""Footer keys from a source to its flat files and back, with no producer but pyarrow."""

import base64
import datetime as dt
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mapflat
from tests.support import footers
from tests.support.lake import maps
from tests.support.producers import part, publish

SPARK_VERSION = b"org.apache.spark.version"
PROLEPTIC = b"writer.date.proleptic"


def keyed(keys, **columns):
    return pa.table(columns or {"v": [1]}).replace_schema_metadata(keys)


def keys_of(file):
    return pq.read_metadata(file).metadata


def by_part(file):
    entries = json.loads(keys_of(file)[b"mapflat.keys_by_part"])
    return {(each["key"], name): each["value"] for each in entries for name in each["parts"]}


def range_index(start, stop, name="year"):
    index = {"kind": "range", "name": name, "start": start, "stop": stop, "step": 1}
    return {"pandas": json.dumps({"index_columns": [index], "columns": []})}


def test_a_key_on_which_parts_disagree_is_kept_by_part(lake):
    same = {"owner": "census"}
    parts = [keyed(same | {"job": "a"}), keyed(same | {"job": b"\xff"}), keyed(same)]
    lake.write(*parts, store_schema=True)
    lake.migrate()
    for file in (lake.files()[0], lake.unflatten_file()):
        assert keys_of(file)[b"owner"] == b"census"
        assert b"job" not in keys_of(file)
        kept = {("job", "part-00000.parquet"): "a", ("job", "part-00001.parquet"): "\udcff"}
        assert by_part(file) == kept


def test_each_partitions_file_has_its_own_parts_keys(lake):
    for day in "12":
        lake.write_file(f"d/day={day}/part-0.parquet", keyed({"job": day}), store_schema=True)
    lake.migrate()
    assert [keys_of(file)[b"job"] for file in lake.files()] == [b"1", b"2"]
    back = lake.unflatten_file()
    assert b"job" not in keys_of(back)
    kept = {("job", "day=1/part-0.parquet"): "1", ("job", "day=2/part-0.parquet"): "2"}
    assert by_part(back) == kept


def test_a_key_that_cannot_be_understood_is_kept_and_not_repeated(lake):
    lake.write(keyed({"geo": "north", "pandas": "[1]"}), store_schema=True)
    lake.migrate()
    assert not keys_of(lake.files()[0]).keys() & {b"geo", b"pandas"}
    assert set(by_part(lake.files()[0]).values()) == {"north", "[1]"}


def test_keys_that_only_arrows_stored_schema_holds_are_kept(lake):
    table = pa.table({"v": [1]})
    stored = base64.b64encode(table.schema.with_metadata({"owner": "census"}).serialize())
    with pq.ParquetWriter(part(lake), table.schema, store_schema=False) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"ARROW:schema": stored})
    assert pq.read_schema(part(lake)).metadata == {b"owner": b"census"}
    lake.migrate()
    assert pq.read_schema(lake.files()[0]).metadata[b"owner"] == b"census"


def test_hives_zone_survives_and_its_dates_are_marked_as_gregorian(lake):
    keys = {"writer.time.zone": "Asia/Tokyo", PROLEPTIC: "true"}
    lake.write(keyed(keys, day=[dt.date(1000, 1, 1)]), store_schema=True)
    lake.migrate()
    for file in (lake.files()[0], lake.unflatten_file()):
        said = keys_of(file)
        assert said[b"writer.time.zone"] == b"Asia/Tokyo"
        assert (said[PROLEPTIC], said[SPARK_VERSION]) == (b"true", b"3.1.0")


def test_a_named_range_index_becomes_a_column_that_verify_compares(lake):
    lake.write(keyed(range_index(2020, 2023), v=[1, 2, 3]), store_schema=True)
    publish(lake)
    assert lake.flat()["year"].to_pylist() == lake.unflatten()["year"].to_pylist()
    assert lake.flat()["year"].to_pylist() == [2020, 2021, 2022]
    lake.write(keyed(range_index(2021, 2024), v=[1, 2, 3]), store_schema=True)
    (verdict,) = mapflat.verify(lake.source, lake.dest, lake.config())
    assert not verdict.ok


def test_a_range_index_of_other_rows_is_kept_by_part_and_labels_no_row(lake):
    lake.write(keyed(range_index(2020, 2023), v=[1, 2]), store_schema=True)
    assert lake.migrate().column_names == ["v"]
    kept = by_part(lake.files()[0])["mapflat.unmatched_index", "part-00000.parquet"]
    assert json.loads(kept) == {"name": "year", "start": 2020, "stop": 2023, "step": 1}


WAIT = pa.duration("s")


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("other", [pa.int64(), pa.int32(), pa.duration("ms")], ids=str)
def test_a_duration_beside_another_kind_of_number_is_a_conflict(lake, order, other):
    parts = [maps({"a": 5}, kind=pa.map_(pa.string(), kind)) for kind in (WAIT, other)]
    lake.write(*parts[::order], store_schema=True)
    message = lake.refusal()
    assert "column 'm.value' is" in message
    assert "duration[s]" in message


def test_the_rule_that_a_conflict_names_settles_it(lake):
    parts = [pa.table({"v": pa.array([5], WAIT)}), pa.table({"v": [5000]})]
    lake.write(*parts, store_schema=True)
    _, rule, _, table, _ = lake.refusal().split("`")
    publish(lake, f"{table}\n{rule}")
    assert lake.flat()["v"].to_pylist() == [5, 5000]
    assert "duration[s]" in by_part(lake.files()[0])["mapflat.column.v", "part-00000.parquet"]
    assert list(map(pq.read_table, sorted(lake.unflatten_file().iterdir()))) == parts


def test_a_part_without_values_has_no_say_in_what_they_mean(lake):
    waits = pa.table({"v": pa.array([5], WAIT), "id": [1]})
    no_rows = pa.table({"v": pa.array([], pa.int64())})
    lake.write(no_rows, pa.table({"v": [None]}), pa.table({"id": [2]}), waits, store_schema=True)
    assert lake.migrate()["v"].type == WAIT


def test_a_dropped_column_has_no_conflict(lake):
    parts = [pa.table({"id": [1], "v": pa.array([5], kind)}) for kind in (WAIT, pa.int64())]
    lake.write(*parts, store_schema=True)
    assert lake.migrate('[defaults.columns.v]\naction = "drop"').column_names == ["id"]


def test_an_exploded_column_is_described_in_its_child_table(lake):
    table = pa.table({"waits": pa.array([[1, 2]], pa.list_(WAIT, 2))})
    lake.write(table, store_schema=True)
    main = lake.migrate('[defaults.columns.waits]\naction = "explode"')
    assert main["waits__count"].type == pa.int32()
    assert lake.flat("d__waits")["waits"].type == WAIT
    assert lake.unflatten().equals(table)


def test_zones_that_differ_between_parts_give_utc(lake):
    zones = ("Asia/Tokyo", "Europe/Paris")
    parts = [pa.table({"t": pa.array([0], pa.timestamp("us", zone))}) for zone in zones]
    lake.write(*parts, store_schema=True)
    assert lake.migrate()["t"].type == pa.timestamp("us", "UTC")
    assert "Paris" in by_part(lake.files()[0])["mapflat.column.t", "part-00001.parquet"]


def test_a_range_index_goes_on_through_row_groups_and_slices(lake):
    lake.tune(most_rows_per_row_group=7_000)
    years = list(range(-5, 29_995))
    table = keyed(range_index(-5, 29_995), same=years)
    lake.write(table, store_schema=True, row_group_size=20_000)
    publish(lake)
    assert lake.flat()["year"].to_pylist() == years


@pytest.mark.parametrize(
    "keys",
    [{"org.apache.spark.sql.parquet.row.metadata": "{}"}, {"writer.model.name": "2.3.9"}],
    ids=["Spark 2.3", "Hive 2"],
)
def test_julian_dates_are_marked_as_gregorian_once_they_are(lake, keys):
    lake.write(keyed(keys, day=[dt.date(1000, 1, 6)]), store_schema=True)
    with footers.edited(lake.source / "d/part-00000.parquet") as footer:
        footer[6][1] = b"parquet-mr version 1.8.3"
    assert lake.migrate()["day"].to_pylist() == [dt.date(1000, 1, 1)]
    for file in (lake.files()[0], lake.unflatten_file()):
        assert (keys_of(file)[PROLEPTIC], keys_of(file)[SPARK_VERSION]) == (b"true", b"3.1.0")


def test_a_column_of_nulls_under_another_type_has_no_say(lake):
    nulls = pa.table({"v": pa.array([None], pa.float64())})  # as pandas writes them
    lake.write(nulls, pa.table({"v": pa.array([5], WAIT)}), store_schema=True)
    assert lake.migrate()["v"].to_pylist() == [None, dt.timedelta(seconds=5)]


def test_a_duration_beside_floats_is_a_conflict_though_a_double_holds_both(lake):
    lake.write(pa.table({"v": [0.5]}), pa.table({"v": pa.array([5], WAIT)}), store_schema=True)
    assert "duration[s] here but plain float64" in lake.refusal()


def test_a_column_is_described_however_its_parts_spell_it(lake):
    def spelled(name, x):
        geo = {"primary_column": name, "columns": {name: {"encoding": "WKB", "bbox": [x] * 4}}}
        columns = {name: [b""], f"{name}_wait": pa.array([x], WAIT)}
        return keyed({"geo": json.dumps(geo)}, **columns)

    lake.write(spelled("g", 1), spelled("G", 9), store_schema=True)
    assert lake.migrate()["g_wait"].type == WAIT
    assert json.loads(keys_of(lake.files()[0])[b"geo"])["columns"]["g"]["bbox"] == [1, 1, 9, 9]
