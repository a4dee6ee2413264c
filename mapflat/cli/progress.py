"""Showing a migration as it runs: bars on a terminal, plain lines anywhere else."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TextIO

from mapflat.cli.listing import some
from mapflat.execution.runner import Progress
from mapflat.operations.migrate import Observer
from mapflat.outcome import Outcome
from mapflat.sources.snapshot import Dataset, Skipped
from mapflat.text import counted, printable, size_text

_SECONDS_BETWEEN_LINES = 10
_LISTED = 10


class Lines(Observer):
    def __init__(self, out: TextIO) -> None:
        self._out = out
        self._start = self._last_line = time.monotonic()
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
            share = f" {progress.done / progress.total:.0%}" if progress.total else ""
            self.say(f"{'...':<10} {progress.dataset}: {progress.stage}{share}")

    def finished(self, outcome: Outcome) -> None:
        if outcome.status == "unchanged" and not outcome.message and len(self.sizes) > _LISTED:
            return
        shape = f"{counted(outcome.rows, 'row')}, {counted(outcome.columns, 'column')}"
        details = "; ".join(filter(None, (shape if outcome.ok else "", outcome.message)))
        self.say(f"{outcome.status:<10} {outcome.name}: {details}")

    def stop(self) -> None:
        pass

    def summarize(self, outcomes: Sequence[Outcome]) -> None:
        for each in self._skipped[:_LISTED]:
            self.say(f"{'skipped':<10} {each.path}: {each.reason}")
        unlisted = len(self._skipped) - _LISTED
        if unlisted > 0:
            self.say(f"{'skipped':<10} {unlisted:,} more; `mapflat plan` lists them all")
        statuses = Counter(outcome.status for outcome in outcomes)
        tally = ", ".join(f"{count:,} {status}" for status, count in statuses.items()) or "none"
        seconds = time.monotonic() - self._start
        self.say("")
        self.say(f"{counted(len(outcomes), 'dataset')} in {seconds:.1f} s: {tally}.")
        if published := [outcome for outcome in outcomes if outcome.bytes_converted]:
            rows = counted(sum(outcome.rows_converted for outcome in published), "row")
            size = sum(outcome.bytes_converted for outcome in published)
            self.say(
                f"Converted and checked {rows}, {size_text(size)} at {size_text(size / seconds)}/s."
            )
        if lost := [outcome.name for outcome in outcomes if outcome.has_lost_rows]:
            self.say(f"Published rows are lost: {some(lost, _LISTED)}")
        if bad := [each.name for each in outcomes if each.status in ("refused", "failed")]:
            self.say(f"Not migrated: {', '.join(bad[:_LISTED])}{', ...' * (len(bad) > _LISTED)}")


class Bars(Lines):
    def __init__(self, out: TextIO) -> None:
        from rich import console, progress, table

        class Pace(progress.ProgressColumn):
            """Since the start. Rich's own rate is over the last updates, which come in bursts."""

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
        self._done = self._done_size = 0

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
                self._stages[name] = (
                    progress.stage,
                    self._bars.add_task(label, total=progress.total or None),
                )
            self._bars.update(self._stages[name][1], completed=progress.done)
            if progress.stage == "convert":  # about three quarters of the work
                self._converted[name] = (
                    self.sizes[name] * progress.done * 3 // (4 * progress.total or 1)
                )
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
def display(out: TextIO) -> Iterator[Lines]:
    observer = Bars(out) if out.isatty() else Lines(out)
    try:
        yield observer
    finally:
        observer.stop()
