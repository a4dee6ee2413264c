"""The name that the rules give each column, before a target's limits and before any collision."""

from __future__ import annotations

from enum import IntEnum

from msgspec import Struct
from msgspec.structs import replace

from mapflat.flatten.columns import WHOLE_ROLES, Branch, FlatColumn, FlatTable
from mapflat.flatten.keyed import KEYS
from mapflat.flatten.name_style import clean
from mapflat.flatten.paths import Path
from mapflat.flatten.tables import ROW, Table
from mapflat.parquet.schema import Place


class Rank(IntEnum):
    """Which kind of column goes first, where several prefer one name."""

    PLAIN = 0  # a top-level column of the source
    NESTED = 1  # a key, field or item
    ADDED = 2  # a companion, a map's other entries, or the row number


class Renaming(IntEnum):
    """How far the user chose a name."""

    NONE = 0
    INDIRECT = 1  # by a pattern, or by renaming a field or key above the column's own
    DIRECT = 2  # by renaming the column's own field or key


class PreferredName(Struct, frozen=True, gc=False):
    name: str
    rank: Rank
    is_exact: bool = True  # whether no step of the name had to be changed
    renaming: Renaming = Renaming.NONE


class _Stem(Struct, frozen=True, gc=False):
    """A path's name, before the rename patterns and a companion's ending."""

    name: str
    prefix: str | None  # how the names of its fields and keys begin, if at all
    place: Place
    is_exact: bool
    renaming: Renaming


_ROOT_STEM = _Stem("", prefix=None, place=(), is_exact=True, renaming=Renaming.NONE)


def preferred_names(flat: FlatTable, table: Table, separator: str) -> list[PreferredName]:
    """The preferred name of each of the table's columns, in their order."""
    return list(map(_NameBuilder(flat, table, separator).name_of, flat.columns))


class _NameBuilder:
    def __init__(self, flat: FlatTable, table: Table, separator: str) -> None:
        self._flat = flat
        self._table = table
        self._style = table.style
        self._separator = separator
        self._stems: dict[Path, _Stem] = {}
        self._add_stems(flat.branch(), _ROOT_STEM)

    def name_of(self, column: FlatColumn) -> PreferredName:
        table = self._table
        if column.role == "row":
            return PreferredName("_entry" if table.is_child else ROW, Rank.ADDED)
        if column.path == (ROW,) and table.is_child:  # it must match the parent's
            return PreferredName(table.at((ROW,)).label or ROW, Rank.PLAIN)

        stem = self._stems[column.path]
        name = stem.name
        is_exact = stem.is_exact
        ending = ""
        if column.role not in WHOLE_ROLES:
            rank = Rank.ADDED
            ending = f"{self._separator * 2}{column.role}"
        elif len(column.path) > 1:
            rank = Rank.NESTED
        else:
            # A top-level column keeps even the characters that a step of a longer name loses.
            rank = Rank.PLAIN
            source_name = str(column.path[0])
            label = table.at(stem.place).label
            name = label or self._style.column(source_name)
            is_exact = bool(label) or name == source_name

        renamed = self._style.renamed(name)
        renaming = stem.renaming
        if renamed != name:
            renaming = max(renaming, Renaming.INDIRECT)
        return PreferredName(self._style.finished(renamed) + ending, rank, is_exact, renaming)

    def _add_stems(self, parent: Branch, above: _Stem) -> None:
        """Work out the stems of all paths below `parent`, whose own stem is `above`."""
        if parent.node.kind == "union" or parent.node.key_field:
            stem_of = self._stem_of_alternative
        elif parent.node.kind == "struct":
            stem_of = self._stem_of_field
        else:
            stem_of = self._stem_of_item
        for branch in parent.children:
            stem = stem_of(branch, parent, above, (*above.place, branch.node.name))
            self._stems[branch.path] = stem
            if branch.children:
                self._add_stems(branch, stem)

    def _stem_of_alternative(
        self, branch: Branch, parent: Branch, above: _Stem, place: Place
    ) -> _Stem:
        """The stem of one JSON type of a parsed value, or of one part of a keyed list."""
        step = branch.path[-1]
        if parent.node.kind == "union":
            # The JSON type is spelled out only where a key has several.
            is_implied = step == "object" or (len(parent.children) == 1 and step != "text")
        else:
            # A map that is one JSON column leaves the list's own name to the list.
            is_implied = step == KEYS and not branch.whole
        if is_implied:
            return replace(above, place=place)
        name = f"{above.name}{self._separator * 2}{step}"
        return replace(above, name=name, prefix=name, place=place)

    def _stem_of_field(self, branch: Branch, parent: Branch, above: _Stem, place: Place) -> _Stem:
        treatment = self._table.at(place)
        if not treatment.label and self._is_value_of_entry(branch.path, parent):
            return replace(above, place=place)
        text = treatment.label or branch.node.name
        word = clean(text) if treatment.label else self._style.step(text)
        prefix = above.prefix
        if not word and parent.path:  # an empty word is no name by itself
            prefix = above.name
        name = word if prefix is None else f"{prefix}{self._separator}{word}"
        return _Stem(
            name,
            name if treatment.prefix else prefix,
            place,
            is_exact=above.is_exact and word == text,
            renaming=_renaming(above, is_renamed=treatment.is_renamed),
        )

    def _stem_of_item(self, branch: Branch, parent: Branch, above: _Stem, place: Place) -> _Stem:
        """The stem of a map's key or a list's index."""
        step = str(branch.path[-1])
        is_key = parent.node.kind == "map"
        label = self._table.at(above.place).key_labels.get(step) if is_key else None
        word = clean(label) if label else self._style.step(step)
        # An index, or an empty key, is no name by itself.
        prefix = above.prefix if is_key and word else above.name
        name = word if prefix is None else f"{prefix}{self._separator}{word}"
        return _Stem(
            name,
            name,
            place,
            is_exact=above.is_exact and word == (label or step),
            renaming=_renaming(above, is_renamed=label is not None),
        )

    def _is_value_of_entry(self, path: Path, entry: Branch) -> bool:
        """Whether the path ends in the one field that goes with a key in a keyed list.

        Such a path is that of the list, then KEYS, the key and the field.
        """
        if len(path) < 4 or path[-3] != KEYS or not self._flat.branch(*path[:-3]).node.key_field:
            return False
        return path[-1] == "value" or len(entry.children) == 1


def _renaming(above: _Stem, *, is_renamed: bool) -> Renaming:
    if is_renamed:
        return Renaming.DIRECT
    return Renaming.INDIRECT if above.renaming else above.renaming
