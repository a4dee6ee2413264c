"""Which files are one table, judged at the scanner."""

import uuid

import duckdb
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

from mapflat.sources.folder.published_faults import published_faults
from mapflat.sources.folder.scan import Scanner
from mapflat.storage import LocalLocation, locate
from tests.support.s3 import bucket  # noqa: F401

A, B, C = (uuid.uuid5(uuid.NAMESPACE_OID, letter) for letter in "abc")


def put(lake, *paths, columns=("id", "v")):
    for path in paths:
        lake.write_file(path, pa.table({name: [1, 2] for name in columns}))


def scan(lake, toml="", published=()):
    """The datasets by name. Finding each one, and resuming after it, must agree with the scan."""
    scanner = Scanner(locate(lake.source), lake.config(toml), set(published).__contains__)
    datasets = scanner.everything()[0]
    names = [dataset.name for dataset in datasets]
    assert len(set(names)) == len(names)
    for position, dataset in enumerate(datasets):
        again = scanner.find(dataset.name)
        assert (again.parts, str(again.problem)) == (dataset.parts, str(dataset.problem))
        rest = [each.name for each in scanner.scan(dataset.name) if hasattr(each, "parts")]
        assert rest == names[position + 1 :] or "source" in names
    return dict(zip(names, datasets, strict=True))


def grouped(lake, toml="", published=()):
    """For each dataset its number of parts, or why it is refused."""
    datasets = scan(lake, toml, published)
    return {name: str(d.problem) if d.problem else len(d.parts) for name, d in datasets.items()}


SHARDS = {
    "BigQuery": ["events-000000000000.parquet", "events-000000000001.parquet"],
    "BigQuery, bare": ["000000000000", "000000000001"],
    "Redshift": ["venue_0000_part_00.parquet", "venue_0001_part_00.parquet"],
    "Snowflake": [f"data_{A}_0_0_0.snappy.parquet", f"data_{B}_0_1_0.snappy.parquet"],
    "Polars": ["00000000.parquet", "00000001.parquet"],
    "Ray": [f"3_{A.hex}_000000_000000-0.parquet", f"4_{B.hex}_000001_000000-0.parquet"],
    "Beam": ["output-00000-of-00002", "output-00001-of-00002"],
    "Kafka Connect": ["top+0+0000000000.snappy.parquet", "top+1+0000000300.snappy.parquet"],
    "DMS": ["LOAD00000001.parquet", "LOAD0000000A.parquet", "20240101-093000123.parquet"],
    "Hugging Face": [f"train-0000{n}-of-00002-{i.hex[:16]}.parquet" for n, i in enumerate((A, B))],
    "Athena": [f"20240101_101010_00001_abcde_{A}", f"20240102_101010_00007_x9y8z_{B}"],
    "dlt": ["1700000000.123456.0a1b2c3d4e.parquet", "1700000999.5.9f8e7d6c5b.parquet"],
    "ULIDs": ["01HQ3K5V8XJ9Z2M4N6P7R8S9TA.parquet", "01HQ3K5W1BC3D4E5F6G7H8J9KM.parquet"],
    "UUIDs": [f"{A}.parquet", f"{B}.parquet"],
    "months": ["trips_2023-01.parquet", "trips_2023-02.parquet"],
    "month names": ["trips_jan_2023.parquet", "trips_February_2023.parquet"],
    "quarters": ["sales_2023Q4.parquet", "sales_2024Q1.parquet"],
    "times": ["log_2024-01-31T10:00:00Z.parquet", "log_2024-01-31T11:00:00Z.parquet"],
    "Firehose": [f"2024/01/31/23/s-1-{A}.parquet", f"2025/02/01/00/s-2-{B}.parquet"],
    "RDS": [f"1/part-00000-{A}-c000.gz.parquet", f"2/part-00000-{B}-c000.gz.parquet"],
    "a file a day": ["2024-01-01/events.parquet", "2024-01-02/events.parquet"],
    "days above Hive": ["20240101/k=1/a.parquet", "20240102/k=2/b.parquet"],
    "batches": ["day=1/batch_a/part-0.parquet", "day=1/batch_b/x.parquet", "day=2/part-0.parquet"],
}


@pytest.mark.parametrize("paths", SHARDS.values(), ids=SHARDS)
def test_shards_are_one_dataset_whichever_of_them_exist(lake, paths):
    put(lake, "other/part-0.parquet", *(f"t/{path}" for path in paths))
    whole = scan(lake)["t"]
    assert grouped(lake) == {"other": 1, "t": len(paths)}
    assert whole.grouping
    for path in paths[1:]:
        (lake.source / "t" / path).unlink()
    for published in ((), ["t"]):
        (part,) = scan(lake, published=published)["t"].parts
        assert part in whole.parts


