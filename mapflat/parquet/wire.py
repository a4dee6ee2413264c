"""The Thrift structures of the Parquet format, as far as mapflat uses them.

A field that is not declared here is skipped when decoding.
"""

# fastbinary reads the annotations at run time, so they are not postponed.

import functools
from enum import IntEnum
from typing import Annotated, Any, TypeVar, get_args, get_origin, get_type_hints

from msgspec import Struct
from thrift.protocol import fastbinary
from thrift.protocol.TCompactProtocol import TCompactProtocol
from thrift.Thrift import TType
from thrift.transport.TTransport import TMemoryBuffer

MAGIC = b"PAR1"
# Where a file's first chunk begins. An encoded chunk's offsets count as if it lay there.
FIRST_CHUNK = len(MAGIC)


class Physical(IntEnum):
    BOOLEAN = 0
    INT32 = 1
    INT64 = 2
    INT96 = 3
    FLOAT = 4
    DOUBLE = 5
    BYTE_ARRAY = 6
    FIXED_LEN_BYTE_ARRAY = 7


REQUIRED, OPTIONAL, REPEATED = 0, 1, 2
PLAIN, PLAIN_DICTIONARY, RLE, RLE_DICTIONARY = 0, 2, 3, 8
DELTA_BYTE_ARRAY = 7
UNCOMPRESSED, SNAPPY, GZIP, LZO, ZSTD = 0, 1, 2, 3, 6
DATA_PAGE, DICTIONARY_PAGE, DATA_PAGE_V2 = 0, 2, 3
# Stands for a required number that a footer or a page header lacks.
ABSENT = -1

# A second item in `Annotated` gives the width of an integer that is not an i32.
I8, I64 = TType.BYTE, TType.I64


class Wire(Struct, gc=False, array_like=True):
    pass


class Empty(Wire):
    pass


class Decimal(Wire):
    scale: Annotated[int, 1] = 0
    precision: Annotated[int, 2] = 0


class TimeUnit(Wire):
    ms: Annotated[Empty | None, 1] = None
    us: Annotated[Empty | None, 2] = None
    ns: Annotated[Empty | None, 3] = None


class Time(Wire):
    utc: Annotated[bool, 1] = False
    unit: Annotated[TimeUnit | None, 2] = None


class Integer(Wire):
    bits: Annotated[int, 1, I8] = 0
    signed: Annotated[bool, 2] = True


class LogicalType(Wire):
    string: Annotated[Empty | None, 1] = None
    map: Annotated[Empty | None, 2] = None
    list: Annotated[Empty | None, 3] = None
    enum: Annotated[Empty | None, 4] = None
    decimal: Annotated[Decimal | None, 5] = None
    date: Annotated[Empty | None, 6] = None
    time: Annotated[Time | None, 7] = None
    timestamp: Annotated[Time | None, 8] = None
    integer: Annotated[Integer | None, 10] = None
    null: Annotated[Empty | None, 11] = None
    json: Annotated[Empty | None, 12] = None
    bson: Annotated[Empty | None, 13] = None
    uuid: Annotated[Empty | None, 14] = None
    float16: Annotated[Empty | None, 15] = None


NO_LOGICAL_TYPE = LogicalType()


class SchemaElement(Wire):
    type: Annotated[int | None, 1] = None
    type_length: Annotated[int | None, 2] = None
    repetition: Annotated[int | None, 3] = None
    name: Annotated[str, 4] = ""
    num_children: Annotated[int | None, 5] = None
    converted_type: Annotated[int | None, 6] = None
    scale: Annotated[int | None, 7] = None
    precision: Annotated[int | None, 8] = None
    field_id: Annotated[int | None, 9] = None
    logical: Annotated[LogicalType | None, 10] = None
    # The encoded logical type where it is none of those above, such as GEOMETRY or VARIANT.
    opaque: bytes = b""


class Statistics(Wire):
    null_count: Annotated[int | None, 3, I64] = None
    max_value: Annotated[bytes | None, 5] = None
    min_value: Annotated[bytes | None, 6] = None
    nan_count: Annotated[int | None, 9, I64] = None


