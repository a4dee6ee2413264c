"""What one worker compares: some top-level columns of some parts."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from msgspec import Struct

from mapflat.config import Settings
from mapflat.execution.capacity import Capacity
from mapflat.flatten.tables import carried_columns
from mapflat.ledger.manifest import MAIN_TABLE
from mapflat.parquet.schema import Node
from mapflat.pipeline.discover.footers import BYTES_PER_VALUE
from mapflat.pipeline.discover.stage import SourceSchema
from mapflat.storage import Location
from mapflat.verification.arrays import Numbers, first_true
from mapflat.verification.selection import RowRuns, SelectedRows
from mapflat.verification.slice_state import SliceState
from mapflat.verification.verdict import Difference


class ComparisonTask(Struct, frozen=True, kw_only=True, dict=True):
    folder: Location  # of the source
    source: SourceSchema
    tables: dict[str, SelectedRows]
    settings: Settings
    capacity: Capacity
    folded_keys: tuple[str, ...]  # the Hive keys that became columns
    fields: dict[str, Node]  # the columns to compare, as the column map has them
    checks_row_numbers: bool  # those of the main table
    first_row: int = 0  # of the task's parts, among all that are compared
    joins_tiny_parts: bool = False
    # Where parts are joined, one of their tasks has DuckDB read the footers and count the rows.
    counts_source_rows: bool = True
    # Set once DuckDB has run out of memory on the task's one column.
    has_large_rows: bool = False
    # Set where `fields` has only a slice of that column.
    sliced: SliceState | None = None

    @property
    def main(self) -> SelectedRows:
        return self.tables[MAIN_TABLE]

    @property
    def duckdb_memory(self) -> int:
        """What is planned for DuckDB. The rest of a unit's memory is for comparing a batch."""
        return self.capacity.unit_memory * 3 // 4

    @cached_property
    def partitions(self) -> RowRuns:
        """A run for each part of the source."""
        return RowRuns.of((part.partition, part.rows) for part in self.source.parts)

    def is_exploded(self, name: str) -> bool:
        return name != MAIN_TABLE and name in self.tables

    def value_count(self, name: str) -> int:
        """About how many values a source column has. A map's key and value count as one."""
        return self.source.decoded_sizes.get(name, 0) // BYTES_PER_VALUE // 2

    @property
    def values_per_row(self) -> int:
        """About how many values a source row has in the columns to compare."""
        return sum(map(self.value_count, self.fields)) // max(self.source.rows, 1)

    def carried_by(self, name: str) -> list[Node]:
        """The main table's columns that the child table of a column repeats, if it has one."""
        if not self.is_exploded(name):
            return []
        return carried_columns(self.tables[name].table.root, self.main.table.root)

    @cached_property
    def fields_to_read(self) -> dict[str, Node]:
        """The columns to compare, and those that their child tables carry."""
        carried = {node.name: node for name in self.fields for node in self.carried_by(name)}
        return carried | self.fields

    def misplaced(self, table: str, source_rows: Numbers, flat_rows: Numbers) -> Difference | None:
        """The first of a table's rows that is not in the Hive folders of its source row."""
        partitions = self.tables[table].partitions
        if not self.source.partition_keys and not partitions.labels.any():
            return None
        actual = partitions.labels_at(flat_rows)
        if self.folded_keys:
            expected = np.full(len(flat_rows), "", object)
        else:
            expected = self.partitions.labels_at(source_rows)
        index = first_true(expected != actual)
        if index is None:
            return None
        return Difference(
            row=int(source_rows[index]),
            column="",
            path="the Hive folder" if table == MAIN_TABLE else f"the Hive folder of {table}",
            source=expected[index] or "none",
            output=actual[index] or "none",
        )
