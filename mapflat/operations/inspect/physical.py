"""The physical view: how the parts store their columns, from their footers."""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from mapflat.errors import MapflatError, damaged
from mapflat.flatten import literals
from mapflat.operations.inspect.footers import footers_of
from mapflat.operations.inspect.leaves import StoredLeaf, leaves_of
from mapflat.operations.inspect.records import (
    FooterKey,
    InspectedLeaf,
    InspectedRowGroup,
    PhysicalView,
)
from mapflat.parquet import vector as vec
from mapflat.parquet import wire
from mapflat.parquet.footer import FileSchema, Footer
from mapflat.parquet.types import TEXT_KINDS, Scalar
from mapflat.storage import Entry, Location

_ENCODINGS = {
    0: "PLAIN", 2: "PLAIN_DICTIONARY", 3: "RLE", 4: "BIT_PACKED", 5: "DELTA_BINARY_PACKED",
    6: "DELTA_LENGTH_BYTE_ARRAY", 7: "DELTA_BYTE_ARRAY", 8: "RLE_DICTIONARY",
    9: "BYTE_STREAM_SPLIT",
}  # fmt: skip
_CODECS = dict(enumerate(("none", "snappy", "gzip", "lzo", "brotli", "lz4", "zstd", "lz4_raw")))
_FLOATS = {2: "<e", 4: "<f", 8: "<d"}

_Order = bytes | int | float


def _order(value: bytes, scalar: Scalar) -> _Order:
    """The number or bytes by which a minimum or maximum sorts."""
    if scalar.kind == "float":
        return struct.unpack(_FLOATS[len(value)], value)[0]
    if scalar.physical in (wire.Physical.INT32, wire.Physical.INT64):
        return int.from_bytes(value, "little", signed=scalar.kind != "uint")
    return int.from_bytes(value, signed=True) if scalar.kind == "decimal" else value


def _text(value: bytes, scalar: Scalar) -> str:
    if scalar.kind in TEXT_KINDS:
        return value.decode(errors="replace")
    if scalar.kind == "decimal":
        digits = int(_order(value, scalar))
        sign = "-" if digits < 0 else ""
        whole, fraction = divmod(abs(digits), 10**scalar.scale)
        return f"{sign}{whole}.{fraction:0{scalar.scale}}" if scalar.scale else f"{sign}{whole}"
    if scalar.physical == wire.Physical.BYTE_ARRAY:
        return value.hex()
    leaf = vec.fixed(np.frombuffer(value, vec.dtype_of(scalar)))
    return literals.to_text(leaf, scalar)[0].as_py().decode()


class _LeafTotals(Struct):
    """The chunks of one leaf, added up."""

    leaf: StoredLeaf
    parts: int = 0
    values: int = 0
    size: int = 0
    uncompressed: int = 0
    nulls: int | None = 0
    encodings: set[int] = set()
    codecs: set[int] = set()
    # The least and the greatest value so far; None once a chunk with values has no bounds.
    bounds: list[bytes] | None = []

    def add(self, chunk: wire.ColumnMetaData) -> None:
        self.values += chunk.num_values
        self.size += chunk.size
        self.uncompressed += chunk.uncompressed_size
        self.encodings.update(chunk.encodings)
        self.codecs.add(chunk.codec)
        stated = chunk.statistics or wire.Statistics()
        if chunk.num_values and self.nulls is not None:
            self.nulls = None if stated.null_count is None else self.nulls + stated.null_count
        if self.bounds is not None and chunk.num_values not in (0, stated.null_count):
            self._widen(self.bounds, stated.min_value, stated.max_value)

    def _widen(self, bounds: list[bytes], least: bytes | None, greatest: bytes | None) -> None:
        if (
            least is None
            or greatest is None
            or not (self._is_ordered(least) and self._is_ordered(greatest))
        ):
            self.bounds = None
        elif bounds != [least, greatest]:
            every = sorted((*bounds, least, greatest), key=lambda v: _order(v, self.leaf.scalar))
            self.bounds = [every[0], every[-1]]

    def _is_ordered(self, value: bytes) -> bool:
        scalar = self.leaf.scalar
        if scalar.physical == wire.Physical.INT96 or scalar.kind in ("interval", "other", "null"):
            return False  # they have no order
        any_length = scalar.physical == wire.Physical.BYTE_ARRAY
        return any_length or len(value) == vec.dtype_of(scalar).itemsize

    def record(self) -> InspectedLeaf:
        leaf = self.leaf
        physical = leaf.scalar.physical.name
        if leaf.scalar.physical == wire.Physical.FIXED_LEN_BYTE_ARRAY:
            physical += f"({leaf.scalar.length})"
        return InspectedLeaf(
            column=leaf.path[0],
            path=".".join(leaf.path),
            physical=physical,
            logical=str(leaf.scalar),
            field_id=leaf.field_id,
            max_definition=leaf.max_definition,
            max_repetition=leaf.max_repetition,
            legacy=leaf.legacy,
            parts=self.parts,
            encodings=tuple(_ENCODINGS.get(code, str(code)) for code in sorted(self.encodings)),
            compression=tuple(_CODECS.get(code, str(code)) for code in sorted(self.codecs)),
            values=self.values,
            bytes=self.size,
            uncompressed_bytes=self.uncompressed,
            nulls=self.nulls,
            min=_text(self.bounds[0], leaf.scalar) if self.bounds else None,
            max=_text(self.bounds[1], leaf.scalar) if self.bounds else None,
        )


