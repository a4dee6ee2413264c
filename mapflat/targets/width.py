"""How much of a target's limits the columns of one table take up."""

from __future__ import annotations

import math
from typing import NamedTuple

from mapflat.parquet.schema import Node
from mapflat.parquet.types import Scalar
from mapflat.targets.catalog import Target
from mapflat.targets.sql import column_definition
from mapflat.targets.types import may_be_rounded

# Of a statement, this much is left for the table's name, its partitions and its location.
_BESIDE_COLUMNS = 8192
# A timestamp that proves too fine is declared as a count, which its comment then explains.
_COUNT_COMMENT = 64
_TUPLE_HEADER = 23
# Sizes and alignments in a PostgreSQL tuple.
_FIXED = {
    "BOOLEAN": (1, 1),
    "SMALLINT": (2, 2),
    **dict.fromkeys(("INTEGER", "REAL", "DATE"), (4, 4)),
    **dict.fromkeys(("BIGINT", "DOUBLE PRECISION", "TIME", "TIMESTAMP", "TIMESTAMPTZ"), (8, 8)),
    "INTERVAL": (16, 8),
    "UUID": (16, 1),
}
# A longer value moves out of the row when the row needs the space; one this short never does.
_LONGEST_INLINE = 24
_VARIABLE = (_LONGEST_INLINE, 4)


class Width(NamedTuple):
    """What some columns take of each of a target's limits."""

    columns: int = 0
    row_bytes: int = 0  # the most that the values can take, whatever they are
    statement_bytes: int = 0

    def plus(self, target: Target, field: Node, comment: str) -> Width:
        row = self.row_bytes
        statement = self.statement_bytes
        if target.row_bytes:
            size, alignment = _in_tuple(target, field.scalar)
            row = _aligned(row, alignment) + size
        if target.statement_bytes:
            statement += len(f"{column_definition(target, field, comment)},\n".encode())
            if may_be_rounded(target, field.scalar):
                statement += _COUNT_COMMENT
        return Width(self.columns + 1, row, statement)

    def excess(self, target: Target) -> str:
        """The limit that the columns pass, or "" if they fit."""
        if target.columns and self.columns > target.columns:
            return f"{target.columns:,} columns in a table"
        header = _aligned(_TUPLE_HEADER + math.ceil(self.columns / 8), 8)
        if target.row_bytes and header + self.row_bytes > target.row_bytes:
            return f"{target.row_bytes:,} bytes in a row"
        limit = target.statement_bytes
        if limit and self.statement_bytes + _BESIDE_COLUMNS > limit:
            return f"{limit:,} bytes in a statement"
        return ""


def _aligned(offset: int, alignment: int) -> int:
    return offset + -offset % alignment


def _in_tuple(target: Target, scalar: Scalar) -> tuple[int, int]:
    """A value's greatest size in a PostgreSQL tuple, and its alignment."""
    if scalar.kind == "decimal":
        # Three bytes of header, and two for each four digits on either side of the point.
        groups = math.ceil((scalar.precision - scalar.scale) / 4) + math.ceil(scalar.scale / 4)
        size = 3 + 2 * groups
        if size < _LONGEST_INLINE:
            return size, 1
    return _FIXED.get(target.types.get(str(scalar), ""), _VARIABLE)
