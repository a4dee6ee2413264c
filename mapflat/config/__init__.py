"""The TOML configuration: what it can say, and how it is read."""

from mapflat.config.load import (
    ConfigLike,
    as_config,
    load_config,
    overridden,
    parse_config,
    with_setting,
)
from mapflat.config.settings import ColumnRule, Config, Settings

__all__ = [
    "ColumnRule",
    "Config",
    "ConfigLike",
    "Settings",
    "as_config",
    "load_config",
    "overridden",
    "parse_config",
    "with_setting",
]
