"""Splitting chunks into pages: what other readers accept passes, and what they refuse does not."""

import gzip

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mapflat.parquet import wire
from mapflat.storage import LocalLocation
from mapflat.verification.engine import SizedFile, open_engine
from mapflat.verification.pages import data_pages
from mapflat.verification.sparse_chunks import SparseFile, filled_rows
from mapflat.verification.verdict import DamagedError, UnreadableError
from tests.support.lake import read

VALUES = bytes(range(64))


def values_in(body, *, codec=wire.UNCOMPRESSED, stated_size=64, padding=b""):
    """The values of each page of a chunk that has one page, with this body."""
    details = wire.DataPageHeader(8, wire.PLAIN)
    header = wire.PageHeader(wire.DATA_PAGE, stated_size, len(body), data=details)
    content = wire.encode(header) + body + padding
    chunk = wire.ChunkPlace(codec=codec, num_values=8, size=len(content))
    pages = data_pages(
        lambda start, end: content[start:end], chunk, has_repetitions=False, has_definitions=False
    )
    return [bytes(page.values) for page in pages]


def test_a_page_may_have_several_gzip_members():
    body = gzip.compress(VALUES[:20]) + gzip.compress(VALUES[20:])
    assert values_in(body, codec=wire.GZIP) == [VALUES]
    with pytest.raises(DamagedError):
        values_in(body[:-10], codec=wire.GZIP)


def test_a_chunk_may_end_with_padding():
    assert values_in(VALUES, padding=bytes(8)) == [VALUES]


@pytest.mark.parametrize(
    ("codec", "name"), [(1, "snappy"), (2, "gzip"), (4, "brotli"), (6, "zstd"), (7, "lz4_raw")]
)
def test_a_page_must_have_its_stated_size(codec, name):
    body = pa.compress(VALUES, name, asbytes=True)
    assert values_in(body, codec=codec) == [VALUES]
    for stated_size in (63, 65, 200):
        with pytest.raises(DamagedError):
            values_in(body, codec=codec, stated_size=stated_size)


def test_a_packed_run_must_have_its_stated_length():
    assert filled_rows(memoryview(b"\x07\x01\x00\x80"), 24).tolist() == [0, 23]
    with pytest.raises(DamagedError):
        filled_rows(memoryview(b"\x0f\x01\x00\x80"), 24)


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_no_flipped_bit_in_a_header_passes_if_pyarrow_refuses_it(tmp_path, version):
    path = tmp_path / "file"
    table = pa.table({"n": [n if n % 3 == 1 else None for n in range(24)]})
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    pq.write_table(table, path, data_page_version=version, **options)
    sound = path.read_bytes()
    file = SizedFile(LocalLocation(str(path)), len(sound))
    refused = 0
    with open_engine() as engine:
        for position in range(4, 25):
            for bit in range(8):
                content = bytearray(sound)
                content[position] ^= 1 << bit
                path.write_bytes(content)
                try:
                    read(path)
                except (OSError, pa.ArrowException):
                    refused += 1
                    with pytest.raises(UnreadableError):
                        SparseFile(engine, file, [0]).read(0, range(24))
    assert refused > 50
