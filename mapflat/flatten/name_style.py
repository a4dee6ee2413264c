"""The rules that hold for all of a dataset's column names: their style, and the rename patterns."""

from __future__ import annotations

import re

from msgspec import Struct

from mapflat.config.settings import RenamePattern, Settings
from mapflat.targets.names import as_word

# Keys can be whole paragraphs; the column map still has them in full.
LONGEST_STEP = 200


def clean(text: str) -> str:
    """`text` as a step of a name: not too long, and with `_` for all but letters and digits."""
    return as_word(text[:LONGEST_STEP])


def snake_case(text: str) -> str:
    """`text` as lower-case words joined by `_`. Text that is so already stays as it is."""
    word = clean(text)
    if word == text == text.lower():
        return text
    if not any(map(str.isalpha, word)):  # a sign may be all that tells -1 from 1
        return word
    separated = "".join(
        f"_{letter}" if _begins_word(word, position) else letter
        for position, letter in enumerate(word)
    )
    words = filter(None, separated.lower().split("_"))
    leading_underscores = len(text) - len(text.lstrip("_"))
    return "_" * leading_underscores + "_".join(words)


def _begins_word(text: str, position: int) -> bool:
    """Whether a capital begins a word, as in `userId` and `HTTPStatus`, but not `001E` or `IDs`."""
    if position == 0 or not text[position].isupper():
        return False
    following = text[position + 1 : position + 3]
    leads_small_letters = len(following) == 2 and all(map(str.islower, following))
    return text[position - 1].islower() or leads_small_letters


class NameStyle(Struct, frozen=True):
    is_snake: bool = False
    patterns: tuple[RenamePattern, ...] = ()

    @classmethod
    def of(cls, settings: Settings) -> NameStyle:
        return cls(settings.name_style == "snake", settings.rename_patterns)

    def column(self, name: str) -> str:
        """A top-level column's name in this style."""
        return snake_case(name) if self.is_snake else name

    def step(self, text: str) -> str:
        """A field's name, a key or an index as a part of a name."""
        return snake_case(text) if self.is_snake else clean(text)

    def renamed(self, name: str) -> str:
        """The name after each pattern in turn. One that would leave nothing is passed over."""
        for pattern in self.patterns:
            name = re.sub(pattern.find, pattern.replace, name) or name
        return name

    def finished(self, name: str) -> str:
        """In snake style, the name with `_` before a first digit, which SQL takes for a number."""
        return f"_{name}" if self.is_snake and name[:1].isdigit() else name
