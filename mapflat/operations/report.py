"""Writing the report: one HTML page on a whole lake, for those who review its migration.

It writes that one file, and replaces nothing but an earlier report.
"""

from __future__ import annotations

import msgspec

from mapflat.config import ConfigLike
from mapflat.errors import UsageError
from mapflat.ledger.records import DatasetState, now
from mapflat.ledger.safety import Safety
from mapflat.operations.status import LABELS, DatasetStatus, lake_status
from mapflat.report import page
from mapflat.report.content import DatasetView, ReportContent, version_view
from mapflat.report.history import histories
from mapflat.report.lineage import lineage_of
from mapflat.report.some import first_few
from mapflat.sources.folder.files import STATE_FOLDER
from mapflat.storage import Location, locate
from mapflat.version import VERSION
from mapflat.workspace import Select, Where, Workspace


def report(
    source: Where,
    dest: Where,
    config: ConfigLike = None,
    *,
    select: Select = (),
    out: Where | None = None,
) -> str:
    """Write the page to `out`, by default DEST/_mapflat/report.html, and give its path or URL."""
    workspace = Workspace.open(source, dest, config, select)
    target = locate(out, workspace.config.storage.dest) if out else None
    return write_report(workspace, target).url


def write_report(workspace: Workspace, out: Location | None = None) -> Location:
    """Write the page, by default to DEST/_mapflat/report.html, and give its place."""
    store = workspace.store
    out = out or store.dest / f"{STATE_FOLDER}/report.html"
    states: dict[str, DatasetState] = {}
    lake = lake_status(workspace, on_state=lambda state: states.update({state.name: state}))
    outputs = {dataset.name for dataset in lake.datasets}
    for name, state in states.items():
        if state.current:
            outputs.update(name + file.suffix for file in state.current.files)
    _require_free(workspace, outputs, out)
    history = histories(store, [dataset.name for dataset in lake.datasets])
    published = (states[dataset.name] for dataset in lake.datasets if dataset.name in states)
    versions = {state.name: state.current for state in published if state.current}
    lineage = lineage_of(store, workspace.config, versions)
    datasets = [
        DatasetView(
            name=dataset.name,
            status=dataset.status,
            reason=dataset.reason,
            warnings=dataset.warnings,
            source_bytes=dataset.source_bytes,
            dropped_data=dataset.dropped_data,
            safety=_safety(dataset),
            version=version_view(states.get(dataset.name)),
            history=history[dataset.name],
        )
        for dataset in lake.datasets
    ]
    content = ReportContent(
        source=workspace.source.url,
        dest=store.dest.url,
        select=workspace.select,
        written=now(),
        mapflat=VERSION,
        labels={str(status): label for status, label in LABELS.items()},
        other_sources=lake.other_sources,
        problems=lake.problems,
        not_migrated=first_few(lake.not_migrated),
        totals=lake.totals,
        datasets=datasets,
    )
    out.write(page.render(content, lineage))
    return out


def _safety(dataset: DatasetStatus) -> Safety:
    return msgspec.convert(dataset, Safety, from_attributes=True)


def _require_free(workspace: Workspace, outputs: set[str], out: Location) -> None:
    """Refuse a place in the source or among data, and any file that is not a report."""
    dest = workspace.store.dest
    advice = "Name another file with --out."
    if out.is_folder():
        raise UsageError(f"{out.url} is a folder", "Name a file, such as report.html.")
    is_in_dest_within_source = workspace.source.holds(dest) and dest.holds(out)
    if workspace.source.holds(out) and not is_in_dest_within_source:
        raise UsageError(f"{out.url} is inside SOURCE, which is never written to", advice)
    if dest.holds(out):
        path = out.identity.removeprefix(dest.identity).lstrip("/")
        for folder in outputs:
            if path.startswith(f"{folder}/"):
                raise UsageError(f"{out.url} is inside the output of {folder}", advice)
    entry = out.stat()
    if entry and entry.size and out.read(0, len(page.OPENING)) != page.OPENING:
        raise UsageError(f"{out.url} exists, and is not a mapflat report", advice)
