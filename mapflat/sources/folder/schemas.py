"""Whether files have the columns of one table, going by a few of their footers."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto
from itertools import pairwise
from typing import TYPE_CHECKING

from mapflat.errors import RefusedError
from mapflat.storage import Entry, Location, StoreError

if TYPE_CHECKING:
    from mapflat.parquet.footer import Footer

_FOOTERS_READ = 16

ColumnNames = frozenset[str]


class Agreement(Enum):
    ALL = auto()
    SOME = auto()
    NONE = auto()


def are_alike(one: ColumnNames, other: ColumnNames) -> bool:
    """Whether most columns of the narrower are in the wider, which allows for drift."""
    return 2 * len(one & other) > min(len(one), len(other))


def agreement(folder: Location, parts: Sequence[Entry]) -> Agreement:
    """How many of the parts have columns like those of the part before."""
    if len(parts) < 2:
        return Agreement.ALL
    columns = [_columns(footer) for footer in _sample(folder, parts)]
    alike = [are_alike(one, other) for one, other in pairwise(columns)]
    if all(alike):
        return Agreement.ALL
    return Agreement.SOME if any(alike) else Agreement.NONE


def _sample(folder: Location, parts: Sequence[Entry]) -> list[Footer]:
    """The footers of a few parts, evenly spread from the first to the last."""
    # Imported here, since most lakes are listed without reading a footer.
    from mapflat.parquet.footer import FooterReader

    def read(position: int) -> Footer | None:
        part = parts[position]
        try:
            return FooterReader().read(folder / part.path, part.size)
        except StoreError:
            raise
        except (RefusedError, OSError):
            return None  # it stays with its siblings, and the migration refuses them in its name

    last = len(parts) - 1
    positions = sorted({last * step // (_FOOTERS_READ - 1) for step in range(_FOOTERS_READ)})
    return [footer for footer in folder.concurrently(read, positions) if footer]


def _columns(footer: Footer) -> ColumnNames:
    """A part's column names. Types are left out: where they conflict, the migration says so."""
    names = set()
    for column in footer.schema.root.children:
        name = column.name.casefold()
        # The fields of a shredded VARIANT cannot be united, so they tell two columns apart.
        if column.annotation:
            name = f"{name} {column.children}"
        names.add(name)
    return ColumnNames(names)
