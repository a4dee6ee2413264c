"""What the ledger keeps of a run: the new version, and the entry in the audit trail."""

from __future__ import annotations

import platform

import msgspec
import numpy
import pyarrow
from msgspec import Struct

from mapflat.ledger.assessment import Assessment, inputs_of
from mapflat.ledger.records import (
    AuditEntry,
    AuditOutcome,
    Check,
    Figures,
    SchemaChanges,
    Version,
    entries_of,
    now,
)
from mapflat.pipeline.consolidate.stage import Consolidated
from mapflat.pipeline.discover.stage import Discovered
from mapflat.pipeline.job import Job
from mapflat.sources.tables.records import TableRecord
from mapflat.storage import Entry
from mapflat.version import VERSION


class RunRecords(Struct, frozen=True):
    """Makes the records of one dataset's run. It stores none of them."""

    job: Job
    assessment: Assessment
    id: str  # of the version and of the audit entry
    run_id: str

    def new_version(
        self,
        discovered: Discovered,
        consolidated: Consolidated,
        *,
        checks: tuple[Check, ...],
        figures: Figures,
        notes: list[str],
        changes: SchemaChanges,
    ) -> Version:
        """The record of the checked files, which is what gets published."""
        dataset = self.job.dataset
        settings = self.job.settings
        source = discovered.source
        work = discovered.work
        inherited_from = work.version if discovered.published else None
        return Version(
            id=self.id,
            created=now(),
            run_id=self.run_id,
            source_url=dataset.location.url,
            source_columns=source.columns,
            inputs=inputs_of(dataset, settings, source.columns),
            settings=msgspec.to_builtins(settings),
            schema=consolidated.schema,
            batch=work.batch,
            next_row=consolidated.next_row,
            file_sets=consolidated.file_sets,
            checks=checks,
            figures=figures,
            part_counts=work.change.counts,
            notes=tuple(notes),
            columns_removed=changes.removed,
            table=self._source_table(),
            has_format_1_columns=bool(inherited_from and inherited_from.has_format_1_columns),
        )

    def with_todays_source(self, version: Version) -> Version:
        """A version whose files stay, noting the source and the settings as they are now."""
        dataset = self.job.dataset
        return msgspec.structs.replace(
            version,
            source_url=dataset.location.url,
            inputs=inputs_of(dataset, self.job.settings, version.source_columns),
            table=self._source_table(),
        )

    def published_entry(self, version: Version, changes: SchemaChanges) -> AuditEntry:
        return msgspec.structs.replace(
            self._entry("published", "; ".join(version.notes), version.checks),
            version=version.id,
            inputs=version.inputs,
            parts=entries_of(version.parts),
            outputs=version.files,
            schema_changes=changes,
            figures=version.figures,
        )

    def unpublished_entry(
        self, outcome: AuditOutcome, message: str, checks: tuple[Check, ...] = ()
    ) -> AuditEntry:
        """The entry of a run that made no version, which has the parts as they were listed."""
        parts = tuple(
            Entry(part.path, part.size, part.stamp, part.modified)
            for part in self.job.dataset.parts
        )
        return msgspec.structs.replace(self._entry(outcome, message, checks), parts=parts)

    def _entry(self, outcome: AuditOutcome, message: str, checks: tuple[Check, ...]) -> AuditEntry:
        dataset = self.job.dataset
        change = self.assessment.known_change
        return AuditEntry(
            id=self.id,
            time=now(),
            dataset=dataset.name,
            run_id=self.run_id,
            outcome=outcome,
            message=message,
            source_url=dataset.location.url,
            source_table=dataset.table.record.snapshot if dataset.table else None,
            inputs=inputs_of(dataset, self.job.settings),
            parts=(),
            part_counts=change.counts if change else None,
            part_changes=change.paths if change and self.assessment.version else {},
            skipped={skipped.path: skipped.reason for skipped in dataset.skipped},
            settings=msgspec.to_builtins(msgspec.structs.asdict(self.job.settings)),
            software={
                "mapflat": VERSION,
                "python": platform.python_version(),
                "pyarrow": pyarrow.__version__,
                "numpy": numpy.__version__,
            },
            checks=checks,
        )

    def _source_table(self) -> TableRecord | None:
        """The record of the source's Delta or Iceberg table, which outlives the table itself."""
        dataset = self.job.dataset
        version = self.assessment.version
        if dataset.table:
            return dataset.table.record
        if version and not dataset.parts:
            return version.table
        return None
