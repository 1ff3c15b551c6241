"""What runs in a process of its own. Each line of its output is a result, as JSON.

python -m benchmarks.child describe FRAMEWORK
python -m benchmarks.child train FRAMEWORK WORKLOAD
python -m benchmarks.child resident FRAMEWORK MODEL EPOCHS
python -m benchmarks.child graph FRAMEWORK GRAPH OPS
python -m benchmarks.child sgemm
"""

import json
import sys
import time
from collections.abc import Callable
from importlib import import_module
from itertools import pairwise
from types import ModuleType
from typing import Any, Protocol

import numpy as np

from benchmarks import frameworks, machine
from benchmarks.workloads import GROUPS, SEED, WORKLOADS, Workload


class Trainer(Protocol):
    def count_parameters(self) -> int: ...

    def train(self, x: Any, y: np.ndarray | None, is_done: Callable[[], bool]) -> float:
        """Train on two arrays or, without `y`, on the batches that `x()` yields in each epoch."""


def describe(framework: str) -> dict[str, Any]:
    """Return the framework's versions and, for dnn, its kernels."""
    api = frameworks.load(framework)
    software = {framework: str(api.__version__)}
    if framework == "keras":
        software["jax"] = import_module("jax").__version__
    if frameworks.package(framework) == "dnn":
        software[f"{framework} kernels"] = str(api.kernels.selected())
        if machine.on_gpu():
            api.Device.current()  # Raises, with the reason, if there is none.
            software["GPU"] = "; ".join(api.xumo.describe_gpu()[:2])
            kernels = "CUDA and cuDNN" if api.xumo.use_cudnn() else "CUDA"
            software[f"{framework} kernels"] = kernels
    return software


def train(framework: str, name: str) -> dict[str, Any]:
    """Take one step, and then a turn for each line of input, which says how many seconds."""
    workload = WORKLOADS[name]
    trainer = _workload_trainer(framework, workload)
    x, y = workload.make_data()
    trainer.train(x[: workload.batch_size], y[: workload.batch_size], is_done=lambda: True)
    # The monotonic clock is system-wide, so the parent can subtract its own reading.
    _report({"first_step_at": time.monotonic()})
    for seconds in sys.stdin:
        _report(take_turn(trainer, x, y, float(seconds)))
    if others := {"dnn", "torch", "keras"}.intersection(sys.modules) - {
        frameworks.package(framework)
    }:
        raise RuntimeError(f"The {framework} run also imported {', '.join(sorted(others))}.")
    return {"peak_bytes": machine.peak_bytes(), "parameters": trainer.count_parameters()}


def take_turn(trainer: Trainer, x: Any, y: np.ndarray | None, seconds: float) -> dict[str, Any]:
    """Warm up for an epoch, and then time epochs for at least `seconds`."""
    epoch_ends: list[float] = []

    def is_done() -> bool:
        epoch_ends.append(time.perf_counter())
        return epoch_ends[-1] - epoch_ends[0] > seconds

    loss = trainer.train(x, y, is_done)
    return {"epoch_seconds": [end - start for start, end in pairwise(epoch_ends)], "loss": loss}


def resident(framework: str, model: str, epochs: str) -> dict[str, Any]:
    """Train on sequences of changing length, and return the resident size after each epoch."""
    trainer, batches = lengths_trainer(framework, model)
    readings: list[int] = []

    def is_done() -> bool:
        readings.append(machine.resident_bytes())
        return len(readings) == int(epochs)

    trainer.train(batches, None, is_done)
    return {"bytes": readings}


def graph(framework: str, name: str, ops: str) -> dict[str, Any]:
    graphs = import_module("benchmarks.graphs")
    return {"seconds": graphs.first_step_seconds(frameworks.load(framework), name, int(ops))}


def _report(result: dict[str, Any]) -> None:
    print(json.dumps(result), flush=True)


def sgemm(size: int = 2048, repeats: int = 6) -> dict[str, Any]:
    """Return the best rate, in FLOPs per second, of NumPy's or CuPy's float32 matrix product."""
    xp = import_module("cupy") if machine.on_gpu() else np
    a, b, out = xp.asarray(np.random.default_rng(SEED).random((3, size, size), dtype=np.float32))
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        xp.matmul(a, b, out=out)
        float(out[0, 0])  # Waits for a GPU.
        times.append(time.perf_counter() - start)
    return {"rate": 2 * size**3 / min(times)}


def _seeded(framework: str) -> ModuleType:
    api = frameworks.load(framework)
    if framework == "torch":
        api.set_flush_denormal(True)  # Before any worker thread starts, so that they inherit it.
        api.manual_seed(SEED)
    else:
        api.utils.set_random_seed(SEED)
    return api


def _workload_trainer(framework: str, workload: Workload) -> Trainer:
    api = _seeded(framework)
    if workload.name in GROUPS["everyday"]:
        if framework == "torch":
            return import_module("benchmarks.everyday_torch").trainer(workload)
        return import_module("benchmarks.everyday_keras").trainer(api, workload)
    if framework == "torch":
        model = import_module("benchmarks.torch_models").build(workload)
    else:
        model = import_module("benchmarks.keras_models").build(api, workload)
    return make_trainer(framework, model, workload.batch_size)


def lengths_trainer(framework: str, name: str) -> tuple[Trainer, Callable[[], Any]]:
    """Return a model of `length_models`, and the function that yields an epoch's batches."""
    api, models = _seeded(framework), import_module("benchmarks.length_models")
    model = models.in_torch(name) if framework == "torch" else models.in_dnn(api, name)
    return make_trainer(framework, model, models.BATCH_SIZE), models.Batches().epoch


def make_trainer(framework: str, model: Any, batch_size: int) -> Trainer:
    if framework == "torch":
        return import_module("benchmarks.torch_trainer").TorchTrainer(model, batch_size)
    trainer = import_module("benchmarks.keras_trainer").KerasTrainer
    return trainer(frameworks.load(framework), model, batch_size)


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (describe, train, resident, graph, sgemm)}
    _report(tasks[sys.argv[1]](*sys.argv[2:]))
