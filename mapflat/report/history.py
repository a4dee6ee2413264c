"""Each dataset's latest audit entries. A trail can be vast, so only what is shown is read."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from mapflat.config import Settings
from mapflat.errors import RefusedError
from mapflat.ledger.records import Check, Figures, PartCounts, SchemaChanges
from mapflat.ledger.store import Store, key_of, read_record
from mapflat.outcome import explain
from mapflat.report.some import MOST_SHOWN, Some, first_few
from mapflat.storage import Location

# As an audit entry has them, with lists for tuples.
_DEFAULT_SETTINGS = msgspec.json.decode(msgspec.json.encode(msgspec.structs.asdict(Settings())))


class _ShownFields(Struct, frozen=True, kw_only=True):
    """An `AuditEntry` without its lists of parts and files, which the decoder then passes over."""

    time: datetime
    run_id: str
    outcome: str
    message: str = ""
    version: str | None = None
    part_counts: PartCounts | None = None
    settings: dict[str, Any] = {}
    checks: tuple[Check, ...] = ()
    schema_changes: SchemaChanges = SchemaChanges()
    figures: Figures = Figures()


class HistoryEvent(Struct, frozen=True):
    """An audit entry as the page shows it."""

    time: datetime
    outcome: str
    message: str
    run_id: str
    version: str | None
    parts: str  # what became of them, if the entry published a version
    rows: int
    columns: int
    checks_passed: int
    failed_checks: list[Check]
    schema_changes: dict[str, Some[str]]
    settings: dict[str, Any]  # those that are not the default


class UnreadableEvent(Struct, frozen=True):
    """An audit entry that is damaged, or was written by a later release."""

    problem: str


History = Some[HistoryEvent | UnreadableEvent]


def histories(store: Store, datasets: Sequence[str]) -> dict[str, History]:
    """The history of each of these datasets, the latest entry first."""
    files_by_key = store.audit_files_by_key()
    files = {dataset: files_by_key.get(key_of(dataset), []) for dataset in datasets}
    latest: list[tuple[str, Location]] = []
    for dataset, oldest_first in files.items():
        latest += [(dataset, file) for file in reversed(oldest_first[-MOST_SHOWN:])]
    events = store.root.concurrently(_read, [file for _, file in latest])
    shown: dict[str, list[HistoryEvent | UnreadableEvent]] = {dataset: [] for dataset in datasets}
    for (dataset, _), event in zip(latest, events, strict=True):
        shown[dataset].append(event)
    return {dataset: Some(shown[dataset], len(files[dataset])) for dataset in datasets}


def _read(file: Location) -> HistoryEvent | UnreadableEvent:
    try:
        entry = read_record(file, _ShownFields)
    except RefusedError as error:
        return UnreadableEvent(explain(error))
    return _event(entry) if entry else UnreadableEvent(f"{file.url}: the record is empty.")


def _event(entry: _ShownFields) -> HistoryEvent:
    changes = msgspec.structs.asdict(entry.schema_changes)
    return HistoryEvent(
        time=entry.time,
        outcome=entry.outcome,
        message=entry.message,
        run_id=entry.run_id,
        version=entry.version,
        parts=str(entry.part_counts) if entry.part_counts and entry.version else "",
        rows=entry.figures.rows,
        columns=entry.figures.columns,
        checks_passed=sum(check.passed for check in entry.checks),
        failed_checks=[check for check in entry.checks if not check.passed],
        schema_changes={kind: first_few(names) for kind, names in changes.items() if names},
        settings={k: v for k, v in entry.settings.items() if v != _DEFAULT_SETTINGS.get(k)},
    )
