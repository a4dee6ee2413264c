"""Other shapes of data, which show whether the speed holds beyond the reference workloads."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks import peers
from benchmarks import workloads as w
from benchmarks.workloads import Maker, Rng

Values = Callable[[int, Rng], pa.Array]

_PARTS = 8


def _joined(*pieces: str | pa.Array | np.ndarray) -> pa.Array:
    texts = (p if isinstance(p, str) else pa.array(p).cast(pa.string()) for p in pieces)
    return pc.binary_join_element_wise(*texts, "")


def _maps(
    values: Values,
    *,
    rows: int = 12_500,
    maps: int = 10,
    width: int = 40,
    integer_keys: bool = False,
    missing: float = 0,
    late_key: bool = False,
) -> Maker:
    """Eight parts, each with several maps that have the same keys in every row."""

    def part(number: int, count: int, rng: Rng) -> pa.Table:
        columns = {"id": pa.array(np.arange(number * count, (number + 1) * count))}
        for n in range(maps):
            size = width + 1 if late_key and number == _PARTS - 1 else width
            names = pa.array(np.arange(size) * 7) if integer_keys else w.words("k", size)
            present = rng.random((count, size)) >= missing
            keys = names.take(present.nonzero()[1])
            offsets = w.offsets(present.sum(axis=1))
            columns[f"m{n}"] = pa.MapArray.from_arrays(offsets, keys, values(len(keys), rng))
        return pa.table(columns)

    def make(dest: Path, scale: float, rng: Rng) -> None:
        parts = (part(number, round(rows * scale), rng) for number in range(_PARTS))
        w.write_dataset(dest / "shape.parquet", parts, rng)

    return make


def _wide_decimals(size: int, rng: Rng) -> pa.Array:
    words = np.column_stack([rng.integers(0, 2**63, size), rng.integers(0, 2**20, size)])
    return pa.Array.from_buffers(pa.decimal128(38, 10), size, [None, pa.py_buffer(words)])


def _long_strings(size: int, rng: Rng) -> pa.Array:
    letters = rng.integers(ord("a"), ord("q"), size * 100, dtype=np.uint8)
    return pa.StringArray.from_buffers(
        size, w.offsets(np.full(size, 100)).buffers()[1], pa.py_buffer(letters)
    )


def _parts(make: Callable[[np.ndarray, Rng], dict[str, pa.Array]], rows: int) -> Maker:
    def write(dest: Path, scale: float, rng: Rng) -> None:
        ids = np.arange(_PARTS * round(rows * scale)).reshape(_PARTS, -1)
        parts = (pa.table({"id": part_ids, **make(part_ids, rng)}) for part_ids in ids)
        w.write_dataset(dest / "shape.parquet", parts, rng)

    return write


def _id_keys(ids: np.ndarray, rng: Rng) -> dict[str, pa.Array]:
    keys = _joined("user", rng.permutation(5 * len(ids)) + 5 * ids[0])
    values = pa.array(rng.integers(0, 1000, len(keys)))
    return {peers.ID_MAP: pa.MapArray.from_arrays(w.offsets(np.full(len(ids), 5)), keys, values)}


def _json_text(ids: np.ndarray, rng: Rng) -> dict[str, pa.Array]:
    pieces: list[str | np.ndarray] = []
    for n, (key, kind) in enumerate(peers.JSON_KEYS.items()):
        opening = "," if n else "{"
        quote = '"' if kind is str else ""
        pieces += [f'{opening}"{key}":{quote}', rng.integers(0, 5000, len(ids)), quote]
    return {peers.JSON_COLUMN: _joined(*pieces, "}")}


def _flat(ids: np.ndarray, rng: Rng) -> dict[str, pa.Array]:
    kinds: list[Values] = [
        w.counts,
        lambda size, rng: pa.array(rng.random(size)),
        lambda size, rng: w.words("w", 500).take(rng.integers(0, 500, size)),
    ]
    return {f"c{n}": kinds[n % 3](len(ids), rng) for n in range(30)}


def _hive(days: int, rows: int, maps: int, keys: int) -> Maker:
    def make(dest: Path, scale: float, rng: Rng) -> None:
        widths = w.map_widths(maps, keys, rng)
        for day in range(round(days * scale)):
            part = w.census_part(day * rows, rows, widths, rng)
            folder = dest / f"shape.parquet/day={day}"
            w.write_dataset(folder, [part], rng)
            (folder / "_SUCCESS").rename(folder.parent / "_SUCCESS")

    return make


def one_huge_part(dest: Path, scale: float, rng: Rng) -> None:
    """All of `census` as a single row group."""
    part = w.census_part(0, round(100_000 * scale), w.map_widths(50, 1000, rng), rng)
    w.write_dataset(dest / "shape.parquet", [part], rng)


def _by_spark(workload: Maker) -> Maker:
    def make(dest: Path, scale: float, rng: Rng) -> None:
        with tempfile.TemporaryDirectory() as folder:
            workload(Path(folder), scale, rng)
            (dataset,) = Path(folder).iterdir()
            session = peers.spark_session()
            session.read.parquet(str(dataset)).write.parquet(str(dest / "shape.parquet"))
            session.stop()

    return make


SHAPES: dict[str, Maker] = {
    "doubles": _maps(lambda size, rng: pa.array(rng.normal(size=size))),
    "int64": _maps(lambda size, rng: pa.array(rng.integers(0, 2**40, size))),
    "decimal38": _maps(_wide_decimals, width=20),
    "long-strings": _maps(_long_strings, width=4),
    "integer-keys": _maps(w.counts, integer_keys=True),
    "missing-keys": _maps(w.counts, missing=0.05),
    "10000-keys": _maps(w.counts, rows=500, maps=20, width=500),
    "late-key": _maps(w.counts, late_key=True),
    "id-keys": _parts(_id_keys, 125_000),
    "json-text": _parts(_json_text, 125_000),
    "hive": _hive(days=500, rows=200, maps=5, keys=60),
    "hive-wide": _hive(days=60, rows=50, maps=100, keys=2000),
    "huge-part": one_huge_part,
    "flat": _parts(_flat, 250_000),
    "spark-census": _by_spark(w.census),
    "spark-events": _by_spark(w.events),
}
RULES = {"json-text": f'defaults.columns.{peers.JSON_COLUMN}.action = "parse_json"'}
