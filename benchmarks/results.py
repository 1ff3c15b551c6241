"""The measurements, their checks, and the statistics drawn from them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import median
from typing import Literal, NamedTuple

from benchmarks.frameworks import PEERS

Measure = Literal["step_seconds", "launch_seconds", "peak_bytes"]


class BenchmarkError(Exception):
    """A run failed, or cannot be compared with the others."""


@dataclass(frozen=True)
class Run:
    """What one process measured."""

    workload: str
    framework: str
    round: int
    step_seconds: float
    launch_seconds: float
    peak_bytes: int
    parameters: int
    loss: float


class Spread(NamedTuple):
    median: float
    low: float
    high: float

    @classmethod
    def of_ratios(cls, tops: Iterable[float], bottoms: Iterable[float]) -> "Spread":
        """Divide two series of measurements, round by round."""
        ratios = [top / bottom for top, bottom in zip(tops, bottoms, strict=True)]
        return cls(median(ratios), min(ratios), max(ratios))


@dataclass
class Results:
    """Every run of one benchmark, with the conditions that it ran under."""

    workloads: list[str]
    frameworks: list[str]
    rounds: int
    seconds: float
    threads: int
    cpu: str
    software: dict[str, str] = field(default_factory=dict)
    sgemm_rates: list[float] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)

    def add(self, run: Run) -> None:
        """Record a run, unless it diverged or trained a different model from the others."""
        if not math.isfinite(run.loss):
            raise BenchmarkError(f"{run.workload} on {run.framework} ended with loss {run.loss}.")
        for other in self.runs:
            if other.workload == run.workload and other.parameters != run.parameters:
                raise BenchmarkError(
                    f"{run.workload} has {run.parameters:,} trainable parameters on "
                    f"{run.framework}, but {other.parameters:,} on {other.framework}."
                )
        self.runs.append(run)

    def median(self, measure: Measure, workload: str, framework: str) -> float:
        """Return the median of a measure over the rounds."""
        return median(self._by_round(measure, workload, framework).values())

    def ratio(self, measure: Measure, workload: str, top: str, bottom: str) -> Spread:
        """Divide one framework's measure by another's, round by round."""
        tops = self._by_round(measure, workload, top)
        bottoms = self._by_round(measure, workload, bottom)
        return Spread.of_ratios(tops.values(), (bottoms[index] for index in tops))

    def ran(self, workload: str, *frameworks: str) -> bool:
        """Tell whether all these frameworks ran a workload."""
        return all(self._by_round("step_seconds", workload, name) for name in frameworks)

    def faster_peer(self, workload: str) -> str | None:
        """Return the peer with the lowest median step time, if any ran. The baseline is no peer."""
        peers = [peer for peer in PEERS if self.ran(workload, peer)]
        return min(peers, key=lambda x: self.median("step_seconds", workload, x), default=None)

    def speed_ups(self, rival: str | None = None) -> dict[str, Spread]:
        """Return dnn's speed-up over `rival`, or over the faster peer, wherever both ran."""
        rivals = {workload: rival or self.faster_peer(workload) for workload in self.workloads}
        return {
            workload: self.ratio("step_seconds", workload, other, "dnn")
            for workload, other in rivals.items()
            if other and self.ran(workload, "dnn", other)
        }

    def _by_round(self, measure: Measure, workload: str, framework: str) -> dict[int, float]:
        return {
            run.round: getattr(run, measure)
            for run in self.runs
            if (run.workload, run.framework) == (workload, framework)
        }
