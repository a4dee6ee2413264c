"""`mapflat migrate`, with every check on, against the peers with none: whole processes, in turn."""

from __future__ import annotations

import shutil
import statistics
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchmarks import chart
from benchmarks.agreement import require_agreement
from benchmarks.measure import MAPFLAT, MIB, Measured, measure, parquet_size, print_table
from benchmarks.options import BenchmarkOptions
from benchmarks.shapes import RULES, SHAPES
from benchmarks.workloads import WORKLOADS

_MAPFLAT = "mapflat"
# A peer this much slower than the best in its first run is not run again.
_OUT_OF_THE_RACE = 1.5


class _Race:
    """The runs of mapflat and the peers on one input. Each writes to a folder of its own."""

    def __init__(self, options: BenchmarkOptions, name: str, source: Path) -> None:
        self._options = options
        self._name = name
        self._source = source
        self._config = options.work / "rules.toml"
        self._config.write_text(RULES.get(name, ""))
        self._peers = [peer for peer in options.peers if f"{name}:{peer}" not in options.skip]
        self._runs: dict[str, list[Measured]] = {}

    def _out(self, contender: str) -> Path:
        return self._options.work / "out" / contender

    def _mapflat(self, command: str) -> list[object]:
        return [*MAPFLAT, command, self._source, self._out(_MAPFLAT), "--config", self._config]

    def _time(self, contender: str, most_seconds: float | None = None) -> None:
        out = self._out(contender)
        shutil.rmtree(out, ignore_errors=True)
        if contender == _MAPFLAT:
            command = self._mapflat("migrate")
        else:
            command = [sys.executable, "-m", "benchmarks.peers", contender, self._source, out]
        self._runs.setdefault(contender, []).append(measure(command, most_seconds=most_seconds))

    def seconds(self, contender: str) -> float:
        return statistics.median(run.seconds for run in self._runs[contender])

    def finished_peers(self) -> list[str]:
        """The peers that have run to the end, the fastest first."""
        started = [peer for peer in self._peers if peer in self._runs]
        finished = [peer for peer in started if not self._runs[peer][0].was_stopped]
        return sorted(finished, key=self.seconds)

    def _time_limit(self) -> float | None:
        finished = self.finished_peers()
        if not finished or not self._options.stop_peers_at:
            return None
        return self._options.stop_peers_at * self.seconds(finished[0])

    def run(self) -> None:
        self._time(_MAPFLAT)
        for peer in self._peers:
            self._time(peer, self._time_limit())
        finished = self.finished_peers()
        racing = [_MAPFLAT]
        for peer in finished:
            if self.seconds(peer) <= _OUT_OF_THE_RACE * self.seconds(finished[0]):
                racing.append(peer)
        for number in range(1, self._options.runs):
            racing.reverse()
            for contender in racing:
                if contender == _MAPFLAT or number < self._options.peer_runs:
                    self._time(contender)

    def _time_cell(self, contender: str) -> str:
        if contender not in self._runs:
            return ""
        if self._runs[contender][0].was_stopped:
            return f"over {self.seconds(contender):.1f}"
        return f"{self.seconds(contender):.2f}"

    def _peak(self, contender: str) -> str:
        return f"{max(run.peak for run in self._runs[contender]) // MIB:,}"

    def _size(self, contender: str) -> str:
        return f"{parquet_size(self._out(contender)) / 1e6:.0f}"

    def row(self) -> list[str]:
        """The table's row. For it the output is verified, and compared with the fastest peer's."""
        ours = self.seconds(_MAPFLAT)
        verify = measure(self._mapflat("verify"))
        ratio = ""
        compared = [_MAPFLAT]
        if self._peers:
            fastest = self.finished_peers()[0]
            require_agreement(self._out(_MAPFLAT), self._out(fastest))
            ratio = f"**{self.seconds(fastest) / ours:.2f}x**"
            compared.append(fastest)
        return [
            f"`{self._name}`",
            *map(self._time_cell, [_MAPFLAT, *self._options.peers]),
            ratio,
            " / ".join(map(self._peak, compared)),
            " / ".join(map(self._size, compared)),
            f"{verify.seconds / ours:.1f}x",
            f"{verify.peak // MIB:,}",
        ]


def _race_each(
    options: BenchmarkOptions, sources: Iterable[tuple[str, Path]]
) -> dict[str, dict[str, float]]:
    """Print a row for each named input, and return the contenders' seconds by input."""
    seconds = {}

    def rows() -> Iterator[list[str]]:
        for name, source in sources:
            race = _Race(options, name, source)
            race.run()
            contenders = [_MAPFLAT, *race.finished_peers()]
            seconds[name] = {contender: race.seconds(contender) for contender in contenders}
            yield race.row()

    header = [
        "",
        *(f"{contender}, s" for contender in [_MAPFLAT, *options.peers]),
        "Ratio",
        "Peak MiB, ours / fastest's",
        "Output MB, ours / fastest's",
        "`verify` over `migrate`",
        "`verify`, peak MiB",
    ]
    print_table(header, rows())
    return seconds


def workloads(options: BenchmarkOptions) -> None:
    sources = ((name, options.source(name)) for name in options.chosen(WORKLOADS))
    seconds = _race_each(options, sources)
    if options.chart:
        chart.draw(seconds, options.chart)


def shapes(options: BenchmarkOptions) -> None:
    sources = ((name, options.source(name, makers=SHAPES)) for name in options.chosen(SHAPES))
    _race_each(options, sources)
