"""The Parquet type under which a target reads every value exactly, and its name in SQL."""

from __future__ import annotations

from msgspec.structs import replace

from mapflat.parquet import types, wire
from mapflat.parquet.schema import Node
from mapflat.parquet.types import Scalar
from mapflat.targets.catalog import Target

_UNITS = {"ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}


def quoted(target: Target, name: str) -> str:
    return f"{target.quote}{name.replace(target.quote, 2 * target.quote)}{target.quote}"


def scalar_sql(target: Target, scalar: Scalar) -> str | None:
    """The SQL type of a leaf, or None where the target would not read it exactly."""
    if scalar.kind != "decimal":
        return target.types.get("binary" if scalar.kind == "binary" else str(scalar))
    precision = scalar.precision
    scale = scalar.scale
    for kind in target.decimals:
        if precision <= kind.precision and scale <= kind.scale and precision - scale <= kind.whole:
            return f"{kind.sql}({precision},{scale})"
    return None


def sql_type(target: Target, node: Node) -> str | None:
    """The SQL type of a column, or None where the target would not read it exactly."""
    if node.kind == "leaf":
        return scalar_sql(target, node.scalar)
    if node.annotation:
        return target.types.get(str(node))
    inner = [sql_type(target, child) for child in node.children]
    nesting = target.nesting
    if not nesting or None in inner:
        return None
    if any(may_be_rounded(target, child.scalar) for child in node.children):
        return None
    if node.kind == "list":
        return nesting.list.format(*inner)
    if node.kind != "struct":
        return nesting.map.format(*inner)
    names = [child.name for child in node.children]
    # Fields are not renamed, so their names must be safe as they are.
    if len(set(map(str.casefold, names))) < len(names) or not all(map(is_safe_name, names)):
        return None
    fields = map(nesting.field.format, (quoted(target, name) for name in names), inner)
    return nesting.struct.format(", ".join(fields))


def may_be_rounded(target: Target, scalar: Scalar) -> bool:
    """Whether the type can hold digits that the target's own timestamps do not show."""
    return target.rounds_timestamps and scalar.kind == "timestamp" and scalar.unit != "ms"


def is_safe_name(name: str) -> bool:
    """Whether quotes keep the name as it is. Spark and Hive replace `${...}` even inside them."""
    return bool(name) and name.isprintable() and "${" not in name


def stored_type(target: Target, scalar: Scalar) -> Scalar | None:
    """The nearest type that the target reads and that holds all of `scalar`, if there is one."""
    candidate: Scalar | None = scalar
    while candidate and not scalar_sql(target, candidate):
        candidate = _fallback(candidate)
    return candidate


def _fallback(scalar: Scalar) -> Scalar | None:
    """The next type to try: one that holds every value of this one."""
    match scalar.kind:
        case "int" | "uint":
            return types.integer(2 * scalar.bits) if scalar.bits < 64 else types.decimal(20, 0)
        case "timestamp" if scalar.unit == "ms":
            return replace(scalar, unit="us")
        case "float":
            return types.FLOAT32
        case "decimal":
            return types.STRING if scalar.precision <= types.MAX_ARROW_PRECISION else None
        case "enum" | "json" | "binary":
            return types.STRING
    # The stored values without their annotation: ticks, or bytes.
    return types.scalar_of(wire.SchemaElement(int(scalar.physical), scalar.length))


def is_text_of(source: Scalar, stored: Scalar) -> bool:
    """Whether the values are written out: a decimal in digits, anything else in hex."""
    return stored == types.STRING and source.kind not in types.TEXT_KINDS


def explain_type(source: Scalar, stored: Scalar) -> str:
    """What a column's values mean, where it is not stored under its own type."""
    if source.unit and not stored.unit:
        epoch = "1970-01-01 UTC" if source.utc else "1970-01-01"
        start = "midnight" if source.kind == "time" else epoch
        return f"{source} as {_UNITS[source.unit]} since {start}"
    if is_text_of(source, stored):
        return f"{source} as {'text' if source.kind == 'decimal' else 'hex'}"
    return f"{source} as {stored}"
