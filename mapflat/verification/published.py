"""The published files of a dataset, once their footers are known to agree with each other.

It reads their footers, and the chunks that are said to be all null.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from mapflat.config import Settings
from mapflat.flatten.columns import Container, FlatColumn, FlatTable
from mapflat.ledger.manifest import MAIN_FOLDER, MAIN_TABLE, RowNumbers, RowRange
from mapflat.ledger.store import folder_of
from mapflat.output.flat_file import FlatFile
from mapflat.output.flat_file_set import FlatFileSet
from mapflat.parquet import wire
from mapflat.parquet.schema import Node
from mapflat.storage import Location
from mapflat.table_logs.file_names import batch_of
from mapflat.verification.engine import VECTOR_ROWS, SizedFile
from mapflat.verification.null_chunks import NullChunkChecker
from mapflat.verification.verdict import MismatchError

# By name, the position of each column in a file.
Positions = dict[str, int]

_WORTH_MEASURING = 16 << 20


class StoredSizes(NamedTuple):
    """How large one table is in some files. Sizes are in bytes, before compression."""

    rows: int
    value_size: int  # without the bit for each cell that may tell whether it is null
    chunks: int
    largest_row_group: int
    may_have_long_strings: bool  # which a dictionary would hide from `value_size`
    # The columns in which that could be much, so that they are measured before they are read.
    swelling_columns: frozenset[str]

    @classmethod
    def total(cls, sizes: list[StoredSizes]) -> StoredSizes:
        return cls(
            rows=sum(summand.rows for summand in sizes),
            value_size=sum(summand.value_size for summand in sizes),
            chunks=sum(summand.chunks for summand in sizes),
            largest_row_group=max((summand.largest_row_group for summand in sizes), default=0),
            may_have_long_strings=any(summand.may_have_long_strings for summand in sizes),
            swelling_columns=frozenset().union(*(summand.swelling_columns for summand in sizes)),
        )


class PublishedSet(Struct, frozen=True, kw_only=True):
    """What the footers of one file set say. Far less than the footers themselves is kept."""

    version: str
    path: str  # of its first main file
    partition: str
    ranges: tuple[RowRange, ...]  # none in format 1
    # By the suffix of the folder.
    files: dict[str, list[SizedFile]]
    positions: dict[str, Positions]
    # By table.
    sizes: dict[str, StoredSizes]
    row_numbers: dict[str, list[RowNumbers]]

    @property
    def key(self) -> tuple[str, str]:
        """The same as that of the ledger's record of the set."""
        return self.version, self.path

    def rows(self, table: str = MAIN_TABLE) -> int:
        return self.sizes[table].rows


class PublishedFiles(Struct, frozen=True, kw_only=True):
    sets: list[PublishedSet]
    tables: dict[str, FlatTable]  # the main table, then the exploded columns
    suffixes: dict[str, list[str]]  # of each table's folders
    # It has all columns. Only a Delta Lake or Iceberg table has older sets that lack some.
    newest: PublishedSet | None


def read_published(
    output: Location, file_sets: Iterable[FlatFileSet], settings: Settings
) -> PublishedFiles:
    """Raises MismatchError where the footers contradict each other, or the settings."""
    # A folder's files all have one schema, and so do those that one run wrote to a table.
    first_of_run: dict[int, FlatFileSet] = {}
    summary_of_run: dict[int, PublishedSet] = {}
    null_chunks = NullChunkChecker()
    sets = []
    for file_set in file_sets:
        run = batch_of(file_set.main_file.location.name) or 0
        first = first_of_run.setdefault(run, file_set)
        _check_set(output, file_set, first, settings)
        for file in itertools.chain.from_iterable(file_set.files.values()):
            null_chunks.check(file)
        positions = _positions(file_set) if first is file_set else summary_of_run[run].positions
        sets.append(_summary(output, file_set, positions))
        summary_of_run.setdefault(run, sets[-1])
    if not sets:
        return PublishedFiles(sets=[], tables={}, suffixes={}, newest=None)

    last_run = max(first_of_run)
    newest = first_of_run.pop(last_run)
    tables = {name: _checked_table(newest, name) for name in newest.tables}
    for older in first_of_run.values():
        for name in older.tables:
            _checked_table(older, name)
        if not older.is_narrower_form_of(newest):
            raise _other_schema(older.main_file, newest.main_file)
    for name, table in tables.items():
        if "row" in table.branch().columns:
            _require_distinct_numbers(sets, name)
    return PublishedFiles(
        sets=sets,
        tables=tables,
        suffixes={name: newest.suffixes(name) for name in tables},
        newest=summary_of_run[last_run],
    )


