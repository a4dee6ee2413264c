"""A part's stored values as values of the unified type: exactly, or not at all."""

from __future__ import annotations

import numpy as np

from mapflat.errors import RefusedError
from mapflat.parquet import arrays as arr
from mapflat.parquet import decimals, julian, types
from mapflat.parquet import vector as vec
from mapflat.parquet.arrays import Array
from mapflat.parquet.julian import Calendar
from mapflat.parquet.schema import Place, dotted
from mapflat.parquet.types import TICKS_PER_SECOND, Scalar
from mapflat.parquet.vector import Vector
from mapflat.parquet.wire import Physical

_INT96 = np.dtype([("nanos", "<i8"), ("day", "<i4")])
_EPOCH_JULIAN_DAY = 2_440_588
_MICROS_PER_DAY = 86_400 * 10**6


class NeedsNanosecondsError(Exception):
    """An INT96 column has digits that microseconds would drop."""

    def __init__(self, place: Place) -> None:
        super().__init__(place)
        self.place = place


def can_adapt(stored: Scalar, target: Scalar) -> bool:
    """Whether `target` is a type for values of `stored`, though some may prove not to fit."""
    if stored == target or (stored.kind in ("int", "uint") and target == types.FLOAT64):
        return True
    if stored.kind == "date" and target.kind == "timestamp":  # as a table may widen it
        return not target.utc
    if stored.physical == Physical.INT96:
        return target.kind == "timestamp" and target.unit != "ms"
    return types.widen(types.canonical(stored), target) == target


def adapt(leaf: Vector, stored: Scalar, target: Scalar, calendar: Calendar, place: Place) -> Vector:
    """The leaf's values in the type `target`. Refused if one of them would change."""
    try:
        if stored.kind == "date":
            days = julian.rebase_days(leaf.data, calendar)
            return vec.fixed(_scaled(days, types.ticks_per_day(target)), leaf.valid)
        if stored.unit:
            return vec.fixed(_ticks(leaf, stored, target, calendar, place), leaf.valid)
        return leaf if stored == target else _widened(leaf, stored, target, place)
    except OverflowError:
        raise RefusedError(
            f"column {dotted(place)!r} has a value that {target} cannot hold, "
            "and no other type holds all of its values exactly",
            "Correct the value at its source, or drop the column with a rule.",
        ) from None
    except (julian.UnknownZoneError, julian.UnknownCalendarError) as error:
        raise RefusedError(
            f"column {dotted(place)!r} has a time that cannot be known: {error}",
            "Rewrite the part with Spark 3.3 or later, set to the calendar and zone that wrote it.",
        ) from None


def _widened(leaf: Vector, stored: Scalar, target: Scalar, place: Place) -> Vector:
    if target.physical == Physical.BYTE_ARRAY:
        if leaf.pool is not None:
            return leaf
        offsets = np.arange(leaf.length + 1) * stored.length
        return vec.pooled(arr.strings_from(offsets, np.ascontiguousarray(leaf.data)), leaf.valid)
    if target.kind == "decimal":
        return vec.fixed(decimals.convert(leaf, stored, target), leaf.valid)
    numbers = as_numbers(leaf.data, stored)
    widened = numbers.astype(vec.dtype_of(target))
    if target.kind == "float" and stored.kind != "float" and stored.bits == 64:
        _require_exact(numbers, widened, place)
    return vec.fixed(widened, leaf.valid)


def _require_exact(integers: Array, doubles: Array, place: Place) -> None:
    # The largest integers round up to a power of two that their own type lacks.
    in_range = doubles < float(np.iinfo(integers.dtype).max)
    exact = in_range & (np.where(in_range, doubles, 0).astype(integers.dtype) == integers)
    if not exact.all():
        raise RefusedError(
            f"column {dotted(place)!r} holds floats in other parts, and here the integer "
            f"{int(integers[exact.argmin()])}, which a double would round",
            'Give the column the rule cast = "string", or cast = "int64" if its floats are whole.',
        )


def as_numbers(data: Array, scalar: Scalar) -> Array:
    """Stored integers or floats under the numpy type that gives their value."""
    if scalar.kind == "uint":
        return data.view(f"u{data.itemsize}")
    return data.view("<f2") if scalar.kind == "float" and scalar.bits == 16 else data


def _ticks(leaf: Vector, stored: Scalar, target: Scalar, calendar: Calendar, place: Place) -> Array:
    """Times or timestamps in the target's unit and in the proleptic Gregorian calendar."""
    is_int96 = stored.physical == Physical.INT96
    ticks = leaf.data
    nanos = None
    if is_int96:
        ticks, nanos = _split_int96(leaf)
    is_rebasable = stored.kind == "timestamp" and stored.utc and stored.unit != "ns"
    if is_rebasable and calendar != Calendar():
        factor = 10**6 // TICKS_PER_SECOND[stored.unit]
        ticks = julian.rebase_micros(_scaled(ticks, factor), calendar, int96=is_int96) // factor
    factor = TICKS_PER_SECOND[target.unit] // TICKS_PER_SECOND[stored.unit]
    if nanos is not None and nanos.any():
        if target.unit != "ns":
            raise NeedsNanosecondsError(place)
        return _scaled(ticks, factor, nanos)
    return _scaled(ticks, factor)


def _scaled(ticks: Array, factor: int, fraction: Array | int = 0) -> Array:
    """`ticks * factor + fraction`. Raises OverflowError where that passes 64 bits."""
    if factor == 1:
        return ticks
    scaled = ticks.astype(np.int64) * factor + fraction
    if (scaled // factor != ticks).any():
        raise OverflowError
    return scaled


def _split_int96(leaf: Vector) -> tuple[Array, Array]:
    """Microseconds since the epoch, and the nanoseconds beyond them."""
    fields = np.ascontiguousarray(leaf.data).view(_INT96)
    days = fields["day"].astype(np.int64) - _EPOCH_JULIAN_DAY
    if leaf.valid is not None:
        days *= leaf.valid
    # Spark's own arithmetic wraps for its last few thousand years, and wrapping here undoes it.
    # Any other day outside the range of microseconds has no right value.
    limit = 2**63 // _MICROS_PER_DAY + 1
    if ((days > limit) | (days < -limit - _EPOCH_JULIAN_DAY)).any():
        raise OverflowError
    micros, nanos = np.divmod(fields["nanos"], 1000)
    return days * _MICROS_PER_DAY + micros, nanos
