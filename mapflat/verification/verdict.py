"""What verifying a dataset found."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from mapflat.text import counted

Status = Literal["verified", "differs", "missing", "failed"]


class Difference(Struct, frozen=True):
    """A cell that is not what the source has. Rows count from 0, over the parts compared."""

    row: int
    column: str  # the flat column; empty where the source's value has none
    path: str  # where in the source row, such as m["a"][0]
    source: str
    output: str
    part: str = ""
    row_in_part: int = 0

    def __str__(self) -> str:
        if not self.column:
            place = self.path
        elif self.column == self.path:
            place = f"column {self.column}"
        else:
            place = f"column {self.column} ({self.path})"
        return (
            f"row {self.row:,} (row {self.row_in_part:,} of {self.part}), {place}: "
            f"the source has {self.source}, the output has {self.output}"
        )


def earliest(differences: Iterable[Difference | None]) -> Difference | None:
    """The difference in the lowest row, and of several there the first."""
    return min(filter(None, differences), key=lambda difference: difference.row, default=None)


class Substitute(Struct, frozen=True):
    """A source column that DuckDB cannot read rightly, with the check used in its place."""

    column: str
    reason: str
    check: str = "content digest"


class Verdict(Struct, frozen=True):
    """Whether a dataset's output holds what its source holds, and how far that was checked."""

    name: str
    status: Status
    rows: int = 0
    columns: int = 0
    message: str = ""
    difference: Difference | None = None
    substitutes: tuple[Substitute, ...] = ()
    parts_compared: int = 0  # cell by cell, with their originals
    parts_by_checksum: int = 0  # without an original: their files have their checksums
    parts_passed_over: int = 0  # by `--new`: verified before, or without an original
    not_covered: tuple[str, ...] = ()  # what the source has, or had, and nothing has checked
    not_recorded: str = ""  # why the ledger does not have this verdict

    @property
    def coverage(self) -> str:
        """How each part was checked."""
        texts = [f"{counted(self.parts_compared, 'part')} compared"]
        if self.parts_by_checksum:
            texts.append(f"{self.parts_by_checksum:,} without an original checked by checksum")
        if self.parts_passed_over:
            texts.append(f"{self.parts_passed_over:,} not new")
        return ", ".join(texts)

    @property
    def gaps(self) -> list[str]:
        """All that was not compared cell by cell, but for the parts that `coverage` counts."""
        by_digest = [
            f"{substitute.column}: checked by {substitute.check} instead; {substitute.reason}"
            for substitute in self.substitutes
        ]
        return by_digest + [f"not covered: {text}" for text in self.not_covered]

    @property
    def ok(self) -> bool:
        return self.status == "verified"


class MismatchError(Exception):
    """The output differs in more than a cell: in its files, its schema or its number of rows."""


class UnreadableError(Exception):
    """DuckDB does not give a column's true values. The argument says why."""


class DamagedError(UnreadableError):
    """A file fails to decode in a way that no sound file is known to."""


class LargeRowsError(MemoryError):
    """The rows that DuckDB decodes at once take more memory than their task may."""
