"""Reading and writing footers."""

from __future__ import annotations

import zlib
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property

from msgspec import Struct
from thrift.Thrift import TException, TType

from mapflat.errors import RefusedError, damaged
from mapflat.parquet import schema, wire
from mapflat.parquet.schema import Node, Stored
from mapflat.storage import Location
from mapflat.text import counted
from mapflat.version import VERSION

CREATED_BY = f"mapflat version {VERSION}".encode()
MAX_FOOTER_SIZE = 1 << 30
TAIL_SIZE = 256 << 10
# pyarrow's default limit on any string in a footer.
_MAX_ENTRY_SIZE = 100_000_000
# Walking a schema takes up to four calls a level, and Python allows a thousand.
MAX_LEVELS = 200

_REMEMBERED_SCHEMAS = 16
# The length of the footer and the magic, which end a file.
_TRAILER_SIZE = 8
_FRAME_SIZE = len(wire.MAGIC) + _TRAILER_SIZE
_SCHEMA_FIELD = 2
_LOGICAL_TYPE_FIELD = 10
# Version 1, then the header of field 2, the schema.
_BEFORE_SCHEMA = b"\x15\x02\x19"
_NO_SCHEMA = _BEFORE_SCHEMA + b"\x0c"
# The header of field 10, a struct, in the long form that may follow any field.
_BEFORE_LOGICAL_TYPE = b"\x0c\x14"


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except (TException, EOFError, ValueError, TypeError, OverflowError, KeyError) as error:
        raise damaged(f"its footer is damaged: {error or type(error).__name__}") from None


def _encrypted() -> RefusedError:
    return RefusedError("the file is encrypted", "Decrypt it with the tool that holds its keys.")


class FileSchema(Struct, frozen=True, eq=False, dict=True):
    """The first bytes of a footer, up to the end of its schema, and what they say."""

    prefix: bytes
    stored: Stored
    root: Node

    @cached_property
    def columns(self) -> dict[str, Node]:
        return {column.name: column for column in self.root.children}

    @cached_property
    def stored_columns(self) -> dict[str, Stored]:
        return {column.element.name: column for column in self.stored.children}

    @cached_property
    def leaf_count(self) -> int:
        return self.stored.leaf_count

    @cached_property
    def leaves(self) -> dict[str, range]:
        """The numbers of each top-level column's leaves."""
        ranges = {}
        start = 0
        for column in self.stored.children:
            end = start + column.leaf_count
            ranges[column.element.name] = range(start, end)
            start = end
        return ranges

    @cached_property
    def top_level_leaves(self) -> list[int]:
        """The numbers of the leaves that are flat columns already."""
        flat = (c for c in self.stored.children if c.is_leaf and not c.repeated)
        return [self.leaves[column.element.name].start for column in flat]

    @cached_property
    def map_key_leaves(self) -> dict[int, str]:
        """The name of each top-level map, by the number of the leaf that has its keys."""
        maps = (c for c in self.root.children if c.kind == "map" and c.key.kind == "leaf")
        return {self.leaves[column.name].start: column.name for column in maps}

    @cached_property
    def string_key_leaves(self) -> frozenset[int]:
        """Of those, the ones with byte strings that are never null, and that have values too."""
        leaves = set()
        for leaf, name in self.map_key_leaves.items():
            key = self.columns[name].key
            has_values = len(self.leaves[name]) > 1
            if has_values and key.required and key.scalar.physical == wire.Physical.BYTE_ARRAY:
                leaves.add(leaf)
        return frozenset(leaves)

    @cached_property
    def leaf_shapes(self) -> list[tuple[int | None, bool]]:
        """Each leaf's physical type, and whether a row may hold several of its values."""
        return list(_leaf_shapes(self.stored, repeats=False))


def _leaf_shapes(group: Stored, *, repeats: bool) -> Iterator[tuple[int | None, bool]]:
    for child in group.children:
        if child.is_leaf:
            yield child.element.type, repeats or child.repeated
        else:
            yield from _leaf_shapes(child, repeats=repeats or child.repeated)


class Footer(Struct, frozen=True):
    """A footer whose schema is parsed. The `rest` of its bytes are decoded as needed."""

    schema: FileSchema
    rest: bytes

    @property
    def checksum(self) -> int:
        return zlib.crc32(self.rest)

    @property
    def size(self) -> int:
        return len(self.schema.prefix) + len(self.rest)

    def decode(self, view: type[wire.W]) -> wire.W:
        """All that follows the schema, or as much of it as `view` declares."""
        data = _NO_SCHEMA + self.rest
        decoder = wire.Decoder(data)
        with _decoding():
            decoded = decoder.take(view)
        if getattr(decoded, "encryption", None):
            raise _encrypted()
        # A zero byte ends a structure, so zeroed bytes read as a footer that has less to say.
        unread = len(data) - decoder.position
        if unread:
            raise damaged(f"its footer ends {counted(unread, 'byte')} before its stated length")
        return decoded


# A worker's next task is likely to meet the same schema as its last.
_recent_schemas: deque[FileSchema] = deque(maxlen=2)


