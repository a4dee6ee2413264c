"""The cells of a flat table, read from the files that share its columns."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import cached_property

import pyarrow as pa

from mapflat.flatten.columns import FlatColumn, FlatTable, Read
from mapflat.flatten.retype import as_source
from mapflat.output.flat_file import FlatFile
from mapflat.output.groups import LargeGroup, SmallGroups
from mapflat.parquet import vector as vec
from mapflat.parquet.conform import conform, raw_leaf, validity
from mapflat.parquet.encoder import Cells
from mapflat.parquet.julian import Calendar
from mapflat.parquet.schema import ANY_LEAF, Node
from mapflat.parquet.vector import Vector
from mapflat.tuning import DEFAULT_TUNING, Tuning


def _vector(array: pa.Array, field: Node) -> Vector:
    if field.kind != "leaf":
        return _conformed(array, field)
    leaf = raw_leaf(array, field.scalar)
    return leaf.with_data(leaf.data, validity(array))


def _conformed(array: pa.Array, field: Node) -> Vector:
    return conform(array, field, field, Calendar(), (field.name,))


def _reader(
    files: Sequence[FlatFile],
    group: int,
    wanted: list[str],
    tuning: Tuning,
    *,
    are_few: bool = False,
) -> Callable[..., Vector]:
    """Reads columns of one type by name, end to end. Several files must be small ones.

    Where the columns `are_few`, pyarrow is spared the footer of all the others.
    """
    fields = files[0].footer.schema.columns
    if files[0].meta.row_groups[group].num_rows >= tuning.short_column_rows and not are_few:
        (large,) = (LargeGroup(file, group, wanted) for file in files)
        return lambda *names: _vector(large.read(*names), fields[names[0]])
    stacked = SmallGroups(files, group, wanted)
    rest = [name for name in wanted if name not in stacked.names]
    each = [LargeGroup(file, group, rest) for file in files if rest]

    def read(*names: str) -> Vector:
        field = fields[names[0]]
        if stacked.names.issuperset(names):
            return _vector(stacked.read(*names), field)
        arrays = (
            reader.read(name)
            for name in names
            for reader in ([stacked] if name in stacked.names else each)
        )
        return vec.concat([_conformed(array, field) for array in arrays], field)

    return read


def joined_table(splits: Sequence[FlatTable]) -> FlatTable:
    """A table with the columns of all the folders that it is split among."""
    first = splits[0]
    if len(splits) == 1:
        return first
    columns = {column.name: column for table in splits for column in table.columns}
    return FlatTable(first.name, first.root, tuple(columns.values()), first.containers)


class Segment:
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
        fields: set[str] | None = None,
        following: Sequence[Segment] = (),
        names: set[str] | None = None,
    ) -> Read:
        """A function that reads each column once, of those from `fields` or with `names`.

        The same row group of each `following` segment, of the same table, adds its rows.
        """
        readers: dict[str, Callable[..., Vector]] = {}
        for files in zip(self.files, *(other.files for other in following), strict=True):
            columns = (c for c in files[0].column_map.table.columns if c.path)
            wanted = [c.name for c in columns if fields is None or c.path[0] in fields]
            if names is not None:
                wanted = [name for name in wanted if name in names]
            if wanted:
                reader = _reader(files, group, wanted, self._tuning, are_few=names is not None)
                readers.update(dict.fromkeys(wanted, reader))

        def read_nulls(*names: str) -> Vector:
            return vec.nulls(lacking[names[0]], self.row_groups[group] * len(names))

        wider_fields = self._wider.fields if self._wider else ()
        own_names = {field.name for file in self.files if wider_fields for field in file.fields}
        lacking = {field.name: field for field in wider_fields if field.name not in own_names}
        readers.update(dict.fromkeys(lacking, read_nulls))

        def read(*columns: FlatColumn) -> Vector:
            first = columns[0]
            runs = itertools.groupby((column.name for column in columns), readers.__getitem__)
            values = vec.concat([reader(*own) for reader, own in runs], ANY_LEAF)
            if first.stored is None:
                return values
            node, stored = (
                self.table.branch(*first.path).node,
                vec.without_nulls(values, ANY_LEAF)[1],
            )
            own = as_source(Cells(None, stored), node.scalar, first.stored)
            return vec.spread(own.values, node, values.valid)

        return read


def read_column(file: FlatFile, group: int, name: str) -> Vector:
    return _reader([file], group, [name], DEFAULT_TUNING)(name)