def test_files_that_duckdb_and_pyarrow_write_are_one_dataset(lake):
    table = pa.table({"y": [2023, 2024], "m": [1, 2], "v": [1, 2]})
    folders = ds.partitioning(table.select(["y", "m"]).schema)
    ds.write_dataset(table, lake.source / "arrow", format="parquet", partitioning=folders)
    for _ in range(2):
        options = "FORMAT parquet, PER_THREAD_OUTPUT, FILENAME_PATTERN 'orders_{uuid}', APPEND"
        duckdb.sql(f"COPY (SELECT 1 AS v) TO '{lake.source}/duck' ({options})")
    assert grouped(lake) == {"arrow": 2, "duck": 2}
    partitions = [part.partition for part in scan(lake)["arrow"].parts]
    assert partitions == ["dir0=2023/dir1=1", "dir0=2024/dir1=2"]


@pytest.mark.parametrize(
    "names",
    [
        ["customers.parquet", "orders.parquet"],
        ["test.parquet", "train.parquet"],
        ["int32_values.parquet", "int64_values.parquet"],
        ["model_v1.parquet", "model_v2.parquet"],
        ["ge_00.parquet/part-0.parquet", "ge_01.parquet/part-0.parquet"],
        ["table_1/part-0.parquet", "table_2/part-0.parquet"],
        ["2024/customers/part-0.parquet", "2024/orders/part-0.parquet"],
        ["env=prod/test/part-0.parquet", "env=prod/train/part-0.parquet"],
        ["env=prod/orders/part-0.parquet", "env=prod/table_1/part-0.parquet"],
        ["env=prod/returns_2023/part-0.parquet", "env=prod/sales_2023/part-0.parquet"],
        ["2024/part-0.parquet", "orders/part-0.parquet"],
    ],
)
def test_names_that_differ_in_a_word_stay_apart_though_their_columns_agree(lake, names):
    put(lake, *names)
    assert grouped(lake) == {name.removesuffix("/part-0.parquet"): 1 for name in names}


@pytest.mark.parametrize("pattern", ["t/x_{}.parquet", "t/{}/part-0.parquet"])
def test_alike_names_with_other_columns_stay_apart_and_a_mixture_is_refused(lake, pattern):
    put(lake, pattern.format(1), columns=["id", "name"])
    put(lake, pattern.format(2), columns=["id", "price"])
    assert list(grouped(lake).values()) == [1, 1]
    put(lake, pattern.format(3), columns=["id", "Price", "tax"])
    assert "layout" in grouped(lake)["t"]
    assert grouped(lake, 'datasets.t.layout = "parts"') == {"t": 3}


def test_series_that_share_a_folder_are_named_for_their_stems(lake):
    put(lake, *(f"d/train-0000{n}-of-00002.parquet" for n in (0, 1)), "d/labels.parquet")
    put(lake, "d/test-00000-of-00001.parquet")
    put(lake, *(f"e/2024-01-0{n}/{name}.parquet" for n in (1, 2) for name in ("orders", "users")))
    expected = {"d/labels.parquet": 1, "d/test": 1, "d/train": 2, "e/orders": 2, "e/users": 2}
    assert grouped(lake) == expected


def test_a_series_whose_name_is_taken_is_refused(lake):
    put(lake, "d/x_1.parquet", "d/x_2.parquet", "d/x/part-0.parquet")
    assert "is taken" in grouped(lake)["d/x_1.parquet"]


def test_a_damaged_shard_stays_with_its_siblings(lake):
    put(lake, "d/x_1.parquet", "d/x_3.parquet")
    (lake.source / "d/x_2.parquet").write_bytes(b"PAR1")
    assert "x_2.parquet" in lake.refusal()


@pytest.mark.parametrize(
    ("path", "partition"),
    [
        ("2024/01/x.parquet", "dir0=2024/dir1=01"),
        ("2024-01-31T10:00/k=1/x.parquet", "dir0=2024-01-31T10%3A00/k=1"),
        ("k=1/2024/x.parquet", "k=1/dir0=2024"),
        (f"k=1/{A}/x.parquet", "k=1"),
        ("k=1/HIVE_UNION_SUBDIR_1/000000_0", "k=1"),
    ],
)
def test_folders_without_a_key_get_one_by_position(lake, path, partition):
    put(lake, f"t/{path}")
    assert [part.partition for part in scan(lake)["t"].parts] == [partition]


def test_layout_parts_takes_named_folders_unless_it_is_set_for_them_too(lake):
    put(lake, "t/eu/a.parquet", "t/us/a.parquet", "t/us/b.parquet", "t/old/a.parquet")
    toml = 'datasets.t.layout = "parts"\ndatasets."t/old".skip = true'
    partitions = [part.partition for part in scan(lake, toml)["t"].parts]
    assert partitions == ["dir0=eu", "dir0=us", "dir0=us"]
    assert grouped(lake, 'defaults.layout = "parts"') == {"t/eu": 1, "t/old": 1, "t/us": 2}