class _FooterTotals:
    """The footers of several parts, added up."""

    def __init__(self) -> None:
        self.chunks: dict[StoredLeaf, _LeafTotals] = {}
        self.groups: list[InspectedRowGroup] = []
        self.writers: Counter[str] = Counter()
        self.keys: dict[bytes, FooterKey] = {}
        self._by_schema: dict[FileSchema, list[_LeafTotals]] = {}

    def _leaves(self, schema: FileSchema) -> list[_LeafTotals]:
        if schema not in self._by_schema:
            self._by_schema[schema] = [
                self.chunks.setdefault(leaf, _LeafTotals(leaf)) for leaf in leaves_of(schema.stored)
            ]
        return self._by_schema[schema]

    def add(self, part: str, footer: Footer) -> None:
        meta = footer.decode(wire.FileMetaData)
        leaves = self._leaves(footer.schema)
        for leaf in leaves:
            leaf.parts += 1
        for group in meta.row_groups:
            chunks = group.chunks
            if group.num_rows and len(chunks) != len(leaves):
                raise damaged("a row group does not match the schema")
            for leaf, chunk in zip(leaves, chunks, strict=False):
                leaf.add(chunk)
            size = sum(chunk.size for chunk in chunks)
            uncompressed = sum(chunk.uncompressed_size for chunk in chunks)
            self.groups.append(InspectedRowGroup(part, group.num_rows, size, uncompressed))
        self.writers[meta.created_by.decode(errors="replace")] += 1
        for key, value in meta.key_values.items():
            text = value.decode(errors="replace")
            seen = self.keys.get(key) or FooterKey(key.decode(errors="replace"), 0, text, False)
            differs = seen.differs or text != seen.value
            self.keys[key] = FooterKey(seen.key, seen.parts + 1, seen.value, differs)


def physical_view(folder: Location, parts: Sequence[Entry]) -> PhysicalView:
    view = _FooterTotals()
    for part, footer in zip(parts, footers_of(folder, parts), strict=True):
        try:
            if isinstance(footer, Exception):
                raise footer
            view.add(part.path, footer)
        except MapflatError as error:
            raise error.at(part.path) from None
    # The ways in which parts store one column go side by side.
    by_column: dict[str, list[InspectedLeaf]] = {}
    for leaf, chunks in view.chunks.items():
        by_column.setdefault(leaf.path[0], []).append(chunks.record())
    return PhysicalView(
        parts_read=len(parts),
        writers=dict(view.writers),
        row_groups=tuple(view.groups),
        leaves=tuple(leaf for leaves in by_column.values() for leaf in leaves),
        footer_keys=tuple(view.keys.values()),
    )
