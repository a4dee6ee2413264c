"""Giving columns their names.

Names are unique ignoring case. A published name keeps its meaning for ever, even once its column
is gone, unless a rule of the user's renames another column to it.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from mapflat.flatten.columns import WHOLE_ROLES, FlatTable
from mapflat.flatten.paths import Path
from mapflat.flatten.preferred_names import PreferredName, Renaming, preferred_names
from mapflat.flatten.survey import Role, Survey
from mapflat.flatten.tables import Table

# Makes a name acceptable to a target, ending in the suffix that makes it unique.
Fit = Callable[[str, str], str]
# What a column holds.
Meaning = tuple[Path, Role]


class Naming(Struct, frozen=True, array_like=True, gc=False):
    """A name that was given, with what it means and the name that the rules asked for."""

    name: str
    table: str
    path: Path
    role: Role
    asked: str
    # False in the records of releases that gave a contested name without counting the values.
    by_frequency: bool = False
    reclaimed: bool = False  # whether the name had another meaning before


class NameHistory(Struct, frozen=True):
    """The names that one table has published."""

    given: Sequence[Naming] = ()  # oldest first, so that the last tells what a name means
    # The names of the published columns whose rules are as they were.
    staying: Mapping[Meaning, str] = {}
    # Whether a renamed column may take the name of one that is still there.
    may_displace: bool = True


def assign_names(
    flat: FlatTable,
    table: Table,
    separator: str,
    fit: Fit,
    history: NameHistory,
    survey: Survey,
    partition_keys: Collection[str] = (),
) -> tuple[FlatTable, list[Naming]]:
    """The table with its columns named, and the names that are new.

    `survey` tells which column has the most values, where several ask for one name.
    """
    meanings = [(column.path, column.role) for column in flat.columns]
    preferred = dict(zip(meanings, preferred_names(flat, table, separator), strict=True))
    register = _NameRegister(history.given, _partition_owners(partition_keys, table, survey), fit)

    namer = _Namer(preferred, fit, history, register, survey)
    namer.keep_published_names()
    # All try their own names first, so that no numbered name takes one of those.
    namer.give_free_names()
    namer.give_renamed_columns_taken_names()
    namer.number_the_rest()

    columns = [
        replace(column, name=namer.names[meaning])
        for column, meaning in zip(flat.columns, meanings, strict=True)
    ]
    return replace(flat, columns=tuple(columns)), namer.new_namings(table.name)


def without_unranked(names: list[Naming]) -> list[Naming]:
    """The names less those that an earlier release gave, in a contest, without counting values."""
    rivals = Counter((naming.table, naming.asked.casefold()) for naming in names)
    return [
        naming
        for naming in names
        if naming.by_frequency or rivals[naming.table, naming.asked.casefold()] == 1
    ]


def _partition_owners(
    keys: Collection[str], table: Table, survey: Survey
) -> dict[str, Meaning | None]:
    """For each partition key, the column that may have its name: one that only repeats it."""
    owners: dict[str, Meaning | None] = {}
    for key in keys:
        repeats_folder = not table.is_child and key not in survey.unlike_folder
        owners[key.casefold()] = ((key,), "value") if repeats_folder else None
    return owners


class _NameRegister:
    """The names that are taken, and by which column. All its keys are case-folded."""

    def __init__(
        self, given: Sequence[Naming], partition_owners: Mapping[str, Meaning | None], fit: Fit
    ) -> None:
        self._fit = fit
        self._partition_owners = partition_owners
        self.published_owners = {old.name.casefold(): (old.path, old.role) for old in given}
        self._owners = dict(self.published_owners)
        self._next_numbers: dict[str, Iterator[int]] = {}

    def is_hidden(self, meaning: Meaning, name: str) -> bool:
        """Whether readers would show a folder's value in place of the column's."""
        return self._partition_owners.get(name.casefold(), meaning) != meaning

    def take(self, meaning: Meaning, name: str) -> bool:
        """Give the column this name if it is free for it, and tell whether it was."""
        if self._partition_owners and self.is_hidden(meaning, name):
            return False
        folded = name.casefold()
        owner = self._owners.get(folded, meaning)
        if owner != meaning and not _are_forms_of_one_value(owner, meaning):
            return False
        self._owners[folded] = meaning
        return True

    def take_numbered(self, meaning: Meaning, preferred: str) -> str:
        """Give the column the first free one of `preferred` with `_2`, `_3` and so on."""
        stem = self._fit(preferred, "").casefold()
        numbers = self._next_numbers.setdefault(stem, itertools.count(2))
        while True:
            name = self._fit(preferred, f"_{next(numbers)}")
            if self.take(meaning, name):
                return name

    def take_over(self, meaning: Meaning, name: str) -> None:
        """Give the column this name, whoever had it."""
        self._owners[name.casefold()] = meaning


def _are_forms_of_one_value(one: Meaning, other: Meaning) -> bool:
    """Whether both hold one value, which a rule has plain, nested, parsed or as JSON."""
    path, role = one
    other_path, other_role = other
    depth = min(len(path), len(other_path))
    return role in WHOLE_ROLES and other_role in WHOLE_ROLES and path[:depth] == other_path[:depth]


class _Namer:
    """Fills `names`, in the steps that `assign_names` lists."""

    def __init__(
        self,
        preferred: Mapping[Meaning, PreferredName],
        fit: Fit,
        history: NameHistory,
        register: _NameRegister,
        survey: Survey,
    ) -> None:
        self._preferred = preferred
        self._fit = fit
        self._history = history
        self._register = register
        self._survey = survey
        # The preferred names as the target allows them.
        self._asked = {meaning: fit(name.name, "") for meaning, name in preferred.items()}
        self._kept: dict[Meaning, str] = {}
        self.names: dict[Meaning, str] = {}

    def keep_published_names(self) -> None:
        history = self._history
        if not history.given and not history.staying:
            return
        published = {(old.path, old.role, old.asked): old.name for old in history.given}
        for meaning, asked in self._asked.items():
            # It stays whatever the column asks for now, which under parse_json its siblings change.
            if staying := history.staying.get(meaning):
                self._kept[meaning] = staying
                continue
            name = published.get((*meaning, asked))
            # A name that was given before the target was set may not fit it.
            if name is None or self._fit(name, "") != name:
                continue
            if self._register.take(meaning, name):
                self._kept[meaning] = name
        self.names.update(self._kept)

    def give_free_names(self) -> None:
        unnamed = self._unnamed()
        has_rivals = len(set(map(str.casefold, self._asked.values()))) < len(self._asked)
        if has_rivals or self._history.given:
            unnamed.sort(key=self._precedence)
        for meaning in unnamed:
            asked = self._asked[meaning]
            if self._register.take(meaning, asked):
                self.names[meaning] = asked

    def give_renamed_columns_taken_names(self) -> None:
        """Give renamed columns the names that they ask for, though those have other meanings."""
        claimants = [
            meaning
            for meaning, preferred in self._preferred.items()
            if preferred.renaming
            and meaning not in self._history.staying
            and self.names.get(meaning) != self._asked[meaning]
            and not self._register.is_hidden(meaning, self._asked[meaning])
        ]
        if not claimants:
            return
        holders = {name.casefold(): meaning for meaning, name in self.names.items()}
        named_before = {(old.path, old.role) for old in self._history.given}
        for claimant in sorted(claimants, key=self._precedence):
            name = self._asked[claimant]
            holder = holders.get(name.casefold())
            if holder:
                is_allowed = self._may_displace(claimant, holder)
            else:  # the name is that of a column that is gone
                is_allowed = claimant in named_before or self._may_reclaim_when_new(claimant)
            if not is_allowed:
                continue
            if holder:
                del self.names[holder]
            if claimant in self.names:
                del holders[self.names[claimant].casefold()]
            self._register.take_over(claimant, name)
            holders[name.casefold()] = claimant
            self.names[claimant] = name

    def number_the_rest(self) -> None:
        for meaning in sorted(self._unnamed(), key=self._precedence):
            preferred = self._preferred[meaning].name
            self.names[meaning] = self._register.take_numbered(meaning, preferred)

    def new_namings(self, table: str) -> list[Naming]:
        published_owners = self._register.published_owners
        namings = []
        for meaning, name in self.names.items():
            if name == self._kept.get(meaning):
                continue
            path, role = meaning
            asked = self._asked[meaning]
            reclaimed = published_owners.get(name.casefold(), meaning) != meaning
            namings.append(
                Naming(name, table, path, role, asked, by_frequency=True, reclaimed=reclaimed)
            )
        return namings

    def _unnamed(self) -> list[Meaning]:
        if len(self.names) == len(self._asked):
            return []
        return [meaning for meaning in self._asked if meaning not in self.names]

    def _precedence(self, meaning: Meaning) -> tuple[object, ...]:
        """A sort key: of the columns that ask for one name, the least gets it."""
        path, role = meaning
        preferred = self._preferred[meaning]
        counts = self._survey.path_counts.get(path)
        values = counts.seen - counts.null if counts else 0
        was_changed = not preferred.is_exact or self._asked[meaning] != preferred.name
        # Ties go by path, not by position, so the order of the parts has no say.
        return preferred.rank, -values, was_changed, list(map(str, path)), role

    def _may_displace(self, claimant: Meaning, holder: Meaning) -> bool:
        if holder in self._kept and not self._history.may_displace:
            return False
        holder_asks_for_it = self._asked[holder].casefold() == self._asked[claimant].casefold()
        has_equal_claim = holder_asks_for_it and self._is_renamed_directly(holder)
        return self._is_renamed_directly(claimant) and not has_equal_claim

    def _may_reclaim_when_new(self, claimant: Meaning) -> bool:
        """Renaming a map does not let a new key have the name of one of its own earlier keys."""
        owner = self._register.published_owners.get(self._asked[claimant].casefold())
        if owner is None or self._is_renamed_directly(claimant):
            return True
        owner_path, _ = owner
        path, _ = claimant
        is_of_same_source_column = owner_path[:1] == path[:1]
        return not is_of_same_source_column

    def _is_renamed_directly(self, meaning: Meaning) -> bool:
        return self._preferred[meaning].renaming == Renaming.DIRECT
