"""Editing a footer, to make the files that other writers make. Shares nothing with mapflat.

A structure is a dict from field number to a [type, value] pair; see parquet.thrift for the numbers.
"""

from contextlib import contextmanager
from typing import NamedTuple

from thrift.protocol.TCompactProtocol import TCompactProtocol
from thrift.Thrift import TType
from thrift.transport.TTransport import TMemoryBuffer

_SCALARS = {
    TType.BOOL: "Bool",
    TType.BYTE: "Byte",
    TType.I16: "I16",
    TType.I32: "I32",
    TType.I64: "I64",
    TType.DOUBLE: "Double",
    TType.STRING: "Binary",
}


def _read(protocol, kind):
    if kind in _SCALARS:
        return getattr(protocol, f"read{_SCALARS[kind]}")()
    if kind == TType.LIST:
        item, count = protocol.readListBegin()
        items = [_read(protocol, item) for _ in range(count)]
        protocol.readListEnd()
        return item, items
    fields = {}
    protocol.readStructBegin()
    while (field := protocol.readFieldBegin())[1] != TType.STOP:
        fields[field[2]] = [field[1], _read(protocol, field[1])]
        protocol.readFieldEnd()
    protocol.readStructEnd()
    return fields


def _write(protocol, kind, value):
    if kind in _SCALARS:
        getattr(protocol, f"write{_SCALARS[kind]}")(value)
    elif kind == TType.LIST:
        protocol.writeListBegin(value[0], len(value[1]))
        for item in value[1]:
            _write(protocol, value[0], item)
        protocol.writeListEnd()
    else:
        protocol.writeStructBegin("")
        for number, (field_kind, field) in sorted(value.items()):
            protocol.writeFieldBegin("", field_kind, number)
            _write(protocol, field_kind, field)
            protocol.writeFieldEnd()
        protocol.writeFieldStop()
        protocol.writeStructEnd()


class Page(NamedTuple):
    offset: int
    header: dict
    header_size: int
    body: bytes


def pages(file, start, end):
    """The pages that lie between two offsets of a file."""
    transport = TMemoryBuffer(file.read_bytes()[:end], start)
    while (offset := transport.cstringio_buf.tell()) < end:
        header = _read(TCompactProtocol(transport), TType.STRUCT)
        header_size = transport.cstringio_buf.tell() - offset
        yield Page(offset, header, header_size, transport.readAll(header[3][1]))


def items(struct, number):
    return struct[number][1][1]


@contextmanager
def edited(file):
    """The file's FileMetaData, which is written back when the block ends."""
    data = file.read_bytes()
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    footer = _read(TCompactProtocol(TMemoryBuffer(data[start:-8])), TType.STRUCT)
    yield footer
    out = TMemoryBuffer()
    _write(TCompactProtocol(out), TType.STRUCT, footer)
    raw = out.getvalue()
    file.write_bytes(data[:start] + raw + len(raw).to_bytes(4, "little") + b"PAR1")


def element(footer, name):
    return next(e for e in items(footer, 2) if e[4][1] == name.encode())


def restyle(footer, name, *, rename=None, converted=None, repetition=None):
    """Give a schema element only this legacy annotation, and perhaps a new name or repetition."""
    found = element(footer, name)
    found.pop(10, None)
    found.pop(6, None)
    if converted is not None:
        found[6] = [TType.I32, converted]
    if repetition is not None:
        found[3] = [TType.I32, repetition]
    if rename:
        found[4] = [TType.STRING, rename.encode()]


def remove(footer, name):
    """Take out a group that has one child, which moves up into its place."""
    items(footer, 2).remove(element(footer, name))
