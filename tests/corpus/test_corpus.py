"""Files from many writers: each migrates, verifies and comes back, or is refused by cause."""

import datetime as dt
import io
import sys
from pathlib import Path
from zoneinfo import ZoneInfo

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mapflat.operations.migrate import migrate
from mapflat.operations.verify import verify
from tests.support import reference
from tests.support.lake import Lake, comparable, read, rows_of
from tests.support.source_tables import delta_rows

CORPUS = Path(__file__).resolve().parents[3] / "shared" / "corpus"
FOLDERS = ["delta-rs/*", "fastparquet/evo", "fastparquet/spark-date-empty-rg.parq"]
# Its files are Iceberg's, and the metadata that would say which are live is not in the corpus.
VOUCHED_FOR = 'datasets."fastparquet/evo".layout = "parts"'

NO_ZONE = "depends on the writer's time zone"
REFUSED = {
    "comet/before_1582_timestamp_int96_dict_v3_2_0.snappy.parquet": NO_ZONE,
    "comet/before_1582_timestamp_int96_plain_v2_4_5.snappy.parquet": NO_ZONE,
    "comet/before_1582_timestamp_micros_v3_2_0.snappy.parquet": NO_ZONE,
    "comet/before_1582_timestamp_millis_v2_4_6.snappy.parquet": NO_ZONE,
    "impala/data/out_of_range_timestamp_hive_211.parquet": NO_ZONE,
    "parquet-testing/data/uniform_encryption.parquet.encrypted": "the file is encrypted",
}
# The columns that DuckDB cannot read rightly. All others are compared cell by cell.
BY_DIGEST = {
    "before_1582_date_v2_4_5.snappy.parquet": ["dict", "plain"],
    "before_1582_date_v3_2_0.snappy.parquet": ["dict", "plain"],
    "hive2_pre_gregorian.parquet": ["v"],
    "hive_kuala_lumpur_legacy.parquet": ["d"],
    "int96_from_spark.parquet": ["a"],
    "bigdecimal.parquet": ["bigdec"],
    "date-with-timezone-int64.parquet": ["COL_TIME"],
    "empty_group_test.parquet": ["optional_data"],
    "file.parq": ["f"],
    "AvroSingleFieldGroupInList.parquet": ["single_element_groups"],
    "ThriftSingleFieldGroupInList.parquet": ["single_element_groups"],
    "map_no_value.parquet": ["my_list", "my_map", "my_map_no_v"],
    "byte_stream_split_extended.gzip.parquet": [
        f"{kind}_byte_stream_split" for kind in ("decimal", "flba5", "float16")
    ],
    "snowflake_variant.parquet": ["PAYLOAD"],
    **{f"case-{number}.parquet": ["var"] for number in ("037", "047", "083")},
    "crs-geography.parquet": ["geography"],
    **{f"{name}.parquet": ["geometry"] for name in ("crs-projjson", "crs-srid", "geospatial")},
}


def dataset_names():
    """Every file of the corpus is a dataset, or lies in one of the folders that are."""
    folders = [folder for pattern in FOLDERS for folder in CORPUS.glob(pattern)]
    files = (path for path in CORPUS.rglob("*") if path.is_file() and path.name != "README.md")
    alone = [path for path in files if not set(path.parents) & set(folders)]
    return sorted(str(path.relative_to(CORPUS)) for path in folders + alone)


MIGRATED = [name for name in dataset_names() if name not in REFUSED]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """The corpus as a lake, migrated once, with each dataset's outcome in `outcomes`."""
    if not CORPUS.is_dir():
        pytest.skip("../shared/corpus is absent")
    lake = Lake(tmp_path_factory.mktemp("corpus"))
    lake.source = CORPUS
    lake.outcomes = lake.run(VOUCHED_FOR)
    return lake


