"""Files that cannot be read are refused by file and cause, and never skipped."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from thrift.Thrift import TType

from tests.support import footers
from tests.support.generate import random_table, seeds
from tests.support.lake import maps, rows_of

SEEDS = seeds(60)


def lzo(file):
    with footers.edited(file) as footer:
        footers.items(footers.items(footer, 4)[0], 1)[0][3][1][4] = [TType.I32, 3]


def signed_plaintext_footer(file):
    with footers.edited(file) as footer:
        footer[8] = [TType.STRUCT, {1: [TType.STRUCT, {}]}]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda file: file.write_bytes(b""), "0 bytes"),
        (lambda file: file.write_bytes(file.read_bytes()[:-30]), "truncated"),
        (lambda file: file.write_bytes(file.read_bytes()[:-1] + b"E"), "encrypted"),
        (signed_plaintext_footer, "encrypted"),
        (lzo, "LZO"),
    ],
)
def test_an_unreadable_part_is_refused_and_other_datasets_go_on(lake, spoil, cause):
    spoil(lake.write(maps({"a": 1}), maps({"a": 2})) / "part-00001.parquet")
    lake.write(maps({"a": 1}), name="good")
    message = lake.refusal()
    assert message.startswith("part-00001.parquet: ")
    assert cause in message
    assert lake.flat("good").to_pydict() == {"m_a": [1]}


@pytest.mark.parametrize("rows", [10, 100_000])
def test_stored_page_checksums_are_checked(lake, rows):
    options = {"compression": "none", "use_dictionary": False, "write_page_checksum": True}
    file = lake.write(pa.table({"v": range(rows)}), **options) / "part-00000.parquet"
    chunk = pq.read_metadata(file).row_group(0).column(0)
    data = bytearray(file.read_bytes())
    data[chunk.data_page_offset + chunk.total_compressed_size - 3] ^= 1
    file.write_bytes(data)
    assert "checksum" in lake.refusal()


@pytest.mark.parametrize("region", ["footer", "pages"])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_mutated_file_is_refused_or_converted_but_never_crashes(lake, seed, region):
    r = random.Random(seed)
    lake.tune(tiny_chunk_size=r.choice([0, 10**6]))
    table = random_table(r)
    checked = r.random() < 0.5
    options = {"compression": r.choice(["none", "snappy"]), "write_page_checksum": checked}
    file = lake.write(table, data_page_version="1.0", **options) / "part-00000.parquet"
    data = bytearray(file.read_bytes())
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    for _ in range(r.choice([1, 1, 5])):
        data[r.randrange(*((start, len(data)) if region == "footer" else (4, start)))] = (
            r.randrange(256)
        )
    file.write_bytes(data)
    outcome = lake.run()["d"]
    assert outcome.status in ("published", "refused"), outcome.message
    if outcome.status == "refused":
        assert "part-00000.parquet" in outcome.message
    elif checked and region == "pages":
        assert rows_of(lake.unflatten()) == rows_of(table)


def test_a_dictionary_that_lost_its_only_entry_is_not_read_as_an_empty_string(lake):
    lake.tune(tiny_chunk_size=0)
    folder = lake.write(pa.table({"word": ["only"] * 100}), compression="none")
    part = folder / "part-00000.parquet"
    one_entry = b"\x4c\x15\x02"  # the start of the dictionary page's details, in Thrift
    assert part.read_bytes().count(one_entry) == 1
    part.write_bytes(part.read_bytes().replace(one_entry, b"\x4c\x15\x00"))
    assert "its dictionary lacks" in lake.refusal()
