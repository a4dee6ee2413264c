"""The refusal for a log that its library cannot read."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from mapflat.errors import MapflatError, RefusedError
from mapflat.extras import FORMAT_NAMES
from mapflat.sources.tables.records import TableFormat
from mapflat.text import redacted


def unreadable(table_format: TableFormat, cause: object) -> RefusedError:
    detail = " ".join(redacted(str(cause)).split())[:300].rstrip(".")
    article = "a" if table_format == "delta" else "an"
    return RefusedError(
        f"it is {article} {FORMAT_NAMES[table_format]} table whose log cannot be read ({detail})",
        "Check that the table is whole, or restore it.",
    )


@contextmanager
def reading_log(table_format: TableFormat) -> Iterator[None]:
    """Turn into a refusal the errors of every kind that the libraries raise on damaged files."""
    try:
        yield
    except (MapflatError, OSError, MemoryError):
        raise
    except Exception as error:
        raise unreadable(table_format, f"{type(error).__name__}: {error}") from None
