"""A table's deleted rows, read from its delete files with none of the conversion's code."""

from __future__ import annotations

import base64
import json
import struct
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapflat.parquet.footer import FooterReader
from mapflat.sources.tables.records import DeleteFile, TableFile
from mapflat.storage import Location
from mapflat.verification.arrays import Mask, Numbers
from mapflat.verification.engine import DuckDbEngine, SizedFile
from mapflat.verification.verdict import MismatchError

_VECTOR_MAGIC = b"\xd1\xd3\x39\x64"
_ROWS_AT_ONCE = 1 << 16
# A Puffin file ends with the size of its footer, its flags and its magic.
_PUFFIN_TRAILER = 12

# Of the Roaring format.
_COOKIE_WITH_RUNS = 12347
_MOST_IN_AN_ARRAY = 4096
_FEWEST_WITH_OFFSETS = 4
_BITMAP_BYTES = 8192

# Z85 is base 85 in other digits than Python's.
_FROM_Z85 = bytes.maketrans(
    b".-:+=^!/*?&<>()[]{}@%$#abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ",
    b"!#$%&()*+-;<=>?@^_`{|}~ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz",
)


class DeleteReader:
    """Reads the delete files of one table, below its `folder`."""

    def __init__(self, engine: DuckDbEngine, folder: Location) -> None:
        self._engine = engine
        self._folder = folder
        # By path, what was read for the last part. Its neighbour often has the same delete files.
        self._recent: dict[str, bytes | list[list[pa.Array]]] = {}

    def live_rows(self, file: TableFile, rows: int) -> Mask:
        """Which of the `rows` that a data file stores are not deleted."""
        is_live = np.ones(rows, np.bool_)
        needed = {deletes.path for deletes in file.delete_files}
        self._recent = {path: content for path, content in self._recent.items() if path in needed}
        for deletes in file.delete_files:
            try:
                is_live[self._positions(deletes, file.logged_path)] = False
            except (ValueError, IndexError, KeyError, struct.error) as error:
                raise MismatchError(f"the deletes of {file.path} are damaged: {error}") from None
        return is_live

    def _positions(self, deletes: DeleteFile, data_file: str) -> Numbers:
        if deletes.kind == "inline":
            return _vector_rows(base64.b85decode(deletes.path.encode().translate(_FROM_Z85)))
        if deletes.path not in self._recent:
            self._recent[deletes.path] = self._read(deletes)
        content = self._recent[deletes.path]
        if isinstance(content, list):
            positions = [np.zeros(0, np.int64)]
            for data_files, rows in content:
                positions.append(rows.filter(pc.equal(data_files, data_file)).to_numpy())
            return np.concatenate(positions)
        offset = deletes.offset if deletes.kind == "delta" else _puffin_offset(content, data_file)
        return _vector_rows(_unframed(content, offset))

    def _read(self, deletes: DeleteFile) -> bytes | list[list[pa.Array]]:
        """The bytes of a file of deletion vectors, or the batches of a Parquet file of rows."""
        file = self._folder / deletes.path
        content = file.read()
        if deletes.kind != "parquet":
            return content
        names = list(FooterReader().parse(content).schema.columns)
        columns = [names.index("file_path"), names.index("pos")]
        return list(self._engine.read([SizedFile(file, len(content))], columns, _ROWS_AT_ONCE))


def _puffin_offset(content: bytes, data_file: str) -> int:
    """Where a Puffin file has the deletion vector of a data file."""
    footer_end = len(content) - _PUFFIN_TRAILER
    (footer_size,) = struct.unpack_from("<i", content, footer_end)
    blobs = json.loads(content[footer_end - footer_size : footer_end])["blobs"]
    offsets = {blob["properties"].get("referenced-data-file"): blob["offset"] for blob in blobs}
    return int(offsets[data_file])


def _unframed(content: bytes, offset: int) -> bytes:
    """The deletion vector between its length and its checksum, as both formats store it."""
    (size,) = struct.unpack_from(">i", content, offset)
    vector = content[offset + 4 : offset + 4 + size]
    if struct.unpack_from(">I", content, offset + 4 + size) != (zlib.crc32(vector),):
        raise ValueError("a deletion vector has the wrong checksum")
    return vector


class _NumberReader:
    """Reads little-endian numbers from some bytes, one after another."""

    def __init__(self, data: bytes, position: int) -> None:
        self._data = data
        self._position = position

    def many(self, dtype: str, count: int) -> Numbers:
        numbers = np.frombuffer(self._data, f"<{dtype}", count, self._position)
        self._position += numbers.nbytes
        return numbers

    def one(self, dtype: str) -> int:
        return int(self.many(dtype, 1)[0])

    def bits(self, size: int) -> Numbers:
        return np.unpackbits(self.many("u1", size), bitorder="little")


def _vector_rows(vector: bytes) -> Numbers:
    """The positions in a deletion vector: a Roaring bitmap for each value of the upper 32 bits."""
    if not vector.startswith(_VECTOR_MAGIC):
        raise ValueError("a deletion vector is of an unknown kind")
    reader = _NumberReader(vector, len(_VECTOR_MAGIC))
    rows = [np.zeros(0, np.int64)]
    for _ in range(reader.one("i8")):
        upper_bits = reader.one("u4") << 32
        rows += [lower_bits + upper_bits for lower_bits in _roaring_containers(reader)]
    return np.concatenate(rows)


def _roaring_containers(reader: _NumberReader) -> list[Numbers]:
    """The values in each container of the 32-bit Roaring bitmap that comes next."""
    cookie, count_less_one = reader.many("u2", 2).tolist()
    if cookie == _COOKIE_WITH_RUNS:
        count = count_less_one + 1
        has_runs = reader.bits((count + 7) // 8)[:count]
    else:
        count = reader.one("u4")
        has_runs = np.zeros(count, np.uint8)
    headers = reader.many("u2", 2 * count).reshape(count, 2).tolist()
    if cookie != _COOKIE_WITH_RUNS or count >= _FEWEST_WITH_OFFSETS:
        reader.many("u4", count)  # the containers' offsets, of no use when all are read

    containers = []
    for (key, size_less_one), is_runs in zip(headers, has_runs, strict=True):
        if is_runs:
            runs = reader.many("u2", 2 * reader.one("u2")).reshape(-1, 2).tolist()
            values = np.concatenate([np.arange(start, start + more + 1) for start, more in runs])
        elif size_less_one < _MOST_IN_AN_ARRAY:
            values = reader.many("u2", size_less_one + 1).astype(np.int64)
        else:
            values = np.flatnonzero(reader.bits(_BITMAP_BYTES))
        containers.append(values + (key << 16))
    return containers
