"""A file's statistics for the log of its table, summed up from those in its footer."""

from __future__ import annotations

import struct

from msgspec import Struct

from mapflat.parquet import wire
from mapflat.parquet.footer import FooterReader
from mapflat.parquet.schema import Node
from mapflat.parquet.types import Scalar
from mapflat.parquet.wire import Physical
from mapflat.sources.folder.files import partition_values
from mapflat.storage import Location

# A number, a decimal's digits, a count of days or microseconds, or the bytes of a string.
Bound = int | float | bytes


class ColumnStatistics(Struct, frozen=True):
    field: Node
    nulls: int
    bounds: tuple[Bound, Bound] | None  # the least and the greatest value, where they are known


class FileStatistics(Struct, frozen=True):
    rows: int
    columns: list[ColumnStatistics]


def read_statistics(
    folder: Location, sizes: dict[str, int], most_columns: int
) -> dict[str, FileStatistics]:
    """For each file, the statistics of its first columns and of any that repeats a Hive folder.

    Those of all a wide table's columns would slow every query.
    """
    footers = FooterReader()

    def read(path: str) -> FileStatistics:
        footer = footers.read(folder / path, sizes[path])
        meta = footer.decode(wire.FileMetaData)
        row_groups = [row_group.chunks for row_group in meta.row_groups]
        columns = []
        keys = partition_values(path.rpartition("/")[0])
        for number, field in enumerate(footer.schema.root.children):
            if number >= most_columns and field.name not in keys:
                continue
            if field.kind != "leaf":
                continue
            leaf = footer.schema.leaves[field.name].start
            if column := _summed(field, [chunks[leaf] for chunks in row_groups]):
                columns.append(column)
        return FileStatistics(meta.num_rows, columns)

    return dict(zip(sizes, folder.concurrently(read, sizes), strict=True))


def _summed(field: Node, chunks: list[wire.ColumnMetaData]) -> ColumnStatistics | None:
    """A column's statistics from those of its chunks, or None if a chunk has no count of nulls."""
    nulls = 0
    values = []
    is_bounded = field.scalar.kind not in ("binary", "uuid")
    for chunk in chunks:
        statistics = chunk.statistics
        if statistics is None or statistics.null_count is None:
            return None
        nulls += statistics.null_count
        if statistics.min_value is not None and statistics.max_value is not None:
            values += [statistics.min_value, statistics.max_value]
        elif statistics.null_count < chunk.num_values:  # it has a NaN, or a long string
            is_bounded = False
    if not is_bounded or not values:
        return ColumnStatistics(field, nulls, None)
    ordered = sorted(_decoded(value, field.scalar) for value in values)
    return ColumnStatistics(field, nulls, (ordered[0], ordered[-1]))


def _decoded(value: bytes, scalar: Scalar) -> Bound:
    if scalar.kind == "string":
        return value
    if scalar.kind == "float":
        return float(struct.unpack("<f" if scalar.bits == 32 else "<d", value)[0])
    if scalar.physical == Physical.FIXED_LEN_BYTE_ARRAY:
        return int.from_bytes(value, "big", signed=True)
    return int.from_bytes(value, "little", signed=True)
