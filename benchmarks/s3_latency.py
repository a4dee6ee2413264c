"""Migrations with source, DEST and state on SeaweedFS, with and without 20 ms on each request."""

from __future__ import annotations

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.measure import MAPFLAT, MIB, measure, print_table
from benchmarks.options import BenchmarkOptions
from benchmarks.s3_server import environment_for, proxy_to, seaweedfs
from benchmarks.s3_upload import create_bucket, upload

_WORKLOADS = ("shards", "lake")
_DELAYS = (0.0, 0.02)
_ROUNDS = 2
_HEADINGS = [
    "Workload",
    "Added to each request",
    "Seconds",
    "Ratio",
    "Requests",
    "For each part",
    "Peak MiB",
]


@dataclass(frozen=True)
class _S3Run:
    seconds: float
    peak: int
    requests: int


def run(options: BenchmarkOptions) -> None:
    rows = []
    with (
        tempfile.TemporaryDirectory(dir=options.work) as folder,
        seaweedfs(Path(folder)) as endpoint,
    ):
        for workload in options.chosen(_WORKLOADS):
            create_bucket(endpoint, workload)
            parts = upload(endpoint, options.source(workload), f"{workload}/in")
            fastest = _fastest_by_delay(endpoint, workload)
            for delay, result in fastest.items():
                rows.append(
                    [
                        f"`{workload}`",
                        f"{delay * 1000:.0f} ms",
                        f"{result.seconds:.1f}",
                        f"{result.seconds / fastest[0].seconds:.2f}",
                        f"{result.requests:,}",
                        f"{result.requests / parts:.2f}",
                        f"{result.peak / MIB:,.0f}",
                    ]
                )
    print_table(_HEADINGS, rows)


def _fastest_by_delay(endpoint: str, bucket: str) -> dict[float, _S3Run]:
    fastest: dict[float, _S3Run] = {}
    for number, delay in enumerate(_DELAYS * _ROUNDS):
        # The run without delay goes through the proxy too, so that only the delay differs.
        with proxy_to(endpoint) as proxy:
            proxy.delay = delay
            command = [*MAPFLAT, "migrate", f"s3://{bucket}/in", f"s3://{bucket}/out-{number}"]
            measured = measure(command, {**os.environ, **environment_for(proxy.endpoint)})
        if delay not in fastest or measured.seconds < fastest[delay].seconds:
            fastest[delay] = _S3Run(measured.seconds, measured.peak, len(proxy.requests))
    return fastest
