"""Whether a column only repeats the Hive folder of its name, as Polars and Hudi write one."""

from __future__ import annotations

from mapflat.flatten import literals
from mapflat.parquet import vector as vec
from mapflat.parquet.schema import ANY_LEAF, Node
from mapflat.parquet.types import STRING, TEXT_KINDS
from mapflat.parquet.vector import Vector


def repeats_folder(values: Vector, node: Node, folder_values: Vector) -> bool:
    """Whether a column has in each row the value that its folder's name spells."""
    if node.kind != "leaf":
        return False
    rows, in_column = vec.without_nulls(values, node)
    folder_rows, in_folder = vec.without_nulls(folder_values, ANY_LEAF)
    if in_column.length != in_folder.length:
        return False
    if rows is not None and folder_rows is not None and (rows != folder_rows).any():
        return False
    if not in_column.length:
        return True
    if node.scalar.kind in (*TEXT_KINDS, "binary") and in_column.pool is not None:
        return bool(in_column.strings().equals(in_folder.strings()))
    # Only the few distinct names are parsed.
    codes, names = literals.distinct_keys(vec.pooled(in_folder.strings()), STRING)
    try:
        parsed = literals.from_text(names.strings(), node.scalar)
    except (ValueError, OverflowError):
        return False
    return in_column.pool is None and parsed.data.take(codes).tobytes() == in_column.data.tobytes()
