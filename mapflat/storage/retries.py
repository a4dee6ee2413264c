"""Trying a request again: a bounded number of times, and not once the run is stopping."""

from __future__ import annotations

import random
import sys
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

from mapflat.tuning import Tuning

R = TypeVar("R")

_STOPS: ContextVar[tuple[threading.Event, ...]] = ContextVar("stops", default=())


def until(stop: threading.Event, action: Callable[..., R]) -> Callable[..., R]:
    """`action` for another thread, whose requests are not tried again once `stop` is set."""
    stops = (*_STOPS.get(), stop)

    def stoppable(*arguments: object) -> R:
        token = _STOPS.set(stops)
        try:
            return action(*arguments)
        finally:
            _STOPS.reset(token)

    return stoppable


def retried(
    request: Callable[[], R], is_transient: Callable[[Exception], bool], tuning: Tuning
) -> R:
    # Tidying up after Ctrl-C must not wait for a store that is down.
    interrupted = not isinstance(sys.exception(), Exception | GeneratorExit | None)
    for attempt in range(0 if interrupted else tuning.request_attempts - 1):
        try:
            return request()
        except Exception as error:
            seconds = tuning.first_pause_seconds * 2**attempt * random.uniform(0.5, 1)
            if not is_transient(error) or not _pause(seconds):
                raise
    return request()


def _pause(seconds: float) -> bool:
    """Whether the time passed with no call to stop."""
    end = time.monotonic() + seconds
    while not any(stop.is_set() for stop in _STOPS.get()):
        if (left := end - time.monotonic()) <= 0:
            return True
        time.sleep(min(left, 0.1))
    return False
