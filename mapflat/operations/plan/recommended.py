"""Writing the configuration that a plan recommends, to a local file that does not exist yet."""

from __future__ import annotations

import copy
import glob
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from mapflat.config import Config
from mapflat.config.write import Section, toml_lines
from mapflat.errors import UsageError
from mapflat.operations.plan.records import DatasetPlan
from mapflat.text import redacted

_HEADING = "The given configuration with the advice of `mapflat plan`. Remove what you do not want."


def require_new_file(path: str | os.PathLike[str]) -> None:
    """Raise before the plan's work what `write_recommended` would raise after it."""
    file = Path(path).expanduser()
    if os.path.lexists(file):
        raise UsageError("the file exists", "Name a new one.", str(path))
    if not file.parent.is_dir():
        raise UsageError("its folder does not exist", "Name a file on this machine.", str(path))


def withheld_settings(config: Config) -> list[str]:
    """The settings that are not copied into the file, since they can hold credentials."""
    withheld = ["storage"] if msgspec.to_builtins(config.storage) else []
    if config.catalogs:
        withheld.append("catalogs")
    addresses = {"state": config.state, "scheduler": config.scheduler}
    return withheld + [name for name, url in addresses.items() if url and redacted(url) != url]


def write_recommended(
    path: str | os.PathLike[str], config: Config, plans: Iterable[DatasetPlan]
) -> None:
    text = "".join(f"{line}\n" for line in _lines(config, plans))
    try:
        with Path(path).expanduser().open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        cause = f"cannot write the configuration ({error.strerror})"
        raise UsageError(cause, "Name a new file.", str(path)) from None


def _lines(config: Config, plans: Iterable[DatasetPlan]) -> Iterable[str]:
    table: dict[str, Any] = copy.deepcopy(msgspec.to_builtins(config))
    table.pop("tuning", None)  # it is no setting
    comments: dict[Section, list[str]] = {(): [_HEADING]}
    for name in withheld_settings(config):
        del table[name]
        comments[()].append(f"Copy `{name}` here yourself. It may hold credentials.")

    # Advice is only for settings that no rule has set, so the order of the rules does not matter.
    for plan in plans:
        for advice in plan.advice:
            section: Section = ("datasets", glob.escape(plan.name))
            if advice.column is not None:
                section += ("columns", glob.escape(advice.column))
            settings = table
            for key in section:
                settings = settings.setdefault(key, {})
            settings.update(advice.settings)
            comments.setdefault(section, []).extend([f"Now: {advice.now}", f"Then: {advice.then}"])
    return toml_lines(table, comments)
