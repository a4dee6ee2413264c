"""Tables whose files or partitions were published as separate datasets, here called fragments.

What is published stays apart, so a new partition of such a table becomes a fragment like the old.
"""

from __future__ import annotations

from msgspec import Struct

from mapflat.sources.folder import files
from mapflat.sources.folder.tree import names_partition


class _FragmentedTable(Struct, frozen=True):
    name: str
    fragment_depth: int  # the slashes in the name of a fragment


class FragmentedTables:
    """The tables in fragments that a scan has met so far."""

    def __init__(self) -> None:
        self._tables: dict[str, _FragmentedTable] = {}  # by the path of the table's folder

    def note(self, path: str, table: str, fragment: str) -> None:
        """The folder at `path` would be the dataset `table`, had `fragment` not been published."""
        self._tables.setdefault(path, _FragmentedTable(table, fragment.count("/")))

    def table_of(self, path: str) -> str | None:
        """The name of the fragmented table that this folder is or lies in."""
        table = self._around(path)
        return table.name if table else None

    def has_fragments_below(self, path: str) -> bool:
        """Whether the folder is a partition of such a table, with the fragments further down."""
        table = self._around(path)
        if table is None or path in self._tables:
            return False
        return path.count("/") < table.fragment_depth

    def _around(self, path: str) -> _FragmentedTable | None:
        """The outermost table that the folder is, or is a partition of."""
        if not self._tables:
            return None
        above, _, name = path.rpartition("/")
        is_partition = names_partition(name) or bool(files.partition_of(path))
        outer = self._around(above) if is_partition else None
        return outer or self._tables.get(path)
