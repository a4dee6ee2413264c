"""What `ddl` returns."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from mapflat.text import printable


class TableDdl(Struct, frozen=True):
    """The statements for one table or view, which stands for the files at `location`."""

    name: str
    location: str
    columns: int
    statements: tuple[str, ...]  # without semicolons
    notes: tuple[str, ...]
    kind: Literal["table", "view"] = "table"
    # Where a view cannot give what the source had.
    warnings: tuple[str, ...] = ()

    @property
    def sql(self) -> str:
        """The statements as a script, below the notes and warnings as comments."""
        lines = [f"-- {printable(note)}\n" for note in (*self.notes, *self.warnings)]
        lines += [f"{statement};\n" for statement in self.statements]
        return "".join(lines)
