"""A tick's updates to what Dagster shows, passing over the datasets that cannot need any.

Reading what Dagster shows is a third of an idle tick. So the cursor remembers which batches of
datasets needed no event, and that holds while neither they nor the event log have changed.
"""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence

import dagster as dg
from msgspec import Struct

from mapflat.operations.watch import WatchedDataset, short_hash
from mapflat_dags import display, names
from mapflat_dags.events import EventWriter
from mapflat_dags.shown import ShownPartitions

# Deleting a run changes what is shown and adds no event, so nothing is remembered for longer.
_REMEMBERED_SECONDS = 300


class InStep(Struct, frozen=True):
    """The batches of datasets that Dagster showed rightly, while its event log was in one state."""

    event_log: str | None = None  # a hash of its state
    since: float = 0
    batches: frozenset[str] = frozenset()  # a hash of each


class DisplayUpdater:
    """Stores the events that are missing. Make it before looking at any dataset."""

    def __init__(self, instance: dg.DagsterInstance, before: InStep) -> None:
        self._instance = instance
        self._events = EventWriter(instance)
        self._event_log = _event_log_state(instance)
        self._batches_in_step: set[str] = set()
        now = time.time()
        has_same_events = self._event_log is not None and self._event_log == before.event_log
        if has_same_events and 0 <= now - before.since < _REMEMBERED_SECONDS:
            self._before = before
            self._shown: ShownPartitions | None = None
        else:
            self._before = InStep(since=now)
            self._shown = ShownPartitions(instance)
        self.has_stored = False  # for the last batch

    @property
    def in_step(self) -> InStep:
        """What the next tick is to remember."""
        return InStep(self._event_log, self._before.since, frozenset(self._batches_in_step))

    def update(self, batch: Sequence[WatchedDataset], launched: Collection[str | None]) -> bool:
        """Show these datasets as they are. False if that has to wait for the next tick."""
        states = [(display.state_to_show(seen), seen.name in launched) for seen in batch]
        batch_hash = short_hash(*states)
        self.has_stored = False
        if batch_hash not in self._before.batches:
            shown = self._read_shown()
            if shown is None:
                return False
            for seen in batch:
                if seen.name in launched:  # Dagster itself shows it as in progress
                    display.show_source_if_changed(seen, shown, self._events)
                else:
                    display.show(seen, shown, self._events)
            self.has_stored = self._events.flush()
        if not self.has_stored:
            self._batches_in_step.add(batch_hash)
        return True

    def _read_shown(self) -> ShownPartitions | None:
        """What was shown when the tick began; None if the event log has changed since."""
        if self._shown is None:
            shown = ShownPartitions(self._instance)
            # Or a run's newer version would be taken for a wrong one, and be replaced by an older.
            if _event_log_state(self._instance) == self._event_log:
                self._shown = shown
        return self._shown


def _event_log_state(instance: dg.DagsterInstance) -> str | None:
    """A hash that changes when an event is stored or an asset is wiped; None if it cannot tell."""
    try:
        last_event = instance.event_log_storage.get_maximum_record_id()
    except NotImplementedError:  # only Dagster's SQL storages have it
        return None
    records = instance.get_asset_records([names.SOURCE_LAKE, *names.STAGE_ASSETS, names.VERIFIED])
    materialized = [record.asset_entry.last_materialization_storage_id or 0 for record in records]
    return short_hash(last_event, sorted(materialized))
