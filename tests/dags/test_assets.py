import datetime
import decimal
import threading
from pathlib import Path

import dagster as dg
import pyarrow as pa
import pytest

import mapflat.pipeline.validate.files
from mapflat.execution.runner import Progress
from mapflat.workspace import Workspace
from mapflat_dags.columns import as_code
from mapflat_dags.running import ProgressLog
from tests.support.dags import CHECKS, STAGES, Site, failure_of
from tests.support.lake import maps


@pytest.fixture
def site(lake):
    with dg.DagsterInstance.ephemeral() as instance:
        yield Site(lake, instance)


def checks_of(result):
    evaluations = result.get_asset_check_evaluations()
    return {each.check_name: each for each in evaluations if each.check_name != "up_to_date"}


def test_the_job_publishes_a_dataset_and_reports_every_stage(site, lake):
    lake.write(maps({"a": 1}, {"a": 2}), maps({"a": 3, "late": 4}), name="sales/eu")
    site.configure("defaults.sample_rows = 1")
    lake.write_file("sales/eu/part-00002.parquet", maps({"a": 5}))
    result = site.run("sales/eu")

    assert result.success
    assert lake.flat("sales/eu").to_pydict() == {
        "m_a": [1, 2, 3, 5],
        "m_late": [None, None, 4, None],
    }
    checks = checks_of(result)
    assert {(c.check_name, c.passed, c.blocking, c.partition) for c in checks.values()} == {
        (name, True, True, "sales/eu") for name in CHECKS
    }
    source, sample, converted, consolidated, published = (site.shown(a, "sales/eu") for a in STAGES)
    assert (source["parts"], source["rows"], sample["keys found"]) == (3, 4, 1)
    assert (converted["keys"], converted["keys missed by the sample"]) == (2, 1)
    assert consolidated["bytes"] == published["bytes"] == lake.files("sales/eu")[0].stat().st_size
    assert [
        (c.name, c.type, c.description) for c in published["dagster/column_schema"].columns
    ] == [
        ("m_a", "int64", '` m["a"] `'),
        ("m_late", "int64", '` m["late"] `'),
    ]
    assert published["dagster/column_lineage"].deps_by_column["m_late"] == [
        dg.TableColumnDep(dg.AssetKey("source_lake"), "m")
    ]
    assert [(e["outcome"], e["run_id"]) for e in site.audit()] == [("published", result.run_id)]


def test_the_preview_shows_the_first_rows_of_any_type(site, lake):
    columns = {
        "day": [datetime.date(1001, 1, 1), None],
        "price": [None, decimal.Decimal("1.50")],
        "nothing": pa.array([None, None], pa.string()),
        "kept": [[1, None], None],
        "s": [{"text": "x" * 500}, {"text": "\x1b[2J"}],
    }
    lake.write(pa.table(columns))
    site.configure('defaults.columns.kept.action = "keep"')
    assert site.run().success
    first, second = (row.data for row in site.shown("published_dataset")["preview"].records)
    assert first == {
        "day": '"1001-01-01"',
        "price": None,
        "nothing": None,
        "kept": "[1,null]",
        "s_text": f'"{"x" * 58}…',
    }
    assert (second["price"], second["s_text"]) == ("1.50", '"\\u001b[2J"')


def test_a_dataset_without_rows_has_an_empty_preview(site, lake):
    lake.write(pa.table({"id": pa.array([], pa.int32())}))
    assert site.run().success
    assert site.shown("published_dataset")["preview"].records == []


def test_a_wide_dataset_adds_little_to_the_event_log(site, lake):
    lake.write(maps({f"key{n}": n for n in range(5_000)}))
    result = site.run()
    assert site.shown("published_dataset")["columns shown"].startswith("50 at most, of 5,000")
    assert sum(len(dg.serialize_value(e)) for e in site.instance.all_logs(result.run_id)) < 500_000


def test_an_up_to_date_dataset_is_converted_again_only_by_force(site, lake):
    lake.write(maps({"a": 1}))
    assert site.run().success
    (file,) = lake.files()
    before = file.stat().st_mtime_ns

    again = site.run()
    assert again.success and checks_of(again).keys() == CHECKS
    assert (file.stat().st_mtime_ns, len(site.audit())) == (before, 1)
    for asset in STAGES:
        assert len({m.tags["dagster/data_version"] for m in site.materializations(asset)}) == 1

    assert site.run(force=True).success
    assert [entry["outcome"] for entry in site.audit()] == ["published"] * 2


