"""Types fit the target, and lose nothing on the way."""

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from msgspec.structs import replace

import mapflat
from mapflat.config import with_setting
from mapflat.flatten import retype
from mapflat.parquet import vector as vec
from mapflat.targets import catalog
from tests.support.lake import read, rows_of
from tests.support.tamper import verdict_of
from tests.support.targets import TARGETS, every_type, sql_of, toml_for, write_every_type


def logical_types(file):
    schema = pq.read_metadata(file).schema
    return {c.name: str(c.logical_type) for c in map(schema.column, range(len(schema)))}


@pytest.mark.parametrize("target", TARGETS)
def test_unflatten_gives_back_every_value_and_type(lake, target):
    source = write_every_type(lake)
    lake.migrate(toml_for(target))
    rebuilt = lake.unflatten_file()
    assert logical_types(rebuilt) == logical_types(source)
    assert read(rebuilt).equals(read(source))


@pytest.mark.parametrize("target", TARGETS)
def test_verify_agrees_on_every_type(lake, target):
    write_every_type(lake)
    lake.migrate(toml_for(target))
    verdict = verdict_of(lake, toml_for(target))
    assert verdict.status == "verified", verdict.message


@pytest.mark.parametrize("target", ["athena", "yellowbrick"])
def test_values_inside_maps_are_fitted_too(lake, target):
    columns = {
        name: pa.MapArray.from_arrays([0, 2, 3], ["a", "b", "c"], column.combine_chunks())
        for name, column in zip(every_type().column_names, every_type().columns, strict=True)
    }
    lake.write(pa.table(columns), pa.table({"other": [1]}))
    lake.migrate(toml_for(target))
    assert lake.unflatten().slice(0, 2).drop_columns("other").equals(pa.table(columns))
    assert verdict_of(lake, toml_for(target)).status == "verified"


def test_what_a_target_cannot_read_is_stored_in_a_type_that_holds_it(lake):
    write_every_type(lake)
    flat = lake.migrate(toml_for("athena"))
    flat = flat.drop_columns(["local_ns", "utc_ns"])  # Python has no type for their values
    last = {name: (str(flat[name].type), flat[name][2].as_py()) for name in flat.column_names}
    assert last["uint8"] == ("int16", 255)
    assert last["uint32"] == ("int64", 2**32 - 1)
    assert last["uint64"] == ("decimal128(20, 0)", 2**64 - 1)
    assert last["half"] == ("float", 65504.0)
    assert last["wide"] == ("string", "9" * 45 + "." + "1" * 15)
    assert last["token"] == ("fixed_size_binary[16]", b"\xff" * 16)
    assert last["time_ms"] == ("int32", 86_399_999)
    assert last["utc_us"][0] == "timestamp[us, tz=UTC]"
    assert last["utc_ms"][0] == "timestamp[ms, tz=UTC]"
    assert "utc_us: timestamp(us, UTC) as microseconds since 1970-01-01 UTC" in sql_of(
        lake, "athena"
    )


def test_binary_is_hex_where_the_target_has_none(lake):
    write_every_type(lake)
    assert lake.migrate(toml_for("yellowbrick"))["bytes"].to_pylist() == ["", None, "ff00"]


def test_statistics_follow_the_stored_type(lake):
    write_every_type(lake)
    lake.migrate(toml_for("redshift"))
    with duckdb.connect() as duck:
        for name, value in (("uint32", 2**32 - 1), ("uint64", 2**64 - 1), ("uint8", 255)):
            query = f"select count(*) from read_parquet(?) where {name} = {value}"
            assert duck.execute(query, [str(lake.files()[0])]).fetchone() == (1,)


def test_a_wrong_widening_fails_the_content_check(lake, monkeypatch):
    """Read as signed, the greatest uint32 still narrows to the right bits."""
    lake.write(every_type().select(["uint32"]))

    def signed(cells, field, stored):
        _, field = retype.as_stored(cells, field, stored)
        return type(cells)(cells.present, vec.fixed(cells.values.data.astype("i8"))), field

    monkeypatch.setattr("mapflat.pipeline.convert.encoding.as_stored", signed)
    outcome = lake.run(toml_for("spark"))["d"]
    assert outcome.status == "failed"
    assert "content" in outcome.message
    assert not lake.files()


def test_a_column_kept_nested_is_refused_where_the_target_has_no_such_type(lake):
    lake.write(pa.table({"tags": [[1, 2], None]}))
    keep = '[defaults.columns.tags]\naction = "keep"'
    message = lake.refusal(toml_for("postgres", keep))
    assert "'tags' is list<int64>, which postgres cannot hold exactly" in message
    assert 'action = "json"' in message
    assert rows_of(lake.migrate(toml_for("spark", keep))) == [{"tags": [1, 2]}, {"tags": None}]


def test_a_given_target_overrides_every_layer_and_leaves_the_rest(lake):
    config = lake.config('[datasets."a*"]\ntarget = "spark"\nseparator = "__"')
    changed = with_setting(config, "target", "postgres")
    assert [changed.settings(name).target for name in "ab"] == ["postgres", "postgres"]
    assert changed.settings("a").separator == "__"
    assert with_setting(config, "target", None) is config
    with pytest.raises(mapflat.MapflatError, match="did you mean postgres"):
        with_setting(config, "target", "postgresql")


@pytest.mark.parametrize("folder", ["", "day={}/"])
def test_a_column_that_was_published_as_a_count_stays_one(lake, monkeypatch, folder):
    def add(number):
        table = pa.table({"t": pa.array([number * 1000], pa.timestamp("us"))})
        lake.write_file(f"d/{folder.format(number)}part-{number}.parquet", table)
        return lake.migrate(toml_for("athena"))

    athena = catalog.TARGETS["athena"]
    earlier_types = {kind: sql for kind, sql in athena.types.items() if kind != "timestamp(us)"}
    with monkeypatch.context() as patch:  # as the first release had it
        patch.setitem(catalog.TARGETS, "athena", replace(athena, types=earlier_types))
        add(1)
    assert add(2)["t"].to_pylist() == [1000, 2000]
    assert verdict_of(lake, toml_for("athena")).status == "verified"
