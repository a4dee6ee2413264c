"""A lock on a store that has none: numbered files, each of which only one process can create.

The highest number is the lock. Its holder rewrites it every few seconds. Once it is released,
or its holder is known or presumed dead, the next number is free to take.
"""

from __future__ import annotations

import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import msgspec
import psutil

from mapflat.storage.retries import until

if TYPE_CHECKING:
    from mapflat.storage.remote import RemoteLocation


class _Holder(msgspec.Struct, frozen=True):
    machine: str = ""
    pid: int = 0
    token: str = ""
    beat: int = 0
    released: bool = False

    def is_gone(self) -> bool:
        return self.released or (self.machine == _machine() and not _is_alive(self.pid))


def _machine() -> str:
    """Equal for two processes only if they see the same process ids."""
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


def _numbers(folder: RemoteLocation) -> list[int]:
    return sorted(int(entry.path) for entry in folder.listing().files if entry.path.isdecimal())


def _holder(file: RemoteLocation) -> _Holder:
    """One that cannot be told is being written or replaced, or else will expire."""
    try:
        return msgspec.json.decode(file.read(), type=_Holder)
    except (FileNotFoundError, msgspec.DecodeError):
        return _Holder()


def _acquire(folder: RemoteLocation, me: _Holder, waiting: Callable[[], None]) -> int:
    seen, since = None, time.monotonic()
    while True:
        if number := max(_numbers(folder), default=0):
            holder = _holder(folder / str(number))
            if holder.token == me.token:  # our write arrived, but its answer was lost
                return number
            # Silence is timed on our own clock, so the machines' clocks need not agree.
            if (number, holder) != seen:
                seen, since = (number, holder), time.monotonic()
            if (
                not holder.is_gone()
                and time.monotonic() - since < folder.tuning.lease_expiry_seconds
            ):
                waiting()
                time.sleep(folder.tuning.lease_poll_seconds)
                continue
        with suppress(FileExistsError):  # another process was quicker
            (folder / str(number + 1)).write_new(msgspec.json.encode(me))
            numbers = _numbers(folder)
            if numbers[-1:] == [number + 1]:
                for old in numbers[:-1]:
                    (folder / str(old)).delete()
                return number + 1


@contextmanager
def lease(folder: RemoteLocation, waiting: Callable[[], None]) -> Iterator[Callable[[], bool]]:
    me = _Holder(_machine(), os.getpid(), os.urandom(8).hex())
    number = _acquire(folder, me, waiting)
    done, renewed = threading.Event(), time.monotonic()

    def announce(*, released: bool = False) -> None:
        nonlocal renewed
        sent = time.monotonic()
        news = msgspec.structs.replace(me, beat=time.monotonic_ns(), released=released)
        (folder / str(number)).write(msgspec.json.encode(news))
        renewed = sent

    def renew() -> None:
        while not done.wait(folder.tuning.lease_renewal_seconds):
            with suppress(OSError):  # the next beat makes up for it
                announce()

    def still_held() -> bool:
        # After a long silence, another process may be just about to take the next number.
        if time.monotonic() - renewed > folder.tuning.lease_expiry_seconds / 2:
            announce()
            time.sleep(2 * folder.tuning.lease_poll_seconds)
        return _numbers(folder)[-1:] == [number]

    renewer = threading.Thread(target=until(done, renew), daemon=True)
    renewer.start()
    try:
        yield still_held
    finally:
        done.set()
        renewer.join()
        with suppress(OSError):  # then it expires
            announce(released=True)
