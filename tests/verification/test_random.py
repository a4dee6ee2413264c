"""Random nested data: what is right verifies, and no changed cell goes unnoticed."""

import json
import random

import pyarrow as pa
import pytest

from mapflat.verification import engine
from tests.support.generate import LEAVES, random_split, random_table, seeds
from tests.support.tamper import Output, verdict_of

SEEDS = seeds(40, quick=20)
TIGHT_LIMITS = ["max_keys = 3", "max_list_length = 2", "max_depth = 1", "max_columns = 8", ""]


def random_rules(r, table):
    rules = [f"memory = {r.choice([20_000, 10**9])}", "[defaults]", *r.sample(TIGHT_LIMITS, 2)]
    for field in table.schema:
        is_map, name = pa.types.is_map(field.type), json.dumps(field.name)
        repeated = is_map or pa.types.is_list(field.type)
        action = r.choice(["flatten", "flatten", "json", "keep", "explode" if repeated else "json"])
        rules.append(f'columns.{name}.action = "{action}"')
        if is_map and field.type.key_type == pa.string() and r.random() < 0.3:
            rules.append(f'columns.{name}.{r.choice(["include", "exclude"])}_keys = ["b*", "0"]')
    return "\n".join(rules)


def changed(r, value, kind):
    """Another value for a cell, or the same one where the type has no other."""
    if value is not None and r.random() < 0.4:
        return None
    if kind not in LEAVES:
        return None
    return next(new for _ in range(999) if repr(new := _stored(r, kind)) != repr(value))


def _stored(r, kind):
    return pa.scalar(LEAVES[kind](r), kind).as_py()


@pytest.mark.parametrize("with_rules", [False, True])
@pytest.mark.parametrize("seed", SEEDS)
def test_right_output_verifies_and_any_changed_cell_does_not(lake, seed, with_rules):
    check_random_table(lake, seed, with_rules=with_rules)


@pytest.mark.parametrize("seed", seeds(40, quick=6))
def test_so_it_is_where_the_output_is_read_as_sparse(lake, seed):
    lake.tune(sparse_from_columns=0, sparse_from_rows_per_file=0, sparse_from_cells_per_value=0)
    check_random_table(lake, seed, with_rules=seed % 2)


@pytest.mark.parametrize("seed", seeds(20, quick=1))
def test_so_it_is_where_the_source_is_read_by_pages(lake, seed, monkeypatch):
    monkeypatch.setattr(engine, "_COPIES_OF_A_BATCH", 2**40)
    check_random_table(lake, seed, with_rules=seed % 2)


def check_random_table(lake, seed, *, with_rules):
    lake.tune(least_unit_memory=1)
    r = random.Random(3000 + seed)
    table = random_table(r)
    lake.write(*random_split(r, table), row_group_size=r.choice([5, 100]))
    toml = random_rules(r, table) if with_rules else ""
    lake.migrate(toml)
    verdict = verdict_of(lake, toml)
    assert (verdict.status, verdict.rows) == ("verified", len(table)), verdict.message
    assert not verdict.substitutes

    folders = sorted(path.name for path in lake.dest.glob("d*"))
    faults = 0
    while faults < 3:
        output = Output(lake, folder := r.choice(folders))
        field, row = r.choice(list(output.table.schema)), r.randrange(len(output.table) or 1)
        if not len(output.table):
            continue
        old = output.table[field.name][row].as_py()
        new = changed(r, old, field.type)
        if new is None and (old is None or not field.nullable):
            continue
        output.set(field.name, row, new)
        verdict = verdict_of(lake, toml)
        assert verdict.status == "differs", (field, row, old, new, verdict)
        assert "does not have the checksum" not in verdict.message, (field, row, old, new)
        assert verdict.difference.column == field.name, verdict.message
        assert folder != "d" or verdict.difference.row == row
        output.restore()
        faults += 1
