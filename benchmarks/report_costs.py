"""What status and the report cost on many datasets and on many columns, the browser included."""

from __future__ import annotations

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
from playwright.sync_api import Browser, sync_playwright

from benchmarks.measure import MAPFLAT, MIB, measure, print_table
from benchmarks.options import BenchmarkOptions
from benchmarks.workloads import Rng, offsets, write_dataset
from mapflat.text import size_text

_ROWS = 10
_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
# Milliseconds from a keystroke until its results are laid out.
_SEARCH = """text => {
  const box = document.getElementById("lineage-search"), start = performance.now();
  box.value = text;
  box.dispatchEvent(new Event("input"));
  document.body.offsetHeight;
  return performance.now() - start;
}"""


@contextmanager
def chromium() -> Iterator[Browser]:
    if not (program := shutil.which("chromium")):
        raise RuntimeError("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_OFFLINE)


def _table(prefix: str, keys: int, rng: Rng) -> pa.Table:
    values = pa.array(rng.integers(0, 1000, _ROWS * keys))
    names = pa.array([f"{prefix}{n:03d}" for n in range(keys)] * _ROWS)
    entries = pa.MapArray.from_arrays(offsets(np.full(_ROWS, keys)), names, values)
    return pa.table({"id": np.arange(_ROWS), "m": entries})


def many_datasets(dest: Path, scale: float, rng: Rng) -> None:
    """Small datasets. No two have the same keys, so the page cannot list any once for all."""
    for n in range(round(5_000 * scale)):
        table = _table(f"{rng.bytes(3).hex()}_", 49, rng)
        write_dataset(dest / f"group{n // 100}" / f"table{n}", [table], rng)


def many_columns(dest: Path, scale: float, rng: Rng) -> None:
    write_dataset(dest / "wide", [_table("key", round(10_000 * scale), rng)], rng)


def _in_browser(browser: Browser, file: Path) -> list[str]:
    with browser.new_page() as page:
        start = time.perf_counter()
        page.goto(file.resolve().as_uri(), wait_until="commit")
        page.wait_for_selector("#datasets tbody tr")
        shown = time.perf_counter() - start
        page.wait_for_selector("#lineage tbody tr")
        searchable = time.perf_counter() - start
        slowest = max(page.evaluate(_SEARCH, "m_ 042"[:n]) for n in range(1, 7))
    return [f"{shown:.2f} s", f"{searchable:.2f} s", f"{slowest:.0f} ms"]


def run(options: BenchmarkOptions) -> None:
    lakes = {"5,000 datasets of 50 columns": many_datasets, "10,000 columns": many_columns}
    rows = []
    with chromium() as browser:
        for title, make in lakes.items():
            source = options.source(make.__name__, makers={make.__name__: make})
            dest = options.work / "report" / make.__name__
            measure([*MAPFLAT, "migrate", source, dest])
            status = measure([*MAPFLAT, "status", source, dest])
            report = measure([*MAPFLAT, "report", source, dest])
            file = dest / "_mapflat" / "report.html"
            costs = [f"{status.seconds:.1f} s", f"{report.seconds:.1f} s"]
            sizes = [f"{report.peak / MIB:.0f} MiB", size_text(file.stat().st_size)]
            rows.append([title, *costs, *sizes, *_in_browser(browser, file)])
    header = ["Lake", "status", "report", "Its peak memory", "Page"]
    print_table([*header, "Shown after", "Searchable after", "Slowest keystroke"], rows)
