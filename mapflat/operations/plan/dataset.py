"""The dry run of one dataset: the migration's own refusals and stages, up to the first write."""

from __future__ import annotations

import os
from collections.abc import Collection

from msgspec import Struct
from msgspec.structs import replace

from mapflat.config import Config
from mapflat.destinations.switching import destination_of
from mapflat.errors import RefusedError
from mapflat.execution.runner import Runner
from mapflat.flatten.tables import without_dropped
from mapflat.ledger.assessment import Assessment
from mapflat.ledger.manifest import MAIN_TABLE
from mapflat.operations.drift import differences, type_text
from mapflat.operations.plan.advice import advice_for
from mapflat.operations.plan.estimate import estimate_size
from mapflat.operations.plan.explain import Explainer
from mapflat.operations.plan.growth import growth
from mapflat.operations.plan.records import DatasetPlan, PlannedColumn, PlannedTable, SchemaDrift
from mapflat.operations.surveying import survey
from mapflat.outcome import explain
from mapflat.output.schema_changes import schema_changes
from mapflat.pipeline.consolidate.fitting import admitted
from mapflat.pipeline.consolidate.folders import OutputFolder, plan_folders
from mapflat.pipeline.discover.admission import admit_and_discover, require_free_suffixes
from mapflat.pipeline.discover.published import PublishedSchema
from mapflat.pipeline.discover.stage import SourceSchema, source_schema
from mapflat.pipeline.job import Job
from mapflat.pipeline.publish.stage import published_names
from mapflat.sources.snapshot import Dataset
from mapflat.workspace import Workspace


class DatasetPlanner(Struct, frozen=True):
    config: Config
    workspace: Workspace | None  # None where no DEST is given
    exact: bool

    def plan(self, dataset: Dataset, runner: Runner) -> DatasetPlan:
        """The dataset's plan. An error becomes its status, as it would become the migration's."""
        output = self.workspace.store.output(dataset.name) if self.workspace else None
        job = Job(dataset, self.config.settings(dataset.name), runner, output)
        plan = DatasetPlan(
            name=dataset.name,
            status="new",
            target=job.settings.target,
            parts=len(dataset.parts),
            grouping=dataset.grouping,
            source_bytes=dataset.size,
        )
        try:
            return self._against_dest(job, plan)
        except Exception as error:
            refused = isinstance(error, RefusedError) or error is dataset.problem
            if os.environ.get("MAPFLAT_TRACEBACK") and not refused:
                raise
            return replace(plan, status="refused" if refused else "failed", message=explain(error))

    def _against_dest(self, job: Job, plan: DatasetPlan) -> DatasetPlan:
        if not self.workspace:
            return self._with_columns(job, plan, source_schema(job), None)
        assessment = self.workspace.assess(job.dataset)
        job = replace(job, settings=job.settings.placed(assessment.placement))
        version = assessment.version
        change = assessment.known_change
        if version and change and not assessment.is_held:
            plan = replace(plan, part_counts=change.counts)
        output_status = assessment.output_status
        if version and output_status.status == "current":
            expiry = str(plan.part_counts) if plan.part_counts and plan.part_counts.expired else ""
            return replace(
                plan,
                status="current",
                message=output_status.reason or expiry,
                rows=version.figures.rows,
                columns=version.figures.columns,
                output_bytes=version.figures.output_bytes,
            )
        if assessment.state.switch:  # what is left to do shows once that is finished
            return replace(plan, status="stale", message=output_status.reason)

        discovered = admit_and_discover(self.workspace, job, assessment)
        reason = "" if output_status.status == "new" else output_status.reason
        if output_status.status == "failed" and not assessment.loss:
            reason = f"the last attempt ended: {reason}"
        planned = replace(plan, status="stale" if version else "new", message=reason)
        partitions = discovered.work.partitions
        return self._with_columns(
            job, planned, discovered.source, discovered.published, assessment, partitions
        )

    def _with_columns(
        self,
        job: Job,
        plan: DatasetPlan,
        source: SourceSchema,
        published: PublishedSchema | None,
        assessment: Assessment | None = None,
        partitions: Collection[str] = (),
    ) -> DatasetPlan:
        """The plan with what a survey of the source shows of its columns and their size."""
        surveyed = survey(job, source, exact=self.exact, weigh=True, published=published)
        names = published_names(assessment.store, plan.name) if assessment else []
        folders, new_names = plan_folders(
            surveyed.spec, surveyed.tables, surveyed.surveys, names, published
        )
        if self.workspace and assessment:
            suffixes = {folder.suffix for folder in folders}
            require_free_suffixes(self.workspace, assessment, suffixes)
            destination = destination_of(assessment.store, assessment.state, assessment.placement)
            destination.require_own(suffixes)
            admitted(folders, destination, partitions, surveyed.spec, surveyed.surveys)
        if published:
            tables = (folder.table for folder in folders)
            changes = schema_changes(published.folders.values(), tables)
            plan = replace(plan, schema_changes=changes)
        explainer = Explainer(source, surveyed, folders)
        return replace(
            plan,
            parts=len(source.parts),
            source_bytes=source.size,
            rows=source.rows,
            rows_read=surveyed.rows,
            exact=surveyed.rows == source.rows,
            columns=len(explainer.tables[MAIN_TABLE].columns),
            output_bytes=estimate_size(job, source, surveyed, folders),
            growth=tuple(growth(surveyed, source.rows)),
            # Following it would change published columns, on the evidence of the new parts alone.
            advice=advice_for(job, source, surveyed) if plan.status == "new" else (),
            treated=tuple(explainer.treated()),
            renamed=tuple(explainer.renamed()),
            reclaimed=tuple(naming.name for naming in new_names if naming.reclaimed),
            retyped=tuple(explainer.retyped()),
            drift=_drift(job, source),
            tables=tuple(_table(plan.name, folder) for folder in folders),
            splits=tuple(explainer.splits()),
        )


def _drift(job: Job, source: SourceSchema) -> tuple[SchemaDrift, ...]:
    if len(source.variants) < 2:
        return ()
    drifts = []
    for part, schema in source.variants.items():
        kept = without_dropped(schema, job.settings) or schema
        if texts := tuple(differences(kept, source.root)):
            drifts.append(SchemaDrift(part, texts))
    return tuple(drifts)


def _table(dataset: str, folder: OutputFolder) -> PlannedTable:
    table = folder.table
    columns = (
        PlannedColumn(c.name, type_text(table.field(c)), table.source(c), c.role)
        for c in table.columns
    )
    return PlannedTable(dataset + folder.suffix, table.name, tuple(columns))
