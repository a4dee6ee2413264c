"""The fast path for columns without nulls gives what the general path does, or declines."""

import io
import random

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from msgspec.structs import replace

from mapflat.errors import MapflatError
from mapflat.parquet import arrays, nested_reader, wire
from mapflat.parquet.adapt import NeedsNanosecondsError
from mapflat.parquet.conform import conform
from mapflat.parquet.footer import FooterReader
from mapflat.parquet.julian import Calendar
from mapflat.parquet.nested_encoder import to_arrow
from mapflat.parquet.pages import split_pages
from mapflat.parquet.reader import PageReader, decoding
from tests.support.generate import Values, random_field, seeds


class FullValues(Values):
    def __init__(self, r):
        super().__init__(r)
        self.nulls = 0

    def _shape(self, kind):
        return super()._shape(kind) or self._shape(kind)


def file_of(table, **options):
    out = io.BytesIO()
    pq.write_table(table, out, store_schema=False, **options)
    return out.getvalue()


def random_file(r, values):
    field = random_field(r, "c", r.randint(1, 3))
    table = pa.table([[values.of(field) for _ in range(48)]], pa.schema([field]))
    return file_of(
        table,
        data_page_version=r.choice(["1.0", "2.0"]),
        compression=r.choice(["none", "snappy", "zstd", "gzip"]),
        use_dictionary=r.random() < 0.6,
        dictionary_pagesize_limit=r.choice([8, 1 << 20]),
        write_page_checksum=r.random() < 0.5,
        write_batch_size=1 << 20,
        max_rows_per_page=r.choice([16, 48]),
        use_deprecated_int96_timestamps=r.random() < 0.3,
    )


def decoded(data, *, fast):
    """The first column's values as text, or None if the path declines or finds damage."""
    footer = FooterReader().parse(data)
    (column,) = footer.schema.root.children
    (group,) = footer.decode(wire.FileMetaData).row_groups
    reader = PageReader(data, footer)
    try:
        with decoding():
            if fast:
                (stored,) = footer.schema.stored.children
                array = nested_reader.read_without_nulls(
                    stored, column, group.chunks, reader.stored_bytes
                )
            else:
                array = arrays.unchunked(reader.read(0).column(0))
            if array is None or len(array) != group.num_rows:
                return None
            array.validate()
            vector = conform(array, column, column, Calendar(), ("c",))
    except (MapflatError, NeedsNanosecondsError):
        return None
    return repr(to_arrow(vector, column).to_pylist())


@pytest.mark.parametrize("seed", seeds(400, quick=60))
def test_a_column_without_nulls_reads_as_on_the_general_path(seed):
    r = random.Random(seed)
    data = random_file(r, FullValues(r))
    chunks = FooterReader().parse(data).decode(wire.FileMetaData).row_groups[0].chunks
    # Version 2 pages hold booleans in runs, an encoding that the fast path leaves alone.
    has_booleans = any(chunk.type == wire.Physical.BOOLEAN for chunk in chunks)
    may_decline = has_booleans or chunks[0].codec == wire.GZIP
    general = decoded(data, fast=False)
    assert general
    assert decoded(data, fast=True) in ([general, None] if may_decline else [general])


@pytest.mark.parametrize("seed", seeds(400, quick=30))
def test_any_other_column_is_declined_or_read_the_same(seed):
    r = random.Random(seed)
    data = random_file(r, Values(r))
    assert decoded(data, fast=True) in (None, decoded(data, fast=False))


@pytest.mark.parametrize("seed", seeds(60, quick=4))
def test_a_flipped_bit_gives_no_values_that_the_general_path_would_not(seed):
    r = random.Random(seed)
    data = random_file(r, FullValues(r))
    original = decoded(data, fast=False)
    pages_end = len(data) - FooterReader().parse(data).size - 8
    for _ in range(25):
        damaged = bytearray(data)
        damaged[r.randrange(4, pages_end)] ^= 1 << r.randrange(8)
        general = decoded(bytes(damaged), fast=False)
        assert decoded(bytes(damaged), fast=True) in (None, original, general)


def test_a_page_with_a_wrong_checksum_is_declined():
    table = pa.table({"c": [[n, 0x0123456789] for n in range(50)]})
    data = file_of(table, compression="none", use_dictionary=False, write_page_checksum=True)
    position = data.index((0x0123456789).to_bytes(8, "little"), 200)
    assert decoded(data, fast=True)
    assert decoded(data[:position] + b"\x00" + data[position + 1 :], fast=True) is None


@pytest.mark.parametrize("codec", ["snappy", "zstd", "gzip"])
def test_a_page_that_is_shorter_than_it_claims_is_declined(codec):
    table = pa.table({"c": [[n, n] for n in range(100)]})
    options = {"compression": codec, "use_dictionary": False, "data_page_version": "1.0"}
    data = file_of(table, **options)
    footer = FooterReader().parse(data)
    (chunk,) = footer.decode(wire.FileMetaData).row_groups[0].chunks
    ((page,),) = split_pages(data[slice(*chunk.extent)], [chunk.size])
    content = pa.decompress(page.body, page.header.uncompressed_size, codec)

    def read(page_content):
        body = pa.compress(page_content, codec, asbytes=True)
        stored = wire.encode(replace(page.header, size=len(body))) + body
        schema = footer.schema
        return nested_reader.read_without_nulls(
            schema.stored.children[0], schema.root.children[0], [chunk], lambda _: stored
        )

    assert read(content[:-80]) is None
    assert codec == "gzip" or read(content).to_pylist() == table["c"].to_pylist()


@pytest.mark.parametrize("writer", ["pyarrow", "duckdb"])
def test_a_large_map_of_structs_migrates(lake, writer):
    rows = 30_000
    rng = np.random.default_rng(0)
    counts = rng.integers(0, 500, (rows, 3))
    means = rng.integers(0, 9000, (rows, 3)) / 8
    entries = pa.StructArray.from_arrays([counts.ravel(), means.ravel()], ["n", "mean"])
    keys = pa.array(["a", "b", "c"]).take(np.tile(np.arange(3), rows))
    table = pa.table({"m": pa.MapArray.from_arrays(np.arange(rows + 1) * 3, keys, entries)})
    folder = lake.write(table)
    if writer == "duckdb":
        duckdb.from_arrow(table).to_parquet(str(folder / "part-00000.parquet"))
    flat = lake.migrate()
    for number, key in enumerate("abc"):
        assert np.array_equal(flat[f"m_{key}_n"], counts[:, number])
        assert np.array_equal(flat[f"m_{key}_mean"], means[:, number])
