"""Dates and timestamps as text, against Python's calendar."""

import datetime as dt
import random

import numpy as np
import pytest

from mapflat.flatten.iso_text import from_iso, to_iso
from mapflat.parquet.types import Scalar
from mapflat.parquet.wire import Physical

EPOCH = dt.datetime(1970, 1, 1)
FIRST_SECOND = (dt.datetime.min - EPOCH) // dt.timedelta(seconds=1)
LAST_SECOND = (dt.datetime.max - EPOCH) // dt.timedelta(seconds=1)
DIGITS = {"ms": 3, "us": 6, "ns": 9}
DATE = Scalar("date", Physical.INT32)


def texts_of(ticks, scalar):
    """Their texts, which must give them back."""
    texts = to_iso(np.array(ticks, np.int32 if scalar == DATE else np.int64), scalar)
    assert from_iso(texts, scalar).tolist() == ticks
    return [text.decode() for text in texts.to_pylist()]


@pytest.mark.parametrize("utc", [False, True])
@pytest.mark.parametrize("unit", DIGITS)
def test_timestamps_have_one_text_whatever_is_beside_them(unit, utc):
    scalar = Scalar("timestamp", Physical.INT64, unit=unit, utc=utc)
    per_second = 10 ** DIGITS[unit]
    least = max(FIRST_SECOND * per_second, 1 - 2**63)
    greatest = min((LAST_SECOND + 1) * per_second, 2**63) - 1

    def expected(tick):
        seconds, fraction = divmod(tick, per_second)
        moment = EPOCH + dt.timedelta(seconds=seconds)
        return f"{moment.isoformat()}.{fraction:0{DIGITS[unit]}}{'Z' * utc}"

    r = random.Random(0)
    day = 86_400 * per_second
    ticks = [0, -1, 1, *(r.randrange(least + day, greatest - day) for _ in range(500))]
    assert texts_of(ticks, scalar) == list(map(expected, ticks))
    for edge in (least, least + day, greatest - day, greatest):
        assert texts_of([edge], scalar) == [expected(edge)]
    for far in (-(2**63), 1 - 2**63, 2**63 - 1, least - 1, min(greatest + 1, 2**63 - 1)):
        assert texts_of([*ticks, far], scalar)[:-1] == list(map(expected, ticks))
        assert len(texts_of([far], scalar)) == 1


def test_dates_of_any_year():
    days = [*range(FIRST_SECOND // 86_400, LAST_SECOND // 86_400, 997), LAST_SECOND // 86_400]
    expected = [(EPOCH + dt.timedelta(day)).date().isoformat() for day in days]
    assert texts_of(days, DATE) == expected
    assert texts_of([*days, days[-1] + 1], DATE) == [*expected, "10000-01-01"]
    assert texts_of([days[0] - 1], DATE) == ["0000-12-31"]
    assert texts_of([2**31 - 1, -(2**31)], DATE) == ["5881580-07-11", "-5877641-06-23"]
    assert texts_of([], DATE) == []
