"""Worker processes on this machine.

In the standard library's pool, one worker's death fails every task, whichever dataset it belongs
to, and can leave the pool waiting for half a result. Here each worker has a pipe of its own.
"""

from __future__ import annotations

import gc
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection, Pipe
from queue import SimpleQueue
from typing import Any, TypeVar

from mapflat.execution.worker import GRACE_SECONDS, serve

T = TypeVar("T")

_TRIES = 2
_PROGRAM = "from mapflat.execution.worker import main; main()"


class _Worker:
    def __init__(self) -> None:
        self.pipe, theirs = Pipe()
        # Ctrl-C is for the parent to act on, so it is held back until the worker ignores it.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            with theirs:
                # Forking is instant, but safe only in a process that has no other thread.
                alone = sys.platform == "linux" and threading.active_count() == 1
                self.pid = self._fork(theirs) if alone else self._spawn(theirs)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _fork(self, pipe: Connection) -> int:
        parent = os.getpid()
        pid = os.fork()
        if pid == 0:
            try:
                self.pipe.close()
                gc.freeze()  # or a collection would copy every page that has an inherited object
                serve(pipe, parent)
            finally:
                os._exit(1)
        return pid

    def _spawn(self, pipe: Connection) -> int:
        """A new interpreter, which does not run the caller's main script again."""
        command = [sys.executable, "-P", "-c", _PROGRAM, str(os.getpid())]
        path = os.pathsep.join(map(os.path.abspath, sys.path))
        environment = {**os.environ, "PYTHONPATH": path}
        as_stdin = [(os.POSIX_SPAWN_DUP2, pipe.fileno(), 0)]
        return os.posix_spawn(sys.executable, command, environment, file_actions=as_stdin)

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(self.pid, number)

    def kill(self) -> None:
        """End the process, and wait until it is gone."""
        self.signal(signal.SIGKILL)
        self.pipe.close()
        with suppress(ChildProcessError):
            os.waitpid(self.pid, 0)


class ProcessPool(Executor):
    """A task whose worker dies is tried once more, so tasks must be safe to repeat."""

    def __init__(self, workers: int) -> None:
        self._lock = threading.Lock()
        self._stopped = False
        self._tasks: SimpleQueue[tuple[Future[Any], bytes] | None] = SimpleQueue()
        self._workers = {number: _Worker() for number in range(workers)}
        self._threads = [
            threading.Thread(target=self._feed, args=(number,), daemon=True)
            for number in range(workers)
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        call = pickle.dumps(partial(fn, *args, **kwargs), pickle.HIGHEST_PROTOCOL)
        with self._lock:
            if self._stopped:
                raise RuntimeError("the pool has been shut down")
            self._tasks.put((future, call))
        return future

    def _feed(self, number: int) -> None:
        """Hand tasks to one worker, one after another, until the queue gives None."""
        while task := self._tasks.get():
            future, call = task
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(self._run(number, call))
                except Exception as error:
                    future.set_exception(error)
            del task, future, call  # or an idle thread would keep a large result alive

    def _run(self, number: int, call: bytes) -> Any:
        for _ in range(_TRIES):
            with self._lock:
                if self._stopped:
                    break
                if number not in self._workers:
                    self._workers[number] = _Worker()
                pipe = self._workers[number].pipe
            try:
                pipe.send_bytes(call)
                answer = pipe.recv_bytes()
            except (EOFError, OSError):
                with self._lock:
                    dead = self._workers.pop(number)
                dead.kill()
                continue
            result, error = pickle.loads(answer)
            if error is not None:
                raise error
            return result
        raise BrokenExecutor("a worker died")

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """End the workers now. A busy one gets a moment to withdraw what it was writing."""
        with self._lock:
            self._stopped = True
            self._signal(signal.SIGTERM)
        for _ in self._threads:
            self._tasks.put(None)
        deadline = time.monotonic() + GRACE_SECONDS
        try:
            for thread in self._threads:
                thread.join(max(0, deadline - time.monotonic()))
        finally:
            with self._lock:
                self._signal(signal.SIGKILL)
        for thread in self._threads:
            thread.join()
        while self._workers:
            self._workers.popitem()[1].kill()

    def _signal(self, number: int) -> None:
        for worker in self._workers.values():
            worker.signal(number)
