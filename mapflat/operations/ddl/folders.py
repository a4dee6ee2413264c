"""A flat dataset's folders, each with the name and the columns that a target gives it."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from mapflat.config.settings import Format
from mapflat.errors import RefusedError
from mapflat.flatten.columns import FlatColumn, FlatTable
from mapflat.flatten.split import excess_of
from mapflat.operations.ddl.records import TableDdl
from mapflat.output.flat_dataset import FlatDataset
from mapflat.output.table_files import read_column
from mapflat.parquet import types
from mapflat.parquet.schema import Node
from mapflat.sources.folder.files import has_parquet_name
from mapflat.storage import Location
from mapflat.table_logs import format_of
from mapflat.targets.catalog import Target
from mapflat.targets.names import as_word, fit_name
from mapflat.targets.types import is_safe_name, may_be_rounded, sql_type

_PROBLEMS_SHOWN = 3
_GLOB_CHARACTERS = "*?[]{}\\"


class SqlFolder(Struct, frozen=True, kw_only=True, dict=True):
    """The files of one table. A dataset has several where it was split or has child tables."""

    name: tuple[str, ...]  # with its schema's, if it has one
    is_main: bool
    place: Location
    url: str
    table: FlatTable
    partition_fields: tuple[Node, ...]

    @property
    def short_name(self) -> str:
        """Its table's name without the schema's."""
        return self.name[-1]

    def ddl(
        self,
        statements: Sequence[str],
        notes: Sequence[str],
        *,
        kind: Literal["table", "view"] = "table",
        warnings: Sequence[str] = (),
    ) -> TableDdl:
        """The record of these statements for its table or view."""
        return TableDdl(
            name=self.short_name,
            location=self.url,
            columns=len(self.table.columns),
            statements=tuple(statements),
            notes=tuple(notes),
            kind=kind,
            warnings=tuple(warnings),
        )

    @property
    def partition_keys(self) -> tuple[str, ...]:
        return tuple(field.name for field in self.partition_fields)

    @property
    def typed_partitions(self) -> list[Node]:
        """The partition keys that `partition_types` makes other than strings."""
        return [field for field in self.partition_fields if field.scalar != types.STRING]

    @functools.cached_property
    def format(self) -> Format:
        return format_of(self.place)

    @property
    def is_table(self) -> bool:
        """Whether it has a Delta Lake or Iceberg log."""
        return self.format != "parquet"

    @property
    def row_number(self) -> str:
        """The column on which the parts of a split table are joined."""
        return next(column.name for column in self.table.columns if column.role == "row")


class SqlNames:
    """Gives out names for tables and views that fit a target, each one only once."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def claim(self, target: Target, wanted: str) -> str:
        word = as_word(wanted)
        if target.in_place:  # a Hive metastore takes nothing else
            word = re.sub(r"\W", "_", word, flags=re.ASCII)
        while fit_name(target, word).casefold() in self._taken:
            word += "_"
        name = fit_name(target, word)
        self._taken.add(name.casefold())
        return name


def without_extension(dataset: str) -> str:
    if not has_parquet_name(dataset):
        return dataset
    return re.sub(r"\.(parquet|parq|pqt?)(\.\w+)?$", "", dataset, flags=re.IGNORECASE)


def table_for(target: Target, flat: FlatDataset, suffix: str) -> FlatTable:
    """A folder's columns. A timestamp that the target would round is declared as its count."""
    table = flat.first_file(suffix).column_map.table
    doubtful = [
        column for column in table.columns if may_be_rounded(target, table.field(column).scalar)
    ]
    if not doubtful or flat.format != "parquet":  # a table's log declares its types
        return table
    too_fine = _with_finer_digits(flat, suffix, table, doubtful)
    columns = (replace(c, stored=types.INT64) if c in too_fine else c for c in table.columns)
    return replace(table, columns=tuple(columns))


def _with_finer_digits(
    flat: FlatDataset, suffix: str, table: FlatTable, columns: list[FlatColumn]
) -> set[FlatColumn]:
    """The timestamp columns that have a digit below the millisecond in any row."""
    position = flat.suffixes(table.name).index(suffix)
    too_fine: set[FlatColumn] = set()
    for files in flat.table_files(table.name):
        for group in range(len(files.row_groups)):
            for column in set(columns) - too_fine:
                leaf = read_column(files.files[position], group, column.name)
                ticks = leaf.data if leaf.valid is None else leaf.data[leaf.valid]
                per_millisecond = types.TICKS_PER_SECOND[table.field(column).scalar.unit] // 1000
                if (ticks % per_millisecond).any():
                    too_fine.add(column)
    return too_fine


def require_fit(target: Target, folders: list[SqlFolder]) -> None:
    """Refuse files that the target's tables would not take, or would read wrongly."""
    if target.in_place:
        _require_readable_in_place(target, folders)
    problems = [problem for folder in folders for problem in _misfits(target, folder.table)]
    if problems:
        more = (
            f"; and {len(problems) - _PROBLEMS_SHOWN:,} more"
            if len(problems) > _PROBLEMS_SHOWN
            else ""
        )
        raise RefusedError(
            f"the files do not fit {target.name}: {'; '.join(problems[:_PROBLEMS_SHOWN])}{more}",
            f"Migrate the dataset again with --target {target.name}.",
        )


def _misfits(target: Target, table: FlatTable) -> list[str]:
    problems = []
    for field in table.fields:
        # A target that folds names to lower case finds their columns all the same.
        if fit_name(target, field.name) not in (field.name, field.name.lower()):
            problems.append(f"it does not allow the name {field.name!r}")
        if not sql_type(target, field):
            problems.append(f"it does not read {field.name!r}, which is {field}, exactly")
    if not problems and (limit := excess_of(target, table)):
        problems.append(f"{len(table.columns):,} columns pass its limit of {limit}")
    return problems


def _require_readable_in_place(target: Target, folders: list[SqlFolder]) -> None:
    for folder in folders:
        if any(character in folder.url for character in _GLOB_CHARACTERS):
            raise RefusedError(
                f"{target.name} would take {folder.url} for a pattern, "
                "and might read other folders",
                f"Copy the dataset to a path without any of {' '.join(_GLOB_CHARACTERS)}.",
            )
        names = {column.name.casefold() for column in folder.table.columns}
        for key in folder.partition_keys:
            if key.casefold() in names or not is_safe_name(key):
                raise RefusedError(
                    f"{target.name} cannot take the partition folder {key!r} as one more column",
                    "Migrate with fold_partitions = true, or rename a column that has its name.",
                )
