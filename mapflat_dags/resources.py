"""The lake's settings, and a run's."""

import dagster as dg
from pydantic import Field

from mapflat.config import load_config
from mapflat.workspace import Workspace


class LakeResource(dg.ConfigurableResource["LakeResource"]):
    """The nested lake, the flat lake and the rules."""

    source: str = Field(description="The nested lake: a path or URL. It is only read.")
    dest: str = Field(description="The folder of the flat lake: a path or URL.")
    config_file: str | None = Field(default=None, description="A TOML configuration.")
    select: list[str] = Field(default=[], description="Globs of the datasets that are watched.")

    def open(self) -> Workspace:
        """Open the lake. The configuration is read anew, so a change of rules needs no restart."""
        return Workspace.open(self.source, self.dest, load_config(self.config_file), self.select)


class MigrationResource(dg.ConfigurableResource["MigrationResource"]):
    """How a run of the five stages goes about it."""

    force: bool = Field(
        default=False, description="Convert the dataset again even if it is up to date."
    )
