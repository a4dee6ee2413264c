"""Each check fails, and blocks publishing, when its fault is planted in the consolidated file."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mapflat.errors import CheckFailedError
from mapflat.execution.runner import Runner
from mapflat.parquet.encoder import Encoder
from mapflat.pipeline.run import open_migration
from mapflat.pipeline.validate.stage import Validation
from mapflat.workspace import Workspace
from tests.support.lake import maps, read

SOURCE = (
    maps({"a": 1, "b": None}, {"a": 2, "b": 5}, {"a": 3, "b": 6})
    .append_column(
        "t",
        pa.array(
            [[("s", "x")], [("s", "y")], [("s", None), ("u", "z")]],
            pa.map_(pa.string(), pa.string()),
        ),
    )
    .append_column("f", [[1.0, 2.0, 0.0]])
    .append_column("j", [[[1], [2, 3], None]])
)
RULES = 'defaults.columns.j.action = "json"'


@pytest.fixture
def migration(lake):
    lake.write(SOURCE)
    workspace = Workspace.open(lake.source, lake.dest, lake.config(RULES))
    with open_migration(workspace, workspace.find("d"), Runner(), run_id="test") as opened:
        opened.run_through("consolidate")
        yield opened


def replaced(**columns):
    def fault(table):
        for name, values in columns.items():
            table = table.set_column(table.column_names.index(name), name, [values])
        return table

    return fault


def without_stamp(table):
    keys = {k: v for k, v in table.schema.metadata.items() if k != b"version_data_format"}
    return table.replace_schema_metadata(keys)


def plant(migration, fault):
    (file,) = migration.consolidated.files
    path = migration.consolidated.location(file).path
    pq.write_table(fault(read(path)), path)
    migration.run_through("validate")
    return {check.name for check in migration.validation.checks if not check.passed}


FAULTS = {
    "dropped row": (lambda table: table[:2], {"row_count", "content"}),
    "missing stamp": (without_stamp, {"format_version"}),
    "nested column": (replaced(m_a=[[1], [2], [3]]), {"flat_schema", "content"}),
    "missing column": (lambda table: table.drop_columns("m_b"), {"flat_schema", "content"}),
    "cells swapped between rows": (replaced(m_a=[2, 1, 3]), {"content"}),
    "columns swapped": (replaced(m_a=[None, 5, 6], m_b=[1, 2, 3]), {"content"}),
    "null turned into 0": (replaced(m_b=[0, 5, 6]), {"content"}),
    "null turned into an empty string": (replaced(t_s=["x", "y", ""]), {"content"}),
    "strings swapped": (replaced(t_s=["y", "x", None]), {"content"}),
    "two signs flipped": (replaced(f=[-1.0, -2.0, 0.0]), {"content"}),
    "negative zero": (replaced(f=[1.0, 2.0, -0.0]), {"content"}),
    "items swapped inside JSON": (replaced(j=["[1]", "[3,2]", None]), {"content"}),
    "broken JSON": (replaced(j=["[1", "[2,3]", None]), {"content"}),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_fails_its_check_and_blocks_publishing(lake, migration, name):
    fault, failing = FAULTS[name]
    assert plant(migration, fault) == failing
    outcome = migration.run()
    assert outcome.status == "failed"
    assert "check failed" in outcome.message
    assert not lake.files()


def test_rewriting_alone_fails_no_check_but_is_still_not_published(lake, migration):
    assert plant(migration, lambda table: table) == set()
    assert "changed after it was written" in migration.run().message
    assert not lake.files()


def test_publish_refuses_files_that_were_not_checked(lake, migration):
    migration.run_through("validate")
    migration.validation = Validation(migration.consolidated.version, ())
    with pytest.raises(CheckFailedError):
        migration.run_through("publish")
    assert not lake.files()


def test_a_bug_in_the_kernel_is_caught_and_the_old_output_stays(lake, monkeypatch):
    lake.write(maps({"a": 1, "b": 2}, {"a": 3, "b": 4}))
    before = lake.migrate()
    untransposed = lambda grid, data: data.reshape(grid.width, grid.height)  # noqa: E731
    monkeypatch.setattr("mapflat.flatten.addresses.Grid._transposed", untransposed)
    assert "'m' differs from the source in rows 0 to 1" in lake.run(force=True)["d"].message
    assert lake.flat().equals(before)


def test_a_lost_companion_is_caught(lake, monkeypatch):
    encode = Encoder.encode

    def forgetful(encoder, cells, field):
        if field.scalar.kind == "bool":
            cells = type(cells)(
                np.zeros(cells.rows, bool), cells.values.with_data(np.zeros(0, bool))
            )
        return encode(encoder, cells, field)

    monkeypatch.setattr(Encoder, "encode", forgetful)
    lake.write(maps({"a": None, "b": 1}, {"b": 1}))
    assert "content check failed" in lake.run()["d"].message
