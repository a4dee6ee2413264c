"""The rows of flat files, cut wherever their parts had other types before a rule cast them."""

from __future__ import annotations

import itertools

from msgspec import Struct

from mapflat.descriptions.columns import ColumnDescriptions, FieldDescription
from mapflat.descriptions.common import from_json
from mapflat.descriptions.rows import column_key
from mapflat.errors import RefusedError
from mapflat.ledger.manifest import MAIN_TABLE, OwnTypes, RowRange
from mapflat.output.flat_dataset import FlatDataset
from mapflat.output.flat_file_set import FlatFileSet
from mapflat.output.nesting import nested_fields, tables_in
from mapflat.parquet.schema import Node, Place


class BeforeCasts(Struct, frozen=True):
    """What a part had at the places that are cast."""

    types: OwnTypes = ()
    # What its footer keys said of them, such as that they are durations, as JSON.
    said: tuple[tuple[Place, str], ...] = ()

    @property
    def meanings(self) -> ColumnDescriptions:
        return ColumnDescriptions(
            tuple((place, from_json(text.encode(), FieldDescription)) for place, text in self.said)
        )


class Run(Struct, frozen=True):
    """The rows of a set from `start` to `end`, whose parts were alike."""

    file_set: FlatFileSet
    start: int
    end: int
    before_casts: BeforeCasts


def runs_of(file_set: FlatFileSet) -> list[Run]:
    """At least one, even for a set without rows."""
    ranges = file_set.column_map.ranges
    rows = sum(numbers.rows for numbers in file_set.row_groups[MAIN_TABLE])
    root = Node("", "struct", tuple(nested_fields(tables_in(file_set))))
    cast_places = [place for place, node in root.walk() if node.cast]
    if not cast_places or not ranges:
        return [Run(file_set, 0, rows, BeforeCasts())]
    by_part = file_set.main_file.description.rows.by_part
    said = {(part, entry.key): entry.value for entry in by_part for part in entry.parts}

    def before_casts(row_range: RowRange) -> BeforeCasts:
        part = row_range.parts[0]
        below = [inner for place, node in part.own_types for inner, _ in node.walk(place)]
        keys = {place: (part.path, column_key(place)) for place in (*cast_places, *below)}
        said_of_part = tuple((place, said[key]) for place, key in keys.items() if key in said)
        return BeforeCasts(part.own_types, said_of_part)

    runs = []
    start = 0
    filled = [row_range for row_range in ranges if row_range.rows] or ranges[:1]
    for before, alike in itertools.groupby(filled, before_casts):
        end = start + sum(row_range.rows for row_range in alike)
        runs.append(Run(file_set, start, end, before))
        start = end
    if start != rows:
        raise RefusedError(
            "the parts that its column map lists do not have the file's number of rows",
            "Restore the file from a backup.",
            file_set.main_file.location.url,
        )
    return runs


def has_several_types(flat: FlatDataset) -> bool:
    """Whether a cast has joined parts of different types, which no one nested file can hold."""
    described = flat.column_map
    has_child_table = any(described.folders.values())
    if not has_child_table and not any(node.cast for _, node in described.table.root.walk()):
        return False
    sets = (each for each in flat.file_sets() if isinstance(each, FlatFileSet))
    return len({run.before_casts for each in sets for run in runs_of(each)}) > 1