class PageCount(Wire):
    page_type: Annotated[int, 1] = 0
    encoding: Annotated[int, 2] = 0
    count: Annotated[int, 3] = 0


class SizeStatistics(Wire):
    # Of all its strings when spelled out, without their lengths.
    string_bytes: Annotated[int | None, 1, I64] = None


class ChunkPlace(Wire):
    """The fields of a chunk's metadata that say where it is and how to decode it."""

    type: Annotated[int, 1] = 0
    codec: Annotated[int, 4] = 0
    num_values: Annotated[int, 5, I64] = 0
    uncompressed_size: Annotated[int, 6, I64] = 0
    size: Annotated[int, 7, I64] = 0
    data_offset: Annotated[int, 9, I64] = 0
    dictionary_offset: Annotated[int | None, 11, I64] = None

    @property
    def start(self) -> int:
        # Some writers store 0 for a page that is not there.
        dictionary = self.dictionary_offset
        if dictionary and (dictionary < self.data_offset or not self.data_offset):
            return dictionary
        return self.data_offset

    @property
    def extent(self) -> tuple[int, int]:
        start = self.start if self.dictionary_offset else self.data_offset
        return start, start + self.size

    def shift(self, distance: int) -> None:
        self.data_offset += distance
        if self.dictionary_offset:
            self.dictionary_offset += distance

    def move_to(self, start: int) -> None:
        self.shift(start - self.start)


class ColumnMetaData(ChunkPlace):
    encodings: Annotated[list[int], 2] = []
    path: Annotated[list[str], 3] = []
    statistics: Annotated[Statistics | None, 12] = None
    pages: Annotated[list[PageCount] | None, 13] = None
    size_statistics: Annotated[SizeStatistics | None, 16] = None


class ColumnChunk(Wire):
    file_offset: Annotated[int, 2, I64] = 0
    meta: Annotated[ColumnMetaData | None, 3] = None


class RowGroup(Wire):
    columns: Annotated[list[ColumnChunk], 1] = []
    uncompressed_size: Annotated[int, 2, I64] = 0
    num_rows: Annotated[int, 3, I64] = 0
    file_offset: Annotated[int | None, 5, I64] = None
    size: Annotated[int | None, 6, I64] = None

    @property
    def chunks(self) -> list[ColumnMetaData]:
        return [column.meta or ColumnMetaData() for column in self.columns]


class KeyValue(Wire):
    key: Annotated[bytes, 1] = b""
    value: Annotated[bytes | None, 2] = None


class ColumnOrder(Wire):
    by_type: Annotated[Empty | None, 1] = None


class FileHead(Wire):
    """The small fields of a footer that follow its row groups."""

    keys: Annotated[list[KeyValue], 5] = []
    created_by: Annotated[bytes, 6] = b""
    column_orders: Annotated[list[ColumnOrder] | None, 7] = None
    encryption: Annotated[Empty | None, 8] = None

    @property
    def key_values(self) -> dict[bytes, bytes]:
        return {pair.key: pair.value or b"" for pair in self.keys}


class FileMetaData(FileHead):
    num_rows: Annotated[int, 3, I64] = 0
    row_groups: Annotated[list[RowGroup], 4] = []


# An outline is a footer without paths, encodings and statistics, which decodes three times as
# fast. Its constants stand in for the required fields, so that it can be encoded as a whole footer.


class ChunkOutline(ChunkPlace):
    type: Annotated[int, 1] = ABSENT
    codec: Annotated[int, 4] = ABSENT
    num_values: Annotated[int, 5, I64] = ABSENT
    uncompressed_size: Annotated[int, 6, I64] = ABSENT
    size: Annotated[int, 7, I64] = ABSENT
    data_offset: Annotated[int, 9, I64] = ABSENT
    encodings = path = ()
    statistics = pages = size_statistics = None


class ColumnOutline(Wire):
    meta: Annotated[ChunkOutline | None, 3] = None
    file_offset = 0


