"""`mapflat verify` inside a run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import dagster as dg

from mapflat.errors import MapflatError
from mapflat.operations.each import for_each
from mapflat.operations.watch import look_at
from mapflat.sources.snapshot import Dataset
from mapflat.text import printable
from mapflat.workspace import Workspace
from mapflat_dags import checks, display, metadata, names, running
from mapflat_dags.stages import StepResult


def verify_datasets(
    context: dg.OpExecutionContext, workspace: Workspace, datasets: Sequence[Dataset], *, new: bool
) -> list[str]:
    """Compare them with their output, log each verdict, and give the problems."""
    from mapflat.verification.dataset import verify_dataset  # it brings in DuckDB

    verdicts = for_each(
        partial(verify_dataset, workspace, context.run.run_id, only_new=new),
        datasets,
        workspace.config,
        in_process=workspace.in_process,
        report=running.ProgressLog(context.log.info),
    )
    problems = []
    for verdict in verdicts:
        details = [verdict.coverage, verdict.message, *verdict.gaps]
        if verdict.not_recorded:
            details.append(f"not recorded: {verdict.not_recorded}")
        text = f"{verdict.name}: {verdict.status}; {'; '.join(filter(None, details))}"
        context.log.info(printable(text))
        if not verdict.ok:
            problems.append(f"{verdict.name}: {verdict.status}: {verdict.message}")
    return problems


def verify_partition(
    context: dg.AssetExecutionContext, workspace: Workspace
) -> Iterator[StepResult]:
    dataset = running.dataset_named(workspace, running.partition_of(context))
    if problems := verify_datasets(context.op_execution_context, workspace, [dataset], new=False):
        raise MapflatError(problems[0])
    seen = look_at(workspace, dataset)
    yield dg.MaterializeResult(
        metadata=metadata.of_verification(seen),
        data_version=dg.DataVersion(display.verification_version(seen)),
        check_results=[checks.verification_result(seen, names.VERIFIED)],
    )
