"""Comparing every dataset under a source with what was published of it.

It reads both. It writes only to the state and the audit trail of each dataset.
"""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial

from mapflat.config import ConfigLike
from mapflat.execution.runner import Progress, ignore_progress
from mapflat.ledger.records import new_id
from mapflat.operations.each import for_each
from mapflat.sources.snapshot import Skipped
from mapflat.verification.dataset import verify_dataset
from mapflat.verification.verdict import Verdict
from mapflat.workspace import Select, Where, Workspace


class Verdicts(list[Verdict]):
    """A verdict for each dataset. `skipped` has the datasets and files that got none."""

    skipped: list[Skipped]


def verify(
    source: Where,
    dest: Where,
    config: ConfigLike = None,
    *,
    select: Select = (),
    new: bool = False,
    executor: Executor | None = None,
    progressed: Callable[[Progress], None] = ignore_progress,
    finished: Callable[[Verdict], None] | None = None,
) -> Verdicts:
    """Compare the lake, dataset or file `source` with `dest`, cell by cell, and record it.

    With `new`, only the parts that are not verified yet are compared. `config` has to hold the
    rules that dropped columns or keys in the migration.
    """
    workspace = Workspace.open(source, dest, config, select)
    datasets, skipped = workspace.everything()
    verdicts = Verdicts(
        for_each(
            partial(verify_dataset, workspace, new_id(), only_new=new),
            datasets,
            workspace.config,
            in_process=workspace.in_process,
            executor=executor,
            report=progressed,
            finished=finished,
        )
    )
    verdicts.skipped = [entry for entry in skipped if not entry.is_side_file]
    return verdicts
