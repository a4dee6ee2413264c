"""The names of flat files. A table's log goes on naming old files, so none is used twice.

In a folder a file is `part-00003.parquet`. In a table it is `part-00003-7-9f3a1c2e.parquet`, with
the number of the run that wrote it and the end of its version's id.
"""

from __future__ import annotations


def tag_of(batch: int, version: str) -> str:
    """What follows the number in the names of a table's files."""
    return f"-{batch}-{version.rpartition('-')[2]}"


def file_name(number: int, tag: str) -> str:
    return f"part-{number:05d}{tag}.parquet"


def _words(path: str) -> list[str]:
    return path.rpartition("/")[2].removesuffix(".parquet").split("-")


def number_of(path: str) -> int:
    """A file's place among those of its partition."""
    return int(_words(path)[1])


def batch_of(path: str) -> int | None:
    """The run that wrote a table's file, or None for any other file.

    Columns are only added while files stay, so a table's newest file has all of them.
    """
    words = _words(path)
    if len(words) == 4 and words[0] == "part" and words[2].isdecimal():
        return int(words[2])
    return None
