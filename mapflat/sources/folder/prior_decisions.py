"""What DEST and the configuration have already settled about which names are datasets."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from msgspec import Struct

from mapflat.config import Config
from mapflat.config.settings import matches
from mapflat.sources.folder.tree import names_partition


class PriorDecisions(Struct, frozen=True):
    """Grouping must keep published datasets as they are, and follow the user's settings."""

    source_name: str
    config: Config
    is_published: Callable[[str], bool]
    may_ask_in_threads: bool = True  # whether the store that answers `is_published` suits that

    def name_of(self, path: str) -> str:
        """The name of the dataset at a path below SOURCE."""
        return path or self.source_name

    def layout_setting(self, path: str) -> str:
        """A folder's `layout`. "files" also holds for the partitions of the folder it is set on."""
        name = self.name_of(path)
        layout = self.config.settings(name).layout
        above, _, last = path.rpartition("/")
        inherits = layout == "auto" and names_partition(last) and not self.is_published(name)
        if inherits and self.layout_setting(above) == "files":
            return "files"
        return layout

    def first_published(self, paths: Iterable[str]) -> str | None:
        return next(filter(self.is_published, paths), None)

    def singled_out(
        self, name: str, paths: Iterable[str], setting: str | None = None
    ) -> str | None:
        """The first of `paths` that a `[datasets]` glob matches which does not match `name`.

        Its settings would be lost if it became a part of `name`. With `setting`, only the globs
        that set it count.
        """
        globs = [
            glob
            for glob, settings in self.config.datasets.items()
            if not matches(name, glob) and (setting is None or setting in settings)
        ]
        if not globs:
            return None
        for path in paths:
            if any(matches(path, glob) for glob in globs):
                return path
        return None
