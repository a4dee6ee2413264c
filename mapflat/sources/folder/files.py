"""What a file or folder is, going by its name."""

from __future__ import annotations

import re
from urllib.parse import unquote

STATE_FOLDER = "_mapflat"
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"

_PARQUET = re.compile(r".*\.(parquet|parq|pqt?)(\.(encrypted|snappy|gz|gzip|zstd?))?", re.I | re.S)
_OTHER_FORMAT = re.compile(
    r".*\.(csv|tsv|jsonl?|txt|md|html?|xml|ya?ml|toml|log|orc|avro|gz|zip|bz2|py|sql|crc|tmp|bak)",
    re.I | re.S,
)
_MARKER = re.compile(r"_SUCCESS|_metadata|_common_metadata|_(started|committed)_.*")


def is_partition(folder: str) -> bool:
    """Whether a folder is named `key=value`."""
    return "=" in folder.removeprefix("=") and not folder.startswith(".")


def is_hidden_folder(name: str) -> bool:
    return name.startswith(("_", ".")) and not is_partition(name)


def is_hidden_data_file(name: str) -> bool:
    """Whether Spark and Hive pass over a file that can hold rows. `._name`, from macOS, cannot."""
    return name.startswith(("_", ".")) and not name.startswith("._") and has_parquet_name(name)


def is_side_file(name: str) -> bool:
    return name.startswith(("_", ".")) or name.endswith(("._COPYING_", "_$folder$"))


def is_union_folder(name: str) -> bool:
    """Whether Hive wrote one branch of a UNION to this folder, inside the table's."""
    return name.startswith("HIVE_UNION_SUBDIR_")


def is_hive_folder(name: str) -> bool:
    return is_partition(name) or is_union_folder(name)


def is_marker(name: str) -> bool:
    return bool(_MARKER.fullmatch(name))


def has_parquet_name(name: str) -> bool:
    return name.endswith(".parquet") or bool(_PARQUET.fullmatch(name))


def has_other_format(name: str) -> bool:
    return bool(_OTHER_FORMAT.fullmatch(name))


def partition_of(part: str) -> str:
    """The Hive folders in a part's path, as they are written."""
    return "/".join(filter(is_partition, part.split("/")[:-1]))


def partition_values(path: str) -> dict[str, str | None]:
    """The keys and values that Hive folders spell."""
    values: dict[str, str | None] = {}
    for folder in filter(None, path.split("/")):
        key, _, value = folder.partition("=")
        values[unquote(key)] = None if value == HIVE_NULL else unquote(value)
    return values
