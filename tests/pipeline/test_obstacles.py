"""Rows that contradict the plan stop a round of convert, which then starts again, corrected."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

from mapflat.execution.capacity import Capacity
from mapflat.execution.runner import Runner
from mapflat.parquet.swelling import SwellingError
from mapflat.pipeline.convert.assumptions import RowsTooLarge, map_until_obstacle
from tests.support.lake import maps, rows_of


def test_an_obstacle_is_given_last_and_only_once_no_task_runs():
    started = []
    finished = []
    has_failed = threading.Event()

    def work(number):
        started.append(number)
        if number == 2:
            has_failed.set()
            raise SwellingError
        if number > 2:
            has_failed.wait()
        finished.append(number)
        return number

    with ThreadPoolExecutor(2) as pool:
        results = map_until_obstacle(Runner(pool, Capacity(workers=2)), work, range(100))
        assert [next(results) for _ in range(3)] == [0, 1, RowsTooLarge()]
        assert sorted([*finished, 2]) == sorted(started)
        assert list(results) == []
    assert len(started) < 10


def test_one_dataset_can_meet_every_obstacle(lake):
    lake.tune(memory_per_chunk=(1 << 20) // 50)
    days = []
    for day in range(8):
        is_last = day == 7
        rows = 3_000 if is_last else 2
        table = maps(*[{f"k{day}-{key}": key for key in range(5)}] * rows)
        table = table.append_column("t", pa.array([1_000 + is_last] * rows, pa.timestamp("ns")))
        table = table.append_column("s", pa.array(["x" * 1_000] * rows))
        days.append(table)
        lake.write_file(
            f"d/day={day}/part-0.parquet",
            table,
            use_deprecated_int96_timestamps=True,
            use_dictionary=False,
            column_encoding={"s": "DELTA_BYTE_ARRAY"},
        )
    lake.migrate('memory = "16MiB"\ndefaults.sample_rows = 0')
    assert rows_of(lake.unflatten().drop_columns("day")) == rows_of(pa.concat_tables(days))
