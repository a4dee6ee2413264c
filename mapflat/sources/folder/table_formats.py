"""Recognising tables in which a log or catalog, not the listing, says which rows are live."""

from __future__ import annotations

import re
from collections.abc import Iterable

from mapflat.errors import RefusedError
from mapflat.sources.folder.names import QUERY_ID, UUID
from mapflat.sources.snapshot import Dataset
from mapflat.sources.tables.records import TableFormat
from mapflat.storage import Listing, Location

_LOG_FOLDERS = {
    ".hoodie": "an Apache Hudi table",
    "_spark_metadata": "the output of a Spark streaming query",
}
HAS_A_LOG = "it has a log"

_DELTA = "a Delta Lake table"
_ICEBERG = "an Apache Iceberg table"
_PAIMON = "an Apache Paimon table"
_HIVE_ACID = "a Hive ACID table"

# The numbers are write ids. `base_2024` and `delta_2024_01` are somebody's dates.
_WRITE_ID = r"(?!(19|20)\d\d(\d\d){0,2}(_|$))\d+"
_ACID_FOLDER = re.compile(rf"(base_{_WRITE_ID}|(delete_)?delta_{_WRITE_ID}_\d+(_\d+)?)(_v\d+)?")
_DUCKLAKE_FILE = re.compile(rf"ducklake-{UUID}.*\.parquet")
_PAIMON_BUCKET = re.compile(r"bucket-(\d+|postpone)")
_PAIMON_FILE = re.compile(rf"(data|changelog)-{UUID}-\d+\..*")
_ICEBERG_FILE = re.compile(
    rf"(?:\d{{5}}-\d+-(?P<write>{UUID})(?:-.*)?|(?P<query>{QUERY_ID})-{UUID})\.parquet"
)
_AS_A_WHOLE = "Give that folder as SOURCE, so that the table is read by its log."
_EXPORT = "Export the table to plain Parquet with an engine that reads its log, and migrate that."


class TableFormatError(RefusedError):
    """The files belong to a table format, so some of their rows may be dead."""


class DeltaFolderError(TableFormatError):
    """The folder is a Delta table, which is read by its log and only as a dataset of its own."""


class IcebergFolderError(TableFormatError):
    """The folder is an Iceberg table, which is read by its log and only as a dataset of its own."""


def _refusal(place: Location, kind: str, remedy: str = _EXPORT) -> TableFormatError:
    cause = f"{place.url} is {kind}, whose files may hold deleted or uncommitted rows"
    if kind == _DELTA:
        return DeltaFolderError(cause, _AS_A_WHOLE)
    if kind == _ICEBERG:
        return IcebergFolderError(cause, _AS_A_WHOLE)
    return TableFormatError(cause, remedy)


def problem_in(folder: Location, listing: Listing) -> TableFormatError | None:
    """The refusal for a folder whose listing shows a table format."""
    if kind := _kind_by_folders(folder, listing.folders):
        return _refusal(folder, kind)
    return problem_with_files(folder, (entry.path for entry in listing.files))


def problem_with_files(folder: Location, names: Iterable[str]) -> TableFormatError | None:
    """The refusal for files whose names only a table format gives."""
    for name in names:
        if name.startswith("ducklake-") and _DUCKLAKE_FILE.fullmatch(name):
            return _refusal(folder, "a DuckLake table")
        if name.endswith("-deletes.parquet") and _ICEBERG_FILE.fullmatch(name):
            return _refusal(folder, f"the data of {_ICEBERG}")
        if _PAIMON_FILE.fullmatch(name) and _PAIMON_BUCKET.fullmatch(folder.name):
            return _refusal(folder, f"a bucket of {_PAIMON}")
    return None


def problem_with_name(folder: Location) -> TableFormatError | None:
    """The refusal for a folder whose own name shows that it lies in a table format."""
    return _refusal(folder.folder, _HIVE_ACID) if _ACID_FOLDER.fullmatch(folder.name) else None


def problem_around(folder: Location) -> TableFormatError | None:
    """The refusal for all that lies below a folder. It may be vast, so it is not listed."""
    if problem := problem_with_name(folder):
        return problem
    candidates = [*_LOG_FOLDERS, "_delta_log", "metadata", "snapshot"]
    exists = folder.concurrently(lambda name: (folder / name).is_folder(), candidates)
    present = [name for name, is_there in zip(candidates, exists, strict=True) if is_there]
    kind = _kind_by_folders(folder, present)
    return _refusal(folder, kind) if kind else None


def _kind_by_folders(folder: Location, subfolders: list[str]) -> str | None:
    # A table can have the logs of several formats. The others are copies, which may lag behind.
    for name, kind in _LOG_FOLDERS.items():
        if name in subfolders:
            return kind
    if "_delta_log" in subfolders:
        return _DELTA
    for name in subfolders:
        if name == "metadata" and _has_file(folder / name, r".*\.metadata\.json(\.gz)?"):
            return _ICEBERG
        if name == "snapshot" and _has_file(folder / "schema", r"schema-\d+"):
            return _PAIMON
        if _ACID_FOLDER.fullmatch(name):
            return _HIVE_ACID
    return None


def _has_file(folder: Location, pattern: str) -> bool:
    return any(re.fullmatch(pattern, entry.path) for entry in folder.listing().files)


def format_of(dataset: Dataset) -> TableFormat | None:
    """The format of a dataset that is the very folder of a Delta or Iceberg table."""
    if dataset.grouping != HAS_A_LOG:
        return None
    return "delta" if isinstance(dataset.problem, DeltaFolderError) else "iceberg"


def iceberg_write(name: str) -> str | None:
    """The id of the write that made a file, if the file is named as Iceberg names its data."""
    match = _ICEBERG_FILE.fullmatch(name)
    if not match:
        return None
    return match["write"] or match["query"]


def orphaned_iceberg(place: Location) -> TableFormatError:
    """The refusal for Iceberg data files whose metadata lies elsewhere."""
    remedy = f'{_EXPORT} If every file is live, set layout = "parts" for it.'
    return _refusal(place, f"the data of {_ICEBERG} without its metadata", remedy)