@pytest.mark.parametrize(
    "path", ["x_0{}.parquet", "2024/0{}/part-0.parquet", "k={}/part-0.parquet"]
)
def test_layout_files_holds_for_partitions_too(lake, path):
    paths = [f"t/{path.format(n)}" for n in (1, 2)]
    put(lake, *paths)
    assert list(grouped(lake, 'datasets.t.layout = "files"')) == paths


def test_layout_set_on_a_partition_is_obeyed_or_refused(lake):
    put(lake, "h/k=1/part-0.parquet", "t/1/part-0.parquet", "t/2/part-0.parquet")
    datasets = grouped(lake, 'datasets."[ht]/*".layout = "parts"')
    assert "layout is set for h/k=1" in datasets.pop("h")
    assert datasets == {"t/1": 1, "t/2": 1}


def test_a_rule_for_one_file_is_not_lost_by_grouping(lake):
    put(lake, "t/x_01.parquet", "t/x_02.parquet")
    assert grouped(lake, 'datasets."t/x_01.parquet".skip = true') == {"t/x_02.parquet": 1}


@pytest.mark.parametrize(
    "piece", ["t/x_0{}.parquet", "t/2024/0{}/01/x.parquet", "t/202{}/01/", "t/k={}/run_1/"]
)
def test_what_was_published_in_pieces_stays_apart_and_is_named(lake, piece):
    put(lake, *(piece.format(n) + "part-0.parquet" * piece.endswith("/") for n in (1, 2, 3)))
    names = [piece.format(n).rstrip("/") for n in (1, 2, 3)]
    datasets = scan(lake, published=names[:2])
    assert list(datasets) == names
    faults = published_faults(datasets.values(), dict.fromkeys(names[:2], ("id", "v")))
    assert list(faults) == names[:2]
    assert "piece of the table t," in faults[names[0]]
    assert not published_faults(datasets.values(), {names[0]: ["a"], names[1]: ["b"]})


def test_a_published_group_keeps_its_name_when_its_siblings_expire(lake):
    put(lake, "d/train-1.parquet", "d/_SUCCESS", "t/x_2.parquet", "u/2024/orders.parquet")
    published = ["d/train", "t", "u"]
    assert list(grouped(lake, published=published)) == published


@pytest.mark.parametrize("path", ["{}-00001.parquet", "k=1/{}_1/part-0.parquet"])
def test_a_second_table_never_joins_a_published_one(lake, path):
    put(lake, f"d/{path.format('train')}", f"d/{path.format('test')}")
    assert "look like two" in grouped(lake, published=["d"])["d"]


def test_a_folder_that_every_partition_has_is_no_table_but_a_stray_one_is(lake):
    put(lake, *(f"t/day={n}/out.parquet/part-0.parquet" for n in (1, 2)))
    put(lake, "u/day=1/part-0.parquet", "u/day=1/backup/part-0.parquet")
    datasets = grouped(lake)
    assert datasets["t"] == 2
    assert "also holds the dataset u/day=1/backup" in datasets["u"]
    assert "look like two" in grouped(lake, published=["u"])["u"]
    assert grouped(lake, 'datasets."*/backup".skip = true', ["u"])["u"] == 1


def test_hive_folders_beside_a_dataset_are_not_cut_apart_unasked(lake):
    put(lake, "t/k=1/part-0.parquet", "t/k=2/part-0.parquet", "t/old/part-0.parquet")
    assert "also holds the dataset t/old" in grouped(lake)["t"]
    assert grouped(lake, 'datasets."t/*".layout = "parts"') == {"t/k=1": 1, "t/k=2": 1, "t/old": 1}


def test_a_dataset_may_have_the_name_of_its_lake(lake):
    put(lake, "source_1.parquet", "source_2.parquet", "zones.parquet")
    for published in ((), ["source", "zones.parquet"], ["source"]):
        assert grouped(lake, published=published) == {"source": 2, "zones.parquet": 1}


FORMATS = [
    ("Paimon", [f"bucket-0/data-{A}-0.parquet", "schema/schema-0", "snapshot/LATEST"]),
    ("Paimon", [f"bucket-0/data-{A}-0.parquet"]),
    ("DuckLake", [f"ducklake-{A}.parquet", f"ducklake-{B}-delete.parquet"]),
    ("DuckLake", [f"k=1/ducklake-{A}.parquet"]),
    ("Hive ACID", ["base_0000005/000000_0", "delta_0000006_0000006_0000/000000_0"]),
    ("Hive ACID", ["k=1/delta_1_1/000000_0", "k=2/base_2_v17/000000_0"]),
    ("Iceberg", [f"data/00000-0-{A}.parquet"]),
    ("Iceberg", [f"data/0101/0110/00000-0-{A}-0-00001.parquet"]),
    ("Iceberg", [f"data/Xy_z/20240101_101010_00001_abcde-{A}.parquet"]),
    ("Iceberg", [f"k=1/00000-0-{A}-00001.parquet"]),
    ("Iceberg", [f"00000-0-{A}.parquet", f"00000-0-{B}.parquet"]),
    ("Iceberg", [f"00000-0-{A}-00001.parquet", f"00000-0-{A}-00001-deletes.parquet"]),
]


