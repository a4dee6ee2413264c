"""Small inputs that decode, flatten or verify to something large, under a memory budget."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.measure import (
    MAPFLAT,
    MIB,
    cpu_seconds_of_children,
    measure,
    parquet_size,
    print_table,
)
from benchmarks.options import BenchmarkOptions

BUDGET = "512MiB"
_KEYS = 19_000
_REFUSED = "refused"


def _write(file: Path, columns: dict[str, pa.Array | pa.ChunkedArray], **options: object) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), file, store_schema=False, **options)


def _names(numbers: np.ndarray, tail: str = "") -> pa.Array:
    return pa.array([f"k{number}{tail}" for number in numbers.tolist()])


def _maps(keys: pa.Array, values: pa.Array, width: int = 1) -> pa.Array:
    return pa.MapArray.from_arrays(np.arange(0, len(keys) + 1, width, dtype="i4"), keys, values)


def _sparse_maps(rows: int) -> pa.Array:
    """Three neighbouring keys in each row."""
    rng = np.random.default_rng(0)
    numbers = np.add.outer(rng.integers(0, _KEYS, rows), [0, 1, 2]).ravel() % _KEYS
    return _maps(_names(numbers), pa.array(rng.integers(0, 100, 3 * rows)), 3)


def repeated_value(folder: Path, scale: float) -> None:
    """Id-like keys that all have one dictionary value of 10 kB."""
    rows = round(50_000 * scale)
    values = pa.DictionaryArray.from_arrays(np.zeros(rows, "i4"), ["v" * 10_000])
    _write(folder / "part-0.parquet", {"m": _maps(_names(np.arange(rows)), values)})


def repeated_field(folder: Path, scale: float) -> None:
    """A struct's field that has one of three dictionary values of 400 kB."""
    codes = np.arange(round(5_000 * scale), dtype="i4") % 3
    values = pa.DictionaryArray.from_arrays(codes, [letter * 400_000 for letter in "abc"])
    _write(folder / "part-0.parquet", {"s": pa.StructArray.from_arrays([values], ["text"])})


def large_pages(folder: Path, scale: float) -> None:
    """Strings of 4 kB as DuckDB writes them, in pages of about 100 MB."""
    folder.mkdir(parents=True)
    rows = "select {'text': repeat(md5(n::varchar), 125)} as s from range($count) as numbers(n)"
    values = {"count": round(100_000 * scale), "file": str(folder / "part-0.parquet")}
    duckdb.execute(f"copy ({rows}) to $file (format parquet)", values)


def prefix_coded(folder: Path, scale: float) -> None:
    """Strings of 10 kB, each stored as the length of its predecessor."""
    strings = pa.chunked_array([pa.array(["v" * 10_000] * 1000)] * round(50 * scale))
    options = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
    _write(folder / "part-0.parquet", {"s": strings}, compression="zstd", **options)


def clustered_lists(folder: Path, scale: float) -> None:
    """A million rows, of which the first thousand have lists of 20,000 items."""
    items = pa.array(np.arange(2_000_000) % 1000)
    long = pa.ListArray.from_arrays(np.arange(0, len(items) + 1, 20_000, dtype="i4"), items)
    runs = [long] * round(10 * scale)
    empty = np.zeros(1_000_001 - len(runs) * len(long), "i4")
    lists = pa.chunked_array([*runs, pa.ListArray.from_arrays(empty, items[:0])])
    _write(folder / "part-0.parquet", {"l": lists})


def sparse_keys(folder: Path, scale: float) -> None:
    _write(folder / "part-0.parquet", {"m": _sparse_maps(round(200_000 * scale))})


def sparse_folders(folder: Path, scale: float) -> None:
    """Hive folders of 20 rows with sparse keys."""
    folders = round(300 * scale)
    maps = _sparse_maps(20 * folders)
    for number in range(folders):
        _write(folder / f"d={number}/part-0.parquet", {"m": maps.slice(20 * number, 20)})


def long_keys(folder: Path, scale: float) -> None:
    """A key of 6 kB in each row."""
    numbers = np.arange(round(_KEYS * scale))
    maps = _maps(_names(numbers, "q" * 6000), pa.array(numbers))
    _write(folder / "part-0.parquet", {"m": maps}, compression="zstd")


