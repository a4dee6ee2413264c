"""A column that is most of the work is divided among the workers by parts."""

from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pyarrow as pa
import pytest

import mapflat
from mapflat.verification.compare import run_task
from tests.support.lake import maps
from tests.support.tamper import Output, forget_state, published

PARTS = 6
ROWS = 10


class CountingExecutor(ThreadPoolExecutor):
    def __init__(self):
        super().__init__(1)
        self.parts_of_tasks = []

    def submit(self, action, task):
        if action is run_task:
            self.parts_of_tasks.append(len(task.source.parts))
        return super().submit(action, task)


def verdict_on_three_workers(lake, toml=""):
    with CountingExecutor() as executor:
        config = lake.config(f"workers = 3\n{toml}")
        (verdict,) = mapflat.verify(lake.source, lake.dest, config, executor=executor)
    return verdict, executor.parts_of_tasks


def parts(value=int, kind=None):
    kind = pa.map_(pa.string(), kind or pa.int64())
    rows = [{f"k{n % 4}": value(n)} for n in range(PARTS * ROWS)]
    return [maps(*rows[n : n + ROWS], kind=kind) for n in range(0, len(rows), ROWS)]


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("row", [0, 19, 20, 39, 40, 59])
def test_each_row_is_compared_and_named_as_by_one_task(lake, row, is_sparse):
    if is_sparse:
        lake.tune(sparse_from_columns=0, sparse_from_rows_per_file=0, sparse_from_cells_per_value=0)
    lake.write(*parts())
    lake.migrate()
    verdict, parts_of_tasks = verdict_on_three_workers(lake)
    assert (verdict.status, parts_of_tasks) == ("verified", [2, 2, 2])

    Output(lake).set(f"m_k{(row + 1) % 4}", row, -1)
    difference = verdict_on_three_workers(lake)[0].difference
    assert (difference.row, difference.row_in_part, difference.output) == (row, row % ROWS, "-1")
    assert difference.part == f"part-{row // ROWS:05d}.parquet"


def test_parts_in_several_files_and_folders(lake):
    for number, part in enumerate(parts()):
        lake.write_file(f"d/day={number // 3}/part-{number}.parquet", part)
    lake.migrate()
    verdict, parts_of_tasks = verdict_on_three_workers(lake)
    assert (verdict.status, parts_of_tasks) == ("verified", [2, 2, 2])
    Output(lake, number=1).set("m_k3", 5, 0)
    assert verdict_on_three_workers(lake)[0].difference.row == 35


def test_an_added_row_keeps_the_parts_together(lake):
    published(lake, *parts()).keep_rows([*range(PARTS * ROWS), 0])
    verdict, parts_of_tasks = verdict_on_three_workers(lake)
    assert "the source has 60 rows, the output 61" in verdict.message
    assert parts_of_tasks == [PARTS]


def test_the_digest_names_rows_over_all_parts(lake):
    kind = pa.decimal256(50, 0)
    lake.write(*parts(Decimal, kind))
    lake.migrate()
    assert verdict_on_three_workers(lake)[0].ok
    Output(lake).set("m_k2", 50, Decimal(0))
    assert "another content digest in rows 40 to 59" in verdict_on_three_workers(lake)[0].message


def test_a_row_too_many_does_not_make_up_for_one_lost_in_another_file(lake):
    lake.tune(most_rows_per_row_group=3 * ROWS, most_chunks_per_file=4)
    lake.write(*parts())
    lake.migrate()
    assert len(lake.files()) == 2
    Output(lake, number=0).keep_rows([*range(3 * ROWS), 0])
    Output(lake, number=1).keep_rows(list(range(3 * ROWS - 1)))
    forget_state(lake)  # or the checksums would tell
    with CountingExecutor() as executor:
        config = lake.config("workers = 2")
        (verdict,) = mapflat.verify(lake.source, lake.dest, config, executor=executor)
    assert verdict.status == "differs"
