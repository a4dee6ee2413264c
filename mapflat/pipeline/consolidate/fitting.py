"""How the planned folders fit the destination, and the files that are published there."""

from __future__ import annotations

from collections.abc import Collection

from mapflat.destinations.destination import Destination
from mapflat.flatten.growth import fields_to_encode_again
from mapflat.output.table_files import joined_table
from mapflat.pipeline.consolidate.folders import OutputFolder
from mapflat.pipeline.convert.spec import FlattenSpec, Surveys
from mapflat.pipeline.discover.published import PublishedSchema


def admitted(
    folders: list[OutputFolder],
    destination: Destination,
    partitions: Collection[str],
    spec: FlattenSpec,
    surveys: Surveys,
) -> list[OutputFolder]:
    """The folders as the destination needs them, given the partitions of the source's parts."""
    kept_partitions = set() if spec.settings.fold_partitions else set(partitions) - {""}

    def admit(folder: OutputFolder) -> OutputFolder:
        unlike_folder = surveys[folder.table.name].unlike_folder if kept_partitions else ()
        table = destination.admit(folder.suffix, folder.table, kept_partitions, unlike_folder)
        return OutputFolder(folder.suffix, table)

    return list(map(admit, folders))


def only_add_columns(folders: list[OutputFolder], published: PublishedSchema) -> bool:
    """Whether the published files read rightly in these folders, with nulls for what they lack."""
    if [folder.suffix for folder in folders] != list(published.folders):
        return False
    for folder in folders:
        old_names = {column.name for column in published.folders[folder.suffix].columns}
        new_names = {column.name for column in folder.table.columns}
        row_numbers = {column.name for column in folder.table.columns if column.role == "row"}
        if not row_numbers <= old_names <= new_names:
            return False
        # deltalake cannot change the schema of such a table and leave its files.
        if all(field.kind != "leaf" for field in published.folders[folder.suffix].fields):
            return False
    for name, old in published.tables.items():
        splits = [folder.table for folder in folders if folder.table.name == name]
        if not splits or fields_to_encode_again(old, joined_table(splits)):
            return False
    return True
