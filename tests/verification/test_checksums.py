"""A flat file whose cells are equal must also have the SHA-256 that the state records."""

import os
from collections import Counter

import pyarrow.parquet as pq
import pytest
from thrift.Thrift import TType

import mapflat
from mapflat.ledger import integrity
from mapflat.storage import LocalLocation
from tests.support import footers
from tests.support.lake import maps
from tests.support.tamper import difference, forget_state, published, verdict_of

UNCOMPRESSED = '[defaults]\ncompression = "none"'
LOST = "does not have the checksum that it was published with"


@pytest.fixture
def hashed(monkeypatch):
    """How often a file was hashed, by the name of its folder."""
    counts = Counter()
    sha256_of = integrity.sha256_of

    def counting(file):
        counts[file.path.split("/")[-2]] += 1
        return sha256_of(file)

    monkeypatch.setattr(integrity, "sha256_of", counting)
    return counts


def set_byte_of_page_header(path):
    chunk = pq.read_metadata(path).row_group(0).column(1)
    content = bytearray(path.read_bytes())
    content[chunk.data_page_offset + 14] = 0x08  # the definition levels are now BIT_PACKED
    path.write_bytes(content)


def contradict_the_schema(path):
    with footers.edited(path) as footer:
        footers.items(footers.items(footer, 4)[0], 1)[1][3][1][1] = [TType.I32, 5]


def decay(lake, path, change):
    """Change a file as a disk would, with nothing to see in the listing."""
    old_stamp = LocalLocation(str(path)).stat().stamp
    change(path)
    new_stamp = LocalLocation(str(path)).stat().stamp
    (state,) = lake.dest.glob("_mapflat/datasets/*")
    assert old_stamp in state.read_text()
    state.write_text(state.read_text().replace(old_stamp, new_stamp))


def add_day(lake, day):
    rows = ({f"k{n % 3}": n} for n in range(24))
    lake.write_file(f"d/day={day}/part-0.parquet", maps(*rows))
    lake.migrate(UNCOMPRESSED)


def verify_new(lake):
    return mapflat.verify(lake.source, lake.dest, lake.config(UNCOMPRESSED), new=True)[0]


@pytest.mark.parametrize("change", [set_byte_of_page_header, contradict_the_schema])
def test_damage_that_duckdb_passes_over_is_not_verified(lake, change):
    add_day(lake, 1)
    decay(lake, lake.files()[0], change)
    for verdict in (verify_new(lake), verify_new(lake), verdict_of(lake, UNCOMPRESSED)):
        assert (verdict.status, verdict.difference) == ("differs", None)
        assert LOST in verdict.message
    assert lake.run(UNCOMPRESSED)["d"].status == "published"
    assert verdict_of(lake, UNCOMPRESSED).ok


def test_a_differing_cell_is_named_instead_and_the_state_is_not_needed(lake):
    output = published(lake, maps({"a": 1}))
    output.set("m_a", 0, 2)
    assert difference(lake) == (0, "m_a", "1", "2")
    assert LOST not in verdict_of(lake).message
    output.set("m_a", 0, 1)
    assert LOST in verdict_of(lake).message
    forget_state(lake)
    assert verdict_of(lake).ok


def test_each_file_is_hashed_once_even_if_touched_or_without_an_original(lake, hashed):
    for day in (1, 2, 3):
        add_day(lake, day)
    (lake.source / "d/day=1/part-0.parquet").unlink()
    os.utime(lake.files()[1], (1, 1))
    hashed.clear()
    assert verdict_of(lake, UNCOMPRESSED + '\nsource_changes = "append"').ok
    assert hashed == {"day=1": 1, "day=2": 1, "day=3": 1}


@pytest.mark.parametrize("is_damaged", [False, True])
def test_new_hashes_only_the_files_that_it_compares(lake, hashed, is_damaged):
    add_day(lake, 1)
    assert verify_new(lake).ok
    add_day(lake, 2)
    if is_damaged:
        decay(lake, lake.files()[1], set_byte_of_page_header)
    hashed.clear()
    assert verify_new(lake).ok is not is_damaged
    assert hashed == {"day=2": 1}
