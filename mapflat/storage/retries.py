"""Trying a request again: a bounded number of times, and not once the run is stopping.

`s3_client.py` says why botocore's and s3fs's retries do not serve.
"""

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

# The events that end the retries of the current thread's requests.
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
    """The result of `request`, which is tried again after each transient error."""
    # Tidying up after Ctrl-C must not wait for a store that is down.
    retries = 0 if _is_handling_interrupt() else tuning.request_attempts - 1
    for attempt in range(retries):
        try:
            return request()
        except Exception as error:
            if not is_transient(error):
                raise
            _pause(tuning.first_pause_seconds * 2**attempt * random.uniform(0.5, 1))
            if _is_stopping():
                raise
    return request()


def _is_handling_interrupt() -> bool:
    error = sys.exception()
    return error is not None and not isinstance(error, Exception | GeneratorExit)


def _is_stopping() -> bool:
    return any(stop.is_set() for stop in _STOPS.get())


def _pause(seconds: float) -> None:
    """Sleep, but no longer than until the run is stopping."""
    end = time.monotonic() + seconds
    while seconds > 0 and not _is_stopping():
        time.sleep(min(seconds, 0.1))
        seconds = end - time.monotonic()
