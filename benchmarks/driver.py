"""Let the runs take turns, in alternating rounds, and collect what they measure."""

import compileall
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any, Self, TypeVar

import numpy as np

from benchmarks import machine
from benchmarks.frameworks import BASELINE_VARIABLE
from benchmarks.results import BenchmarkError, Results, Run
from benchmarks.workloads import WORKLOADS

_ROOT = Path(__file__).resolve().parents[1]
_TURN_SECONDS = 0.2
# Long enough for the idle threads of the last contestant to stop spinning.
_PAUSE_SECONDS = 0.05

_Key = TypeVar("_Key")


def prepare(
    threads: int, baseline: Path | None, device: str = "cpu", kernels: str | None = None
) -> None:
    """Set the conditions of the processes that are started from now on."""
    machine.confine(threads, device, kernels)
    folders = [_ROOT / "dnn", _ROOT / "benchmarks"]
    if baseline:
        os.environ[BASELINE_VARIABLE] = str(baseline)
        folders.append(baseline / "dnn")
    # An install would have written the bytecode, as it has for the peers.
    for folder in folders:
        compileall.compile_dir(folder, quiet=1)


def measure(
    workloads: list[str],
    frameworks: list[str],
    *,
    rounds: int,
    seconds: float,
    threads: int,
    device: str,
    kernels: str | None,
    baseline: Path | None,
) -> Results:
    """Run the benchmark, with a line of progress on stderr for each run."""
    prepare(threads, baseline, device, kernels)
    results = Results(workloads, frameworks, rounds, seconds, threads, machine.cpu_model())
    results.software.update(python=platform.python_version(), numpy=np.__version__)
    for framework in frameworks:
        results.software.update(call_child("describe", framework))

    for index in range(rounds):
        results.sgemm_rates.append(call_child("sgemm")["rate"])
        for workload in workloads:
            able = [x for x in frameworks if x != "keras" or WORKLOADS[workload].runs_on_keras]
            for run in _race(workload, rotated(able, index), index, seconds) if able else ():
                results.add(run)
                progress = f"round {index + 1}/{rounds}: {workload} on {run.framework}"
                print(f"{progress}, {run.step_seconds * 1e3:.3f} ms a step", file=sys.stderr)
    return results


def rotated(frameworks: list[_Key], index: int) -> list[_Key]:
    """Return the order of round `index`, so that each framework takes each place in turn."""
    first = index % len(frameworks)
    return frameworks[first:] + frameworks[:first]


def _race(workload: str, frameworks: list[str], index: int, seconds: float) -> list[Run]:
    """Launch the processes one by one, and let them train in turns while the others wait."""
    launches: dict[str, float] = {}
    epochs: dict[str, list[float]] = {framework: [] for framework in frameworks}
    losses: dict[str, float] = {}
    with ExitStack() as stack:
        children = {}
        for framework in frameworks:
            launched_at = time.monotonic()
            children[framework] = stack.enter_context(Child("child", "train", framework, workload))
            launches[framework] = children[framework].read()["first_step_at"] - launched_at
        while not losses or min(map(sum, epochs.values())) < seconds:
            for framework, child in children.items():
                turn = child.ask(str(min(_TURN_SECONDS, seconds)))
                epochs[framework] += turn["epoch_seconds"]
                losses[framework] = turn["loss"]
        return [
            Run(
                workload,
                framework,
                round=index,
                step_seconds=median(epochs[framework]) / WORKLOADS[workload].steps_per_epoch,
                launch_seconds=launches[framework],
                loss=losses[framework],
                **child.finish(),
            )
            for framework, child in children.items()
        ]


def take_turns(
    entries: dict[_Key, tuple["Child", str]], rounds: int, seconds: float
) -> dict[_Key, list[float]]:
    """Let each `contestant` time its case once in each round, and return the times."""
    times: dict[_Key, list[float]] = {key: [] for key in entries}
    sizes = {}
    for index in range(rounds):
        for key in rotated(list(entries), index):
            child, case = entries[key]
            time.sleep(_PAUSE_SECONDS)
            turn = child.ask(f"{case} {seconds}")
            times[key].append(turn["seconds"])
            sizes[key] = turn["size"]
        if len(set(sizes.values())) > 1:
            raise BenchmarkError(f"Case {case} is not one model: its sizes are {sizes}.")
    return times


def call_child(*arguments: str) -> dict[str, Any]:
    with Child("child", *arguments) as child:
        return child.finish()


class Child:
    """A running module of this package, which answers in lines of JSON."""

    def __init__(self, module: str, *arguments: str) -> None:
        self._command = [sys.executable, "-m", f"benchmarks.{module}", *arguments]

    def __enter__(self) -> Self:
        self._errors = tempfile.TemporaryFile("w+")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._errors}
        self._process = subprocess.Popen(self._command, cwd=_ROOT, text=True, **pipes)
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.kill()
        self._process.__exit__(None, None, None)
        self._errors.close()

    def read(self) -> dict[str, Any]:
        for line in self._process.stdout:
            if line.startswith("{"):
                return json.loads(line)
        status = self._process.wait()
        self._errors.seek(0)
        raise BenchmarkError(
            f"`{' '.join(self._command)}` ended with status {status}:\n{self._errors.read()}"
        )

    def ask(self, line: str) -> dict[str, Any]:
        print(line, file=self._process.stdin, flush=True)
        return self.read()

    def finish(self) -> dict[str, Any]:
        self._process.stdin.close()
        return self.read()
