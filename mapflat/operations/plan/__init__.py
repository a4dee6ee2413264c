"""A dry run of a migration, which writes nothing to the lake."""

from __future__ import annotations

import os
from collections import Counter

from mapflat.config import Config, ConfigLike, as_config
from mapflat.execution.capacity import capacity_for
from mapflat.operations.each import Progressed, for_each
from mapflat.operations.plan.dataset import DatasetPlanner
from mapflat.operations.plan.recommended import require_new_file, write_recommended
from mapflat.operations.plan.records import DatasetPlan, Plan, PlanTotals
from mapflat.sources.dataset_list import DatasetList
from mapflat.sources.folder.scan import Scanner
from mapflat.sources.snapshot import Skipped
from mapflat.storage import Location, locate
from mapflat.text import natural_order
from mapflat.workspace import Select, Where, Workspace, globs_of, is_selected, nothing_selected

__all__ = ["DatasetPlan", "Plan", "plan"]


def plan(
    source: Where,
    dest: Where | None = None,
    config: ConfigLike = None,
    *,
    select: Select = (),
    exact: bool = False,
    write_config: str | os.PathLike[str] | None = None,
    progress: Progressed | None = None,
) -> Plan:
    """What `migrate` would do, going by a sample of each dataset; with `exact`, by every row.

    `write_config` names a new file for the configuration with the plan's advice added.
    """
    config = as_config(config)
    if write_config is not None:
        require_new_file(write_config)
    if dest is None:
        workspace = None
        location = locate(source, config.storage.source)
        datasets, skipped = _selected(location, config, select)
        in_process = location.in_process
    else:
        workspace = Workspace.open(source, dest, config, select)
        datasets, skipped = workspace.everything()
        in_process = workspace.in_process
    planner = DatasetPlanner(config, workspace, exact)
    plans = for_each(
        planner.plan, datasets, config, reads_all=exact, in_process=in_process, progress=progress
    )
    if write_config is not None:
        write_recommended(write_config, config, plans)
    for dataset in datasets:
        skipped += dataset.skipped
    skipped.sort(key=lambda file: natural_order(file.path))
    return Plan(tuple(plans), tuple(skipped), _totals(plans, capacity_for(config).workers))


def _selected(
    source: Location, config: Config, select: Select
) -> tuple[DatasetList, list[Skipped]]:
    globs = globs_of(select)
    in_source, skipped = Scanner(source, config).everything()
    selected = (dataset for dataset in in_source if is_selected(dataset.name, globs))
    datasets = DatasetList(config.tuning, selected)
    skipped = [file for file in skipped if is_selected(file.path, globs)]
    if globs and not datasets and not skipped:
        raise nothing_selected(globs)
    return datasets, skipped


def _totals(plans: list[DatasetPlan], workers: int) -> PlanTotals:
    to_migrate = [plan for plan in plans if plan.due]
    return PlanTotals(
        datasets=dict(Counter(plan.status for plan in plans)),
        parts=sum(plan.parts for plan in to_migrate),
        rows=sum(plan.rows for plan in to_migrate),
        source_bytes=sum(plan.source_bytes for plan in to_migrate),
        output_bytes=sum(plan.output_bytes for plan in to_migrate),
        workers=workers,
    )
