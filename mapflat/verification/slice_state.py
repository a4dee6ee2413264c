"""What the slices of one column tell each other: which of their shared containers are filled.

A struct, list or map is empty only if no slice fills it, so its last slice checks its companions.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np

from mapflat.parquet.schema import Place
from mapflat.verification.arrays import Mask
from mapflat.verification.verdict import DamagedError

_DISAGREE = "the fields of a struct disagree on where it is"


class SliceState:
    """For one pass over the rows. Every pass meets the values at a place in the same order."""

    def __init__(self, continued: Collection[Place], earlier: Mapping[Place, Mask]) -> None:
        """`continued` has more leaves in the next slice. `earlier` is from the last `finish`."""
        self._earlier = earlier
        self._used: Counter[Place] = Counter()
        self._filled = {place: [np.zeros(0, np.bool_)] for place in continued}

    def is_continued(self, place: Place) -> bool:
        return place in self._filled

    def add(self, place: Place, is_filled: Mask) -> Mask:
        """Which of the next values at a place this slice or an earlier one fills."""
        if place in self._earlier:
            earlier = self._earlier[place][self._used[place] :][: len(is_filled)]
            if len(earlier) < len(is_filled):
                raise DamagedError(_DISAGREE)
            self._used[place] += len(is_filled)
            is_filled = is_filled | earlier
        if place in self._filled:
            self._filled[place].append(is_filled)
        return is_filled

    def finish(self) -> dict[Place, Mask]:
        """What the next slice has to know."""
        if any(self._used[place] < len(mask) for place, mask in self._earlier.items()):
            raise DamagedError(_DISAGREE)
        return {place: np.concatenate(masks) for place, masks in self._filled.items()}
