"""Taking strings needs memory for those that are taken, however long the others are."""

import numpy as np
import pyarrow as pa

from mapflat.parquet.arrays import take_strings


def test_a_short_string_taken_often_from_beside_a_long_one():
    long = b"x" * 400_000
    positions = np.zeros(1_000_000, np.int32)
    positions[[5, -1]] = 1
    taken = take_strings(pa.array([b"[]", long], pa.large_binary()), positions)
    assert taken.to_pylist() == [long if position else b"[]" for position in positions]