def source_fields(tables: dict[str, FlatTable]) -> dict[str, Node]:
    """The top-level source columns that the output stands for, exploded ones nested again."""
    fields = {node.name: node for node in tables[MAIN_TABLE].root.children}
    for name, table in tables.items():
        if name == MAIN_TABLE:
            continue
        _parent_row, key, item, *_carried = table.root.children
        if key.name == "index":
            fields[name] = replace(fields[name], kind="list", children=(item,))
        else:
            fields[name] = replace(fields[name], kind="map", children=(key, item))
    return fields


def _positions(file_set: FlatFileSet) -> dict[str, Positions]:
    positions = {}
    for suffix, files in file_set.files.items():
        positions[suffix] = {node.name: number for number, node in enumerate(files[0].fields)}
    return positions


def _summary(
    output: Location, file_set: FlatFileSet, positions: dict[str, Positions]
) -> PublishedSet:
    files = {}
    for suffix, opened in file_set.files.items():
        files[suffix] = [SizedFile(file.location, file.size) for file in opened]
    row_numbers = {}
    for table, row_groups in file_set.row_groups.items():
        row_numbers[table] = [numbers for numbers in row_groups if numbers.rows]
    column_map = file_set.column_map
    return PublishedSet(
        version=column_map.version,
        path=_path_within(file_set.main_file, folder_of(output, MAIN_FOLDER)),
        partition=column_map.partition,
        ranges=column_map.ranges,
        files=files,
        positions=positions,
        sizes={table: _sizes(file_set, table) for table in file_set.tables},
        row_numbers=row_numbers,
    )


