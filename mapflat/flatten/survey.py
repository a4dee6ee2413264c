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


class Tally(Struct, array_like=True, gc=False):
    """Of the rows that have a path: those where it is null, and those where it holds no value."""

    seen: int = 0
    null: int = 0
    empty: int = 0


class KeyCounts(Struct):
    """The keys or indexes of one list or map in the schema."""

    limit: int
    # Every distinct path, or None once they are too many or too long to be columns.
    paths: set[Path] | None = set()
    longest: int = 0
    # Item counts of the frequent paths. A path may have had up to `floor` more items where it
    # was not frequent, less the floors of the places that did count it.
    counts: dict[Path, int] = {}
    floor: int = 0
    floors_counted: dict[Path, int] = {}
    choices: set[Choice] = set()
    text: int = 0  # the length of the paths that were added

    def most(self, path: Path) -> int:
        return self.counts[path] + self.floor - self.floors_counted.get(path, 0)

    def add(self, other: KeyCounts) -> None:
        if other.paths is None:
            self.paths = None
            self.text = max(self.text, other.text)
        elif self.paths is not None and (new := other.paths - self.paths):
            self.paths |= new
            self.text += text_length(new)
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
    for path, count in more.items():
        total[path] = total.get(path, 0) + count


class Survey(Struct):
    rows: int = 0
    tallies: dict[Path, Tally] = {}
    key_counts: dict[Place, KeyCounts] = {}
    numbers: dict[Place, Numbers] = {}  # in parsed JSON
    # The maps that have a JSON column of entries beside their own columns.
    extras: set[tuple[Path, Role]] = set()
    shadowed: int = 0
    # The columns that have the name of a partition key, and somewhere not their folder's value.
    unlike_folder: set[str] = set()

    def count(self, path: Path, seen: int, null: int, empty: int) -> None:
        if tally := self.tallies.get(path):
            tally.seen += seen
            tally.null += null
            tally.empty += empty
        else:
            self.tallies[path] = Tally(seen, null, empty)

    def note(self, place: Place, keys_seen: KeyCounts) -> None:
        self.key_counts.setdefault(place, KeyCounts(keys_seen.limit)).add(keys_seen)

    def add(self, other: Survey) -> None:
        self.rows += other.rows
        self.shadowed += other.shadowed
        self.extras |= other.extras
        self.unlike_folder |= other.unlike_folder
        for path, tally in other.tallies.items():
            self.count(path, tally.seen, tally.null, tally.empty)
        for place, keys_seen in other.key_counts.items():
            self.note(place, keys_seen)
        for place, numbers in other.numbers.items():
            self.numbers.setdefault(place, Numbers()).add(numbers)

    def keys(self) -> set[Path]:
        """The paths of the map keys that were few enough to be listed."""
        listed = (path for keys_seen in self.key_counts.values() for path in keys_seen.paths or ())
        return {path for path in listed if isinstance(path[-1], str)}