class FooterReader:
    """Reads footers, parsing a schema only once however many parts have it."""

    def __init__(self) -> None:
        self._schemas = list(_recent_schemas.copy())

    def read(self, file: Location, size: int) -> Footer:
        return self.parse(read_tail(file, size))

    def parse(self, tail: bytes) -> Footer:
        """The footer in the last bytes of a file."""
        raw = tail[-_TRAILER_SIZE - _footer_size(tail, len(tail)) : -_TRAILER_SIZE]
        file_schema = self._schema_in(raw)
        return Footer(file_schema, raw[len(file_schema.prefix) :])

    def _schema_in(self, footer: bytes) -> FileSchema:
        for known in self._schemas:
            if footer.startswith(known.prefix):
                return known
        with _decoding():
            parsed = parse_schema(footer)
        _recent_schemas.append(parsed)
        self._schemas = [parsed, *self._schemas][:_REMEMBERED_SCHEMAS]
        return parsed


def read_tail(file: Location, size: int) -> bytes:
    """The end of a file, with all of its footer. A small file costs one request."""
    tail = file.read(max(0, size - TAIL_SIZE), size)
    needed = _footer_size(tail, size) + _FRAME_SIZE
    return tail if needed <= len(tail) else file.read(size - needed, size)


def _footer_size(tail: bytes, file_size: int) -> int:
    if tail.endswith(b"PARE"):
        raise _encrypted()
    if not tail.endswith(wire.MAGIC) or len(tail) < _FRAME_SIZE:
        raise damaged("it is truncated or of another format" if tail else "it is empty, 0 bytes")
    size = int.from_bytes(tail[-8:-4], "little")
    if size > min(file_size - _FRAME_SIZE, MAX_FOOTER_SIZE):
        raise damaged(f"its footer claims {size:,} bytes")
    return size


def parse_schema(raw: bytes) -> FileSchema:
    decoder = wire.Decoder(raw)
    if not decoder.seek_field(_SCHEMA_FIELD, TType.LIST):
        raise damaged("its footer has no schema")
    elements = []
    for _ in range(decoder.readListBegin()[1]):
        start = decoder.position
        element = decoder.take(wire.SchemaElement)
        if element.logical == wire.NO_LOGICAL_TYPE:  # it has one that wire.py does not declare
            element.logical = None
            element.opaque = _logical_type(raw[start : decoder.position])
        elements.append(element)
    stored = schema.stored_tree(elements)
    if _levels(stored) > MAX_LEVELS:
        raise RefusedError(
            f"the schema nests structs, lists and maps more than {MAX_LEVELS} deep",
            "Rewrite the file with less nesting.",
        )
    return FileSchema(raw[: decoder.position], stored, schema.logical_tree(stored))


def _levels(root: Stored) -> int:
    """How many structs, lists and maps enclose the deepest leaf."""
    deepest = 0
    pending = [(column, 0) for column in root.children if column.children]
    while pending:
        group, above = pending.pop()
        level = above + 1 + group.repeated  # a repeated group is a list of structs
        deepest = max(deepest, level)
        fields = group.children
        if group.container == "map" or (group.container and group.wraps_element):
            fields = fields[0].children
        elif group.container:
            level -= 1  # its repeated child is counted as the list
        pending += [(field, level) for field in fields if field.children]
    return deepest


def _logical_type(element: bytes) -> bytes:
    decoder = wire.Decoder(element)
    if not decoder.seek_field(_LOGICAL_TYPE_FIELD, TType.STRUCT):
        raise damaged("a field of its schema has a malformed type")
    start = decoder.position
    decoder.skip(TType.STRUCT)
    return element[start : decoder.position]


def encode_schema(elements: Sequence[wire.SchemaElement]) -> bytes:
    """A footer's bytes up to the end of its schema."""
    out = [_BEFORE_SCHEMA, b"\xfc", wire.varint(len(elements))]
    for element in elements:
        encoded = wire.encode(element)
        if element.opaque:
            encoded = encoded[:-1] + _BEFORE_LOGICAL_TYPE + element.opaque + b"\x00"
        out.append(encoded)
    return b"".join(out)


def framed(footer: bytes) -> bytes:
    """A footer with the length and magic that end a file."""
    return b"".join((footer, len(footer).to_bytes(4, "little"), wire.MAGIC))


class OutputSchema:
    """A schema to write, encoded once however many files have it."""

    def __init__(self, fields: Sequence[Node]) -> None:
        elements = [wire.SchemaElement(name="schema", num_children=len(fields))]
        elements += [element for field in fields for element in schema.elements_of(field)]
        self._leaves = sum(element.type is not None for element in elements)
        self._prefix = encode_schema(elements)

    def footer(self, row_groups: list[wire.RowGroup], keys: Mapping[bytes, bytes]) -> bytes:
        for key, value in keys.items():
            if len(value) >= _MAX_ENTRY_SIZE:
                raise RefusedError(
                    f"the footer's {key.decode(errors='replace')} would take {len(value):,} "
                    f"bytes, and readers open none of {_MAX_ENTRY_SIZE:,} or more",
                    "Lower max_columns or max_keys, to keep more keys as JSON.",
                )
        meta = wire.FileMetaData(
            keys=[wire.KeyValue(key, value) for key, value in keys.items()],
            created_by=CREATED_BY,
            column_orders=[wire.ColumnOrder(wire.Empty())] * self._leaves,
            num_rows=sum(group.num_rows for group in row_groups),
            row_groups=row_groups,
        )
        return framed(self._prefix + encode_after_schema(meta))


def encode_after_schema(meta: wire.FileMetaData | wire.FileOutline) -> bytes:
    # A field's header holds its distance from the field before: the row count follows the schema.
    return b"\x16" + wire.encode(meta, wire.FileMetaData)[1:]