@pytest.mark.parametrize(("kind", "paths"), FORMATS)
def test_a_table_format_is_refused_by_name(lake, kind, paths):
    put(lake, "plain/base_2024/part-0.parquet", *(f"t/{path}" for path in paths))
    datasets = scan(lake)
    assert not datasets.pop("plain/base_2024").problem
    assert datasets
    assert all(kind in str(dataset.problem) for dataset in datasets.values())
    inside = f"{min(datasets)}/piece"
    assert "dead rows" in published_faults(datasets.values(), {inside: ["id"]})[inside]


def test_two_iceberg_writes_of_one_row_each_are_refused(lake):
    for write, price in ((A, 10), (B, 12)):  # an update, which superseded the first file
        lake.write_file(f"t/00000-0-{write}.parquet", pa.table({"id": [1], "price": [price]}))
    assert 'If every file is live, set layout = "parts"' in grouped(lake)["t"]


def test_the_user_may_vouch_for_iceberg_data_files(lake):
    put(lake, f"data/00000-0-{A}.parquet", f"data/00000-0-{B}.parquet")
    assert grouped(lake, 'datasets.data.layout = "parts"') == {"data": 2}


@pytest.mark.parametrize("path", ["caf\udce9/part-0.parquet", "d/k=\udce9/x.parquet"])
def test_a_name_that_is_not_utf8_refuses_its_dataset_only(lake, path):
    put(lake, path, "fine/part-0.parquet")
    (lake.source / "fine/\udce9.txt").touch()
    refused, fine = lake.run().values()
    assert (refused.status, fine.status) == ("refused", "published")
    assert "not valid UTF-8" in refused.message
    assert "\\xe9" in refused.message


@pytest.mark.parametrize("target", ["absent", "itself"])
@pytest.mark.parametrize(
    "pattern", ["d/k={}/x.parquet", "d/202{}/part-0.parquet", "d/x_0{}.parquet"]
)
def test_a_link_that_cannot_be_followed_refuses_its_dataset_only(lake, pattern, target):
    put(lake, pattern.format(1), "fine/part-0.parquet")
    link = lake.source / "d" / pattern.format(2).split("/")[1]
    link.symlink_to(link if target == "itself" else lake.root / "unmounted")
    for published in ((), ["d"]):
        datasets = grouped(lake, published=published)
        assert "link that cannot be followed" in datasets.pop("d")
        assert datasets == {"fine": 1}


def test_a_dataset_that_is_a_broken_link_is_refused(lake):
    put(lake, "fine/part-0.parquet")
    (lake.source / "gone").symlink_to(lake.root / "unmounted")
    (lake.source / "loop").symlink_to("loop")
    statuses = {name: outcome.status for name, outcome in lake.run().items()}
    assert statuses == {"fine": "published", "gone": "refused", "loop": "refused"}


def test_listing_spark_datasets_and_published_series_reads_no_file(lake, monkeypatch):
    spark = [f"part-0000{n}-{A}-c000.snappy.parquet" for n in (0, 1)]
    folders = ["t1", "t2", "hive/k=1", "hive/k=2"]
    put(lake, *(f"{folder}/{name}" for folder in folders for name in spark))
    put(lake, "series/x_1.parquet", "series/x_2.parquet")
    monkeypatch.setattr(LocalLocation, "read", lambda *_: pytest.fail("a file was read"))
    assert grouped(lake, published=["series"]) == {"hive": 4, "series": 2, "t1": 2, "t2": 2}


def test_partitions_on_s3_are_listed_by_one_walk(lake, bucket):  # noqa: F811
    put(lake, *(f"t/y={y}/d={d}/part-0.parquet" for y in (1, 2) for d in range(15)))
    put(lake, "t/y=1/_temporary/0/part-0.parquet", "t/y=1/_SUCCESS")
    url = bucket.upload(lake.source, "lake")
    with bucket.proxied() as proxy:
        (dataset,), _ = Scanner(locate(url, bucket.options), lake.config()).everything()
        assert len(proxy.requests) < 15
    local = scan(lake)["t"]
    assert [(p.path, p.partition) for p in dataset.parts] == [
        (p.path, p.partition) for p in local.parts
    ]
    assert sorted(dataset.skipped, key=str) == sorted(local.skipped, key=str)
