"""A struct of many fields is converted and verified in slices, and gives what it would whole."""

import random
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
from pyiceberg.types import LongType

import mapflat
from mapflat.parquet import wire
from mapflat.parquet.reader import PageReader
from mapflat.parquet.struct_slices import leaf_count
from mapflat.verification import compare
from mapflat.verification.verdict import LargeRowsError
from tests.support import footers, reference
from tests.support.generate import TIGHT_LIMITS, Values, random_field, seeds
from tests.support.lake import Lake, rows_of
from tests.support.source_tables import data_files, delete_positions, iceberg_catalog, require_rows
from tests.support.tamper import Output, difference, forget_state, published, verdict_of


def in_slices(lake, monkeypatch, leaves=2):
    """Stream the rows three at a time, and let neither side take more of a struct's leaves."""
    lake.tune(most_rows_per_row_group=3, leaves_per_slice=leaves)
    compare_cells = compare._compare_cells

    def of_few_leaves(task):
        if not task.has_large_rows and sum(map(leaf_count, task.fields.values())) > leaves:
            raise LargeRowsError
        return compare_cells(task)

    monkeypatch.setattr(compare, "_compare_cells", of_few_leaves)


def random_struct(r, name, depth):
    fields = [
        random_struct(r, f"f{n}", depth - 1)
        if depth and r.random() < 0.35
        else random_field(r, f"f{n}", r.choice([0, 0, 0, 1, 2]))
        for n in range(r.randint(1, 5))
    ]
    struct = pa.field(name, pa.struct(fields), nullable=r.random() < 0.8)
    containers = [
        pa.list_(struct.with_name("element")),
        pa.map_(pa.string(), struct.with_name("value")),
    ]
    return pa.field(name, r.choice(containers)) if r.random() < 0.35 else struct


def with_other_fields(r, field):
    """As another part may have it: in another order, and without some that may be null."""
    if pa.types.is_map(field.type):
        return field.with_type(
            pa.map_(field.type.key_type, with_other_fields(r, field.type.item_field))
        )
    if pa.types.is_list(field.type):
        return field.with_type(pa.list_(with_other_fields(r, field.type.value_field)))
    if not pa.types.is_struct(field.type) or "key" in field.type.names:
        return field
    kept = [child for child in field.type if not child.nullable or r.random() < 0.6]
    children = [with_other_fields(r, child) for child in kept or [field.type[0]]]
    return field.with_type(pa.struct(r.sample(children, len(children))))


def random_rows(r, field):
    values = Values(r)
    values.nulls = r.choice([0.05, 0.3, 0.7])
    return pa.Table.from_pylist([{"s": values.of(field)} for _ in range(8)], pa.schema([field]))


@pytest.mark.parametrize("seed", seeds(60, quick=12))
def test_slices_give_the_columns_of_the_whole_struct(tmp_path, monkeypatch, seed):
    r = random.Random(seed)
    field = random_struct(r, "s", 3)
    parts = [random_rows(r, field), random_rows(r, with_other_fields(r, field))]
    table = pa.Table.from_pylist(
        [row for part in parts for row in part.to_pylist()], parts[0].schema
    )
    rules = "[defaults]\n" + r.choice(["", "", *TIGHT_LIMITS[:3], 'columns."s.f0".action = "json"'])
    if not pa.types.is_struct(field.type) and r.random() < 0.5:
        rules += '\ncolumns.s.action = "explode"'
    whole, sliced = Lake(tmp_path / "whole"), Lake(tmp_path / "sliced")
    whole.write(*parts)
    sliced.write(*parts)
    expected = whole.migrate(rules)
    substitutes = verdict_of(whole, rules).substitutes

    in_slices(sliced, monkeypatch, r.randint(1, 4))
    flat = sliced.migrate(rules)
    assert flat.schema.equals(expected.schema)
    assert rows_of(flat) == rows_of(expected)
    assert rows_of(sliced.unflatten()) == rows_of(table)
    if rules == "[defaults]\n":
        columns = reference.published_columns(flat, sliced.column_map(), table.schema)
        assert columns == reference.flat_columns(table)
    verdict = verdict_of(sliced, rules)
    assert (verdict.status, verdict.substitutes) == ("verified", substitutes), verdict.message


INNER = pa.struct([(name, pa.int64()) for name in "xyz"])
OUTER = pa.struct([("a", pa.int64()), ("inner", INNER), ("b", pa.int64())])
ROWS = [None, {}, {"a": 1}, {"b": 2}, {"inner": {}}, {"inner": {"x": 3}}, {"inner": {"z": 4}}]
BLANKS = pa.table({"s": pa.array(ROWS, OUTER)})


IN_LISTS = pa.table({"s": pa.array([None, [], ROWS[:2], ROWS[2:4], ROWS[5:]], pa.list_(OUTER))})


@pytest.mark.parametrize("table", [BLANKS, IN_LISTS])
def test_any_wrong_cell_is_found_whichever_slice_fills_its_struct(lake, monkeypatch, table):
    in_slices(lake, monkeypatch, leaves=2)
    output = published(lake, table)
    assert sum(pa.types.is_boolean(kind) for kind in output.table.schema.types) >= 2
    forget_state(lake)
    for field in output.table.schema:
        for row, cell in enumerate(output.table[field.name].to_pylist()):
            planted = True if pa.types.is_boolean(field.type) else 9
            Output(lake).set(field.name, row, planted if cell is None else None)
            assert difference(lake)[0] == row
            output.restore()


