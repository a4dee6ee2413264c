"""`shards` with source, DEST and state on SeaweedFS, with and without 20 ms on each request."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

from benchmarks.measure import MAPFLAT, MIB, measure, print_table
from benchmarks.options import BenchmarkOptions
from benchmarks.s3_server import environment_for, proxy_to, seaweedfs
from benchmarks.s3_upload import create_bucket, upload

_DELAYS = (0.0, 0.02)
_ROUNDS = 2


def run(options: BenchmarkOptions) -> None:
    work = options.work
    source = options.source("shards")
    runs: dict[float, list[tuple[float, int, int]]] = {delay: [] for delay in _DELAYS}
    with tempfile.TemporaryDirectory(dir=work) as folder, seaweedfs(Path(folder)) as endpoint:
        create_bucket(endpoint, "lake")
        parts = upload(endpoint, source, "lake/in")
        for number, delay in enumerate(_DELAYS * _ROUNDS):
            # The run without delay goes through the proxy too, so that only the delay differs.
            with proxy_to(endpoint) as proxy:
                proxy.delay = delay
                command = [*MAPFLAT, "migrate", "s3://lake/in", f"s3://lake/out-{number}"]
                measured = measure(command, {**os.environ, **environment_for(proxy.endpoint)})
            runs[delay].append((measured.seconds, measured.peak, len(proxy.requests)))
    best = {delay: min(results) for delay, results in runs.items()}
    print_table(
        ["Added to each request", "Seconds", "Ratio", "Requests", "For each part", "Peak MiB"],
        [
            [
                f"{delay * 1000:.0f} ms",
                f"{seconds:.1f}",
                f"{seconds / best[0][0]:.2f}",
                f"{requests:,}",
                f"{requests / parts:.2f}",
                f"{peak / MIB:,.0f}",
            ]
            for delay, (seconds, peak, requests) in best.items()
        ],
    )
