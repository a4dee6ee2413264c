"""Schemas, lineage and previews as metadata, capped since every event stores its own copy."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import Any

import dagster as dg
import numpy as np

from mapflat.flatten.columns import FlatColumn, FlatTable
from mapflat.flatten.json_writer import to_json
from mapflat.ledger.manifest import MAIN_FOLDER, MAIN_TABLE
from mapflat.ledger.records import Version
from mapflat.output.flat_dataset import FlatDataset
from mapflat.output.flat_file import FlatFile
from mapflat.output.nesting import nested_fields
from mapflat.output.table_files import read_column
from mapflat.parquet import vector as vec
from mapflat.parquet.schema import Node
from mapflat.text import printable

Metadata = dict[str, Any]

MOST_COLUMNS = 50
_MOST_LISTED = 5_000
_LONGEST_TEXT = 200
_PREVIEW_ROWS = 5
_PREVIEW_COLUMNS = 8
_LONGEST_CELL = 60
# A preview decodes whole chunks, so it leaves out columns with large ones.
_LARGEST_PREVIEWED_CHUNK = 4 << 20


def short(text: str, longest: int = _LONGEST_TEXT) -> str:
    return printable(text if len(text) <= longest else f"{text[: longest - 1]}…")


def as_code(text: str) -> str:
    """`text` as Markdown code, the only form in which Dagster shows a description as it is."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {printable(text)} {fence}"


def source_columns(fields: Sequence[Node]) -> Metadata:
    shown = [dg.TableColumn(short(c.name), short(str(c))) for c in fields[:MOST_COLUMNS]]
    metadata: Metadata = {"dagster/column_schema": dg.TableSchema(shown)}
    if len(fields) > MOST_COLUMNS:
        metadata |= _beyond_the_cap([f"{field.name}  {field}" for field in fields])
    return metadata


class PublishedColumns:
    """What the first file in each of a dataset's folders says of its columns."""

    def __init__(self, flat: FlatDataset) -> None:
        self._files = {suffix: flat.first_file(suffix) for suffix in flat.column_map.folders}
        self._main = self._files[MAIN_FOLDER]

    def nested(self) -> Metadata:
        """The source's schema, which the flat files keep."""
        tables = {
            file.column_map.table.name: file.column_map.table for file in self._files.values()
        }
        return source_columns(nested_fields(tables))

    def flat(self, source: dg.AssetKey, added: Collection[str]) -> Metadata:
        """The main table's schema and lineage. Where not all columns fit, the added ones lead."""
        tables = [file.column_map.table for file in self._files.values()]
        every = [(table, column) for table in tables for column in table.columns]
        shown = [(table, column) for table, column in every if table.name == MAIN_TABLE]
        if len(shown) > MOST_COLUMNS:
            new = set(added)
            shown = sorted(shown, key=lambda pair: pair[1].name not in new)[:MOST_COLUMNS]
        lineage = {
            short(column.name): [dg.TableColumnDep(source, short(str(column.path[0])))]
            for _, column in shown
            if column.path
        }
        metadata: Metadata = {
            "preview": _preview(self._main),
            "dagster/column_schema": dg.TableSchema([_described(*pair) for pair in shown]),
            "dagster/column_lineage": dg.TableColumnLineage(lineage),
        }
        if len(every) > MOST_COLUMNS:
            lines = [f"{c.name}  {table.field(c)}  {table.source(c)}" for table, c in every]
            metadata |= _beyond_the_cap(lines)
        return metadata

    def other_folders(self, version: Version, dataset: str) -> Metadata:
        """Each child table and column split, with its rows and columns."""
        metadata: Metadata = {}
        for suffix, file in self._files.items():
            if suffix == MAIN_FOLDER:
                continue
            table = file.column_map.table
            kind = "column split" if table.name == MAIN_TABLE else "child table"
            label = f"{kind} {short(dataset + suffix)}"
            metadata[f"{label}: rows"] = sum(f.rows for f in version.files if f.suffix == suffix)
            metadata[f"{label}: columns"] = len(table.columns)
            if table.name != MAIN_TABLE:
                columns = [_described(table, column) for column in table.columns[:MOST_COLUMNS]]
                metadata[f"{label}: schema"] = dg.TableSchema(columns)
        return metadata