class GroupOutline(Wire):
    columns: Annotated[list[ColumnOutline], 1] = []
    num_rows: Annotated[int, 3, I64] = ABSENT
    stated_size: Annotated[int | None, 2, I64] = None
    uncompressed_size = 0
    file_offset = size = None


class FileOutline(FileHead):
    row_groups: Annotated[list[GroupOutline], 4] = []
    stated_rows: Annotated[int | None, 3, I64] = None

    @property
    def num_rows(self) -> int:
        return sum(group.num_rows for group in self.row_groups)


class DataPageHeader(Wire):
    num_values: Annotated[int, 1] = 0
    encoding: Annotated[int, 2] = ABSENT
    definition_encoding: Annotated[int, 3] = RLE
    repetition_encoding: Annotated[int, 4] = RLE


class DataPageHeaderV2(Wire):
    num_values: Annotated[int, 1] = 0
    encoding: Annotated[int, 4] = ABSENT
    definition_size: Annotated[int, 5] = ABSENT
    repetition_size: Annotated[int, 6] = ABSENT
    is_compressed: Annotated[bool, 7] = True


class DictionaryPageHeader(Wire):
    num_values: Annotated[int, 1] = 0
    encoding: Annotated[int, 2] = PLAIN_DICTIONARY


class PageHeader(Wire):
    type: Annotated[int, 1] = DATA_PAGE
    uncompressed_size: Annotated[int, 2] = 0
    size: Annotated[int, 3] = 0
    data: Annotated[DataPageHeader | None, 5] = None
    dictionary: Annotated[DictionaryPageHeader | None, 7] = None
    data_v2: Annotated[DataPageHeaderV2 | None, 8] = None
    crc: Annotated[int | None, 4] = None


W = TypeVar("W", bound=Wire)


def _type_spec(kind: Any, width: int = TType.I32) -> tuple[int, Any]:
    if get_origin(kind) is list:
        return TType.LIST, (*_type_spec(get_args(kind)[0]), False)
    if get_args(kind):  # optional
        return _type_spec(get_args(kind)[0], width)
    simple = {
        int: (width, None),
        bool: (TType.BOOL, None),
        str: (TType.STRING, "UTF8"),
        bytes: (TType.STRING, "BINARY"),
    }
    return simple.get(kind) or (TType.STRUCT, _spec(kind))


@functools.cache
def _spec(struct: type[Wire]) -> list[Any]:
    """The description of a structure that Thrift's C codec takes."""
    fields = {}
    for name, hint in get_type_hints(struct, include_extras=True).items():
        if get_origin(hint) is Annotated:
            kind, number, *width = get_args(hint)
            ttype, arguments = _type_spec(kind, *width)
            fields[number] = (number, ttype, name, arguments, None)
    return [struct, tuple(fields.get(number) for number in range(max(fields, default=0) + 1))]


def encode(value: Wire, struct: type[Wire] | None = None) -> bytes:
    return fastbinary.encode_compact(value, _spec(struct or type(value)))


@functools.lru_cache(maxsize=256)
def varint(number: int) -> bytes:
    out = bytearray()
    while number > 0x7F:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes((*out, number))


class Decoder(TCompactProtocol):  # type: ignore[misc]
    """Reads structures one after another. No length in the data may exceed the data's own."""

    def __init__(self, data: bytes) -> None:
        super().__init__(TMemoryBuffer(data), len(data), len(data))
        self._stream = self.trans.cstringio_buf

    @property
    def position(self) -> int:
        return self._stream.tell()

    def take(self, struct: type[W]) -> W:
        value = struct()
        fastbinary.decode_compact(value, self, _spec(struct))
        return value

    def move_to(self, position: int) -> None:
        self._stream.seek(position)

    def seek_field(self, number: int, kind: int) -> bool:
        """Enter the structure that starts here and stop at the value of one of its fields."""
        self.readStructBegin()
        while True:
            _, field_kind, field_number = self.readFieldBegin()
            if field_kind == TType.STOP:
                return False
            if field_number == number:
                return bool(field_kind == kind)
            self.skip(field_kind)
            self.readFieldEnd()