@pytest.mark.parametrize("asset", STAGES)
def test_a_stage_runs_alone(site, lake, asset):
    lake.write(maps({"a": 1}))
    result = site.run(only=asset)
    assert result.success
    assert [e.asset_key.path for e in result.get_asset_materialization_events()] == [[asset]]
    assert bool(lake.files()) == (asset == "published_dataset")


def test_pieces_converted_by_one_run_serve_the_next(site, lake):
    lake.write(maps({"a": 1}))
    assert site.run(only="converted_parts").success
    assert site.run().success
    assert site.shown("converted_parts")["units resumed"] == 1


@pytest.fixture
def lost_row(monkeypatch):
    """The source seems to have one more row than was written."""
    check = mapflat.pipeline.validate.files._check_footer

    def with_more_rows(file, first, planned_rows, settings):
        return check(file, first, [rows + 1 for rows in planned_rows], settings)

    monkeypatch.setattr(mapflat.pipeline.validate.files, "_check_footer", with_more_rows)


def test_a_failed_check_says_what_differs_and_blocks_publishing(site, lake, lost_row):
    lake.write(maps({"a": 1}))
    result = site.run()
    failed = [check for check in checks_of(result).values() if not check.passed]
    assert [check.check_name for check in failed] == ["row_count", "content"]
    assert "1 rows where the source has 2" in failed[0].description
    assert not result.success and not lake.files()
    assert not site.materializations("published_dataset")
    (entry,) = site.audit()
    assert entry["outcome"] == "failed" and "row_count check failed" in entry["message"]


def test_leaving_the_checks_out_of_a_run_does_not_get_past_them(site, lake, lost_row):
    lake.write(maps({"a": 1}))
    assert "row_count check failed" in failure_of(site.run(only="published_dataset")).message
    assert not lake.files()


def test_a_refusal_is_one_line_and_is_recorded(site, lake):
    (lake.write(maps({"a": 1})) / "part-00001.parquet").write_bytes(b"junk")
    error = failure_of(site.run())
    assert error.message.count("\n") == 1 and not error.cause and not error.context
    assert "part-00001.parquet: not a readable Parquet file" in error.message
    assert [entry["outcome"] for entry in site.audit()] == ["refused"]


def test_a_partition_without_a_dataset_fails_and_keeps_the_output(site, lake):
    lake.write(maps({"a": 1}))
    lake.migrate()
    site.configure("datasets.d.skip = true")
    assert "has no dataset d" in failure_of(site.run()).message
    assert lake.flat().to_pydict() == {"m_a": [1]}


def test_a_range_of_datasets_in_one_run_is_refused(site, lake):
    site.instance.add_dynamic_partitions("datasets", ["a", "b"])
    lake.write(maps({"a": 1}), name="a")
    tags = {"dagster/asset_partition_range_start": "a", "dagster/asset_partition_range_end": "b"}
    result = site.job.execute_in_process(instance=site.instance, tags=tags, raise_on_error=False)
    assert "exactly one dataset" in failure_of(result).message


def test_a_run_waits_for_the_holder_of_the_dataset(site, lake, monkeypatch):
    lake.write(maps({"a": 1}))
    lock = Workspace.open(lake.source, lake.dest).store.lock("d")
    held, waiting, published_meanwhile = threading.Event(), threading.Event(), []
    monkeypatch.setattr(ProgressLog, "__call__", lambda *_: waiting.set())

    def hold():
        with lock.lock(lambda: None):
            held.set()
            waiting.wait(60)
            published_meanwhile.extend(lake.files())
            lake.write(maps({"a": 2}))

    (holder := threading.Thread(target=hold)).start()
    held.wait(60)
    assert site.run().success
    holder.join()
    assert not published_meanwhile
    assert lake.flat().to_pydict() == {"m_a": [2]}


def test_the_report_is_an_asset(site, lake):
    lake.write(maps({"a": 1}), name="orders")
    assert site.run("orders").success
    result = site.defs.resolve_implicit_global_asset_job_def().execute_in_process(
        instance=site.instance, asset_selection=[dg.AssetKey("lake_report")]
    )
    (event,) = result.asset_materializations_for_node("lake_report")
    page = Path(event.metadata["path"].value)
    assert page.is_relative_to(lake.dest) and "<html" in page.read_text("utf-8")


def test_a_team_keeps_its_own_executor(site):
    @dg.job
    def theirs():
        dg.op(name="nothing")(lambda: None)()

    merged = dg.Definitions.merge(site.defs, dg.Definitions(jobs=[theirs]))
    assert merged.resolve_job_def("theirs").executor_def.name == "multi_or_in_process_executor"
    assert merged.resolve_job_def("migrate_dataset").executor_def.name == "in_process"
    own = dg.Definitions(jobs=[theirs], executor=dg.multiprocess_executor)
    merged = dg.Definitions.merge(site.defs, own)
    assert merged.resolve_job_def("theirs").executor_def.name == "multiprocess"


