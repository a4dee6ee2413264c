"""Several datasets in one process, which wait side by side and compute one at a time."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, fields
from typing import TypeVar

from mapflat.execution.runner import Runner

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class SharedRunner(Runner):
    """A runner without an executor, for several threads. They take turns to run a task.

    So the process needs the memory of one task, as any worker does.
    """

    _turn: threading.Lock = field(default_factory=threading.Lock)

    @classmethod
    def of(cls, runner: Runner) -> SharedRunner:
        return cls(**{member.name: getattr(runner, member.name) for member in fields(Runner)})

    def map(self, action: Callable[[T], R], tasks: Iterable[T]) -> Iterator[R]:
        def in_turn(task: T) -> R:
            with self._turn:
                self.check_stop()
                return action(task)

        return super().map(in_turn, tasks)
