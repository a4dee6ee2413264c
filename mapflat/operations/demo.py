"""A small lake of invented data, and a query to time on it before and after.

It writes only below the folder that it is given, and deletes only the oldest day of its own table.
"""

from __future__ import annotations

import datetime
import glob
import shutil
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import Struct

from mapflat import duck

Rng = np.random.Generator

QUERIED_DATASET = "web/events"
LIVING_DATASET = "shop/visits"
_FIRST_DAY = datetime.date(2026, 1, 1)
_DAYS_KEPT = 3

_STATES = ["California", "Georgia", "Illinois", "Maine", "Ohio", "Oregon", "Texas", "Utah"]
_AGES = [f"{sex}_{age}_{age + 4}" for sex in ("female", "male") for age in range(0, 90, 5)]
_CENSUS = {
    "population": {"age": _AGES, "household": [f"size_{n}" for n in range(1, 8)]},
    "housing": {
        "tenure": ["owned", "mortgaged", "rented", "vacant"],
        "built": [f"{decade}s" for decade in range(1900, 2030, 10)],
    },
}
_PROPERTIES = {
    "browser": ["Firefox", "Chrome", "Safari", "Edge"],
    "country": ["BR", "DE", "FR", "IN", "JP", "NG", "US"],
    "page": [f"/products/{n}" for n in range(400)],
    "referrer": ["search", "newsletter", "direct", "partner"],
    "screen": ["390x844", "1366x768", "1920x1080", "2560x1440"],
    **{f"experiment_{n:02d}": ["control", "variant"] for n in range(1, 26)},
}


def make_lake(folder: Path) -> None:
    """Write census tables, an event log, orders whose schema drifts, and a table of days."""
    rng = np.random.default_rng(0)
    for name, tables in _CENSUS.items():
        parts = [_census(n * 2_000, 2_000, tables, rng) for n in range(4)]
        _write(folder / f"census/{name}", parts)
    _write(folder / QUERIED_DATASET, [_events(n * 75_000, 75_000, rng) for n in range(4)])
    _write(folder / "shop/orders", [_orders(year, rng) for year in (2024, 2025)])
    for number in range(_DAYS_KEPT):
        _write_day(folder, _FIRST_DAY + datetime.timedelta(number))


def let_a_day_pass(folder: Path) -> tuple[str, str]:
    """Add a day to the demo's living table and expire its oldest. Gives the two folders' names."""
    days = sorted((folder / LIVING_DATASET).glob("day=*"))
    last = datetime.date.fromisoformat(days[-1].name.removeprefix("day="))
    added = _write_day(folder, last + datetime.timedelta(1))
    shutil.rmtree(days[0])
    return added.name, days[0].name


def _write_day(lake: Path, day: datetime.date) -> Path:
    number = (day - _FIRST_DAY).days
    folder = lake / LIVING_DATASET / f"day={day}"
    _write(folder, [_events(number * 2_000, 2_000, np.random.default_rng(number))])
    (folder / "_SUCCESS").replace(folder.parent / "_SUCCESS")
    return folder


def _write(folder: Path, parts: list[pa.Table]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for number, part in enumerate(parts):
        with (folder / f"part-{number:05d}.snappy.parquet").open("wb") as file:
            pq.write_table(part, file, store_schema=False, data_page_version="1.0")
    (folder / "_SUCCESS").touch()


def _offsets(lengths: np.ndarray) -> pa.Array:
    return pa.array(np.concatenate([[0], np.cumsum(lengths)]), pa.int32())


def _pick(words: list[str], size: int, rng: Rng) -> pa.Array:
    return pa.array(words).take(rng.integers(0, len(words), size))


def _census(first: int, rows: int, tables: dict[str, list[str]], rng: Rng) -> pa.Table:
    columns = {
        "tract": pa.array(np.arange(first, first + rows)),
        "state": _pick(_STATES, rows, rng),
    }
    for name, keys in tables.items():
        counts = rng.lognormal(4, 1, rows * len(keys)).astype(np.int32)
        offsets = _offsets(np.full(rows, len(keys)))
        columns[name] = pa.MapArray.from_arrays(offsets, pa.array(keys * rows), counts)
    return pa.table(columns)


def _events(first: int, rows: int, rng: Rng) -> pa.Table:
    sizes = np.array([len(values) for values in _PROPERTIES.values()])
    present = rng.random((rows, len(sizes))) < np.where(sizes > 2, 0.9, 0.3)
    keys = present.nonzero()[1]
    words = pa.array([word for values in _PROPERTIES.values() for word in values])
    values = words.take((np.cumsum(sizes) - sizes)[keys] + rng.integers(0, sizes[keys]))
    names = pa.array(list(_PROPERTIES)).take(keys)
    ids = np.arange(first, first + rows)
    return pa.table(
        {
            "id": ids,
            "time": pa.array(1_750_000_000_000 + ids * 250, pa.timestamp("ms", "UTC")),
            "action": _pick(["view", "click", "search", "purchase"], rows, rng),
            "properties": pa.MapArray.from_arrays(_offsets(present.sum(axis=1)), names, values),
        }
    )


def _orders(year: int, rng: Rng, rows: int = 500) -> pa.Table:
    """A year's orders. The second has a wider id, another address field and a new column."""
    later = year > 2024
    address = {"state": _pick(_STATES, rows, rng)}
    if later:
        address["floor"] = pa.array(rng.integers(0, 9, rows))
    lengths = rng.integers(1, 4, rows)
    count = int(lengths.sum())
    lines = [pa.array(rng.integers(100, 999, count)), pa.array(rng.integers(1, 5, count))]
    items = pa.StructArray.from_arrays(lines, ["product", "quantity"])
    columns = {
        "order": pa.array(year * 1000 + np.arange(rows), pa.int64() if later else pa.int32()),
        "address": pa.StructArray.from_arrays(list(address.values()), list(address)),
        "items": pa.ListArray.from_arrays(_offsets(lengths), items),
    }
    if later:
        columns["gift"] = pa.array(rng.random(rows) < 0.1)
    return pa.table(columns)


class TimedQuery(Struct, frozen=True):
    """A dataset as DuckDB sees it, and how long it takes to answer one question."""

    columns: list[tuple[str, str]]
    query: str
    answer: list[tuple[str, int]]
    seconds: float


def time_query(folder: Path, country: str) -> TimedQuery:
    """Count the events by country, which the expression `country` gives."""
    query = f"select {country}, count(*) from events group by 1 order by 2 desc limit 3"
    files = [glob.escape(str(file)) for file in sorted(folder.glob("*.parquet"))]
    with duck.connect() as connection:
        connection.read_parquet(files, hive_partitioning=False).create_view("events")
        columns = [(row[0], row[1]) for row in connection.execute("describe events").fetchall()]
        times = []
        for _ in range(3):
            start = time.perf_counter()
            answer = connection.execute(query).fetchall()
            times.append(time.perf_counter() - start)
    return TimedQuery(columns, query, answer, min(times))
