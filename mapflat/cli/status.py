"""Show which datasets are current, stale, failed or not yet migrated.

It writes nothing, and goes on working after the originals are deleted.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from typing import TYPE_CHECKING

from mapflat.cli import common
from mapflat.cli.listing import some
from mapflat.text import counted, printable, size_text

if TYPE_CHECKING:
    from mapflat.operations.status import DatasetStatus, LakeStatus

_LISTED = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_source(parser)
    common.add_dest(parser)
    common.add_select(parser)
    common.add_config(parser)
    common.add_json(parser)
    parser.add_argument(
        "--all", action="store_true", help=f"list every dataset, not {_LISTED} of each status"
    )


def run(arguments: argparse.Namespace) -> int:
    from mapflat.operations.status import status

    lake = status(
        arguments.source, arguments.dest, common.config_of(arguments), select=arguments.select
    )
    if arguments.json:
        common.print_json(lake)
    else:
        for line in (*_listing(lake, everything=arguments.all), "", *_summary(lake)):
            print(printable(line))
    return 0 if lake.ok else 1


def _listing(lake: LakeStatus, *, everything: bool) -> Iterator[str]:
    from mapflat.operations.status import LABELS

    width = max((len(LABELS[dataset.status]) for dataset in lake.datasets), default=0) + 1
    for status, label in LABELS.items():
        datasets = [dataset for dataset in lake.datasets if dataset.status == status]
        shown = [
            dataset
            for number, dataset in enumerate(datasets)
            if everything or number < _LISTED or status == "failed" or dataset.warnings
        ]
        for dataset in shown:
            yield f"{label:<{width}} {dataset.name}: {_details(dataset)}"
            yield from (f"{'':<{width}}   ! {warning}" for warning in dataset.warnings)
        if hidden := len(datasets) - len(shown):
            yield f"{label:<{width}} ... and {hidden:,} more; --all lists them"


def _details(dataset: DatasetStatus) -> str:
    from mapflat.operations.status import LABELS

    if dataset.status in ("current", "vanished"):
        shape = f"{counted(dataset.rows, 'row')}, {counted(dataset.columns, 'column')}"
        details = [shape, dataset.reason]
        if dataset.status == "current" and dataset.parts and dataset.parts.expired:
            details.append(str(dataset.parts))
    elif dataset.reason != LABELS[dataset.status]:
        details = [dataset.reason]
    else:
        details = [size_text(dataset.source_bytes)]
    if dataset.verified.parts:
        details.append(f"{counted(dataset.verified.parts, 'part')} verified")
    if dataset.only_in_dest.parts:
        details.append(f"{counted(dataset.only_in_dest.parts, 'part')} only in DEST")
    if dataset.prunable_bytes:
        details.append(f"{size_text(dataset.prunable_bytes)} to prune")
    return "; ".join(filter(None, details))


def _summary(lake: LakeStatus) -> Iterator[str]:
    from mapflat.operations.status import LABELS

    statuses = ", ".join(f"{n:,} {LABELS[status]}" for status, n in lake.counts.items() if n)
    yield f"{counted(len(lake.datasets), 'dataset')}: {statuses or 'none'}."
    if waiting := [dataset for dataset in lake.datasets if dataset.status in ("stale", "new")]:
        size = size_text(sum(dataset.source_bytes for dataset in waiting))
        yield f"Run `mapflat migrate` for the {counted(len(waiting), 'dataset')} waiting ({size})."
    if deletable := lake.totals.deletable.parts:
        size = size_text(lake.totals.deletable.bytes)
        yield f"{counted(deletable, 'verified part')} ({size}) may go; see `mapflat retire`."
    if lake.totals.prunable_bytes:
        size = size_text(lake.totals.prunable_bytes)
        yield f"{size} of replaced rows await `mapflat prune`; --dry-run shows them."
    if lake.not_migrated:
        paths = [file.path for file in lake.not_migrated]
        yield f"In no dataset, and not migrated: {some(paths, _LISTED)}"
    if lossy := sum(dataset.dropped_data for dataset in lake.datasets):
        yield f"Rules dropped data from {counted(lossy, 'dataset')}; `mapflat report` says what."
    if lake.other_sources:
        yield f"DEST also has {counted(lake.other_sources, 'dataset')} from outside SOURCE."
    yield from (f"Cannot read {problem}" for problem in lake.problems)
