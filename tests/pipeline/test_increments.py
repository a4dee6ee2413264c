"""A run costs what changed, and published columns stay."""

import itertools
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mapflat
from mapflat.pipeline.consolidate import copier
from tests.support.days import APPEND, add_day, expire, identities, migrate_days, table_of
from tests.support.faults import run, visible
from tests.support.generate import random_rules, random_table, seeds
from tests.support.lake import maps, read, rows_of
from tests.support.s3 import bucket  # noqa: F401

SEEDS = seeds(60, quick=30)


def in_turn(lake, *parts, toml="", one_file=False):
    """Migrate one part after another, deleting each original. Gives the last outcome."""
    toml += '\n[datasets.d]\nsource_changes = "append"'
    for number, part in enumerate(parts):
        path = f"part-{number}" if one_file else f"day={number}/part-0"
        file = lake.write_file(f"d/{path}.parquet", part)
        outcome = lake.run(toml)["d"]
        assert outcome.status == "published", outcome.message
        (verdict,) = mapflat.verify(lake.source, lake.dest, lake.config(toml))
        assert (verdict.status, verdict.parts_compared) == ("verified", 1), verdict.message
        file.unlink()
    return outcome


@pytest.mark.parametrize("seed", SEEDS)
def test_any_table_in_increments_comes_back_whole(lake, seed):
    r = random.Random(seed)
    table = random_table(r)
    cuts = [0, *sorted(r.randint(0, len(table)) for _ in range(3)), len(table)]
    parts = [table[start:end] for start, end in itertools.pairwise(cuts)]
    one_file = r.random() < 0.5
    in_turn(lake, *parts, toml=random_rules(r, table), one_file=one_file)
    back = lake.unflatten()
    assert rows_of(back if one_file else back.drop_columns("day")) == rows_of(table)


def test_only_new_and_rewritten_parts_are_read(lake, bucket):  # noqa: F811
    lake.write(table_of(1), table_of(2), table_of(3))
    run(source := bucket.upload(lake.source, "in"), lake.dest, bucket.toml())
    lake.write(table_of(1), table_of(20, 21), table_of(3), table_of(4, keys="ab"))
    bucket.upload(lake.source, "in")
    with bucket.proxied() as proxy:
        assert run(source, lake.dest, bucket.toml())[0].ok
    parts = {r.path[-9] for r in proxy.requests if r.path.endswith(".parquet")}
    assert (parts, len(lake.files())) == ({"1", "3"}, 1)
    assert [row["id"] for row in visible(lake.dest)] == [1, 20, 21, 3, 4]


def test_a_partition_fills_one_file_and_leaves_full_ones_alone(lake):
    def add(number):
        noise = [random.Random(number).randbytes(4000)]
        lake.write_file(f"d/part-{number}.parquet", table_of(number).append_column("x", [noise]))
        return lake.migrate("defaults.max_file_size = 12000")

    add(0)
    add(1)
    full = identities(lake.files())
    add(2)
    assert add(3)["id"].to_pylist() == [0, 1, 2, 3]
    assert (len(full), len(lake.files()), identities(full)) == (1, 2, full)


def test_a_new_key_copies_the_old_chunks_without_decoding_them(lake, monkeypatch):
    migrate_days(lake, 1, 2)
    expire(lake, 1)
    monkeypatch.delattr("mapflat.output.nesting.RowGroupNester.column")
    add_day(lake, 3, keys="ab")
    assert "columns added: m_b" in lake.run()["d"].message
    assert lake.flat().to_pydict() == {"id": [1, 2, 3], "m_a": [1, 2, 3], "m_b": [None, None, 3]}


def test_a_first_null_touches_no_other_partition(lake):
    migrate_days(lake, 1)
    before = identities(lake.files())
    lake.write_file("d/day=2/part-0.parquet", table_of(2).set_column(0, "id", pa.nulls(1, "int64")))
    lake.migrate()
    assert identities(before) == before
    assert mapflat.verify(lake.source, lake.dest)[0].ok


@pytest.mark.parametrize("fault", ["another column's chunk", "a value in a new column"])
def test_a_wrong_copy_fails_the_content_check(lake, monkeypatch, fault):
    lake.write_file("d/day=1/part-0.parquet", maps({"a": 1, "b": 2}))
    before = lake.migrate()
    copied = copier.Copier._copied

    def wrong(self, group):
        chunks = copied(self, group)
        victim = "b" if fault == "another column's chunk" else "c"
        return chunks and chunks | {(("m", victim), "value"): chunks[("m", "a"), "value"]}

    monkeypatch.setattr(copier.Copier, "_copied", wrong)
    lake.write_file("d/day=2/part-0.parquet", maps({"a": 1, "b": 2, "c": 3}))
    assert "content check failed" in lake.run()["d"].message
    assert lake.flat().equals(before)


def test_a_wider_type_is_named_and_old_rows_follow_it(lake):
    narrow, wide = (pa.table({"n": pa.array([7], kind), "s": ["x"]}) for kind in ("int32", "int64"))
    outcome = in_turn(lake, narrow, wide)
    assert "n: int32 to int64; published rows encoded again for: n" in outcome.message
    assert lake.flat().equals(pa.concat_tables([wide, wide]))


