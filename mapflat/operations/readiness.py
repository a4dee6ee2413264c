"""When the sensor may start a run for a dataset that needs one, and when it retries a failure."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from mapflat.errors import NotReadyError
from mapflat.ledger.store import Store
from mapflat.operations.watch import WatchedDataset
from mapflat.sources.snapshot import Dataset
from mapflat.storage import LocalLocation
from mapflat.tuning import Tuning

# Why a dataset that needs a run gets none now.
Wait = Literal["in flight", "being written", "failed", "terminated", "to be tried again"]


class Disappearance(Struct, frozen=True, array_like=True):
    """When a set of parts was first seen to have gone. No listing says when they went."""

    parts: str  # a hash of their ids
    since: float


class PastRun(Struct, frozen=True):
    """A run for the same change. One that was killed or terminated left nothing in the ledger."""

    ending: Literal["succeeded", "failed", "terminated"]
    time: float


def disappearance_of(
    seen: WatchedDataset, before: Disappearance | None, now: float
) -> Disappearance | None:
    """What to remember until the next look, given what was remembered from the last."""
    if not seen.needs_run or not seen.disappearance:
        return None
    if before and before.parts == seen.disappearance and before.since <= now:
        return before
    return Disappearance(seen.disappearance, now)


def wait_for_lake(
    seen: WatchedDataset, disappearance: Disappearance | None, now: float, tuning: Tuning
) -> Wait | None:
    """The reason to wait that the source and the ledger give."""
    # Half an overwrite looks like an expiry. Recorded as one, the other half would be refused.
    if disappearance and now - disappearance.since < tuning.quiet_seconds:
        return "being written"
    if _is_being_written(seen.dataset, now, tuning):
        return "being written"
    failure = seen.assessment.same_failure
    if failure and seen.line.status == "failed":
        if not failure.transient:
            return "failed"
        if wait := _wait_to_retry(failure.attempts, now - failure.time.timestamp(), tuning):
            return wait
    return "in flight" if _is_locked(seen.assessment.store, seen.name) else None


def wait_for_runs(newest_first: Sequence[PastRun], now: float, tuning: Tuning) -> Wait | None:
    """The reason to wait that earlier runs for the same change give."""
    if not newest_first:
        return None
    last = newest_first[0]
    if last.ending == "terminated":
        return "terminated"
    failures = list(itertools.takewhile(lambda run: run.ending == "failed", newest_first))
    return _wait_to_retry(max(len(failures), 1), now - last.time, tuning)


def require_settled(seen: WatchedDataset, settled: str) -> None:
    """Refuse to start if parts have gone while the run waited in a queue.

    `settled` is the dataset's `disappearance` when the run was asked for.
    """
    if seen.disappearance and seen.disappearance != settled:
        raise NotReadyError(
            "parts have gone since this run was asked for, perhaps in an overwrite",
            "Another run follows once the source is still.",
        )


def _wait_to_retry(attempts: int, seconds_since: float, tuning: Tuning) -> Wait | None:
    if attempts > len(tuning.retry_seconds):
        return "failed"
    if seconds_since < tuning.retry_seconds[attempts - 1]:
        return "to be tried again"
    return None


def _is_being_written(dataset: Dataset, now: float, tuning: Tuning) -> bool:
    """Whether a young part has no later `_SUCCESS` in its folder or one above it."""
    if isinstance(dataset.problem, NotReadyError):
        return True
    if dataset.table:  # its log lists only what is committed
        return False
    newest_by_folder: dict[str, float] = {}
    for part in dataset.parts:
        if abs(now - part.modified) < tuning.quiet_seconds:  # a date far ahead is a wrong clock
            folder = part.path.rpartition("/")[0]
            newest_by_folder[folder] = max(part.modified, newest_by_folder.get(folder, 0))
    if dataset.is_file:
        return bool(newest_by_folder)

    @functools.cache
    def marker_time(folder: str) -> float:
        marker = (dataset.location / f"{folder}/_SUCCESS".lstrip("/")).stat()
        return marker.modified if marker else 0

    for folder, newest in newest_by_folder.items():
        steps = folder.split("/")
        from_the_top = ["/".join(steps[:depth]) for depth in range(len(steps) + 1)]
        if not any(marker_time(above) >= newest for above in from_the_top):
            return True
    return False


def _is_locked(store: Store, name: str) -> bool:
    """Whether a run has the dataset's lock on a disk.

    A remote lock's holder is known to be dead only after a wait, which is left to the run.
    """
    lock = store.lock(name)
    if not isinstance(lock, LocalLocation) or not lock.stat():
        return False
    with lock.try_lock() as free:
        return not free
