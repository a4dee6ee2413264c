"""Tuning values reach the workers, and are no setting."""

import pyarrow.parquet as pq
import pytest

import mapflat
from mapflat.errors import UsageError
from tests.support.lake import maps


def test_worker_processes_use_the_tuning_values(lake):
    lake.tune(most_rows_per_row_group=2)
    for name in "de":
        lake.write(maps(*({"a": n} for n in range(6))), name=name)
    lake.migrate("workers = 2")
    assert [pq.read_metadata(lake.files(name)[0]).num_row_groups for name in "de"] == [3, 3]


def test_other_tuning_values_leave_a_dataset_unchanged(lake):
    lake.write(maps({"a": 1}))
    lake.migrate()
    lake.tune(page_size=10)
    assert lake.run()["d"].status == "unchanged"


@pytest.mark.parametrize("table", [{"tuning": {"page_size": 1}}, {"defaults": {"tuning": {}}}])
def test_no_configuration_sets_them(table):
    with pytest.raises(UsageError, match=r"unknown setting .*tuning \(known here"):
        mapflat.parse_config(table)
