"""Columns that DuckDB cannot read rightly get the content digest, and the verdict says so."""

import datetime as dt
from decimal import Decimal

import pyarrow as pa
import pytest

from tests.support.lake import maps
from tests.support.tamper import Output, verdict_of

OLD_SPARK = {"org.apache.spark.version": "2.4.5"}
HUGE = pa.decimal256(50, 0)


def write_as_old_spark(lake, *dates):
    table = pa.table({"day": list(dates), "n": list(range(len(dates)))})
    lake.write(table.replace_schema_metadata(OLD_SPARK), store_schema=True)


def test_only_the_column_with_julian_dates_is_left_to_the_digest(lake):
    write_as_old_spark(lake, dt.date(1001, 1, 7), dt.date(2020, 1, 1))
    assert lake.migrate()["day"][0].as_py() == dt.date(1001, 1, 1)
    verdict = verdict_of(lake)
    assert verdict.ok
    ((column, reason),) = ((each.column, each.reason) for each in verdict.substitutes)
    assert column == "day"
    assert "Julian" in reason

    (output := Output(lake)).set("day", 0, dt.date(1001, 1, 7))
    assert "another content digest in rows 0 to 1" in verdict_of(lake).message
    output.restore()
    Output(lake).set("n", 1, 5)
    assert verdict_of(lake).difference.output == "5"


def test_modern_dates_from_an_old_writer_are_compared_cell_by_cell(lake):
    write_as_old_spark(lake, dt.date(1600, 1, 1), dt.date(2020, 1, 1))
    lake.migrate()
    assert (verdict := verdict_of(lake)).ok
    assert not verdict.substitutes


@pytest.mark.parametrize("action", ["flatten", "json", "keep", "explode"])
def test_the_last_digit_of_a_decimal_that_duckdb_would_round(lake, action):
    lake.tune(least_unit_memory=1)
    rules = f'[defaults]\ncolumns.m = {{action = "{action}", exclude_keys = ["x"]}}'

    def write(last):
        rows = [{"a": Decimal(10**45 + n), "x": Decimal(1)} for n in [*range(20), last]]
        table = maps(*rows, kind=pa.map_(pa.string(), HUGE))
        lake.write(table[:8], table[8:], row_group_size=5)

    write(20)
    lake.migrate(f"memory = 4000\n{rules}")
    # Another budget cuts the source elsewhere than at the output's row groups.
    for memory in (1500, 10**9):
        verdict = verdict_of(lake, f"memory = {memory}\n{rules}")
        assert verdict.ok, verdict.message
        assert [each.reason for each in verdict.substitutes] == ["DuckDB rounds a decimal(50,0)"]
    write(21)
    verdict = verdict_of(lake, rules)
    assert verdict.status == "differs"
    assert "content digest" in verdict.message


def test_strings_that_are_not_utf8(lake):
    lake.write(pa.table({"s": pa.array([b"ok", b"\xff"]).view(pa.string()), "n": [1, 2]}))
    lake.migrate()
    verdict = verdict_of(lake)
    assert verdict.ok
    assert [each.column for each in verdict.substitutes] == ["s"]
