"""SQL for a flat lake or one of its datasets: tables, views, changes and loading. It only reads."""

from __future__ import annotations

import os

from msgspec import Struct
from msgspec.structs import replace

from mapflat.config import Config, ConfigLike, as_config, with_setting
from mapflat.errors import MapflatError, UsageError
from mapflat.flatten.partition_values import partition_field
from mapflat.operations.ddl.changes import ChangeHistory, ColumnChanges, altered_tables
from mapflat.operations.ddl.folders import (
    SqlFolder,
    SqlNames,
    require_fit,
    table_for,
    without_extension,
)
from mapflat.operations.ddl.places import url_for
from mapflat.operations.ddl.records import TableDdl
from mapflat.operations.ddl.tables import new_table, require_partition_types
from mapflat.operations.ddl.views import flat_view, nested_view
from mapflat.output.flat_dataset import FlatDataset
from mapflat.storage import Location, locate
from mapflat.targets.catalog import TARGETS, Target, target_named
from mapflat.targets.dialects import DIALECTS
from mapflat.targets.names import as_word
from mapflat.targets.sql import qualified
from mapflat.targets.types import is_safe_name
from mapflat.text import natural_order
from mapflat.workspace import Select, globs_of, is_selected, nothing_selected, open_store

__all__ = ["TableDdl", "ddl"]

# Where a view takes a dataset's name, its flat columns get this ending.
_FLAT_ENDING = "_flat"


def ddl(
    dataset: str | os.PathLike[str],
    target: str | None = None,
    config: ConfigLike = None,
    *,
    table: str | None = None,
    schema: str | None = None,
    views: bool = False,
    select: Select = (),
    since: str | None = None,
    load: bool = False,
) -> list[TableDdl]:
    """The tables and views for the flat lake `DEST` or the dataset `DEST/DATASET`, in order.

    Without `target`, the configuration's for each dataset applies. With `views`, a dataset's name
    goes to a view that has the source's columns. `since` is a version or a time, after which the
    tables are to be altered; `load` adds the statements that fill them.
    """
    config = with_setting(as_config(config), "target", target)
    if schema is not None and not is_safe_name(schema):
        raise UsageError(f"{schema!r} cannot be the name of a schema")
    if load and since:
        raise UsageError("--load would copy the earlier rows again", "Leave out --since or --load.")
    place = locate(dataset, config.storage.dest)
    places = _datasets_in(place, config)
    is_lake = bool(places)
    if not is_lake:
        places = {_name_of_dataset(place): place}
    globs = globs_of(select)
    chosen = [name for name in places if is_selected(name, globs)]
    if not chosen:
        raise nothing_selected(globs)
    if table and len(chosen) > 1:
        raise UsageError("--table names one dataset's table", "Name DEST/DATASET, or use --select.")
    system = _one_target(config, chosen, views=views)
    history = None
    if since:
        lake = place if is_lake else _lake_of(place, chosen[0])
        history = ChangeHistory(open_store(lake, config), since)

    stems = {name: without_extension(name) for name in places}
    if table:
        stems = {chosen[0]: table}
    writer = _DdlWriter(system, config, schema, stems, views=views, load=load, history=history)
    url = url_for(system, dataset, place)
    tables: list[TableDdl] = []
    for name in chosen:
        try:
            tables += writer.write(name, places[name], f"{url}/{name}" if is_lake else url)
        except MapflatError as error:
            if is_lake:
                raise error.at(name) from None
            raise
    return tables


def _datasets_in(place: Location, config: Config) -> dict[str, Location]:
    """The published datasets by name, if `place` is a flat lake."""
    names = [state.name for state in open_store(place, config).states() if state.current]
    # A configured state lists the same datasets whichever folder is named.
    if config.state and not any((place / name).is_folder() for name in names):
        return {}
    return {name: place / name for name in sorted(names, key=natural_order)}


def _name_of_dataset(place: Location) -> str:
    flat = FlatDataset(place)
    if not flat.is_whole:  # the statements name the dataset's folder
        raise UsageError(f"{place.url} is not the folder of one dataset", "Name DEST/DATASET.")
    return flat.column_map.dataset


def _lake_of(place: Location, dataset: str) -> Location:
    for _ in dataset.split("/"):
        place = place.folder
    return place


def _one_target(config: Config, datasets: list[str], *, views: bool) -> Target:
    names = {config.settings(dataset).target for dataset in datasets}
    advice = f"Give --target, one of {', '.join(DIALECTS if views else TARGETS)}."
    if len(names) > 1:
        raise UsageError("the datasets have different targets", advice)
    target = target_named(names.pop())
    if not target:
        raise UsageError("no target is set", advice)
    if views and target.name not in DIALECTS:
        raise UsageError(f"there are no views for {target.name}", advice)
    return target


class _DdlWriter(Struct, dict=True):
    """Writes each dataset's statements, under names that no two tables or views share."""

    target: Target
    config: Config
    schema: str | None
    stems: dict[str, str]  # by dataset, the name that its table or view asks for
    views: bool
    load: bool
    history: ChangeHistory | None

    def __post_init__(self) -> None:
        self._names = SqlNames()
        # Every dataset of the lake is named first, so that no name depends on the selection.
        # Where two ask for one name, it goes to the one that has it without any change.
        datasets = sorted(self.stems, key=lambda name: as_word(self.stems[name]) != name)
        self._name_of = {name: self._claim(self.stems[name]) for name in datasets}

    def _claim(self, wanted: str) -> tuple[str, ...]:
        name = self._names.claim(self.target, wanted)
        return (self.schema, name) if self.schema else (name,)

    def write(self, dataset: str, place: Location, url: str) -> list[TableDdl]:
        folders = self._folders(dataset, FlatDataset(place), url)
        changes = self.history.changes(dataset) if self.history else None
        if not self.views:
            return self._tables(folders, changes)
        dialect = DIALECTS[self.target.name]
        if dialect.scan:
            flat = [flat_view(dialect, folder, folders) for folder in folders]
        else:
            flat = self._tables(folders, changes)
        view = nested_view(dialect, self._name_of[dataset], folders)
        if changes and changes.retyped and dialect.views_pin_types:
            drop = f"DROP VIEW IF EXISTS {qualified(dialect.target, self._name_of[dataset])}"
            flat.insert(0, replace(view, columns=0, statements=(drop,), notes=(), warnings=()))
        return [*flat, view]

    def _folders(self, dataset: str, flat: FlatDataset, url: str) -> list[SqlFolder]:
        settings = self.config.settings(dataset)
        keys = tuple(partition_field(key, settings) for key in flat.column_map.partition_keys)
        folders = []
        for suffix in flat.column_map.folders:
            ending = _FLAT_ENDING + suffix if self.views else suffix
            folder = SqlFolder(
                name=self._claim(self.stems[dataset] + ending)
                if ending
                else self._name_of[dataset],
                is_main=not suffix,
                place=flat.folder(suffix),
                url=url + suffix,
                table=table_for(self.target, flat, suffix),
                partition_fields=keys,
            )
            require_partition_types(folder)
            folders.append(folder)
        return folders

    def _tables(self, folders: list[SqlFolder], changes: ColumnChanges | None) -> list[TableDdl]:
        require_fit(self.target, folders)
        if changes and not changes.is_new:
            return altered_tables(self.target, folders, changes)
        return [new_table(self.target, folder, folders, load=self.load) for folder in folders]
