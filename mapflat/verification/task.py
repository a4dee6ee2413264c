"""One worker's share of a dataset: some of its top-level columns, in all rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mapflat.config import Settings
from mapflat.execution.capacity import Capacity
from mapflat.flatten.tables import carried_columns
from mapflat.parquet.schema import Node
from mapflat.pipeline.discover.stage import SourceSchema
from mapflat.storage import Location
from mapflat.verification.arrays import Numbers
from mapflat.verification.selection import PublishedTable, Stretches
from mapflat.verification.verdict import Difference


@dataclass(frozen=True)
class Task:
    folder: Location
    source: SourceSchema
    schemas: list[Node]  # of each part
    tables: dict[str, PublishedTable]
    settings: Settings
    capacity: Capacity
    folded: tuple[str, ...]  # the Hive keys that became columns
    fields: dict[str, Node]  # the columns to compare, as the column map has them
    row_numbers: bool  # whether the main table's are this task's to check

    @cached_property
    def partitions(self) -> Stretches:
        return Stretches.of((part.partition, part.rows) for part in self.source.parts)

    def carried_by(self, name: str) -> list[Node]:
        """The main table's columns that the child table of a column repeats, if it has one."""
        if not name or name not in self.tables:
            return []
        return carried_columns(self.tables[name].table.root, self.tables[""].table.root)

    @cached_property
    def fields_to_read(self) -> dict[str, Node]:
        """The columns to compare, and those that their child tables carry."""
        carried = (node for name in self.fields for node in self.carried_by(name))
        return {node.name: node for node in carried} | self.fields

    def misplaced(self, table: str, source_rows: Numbers, rows: Numbers) -> Difference | None:
        """The first of a table's rows that is not in the Hive folders of its source row."""
        if not self.source.partition_keys and not self.tables[table].partitions.names.any():
            return None
        due = np.full(len(rows), "", object) if self.folded else self.partitions.at(source_rows)
        found = self.tables[table].partitions.at(rows)
        for n in np.flatnonzero(due != found)[:1]:
            path = f"the Hive folder{f' of {table}' if table else ''}"
            return Difference(int(source_rows[n]), "", path, due[n] or "none", found[n] or "none")
        return None
