"""The logs of the tables that a dataset is published in, and how they differ from its version."""

from __future__ import annotations

from collections.abc import Sequence

from mapflat.config.settings import Placement
from mapflat.ledger.manifest import FileSet
from mapflat.ledger.records import Version
from mapflat.ledger.store import Store
from mapflat.table_logs import open_log
from mapflat.table_logs.file_names import batch_of
from mapflat.table_logs.log import CatalogEntry, TableLog
from mapflat.targets.names import as_word


def newest_of(file_sets: Sequence[FileSet]) -> FileSet:
    """A set with the newest columns: that of a table's latest run, or a plain folder's last."""
    return max(reversed(file_sets), key=lambda file_set: batch_of(file_set.files[0].path) or 0)


def log_of(store: Store, dataset: str, suffix: str, placement: Placement) -> TableLog:
    """The log of the table that one of a dataset's folders is, or is to become."""
    entry = None
    if placement.catalog:
        entry = CatalogEntry(
            catalog=placement.catalog,
            properties=store.catalogs.get(placement.catalog, {}),
            namespace=placement.namespace,
            table=as_word(dataset + suffix).lower(),
        )
    return open_log(placement.format, store.output(dataset, suffix), entry)


def log_problem(store: Store, dataset: str, version: Version) -> str | None:
    """Why a table's readers would not see the version, or None if they do."""
    for suffix in version.suffixes:
        log = log_of(store, dataset, suffix, version.placement)
        if not log.contents:
            return f"the log of the table {dataset}{suffix} is missing"
        if change := log.outside_change(version.sizes(suffix)):
            return f"the table {dataset}{suffix} is not as mapflat left it: {change}"
    return None
