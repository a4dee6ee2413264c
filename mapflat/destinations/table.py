"""Publishing to Delta Lake and Iceberg tables, one for each of a dataset's folders.

New files are put in place first, where no reader looks at them until the commit that names them.
Whether that commit was made is read from the log, so the next run finishes what a killed one began.
A file is deleted from a table's folder only if no published or retained version has it.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from mapflat.config.settings import Placement
from mapflat.destinations.destination import Destination
from mapflat.destinations.move import FileMover
from mapflat.destinations.ownership import (
    require_no_foreign_file,
    require_no_other_owner,
    suffixes_of,
)
from mapflat.errors import RefusedError
from mapflat.ledger.integrity import is_same_file
from mapflat.ledger.manifest import FileSet, OutputFile, files_of
from mapflat.ledger.records import DatasetState, Switch, Version
from mapflat.ledger.store import Store
from mapflat.ledger.tables import log_of
from mapflat.sources.folder.files import partition_values
from mapflat.table_logs.file_names import tag_of
from mapflat.table_logs.log import Commit, TableLog

if TYPE_CHECKING:  # it loads numpy and pyarrow, which a run with nothing to do does not need
    from mapflat.flatten.columns import FlatTable

_ANOTHER_DEST = "Migrate the dataset to another DEST."


class TableDestination(Destination):
    def __init__(self, store: Store, state: DatasetState, placement: Placement) -> None:
        super().__init__(store, state)
        self._placement = placement

    def _log(self, suffix: str) -> TableLog:
        return log_of(self._store, self._state.name, suffix, self._placement)

    def require_own(
        self, suffixes: Collection[str], partitions: Collection[str] | None = None
    ) -> None:
        require_no_other_owner(self._store, self._state, suffixes)
        for suffix in sorted({*suffixes, *suffixes_of(self._state)}):
            log = self._log(suffix)
            published = _sizes(self._state.current, suffix)
            if log.contents:
                if change := log.outside_change(published):
                    raise _changed_by_another(log, change, is_published=bool(published))
            elif not published:
                require_no_foreign_file(self._store, self._state, suffix)

    def admit(
        self,
        suffix: str,
        table: FlatTable,
        partitions: Collection[str],
        unlike_folder: Collection[str],
    ) -> FlatTable:
        log = self._log(suffix)
        for partition in partitions:
            log.require_partition(partition)
        for column in table.columns:
            if column.name in unlike_folder:
                raise RefusedError(
                    f"the column {column.name!r} no longer repeats the Hive folder of its name, "
                    "and a table has room for only one of the two",
                    _ANOTHER_DEST,
                )
        _require_no_hidden_partition_column(log, table, partitions)
        field_ids = log.field_ids(table.fields, _sizes(self._state.current, suffix))
        columns = [
            replace(column, field_id=field_id)
            for column, field_id in zip(table.columns, field_ids, strict=True)
        ]
        return replace(table, columns=tuple(columns))

    def file_tag(self, batch: int, version: str) -> str:
        return tag_of(batch, version)

    def mover(self, switch: Switch) -> FileMover:
        return _TableMover(self._store, self._state, switch)


def _require_no_hidden_partition_column(
    log: TableLog, table: FlatTable, partitions: Collection[str]
) -> None:
    if not log.contents:
        return
    keys = {key for partition in partitions for key in partition_values(partition)}
    names = {column.name for column in table.columns}
    hidden = keys & names & set(log.contents.partition_columns)
    if hidden:
        raise RefusedError(
            f"the new column {min(hidden)!r} has the name of a partition column of "
            f"{log.folder.url}",
            "Rename it or drop it with a rule.",
        )


def _sizes(version: Version | None, suffix: str) -> dict[str, int]:
    return version.sizes(suffix) if version else {}


def _changed_by_another(log: TableLog, change: str, *, is_published: bool) -> RefusedError:
    if not is_published:
        return RefusedError(
            f"the table {log.folder.url} is in the way, and the state does not list it",
            "If the migration had `state` set, give its configuration. Or choose another DEST.",
        )
    return RefusedError(
        f"the table {log.folder.url} is not as mapflat left it: {change}",
        "Nothing was overwritten. Restore the table to mapflat's last commit, "
        "or migrate to another DEST.",
    )


class _TableSwitch(Struct, frozen=True):
    """The switch of one table. `old` and `new` have the sizes of its files, by path."""

    log: TableLog
    old: dict[str, int]
    new: dict[str, int]

    @property
    def live(self) -> dict[str, int]:
        """The files that the log names now."""
        return self.log.contents.files if self.log.contents else {}

    @property
    def is_committed(self) -> bool:
        """Whether the log names all new files and no old one.

        Another writer may have added files since. The next run then says so.
        """
        has_old_file = any(path in self.live for path in self.old.keys() - self.new.keys())
        return self.new.keys() <= self.live.keys() and not has_old_file

    @property
    def obstacle(self) -> str | None:
        """What another writer has done to the table that rules our commit out."""
        if self.is_committed or not self.log.contents:
            return None
        return self.log.outside_change(self.old, or_columns_of=self.new)

    @property
    def can_commit(self) -> bool:
        """Whether the table would read rightly after the commit. The new files are in place."""
        if self.is_committed or not self.new:
            return True
        if not self.log.contents:  # a new log names the files that stay too
            return all(self.log.folder.concurrently(self._is_present, self.new))
        return self.log.can_take(self.new)

    def _is_present(self, path: str) -> bool:
        return (self.log.folder / path).stat() is not None

    def commit(self, version: str) -> None:
        if self.is_committed and not self._awaits_columns():
            self.log.complete()
            return
        added = {path: size for path, size in self.new.items() if path not in self.live}
        removed = tuple(path for path in self.live if path not in self.new)
        schema = self.log.schema_of(self.new) if self.new else None
        self.log.commit(Commit(version=version, schema=schema, added=added, removed=removed))

    def _awaits_columns(self) -> bool:
        """Whether a kill came between the two commits that Delta Lake needs for some rollbacks."""
        if not self.old or not self.new or self.old == self.new:
            return False
        is_as_wanted = not self.log.outside_change(self.new)
        if is_as_wanted:
            return False
        # With the old columns allowed too, any change that is left is another writer's.
        return not self.log.outside_change(self.new, or_columns_of=self.old)


class _TableMover(FileMover):
    def switch(self) -> bool:
        if self._switch.audit.outcome == "pruned":  # readers see the same files as before
            return True
        tables = self._tables()
        has_begun = any(table.is_committed and table.old != table.new for table in tables)
        if has_begun:
            # No way back is safe, so the switch goes on, or waits until the table is restored.
            for table in tables:
                if obstacle := table.obstacle:
                    raise _changed_by_another(table.log, obstacle, is_published=True)
            self._put_incoming_files_in_place()
        elif not self._prepare(tables):
            self._delete_unpublished_files(tables)
            return False

        # The copies are out of reach of the table's own VACUUM and snapshot expiry.
        self._retain_outgoing_files()
        for table in tables:
            self._store.require_lock()
            table.commit(self._switch.version.id)
            if self._store.flushes:
                table.log.folder.flush()
        return True

    def delete_released_files(self) -> None:
        """Delete what no version needs any more, from the tables' folders and from `versions/`.

        Until then a retained file stays in its table too, for those who read an earlier version.
        """
        published = {file_set.key for file_set in self._switch.version.file_sets}
        unneeded = [
            file_set
            for file_set in (*self._outgoing, *self._released_sets())
            if file_set.key not in published and file_set.key not in self._to_retain
        ]
        self._delete_all(self._live(file) for file in files_of(unneeded))
        super().delete_released_files()

    def _tables(self) -> list[_TableSwitch]:
        """The dataset's tables. The main one is last, so that its rows never lack their items."""
        old = self._state.current
        new = self._switch.version
        suffixes = set(new.suffixes)
        if old:
            suffixes.update(old.suffixes)
        return [
            _TableSwitch(
                log=log_of(self._store, self._state.name, suffix, new.placement),
                old=_sizes(old, suffix),
                new=_sizes(new, suffix),
            )
            for suffix in sorted(suffixes, reverse=True)
        ]

    def _prepare(self, tables: list[_TableSwitch]) -> bool:
        """Put the incoming files in place, and tell whether every table can be committed."""
        if any(table.obstacle for table in tables):
            return False
        if not self._put_incoming_files_in_place():
            return False
        return all(table.can_commit for table in tables)

    def _put_incoming_files_in_place(self) -> bool:
        """Bring each incoming file to its table's folder. Gives False if one is lost."""
        pairs = [(file_set, file) for file_set in self._incoming for file in file_set.files]
        are_in_place = list(self._store.dest.concurrently(lambda pair: self._put(*pair), pairs))
        return all(are_in_place)

    def _put(self, file_set: FileSet, file: OutputFile) -> bool:
        live = self._live(file)
        staged = self._staged(file)
        retained = self._retained(file_set, file)
        if is_same_file(file, staged.stat(), staged):
            staged.move_to(live)
            return True
        if is_same_file(file, live.stat(), live):
            return True
        if is_same_file(file, retained.stat(), retained):
            retained.copy_to(live)
            return True
        return False

    def _delete_unpublished_files(self, tables: list[_TableSwitch]) -> None:
        """Delete the files of a new version that will not be published, unless a log names them."""
        if self._switch.audit.outcome != "published":  # a retained version still has them
            return
        named = {path for table in tables for path in table.live}
        unnamed = [file for file in files_of(self._incoming) if file.path not in named]
        self._delete_all(self._live(file) for file in unnamed)