def test_a_wrong_cell_is_found_in_any_slice_of_a_child_table(lake, monkeypatch):
    in_slices(lake, monkeypatch)
    rules = 'defaults.columns.s.action = "explode"'
    published(lake, IN_LISTS, toml=rules)
    forget_state(lake)
    output = Output(lake, "d__s")
    assert output.table.num_columns > 7
    for field in output.table.schema:
        Output(lake, "d__s").set(field.name, 3, True if pa.types.is_boolean(field.type) else 9)
        assert difference(lake, rules)[0] == 3
        output.restore()


@pytest.mark.parametrize("is_table", [False, True])
def test_carried_columns_are_read_beside_each_slice(lake, monkeypatch, is_table):
    in_slices(lake, monkeypatch)
    rules = 'defaults.columns.s = { action = "explode", carry = ["after", "before"] }'
    rows = pa.table({"before": range(5), "s": IN_LISTS["s"], "after": list("abcde")})
    if is_table:
        with iceberg_catalog(lake.root) as catalog:
            table = catalog.create_table("db.d", rows.schema, location=f"file://{lake.source}/d")
            table.append(rows)
            table.update_schema().move_first("after").commit()
    else:
        lake.write(rows)
    lake.migrate(rules)
    verdict = verdict_of(lake, rules)
    assert (verdict.status, verdict.substitutes) == ("verified", ()), verdict.message
    forget_state(lake)
    output = Output(lake, "d__s")
    (carried,) = (name for name in output.table.column_names if "after" in name)
    output.set(carried, 2, "x")
    assert difference(lake, rules)[:2] == (3, carried)


def test_a_legacy_list_of_structs_stays_one_when_fields_are_left_out(lake, monkeypatch):
    in_slices(lake, monkeypatch)
    item = pa.field("element", pa.struct(dict.fromkeys("abcd", pa.int64())), nullable=False)
    rows = [[{"a": 1, "b": None, "c": 3, "d": 4}] * 2, None, []]
    source = lake.write(pa.table({"l": pa.array(rows, pa.list_(item))})) / "part-00000.parquet"
    with footers.edited(source) as footer:
        footers.remove(footer, "list")
        footers.restyle(footer, "element", rename="entry", repetition=wire.REPEATED)
        for chunk in footers.items(footers.items(footer, 4)[0], 1):
            footers.items(chunk[3][1], 3)[1:3] = [b"entry"]
    assert lake.migrate()["l_1_d"].to_pylist() == [4, None, None]
    verdict = verdict_of(lake)
    assert (verdict.status, verdict.substitutes) == ("verified", ()), verdict.message


def test_a_field_with_two_spellings_stays_one_column(lake, monkeypatch):
    in_slices(lake, monkeypatch, leaves=1)
    first = pa.table({"s": [{"n": 1, "inner": {"fee": 2, "tax": 3}}] * 4})
    second = pa.table({"s": [{"inner": {"tax": 5, "Fee": 4}, "n": 6}] * 4})
    output = published(lake, first, second)
    assert output.table.to_pylist()[3:5] == [
        {"s_n": 1, "s_inner_fee": 2, "s_inner_tax": 3},
        {"s_n": 6, "s_inner_fee": 4, "s_inner_tax": 5},
    ]


def test_a_table_with_renamed_added_and_deleted_things(lake, monkeypatch):
    in_slices(lake, monkeypatch, leaves=1)
    with iceberg_catalog(lake.root) as catalog:
        table = catalog.create_table("db.d", BLANKS.schema, location=f"file://{lake.source}/d")
        table.append(BLANKS)
        with table.update_schema() as update:
            update.rename_column("s.inner.x", "w")
            update.delete_column("s.a")
            update.add_column(("s", "c"), LongType(), default_value=-1)
        table.update_schema().rename_column("s.inner.z", "x").commit()
        delete_positions(table, {data_files(table)[0]: [1]})
    lake.migrate()
    inner = {"w": None, "y": None, "x": None}
    blank = {"inner": None, "b": None, "c": -1}
    changes = [{}, {"b": 2}, *({"inner": inner | own} for own in ({}, {"w": 3}, {"x": 4}))]
    kind = pa.struct(
        [("inner", pa.struct(dict.fromkeys("wyx", pa.int64()))), OUTER[2], ("c", pa.int64())]
    )
    expected = pa.table({"s": pa.array([None, *(blank | own for own in changes)], kind)})
    assert not require_rows(lake, expected).substitutes


def test_under_a_small_budget_few_leaves_are_open_and_none_is_read_by_pages(lake, monkeypatch):
    numbers = np.random.default_rng(0).integers(0, 2**40, (300, 6_000))
    names = [f"f{n}" for n in range(len(numbers))]
    lake.write(pa.table({"s": pa.StructArray.from_arrays(list(numbers), names)}))
    lake.tune(least_duckdb_memory=16 << 20)
    rules = 'memory = "64MiB"'
    batches = mock.create_autospec(PageReader.batches, side_effect=PageReader.batches)
    monkeypatch.setattr(PageReader, "batches", batches)
    flat = lake.migrate(rules)
    assert np.array_equal(np.array(flat.columns), numbers)
    assert max(len(call.args[2]) for call in batches.call_args_list) == 16

    sliced = mock.Mock(wraps=compare.compare_in_slices)
    monkeypatch.setattr(compare, "compare_in_slices", sliced)
    monkeypatch.delattr("mapflat.verification.source_rows.read_large_rows")
    (verdict,) = mapflat.verify(lake.source, lake.dest, lake.config(rules))
    assert (verdict.status, verdict.substitutes, sliced.call_count) == ("verified", (), 1)
