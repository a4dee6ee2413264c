"""What the command line tells every benchmark."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from benchmarks.workloads import WORKLOADS, Maker, generate


@dataclass(frozen=True, kw_only=True)
class BenchmarkOptions:
    """`python -m benchmarks --help` explains each."""

    work: Path
    scale: float
    seed: int
    runs: int
    only: list[str]
    peers: list[str]
    peer_runs: int
    skip: list[str]
    stop_peers_at: float | None
    chart: Path | None

    def chosen(self, names: Iterable[str]) -> list[str]:
        """Those of a benchmark's inputs that `--only` names, or else all of them."""
        return [name for name in names if not self.only or name in self.only]

    def source(self, name: str, size: float = 1, makers: Mapping[str, Maker] = WORKLOADS) -> Path:
        """The folder of a generated input, at `size` times the scale that was asked for."""
        return generate(self.work, name, size * self.scale, self.seed, makers)
