"""The files that hold the same source rows, opened together."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Sequence
from functools import cached_property

from mapflat.errors import RefusedError
from mapflat.flatten.columns import FlatTable
from mapflat.flatten.growth import fields_to_encode_again
from mapflat.ledger.manifest import MAIN_FOLDER, MAIN_TABLE, OutputFile, RowGroups, RowNumbers
from mapflat.ledger.store import folder_of
from mapflat.output.column_map import ColumnMap
from mapflat.output.flat_file import FlatFile
from mapflat.output.table_files import TableFiles, joined_table
from mapflat.storage import Entry, Location

# A table's files that have a row group, and its number in them.
GroupPlace = tuple[TableFiles, int]


class FlatFileSet:
    """A file set whose footers have been read.

    `files` has one file for each of the dataset's folders; in format 1 it can have several.
    `first_rows` numbers the rows of a format 1 folder that has no column of row numbers.
    """

    def __init__(
        self, files: dict[str, list[FlatFile]], first_rows: dict[str, int] | None = None
    ) -> None:
        self.files = files
        self._first_rows = first_rows or {}
        self._wider: dict[str, FlatTable] = {}

    @classmethod
    def open(
        cls,
        main_folder: Location,
        files: Sequence[OutputFile],
        first_rows: dict[str, int] | None = None,
        *,
        read_whole: bool = False,
    ) -> FlatFileSet:
        """The files that a manifest lists."""
        opened: dict[str, list[FlatFile]] = {}
        for file in files:
            location = folder_of(main_folder, file.suffix) / file.path
            entry = Entry(file.path, file.size, file.stamp, 0)
            flat_file = FlatFile(location, entry, read_whole=read_whole)
            if read_whole:  # the column map then comes out of this, and not of a pass of its own
                flat_file.meta  # noqa: B018
            opened.setdefault(file.suffix, []).append(flat_file)
        return cls(opened, first_rows)

    def as_read_beside(self, newest: FlatFileSet) -> FlatFileSet:
        """The set as a table's readers see it: with the newest set's columns, the new ones null."""
        if not self.is_narrower_form_of(newest):
            raise RefusedError(
                f"its columns do not fit those of {newest.main_file.location.url}",
                "Restore the table to mapflat's last commit.",
                self.main_file.location.url,
            )
        widened = FlatFileSet(self.files, self._first_rows)
        widened._wider = {name: files[0].table for name, files in newest.table_files.items()}
        return widened

    def is_narrower_form_of(self, other: FlatFileSet) -> bool:
        """Whether its rows keep their meaning under the other set's columns."""
        if self.column_map.folders != other.column_map.folders:
            return False
        return all(_is_narrower(self._splits(table), other._splits(table)) for table in self.tables)

    def _splits(self, table: str) -> tuple[FlatTable, ...]:
        """The columns that a table has in each of its folders."""
        return tuple(self.files[suffix][0].column_map.table for suffix in self.suffixes(table))

    @property
    def main_file(self) -> FlatFile:
        return self.files[MAIN_FOLDER][0]

    @property
    def column_map(self) -> ColumnMap:
        return self.main_file.column_map

    @property
    def tables(self) -> list[str]:
        """The main table, then the exploded columns."""
        return list(dict.fromkeys(self.column_map.folders.values()))

    def suffixes(self, table: str) -> list[str]:
        return [suffix for suffix, name in self.column_map.folders.items() if name == table]

    @cached_property
    def table_files(self) -> dict[str, list[TableFiles]]:
        """By table, its files in row order."""
        by_table = {}
        for table in self.tables:
            splits = [self.files[suffix] for suffix in self.suffixes(table)]
            if len({len(files) for files in splits}) > 1:
                raise _mismatched(self.main_file)
            by_table[table] = [
                TableFiles(files, self._wider.get(table)) for files in zip(*splits, strict=True)
            ]
        return by_table

    def _stored_groups(self, table: str) -> list[GroupPlace]:
        return [
            (files, number)
            for files in self.table_files[table]
            for number in range(len(files.row_groups))
        ]

    @cached_property
    def row_groups(self) -> RowGroups:
        """By table, the numbers of the rows that go with each row group of the main table."""
        if not self.column_map.is_format_1:
            return self.column_map.row_groups
        main_groups = self._numbered(MAIN_TABLE)
        row_groups = {MAIN_TABLE: tuple(main_groups)}
        for table in self.tables:
            if table != MAIN_TABLE:
                row_groups[table] = self._beside_parents(table, main_groups)
        return row_groups

    def _beside_parents(self, table: str, parents: list[RowNumbers]) -> tuple[RowNumbers, ...]:
        """For each of the main table's row groups, the rows of a format 1 child table."""
        position_of = {parent.first: position for position, parent in enumerate(parents)}
        first_rows = sorted(position_of)
        aligned = [RowNumbers(0, 0)] * len(parents)
        for place, numbers in zip(self._stored_groups(table), self._numbered(table), strict=True):
            parent_row = _least_value(place, self._parent_column(table))
            groups_begun = bisect.bisect_right(first_rows, parent_row)
            if not groups_begun:
                continue
            position = position_of[first_rows[groups_begun - 1]]
            parent = parents[position]
            if parent_row < parent.first + parent.rows:
                aligned[position] = numbers
        return tuple(aligned)

    def _parent_column(self, table: str) -> str:
        """The column of a child table that has the number of each item's parent row."""
        flat = self.table_files[table][0].table
        return flat.branch(flat.root.children[0].name).columns["value"].name

    def _numbered(self, table: str) -> list[RowNumbers]:
        """The numbers of a format 1 table's row groups, which only their statistics record."""
        row_column = self.table_files[table][0].table.branch().columns.get("row")
        next_row = self._first_rows.get(self.suffixes(table)[0], 0)
        numbered = []
        for files, number in self._stored_groups(table):
            if row_column:
                next_row = _least_value((files, number), row_column.name)
            numbered.append(RowNumbers(next_row, files.row_groups[number]))
            next_row += files.row_groups[number]
        return numbered

    @cached_property
    def _places(self) -> dict[str, dict[int, GroupPlace]]:
        places: dict[str, dict[int, GroupPlace]] = {}
        for table in self.tables:
            with_rows = [n for n, numbers in enumerate(self.row_groups[table]) if numbers.rows]
            stored = self._stored_groups(table)
            if self.column_map.is_format_1 and table != MAIN_TABLE:
                # Only some of a partition's main files may be open, beside all its child files.
                wanted = {self.row_groups[table][n] for n in with_rows}
                numbered = zip(stored, self._numbered(table), strict=True)
                stored = [place for place, numbers in numbered if numbers in wanted]
            stored_rows = [files.row_groups[number] for files, number in stored]
            if stored_rows != [self.row_groups[table][n].rows for n in with_rows]:
                raise _mismatched(self.main_file)
            places[table] = dict(zip(with_rows, stored, strict=True))
        return places

    def place_of(self, table: str, group: int) -> GroupPlace | None:
        """Where a table has the rows that go with a row group of the main table, if it has any."""
        return self._places.get(table, {}).get(group)


