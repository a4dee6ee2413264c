"""The output folders of a dataset: one for each table, or several where a target needs it split."""

from __future__ import annotations

from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from mapflat.flatten.columns import FlatColumn, FlatTable
from mapflat.flatten.growth import promoted_paths
from mapflat.flatten.name_style import clean
from mapflat.flatten.naming import NameHistory, Naming, assign_names
from mapflat.flatten.split import excess_of, split
from mapflat.flatten.survey import Survey
from mapflat.flatten.tables import Table
from mapflat.ledger.manifest import MAIN_FOLDER, MAIN_TABLE
from mapflat.pipeline.convert.spec import FlattenSpec, Surveys
from mapflat.pipeline.convert.stored_types import with_stored_types
from mapflat.pipeline.discover.published import PublishedSchema
from mapflat.targets.formats import rules_for
from mapflat.targets.names import fit_name

_ROW_NUMBER = FlatColumn("", (), "row")
_LONGEST_TABLE_NAME = 60


class OutputFolder(Struct, frozen=True):
    """One folder of a dataset's output."""

    suffix: str  # is added to the dataset's name
    table: FlatTable  # with this folder's columns only


def plan_folders(
    spec: FlattenSpec,
    tables: list[FlatTable],
    surveys: Surveys,
    given_names: list[Naming],
    published: PublishedSchema | None = None,
) -> tuple[list[OutputFolder], list[Naming]]:
    """The folders, the main one first, and the column names that are new.

    `given_names` are all that the dataset has ever published.
    """
    folders: list[OutputFolder] = []
    new_names: list[Naming] = []
    # A published folder keeps its suffix, whatever tables come before it now.
    old_suffixes = published.column_map.folders if published and not published.rules_changed else {}
    # Readers would show a folder's value under these names. A table refuses such a run instead.
    hidden = set() if spec.settings.placement().is_table else surveys[MAIN_TABLE].unlike_folder
    for table, flat in zip(spec.tables, tables, strict=True):
        history = _history(table, flat, given_names, published, hidden)
        splitter = _Splitter(spec, table, surveys[table.name], history, published)
        # Child tables join on the row number, and a file needs at least one column.
        has_child_tables = table.name == MAIN_TABLE and len(tables) > 1
        is_numbered = has_child_tables or not flat.columns
        stored = with_stored_types(flat, table, published)
        splits, names = splitter.named_splits(stored, is_numbered=is_numbered)
        new_names += names

        kept_suffixes = [suffix for suffix, name in old_suffixes.items() if name == table.name]
        for number, columns in enumerate(splits, 1):
            if number <= len(kept_suffixes):
                suffix = kept_suffixes[number - 1]
            else:
                taken = [*old_suffixes, *(folder.suffix for folder in folders)]
                suffix = _new_suffix(table.name, number, taken)
            folders.append(OutputFolder(suffix, columns))
    return folders, new_names


def _new_suffix(table: str, number: int, taken: list[str]) -> str:
    """A suffix for a table's folder of this number, counted from 1."""
    suffix = MAIN_FOLDER
    if table != MAIN_TABLE:
        suffix += f"__{clean(table)[:_LONGEST_TABLE_NAME]}"
    if number > 1:
        suffix += f"__{number}"
    taken_in_any_case = {other.casefold() for other in taken}
    while suffix.casefold() in taken_in_any_case:
        suffix += "_"
    return suffix


class _Splitter:
    """Names one table's columns, and splits them among as many folders as the target needs."""

    def __init__(
        self,
        spec: FlattenSpec,
        table: Table,
        survey: Survey,
        history: NameHistory,
        published: PublishedSchema | None,
    ) -> None:
        self._spec = spec
        self._table = table
        self._survey = survey
        self._target = rules_for(spec.settings)
        self._history = history
        self._published_splits: list[list[str]] = []
        if published and not published.rules_changed:
            old_tables = (old for old in published.folders.values() if old.name == table.name)
            self._published_splits = [[c.name for c in old.columns] for old in old_tables]

    def named_splits(
        self, flat: FlatTable, *, is_numbered: bool
    ) -> tuple[list[FlatTable], list[Naming]]:
        """The table for each folder, and the names that are new."""
        was_numbered = (_ROW_NUMBER.path, _ROW_NUMBER.role) in self._history.staying
        named, new_names = self._named(flat, is_numbered=is_numbered or was_numbered)
        was_split = len(self._published_splits) > 1
        if not self._target or not (was_split or excess_of(self._target, named)):
            return [named], new_names
        named, new_names = self._named(flat, is_numbered=True)
        splits = split(self._target, named, self._published_splits)
        return [replace(named, columns=columns) for columns in splits], new_names

    def _named(self, flat: FlatTable, *, is_numbered: bool) -> tuple[FlatTable, list[Naming]]:
        fit = partial(fit_name, self._target) if self._target else str.__add__
        whole = replace(flat, columns=(*flat.columns, _ROW_NUMBER)) if is_numbered else flat
        separator = self._spec.settings.separator
        keys = self._spec.partition_keys
        return assign_names(whole, self._table, separator, fit, self._history, self._survey, keys)


def _history(
    table: Table,
    flat: FlatTable,
    given: list[Naming],
    published: PublishedSchema | None,
    hidden: set[str],
) -> NameHistory:
    """The names that a table's columns have had. None may keep a name in `hidden`."""
    given = [naming for naming in given if naming.table == table.name]
    staying = published.staying_names(table) if published else {}
    hidden = {name.casefold() for name in hidden}
    staying = {meaning: name for meaning, name in staying.items() if name.casefold() not in hidden}
    if published and table.name in published.tables:
        # The list of names can be lost, or ahead of a rollback. The files tell what is true now.
        columns = published.tables[table.name].columns
        given += (Naming(c.name, table.name, c.path, c.role, c.name) for c in columns)
    # A column of integers keeps its name when floats join them.
    moved = promoted_paths(flat)
    if moved:
        given = [replace(naming, path=moved.get(naming.path, naming.path)) for naming in given]
        staying = {(moved.get(path, path), role): name for (path, role), name in staying.items()}
    return NameHistory(given, staying, may_displace=not published or published.rules_changed)
