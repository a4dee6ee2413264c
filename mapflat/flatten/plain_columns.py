"""Top-level leaves, which are flat already: they are only counted, and their nulls set apart."""

from __future__ import annotations

import numpy as np

from mapflat.flatten.paths import Path
from mapflat.flatten.survey import Survey
from mapflat.parquet.encoder import Cells
from mapflat.parquet.vector import Vector


def count_plain(survey: Survey, paths: list[Path], values: Vector) -> None:
    """Add columns of one type to the survey. Their `values` lie end to end."""
    rows = values.length // len(paths)
    for number, path in enumerate(paths):
        present = rows
        if values.valid is not None:
            present = int(np.count_nonzero(values.valid[number * rows : (number + 1) * rows]))
        survey.count(path, rows, rows - present, 0)


def plain_cells(values: Vector) -> Cells:
    data = values.data if values.valid is None else values.data[values.valid]
    return Cells(values.valid, values.with_data(data))
