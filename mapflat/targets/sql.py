"""Statements on tables. A user's text reaches them only as a quoted name or string."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from mapflat.parquet.schema import Node
from mapflat.targets.catalog import Target
from mapflat.targets.types import quoted, sql_type
from mapflat.text import printable

_PARTITIONS_AT_ONCE = 100  # the most that Glue takes in one request


def literal(target: Target, text: str) -> str:
    """`text` as a string constant in the target's dialect."""
    needs_prefix = target.backslash == "prefixed" and "\\" in text
    if target.backslash != "escaped" and not needs_prefix:
        return "'" + text.replace("'", "''") + "'"
    # Where names are in backticks, two strings side by side are not one with a quote in it.
    escaped_quote = "\\'" if target.quote == "`" else "''"
    text = text.replace("\\", "\\\\").replace("'", escaped_quote)
    if target.in_place:  # Spark and Hive replace ${...} even inside quotes
        text = text.replace("${", "\\u0024{")
    return f"E'{text}'" if needs_prefix else f"'{text}'"


def _comment(target: Target, text: str) -> str:
    text = printable(text)
    limit = target.comment_length
    if limit and len(text.encode()) > limit:
        text = text.encode()[: limit - 3].decode(errors="ignore") + "..."
    return literal(target, text)


def column_definition(target: Target, field: Node, comment: str) -> str:
    words = [quoted(target, field.name), str(sql_type(target, field))]
    if field.required and not target.in_place:
        words.append("NOT NULL")
    if target.comment:
        words.append(target.comment.format(_comment(target, comment)))
    return "  " + " ".join(words)


def qualified(target: Target, name: Sequence[str]) -> str:
    return ".".join(quoted(target, step) for step in name)


def create_table(
    target: Target,
    name: Sequence[str],
    columns: Sequence[tuple[Node, str]],
    partition_keys: Sequence[Node],
    location: str,
) -> list[str]:
    """The statements, without semicolons, for columns given with their comments."""
    table = qualified(target, name)
    definitions = ",\n".join(column_definition(target, *column) for column in columns)
    keys = ", ".join(
        f"{_partition_key(target, key.name)} {sql_type(target, key)}" for key in partition_keys
    )
    filled = {
        "partitions": f"PARTITIONED BY ({keys})" if keys else "",
        "location": literal(target, location),
    }
    clauses = filter(None, (clause.format_map(filled) for clause in target.in_place))
    create = "\n".join([f"{target.create} {table} (\n{definitions}\n)", *clauses])
    return [create, *_comment_statements(target, table, columns)]


def add_columns(
    target: Target, name: Sequence[str], columns: Sequence[tuple[Node, str]]
) -> list[str]:
    table = qualified(target, name)
    statements = [
        target.add_column.format(table=table, column=column_definition(target, *column).strip())
        for column in columns
    ]
    return [*statements, *_comment_statements(target, table, columns)]


def _comment_statements(
    target: Target, table: str, columns: Sequence[tuple[Node, str]]
) -> list[str]:
    if target.comment:
        return []
    return [
        f"COMMENT ON COLUMN {table}.{quoted(target, field.name)} IS {_comment(target, comment)}"
        for field, comment in columns
    ]


def _partition_key(target: Target, key: str) -> str:
    return quoted(target, key.lower() if target.lower_case else key)


def add_partitions(
    target: Target, name: Sequence[str], partitions: Mapping[str, Mapping[str, str]]
) -> Iterator[str]:
    """The statements that make partitions known, which are given as literals by location."""
    table = qualified(target, name)
    if not target.lists_partitions:
        yield f"MSCK REPAIR TABLE {table}"
        return
    head = f"ALTER TABLE {table} ADD IF NOT EXISTS"
    lines = [head]
    for location, values in partitions.items():
        pairs = (f"{_partition_key(target, k)} = {v}" for k, v in values.items())
        line = f"  PARTITION ({', '.join(pairs)}) LOCATION {literal(target, location)}"
        size = len("\n".join([*lines, line]).encode())
        too_long = target.statement_bytes and size > target.statement_bytes
        if too_long or len(lines) > _PARTITIONS_AT_ONCE:
            yield "\n".join(lines)
            lines = [head]
        lines.append(line)
    yield "\n".join(lines)