# A table's files come in long runs that have the same columns.
@functools.lru_cache(maxsize=8)
def _is_narrower(old_splits: tuple[FlatTable, ...], new_splits: tuple[FlatTable, ...]) -> bool:
    for old, new in zip(old_splits, new_splits, strict=True):
        meanings = {(column.name, column.path, column.role) for column in new.columns}
        has_columns = all(
            (column.name, column.path, column.role) in meanings for column in old.columns
        )
        if not has_columns or not set(old.fields) <= set(new.fields):
            return False
    return not fields_to_encode_again(joined_table(old_splits), joined_table(new_splits))


def _least_value(place: GroupPlace, column: str) -> int:
    """The least value of an integer column in a row group, by its statistics."""
    table_files, group = place
    file = next(file for file in table_files.files if column in file.footer.schema.leaves)
    chunk = file.meta.row_groups[group].chunks[file.footer.schema.leaves[column].start]
    if not chunk.statistics or chunk.statistics.min_value is None:
        raise _mismatched(file)
    return int.from_bytes(chunk.statistics.min_value, "little", signed=True)


def _mismatched(file: FlatFile) -> RefusedError:
    return RefusedError(
        "the row groups of this file and its siblings are not those that mapflat wrote",
        "Restore the files from a backup.",
        file.location.url,
    )
