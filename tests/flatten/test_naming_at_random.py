"""Random naming rules change names and nothing else, whenever in a dataset's life they come."""

import random
import shutil

import duckdb
import pyarrow as pa
import pytest

import mapflat
from tests.support.generate import WORDS, random_split, seeds
from tests.support.lake import Lake, comparable, rows_of
from tests.support.views import numbered_table

SEEDS = seeds(16)
# Chosen to meet the generator's own names, and each other.
LABELS = ["m", "a", "b", "A", "m_a", "s", "0", "b_c", "_row"]
PATTERNS = [("^[ms]_", ""), ("_[ab]", "_a"), (".*", "x"), (r"^(.)_(.+)", r"\2_\1"), ("_", " ")]


def random_naming(r, table):
    columns = {}
    for name in r.sample([*table.column_names, "*.a", "*.b", "*"], 3):
        rule = {
            "rename": r.choice(LABELS),
            "rename_keys": {key: r.choice(LABELS) for key in r.sample(WORDS, 6)},
            "prefix": False,
        }
        columns[name] = dict(r.sample(list(rule.items()), r.randint(1, 2)))
    pairs = r.sample(PATTERNS, r.choice([0, 0, 1, 2]))
    return {
        "name_style": r.choice(["source", "snake"]),
        "rename_patterns": [{"find": find, "replace": replace} for find, replace in pairs],
        "columns": columns,
    }


def random_shape(r, table):
    repeated = [f.name for f in table.schema if pa.types.is_map(f.type) or pa.types.is_list(f.type)]
    return {name: {"action": "explode"} for name in repeated if r.random() < 0.3}


def configured(shape, naming):
    dataset = {"columns": shape, "source_changes": "append"}
    return {"workers": 1, "defaults": naming, "datasets": {"d": dataset}}


def migrate(lake, config):
    (outcome,) = mapflat.migrate(lake.source, lake.dest, config)
    assert outcome.ok, outcome.message
    return outcome


def published(lake):
    """Each column's name and values, by its folder and what the column map says that it holds."""
    names, values = {}, {}
    for suffix in lake.column_map()["folders"]:
        flat = lake.flat(f"d{suffix}")
        assert len({name.casefold() for name in flat.column_names}) == flat.num_columns
        for column in lake.column_map(f"d{suffix}")["table"]["columns"]:
            meaning = (suffix, *column["path"], column.get("role"))
            cells = flat[column["name"]]
            names[meaning] = column["name"]
            values[meaning] = [comparable(cell, cells.type) for cell in cells.to_pylist()]
    return names, values


def require_verified(lake, config):
    verdicts = list(mapflat.verify(lake.source, lake.dest, config))
    assert [verdict.status for verdict in verdicts] == ["verified"], verdicts


@pytest.mark.parametrize("seed", SEEDS)
def test_named_columns_hold_what_they_would_anyway_and_come_back(lake, seed):
    r = random.Random(seed)
    table = numbered_table(r)
    shape = random_shape(r, table)
    config = configured(shape, random_naming(r, table))
    plain = Lake(lake.root / "plain")
    plain.write(table)
    migrate(plain, configured(shape, {}))
    lake.write(*random_split(r, table))
    migrate(lake, config)

    assert published(lake)[1] == published(plain)[1]
    assert rows_of(lake.unflatten()) == rows_of(table)
    require_verified(lake, config)
    assert view_rows(lake) == view_rows(plain)
    if not shape:
        assert mapflat.flatten(table, config).column_names == lake.flat().column_names


def view_rows(lake):
    with duckdb.connect(config={"threads": 1}) as duck:
        for view in mapflat.ddl(lake.dest, "duckdb", views=True):
            duck.execute(view.sql)
        return duck.sql("select d::varchar from d order by id").fetchall()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_name_changes_only_with_a_rule_and_its_meaning_only_with_a_word(lake, seed):
    r = random.Random(500 + seed)
    table = numbered_table(r)
    shape = random_shape(r, table)
    naming = {}
    names = {}
    meanings = {}  # of every name ever seen
    rows = 0
    for number, part in enumerate(random_split(r, table)):
        lake.write_file(f"d/part-{number}.parquet", part)
        rows += len(part)
        for step in ("increment", "rename"):
            if step == "rename":
                naming = random_naming(r, table)
                if r.random() < 0.5:
                    shutil.rmtree(lake.source / "d")
            message = migrate(lake, configured(shape, naming)).message
            before = names
            names, _ = published(lake)
            if step == "increment":
                assert before.items() <= names.items()
            else:
                assert before.keys() == names.keys()
            now = {(meaning[0], name.casefold()): meaning for meaning, name in names.items()}
            has_new_meaning = any(meanings.get(name, now[name]) != now[name] for name in now)
            assert has_new_meaning == ("the meaning of" in message), message
            meanings |= now
            assert rows_of(lake.unflatten()) == rows_of(table.slice(0, rows))
            if (lake.source / "d/part-0.parquet").exists():
                require_verified(lake, configured(shape, naming))
