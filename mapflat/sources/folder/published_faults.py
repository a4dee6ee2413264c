"""Published datasets that an earlier release took for tables, and that are not."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping

from mapflat.sources.folder.schemas import ColumnNames, are_alike
from mapflat.sources.folder.table_formats import TableFormatError
from mapflat.sources.snapshot import Dataset


def published_faults(
    scanned: Iterable[Dataset], published: Mapping[str, Collection[str]]
) -> dict[str, str]:
    """The fault and its remedy for each dataset that is a table's fragment or may have dead rows.

    `scanned` is a scan that knew what is published. `published` gives the source columns of each
    published dataset, as its state has them, so that no file is read.
    """
    tables_with_logs: dict[str, str] = {}  # what to say of the output that lies in each
    readable_tables = set()
    fragments: dict[str, dict[str, ColumnNames]] = {}  # by table, and then by name
    for dataset in scanned:
        if isinstance(dataset.problem, TableFormatError):
            tables_with_logs[dataset.name] = str(dataset.problem)
        elif dataset.table:
            readable_tables.add(dataset.name)
            tables_with_logs[dataset.name] = (
                f"it lies in the table {dataset.name}. Migrate that table to a new DEST."
            )
        elif dataset.fragment_of and dataset.name in published:
            columns_by_name = fragments.setdefault(dataset.fragment_of, {})
            columns_by_name[dataset.name] = _top_level(published[dataset.name])

    faults = {}
    for table, columns_by_name in fragments.items():
        for name in _alike_fragments(columns_by_name):
            faults[name] = (
                f"it is one piece of the table {table}, and the pieces may differ in their "
                "columns. Migrate the source to a new DEST to get one dataset, or set "
                'layout = "files" if they are separate tables.'
            )
    for name in published.keys() - readable_tables:
        for folder in _with_folders_above(name):
            if problem := tables_with_logs.get(folder):
                faults[name] = f"its output may hold dead rows: {problem}"
    return faults


def _top_level(source_columns: Collection[str]) -> ColumnNames:
    return ColumnNames(path.partition(".")[0].casefold() for path in source_columns)


def _alike_fragments(columns_by_name: Mapping[str, ColumnNames]) -> list[str]:
    """The fragments whose columns are like those of another."""
    names_by_columns: dict[ColumnNames, list[str]] = {}
    for name, columns in columns_by_name.items():
        names_by_columns.setdefault(columns, []).append(name)
    alike = []
    for columns, names in names_by_columns.items():
        others = (other for other in names_by_columns if other != columns)
        if len(names) > 1 or any(are_alike(columns, other) for other in others):
            alike += names
    return alike


def _with_folders_above(name: str) -> Iterator[str]:
    while name:
        yield name
        name = name.rpartition("/")[0]
