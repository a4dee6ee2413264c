"""What the page is told about a lake."""

from __future__ import annotations

from datetime import datetime

from msgspec import Struct

from mapflat.ledger.records import Check, DatasetState, Figures
from mapflat.ledger.safety import Safety
from mapflat.report.history import History
from mapflat.report.some import Some, first_few
from mapflat.sources.snapshot import Skipped


class PublishedFileView(Struct, frozen=True):
    path: str
    size: int
    rows: int
    sha256: str


class VersionView(Struct, frozen=True):
    id: str
    created: datetime
    source_url: str
    checks: tuple[Check, ...]
    figures: Figures
    notes: tuple[str, ...]
    files: Some[PublishedFileView]


class DatasetView(Struct, frozen=True):
    name: str
    status: str
    reason: str
    warnings: tuple[str, ...]
    source_bytes: int
    dropped_data: bool
    safety: Safety
    version: VersionView | None
    history: History


class ReportContent(Struct, frozen=True):
    source: str
    dest: str
    select: tuple[str, ...]
    written: datetime
    mapflat: str
    labels: dict[str, str]  # of the statuses, the most urgent first
    other_sources: int
    problems: list[str]
    not_migrated: Some[Skipped]
    totals: Safety
    datasets: list[DatasetView]


def version_view(state: DatasetState | None) -> VersionView | None:
    if not state or not state.current:
        return None
    version = state.current
    files = [
        PublishedFileView(f.within_dest(state.name), f.size, f.rows, f.sha256)
        for f in version.files
    ]
    return VersionView(
        id=version.id,
        created=version.created,
        source_url=version.source_url,
        checks=version.checks,
        figures=version.figures,
        notes=version.notes,
        files=first_few(files),
    )
