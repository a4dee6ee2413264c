"""What the pipeline and the commands need from the place where a dataset is published."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import TYPE_CHECKING

from mapflat.destinations.move import FileMover
from mapflat.ledger.records import DatasetState, Switch
from mapflat.ledger.store import Store

if TYPE_CHECKING:  # it loads numpy and pyarrow, which a run with nothing to do does not need
    from mapflat.flatten.columns import FlatTable


class Destination(ABC):
    """One dataset's plain folders, or its Delta Lake or Iceberg tables.

    Each folder or table is named by a suffix to the dataset's name.
    """

    def __init__(self, store: Store, state: DatasetState) -> None:
        self._store = store
        self._state = state

    @abstractmethod
    def require_own(
        self, suffixes: Collection[str], partitions: Collection[str] | None = None
    ) -> None:
        """Refuse to publish where someone else's files would be replaced, or read as our rows.

        With `partitions`, only those need be looked at.
        """

    @abstractmethod
    def mover(self, switch: Switch) -> FileMover:
        """The steps that make the switch's version the one that readers see."""

    def admit(
        self,
        suffix: str,
        table: FlatTable,
        partitions: Collection[str],
        unlike_folder: Collection[str],
    ) -> FlatTable:
        """The columns as new files must have them here. Refuses any that readers would get wrong.

        `unlike_folder` names the columns that differ from the Hive folder of the same name.
        """
        return table

    def file_tag(self, batch: int, version: str) -> str:
        """What follows the number in the names of a run's files."""
        return ""
