"""The reasons to refuse a dataset before any row is read. `plan` asks here too.

It lists the dataset's output folders and reads footers there, and writes nothing.
"""

from __future__ import annotations

from collections.abc import Collection

from mapflat.destinations.ownership import (
    require_not_published_under_another_name,
    suffixes_of,
)
from mapflat.destinations.switching import destination_of
from mapflat.errors import MapflatError, RefusedError
from mapflat.ledger.assessment import Assessment
from mapflat.ledger.manifest import MAIN_FOLDER
from mapflat.output.flat_file import FlatFile
from mapflat.pipeline.discover.stage import Discovered, discover
from mapflat.pipeline.job import Job
from mapflat.workspace import Workspace


def admit_and_discover(workspace: Workspace, job: Job, assessment: Assessment) -> Discovered:
    """The discover stage, for a dataset that a run may act on."""
    _require_admissible(workspace, assessment)
    return discover(job, assessment)


def _require_admissible(workspace: Workspace, assessment: Assessment) -> None:
    dataset = assessment.dataset
    state = assessment.state
    workspace.require_apart(dataset)
    if assessment.is_held and not dataset.problem:
        raise assessment.loss or RefusedError(
            "its output is damaged, and rebuilding it would undo the rollback",
            "Restore the output from a backup, or force the run.",
        )
    change = assessment.change
    workspace.require_parts_apart(dataset, [*change.added, *change.rewritten.values()])
    if not assessment.version:
        require_not_published_under_another_name(workspace.store, dataset)
        _require_unrecorded_files_replaceable(assessment)
    if not assessment.version or assessment.damage.foreign or assessment.damage.log_problem:
        # The output folders may hold what someone else put there.
        destination = destination_of(workspace.store, state, assessment.placement)
        destination.require_own({MAIN_FOLDER, *suffixes_of(state)})


def _require_unrecorded_files_replaceable(assessment: Assessment) -> None:
    """Refuse to replace flat files that the state does not know, if they are last copies.

    An empty state does not say whose rows the output holds, but the footers do.
    """
    listed = {part.path for part in assessment.dataset.parts}
    for unrecorded in assessment.state.unrecorded_files:
        file = assessment.store.output(assessment.state.name, unrecorded.suffix) / unrecorded.path
        try:
            described = FlatFile(file).column_map
        except (MapflatError, FileNotFoundError):  # a power cut left it short
            continue
        parts = {part.path for row_range in described.ranges for part in row_range.parts}
        gone = parts - listed
        if gone:
            raise RefusedError(
                f"its state is empty, and {file.url} has the rows of {min(gone)}, which has gone",
                "Restore the state from a backup.",
            )


def require_free_suffixes(
    workspace: Workspace, assessment: Assessment, suffixes: Collection[str]
) -> None:
    """Refuse a new child table or split whose folder another dataset of the source would need."""
    for suffix in set(suffixes) - suffixes_of(assessment.state) - {MAIN_FOLDER}:
        name = assessment.dataset.name + suffix
        if workspace.find(name):
            raise RefusedError(
                f"it needs the folder {name}, which is the name of another dataset",
                "Rename that dataset, or set skip = true for it.",
            )