def as_ticks(kind):
    """The type with plain numbers for times, since Python's have neither far years nor ns."""
    if isinstance(kind, pa.BaseExtensionType):
        return as_ticks(kind.storage_type)
    if pa.types.is_temporal(kind):
        return pa.int32() if kind.bit_width == 32 else pa.int64()
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, as_ticks(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(as_ticks(kind.key_type), as_ticks(kind.item_type))
    return pa.list_(as_ticks(kind.value_type)) if pa.types.is_list(kind) else kind


def plain_rows(table):
    columns = [c if as_ticks(c.type) == c.type else c.cast(as_ticks(c.type)) for c in table.columns]
    return rows_of(pa.table(columns, table.column_names))


def with_pyarrow(*files):
    options = {"coerce_int96_timestamp_unit": "us", "schema_depth_limit": 300}
    tables = [pq.ParquetFile(file, **options).read(use_threads=False) for file in files]
    return pa.concat_tables(tables, promote_options="default")


def with_duckdb(file):
    return duckdb.read_parquet(str(file)).to_arrow_table()


def as_big_integers(file):
    """No reader here has 77 digits, so the DECIMAL annotation is overwritten with an unused one."""
    content = Path(file).read_bytes()
    assert content.count(b"\x2c\x5c\x15\x4c") == 1
    unknown = content.replace(b"\x2c\x5c\x15\x4c", b"\x2c\x9c\x15\x4c")
    cells = pq.ParquetFile(io.BytesIO(unknown)).read()[0].to_pylist()
    return pa.table({"n": [str(int.from_bytes(cell, signed=True)) for cell in cells]})


# Files that pyarrow rejects.
READERS = {
    "incorrect_map_schema.parquet": with_duckdb,
    "decimal_padded_fixed_len_byte_array.parquet": with_duckdb,
    "bigdecimal.parquet": as_big_integers,
}


def days(*dates):
    return [(dt.date.fromisoformat(date) - dt.date(1970, 1, 1)).days for date in dates]


def kuala_lumpur(*dates):
    """Java counts Kuala Lumpur as Singapore."""
    moments = map(dt.datetime.fromisoformat, dates)
    return [int(m.replace(tzinfo=ZoneInfo("Asia/Singapore")).timestamp()) * 10**6 for m in moments]


JANUARY_1001 = days(*(f"1001-01-0{day}" for day in range(1, 9)))
# Columns that no reader here gets right, with the values that their writers were given.
KNOWN = {
    "before_1582_date_v2_4_5.snappy.parquet": {"dict": JANUARY_1001[:1] * 8, "plain": JANUARY_1001},
    "before_1582_date_v3_2_0.snappy.parquet": {"dict": JANUARY_1001[:1] * 8, "plain": JANUARY_1001},
    # In the Julian calendar, the day before 15 October 1582 is the 4th.
    "hive2_pre_gregorian.parquet": {"v": days("1582-10-04", *["1582-10-15", "1582-10-16"] * 2)},
    "hive_kuala_lumpur_legacy.parquet": {
        "d": kuala_lumpur(
            *(f"{year}-01-01" for year in (1900, 1910, 1935, 1940, 1942, 1944)),
            "1969-01-29",
            "2000-01-01",
        )
    },
    "int96_from_spark.parquet": {
        "a": [
            1704141296123456,
            1704070800000000,
            253402225200000000,
            1735599600000000,
            None,
            9089380393200000000,
        ]
    },
    # pyarrow reads a map without a value field as a list.
    "map_no_value.parquet": {
        "my_map_no_v": [[(n + k, None) for k in (1, 2, 3)] for n in (0, 3, 6)]
    },
}


def test_every_file_and_folder_is_accounted_for(corpus):
    assert sorted(corpus.outcomes) == dataset_names()
    assert {name for name, each in corpus.outcomes.items() if not each.ok} == set(REFUSED)


@pytest.mark.parametrize("name", REFUSED)
def test_refusal(corpus, name):
    outcome = corpus.outcomes[name]
    assert outcome.status == "refused"
    assert REFUSED[name] in outcome.message
    assert not corpus.files(name)


def test_iceberg_data_without_metadata_is_refused_unless_vouched_for(corpus, tmp_path):
    (outcome,) = migrate(corpus.source, tmp_path, select="fastparquet/evo")
    assert outcome.status == "refused"
    assert "Iceberg table without its metadata" in outcome.message
    assert 'set layout = "parts"' in outcome.message


def test_all_that_migrated_verifies(corpus):
    verdicts = verify(corpus.source, corpus.dest, corpus.config(VOUCHED_FOR))
    assert {v.name: v.message for v in verdicts if v.name in MIGRATED and not v.ok} == {}
    assert {v.name for v in verdicts if v.status == "missing"} == set(REFUSED)
    found = {Path(v.name).name: [each.column for each in v.substitutes] for v in verdicts}
    assert {name: columns for name, columns in found.items() if columns} == BY_DIGEST


@pytest.mark.parametrize("name", MIGRATED)
def test_round_trip(corpus, name, request):
    source, back = CORPUS / name, corpus.unflatten_file(name)
    if source.name == "no_columns.parquet":  # pyarrow finds no rows where there is no column
        assert pq.read_metadata(back).num_rows == pq.read_metadata(source).num_rows == 2
        return
    if name.startswith("delta-rs/"):
        live_rows = plain_rows(delta_rows(source))
        assert sorted(plain_rows(read(back)), key=repr) == sorted(live_rows, key=repr)
        return
    limit = sys.getrecursionlimit()  # the deepest file has 99 levels
    request.addfinalizer(lambda: sys.setrecursionlimit(limit))
    sys.setrecursionlimit(5000)
    reader = READERS.get(source.name, with_pyarrow)
    expected = plain_rows(reader(*(sorted(source.glob("*.parquet")) or [source])))
    for column, values in KNOWN.get(source.name, {}).items():
        expected = [row | {column: value} for row, value in zip(expected, values, strict=True)]
    assert plain_rows(reader(back)) == expected
    assert len(expected) == corpus.outcomes[name].rows


@pytest.mark.parametrize(
    "name",
    [
        "parquet-testing/data/nested_maps.snappy.parquet",
        "parquet-testing/data/nullable.impala.parquet",
        "duckdb/map.parquet",
    ],
)
@pytest.mark.parametrize("reader", [read, with_duckdb])
def test_each_flat_cell_equals_an_independent_flattening(corpus, name, reader):
    """Columns are matched by the names that the documented scheme gives them."""
    expected = {}
    for path, cells in reference.flat_columns(read(CORPUS / name)).items():
        steps = (str(step).replace("-", "_") for step in path)
        expected["_".join(steps)] = cells
    flat = reader(corpus.files(name)[0])
    found = {
        field.name: [comparable(cell, field.type) for cell in flat[field.name].to_pylist()]
        for field in flat.schema
        if flat[field.name].null_count < len(flat)
        and not field.name.endswith(("__null", "__empty"))
    }
    assert found == expected
