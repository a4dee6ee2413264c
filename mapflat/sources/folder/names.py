"""What the numbers, dates and ids in a name say about the table that it belongs to."""

from __future__ import annotations

import re
from urllib.parse import quote

from mapflat.sources.folder import files

UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
QUERY_ID = r"\d{8}_\d{6}_\d{5}_[a-z0-9]{5}"


def _word(pattern: str) -> str:
    """A pattern that matches only where no letter or digit adjoins it."""
    return rf"(?<![^\W_])(?:{pattern})(?![^\W_])"


_HEX_ID = r"[0-9a-f]{16,}|(?=[0-9]*[a-f])(?=[a-f]*[0-9])[0-9a-f]{6,}"
# Such as a ULID: long, with digits strewn among its letters.
_RANDOM_ID = r"(?=(?:[a-z]*[0-9]+[a-z]){2})[a-z0-9]{16,}"
_ID = re.compile(_word(f"{UUID}|{QUERY_ID}|{_HEX_ID}|{_RANDOM_ID}"), re.I)
_MONTH = (
    "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
)
_YEAR = r"(?:19|20)\d\d"
# 7, c000, q1, 2024w05, 31T10, 00Z and 01jan2024 are numbers throughout.
_NUMBER = re.compile(rf"[a-z]?\d+(?:[a-z]\d+)*z?|\d*(?:{_MONTH})\d*", re.I)
# A version names another table, not more rows of the same one.
_VERSION = re.compile(_word(r"v\d+(?:[._]\d{1,2}(?!\d))*"), re.I)
_WORDS = re.compile(rf"{_VERSION.pattern}|[^\W_]+", re.I)
_LONG_COUNTER = re.compile("[0-9]{4}[0-9A-F]*$")
_DIGIT = re.compile("[0-9]")
_EXTENSIONS = re.compile(
    r"([._-](snappy|gz|gzip|zstd?|lz4|lz4raw|brotli|br)|\.(parquet|parq|pqt?|encrypted))+$", re.I
)
# Words that say how a table was cut into files, and not which table it is.
_FILLERS = frozenset(("part", "data", "of", "copy", "bucket", "load"))

# A counter after the word for a part, or the number of the task or query that wrote the file.
_PART = re.compile(
    rf"part[-._]([rm]-)?\d+([-._]|$)|data(_\d+)+\.|\d+_part_\d+(\.|$)|run-.*-part-"
    rf"|\d{{6}}_\d+(_copy_\d+)?(\.|$)|{QUERY_ID}_"
)
# A padded or long counter, a date, `1-of-8`, or the zero that starts a count.
_SEQUENCE = re.compile(
    rf"(?<!\d)(0\d+|\d{{6,}}|{_YEAR}[-_.]?[qw]?\d\d?|\d+-of-\d+)(?!\d)|[-_.]0\."
    rf"|{_YEAR}[-_]?({_MONTH})|({_MONTH})[-_]?{_YEAR}",
    re.I,
)
# A number, date or time, and nothing else.
_VALUE = re.compile(rf"\d+([-_.: ]?[tqw]?\d+)*z?|(\d+[-_ ]?)?({_MONTH})([-_ ]?\d+)?", re.I)
_LETTERED = re.compile(r"(?P<before>.*[-_])?[a-z]", re.I | re.S)


def stem(name: str) -> str:
    """A file's name less its numbers, dates and ids: `trips` for `trips_2023-01.parquet`."""
    if _PART.match(name):
        return ""
    words = _WORDS.findall(_ID.sub("0", _EXTENSIONS.sub("", name)))
    has_digits = bool(_DIGIT.search(name))
    kept = []
    for position, word in enumerate(words, 1):
        if _VERSION.fullmatch(word):
            kept.append(word)
        elif not (has_digits and _NUMBER.fullmatch(word)):
            kept.append(_without_counter(word, is_last=position == len(words)))
    kept = [word for word in kept if word]
    if all(word.lower() in _FILLERS for word in kept):
        return ""
    while kept[-1].lower() in ("part", "of"):
        kept.pop()
    return "_".join(kept)


def _without_counter(word: str, *, is_last: bool) -> str:
    """A word less the counter at its end: `users1` and `LOAD0001` have one, `int32_x` has none."""
    if counter := _LONG_COUNTER.search(word):
        return word[: counter.start()]
    return word.rstrip("0123456789") if is_last else word


def is_numbered(name: str) -> bool:
    """Whether the name has a number, date or id, in which a sibling could differ."""
    without_versions = _VERSION.sub("", _EXTENSIONS.sub("", name))
    return bool(_DIGIT.search(without_versions) or _ID.search(name))


def is_part_name(name: str) -> bool:
    """Whether the name shows by itself that the file is a part, and its folder the table."""
    if _PART.match(name):
        return True
    without_ids, id_count = _ID.subn("", name)
    return id_count > 0 and is_numbered(without_ids) and not stem(name)


def expects_siblings(path: str) -> bool:
    """Whether a path has a date, an id or a padded counter, so that more like it will come."""
    without_versions = _VERSION.sub("", path.replace("/", "-"))
    return bool(_SEQUENCE.search(without_versions) or _ID.search(path))


def is_value_folder(name: str) -> bool:
    """Whether a folder's name is nothing but a number, a date or an id."""
    return bool(_VALUE.fullmatch(name) or _ID.fullmatch(name))


def is_batch_folder(name: str) -> bool:
    """Whether a folder inside a Hive partition is named as one of several: `run7`, `batch_a`."""
    is_counted = is_numbered(name) or bool(_LETTERED.fullmatch(name))
    return is_counted and not files.has_parquet_name(name)


def batch_stem(name: str) -> str:
    """A batch folder's name less its number or letter."""
    if not is_batch_folder(name):
        return name
    if lettered := _LETTERED.fullmatch(name):
        return stem(lettered["before"] or "")
    return stem(name)


def partition_for(folders: str) -> str:
    """The Hive folders that keep, in the output, what these folders of a dataset say.

    A folder without a key gets one by its position: `2024/01` becomes `dir0=2024/dir1=01`.
    The batches within a Hive partition say nothing about the rows, and are left out.
    """
    kept = []
    unnamed = 0
    in_partition = False
    for name in filter(None, folders.split("/")):
        if files.is_partition(name):
            kept.append(name)
            in_partition = True
        elif not files.is_union_folder(name) and (not in_partition or _VALUE.fullmatch(name)):
            kept.append(f"dir{unnamed}={quote(name, safe='', errors='surrogateescape')}")
            unnamed += 1
    return "/".join(kept)
