"""A lock on a store that has none: numbered files, each of which only one process can create.

The highest number is the lock. Its holder rewrites it every few seconds. Once it is released,
or its holder is known or presumed dead, the next number is free to take. Only files in the lock's
own folder are written or deleted.
"""

from __future__ import annotations

import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import msgspec
import psutil

from mapflat.storage.location import Location
from mapflat.storage.retries import until
from mapflat.tuning import Tuning


class _Holder(msgspec.Struct, frozen=True):
    """The content of a lock file."""

    machine: str = ""
    pid: int = 0
    token: str = ""
    beat: int = 0  # changes with each renewal
    released: bool = False

    def is_gone(self) -> bool:
        return self.released or (self.machine == _machine() and not _is_alive(self.pid))


def _machine() -> str:
    """A name that two processes share only if they see the same process ids."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as boot:
            return f"{boot.read().strip()} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return f"{socket.gethostname()} {psutil.boot_time():.0f}"


def _is_alive(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:  # /proc may hide another user's process
        return bool(psutil.pid_exists(pid))


@contextmanager
def lease(
    folder: Location, waiting: Callable[[], None], tuning: Tuning
) -> Iterator[Callable[[], bool]]:
    """Hold the lock in `folder`, and give a function that tells whether it is still ours."""
    lock = _Lease(folder, tuning)
    lock.acquire(waiting)
    done = threading.Event()
    renewer = threading.Thread(target=until(done, lock.renew_until), args=(done,), daemon=True)
    renewer.start()
    try:
        yield lock.is_ours
    finally:
        done.set()
        renewer.join()
        with suppress(OSError):  # then it expires
            lock.release()


class _Lease:
    def __init__(self, folder: Location, tuning: Tuning) -> None:
        self._folder = folder
        self._tuning = tuning
        self._me = _Holder(_machine(), os.getpid(), token=os.urandom(8).hex())
        self._number = 0  # of our file, once we have one
        self._renewed_at = 0.0

    def acquire(self, waiting: Callable[[], None]) -> None:
        self._number = self._wait_for_number(waiting)
        self._renewed_at = time.monotonic()

    def _wait_for_number(self, waiting: Callable[[], None]) -> int:
        last_seen = None
        last_changed = time.monotonic()
        while True:
            highest = max(self._numbers(), default=0)
            is_free = highest == 0
            if not is_free:
                holder = self._holder_of(highest)
                if holder.token == self._me.token:  # our write arrived, but its answer was lost
                    return highest
                # Silence is timed on our own clock, so the machines' clocks need not agree.
                if (highest, holder) != last_seen:
                    last_seen = (highest, holder)
                    last_changed = time.monotonic()
                silence = time.monotonic() - last_changed
                is_free = holder.is_gone() or silence >= self._tuning.lease_expiry_seconds
            if not is_free:
                waiting()
                time.sleep(self._tuning.lease_poll_seconds)
            elif self._take(highest + 1):
                return highest + 1

    def _take(self, number: int) -> bool:
        try:
            self._file(number).write_new(msgspec.json.encode(self._me))
        except FileExistsError:  # another process was quicker
            return False
        # The number may have been free only because a later holder has deleted its file.
        numbers = self._numbers()
        if max(numbers, default=0) != number:
            return False
        for earlier in numbers:
            if earlier < number:
                self._file(earlier).delete()
        return True

    def renew_until(self, done: threading.Event) -> None:
        while not done.wait(self._tuning.lease_renewal_seconds):
            with suppress(OSError):  # the next renewal makes up for it
                self._rewrite(released=False)

    def is_ours(self) -> bool:
        # After a long silence, another process may be just about to take the next number.
        if time.monotonic() - self._renewed_at > self._tuning.lease_expiry_seconds / 2:
            self._rewrite(released=False)
            time.sleep(2 * self._tuning.lease_poll_seconds)
        return max(self._numbers(), default=0) == self._number

    def release(self) -> None:
        self._rewrite(released=True)

    def _rewrite(self, *, released: bool) -> None:
        sent_at = time.monotonic()
        record = msgspec.structs.replace(self._me, beat=time.monotonic_ns(), released=released)
        self._file(self._number).write(msgspec.json.encode(record))
        self._renewed_at = sent_at

    def _file(self, number: int) -> Location:
        return self._folder / str(number)

    def _numbers(self) -> list[int]:
        return [int(file.path) for file in self._folder.listing().files if file.path.isdecimal()]

    def _holder_of(self, number: int) -> _Holder:
        try:
            return msgspec.json.decode(self._file(number).read(), type=_Holder)
        except (FileNotFoundError, msgspec.DecodeError):
            # The file is being written or replaced, or else this unknown holder will expire.
            return _Holder()
