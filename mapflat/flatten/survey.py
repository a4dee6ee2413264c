"""What flattening saw. Surveys add up, so the whole is the same however the rows were split."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from mapflat.flatten.json_numbers import Numbers
from mapflat.flatten.key_text import MOST_IN_A_MAP, ends_in_long_key, text_length
from mapflat.flatten.paths import Path
from mapflat.parquet.schema import Place

Role = Literal["value", "json", "kept", "other", "shadowed", "null", "empty", "integer", "row"]
# The paths that a list or map was allowed to make columns of; None where it was all of them.
Choice = frozenset[Path] | None


class PathCounts(Struct, array_like=True, gc=False):
    """The rows that have a path, and those of them where it is null or holds no value."""

    seen: int = 0
    null: int = 0
    empty: int = 0


class KeyCounts(Struct):
    """The keys or indexes that were seen of one list or map in the schema."""

    limit: int  # the most paths that are listed
    # Every distinct path, or None once they are too many or too long to be columns.
    paths: set[Path] | None = set()
    longest: int = 0  # the most items in one row
    # Item counts of the frequent paths. Each unit counts only the paths that are frequent there,
    # and adds to `floor` the most items that any other path can have had.
    counts: dict[Path, int] = {}
    floor: int = 0
    # For each counted path: the part of `floor` from the units that did count it.
    floors_counted: dict[Path, int] = {}
    choices: set[Choice] = set()
    text: int = 0  # the characters along `paths`, once `text_of_paths` or `add` has counted them

    def text_of_paths(self) -> int:
        if self.paths and not self.text:
            self.text = text_length(self.paths)
        return self.text

    def most(self, path: Path) -> int:
        """The most items that a counted path can have."""
        return self.counts[path] + self.floor - self.floors_counted.get(path, 0)

    def add(self, other: KeyCounts) -> None:
        if other.paths is None:
            self.paths = None
            self.text = max(self.text, other.text)
        elif self.paths is not None:
            new = other.paths - self.paths
            are_all_new = len(new) == len(other.paths)
            added_text = other.text_of_paths() if are_all_new else text_length(new)
            self.text = self.text_of_paths() + added_text
            self.paths |= new
            if len(self.paths) > self.limit or self.text > MOST_IN_A_MAP:
                self.paths = None
        self.longest = max(self.longest, other.longest)
        self.floor += other.floor
        self.choices |= other.choices
        _add_counts(self.counts, other.counts)
        _add_counts(self.floors_counted, other.floors_counted)
        if self.paths is None:  # long keys are never promoted, and could fill the memory
            for path in list(filter(ends_in_long_key, self.counts)):
                del self.counts[path]
                self.floors_counted.pop(path, None)


def _add_counts(total: dict[Path, int], more: dict[Path, int]) -> None:
    if not total:
        total.update(more)
        return
    for path, count in more.items():
        total[path] = total.get(path, 0) + count


# A staged survey with other fields is not to be read as one that saw nothing.
class Survey(Struct, forbid_unknown_fields=True):
    """The counts of the paths that were seen in some rows of one table."""

    rows: int = 0
    path_counts: dict[Path, PathCounts] = {}
    key_counts: dict[Place, KeyCounts] = {}
    numbers: dict[Place, Numbers] = {}  # in parsed JSON
    # The maps that have a JSON column of entries beside their own columns.
    extras: set[tuple[Path, Role]] = set()
    shadowed: int = 0  # the entries whose key came again in the same map
    # The columns that have the name of a partition key, and somewhere not their folder's value.
    unlike_folder: set[str] = set()

    def count(self, path: Path, seen: int, null: int, empty: int) -> None:
        if counts := self.path_counts.get(path):
            counts.seen += seen
            counts.null += null
            counts.empty += empty
        else:
            self.path_counts[path] = PathCounts(seen, null, empty)

    def note(self, place: Place, keys_seen: KeyCounts) -> None:
        if place not in self.key_counts:
            self.key_counts[place] = KeyCounts(keys_seen.limit)
        self.key_counts[place].add(keys_seen)

    def add(self, other: Survey) -> None:
        self.rows += other.rows
        self.shadowed += other.shadowed
        self.extras |= other.extras
        self.unlike_folder |= other.unlike_folder
        for path, counts in other.path_counts.items():
            self.count(path, counts.seen, counts.null, counts.empty)
        for place, keys_seen in other.key_counts.items():
            self.note(place, keys_seen)
        for place, numbers in other.numbers.items():
            self.numbers.setdefault(place, Numbers()).add(numbers)

    def keys(self) -> set[Path]:
        """The paths of the map keys that were few enough to be listed."""
        keys: set[Path] = set()
        for keys_seen in self.key_counts.values():
            keys.update([path for path in keys_seen.paths or () if isinstance(path[-1], str)])
        return keys
