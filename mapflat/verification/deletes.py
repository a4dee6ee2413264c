"""A table's deleted rows, read from its files with none of the code that the conversion uses."""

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
from mapflat.verification.engine import Engine, SizedFile
from mapflat.verification.verdict import MismatchError

_VECTOR_MAGIC = b"\xd1\xd3\x39\x64"
_WITH_RUNS = 12347
_MOST_IN_AN_ARRAY = 4096
_FEWEST_WITH_OFFSETS = 4
_ROWS_AT_ONCE = 1 << 16
# Z85 is base 85 in other digits than Python's.
_FROM_Z85 = bytes.maketrans(
    b".-:+=^!/*?&<>()[]{}@%$#abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ",
    b"!#$%&()*+-;<=>?@^_`{|}~ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz",
)


class Deletes:
    def __init__(self, engine: Engine, folder: Location) -> None:
        self._engine = engine
        self._folder = folder
        # Neighbouring parts often share their delete files.
        self._recent: dict[str, bytes | list[list[pa.Array]]] = {}

    def live_rows(self, file: TableFile, rows: int) -> Mask:
        live = np.ones(rows, np.bool_)
        wanted = {each.path for each in file.delete_files}
        self._recent = {path: read for path, read in self._recent.items() if path in wanted}
        for each in file.delete_files:
            try:
                live[self._positions(each, file.logged_path)] = False
            except (ValueError, IndexError, KeyError, struct.error) as error:
                raise MismatchError(f"the deletes of {file.path} are damaged: {error}") from None
        return live

    def _positions(self, deletes: DeleteFile, data_file: str) -> Numbers:
        if deletes.kind == "inline":
            return _bitmap_rows(base64.b85decode(deletes.path.encode().translate(_FROM_Z85)))
        if deletes.path not in self._recent:
            self._recent[deletes.path] = self._read(deletes)
        content = self._recent[deletes.path]
        if isinstance(content, list):
            own = [rows.filter(pc.equal(names, data_file)).to_numpy() for names, rows in content]
            return np.concatenate([np.zeros(0, np.int64), *own])
        if deletes.kind == "delta":
            return _bitmap_rows(_framed(content, deletes.offset))
        (footer_size,) = struct.unpack_from("<i", content, len(content) - 12)
        blobs = json.loads(content[-12 - footer_size : -12])["blobs"]
        offsets = {blob["properties"].get("referenced-data-file"): blob["offset"] for blob in blobs}
        return _bitmap_rows(_framed(content, offsets[data_file]))

    def _read(self, deletes: DeleteFile) -> bytes | list[list[pa.Array]]:
        file = self._folder / deletes.path
        content = file.read()
        if deletes.kind != "parquet":
            return content
        names = list(FooterReader().parse(content).schema.columns)
        columns = [names.index("file_path"), names.index("pos")]
        return list(self._engine.read([SizedFile(file, len(content))], columns, _ROWS_AT_ONCE))


def _framed(content: bytes, offset: int) -> bytes:
    """The deletion vector between its length and its checksum, as both formats store it."""
    (size,) = struct.unpack_from(">i", content, offset)
    vector = content[offset + 4 : offset + 4 + size]
    if struct.unpack_from(">I", content, offset + 4 + size) != (zlib.crc32(vector),):
        raise ValueError("a deletion vector has the wrong checksum")
    return vector


def _bitmap_rows(vector: bytes) -> Numbers:
    """The positions in a deletion vector: a Roaring bitmap for each value of the upper 32 bits."""
    if not vector.startswith(_VECTOR_MAGIC):
        raise ValueError("a deletion vector is of an unknown kind")
    (bitmaps,) = struct.unpack_from("<q", vector, 4)
    rows = [np.zeros(0, np.int64)]
    at = 12
    for _ in range(bitmaps):
        (upper,) = struct.unpack_from("<I", vector, at)
        lower, at = _roaring(vector, at + 4)
        rows += [each + (upper << 32) for each in lower]
    return np.concatenate(rows)


def _roaring(data: bytes, at: int) -> tuple[list[Numbers], int]:
    """The values in each container of the 32-bit Roaring bitmap at `at`, and where it ends."""

    def take(dtype: str, count: int) -> Numbers:
        nonlocal at
        values = np.frombuffer(data, dtype, count, at)
        at += values.nbytes
        return values

    cookie, count_less_one = take("<u2", 2).tolist()
    if cookie == _WITH_RUNS:
        count = count_less_one + 1
        has_runs = np.unpackbits(take("u1", (count + 7) // 8), bitorder="little")
    else:
        count = int(take("<u4", 1)[0])
        has_runs = np.zeros(count, np.uint8)
    headers = take("<u2", 2 * count).reshape(count, 2).tolist()
    if cookie != _WITH_RUNS or count >= _FEWEST_WITH_OFFSETS:
        take("<u4", count)

    containers = []
    for (key, size_less_one), is_runs in zip(headers, has_runs, strict=False):
        if is_runs:
            runs = take("<u2", 2 * int(take("<u2", 1)[0])).reshape(-1, 2).tolist()
            values = np.concatenate([np.arange(start, start + more + 1) for start, more in runs])
        elif size_less_one < _MOST_IN_AN_ARRAY:
            values = take("<u2", size_less_one + 1).astype(np.int64)
        else:
            values = np.flatnonzero(np.unpackbits(take("u1", 8192), bitorder="little"))
        containers.append(values + (key << 16))
    return containers, at
