"""What each asset shows of a dataset, whether a run has just made it or found it published."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cached_property

import dagster as dg

from mapflat.errors import MapflatError
from mapflat.ledger.records import Figures, Inputs, PartCounts
from mapflat.ledger.safety import Amount
from mapflat.operations.status import LABELS
from mapflat.operations.watch import WatchedDataset
from mapflat.outcome import explain
from mapflat.output.flat_dataset import FlatDataset
from mapflat.pipeline.run import Stage
from mapflat.text import counted, printable, size_text
from mapflat_dags.columns import Metadata, PublishedColumns, short

_LONGEST_NOTES = 2_000
_DAGSTER_RUN_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def is_dagster_run(run_id: str) -> bool:
    return bool(_DAGSTER_RUN_ID.fullmatch(run_id))


def run_link(run_id: str) -> dg.MetadataValue[str]:
    """A run, by the id that the audit trail has for it."""
    if is_dagster_run(run_id):
        return dg.MetadataValue.dagster_run(run_id)
    return dg.MetadataValue.text(f"terminal run {run_id}")


def data_version(inputs: Inputs) -> str:
    """A stage's data version: its result follows from the source and the settings."""
    return f"{inputs.source}-{inputs.settings}"


def of_source(figures: Figures) -> Metadata:
    return {
        "parts": figures.parts,
        "rows": figures.rows,
        "bytes": figures.source_bytes,
        "columns": figures.source_columns,
        "distinct schemas": figures.schemas,
    }


def of_sample(figures: Figures) -> Metadata:
    if figures.keys_sampled is None:
        return {"sample": "None was taken, which changes nothing in the output."}
    return {"keys found": figures.keys_sampled}


def of_conversion(figures: Figures) -> Metadata:
    seconds = figures.seconds.get("convert")
    optional = {
        "keys missed by the sample": figures.keys_missed,
        "key density": figures.key_density,
        "rate": f"{size_text(figures.source_bytes / seconds)}/s" if seconds else None,
    }
    return {
        "keys": figures.keys,
        **{name: value for name, value in optional.items() if value is not None},
        "units": figures.units,
        "units resumed": figures.units_resumed,
    }


def of_output(figures: Figures) -> Metadata:
    return {
        "rows": figures.rows,
        "columns": figures.columns,
        "bytes": figures.output_bytes,
        "JSON columns": figures.json_columns,
        "companion columns": figures.companion_columns,
    }


OF_STAGE: dict[Stage, Callable[[Figures], Metadata]] = {
    "discover": of_source,
    "sample": of_sample,
    "convert": of_conversion,
    "consolidate": of_output,
}


def of_status(seen: WatchedDataset) -> Metadata:
    """The dataset's line of `mapflat status`."""
    line = seen.line
    metadata: Metadata = {"status": LABELS[line.status]}
    if line.reason:
        metadata["reason"] = printable(line.reason)
    if line.status == "failed" and seen.failed_attempt:
        metadata["last attempt by"] = run_link(seen.failed_attempt.run_id)
    if line.warnings:
        metadata["warnings"] = short("; ".join(line.warnings), _LONGEST_NOTES)
    if line.version:
        metadata["version"] = line.version
    return metadata


def of_listing(seen: WatchedDataset) -> Metadata:
    dataset = seen.dataset
    metadata = of_status(seen) | {
        "path": dg.MetadataValue.path(printable(dataset.location.url)),
        "parts": len(dataset.parts),
        "bytes": dataset.size,
    }
    if dataset.problem or seen.line.status == "failed":
        metadata["problem"] = printable(seen.line.reason)
    elif not dataset.parts:
        metadata["problem"] = (
            "It is no longer in SOURCE, or the configuration skips it. Its output is kept."
        )
    return metadata


def of_verification(seen: WatchedDataset) -> Metadata:
    line = seen.line
    return of_status(seen) | {
        "verified": _amount(line.verified),
        "may be retired": _amount(line.deletable),
        "only in DEST": _amount(line.only_in_dest),
        "to retire": "mapflat retire SOURCE DEST checks these once more, and lists their paths.",
    }


def _amount(amount: Amount) -> str:
    return f"{counted(amount.parts, 'part')} ({size_text(amount.bytes)})"


def _of_parts(counts: PartCounts) -> Metadata:
    removed = {"parts removed": counts.removed} if counts.removed else {}
    return {
        "parts added": counts.added,
        "parts replaced": counts.replaced,
        "parts expired": counts.expired,
        **removed,
        "parts kept": counts.kept,
    }


class PublishedMetadata:
    """A dataset's published version, from the ledger and the footers of its files."""

    def __init__(self, seen: WatchedDataset) -> None:
        assert seen.state.current
        self.version = seen.state.current
        self._seen = seen
        self._store = seen.assessment.store

    @cached_property
    def _columns(self) -> PublishedColumns:
        return PublishedColumns(FlatDataset(self._store.output(self._seen.name)))

    def of_stage(self, stage: Stage) -> Metadata:
        metadata = OF_STAGE[stage](self.version.figures)
        if stage == "discover":
            metadata |= _unless_unreadable(lambda: self._columns.nested())
        return metadata

    def of_files(self, source: dg.AssetKey, parts: PartCounts | None = None) -> Metadata:
        """The published asset's metadata. `parts` is given by a run that made no new version."""
        seen = self._seen
        version = self.version
        metadata = of_status(seen) | {"made by": run_link(version.run_id)}
        if seen.assessment.damage.file_sets:  # the figures would be those of files that are gone
            return metadata
        added = seen.columns_added
        notes = list(version.notes)
        if seen.state.held:
            notes.append("restored by a rollback")
        metadata["path"] = dg.MetadataValue.path(printable(self._store.output(seen.name).url))
        metadata |= of_output(version.figures) | {"files": len(version.files)}
        metadata |= _of_parts(parts or version.part_counts)
        if added:
            metadata["columns added"] = short(", ".join(added), _LONGEST_NOTES)
        if notes:
            metadata["notes"] = short("; ".join(notes), _LONGEST_NOTES)
        metadata["audit trail"] = dg.MetadataValue.path(printable((self._store.root / "audit").url))

        def columns() -> Metadata:
            other_folders = self._columns.other_folders(version, seen.name)
            return other_folders | self._columns.flat(source, added)

        return metadata | _unless_unreadable(columns)


def _unless_unreadable(describe: Callable[[], Metadata]) -> Metadata:
    try:
        return describe()
    except (MapflatError, OSError) as error:  # the version was published all the same
        return {"columns unavailable": printable(explain(error))}
