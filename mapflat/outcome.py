"""How the migration of a dataset ended."""

from __future__ import annotations

from concurrent.futures import BrokenExecutor, CancelledError
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from mapflat.errors import MapflatError
from mapflat.ledger.records import DatasetState, PartCounts
from mapflat.sources.snapshot import Dataset
from mapflat.text import redacted

Status = Literal["published", "unchanged", "refused", "failed"]


class Outcome(Struct, frozen=True):
    """What a run did with one dataset, and the size of what is published now."""

    name: str
    status: Status
    rows: int = 0
    columns: int = 0
    files: tuple[str, ...] = ()  # relative to DEST
    message: str = ""
    parts: PartCounts | None = None  # what became of them since the run before
    rows_converted: int = 0
    bytes_converted: int = 0
    # Whether published rows are lost: their file is missing or altered, and their originals gone.
    has_lost_rows: bool = False

    @property
    def ok(self) -> bool:
        return self.status in ("published", "unchanged") and not self.has_lost_rows

    @classmethod
    def _of(cls, state: DatasetState, status: Status, message: str, parts: PartCounts) -> Outcome:
        version = state.current
        assert version
        return cls(
            name=state.name,
            status=status,
            rows=version.figures.rows,
            columns=version.figures.columns,
            files=tuple(file.within_dest(state.name) for file in version.files),
            message=message,
            parts=parts,
        )

    @classmethod
    def of_published(cls, state: DatasetState, loss: MapflatError | None) -> Outcome:
        version = state.current
        assert version
        notes = [*version.notes, str(loss)] if loss else version.notes
        return replace(
            cls._of(state, "published", "; ".join(notes), version.part_counts),
            rows_converted=version.figures.rows_converted,
            bytes_converted=version.figures.bytes_converted,
            has_lost_rows=bool(loss),
        )

    @classmethod
    def of_unchanged(
        cls, state: DatasetState, dataset: Dataset, expired: PartCounts | None = None
    ) -> Outcome:
        """The outcome of a run that published nothing. It has `expired` if it found parts gone."""
        assert state.current
        message = ""
        if state.held:
            message = "rolled back; it is migrated again when the source or settings change"
        elif expired:
            message = f"{expired}; the expired rows stay"
        elif not dataset.parts:
            message = "its originals have gone, and its output is kept"
        parts = expired or PartCounts(kept=state.current.figures.parts)
        return cls._of(state, "unchanged", message, parts)


def explain(error: BaseException) -> str:
    """One line on any error, with what to do about it."""
    kind = type(error)
    if isinstance(error, MapflatError):
        text = str(error)
    elif isinstance(error, BrokenExecutor | MemoryError) or kind.__name__ == "KilledWorker":
        text = "a worker died or ran out of memory. Run again, with fewer workers if it recurs."
    elif isinstance(error, CancelledError) or kind.__module__.startswith("distributed"):
        text = "the Dask cluster failed or went away. Run again once it is back."
    elif isinstance(error, OSError) or kind.__module__.startswith(("botocore", "aio", "fsspec")):
        cause = str(error).rstrip(".") or kind.__name__
        text = f"storage failed: {cause}. Run again once that is mended."
    elif isinstance(error, KeyboardInterrupt | SystemExit):
        text = "the run was interrupted. Run again to resume."
    else:
        text = f"internal error, {kind.__name__}: {error}. Please report it."
    return " ".join(redacted(text).splitlines())
