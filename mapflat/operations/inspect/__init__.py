"""What is in nested Parquet, before any migration."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from mapflat.config import ConfigLike, as_config
from mapflat.errors import UsageError
from mapflat.execution.capacity import capacity_for
from mapflat.operations.each import Progressed, for_each
from mapflat.operations.inspect.dataset import Inspector
from mapflat.operations.inspect.records import Inspection
from mapflat.sources.folder.scan import Scanner
from mapflat.storage import locate
from mapflat.workspace import Where

__all__ = ["Inspection", "inspect"]

# Footers are soon read, and each worker costs memory.
_WORKERS_FOR_A_SAMPLE = 2


def inspect(
    path: Where,
    config: ConfigLike = None,
    *,
    columns: Sequence[str] = (),
    exact: bool = False,
    physical: bool = False,
    progress: Progressed | None = None,
) -> list[Inspection]:
    """The schema and contents of the file or dataset at `path`, or of each dataset in a lake.

    `columns` are globs of top-level columns. Without `exact`, keys and lengths come from a sample.
    """
    config = as_config(config)
    place = locate(path, config.storage.source)
    datasets, _ = Scanner(place, config).everything()
    if not exact and not config.workers:
        config = replace(config, workers=min(capacity_for(config).workers, _WORKERS_FOR_A_SAMPLE))
    inspector = Inspector(tuple(columns), exact, physical, config.settings(place.name).sample_rows)
    inspections = for_each(
        inspector.inspect,
        datasets,
        config,
        reads_all=exact,
        in_process=place.in_process,
        progress=progress,
    )
    if columns and not any(dataset.columns or dataset.problems for dataset in inspections):
        raise UsageError(
            f"no column matches {' or '.join(columns)}", "Name a top-level column, or a glob."
        )
    return inspections
