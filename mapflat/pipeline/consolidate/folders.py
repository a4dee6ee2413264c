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
from mapflat.ledger.manifest import MAIN_TABLE
from mapflat.pipeline.convert.spec import FlattenSpec, Surveys
from mapflat.pipeline.convert.stored_types import with_stored_types
from mapflat.pipeline.discover.published import PublishedSchema
from mapflat.targets.formats import rules_for
from mapflat.targets.names import fit_name

_ROW_NUMBER = FlatColumn("", (), "row")


class OutputFolder(Struct, frozen=True):
    """`suffix` is added to the dataset's name. `table` has this folder's columns only."""

    suffix: str
    table: FlatTable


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
        is_numbered = (not table.name and len(tables) > 1) or not flat.columns
        shares, new = splitter.shares(
            with_stored_types(flat, table, published), is_numbered=is_numbered
        )
        new_names += new
        own_suffixes = [suffix for suffix, name in old_suffixes.items() if name == table.name]
        stem = f"__{clean(table.name)[:60]}" if table.name else ""
        for number, share in enumerate(shares, 1):
            if number <= len(own_suffixes):
                folders.append(OutputFolder(own_suffixes[number - 1], share))
                continue
            suffix = stem if number == 1 else f"{stem}__{number}"
            taken = {each.casefold() for each in (*old_suffixes, *(f.suffix for f in folders))}
            while suffix.casefold() in taken:
                suffix += "_"
            folders.append(OutputFolder(suffix, share))
    return folders, new_names


class _Splitter:
    """Names one table's columns, and shares them out among as many folders as the target needs."""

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
        self._published_shares: list[list[str]] = []
        if published and not published.rules_changed:
            old_tables = (old for old in published.folders.values() if old.name == table.name)
            self._published_shares = [[c.name for c in old.columns] for old in old_tables]

    def shares(self, flat: FlatTable, *, is_numbered: bool) -> tuple[list[FlatTable], list[Naming]]:
        was_numbered = (_ROW_NUMBER.path, _ROW_NUMBER.role) in self._history.staying
        named, new_names = self._named(flat, is_numbered=is_numbered or was_numbered)
        was_split = len(self._published_shares) > 1
        if not self._target or not (was_split or excess_of(self._target, named)):
            return [named], new_names
        named, new_names = self._named(flat, is_numbered=True)
        shares = split(self._target, named, self._published_shares)
        return [replace(named, columns=share) for share in shares], new_names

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
    given = [naming for naming in given if naming.table == table.name]
    staying = published.staying_names(table) if published else {}
    hidden = {name.casefold() for name in hidden}
    staying = {meaning: name for meaning, name in staying.items() if name.casefold() not in hidden}
    if published and table.name in published.tables:
        # The list of names can be lost, or ahead of a rollback. The files tell what is true now.
        columns = published.tables[table.name].columns
        given += (Naming(c.name, table.name, c.path, c.role, c.name) for c in columns)
    # A column of integers keeps its name when floats join them.
    if moved := promoted_paths(flat):
        given = [replace(naming, path=moved.get(naming.path, naming.path)) for naming in given]
        staying = {(moved.get(path, path), role): name for (path, role), name in staying.items()}
    return NameHistory(given, staying, may_displace=not published or published.rules_changed)
