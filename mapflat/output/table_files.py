"""The cells of a flat table, read from the files that share its columns."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Sequence
from functools import cached_property, partial

import pyarrow as pa

from mapflat.flatten.columns import FlatColumn, FlatTable, Read
from mapflat.flatten.retype import as_source
from mapflat.output.flat_file import FlatFile
from mapflat.output.row_group_readers import LargeGroupReader, SmallGroupsReader
from mapflat.parquet import vector as vec
from mapflat.parquet.conform import conform, raw_leaf, validity
from mapflat.parquet.encoder import Cells
from mapflat.parquet.julian import Calendar
from mapflat.parquet.schema import ANY_LEAF, Node
from mapflat.parquet.vector import Vector
from mapflat.tuning import DEFAULT_TUNING, Tuning

# Gives columns of one type, end to end.
_ReadByName = Callable[..., Vector]


def _vector(array: pa.Array, field: Node) -> Vector:
    if field.kind != "leaf":
        return _conformed(array, field)
    leaf = raw_leaf(array, field.scalar)
    return leaf.with_data(leaf.data, validity(array))


def _conformed(array: pa.Array, field: Node) -> Vector:
    return conform(array, field, field, Calendar(), (field.name,))


def _stacking_reader(files: Sequence[FlatFile], group: int, wanted: list[str]) -> _ReadByName:
    """Reads one row group of each file as one run of rows."""
    fields = files[0].footer.schema.columns
    stacked = SmallGroupsReader(files, group, wanted)
    others = [name for name in wanted if name not in stacked.names]
    by_file = [LargeGroupReader(file, group, others) for file in files] if others else []

    def read(*names: str) -> Vector:
        field = fields[names[0]]
        if stacked.names.issuperset(names):
            return _vector(stacked.read(*names), field)
        arrays = []
        for name in names:
            if name in stacked.names:
                arrays.append(stacked.read(name))
            else:
                arrays += [reader.read(name) for reader in by_file]
        return vec.concat([_conformed(array, field) for array in arrays], field)

    return read


def joined_table(splits: Sequence[FlatTable]) -> FlatTable:
    """A table with the columns of all the folders that it is split among."""
    first = splits[0]
    if len(splits) == 1:
        return first
    columns = {column.name: column for table in splits for column in table.columns}
    return FlatTable(first.name, first.root, tuple(columns.values()), first.containers)


class TableFiles:
    """The same rows of one table: one file, or several where the table was split by columns.

    A `wider` table is that of newer files beside these. Columns that only it has are read as null.
    """

    def __init__(
        self,
        files: Sequence[FlatFile],
        wider: FlatTable | None = None,
        *,
        tuning: Tuning = DEFAULT_TUNING,
    ) -> None:
        self.files = files
        self._wider = wider
        self._tuning = tuning

    @cached_property
    def table(self) -> FlatTable:
        return self._wider or joined_table([file.column_map.table for file in self.files])

    @property
    def row_groups(self) -> list[int]:
        """The number of rows in each."""
        return [group.num_rows for group in self.files[0].meta.row_groups]

    def cells(
        self,
        group: int,
        fields: Collection[str] | None = None,
        following: Sequence[TableFiles] = (),
        *,
        skipped: Collection[str] = (),
    ) -> Read:
        """A function that reads each column of these top-level fields once, but for `skipped` ones.

        The same row group of each of the `following` files, of the same table, adds its rows.
        """

        def is_wanted(column: FlatColumn) -> bool:
            in_fields = fields is None or column.path[0] in fields
            return in_fields and column.name not in skipped

        readers: dict[str, _ReadByName] = {}
        for files in zip(self.files, *(other.files for other in following), strict=True):
            columns = files[0].column_map.table.columns
            wanted = [column.name for column in columns if column.path and is_wanted(column)]
            if wanted:
                readers.update(dict.fromkeys(wanted, self._reader(files, group, wanted)))
        return partial(self._read, readers | self._readers_of_nulls(group))

    def few_cells(self, group: int, names: Collection[str]) -> Read:
        """The same for a few columns, which spares pyarrow the footer of all the others."""
        readers: dict[str, _ReadByName] = {}
        for file in self.files:
            wanted = [field.name for field in file.fields if field.name in names]
            if wanted:
                readers.update(dict.fromkeys(wanted, _stacking_reader([file], group, wanted)))
        return partial(self._read, readers)

    def _reader(self, files: Sequence[FlatFile], group: int, wanted: list[str]) -> _ReadByName:
        if files[0].meta.row_groups[group].num_rows < self._tuning.short_column_rows:
            return _stacking_reader(files, group, wanted)
        (file,) = files  # only small row groups are read together
        large = LargeGroupReader(file, group, wanted)
        fields = file.footer.schema.columns
        return lambda *names: _vector(large.read(*names), fields[names[0]])

    def _readers_of_nulls(self, group: int) -> dict[str, _ReadByName]:
        """For the columns that only the wider table has."""
        if not self._wider:
            return {}
        stored = {field.name for file in self.files for field in file.fields}
        lacking = {field.name: field for field in self._wider.fields if field.name not in stored}

        def read_nulls(*names: str) -> Vector:
            return vec.nulls(lacking[names[0]], self.row_groups[group] * len(names))

        return dict.fromkeys(lacking, read_nulls)

    def _read(self, readers: dict[str, _ReadByName], *columns: FlatColumn) -> Vector:
        """Columns of one type, end to end, in the type that the source had."""
        by_reader = itertools.groupby([column.name for column in columns], readers.__getitem__)
        cells = vec.concat([reader(*names) for reader, names in by_reader], ANY_LEAF)
        first = columns[0]
        if first.stored is None:
            return cells
        node = self.table.branch(*first.path).node
        _, stored = vec.without_nulls(cells, ANY_LEAF)
        restored = as_source(Cells(None, stored), node.scalar, first.stored)
        return vec.spread(restored.values, node, cells.valid)


def read_column(file: FlatFile, group: int, name: str) -> Vector:
    return _stacking_reader([file], group, [name])(name)
