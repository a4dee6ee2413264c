"""Names that a target takes as they are."""

from __future__ import annotations

import hashlib
import re
import unicodedata

from mapflat.targets.catalog import Target

_NOT_WORD = re.compile(r"\W")


def _keep_mark(match: re.Match[str]) -> str:
    # Vowel signs and accents are part of a word, though not letters themselves.
    return match[0] if unicodedata.category(match[0]).startswith("M") else "_"


def as_word(text: str) -> str:
    """`text` with `_` for all that is not a letter or digit."""
    return _NOT_WORD.sub(_keep_mark, text)


def fit_name(target: Target, name: str, suffix: str = "") -> str:
    """`name` as the target allows it, ending in `suffix`. One that fits stays as it is."""
    if target.word_names:
        name = as_word(name)
    elif not name.isprintable():
        name = "".join(c if c.isprintable() else "_" for c in name)
    if target.lower_case:
        name = name.lower()
    if re.match(target.reserved, name, re.IGNORECASE):
        name = f"c_{name}"
    limit = target.name_length
    in_bytes = target.name_unit == "bytes"
    whole = name + suffix
    length = len(whole.encode()) if in_bytes else len(whole)
    if limit is None or length <= limit:
        return whole
    # A hash of the full name keeps long names apart, whichever other columns there are.
    end = f"_{hashlib.sha256(name.encode()).hexdigest()[:6]}{suffix}"
    kept = limit - len(end)
    if in_bytes:
        return name.encode()[:kept].decode(errors="ignore") + end
    return name[:kept] + end