def _sizes(file_set: FlatFileSet, table: str) -> StoredSizes:
    folders = [file_set.files[suffix] for suffix in file_set.suffixes(table)]
    row_groups = []
    for file in itertools.chain.from_iterable(folders):
        row_groups += file.meta.row_groups
    sizes = [max(group.uncompressed_size, 0) for group in row_groups]
    cells = sum(group.num_rows * len(group.columns) for group in row_groups)
    unbounded = [chunk for group in row_groups for chunk in group.chunks if _is_unbounded(chunk)]
    return StoredSizes(
        rows=sum(file.meta.num_rows for file in folders[0]),
        value_size=max(sum(sizes) - cells // 8, 0),
        chunks=sum(len(group.columns) for group in row_groups),
        largest_row_group=max(sizes, default=0) * len(folders),
        may_have_long_strings=bool(unbounded),
        swelling_columns=frozenset(chunk.path[0] for chunk in unbounded if _may_swell(chunk)),
    )


def _is_unbounded(chunk: wire.ColumnMetaData) -> bool:
    """Whether it has strings but no bounds, as when those would be long. It only sizes batches."""
    has_bounds = chunk.statistics and chunk.statistics.max_value is not None
    return chunk.type == wire.Physical.BYTE_ARRAY and not has_bounds and _value_count(chunk) != 0


def _may_swell(chunk: wire.ColumnMetaData) -> bool:
    """Whether a flat column would be large if each row had a string as long as its dictionary."""
    has_dictionary = bool(chunk.dictionary_offset)
    largest_vector = min(_value_count(chunk), VECTOR_ROWS) * chunk.uncompressed_size
    return len(chunk.path) == 1 and has_dictionary and largest_vector >= _WORTH_MEASURING


def _value_count(chunk: wire.ColumnMetaData) -> int:
    nulls = chunk.statistics.null_count if chunk.statistics else None
    return chunk.num_values - (nulls or 0)


def _checked_table(file_set: FlatFileSet, name: str) -> FlatTable:
    """A table with the columns of all its folders, provided that their column maps agree."""
    table_files = file_set.table_files[name][0]
    table = table_files.table
    by_folder = [file.column_map.table for file in table_files.files]
    if any(other.root != table.root for other in by_folder):
        raise MismatchError("the folders of one table have different column maps")
    # Two folders that gave one name different meanings would hide a column from the comparison.
    if {column for other in by_folder for column in other.columns} != set(table.columns):
        raise MismatchError("the folders of one table give one name to different columns")
    if len({(column.path, column.role) for column in table.columns}) < len(table.columns):
        raise MismatchError("the column map has two columns for one value")
    return _with_null_fields(table)


def _with_null_fields(table: FlatTable) -> FlatTable:
    """The table with "null" as the blank of each struct's field that has none.

    A file in which a field is never null does not say what a null would be, but it may lie beside
    a newer file that does.
    """

    def lacks_blank(entry: FlatColumn | Container) -> bool:
        if entry.blank != "absent" or not entry.path:
            return False
        return table.branch(*entry.path[:-1]).node.kind == "struct"

    columns = [
        replace(column, blank="null") if lacks_blank(column) else column for column in table.columns
    ]
    containers = [
        replace(container, blank="null") if lacks_blank(container) else container
        for container in table.containers
    ]
    return FlatTable(table.name, table.root, tuple(columns), tuple(containers))


def _check_set(
    output: Location, file_set: FlatFileSet, first: FlatFileSet, settings: Settings
) -> None:
    """Check a set against itself, and against the first one that must have its schema."""
    if file_set.column_map.folders != first.column_map.folders:
        raise _other_schema(file_set.main_file, first.main_file)
    for suffix, files in file_set.files.items():
        for file in files:
            _check_schema(file, first.files[suffix][0])
            _check_footer(file, folder_of(output, suffix), settings)
    for siblings in itertools.chain.from_iterable(file_set.table_files.values()):
        if len({(file.column_map.partition, file.meta.num_rows) for file in siblings.files}) > 1:
            url = siblings.files[-1].location.url
            raise MismatchError(f"{url} and its sibling files have other rows")
    if set(file_set.row_groups) != set(file_set.tables):
        raise MismatchError(f"{file_set.main_file.location.url} does not number its tables' rows")


def _check_schema(file: FlatFile, first: FlatFile) -> None:
    table = file.column_map.table
    first_table = first.column_map.table
    if file.fields != first.fields:
        raise _other_schema(file, first)
    if table != first_table and _with_null_fields(table) != _with_null_fields(first_table):
        raise _other_schema(file, first)
    if file is first and file.fields != tuple(map(table.field, table.columns)):
        raise MismatchError(f"the columns of {file.location.url} are not those of its column map")


def _check_footer(file: FlatFile, folder: Location, settings: Settings) -> None:
    meta = file.meta
    url = file.location.url
    if meta.key_values.get(settings.version_key.encode()) != settings.version_value.encode():
        raise MismatchError(f"{url} lacks {settings.version_key} = {settings.version_value}")
    if meta.num_rows != sum(group.num_rows for group in meta.row_groups):
        raise MismatchError(f"the row count of {url} is not that of its row groups")
    partition = file.column_map.partition
    if _path_within(file, folder).rpartition("/")[0] != partition:
        raise MismatchError(f"{url} was written for the Hive folder {partition!r}")


def _require_distinct_numbers(sets: list[PublishedSet], table: str) -> None:
    runs = [numbers for file_set in sets for numbers in file_set.row_numbers[table]]
    for before, after in itertools.pairwise(sorted(runs, key=lambda run: run.first)):
        if before.first + before.rows > after.first:
            raise MismatchError(f"two rows have the row number {after.first:,}")


def _path_within(file: FlatFile, folder: Location) -> str:
    return file.location.path.removeprefix(f"{folder.path}/")


def _other_schema(file: FlatFile, first: FlatFile) -> MismatchError:
    return MismatchError(
        f"{file.location.url} has another schema or column map than {first.location.url}"
    )
