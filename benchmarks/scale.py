"""Time, memory and serial share at ten times the data, and on one row group beyond the budget."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.measure import MIB, measure, parquet_files, parquet_size, print_table
from benchmarks.options import BenchmarkOptions
from benchmarks.task_times import seconds_with_tasks_out
from benchmarks.workloads import Rng, offsets, words

# `daily` is left out for its length: `increments` has ten years of it.
_WORKLOADS = ("census", "shards", "events", "nested", "lake")
_ONE_ROW_GROUP = "one_row_group"
_WORKERS = 2
_KEYS = 10
_VALUE_SIZE = 110
_BATCH_ROWS = 100_000


def _batch(first_id: int, rng: Rng) -> pa.Table:
    count = _BATCH_ROWS * _KEYS
    letters = rng.integers(ord("a"), ord("z") + 1, count * _VALUE_SIZE, np.uint8)
    starts = np.arange(count + 1, dtype=np.int32) * _VALUE_SIZE
    values = pa.StringArray.from_buffers(count, pa.py_buffer(starts), pa.py_buffer(letters))
    keys = words("field", _KEYS).take(np.tile(np.arange(_KEYS), _BATCH_ROWS))
    texts = pa.MapArray.from_arrays(offsets(np.full(_BATCH_ROWS, _KEYS)), keys, values)
    return pa.table({"id": np.arange(first_id, first_id + _BATCH_ROWS), "texts": texts})


def one_row_group(dest: Path, scale: float, rng: Rng) -> None:
    """One map of unique strings: 2.2 GB in a single chunk of a single row group."""
    table = pa.concat_tables(_batch(n * _BATCH_ROWS, rng) for n in range(round(20 * scale)))
    dest.mkdir(parents=True)
    pq.write_table(table, dest / "texts.parquet", row_group_size=len(table), store_schema=False)


def _migrate(label: str, source: Path, work: Path) -> list[str]:
    dest = work / "scale-out"
    task_times = work / "task-times.json"
    shutil.rmtree(dest, ignore_errors=True)
    recorded = [sys.executable, "-m", "benchmarks.task_times", task_times]
    measured = measure([*recorded, "migrate", source, dest, "--workers", _WORKERS])
    shutil.rmtree(dest)
    all_busy = seconds_with_tasks_out(task_times, at_least=_WORKERS)
    any_busy = seconds_with_tasks_out(task_times, at_least=1)
    return [
        label,
        f"{len(parquet_files(source)):,}",
        f"{parquet_size(source) / 1e6:,.0f}",
        f"{measured.seconds:.1f}",
        f"{measured.peak / MIB:,.0f}",
        f"{1 - all_busy / measured.seconds:.1%}",
        f"{1 - any_busy / measured.seconds:.1%}",
    ]


def _rows(options: BenchmarkOptions) -> Iterator[list[str]]:
    for name in options.chosen(_WORKLOADS):
        yield _migrate(f"`{name}`", options.source(name), options.work)
        yield _migrate(f"`{name}`, scale 10", options.source(name, 10), options.work)
    if options.chosen([_ONE_ROW_GROUP]):
        source = options.source(_ONE_ROW_GROUP, makers={_ONE_ROW_GROUP: one_row_group})
        yield _migrate("One row group", source, options.work)


def run(options: BenchmarkOptions) -> None:
    """The serial share is that of the whole process's time with fewer tasks out than workers."""
    header = ["Two workers", "Parts", "MB", "Seconds", "Peak MiB", "Serial share", "No task out"]
    print_table(header, _rows(options))