def _described(table: FlatTable, column: FlatColumn) -> dg.TableColumn:
    source = as_code(short(table.source(column)))
    return dg.TableColumn(short(column.name), short(str(table.field(column))), source)


def _beyond_the_cap(lines: list[str]) -> Metadata:
    """A line for each column, as text that opens with a click."""
    note = f"{MOST_COLUMNS} at most, of {len(lines):,}. Open 'all columns' for the rest."
    listed = [short(line) for line in lines[:_MOST_LISTED]]
    if len(lines) > _MOST_LISTED:
        listed.append(f"and {len(lines) - _MOST_LISTED:,} more, which lake_report lists")
    # Indented, the lines are a code block whatever they hold.
    block = "\n".join(f"    {line}" for line in listed)
    return {"columns shown": note, "all columns": dg.MetadataValue.md(f"Columns:\n\n{block}")}


def _preview(file: FlatFile) -> dg.TableMetadataValue:
    """A few early rows in which a few plain columns and a few new ones have values."""
    cells: dict[str, list[str | None]] = {}
    if file.meta.row_groups:
        table = file.column_map.table
        columns = _previewed_columns(file)
        values = [read_column(file, 0, column.name) for column in columns]
        rows = _rows_with_values(values, file.meta.row_groups[0].num_rows)
        for column, vector in zip(columns, values, strict=True):
            cells[short(column.name)] = _cells(vector, table.field(column), rows)
    records = zip(*cells.values(), strict=True)
    return dg.MetadataValue.table(
        [dg.TableRecord(dict(zip(cells, record, strict=True))) for record in records],
        dg.TableSchema([dg.TableColumn(name) for name in cells]),
    )


def _previewed_columns(file: FlatFile) -> list[FlatColumn]:
    """The fullest columns of the first row group."""
    group = file.meta.row_groups[0]
    leaves = file.footer.schema.leaves

    def is_light(column: FlatColumn) -> bool:
        size = sum(group.chunks[leaf].uncompressed_size for leaf in leaves[column.name])
        return size <= _LARGEST_PREVIEWED_CHUNK

    def nulls(column: FlatColumn) -> int:
        statistics = group.chunks[leaves[column.name][0]].statistics
        return (statistics and statistics.null_count) or 0

    light = list(filter(is_light, file.column_map.table.columns))
    if len(light) <= _PREVIEW_COLUMNS:
        return light
    light.sort(key=nulls)
    new = [column for column in light if len(column.path) != 1]
    plain = [column for column in light if len(column.path) == 1]
    most_plain = max(_PREVIEW_COLUMNS - len(new), 2)
    return [*plain[:most_plain], *new][:_PREVIEW_COLUMNS]


def _rows_with_values(columns: list[vec.Vector], rows: int) -> list[int]:
    """A few rows to preview: one with a value for each column, filled up with the first rows."""
    chosen: list[int] = []
    for column in columns:
        valid = column.valid
        if valid is not None and valid.any() and not valid[chosen].any():
            chosen.append(int(valid.argmax()))
    first_rows = [row for row in range(min(rows, _PREVIEW_ROWS)) if row not in chosen]
    return sorted(chosen + first_rows[: max(_PREVIEW_ROWS - len(chosen), 0)])


def _cells(values: vec.Vector, field: Node, rows: list[int]) -> list[str | None]:
    """A column's values in these rows as JSON text, which shows every type exactly."""
    taken = vec.take(values, field, np.array(rows, dtype=np.int64))
    texts = (text.decode(errors="replace") for text in to_json(taken, field).to_pylist())
    return [None if text == "null" else short(text, _LONGEST_CELL) for text in texts]