def wide_parts(folder: Path, scale: float) -> None:
    """Parts of one row and 10,000 columns."""
    _write(folder / "part-0.parquet", {f"c{n}": pa.array([n]) for n in range(10_000)})
    for number in range(1, round(100 * scale)):
        shutil.copy(folder / "part-0.parquet", folder / f"part-{number}.parquet")


def nested_maps(folder: Path, scale: float) -> None:
    """A map of maps of lists, with 140 keys at each level."""
    rows = round(20_000 * scale)
    rng = np.random.default_rng(0)
    offsets = np.arange(0, 12 * rows + 1, 3, dtype="i4")
    values = pa.ListArray.from_arrays(offsets, pa.array(rng.integers(0, 100, 12 * rows)))
    for count in (2 * rows, rows):
        numbers = np.add.outer(rng.integers(0, 140, count), [0, 1]).ravel() % 140
        values = _maps(_names(numbers), values, 2)
    _write(folder / "part-0.parquet", {"m": values})


def _wide_structs(count: int, fields: int) -> pa.Array:
    rng = np.random.default_rng(0)
    names = _names(np.arange(fields)).to_pylist()
    columns = [pa.array(rng.integers(0, 10**6, count), mask=rng.random(count) < 0.3) for _ in names]
    return pa.StructArray.from_arrays(columns, names)


def wide_struct(folder: Path, scale: float) -> None:
    """A struct of 900 fields, in one row group."""
    _write(folder / "part-0.parquet", {"s": _wide_structs(round(10_000 * scale), 900)})


def wide_items(folder: Path, scale: float) -> None:
    """Lists of two structs of 500 fields."""
    items = _wide_structs(2 * round(4_000 * scale), 500)
    lists = pa.ListArray.from_arrays(np.arange(0, len(items) + 1, 2, dtype="i4"), items)
    _write(folder / "part-0.parquet", {"l": lists})


def huge_cell(folder: Path, scale: float) -> None:
    """One string of 100 MB, as the value of a key."""
    value = pa.array(["v" * round(100e6 * scale)])
    _write(folder / "part-0.parquet", {"m": _maps(pa.array(["k"]), value)}, compression="zstd")


CASES: dict[str, Callable[[Path, float], None]] = {
    case.__name__.replace("_", "-"): case
    for case in (
        repeated_value,
        repeated_field,
        large_pages,
        prefix_coded,
        clustered_lists,
        sparse_keys,
        sparse_folders,
        long_keys,
        wide_parts,
        nested_maps,
        wide_struct,
        wide_items,
        huge_cell,
    )
}


def _cells(command: str, source: Path, dest: Path) -> list[str]:
    """The CPU time and the peak memory, or the word for a refusal. One worker fits the budget."""
    before = cpu_seconds_of_children()
    try:
        peak = f"{measure([*MAPFLAT, command, source, dest, '--memory', BUDGET]).peak / MIB:,.0f}"
    except RuntimeError as error:
        if "1 refused" not in str(error):
            raise
        peak = _REFUSED
    return [f"{cpu_seconds_of_children() - before:.1f}", peak]


def _row(name: str, scale: int, work: Path) -> list[str]:
    with tempfile.TemporaryDirectory(dir=work) as scratch:
        source = Path(scratch, "source")
        dest = Path(scratch, "dest")
        CASES[name](source / "t", scale)
        migrated = _cells("migrate", source, dest)
        verified = ["", ""] if _REFUSED in migrated else _cells("verify", source, dest)
        sizes = [f"{parquet_size(folder) / 1e6:,.1f}" for folder in (source, dest)]
    return [f"`{name}`", str(scale), *sizes, *migrated, *verified]


def run(options: BenchmarkOptions) -> None:
    rows = (_row(name, scale, options.work) for name in options.chosen(CASES) for scale in (1, 10))
    header = ["", "Scale", "Source MB", "Output MB", "migrate, CPU s", "Peak MiB"]
    print_table([*header, "verify, CPU s", "Peak MiB"], rows)
