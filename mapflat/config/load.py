"""Reading a configuration file, and saying what is wrong with it."""

from __future__ import annotations

import difflib
import json
import os
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import msgspec

from mapflat.config.settings import ColumnRule, Config, Settings, Storage
from mapflat.errors import UsageError

_WHERE_IN_FILE: dict[type[msgspec.Struct], str] = {
    Config: "at the top of the file",
    Settings: 'under [defaults] or [datasets."GLOB"]',
    ColumnRule: "under [defaults.columns.NAME]",
}
_SECTIONS: dict[str, type[msgspec.Struct]] = {"defaults": Settings, "storage": Storage}
_SECTIONS_BY_GLOB: dict[str, type[msgspec.Struct]] = {"datasets": Settings, "columns": ColumnRule}

# What the public functions take as their configuration.
ConfigLike = Config | Mapping[str, Any] | str | os.PathLike[str] | None


def as_config(config: ConfigLike) -> Config:
    """The configuration that is given as itself, as a dict, or as the path of a TOML file."""
    if isinstance(config, Config):
        return config
    if isinstance(config, Mapping):
        return parse_config(config)
    if config is None or isinstance(config, str | os.PathLike):
        return load_config(config)
    raise UsageError(f"a {type(config).__name__} is no configuration", "Give a dict or a path.")


def load_config(path: str | os.PathLike[str] | None) -> Config:
    """The configuration in a TOML file; the defaults where `path` is None."""
    if path is None:
        return Config()
    try:
        return parse_config(tomllib.loads(Path(path).expanduser().read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise UsageError(
            f"cannot read the configuration ({error.strerror})", "", str(path)
        ) from None
    except ValueError as error:
        raise UsageError(f"not TOML in UTF-8 ({error})", "", str(path)) from None
    except UsageError as error:
        raise error.at(str(path)) from None


def parse_config(table: Mapping[str, Any]) -> Config:
    """The configuration that a parsed TOML table describes. The error lists every mistake."""
    if problems := list(_problems(table, Config, "")):
        raise UsageError("; ".join(problems))
    return msgspec.convert(table, Config)


def _problems(table: object, section: type[msgspec.Struct], where: str) -> Iterator[str]:
    """Each mistake in a table that is to be a `section`. `where` is its path, ending in a dot."""
    if not isinstance(table, Mapping):
        yield f"{where.rstrip('.')} must be a table, written [{where.rstrip('.')}]"
        return
    fields = _settings_of(section)
    for key, value in table.items():
        place = f"{where}{key}"
        if key not in fields:
            yield f"unknown setting {place}{_advice(key, fields)}"
        elif key in _SECTIONS:
            yield from _problems(value, _SECTIONS[key], f"{place}.")
        elif key in _SECTIONS_BY_GLOB and isinstance(value, Mapping):
            for pattern, rules in value.items():
                yield from _problems(
                    rules, _SECTIONS_BY_GLOB[key], f"{place}.{json.dumps(pattern)}."
                )
        else:
            try:
                msgspec.convert({key: value}, section)
            except msgspec.ValidationError as error:
                reason = str(error).partition(" - at `$")[0]
                if choices := _choices(fields[key]):
                    reason = f"must be one of {', '.join(choices)}{_closest(str(value), choices)}"
                yield f"{place}: {reason}"


def _settings_of(section: type[msgspec.Struct]) -> dict[str, Any]:
    """The type of each setting that a user may write in a section."""
    fields = msgspec.structs.fields(section)
    return {field.name: field.type for field in fields if field.name != "tuning"}


def _choices(annotation: object) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for member in get_args(annotation) for choice in _choices(member)]


def _closest(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f" (did you mean {close[0]}?)" if close else ""


def _advice(key: str, known: Iterable[str]) -> str:
    """What to say of an unknown setting: where it belongs, or what may have been meant."""
    for section, where in _WHERE_IN_FILE.items():
        if key in _settings_of(section):
            return f" (it belongs {where})"
    return _closest(key, known) or f" (known here: {', '.join(known)})"


def overridden(config: Config, changes: Mapping[str, Any]) -> Config:
    """The configuration with those top-level settings changed whose new value is not None."""
    given = {name: value for name, value in changes.items() if value is not None}
    checked = parse_config(given)
    return msgspec.structs.replace(config, **{name: getattr(checked, name) for name in given})


def with_setting(config: Config, setting: str, value: str | None) -> Config:
    """The configuration with this value for every dataset; as it is where `value` is None."""
    if value is None:
        return config
    parse_config({"defaults": {setting: value}})  # refuses a wrong value
    defaults = {**config.defaults, setting: value}
    datasets = {glob: {**layer, setting: value} for glob, layer in config.datasets.items()}
    return msgspec.structs.replace(config, defaults=defaults, datasets=datasets)