def test_publishing_alone_shows_the_checks_and_stages_of_the_new_version(site, lake):
    lake.write(maps({"a": 1}))
    assert site.run().success
    lake.write_file("d/part-00001.parquet", maps({"a": 2}, {"b": 3}))
    result = site.run(only="published_dataset")
    version = site.audit()[-1]["version"]
    assert site.shown("consolidated_dataset")["rows"] == 3
    for name in CHECKS:
        assert site.check_states(name) == {"d": "SUCCEEDED"}
        record = site.last_check(name)
        assert record.run_id == record.evaluation.metadata["checked by"].value == result.run_id
        assert record.evaluation.metadata["version"].value == version
        assert "`" not in record.evaluation.description
    published = site.shown("published_dataset")
    assert [published[f"parts {what}"] for what in ("added", "replaced", "kept")] == [1, 0, 1]


def test_a_key_added_to_a_wide_table_is_named_and_all_columns_are_listed(site, lake):
    lake.write(maps({f"key{n}": n for n in range(297)}))
    lake.migrate()
    lake.write_file("d/part-00001.parquet", maps({"zebra": 1}))
    assert site.run().success
    shown = site.shown("published_dataset")
    assert shown["columns added"] == shown["dagster/column_schema"].columns[0].name == "m_zebra"
    assert "m_zebra" in shown["dagster/column_lineage"].deps_by_column
    assert shown["columns shown"].startswith("50 at most, of 298")
    listed = [line.split()[0] for line in shown["all columns"].splitlines()[2:]]
    assert listed == lake.flat().column_names


def test_a_child_table_is_shown_and_an_unchanged_dataset_has_its_nested_schema(site, lake):
    lake.write(pa.table({"id": [1, 2], "items": [[{"n": 1}, {"n": 2}], [{"n": 3}]]}))
    site.configure('defaults.columns.items.action = "explode"')
    assert site.run().success and site.run().success
    (child,) = {folder.name for folder in lake.dest.iterdir()} - {"d", "_mapflat"}
    shown = site.shown("published_dataset")
    assert shown[f"child table {child}: rows"] == 3
    names = [column.name for column in shown[f"child table {child}: schema"].columns]
    assert names == lake.flat(child).column_names
    unchanged, read = (
        m.metadata["dagster/column_schema"] for m in site.materializations("source_schema")
    )
    assert unchanged == read


def test_the_preview_of_a_sparse_table_has_a_value_in_every_column(site, lake):
    lake.write(maps(*[{}] * 20, *({f"key{n}": n} for n in range(30))))
    assert site.run().success
    rows = [row.data for row in site.shown("published_dataset")["preview"].records]
    assert len(rows[0]) == 8
    assert all(any(row[name] is not None for row in rows) for name in rows[0])


def test_verifying_a_partition_says_what_may_be_retired(site, lake):
    lake.write(maps({"a": 1}), maps({"a": 2}))
    assert site.run().success
    result = site.verify()
    assert site.shown("verified_dataset")["may be retired"].startswith("2 parts")
    assert site.check_states("all_parts_verified") == {"d": "SUCCEEDED"}
    assert (site.audit()[-1]["outcome"], site.audit()[-1]["run_id"]) == ("verified", result.run_id)


def test_verifying_fails_on_output_that_was_altered(site, lake):
    for name in ("d", "sound"):
        lake.write(maps({"a": 1}), name=name)
    lake.run()
    assert site.run_job("verify_lake").success
    lake.files()[0].write_bytes(b"junk")
    site.instance.add_dynamic_partitions("datasets", ["d"])
    assert not site.verify().success
    assert "1 of 2 datasets failed. d: " in failure_of(site.run_job("verify_lake")).message


def test_a_long_stage_reports_its_progress_now_and_then():
    lines, times = [], iter([0, 100, 101, 110, 111])
    log = ProgressLog(lines.append, lambda: next(times))
    for done in (0, 1, 25, 26):
        log(Progress("d", "convert", done * 10**6, 10**8))
    assert lines == ["convert: 25% of 100 MB at 2.5 MB/s, about 30 s left"]


def test_backticks_cannot_end_a_code_span():
    assert as_code("a`` ![x](y)\n") == "``` a`` ![x](y)\\n ```"
