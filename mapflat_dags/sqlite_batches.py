"""Storing many events in Dagster's SQLite event log, in one transaction for each database.

Dagster has no public way to do that, so this overrides private methods, which the bound on its
minor version allows. Its own storage opens and inspects the database anew for each event. Showing
a dataset then takes 150 ms of CPU in place of 12 ms: over 12 minutes for 5,000, and not one.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from operator import itemgetter
from typing import Any

import dagster as dg
from dagster._core.storage.event_log.base import EventLogStorage
from dagster._core.storage.event_log.sqlite.sqlite_event_log import (
    INDEX_SHARD_NAME,
    SqliteEventLogStorage,
)


@contextmanager
def in_one_batch(
    storage: EventLogStorage, *, has_planned_checks: bool
) -> Iterator[EventLogStorage]:
    """The event log for a batch of events. Any other than SQLite's is given as it is."""
    if type(storage) is not SqliteEventLogStorage:
        yield storage
        return
    with ExitStack() as transactions:
        batch = _KeptOpenEventLog(storage, transactions, has_planned_checks)
        yield batch
        batch.update_assets()


class _KeptOpenEventLog(SqliteEventLogStorage):
    """Keeps each database's transaction open, and updates each asset's row once."""

    def __init__(
        self, storage: SqliteEventLogStorage, transactions: ExitStack, has_planned_checks: bool
    ) -> None:
        super().__init__(os.path.dirname(storage.path_for_shard(INDEX_SHARD_NAME)))
        self._initialized_dbs = storage._initialized_dbs
        self._db_lock = nullcontext()  # type: ignore[assignment]  # one thread uses it
        self._transactions = transactions
        self._has_planned_checks = has_planned_checks
        self._connections: dict[str, Any] = {}
        self._tables: dict[str, bool] = {}
        self._last_events: dict[tuple[object, object], tuple[dg.EventLogEntry, int]] = {}

    @contextmanager
    def _connect(self, shard: str) -> Iterator[Any]:
        if shard not in self._connections:
            self._connections[shard] = self._transactions.enter_context(super()._connect(shard))
        yield self._connections[shard]

    def has_table(self, table_name: str) -> bool:
        if table_name not in self._tables:
            self._tables[table_name] = super().has_table(table_name)
        return self._tables[table_name]

    def _store_asset_event(self, conn: Any, event: dg.EventLogEntry, event_id: int) -> None:
        """Note the event for `update_assets`. An asset's row has only the last of each type."""
        kind = (event.get_dagster_event().asset_key, event.dagster_event_type)
        self._last_events[kind] = (event, event_id)

    def update_assets(self) -> None:
        for event, event_id in sorted(self._last_events.values(), key=itemgetter(1)):
            with self.index_connection() as conn:
                super()._store_asset_event(conn, event, event_id)

    def _update_asset_check_evaluation(self, event: dg.EventLogEntry, event_id: int | None) -> None:
        if self._has_planned_checks:
            super()._update_asset_check_evaluation(event, event_id)
        else:  # there is no row to look for
            self._store_runless_asset_check_evaluation(event, event_id)

    def fetch_materializations(self, *arguments: Any, **options: Any) -> dg.EventRecordsResult:
        self.update_assets()  # the query may go by an asset's row
        return super().fetch_materializations(*arguments, **options)
