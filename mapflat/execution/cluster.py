"""Workers on a Dask cluster."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from typing import Any, TypeVar

from mapflat.config import Config
from mapflat.errors import UsageError
from mapflat.execution.capacity import Capacity, cluster_capacity
from mapflat.text import redacted
from mapflat.version import VERSION

T = TypeVar("T")

_INSTALL = f"Install mapflat {VERSION} on the scheduler and on every worker."


class _Call:
    """Dask searches a task's arguments for more tasks, and prints them. This hides them."""

    def __init__(self, action: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        self.__name__ = f"mapflat.{getattr(action, '__name__', 'task').strip('_')}"
        self._call = action, args, kwargs

    def __call__(self) -> Any:
        action, args, kwargs = self._call
        return action(*args, **kwargs)


class _Cluster(Executor):
    def __init__(self, executor: Executor) -> None:
        self._executor = executor

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        return self._executor.submit(_Call(fn, *args, **kwargs))


def _version() -> str:
    return VERSION


@contextmanager
def open_cluster(address: str, config: Config) -> Iterator[tuple[Executor, Capacity]]:
    try:
        from distributed import Client
        from distributed.comm.addressing import get_address_host_port
    except ImportError:
        raise UsageError(
            "a scheduler is set, but Dask is missing", "Install mapflat's dask extra."
        ) from None
    try:
        # A client that fails on a malformed address blocks for a minute when it is collected.
        get_address_host_port(address, strict=False)
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(
            redacted(f"cannot reach the Dask scheduler {address}: {error}"),
            "Check the address, and that the scheduler is running.",
        ) from None
    with client:
        try:
            versions = {client.run_on_scheduler(_version), *client.run(_version).values()}
        except ImportError as error:
            raise UsageError(f"the cluster cannot import mapflat ({error})", _INSTALL) from None
        others = versions - {VERSION}
        if others:
            raise UsageError(f"the cluster has mapflat {min(others)}", _INSTALL)
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        sizes = [(worker["nthreads"], worker["memory_limit"] or 0) for worker in workers]
        yield _Cluster(client.get_executor(pure=False)), cluster_capacity(config, sizes)
