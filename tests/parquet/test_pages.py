"""What a footer says of a chunk is true of its pages, even where the usual readers do not look."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mapflat.errors import RefusedError
from mapflat.parquet import encoder
from tests.support import footers

ROWS = 20_001
COLUMNS = {
    "coded": np.random.default_rng(0).integers(0, 700, ROWS) * 10**9,
    "plain": np.arange(ROWS) * 10**9,
    "noise": np.random.default_rng(0).integers(-(2**63), 2**63 - 1, ROWS),
}
# Field numbers and values of parquet.thrift.
TYPE, UNCOMPRESSED_SIZE, DATA_HEADER = 1, 2, 5
VALUES, ENCODING = 1, 2
DATA_PAGE = 0
ENCODINGS = {0: "PLAIN", 2: "PLAIN_DICTIONARY"}


def published_chunk(lake, name, toml=""):
    """The metadata of a column's only chunk, and its pages."""
    lake.write(pa.table({name: COLUMNS[name]}))
    lake.migrate(toml)
    (file,) = lake.files()
    chunk = pq.read_metadata(file).row_group(0).column(0)
    start = chunk.dictionary_page_offset or chunk.data_page_offset
    return chunk, list(footers.pages(file, start, start + chunk.total_compressed_size))


@pytest.mark.parametrize("name", COLUMNS)
def test_sizes_offsets_and_encodings_are_those_of_the_pages(lake, name):
    lake.tune(page_size=10_000)
    chunk, pages = published_chunk(lake, name)
    data_pages = [page for page in pages if page.header[TYPE][1] == DATA_PAGE]
    headers = [page.header[DATA_HEADER][1] for page in data_pages]
    assert chunk.has_dictionary_page == (name == "coded")
    assert chunk.data_page_offset == data_pages[0].offset
    assert sum(header[VALUES][1] for header in headers) == ROWS
    assert {ENCODINGS[header[ENCODING][1]] for header in headers} == set(chunk.encodings) - {"RLE"}
    sizes = [page.header_size + page.header[UNCOMPRESSED_SIZE][1] for page in pages]
    assert chunk.total_uncompressed_size == sum(sizes)
    assert max(sizes) < 11_000


@pytest.mark.parametrize(("name", "codec"), [("plain", "ZSTD"), ("noise", "UNCOMPRESSED")])
def test_numbers_that_hardly_shrink_are_not_compressed(lake, name, codec):
    chunk, _ = published_chunk(lake, name)
    assert chunk.compression == codec


def test_codes_are_padded_to_whole_groups_of_eight(lake):
    _, (_, page) = published_chunk(lake, "coded", 'defaults.compression = "none"')
    levels_size = int.from_bytes(page.body[:4], "little")
    bit_width, low, high, *codes = page.body[4 + levels_size :]
    groups = (low & 127 | high << 7) >> 1  # the run's header, a varint of two bytes
    assert (bit_width, groups, len(codes)) == (16, 2501, 2501 * 16)


def test_a_page_that_readers_cannot_address_is_refused():
    with pytest.raises(RefusedError, match="too large for a Parquet page"):
        encoder._checked(np.broadcast_to(np.uint8(0), 2**31))
