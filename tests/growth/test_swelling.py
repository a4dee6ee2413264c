"""Rows that decode to far more than their footers suggest are cut by their true sizes."""

import gc
import json
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mapflat
from mapflat.flatten.json_reader import JsonReader
from mapflat.parquet.vector import Vector
from mapflat.pipeline.convert import measuring, open_row_groups
from tests.support import footers
from tests.support.lake import maps, rows_of
from tests.support.tamper import verdict_of

SMALL = 'memory = "16MiB"'  # units of 1 MiB
MIB = 1 << 20
PARQUET_MR = b"parquet-mr version 1.17.0 (build 0)"
PREFIX_CODED = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}


def row_groups(lake):
    files = map(pq.ParquetFile, lake.files())
    return [file.read_row_group(n) for file in files for n in range(file.num_row_groups)]


def most_text(lake, column):
    cells = (group[column].drop_null().to_pylist() for group in row_groups(lake))
    return max(sum(map(len, own)) for own in cells)


def migrated_whole(lake, table, toml=SMALL):
    lake.migrate(toml)
    assert rows_of(lake.unflatten()) == rows_of(table)
    assert verdict_of(lake, toml).status == "verified"


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize(("rows", "length"), [(6_000, 500), (300, 10_000)])
def test_prefix_coded_strings(lake, rows, length, version):
    table = pa.table({"s": ["x" * length + str(n) for n in range(rows)]})
    lake.write(table, data_page_version=version, **PREFIX_CODED)
    migrated_whole(lake, table)
    assert most_text(lake, "s") < MIB // 4


def test_many_small_parts_that_swell_together(lake):
    part = pa.table({"s": ["x" * 1_000] * 100})
    lake.write(*[part] * 20, **PREFIX_CODED)
    migrated_whole(lake, pa.concat_tables([part] * 20))
    assert most_text(lake, "s") < MIB // 4


def repeated_values():
    rows = [{f"id{n}": "x" * 2_000} for n in range(1_000)]
    return maps(*rows, kind=pa.map_(pa.string(), pa.string()))


def test_a_dictionary_value_that_json_spells_out(lake):
    lake.write(table := repeated_values())
    migrated_whole(lake, table, f"{SMALL}\n[defaults]\nmax_keys = 10")
    assert most_text(lake, "m") < MIB // 4


def test_the_same_value_stays_a_code_in_columns(lake, monkeypatch):
    monkeypatch.delattr(measuring, "_measure_part")
    lake.write(repeated_values())
    lake.migrate(SMALL)
    assert len(row_groups(lake)) == 1


@pytest.mark.parametrize("first", [0, 9_000, 19_960])
def test_long_lists_in_a_cluster(lake, first):
    lengths = np.zeros(20_000, np.int32)
    lengths[first : first + 40] = 5_000
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    lists = pa.ListArray.from_arrays(offsets, np.arange(offsets[-1]) % 7)
    lake.write(table := pa.table({"id": np.arange(20_000), "l": lists}))
    flat = lake.migrate(SMALL)
    assert flat["id"].to_pylist() == list(range(20_000))
    assert list(map(json.loads, flat["l"].to_pylist())) == table["l"].to_pylist()
    items = (sum(len(json.loads(text)) for text in g["l"].to_pylist()) for g in row_groups(lake))
    assert max(items) <= 45_000


def test_even_rows_are_decoded_once(lake, monkeypatch):
    monkeypatch.delattr(measuring, "_measure_part")
    table = maps(*({f"k{(n + k) % 30}": n for k in range(10)} for n in range(10_000)))
    lake.write(table)
    migrated_whole(lake, table)
    assert len(row_groups(lake)) > 1


@pytest.mark.parametrize("other_rows", [0, 1_000])
def test_a_row_that_the_budget_cannot_hold_is_refused(lake, other_rows):
    lake.tune(unit_memory=MIB)
    lake.write(pa.table({"s": ["a"] * other_rows + ["x" * 3 * MIB]}), use_dictionary=False)
    message = lake.refusal(SMALL)
    assert "part-00000.parquet: one row of" in message
    assert "Give --memory 38MiB or more" in message
    assert lake.migrate('memory = "38MiB"').num_rows == other_rows + 1


def test_a_dropped_column_may_have_rows_of_any_size(lake):
    lake.tune(unit_memory=MIB)
    lake.write(pa.table({"id": [1], "s": ["x" * 3 * MIB]}))
    flat = lake.migrate(f'{SMALL}\n[defaults.columns.s]\naction = "drop"')
    assert flat.to_pydict() == {"id": [1]}


