"""Showing a migration as it runs: bars on a terminal, plain lines anywhere else."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TextIO

from mapflat.cli.listing import by_status, some
from mapflat.execution.runner import Progress
from mapflat.operations.migrate import Observer
from mapflat.outcome import Outcome
from mapflat.sources.snapshot import Dataset, Skipped
from mapflat.text import counted, printable, size_text

_SECONDS_BETWEEN_LINES = 10
_LISTED = 10
_CONVERT_OF_ALL_WORK = 0.75


class LineDisplay(Observer):
    """Prints a line for each dataset that ends, and now and then one on a long stage."""

    def __init__(self, out: TextIO) -> None:
        self._out = out
        self._start = time.monotonic()
        self._last_line = self._start
        self._lock = threading.Lock()
        self._skipped: list[Skipped] = []
        self.sizes: dict[str, int] = {}

    def say(self, line: str) -> None:
        with self._lock:
            print(printable(line), file=self._out, flush=True)

    def started(self, datasets: Sequence[Dataset], skipped: Sequence[Skipped]) -> None:
        self.sizes = {dataset.name: dataset.size for dataset in datasets}
        self._skipped = [file for file in skipped if not file.is_side_file]
        for dataset in datasets:
            self._skipped += [file for file in dataset.skipped if not file.is_side_file]

    def progressed(self, progress: Progress) -> None:
        waiting = progress.stage.startswith("waiting")
        if waiting or time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            percent = f" {progress.done / progress.total:.0%}" if progress.total else ""
            self.say(f"{'...':<10} {progress.dataset}: {progress.stage}{percent}")

    def finished(self, outcome: Outcome) -> None:
        if outcome.status == "unchanged" and not outcome.message and len(self.sizes) > _LISTED:
            return
        shape = f"{counted(outcome.rows, 'row')}, {counted(outcome.columns, 'column')}"
        details = "; ".join(filter(None, (shape if outcome.ok else "", outcome.message)))
        self.say(f"{outcome.status:<10} {outcome.name}: {details}")

    def stop(self) -> None:
        pass

    def summarize(self, outcomes: Sequence[Outcome]) -> None:
        for file in self._skipped[:_LISTED]:
            self.say(f"{'skipped':<10} {file.path}: {file.reason}")
        unlisted = len(self._skipped) - _LISTED
        if unlisted > 0:
            self.say(f"{'skipped':<10} {unlisted:,} more; `mapflat plan` lists them all")
        statuses = by_status(outcome.status for outcome in outcomes)
        seconds = time.monotonic() - self._start
        self.say("")
        self.say(f"{counted(len(outcomes), 'dataset')} in {seconds:.1f} s: {statuses}.")
        if published := [outcome for outcome in outcomes if outcome.bytes_converted]:
            rows = counted(sum(outcome.rows_converted for outcome in published), "row")
            size = sum(outcome.bytes_converted for outcome in published)
            self.say(
                f"Converted and checked {rows}, {size_text(size)} at {size_text(size / seconds)}/s."
            )
        if lost := [outcome.name for outcome in outcomes if outcome.has_lost_rows]:
            self.say(f"Published rows are lost: {some(lost, _LISTED)}")
        bad = [outcome.name for outcome in outcomes if outcome.status in ("refused", "failed")]
        if bad:
            more = ", ..." if len(bad) > _LISTED else ""
            self.say(f"Not migrated: {', '.join(bad[:_LISTED])}{more}")


class BarDisplay(LineDisplay):
    """The same lines, above a bar for the lake and one for each stage that is running."""

    def __init__(self, out: TextIO) -> None:
        from rich import console, progress, table

        class Pace(progress.ProgressColumn):
            """The rate since the start. Rich's is over the last updates, which come in bursts."""

            def render(self, task: progress.Task) -> str:
                if not (task.completed and task.elapsed and task.total):
                    return ""
                rate = task.completed / task.elapsed
                left = timedelta(seconds=round(max(task.total - task.completed, 0) / rate))
                return f"{size_text(rate)}/s, {left} left"

        super().__init__(out)
        name = table.Column(no_wrap=True, overflow="ellipsis", max_width=48)
        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False, table_column=name),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            Pace(),
            console=console.Console(file=out),
            transient=True,
        )
        self._lake = self._bars.add_task("")
        self._stages: dict[str, tuple[str, progress.TaskID]] = {}
        self._converted: dict[str, int] = {}
        self._done = 0
        self._done_size = 0
        self._total = 0

    def say(self, line: str) -> None:
        self._bars.console.print(
            printable(line), markup=False, highlight=False, emoji=False, soft_wrap=True
        )

    def started(self, datasets: Sequence[Dataset], skipped: Sequence[Skipped]) -> None:
        super().started(datasets, skipped)
        self._total = sum(self.sizes.values())
        self._update_lake()
        self._bars.start()

    def _update_lake(self) -> None:
        completed = self._done_size + sum(self._converted.values())
        description = f"{self._done:,} of {counted(len(self.sizes), 'dataset')}"
        self._bars.update(
            self._lake, description=description, completed=completed, total=self._total
        )

    def progressed(self, progress: Progress) -> None:
        with self._lock:
            name = progress.dataset
            if name not in self._stages or self._stages[name][0] != progress.stage:
                self._remove(name)
                label = printable(f"  {progress.stage} {name}")
                bar = self._bars.add_task(label, total=progress.total or None)
                self._stages[name] = (progress.stage, bar)
            _, bar = self._stages[name]
            self._bars.update(bar, completed=progress.done)
            if progress.stage == "convert" and progress.total:
                fraction = _CONVERT_OF_ALL_WORK * progress.done / progress.total
                self._converted[name] = int(self.sizes[name] * fraction)
                self._update_lake()

    def _remove(self, name: str) -> None:
        if name in self._stages:
            self._bars.remove_task(self._stages.pop(name)[1])

    def finished(self, outcome: Outcome) -> None:
        with self._lock:
            self._remove(outcome.name)
            self._converted.pop(outcome.name, None)
            self._done += 1
            # Only real work counts towards the rate.
            if outcome.status == "published":
                self._done_size += self.sizes[outcome.name]
            else:
                self._total -= self.sizes[outcome.name]
            self._update_lake()
        super().finished(outcome)

    def stop(self) -> None:
        self._bars.stop()


@contextmanager
def display(out: TextIO) -> Iterator[LineDisplay]:
    observer = BarDisplay(out) if out.isatty() else LineDisplay(out)
    try:
        yield observer
    finally:
        observer.stop()
