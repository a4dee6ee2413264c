"""What every stage is given."""

from __future__ import annotations

from msgspec import Struct

from mapflat.config import Settings
from mapflat.execution.runner import Progress, Runner
from mapflat.sources.snapshot import Dataset
from mapflat.storage import Location
from mapflat.tuning import Tuning


class Job(Struct, frozen=True):
    """One dataset with its settings, and the workers that its tasks go to."""

    dataset: Dataset
    settings: Settings
    runner: Runner
    output: Location | None = None  # the dataset's main folder, where there is a DEST

    @property
    def tuning(self) -> Tuning:
        return self.runner.capacity.tuning

    def report(self, stage: str, done: int = 0, total: int = 0) -> None:
        self.runner.report(Progress(self.dataset.name, stage, done, total))