def test_plan_weighs_and_refuses_as_a_migration_does(lake):
    lake.tune(unit_memory=MIB)
    lake.write(pa.table({"s": ["x" * 5_000] * 1_000}), name="many", **PREFIX_CODED)
    lake.write(pa.table({"s": ["a"] * 1_000 + ["x" * 3 * MIB]}), name="one", **PREFIX_CODED)
    many, one = mapflat.plan(lake.source, lake.dest, lake.config(SMALL), exact=True).datasets
    assert many.rows == 1_000
    assert "Give --memory 38MiB or more" in str(one)


def test_streamed_pages_are_freed_without_the_garbage_collector(lake):
    lake.write(pa.table({name: [f"{n:0500}" for n in range(4_000)] for name in "abc"}))
    gc.collect()
    gc.disable()
    try:
        before = pa.total_allocated_bytes()
        assert lake.run(SMALL)["d"].status == "published"
        still_allocated = pa.total_allocated_bytes() - before
    finally:
        gc.enable()
    assert len(row_groups(lake)) > 1
    assert still_allocated < MIB // 4


def test_short_columns_that_are_converted_together_stay_codes(lake, monkeypatch):
    rows = 3_000
    texts = {f"c{n}": [str(n) * 2_000] * rows for n in range(10)}
    table = pa.table({"id": [f"{n:08}" for n in range(rows)], **texts})
    lake.write(table, use_dictionary=list(texts))
    strings = Vector.strings
    spelled_out = []

    def measured(vector):
        spelled_out.append(strings(vector).nbytes)
        return strings(vector)

    monkeypatch.setattr(Vector, "strings", measured)
    assert lake.migrate().equals(table)
    assert max(spelled_out, default=0) < MIB


@pytest.mark.parametrize(("are_shuffled", "expected_row_groups"), [(False, 1), (True, 2)])
def test_maps_whose_rows_share_their_keys_fill_larger_row_groups(
    lake, monkeypatch, are_shuffled, expected_row_groups
):
    rows = 3_000
    codes = np.tile(np.arange(50), (rows, 1))
    if are_shuffled:
        codes = np.random.default_rng(0).permuted(codes, axis=1)
    keys = pa.array([f"k{n}" for n in range(50)]).take(codes.ravel())
    offsets = pa.array(np.arange(rows + 1) * 50, pa.int32())
    table = pa.table({"m": pa.MapArray.from_arrays(offsets, keys, pa.array(codes.ravel() * 0))})
    lake.write(table, data_page_version="1.0")
    lake.tune(unit_memory=5 * MIB)
    monkeypatch.setattr(measuring, "_measure_part", pytest.fail)
    assert lake.migrate().shape == (rows, 50)
    assert len(row_groups(lake)) == expected_row_groups


@pytest.mark.parametrize(
    ("writer", "length", "is_in_steps"),
    [(PARQUET_MR, 10, False), (PARQUET_MR, 500, True), (b"parquet-cpp-arrow", 10, True)],
)
def test_prefix_coded_strings_are_decoded_at_once_if_the_footer_shows_that_they_fit(
    lake, monkeypatch, writer, length, is_in_steps
):
    spy = mock.Mock(wraps=open_row_groups.ColumnStream)
    monkeypatch.setattr(open_row_groups, "ColumnStream", spy)
    lake.tune(tiny_chunk_size=0)
    table = pa.table({"s": ["x" * length + str(n) for n in range(2_000)]})
    with footers.edited(lake.write(table, **PREFIX_CODED) / "part-00000.parquet") as footer:
        footer[6][1] = writer
    migrated_whole(lake, table)
    assert spy.called == is_in_steps


def test_arrows_count_of_repeated_prefix_coded_strings_is_not_believed(lake, monkeypatch):
    monkeypatch.delattr(open_row_groups.LargeRowGroup, "read")
    lake.write(table := pa.table({"s": ["x" * 1_000] * 3_000}), **PREFIX_CODED)
    migrated_whole(lake, table)
    assert most_text(lake, "s") < MIB // 4


def test_unflatten_parses_a_large_json_column_in_runs(lake, monkeypatch):
    rule = '[defaults]\ncolumns.m.action = "json"'
    rows = [{f"k{n % 700}": [f"{n:0300}", None]} if n % 5 else None for n in range(12_000)]
    lake.write(table := maps(*rows, kind=pa.map_(pa.string(), pa.list_(pa.string()))))
    lake.migrate(rule)
    spy = mock.create_autospec(JsonReader.parse, side_effect=JsonReader.parse)
    monkeypatch.setattr(JsonReader, "parse", spy)
    assert rows_of(lake.unflatten()) == rows_of(table)
    assert max(call.args[1].nbytes for call in spy.call_args_list) < 1.5 * MIB