def test_an_old_null_keeps_its_meaning(lake):
    in_turn(lake, maps({"a": None}, {"a": 1}), maps({"b": 2}))
    assert lake.flat().to_pydict()["m_a__null"] == [True, None, None]
    assert lake.unflatten()["m"].to_pylist() == [[("a", None)], [("a", 1)], [("b", 2)]]


@pytest.mark.parametrize("force", [False, True])
def test_one_huge_row_takes_no_column_away(lake, force):
    def row(items, keys):
        return maps(dict.fromkeys(keys, 1)).append_column("tags", [[list(range(items))]])

    parts = [row(2, ["rare"]), row(2049, map(str, range(20_001))), row(3, ["rare", "late"])]
    in_turn(lake, *parts)
    lake.run(force=force)
    flat = lake.flat().to_pydict()
    assert list(flat) == ["m_rare", "m__other", "tags_0", "tags_1", "tags__other"]
    assert (flat["m_rare"], flat["tags_1"]) == ([1, None, 1], [1, 1, 1])
    assert (flat["tags__other"][::2], flat["m__other"][2]) == ([None, "[2]"], '{"late":1}')
    assert rows_of(lake.unflatten().drop_columns("day")) == rows_of(pa.concat_tables(parts))


def test_a_rule_for_one_column_releases_no_other(lake):
    def row(items):
        return maps({"a": 1}).append_column("tags", [[list(range(items))]])

    in_turn(lake, row(1), row(3), toml=(limit := "defaults.max_list_length = 2\n"))
    flat = lake.migrate(f'{limit}defaults.columns.m.action = "json"')
    assert flat.column_names == ["m", "tags_0", "tags__other"]
    assert lake.migrate("defaults.max_list_length = 1").column_names == ["m_a", "tags"]


def test_a_parsed_column_keeps_its_name_when_another_type_comes(lake):
    parts = [pa.table({"j": [text]}) for text in ('{"n": 1}', '{"n": "x"}')]
    in_turn(lake, *parts, toml='defaults.columns.j.action = "parse_json"')
    assert lake.flat().to_pydict() == {"j_n": [1, None], "j_n__string": [None, "x"]}


def test_row_numbers_stay_and_are_never_given_twice(lake):
    toml = 'defaults.columns.m.action = "explode"'
    lake.write(table_of(1), table_of(2), table_of(3))
    lake.migrate(toml)
    lake.write(table_of(1), table_of(20, 21), table_of(3), table_of(4))
    for force in (False, True):
        assert lake.migrate(toml, force=force)["_row"].to_pylist() == [0, 3, 4, 2, 5]
        child = lake.flat("d__m").to_pydict()
        assert dict(zip(child["_row"], child["m"], strict=True)) == {0: 1, 3: 20, 4: 21, 2: 3, 5: 4}


def test_a_split_table_keeps_each_column_in_its_folder(lake):
    def wide(prefix, count):
        return maps({f"{prefix}{n:04}": True for n in range(count)}, kind=pa.map_("string", "bool"))

    def folders():
        files = sorted(lake.dest.glob("d*/day=0/*"))
        return [set(pq.read_schema(file).names) for file in files]

    toml = 'defaults.target = "postgres"'
    in_turn(lake, wide("k", 1500), wide("j", 500), toml=toml)
    before = folders()
    lake.write_file("d/day=2/part-0.parquet", wide("a", 1500))
    lake.migrate(APPEND + toml)
    assert (len(before), len(folders())) == (2, 3)
    assert all(old <= new for old, new in zip(before, folders(), strict=False))
    assert [len(row) for row in lake.unflatten()["m"].to_pylist()] == [1500, 500, 1500]


def test_an_overwrite_with_another_type_starts_that_column_afresh(lake):
    lake.write(table_of(1))
    lake.migrate()
    lake.write(pa.table({"id": ["x"]}))
    assert lake.migrate().to_pylist() == [{"id": "x", "m_a": None}]


def test_a_column_that_duckdb_misreads_is_verified_beside_rows_without_an_original(lake):
    def part(*numbers):
        return pa.table({"l": pa.array([[n, n] for n in numbers], pa.list_(pa.decimal256(50, 0)))})

    lake.write(part(1), part(2, 3), part(4))
    lake.migrate(toml := 'defaults.columns.l.action = "explode"')
    (lake.source / "d/part-00001.parquet").unlink()
    (verdict,) = mapflat.verify(lake.source, lake.dest, lake.config(toml))
    assert (verdict.status, len(verdict.substitutes)) == ("verified", 1), verdict.message
    lake.write_file("d/part-00002.parquet", part(5))
    assert mapflat.verify(lake.source, lake.dest, lake.config(toml))[0].status == "differs"
    assert read(lake.files()[0])["_row"].to_pylist() == [0, 1, 2, 3]


def test_a_column_that_the_target_retypes_is_copied_too(lake):
    parts = [maps({key: 2**63}, kind=pa.map_("string", "uint64")) for key in "ab"]
    outcome = in_turn(lake, *parts, toml='defaults.target = "postgres"')
    assert outcome.message.endswith("columns added: m_b")
