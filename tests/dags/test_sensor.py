import os
import shutil
from pathlib import Path

import pytest

from mapflat_dags.tick import Limits
from tests.support.lake import maps

A, B = maps({"a": 1}), maps({"b": 2})


def test_new_and_changed_datasets_get_one_run_and_an_idle_lake_none(site, lake):
    lake.write(A, name="x/eu")
    lake.write(A, name="x/us")
    assert site.follow() == {"x/eu": True, "x/us": True}
    assert site.instance.get_dynamic_partitions("datasets") == ["x/eu", "x/us"]
    assert site.tick().skip_message == "2 datasets: 2 up to date."

    lake.write(A, B, name="x/us")
    assert site.follow() == {"x/us": True}
    assert site.follow() == {}
    assert len(site.materializations("published_dataset", "x/eu")) == 1
    assert len(site.materializations("published_dataset", "x/us")) == 2
    assert site.shown("source_lake", "x/us")["parts"] == 2


def test_a_source_that_changes_back_gets_a_run_each_time(site, lake, no_settling):
    site.configure('defaults.source_changes = "mirror"')
    lake.write(A)
    inside, outside = lake.write_file("d/part-00001.parquet", B), lake.root / "aside"
    os.utime(inside, (0, 0))
    for rows in (2, 1) * 2:
        assert site.follow() == {"d": True}
        assert lake.flat().num_rows == rows
        inside.rename(outside) if inside.exists() else outside.rename(inside)


def test_a_change_of_rules_reruns_only_the_datasets_that_it_affects(site, lake):
    lake.write(A, name="with_m")
    lake.write(maps({"a": 1}, name="other"), name="without")
    lake.run()
    for toml in ('defaults.columns.m.rename = "n"', "", 'datasets.with_m.separator = "__"'):
        site.configure(toml)
        assert site.follow() == {"with_m": True}
    assert site.follow() == {}


def test_missing_output_is_rebuilt(site, lake):
    lake.write(A)
    lake.migrate()
    shutil.rmtree(lake.dest / "d")
    assert site.follow() == {"d": True}
    assert lake.flat().to_pydict() == {"m_a": [1]}


@pytest.mark.parametrize("deleted", ["d", ""])
def test_a_vanished_source_is_recorded_once_and_its_output_kept(site, lake, deleted, no_settling):
    lake.write(A)
    lake.write(A, name="other")
    lake.run()
    shutil.rmtree(lake.source / deleted)
    assert site.follow()["d"]
    assert "gone from the source" in site.tick().skip_message
    assert "no longer in SOURCE" in site.shown("source_lake")["problem"]
    assert [e["outcome"] for e in site.audit() if e["dataset"] == "d"] == ["published", "expired"]
    assert site.shown("published_dataset")["rows"] == lake.flat().num_rows == 1


def test_the_queue_is_kept_short(site, lake):
    site.define(limits=Limits(runs_in_flight=2))
    for name in "abc":
        lake.write(A, name=name)
    assert [list(site.follow()) for _ in range(3)] == [["a", "b"], ["c"], []]


def test_in_manual_mode_datasets_are_only_listed(site, lake):
    site.define(launch_runs=False)
    lake.write(A)
    assert site.requested() == []
    assert site.instance.get_dynamic_partitions("datasets") == ["d"]


def test_a_dataset_without_originals_follows_a_change_of_rules(site, lake):
    lake.write(A)
    lake.migrate()
    shutil.rmtree(lake.source / "d")
    lake.run()
    site.configure('defaults.columns.m.rename = "n"')
    assert [site.follow(), site.follow()] == [{"d": True}, {}]
    assert lake.flat().to_pydict() == {"n_a": [1]}


@pytest.mark.parametrize("touch", [lambda file: file.chmod(0o600), Path.touch])
@pytest.mark.parametrize("most_bytes_read", [0, 1 << 20])
def test_a_touched_part_is_not_refused_and_gets_one_run(
    site, lake, no_settling, touch, most_bytes_read
):
    lake.tune(most_read_by_sensor=most_bytes_read)
    lake.write(A, B)
    lake.migrate()
    (lake.source / "d/part-00000.parquet").unlink()
    lake.run()
    touch(lake.source / "d/part-00001.parquet")
    site.define(launch_runs=False)
    site.tick()
    assert site.colours() == {"d": "green"}
    assert "source_changes" not in site.shown("published_dataset").get("reason", "")
    assert site.shown("published_dataset")["status"] == ("current" if most_bytes_read else "stale")
    site.define()
    assert [site.follow(), site.follow()] == [{"d": True}, {}]
    assert [entry["outcome"] for entry in site.audit()] == ["published", "expired"]


def test_only_the_selected_datasets_are_listed_and_launched(site, lake):
    for name in ("shop/orders", "web"):
        lake.write(A, name=name)
    site.tick()
    site.define(select=["shop"])
    assert site.follow() == {"shop/orders": True}
    assert site.instance.get_dynamic_partitions("datasets") == ["shop/orders"]


@pytest.mark.parametrize("table_format", ["parquet", "delta"])
def test_a_delta_table_is_followed_commit_by_commit(site, lake, no_settling, table_format):
    from deltalake import write_deltalake

    site.configure(f'defaults.format = "{table_format}"')
    for table, mode, rows in ((A, "append", 1), (B, "append", 2), (A, "overwrite", 1)):
        write_deltalake(lake.source / "d", table, mode=mode)
        assert [site.follow(), site.follow()] == [{"d": True}, {}]
        shown = site.shown("published_dataset")
        assert (shown["status"], shown["rows"]) == ("current", rows)
        assert shown["dagster/column_schema"].columns[0].name == "m_a"
