"""When a coordinator had tasks out on its workers, which shows how much of a run is serial.

`python -m benchmarks.task_times FILE ARGUMENTS` runs `mapflat ARGUMENTS`. It writes to FILE the
moments at which each task was handed to the pool and came back.
"""

from __future__ import annotations

import json
import sys
import time
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from mapflat.cli import main
from mapflat.execution.pool import ProcessPool
from mapflat.process import tune_process

_HANDED_OUT = 1
_CAME_BACK = -1


def seconds_with_tasks_out(file: Path, at_least: int) -> float:
    """How long the run that wrote `file` had at least this many tasks out."""
    seconds = 0.0
    tasks_out = 0
    previous_moment = 0.0
    for moment, change in sorted(json.loads(file.read_text())):
        if tasks_out >= at_least:
            seconds += moment - previous_moment
        tasks_out += change
        previous_moment = moment
    return seconds


def _run_recorded(file: Path, arguments: list[str]) -> int:
    events: list[tuple[float, int]] = []
    submit = ProcessPool.submit

    def recorded_submit(pool: ProcessPool, /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = submit(pool, *args, **kwargs)
        events.append((time.monotonic(), _HANDED_OUT))
        future.add_done_callback(lambda _: events.append((time.monotonic(), _CAME_BACK)))
        return future

    # Passing an executor instead would change when the workers start.
    ProcessPool.submit = recorded_submit  # type: ignore[method-assign]
    tune_process()
    status = main(arguments)
    file.write_text(json.dumps(events))
    return status


if __name__ == "__main__":
    sys.exit(_run_recorded(Path(sys.argv[1]), sys.argv[2:]))
