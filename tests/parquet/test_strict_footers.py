"""A footer that contradicts itself is refused, so that no row goes missing unseen."""

import io

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from thrift.Thrift import TType

from mapflat.errors import RefusedError
from mapflat.parquet.footer import FooterReader
from mapflat.parquet.footer_checks import checked_outline
from tests.support import footers
from tests.support.lake import maps

ROWS = 6
FLAT = pa.table({"id": range(ROWS)})
# With no column outside a map, nothing but the footer's totals repeats the number of rows.
ONLY_A_MAP = maps(*({"a": n, "b": n} for n in range(ROWS)))


def by_pyarrow(table, file):
    pq.write_table(table, file, row_group_size=3, store_schema=False, write_statistics=False)


def by_duckdb(table, file):
    duckdb.from_arrow(table).write_parquet(str(file))


def footer_start(data):
    return len(data) - 8 - int.from_bytes(data[-8:-4], "little")


def flipped_bits(data):
    for position in range(footer_start(data), len(data)):
        for bit in range(8):
            yield data[:position] + bytes([data[position] ^ 1 << bit]) + data[position + 1 :]


def zeroed_runs(data):
    end = len(data) - 8
    for position in range(footer_start(data), end):
        for length in (1, 16, 512):
            stop = min(position + length, end)
            yield data[:position] + bytes(stop - position) + data[stop:]


@pytest.mark.parametrize("spoil", [flipped_bits, zeroed_runs])
@pytest.mark.parametrize(
    ("write", "table"), [(by_pyarrow, FLAT), (by_pyarrow, ONLY_A_MAP), (by_duckdb, ONLY_A_MAP)]
)
@pytest.mark.parametrize("follows_sound_part", [False, True])
def test_no_damaged_footer_passes_with_other_rows_or_unparsed(
    tmp_path, write, table, spoil, follows_sound_part
):
    """A run publishes only as many rows as this outline has, or fails its row count check."""
    write(table, file := tmp_path / "part.parquet")
    sound_schema = FooterReader().parse(file.read_bytes()).schema.prefix
    refused = 0
    for data in spoil(file.read_bytes()):
        try:
            footer = FooterReader().parse(data)
            is_known = follows_sound_part and footer.schema.prefix == sound_schema
            outline = checked_outline(footer, len(data), new_schema=not is_known)
        except RefusedError:
            refused += 1
            continue
        assert outline.num_rows == ROWS
        try:
            pq.read_metadata(io.BytesIO(data))
        except (pa.ArrowException, OSError, UnicodeError) as error:
            assert "thrift" not in str(error)
    assert refused > 100


def test_no_flipped_bit_publishes_a_wrong_row_count(lake):
    """The same through whole runs, for the bytes that list the row groups and count the rows."""
    file = lake.write_file("sound.parquet", FLAT, row_group_size=3, write_statistics=False)
    data = file.read_bytes()
    file.unlink()
    total = data.index(bytes([0x16, 2 * ROWS, 0x19, 0x2C]), footer_start(data))
    for number, spoiled in enumerate(flipped_bits(data)):
        if spoiled[total : total + 6] != data[total : total + 6]:
            (folder := lake.source / f"flip{number}").mkdir()
            (folder / "part-00000.parquet").write_bytes(spoiled)
    outcomes = lake.run()
    assert len(outcomes) == 48
    for name, outcome in outcomes.items():
        if outcome.status != "refused":
            assert lake.flat(name) == FLAT


def group(footer, number=0):
    return footers.items(footer, 4)[number]


def chunk(footer, number=0):
    return footers.items(group(footer), 1)[number][3][1]


def as_i64(number):
    return [TType.I64, number]


def share_a_chunk(footer):
    chunk(footer, 1).update({field: chunk(footer, 0)[field] for field in (9, 11)})


def shorten_a_group_and_the_total(footer):
    group(footer)[3] = as_i64(2)
    footer[3] = as_i64(ROWS - 1)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda footer: footers.items(footer, 4).pop(), "counts 6 rows, but its row groups hold 3"),
        (lambda footer: footer.pop(3), "no row count"),
        (lambda footer: footer.pop(1), "required field"),
        (lambda footer: group(footer).pop(2), "lacks its row count or its size"),
        (lambda footer: chunk(footer).pop(4), "lacks its codec"),
        (lambda footer: chunk(footer).pop(2), "required field"),
        (lambda footer: chunk(footer).update({1: [TType.I32, 5]}), "does not match the schema"),
        (lambda footer: chunk(footer).update({9: as_i64(10**6), 11: as_i64(0)}), "outside"),
        (lambda footer: footers.restyle(footer, "b", rename="c"), "has 'c' where its row groups"),
        (share_a_chunk, "begin at the same byte"),
        (shorten_a_group_and_the_total, "a row group of 2 rows has a column of 3"),
    ],
)
def test_a_contradiction_is_refused_by_part_and_cause(lake, edit, cause):
    table = pa.table({"a": range(ROWS), "b": range(10, 10 + ROWS)})
    with footers.edited(
        lake.write(table, table, row_group_size=3) / "part-00001.parquet"
    ) as footer:
        edit(footer)
    message = lake.refusal()
    assert message.startswith("part-00001.parquet: not a readable Parquet file")
    assert cause in message


def test_a_repeated_map_key_is_refused(lake):
    with footers.edited(lake.write(ONLY_A_MAP) / "part-00000.parquet") as footer:
        footers.restyle(footer, "key", repetition=2)
    assert "the map 'm' has a repeated key" in lake.refusal()


def test_a_total_of_zero_is_taken_as_unstated(lake):
    with footers.edited(lake.write(FLAT) / "part-00000.parquet") as footer:
        footer[3] = as_i64(0)
    assert lake.migrate() == FLAT


@pytest.mark.parametrize(
    "footer",
    [
        pytest.param(b"\x15\x02\x11\x00", id="a boolean for a schema"),
        pytest.param(b"\x15\x02\x19\x1c\xa1\x0c\x14\x00\x00\x00", id="two logical types"),
        pytest.param(b"\x1c" * 5_000, id="endless structs before the schema"),
        pytest.param(b"\x15\x02\x19\x1c" + b"\xfc" * 100_000, id="endless structs in it"),
    ],
)
def test_malformed_thrift_is_refused(footer):
    with pytest.raises(RefusedError, match="not a readable Parquet file"):
        FooterReader().parse(b"PAR1" + footer + len(footer).to_bytes(4, "little") + b"PAR1")
