"""Small Hive folders are converted and checked together, and still each get their own file."""

import itertools
import random
import subprocess
import sys

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mapflat.parquet.encoder import Encoder
from tests.support.faults import audit
from tests.support.generate import random_filled_split, random_rules, random_table, seeds
from tests.support.lake import Lake, maps, read, rows_of

SEEDS = seeds(40)


def write_days(lake, *parts):
    for day, part in enumerate(parts):
        lake.write_file(f"d/day={day:03}/part-0.parquet", part)


def described(file):
    meta = pq.read_metadata(file)
    groups = map(meta.row_group, range(meta.num_row_groups))
    chunks = [group.column(n) for group in groups for n in range(meta.num_columns)]
    return rows_of(read(file)), [repr(c.statistics and c.statistics.to_dict()) for c in chunks]


@pytest.mark.parametrize("seed", SEEDS)
def test_rows_and_statistics_are_the_same_as_folder_by_folder(tmp_path, seed):
    r = random.Random(seed)
    table = random_table(r, lengths=(7, 40))
    parts = random_filled_split(r, table)
    filled = len(parts)
    if r.random() < 0.3:
        parts.insert(r.randint(0, filled), table[:0])
    # A dataset with a child table is never converted this way.
    rules = r.choice(["", random_rules(r, table).replace("explode", "flatten")])
    outputs = []
    units = []
    for most in (r.choice([2, 64]), 1):
        lake = Lake(tmp_path / str(most))
        lake.tune(most_folders_per_band=most)
        write_days(lake, *parts)
        lake.migrate(rules)
        units.append(audit(lake.dest)[-1]["figures"]["units"])
        outputs.append({f.relative_to(lake.dest): described(f) for f in lake.files()})
        assert rows_of(lake.unflatten().drop_columns("day")) == rows_of(table)
    assert units[0] < filled == units[1]
    assert outputs[0] == outputs[1]


def test_folders_with_a_child_table_are_converted_one_by_one(lake):
    days = [maps({"a": day}, {"a": 0, "b": day}) for day in range(3)]
    write_days(lake, *days)
    lake.migrate('defaults.columns.m.action = "explode"')
    assert audit(lake.dest)[-1]["figures"]["units"] == len(days)
    assert rows_of(lake.unflatten().drop_columns("day")) == rows_of(pa.concat_tables(days))


def test_each_folder_holds_its_own_rows(lake):
    r = random.Random(0)
    kind = pa.map_(pa.string(), pa.string())
    days = [
        [
            {"word": f"w{r.randrange(day + 9)}", "id": f"{day}-{n}", f"k{day % 7}": None}
            for n in range(r.choice([0, 1, 50, 5000 * (day == 40)]))
        ]
        for day in range(90)
    ]
    write_days(lake, *(maps(*rows, kind=kind) for rows in days))
    lake.migrate()
    files = f"'{lake.dest}/d/*/*.parquet', hive_types = {{day: int}}"
    query = f"select day, m_word, m_id from read_parquet({files}) where m_word >= 'w3'"
    assert duckdb.sql(query).fetchall() == [
        (day, row["word"], row["id"])
        for day, rows in enumerate(days)
        for row in rows
        if row["word"] >= "w3"
    ]
    assert len(lake.files()) == len(days)


def test_a_row_in_the_wrong_folder_is_caught(lake, monkeypatch):
    encode_cut = Encoder.encode_cut

    def one_off(encoder, cells, field, cuts):
        chunks = encode_cut(encoder, cells, field, (cuts[0] + 1, cuts[1] - 1))
        for chunk, rows in zip(chunks, cuts, strict=True):
            chunk.meta.num_values = rows
        return chunks

    monkeypatch.setattr(Encoder, "encode_cut", one_off)
    numbers = itertools.count()
    write_days(lake, *(pa.table({"v": list(itertools.islice(numbers, 3))}) for _ in range(2)))
    assert "content check failed" in lake.run()["d"].message
    assert not lake.files()


def test_a_damaged_part_is_named(lake):
    write_days(lake, *(maps(*({"a": n} for n in range(100))) for _ in range(3)))
    with (lake.source / "d/day=001/part-0.parquet").open("r+b") as file:
        file.write(b"PAR1" + b"\xff" * 40)
    assert "day=001" in lake.refusal()


@pytest.mark.parametrize(
    ("keys", "units"), [(5, range(1, 2)), (40, range(3, 9)), (600, range(16, 17))]
)
def test_fewer_folders_are_joined_where_there_are_many_columns(lake, keys, units):
    lake.tune(memory_per_chunk=lake.tuning.unit_memory // 200)
    days = [maps({f"k{key}": day for key in range(day, keys, 16)}) for day in range(16)]
    write_days(lake, *days)
    lake.migrate()
    assert audit(lake.dest)[-1]["figures"]["units"] in units
    assert rows_of(lake.unflatten().drop_columns("day")) == rows_of(pa.concat_tables(days))


@pytest.mark.parametrize("folder", ["", "day={}/"], ids=["parts", "Hive folders"])
def test_a_long_string_in_every_row_of_tiny_parts_is_never_spelled_out(lake, folder):
    text = pa.DictionaryArray.from_arrays([0, None] * 500, ["x" * 8000])
    for n in range(40):
        table = pa.table({"text": text, "word": pa.array([f"w{n}", None] * 500)})
        lake.write_file(f"d/{folder.format(n)}part-{n}.parquet", table, write_statistics=False)
    program = (
        "import sys, mapflat, pyarrow;"
        "mapflat.migrate(*sys.argv[1:], mapflat.parse_config({'workers': 1}));"
        "print(pyarrow.default_memory_pool().max_memory())"
    )
    peak = subprocess.check_output([sys.executable, "-c", program, lake.source, lake.dest])
    assert 0 < int(peak) < 20 << 20
    query = f"select count(*), max(len(text)), count(word) from '{lake.dest}/d/**/*.parquet'"
    assert duckdb.sql(f"{query} where text is not null").fetchall() == [(20_000, 8000, 20_000)]
